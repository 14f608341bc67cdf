//! Finds the files that a manifest lists, whose paths each trainer starts somewhere else.

use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use super::syntax::Written;
use super::{Manifest, ManifestEntry, portable};
use crate::error::{Flag, Result, bail};

/// The folders where a manifest's relative paths may start, by rank, and the same in words. The
/// producer's own rule ranks first, and folders of one rank are equally likely.
pub fn bases(written: &Written, folder: &Path) -> (Vec<Vec<PathBuf>>, String) {
    let beside = if folder.as_os_str().is_empty() { ".".into() } else { folder.to_owned() };
    let working = PathBuf::new();
    if written.version.is_some() {
        return (vec![vec![beside.clone()]], beside.display().to_string());
    }
    let root = written.root_path.as_deref().map(portable);
    let start = root.as_deref().filter(|root| !is_absolute(root)).unwrap_or(&working);
    let absolute = beside.canonicalize().unwrap_or_default();
    let above = absolute.ancestors().skip(1).map(|above| above.join(start)).collect();
    let usual = format!("the working directory, or {} or a folder above it", beside.display());
    let mut motions = written.motions.iter().flatten().flatten();
    match root {
        // TWIST's start at `root_path`.
        Some(root) => {
            let words = format!("{} (`root_path`), {usual}", root.display());
            (vec![vec![root.clone(), beside.join(root)], vec![beside, working], above], words)
        }
        // Those of ProtoMotions 2 start at the manifest.
        None if motions.any(|motion| motion.sub_motions.is_some()) => {
            (vec![vec![beside], vec![working], above], usual)
        }
        // ASE's start at the manifest, and MimicKit's and DeepMimic's at the working directory,
        // which is their repository. A manifest does not say which of them wrote it.
        None => (vec![vec![beside, working], above], usual),
    }
}

impl Manifest {
    /// Finds an entry's file or folder. `root` is `--root`, which replaces where paths start.
    pub fn locate(&self, entry: &ManifestEntry, root: Option<&Path>) -> Result<PathBuf> {
        let file = &entry.file;
        match root {
            Some(root) => self.below_root(file, root),
            None if !is_absolute(file) => self.below_bases(file),
            None if file.exists() => Ok(file.into()),
            None => bail!(
                "no such file; if the path is from another machine, pass the folder that holds the \
                 motions here with {}",
                Flag::Root
            ),
        }
    }

    fn below_bases(&self, file: &Path) -> Result<PathBuf> {
        let (ranks, place) = &self.bases;
        for bases in ranks {
            let mut found = bases.iter().map(|base| base.join(file)).filter(|path| path.exists());
            let Some(path) = found.next() else { continue };
            match found.find(|other| other.canonicalize().ok() != path.canonicalize().ok()) {
                None => return Ok(path),
                Some(other) => bail!(
                    "it could be {} or {}, which are different files; pass the folder that the \
                     manifest's paths start at with {}",
                    path.display(),
                    other.display(),
                    Flag::Root
                ),
            }
        }
        bail!(
            "no such file in {place}; pass the folder that the manifest's paths start at with {}",
            Flag::Root
        )
    }

    /// Takes the longest end of the path that exists below the root.
    fn below_root(&self, file: &Path, root: &Path) -> Result<PathBuf> {
        if !root.is_dir() {
            bail!("{} is not a folder; check the path", Flag::Root.text(root.display()));
        }
        if !is_absolute(file) && root.join(file).exists() {
            return Ok(root.join(file));
        }
        let whole = backwards(&self.root_path.join(file));
        let listed = backwards(file).len();
        for kept in (1..=whole.len()).rev() {
            let mut path = root.to_owned();
            path.extend(whole[..kept].iter().rev());
            if !path.exists() {
                continue;
            }
            if kept < listed && self.is_shared(&whole[..kept]) {
                bail!(
                    "only the end of its path is below {}, and another entry's path ends alike; \
                     pass a folder with the manifest's layout with {}",
                    root.display(),
                    Flag::Root
                );
            }
            return Ok(path);
        }
        if file.is_absolute() && file.exists() {
            return Ok(file.into());
        }
        bail!(
            "no such file in {}, by its path or any end of it; pass the folder that the manifest's \
             paths start at with {}",
            root.display(),
            Flag::Root
        )
    }

    fn is_shared(&self, end: &[OsString]) -> bool {
        let from_end = self.backwards.range(end.to_vec()..);
        from_end.take_while(|path| path.starts_with(end)).nth(1).is_some()
    }
}

/// A path's names from the last, as far as its start or a `..`.
pub fn backwards(path: &Path) -> Vec<OsString> {
    let name = |part| match part {
        Component::Normal(name) => Some(name.to_owned()),
        _ => None,
    };
    path.components().rev().map_while(name).collect()
}

/// Whether a path is absolute on this system or on Windows.
fn is_absolute(path: &Path) -> bool {
    matches!(path.as_os_str().as_encoded_bytes(), [b'/', ..] | [_, b':', b'/', ..])
}

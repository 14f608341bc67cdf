//! Finds the files that a manifest lists, whose paths each trainer starts somewhere else.

use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use super::{Manifest, ManifestEntry};
use crate::error::{Flag, Result, bail};

/// Where a manifest's relative paths start.
#[derive(Clone, Debug)]
pub enum Rule {
    /// motiondeck: at the manifest, and nowhere else.
    OnlyBeside,
    /// ProtoMotions 2: at the manifest.
    Beside,
    /// TWIST: at `root_path`.
    Below(PathBuf),
    /// ASE starts at the manifest, MimicKit and DeepMimic at the working directory, which is their
    /// repository. A manifest does not say which of them wrote it.
    Unknown,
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
        for bases in self.bases_by_rank() {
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
        let folder = self.folder.display();
        let usual = format!("the working directory, or {folder} or a folder above it");
        let place = match &self.rule {
            Rule::OnlyBeside => folder.to_string(),
            Rule::Below(root_path) => format!("{} (`root_path`), {usual}", root_path.display()),
            Rule::Beside | Rule::Unknown => usual,
        };
        bail!(
            "no such file in {place}; pass the folder that the manifest's paths start at with {}",
            Flag::Root
        )
    }

    /// The producer's own rule ranks first. Bases of one rank are equally likely.
    fn bases_by_rank(&self) -> impl Iterator<Item = Vec<PathBuf>> {
        let beside = self.folder.clone();
        let working = PathBuf::new();
        let near = match &self.rule {
            Rule::OnlyBeside => vec![vec![beside]],
            Rule::Beside => vec![vec![beside], vec![working]],
            Rule::Below(root) => vec![vec![root.clone(), beside.join(root)], vec![beside, working]],
            Rule::Unknown => vec![vec![beside, working]],
        };
        let above = std::iter::once_with(move || {
            let start = match &self.rule {
                Rule::OnlyBeside => return Vec::new(),
                Rule::Below(root) if !is_absolute(root) => root.as_path(),
                _ => Path::new(""),
            };
            let folder = self.folder.canonicalize().unwrap_or_default();
            folder.ancestors().skip(1).map(|above| above.join(start)).collect()
        });
        near.into_iter().chain(above)
    }

    /// Takes the longest end of the path that exists below the root.
    fn below_root(&self, file: &Path, root: &Path) -> Result<PathBuf> {
        if !root.is_dir() {
            bail!("{} is not a folder; check the path", Flag::Root.text(root.display()));
        }
        if !is_absolute(file) && root.join(file).exists() {
            return Ok(root.join(file));
        }
        let whole = match &self.rule {
            Rule::Below(root_path) => backwards(&root_path.join(file)),
            _ => backwards(file),
        };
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

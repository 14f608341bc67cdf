//! What `--out` means: which clips go to which file.

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use itertools::Itertools;
use motiondeck_cache::Dataset;
use motiondeck_formats::write::Format;
use motiondeck_shared::error::{Error, Flag, Result};
use motiondeck_shared::message;

use crate::plan::{Origin, Plan};
use crate::spec::ImportSpec;

/// A path that ends in one of these was meant as a file.
const EXTENSIONS: [&str; 8] = ["bvh", "csv", "deck", "motion", "npy", "npz", "pkl", "pt"];
/// Leaves room for a number and an extension in the 255 bytes that file systems allow.
const MAX_PART_BYTES: usize = 230;

/// One file, or one clip's folder.
pub struct Target {
    /// The file or the folder.
    pub path: PathBuf,
    /// The file itself, or the files in the folder.
    pub files: Vec<PathBuf>,
    /// The ids of the clips that go there.
    pub clips: Vec<u32>,
}

/// One file if `out` has a motion file's extension, and otherwise one target for each clip. The
/// targets' clips, end to end, are `clips`.
pub fn list(out: &Path, format: Format, dataset: &Dataset, clips: &[u32]) -> Result<Vec<Target>> {
    let count = clips.len();
    let extension = format.extension();
    let target = |path: PathBuf, clips: &[u32]| {
        let files = match format.folder_files() {
            [] => vec![path.clone()],
            names => names.iter().map(|name| path.join(name)).collect(),
        };
        Target { path, files, clips: clips.into() }
    };
    let why = match (file_extension(out), extension) {
        (None, _) => {
            let mut paths = Paths::default();
            let mut path = |name: &str| match extension {
                Some(extension) => paths.claim(name, &format!(".{extension}")),
                // SONIC takes each folder directly in `out` for a clip, and looks no deeper.
                None => paths.claim(&name.replace('/', "_"), ""),
            };
            let one = |&id: &u32| target(out.join(path(&dataset[id].name)), &[id]);
            return Ok(clips.iter().map(one).collect());
        }
        (_, None) => "this format makes a folder for each clip; name a folder".into(),
        (Some(given), Some(extension)) if given != extension => {
            format!("this format's files end in .{extension}; change the ending")
        }
        _ if count > 1 && !(format == Format::Deck || format.is_pack()) => {
            format!("such a file holds one clip, and there are {count}; name a folder")
        }
        _ => return Ok(vec![target(out.into(), clips)]),
    };
    Err(Error::io(message!("{}: {why}", Flag::Out.text(out.display()))))
}

/// Refuses targets that a later scan of the import's folders would find, since each clip would then
/// be read twice. A scan passes over hidden folders.
pub fn check_outside(targets: &[Target], spec: &ImportSpec, plan: &Plan) -> Result<()> {
    let found = plan.files.iter().filter(|file| file.origin == Origin::Found);
    let named = spec.paths().filter(|source| source.is_dir());
    let scanned = named.chain(found.filter_map(|file| file.path.parent()));
    let scanned: HashSet<PathBuf> = scanned.unique().map(resolved).collect();
    let is_hidden =
        |path: &Path| path.file_name().is_some_and(|it| it.as_bytes().starts_with(b"."));
    for folder in targets.iter().flat_map(|target| target.path.parent()).unique().map(resolved) {
        let reached = folder.ancestors().find(|it| scanned.contains(*it) || is_hidden(it));
        if let Some(source) = reached.filter(|it| scanned.contains(*it)) {
            return Err(Error::io(message!(
                "{} would write in the source folder {}, whose clips would then be read twice; \
                 choose an {} outside it (nothing was written)",
                Flag::Out,
                source.display(),
                Flag::Out
            )));
        }
    }
    Ok(())
}

/// The absolute path with no links or `..` in it. Its last parts need not exist.
fn resolved(path: &Path) -> PathBuf {
    let mut resolved = std::env::current_dir().unwrap_or_default();
    for part in path.components() {
        match part {
            Component::ParentDir => _ = resolved.pop(),
            _ => resolved.push(part),
        }
        resolved = resolved.canonicalize().unwrap_or(resolved);
    }
    resolved
}

/// The extension of the file that `out` names, or `None` if it names a folder.
fn file_extension(out: &Path) -> Option<&'static str> {
    let is_folder = out.is_dir() || out.as_os_str().as_bytes().ends_with(b"/");
    let given = out.extension().filter(|_| !is_folder)?;
    EXTENSIONS.into_iter().find(|known| given.eq_ignore_ascii_case(known))
}

/// The paths given out so far, in lower case, since some file systems ignore case.
#[derive(Default)]
struct Paths {
    files: HashSet<String>,
    folders: HashSet<String>,
}

impl Paths {
    /// Turns a clip's name, which may be anything that a pickle held, into a relative path that no
    /// earlier clip has, as a file or as a folder.
    fn claim(&mut self, name: &str, ending: &str) -> PathBuf {
        let parts = name.split('/').filter(|part| !["", "."].contains(part));
        let mut parts: Vec<String> = parts.map(plain).collect();
        let stem = parts.pop().unwrap_or_else(|| "clip".into());
        let mut path = String::new();
        for folder in parts {
            path = first_free(&(path + &folder), "", |path| !self.files.contains(path));
            self.folders.insert(path.to_lowercase());
            path.push('/');
        }
        let is_free = |path: &str| !self.files.contains(path) && !self.folders.contains(path);
        let path = first_free(&(path + &stem), ending, is_free);
        self.files.insert(path.to_lowercase());
        path.into()
    }
}

/// Makes one part of a path that is neither hidden, nor `..`, nor too long.
fn plain(part: &str) -> String {
    let visible = part.trim_start_matches('.');
    let mut plain = "_".repeat(part.len() - visible.len());
    plain += &visible.replace(|it: char| it.is_control() || it == '\\', "_");
    plain.truncate(plain.floor_char_boundary(MAX_PART_BYTES));
    plain
}

fn first_free(stem: &str, ending: &str, is_free: impl Fn(&str) -> bool) -> String {
    let numbered = (2u64..).map(|number| format!("{stem}-{number}{ending}"));
    let mut paths = [format!("{stem}{ending}")].into_iter().chain(numbered);
    paths.find(|path| is_free(&path.to_lowercase())).expect("the numbers never run out")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_stay_inside_and_apart() {
        let mut paths = Paths::default();
        let long = "é".repeat(200);
        let shortened = "é".repeat(115) + ".npz";
        for (name, path) in [
            ("dance/waltz v1.2", "dance/waltz v1.2.npz"),
            ("pack//home/me/walk", "pack/home/me/walk.npz"),
            ("/pack/./home/me/Walk/", "pack/home/me/Walk-2.npz"),
            ("../../.up\\\0", "__/__/_up__.npz"),
            ("/", "clip.npz"),
            ("clip.npz/inner", "clip.npz-2/inner.npz"),
            ("run.npz/inner", "run.npz/inner.npz"),
            ("run", "run-2.npz"),
            (&long, &shortened),
        ] {
            assert_eq!(paths.claim(name, ".npz"), PathBuf::from(path));
        }
    }
}

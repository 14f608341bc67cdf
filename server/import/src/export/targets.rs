//! What `--out` means: which clips go to which file.

use std::collections::{BTreeSet, HashSet};
use std::path::{Component, Path, PathBuf};

use motiondeck_cache::Dataset;
use motiondeck_formats::write::WriteOptions;
use motiondeck_shared::error::{Error, Flag, Result};
use motiondeck_shared::message;

use super::names::Paths;

/// A path that ends in one of these was meant as a file.
const EXTENSIONS: [&str; 8] = ["bvh", "csv", "deck", "motion", "npy", "npz", "pkl", "pt"];

/// The format to write.
#[derive(Clone, Copy)]
pub enum Output<'a> {
    /// motiondeck's own.
    Deck,
    /// Another tool's.
    Foreign(WriteOptions<'a>),
}

/// The files that an export will write.
pub struct Targets<'a> {
    /// Every file is in this folder or below it.
    pub folder: PathBuf,
    /// The targets' clips, end to end, are in source order.
    pub list: Vec<Target>,
    pub(super) output: Output<'a>,
    /// Whether `--out` names the folder, and not one file in it.
    pub(super) is_folder: bool,
}

/// One file, or one clip's folder.
pub struct Target {
    /// The file or the folder.
    pub path: PathBuf,
    /// The file itself, or the files in the folder.
    pub files: Vec<PathBuf>,
    /// The ids of the clips that go there.
    pub clips: Vec<u32>,
}

impl Output<'_> {
    /// `None` if each clip is a folder.
    fn extension(self) -> Option<&'static str> {
        match self {
            Self::Deck => Some("deck"),
            Self::Foreign(options) => options.format.extension(),
        }
    }

    fn target(self, path: PathBuf, clips: Vec<u32>) -> Target {
        let files = match self {
            Self::Foreign(options) if self.extension().is_none() => {
                options.format.folder_files().iter().map(|name| path.join(name)).collect()
            }
            _ => vec![path.clone()],
        };
        Target { path, files, clips }
    }

    fn holds_several_clips(self) -> bool {
        match self {
            Self::Deck => true,
            Self::Foreign(options) => options.format.is_pack(),
        }
    }
}

impl<'a> Targets<'a> {
    /// One file if `out` has a motion file's extension, and otherwise one target for each clip.
    pub fn new(out: &Path, output: Output<'a>, dataset: &Dataset) -> Result<Self> {
        let clips = dataset.source_order();
        let extension = output.extension();
        let Some(given) = file_extension(out) else {
            let mut paths = Paths::default();
            let target = |&id: &u32| {
                let name = &dataset[id].name;
                let path = match extension {
                    Some(extension) => paths.claim(name, &format!(".{extension}")),
                    // SONIC takes each folder directly in `out` for a clip, and looks no deeper.
                    None => paths.claim(&name.replace('/', "_"), ""),
                };
                output.target(out.join(path), vec![id])
            };
            let list = clips.iter().map(target).collect();
            return Ok(Self { folder: out.into(), list, output, is_folder: true });
        };
        let refusal =
            |why: String| Err(Error::io(message!("{}: {why}", Flag::Out.text(out.display()))));
        let Some(extension) = extension else {
            return refusal("this format makes a folder for each clip; name a folder".into());
        };
        if given != extension {
            return refusal(format!("this format's files end in .{extension}; change the ending"));
        }
        if clips.len() > 1 && !output.holds_several_clips() {
            let count = clips.len();
            return refusal(format!(
                "such a file holds one clip, and there are {count}; name a folder"
            ));
        }
        let list = vec![output.target(out.into(), clips.into())];
        Ok(Self { folder: out.parent().unwrap_or(out).into(), list, output, is_folder: false })
    }

    /// Refuses targets that a later scan of these source folders would find, since each clip would
    /// then be read twice. A scan passes over hidden folders.
    pub(super) fn check_outside(&self, source_folders: BTreeSet<&Path>) -> Result<()> {
        let sources: HashSet<PathBuf> = source_folders.into_iter().map(resolved).collect();
        let folders: BTreeSet<&Path> = self.list.iter().flat_map(|it| it.path.parent()).collect();
        for folder in folders.into_iter().map(resolved) {
            let is_hidden = |path: &&Path| {
                path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
            };
            let reached = folder.ancestors().find(|it| sources.contains(*it) || is_hidden(it));
            if let Some(source) = reached.filter(|it| sources.contains(*it)) {
                return Err(Error::io(message!(
                    "{} would write in the source folder {}, whose clips would then be read \
                     twice; choose an {} outside it (nothing was written)",
                    Flag::Out,
                    source.display(),
                    Flag::Out
                )));
            }
        }
        Ok(())
    }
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
    let is_folder = out.is_dir() || out.as_os_str().as_encoded_bytes().ends_with(b"/");
    let given = out.extension().filter(|_| !is_folder)?;
    EXTENSIONS.into_iter().find(|known| given.eq_ignore_ascii_case(known))
}

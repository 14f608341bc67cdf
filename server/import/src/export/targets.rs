//! What `--out` means: which clips go to which file.

use std::collections::{BTreeSet, HashSet};
use std::path::{Component, Path, PathBuf};

use motiondeck_cache::Dataset;
use motiondeck_shared::error::{Error, Result};

use super::Output;
use super::names::Paths;

/// A path that ends in one of these was meant as a file.
const EXTENSIONS: [&str; 8] = ["bvh", "csv", "deck", "motion", "npy", "npz", "pkl", "pt"];

pub struct Targets {
    /// Every file is in it or below it.
    pub folder: PathBuf,
    /// Whether that is `--out` itself.
    pub is_folder: bool,
    /// Their clips, end to end, are in source order.
    pub files: Vec<Target>,
}

pub struct Target {
    /// A file, or a clip's folder.
    pub path: PathBuf,
    pub clips: Vec<u32>,
}

impl Target {
    /// The files that make it up.
    pub fn files(&self, output: Output) -> Vec<PathBuf> {
        match output {
            Output::Foreign(options) if output.extension().is_none() => {
                options.format.folder_files().iter().map(|name| self.path.join(name)).collect()
            }
            _ => vec![self.path.clone()],
        }
    }
}

impl Output<'_> {
    /// `None` if each clip is a folder.
    fn extension(self) -> Option<&'static str> {
        match self {
            Self::Deck => Some("deck"),
            Self::Foreign(options) => options.format.extension(),
        }
    }

    fn holds_several_clips(self) -> bool {
        match self {
            Self::Deck => true,
            Self::Foreign(options) => options.format.is_pack(),
        }
    }
}

impl Targets {
    pub fn new(out: &Path, output: Output, dataset: &Dataset) -> Result<Self> {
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
                Target { path: out.join(path), clips: vec![id] }
            };
            let files = clips.iter().map(target).collect();
            return Ok(Self { folder: out.into(), is_folder: true, files });
        };
        let refusal = |why| Err(Error::io(format!("--out {}: {why}", out.display())));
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
        let folder = out.parent().unwrap_or(out).into();
        Ok(Self {
            folder,
            is_folder: false,
            files: vec![Target { path: out.into(), clips: clips.into() }],
        })
    }

    /// Refuses targets that a later scan of these source folders would find, since each clip would
    /// then be read twice. A scan passes over hidden folders.
    pub fn check_outside(&self, source_folders: &[PathBuf]) -> Result<()> {
        let sources: HashSet<PathBuf> = source_folders.iter().map(|it| resolved(it)).collect();
        let folders: BTreeSet<&Path> = self.files.iter().flat_map(|it| it.path.parent()).collect();
        for folder in folders.into_iter().map(resolved) {
            let is_hidden = |path: &&Path| {
                path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
            };
            let reached = folder.ancestors().find(|it| sources.contains(*it) || is_hidden(it));
            if let Some(source) = reached.filter(|it| sources.contains(*it)) {
                return Err(Error::io(format!(
                    "--out would write in the source folder {}, whose clips would then be read \
                     twice; choose an --out outside it (nothing was written)",
                    source.display()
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

/// `None` for a folder.
fn file_extension(out: &Path) -> Option<&'static str> {
    let is_folder = out.is_dir() || out.as_os_str().as_encoded_bytes().ends_with(b"/");
    let given = out.extension().filter(|_| !is_folder)?;
    EXTENSIONS.into_iter().find(|known| given.eq_ignore_ascii_case(known))
}

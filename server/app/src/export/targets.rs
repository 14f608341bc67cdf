//! What `--out` means: which clips go to which file.

use std::path::{Path, PathBuf};

use motiondeck_cache::Dataset;

use super::Output;
use super::names::Paths;
use crate::error::{Error, Result};

/// A path that ends in one of these was meant as a file.
const EXTENSIONS: [&str; 7] = ["bvh", "csv", "deck", "npy", "npz", "pkl", "pt"];

pub struct Targets {
    /// Every file is in it or below it.
    pub folder: PathBuf,
    /// Whether that is `--out` itself.
    pub is_folder: bool,
    /// Their clips, end to end, are in source order.
    pub files: Vec<Target>,
}

pub struct Target {
    pub path: PathBuf,
    pub clips: Vec<u32>,
}

impl Output {
    fn extension(self) -> &'static str {
        match self {
            Self::Deck => "deck",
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
        let (clips, extension) = (dataset.source_order(), output.extension());
        let Some(given) = file_extension(out) else {
            let mut paths = Paths::default();
            let target = |&id: &u32| Target {
                path: out.join(paths.claim(&dataset[id].name, extension)),
                clips: vec![id],
            };
            let files = clips.iter().map(target).collect();
            return Ok(Self { folder: out.into(), is_folder: true, files });
        };
        let refusal = |why| Err(Error::Io(format!("--out {}: {why}", out.display())));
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
}

/// `None` for a folder.
fn file_extension(out: &Path) -> Option<&'static str> {
    let is_folder = out.is_dir() || out.as_os_str().as_encoded_bytes().ends_with(b"/");
    let given = out.extension().filter(|_| !is_folder)?;
    EXTENSIONS.into_iter().find(|known| given.eq_ignore_ascii_case(known))
}

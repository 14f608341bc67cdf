//! Naming clips after their files. Files that gave no clip play no part.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};

use motiondeck_shared::error::{Error, Result};
use serde::Serialize;

use super::edit::seconds;
use super::outcome::Taken;
use super::plan::SourceFile;

#[derive(Clone, Serialize)]
pub enum Naming {
    /// After a path. What follows the stem stays only where names would collide without it.
    Path { path: Box<str>, stem_bytes: u32 },
    /// By a manifest entry's `name`.
    Given(Box<str>),
    /// By their keys alone, as the clips of a `.deck` that the user named are. A clip with no
    /// key takes its file's name.
    Keys,
}

impl Naming {
    /// For the file at `path`, which is `relative` to its source.
    pub fn of_file(path: &Path, relative: &Path) -> Self {
        let is_a_step = |part: &Component| !matches!(part, Component::RootDir | Component::CurDir);
        let mut relative: PathBuf = relative.components().filter(is_a_step).collect();
        let names_its_folder = motiondeck_formats::names_its_folder(path);
        if names_its_folder {
            relative.pop();
            if relative.as_os_str().is_empty() {
                let folder = path.with_file_name(".").canonicalize().unwrap_or_default();
                relative.extend(folder.file_name());
            }
        }
        let extension = relative.extension().filter(|_| !names_its_folder);
        let extension_bytes = extension.map_or(0, |it| ".".len() + it.to_string_lossy().len());
        let path = Box::<str>::from(relative.to_string_lossy());
        Self::Path { stem_bytes: (path.len() - extension_bytes) as u32, path }
    }
}

/// A clip on its way to a name.
pub struct Unnamed<'a> {
    pub file: &'a SourceFile,
    pub has_several: bool,
    pub taken: &'a Taken,
}

impl Unnamed<'_> {
    fn pick_order(&self) -> usize {
        self.file.picks[self.taken.pick].order
    }

    fn name(&self, with_extension: bool) -> String {
        let pick = &self.file.picks[self.taken.pick];
        let Taken { key, range, .. } = self.taken;
        let mut name = match &pick.naming {
            Naming::Path { path, .. } if with_extension => path.to_string(),
            Naming::Path { path, stem_bytes } => path[..*stem_bytes as usize].into(),
            Naming::Given(name) if self.has_several && pick.clip.is_none() => {
                return format!("{name}/{key}");
            }
            Naming::Given(name) => return name.to_string(),
            Naming::Keys if key.is_empty() => {
                return self.file.path.file_stem().unwrap_or_default().to_string_lossy().into();
            }
            Naming::Keys => return key.clone(),
        };
        if self.has_several {
            name.extend(["/", key]);
        }
        if let Some([start, end]) = range.map(|range| range.map(seconds)) {
            name += &format!("@{start}-{end}");
        }
        name
    }
}

/// One name for each clip, and no two alike. The clips are in source order.
pub fn names(clips: &[Unnamed]) -> Result<Vec<String>> {
    let mut names: Vec<String> = clips.iter().map(|clip| clip.name(false)).collect();
    let mut colliding: Vec<usize> =
        collisions(&names).flatten().map(|at| clips[at].pick_order()).collect();
    if colliding.is_empty() {
        return Ok(names);
    }
    colliding.sort_unstable();
    for (name, clip) in names.iter_mut().zip(clips) {
        if colliding.binary_search(&clip.pick_order()).is_ok() {
            *name = clip.name(true);
        }
    }
    let Some([first, second]) = collisions(&names).next() else { return Ok(names) };
    let name = &names[first];
    let [first, second] = [first, second].map(|at| &clips[at].file.path);
    let from = first.display();
    let other = second.display();
    Err(Error::format(if first == second {
        format!(
            "two clips would be named `{name}`, both from {from}; give that source once, or give \
         its manifest entries each a `name`"
        )
    } else {
        format!(
            "two clips would be named `{name}`, from {from} and {other}; rename one, or give a \
         folder that holds both"
        )
    }))
}

/// The places of equal names.
fn collisions(names: &[String]) -> impl Iterator<Item = [usize; 2]> + use<> {
    let mut places = HashMap::with_capacity(names.len());
    let repeat = |(at, name)| places.insert(name, at).map(|earlier| [earlier, at]);
    names.iter().enumerate().filter_map(repeat).collect::<Vec<_>>().into_iter()
}

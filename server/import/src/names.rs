//! Naming clips after their files. Files that gave no clip play no part.

use std::collections::{HashMap, HashSet};

use motiondeck_shared::error::{Error, Result};

use crate::edit::short;
use crate::plan::{Naming, Selector, SourceFile};
use crate::provenance::ClipOrigin;

/// What a clip's name is made from.
pub struct Unnamed<'a> {
    pub file: &'a SourceFile,
    /// Whether the file holds other clips too.
    pub has_several: bool,
    pub origin: &'a ClipOrigin,
}

impl Unnamed<'_> {
    fn selector(&self) -> &Selector {
        &self.file.selectors[self.origin.selector]
    }

    fn name(&self, with_extension: bool) -> String {
        let Selector { naming, clip, .. } = self.selector();
        let ClipOrigin { key, range, .. } = self.origin;
        let mut name = match naming {
            Naming::Path { path, .. } if with_extension => path.to_string(),
            Naming::Path { path, stem_bytes } => path[..*stem_bytes as usize].into(),
            Naming::Given(name) if self.has_several && clip.is_none() => {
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
        if let Some([start, end]) = range.map(|range| range.map(short)) {
            name += &format!("@{start}-{end}");
        }
        name
    }
}

/// A unique name for each clip.
pub fn names(clips: &[Unnamed]) -> Result<Vec<String>> {
    let mut names: Vec<String> = clips.iter().map(|clip| clip.name(false)).collect();
    let colliding: HashSet<usize> =
        collisions(&names).flatten().map(|index| clips[index].selector().order).collect();
    if colliding.is_empty() {
        return Ok(names);
    }
    for (name, clip) in names.iter_mut().zip(clips) {
        if colliding.contains(&clip.selector().order) {
            *name = clip.name(true);
        }
    }
    let Some(pair) = collisions(&names).next() else { return Ok(names) };
    let [first, second] = pair.map(|index| clips[index].file.path.display().to_string());
    let cause = if first == second {
        format!(
            "both from {first}; give that source once, or give its manifest entries each a `name`"
        )
    } else {
        format!("from {first} and {second}; rename one, or give a folder that holds both")
    };
    Err(Error::format(format!("two clips would be named `{}`, {cause}", names[pair[0]])))
}

/// The indices of pairs of equal names.
fn collisions(names: &[String]) -> impl Iterator<Item = [usize; 2]> + use<> {
    let mut seen = HashMap::with_capacity(names.len());
    let repeat = |(index, name)| seen.insert(name, index).map(|earlier| [earlier, index]);
    names.iter().enumerate().filter_map(repeat).collect::<Vec<_>>().into_iter()
}

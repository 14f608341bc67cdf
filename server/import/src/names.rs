//! Naming clips after their files. Files that gave no clip play no part.

use std::collections::HashSet;

use itertools::Itertools;
use motiondeck_shared::error::{Error, Flag, Result};
use motiondeck_shared::message;

use crate::edit::short;
use crate::mirror::mirror_name;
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
        let name = self.original_name(with_extension);
        if self.has_suffix() { mirror_name(&name) } else { name }
    }

    fn has_suffix(&self) -> bool {
        let Selector { naming, is_mirror, lacks_original, .. } = self.selector();
        *is_mirror && !(*lacks_original && matches!(naming, Naming::Given(_)))
    }

    fn original_name(&self, with_extension: bool) -> String {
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

/// A unique name for each clip. Where names would collide, their selectors' clips keep extensions.
pub fn names(clips: &[Unnamed]) -> Result<Vec<String>> {
    let mut names: Vec<String> = clips.iter().map(|clip| clip.name(false)).collect();
    let repeated: HashSet<&String> = names.iter().duplicates().collect();
    if repeated.is_empty() {
        return Ok(names);
    }
    let colliding = clips.iter().zip(&names).filter(|(_, name)| repeated.contains(name));
    check_mirrors(colliding.clone())?;
    let selectors: HashSet<usize> = colliding.map(|(clip, _)| clip.selector().order).collect();
    names = clips.iter().map(|it| it.name(selectors.contains(&it.selector().order))).collect();
    let Some(name) = names.iter().duplicates().next() else { return Ok(names) };
    let files = names.iter().positions(|it| it == name).map(|at| clips[at].file.path.display());
    let cause = match &files.take(2).map(|path| path.to_string()).dedup().collect_vec()[..] {
        [file] => format!(
            "both from {file}; give that source once, or give its manifest entries each a `name`"
        ),
        two => format!("from {}; rename one, or give a folder that holds both", two.join(" and ")),
    };
    Err(Error::format(format!("two clips would be named `{name}`, {cause}")))
}

/// Refuses to add a mirror whose name a source has taken, since it would then be there twice.
fn check_mirrors<'a>(colliding: impl Iterator<Item = (&'a Unnamed<'a>, &'a String)>) -> Result<()> {
    let (added, others): (Vec<_>, Vec<_>) = colliding.partition(|(clip, _)| clip.has_suffix());
    let others: HashSet<&String> = others.into_iter().map(|(_, name)| name).collect();
    let Some((_, name)) = added.iter().find(|(_, name)| others.contains(name)) else {
        return Ok(());
    };
    let why = "so they seem to hold their mirrors already; leave";
    Err(Error::format(message!("the sources have a clip `{name}`, {why} {} out", Flag::Mirror)))
}

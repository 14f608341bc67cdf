//! Reads named arrays that go with a motion and are not one themselves.

use std::path::Path;

use crate::container::{self, Contents};
use crate::document::Item;
use crate::error::{Result, bail};

/// An array's key, and the shape of one of its frames.
pub type ArrayKey = (&'static str, Vec<usize>);
/// A dict's `fps`, and the values of each wanted array that it has.
pub type Arrays = (Option<f64>, Vec<Option<Vec<f32>>>);

/// Reads a file that is a dict with some of the `wanted` arrays, or a dict from name to such dicts.
/// They go to `sink` one at a time with their names, which is empty for the first kind.
pub fn read_arrays(
    path: &Path,
    scratch: &Path,
    wanted: &[ArrayKey],
    sink: &mut dyn FnMut(&str, Result<Arrays>) -> Result<()>,
) -> Result<()> {
    let Contents::Data(document) = container::open(path, false, Some(scratch))? else {
        bail!("it is text; save a dict of arrays with joblib");
    };
    let root = document.root();
    let Some(mut entries) = root.entries().filter(|_| !has_any(root, wanted)) else {
        return sink("", arrays(root, wanted));
    };
    entries.try_for_each(|(name, dict)| sink(name.text().unwrap_or_default(), arrays(dict, wanted)))
}

fn has_any(dict: Item, wanted: &[ArrayKey]) -> bool {
    wanted.iter().any(|(key, _)| dict.has(key))
}

fn arrays(dict: Item, wanted: &[ArrayKey]) -> Result<Arrays> {
    if !has_any(dict, wanted) {
        bail!("it has no `{}`; save a dict that has", wanted[0].0);
    }
    let values = |(key, frame): &ArrayKey| {
        let shape: Vec<_> = [None].into_iter().chain(frame.iter().copied().map(Some)).collect();
        Ok(dict.optional_floats(key, &shape)?.map(|floats| floats.values))
    };
    Ok((dict.scalar("fps")?, wanted.iter().map(values).collect::<Result<_>>()?))
}

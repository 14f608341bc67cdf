//! Decodes all of a container, whichever fields the readers use. For property tests and fuzzing.

use std::path::Path;

use super::{Contents, open};
use crate::document::Item;
use crate::error::Result;

/// References may be shared or cyclic, so a walk has to stop by itself.
const MAX_ITEMS: usize = 200;

/// Returns a line for each field: what it is, and a checksum of its values or why it has none.
/// With `on_disk`, the file is read as one too large for memory would be.
///
/// # Panics
/// If a field's values do not fill its shape, or its last row differs when read alone.
pub fn walk(path: &Path, on_disk: bool) -> Result<Vec<String>> {
    let contents = open(path, on_disk, None)?;
    let mut lines = vec![contents.describe().to_string()];
    let Contents::Data(document) = &contents else { return Ok(lines) };
    let mut pending = vec![document.root()];
    while let Some(dict) = pending.pop() {
        let keys = dict.entries().into_iter().flatten().filter_map(|(key, _)| key.text());
        for key in keys.take(MAX_ITEMS - lines.len()) {
            pending.extend(dict.field(key));
            lines.push(field(dict, key));
        }
    }
    Ok(lines)
}

fn field(dict: Item, key: &str) -> String {
    let shape = vec![None; dict.field(key).and_then(Item::shape).map_or(0, |shape| shape.len())];
    let checksum = dict.floats(key, &shape).map(|all| {
        assert_eq!(all.values.len(), all.shape.iter().product::<usize>());
        if let Some(&rows @ 1..) = all.shape.first()
            && let Ok(last) = dict.float_rows(key, &shape, rows - 1..rows)
        {
            assert_eq!(last.values, all.values[all.values.len() / rows * (rows - 1)..]);
        }
        all.values.iter().fold(0u32, |sum, value| sum.wrapping_mul(31) ^ value.to_bits())
    });
    let names = dict.names(key).map(|names| names.map(|names| names.len()));
    format!("{checksum:?} {names:?} {:?}", dict.scalar(key))
}

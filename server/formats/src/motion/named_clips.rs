//! Files that are a dict from name to clip, as PHC's are.

use super::{Reading, SourceClip};
use crate::error::{Result, bail};
use crate::record::Item;

/// Emits each entry in turn, or the dict itself if it is a clip. Gives `false` if none is one.
pub fn emit(
    root: Item,
    is_clip: impl Fn(Item) -> bool,
    read_clip: impl Fn(Item, &mut Reading) -> Result<SourceClip>,
    reading: &mut Reading,
) -> Result<bool> {
    if is_clip(root) {
        let clip = read_clip(root, reading)?;
        return reading.emit_only(clip);
    }
    let entries = || root.entries().into_iter().flatten();
    if !entries().any(|(_, clip)| is_clip(clip)) {
        return Ok(false);
    }
    for (key, clip) in entries() {
        let clip = check_is_dict(clip).and_then(|()| read_clip(clip, reading));
        reading.emit(&name(key)?, clip)?;
    }
    Ok(true)
}

fn check_is_dict(clip: Item) -> Result<()> {
    if clip.entries().is_none() {
        bail!("it is {}, not a dict of arrays; remove it from the file", clip.describe());
    }
    Ok(())
}

fn name(key: Item) -> Result<String> {
    match (key.text(), key.number()) {
        (Some(name), _) => Ok(name.into()),
        (_, Some(number)) => Ok(number.to_string()),
        _ => bail!("a clip's key is {}; name clips with strings", key.describe()),
    }
}

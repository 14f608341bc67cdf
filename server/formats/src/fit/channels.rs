//! A file's other per-frame arrays.

use motiondeck_shared::channel::{Blend, Channel, MAX_CHANNEL_WIDTH};

use crate::error::Notes;
use crate::record::Item;

/// Those that a record has of these keys, each with its channel's name and rule. One that cannot
/// be read is left out with a note, since the motion is good without it.
pub fn channels(
    record: Item,
    wanted: &[(&str, &str, Blend)],
    frames: usize,
    notes: &mut Notes,
) -> Vec<Channel> {
    let mut channels = Vec::new();
    for &(key, name, blend) in wanted {
        let Some(shape) = record.field(key).and_then(Item::shape) else { continue };
        let sizes: Vec<_> = shape.iter().copied().map(Some).collect();
        let read = || {
            let (&rows, frame) = shape.split_first()?;
            let values = record.floats(key, &sizes).ok()?.values;
            let is_flags = || values.iter().all(|&value| value == 0.0 || value == 1.0);
            let blend = if blend == Blend::Either && !is_flags() { Blend::Linear } else { blend };
            let channel = Channel::new(name, frame, blend, values);
            let is_whole = rows == frames && (blend != Blend::Slerp || frame.last() == Some(&4));
            (is_whole && (1..=MAX_CHANNEL_WIDTH).contains(&channel.spec.width())).then_some(channel)
        };
        match read() {
            Some(channel) => channels.push(channel),
            None => notes.add(format!(
                "left out `{key}`, which is not a row of finite numbers for each frame"
            )),
        }
    }
    channels
}

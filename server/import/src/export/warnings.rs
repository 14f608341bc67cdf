//! What writers say of clips, without repeating it for every one.

use std::collections::HashMap;

use super::printable;

/// Clips of many frame rates or skeletons could otherwise bury the rest of the output.
const MOST_LINES: usize = 10;

/// By text.
#[derive(Default)]
pub struct Warnings(HashMap<String, Group>);

struct Group {
    order: usize,
    first_clip: String,
    clips: usize,
}

impl Warnings {
    pub fn add(&mut self, clip: &str, texts: impl Iterator<Item = String>) {
        for text in texts {
            let order = self.0.len();
            let new = || Group { order, first_clip: printable(clip), clips: 0 };
            self.0.entry(text).or_insert_with(new).clips += 1;
        }
    }

    /// The commonest first.
    pub fn into_lines(self) -> Vec<String> {
        let mut groups: Vec<_> = self.0.into_iter().collect();
        groups.sort_by_key(|(_, group)| (std::cmp::Reverse(group.clips), group.order));
        let line = |(text, Group { first_clip, clips, .. }): &(String, Group)| match clips - 1 {
            0 => format!("clip `{first_clip}`: {text}"),
            others => format!("clip `{first_clip}` and {others} more: {text}"),
        };
        let left_out = groups.len().saturating_sub(MOST_LINES);
        let rest = (left_out > 0).then(|| format!("and {left_out} more notes"));
        groups.iter().take(MOST_LINES).map(line).chain(rest).collect()
    }
}

//! How a clip follows from the motion that was labelled: by a cut, a new speed or a mirror.

use std::borrow::Cow;

use motiondeck_cache::labels::Label;

use super::text;
use crate::mirror::original_name;

/// What was done to a labelled motion to make a clip.
#[derive(Clone, Copy, PartialEq)]
pub struct View {
    /// How many times as fast the clip plays.
    pub speed: f64,
    /// The part that was kept, in seconds at that speed.
    pub range: Option<[f64; 2]>,
    pub is_mirror: bool,
}

impl View {
    pub const WHOLE: Self = Self { speed: 1.0, range: None, is_mirror: false };

    /// The motion with this name, and then each that the name says it was made from, as `walk` for
    /// `walk@1-2_mirror`. Each comes with the clip's view of it.
    pub fn lineage(self, name: &str) -> impl Iterator<Item = (&str, Self)> {
        std::iter::successors(Some((name, self)), |&(name, view)| {
            if let Some(original) = original_name(name) {
                return Some((original, Self { is_mirror: !view.is_mirror, ..view }));
            }
            let (whole, range) = name.rsplit_once('@')?;
            let (start, end) = range.split_once('-')?;
            let start = text::number(start)? / view.speed;
            let end = text::number(end)? / view.speed;
            let [from, to] = view.range.unwrap_or([0.0, f64::INFINITY]);
            Some((whole, Self { range: Some([start + from, end.min(start + to)]), ..view }))
        })
    }

    /// A label's text and span as the clip has them, unless the span was cut away.
    pub fn apply<'a>(&self, label: Label<'a>) -> Option<(Cow<'a, str>, Option<[f64; 2]>)> {
        let mut span = label.span.map(|span| span.map(|time| time / self.speed));
        if let (Some(span), Some(range)) = (&mut span, self.range) {
            if !overlaps(*span, range) {
                return None;
            }
            let [start, end] = range;
            // Rounding keeps 2.3 s less 1 s from showing as 1.2999999999999998.
            *span = span.map(|time| ((time.min(end).max(start) - start) * 1e9).round() / 1e9);
        }
        Some((if self.is_mirror { text::mirrored(label.text) } else { label.text.into() }, span))
    }
}

/// Whether a label's span reaches into a range. A span that only touches the range does not, unless
/// it is an instant.
pub fn overlaps([start, end]: [f64; 2], [from, to]: [f64; 2]) -> bool {
    if start == end {
        (from..=to).contains(&start)
    } else {
        start < end && start < to && from < end
    }
}

//! The frames that the viewer keeps: a few windows around the playhead, whatever the clip's length.

use std::ops::Range;
use std::rc::Rc;

use motiondeck_shared::skeleton::Skeleton;
use motiondeck_shared::wire::{Frame, MAX_WINDOW_FRAMES, Window};

/// Frames in one request. Every window starts at a multiple of this.
pub const WINDOW_FRAMES: u32 = 32;
/// The windows kept, counted from the playhead's, most urgent first.
const KEPT: [i64; 5] = [0, 1, -1, 2, 3];

const _: () = assert!(WINDOW_FRAMES <= MAX_WINDOW_FRAMES);

/// Where frames are wanted: around the playhead's frame, within the first and last of the loop.
#[derive(Clone, Copy, Debug)]
pub struct Focus {
    pub frame: u32,
    pub range: [u32; 2],
}

#[derive(Debug)]
struct Kept {
    start: u32,
    frames: Vec<Rc<Frame>>,
    /// Whether the window must be fetched again. Its old frames are shown meanwhile.
    is_stale: bool,
}

/// The buffered frames of one clip.
#[derive(Debug)]
pub struct Windows {
    clip: u32,
    frames: u32,
    bodies: usize,
    dofs: usize,
    kept: Vec<Kept>,
}

impl Windows {
    pub fn new(clip: u32, frames: u32, skeleton: &Skeleton) -> Self {
        let bodies = skeleton.bodies().len();
        let dofs = skeleton.dof_count();
        Self { clip, frames, bodies, dofs, kept: Vec::new() }
    }

    pub fn get(&self, frame: u32) -> Option<&Rc<Frame>> {
        self.kept.iter().find_map(|kept| kept.frames.get(frame.checked_sub(kept.start)? as usize))
    }

    /// The windows still to fetch, most urgent first.
    pub fn missing(&self, focus: Focus) -> impl Iterator<Item = Range<u32>> {
        let is_fresh = |start| self.kept.iter().any(|kept| kept.start == start && !kept.is_stale);
        let starts = starts_around(focus).into_iter();
        starts.filter(move |&start| !is_fresh(start)).map(|start| self.span(start))
    }

    /// Marks every window to be fetched again.
    pub fn mark_stale(&mut self) {
        self.kept.iter_mut().for_each(|kept| kept.is_stale = true);
    }

    /// Keeps a window, and drops those that the playhead has left behind.
    pub fn insert(&mut self, window: Window, focus: Focus) -> Result<(), String> {
        let Window { clip, start, frames } = window;
        let is_whole =
            frames.len() == self.span(start).len() && frames.iter().all(|it| self.fits(it));
        if clip != self.clip || !is_whole {
            return Err(format!(
                "The frames sent from {start} on do not fit this clip. Reload the page."
            ));
        }
        let wanted = starts_around(focus);
        self.kept.retain(|kept| kept.start != start);
        let frames = frames.into_iter().map(Rc::new).collect();
        self.kept.push(Kept { start, frames, is_stale: false });
        self.kept.retain(|kept| wanted.contains(&kept.start));
        Ok(())
    }

    fn fits(&self, frame: &Frame) -> bool {
        let mut poses = [&frame.pose].into_iter().chain(&frame.ghost);
        poses.all(|pose| [pose.body_pos.len(), pose.body_rot.len()] == [self.bodies; 2])
            && [frame.body_vel.len(), frame.body_ang_vel.len()] == [self.bodies; 2]
            && [frame.dof_pos.len(), frame.dof_vel.len()] == [self.dofs; 2]
    }

    fn span(&self, start: u32) -> Range<u32> {
        start..start.saturating_add(WINDOW_FRAMES).min(self.frames)
    }
}

/// The first frame of each window to keep. These wrap around the loop, as playing does.
fn starts_around(Focus { frame, range }: Focus) -> [u32; KEPT.len()] {
    let [current, first, last] =
        [frame, range[0], range[1]].map(|it| i64::from(it / WINDOW_FRAMES));
    let wrapped = |offset: i64| first + (current + offset - first).rem_euclid(last - first + 1);
    KEPT.map(|offset| wrapped(offset) as u32 * WINDOW_FRAMES)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{position, skeleton, window};

    fn missing(frame: u32, range: [u32; 2]) -> Vec<Range<u32>> {
        Windows::new(0, 200, &skeleton()).missing(Focus { frame, range }).collect()
    }

    #[test]
    fn fetching_starts_at_the_playhead_and_wraps_where_playing_does() {
        assert_eq!(missing(170, [0, 199]), [160..192, 192..200, 128..160, 0..32, 32..64]);
        assert_eq!(missing(170, [40, 175])[..2], [160..192, 32..64]);
    }

    #[test]
    fn a_long_clip_is_read_through_a_bounded_buffer() {
        let mut windows = Windows::new(4, 1000, &skeleton());
        for frame in 0..1000 {
            let focus = Focus { frame, range: [0, 999] };
            for span in windows.missing(focus).collect::<Vec<_>>() {
                windows.insert(window(4, span), focus).unwrap();
            }
            assert_eq!(windows.get(frame).unwrap().pose.body_pos[1], position(4, frame, 1));
            assert!((0..1000).filter_map(|frame| windows.get(frame)).count() <= 160);
        }
        assert_eq!(windows.get(1000), None);
    }

    #[test]
    fn frames_of_another_clip_or_size_are_refused() {
        let mut windows = Windows::new(4, 100, &skeleton());
        let focus = Focus { frame: 0, range: [0, 99] };
        assert!(windows.insert(window(5, 0..32), focus).is_err());
        assert!(windows.insert(window(4, 0..31), focus).is_err());
        assert_eq!(windows.get(0), None);
    }
}

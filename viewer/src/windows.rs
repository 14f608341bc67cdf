//! The frames that the viewer keeps: a few windows around the playhead, whatever the clip's length.

use std::ops::Range;

use glam::{Quat, Vec3};
use motiondeck_shared::wire::{MAX_WINDOW_FRAMES, Window};

/// Frames in one request. Windows start at its multiples.
pub const WINDOW_FRAMES: u32 = 32;
/// The windows kept, counted from the playhead's, most urgent first.
const KEPT: [i64; 5] = [0, 1, -1, 2, 3];

const _: () = assert!(WINDOW_FRAMES <= MAX_WINDOW_FRAMES);

/// Every body of one frame, in the world.
#[derive(Clone, Debug, PartialEq)]
pub struct Pose {
    /// Link origins.
    pub body_pos: Vec<Vec3>,
    /// Link rotations.
    pub body_rot: Vec<Quat>,
}

/// Some frames of one clip.
#[derive(Debug)]
pub struct Windows {
    clip: u32,
    frames: u32,
    bodies: usize,
    kept: Vec<Window>,
}

impl Windows {
    /// No frames yet, of a clip of this id and size.
    pub fn new(clip: u32, frames: u32, bodies: usize) -> Self {
        Self { clip, frames, bodies, kept: Vec::new() }
    }

    /// Whether a frame is here.
    pub fn has(&self, frame: u32) -> bool {
        self.window_of(frame).is_some()
    }

    /// A frame's pose, if it is here.
    pub fn pose(&self, frame: u32) -> Option<Pose> {
        let window = self.window_of(frame)?;
        let first = (frame - window.start) as usize * self.bodies;
        let bodies = first..first + self.bodies;
        Some(Pose {
            body_pos: window.body_pos[bodies.clone()].to_vec(),
            body_rot: window.body_rot[bodies].to_vec(),
        })
    }

    /// The windows still to fetch for this playhead, most urgent first.
    pub fn missing(&self, playhead: u32) -> impl Iterator<Item = Range<u32>> {
        let starts = self.starts_around(playhead).into_iter();
        starts.filter(|&start| !self.has(start)).map(|start| self.span(start))
    }

    /// Keeps a window, and drops those that the playhead has left behind.
    pub fn insert(&mut self, window: Window, playhead: u32) -> Result<(), String> {
        let values = self.span(window.start).len() * self.bodies;
        let lengths = [window.body_pos.len(), window.body_rot.len()];
        if window.clip != self.clip || lengths != [values; 2] {
            return Err(format!(
                "The frames sent from {} on do not fit this clip. Reload the page.",
                window.start
            ));
        }
        let wanted = self.starts_around(playhead);
        self.kept.retain(|kept| kept.start != window.start);
        self.kept.push(window);
        self.kept.retain(|kept| wanted.contains(&kept.start));
        Ok(())
    }

    fn window_of(&self, frame: u32) -> Option<&Window> {
        self.kept.iter().find(|window| self.span(window.start).contains(&frame))
    }

    fn span(&self, start: u32) -> Range<u32> {
        start..start.saturating_add(WINDOW_FRAMES).min(self.frames)
    }

    /// Wraps around, because playing does.
    fn starts_around(&self, playhead: u32) -> [u32; KEPT.len()] {
        let count = i64::from(self.frames.div_ceil(WINDOW_FRAMES).max(1));
        let current = i64::from(playhead / WINDOW_FRAMES);
        KEPT.map(|offset| (current + offset).rem_euclid(count) as u32 * WINDOW_FRAMES)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{BODIES, position, window};

    #[test]
    fn fetching_starts_at_the_playhead_and_wraps() {
        let missing: Vec<_> = Windows::new(0, 200, BODIES).missing(170).collect();
        assert_eq!(missing, [160..192, 192..200, 128..160, 0..32, 32..64]);
    }

    #[test]
    fn a_long_clip_is_read_through_a_bounded_buffer() {
        let mut windows = Windows::new(4, 1000, BODIES);
        for frame in 0..1000 {
            for span in windows.missing(frame).collect::<Vec<_>>() {
                windows.insert(window(4, span), frame).unwrap();
            }
            assert_eq!(windows.pose(frame).unwrap().body_pos[1], position(4, frame, 1));
            assert!((0..1000).filter(|&frame| windows.has(frame)).count() <= 160);
        }
        assert_eq!(windows.pose(1000), None);
    }

    #[test]
    fn frames_of_another_clip_or_size_are_refused() {
        let mut windows = Windows::new(4, 100, BODIES);
        assert!(windows.insert(window(5, 0..32), 0).is_err());
        assert!(windows.insert(window(4, 0..31), 0).is_err());
        assert!(!windows.has(0));
    }
}

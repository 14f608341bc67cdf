//! The playhead of one clip.

use std::ops::Range;
use std::rc::Rc;

use motiondeck_shared::report::ClipInfo;
use motiondeck_shared::skeleton::Skeleton;
use motiondeck_shared::wire::Window;

use crate::figure::Figure;
use crate::windows::{Pose, WINDOW_FRAMES, Windows};

/// A clip, and the shapes that stand for its robot.
#[derive(Debug)]
pub struct Clip {
    /// As it was when the clip was opened.
    pub info: ClipInfo,
    /// The model's name.
    pub robot: String,
    /// How to draw it.
    pub figure: Figure,
}

/// One frame with all that is said of it, so that pose and caption cannot disagree.
#[derive(Clone, Debug)]
pub struct Picture {
    /// The clip it is from.
    pub clip: Rc<Clip>,
    /// Its number.
    pub frame: u32,
    /// What the server sampled at that frame.
    pub pose: Pose,
    /// Whether the next frame will follow by itself.
    pub playing: bool,
}

/// Plays, steps and seeks. It shows whole frames only, never a blend of its own.
#[derive(Debug)]
pub struct Player {
    clip: Rc<Clip>,
    windows: Windows,
    /// In frames. The fraction carries time over between repaints.
    playhead: f64,
    playing: bool,
}

impl Player {
    /// Paused on the first frame.
    pub fn new(info: ClipInfo, skeleton: &Skeleton) -> Self {
        let windows = Windows::new(info.id, info.frames, skeleton.bodies().len());
        let clip = Clip { info, robot: skeleton.name().into(), figure: Figure::new(skeleton) };
        Self { clip: Rc::new(clip), windows, playhead: 0.0, playing: false }
    }

    /// The clip played.
    pub fn info(&self) -> &ClipInfo {
        &self.clip.info
    }

    /// The frame at the playhead, which may not have arrived yet.
    pub fn frame(&self) -> u32 {
        self.playhead as u32
    }

    /// The clip's last frame.
    pub fn last_frame(&self) -> u32 {
        self.info().frames.saturating_sub(1)
    }

    /// Whether time moves the playhead.
    pub fn playing(&self) -> bool {
        self.playing
    }

    /// Plays, or pauses on a whole frame.
    pub fn set_playing(&mut self, playing: bool) {
        self.playing = playing;
        self.playhead = self.playhead.floor();
    }

    /// Pauses on the clip's nearest frame to this one.
    pub fn seek(&mut self, frame: u32) {
        self.playing = false;
        self.playhead = frame.min(self.last_frame()).into();
    }

    /// Pauses this many frames on, or back.
    pub fn step(&mut self, frames: i32) {
        self.seek(self.frame().saturating_add_signed(frames));
    }

    /// Lets time pass, starting over at the end. Playing waits for frames that are late.
    pub fn advance(&mut self, seconds: f64) {
        // A longer leap could land beyond the windows that are fetched, and wait for ever.
        let frames = (seconds * self.info().fps).min(WINDOW_FRAMES.into());
        let next = (self.playhead + frames) % f64::from(self.last_frame() + 1);
        if self.playing && self.windows.has(self.frame()) && self.windows.has(next as u32) {
            self.playhead = next;
        }
    }

    /// The frame at the playhead, once it has arrived.
    pub fn picture(&self) -> Option<Picture> {
        let frame = self.frame();
        let pose = self.windows.pose(frame)?;
        Some(Picture { clip: Rc::clone(&self.clip), frame, pose, playing: self.playing })
    }

    /// The frames to ask for, most urgent first.
    pub fn missing(&self) -> impl Iterator<Item = Range<u32>> {
        self.windows.missing(self.frame())
    }

    /// Takes frames that have arrived.
    pub fn receive(&mut self, window: Window) -> Result<(), String> {
        self.windows.insert(window, self.frame())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{info, skeleton, window};

    fn playing(frames: u32) -> Player {
        let mut player = Player::new(info(0, frames), &skeleton());
        player.set_playing(true);
        player
    }

    fn fetch(player: &mut Player) {
        for span in player.missing().collect::<Vec<_>>() {
            player.receive(window(0, span)).unwrap();
        }
    }

    #[test]
    fn plays_at_the_clips_rate_and_starts_over() {
        let mut player = playing(50);
        fetch(&mut player);
        let frames = [0.25; 7].map(|seconds| {
            player.advance(seconds);
            player.frame()
        });
        assert_eq!(frames, [7, 15, 22, 30, 37, 45, 2]);
    }

    #[test]
    fn pausing_lands_on_the_frame_shown() {
        let mut player = playing(50);
        fetch(&mut player);
        player.advance(0.33);
        player.set_playing(false);
        player.advance(1.0);
        assert_eq!(player.playhead, 9.0);
    }

    #[test]
    fn playing_waits_for_late_frames_and_never_outruns_the_fetching() {
        let mut player = playing(1000);
        player.receive(window(0, 0..32)).unwrap();
        player.advance(1.0);
        player.advance(1.0);
        assert_eq!(player.picture().unwrap().frame, 30);
        fetch(&mut player);
        player.advance(20.0);
        assert_eq!(player.picture().unwrap().frame, 62);
    }

    #[test]
    fn steps_pause_and_stop_at_the_ends() {
        let mut player = playing(5);
        player.step(-1);
        assert_eq!((player.frame(), player.playing()), (0, false));
        player.step(10);
        assert_eq!(player.frame(), 4);
    }

    #[test]
    fn a_clip_of_one_frame_plays() {
        let mut player = playing(1);
        fetch(&mut player);
        player.advance(0.4);
        assert_eq!(player.picture().unwrap().frame, 0);
    }
}

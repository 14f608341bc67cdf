//! The playhead of one clip.

use std::ops::Range;
use std::rc::Rc;

use motiondeck_shared::report::ClipInfo;
use motiondeck_shared::skeleton::Skeleton;
use motiondeck_shared::wire::{Frame, Window};

use crate::details::Details;
use crate::figure::Figure;
use crate::windows::{Focus, WINDOW_FRAMES, Windows};

/// A clip and its robot.
#[derive(Debug)]
pub struct Clip {
    /// As it was when the clip was opened.
    pub info: ClipInfo,
    /// Its bodies and joints.
    pub skeleton: Skeleton,
    /// Bones that stand for it.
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
    pub state: Rc<Frame>,
    /// Whether the next frame will follow by itself.
    pub playing: bool,
}

/// Plays, steps and seeks. It shows whole frames only, never a blend of its own.
#[derive(Debug)]
pub struct Player {
    /// What the server has said of the clip as a whole.
    pub details: Details,
    clip: Rc<Clip>,
    windows: Windows,
    /// In frames. The fraction carries time over between repaints.
    playhead: f64,
    playing: bool,
    /// The first and last frame that playing goes round.
    range: [u32; 2],
}

impl Player {
    /// Paused on the first frame.
    pub fn new(info: ClipInfo, skeleton: Skeleton) -> Self {
        let windows = Windows::new(info.id, info.frames, &skeleton);
        let range = [0, info.frames.saturating_sub(1)];
        let clip = Rc::new(Clip { info, figure: Figure::new(&skeleton), skeleton });
        Self { details: Details::default(), clip, windows, playhead: 0.0, playing: false, range }
    }

    /// The clip played, and its robot.
    pub fn clip(&self) -> &Rc<Clip> {
        &self.clip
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

    /// Keeps playing within these frames, or as many of them as the clip has.
    pub fn set_range(&mut self, range: Option<[u32; 2]>) {
        self.range = range.unwrap_or([0, u32::MAX]).map(|frame| frame.min(self.last_frame()));
    }

    /// Lets the clip's time pass, starting over at the range's end. Playing waits for late frames.
    pub fn advance(&mut self, seconds: f64) {
        if !self.playing {
            return;
        }
        let [first, last] = self.range.map(f64::from);
        if !(first..last + 1.0).contains(&self.playhead) {
            self.playhead = first;
        }
        // A longer leap could land beyond the windows that are fetched, and wait for ever.
        let frames = (seconds * self.info().fps).min(WINDOW_FRAMES.into());
        let next = first + (self.playhead + frames - first) % (last + 1.0 - first);
        if [self.frame(), next as u32].iter().all(|&frame| self.windows.get(frame).is_some()) {
            self.playhead = next;
        }
    }

    /// Goes to another player's time, as near as this clip has it.
    pub fn keep_up_with(&mut self, leader: &Self) {
        let own =
            |frame: u32| (f64::from(frame) / leader.info().fps * self.info().fps).round() as u32;
        let frame = own(leader.frame());
        let range = leader.range.map(own);
        self.seek(frame);
        self.set_range(Some(range));
    }

    /// The frame at the playhead, once it has arrived.
    pub fn picture(&self) -> Option<Picture> {
        let frame = self.frame();
        let state = Rc::clone(self.windows.get(frame)?);
        Some(Picture { clip: Rc::clone(&self.clip), frame, state, playing: self.playing })
    }

    /// The frames to ask for, most urgent first.
    pub fn missing(&self) -> impl Iterator<Item = Range<u32>> {
        self.windows.missing(self.focus())
    }

    /// Takes frames that have arrived.
    pub fn receive(&mut self, window: Window) -> Result<(), String> {
        self.windows.insert(window, self.focus())
    }

    /// Notes which rollout the server has. Another means that the frames' ghosts are out of date.
    pub fn set_rollout(&mut self, rollout: Option<u64>) {
        if self.details.set_rollout(rollout) {
            self.windows.mark_stale();
        }
    }

    fn focus(&self) -> Focus {
        let frame = self.frame();
        let [first, last] = self.range;
        let range =
            if (first..=last).contains(&frame) { self.range } else { [0, self.last_frame()] };
        Focus { frame, range }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{info, skeleton, window};

    fn playing(frames: u32) -> Player {
        let mut player = Player::new(info(0, frames), skeleton());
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
    fn a_range_is_entered_at_its_start_and_gone_round() {
        let mut player = playing(1000);
        player.set_range(Some([400, 409]));
        let frames = [0.0, 0.1, 0.2, 0.1].map(|seconds| {
            player.advance(seconds);
            fetch(&mut player);
            player.frame()
        });
        assert_eq!(frames, [400, 403, 409, 402]);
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

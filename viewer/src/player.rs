//! One open clip: its playhead, a few windows of frames around that, and its curves and flags.

use std::collections::BTreeMap;
use std::rc::Rc;

use motiondeck_shared::field::{Subject, form};
use motiondeck_shared::quality::{Flag, Thresholds};
use motiondeck_shared::report::ClipInfo;
use motiondeck_shared::skeleton::Skeleton;
use motiondeck_shared::training::Tally;
use motiondeck_shared::wire::{Curve, Frame, MAX_WINDOW_FRAMES, Series, Window};

use crate::bones::BoneModel;

/// Frames in one request. Every window starts at a multiple of this.
pub const WINDOW_FRAMES: u32 = MAX_WINDOW_FRAMES / 2;
/// The windows kept, counted from the playhead's, most urgent first.
const KEPT_WINDOWS: [i64; 5] = [0, 1, -1, 2, 3];
/// Curves are kept for a plot, the trail and the tracking error, and for one more to go back to.
const MAX_CURVES: usize = 4;

/// A clip and its robot.
#[derive(Debug)]
pub struct Clip {
    /// The clip's listing at the time that it was opened.
    pub info: ClipInfo,
    pub skeleton: Skeleton,
    pub bones: BoneModel,
}

/// One frame together with its clip and number, so that the pose and its caption cannot disagree.
#[derive(Clone, Debug)]
pub struct Picture {
    pub clip: Rc<Clip>,
    pub frame: u32,
    /// What the server sampled at that frame.
    pub state: Rc<Frame>,
    /// Whether the next frame will follow by itself.
    pub playing: bool,
}

/// Plays, steps and seeks. Only whole frames are shown, never an interpolation.
#[derive(Debug)]
pub struct Player {
    pub details: Details,
    pub clip: Rc<Clip>,
    /// Windows by their first frame, each with the rollout that its ghosts are of.
    windows: BTreeMap<u32, (Vec<Rc<Frame>>, Option<u64>)>,
    /// The position in frames. The fraction carries time over between repaints.
    playhead: f64,
    pub playing: bool,
    /// The first and last frame of the loop.
    range: [u32; 2],
}

impl Player {
    pub fn new(info: ClipInfo, skeleton: Skeleton) -> Self {
        let windows = BTreeMap::new();
        let range = [0, info.frames.saturating_sub(1)];
        let clip = Rc::new(Clip { info, bones: BoneModel::new(&skeleton), skeleton });
        Self { details: Details::default(), clip, windows, playhead: 0.0, playing: false, range }
    }

    /// The frame at the playhead, which may not have arrived yet.
    pub fn frame(&self) -> u32 {
        self.playhead as u32
    }

    pub fn last_frame(&self) -> u32 {
        self.clip.info.frames.saturating_sub(1)
    }

    /// Plays, or pauses on a whole frame.
    pub fn toggle(&mut self) {
        self.playing ^= true;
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

    /// Advances by `seconds` of the clip's time, wrapping at the loop's end. Waits for late frames.
    pub fn advance(&mut self, seconds: f64) {
        if !self.playing {
            return;
        }
        let [first, last] = self.range.map(f64::from);
        if !(first..last + 1.0).contains(&self.playhead) {
            self.playhead = first;
        }
        // A longer leap could land beyond the windows that are fetched, and wait for ever.
        let frames = (seconds * self.clip.info.fps).min(WINDOW_FRAMES.into());
        let next = first + (self.playhead + frames - first) % (last + 1.0 - first);
        if [self.frame(), next as u32].iter().all(|&frame| self.state(frame).is_some()) {
            self.playhead = next;
        }
    }

    /// Seeks to the frame nearest to another player's time, and takes that player's loop.
    pub fn keep_up_with(&mut self, leader: &Self) {
        let fps = self.clip.info.fps;
        let own = |frame: u32| (f64::from(frame) / leader.clip.info.fps * fps).round() as u32;
        self.seek(own(leader.frame()));
        self.set_range(Some(leader.range.map(own)));
    }

    /// The frame at the playhead, once it has arrived.
    pub fn picture(&self) -> Option<Picture> {
        let frame = self.frame();
        let state = Rc::clone(self.state(frame)?);
        Some(Picture { clip: Rc::clone(&self.clip), frame, state, playing: self.playing })
    }

    /// The first frame of each window to ask for, most urgent first. A window with the ghosts of an
    /// earlier rollout is asked for again, and shown meanwhile.
    pub fn missing(&self) -> impl Iterator<Item = u32> {
        self.wanted().into_iter().filter(|start| {
            self.windows.get(start).is_none_or(|(_, rollout)| *rollout != self.details.rollout)
        })
    }

    /// Keeps a window, and drops those that the playhead has left behind.
    pub fn receive(&mut self, Window { start, frames, .. }: Window) {
        let wanted = self.wanted();
        let frames = frames.into_iter().map(Rc::new).collect();
        self.windows.insert(start, (frames, self.details.rollout));
        self.windows.retain(|start, _| wanted.contains(start));
    }

    fn state(&self, frame: u32) -> Option<&Rc<Frame>> {
        let within = frame % WINDOW_FRAMES;
        self.windows.get(&(frame - within))?.0.get(within as usize)
    }

    /// The first frame of each window to keep. These wrap around the loop, as playing does.
    fn wanted(&self) -> [u32; KEPT_WINDOWS.len()] {
        let is_in_loop = (self.range[0]..=self.range[1]).contains(&self.frame());
        let range = if is_in_loop { self.range } else { [0, self.last_frame()] };
        let window_of = |frame: u32| i64::from(frame / WINDOW_FRAMES);
        let [first, last] = range.map(window_of);
        let wrapped = |window: i64| first + (window - first).rem_euclid(last - first + 1);
        KEPT_WINDOWS.map(|offset| wrapped(window_of(self.frame()) + offset) as u32 * WINDOW_FRAMES)
    }
}

/// What the server has said of a clip as a whole. The player owns this, so none of it can be shown
/// under another clip.
#[derive(Debug, Default)]
pub struct Details {
    /// How the trainers' episodes on the clip have ended.
    pub tally: Tally,
    /// What the scan found, unless it failed, and by which thresholds.
    pub scan: Option<(Thresholds, Option<Vec<Flag>>)>,
    /// The revision of the clip's rollout, if it has a ghost.
    pub rollout: Option<u64>,
    /// Fetched curves, oldest first, each with the rollout that was current when it arrived.
    curves: Vec<(Curve, Option<u64>, Rc<Series>)>,
}

impl Details {
    /// The scan's flags, of which there are none until it has answered.
    pub fn flags(&self) -> impl Iterator<Item = &Flag> {
        self.scan.iter().flat_map(|(_, flags)| flags).flatten()
    }

    /// The latest values of a curve, if any have arrived.
    pub fn series(&self, curve: &Curve) -> Option<&Rc<Series>> {
        self.curves.iter().find(|(of, ..)| of == curve).map(|(.., series)| series)
    }

    /// Whether a curve is yet to be fetched, or is of an earlier rollout.
    pub fn lacks(&self, curve: &Curve) -> bool {
        let is_current = |rollout| *curve != Curve::TrackingError || rollout == self.rollout;
        !self.curves.iter().any(|(of, rollout, _)| of == curve && is_current(*rollout))
    }

    pub fn keep(&mut self, curve: Curve, series: Series) {
        self.curves.retain(|(of, ..)| *of != curve);
        self.curves.drain(..self.curves.len().saturating_sub(MAX_CURVES - 1));
        self.curves.push((curve, self.rollout, Rc::new(series)));
    }
}

/// The index of the dof or body that a curve is of, if the skeleton has it.
pub fn subject_of(curve: &Curve, skeleton: &Skeleton) -> Option<usize> {
    let Curve::Of(field, name) = curve else { return None };
    match form(*field).0 {
        Subject::Dofs => skeleton.dof_names().position(|known| known == name),
        Subject::Root | Subject::Bodies => skeleton.body_names().position(|known| known == name),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{info, position, skeleton, window};

    fn playing(frames: u32) -> Player {
        let mut player = Player::new(info(0, frames), skeleton());
        player.toggle();
        player
    }

    fn fetch(player: &mut Player) {
        for start in player.missing().collect::<Vec<_>>() {
            player.receive(window(0, start..(start + WINDOW_FRAMES).min(player.clip.info.frames)));
        }
    }

    #[test]
    fn fetching_starts_at_the_playhead_and_wraps_where_playing_does() {
        let mut player = playing(200);
        player.seek(170);
        assert_eq!(Vec::from_iter(player.missing()), [160, 192, 128, 0, 32]);
        player.set_range(Some([40, 175]));
        assert_eq!(Vec::from_iter(player.missing())[..2], [160, 32]);
    }

    #[test]
    fn a_long_clip_is_read_through_a_bounded_buffer() {
        let mut player = playing(1000);
        for frame in 0..1000 {
            player.seek(frame);
            fetch(&mut player);
            assert_eq!(player.state(frame).unwrap().pose.body_pos[1], position(0, frame, 1));
            assert!((0..1000).filter_map(|frame| player.state(frame)).count() <= 160);
        }
        assert_eq!(player.state(1000), None);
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
        player.toggle();
        player.advance(1.0);
        assert_eq!(player.playhead, 9.0);
    }

    #[test]
    fn playing_waits_for_late_frames_and_never_outruns_the_fetching() {
        let mut player = playing(1000);
        player.receive(window(0, 0..32));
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
        assert_eq!((player.frame(), player.playing), (0, false));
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

//! How a clip meets the floor. The checks, the repairs and the contacts all go by this, so they
//! agree.
//!
//! No body is a foot by name. Whatever is lowest carries the robot, be it a sole, a hand or a back,
//! unless the robot is in flight.

pub mod filter;
mod flight;
mod hull;

use glam::Vec2;
use itertools::Itertools;
use motiondeck_shared::motion::Track;

pub use self::flight::lasts_as_a_jump;
pub use self::hull::{Hull, Point, Underside};

/// Sliding counts once it lasts this long, which a foot that lands or pushes off does not.
pub const SKATING_SECONDS: f64 = 0.25;
/// A velocity is measured over at least this long, which evens out the noise of high frame rates.
const STEP_SECONDS: f64 = 1.0 / 30.0;
/// A foot that skims the floor stays among the lowest points for less than this.
const SKIM_SECONDS: f64 = 0.3;
/// A foot slips for less than this as it lands.
const LANDING_SECONDS: f64 = 0.1;
/// In choosing the point that carries the robot, a centimetre of height weighs as 0.3 m/s does.
const SPEED_PER_HEIGHT: f32 = 30.0;

/// What a clip stands on, frame by frame.
pub struct Stance {
    pub fps: f64,
    pub undersides: Vec<Underside>,
    pub is_flying: Vec<bool>,
    /// The height of the floor that the clip behaves as if it had. In a clean clip it is zero.
    pub floor: Vec<f32>,
}

impl Stance {
    /// `tracks` has every body's poses.
    pub fn new(tracks: &[Track], hull: &Hull, fps: f64) -> Self {
        let frames = tracks[0].pos.len();
        let step = filter::frames_in(STEP_SECONDS, fps).min(frames - 1);
        let underside = |frame: usize| {
            let before = frame.saturating_sub(step.div_ceil(2)).min(frames - 1 - step);
            hull.underside(tracks, frame, [before, before + step], fps as f32)
        };
        let undersides = (0..frames).map(underside).collect_vec();
        let lowest = undersides.iter().map(|it| it.height).collect_vec();
        let root = tracks[0].pos.iter().map(|pos| pos.z).collect_vec();
        let (is_flying, floor) = flight::find(&lowest, &root, fps);
        Self { fps, undersides, is_flying, floor }
    }

    /// The frames that are not in flight. There is always one.
    pub fn standing_frames(&self) -> Vec<usize> {
        self.is_flying.iter().positions(|is_flying| !is_flying).collect()
    }

    /// For each of [`Self::standing_frames`], the velocity at which the stance slides.
    pub fn slides(&self) -> Vec<Vec2> {
        let frames = self.standing_frames();
        let carrying = |expected: Vec<Vec2>, seconds: f64| {
            let velocity = |(&frame, expected): (&usize, Vec2)| {
                let cost = |it: &Point| it.vel.distance(expected) + SPEED_PER_HEIGHT * it.rise;
                self.undersides[frame].best(cost).vel
            };
            let velocities = frames.iter().zip(expected).map(velocity).collect_vec();
            filter::median_velocity(&velocities, filter::frames_in(seconds, self.fps))
        };
        // Where the whole clip slides, a swinging foot may be the stillest for a moment. So the
        // stillest points give only a first estimate, and the points nearest to that the second.
        carrying(carrying(vec![Vec2::ZERO; frames.len()], SKIM_SECONDS), LANDING_SECONDS)
    }
}

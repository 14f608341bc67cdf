//! What each [`Blending`] does between two frames. `clip::Cursor` chooses the frames.

use std::f32::consts::TAU;

use glam::Quat;

use crate::channel::Blend;
use crate::query::Blending;
use crate::rotation::turn;

// The trainers' slerp compares a float32 cosine with two limits, so the cosine's last bit decides.
// These are the same limits as angles, on which the scalar, SIMD and CUDA paths all agree.
/// For a turn of fewer radians than this, the trainers' slerp gives the first frame.
pub const NO_TURN: f32 = 1.0 / 2048.0;
/// For a turn of fewer radians than this, the trainers' slerp gives the mean of the two frames.
pub const SMALL_TURN: f32 = 0.002;

impl Blending {
    /// The rotation that lies `weight` of the way from one frame's to the next's.
    pub fn slerp(self, from: Quat, to: Quat, weight: f32) -> Quat {
        let turn = turn(from, to);
        Quat::from_scaled_axis(self.turn_weight(turn.length(), weight) * turn) * from
    }

    /// How much to take of the `step` between two frames of a dof that is not a ball's.
    pub fn advance(self, step: f32, weight: f32) -> f32 {
        if self != Self::MimicKit {
            return weight * step;
        }
        // MimicKit slerps a hinge's rotation, and has no slides.
        let short_way = step - TAU * (step / TAU).round_ties_even();
        self.turn_weight(short_way.abs(), weight) * short_way
    }

    /// The later frame's weight in a blended velocity.
    #[inline(always)]
    pub fn velocity_weight(self, weight: f32) -> f32 {
        if self == Self::MimicKit { 0.0 } else { weight }
    }

    /// Blends two frames of a channel by its `rule`, as this trainer would.
    pub fn channel(self, rule: Blend, early: &[f32], late: &[f32], weight: f32, out: &mut [f32]) {
        match (self, rule) {
            (Self::Exact, _) | (_, Blend::Linear) => rule.between(early, late, weight, out),
            // The trainers never snap a time to a nearby frame.
            (_, Blend::Hold | Blend::Either) => rule.between(early, late, 0.5, out),
            (_, Blend::Slerp) => {
                for (at, out) in out.chunks_exact_mut(4).enumerate() {
                    let [from, to] = [early, late].map(|frame| Quat::from_slice(&frame[4 * at..]));
                    self.slerp(from, to, weight).write_to_slice(out);
                }
            }
        }
    }

    fn turn_weight(self, angle: f32, weight: f32) -> f32 {
        match self {
            Self::Exact => weight,
            _ if angle < NO_TURN => 0.0,
            _ if angle < SMALL_TURN => 0.5,
            // Whole turns are dropped, since the fast paths' polynomials end at a half turn.
            Self::Amp => weight - (weight * angle / TAU).round_ties_even() * TAU / angle,
            _ => weight,
        }
    }
}

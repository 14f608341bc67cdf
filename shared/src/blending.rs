//! What each [`Blending`] does between two frames. `cursor` has their ways of choosing the frames.

use std::f32::consts::TAU;

use glam::Quat;

use crate::channel::Blend;
use crate::query::Blending;
use crate::rotation::turn;

// The libraries test a float32 cosine against their limits, so its last bit decides. These are the
// same limits as angles, on which every path agrees.
/// Below this many radians between two frames, that cosine is 1, and they give the first frame.
pub const NO_TURN: f32 = 1.0 / 2048.0;
/// Below this many, they give the mean of the two, whatever the time.
pub const SMALL_TURN: f32 = 0.002;

impl Blending {
    /// The rotation that lies `share` of the way from one frame's to the next's.
    pub fn slerp(self, from: Quat, to: Quat, share: f32) -> Quat {
        let turn = turn(from, to);
        Quat::from_scaled_axis(self.share_of_turn(turn.length(), share) * turn) * from
    }

    /// How much to take of the `step` between two frames of a dof that is not a ball's.
    pub fn advance(self, step: f32, share: f32) -> f32 {
        if self != Self::MimicKit {
            return share * step;
        }
        // It slerps a hinge's rotation, and has no slides.
        let short_way = step - TAU * (step / TAU).round_ties_even();
        self.share_of_turn(short_way.abs(), share) * short_way
    }

    /// The later frame's share of a velocity.
    #[inline(always)]
    pub fn velocity_share(self, share: f32) -> f32 {
        if self == Self::MimicKit { 0.0 } else { share }
    }

    /// As [`Blend::between`], for a channel with this `rule`.
    pub fn channel(self, rule: Blend, early: &[f32], late: &[f32], share: f32, out: &mut [f32]) {
        match (self, rule) {
            (Self::Exact, _) | (_, Blend::Linear) => rule.between(early, late, share, out),
            // The libraries never count a time as at a frame.
            (_, Blend::Hold | Blend::Either) => rule.between(early, late, 0.5, out),
            (_, Blend::Slerp) => {
                for (at, out) in out.chunks_exact_mut(4).enumerate() {
                    let [from, to] = [early, late].map(|frame| Quat::from_slice(&frame[4 * at..]));
                    self.slerp(from, to, share).write_to_slice(out);
                }
            }
        }
    }

    fn share_of_turn(self, angle: f32, share: f32) -> f32 {
        match self {
            Self::Exact => share,
            _ if angle < NO_TURN => 0.0,
            _ if angle < SMALL_TURN => 0.5,
            // Whole turns are dropped, since the fast paths' polynomials end at a half turn.
            Self::Amp => share - (share * angle / TAU).round_ties_even() * TAU / angle,
            _ => share,
        }
    }
}

//! Isaac and holosoma store the velocity of a body's centre of mass, and others that of
//! its origin. Files do not say which they hold.

use glam::Vec3;
use motiondeck_shared::kinematics::Link;
use motiondeck_shared::motion::{Motion, Track};
use motiondeck_shared::skeleton::{Joint, Skeleton};

use super::evidence::probes;
use super::merged_centres;
use crate::Model;
use crate::error::Notes;

/// In m/s: a mean error that rounding does not explain.
const SLIP: f32 = 1e-3;

/// Makes the recorded velocities those of the bodies' origins. `is_isaac` says that the file has
/// Isaac's joint order, which is the only hint where the model gives no centres of mass.
pub fn move_to_origins(motion: &mut Motion, robot: &Model, is_isaac: bool, notes: &mut Notes) {
    let skeleton = &*robot.skeleton;
    let error = |points: &[Option<Vec3>]| Guess { motion, skeleton, points }.error();
    let at_origins = error(&vec![None; skeleton.bodies().len()]);
    let own: Vec<_> = skeleton.bodies().iter().map(|body| body.com).collect();
    let [own, merged] =
        [own, merged_centres(skeleton, &robot.masses)].map(|centres| (error(&centres), centres));
    let (at_centres, centres) = if merged.0 < own.0 { merged } else { own };

    let lacks_centre =
        |(centre, track): (&Option<Vec3>, &Track)| centre.is_none() && has_velocities(track);
    let lacks_centres = centres.iter().zip(&motion.recorded.bodies).any(lacks_centre);
    let are_of_centres = at_centres < 0.7 * at_origins;
    if !(are_of_centres || (is_isaac && lacks_centres && at_origins > SLIP)) {
        return;
    }
    if lacks_centres {
        notes.add(
            "its velocities are of centres of mass that the model does not give, so those bodies' \
             were made anew; pass a model with inertials to keep them",
        );
    }
    for (centre, track) in centres.into_iter().zip(&mut motion.recorded.bodies) {
        match centre {
            Some(com) => {
                for ((vel, rot), ang_vel) in
                    track.vel.iter_mut().zip(&track.rot).zip(&track.ang_vel)
                {
                    *vel -= ang_vel.cross(rot.normalize() * com);
                }
            }
            None => track.vel.clear(),
        }
    }
}

fn has_velocities(track: &Track) -> bool {
    !(track.rot.is_empty() || track.vel.is_empty() || track.ang_vel.is_empty())
}

/// The recorded bodies, supposing that their velocities are of these points.
struct Guess<'a> {
    motion: &'a Motion,
    skeleton: &'a Skeleton,
    /// In each body's frame. `None` is its origin.
    points: &'a [Option<Vec3>],
}

impl Guess<'_> {
    /// The mean speed at which joints would come apart. In a file of too few bodies to show
    /// that, how far velocities are from the change in positions.
    fn error(&self) -> f32 {
        self.mean(Self::slip).or_else(|| self.mean(Self::drift)).unwrap_or_default()
    }

    fn mean(&self, error: fn(&Self, usize, usize) -> Option<Vec3>) -> Option<f32> {
        let errors = probes(self.motion.frames()).flat_map(|frame| {
            (0..self.skeleton.bodies().len()).filter_map(move |body| error(self, body, frame))
        });
        let (sum, count) =
            errors.fold((0.0, 0), |(sum, count), error| (sum + error.length(), count + 1));
        (count > 0).then(|| sum / count as f32)
    }

    fn slip(&self, index: usize, frame: usize) -> Option<Vec3> {
        let body = &self.skeleton.bodies()[index];
        let anchor = |joint: &Joint| match *joint {
            Joint::Hinge { anchor, .. } | Joint::Ball { anchor, .. } => Some(anchor),
            _ => None,
        };
        let pivot = body.joints.first().map_or(Some(Vec3::ZERO), anchor)?;
        body.joints.iter().all(|joint| anchor(joint) == Some(pivot)).then_some(())?;
        let parent = self.link(body.parent?, frame)?;
        let pivot = self.link(index, frame)?.at(pivot);
        Some(pivot.vel - parent.vel - parent.ang_vel.cross(pivot.pos - parent.pos))
    }

    fn drift(&self, body: usize, frame: usize) -> Option<Vec3> {
        let vel = self.link(body, frame)?.vel;
        Some(vel - self.motion.difference(frame).of_pos(&self.motion.recorded.bodies[body].pos))
    }

    fn link(&self, body: usize, frame: usize) -> Option<Link> {
        let track =
            Some(&self.motion.recorded.bodies[body]).filter(|track| has_velocities(track))?;
        let rot = track.rot[frame].normalize();
        let ang_vel = track.ang_vel[frame];
        let point = self.points[body].unwrap_or_default();
        Some(Link {
            pos: track.pos[frame],
            rot,
            vel: track.vel[frame] - ang_vel.cross(rot * point),
            ang_vel,
        })
    }
}

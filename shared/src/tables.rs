//! Every field of a motion at every frame, as the `bodies` layout keeps them.

use crate::kinematics::{Link, walk_still};
use crate::motion::{Motion, Track};
use crate::rotation::{continuous, exp, log};
use crate::skeleton::Skeleton;

/// A motion's recorded values, completed: missing poses come from kinematics, and missing
/// velocities from central differences.
#[derive(Clone, Debug)]
pub struct Tables {
    /// One complete track for each body.
    pub bodies: Vec<Track>,
    /// Joint values, frame after frame. A ball's rotation vector is at most π long.
    pub dof_pos: Vec<f32>,
    /// Joint velocities, frame after frame.
    pub dof_vel: Vec<f32>,
}

impl Tables {
    /// Completes a motion that has passed [`Motion::check`].
    pub fn new(motion: &Motion, skeleton: &Skeleton) -> Self {
        let mut bodies = Self::poses(motion, skeleton);
        let differences = || (0..motion.frames()).map(|frame| motion.difference(frame));
        for Track { pos, rot, vel, ang_vel } in &mut bodies {
            *rot = continuous(rot).collect();
            if vel.is_empty() {
                vel.extend(differences().map(|difference| difference.of_pos(pos)));
            }
            if ang_vel.is_empty() {
                ang_vel.extend(differences().map(|difference| difference.of_rot(rot)));
            }
        }
        let dof_vel = match &motion.recorded.dof_vel {
            recorded if recorded.is_empty() => motion.dof_differences(skeleton),
            recorded => recorded.clone(),
        };
        Self { bodies, dof_pos: shortest_dofs(motion, skeleton), dof_vel }
    }

    /// Every body's track with its poses completed. Velocities are only those that were recorded.
    pub fn poses(motion: &Motion, skeleton: &Skeleton) -> Vec<Track> {
        let mut bodies = motion.recorded.bodies.clone();
        bodies.resize_with(skeleton.bodies().len(), Track::default);
        bodies[0].pos.clone_from(&motion.root_pos);
        bodies[0].rot.clone_from(&motion.root_rot);
        if bodies.iter().any(|track| track.pos.is_empty() || track.rot.is_empty()) {
            fill_poses(&mut bodies, motion, skeleton);
        }
        bodies
    }
}

fn fill_poses(bodies: &mut [Track], motion: &Motion, skeleton: &Skeleton) {
    let mut links = Vec::new();
    for frame in 0..motion.frames() {
        let root = Link::still(motion.root_pos[frame], motion.root_rot[frame].normalize());
        walk_still(skeleton, root, motion.dofs(frame), &mut links);
        for (track, link) in bodies.iter_mut().zip(&links) {
            if track.pos.len() == frame {
                track.pos.push(link.pos);
            }
            if track.rot.len() == frame {
                track.rot.push(link.rot);
            }
        }
    }
}

/// The motion's dofs with no ball's vector over π long, which the fast paths' polynomials need.
pub(crate) fn shortest_dofs(motion: &Motion, skeleton: &Skeleton) -> Vec<f32> {
    let mut dof_pos = motion.dof_pos.clone();
    for ball in skeleton.balls() {
        for frame in dof_pos.chunks_exact_mut(skeleton.dof_count()) {
            let vector = &mut frame[ball..ball + 3];
            if glam::Vec3::from_slice(vector).length() > std::f32::consts::PI {
                log(exp(vector)).write_to_slice(vector);
            }
        }
    }
    dof_pos
}

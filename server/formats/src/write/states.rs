//! Every body and joint in every frame, for the formats that store what a simulator reports.

use glam::Vec3;
use motiondeck_shared::kinematics::walk;
use motiondeck_shared::motion::{Motion, Track};
use motiondeck_shared::rotation::continuous;
use motiondeck_shared::skeleton::Skeleton;
use motiondeck_shared::tables::Tables;

use super::WriteOptions;
use super::order::{body_order, dof_order};
use super::value::Array;
use crate::error::Result;

pub struct States<'a> {
    skeleton: &'a Skeleton,
    frames: usize,
    tables: Tables,
    /// Those to write, in the file's order.
    bodies: Vec<usize>,
    dofs: Vec<usize>,
}

impl<'a> States<'a> {
    pub fn new(skeleton: &'a Skeleton, motion: &Motion, options: &WriteOptions) -> Result<Self> {
        let tables = if options.layout.keeps_bodies() {
            Tables::new(motion, skeleton)
        } else {
            simulated(skeleton, motion)
        };
        let dofs = dof_order(skeleton, options)?;
        let bodies = body_order(skeleton, options.joint_order, &dofs);
        Ok(Self { skeleton, frames: motion.frames(), tables, bodies, dofs })
    }

    /// Leaves out the bodies that are fixed to their parents.
    pub fn drop_fixed_bodies(&mut self) {
        let bodies = self.skeleton.bodies();
        self.bodies.retain(|&body| body == 0 || !bodies[body].joints.is_empty());
    }

    pub fn body_count(&self) -> usize {
        self.bodies.len()
    }

    /// Makes linear velocities those of a point in each body's frame.
    pub fn move_velocities_to(&mut self, points: &[Vec3]) {
        for (track, &point) in self.tables.bodies.iter_mut().zip(points) {
            for ((vel, ang_vel), rot) in track.vel.iter_mut().zip(&track.ang_vel).zip(&track.rot) {
                *vel += ang_vel.cross(*rot * point);
            }
        }
    }

    pub fn dof_names(&self) -> Array {
        Array::names(&picked(self.skeleton.dof_names(), &self.dofs))
    }

    pub fn body_names(&self) -> Array {
        Array::names(&picked(self.skeleton.body_names(), &self.bodies))
    }

    pub fn dof_pos(&self) -> Array {
        self.of_dofs(&self.tables.dof_pos)
    }

    pub fn dof_vel(&self) -> Array {
        self.of_dofs(&self.tables.dof_vel)
    }

    pub fn body_vectors(&self, field: fn(&Track) -> &[Vec3]) -> Array {
        self.of_bodies(|track, frame| field(track)[frame].to_array())
    }

    pub fn body_wxyz(&self) -> Array {
        self.of_bodies(|track, frame| {
            let [x, y, z, w] = track.rot[frame].to_array();
            [w, x, y, z]
        })
    }

    pub fn body_xyzw(&self) -> Array {
        self.of_bodies(|track, frame| track.rot[frame].to_array())
    }

    fn of_dofs(&self, values: &[f32]) -> Array {
        let count = self.dofs.len();
        let row = |frame| self.dofs.iter().map(move |dof| values[frame * count + dof]);
        Array::f32(&[self.frames, count], (0..self.frames).flat_map(row))
    }

    fn of_bodies<const N: usize>(&self, value: impl Fn(&Track, usize) -> [f32; N]) -> Array {
        let tracks = &self.tables.bodies;
        let value = &value;
        let row = |frame| self.bodies.iter().flat_map(move |&body| value(&tracks[body], frame));
        Array::f32(&[self.frames, self.bodies.len(), N], (0..self.frames).flat_map(row))
    }
}

/// Central differences of the root and the dofs, taken through the chain as a simulator does.
fn simulated(skeleton: &Skeleton, motion: &Motion) -> Tables {
    let dof_vel = motion.dof_differences(skeleton);
    let dofs = skeleton.dof_count();
    let mut bodies = vec![Track::default(); skeleton.bodies().len()];
    let mut links = Vec::new();
    for frame in 0..motion.frames() {
        let rates = &dof_vel[frame * dofs..];
        walk(skeleton, motion.root(frame), motion.dofs(frame), rates, &mut links);
        for (track, link) in bodies.iter_mut().zip(&links) {
            track.pos.push(link.pos);
            track.rot.push(link.rot);
            track.vel.push(link.vel);
            track.ang_vel.push(link.ang_vel);
        }
    }
    for track in &mut bodies {
        track.rot = continuous(&track.rot).collect();
    }
    Tables { bodies, dof_pos: motion.dof_pos.clone(), dof_vel }
}

fn picked<'a>(names: impl Iterator<Item = &'a str>, indices: &[usize]) -> Vec<&'a str> {
    let names: Vec<&str> = names.collect();
    indices.iter().map(|&index| names[index]).collect()
}

//! The meaning of a sample, in plain scalar code. The SIMD and CUDA paths are tested against it.

use glam::{Quat, Vec2, Vec3};

use crate::clip::Clip;
use crate::cursor::Cursor;
use crate::field::Field;
use crate::plan::Plan;
use crate::query::{QuatOrder, Row, Rows};
use crate::sample::Outputs;

/// A rigid body's pose and velocity, in the world frame.
#[derive(Clone, Copy, Debug)]
struct Link {
    pos: Vec3,
    rot: Quat,
    vel: Vec3,
    ang_vel: Vec3,
}

impl Link {
    /// The same rigid motion, seen at another point given in this link's frame.
    fn at(self, point: Vec3) -> Self {
        if point == Vec3::ZERO {
            return self;
        }
        let arm = self.rot * point;
        Self { pos: self.pos + arm, vel: self.vel + self.ang_vel.cross(arm), ..self }
    }
}

/// Samples one row at a time, reusing its buffers.
#[derive(Debug)]
pub struct Reference<'a> {
    plan: &'a Plan<'a>,
    rows: &'a Rows<'a>,
    dof_pos: Vec<f32>,
    dof_vel: Vec<f32>,
    links: Vec<Link>,
}

impl<'a> Reference<'a> {
    /// Prepares for one call.
    pub fn new(plan: &'a Plan<'a>, rows: &'a Rows<'a>) -> Self {
        Self { plan, rows, dof_pos: Vec::new(), dof_vel: Vec::new(), links: Vec::new() }
    }

    /// Fills row `index` of `out`. `clip` is the one that the row names.
    pub fn sample(&mut self, index: usize, clip: &Clip, out: &mut Outputs) {
        let row = self.rows.get(index);
        let in_frames = self.rows.in_frames();
        let cursor = Cursor::new(clip.header(), row.time, in_frames, self.plan.looping);
        self.blend_dofs(clip, &cursor);
        self.walk_tree(place(blend_root(clip, &cursor), &row));
        self.write(index, out);
    }

    fn blend_dofs(&mut self, clip: &Clip, cursor: &Cursor) {
        self.dof_pos.clear();
        self.dof_vel.clear();
        for dof in 0..clip.header().dofs as usize {
            let (low, step) = clip.dof_range(dof);
            let [a, b, c, d] = (cursor.frames).map(|frame| f32::from(clip.dof_code(frame, dof)));
            let [first, second] = cursor.rates;
            self.dof_pos.push(low + step * (b + cursor.blend * (c - b)));
            self.dof_vel.push(step * (first * (c - a) + second * (d - b)));
        }
    }

    fn walk_tree(&mut self, root: Link) {
        self.links.clear();
        let mut dof = 0;
        for body in self.plan.skeleton.bodies() {
            let Some(parent) = body.parent else {
                self.links.push(root);
                continue;
            };
            let mut link = self.links[parent].at(body.pos);
            link.rot *= body.rot;
            for joint in &body.joints {
                link = link.at(joint.anchor);
                link.rot *= Quat::from_axis_angle(joint.axis, self.dof_pos[dof] - joint.reference);
                link.ang_vel += link.rot * joint.axis * self.dof_vel[dof];
                link = link.at(-joint.anchor);
                dof += 1;
            }
            self.links.push(link);
        }
    }

    fn write(&self, row: usize, out: &mut Outputs) {
        let (plan, links) = (self.plan, &self.links);
        let bodies = plan.skeleton.bodies();
        let ordered = |q: Quat| match plan.quat {
            QuatOrder::Xyzw => [q.x, q.y, q.z, q.w],
            QuatOrder::Wxyz => [q.w, q.x, q.y, q.z],
        };
        let pos = |body: usize| links[body].pos.to_array();
        let rot = |body: usize| ordered(links[body].rot);
        let ang_vel = |body: usize| links[body].ang_vel.to_array();
        let vel = |body: usize| match bodies[body].com {
            Some(com) if plan.at_com => links[body].at(com).vel.to_array(),
            _ => links[body].vel.to_array(),
        };
        let local_rot = |body: usize| match bodies[body].parent {
            Some(parent) => ordered(links[parent].rot.conjugate() * links[body].rot),
            None => rot(body),
        };
        let dof_pos = |dof: usize| [self.dof_pos[dof]];
        let dof_vel = |dof: usize| [self.dof_vel[dof]];

        fill(out.row(Field::RootPos, row), &[0], pos);
        fill(out.row(Field::RootRot, row), &[0], rot);
        fill(out.row(Field::RootVel, row), &[0], vel);
        fill(out.row(Field::RootAngVel, row), &[0], ang_vel);
        fill(out.row(Field::DofPos, row), &plan.dofs, dof_pos);
        fill(out.row(Field::DofVel, row), &plan.dofs, dof_vel);
        fill(out.row(Field::BodyPos, row), &plan.bodies, pos);
        fill(out.row(Field::BodyRot, row), &plan.bodies, rot);
        fill(out.row(Field::BodyVel, row), &plan.bodies, vel);
        fill(out.row(Field::BodyAngVel, row), &plan.bodies, ang_vel);
        fill(out.row(Field::LocalRot, row), &plan.bodies, local_rot);
    }
}

fn fill<const N: usize>(row: &mut [f32], selection: &[u16], value: impl Fn(usize) -> [f32; N]) {
    for (slot, &index) in row.as_chunks_mut().0.iter_mut().zip(selection) {
        *slot = value(index.into());
    }
}

fn blend_root(clip: &Clip, cursor: &Cursor) -> Link {
    let [pa, pb, pc, pd] = cursor.frames.map(|frame| clip.root_pos(frame));
    let [qa, qb, qc, qd] = cursor.frames.map(|frame| clip.root_rot(frame));
    let [first, second] = cursor.rates;
    Link {
        pos: pb + cursor.blend * (pc - pb) + Vec2::from(cursor.travel).extend(0.0),
        rot: Quat::from_scaled_axis(cursor.blend * turn(qb, qc)) * qb,
        vel: first * (pc - pa) + second * (pd - pb),
        ang_vel: first * turn(qa, qc) + second * turn(qb, qd),
    }
}

/// The shortest rotation vector, in the world frame, that takes `from` to `to`.
fn turn(from: Quat, to: Quat) -> Vec3 {
    let delta = to * from.conjugate();
    if delta.w < 0.0 { -delta } else { delta }.to_scaled_axis()
}

/// Turns the root about the world's Z axis, then shifts it.
fn place(root: Link, row: &Row) -> Link {
    let yaw = Quat::from_rotation_z(row.yaw);
    Link {
        pos: yaw * root.pos + Vec3::from(row.offset),
        rot: yaw * root.rot,
        vel: yaw * root.vel,
        ang_vel: yaw * root.ang_vel,
    }
}

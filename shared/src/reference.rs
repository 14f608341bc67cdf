//! The meaning of a sample, in plain scalar code. The SIMD and CUDA paths are tested against it.

use glam::{Quat, Vec2, Vec3};

use crate::clip::{Clip, Layout, bodies};
use crate::cursor::Cursor;
use crate::field::Field;
use crate::kinematics::{Link, walk};
use crate::plan::Plan;
use crate::query::{Blending, QuatOrder, Row, Rows};
use crate::rotation::{exp, log, own_turn, turn};
use crate::sample::Outputs;

/// Samples one row at a time, reusing its buffers.
#[derive(Debug)]
pub struct Reference<'a> {
    plan: &'a Plan<'a>,
    rows: &'a Rows<'a>,
    /// The first dof of each ball.
    balls: Vec<usize>,
    dof_pos: Vec<f32>,
    dof_vel: Vec<f32>,
    links: Vec<Link>,
    scratch: Vec<f32>,
}

impl<'a> Reference<'a> {
    /// Prepares for one call.
    pub fn new(plan: &'a Plan<'a>, rows: &'a Rows<'a>) -> Self {
        let balls = plan.skeleton.balls().collect();
        let dofs = plan.skeleton.dof_count();
        let dof_pos = vec![0.0; dofs];
        let dof_vel = vec![0.0; dofs];
        Self { plan, rows, balls, dof_pos, dof_vel, links: Vec::new(), scratch: Vec::new() }
    }

    /// Fills row `index` of `out`. `clip` is the one that the row names.
    ///
    /// # Panics
    /// If the clip lacks one of the plan's channels.
    pub fn sample(&mut self, index: usize, clip: &Clip, out: &mut Outputs) {
        let row = self.rows.get(index);
        let in_frames = self.rows.in_frames();
        let cursor = Cursor::new(clip.header(), row.time, in_frames, self.plan);
        match self.plan.layout {
            Layout::Joints => self.blend_joints(clip, &cursor, &row),
            Layout::Bodies => self.blend_bodies(clip, &cursor, &row),
        }
        self.write(index, out);

        let [_, b, c, _] = cursor.frames;
        for (at, spec) in self.plan.channels.iter().enumerate() {
            let entry = clip.channel(spec).expect("the caller checks for channels");
            let frames = [b, c].map(|frame| clip.channel_frame(&entry, frame));
            let out = out.channel_row(at, index);
            entry.sample(frames, cursor.blend, self.plan, &mut self.scratch, out);
        }
    }

    fn blend_joints(&mut self, clip: &Clip, cursor: &Cursor, row: &Row) {
        let [first, second] = cursor.rates;
        let blending = self.plan.blending;
        for (dof, (pos, vel)) in self.dof_pos.iter_mut().zip(&mut self.dof_vel).enumerate() {
            let (low, step) = clip.dof_range(dof);
            let [a, b, c, d] = cursor.frames.map(|frame| clip.dof_code(frame, dof));
            *pos = low + step * b + blending.advance(step * (c - b), cursor.blend);
            *vel = step * (first * (c - a) + second * (d - b));
        }
        for &dof in &self.balls {
            let rotation = |frame| exp(&[0, 1, 2].map(|axis| clip.dof_value(frame, dof + axis)));
            let [a, b, c, d] = cursor.frames.map(rotation);
            log(blending.slerp(b, c, cursor.blend)).write_to_slice(&mut self.dof_pos[dof..]);
            let spin = first * own_turn(a, c) + second * own_turn(b, d);
            spin.write_to_slice(&mut self.dof_vel[dof..]);
        }
        let root = place(blend_root(clip, cursor, blending), cursor, row);
        walk(self.plan.skeleton, root, &self.dof_pos, &self.dof_vel, &mut self.links);
    }

    fn blend_bodies(&mut self, clip: &Clip, cursor: &Cursor, row: &Row) {
        let Cursor { frames: [_, b, c, _], blend, .. } = *cursor;
        let skeleton = self.plan.skeleton;
        let blending = self.plan.blending;
        let floats = bodies::Row::new(skeleton);
        let velocity_share = blending.velocity_share(blend);
        let both = |float| [b, c].map(|frame| clip.in_row::<f32>(frame, float));
        for (dof, (pos, vel)) in self.dof_pos.iter_mut().zip(&mut self.dof_vel).enumerate() {
            let [early, late] = both(floats.dof_pos + dof);
            *pos = early + blending.advance(late - early, blend);
            let [early, late] = both(floats.dof_vel + dof);
            *vel = early + velocity_share * (late - early);
        }
        for &dof in &self.balls {
            let [b, c] =
                [b, c].map(|frame| exp(&clip.in_row::<[f32; 3]>(frame, floats.dof_pos + dof)));
            log(blending.slerp(b, c, blend)).write_to_slice(&mut self.dof_pos[dof..]);
        }
        self.links.clear();
        for body in 0..skeleton.bodies().len() {
            let b = clip.link(b, body);
            let c = clip.link(c, body);
            let link = Link {
                pos: b.pos + blend * (c.pos - b.pos),
                rot: blending.slerp(b.rot, c.rot, blend),
                vel: b.vel + velocity_share * (c.vel - b.vel),
                ang_vel: b.ang_vel + velocity_share * (c.ang_vel - b.ang_vel),
            };
            self.links.push(place(link, cursor, row));
        }
    }

    fn write(&self, row: usize, out: &mut Outputs) {
        let plan = self.plan;
        let links = &self.links;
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

fn blend_root(clip: &Clip, cursor: &Cursor, blending: Blending) -> Link {
    let [pa, pb, pc, pd] = cursor.frames.map(|frame| clip.root_pos(frame));
    let [qa, qb, qc, qd] = cursor.frames.map(|frame| clip.root_rot(frame));
    let [first, second] = cursor.rates;
    Link {
        pos: pb + cursor.blend * (pc - pb),
        rot: blending.slerp(qb, qc, cursor.blend),
        vel: first * (pc - pa) + second * (pd - pb),
        ang_vel: first * turn(qa, qc) + second * turn(qb, qd),
    }
}

/// Adds the travel of earlier laps, turns about the world's Z axis, then shifts.
fn place(link: Link, cursor: &Cursor, row: &Row) -> Link {
    let yaw = Quat::from_rotation_z(row.yaw);
    Link {
        pos: yaw * (link.pos + Vec2::from(cursor.travel).extend(0.0)) + Vec3::from(row.offset),
        rot: yaw * link.rot,
        vel: yaw * link.vel,
        ang_vel: yaw * link.ang_vel,
    }
}

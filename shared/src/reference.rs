//! The meaning of a sample, in plain scalar code. The SIMD and CUDA paths are tested against it.

use glam::{Quat, Vec2, Vec3};

use crate::clip::{Clip, Cursor, State};
use crate::field::Field;
use crate::kinematics::Link;
use crate::plan::Plan;
use crate::query::{QuatOrder, Rows};
use crate::sample::Outputs;

/// Samples one row at a time, reusing its buffers.
#[derive(Debug)]
pub struct Reference<'a> {
    plan: &'a Plan<'a>,
    rows: &'a Rows<'a>,
    state: State,
    scratch: Vec<f32>,
}

impl<'a> Reference<'a> {
    /// Prepares for one call.
    pub fn new(plan: &'a Plan<'a>, rows: &'a Rows<'a>) -> Self {
        let zeros = vec![0.0; plan.skeleton.dof_count()];
        let state = State { dof_pos: zeros.clone(), dof_vel: zeros, links: Vec::new() };
        Self { plan, rows, state, scratch: Vec::new() }
    }

    /// Fills row `index` of `out`. `clip` is the one that the row names.
    ///
    /// # Panics
    /// If the clip lacks one of the plan's channels.
    pub fn sample(&mut self, index: usize, clip: &Clip, out: &mut Outputs) {
        let row = self.rows.get(index);
        let in_frames = self.rows.in_frames();
        let Plan { looping, blending, quat, .. } = *self.plan;
        let time = self.rows.time_in(index, clip.header().fps);
        let cursor = Cursor::new(clip.header(), time, in_frames, looping, blending);
        // Add the travel of earlier laps, turn about the world's Z axis, then shift.
        let travel = Vec2::from(cursor.travel).extend(0.0);
        let yaw = Quat::from_rotation_z(row.yaw);
        let to_world = |link: Link| Link {
            pos: yaw * (link.pos + travel) + Vec3::from(row.offset),
            rot: yaw * link.rot,
            vel: yaw * link.vel,
            ang_vel: yaw * link.ang_vel,
        };
        clip.blend(&cursor, blending, &to_world, &mut self.state);
        self.write(index, out);

        let [_, b, c, _] = cursor.frames;
        for (at, spec) in self.plan.channels.iter().enumerate() {
            let entry = clip.channel(spec).expect("the caller checks for channels");
            let frames = [b, c].map(|frame| clip.channel_frame(&entry, frame));
            let out = out.channel_row(at, index);
            entry.sample(frames, cursor.blend, blending, quat, &mut self.scratch, out);
        }
    }

    fn write(&self, row: usize, out: &mut Outputs) {
        let plan = self.plan;
        let State { dof_pos, dof_vel, links } = &self.state;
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
        let dof_pos = |dof: usize| [dof_pos[dof]];
        let dof_vel = |dof: usize| [dof_vel[dof]];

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

//! Steps whose arrays are on the host, which go row by row through the scalar definition.

#![expect(unsafe_code, reason = "reads a caller's arrays in place")]

use glam::Vec3;
use motiondeck_shared::error::Result;
use motiondeck_shared::evaluation::{BadTime, Episode, Pose, Scoring, Totals};
use motiondeck_shared::query::QuatOrder;
use motiondeck_shared::strided::Strided;

use super::inputs::EvaluatorInputs;
use crate::array::View;

/// What is kept for each row of a call.
#[derive(Default)]
pub struct HostRows {
    episodes: Vec<Episode>,
    errors: Vec<Vec3>,
}

impl HostRows {
    /// Adds a checked step to the totals. If a row is bad, nothing changes.
    pub fn record(
        &mut self,
        scoring: &Scoring,
        totals: &mut Totals,
        inputs: &EvaluatorInputs,
        reference: &[Option<View>; 5],
    ) -> Result<()> {
        let clips = inputs.clips.integers(usize::MAX)?;
        let times = inputs.times.floats(|time| time)?;
        let active = inputs.active.as_ref().map(|view| view.integers(usize::MAX)).transpose()?;
        // As on a GPU, more rows than ever before all start afresh.
        let grows = clips.len() > self.episodes.len();
        let mut steps = Vec::new();
        for (row, (&clip, &time)) in clips.iter().zip(times.iter().cycle()).enumerate() {
            if active.as_ref().is_none_or(|active| active[row] != 0) {
                let episode = if grows { Episode::default() } else { self.episodes[row] };
                let explain =
                    |why: BadTime| why.error(&format!("row {row}, at {time} s,"), scoring.dt());
                let next = scoring.advance(totals, &episode, clip as u32, time).map_err(explain)?;
                steps.extend(next.map(|next| (row, next)));
            }
        }
        let width = 2 * inputs.body_pos.shape[1];
        if grows {
            self.episodes = vec![Episode::default(); clips.len()];
            self.errors.resize(clips.len() * width, Vec3::ZERO);
        }

        let robots = inputs.robot().map(Array::of);
        let origins = Array::of(inputs.origins.as_ref());
        let references = reference.each_ref().map(|view| Array::of(view.as_ref()));
        for (row, next) in steps {
            let mut robot = pose(&robots, row, inputs.quat);
            let origin = origins.vector(row).unwrap_or_default();
            robot.body_pos.iter_mut().for_each(|pos| *pos -= origin);
            let reference = pose(&references, row, QuatOrder::Xyzw);
            let kept = (&mut self.episodes[row], &mut self.errors[row * width..][..width]);
            scoring.record(totals, kept, next, [&robot, &reference]);
        }
        Ok(())
    }
}

/// An array that may not have been given, with the length of its second axis.
struct Array<'a>(Option<(Strided<'a>, usize)>);

impl<'a> Array<'a> {
    fn of(view: Option<&'a View>) -> Self {
        // SAFETY: only unsafe code can write to a view, and its caller keeps readers out.
        Self(view.map(|view| (unsafe { view.strided() }, view.shape[1])))
    }

    fn each<T>(&self, read: impl Fn(&Strided, usize) -> T) -> Vec<T> {
        self.0.map_or(Vec::new(), |(array, count)| (0..count).map(|at| read(&array, at)).collect())
    }

    /// A row of a `[B, 3]` array.
    fn vector(&self, row: usize) -> Option<Vec3> {
        self.0.map(|(array, _)| Vec3::from_array([0, 1, 2].map(|axis| array.get(row, axis, 0))))
    }
}

fn pose(arrays: &[Array; 5], row: usize, quat: QuatOrder) -> Pose {
    let [root_ang_vel, dof_pos, dof_vel, body_pos, body_rot] = arrays;
    Pose {
        body_pos: body_pos.each(|array, body| array.vector(row, body)),
        body_rot: body_rot.each(|array, body| array.rotation(row, body, quat)),
        dof_pos: dof_pos.each(|array, dof| array.get(row, dof, 0)),
        dof_vel: dof_vel.each(|array, dof| array.get(row, dof, 0)),
        root_ang_vel: root_ang_vel.vector(row),
    }
}

//! A logged rollout, kept as a clip so that it can be posed at its reference's frames.

use std::fmt::Display;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use motiondeck_cache::Dataset;
use motiondeck_shared::clip::{Clip, Form, Layout, encode};
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::motion::Motion;
use motiondeck_shared::plan::Plan;
use motiondeck_shared::query::{Query, Rows, SampleOptions, Times};
use motiondeck_shared::reference::Reference;
use motiondeck_shared::sample::{Outputs, Sample};
use motiondeck_shared::training::Rollout;

/// The limit on one encoded rollout, which is over fifteen minutes of a G1 at 50 Hz.
const MAX_BYTES: usize = 4 << 20;

/// A rollout in the `joints` layout, which the viewer draws over the clip that was tracked.
pub struct Ghost {
    /// The id of the clip that was tracked.
    pub clip: u32,
    /// Unique in this process, so that a viewer can tell when a clip has a new rollout.
    pub serial: u64,
    skeleton: u32,
    start: f64,
    end: f64,
    encoded: Vec<u8>,
}

impl Ghost {
    /// Checks and encodes a rollout.
    pub fn new(rollout: &Rollout, dataset: &Dataset) -> Result<Self> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let Rollout { clip, start, dt, root_pos, root_rot, dof_pos } = rollout.clone();
        let skeleton = dataset.skeleton_of(clip)?;
        let refuse = |why: &dyn Display| {
            Error::query(format!("cannot log a rollout of `{}`: {why}", dataset[clip].name))
        };
        if !(start.is_finite() && dt.is_finite() && dt > 0.0) {
            return Err(refuse(&format!(
                "`start` is {start} and `dt` is {dt}; give both in seconds"
            )));
        }
        if !skeleton.has_kinematics() {
            return Err(refuse(
                &"its bodies do not follow from its joints; open it with its robot",
            ));
        }
        let motion = Motion { fps: 1.0 / dt, root_pos, root_rot, dof_pos, ..Motion::default() };
        let encoded = encode(&motion, skeleton, Layout::Joints).map_err(|why| refuse(&why))?;
        if encoded.len() > MAX_BYTES {
            return Err(refuse(&format!(
                "its {} steps take over 4 MiB; log fewer",
                motion.frames()
            )));
        }
        let serial = SERIAL.fetch_add(1, Relaxed);
        let end = start + motion.duration();
        Ok(Self { clip, serial, skeleton: dataset[clip].skeleton, start, end, encoded })
    }

    /// The size of the encoded rollout.
    pub fn bytes(&self) -> usize {
        self.encoded.len()
    }

    /// The frames of the tracked clip that the rollout covers, rounded to the nearest.
    pub fn frames(&self, dataset: &Dataset) -> Range<u32> {
        let clip = &dataset[self.clip];
        let nearest = |time: f64| ((time * clip.fps).round() as u32).min(clip.frames - 1);
        // A refresh may have given the clip another robot.
        let is_stale = clip.skeleton != self.skeleton;
        if is_stale { 0..0 } else { nearest(self.start)..nearest(self.end) + 1 }
    }

    /// The rollout's poses at the times of some of the tracked clip's frames.
    pub fn sample(
        &self,
        dataset: &Dataset,
        frames: Range<u32>,
        options: &SampleOptions,
    ) -> Result<Sample> {
        let skeleton = &dataset.skeletons()[self.skeleton as usize];
        let form = Form { layout: Layout::Joints, skeleton, channels: &[] };
        let clip = Clip::parse(&self.encoded, form).expect("it was encoded for this skeleton");
        let own_time = |frame| f64::from(frame) / dataset[self.clip].fps - self.start;
        let times: Vec<f64> = frames.map(own_time).collect();
        let clips = vec![0; times.len()];
        let rows = Rows::new(&Query::new(&clips, Times::Seconds(&times)))?;
        let plan = Plan::new(form, options)?;
        let mut sample = Sample::default();
        let mut reference = Reference::new(&plan, &rows);
        let mut out = Outputs::of(&mut sample, &plan, &rows);
        (0..rows.count()).for_each(|row| reference.sample(row, &clip, &mut out));
        Ok(sample)
    }
}

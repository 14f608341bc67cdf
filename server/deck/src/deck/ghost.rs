//! A logged rollout, kept as a clip so that it can be posed at its reference's frames.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use motiondeck_cache::Dataset;
use motiondeck_shared::clip::Layout;
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::motion::Motion;
use motiondeck_shared::query::{Query, SampleOptions, Times};
use motiondeck_shared::sample::Sample;
use motiondeck_shared::training::Rollout;

/// The limit on one encoded rollout, which is over fifteen minutes of a G1 at 50 Hz.
const MAX_BYTES: u32 = 4 << 20;

/// A rollout in the `joints` layout, which the viewer draws over the clip that was tracked.
pub struct Ghost {
    /// The id of the clip that was tracked.
    pub clip: u32,
    /// Unique in this process, so that a viewer can tell when a clip has a new rollout.
    pub serial: u64,
    skeleton: u32,
    start: f64,
    /// The rollout, as the only clip.
    poses: Dataset,
}

impl Ghost {
    /// Checks and encodes a rollout.
    pub fn new(rollout: &Rollout, dataset: &Dataset) -> Result<Self> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let Rollout { clip, start, dt, root_pos, root_rot, dof_pos } = rollout.clone();
        let skeleton = dataset.skeleton_of(clip)?;
        let refusal = |why: &str| {
            Error::query(format!("cannot log a rollout of `{}`: {why}", dataset[clip].name))
        };
        if !(start.is_finite() && dt.is_finite() && dt > 0.0) {
            let why = format!("`start` is {start} and `dt` is {dt}; give both in seconds");
            return Err(refusal(&why));
        }
        if !skeleton.has_kinematics() {
            return Err(refusal(
                "its bodies do not follow from its joints; open it with its robot",
            ));
        }
        let motion = Motion { fps: 1.0 / dt, root_pos, root_rot, dof_pos, ..Motion::default() };
        let poses = Dataset::in_memory(skeleton, Layout::Joints, [("rollout".into(), &motion)]);
        let poses = poses.map_err(|why| refusal(&why.to_string()))?;
        if poses[0].bytes > MAX_BYTES {
            let why = format!("its {} steps take over 4 MiB; log fewer", motion.frames());
            return Err(refusal(&why));
        }
        let serial = SERIAL.fetch_add(1, Relaxed);
        Ok(Self { clip, serial, skeleton: dataset[clip].skeleton, start, poses })
    }

    /// The size of the encoded rollout.
    pub fn bytes(&self) -> usize {
        self.poses[0].bytes as usize
    }

    /// The frames of the tracked clip that the rollout covers, rounded to the nearest.
    pub fn frames(&self, dataset: &Dataset) -> Range<u32> {
        let clip = &dataset[self.clip];
        let nearest = |time: f64| ((time * clip.fps).round() as u32).min(clip.frames - 1);
        // A refresh may have given the clip another robot.
        let is_stale = clip.skeleton != self.skeleton;
        let end = self.start + self.poses[0].duration();
        if is_stale { 0..0 } else { nearest(self.start)..nearest(end) + 1 }
    }

    /// The rollout's poses at the times of some of the tracked clip's frames.
    pub fn sample(
        &self,
        dataset: &Dataset,
        frames: Range<u32>,
        options: &SampleOptions,
    ) -> Result<Sample> {
        let own_time = |frame| f64::from(frame) / dataset[self.clip].fps - self.start;
        let times: Vec<f64> = frames.map(own_time).collect();
        let clips = vec![0; times.len()];
        super::read(None, &self.poses, &Query::new(&clips, Times::Seconds(&times)), options)
    }
}

//! What trainers have reported to a deck, kept in bounded memory for the viewer.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use motiondeck_cache::Dataset;
use motiondeck_cache::sync::{Mutex, MutexGuard, lock};
use motiondeck_import::table::Table;
use motiondeck_shared::clip::Layout;
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::motion::Motion;
use motiondeck_shared::query::{Query, SampleOptions, Times};
use motiondeck_shared::sample::Sample;
use motiondeck_shared::training::{Rollout, Tally, TrainingEvent};

use super::Deck;

/// The oldest rollouts are dropped beyond this size, which is about two hours of a G1.
const MAX_ROLLOUT_BYTES: usize = 32 << 20;
const MAX_ROLLOUTS: usize = 256;
/// The limit on one encoded rollout, which is over fifteen minutes of a G1 at 50 Hz.
const MAX_GHOST_BYTES: u32 = 4 << 20;

/// Each clip's failure counts and latest rollout.
#[derive(Default)]
pub struct Journal {
    /// By clip id.
    tallies: Mutex<HashMap<u32, Tally>>,
    /// Oldest first, and at most one for each clip.
    ghosts: Mutex<VecDeque<Arc<Ghost>>>,
    revision: AtomicU64,
}

impl Deck {
    /// Shows what a policy did as a ghost in the viewer, in place of the clip's earlier rollout.
    pub fn log_rollout(&self, rollout: Rollout) -> Result<()> {
        self.record_event(TrainingEvent::Rollout(rollout))
    }

    /// The table of one of this deck's datasets, with the failure rates that it has been told of.
    #[doc(hidden)]
    pub fn table<'a>(&self, dataset: &'a Dataset) -> Result<Table<'a>> {
        let rates =
            self.journal().tallies().iter().map(|(&id, it)| (id, failure_rate(it))).collect();
        Ok(Table::new(dataset, self.store_folder().as_deref())?.with_failure_rates(rates))
    }

    /// Records an event from this process's trainer or from a client, and forwards it to the
    /// deck's server if there is one. Outcomes of unknown clips are dropped.
    pub(crate) fn record_event(&self, event: TrainingEvent) -> Result<()> {
        let dataset = self.dataset();
        let journal = self.journal();
        match &event {
            TrainingEvent::Outcomes(outcomes) => {
                let mut tallies = journal.tallies();
                for outcome in outcomes.iter().filter(|outcome| dataset.is_live(outcome.clip)) {
                    let duration = dataset[outcome.clip].duration();
                    tallies.entry(outcome.clip).or_default().count(outcome, duration);
                }
            }
            TrainingEvent::Rollout(rollout) => journal.keep(Ghost::new(rollout, &dataset)?),
        }
        journal.announce();
        if let Some(connection) = self.shared.source.connection() {
            connection.client.send_event(event, dataset);
        }
        Ok(())
    }
}

/// Unlike [`Tally::rate`], this gives one failure in ten as exactly what a user writes as 0.1.
fn failure_rate(tally: &Tally) -> f64 {
    f64::from(tally.failures()) / f64::from(tally.episodes)
}

impl Journal {
    /// Raises the revision, which makes each viewer fetch its lists again.
    pub fn announce(&self) {
        self.revision.fetch_add(1, SeqCst);
    }

    /// A number that changes with every event, and with the dataset.
    pub fn revision(&self) -> u64 {
        self.revision.load(SeqCst)
    }

    /// Failure counts by clip id. Drop the guard soon, because resets and reports wait for it.
    pub fn tallies(&self) -> MutexGuard<'_, HashMap<u32, Tally>> {
        lock(&self.tallies)
    }

    /// The clip's latest rollout, if it is still kept.
    pub fn ghost(&self, clip: u32) -> Option<Arc<Ghost>> {
        lock(&self.ghosts).iter().find(|ghost| ghost.clip == clip).cloned()
    }

    fn keep(&self, ghost: Ghost) {
        let mut ghosts = lock(&self.ghosts);
        ghosts.retain(|kept| kept.clip != ghost.clip);
        ghosts.push_back(Arc::new(ghost));
        while ghosts.len() > MAX_ROLLOUTS
            || ghosts.iter().map(|ghost| ghost.poses[0].bytes as usize).sum::<usize>()
                > MAX_ROLLOUT_BYTES
        {
            ghosts.pop_front();
        }
    }
}

/// A rollout, kept as a clip so that the viewer can pose it at the frames of the clip that was tracked.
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
        if poses[0].bytes > MAX_GHOST_BYTES {
            let why = format!("its {} steps take over 4 MiB; log fewer", motion.frames());
            return Err(refusal(&why));
        }
        let serial = SERIAL.fetch_add(1, Relaxed);
        Ok(Self { clip, serial, skeleton: dataset[clip].skeleton, start, poses })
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

//! The bad-clip scan. docs/faults.md defines each fault.
//!
//! Each check measures one number at every frame, and a `Flagger` makes flags of the stretches in
//! which it is over its threshold.

mod collision;
mod flagger;
mod floor;
mod jitter;
mod joints;

use std::collections::hash_map::{Entry, HashMap};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use motiondeck_cache::Dataset;
use motiondeck_shared::codec;
use motiondeck_shared::error::Result;
use motiondeck_shared::motion::Motion;
use motiondeck_shared::options::Repair;
use motiondeck_shared::quality::{Faults, Flag, Thresholds};
use motiondeck_shared::skeleton::Skeleton;
use motiondeck_shared::tables::Tables;
use xxhash_rust::xxh3::xxh3_64;

use self::collision::Colliders;
use self::flagger::{Flagger, overlap};
use crate::floor::Hull;
use crate::repair::{self, REPAIR_VERSION};
use crate::store::Derived;

/// Raise the version with any change to a check.
const FLAGS: Derived = Derived { name: "flags", version: 1, verb: "checking" };

/// The flags of these clips, in their order. Only those that the `store` lacks are scanned.
pub fn flags(
    dataset: &Dataset,
    ids: &[u32],
    thresholds: &Thresholds,
    store: Option<&Path>,
) -> Result<Vec<Vec<Flag>>> {
    // By skeleton id: a hash of all that a clip's flags depend on, but the clip and its skeleton.
    let mut inputs = HashMap::new();
    let mut items = Vec::with_capacity(ids.len());
    for &id in ids {
        let skeleton = dataset.clip(id)?.skeleton;
        if let Entry::Vacant(entry) = inputs.entry(skeleton) {
            let encoded = codec::encode(&(REPAIR_VERSION, thresholds, dataset.visuals(skeleton)?));
            entry.insert(xxh3_64(&encoded));
        }
        items.push((id, inputs[&skeleton]));
    }
    let scanner = Scanner::new(Arc::new(dataset.clone()));
    FLAGS.get(store, dataset, &items, |&(id, _), clip| {
        Ok(scanner.robot(id)?.scan_and_repair(clip.decode(), thresholds))
    })
}

/// Scans a dataset's clips from the store, so that the cache is left alone.
pub struct Scanner {
    dataset: Arc<Dataset>,
    /// By skeleton id, each made when a clip first needs it.
    robots: Vec<OnceLock<Robot>>,
}

impl Scanner {
    /// Reads nothing until a clip is scanned.
    pub fn new(dataset: Arc<Dataset>) -> Self {
        Self { robots: dataset.skeletons().iter().map(|_| OnceLock::new()).collect(), dataset }
    }

    /// A clip's flags, in the order of their first frames.
    pub fn scan(&self, id: u32, thresholds: &Thresholds) -> Result<Vec<Flag>> {
        Ok(self.robot(id)?.scan_and_repair(self.motion(id)?, thresholds))
    }

    /// The kinds of fault that a clip has. This tries no repair, so it is quicker than a scan.
    pub fn faults(&self, id: u32, thresholds: &Thresholds) -> Result<Faults> {
        let flags = self.robot(id)?.scan(&self.motion(id)?, thresholds);
        Ok(flags.iter().map(|flag| flag.fault).collect())
    }

    fn motion(&self, id: u32) -> Result<Motion> {
        Ok(self.dataset.read(id, &mut vec![0; self.dataset.clip(id)?.bytes as usize])?.decode())
    }

    fn robot(&self, id: u32) -> Result<&Robot> {
        let skeleton_id = self.dataset.clip(id)?.skeleton;
        let robot = &self.robots[skeleton_id as usize];
        if let Some(robot) = robot.get() {
            return Ok(robot);
        }
        let visuals = self.dataset.visuals(skeleton_id)?;
        let skeleton = self.dataset.skeleton_of(id)?;
        Ok(robot.get_or_init(|| Robot {
            skeleton: skeleton.clone(),
            hull: Hull::new(&visuals, skeleton),
            colliders: Colliders::new(&visuals, skeleton),
            joints: joints::checked(skeleton, &visuals.physics.speed_limits),
        }))
    }
}

/// What the checks need of a skeleton and its model.
struct Robot {
    skeleton: Skeleton,
    hull: Hull,
    colliders: Colliders,
    joints: Vec<joints::Checked>,
}

impl Robot {
    fn scan(&self, motion: &Motion, thresholds: &Thresholds) -> Vec<Flag> {
        let mut flagger = Flagger::new(thresholds, motion.frames(), motion.fps);
        let tracks = Tables::poses(motion, &self.skeleton);
        floor::check(&tracks, &self.hull, &self.skeleton, &mut flagger);
        joints::check(motion, &self.skeleton.bodies()[0].name, &self.joints, &mut flagger);
        self.colliders.check(&tracks, &mut flagger);
        flagger.into_flags()
    }

    /// Scans, and then tries the repairs in an import's order. A flag names the one that took it
    /// away. One that mends nothing is undone, so that those which are named need no other.
    fn scan_and_repair(&self, mut motion: Motion, thresholds: &Thresholds) -> Vec<Flag> {
        let mut flags = self.scan(&motion, thresholds);
        for repair in [Repair::Spikes, Repair::Ground, Repair::Skating] {
            if flags.iter().all(|flag| flag.repair.is_some()) {
                break;
            }
            let mut repaired = motion.clone();
            if repair::apply(&mut repaired, &self.skeleton, &self.hull, repair).is_none() {
                continue;
            }
            let left = self.scan(&repaired, thresholds);
            for flag in flags.iter_mut().filter(|flag| flag.repair.is_none()) {
                flag.repair = (!left.iter().any(|left| overlap(left, flag))).then_some(repair);
            }
            if flags.iter().any(|flag| flag.repair == Some(repair)) {
                motion = repaired;
            }
        }
        flags
    }
}

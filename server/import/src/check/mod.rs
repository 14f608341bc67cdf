//! The bad-clip scan. docs/check.md defines each fault.
//!
//! Each check measures one number at every frame, and `runs` makes flags of the stretches in which
//! it is over its threshold.

mod floor;
mod hull;
mod joints;
mod runs;

use std::sync::{Arc, OnceLock};

use motiondeck_cache::Dataset;
use motiondeck_shared::error::Result;
use motiondeck_shared::quality::{Flag, Thresholds};
use motiondeck_shared::tables::Tables;

use self::hull::Hull;
use self::runs::Flagger;
use crate::parallel;

const PROGRESS: &str = "checking {wide_bar} {pos}/{len} clips";

/// Scans a dataset's clips from the store, so that the cache is left alone.
pub struct Scanner {
    dataset: Arc<Dataset>,
    /// Each skeleton's hull, made when a clip first needs it.
    hulls: Vec<OnceLock<Hull>>,
}

impl Scanner {
    /// Reads nothing until a clip is scanned.
    pub fn new(dataset: Arc<Dataset>) -> Self {
        Self { hulls: dataset.skeletons().iter().map(|_| OnceLock::new()).collect(), dataset }
    }

    /// Scans these clips on many threads, with a progress bar on a terminal.
    pub fn scan_all(&self, ids: &[u32], thresholds: &Thresholds) -> Result<Vec<Vec<Flag>>> {
        let progress = parallel::progress_bar(PROGRESS, ids.len(), true);
        let scan = |&id: &u32| self.scan(id, thresholds).inspect(|_| progress.inc(1));
        parallel::map(ids, scan).into_iter().collect()
    }

    /// A clip's flags, in the order of their first frames.
    pub fn scan(&self, id: u32, thresholds: &Thresholds) -> Result<Vec<Flag>> {
        let record = self.dataset.clip(id)?;
        let skeleton = self.dataset.skeleton_of(id)?;
        let motion = self.dataset.read(id, &mut vec![0; record.bytes as usize])?.decode();
        let hull = match &self.hulls[record.skeleton as usize] {
            known if let Some(hull) = known.get() => hull,
            unknown => {
                let hull = Hull::new(&self.dataset.visuals(record.skeleton)?, skeleton);
                unknown.get_or_init(|| hull)
            }
        };
        let mut flagger = Flagger::new(thresholds, motion.fps);
        floor::check(&Tables::poses(&motion, skeleton), hull, skeleton, &mut flagger);
        joints::check(&motion, skeleton, &mut flagger);
        Ok(flagger.into_flags())
    }
}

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
use self::runs::Findings;

/// Scans a dataset's clips from the store, so that the cache is left alone.
pub struct Scanner {
    dataset: Arc<Dataset>,
    /// By skeleton id, once a clip needs it.
    hulls: Vec<OnceLock<Hull>>,
}

impl Scanner {
    pub fn new(dataset: Arc<Dataset>) -> Self {
        Self { hulls: dataset.skeletons().iter().map(|_| OnceLock::new()).collect(), dataset }
    }

    /// A clip's flags, by their first frames.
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
        let mut findings = Findings::new(thresholds, motion.fps);
        floor::check(&Tables::poses(&motion, skeleton), hull, skeleton, &mut findings);
        joints::check(&motion, skeleton, &mut findings);
        Ok(findings.into_flags())
    }
}

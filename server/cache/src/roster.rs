//! A table with one row an environment, whose clips change as a trainer runs.

#![expect(unsafe_code, reason = "passes on the contract of a launch")]

use std::collections::BTreeSet;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, PoisonError, RwLockReadGuard};

use cudarc::driver::sys::CUstream;
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::plan::Plan;
use motiondeck_shared::query::Rows;
use motiondeck_shared::sample::Outputs;

use crate::cuda::{DeviceArrays, Streams};
use crate::dataset::Dataset;
use crate::keeper::{Assigned, Keeper, RowTenure, Seat, Unassigned};
use crate::reader::{Access, Reader};
use crate::table::TableLayout;

/// Rows of one skeleton, each holding its clip until it is given another. In a query, `clips` are
/// row numbers.
pub struct Roster {
    access: Access<dyn RowTenure>,
    skeleton: u32,
    /// Readers share it, and an assignment keeps them out.
    seated: std::sync::RwLock<Seated>,
    /// Samples into host memory that are under way.
    filling: AtomicUsize,
}

struct Seated {
    /// The latest that was assigned from.
    dataset: Arc<Dataset>,
    /// By row.
    clips: Vec<Option<u32>>,
    /// Rows that point at pages which they no longer hold.
    lost: BTreeSet<u32>,
}

impl Roster {
    /// Empty rows. They take a table's room in the budget.
    pub fn new(
        keeper: &dyn Keeper,
        dataset: &Arc<Dataset>,
        skeleton: u32,
        rows: u32,
        owner: &str,
    ) -> Result<Self> {
        let layout = TableLayout::of_rows(dataset, skeleton, rows)?;
        let access = Access::new(keeper.hold_rows(dataset, skeleton, rows, owner)?, layout);
        let dataset = Arc::clone(dataset);
        let clips = vec![None; rows as usize];
        Ok(Self {
            access,
            skeleton,
            seated: Seated { dataset, clips, lost: BTreeSet::new() }.into(),
            filling: AtomicUsize::new(0),
        })
    }

    /// Each row's clip.
    pub fn clips(&self) -> Vec<Option<u32>> {
        self.seated().clips.clone()
    }

    /// Puts a clip in each of some distinct rows, once this roster's launches so far have ended.
    /// Only the new clips have to fit, not the old beside them, and a refusal changes nothing.
    ///
    /// If a load fails after the old clips had to go, sampling fails until those rows are assigned.
    pub fn assign(&self, dataset: &Arc<Dataset>, seats: &[Seat]) -> Result<Assigned> {
        let mut seated = self.seated.write().unwrap_or_else(PoisonError::into_inner);
        self.access.streams.wait()?;
        if self.was_captured() {
            self.access.tenure.anchor();
        }
        match self.access.tenure.assign(dataset, seats) {
            Ok(assigned) => {
                for &(row, clip) in seats {
                    seated.clips[row as usize] = Some(clip);
                    seated.lost.remove(&row);
                }
                seated.dataset = Arc::clone(dataset);
                Ok(assigned)
            }
            Err(Unassigned::Kept(error)) => Err(error),
            Err(Unassigned::Lost(error)) => {
                for &(row, _) in seats {
                    if let Some(clip) = seated.clips.get_mut(row as usize) {
                        *clip = None;
                        seated.lost.insert(row);
                    }
                }
                Err(error)
            }
        }
    }

    /// See [`RowTenure::foresee`]. It holds up neither samples nor assignments.
    pub fn foresee(&self, dataset: &Arc<Dataset>, upcoming: &[u32]) -> Result<bool> {
        self.access.tenure.foresee(dataset, upcoming)
    }

    /// Whether a sample into host memory is under way. It is a hint, and orders nothing.
    pub(crate) fn is_filling(&self) -> bool {
        self.filling.load(Relaxed) > 0
    }

    /// See [`Pin::retire`](crate::Pin::retire).
    pub fn retire(&self) {
        self.access.tenure.retire();
    }

    fn seated(&self) -> RwLockReadGuard<'_, Seated> {
        self.seated.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn readable(&self) -> Result<RwLockReadGuard<'_, Seated>> {
        let seated = self.seated();
        match seated.lost.first() {
            Some(row) => Err(Error::query(format!(
                "environment {row} lost its clip in a reset that failed; repeat that reset"
            ))),
            None => Ok(seated),
        }
    }
}

impl Seated {
    fn clip_of(&self, row: u32) -> Result<u32> {
        match self.clips.get(row as usize) {
            Some(Some(clip)) => Ok(*clip),
            Some(None) => {
                Err(Error::query(format!("environment {row} has no clip; reset it first")))
            }
            None => Err(Error::query(format!(
                "there is no environment or slot {row}; their ids are below {}",
                self.clips.len()
            ))),
        }
    }

    fn explain_rejection(&self, rows: &[u32], plan: &Plan) -> Option<Error> {
        let clips = rows.iter().map(|&row| self.clip_of(row)).collect::<Result<Vec<_>>>();
        clips.and_then(|clips| self.dataset.check_channels(&clips, plan)).err()
    }
}

impl Reader for Roster {
    fn model(&self, first: Option<u32>) -> Result<(Arc<Dataset>, u32)> {
        let seated = self.readable()?;
        let dataset = &seated.dataset;
        let any = || {
            let is_alike = |&id: &u32| dataset[id].skeleton == self.skeleton;
            let mut clips = seated.clips.iter().flatten().copied().chain(0..dataset.id_bound());
            clips.find(is_alike).ok_or_else(|| Error::query("no clip has the rows' skeleton"))
        };
        Ok((Arc::clone(dataset), first.map_or_else(any, |row| seated.clip_of(row))?))
    }

    fn fill(&self, plan: (u32, &Plan), rows: &Rows, out: Outputs) -> Result<()> {
        let seated = self.readable()?;
        let explain = || seated.explain_rejection(rows.query().clips, plan.1);
        self.filling.fetch_add(1, Relaxed);
        let filled = self.access.fill(plan, rows, out, explain);
        self.filling.fetch_sub(1, Relaxed);
        filled
    }

    unsafe fn launch(
        &self,
        stream: CUstream,
        plan: (u32, &Plan),
        arrays: &DeviceArrays,
    ) -> Result<()> {
        let _seated = self.readable()?;
        // SAFETY: the contracts are the same, and `assign` waits for the launch.
        unsafe { self.access.launch(stream, plan, arrays) }
    }

    fn streams(&self) -> &Streams {
        &self.access.streams
    }
}

//! What the server has said of a clip as a whole: curves, flags and its trainers' news.

use std::rc::Rc;

use motiondeck_shared::field::{Subject, form};
use motiondeck_shared::quality::{Flag, Thresholds};
use motiondeck_shared::skeleton::Skeleton;
use motiondeck_shared::training::Tally;
use motiondeck_shared::wire::{Curve, Series};

/// A plot, the trail and the tracking error, and one more to go back to.
const MOST_CURVES: usize = 4;

/// It goes with its clip's player, so nothing here is ever shown under another clip.
#[derive(Debug, Default)]
pub struct Details {
    /// How its episodes have ended.
    pub tally: Tally,
    /// What the scan found, and by which thresholds.
    pub flags: Option<(Thresholds, Vec<Flag>)>,
    /// Whether `flags` is empty only because the scan failed.
    pub scan_has_failed: bool,
    rollout: Option<u64>,
    /// Oldest first, each with the rollout that was current when it came.
    curves: Vec<(Curve, Option<u64>, Rc<Series>)>,
}

impl Details {
    /// Whether the clip has a ghost.
    pub fn has_rollout(&self) -> bool {
        self.rollout.is_some()
    }

    /// Whether that is news.
    pub fn set_rollout(&mut self, rollout: Option<u64>) -> bool {
        std::mem::replace(&mut self.rollout, rollout) != rollout
    }

    /// The latest that has arrived.
    pub fn series(&self, curve: &Curve) -> Option<&Rc<Series>> {
        self.curves.iter().find(|(of, ..)| of == curve).map(|(.., series)| series)
    }

    /// Whether a curve is yet to be fetched, or is of an earlier rollout.
    pub fn lacks(&self, curve: &Curve) -> bool {
        let is_current = |rollout| *curve != Curve::TrackingError || rollout == self.rollout;
        !self.curves.iter().any(|(of, rollout, _)| of == curve && is_current(*rollout))
    }

    /// Keeps a curve that has arrived.
    pub fn keep(&mut self, curve: Curve, series: Series) {
        self.curves.retain(|(of, ..)| *of != curve);
        self.curves.drain(..self.curves.len().saturating_sub(MOST_CURVES - 1));
        self.curves.push((curve, self.rollout, Rc::new(series)));
    }
}

/// The index of the dof or body that a curve is of, if the skeleton has it.
pub fn subject_of(curve: &Curve, skeleton: &Skeleton) -> Option<usize> {
    let Curve::Of(field, name) = curve else { return None };
    match form(*field).0 {
        Subject::Dofs => skeleton.dof_names().position(|known| known == name),
        _ => skeleton.body_names().position(|known| known == name),
    }
}

//! The clip list.

use serde::{Deserialize, Serialize};

use crate::quality::{Fault, Faults, Thresholds};
use crate::report::ClipInfo;

/// Which clips are listed, and in what order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Selection {
    /// A substring of the name, in any case.
    pub search: String,
    /// The shortest duration, in seconds.
    pub shortest: Option<f64>,
    /// The longest duration, in seconds.
    pub longest: Option<f64>,
    /// Whether the clip must be in the cache, or out of it.
    pub resident: Option<bool>,
    /// What the scan must have found. Clips that it has yet to reach are left out.
    pub quality: Option<Quality>,
    /// Lists only clips whose failure rate is above this.
    pub failing_over: Option<f32>,
    /// The thresholds of the scan.
    pub thresholds: Thresholds,
    /// The sort key. Ties stay in id order.
    pub order: Order,
    /// Whether the order is reversed.
    pub reversed: bool,
}

impl Selection {
    /// Whether the selection depends on a scan of the whole dataset.
    pub fn needs_scan(&self) -> bool {
        self.quality.is_some() || self.order == Order::Faults
    }
}

/// A verdict of the scan.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Quality {
    Clean,
    Flagged,
    Has(Fault),
}

/// A sort key. Ids and names ascend, and the others descend.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Order {
    #[default]
    Id,
    Name,
    Length,
    Residency,
    Faults,
    FailureRate,
}

/// One clip in the list.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// The clip's name, length and residency.
    pub clip: ClipInfo,
    /// The clip's faults, once a scan has reached it.
    pub faults: Option<Faults>,
    /// The fraction of episodes that failed, once a trainer has reported on the clip.
    pub failure_rate: Option<f32>,
}

/// Part of the list.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Page {
    /// How many clips the selection has.
    pub total: u32,
    /// The rows from the offset that was asked for.
    pub entries: Vec<Entry>,
    /// The id of the clip shown, and its row, if the selection has it.
    pub shown: Option<(u32, u32)>,
    /// How many clips the scan has yet to reach.
    pub unscanned: u32,
}

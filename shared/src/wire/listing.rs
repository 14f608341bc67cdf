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
    /// The longest.
    pub longest: Option<f64>,
    /// Whether the clip must be in the cache, or out of it.
    pub resident: Option<bool>,
    /// What the scan must have found. Clips that it has yet to reach are left out.
    pub quality: Option<Quality>,
    /// The share of episodes that must be exceeded by those that failed.
    pub failing_over: Option<f32>,
    /// What the scan holds clips against.
    pub thresholds: Thresholds,
    /// Ties stay in id order.
    pub order: Order,
    /// Whether the order is turned round.
    pub reversed: bool,
}

impl Selection {
    /// Whether it depends on a scan of the whole dataset.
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

/// What comes first: the lowest id, the first name, and otherwise the most.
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
    /// Its name, length and place in the cache.
    pub clip: ClipInfo,
    /// `None` unless a scan has reached it.
    pub faults: Option<Faults>,
    /// `None` unless a trainer has reported on it.
    pub failure_rate: Option<f32>,
}

/// Part of the list.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Page {
    /// How many clips the selection has.
    pub total: u32,
    /// From the row that was asked for.
    pub entries: Vec<Entry>,
    /// The id of the clip shown, and its row, if the selection has it.
    pub shown: Option<(u32, u32)>,
    /// How many clips the scan has yet to reach.
    pub unscanned: u32,
}

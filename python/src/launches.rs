//! A released reader's launches, which may yet turn out to have met a bad row.

use motiondeck_cache::cuda;
use pyo3::prelude::*;

use crate::errors::raise;
use crate::process::Owned;

/// The native half of `_hold.PendingLaunches`.
#[pyclass(frozen, module = "motiondeck._native")]
pub struct Launches(Owned<cuda::Launches>);

impl From<cuda::Launches> for Launches {
    fn from(launches: cuda::Launches) -> Self {
        Self(Owned::new(launches, "pin", "pin the clips again"))
    }
}

#[pymethods]
impl Launches {
    /// Raises, once, if one has met a bad row. A forked child has no launches of its parent's.
    fn have_ended(&self, py: Python, wait: bool) -> PyResult<bool> {
        if !self.0.is_open() {
            return Ok(true);
        }
        let poll = |launches: &cuda::Launches| {
            if wait {
                // A device that has failed says so to whoever uses it next, and closing goes on.
                let _ = launches.wait();
            }
            launches.poll()
        };
        self.0.with(py, poll)?.map_err(raise)
    }
}

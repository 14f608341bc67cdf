//! How much host memory this process can still have, by the machine's count and its cgroups'.
//!
//! Linux grants any mapping, and kills a process when the pages turn out not to be there. So the
//! only way to fail with a message is to look first.

mod cgroup;

use std::fmt;

use bytesize::ByteSize;
use motiondeck_shared::error::{Error, Result};

pub use self::cgroup::Cgroup;

/// A slab smaller than this is of a budget too small to matter, and not worth the look.
const SMALL_SLAB_BYTES: usize = 1 << 20;
/// The cache leaves this share of a limit to the rest of the process, up to [`MOST_SPARE_BYTES`].
const SPARE_DIVISOR: u64 = 50;
const MOST_SPARE_BYTES: u64 = 1 << 30;

/// A limit on host memory, and what is left under it. Swap does not count, and page cache is free.
pub struct Allowance {
    /// The machine's memory, or the cgroup's limit.
    pub limit: u64,
    /// What more can be taken.
    pub available: u64,
    /// `None` for the machine.
    pub cgroup: Option<Cgroup>,
}

impl Allowance {
    /// The machine's, and that of each cgroup around this process that has a lower limit. Empty if
    /// the system will not say.
    pub fn all() -> Vec<Self> {
        let Some(machine) = Self::of_machine() else { return Vec::new() };
        let cgroups = cgroup::allowances(machine.limit);
        [machine].into_iter().chain(cgroups).collect()
    }

    /// The one that will run out first.
    pub fn tightest() -> Option<Self> {
        Self::all().into_iter().min_by_key(|allowance| allowance.available)
    }

    fn of_machine() -> Option<Self> {
        let counts = std::fs::read_to_string("/proc/meminfo").ok()?;
        let bytes = |name| count(&counts, name).map(|kibibytes| kibibytes << 10);
        Some(Self { limit: bytes("MemTotal:")?, available: bytes("MemAvailable:")?, cgroup: None })
    }
}

/// As in "cgroup /job has 1.0 GiB of 8.0 GiB left".
impl fmt::Display for Allowance {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.cgroup {
            Some(cgroup) => write!(out, "cgroup {}", cgroup.path.display())?,
            None => write!(out, "this machine")?,
        }
        write!(out, " has {} of {} left", ByteSize(self.available), ByteSize(self.limit))
    }
}

/// Refuses a slab that would bring the host to where the kernel kills a process.
pub(crate) fn check_room(slab_bytes: usize) -> Result<()> {
    let is_short = |allowance: &Allowance| {
        let spare = (allowance.limit / SPARE_DIVISOR).min(MOST_SPARE_BYTES);
        allowance.available < slab_bytes as u64 + spare
    };
    let allowances = if slab_bytes < SMALL_SLAB_BYTES { Vec::new() } else { Allowance::all() };
    allowances.into_iter().find(is_short).map_or(Ok(()), |allowance| {
        Err(Error::device_full(format!(
            "the cache cannot take another {} of host memory, since {allowance}; trim it and hold \
             fewer clips, or free memory: the stats list the largest processes",
            ByteSize(slab_bytes as u64)
        )))
    })
}

/// The number after a name, in a file with one such pair a line.
fn count(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        (words.next()? == name).then(|| words.next()?.parse().ok())?
    })
}

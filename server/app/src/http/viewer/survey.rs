//! The bad-clip scan of a whole dataset, run in the background when a viewer's list needs it.
//!
//! It reads from the store on one thread, so that it takes neither the cache nor the cores from a
//! trainer in the same process.

use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

use motiondeck_cache::Dataset;
use motiondeck_shared::quality::{Faults, Thresholds};

use super::memo::Memo;
use crate::check::Scanner;

/// Viewers with other thresholds each get a scan, and the oldest is dropped.
const MOST_SCANS: usize = 2;

#[derive(Default)]
pub struct Survey {
    /// Newest first.
    scans: Mutex<Vec<Arc<Scan>>>,
    /// It keeps what it has worked out from the robots' meshes.
    scanner: Memo<Scanner>,
}

struct Scan {
    dataset: Arc<Dataset>,
    thresholds: Thresholds,
    /// By id, once it is reached. `None` for a clip that cannot be read.
    found: Vec<OnceLock<Option<Faults>>>,
}

/// What a scan has found so far, if there is one.
pub struct Verdicts(Option<Arc<Scan>>);

impl Survey {
    pub fn scanner(&self, dataset: &Arc<Dataset>) -> Arc<Scanner> {
        self.scanner.of(dataset, || Scanner::new(Arc::clone(dataset)))
    }

    pub fn verdicts(
        &self,
        dataset: &Arc<Dataset>,
        thresholds: Thresholds,
        starts: bool,
    ) -> Verdicts {
        let mut scans = self.scans.lock().unwrap_or_else(PoisonError::into_inner);
        scans.retain(|scan| Arc::ptr_eq(&scan.dataset, dataset));
        let known = scans.iter().find(|scan| scan.thresholds == thresholds).cloned();
        if known.is_some() || !starts {
            return Verdicts(known);
        }
        let found = dataset.clips().iter().map(|_| OnceLock::new()).collect();
        let scan = Arc::new(Scan { dataset: Arc::clone(dataset), thresholds, found });
        let (wanted, scanner) = (Arc::downgrade(&scan), self.scanner(dataset));
        let thread = std::thread::Builder::new().name("motiondeck-scan".into());
        if thread.spawn(move || run(&scanner, thresholds, &wanted)).is_ok() {
            scans.insert(0, Arc::clone(&scan));
            scans.truncate(MOST_SCANS);
        }
        Verdicts(Some(scan))
    }
}

/// Ends early if the scan is dropped.
fn run(scanner: &Scanner, thresholds: Thresholds, scan: &Weak<Scan>) {
    for id in 0.. {
        let Some(scan) = scan.upgrade() else { return };
        let Some(found) = scan.found.get(id as usize) else { return };
        let flags = scanner.scan(id, &thresholds).ok();
        found.get_or_init(|| flags.map(|flags| flags.iter().map(|flag| flag.fault).collect()));
    }
}

impl Verdicts {
    pub fn of(&self, id: u32) -> Option<Faults> {
        *self.0.as_ref()?.found[id as usize].get()?
    }

    pub fn unscanned(&self) -> u32 {
        let found = self.0.as_ref().map_or(&[][..], |scan| &scan.found);
        (found.len() - found.partition_point(|faults| faults.get().is_some())) as u32
    }
}

//! The bad-clip scan of a whole dataset, run in the background when a viewer's list needs it.
//!
//! A scan reads from the store on one thread, so that it takes neither the cache nor the cores from a
//! trainer in the same process.

use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{Builder, JoinHandle};
use std::time::{Duration, Instant};

use motiondeck_cache::Dataset;
use motiondeck_cache::sync::lock;
use motiondeck_import::Scanner;
use motiondeck_shared::quality::{Faults, Thresholds};

/// Viewers with other thresholds each get a scan, and the oldest is dropped.
const MOST_SCANS: usize = 8;
/// A scan that no viewer has asked about for this long pauses.
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Scans {
    /// Newest first.
    scans: Mutex<Vec<Arc<Scan>>>,
    /// Kept between requests, since it computes the robots' feet from their meshes.
    scanner: PerDataset<Scanner>,
}

/// One dataset's scan with one set of thresholds.
pub struct Scan {
    dataset: Arc<Dataset>,
    thresholds: Thresholds,
    /// Each clip's faults, once the scan has reached it. `None` for a clip that cannot be read.
    found: Vec<OnceLock<Option<Faults>>>,
    wanted_at: Mutex<Instant>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Scans {
    pub fn scanner(&self, dataset: &Arc<Dataset>) -> Arc<Scanner> {
        self.scanner.get(dataset, || Scanner::new(Arc::clone(dataset)))
    }

    /// The scan with these thresholds, if there is one. If its rest `is_wanted`, it starts or resumes.
    pub fn get(
        &self,
        dataset: &Arc<Dataset>,
        thresholds: Thresholds,
        is_wanted: bool,
    ) -> Option<Arc<Scan>> {
        let mut scans = lock(&self.scans);
        let known = scans.iter().position(|scan| scan.thresholds == thresholds);
        let scan = match known.map(|at| scans.remove(at)) {
            None if !is_wanted => return None,
            Some(scan) if Arc::ptr_eq(&scan.dataset, dataset) => scan,
            earlier => Arc::new(Scan::new(dataset, thresholds, earlier.as_deref())),
        };
        if is_wanted && scan.unscanned() > 0 {
            *lock(&scan.wanted_at) = Instant::now();
            let mut thread = lock(&scan.thread);
            if thread.as_ref().is_none_or(JoinHandle::is_finished) {
                let scan = Arc::clone(&scan);
                let scanner = self.scanner(dataset);
                let builder = Builder::new().name("motiondeck-scan".into());
                *thread = builder.spawn(move || scan.run(&scanner)).ok();
            }
        }
        scans.insert(0, Arc::clone(&scan));
        scans.truncate(MOST_SCANS);
        Some(scan)
    }
}

impl Scan {
    /// Takes over an `earlier` dataset's results for the clips that have not changed.
    fn new(dataset: &Arc<Dataset>, thresholds: Thresholds, earlier: Option<&Self>) -> Self {
        let known = |id: u32| {
            let earlier = earlier?;
            let then = earlier.dataset.get(id)?;
            let is_same =
                then.checksum == dataset[id].checksum && then.skeleton == dataset[id].skeleton;
            is_same.then(|| earlier.found[id as usize].clone())
        };
        let found = (0..dataset.id_bound()).map(|id| known(id).unwrap_or_default()).collect();
        let wanted_at = Mutex::new(Instant::now());
        Self {
            dataset: Arc::clone(dataset),
            thresholds,
            found,
            wanted_at,
            thread: Mutex::default(),
        }
    }

    fn run(&self, scanner: &Scanner) {
        for (id, found) in (0..).zip(&self.found).filter(|(_, found)| found.get().is_none()) {
            if lock(&self.wanted_at).elapsed() > IDLE_TIMEOUT {
                return;
            }
            let flags = scanner.scan(id, &self.thresholds).ok();
            found.get_or_init(|| flags.map(|flags| flags.iter().map(|flag| flag.fault).collect()));
        }
    }

    pub fn faults(&self, id: u32) -> Option<Faults> {
        *self.found[id as usize].get()?
    }

    pub fn unscanned(&self) -> u32 {
        self.found.iter().filter(|faults| faults.get().is_none()).count() as u32
    }
}

/// Caches a value that is computed from a dataset, until it is asked for another dataset's.
pub struct PerDataset<T>(Mutex<Option<(Arc<Dataset>, Arc<T>)>>);

impl<T> Default for PerDataset<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T> PerDataset<T> {
    pub fn get(&self, dataset: &Arc<Dataset>, compute: impl FnOnce() -> T) -> Arc<T> {
        let mut cached = lock(&self.0);
        cached.take_if(|(of, _)| !Arc::ptr_eq(of, dataset));
        Arc::clone(&cached.get_or_insert_with(|| (Arc::clone(dataset), Arc::new(compute()))).1)
    }
}

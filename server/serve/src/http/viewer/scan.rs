//! The bad-clip scan of a whole dataset, run in the background when a viewer's list needs it.
//!
//! A scan reads from the store on one thread, so that it takes neither the cache nor the cores from a
//! trainer in the same process.

use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{Builder, JoinHandle};
use std::time::{Duration, Instant};

use motiondeck_cache::sync::lock;
use motiondeck_cache::{ClipRecord, Dataset};
use motiondeck_import::Scanner;
use motiondeck_shared::quality::{Faults, Thresholds};

/// Viewers with other thresholds each get a scan, and the oldest is dropped.
const MOST_SCANS: usize = 8;
/// A scan that no viewer has asked about for this long pauses.
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Scans {
    /// Newest first.
    jobs: Mutex<Vec<Job>>,
    /// Kept between requests, since it computes the robots' feet from their meshes.
    scanner: PerDataset<Scanner>,
}

struct Job {
    scan: Arc<Scan>,
    thread: Option<JoinHandle<()>>,
}

struct Scan {
    dataset: Arc<Dataset>,
    thresholds: Thresholds,
    /// Each clip's faults, once the scan has reached it. `None` for a clip that cannot be read.
    found: Vec<OnceLock<Option<Faults>>>,
    wanted_at: Mutex<Instant>,
}

/// What a scan has found so far, if there is one.
pub struct Progress(Option<Arc<Scan>>);

impl Scans {
    pub fn scanner(&self, dataset: &Arc<Dataset>) -> Arc<Scanner> {
        self.scanner.get(dataset, || Scanner::new(Arc::clone(dataset)))
    }

    /// What is known so far. If the rest `is_wanted`, the scan starts or goes on.
    pub fn progress(
        &self,
        dataset: &Arc<Dataset>,
        thresholds: Thresholds,
        is_wanted: bool,
    ) -> Progress {
        let mut jobs = lock(&self.jobs);
        let mut job = match jobs.iter().position(|job| job.scan.thresholds == thresholds) {
            Some(known) => jobs.remove(known),
            None if is_wanted => Job::new(dataset, thresholds, None),
            None => return Progress(None),
        };
        if !Arc::ptr_eq(&job.scan.dataset, dataset) {
            job = Job::new(dataset, thresholds, Some(&job.scan));
        }
        let progress = Progress(Some(Arc::clone(&job.scan)));
        if is_wanted && progress.unscanned() > 0 {
            *lock(&job.scan.wanted_at) = Instant::now();
            if job.thread.as_ref().is_none_or(JoinHandle::is_finished) {
                let scan = Arc::clone(&job.scan);
                let scanner = self.scanner(dataset);
                let thread = Builder::new().name("motiondeck-scan".into());
                job.thread = thread.spawn(move || scan.run(&scanner)).ok();
            }
        }
        jobs.insert(0, job);
        jobs.truncate(MOST_SCANS);
        progress
    }
}

impl Job {
    /// Takes over an `earlier` dataset's results for the clips that have not changed.
    fn new(dataset: &Arc<Dataset>, thresholds: Thresholds, earlier: Option<&Scan>) -> Self {
        let known = |(id, now): (usize, &ClipRecord)| {
            let then = earlier?.dataset.clips().get(id)?;
            let is_same = (then.checksum, then.skeleton) == (now.checksum, now.skeleton);
            is_same.then(|| earlier.map(|scan| scan.found[id].clone()))?
        };
        let found = dataset.clips().iter().enumerate().map(known).map(Option::unwrap_or_default);
        let found = found.collect();
        let dataset = Arc::clone(dataset);
        let wanted_at = Instant::now().into();
        Self { scan: Arc::new(Scan { dataset, thresholds, found, wanted_at }), thread: None }
    }
}

impl Scan {
    fn run(&self, scanner: &Scanner) {
        for (id, found) in (0..).zip(&self.found).filter(|(_, found)| found.get().is_none()) {
            if lock(&self.wanted_at).elapsed() > IDLE_TIMEOUT {
                return;
            }
            let flags = scanner.scan(id, &self.thresholds).ok();
            found.get_or_init(|| flags.map(|flags| flags.iter().map(|flag| flag.fault).collect()));
        }
    }
}

impl Progress {
    pub fn faults(&self, id: u32) -> Option<Faults> {
        *self.0.as_ref()?.found[id as usize].get()?
    }

    pub fn unscanned(&self) -> u32 {
        let found = self.0.iter().flat_map(|scan| &scan.found);
        found.filter(|faults| faults.get().is_none()).count() as u32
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

//! What all viewers share of a dataset: its names for searching, its meshes, and its bad-clip scans.
//!
//! A scan runs in the background when a viewer's list needs it. It reads from the store on one
//! thread, so that it takes neither the cache nor the cores from a trainer in the same process.

use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::thread::Builder;
use std::time::{Duration, Instant};

use motiondeck_cache::Dataset;
use motiondeck_cache::sync::lock;
use motiondeck_deck::Deck;
use motiondeck_import::Scanner;
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::quality::{Faults, Thresholds};
use motiondeck_shared::{codec, wire};

/// Viewers with other thresholds each get a scan, and the oldest is dropped.
const MOST_SCANS: usize = 8;
/// A scan that no viewer has asked about for this long pauses.
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);

/// Keeps the index of a deck's dataset until that changes.
#[derive(Default)]
pub struct LatestIndex(Mutex<Option<Arc<Index>>>);

pub struct Index {
    pub dataset: Arc<Dataset>,
    /// The clips' names, by id.
    pub lowercase: Vec<String>,
    /// Kept between requests, since it computes the robots' feet from their meshes.
    pub scanner: Scanner,
    /// Newest first.
    scans: Mutex<Vec<Arc<Scan>>>,
    /// One copy of the encoded meshes that are being sent, by skeleton id.
    visuals: Mutex<Vec<Weak<Vec<u8>>>>,
}

/// A scan with one set of thresholds.
pub struct Scan {
    thresholds: Thresholds,
    /// Each clip's faults, once the scan has reached it. `None` for a clip that cannot be read.
    found: Vec<OnceLock<Option<Faults>>>,
    /// When a viewer last asked for the rest. `None` until the scan starts, and while it pauses.
    wanted_at: Mutex<Option<Instant>>,
}

impl LatestIndex {
    pub fn of(&self, deck: &Deck) -> Arc<Index> {
        let mut latest = lock(&self.0);
        let dataset = deck.dataset();
        let earlier = latest.take_if(|index| !Arc::ptr_eq(&index.dataset, &dataset));
        Arc::clone(latest.get_or_insert_with(|| {
            let scans = earlier.map(|earlier| earlier.scans_for(&dataset)).unwrap_or_default();
            Arc::new(Index {
                lowercase: dataset.clips().iter().map(|clip| clip.name.to_lowercase()).collect(),
                scanner: Scanner::new(Arc::clone(&dataset)),
                scans: scans.into(),
                visuals: Mutex::new(dataset.skeletons().iter().map(|_| Weak::new()).collect()),
                dataset,
            })
        }))
    }
}

impl Index {
    pub fn visuals(&self, skeleton: u32) -> Result<Arc<Vec<u8>>> {
        let mut visuals = lock(&self.visuals);
        let unknown = || Error::query(format!("there is no skeleton {skeleton}"));
        let shared = visuals.get_mut(skeleton as usize).ok_or_else(unknown)?;
        if let Some(encoded) = shared.upgrade() {
            return Ok(encoded);
        }
        let encoded = Arc::new(codec::encode(&self.dataset.visuals(skeleton)?));
        if encoded.len() > wire::MAX_VISUALS_BYTES {
            return Err(Error::query("the robot's meshes are too large to draw"));
        }
        *shared = Arc::downgrade(&encoded);
        Ok(encoded)
    }

    /// The scan with these thresholds, if there is one. If its rest `is_wanted`, it starts or resumes.
    pub fn scan(self: &Arc<Self>, thresholds: Thresholds, is_wanted: bool) -> Option<Arc<Scan>> {
        let mut scans = lock(&self.scans);
        let scan = match scans.iter().position(|scan| scan.thresholds == thresholds) {
            Some(at) => scans.remove(at),
            None if is_wanted => Scan::new(thresholds, vec![OnceLock::new(); self.lowercase.len()]),
            None => return None,
        };
        scans.insert(0, Arc::clone(&scan));
        scans.truncate(MOST_SCANS);
        if is_wanted && lock(&scan.wanted_at).replace(Instant::now()).is_none() {
            let index = Arc::clone(self);
            let running = Arc::clone(&scan);
            let thread = Builder::new().name("motiondeck-scan".into());
            if thread.spawn(move || running.run(&index.scanner)).is_err() {
                *lock(&scan.wanted_at) = None;
            }
        }
        Some(scan)
    }

    /// Scans of a `newer` dataset, with this one's results for the clips that have not changed.
    fn scans_for(&self, newer: &Dataset) -> Vec<Arc<Scan>> {
        let is_same = |id: u32| {
            let then = self.dataset.get(id).map(|then| (then.checksum, then.skeleton));
            then == Some((newer[id].checksum, newer[id].skeleton))
        };
        let take_over = |scan: &Arc<Scan>| {
            let known =
                |id| if is_same(id) { scan.found[id as usize].clone() } else { OnceLock::new() };
            Scan::new(scan.thresholds, (0..newer.id_bound()).map(known).collect())
        };
        lock(&self.scans).iter().map(take_over).collect()
    }
}

impl Scan {
    fn new(thresholds: Thresholds, found: Vec<OnceLock<Option<Faults>>>) -> Arc<Self> {
        Arc::new(Self { thresholds, found, wanted_at: Mutex::default() })
    }

    fn run(&self, scanner: &Scanner) {
        for (id, found) in (0..).zip(&self.found).filter(|(_, found)| found.get().is_none()) {
            if lock(&self.wanted_at).take_if(|at| at.elapsed() > IDLE_TIMEOUT).is_some() {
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

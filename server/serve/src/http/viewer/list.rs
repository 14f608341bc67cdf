//! Searching, filtering and sorting the whole dataset for a viewer's clip list, and the index that all
//! viewers share for that.
//!
//! A scan for bad clips runs in the background when a list needs it. It reads from the store on one
//! thread, so that it takes neither the cache nor the cores from a trainer in the same process.

use std::cmp::Ordering;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::thread::Builder;
use std::time::{Duration, Instant};

use motiondeck_cache::sync::lock;
use motiondeck_cache::{Dataset, Residency};
use motiondeck_deck::{Deck, ServedDeck};
use motiondeck_import::check::Scanner;
use motiondeck_shared::codec;
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::quality::{Faults, Thresholds};
use motiondeck_shared::wire::{self, Entry, Order, Page, Quality, Selection};

/// Viewers with other thresholds each get a scan, and the oldest is dropped.
const MOST_SCANS: usize = 8;
/// A scan that no viewer has asked about for this long pauses.
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);

/// A selection, and what it can filter and sort by, for each clip at one instant.
pub struct List<'a> {
    deck: &'a ServedDeck,
    index: Arc<Index>,
    selection: Selection,
    residencies: Vec<Residency>,
    scan: Option<Arc<Scan>>,
    /// Failure rates by id, where a trainer has reported any.
    rates: Vec<Option<f32>>,
}

impl<'a> List<'a> {
    pub fn new(deck: &'a ServedDeck, index: Arc<Index>, selection: Selection) -> Self {
        let dataset = &index.dataset;
        let mut residencies = vec![Residency::default(); dataset.clips().len()];
        for cache in deck.caches() {
            for (anywhere, here) in residencies.iter_mut().zip(cache.residencies(dataset)) {
                anywhere.resident |= here.resident;
                anywhere.holds += here.holds;
            }
        }
        let mut rates = vec![None; dataset.clips().len()];
        for (&id, tally) in deck.journal().tallies().iter().filter(|it| dataset.is_live(*it.0)) {
            rates[id as usize] = Some(tally.rate());
        }
        let scan = index.scan(selection.thresholds, selection.needs_scan());
        Self { deck, index, selection, residencies, scan, rates }
    }

    pub fn page(&self, offset: u32, limit: u32, shown: Option<u32>) -> Result<Page> {
        // Counted first, so that a list that is said to be complete is.
        let unscanned = self.unscanned();
        let ids = self.ids();
        let entry = |&id: &u32| {
            let failure_rate = self.rates[id as usize];
            Ok(Entry { clip: self.deck.clip(id)?, faults: self.faults(id), failure_rate })
        };
        let limit = limit.min(wire::MAX_LISTED_CLIPS) as usize;
        let entries =
            ids.iter().skip(offset as usize).take(limit).map(entry).collect::<Result<_>>()?;
        let shown = ids.iter().copied().zip(0..).find(|&(id, _)| Some(id) == shown);
        Ok(Page { total: ids.len() as u32, entries, shown, unscanned })
    }

    pub fn manifest(&self) -> Result<String> {
        let why = match (self.unscanned(), &self.ids()[..]) {
            (0, []) => "no clip is listed; loosen the search or the filters".into(),
            (0, ids) => return self.deck.manifest(ids),
            (left, _) => format!("the scan has {left} clips to go; export once it has ended"),
        };
        Err(Error::query(why))
    }

    /// The selected clips, in their order.
    fn ids(&self) -> Vec<u32> {
        let Index { dataset, lowercase, .. } = &*self.index;
        let search = self.selection.search.to_lowercase();
        let is_wanted = |&id: &u32| lowercase[id as usize].contains(&search) && self.matches(id);
        let mut ids: Vec<u32> = dataset.live_ids().filter(is_wanted).collect();
        let reversed = self.selection.reversed;
        ids.sort_by(|&a, &b| if reversed { self.compare(b, a) } else { self.compare(a, b) });
        ids
    }

    /// How many clips a scan that the selection depends on has left.
    fn unscanned(&self) -> u32 {
        self.scan.as_ref().filter(|_| self.selection.needs_scan()).map_or(0, |it| it.unscanned())
    }

    fn faults(&self, id: u32) -> Option<Faults> {
        self.scan.as_ref()?.faults(id)
    }

    fn matches(&self, id: u32) -> bool {
        let selection = &self.selection;
        let duration = self.index.dataset[id].duration();
        let has = |quality| {
            self.faults(id).is_some_and(|faults| match quality {
                Quality::Clean => faults.is_empty(),
                Quality::Flagged => !faults.is_empty(),
                Quality::Has(fault) => faults.contains(fault),
            })
        };
        selection.shortest.is_none_or(|shortest| duration >= shortest)
            && selection.longest.is_none_or(|longest| duration <= longest)
            && selection.resident.is_none_or(|it| it == self.residencies[id as usize].resident)
            && selection.quality.is_none_or(has)
            && selection.failing_over.is_none_or(|least| self.rate(id) > least)
    }

    fn compare(&self, a: u32, b: u32) -> Ordering {
        let dataset = &self.index.dataset;
        let residency = |id: u32| self.residencies[id as usize];
        let kinds = |id| self.faults(id).into_iter().flat_map(Faults::iter).count();
        match self.selection.order {
            Order::Id => a.cmp(&b),
            Order::Name => dataset[a].name.cmp(&dataset[b].name),
            Order::Length => dataset[b].duration().total_cmp(&dataset[a].duration()),
            Order::Residency => (residency(b).holds > 0, residency(b).resident)
                .cmp(&(residency(a).holds > 0, residency(a).resident)),
            Order::Faults => kinds(b).cmp(&kinds(a)),
            Order::FailureRate => self.rate(b).total_cmp(&self.rate(a)),
        }
    }

    /// A clip's failure rate, or -1 if no trainer has reported on it.
    fn rate(&self, id: u32) -> f32 {
        self.rates[id as usize].unwrap_or(-1.0)
    }
}

/// Keeps the index of a deck's dataset until that changes.
#[derive(Default)]
pub struct LatestIndex(Mutex<Option<Arc<Index>>>);

/// A dataset's names for searching, its meshes, and its scans.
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
        let is_same =
            |id| self.dataset.get(id).is_some_and(|it| it.version() == newer[id].version());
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
            found.get_or_init(|| scanner.faults(id, &self.thresholds).ok());
        }
    }

    pub fn faults(&self, id: u32) -> Option<Faults> {
        *self.found[id as usize].get()?
    }

    pub fn unscanned(&self) -> u32 {
        self.found.iter().filter(|faults| faults.get().is_none()).count() as u32
    }
}

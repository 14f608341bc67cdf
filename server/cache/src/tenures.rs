//! The tenures that this process's own cache grants.

#![expect(unsafe_code, reason = "writes tables, and vouches for them")]

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use motiondeck_shared::error::{Error, Limit, Result};

use crate::arena::{Arena, Fence};
use crate::cache::Cache;
use crate::dataset::Dataset;
use crate::hold::Hold;
use crate::keeper::{Assigned, RowTenure, Seat, Tenure, Unassigned};
use crate::ledger::{ClipKey, Grip, Leaving, Request, Want};
use crate::pin::Wishlist;
use crate::span::{Span, pages_for};
use crate::sync::{Mutex, lock};
use crate::table::{RowTable, TableLayout};

/// One call to `foresee` loads about this much, so that its caller can soon change course.
const FORESIGHT_PAGES: u64 = 1024;

/// A hold whose table is written. `R` is what it takes to rewrite the table, if anything may.
pub struct Held<R = ()> {
    hold: Hold,
    table: Span,
    rows: R,
}

// SAFETY: each constructor writes the table and its clips, and the ledger keeps a hold's pages.
unsafe impl<R: Send + Sync> Tenure for Held<R> {
    fn arena(&self) -> &dyn Arena {
        self.hold.cache.arena()
    }

    fn table(&self) -> Span {
        self.table
    }

    fn guard_with(&self, fence: Arc<dyn Fence>) {
        self.hold.guard_with(fence);
    }

    fn retire(&self) {
        self.hold.regrip(Grip::Brief);
    }
}

impl Held {
    /// Loads the clips that `hold` has reserved, and writes their table.
    pub fn load(hold: Hold, dataset: &Dataset, wishlist: &Wishlist) -> Result<Self> {
        hold.load(dataset, &wishlist.clips)?;
        let spans = hold.spans(wishlist.clips.iter().map(|want| want.key));
        let pages = hold.table_pages();
        let image = wishlist.layout.image_of_clips(dataset, &pages, &wishlist.ids(), &spans);
        // SAFETY: a table's pages belong to its holder, and nothing reads them yet.
        unsafe { hold.cache.write(&image)? };
        Ok(Self { hold, table: Span::on(&pages), rows: () })
    }
}

pub struct Seating {
    skeleton: u32,
    owner: String,
    seats: Mutex<Seats>,
    /// The upcoming clips that have been loaded.
    ahead: Hold,
    /// Two calls at once would add the same clips to `ahead`.
    foreseeing: Mutex<()>,
}

struct Seats {
    /// By row.
    clips: Vec<Option<ClipKey>>,
    /// How many rows are on each clip. The hold has exactly these.
    counts: HashMap<ClipKey, u32>,
    table: RowTable,
}

impl Held<Seating> {
    pub fn empty_rows(
        cache: &Cache,
        dataset: &Dataset,
        skeleton: u32,
        rows: u32,
        owner: &str,
    ) -> Result<Self> {
        let layout = TableLayout::of_rows(dataset, skeleton, rows)?;
        let table_pages = pages_for(layout.bytes());
        let request = Request { owner, clips: &[], table_pages };
        let (hold, table) = cache.fill_or_evict(cache.admit_firm(&request)?, &request, |hold| {
            let table = RowTable::new(&layout, dataset, &hold.table_pages(), rows);
            // SAFETY: a table's pages belong to its holder, and nothing reads them yet.
            unsafe { cache.write(table.image()) }.map(|()| (hold, table))
        })?;
        let seats = Seats { clips: vec![None; rows as usize], counts: HashMap::new(), table };
        let ahead = cache.empty_hold(&format!("{owner} (look-ahead)"), Grip::Ahead);
        let seats = Mutex::new(seats);
        let foreseeing = Mutex::new(());
        let rows = Seating { skeleton, owner: owner.into(), seats, ahead, foreseeing };
        Ok(Self { table: Span::on(&hold.table_pages()), hold, rows })
    }

    fn check(&self, dataset: &Dataset, seats: &[Seat], rows: usize) -> Result<Vec<Want>> {
        let mut taken = HashSet::with_capacity(seats.len());
        let check = |&(row, clip): &Seat| {
            let want = Want::of(dataset, clip)?;
            let why = if row as usize >= rows {
                format!("there is no environment or slot {row}; their ids are below {rows}")
            } else if !taken.insert(row) {
                format!("environment {row} is named twice; name each once")
            } else if dataset[clip].skeleton != self.rows.skeleton {
                format!("clip `{}` has another skeleton; use clips of one", dataset[clip].name)
            } else {
                return Ok(want);
            };
            Err(Error::query(why))
        };
        seats.iter().map(check).collect()
    }
}

impl RowTenure for Held<Seating> {
    fn assign(&self, dataset: &Arc<Dataset>, seats: &[Seat]) -> Result<Assigned, Unassigned> {
        let cache = &self.hold.cache;
        let mut seated = lock(&self.rows.seats);
        let wants = self.check(dataset, seats, seated.clips.len())?;
        let rows = || seats.iter().map(|&(row, _)| row);
        let (incoming, outgoing) = seated.turnover(rows(), &wants);

        let request = Request { owner: &self.rows.owner, clips: &incoming, table_pages: 0 };
        let leaving = Leaving { holder: self.hold.id, clips: &outgoing };
        let began = Instant::now();
        let (arrivals, stalled) = cache.admit_in_exchange(&request, &leaving)?;
        let load = |hold: Hold| hold.load(dataset, &incoming).map(|()| hold);
        let arrivals = cache.fill_or_evict(arrivals, &request, load).map_err(|error| {
            if cache.state().ledger.still_holds(&leaving) {
                return Unassigned::Kept(error);
            }
            let vacated = rows().filter_map(|row| seated.seat(row, None)).collect();
            // A graph's replay asks the host nothing, so the table itself must refuse those rows.
            rows().for_each(|row| seated.table.set(row, None));
            // SAFETY: a table's pages belong to its holder, whose caller keeps readers out.
            let _ = unsafe { cache.write(seated.table.image()) };
            self.hold.let_go(vacated);
            Unassigned::Lost(error)
        })?;

        if stalled {
            cache.state().ledger.count_stall(began);
        }
        self.hold.absorb(arrivals);
        let spans = self.hold.spans(wants.iter().map(|want| want.key));
        for ((row, &want), span) in rows().zip(&wants).zip(spans) {
            seated.seat(row, Some(want.key));
            seated.table.set(row, Some(span));
        }
        self.hold.let_go(outgoing);
        // SAFETY: a table's pages belong to its holder, whose caller keeps readers out.
        unsafe { cache.write(seated.table.image()) }.map_err(Unassigned::Lost)?;
        Ok(Assigned { stalled })
    }

    fn foresee(&self, dataset: &Arc<Dataset>, upcoming: &[u32]) -> Result<bool> {
        let Self { hold: Hold { cache, .. }, rows: Seating { ahead, owner, .. }, .. } = self;
        let mut keys = HashSet::with_capacity(upcoming.len());
        let wants = upcoming.iter().filter_map(|&id| Want::of(dataset, id).ok());
        let wants: Vec<Want> = wants.filter(|want| keys.insert(want.key)).collect();

        let _alone = lock(&self.rows.foreseeing);
        let batch = cache.state().ledger.look_ahead(ahead.id, &wants, keys, FORESIGHT_PAGES);
        let request = Request { owner, clips: &batch, table_pages: 0 };
        let admit = || cache.admit_brief(&request);
        let Some(arrivals) = (!batch.is_empty()).then(admit).flatten() else { return Ok(false) };
        match arrivals.load(dataset, &batch) {
            Err(Error::Budget(_, Limit::Device)) => return Ok(false),
            loaded => loaded?,
        }
        ahead.absorb(arrivals);
        Ok(batch.last().map(|want| want.key) != wants.last().map(|want| want.key))
    }
}

impl Seats {
    /// The clips that would be new to the table if these rows took `wants`, and those that would
    /// leave it.
    fn turnover(
        &self,
        rows: impl Iterator<Item = u32>,
        wants: &[Want],
    ) -> (Vec<Want>, Vec<ClipKey>) {
        let mut wanted = HashSet::with_capacity(wants.len());
        let distinct = wants.iter().filter(|want| wanted.insert(want.key));
        let incoming =
            distinct.filter(|want| !self.counts.contains_key(&want.key)).copied().collect();

        let mut left: Vec<ClipKey> = rows.filter_map(|row| self.clips[row as usize]).collect();
        left.sort_unstable();
        let is_outgoing = |alike: &&[ClipKey]| {
            alike.len() == self.counts[&alike[0]] as usize && !wanted.contains(&alike[0])
        };
        (incoming, left.chunk_by(PartialEq::eq).filter(is_outgoing).map(|it| it[0]).collect())
    }

    /// Returns the row's old clip if no row is on it any more.
    fn seat(&mut self, row: u32, clip: Option<ClipKey>) -> Option<ClipKey> {
        if let Some(clip) = clip {
            *self.counts.entry(clip).or_default() += 1;
        }
        let old = std::mem::replace(&mut self.clips[row as usize], clip)?;
        let count = self.counts.get_mut(&old).expect("every seated clip is counted");
        *count -= 1;
        if *count > 0 {
            return None;
        }
        self.counts.remove(&old);
        Some(old)
    }
}

//! What one client holds, and what each of its requests does.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use motiondeck_cache::{
    Borrower, Cache, Dataset, Error, Keeper, RowTenure, Span, Tenure, Wishlist,
};
use motiondeck_deck::attached::lock;
use motiondeck_deck::attached::protocol::{
    Edition, Failure, Grant, MAX_MESSAGE_BYTES, Request, TenureId,
};
use motiondeck_import::Variant;
use motiondeck_shared::codec::encode;

use super::library::{Library, Loan};

/// An encoded answer.
type Answer = Result<Vec<u8>, Failure>;

pub struct Desk<'a> {
    library: &'a Library,
    /// By hash: the datasets that the client has.
    editions: Mutex<HashMap<u128, Loan>>,
    /// `None` once the client has gone.
    tenures: Mutex<Option<HashMap<TenureId, Held>>>,
    next_tenure: AtomicU64,
    borrower: Borrower,
}

enum Held {
    Clips { _tenure: Box<dyn Tenure> },
    Rows(Arc<dyn RowTenure>),
}

impl<'a> Desk<'a> {
    pub fn new(library: &'a Library, borrower: Borrower) -> Self {
        let (editions, next_tenure) = Default::default();
        Self { library, editions, tenures: Some(HashMap::new()).into(), next_tenure, borrower }
    }

    /// Releases everything, and stops the loads in progress.
    pub fn clear(&self) {
        self.borrower.abandon();
        lock(&self.tenures).take();
    }

    pub fn answer(&self, request: Request) -> Answer {
        self.borrower.serve(|cache| self.carry_out(request, cache))
    }

    fn carry_out(&self, request: Request, cache: &Cache) -> Answer {
        let deck = &self.library.deck;
        let device_failure =
            |error: motiondeck_shared::error::Error| Error::device(error.to_string());
        Ok(match request {
            Request::Describe { variant, rescan } => self.describe(variant.as_ref(), rescan)?,
            Request::Forget { hash } => nothing(lock(&self.editions).remove(&hash)),
            Request::HoldClips { edition, clips, owner } => {
                let dataset = self.dataset(&edition)?;
                let tenure =
                    cache.hold_clips(&dataset, &Wishlist::new(&dataset, &clips)?, &owner)?;
                self.grant(tenure.table(), Held::Clips { _tenure: tenure })?
            }
            Request::HoldRows { edition, skeleton, rows, owner } => {
                let tenure = cache.hold_rows(&self.dataset(&edition)?, skeleton, rows, &owner)?;
                self.grant(tenure.table(), Held::Rows(tenure.into()))?
            }
            Request::Assign { tenure, edition, seats } => {
                let assigned = self.rows(tenure)?.assign(&self.dataset(&edition)?, &seats)?;
                self.borrower.lend().map_err(Failure::Interrupted)?;
                encode(&assigned.stalled)
            }
            Request::Foresee { tenure, edition, upcoming } => {
                let more = self.rows(tenure)?.foresee(&self.dataset(&edition)?, &upcoming)?;
                // Now, so that the reset that needs these clips does not wait for their slabs.
                self.borrower.lend()?;
                encode(&more)
            }
            Request::Release { tenure } => {
                nothing(lock(&self.tenures).as_mut().map(|tenures| tenures.remove(&tenure)))
            }
            Request::GaveBack => encode(&self.borrower.take_back()?),
            Request::Locate { edition, clip } => {
                let dataset = self.dataset(&edition)?;
                dataset.clip(clip)?;
                let place = cache.residency(&dataset, clip);
                encode(&(place.resident, place.holds))
            }
            Request::Read { edition, names } => read(&*self.dataset(&edition)?, &names)?,
            Request::Visuals { edition, skeleton } => {
                let dataset = self.dataset(&edition)?;
                let unknown = || Error::not_found(format!("there is no skeleton {skeleton}"));
                dataset.skeletons().get(skeleton as usize).ok_or_else(unknown)?;
                encode(&dataset.visuals(skeleton)?)
            }
            Request::Report => encode(&cache.stats()),
            Request::Stats => encode(&deck.stats().map_err(device_failure)?),
            Request::Trim => encode(&deck.trim().map_err(device_failure)?),
            Request::Tell { variant, news } => {
                nothing(self.library.record_event(variant.as_ref(), news))
            }
        })
    }

    fn describe(&self, variant: Option<&Variant>, rescan: bool) -> Answer {
        let (loan, description) = self.library.describe(variant, rescan)?;
        self.keep(loan);
        Ok(description)
    }

    fn dataset(&self, edition: &Edition) -> Result<Arc<Dataset>, Failure> {
        if let Some(loan) = lock(&self.editions).get(&edition.hash) {
            return Ok(Arc::clone(&loan.dataset));
        }
        Ok(self.keep(self.library.recover(edition)?))
    }

    fn keep(&self, loan: Loan) -> Arc<Dataset> {
        let dataset = Arc::clone(&loan.dataset);
        match lock(&self.editions).entry(dataset.hash()) {
            Entry::Occupied(mut kept) => kept.get_mut().absorb(loan),
            Entry::Vacant(place) => drop(place.insert(loan)),
        }
        dataset
    }

    fn grant(&self, Span { head, start }: Span, held: Held) -> Answer {
        self.borrower.lend()?;
        let tenure = self.next_tenure.fetch_add(1, Relaxed);
        if let Some(tenures) = &mut *lock(&self.tenures) {
            tenures.insert(tenure, held);
        }
        Ok(encode(&Grant { tenure, head, start }))
    }

    fn rows(&self, tenure: TenureId) -> Result<Arc<dyn RowTenure>, Error> {
        match lock(&self.tenures).as_ref().and_then(|tenures| tenures.get(&tenure)) {
            Some(Held::Rows(rows)) => Ok(Arc::clone(rows)),
            _ => Err(Error::not_found("the server holds no such environments")),
        }
    }
}

fn nothing(_done: impl Sized) -> Vec<u8> {
    Vec::new()
}

fn read(dataset: &Dataset, names: &[String]) -> Result<Vec<u8>, Error> {
    let ids = names.iter().map(|name| dataset.id(name)).collect::<Result<Vec<_>, _>>()?;
    let size = |id: u32| dataset[id].bytes as usize;
    let total = ids.iter().copied().map(size).sum();
    if total > MAX_MESSAGE_BYTES {
        return Err(Error::io(format!("{total} bytes of clips are too many for one message")));
    }
    let mut bytes = vec![0; total];
    let mut rest = bytes.as_mut_slice();
    let room = |&id: &u32| (id, rest.split_off_mut(..size(id)).expect("they were summed"));
    dataset.read_many(&mut ids.iter().map(room).collect::<Vec<_>>())?;
    Ok(bytes)
}

//! Clips held in place, and sampling from them.

use std::sync::Arc;

use motiondeck_shared::plan::Plan;
use motiondeck_shared::query::{Query, QueryError, Rows, SampleOptions};
use motiondeck_shared::sample::{Outputs, Sample};

use crate::arena::{Call, SampleFailure};
use crate::cache::want;
use crate::cuda::StreamMarks;
use crate::dataset::Dataset;
use crate::error::{Error, Result};
use crate::hold::Hold;
use crate::ledger::{Grip, Request, Want};
use crate::span::{Image, Span, pages_for};
use crate::table::{TableLayout, TableView};

/// What a pin will need, worked out before the cache is locked.
pub(crate) struct Wishlist {
    /// Distinct, in id order.
    pub clips: Vec<Want>,
    layout: TableLayout,
}

impl Wishlist {
    pub fn new(dataset: &Dataset, clips: &[u32]) -> Result<Self> {
        let mut ids = clips.to_vec();
        ids.sort_unstable();
        ids.dedup();
        let clips = ids.iter().map(|&id| want(dataset, id)).collect::<Result<_>>()?;
        Ok(Self { clips, layout: TableLayout::new(dataset, &ids) })
    }

    pub fn request<'a>(&'a self, owner: &'a str) -> Request<'a> {
        Request { owner, clips: &self.clips, table_pages: pages_for(self.layout.bytes()) }
    }
}

/// Clips that stay resident and unchanged until this is dropped.
pub struct Pin {
    pub(crate) hold: Hold,
    pub(crate) dataset: Arc<Dataset>,
    pub(crate) streams: StreamMarks,
    wishlist: Wishlist,
    table: Span,
}

impl Pin {
    /// Loads the clips that `hold` has reserved, and writes their table.
    #[expect(unsafe_code)]
    pub(crate) fn load(hold: Hold, dataset: &Arc<Dataset>, wishlist: Wishlist) -> Result<Self> {
        hold.load(dataset, &wishlist.clips)?;

        let state = hold.cache.state();
        let span_of = |want: &Want| (want.key.id, Span::on(state.ledger.pages(want.key)));
        let spans: Vec<_> = wishlist.clips.iter().map(span_of).collect();
        let pages = state.ledger.table_pages(hold.id).to_vec();
        drop(state);

        let (mut image, layout) = (Image::default(), &wishlist.layout);
        layout.write(dataset, &spans, image.push(&pages, layout.bytes()));
        // SAFETY: a table's pages belong to its holder, and only the pin made below reads them.
        unsafe { hold.cache.write(&image)? };
        let (dataset, streams) = (Arc::clone(dataset), StreamMarks::default());
        Ok(Self { hold, dataset, streams, wishlist, table: Span::on(&pages) })
    }

    /// Samples into host memory, reusing the buffers of `into`. Takes no lock that a load holds.
    /// After an error, `into` holds nothing.
    #[expect(unsafe_code)]
    pub fn sample(&self, query: &Query, options: &SampleOptions, into: &mut Sample) -> Result<()> {
        let mut fill = || {
            let rows = Rows::new(query)?;
            let (skeleton, plan) = self.dataset.plan(query.clips, options)?;
            let out = Outputs::of(into, &plan, &rows);
            if rows.count() == 0 {
                return Ok(());
            }
            let table =
                self.table(skeleton).ok_or_else(|| self.explain_rejection(query.clips, &plan))?;
            let call = Call { table, plan: &plan, rows: &rows };
            // SAFETY: `load` wrote the table and its clips, and the hold keeps them.
            unsafe { self.hold.cache.arena().sample(&call, out) }.map_err(|failure| match failure {
                SampleFailure::Rejected => self.explain_rejection(query.clips, &plan),
                SampleFailure::Device(error) => error,
            })
        };
        fill().inspect_err(|_| *into = Sample::default())
    }

    /// Says that the pin is about to be dropped, so that a new pin waits for its room and is not
    /// refused. For a pin that calls in progress still share.
    pub fn retire(&self) {
        self.hold.regrip(Grip::Brief);
    }

    /// `None` if no clip of the pin has that skeleton.
    pub(crate) fn table(&self, skeleton: u32) -> Option<TableView> {
        self.wishlist.layout.view(self.table, skeleton)
    }

    /// The fast paths only notice that some row is bad. This finds which, and why.
    fn explain_rejection(&self, clips: &[u32], plan: &Plan) -> Error {
        if let Err(error) = self.dataset.check_alike(clips, plan) {
            return error;
        }
        let pinned = &self.wishlist.clips;
        match clips.iter().find(|id| pinned.binary_search_by_key(id, |w| &w.key.id).is_err()) {
            Some(&id) => Error::Query(QueryError(format!(
                "clip {id} (`{}`) is not among the {} pinned; use a pin or lease that holds it",
                self.dataset[id].name,
                pinned.len()
            ))),
            None => Error::Device(
                "the device did not find a clip that is pinned; run `motiondeck doctor`".into(),
            ),
        }
    }
}

//! What clips would take in a cache, worked out without loading any.

use crate::cache::STAGING_BYTES;
use crate::catalog::ClipRecord;
use crate::cuda::CudaArena;
use crate::dataset::Dataset;
use crate::ledger::{Geometry, bytes};
use crate::span::{PAGE_BYTES, Page, pages_for};
use crate::table::TableLayout;

/// How many standard deviations above its mean [`Footprint::likely`] is.
const DEVIATIONS: f64 = 6.0;
/// The host memory of each resident clip: its entries in the ledger's maps and in a holder's lists.
const LEDGER_BYTES_PER_CLIP: u64 = 256;
/// A sampler's host memory for each clip: its places in two trees of weights, and its first bin.
const WEIGHT_BYTES_PER_CLIP: u64 = 40;
const BIN_BYTES: u64 = 12;

/// The sizes of some of a dataset's clips, in a form that need not be the one they are stored in.
pub struct Footprint<'a> {
    dataset: &'a Dataset,
    /// Each one's id and resident bytes, largest first.
    clips: Vec<(u32, u64)>,
}

impl<'a> Footprint<'a> {
    /// The host memory that a process pins for each GPU whose cache it keeps or reads.
    pub const GPU_OVERHEAD: u64 = CudaArena::PINNED_BYTES as u64;

    /// `ids` are distinct live clips, and at least one. `encoded_bytes` gives the length of each.
    pub fn new(
        dataset: &'a Dataset,
        ids: impl Iterator<Item = u32>,
        encoded_bytes: impl Fn(u32) -> usize,
    ) -> Self {
        let sized = |id| (id, in_pages(encoded_bytes(id)));
        let mut clips: Vec<_> = ids.map(sized).collect();
        clips.sort_unstable_by_key(|&(_, bytes)| std::cmp::Reverse(bytes));
        Self { dataset, clips }
    }

    /// The bytes of all the clips.
    pub fn total(&self) -> u64 {
        self.largest(usize::MAX)
    }

    /// The most that so many rows can hold, whatever they draw.
    pub fn largest(&self, rows: usize) -> u64 {
        self.clips.iter().take(rows).map(|&(_, bytes)| bytes).sum()
    }

    /// What so many uniform draws hold on average. A clip that is drawn twice is held once.
    pub fn usual(&self, rows: usize) -> u64 {
        self.spread(rows, |_| 1.0).0.round() as u64
    }

    /// What so many uniform draws all but never pass.
    pub fn likely(&self, rows: usize) -> u64 {
        self.bound(rows, |_| 1.0)
    }

    /// [`Self::likely`] for environments that play their draws. Episodes on long clips last longer,
    /// so after a while environments are on clips in proportion to their length.
    pub fn likely_in_play(&self, rows: usize) -> u64 {
        self.likely(rows).max(self.bound(rows, |bytes| bytes))
    }

    /// The table of one pin of them all.
    pub fn pin_table(&self) -> u64 {
        let ids: Vec<u32> = self.clips.iter().map(|&(id, _)| id).collect();
        in_pages(TableLayout::of_clips(self.dataset, &ids).bytes)
    }

    /// The table of a sampler's environments or a drop-in class's slots.
    pub fn row_table(&self, rows: u32) -> crate::Result<u64> {
        let skeleton = self.dataset[self.clips[0].0].skeleton;
        Ok(in_pages(TableLayout::of_rows(self.dataset, skeleton, rows)?.bytes))
    }

    /// The host memory of a process's list of the dataset's clips.
    pub fn listing_overhead(&self) -> u64 {
        let record = |clip: &ClipRecord| size_of_val(clip) + clip.name.len().next_multiple_of(32);
        self.dataset.clips().iter().map(record).sum::<usize>() as u64
    }

    /// The host memory of the ledger of a cache with so many bytes resident, and of one load.
    pub fn ledger_overhead(&self, resident: u64) -> u64 {
        let share = resident.min(self.total()) as f64 / self.total() as f64;
        let entries = (share * self.clips.len() as f64) as u64 * LEDGER_BYTES_PER_CLIP;
        let page_lists = resident / (PAGE_BYTES / size_of::<Page>()) as u64;
        entries
            + page_lists
            + self.dataset.source().batch_bytes().max(STAGING_BYTES) as u64
            + self.largest(1)
    }

    /// The host memory of a sampler's weights and failure rates, with bins of one second.
    pub fn sampler_overhead(&self) -> u64 {
        let of = |clip: &ClipRecord| WEIGHT_BYTES_PER_CLIP + clip.duration() as u64 * BIN_BYTES;
        self.dataset.clips().iter().map(of).sum()
    }

    fn bound(&self, rows: usize, weight: impl Fn(f64) -> f64) -> u64 {
        let (mean, deviation) = self.spread(rows, weight);
        ((mean + DEVIATIONS * deviation).ceil() as u64).min(self.largest(rows))
    }

    /// The mean bytes of the distinct clips among some draws, and their standard deviation.
    fn spread(&self, rows: usize, weight: impl Fn(f64) -> f64) -> (f64, f64) {
        let sizes = self.clips.iter().map(|&(_, bytes)| bytes as f64);
        let all_weight: f64 = sizes.clone().map(&weight).sum();
        let mut mean = 0.0;
        let mut variance = 0.0;
        let mut next_draw = 0.0;
        for bytes in sizes {
            let chance = weight(bytes) / all_weight;
            let missed = (1.0 - chance).powf(rows as f64);
            mean += bytes * (1.0 - missed);
            variance += bytes * bytes * missed * (1.0 - missed);
            next_draw += bytes * chance * missed;
        }
        // Clips taken one by one vary as if the number of draws did too, which it does not.
        (mean, (variance - rows as f64 * next_draw * next_draw).max(0.0).sqrt())
    }
}

/// The slabs that a cache with this budget has taken once so many bytes have been asked of it.
pub fn peak_allocation(budget: u64, granularity: u64, wanted: u64) -> u64 {
    let Some(geometry) = Geometry::new(budget, granularity) else { return 0 };
    let pages = wanted.div_ceil(PAGE_BYTES as u64).clamp(1, geometry.pages);
    geometry.slab_bytes(geometry.slab_of((pages - 1) as Page)).end as u64
}

fn in_pages(payload_bytes: usize) -> u64 {
    bytes(pages_for(payload_bytes).into())
}

//! Random queries and timing, for `doctor` and `bench`.

use std::sync::Arc;
use std::time::Instant;

use motiondeck_cache::Dataset;
use motiondeck_shared::error::Result;
use motiondeck_shared::query::{Query, Times};

/// As many as a trainer has environments.
pub const QUERIES: usize = 4096;

/// The clips that share the first one's skeleton, up to about `most_bytes` of them.
pub fn clips_of_one_skeleton(dataset: &Dataset, most_bytes: u64) -> Vec<u32> {
    let mut bytes = 0;
    let alike =
        (0..dataset.clips().len() as u32).filter(|&id| dataset[id].skeleton == dataset[0].skeleton);
    alike
        .take_while(|&id| {
            let has_room = bytes < most_bytes;
            bytes += dataset[id].resident_bytes();
            has_room
        })
        .collect()
}

pub fn resident_bytes(dataset: &Dataset, clips: &[u32]) -> u64 {
    clips.iter().map(|&id| dataset[id].resident_bytes()).sum()
}

/// Copies of some clips, as a dataset of their own that takes at least `bytes` in a cache.
pub fn repeat_to_size(dataset: &Dataset, clips: &[u32], bytes: u64) -> Result<Arc<Dataset>> {
    let times = bytes.div_ceil(resident_bytes(dataset, clips));
    Ok(Arc::new(dataset.repeated(clips, times as usize)?))
}

pub fn all_clips(dataset: &Dataset) -> Vec<u32> {
    (0..dataset.clips().len() as u32).collect()
}

/// A budget that holds the clips and their table on any device.
pub fn ample_budget(dataset: &Dataset, clips: &[u32]) -> u64 {
    resident_bytes(dataset, clips) + 128 * clips.len() as u64 + (8 << 20)
}

/// Uniformly random clips and times.
pub struct Draws {
    pub clips: Vec<u32>,
    pub times: Vec<f64>,
}

impl Draws {
    /// `overshoot` is how far times may fall outside a clip, as a share of its length.
    pub fn new(dataset: &Dataset, among: &[u32], count: usize, overshoot: f64, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let clips: Vec<u32> = (0..count).map(|_| among[random.usize(..among.len())]).collect();
        let time =
            |&id| dataset[id].duration() * (random.f64() * (1.0 + 2.0 * overshoot) - overshoot);
        Self { times: clips.iter().map(time).collect(), clips }
    }

    pub fn query(&self) -> Query<'_> {
        Query::new(&self.clips, Times::Seconds(&self.times))
    }
}

/// The median milliseconds of `work`, which is told the round. A first round warms up, untimed.
pub fn median_ms(rounds: usize, mut work: impl FnMut(usize) -> Result<()>) -> Result<f64> {
    work(0)?;
    let timed = (1..=rounds).map(|round| {
        let start = Instant::now();
        work(round).map(|()| start.elapsed().as_secs_f64() * 1e3)
    });
    let mut times = timed.collect::<Result<Vec<_>>>()?;
    times.sort_by(f64::total_cmp);
    Ok(times[rounds / 2])
}

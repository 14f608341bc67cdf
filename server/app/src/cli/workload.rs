//! What `bench`, `doctor` and `stress` share: test datasets, random queries, tolerances and timing.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use motiondeck_cache::{Cache, DeviceBatch, threads, with_threads};
use motiondeck_shared::error::Result;
use motiondeck_shared::field::field_named;
use serde::Serialize;

use crate::{Dataset, Field, Gpu, Pin, Query, Sample, SampleOptions, Times};

/// The queries in one timed call: as many as a trainer has environments.
pub const QUERIES: usize = 4096;
/// A GPU is timed on no more rounds than this, since each keeps its arrays on the device.
const MOST_GPU_ROUNDS: usize = 12;

pub fn all_clips(dataset: &Dataset) -> Vec<u32> {
    dataset.live_ids().collect()
}

/// The clips that share the first one's skeleton.
pub fn clips_of_one_skeleton(dataset: &Dataset) -> Vec<u32> {
    let skeleton = dataset[dataset.first_id()].skeleton;
    dataset.live_ids().filter(|&id| dataset[id].skeleton == skeleton).collect()
}

pub fn resident_bytes(dataset: &Dataset, clips: &[u32]) -> u64 {
    clips.iter().map(|&id| dataset[id].resident_bytes()).sum()
}

/// Keeps the shortest prefix of `clips` that takes at least `bytes` in a cache.
pub fn truncate_to_size(dataset: &Dataset, mut clips: Vec<u32>, bytes: u64) -> Vec<u32> {
    let mut taken = 0;
    clips.retain(|&id| {
        let has_room = taken < bytes;
        taken += dataset[id].resident_bytes();
        has_room
    });
    clips
}

/// Splits `clips` into runs that take at most `bytes` in a cache, but have at least one clip.
pub fn batches(dataset: &Dataset, clips: &[u32], bytes: u64) -> Vec<Vec<u32>> {
    let mut taken = clips.first().map_or(0, |&id| dataset[id].resident_bytes());
    let fits = |_: &u32, &next: &u32| {
        let size = dataset[next].resident_bytes();
        let fits = taken + size <= bytes;
        taken = if fits { taken + size } else { size };
        fits
    };
    clips.chunk_by(fits).map(Vec::from).collect()
}

/// Copies of some clips, as a dataset of their own that takes at least `bytes` in a cache.
pub fn repeat_to_size(dataset: &Dataset, clips: &[u32], bytes: u64) -> Result<Arc<Dataset>> {
    let times = bytes.div_ceil(resident_bytes(dataset, clips));
    Ok(Arc::new(dataset.repeated(clips, times as usize)?))
}

/// Pins every clip in a new cache, on `gpu` or else on the CPU.
pub fn pin_all(dataset: &Arc<Dataset>, gpu: Option<&Gpu>) -> Result<(Pin, Cache)> {
    let clips = all_clips(dataset);
    // The margin holds the pin's table on any device.
    let budget = resident_bytes(dataset, &clips) + 128 * clips.len() as u64 + (8 << 20);
    let cache =
        gpu.map_or_else(|| Cache::on_cpu(budget), |gpu| Cache::on_gpu(gpu, budget, false))?;
    Ok((cache.pin(dataset, &clips, "workload")?, cache))
}

/// How far an output may be from its `expected` values: half of the accuracy that `sample` promises.
/// All paths read the same bytes, so they differ by rounding alone.
pub fn tolerance(output: &str, expected: &[f32]) -> f32 {
    let limit = match field_named(output) {
        Some(Field::RootVel | Field::BodyVel) => 2.5e-3,
        Some(Field::RootAngVel | Field::BodyAngVel | Field::DofVel) => 5e-3,
        Some(Field::DofPos) => 1e-4,
        // For a quaternion, whose components move by half of its angle, and for a position.
        _ => 5e-5,
    };
    // Far from the origin, float32's own steps are larger than that.
    expected.iter().map(|value| 8.0 * f32::EPSILON * value.abs()).fold(limit, f32::max)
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

    /// Queries for a warm-up and for `count` timed rounds. Each round has its own, so that none finds
    /// its frames in the processor's cache.
    pub fn rounds(dataset: &Dataset, count: u64) -> Vec<Self> {
        let clips = all_clips(dataset);
        (0..=count).map(|seed| Self::new(dataset, &clips, QUERIES, 0.0, seed)).collect()
    }

    pub fn query(&self) -> Query<'_> {
        Query::new(&self.clips, Times::Seconds(&self.times))
    }
}

/// The median time of a call on each of several paths.
#[derive(Default, Serialize)]
pub struct Timings(Vec<Timing>);

#[derive(Serialize)]
struct Timing {
    path: String,
    ms: f64,
    /// Relative to the first path.
    speedup: f64,
}

impl Timings {
    /// Times `work` on each of `rounds` but the first, which warms up.
    pub fn measure<T>(
        &mut self,
        path: String,
        rounds: &[T],
        mut work: impl FnMut(&T) -> Result<()>,
    ) -> Result<()> {
        let timed = rounds.iter().map(|round| {
            let start = Instant::now();
            work(round).map(|()| start.elapsed().as_secs_f64() * 1e3)
        });
        let mut times = timed.collect::<Result<Vec<_>>>()?.split_off(1);
        times.sort_by(f64::total_cmp);
        let ms = times[times.len() / 2];
        let speedup = self.0.first().map_or(1.0, |first| first.ms / ms);
        self.0.push(Timing { path, ms, speedup });
        Ok(())
    }

    /// Times the CPU on one thread, and on all if there are more. Then times a GPU with the arrays
    /// on the device, as a trainer has them, and on the host.
    pub fn with_paths(
        mut self,
        dataset: &Arc<Dataset>,
        gpu: Option<&Gpu>,
        rounds: &[Draws],
    ) -> Result<Self> {
        let (pin, _) = pin_all(dataset, None)?;
        with_threads(1, || self.measure_to_host("cpu, 1 thread".into(), &pin, rounds))?;
        if let all @ 2.. = threads()? {
            let path = format!("cpu, {all} threads");
            with_threads(all, || self.measure_to_host(path, &pin, rounds))?;
        }
        drop(pin);
        let Some(gpu) = gpu else { return Ok(self) };
        let rounds = &rounds[..rounds.len().min(MOST_GPU_ROUNDS)];
        let (pin, _) = pin_all(dataset, Some(gpu))?;
        let upload = |it: &Draws| DeviceBatch::new(gpu, dataset, &it.query(), &Default::default());
        let batches = rounds.iter().map(upload).collect::<Result<Vec<_>>>()?;
        let run = |batch: &DeviceBatch| batch.launch(&pin).and_then(|()| batch.wait());
        self.measure(format!("{gpu}, arrays on the device"), &batches, run)?;
        self.measure_to_host(format!("{gpu}, arrays on the host"), &pin, rounds)?;
        Ok(self)
    }

    fn measure_to_host(&mut self, path: String, pin: &Pin, rounds: &[Draws]) -> Result<()> {
        let options = SampleOptions::default();
        let mut sample = Sample::default();
        self.measure(path, rounds, |draws| pin.sample_into(&draws.query(), &options, &mut sample))
    }
}

impl fmt::Display for Timings {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.iter().try_for_each(|Timing { path, ms, speedup }| {
            writeln!(out, "  {path:<32}{ms:>10.3} ms{speedup:>8.2}×")
        })
    }
}

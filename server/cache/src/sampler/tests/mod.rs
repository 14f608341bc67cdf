//! The sampler against its definition. tests/python checks its draws with NumPy and scipy.

mod adaptive;
mod holding;
mod resuming;

use std::sync::Arc;

use motiondeck_shared::query::{Query, SampleOptions, Times};

use super::{Draw, Sampler, SamplerOptions, Weights, Windows};
use crate::tests::fixtures::{assert_matches_reference, dataset_with, skeleton};
use crate::{Cache, Dataset, PAGE_BYTES, Pin as Roster, Pins, Result};

const ROOMY: u64 = 1024;

fn cache(pages: u64) -> Pins {
    Pins::new(Arc::new(Cache::on_cpu(pages * PAGE_BYTES as u64).unwrap()))
}

/// Clips of these whole numbers of seconds.
fn lasting(seconds: &[usize]) -> Arc<Dataset> {
    let clips: Vec<_> = seconds.iter().map(|seconds| (0, seconds * 10 + 1)).collect();
    dataset_with(Default::default(), vec![skeleton(4, 0)], &clips, |mut motion, _| {
        motion.fps = 10.0;
        motion.looping = false;
        motion
    })
    .0
}

fn sampler(dataset: &Arc<Dataset>, envs: usize, options: &SamplerOptions) -> Sampler {
    Sampler::new(cache(ROOMY), dataset, envs, options, "test").unwrap()
}

fn adaptive() -> SamplerOptions {
    SamplerOptions { weights: Weights::Adaptive, ..SamplerOptions::default() }
}

fn every_env(sampler: &Sampler) -> Vec<u32> {
    (0..sampler.schedule.sizes.envs as u32).collect()
}

fn reset_all(sampler: &mut Sampler) -> Result<Vec<Draw>> {
    Ok(sampler.reset(&every_env(sampler), None, None)?.0)
}

/// Checks that row `n` plays `clips[n]`.
fn assert_plays(roster: &Roster, truth: &Dataset, clips: &[u32]) {
    let (envs, times): (Vec<u32>, Vec<f64>) = (0..clips.len() as u32).map(|n| (n, 0.55)).unzip();
    let query = Query::new(&envs, Times::Seconds(&times));
    let options = SampleOptions::default();
    let found = roster.sample(&query, &options).unwrap();
    assert_matches_reference(&found, truth, &Query::new(clips, Times::Seconds(&times)), &options);
}

fn clips_of(draws: &[Draw]) -> Vec<u32> {
    draws.iter().map(|draw| draw.clip).collect()
}

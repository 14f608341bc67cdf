//! The sampler against its definition. tests/python checks its draws with NumPy and scipy.

mod adaptive;
mod holding;
mod on_gpu;
mod resuming;

use std::sync::{Arc, Mutex};

use motiondeck_shared::query::{Query, SampleOptions, Times};
use motiondeck_shared::training::Outcome;

use super::{Draw, Reset, Sampler, SamplerDeck, SamplerOptions, Weights};
use crate::tests::fixtures::{assert_matches_reference, dataset_with, skeleton};
use crate::{Cache, Dataset, PAGE_BYTES, Pins, Result};

const ROOMY: u64 = 1024;

fn cache(pages: u64) -> Arc<Cache> {
    Arc::new(Cache::on_cpu(pages * PAGE_BYTES as u64).unwrap())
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

/// A dataset that never changes, and the outcomes that a viewer would have been told.
#[derive(Clone)]
struct FixedDeck(Arc<Dataset>, Arc<Mutex<Vec<Outcome>>>);

impl SamplerDeck for FixedDeck {
    fn dataset(&self) -> Arc<Dataset> {
        Arc::clone(&self.0)
    }

    fn record(&self, outcomes: Vec<Outcome>) {
        self.1.lock().unwrap().extend(outcomes);
    }
}

fn sampler_in(
    cache: Arc<Cache>,
    dataset: &Arc<Dataset>,
    envs: usize,
    options: &SamplerOptions,
) -> Result<Sampler> {
    let deck = FixedDeck(Arc::clone(dataset), Arc::default());
    Sampler::new(Box::new(deck), Pins::new(cache), envs, options)
}

fn sampler(dataset: &Arc<Dataset>, envs: usize, options: &SamplerOptions) -> Sampler {
    sampler_in(cache(ROOMY), dataset, envs, options).unwrap()
}

fn adaptive() -> SamplerOptions {
    SamplerOptions { weights: Weights::Adaptive, ..SamplerOptions::default() }
}

fn adaptive_with(edit: impl FnOnce(&mut SamplerOptions)) -> SamplerOptions {
    let mut options = adaptive();
    edit(&mut options);
    options
}

fn every_env(sampler: &Sampler) -> Vec<u32> {
    (0..sampler.num_envs as u32).collect()
}

fn reset_all(sampler: &Sampler) -> Result<Vec<Draw>> {
    sampler.reset(&every_env(sampler))
}

fn force(sampler: &Sampler, envs: &[u32], clips: &[u32]) -> Result<Vec<Draw>> {
    sampler.reset_to(envs, Some(clips), None)
}

/// Checks that environment `n` plays `clips[n]`.
fn assert_plays(sampler: &Sampler, truth: &Dataset, clips: &[u32]) {
    let envs = Vec::from_iter(0..clips.len() as u32);
    let times = vec![0.55; clips.len()];
    let options = SampleOptions::default();
    let found = sampler.sample(&Query::new(&envs, Times::Seconds(&times)), &options).unwrap();
    assert_matches_reference(&found, truth, &Query::new(clips, Times::Seconds(&times)), &options);
}

fn clips_of(draws: &[Draw]) -> Vec<u32> {
    draws.iter().map(|draw| draw.clip).collect()
}

//! The deck under test, as one process uses it: choosing what to read, and checking what comes back.
//!
//! The right answer is the scalar definition of `sample` on bytes fresh from the store, which have
//! passed their checksum. It involves no cache, no table and neither fast path.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytesize::ByteSize;
use fastrand::Rng;
use motiondeck_cache::{Cache, DeviceBatch};
use motiondeck_deck::ServedDeck;
use motiondeck_deck::device::{Readers, open_caches};
use motiondeck_shared::error::Result;
use motiondeck_shared::field::DEFAULT_FIELDS;
use motiondeck_shared::query::Rows;
use motiondeck_shared::sample::Outputs;

use super::config::Config;
use super::process::{eventually, figure, promise};
use crate::cli::workload::{Draws, all_clips, batches, tolerance};
use crate::{
    CacheStats, Dataset, Device, Field, Gpu, Pin, Query, Sample, SampleOptions, Sampler,
    SamplerOptions, Times,
};

const POSES_IN_A_CALL: usize = 512;
/// Few, since each is fetched from the store to check the call.
const CLIPS_IN_A_CALL: usize = 32;

pub struct Fixture {
    pub deck: ServedDeck,
    pub dataset: Arc<Dataset>,
    pub config: Config,
    pub random: Rng,
    gpu: Option<Gpu>,
    reported_evictions: u64,
}

impl Fixture {
    pub fn new(deck: ServedDeck, config: Config) -> Result<Self> {
        let gpu = match deck.device() {
            Device::Cuda(ordinal) => Some(Gpu::open(ordinal)?),
            _ => None,
        };
        let random = Rng::with_seed(config.seed);
        Ok(Self { dataset: deck.dataset(), deck, config, random, gpu, reported_evictions: 0 })
    }

    /// A fixture with a new cache. Only such a one can check the cache's accounts.
    pub fn with_cache(dataset: Arc<Dataset>, config: Config, readers: Readers) -> Result<Self> {
        let (mut caches, _) = open_caches(readers, &[config.device.parse()?], Some(config.budget))?;
        Self::new(ServedDeck::of_dataset(dataset, caches.remove(0))?, config)
    }

    pub fn cache(&self) -> &Cache {
        &self.deck.caches()[0]
    }

    /// Reports the cache's accounts, and checks them against the budget that was asked for.
    pub fn audit(&mut self) -> CacheStats {
        let accounts = self.cache().accounts();
        let peak_bytes = accounts.peak_allocated_bytes;
        figure("peak_bytes", peak_bytes);
        figure("evictions", accounts.evictions - self.reported_evictions);
        self.reported_evictions = accounts.evictions;
        let [peak, budget] = [peak_bytes, self.config.budget].map(ByteSize);
        promise(2, peak <= budget, format_args!("the cache took {peak} of a budget of {budget}"));
        accounts
    }

    /// Checks that nothing is held any more, and that a trim gives back all of the memory.
    pub fn check_empty(&mut self) -> Result<()> {
        let holders = || Vec::from_iter(self.cache().stats().1.into_iter().map(|it| it.owner));
        let are_gone = eventually(|| Ok(holders().is_empty()))?;
        promise(5, are_gone, format_args!("clips are still held by {:?}", holders()));
        self.deck.trim()?;
        let is_empty = eventually(|| Ok(self.cache().accounts().allocated_bytes == 0))?;
        let left = ByteSize(self.audit().allocated_bytes);
        promise(6, is_empty, format_args!("{left} stays taken with nothing held, after a trim"));
        Ok(())
    }

    pub fn any_clip(&mut self) -> u32 {
        self.random.u32(..self.dataset.id_bound())
    }

    /// Random clips that take at most this share of the budget, but at least one clip.
    pub fn pick(&mut self, share: f64) -> Vec<u32> {
        let mut clips = Vec::new();
        let mut bytes = 0;
        loop {
            let clip = self.any_clip();
            bytes += self.dataset[clip].resident_bytes();
            if bytes as f64 > share * self.config.budget as f64 && !clips.is_empty() {
                return clips;
            }
            clips.push(clip);
        }
    }

    /// Mostly a few clips, and now and then so many that others' pins leave them no room.
    pub fn pick_any(&mut self) -> Vec<u32> {
        let share = 0.9 * self.random.f64().powi(24);
        self.pick(share)
    }

    /// Every clip, in batches that take at most this share of the budget.
    pub fn batches(&self, share: f64) -> Vec<Vec<u32>> {
        let bytes = (share * self.config.budget as f64) as u64;
        batches(&self.dataset, &all_clips(&self.dataset), bytes)
    }

    /// A sampler whose environments have been reset.
    pub fn sampler(&self, envs: u32, seed: u64) -> Result<Sampler> {
        let mut options = SamplerOptions::default();
        options.seed = seed;
        let sampler = self.deck.sampler(envs as usize, &options)?;
        sampler.reset(&Vec::from_iter(0..envs))?;
        Ok(sampler)
    }

    /// One call's clips and times.
    pub fn draw(&mut self, among: &[u32]) -> Draws {
        let clips = self.random.choose_multiple(among.iter().copied(), CLIPS_IN_A_CALL);
        Draws::new(&self.dataset, &clips, POSES_IN_A_CALL, 0.0, self.random.u64(..))
    }

    /// Checks a sample from a pin into host memory.
    pub fn read(&mut self, pin: &Pin) -> Result<()> {
        let draws = self.draw(&pin.clips());
        self.check(&draws.query(), &pin.sample(&draws.query(), &SampleOptions::default())?)
    }

    /// Checks a sample from some of a sampler's environments, which have all been reset.
    pub fn read_sampler(&mut self, sampler: &Sampler) -> Result<()> {
        let playing = sampler.clips();
        let envs = self.random.choose_multiple(0..playing.len() as u32, CLIPS_IN_A_CALL);
        let rows = envs.repeat(POSES_IN_A_CALL / CLIPS_IN_A_CALL);
        let clips = Vec::from_iter(rows.iter().filter_map(|&env| playing[env as usize]));
        let time = |&clip| self.dataset[clip].duration() * self.random.f64();
        let times = Vec::from_iter(clips.iter().map(time));
        let times = Times::Seconds(&times);
        let found = sampler.sample(&Query::new(&rows, times), &SampleOptions::default())?;
        self.check(&Query::new(&clips, times), &found)
    }

    /// Samples from a pin, releases it and pins the `next` clips, and only then checks the answer. On
    /// a GPU the sample is still on its stream, so only the fence keeps its pages from being reused.
    pub fn replace(&mut self, pin: Pin, next: &[u32]) -> Result<Pin> {
        let Some(gpu) = self.gpu.clone() else {
            self.read(&pin)?;
            drop(pin);
            return self.deck.pin(next);
        };
        let draws = self.draw(&pin.clips());
        let batch = DeviceBatch::new(&gpu, &self.dataset, &draws.query(), &Default::default())?;
        batch.launch(&pin)?;
        drop(pin);
        let next = self.deck.pin(next);
        self.check(&draws.query(), &batch.download()?)?;
        next
    }

    pub fn check(&self, query: &Query, found: &Sample) -> Result<()> {
        self.check_fields(query, DEFAULT_FIELDS, |it| found.get(it).unwrap_or_default().into())
    }

    /// Checks and counts the poses of one call. `found` gives all rows of one of the `fields`.
    pub fn check_fields(
        &self,
        query: &Query,
        fields: &[Field],
        found: impl Fn(Field) -> Vec<f32>,
    ) -> Result<()> {
        let rows = Rows::new(query)?;
        let plan = self.dataset.plan(query.clips, &SampleOptions::default())?;
        let mut expected = Sample::default();
        self.dataset.read_through(&plan, &rows, &mut Outputs::of(&mut expected, &plan, &rows))?;

        // Each wrong row, with its first wrong field.
        let mut wrong = BTreeMap::new();
        for &field in fields {
            let found = found(field);
            let expected = expected.get(field).unwrap_or_default();
            let limit = tolerance(field.name(), expected);
            let is_right = |at: usize| {
                found.len() == expected.len() && (found[at] - expected[at]).abs() <= limit
            };
            for at in (0..expected.len()).filter(|&at| !is_right(at)) {
                wrong.entry(at / plan.width(field)).or_insert(field.name());
            }
        }
        figure("reads", rows.count() as u64);
        if let Some((&row, field)) = wrong.first_key_value() {
            figure("wrong_poses", wrong.len() as u64);
            let clip = &self.dataset[rows.clip(row)].name;
            let time = rows.time(row);
            promise(4, false, format_args!("`{field}` of `{clip}` at {time} is not the source's"));
        }
        Ok(())
    }
}

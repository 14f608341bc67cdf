//! Choosing what to read, and checking every pose that comes back.
//!
//! The right answer is the scalar definition of `sample` on bytes fresh from the store, which have
//! passed their checksum. It involves no cache, no table and neither fast path.

use std::sync::Arc;

use fastrand::Rng;
use motiondeck_cache::cuda::Gpu;
use motiondeck_cache::{Dataset, DeviceBatch};
use motiondeck_deck::{Deck, Pin, Sampler};
use motiondeck_shared::device::Device;
use motiondeck_shared::error::Result;
use motiondeck_shared::field::{DEFAULT_FIELDS, Field};
use motiondeck_shared::query::{Query, Rows, SampleOptions, Times};
use motiondeck_shared::sample::{Outputs, Sample};

use super::event::{Event, promise};
use crate::cli::doctor;
use crate::cli::workload::Draws;

/// In one call.
const POSES: usize = 512;
/// Each is fetched from the store to check that call.
const CLIPS_IN_A_CALL: usize = 32;

pub struct Examiner {
    pub dataset: Arc<Dataset>,
    pub random: Rng,
    budget: u64,
    gpu: Option<Gpu>,
}

impl Examiner {
    /// `budget` is that of the cache under test.
    pub fn new(deck: &Deck, budget: u64, seed: u64) -> Result<Self> {
        let gpu = match deck.pins().backend().device() {
            Device::Cuda(ordinal) => Some(Gpu::open(ordinal)?),
            _ => None,
        };
        Ok(Self { dataset: deck.dataset(), random: Rng::with_seed(seed), budget, gpu })
    }

    pub fn any_clip(&mut self) -> u32 {
        self.random.u32(..self.dataset.id_bound())
    }

    /// Random clips that take at most this share of the budget, or else one.
    pub fn pick(&mut self, share: f64) -> Vec<u32> {
        let mut clips = Vec::new();
        let mut bytes = 0;
        loop {
            let clip = self.any_clip();
            bytes += self.dataset[clip].resident_bytes();
            if bytes as f64 > share * self.budget as f64 && !clips.is_empty() {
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
        let mut batches = Vec::<Vec<u32>>::new();
        let mut room = 0.0;
        for clip in self.dataset.live_ids() {
            let bytes = self.dataset[clip].resident_bytes() as f64;
            if bytes > room {
                batches.push(Vec::new());
                room = share * self.budget as f64;
            }
            batches.last_mut().expect("the first clip made one").push(clip);
            room -= bytes;
        }
        batches
    }

    /// One call's clips and times.
    pub fn draw(&mut self, among: &[u32]) -> Draws {
        let clips = self.random.choose_multiple(among.iter().copied(), CLIPS_IN_A_CALL);
        Draws::new(&self.dataset, &clips, POSES, 0.0, self.random.u64(..))
    }

    /// Samples from a pin into host memory.
    pub fn read(&mut self, pin: &Pin) -> Result<()> {
        let draws = self.draw(&pin.clips());
        self.check(&draws.query(), &pin.sample(&draws.query(), &SampleOptions::default())?)
    }

    /// Samples from some environments, which have all been reset.
    pub fn read_sampler(&mut self, sampler: &Sampler) -> Result<()> {
        let playing = sampler.clips();
        let envs = self.random.choose_multiple(0..playing.len() as u32, CLIPS_IN_A_CALL);
        let rows = envs.repeat(POSES / CLIPS_IN_A_CALL);
        let clips = Vec::from_iter(rows.iter().filter_map(|&env| playing[env as usize]));
        let time = |&clip| self.dataset[clip].duration() * self.random.f64();
        let times = Vec::from_iter(clips.iter().map(time));
        let times = Times::Seconds(&times);
        let found = sampler.sample(&Query::new(&rows, times), &SampleOptions::default())?;
        self.check(&Query::new(&clips, times), &found)
    }

    /// Samples from a pin, releases it, and only looks at the answer after `meanwhile`. On a GPU
    /// the sample is still on its stream then, so only the fence keeps its pages from reuse.
    pub fn read_and_release<T>(
        &mut self,
        pin: Pin,
        meanwhile: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let Some(gpu) = self.gpu.clone() else {
            self.read(&pin)?;
            drop(pin);
            return meanwhile();
        };
        let draws = self.draw(&pin.clips());
        let dataset = pin.dataset()?;
        let batch = DeviceBatch::new(&gpu, &dataset, &draws.query(), &SampleOptions::default())?;
        batch.launch(&pin)?;
        drop(pin);
        let done = meanwhile()?;
        self.check(&draws.query(), &batch.download()?)?;
        Ok(done)
    }

    pub fn check(&self, query: &Query, found: &Sample) -> Result<()> {
        self.check_fields(query, DEFAULT_FIELDS, |field| {
            found.get(field).unwrap_or_default().into()
        })
    }

    /// `found` gives all rows of one of the fields.
    pub fn check_fields(
        &self,
        query: &Query,
        fields: &[Field],
        found: impl Fn(Field) -> Vec<f32>,
    ) -> Result<()> {
        let rows = Rows::new(query)?;
        let mut right = Sample::default();
        let plan = self.dataset.plan(query.clips, &SampleOptions::default())?;
        self.dataset.read_through(&plan, &rows, &mut Outputs::of(&mut right, &plan, &rows))?;

        let mut wrong_fields = vec![None; rows.count()];
        for &field in fields {
            let found = found(field);
            let right = right.get(field).unwrap_or_default();
            let width = plan.width(field);
            let limit = doctor::limit(Some(field), right);
            let is_near = |(found, right): (&f32, &f32)| (found - right).abs() <= limit;
            for (row, wrong_field) in wrong_fields.iter_mut().enumerate() {
                let span = row * width..(row + 1) * width;
                let is_whole = found.len() == right.len();
                if !(is_whole && found[span.clone()].iter().zip(&right[span]).all(is_near)) {
                    wrong_field.get_or_insert(field);
                }
            }
        }
        let mut wrong = (0..).zip(wrong_fields).filter_map(|(row, field)| Some((row, field?)));
        Event::Read { poses: rows.count() as u64, wrong: wrong.clone().count() as u64 }.send();
        if let Some((row, field)) = wrong.next() {
            let row = rows.get(row);
            let field = field.name();
            let clip = &self.dataset[row.clip].name;
            let time = row.time;
            promise(4, false, format_args!("`{field}` of `{clip}` at {time} is not the source's"));
        }
        Ok(())
    }
}

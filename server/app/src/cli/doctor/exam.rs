//! The checks that `doctor` runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use motiondeck_cache::cuda::Gpu;
use motiondeck_cache::{Cache, Dataset, DeviceBatch, Pin};
use motiondeck_shared::clip::Layout;
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::field::{ALL_FIELDS, Field, field_named};
use motiondeck_shared::query::{Looping, QuatOrder, Query, SampleOptions, VelAt};
use motiondeck_shared::sample::Sample;
use serde::Serialize;

use super::specimen;
use crate::cli::bench::{Timing, time_cpu, time_gpu};
use crate::cli::workload;
use crate::cli::workload::{Draws, QUERIES, all_clips, ample_budget};

/// Of the sources' clips. They are repeated to several times the budget under test.
const MOST_SOURCE_BYTES: u64 = 4 << 20;
const EVICTION_ROUNDS: u64 = 60;
const FEW_ROWS: usize = 64;
const MANY_ROWS: usize = 16_384;
const TIMING_ROUNDS: u64 = 5;

#[derive(Serialize)]
pub struct Check {
    pub name: &'static str,
    pub ok: bool,
    pub detail: String,
}

#[derive(Serialize)]
pub struct Difference {
    pub largest: f32,
    pub limit: f32,
}

pub struct Exam<'a> {
    gpu: &'a Gpu,
    /// Four times `small_budget`.
    dataset: Arc<Dataset>,
    small_budget: u64,
    /// Every clip, on the CPU.
    truth: Pin,
    pub errors: BTreeMap<&'static str, Difference>,
}

impl<'a> Exam<'a> {
    pub fn new(gpu: &'a Gpu, source: &Dataset) -> Result<Self> {
        let clips = workload::clips_of_one_skeleton(source, MOST_SOURCE_BYTES);
        let largest = clips.iter().map(|&id| source[id].resident_bytes()).max().unwrap_or(0);
        let small_budget = (4 * gpu.granularity()?).max(8 * largest);
        let dataset = workload::repeat_to_size(source, &clips, 4 * small_budget)?;
        let every = all_clips(&dataset);
        let truth =
            Cache::on_cpu(ample_budget(&dataset, &every))?.pin(&dataset, &every, "doctor")?;
        Ok(Self { gpu, dataset, small_budget, truth, errors: BTreeMap::new() })
    }

    pub fn checks(&mut self) -> Vec<Check> {
        vec![
            self.check("sample to the host", Self::sample_to_host),
            self.check("sample on a caller's stream", Self::sample_on_stream),
            self.check("every kind of joint, layout and channel", Self::sample_specimens),
            self.check("eviction and trim under pins", Self::evict_under_pins),
        ]
    }

    fn check(&mut self, name: &'static str, run: fn(&mut Self) -> Result<String>) -> Check {
        let outcome = run(self);
        Check {
            name,
            ok: outcome.is_ok(),
            detail: outcome.unwrap_or_else(|error| error.to_string()),
        }
    }

    fn sample_to_host(&mut self) -> Result<String> {
        self.with_each_option(|_, pin, query, options| sample(pin, query, options))
    }

    fn sample_on_stream(&mut self) -> Result<String> {
        self.with_each_option(|exam, pin, query, options| {
            let batch = DeviceBatch::new(exam.gpu, &exam.dataset, query, options)?;
            batch.launch(pin)?;
            batch.download()
        })
    }

    fn sample_specimens(&mut self) -> Result<String> {
        for layout in Layout::ALL {
            let mut exam = Self::new(self.gpu, &specimen::dataset(layout)?)?;
            exam.errors = std::mem::take(&mut self.errors);
            let outcome = exam.sample_on_stream();
            self.errors = exam.errors;
            outcome?;
        }
        Ok(format!("{} queries agree", 4 * QUERIES))
    }

    /// Compares one way of sampling with the CPU: plainly, and with every option set.
    fn with_each_option(
        &mut self,
        on_gpu: impl Fn(&Self, &Pin, &Query, &SampleOptions) -> Result<Sample>,
    ) -> Result<String> {
        let every = all_clips(&self.dataset);
        let cache = Cache::on_gpu(self.gpu, ample_budget(&self.dataset, &every))?;
        let pin = cache.pin(&self.dataset, &every, "doctor")?;
        let draws = Draws::new(&self.dataset, &every, QUERIES, 0.25, 0);
        let plain = SampleOptions::default();
        self.compare(&on_gpu(self, &pin, &draws.query(), &plain)?, &draws.query(), &plain)?;

        let yaw: Vec<f32> = (0..QUERIES).map(|row| (row % 200) as f32 * 0.1 - 10.0).collect();
        let offset: Vec<_> = yaw.iter().map(|yaw| [yaw.sin(), yaw.cos(), 0.5]).collect();
        let mut query = draws.query();
        query.yaw = Some(&yaw);
        query.offset = Some(&offset);
        let options = self.every_option();
        self.compare(&on_gpu(self, &pin, &query, &options)?, &query, &options)?;
        Ok(format!("{} queries agree", 2 * QUERIES))
    }

    fn every_option(&self) -> SampleOptions {
        let skeleton = &self.dataset.skeletons()[self.dataset[0].skeleton as usize];
        let reversed = |mut names: Vec<String>| {
            names.reverse();
            Some(names)
        };
        let mut options = SampleOptions::default();
        options.fields = Some(ALL_FIELDS.to_vec());
        let in_every_clip = |spec: &&_| {
            all_clips(&self.dataset).iter().all(|&id| self.dataset.form(id).channels.contains(spec))
        };
        let channels = self.dataset.form(0).channels.iter().filter(in_every_clip);
        options.channels = channels.map(|spec| spec.name.clone()).collect();
        options.bodies = reversed(skeleton.body_names().map(Into::into).collect());
        options.dofs = reversed(skeleton.dof_names().map(Into::into).collect());
        options.quat = QuatOrder::Wxyz;
        options.looping = Looping::Always;
        if skeleton.bodies().iter().all(|body| body.com.is_some()) {
            options.vel_at = VelAt::Com;
        }
        options
    }

    /// One pin stays while others come and go. Each of those is dropped with a launch still queued,
    /// and the next needs its pages.
    fn evict_under_pins(&mut self) -> Result<String> {
        let dataset = Arc::clone(&self.dataset);
        let options = SampleOptions::default();
        let cache = Cache::on_gpu(self.gpu, self.small_budget)?;
        let held_clips = self.random_clips(self.small_budget / 4, 0);
        let held = cache.pin(&dataset, &held_clips, "doctor")?;
        let mut rows = FEW_ROWS;
        let mut busy_releases = 0;
        for round in 1..=EVICTION_ROUNDS {
            let clips = self.random_clips(self.small_budget / 2, 2 * round);
            let draws = Draws::new(&dataset, &clips, rows, 0.0, round);
            let batch = DeviceBatch::new(self.gpu, &dataset, &draws.query(), &options)?;
            let pin = cache.pin(&dataset, &clips, "doctor")?;
            (0..rows / FEW_ROWS).try_for_each(|_| batch.launch(&pin))?;
            drop(pin);
            // A fast GPU is done by now, which would prove nothing, so it gets more to do.
            let (_, holders) = cache.stats();
            busy_releases += usize::from(holders.len() > 1);
            if holders.len() == 1 {
                rows = MANY_ROWS.min(4 * rows);
            }
            cache.pin(
                &dataset,
                &self.random_clips(self.small_budget / 2, 2 * round + 1),
                "doctor",
            )?;
            if round % 4 == 0 {
                cache.trim()?;
            }
            self.compare(&batch.download()?, &draws.query(), &options)?;
            let draws = Draws::new(&dataset, &held_clips, FEW_ROWS, 0.0, round);
            self.compare(&sample(&held, &draws.query(), &options)?, &draws.query(), &options)?;
        }
        drop(held);
        cache.trim()?;

        let stats = cache.accounts();
        let evictions = stats.evictions;
        let left = stats.allocated_bytes;
        let summary = format!(
            "{evictions} evictions, {busy_releases} releases with the stream still busy, {left} \
             bytes left after the last trim"
        );
        if evictions == 0 || left > 0 { Err(Error::device(summary)) } else { Ok(summary) }
    }

    /// Clips that together take at most `bytes`.
    fn random_clips(&self, mut bytes: u64, seed: u64) -> Vec<u32> {
        let mut clips = all_clips(&self.dataset);
        fastrand::Rng::with_seed(seed).shuffle(&mut clips);
        clips.retain(|&id| {
            let left = bytes.checked_sub(self.dataset[id].resident_bytes());
            bytes = left.unwrap_or(bytes);
            left.is_some()
        });
        clips
    }

    pub fn timings(&self) -> Result<Vec<Timing>> {
        let every = all_clips(&self.dataset);
        let draws = |seed| Draws::new(&self.dataset, &every, QUERIES, 0.0, seed);
        let rounds: Vec<_> = (0..=TIMING_ROUNDS).map(draws).collect();
        let times =
            [time_cpu(&self.dataset, &rounds)?, time_gpu(self.gpu, &self.dataset, &rounds)?];
        Ok(Timing::against_first(times.concat()))
    }

    /// Records how far the GPU's answer is from the CPU's, and fails if that is too far.
    fn compare(&mut self, found: &Sample, query: &Query, options: &SampleOptions) -> Result<()> {
        let expected = sample(&self.truth, query, options)?;
        if ALL_FIELDS.iter().any(|&field| found.shape(field) != expected.shape(field)) {
            return Err(Error::device("the answer's shape differs from the CPU's"));
        }
        let mut failure = None;
        let fields =
            expected.fields().map(|field| (field.name(), found.get(field), expected.get(field)));
        let channels = expected
            .channels()
            .map(|name| ("channels", found.channel(name), expected.channel(name)));
        for (name, found, expected) in fields.chain(channels) {
            let found = found.unwrap_or_default();
            let expected = expected.unwrap_or_default();
            let pairs = found.iter().zip(expected);
            // `total_cmp` ranks NaN above every number, where `max` would drop it.
            let largest = pairs.map(|(a, b)| (a - b).abs()).max_by(f32::total_cmp).unwrap_or(0.0);
            let limit = limit(field_named(name), expected);
            let worst = self.errors.entry(name).or_insert(Difference { largest, limit });
            worst.largest = std::cmp::max_by(worst.largest, largest, f32::total_cmp);
            worst.limit = worst.limit.max(limit);
            if largest.total_cmp(&limit).is_gt() {
                failure.get_or_insert(format!("{name} differs from the CPU by {largest:.1e}"));
            }
        }
        failure.map_or(Ok(()), |failure| Err(Error::device(failure)))
    }
}

fn sample(pin: &Pin, query: &Query, options: &SampleOptions) -> Result<Sample> {
    let mut sample = Sample::default();
    pin.sample_into(query, options, &mut sample)?;
    Ok(sample)
}

/// Half of the accuracy that `sample` promises. Both paths read the same bytes, so they differ by
/// rounding alone. A quaternion's parts move by half of its angle.
pub fn limit(field: Option<Field>, values: &[f32]) -> f32 {
    let limit = match field {
        Some(Field::RootVel | Field::BodyVel) => 2.5e-3,
        Some(Field::RootAngVel | Field::BodyAngVel | Field::DofVel) => 5e-3,
        Some(Field::DofPos) => 1e-4,
        _ => 5e-5,
    };
    // Far from the origin, float32's own steps are larger than that.
    values.iter().map(|value| 8.0 * f32::EPSILON * value.abs()).fold(limit, f32::max)
}

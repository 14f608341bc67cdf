//! `motiondeck bench`: each sampling path beside the scalar reference, and the cost of a frame.

use std::fmt;
use std::process::ExitCode;
use std::sync::Arc;

use bytesize::ByteSize;
use glam::{Quat, Vec3};
use motiondeck_cache::cuda::Gpu;
use motiondeck_cache::{Cache, Dataset, DeviceBatch, instruction_set, threads, with_threads};
use motiondeck_deck::device;
use motiondeck_shared::clip::Form;
use motiondeck_shared::device::Device;
use motiondeck_shared::error::Result;
use motiondeck_shared::motion::Motion;
use motiondeck_shared::query::{Rows, SampleOptions};
use motiondeck_shared::reference::Reference;
use motiondeck_shared::sample::{Outputs, Sample};
use serde::Serialize;

use super::sources::Sources;
use super::workload::{self, Draws, QUERIES, all_clips, ample_budget, median_ms};
use super::{log, print_report};

/// Several times any processor's cache, as a real training set is.
const WORKING_SET_BYTES: u64 = 256 << 20;
/// Each round has queries of its own, so that none finds its frames in the processor's cache.
const ROUNDS: usize = 101;
const GPU_ROUNDS: usize = 11;
/// The mean length of a clip in the largest public G1 dataset, at 50 fps.
const TYPICAL_FRAMES: usize = 366;
const TYPICAL_CLIPS: usize = 100;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    sources: Sources,
    /// The GPU to time beside the CPU: auto, cuda:N, or cpu for none
    #[arg(long, default_value = "auto")]
    device: Device,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    queries: usize,
    bodies: usize,
    dofs: usize,
    /// The sources' clips, repeated to this size.
    working_set_bytes: u64,
    instruction_set: &'static str,
    gpu: Option<String>,
    timings: Vec<Timing>,
    bytes_per_frame: BytesPerFrame,
}

#[derive(Serialize)]
pub struct Timing {
    pub path: String,
    pub ms: f64,
    /// Against the first timing.
    pub speedup: f64,
}

/// In pages and tables.
#[derive(Serialize)]
struct BytesPerFrame {
    dataset: f64,
    clips_of_366_frames: f64,
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let (gpu, fallback) = device::choose(arguments.device, Ok)?;
    let dataset = Arc::new(arguments.sources.import()?.dataset);
    fallback.iter().for_each(|why| log("warning", why));

    let clips = workload::clips_of_one_skeleton(&dataset, WORKING_SET_BYTES);
    let large = workload::repeat_to_size(&dataset, &clips, WORKING_SET_BYTES)?;
    let every = all_clips(&large);
    let rounds: Vec<_> =
        (0..=ROUNDS as u64).map(|seed| Draws::new(&large, &every, QUERIES, 0.0, seed)).collect();

    let mut times =
        vec![("scalar reference, 1 thread".to_owned(), time_reference(&large, &rounds)?)];
    times.extend(time_cpu(&large, &rounds)?);
    if let Some(gpu) = &gpu {
        times.extend(time_gpu(gpu, &large, &rounds[..=GPU_ROUNDS])?);
    }

    let skeleton = dataset.form(0).skeleton;
    let typical = Arc::new(typical_clips(dataset.form(0))?);
    let report = Report {
        queries: QUERIES,
        bodies: skeleton.bodies().len(),
        dofs: skeleton.dof_count(),
        working_set_bytes: workload::resident_bytes(&large, &every),
        instruction_set: instruction_set()?,
        gpu: gpu.as_ref().map(Gpu::description).transpose()?,
        timings: Timing::against_first(times),
        bytes_per_frame: BytesPerFrame {
            dataset: bytes_per_frame(&dataset, &clips)?,
            clips_of_366_frames: bytes_per_frame(&typical, &all_clips(&typical))?,
        },
    };
    print_report(&report, arguments.json)?;
    Ok(ExitCode::SUCCESS)
}

/// The reference reads clips that lie whole in host memory, and reuses its outputs too.
fn time_reference(dataset: &Dataset, rounds: &[Draws]) -> Result<f64> {
    let mut encoded: Vec<_> =
        dataset.clips().iter().map(|clip| vec![0; clip.bytes as usize]).collect();
    let clips = (0..).zip(&mut encoded).map(|(id, bytes)| dataset.read(id, bytes));
    let clips = clips.collect::<Result<Vec<_>, _>>()?;
    let mut sample = Sample::default();
    median_ms(rounds.len() - 1, |round| {
        let query = rounds[round].query();
        let rows = Rows::new(&query)?;
        let plan = dataset.plan(query.clips, &SampleOptions::default())?;
        let mut reference = Reference::new(&plan, &rows);
        let mut out = Outputs::of(&mut sample, &plan, &rows);
        for (row, &id) in query.clips.iter().enumerate() {
            reference.sample(row, &clips[id as usize], &mut out);
        }
        Ok(())
    })
}

/// On one thread, and on all if there are more.
pub fn time_cpu(dataset: &Arc<Dataset>, rounds: &[Draws]) -> Result<Vec<(String, f64)>> {
    let clips = all_clips(dataset);
    let pin = Cache::on_cpu(ample_budget(dataset, &clips))?.pin(dataset, &clips, "bench")?;
    let mut counts = vec![1, threads()?];
    counts.dedup();
    let time = |threads| {
        let plural = if threads == 1 { "" } else { "s" };
        Ok((
            format!("cpu, {threads} thread{plural}"),
            with_threads(threads, || time_to_host(&pin, rounds))?,
        ))
    };
    counts.into_iter().map(time).collect()
}

/// With the arrays on the device, as a trainer has them, and with the answer sent to the host.
pub fn time_gpu(gpu: &Gpu, dataset: &Arc<Dataset>, rounds: &[Draws]) -> Result<Vec<(String, f64)>> {
    let clips = all_clips(dataset);
    let pin = Cache::on_gpu(gpu, ample_budget(dataset, &clips))?.pin(dataset, &clips, "bench")?;
    let upload =
        |draws| DeviceBatch::new(gpu, dataset, &Draws::query(draws), &SampleOptions::default());
    let batches = rounds.iter().map(upload).collect::<Result<Vec<_>, _>>()?;
    let on_device = median_ms(rounds.len() - 1, |round| {
        batches[round].launch(&pin)?;
        batches[round].wait()
    })?;
    let to_host = time_to_host(&pin, rounds)?;
    Ok(vec![
        (format!("{gpu}, arrays on the device"), on_device),
        (format!("{gpu}, arrays on the host"), to_host),
    ])
}

fn time_to_host(pin: &motiondeck_cache::Pin, rounds: &[Draws]) -> Result<f64> {
    let options = SampleOptions::default();
    let mut sample = Sample::default();
    median_ms(rounds.len() - 1, |round| {
        pin.sample_into(&rounds[round].query(), &options, &mut sample)
    })
}

/// What the cache's own accounts say that one pin of the clips holds.
fn bytes_per_frame(dataset: &Arc<Dataset>, clips: &[u32]) -> Result<f64> {
    let cache = Cache::on_cpu(ample_budget(dataset, clips))?;
    let _pin = cache.pin(dataset, clips, "bench")?;
    let frames: f64 = clips.iter().map(|&id| f64::from(dataset[id].frames)).sum();
    Ok(cache.accounts().held_bytes as f64 / frames)
}

/// A clip's size follows from its length alone, so these stand still.
fn typical_clips(Form { skeleton, layout, .. }: Form) -> Result<Dataset> {
    let motion = Motion {
        fps: 50.0,
        root_pos: vec![Vec3::ZERO; TYPICAL_FRAMES],
        root_rot: vec![Quat::IDENTITY; TYPICAL_FRAMES],
        dof_pos: vec![0.0; TYPICAL_FRAMES * skeleton.dof_count()],
        ..Motion::default()
    };
    let clips = (0..TYPICAL_CLIPS).map(|number| (number.to_string(), &motion));
    Dataset::in_memory(skeleton, layout, clips)
}

impl Timing {
    pub fn against_first(times: Vec<(String, f64)>) -> Vec<Self> {
        let baseline = times[0].1;
        times.into_iter().map(|(path, ms)| Self { path, ms, speedup: baseline / ms }).collect()
    }
}

impl fmt::Display for Timing {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "  {:<32}{:>10.3} ms{:>8.2}×", self.path, self.ms, self.speedup)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { queries, bodies, dofs, instruction_set, .. } = self;
        writeln!(out, "cpu: {instruction_set}")?;
        if let Some(gpu) = &self.gpu {
            writeln!(out, "gpu: {gpu}")?;
        }
        let size = ByteSize(self.working_set_bytes);
        writeln!(
            out,
            "\n{queries} random queries of all fields; {bodies} bodies, {dofs} dofs, {size} of clips"
        )?;
        self.timings.iter().try_for_each(|timing| writeln!(out, "{timing}"))?;
        let BytesPerFrame { dataset, clips_of_366_frames } = self.bytes_per_frame;
        writeln!(out, "\nbytes a frame, in pages and tables")?;
        writeln!(out, "  {:<32}{dataset:>10.1}", "these clips")?;
        writeln!(out, "  {:<32}{clips_of_366_frames:>10.1}", "clips of 366 frames")
    }
}

//! `motiondeck bench`: each sampling path beside the scalar reference, and the cost of a frame.

use std::fmt;
use std::sync::Arc;

use bytesize::ByteSize;
use glam::{Quat, Vec3};
use motiondeck_cache::instruction_set;
use motiondeck_deck::device;
use motiondeck_shared::clip::Form;
use motiondeck_shared::error::Result;
use motiondeck_shared::query::Rows;
use motiondeck_shared::reference::Reference;
use motiondeck_shared::sample::Outputs;
use serde::Serialize;

use super::sources::Sources;
use super::workload::{self, Draws, QUERIES, Timings};
use super::{log, print_report};
use crate::{Dataset, Device, Gpu, Motion, Sample, SampleOptions};

/// Several times any processor's cache, as a real training set is.
const WORKING_SET_BYTES: u64 = 256 << 20;
const ROUNDS: u64 = 101;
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
}

#[derive(Serialize)]
struct Report {
    queries: usize,
    bodies: usize,
    dofs: usize,
    /// The size that the sources' clips were repeated to.
    working_set_bytes: u64,
    instruction_set: &'static str,
    gpu: Option<String>,
    timings: Timings,
    bytes_per_frame: BytesPerFrame,
}

#[derive(Serialize)]
struct BytesPerFrame {
    dataset: f64,
    clips_of_366_frames: f64,
}

pub fn run(arguments: Arguments, json: bool) -> Result<()> {
    let (gpu, fallback) = device::choose(arguments.device, Ok)?;
    let source = arguments.sources.import()?.dataset;
    fallback.iter().for_each(|why| log("warning", why));
    let clips = workload::clips_of_one_skeleton(&source);
    let clips = workload::truncate_to_size(&source, clips, WORKING_SET_BYTES);
    let dataset = workload::repeat_to_size(&source, &clips, WORKING_SET_BYTES)?;

    let rounds = Draws::rounds(&dataset, ROUNDS);
    let timings = time_reference(&dataset, &rounds)?.with_paths(&dataset, gpu.as_ref(), &rounds)?;

    let form = dataset.form(0);
    let report = Report {
        queries: QUERIES,
        bodies: form.skeleton.bodies().len(),
        dofs: form.skeleton.dof_count(),
        working_set_bytes: workload::resident_bytes(&dataset, &workload::all_clips(&dataset)),
        instruction_set: instruction_set()?,
        gpu: gpu.as_ref().map(Gpu::description).transpose()?,
        timings,
        bytes_per_frame: BytesPerFrame {
            dataset: bytes_per_frame(source.repeated(&clips, 1)?)?,
            clips_of_366_frames: bytes_per_frame(typical_clips(form)?)?,
        },
    };
    print_report(&report, json)
}

/// The reference reads clips that lie whole in host memory, and reuses its outputs as the others do.
fn time_reference(dataset: &Dataset, rounds: &[Draws]) -> Result<Timings> {
    let mut encoded = Vec::from_iter(dataset.clips().iter().map(|it| vec![0; it.bytes as usize]));
    let clips = (0..).zip(&mut encoded).map(|(id, bytes)| dataset.read(id, bytes));
    let clips = clips.collect::<Result<Vec<_>>>()?;
    let mut sample = Sample::default();
    let mut timings = Timings::default();
    timings.measure("scalar reference, 1 thread".into(), rounds, |draws| {
        let rows = Rows::new(&draws.query())?;
        let plan = dataset.plan(&draws.clips, &SampleOptions::default())?;
        let mut reference = Reference::new(&plan, &rows);
        let mut out = Outputs::of(&mut sample, &plan, &rows);
        for (row, &id) in draws.clips.iter().enumerate() {
            reference.sample(row, &clips[id as usize], &mut out);
        }
        Ok(())
    })?;
    Ok(timings)
}

/// What one pin of every clip holds, by the cache's own accounts, for each frame.
fn bytes_per_frame(dataset: Dataset) -> Result<f64> {
    let frames: f64 = dataset.clips().iter().map(|clip| f64::from(clip.frames)).sum();
    let (_pin, cache) = workload::pin_all(&Arc::new(dataset), None)?;
    Ok(cache.accounts().held_bytes as f64 / frames)
}

/// These clips stand still, since their size follows from their length. They record dof velocities,
/// which `compact` would otherwise leave out.
fn typical_clips(Form { skeleton, layout, .. }: Form) -> Result<Dataset> {
    let mut motion = Motion {
        fps: 50.0,
        root_pos: vec![Vec3::ZERO; TYPICAL_FRAMES],
        root_rot: vec![Quat::IDENTITY; TYPICAL_FRAMES],
        dof_pos: vec![0.0; TYPICAL_FRAMES * skeleton.dof_count()],
        ..Motion::default()
    };
    motion.recorded.dof_vel = vec![1.0; motion.dof_pos.len()];
    let clips = (0..TYPICAL_CLIPS).map(|number| (number.to_string(), &motion));
    Dataset::in_memory(skeleton, layout, clips)
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { queries, bodies, dofs, instruction_set, timings, .. } = self;
        writeln!(out, "cpu: {instruction_set}")?;
        self.gpu.iter().try_for_each(|gpu| writeln!(out, "gpu: {gpu}"))?;
        let size = ByteSize(self.working_set_bytes);
        let shape = format!("{bodies} bodies, {dofs} dofs, {size} of clips");
        writeln!(out, "\n{queries} random queries of all fields; {shape}\n{timings}")?;
        let BytesPerFrame { dataset, clips_of_366_frames } = self.bytes_per_frame;
        writeln!(out, "bytes a frame, in pages and tables")?;
        writeln!(out, "  {:<32}{dataset:>10.1}", "these clips")?;
        writeln!(out, "  {:<32}{clips_of_366_frames:>10.1}", "clips of 366 frames")
    }
}

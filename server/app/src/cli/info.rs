//! `motiondeck info`.

use std::fmt;
use std::process::ExitCode;

use bytesize::ByteSize;
use serde::Serialize;

use super::print_report;
use super::sources::Sources;
use crate::error::Result;
use crate::http::{DatasetSummary, SkeletonSummary};
use crate::import::Skipped;

#[derive(clap::Args)]
#[command(mut_arg("sources", |sources| sources.required(true)))]
pub struct Arguments {
    #[command(flatten)]
    sources: Sources,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    hash: String,
    frames: u64,
    clips: Vec<Clip>,
    skeletons: Vec<SkeletonSummary>,
    skipped: Vec<Skipped>,
}

#[derive(Serialize)]
struct Clip {
    id: usize,
    name: String,
    skeleton: u32,
    frames: u32,
    fps: f64,
    duration: f64,
    bytes: u64,
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let import = arguments.sources.import()?;
    let DatasetSummary { hash, frames, skipped, .. } =
        DatasetSummary::new(&import.dataset, &import.skipped);
    let clips = import.dataset.clips().iter().enumerate().map(|(id, clip)| Clip {
        id,
        name: clip.name.clone(),
        skeleton: clip.skeleton,
        frames: clip.frames,
        fps: clip.fps,
        duration: clip.duration(),
        bytes: clip.resident_bytes(),
    });
    let skeletons =
        import.dataset.skeletons().iter().enumerate().map(SkeletonSummary::new).collect();
    print_report(
        &Report { hash, frames, clips: clips.collect(), skeletons, skipped },
        arguments.json,
    )?;
    Ok(ExitCode::SUCCESS)
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "    id  skeleton    frames      fps   seconds       cached  name")?;
        for Clip { id, name, skeleton, frames, fps, duration, bytes } in &self.clips {
            let (fps, size) = ((fps * 1e3).round() / 1e3, ByteSize(*bytes));
            writeln!(
                out,
                "{id:>6}{skeleton:>10}{frames:>10}{fps:>9}{duration:>10.2}{size:>13}  {name}"
            )?;
        }
        writeln!(out)?;
        for SkeletonSummary { id, name, body_names, dof_names, .. } in &self.skeletons {
            writeln!(
                out,
                "skeleton {id}: {name}, {} bodies, {} dofs",
                body_names.len(),
                dof_names.len()
            )?;
        }
        for Skipped { path, reason } in &self.skipped {
            writeln!(out, "skipped {path}: {reason}")?;
        }
        let seconds: f64 = self.clips.iter().map(|clip| clip.duration).sum();
        let size = ByteSize(self.clips.iter().map(|clip| clip.bytes).sum());
        let (clips, Self { frames, hash, .. }) = (self.clips.len(), self);
        writeln!(
            out,
            "{clips} clips, {frames} frames, {seconds:.1} s, {size} when cached; hash {hash}"
        )
    }
}

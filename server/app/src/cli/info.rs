//! `motiondeck info`.

use std::fmt;

use bytesize::ByteSize;
use itertools::Itertools;
use motiondeck_cache::Dataset;
use motiondeck_import::{Import, Note, Skipped, hash_text};
use motiondeck_shared::channel::ChannelSpec;
use motiondeck_shared::clip::Layout;
use motiondeck_shared::error::{Message, Result};
use motiondeck_shared::report::SkeletonSummary;
use serde::Serialize;

use super::sources::Sources;
use super::{print_report, printable};

#[derive(clap::Args)]
#[command(mut_arg("sources", |sources| sources.required(true)))]
pub struct Arguments {
    #[command(flatten)]
    sources: Sources,
}

#[derive(Serialize)]
struct Report<'a> {
    hash: String,
    layout: Layout,
    frames: u64,
    clips: Vec<Clip<'a>>,
    skeletons: Vec<SkeletonInfo>,
    skipped: Vec<Skipped>,
    notes: Vec<Note>,
    #[serde(skip)]
    skip_listing: Vec<Message>,
}

#[derive(Serialize)]
struct Clip<'a> {
    id: u32,
    name: &'a str,
    skeleton: u32,
    frames: u32,
    fps: f64,
    duration: f64,
    bytes: u64,
    weight: f64,
    #[serde(rename = "loop")]
    looping: bool,
    format: &'a str,
    channels: &'a [ChannelSpec],
}

/// A skeleton and its visuals.
#[derive(Serialize)]
struct SkeletonInfo {
    #[serde(flatten)]
    summary: SkeletonSummary,
    shapes: usize,
    meshes: usize,
    missing_meshes: usize,
    triangles: usize,
}

pub fn run(arguments: Arguments, json: bool) -> Result<()> {
    let import = arguments.sources.resolve()?.import()?;
    let Import { dataset, report, .. } = &import;
    let skipped = report.skipped();
    let warnings = if json { report.warnings() } else { report.note_lines() };
    warnings.iter().for_each(|warning| log::warn!("{warning}"));
    if !json && !skipped.is_empty() {
        log::warn!("skipped {}; the report says what and why", skipped.len());
    }
    let clips = dataset.clips().iter().zip(import.formats()).zip(0..);
    let clips = clips.map(|((clip, format), id)| Clip {
        id,
        name: &clip.name,
        skeleton: clip.skeleton,
        frames: clip.frames,
        fps: clip.fps,
        duration: clip.duration(),
        bytes: clip.resident_bytes(),
        weight: clip.weight,
        looping: clip.looping,
        format,
        channels: dataset.form(id).channels,
    });
    let skeletons = (0..dataset.skeletons().len()).map(|id| SkeletonInfo::new(dataset, id));
    let report = Report {
        hash: hash_text(dataset),
        layout: dataset.layout(),
        frames: dataset.clips().iter().map(|clip| u64::from(clip.frames)).sum(),
        clips: clips.collect(),
        skeletons: skeletons.collect::<Result<_>>()?,
        skipped,
        notes: report.notes(),
        skip_listing: report.skip_listing(),
    };
    print_report(&report, json)
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let width = self.clips.iter().map(|clip| clip.format.len()).fold(6, usize::max);
        let heads = "    id  skeleton    frames      fps   seconds       cached    weight  loop";
        writeln!(out, "{heads}  {:width$}  name", "format")?;
        for clip in &self.clips {
            let Clip { id, name, skeleton, frames, duration, format, .. } = clip;
            let fps = rounded(clip.fps, 3);
            let size = ByteSize(clip.bytes);
            let weight = rounded(clip.weight, 6);
            let looping = if clip.looping { "yes" } else { "no" };
            write!(out, "{id:>6}{skeleton:>10}{frames:>10}{fps:>9}{duration:>10.2}{size:>13}")?;
            write!(out, " {weight:>9}{looping:>6}  {format:width$}  {}", printable(name))?;
            for ChannelSpec { name, shape, .. } in clip.channels {
                write!(out, "  +{}{shape:?}", printable(name))?;
            }
            writeln!(out)?;
        }
        writeln!(out)?;
        self.skeletons.iter().try_for_each(|skeleton| writeln!(out, "{skeleton}"))?;
        self.skip_listing.iter().try_for_each(|line| writeln!(out, "{line}"))?;
        let clips = counted(self.clips.len(), "clip", "clips");
        let frames = counted(self.frames as usize, "frame", "frames");
        let seconds: f64 = self.clips.iter().map(|clip| clip.duration).sum();
        let size = ByteSize(self.clips.iter().map(|clip| clip.bytes).sum());
        write!(out, "{clips}, {frames}, {seconds:.1} s, ")?;
        writeln!(out, "{size} when cached in the {} layout; hash {}", self.layout, self.hash)
    }
}

impl SkeletonInfo {
    fn new(dataset: &Dataset, id: usize) -> Result<Self> {
        let visuals = dataset.visuals(id as u32)?;
        Ok(Self {
            summary: SkeletonSummary::new(id, &dataset.skeletons()[id]),
            shapes: visuals.shapes.len(),
            meshes: visuals.meshes.len(),
            missing_meshes: visuals.meshes.iter().filter(|mesh| mesh.vertices.is_empty()).count(),
            triangles: visuals.meshes.iter().map(|mesh| mesh.triangles.len()).sum(),
        })
    }
}

impl fmt::Display for SkeletonInfo {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let SkeletonSummary { id, name, body_names, dof_kinds, .. } = &self.summary;
        let bodies = counted(body_names.len(), "body", "bodies");
        let dofs = counted(dof_kinds.len(), "dof", "dofs");
        write!(out, "skeleton {id}: {}, {bodies}, {dofs}", printable(name))?;
        let kinds = dof_kinds.iter().sorted().dedup_with_count();
        let kinds = kinds.map(|(dofs, kind)| format!("{dofs} {kind}")).join(", ");
        if !kinds.is_empty() {
            write!(out, " ({kinds})")?;
        }
        write!(out, ", {}", counted(self.shapes, "shape", "shapes"))?;
        if self.meshes > 0 {
            write!(out, ", {}", counted(self.meshes, "mesh", "meshes"))?;
        }
        if self.missing_meshes > 0 {
            write!(out, " ({} missing)", self.missing_meshes)?;
        }
        Ok(())
    }
}

fn counted(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

fn rounded(number: f64, decimals: i32) -> f64 {
    let scale = 10f64.powi(decimals);
    (number * scale).round() / scale
}

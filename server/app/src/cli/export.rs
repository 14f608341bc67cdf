//! `motiondeck export`.

use std::fmt;
use std::path::{Path, PathBuf};

use motiondeck_formats::write::{self, Format};
use motiondeck_import::Skipped;
use motiondeck_import::export::{ExportOptions, Exported, Target, export, interrupt};
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::options::JointOrder;
use motiondeck_shared::skeleton::MAX_BODIES;
use serde::Serialize;

use super::sources::{Sources, import};
use super::{log, print_report, signals};

#[derive(clap::Args)]
#[command(mut_arg("sources", |sources| sources.required(true)))]
pub struct Arguments {
    /// The format to write
    #[arg(long, ignore_case = true)]
    format: Format,
    /// A folder, which gets one file a clip, or one file with the format's extension
    #[arg(long, value_name = "PATH")]
    out: PathBuf,
    /// Replace files that exist. Sources are never replaced
    #[arg(long)]
    force: bool,
    /// The order to write [default: isaac for beyondmimic, and mjcf for amp and csv]
    #[arg(long, value_name = "ORDER", ignore_case = true)]
    joint_order: Option<JointOrder>,
    /// A file of your simulator's joint names, in the order to write them
    #[arg(long, value_name = "FILE")]
    joint_names: Option<PathBuf>,
    /// For phc: rows of zeros for the bodies of the trainer's `extend_config`. ASAP's G1 has 3
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(..=MAX_BODIES as i64))]
    extra_bodies: Option<u16>,
    /// For phc: write a SMPL clip's root position as a torch tensor, as PHC's loader needs it
    #[arg(long)]
    torch: bool,
    #[command(flatten)]
    sources: Sources,
}

#[derive(Serialize)]
struct Report {
    format: Format,
    out: String,
    /// The order that was written, for the formats that offer a choice.
    joint_order: Option<JointOrder>,
    /// The list that `--joint-names` gave.
    joint_names: Option<Vec<String>>,
    files: usize,
    clips: Vec<Clip>,
    skipped: Vec<Skipped>,
}

#[derive(Serialize)]
struct Clip {
    name: String,
    file: String,
    frames: u32,
    fps: f64,
}

pub fn run(arguments: Arguments, json: bool) -> Result<()> {
    let Arguments { format, out, force, joint_order, torch, sources, .. } = arguments;
    // The options are checked before any file is read, so the list starts empty.
    let joint_names = arguments.joint_names.as_ref().map(|_| Vec::new());
    let extra_bodies = arguments.extra_bodies.map(usize::from);
    let mut options =
        ExportOptions { format, force, joint_order, joint_names, extra_bodies, torch };
    options.check()?;
    options.joint_names = arguments.joint_names.as_deref().map(read_joint_names).transpose()?;
    // Ctrl-C and SIGTERM end the process at a point where old and new files are not mixed.
    signals::handle_stop(|| log("interrupted", interrupt()))
        .map_err(|error| Error::io(format!("cannot watch for Ctrl-C: {error}")))?;
    let mut spec = sources.resolve()?;
    spec.options.resample = spec.options.resample.or(format.fixed_fps());
    let import = import(&spec)?;
    let dataset = &import.dataset;
    let Exported { targets, warnings } =
        export(&import, &out, &options, arguments.joint_names.as_slice())?;
    warnings.iter().for_each(|warning| log::warn!("{warning}"));

    let mut clips = Vec::new();
    for Target { path, clips: ids, .. } in &targets {
        clips.extend(ids.iter().map(|&id| &dataset[id]).map(|clip| Clip {
            name: clip.name.clone(),
            file: path.display().to_string(),
            frames: clip.frames,
            fps: clip.fps,
        }));
    }
    let files = targets.iter().map(|target| target.files.len()).sum();
    let out = out.display().to_string();
    let skipped = import.report.skipped();
    let joint_order = options.written_order();
    let joint_names = options.joint_names;
    let report = Report { format, out, joint_order, joint_names, files, clips, skipped };
    print_report(&report, json)
}

fn read_joint_names(path: &Path) -> Result<Vec<String>> {
    let refused = |why| Error::format(format!("--joint-names {}: {why}", path.display()));
    write::read_joint_names(path).map_err(refused)
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let frames: u64 = self.clips.iter().map(|clip| u64::from(clip.frames)).sum();
        let count = self.clips.len();
        match (&self.clips[..], self.files) {
            ([clip], _) => write!(out, "wrote 1 clip, {frames} frames, to {}", clip.file)?,
            (_, 1) => write!(out, "wrote {count} clips, {frames} frames, to {}", self.out)?,
            _ => write!(out, "wrote {count} clips, {frames} frames, in {}", self.out)?,
        }
        let order = match self.joint_order {
            None => return Ok(()),
            Some(_) if self.joint_names.is_some() => "the order of --joint-names",
            Some(JointOrder::Isaac) => "Isaac's order",
            Some(JointOrder::Mjcf) => "MJCF order",
        };
        let velocities = match (self.format, self.joint_order) {
            (Format::Beyondmimic, Some(JointOrder::Isaac)) => {
                ", with velocities of centres of mass (mjlab needs --joint-order mjcf)"
            }
            (Format::Beyondmimic, _) => {
                ", with velocities of link origins (Isaac Lab needs --joint-order isaac)"
            }
            _ => "",
        };
        write!(out, ": {order}{velocities}")
    }
}

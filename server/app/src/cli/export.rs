//! `motiondeck export`.

use std::fmt;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::ValueEnum;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use motiondeck_formats::write::{self, WriteOptions};
use motiondeck_formats::{JointOrder, Model};
use motiondeck_shared::clip::Layout;
use motiondeck_shared::skeleton::MAX_BODIES;
use serde::Serialize;

use super::sources::Sources;
use super::{log, print_report};
use crate::error::{Error, Result};
use crate::export::{Input, Output, Targets, export};
use crate::import::{Import, Skipped, import};

const PROGRESS: &str = "{spinner} exporting {wide_bar} {pos}/{len} clips, {elapsed}";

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
    joint_order: Option<Order>,
    /// For phc: rows of zeros for the bodies of the trainer's `extend_config`. ASAP's G1 has 3
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(..=MAX_BODIES as i64))]
    extra_bodies: Option<u16>,
    /// For phc: write a SMPL clip's root position as a torch tensor, as PHC's loader needs it
    #[arg(long)]
    torch: bool,
    #[command(flatten)]
    sources: Sources,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
enum Format {
    /// motiondeck's own, with the robot and its meshes
    Deck,
    /// npz for BeyondMimic, or with --joint-order mjcf for mjlab
    Beyondmimic,
    /// npz for Isaac Lab's AMP tasks
    Amp,
    /// pkl for PHC and ASAP
    Phc,
    /// pkl for GMR and TWIST
    Gmr,
    /// pkl for MimicKit
    Mimickit,
    /// Root position, root rotation (xyzw) and joint values, with no header
    Csv,
    /// Y up, in centimetres
    Bvh,
}

#[derive(Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
enum Order {
    /// Breadth first, as Isaac Sim numbers joints and bodies
    Isaac,
    /// Depth first, as MuJoCo does
    Mjcf,
}

#[derive(Serialize)]
struct Report {
    format: Format,
    out: String,
    /// For the formats that offer a choice.
    joint_order: Option<Order>,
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

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    arguments.check()?;
    let joint_order = arguments.order();
    let Arguments { format, out, force, extra_bodies, torch, sources, json, .. } = arguments;
    let (sources, options) = sources.resolve()?;
    let import = import(&sources, &options)?;
    import.warnings().iter().for_each(|warning| log("warning", warning));

    let output = output(format, import.dataset.layout(), joint_order, extra_bodies, torch);
    let targets = Targets::new(&out, output, &import.dataset)?;
    let robots = import.robots(&options)?;
    let robot_parts = robots.iter().flat_map(Model::parts).cloned().collect();
    let files = [sources, options.robots, import.files(), robot_parts].concat();
    let bar = ProgressBar::new(import.dataset.clips().len() as u64)
        .with_style(ProgressStyle::with_template(PROGRESS).expect("the template is sound"))
        .with_finish(ProgressFinish::AndClear);
    let input = Input { import: &import, robots: &robots, files };
    let warnings = export(&input, output, &targets, force, &move || bar.inc(1))?;
    warnings.iter().for_each(|warning| log("warning", warning));

    let (out, files) = (out.display().to_string(), targets.files.len());
    let clips = clips(&import, &targets);
    print_report(
        &Report { format, out, joint_order, files, clips, skipped: import.skipped },
        json,
    )?;
    Ok(ExitCode::SUCCESS)
}

impl Arguments {
    /// Refuses an option that the format would ignore.
    fn check(&self) -> Result<()> {
        let is_phc = self.format == Format::Phc;
        let (option, formats) = if self.joint_order.is_some() && self.format.order().is_none() {
            ("--joint-order", "beyondmimic, amp and csv")
        } else if self.extra_bodies.is_some() && !is_phc {
            ("--extra-bodies", "phc")
        } else if self.torch && !is_phc {
            ("--torch", "phc")
        } else {
            return Ok(());
        };
        Err(Error::Query(format!("{option} is for --format {formats}; leave it out")))
    }

    fn order(&self) -> Option<Order> {
        self.joint_order.or(self.format.order())
    }
}

impl Format {
    /// The order that its namesake needs, if it is a format whose users need either.
    fn order(self) -> Option<Order> {
        match self {
            Self::Beyondmimic => Some(Order::Isaac),
            Self::Amp | Self::Csv => Some(Order::Mjcf),
            _ => None,
        }
    }
}

fn output(
    format: Format,
    layout: Layout,
    order: Option<Order>,
    extra_bodies: Option<u16>,
    torch: bool,
) -> Output {
    let format = match format {
        Format::Deck => return Output::Deck,
        Format::Beyondmimic => write::Format::BeyondMimic,
        Format::Amp => write::Format::Amp,
        Format::Phc => write::Format::Phc,
        Format::Gmr => write::Format::Gmr,
        Format::Mimickit => write::Format::MimicKit,
        Format::Csv => write::Format::Csv,
        Format::Bvh => write::Format::Bvh,
    };
    let joint_order =
        if order == Some(Order::Isaac) { JointOrder::Isaac } else { JointOrder::Mjcf };
    let extra_bodies = extra_bodies.map(usize::from);
    Output::Foreign(WriteOptions { format, layout, joint_order, extra_bodies, torch })
}

fn clips(import: &Import, targets: &Targets) -> Vec<Clip> {
    let mut clips = Vec::new();
    for target in &targets.files {
        clips.extend(target.clips.iter().map(|&id| &import.dataset[id]).map(|clip| Clip {
            name: clip.name.clone(),
            file: target.path.display().to_string(),
            frames: clip.frames,
            fps: clip.fps,
        }));
    }
    clips
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let frames: u64 = self.clips.iter().map(|clip| u64::from(clip.frames)).sum();
        match (&self.clips[..], self.files) {
            ([clip], _) => write!(out, "wrote 1 clip, {frames} frames, to {}", clip.file)?,
            (clips, 1) => {
                write!(out, "wrote {} clips, {frames} frames, to {}", clips.len(), self.out)?
            }
            (clips, _) => {
                write!(out, "wrote {} clips, {frames} frames, in {}", clips.len(), self.out)?
            }
        }
        out.write_str(match (self.format, self.joint_order) {
            (Format::Beyondmimic, Some(Order::Isaac)) => {
                ": Isaac's order, with velocities of centres of mass (mjlab needs --joint-order mjcf)"
            }
            (Format::Beyondmimic, _) => {
                ": MJCF order, with velocities of link origins (Isaac Lab needs --joint-order isaac)"
            }
            (_, Some(Order::Isaac)) => ": Isaac's order",
            (_, Some(Order::Mjcf)) => ": MJCF order",
            (_, None) => "",
        })
    }
}

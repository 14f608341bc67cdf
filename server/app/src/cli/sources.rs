//! The arguments of every command that takes sources.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use motiondeck_import::options::{JointOrder, OpenOptions, UpAxis, Velocities};
use motiondeck_import::{Import, demo, import};
use motiondeck_shared::clip::Layout;
use motiondeck_shared::error::Result;
use motiondeck_shared::query::QuatOrder;

use super::log;

#[derive(clap::Args)]
#[group(skip)]
pub struct Sources {
    /// Motion files, folders to search for them, manifests and .deck files
    #[arg(value_name = "SOURCE")]
    sources: Vec<PathBuf>,
    /// The robot: MJCF, URDF or a DeepMimic character. Repeat it for a folder that mixes robots
    #[arg(long = "robot", value_name = "FILE", requires = "sources")]
    robots: Vec<PathBuf>,
    /// How clips are stored and blended [default: a .deck's own, or else joints]
    #[arg(long, value_name = "LAYOUT", value_parser = either(["joints", "bodies"], [Layout::Joints, Layout::Bodies]))]
    layout: Option<Layout>,
    /// The velocities of the bodies layout: the file's own, or central differences [default: file]
    #[arg(long, value_name = "FROM", value_parser = either(["file", "central"], [Velocities::File, Velocities::Central]))]
    velocities: Option<Velocities>,
    /// Bring every clip to this frame rate, keeping its duration
    #[arg(long, value_name = "FPS", value_parser = parse_fps, allow_negative_numbers = true)]
    resample: Option<f64>,
    /// The frame rate of files that store none, such as CSV
    #[arg(long, value_name = "N", requires = "sources", value_parser = parse_fps, allow_negative_numbers = true)]
    fps: Option<f64>,
    /// The quaternion order of files that cannot tell [default: the motion decides]
    #[arg(long, value_name = "ORDER", requires = "sources", value_parser = either(["xyzw", "wxyz"], [QuatOrder::Xyzw, QuatOrder::Wxyz]))]
    source_quat: Option<QuatOrder>,
    /// The joint order of files that cannot tell [default: the motion decides]
    #[arg(long, value_name = "ORDER", requires = "sources", value_parser = either(["mjcf", "isaac"], [JointOrder::Mjcf, JointOrder::Isaac]))]
    source_joint_order: Option<JointOrder>,
    /// Metres in one of a file's units, such as 0.01 for centimetres [default: 1, or inferred for BVH]
    #[arg(long, value_name = "METRES", requires = "sources", allow_negative_numbers = true)]
    scale: Option<f64>,
    /// The axis of the files that points up [default: the motion decides]
    #[arg(long, value_name = "AXIS", requires = "sources", ignore_case = true, value_parser = either(["x", "y", "z"], [UpAxis::X, UpAxis::Y, UpAxis::Z]))]
    up: Option<UpAxis>,
    /// Where files of no known format keep their arrays: root_pos=KEY,root_rot=KEY,dof_pos=KEY or qpos=KEY
    #[arg(long, value_name = "KEYS", requires = "sources")]
    keys: Option<String>,
    /// Read files as the options say, even where the motion shows another order or robot
    #[arg(long, requires = "sources")]
    as_is: bool,
    /// Fit named joints to another revision of the robot: drop extra ones, rest missing ones at zero
    #[arg(long, requires = "sources")]
    match_joints: bool,
    /// Where a manifest's paths start, for one from another machine
    #[arg(long, value_name = "DIR", requires = "sources")]
    root: Option<PathBuf>,
    /// Where to keep encoded clips [default: the user's cache folder]
    #[arg(long, value_name = "DIR")]
    store: Option<PathBuf>,
    /// Fail on an unreadable file in a folder or a manifest, and do not skip it
    #[arg(long)]
    strict: bool,
}

impl Sources {
    /// With no source, the demo's.
    pub fn resolve(self) -> Result<(Vec<PathBuf>, OpenOptions)> {
        let mut options = OpenOptions::default();
        options.robots = self.robots;
        options.layout = self.layout;
        options.velocities = self.velocities;
        options.resample = self.resample;
        options.fps = self.fps;
        options.source_quat = self.source_quat;
        options.source_joint_order = self.source_joint_order;
        options.scale = self.scale;
        options.up = self.up;
        options.keys = self.keys;
        options.as_is = self.as_is;
        options.match_joints = self.match_joints;
        options.root = self.root;
        options.store = self.store;
        options.strict = self.strict;
        options.shows_progress = true;
        options.open_url = Some(motiondeck_deck::remote::open_url);
        let sources = self.sources;
        let sources = if sources.is_empty() { vec![demo::unpack(&mut options)?] } else { sources };
        Ok((sources, options))
    }

    /// Imports them, and logs the warnings.
    pub fn import(self) -> Result<Import> {
        let (sources, options) = self.resolve()?;
        let import = import(&sources, &options)?;
        import.warnings().iter().for_each(|warning| log("warning", warning));
        Ok(import)
    }
}

fn either<T: Copy + Send + Sync + 'static, const N: usize>(
    names: [&'static str; N],
    values: [T; N],
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(names).map(move |given| {
        let at = names.iter().position(|name| name.eq_ignore_ascii_case(&given));
        values[at.expect("clap allows only these names")]
    })
}

fn parse_fps(text: &str) -> Result<f64, &'static str> {
    let fps = text.parse().ok().filter(|fps: &f64| fps.is_finite() && *fps >= 1.0);
    fps.ok_or("give frames a second, such as 30 or 29.97, and not the time between frames")
}

//! The arguments of every command that takes sources.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::log;
use crate::error::Result;
use crate::import::{Import, import};
use crate::{JointOrder, Layout, OpenOptions, QuatOrder, demo};

#[derive(clap::Args)]
#[group(skip)]
pub struct Sources {
    /// Motion files, and folders to search for them
    #[arg(value_name = "SOURCE")]
    sources: Vec<PathBuf>,
    /// The robot's MJCF model. Repeat it for a folder that mixes robots
    #[arg(long = "robot", value_name = "FILE", requires = "sources")]
    robots: Vec<PathBuf>,
    /// How clips are stored and blended [default: joints]
    #[arg(long, value_name = "LAYOUT", value_parser = either(["joints", "bodies"], [Layout::Joints, Layout::Bodies]))]
    layout: Option<Layout>,
    /// The frame rate of files that store none, such as CSV
    #[arg(long, value_name = "N", requires = "sources", value_parser = parse_fps, allow_negative_numbers = true)]
    fps: Option<f64>,
    /// The quaternion order of files that cannot tell [assumed: xyzw]
    #[arg(long, value_name = "ORDER", requires = "sources", value_parser = either(["xyzw", "wxyz"], [QuatOrder::Xyzw, QuatOrder::Wxyz]))]
    source_quat: Option<QuatOrder>,
    /// The joint order of files that cannot tell [assumed: mjcf]
    #[arg(long, value_name = "ORDER", requires = "sources", value_parser = either(["mjcf", "isaac"], [JointOrder::Mjcf, JointOrder::Isaac]))]
    source_joint_order: Option<JointOrder>,
    /// Where to keep encoded clips [default: the user's cache folder]
    #[arg(long, value_name = "DIR")]
    store: Option<PathBuf>,
    /// Fail on an unreadable file in a folder, and do not skip it
    #[arg(long)]
    strict: bool,
}

impl Sources {
    /// With no source, the demo's.
    pub fn resolve(self) -> Result<(Vec<PathBuf>, OpenOptions)> {
        let Self { sources, robots, layout, fps, source_quat, source_joint_order, store, strict } =
            self;
        let mut options = OpenOptions {
            robots,
            layout,
            fps,
            source_quat,
            source_joint_order,
            store,
            strict,
            ..OpenOptions::default()
        };
        let sources = if sources.is_empty() { vec![demo::unpack(&mut options)?] } else { sources };
        Ok((sources, options))
    }

    /// Imports them, and logs the warnings.
    pub fn import(self) -> Result<Import> {
        let (sources, options) = self.resolve()?;
        let import = import(&sources, &options)?;
        import.warnings.iter().for_each(|warning| log("warning", warning));
        Ok(import)
    }
}

fn either<T: Copy + Send + Sync + 'static>(
    names: [&'static str; 2],
    values: [T; 2],
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(names).map(move |name| values[usize::from(name == names[1])])
}

fn parse_fps(text: &str) -> Result<f64, &'static str> {
    let fps = text.parse().ok().filter(|fps: &f64| fps.is_finite() && *fps >= 1.0);
    fps.ok_or("give frames a second, such as 30 or 29.97, and not the time between frames")
}

//! Reads robot models and motion files into skeletons and motions. Knows nothing of the cache.
//!
//! A file is recognised by its content in two steps: `container` decodes the bytes, then each
//! entry of `READERS` says whether the result is in its format.
//!
//! Internal to motiondeck: only the `motiondeck` crate keeps its interface between releases.

mod container;
mod csv;
mod error;
mod mjcf;
mod notes;
mod phc;
mod pickle;
mod robots;
mod stray;
mod text;

use std::path::Path;

use motiondeck_shared::motion::Motion;
use motiondeck_shared::query::QuatOrder;
use motiondeck_shared::skeleton::Skeleton;

use crate::container::Contents;
pub use crate::error::FormatError;
use crate::error::Result;
pub use crate::stray::is_stray;

/// Raise it whenever a file would read differently, so that stores are rebuilt.
pub const READER_VERSION: u32 = 1;

/// Reads one motion format, or gives `None` for contents in another.
type Reader = fn(&Contents, &ReadOptions) -> Result<Option<MotionFile>>;

const READERS: &[Reader] = &[csv::read, phc::read];

/// The order of a file's joint values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JointOrder {
    /// Depth first, as the model lists them.
    Mjcf,
    /// Breadth first, as Isaac Sim numbers them.
    Isaac,
}

/// What the user says about the files. All but `robots` apply only to files that cannot tell.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReadOptions<'a> {
    /// `--robot`: each clip is for the one of these that fits it.
    pub robots: &'a [Skeleton],
    /// `--fps`
    pub fps: Option<f64>,
    /// `--source-quat`
    pub quat: Option<QuatOrder>,
    /// `--source-joint-order`
    pub joint_order: Option<JointOrder>,
}

/// One clip of a file.
#[derive(Clone, Debug, PartialEq)]
pub struct NamedMotion {
    /// Its key in the file, or empty if the format has none.
    pub key: String,
    /// Its index in [`ReadOptions::robots`].
    pub robot: usize,
    /// With joint values in that robot's order.
    pub motion: Motion,
}

/// What a motion file holds.
#[derive(Clone, Debug, PartialEq)]
pub struct MotionFile {
    /// In the file's own order.
    pub clips: Vec<NamedMotion>,
    /// Assumptions and warnings. Like files get the same words, so that a caller can group them.
    pub notes: Vec<String>,
}

/// Reads an MJCF model. Its meshes need not exist.
pub fn read_skeleton(path: &Path) -> Result<Skeleton> {
    mjcf::read(path)
}

/// Reads every clip of a motion file, whatever its extension.
pub fn read_motions(path: &Path, options: &ReadOptions) -> Result<MotionFile> {
    let contents = container::open(path)?;
    READERS
        .iter()
        .find_map(|read| read(&contents, options).transpose())
        .unwrap_or_else(|| Err(FormatError::unsupported(&contents.describe())))
}

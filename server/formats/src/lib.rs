//! Reads robot models, motion files and manifests, and writes motion files. It knows nothing of the
//! cache.
//!
//! A motion file is recognised by its content in two steps: `container` decodes the bytes, then
//! each reader in `motion` says whether the result is in its format. A robot format yields a
//! `fit::RawClip`, for which `fit` finds the robot, the orders and the up axis.
//!
//! Internal to motiondeck: only the `motiondeck` crate keeps its interface between releases.

mod arrays;
mod axes;
mod bytes;
mod container;
mod context;
mod document;
mod error;
mod fit;
mod folder;
mod human;
mod manifest;
mod model;
mod motion;
mod options;
mod pickle;
mod smpl;
mod table;
mod text;
mod tree;
pub mod write;

pub use motiondeck_shared::options::{JointOrder, UpAxis};

pub use crate::arrays::{ArrayKey, Arrays, read_arrays};
#[cfg(feature = "fuzzing")]
pub use crate::container::walk::walk;
pub use crate::context::{Sink, SourceClip};
pub use crate::folder::{companions, is_stray, names_its_folder};
pub use crate::manifest::{Manifest, ManifestEntry, OptionKeys, read_manifest, write_manifest};
pub use crate::model::Model;
pub use crate::motion::{Summary, read_motions};
pub use crate::options::{EXPLODES, HAS_BETA, Keys, OptionUse, POSE_AA, ReadOptions};

/// The readers' version. Raise it whenever a file would read differently, so that stores are
/// rebuilt.
pub const READER_VERSION: u32 = 4;

//! Between files and skeletons and motions. Knows nothing of the cache.
//!
//! A motion file is recognised by its content in two steps: `container` decodes the bytes, then
//! each reader in `motion` says whether the result is in its format.
//!
//! Internal to motiondeck: only the `motiondeck` crate keeps its interface between releases.

mod axes;
mod bytes;
mod companions;
mod container;
mod document;
mod error;
mod fit;
mod json;
mod keys;
mod manifest;
mod model;
mod motion;

mod options;
mod pickle;
mod record;
mod stray;
mod table;
mod text;
pub mod write;

pub use crate::companions::{companions, names_its_folder};
#[cfg(feature = "fuzzing")]
pub use crate::container::walk::walk;
pub use crate::keys::Keys;
pub use crate::manifest::{Manifest, ManifestEntry, OptionKeys, read_manifest, write_manifest};
pub use crate::model::Model;
pub use crate::motion::{Sink, SourceClip, Summary, read_motions};
pub use crate::options::{JointOrder, OptionUse, POSE_AA, ReadOptions, UpAxis};
pub use crate::stray::is_stray;

/// Raise it whenever a file would read differently, so that stores are rebuilt.
pub const READER_VERSION: u32 = 3;

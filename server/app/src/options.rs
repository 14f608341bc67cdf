//! How a deck is opened.

use std::path::PathBuf;

use motiondeck_shared::clip::Layout;
use motiondeck_shared::query::QuatOrder;

use crate::device::Device;
use crate::error::{Error, Result};

/// The order of the joint values in a file that does not name them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub enum JointOrder {
    /// Depth-first, as MuJoCo numbers them.
    Mjcf,
    /// Breadth-first, as Isaac Sim numbers them.
    Isaac,
}

/// The command line's options, for [`Deck::open`](crate::Deck::open).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct OpenOptions {
    /// MJCF models. Each file takes the one that fits it.
    pub robots: Vec<PathBuf>,
    /// How clips are stored and blended. The default is [`Layout::Joints`].
    pub layout: Option<Layout>,
    /// The frame rate of files that store none. It has no default.
    pub fps: Option<f64>,
    /// The quaternion order of files that cannot tell. If unset, xyzw is assumed, with a warning.
    pub source_quat: Option<QuatOrder>,
    /// The joint order of files that cannot tell. If unset, MJCF's is assumed, with a warning.
    pub source_joint_order: Option<JointOrder>,
    /// The folder for encoded clips. The default is in the user's cache folder.
    pub store: Option<PathBuf>,
    /// Whether an unreadable file in a folder is an error, not a warning.
    pub strict: bool,
    /// Where the cache lives.
    pub device: Device,
    /// The cache's hard limit in bytes. The default is a quarter of the device's memory.
    pub budget: Option<u64>,
}

impl OpenOptions {
    pub(crate) fn store_folder(&self) -> Result<PathBuf> {
        if let Some(folder) = &self.store {
            return Ok(folder.clone());
        }
        let cache = dirs::cache_dir().ok_or_else(|| {
            Error::Io("this user has no cache folder; name one with --store".into())
        })?;
        Ok(cache.join("motiondeck").join("store"))
    }
}

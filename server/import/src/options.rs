//! How a deck is opened.

use std::path::PathBuf;
use std::time::Duration;

use motiondeck_formats::Keys;
use motiondeck_shared::clip::Layout;
use motiondeck_shared::device::Device;
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::motion::GIVEN_FPS_RANGE;
use motiondeck_shared::query::QuatOrder;

use crate::{ExtraBody, Profile};

/// The order of the joint values in a file that does not name them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum JointOrder {
    /// Depth-first, as MuJoCo numbers them.
    Mjcf,
    /// Breadth-first, as Isaac Sim numbers them.
    Isaac,
}

/// The axis of a file that points up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it all")]
#[non_exhaustive]
pub enum UpAxis {
    X,
    Y,
    Z,
}

/// Where the velocities of the `bodies` layout come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Velocities {
    /// The file's own where it has them, and otherwise central differences.
    File,
    /// Central differences, as in the `joints` layout.
    Central,
}

/// The command line's options, for [`Deck::open`](crate::Deck::open).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct OpenOptions {
    /// MJCF, URDF or DeepMimic character files. Each file takes the one that fits it.
    pub robots: Vec<PathBuf>,
    /// How clips are stored and blended. The default is that of the `.deck` sources, or else
    /// [`Layout::Joints`].
    pub layout: Option<Layout>,
    /// The default is [`Velocities::File`].
    pub velocities: Option<Velocities>,
    /// A frame rate to bring every clip to, keeping its duration.
    pub resample: Option<f64>,
    /// The frame rate of files that store none. It has no default.
    pub fps: Option<f64>,
    /// The quaternion order of files that cannot tell. If unset, the motion decides.
    pub source_quat: Option<QuatOrder>,
    /// The joint order of files that cannot tell. If unset, the motion decides.
    pub source_joint_order: Option<JointOrder>,
    /// Metres in one of a file's units. If unset, they are metres, and a BVH file's are inferred.
    pub scale: Option<f64>,
    /// The axis of the files that points up. If unset, the motion decides.
    pub up: Option<UpAxis>,
    /// Where files of no known format keep their arrays: `root_pos=KEY,root_rot=KEY,dof_pos=KEY`
    /// or `qpos=KEY`.
    pub keys: Option<String>,
    /// Whether to read files as the options and their formats' customs say, whatever the evidence.
    pub as_is: bool,
    /// Whether to drop named joints that the robot lacks, and rest those that a file lacks at zero.
    pub match_joints: bool,
    /// Bodies to add to every clip's skeleton.
    pub extra_bodies: Vec<ExtraBody>,
    /// The library whose tables to make, for its drop-in class.
    #[doc(hidden)]
    pub profile: Option<Profile>,
    /// Where the paths in manifests start, if not where the manifests say.
    pub root: Option<PathBuf>,
    /// The folder for encoded clips. The default is in the user's cache folder.
    pub store: Option<PathBuf>,
    /// Whether an unreadable file in a folder or a manifest is an error, not a warning.
    pub strict: bool,
    /// Where the cache lives.
    pub device: Device,
    /// The cache's hard limit in bytes. The default is a quarter of the device's memory.
    pub budget: Option<u64>,
    /// Opens a source that is a URL.
    #[doc(hidden)]
    pub open_url: Option<UrlOpener>,
    #[doc(hidden)]
    /// Only the command line draws on the terminal.
    pub shows_progress: bool,
    /// How long files must go unchanged before the first import reads them, if it is to wait.
    #[doc(hidden)]
    pub rest: Option<Duration>,
}

/// Gives the clips of a source that is a URL, and that URL without its secrets.
pub type UrlOpener = fn(&std::path::Path) -> Result<Option<(String, motiondeck_cache::Dataset)>>;

impl OpenOptions {
    pub fn check(&self) -> Result<()> {
        for (option, fps) in [("--fps", self.fps), ("--resample", self.resample)] {
            fps.map_or(Ok(()), |fps| check_fps(option, fps)).map_err(Error::format)?;
        }
        self.parsed_keys()?;
        self.extra_bodies.iter().try_for_each(ExtraBody::check)?;
        match self.scale {
            Some(scale) if !(scale.is_finite() && scale > 0.0) => Err(Error::format(format!(
                "--scale is {scale}; give the metres in one of the file's units, such as 0.01"
            ))),
            _ => Ok(()),
        }
    }

    pub fn parsed_keys(&self) -> Result<Option<Keys>> {
        let keys = self.keys.as_deref().map(str::parse).transpose();
        keys.map_err(|why| Error::format(format!("--keys is not valid: {why}")))
    }

    pub fn store_folder(&self) -> Result<PathBuf> {
        if let Some(folder) = &self.store {
            return Ok(folder.clone());
        }
        let cache = dirs::cache_dir()
            .ok_or_else(|| Error::io("this user has no cache folder; name one with --store"))?;
        Ok(cache.join("motiondeck").join("store"))
    }
}

/// `what` names the number, as in `--fps`.
pub fn check_fps(what: &str, fps: f64) -> Result<(), String> {
    if GIVEN_FPS_RANGE.contains(&fps) {
        return Ok(());
    }
    Err(format!(
        "{what} is {fps}; give frames a second, such as 30 or 29.97, and not the time between frames"
    ))
}

impl JointOrder {
    pub fn of_files(self) -> motiondeck_formats::JointOrder {
        match self {
            Self::Mjcf => motiondeck_formats::JointOrder::Mjcf,
            Self::Isaac => motiondeck_formats::JointOrder::Isaac,
        }
    }
}

impl UpAxis {
    pub fn of_files(self) -> motiondeck_formats::UpAxis {
        match self {
            Self::X => motiondeck_formats::UpAxis::X,
            Self::Y => motiondeck_formats::UpAxis::Y,
            Self::Z => motiondeck_formats::UpAxis::Z,
        }
    }
}

//! What the user says about the files.

use std::collections::BTreeSet;
use std::path::Path;
use std::str::FromStr;

use motiondeck_shared::clip::Layout;
use motiondeck_shared::options::{JointOrder, UpAxis};
use motiondeck_shared::query::QuatOrder;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Flag, Result, bail, quote};
use crate::model::Model;

/// The channel that [`ReadOptions::for_phc`] adds.
pub const POSE_AA: &str = "pose_aa";
/// The channel by which [`ReadOptions::for_phc`] marks an SMPL clip that has `beta`.
pub const HAS_BETA: &str = "has_beta";
/// The channel by which [`ReadOptions::are_rollouts`] marks a clip that it has cut short.
pub const EXPLODES: &str = "explodes";

/// What a file made of the options.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct OptionUse {
    /// The options that the file needs or agrees with. `Fps` is here only if it is needed.
    pub taken: BTreeSet<Flag>,
    /// The options that the file can obey, although its motion or its format's custom disagrees.
    pub disputed: BTreeSet<Flag>,
}

impl OptionUse {
    /// Whether the file takes or disputes an option.
    pub fn applies(&self, option: Flag) -> bool {
        self.taken.contains(&option) || self.disputed.contains(&option)
    }
}

/// How to read a motion file. What the file states about itself comes before these options.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReadOptions<'a> {
    /// `--robot`: each clip is for the one of these that fits it.
    pub robots: &'a [Model],
    /// `--layout`. With `bodies`, a file that stores them needs no robot, and they are kept.
    pub layout: Layout,
    /// `--fps`
    pub fps: Option<f64>,
    /// Whether the caller will put `fps` in place of a file's own rate, as manifests do.
    pub fps_is_replaced: bool,
    /// `--source-quat`
    pub quat: Option<QuatOrder>,
    /// `--source-joint-order`
    pub joint_order: Option<JointOrder>,
    /// `--scale`: metres in one of the file's units.
    pub scale: Option<f64>,
    /// `--up`
    pub up: Option<UpAxis>,
    /// `--keys`
    pub keys: Option<&'a Keys>,
    /// `--as-is`: whether to go by the options and the format's custom, whatever the evidence.
    pub as_is: bool,
    /// `--match-joints`: whether named joints may be more or fewer than the robot's.
    pub match_joints: bool,
    /// The options that other files take, which this one does not obey if it disputes them.
    pub declinable: &'a [Flag],
    /// Whether to read PHC's files as its trainers do: an SMPL clip with no frame rate has 30, and
    /// `pose_aa` is kept as the channel [`POSE_AA`]. An SMPL clip that has `beta` also gets the
    /// channel [`HAS_BETA`].
    pub for_phc: bool,
    /// Whether to read files that store their bodies as their own trainers do. In the `bodies`
    /// layout they are then fitted to no robot, and ProtoMotions' other arrays become channels.
    pub as_stored: bool,
    /// Whether the files come from a simulator, which may have exploded. A clip then ends before
    /// its first NaN or huge number, and gets the channel [`EXPLODES`].
    pub are_rollouts: bool,
    /// A folder on disk, for unpacking what is too large for memory. The default is the system's.
    pub scratch: Option<&'a Path>,
}

/// `--keys`: where a file of no known format keeps a clip's arrays.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Keys {
    /// An array each for the root's position, its quaternion and the joint values.
    Parts([String; 3]),
    /// One array whose rows are root position, root quaternion and joint values.
    Qpos(String),
}

impl FromStr for Keys {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let pairs = text.split(',').map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        let mut pairs = Vec::from_iter(pairs.map(|(part, key)| (part.trim(), key.trim())));
        pairs.sort_unstable();
        let usage = "give `root_pos=KEY,root_rot=KEY,dof_pos=KEY` or `qpos=KEY`";
        match pairs[..] {
            _ if let Some((part, _)) = pairs.iter().find(|(_, key)| key.is_empty()) => {
                bail!("{} needs exactly one key; {usage}", quote(part))
            }
            [("qpos", key)] => Ok(Self::Qpos(key.into())),
            [("dof_pos", dof_pos), ("root_pos", root_pos), ("root_rot", root_rot)] => {
                Ok(Self::Parts([root_pos, root_rot, dof_pos].map(String::from)))
            }
            _ => {
                let parts = Vec::from_iter(pairs.iter().map(|(part, _)| *part));
                bail!("it has keys for {}; {usage}", quote(&parts.join(", ")))
            }
        }
    }
}

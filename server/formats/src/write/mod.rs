//! Writing motions as other libraries expect them.
//!
//! A clip becomes bytes in memory, so an error here is always a refusal and never the disk's.

mod array;
mod bvh;
mod joints;
mod phc;
mod pickle;
mod poses;
mod replay;
mod states;

use itertools::Itertools;
use motiondeck_shared::channel::{Channel, ChannelSpec};
use motiondeck_shared::clip::Layout;
use motiondeck_shared::motion::Motion;
use motiondeck_shared::skeleton::Skeleton;
use serde::{Deserialize, Serialize};

pub use self::pickle::{DICT_END as PACK_END, DICT_START as PACK_START};
pub use self::states::read_joint_names;
use crate::error::{Flag, Message, Notes, Result, bail, message, quote};
use crate::folder::{SONIC_FILES, SONIC_FPS};
use crate::{JointOrder, Model};

/// A format that can be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum Format {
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
    /// .motion for ProtoMotions
    Protomotions,
    /// A folder of CSV tables for each clip, at 50 fps, for SONIC's deployment program
    Sonic,
    /// Root position, root rotation (xyzw) and joint values, with no header
    Csv,
    /// Y up, in centimetres
    Bvh,
}

impl Format {
    /// The extension of the format's files, without the dot. A format whose clips are folders has
    /// none.
    pub fn extension(self) -> Option<&'static str> {
        Some(match self {
            Self::Deck => "deck",
            Self::Beyondmimic | Self::Amp => "npz",
            Self::Phc | Self::Gmr | Self::Mimickit => "pkl",
            Self::Protomotions => "motion",
            Self::Sonic => return None,
            Self::Csv => "csv",
            Self::Bvh => "bvh",
        })
    }

    /// The names of the files in a clip's folder, for a format whose clips are folders.
    pub fn folder_files(self) -> &'static [&'static str] {
        if self == Self::Sonic { &SONIC_FILES } else { &[] }
    }

    /// The frame rate that all the format's clips must have, if there is one.
    pub fn fixed_fps(self) -> Option<f64> {
        (self == Self::Sonic).then_some(SONIC_FPS)
    }

    /// The order that the format's trainer needs, if that depends on a simulator.
    pub fn joint_order(self) -> Option<JointOrder> {
        match self {
            Self::Beyondmimic | Self::Sonic => Some(JointOrder::Isaac),
            Self::Amp | Self::Csv => Some(JointOrder::Mjcf),
            _ => None,
        }
    }

    /// Whether a file is [`PACK_START`], any number of clips, then [`PACK_END`].
    pub fn is_pack(self) -> bool {
        self == Self::Phc
    }
}

/// What the user says about the files to write.
#[derive(Clone, Copy, Debug)]
pub struct WriteOptions<'a> {
    /// The format to write.
    pub format: Format,
    /// The dataset's layout. With `bodies`, formats that store bodies get those that the source
    /// recorded.
    pub layout: Layout,
    /// The joints' order, for BeyondMimic, AMP and CSV. It must be Isaac's for SONIC.
    pub joint_order: JointOrder,
    /// The simulator's own list of joints, which replaces that order.
    pub joint_names: Option<&'a [String]>,
    /// How many rows of zeros follow a PHC robot's in `pose_aa`.
    pub extra_bodies: Option<usize>,
    /// Whether a PHC SMPL clip's root position is a tensor.
    pub torch: bool,
}

/// A clip to write.
#[derive(Clone, Copy, Debug)]
pub struct OutgoingClip<'a> {
    /// The clip's name in a file of many clips.
    pub key: &'a str,
    /// The skeleton that the motion is for.
    pub skeleton: &'a Skeleton,
    /// The robot that has this skeleton, with its hinges or with balls in their place.
    pub robot: Option<&'a Model>,
    /// The frames, which must have passed [`Motion::check`].
    pub motion: &'a Motion,
}

impl<'a> OutgoingClip<'a> {
    /// The clip's skeleton as a simulator has it, with any hinges that its balls stand for.
    fn chained(&self) -> &'a Skeleton {
        self.robot.map_or(self.skeleton, |robot| &robot.skeleton)
    }
}

/// A clip in a format.
#[derive(Debug)]
pub struct Written {
    /// The bytes of the clip's file, or those of each of [`Format::folder_files`].
    pub files: Vec<Vec<u8>>,
    /// Warnings. Similar clips get the same words, so that callers can group them.
    pub warnings: Vec<Message>,
}

/// Encodes a clip, or says why the format cannot hold it.
pub fn write_motion(clip: OutgoingClip, options: &WriteOptions) -> Result<Written> {
    let mut context = Context {
        options,
        notes: Notes::default(),
        channels: clip.motion.channels.iter().collect(),
        looping: clip.motion.looping,
    };
    let files = match options.format {
        Format::Deck => bail!("a .deck is written from a dataset, and not clip by clip"),
        Format::Beyondmimic => vec![replay::beyondmimic(clip, &mut context)?],
        Format::Amp => vec![replay::amp(clip, &mut context)?],
        Format::Phc => vec![phc::write(clip, &mut context)?],
        Format::Gmr => vec![poses::gmr(clip, &mut context)?],
        Format::Mimickit => vec![poses::mimickit(clip, &mut context)?],
        Format::Protomotions => vec![replay::protomotions(clip, &mut context)?],
        Format::Sonic => replay::sonic(clip, &mut context)?,
        Format::Csv => vec![poses::csv(clip, &mut context)?],
        Format::Bvh => vec![bvh::write(clip)?],
    };

    let Context { mut notes, channels, looping, .. } = context;
    let channels = channels.iter().map(|it| format!("channel {}", quote(&it.spec.name)));
    let dropped = channels.chain(looping.then(|| "the loop flag".into())).join(", ");
    if !dropped.is_empty() {
        notes.add(message!(
            "dropped what the format has no place for: {dropped}; {} keeps everything",
            Flag::Format.text("deck")
        ));
    }
    Ok(Written { files, warnings: notes.0 })
}

/// The state of writing one clip. A writer takes the channels and the loop flag if its format can
/// hold them, and what is left gets a warning.
struct Context<'a> {
    options: &'a WriteOptions<'a>,
    notes: Notes,
    channels: Vec<&'a Channel>,
    looping: bool,
}

impl<'a> Context<'a> {
    fn take_channel(&mut self, wanted: impl Fn(&ChannelSpec) -> bool) -> Option<&'a Channel> {
        self.channels.extract_if(.., |channel| wanted(&channel.spec)).next()
    }
}

/// Refuses a skeleton whose joints are unknown. `need` completes "the format ...".
fn require_kinematics(skeleton: &Skeleton, need: &str) -> Result<()> {
    if !skeleton.has_kinematics() {
        bail!("the format {need}, and the clip has no robot; pass its model with {}", Flag::Robot);
    }
    Ok(())
}

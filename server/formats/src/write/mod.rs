//! Writing motions as other libraries expect them, one module a format.
//!
//! A clip becomes bytes in memory, so an error here is always a refusal and never the disk's.

mod amp;
mod beyondmimic;
mod bvh;
mod csv;
mod euler;
mod gmr;
mod joints;
mod merged;
mod mimickit;
mod npz;
mod order;
mod phc_robot;
mod phc_smpl;
mod pickle;
mod protomotions;
mod sonic;
mod states;
mod value;

use motiondeck_shared::channel::Channel;
use motiondeck_shared::clip::Layout;
use motiondeck_shared::motion::Motion;
use motiondeck_shared::skeleton::Skeleton;

pub use self::order::read_joint_names;
pub use self::pickle::{DICT_END as PACK_END, DICT_START as PACK_START};
use crate::error::{Flag, Message, Notes, Result, bail, message, quote};
use crate::model::Model;
use crate::options::JointOrder;

/// A format that can be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// The npz of BeyondMimic and mjlab.
    BeyondMimic,
    /// The npz of Isaac Lab's AMP tasks.
    Amp,
    /// The pickle of PHC and ASAP, for a robot or for SMPL.
    Phc,
    /// The pickle of GMR and TWIST.
    Gmr,
    /// MimicKit's pickle.
    MimicKit,
    /// ProtoMotions' torch file of one clip.
    ProtoMotions,
    /// A folder of tables for SONIC's deployment program.
    Sonic,
    /// Root position, root rotation and joint values, with no header.
    Csv,
    /// Y up, in centimetres.
    Bvh,
}

impl Format {
    /// Of its files, without the dot. A format whose clips are folders has none.
    pub fn extension(self) -> Option<&'static str> {
        Some(match self {
            Self::BeyondMimic | Self::Amp => "npz",
            Self::Phc | Self::Gmr | Self::MimicKit => "pkl",
            Self::ProtoMotions => "motion",
            Self::Sonic => return None,
            Self::Csv => "csv",
            Self::Bvh => "bvh",
        })
    }

    /// The names of the files in a clip's folder, for a format whose clips are folders.
    pub fn folder_files(self) -> &'static [&'static str] {
        if self == Self::Sonic { &sonic::FILES } else { &[] }
    }

    /// The frame rate that all its clips must have, if there is one.
    pub fn fixed_fps(self) -> Option<f64> {
        (self == Self::Sonic).then_some(sonic::FPS)
    }

    /// Whether a file is [`PACK_START`], any number of clips, then [`PACK_END`].
    pub fn is_pack(self) -> bool {
        self == Self::Phc
    }
}

/// What the user says about the files to write.
#[derive(Clone, Copy, Debug)]
pub struct WriteOptions<'a> {
    /// `--format`
    pub format: Format,
    /// `--layout`. With `bodies`, formats that store bodies get those that the source recorded.
    pub layout: Layout,
    /// `--joint-order`, for BeyondMimic, AMP and CSV. It must be Isaac's for SONIC.
    pub joint_order: JointOrder,
    /// `--joint-names`: the simulator's own list, which takes the place of that order's.
    pub joint_names: Option<&'a [String]>,
    /// `--extra-bodies`: rows of zeros after a PHC robot's.
    pub extra_bodies: Option<usize>,
    /// `--torch`: whether a PHC SMPL clip's root position is a tensor.
    pub torch: bool,
}

/// A clip to write.
#[derive(Clone, Copy, Debug)]
pub struct OutgoingClip<'a> {
    /// Its name in a pack.
    pub key: &'a str,
    /// The one that the motion is for.
    pub skeleton: &'a Skeleton,
    /// The robot that has this skeleton, with its hinges or with balls in their place.
    pub robot: Option<&'a Model>,
    /// It must have passed [`Motion::check`].
    pub motion: &'a Motion,
}

impl<'a> OutgoingClip<'a> {
    /// Its skeleton as a simulator has it, with any hinges that its balls stand for.
    fn chained(&self) -> &'a Skeleton {
        self.robot.map_or(self.skeleton, |robot| &robot.skeleton)
    }
}

/// A clip in a format.
#[derive(Debug)]
pub struct Written {
    /// The bytes of its file, or those of each of [`Format::folder_files`].
    pub files: Vec<Vec<u8>>,
    /// Like clips get the same words, so that callers can group them.
    pub warnings: Vec<Message>,
}

/// Encodes a clip, or says why the format cannot hold it.
pub fn write_motion(clip: OutgoingClip, options: &WriteOptions) -> Result<Written> {
    let mut writing = Writing {
        options,
        notes: Notes::default(),
        channels: clip.motion.channels.iter().collect(),
        looping: clip.motion.looping,
    };
    let files = match options.format {
        Format::BeyondMimic => vec![beyondmimic::write(clip, &mut writing)?],
        Format::Amp => vec![amp::write(clip, &mut writing)?],
        Format::Phc => vec![write_phc(clip, &mut writing)?],
        Format::Gmr => vec![gmr::write(clip, &mut writing)?],
        Format::MimicKit => vec![mimickit::write(clip, &mut writing)?],
        Format::ProtoMotions => vec![protomotions::write(clip, &mut writing)?],
        Format::Sonic => sonic::write(clip, &mut writing)?,
        Format::Csv => vec![csv::write(clip, &mut writing)?],
        Format::Bvh => vec![bvh::write(clip, &mut writing)?],
    };
    Ok(Written { files, warnings: writing.finish() })
}

fn write_phc(clip: OutgoingClip, writing: &mut Writing) -> Result<Vec<u8>> {
    match phc_smpl::figure(clip.skeleton) {
        Some(figure) => phc_smpl::write(clip, &figure, writing),
        None => phc_robot::write(clip, writing),
    }
}

/// One clip on its way through a writer, which takes the extras that its format has a place for.
struct Writing<'a> {
    options: &'a WriteOptions<'a>,
    notes: Notes,
    channels: Vec<&'a Channel>,
    looping: bool,
}

impl<'a> Writing<'a> {
    fn take_channel(&mut self, wanted: impl Fn(&Channel) -> bool) -> Option<&'a Channel> {
        let index = self.channels.iter().position(|channel| wanted(channel))?;
        Some(self.channels.remove(index))
    }

    fn take_looping(&mut self) -> bool {
        std::mem::take(&mut self.looping)
    }

    fn finish(mut self) -> Vec<Message> {
        let channels = self.channels.iter().map(|it| format!("channel {}", quote(&it.spec.name)));
        let dropped: Vec<_> =
            channels.chain(self.looping.then(|| "the loop flag".into())).collect();
        if !dropped.is_empty() {
            self.notes.add(message!(
                "dropped what the format has no place for: {}; {} keeps everything",
                dropped.join(", "),
                Flag::Format.text("deck")
            ));
        }
        self.notes.into_vec()
    }
}

/// Refuses a skeleton whose joints are unknown. `need` completes "the format ...".
fn require_kinematics(skeleton: &Skeleton, need: &str) -> Result<()> {
    if !skeleton.has_kinematics() {
        bail!("the format {need}, and the clip has no robot; pass its model with {}", Flag::Robot);
    }
    Ok(())
}

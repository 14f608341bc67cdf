//! Reads motion files, with a module for each format or family of formats.

mod amass;
mod arrays;
mod bvh;
mod csv;
mod deepmimic;
mod phc;
mod poselib;
mod protomotions;
mod replay;
mod sonic;

use std::path::Path;

use glam::Quat;
use motiondeck_shared::query::QuatOrder::{self, Wxyz, Xyzw};
use motiondeck_shared::rotation::is_plausible;

use self::DataReader::{Clip, Clips, Other, Parts};
pub use self::protomotions::MOTION as PROTOMOTIONS;
pub use self::replay::{AMP_KEYS, BODY_KEYS, OBJECT_CHANNELS};
use crate::JointOrder::{self, Mjcf};
use crate::container::Contents;
use crate::context::Context;
use crate::document::{Floats, Item};
use crate::error::{Error, Message, Notes, Result, bail, invalid, unsupported};
use crate::fit::Prior::{self, Fixed, Strong, Weak};
use crate::folder::is_stray_text;
use crate::{OptionUse, ReadOptions, Sink, SourceClip, container};

/// How a format of arrays is recognised and read.
#[derive(Clone, Copy)]
enum DataReader {
    /// A dict with all of these keys is the file's one clip.
    Clip(&'static [&'static str], ClipReader),
    /// The file is a dict with all of these keys, or a dict from name to such clips.
    Clips(&'static [&'static str], ClipReader),
    /// Such clips, of only a root position, a root quaternion and joint values, in these orders.
    Parts([&'static str; 3], Prior<QuatOrder>, Prior<JointOrder>),
    /// Emits the file's clips if it is in the format. Otherwise returns `false`, and adds no note.
    Other(fn(Item, &mut Context) -> Result<bool>),
}
type ClipReader = fn(Item, &mut Context) -> Result<SourceClip>;

/// Returns the file's clip, or `None` if the text is in another format.
type TextReader = fn(&str, &mut Context) -> Result<Option<SourceClip>>;

const PYROKI: [&str; 3] = ["base_frame_pos", "base_frame_wxyz", "joint_angles"];

/// The formats of pickle, joblib, npy, npz and torch files, in the order in which they are tried.
const DATA_READERS: &[(&str, DataReader)] = &[
    // The user's word comes before what a file's other keys suggest.
    ("keys", Other(arrays::read_given_keys)),
    ("phc-robot", Clips(&["pose_aa", "dof"], phc::read_robot)),
    ("phc-smpl", Other(phc::read_smpl)),
    ("poselib", Clip(&["skeleton_tree", "rotation"], poselib::read)),
    ("gmr", Clip(&["root_pos", "dof_pos"], arrays::read_gmr)),
    ("mimickit", Clip(&["frames", "loop_mode"], arrays::read_mimickit)),
    ("beyondmimic", Clips(&["body_pos_w", "joint_pos"], replay::read_beyondmimic)),
    ("amp", Clip(&["dof_positions", "body_rotations"], replay::read_amp)),
    ("protomotions", Other(protomotions::read_library)),
    ("protomotions", Clip(&["rigid_body_pos", "dof_pos"], protomotions::read)),
    ("protomotions", Clip(&["global_translation", "dof_pos"], protomotions::read)),
    ("phuma", Parts(["root_trans", "root_ori", "dof_pos"], Strong(Xyzw), Strong(Mjcf))),
    ("pyroki", Parts(PYROKI, Fixed(Wxyz), Strong(Mjcf))),
    ("base-pos-w", Parts(["base_pos_w", "base_quat_w", "joint_pos"], Strong(Wxyz), Weak(Mjcf))),
    ("gvhmr", Clip(&[amass::GVHMR], amass::read_gvhmr)),
    // After the robot formats, whose files may keep the SMPL motion that they were made from.
    ("amass", Other(amass::read)),
    // After AMASS, whose copies may keep a simulated figure's `qpos` too.
    ("qpos", Other(arrays::read_qpos)),
];

/// The formats of text files, in the order in which they are tried.
const TEXT_READERS: &[(&str, TextReader)] = &[
    ("bvh", bvh::read),
    // Before DeepMimic, whose files have `Frames` too.
    ("legged-gym", arrays::read_legged_gym),
    ("deepmimic", deepmimic::read),
    ("sonic", sonic::read),
    ("bones-seed", csv::read_bones_seed),
    ("csv", csv::read),
];

/// What reading a file found, besides its clips.
#[derive(Clone, Debug, PartialEq)]
pub struct Summary {
    /// The name of the file's format, such as `bvh`.
    pub format: &'static str,
    /// Assumptions and warnings. Similar files get the same words, so that callers can group them.
    pub notes: Vec<Message>,
    /// Which options the file took, and which it disputes.
    pub option_use: OptionUse,
}

/// Reads a motion file, whatever its extension. Clips go to `sink` one at a time, in the file's
/// order, so that no file has to fit in memory.
pub fn read_motions(path: &Path, options: &ReadOptions, sink: Sink) -> Result<Summary> {
    let contents = container::open(path, false, options.scratch)?;
    let mut context =
        Context { path, options, notes: Notes::default(), option_use: OptionUse::default(), sink };
    let Some(format) = emit_file(&contents, &mut context)? else {
        let is_stray = matches!(&contents, Contents::Text(text) if is_stray_text(path, text));
        let refusal = unsupported(contents.describe());
        return Err(if is_stray { Error::NoMotion(refusal) } else { Error::format(refusal) });
    };
    Ok(Summary { format, notes: context.notes.0, option_use: context.option_use })
}

/// Emits the file's clips through the first reader that takes it, and returns that format's name.
fn emit_file(contents: &Contents, context: &mut Context) -> Result<Option<&'static str>> {
    match contents {
        Contents::Data(document) => {
            document.budget.allows_nan.set(context.options.are_rollouts);
            for (format, reader) in DATA_READERS {
                if reader.emit(document.root(), context)? {
                    return Ok(Some(format));
                }
            }
        }
        Contents::Text(text) => {
            for (format, read) in TEXT_READERS {
                if let Some(clip) = read(text, context)? {
                    return context.emit("", Ok(clip)).map(|()| Some(*format));
                }
            }
        }
    }
    Ok(None)
}

impl DataReader {
    fn emit(self, file: Item, context: &mut Context) -> Result<bool> {
        match self {
            Clip(keys, _) if !file.has_all(keys) => Ok(false),
            Clip(keys, read) | Clips(keys, read) => {
                emit_clips(file, |it| it.has_all(keys), read, context)
            }
            Parts(keys, quat, joints) => arrays::read_parts(file, keys, quat, joints, context),
            Other(read) => read(file, context),
        }
    }
}

/// The array `key` as the rotations of so many bodies, in at least one frame.
fn unit_rotations(array: &Floats, key: &str, bodies: usize) -> Result<Vec<Quat>> {
    let rotations = array.quats();
    if rotations.is_empty() {
        bail!("`{key}` is empty, so there are no frames; export it again");
    }
    // Only a rollout can have NaN, and it is cut short later.
    if let Some(at) = rotations.iter().position(|&it| !is_plausible(it) && !it.is_nan()) {
        bail!("`{key}` is not of unit length in frame {}; repair or remove it", at / bodies);
    }
    Ok(rotations)
}

/// The common length of JSON's `Frames`, of which there must be at least one.
fn frame_width<T>(frames: &[Vec<T>]) -> Result<usize> {
    let Some(width) = frames.first().map(Vec::len) else {
        bail!("`Frames` is empty; export it again");
    };
    if let Some(frame) = frames.iter().position(|row| row.len() != width) {
        bail!(
            "frame {frame} has {} numbers and the first has {width}; repair or remove that frame",
            frames[frame].len()
        );
    }
    Ok(width)
}

/// Emits a file that is one clip, or a dict from name to clip. Returns `false` if it is neither.
fn emit_clips(
    root: Item,
    is_clip: impl Fn(Item) -> bool,
    read_clip: impl Fn(Item, &mut Context) -> Result<SourceClip>,
    context: &mut Context,
) -> Result<bool> {
    if is_clip(root) {
        let clip = read_clip(root, context)?;
        return context.emit("", Ok(clip)).map(|()| true);
    }
    let entries = || root.entries().into_iter().flatten();
    if !entries().any(|(_, clip)| is_clip(clip)) {
        return Ok(false);
    }
    for (key, clip) in entries() {
        let other =
            || invalid!("it is {}, not a dict of arrays; remove it from the file", clip.describe());
        let clip = clip.entries().ok_or_else(other).and_then(|_| read_clip(clip, context));
        let Some(name) = key.text().map(String::from).or_else(|| Some(key.number()?.to_string()))
        else {
            bail!("a clip's key is {}; name clips with strings", key.describe());
        };
        context.emit(&name, clip)?;
    }
    Ok(true)
}

//! Reads motion files, with a module for each format or family of formats.

mod amass;
mod amp;
mod arrays;
mod beyondmimic;
mod bvh;
mod csv;
mod deepmimic;
mod gmr;
mod mimickit;
mod phc;
mod poselib;
mod protomotions;
mod sonic;

use std::path::Path;

pub use self::beyondmimic::OBJECT_CHANNELS;
use crate::container::Contents;
use crate::context::Context;
use crate::document::Item;
use crate::error::{Error, Message, Notes, Result, bail, unsupported};
use crate::folder::is_stray_text;
use crate::{OptionUse, ReadOptions, Sink, SourceClip, container};

/// Emits the clips of a file if it is in one format. Otherwise returns `false`, and adds no note.
type DataReader = fn(Item, &mut Context) -> Result<bool>;
type TextReader = fn(&str, &mut Context) -> Result<bool>;

/// The formats of pickle, joblib, npy, npz and torch files, in the order in which they are tried.
const DATA_READERS: &[(&str, DataReader)] = &[
    // The user's word comes before what a file's other keys suggest.
    ("keys", arrays::read_given_keys),
    ("phc-robot", phc::read_robot),
    ("phc-smpl", phc::read_smpl),
    ("poselib", poselib::read),
    ("gmr", gmr::read),
    ("mimickit", mimickit::read),
    ("beyondmimic", beyondmimic::read),
    ("amp", amp::read),
    ("protomotions", protomotions::read),
    ("phuma", arrays::read_phuma),
    ("pyroki", arrays::read_pyroki),
    ("base-pos-w", arrays::read_base_pos_w),
    ("gvhmr", amass::read_gvhmr),
    // After the robot formats, whose files may keep the SMPL motion that they were made from.
    ("amass", amass::read),
    // After AMASS, whose copies may keep a simulated figure's `qpos` too.
    ("qpos", arrays::read_qpos),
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
    let contents = container::open(path, options.scratch)?;
    let mut context =
        Context { path, options, notes: Notes::default(), option_use: OptionUse::default(), sink };
    let format = match &contents {
        Contents::Data(data) => first_format(DATA_READERS, |read| read(data.root(), &mut context))?,
        Contents::Text(text) => first_format(TEXT_READERS, |read| read(text, &mut context))?,
    };
    let Context { notes, option_use, .. } = context;
    match (format, &contents) {
        (Some(format), _) => Ok(Summary { format, notes: notes.into_vec(), option_use }),
        (None, Contents::Text(text)) if is_stray_text(path, text) => {
            Err(Error::NoMotion(unsupported(contents.describe())))
        }
        (None, _) => Err(Error::format(unsupported(contents.describe()))),
    }
}

/// The name of the first of `readers` that takes the file.
fn first_format<R>(
    readers: &[(&'static str, R)],
    mut attempt: impl FnMut(&R) -> Result<bool>,
) -> Result<Option<&'static str>> {
    for (format, read) in readers {
        if attempt(read)? {
            return Ok(Some(format));
        }
    }
    Ok(None)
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
        return context.emit_only(clip);
    }
    let entries = || root.entries().into_iter().flatten();
    if !entries().any(|(_, clip)| is_clip(clip)) {
        return Ok(false);
    }
    for (key, clip) in entries() {
        let clip = match clip.entries() {
            Some(_) => read_clip(clip, context),
            None => Err(Error::format(format!(
                "it is {}, not a dict of arrays; remove it from the file",
                clip.describe()
            ))),
        };
        let Some(name) = key.text().map(String::from).or_else(|| Some(key.number()?.to_string()))
        else {
            bail!("a clip's key is {}; name clips with strings", key.describe());
        };
        context.emit(&name, clip)?;
    }
    Ok(true)
}

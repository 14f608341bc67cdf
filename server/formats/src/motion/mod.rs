//! Motion formats, one module each.

mod amass;
mod amp;
mod beyondmimic;
mod bones_seed;
mod bvh;
mod csv;
mod deepmimic;
mod gmr;
pub(crate) mod human;
mod mimickit;
mod named_clips;
mod phc_robot;
mod phc_smpl;
mod poselib;
mod protomotions;
mod sonic;

use std::io;
use std::path::Path;
use std::sync::Arc;

use motiondeck_shared::motion::Motion;
use motiondeck_shared::skeleton::Skeleton;

use crate::container::{self, Contents};
use crate::error::{FormatError, Result, bail};
use crate::notes::Notes;
use crate::options::ReadOptions;
use crate::stray::is_stray_text;

/// Emits the clips of one format. For contents in another it gives `false`, and says nothing.
type Reader = fn(&Contents, &mut Reading) -> Result<bool>;

/// Each with its format's name.
const READERS: &[(&str, Reader)] = &[
    ("phc-robot", phc_robot::read),
    ("phc-smpl", phc_smpl::read),
    ("poselib", poselib::read),
    ("bvh", bvh::read),
    ("deepmimic", deepmimic::read),
    ("gmr", gmr::read),
    ("mimickit", mimickit::read),
    ("beyondmimic", beyondmimic::read),
    ("amp", amp::read),
    ("protomotions", protomotions::read),
    // After the robot formats, whose files may keep the SMPL motion that they were made from.
    ("amass", amass::read),
    ("sonic", sonic::read),
    ("bones-seed", bones_seed::read),
    ("csv", csv::read),
];

/// One clip of a file.
#[derive(Clone, Debug, PartialEq)]
pub struct SourceClip {
    /// One of a robot's two, or the file's own.
    pub skeleton: Arc<Skeleton>,
    /// Which of [`ReadOptions::robots`] has that skeleton's bodies, and so gives it its looks.
    pub robot: Option<usize>,
    /// With dofs in that skeleton's order.
    pub motion: Motion,
    /// How often to draw it among others, if its file says.
    pub weight: Option<f64>,
}

/// Takes each of a file's clips, or why it cannot be read, with its key in the file. The key is
/// empty if the format has none. An error ends the reading.
pub type Sink<'a> = &'a mut dyn FnMut(&str, Result<SourceClip>) -> io::Result<()>;

/// What there is to say of a file that could be read.
#[derive(Clone, Debug, PartialEq)]
pub struct Summary {
    /// Such as `bvh`.
    pub format: &'static str,
    /// Assumptions and warnings. Like files get the same words, so that callers can group them.
    pub notes: Vec<String>,
}

/// Reads a motion file, whatever its extension. Clips go to `sink` one at a time, in the file's
/// order, so that no file has to fit in memory.
pub fn read_motions(path: &Path, options: &ReadOptions, sink: Sink) -> Result<Summary> {
    let contents = container::open(path, options.scratch)?;
    let mut reading = Reading { path, options, notes: Notes::default(), sink };
    for (format, read) in READERS {
        if read(&contents, &mut reading)? {
            return Ok(Summary { format, notes: reading.notes.into_vec() });
        }
    }
    let error = FormatError::unsupported(&contents.describe());
    match &contents {
        Contents::Text(text) if is_stray_text(path, text) => {
            Err(FormatError::stray(error.to_string()))
        }
        _ => Err(error),
    }
}

/// One file on its way through a [`Reader`].
pub(crate) struct Reading<'a> {
    /// For formats that keep part of a clip in files beside this one.
    pub path: &'a Path,
    pub options: &'a ReadOptions<'a>,
    pub notes: Notes,
    sink: Sink<'a>,
}

impl Reading<'_> {
    /// Hands over one of several clips. One that cannot be read does not stop the others.
    pub fn emit(&mut self, key: &str, clip: Result<SourceClip>) -> Result<()> {
        Ok((self.sink)(key, clip)?)
    }

    /// Hands over the clip of a format that holds one, and gives what its [`Reader`] returns.
    pub fn emit_only(&mut self, clip: SourceClip) -> Result<bool> {
        self.emit("", Ok(clip)).map(|()| true)
    }

    /// The frame rate of a clip that stores this one.
    pub fn fps(&mut self, stored: Option<f64>) -> Result<f64> {
        match (stored, self.options.fps) {
            (None, None) => bail!("it stores no frame rate; pass it with --fps, as in --fps 30"),
            (Some(stored), Some(given)) if stored != given && !self.options.fps_is_replaced => {
                let note = "kept the frame rate that the file stores; --fps is for files that store none, \
                            and --resample changes a rate";
                self.notes.add(note);
                Ok(stored)
            }
            (Some(fps), _) | (None, Some(fps)) => Ok(fps),
        }
    }
}

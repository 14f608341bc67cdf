//! Takes one file to the reader of its format, and keeps what there is to say of it.

use std::io;
use std::path::Path;
use std::sync::Arc;

use motiondeck_shared::motion::Motion;
use motiondeck_shared::skeleton::Skeleton;

use super::READERS;
use crate::container::{self, Contents};
use crate::error::{Error, Flag, Message, Notes, Result, bail, message, unreadable, unsupported};
use crate::options::{OptionUse, ReadOptions};
use crate::stray::is_stray_text;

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
    pub notes: Vec<Message>,
    /// What became of the options.
    pub option_use: OptionUse,
}

/// Reads a motion file, whatever its extension. Clips go to `sink` one at a time, in the file's
/// order, so that no file has to fit in memory.
pub fn read_motions(path: &Path, options: &ReadOptions, sink: Sink) -> Result<Summary> {
    let contents = container::open(path, options.scratch)?;
    let mut reading =
        Reading { path, options, notes: Notes::default(), option_use: OptionUse::default(), sink };
    for (format, read) in READERS {
        if read(&contents, &mut reading)? {
            let Reading { notes, option_use, .. } = reading;
            return Ok(Summary { format, notes: notes.into_vec(), option_use });
        }
    }
    let refusal = unsupported(contents.describe());
    match &contents {
        Contents::Text(text) if is_stray_text(path, text) => Err(Error::NoMotion(refusal)),
        _ => Err(Error::format(refusal)),
    }
}

/// One file on its way through a reader.
pub(crate) struct Reading<'a> {
    /// For formats that keep part of a clip in files beside this one.
    pub path: &'a Path,
    pub options: &'a ReadOptions<'a>,
    pub notes: Notes,
    option_use: OptionUse,
    sink: Sink<'a>,
}

impl Reading<'_> {
    /// Hands over one of several clips. One that cannot be read does not stop the others.
    pub fn emit(&mut self, key: &str, mut clip: Result<SourceClip>) -> Result<()> {
        // The drop-in classes answer as their trainers do, which leave angles wrapped.
        if let Ok(SourceClip { motion, skeleton, .. }) = &mut clip
            && !(self.options.as_stored || self.options.for_phc)
        {
            motion.unwrap_hinges(skeleton);
        }
        if clip.as_ref().is_ok_and(|clip| clip.robot.is_some()) {
            self.took(Flag::Robot);
        }
        (self.sink)(key, clip).map_err(unreadable)
    }

    /// Hands over the clip of a format that holds one, and gives what its reader returns.
    pub fn emit_only(&mut self, clip: SourceClip) -> Result<bool> {
        self.emit("", Ok(clip)).map(|()| true)
    }

    /// Records that the file needs this option or agrees with it, if the user gave it. An import
    /// refuses an option that no file takes.
    pub fn took(&mut self, option: Flag) {
        self.option_use.taken.insert(option);
    }

    /// The same, if `agrees`.
    pub fn took_if(&mut self, option: Flag, agrees: bool) {
        self.option_use.taken.extend(agrees.then_some(option));
    }

    /// Whether to obey an option that the file can obey. If its evidence or its format's custom
    /// does not agree, it obeys only an option that no other file takes.
    pub fn obeys(&mut self, option: Flag, agrees: bool) -> bool {
        self.took_if(option, agrees);
        self.option_use.disputed.extend((!agrees).then_some(option));
        agrees || !self.options.declinable.contains(&option)
    }

    /// [`Self::obeys`] for an option that the motion bears on. If the option is obeyed against
    /// the motion, a note says what that suggests.
    pub fn weigh(&mut self, option: Flag, agrees: bool, suggestion: impl Into<Message>) -> bool {
        let agrees = agrees || self.options.as_is;
        let obeys = self.obeys(option, agrees);
        if obeys && !agrees {
            self.notes.add(message!(
                "it was read as {} says, but its motion suggests that {}; check that option",
                option,
                suggestion.into()
            ));
        }
        obeys
    }

    /// The frame rate of a clip that stores this one.
    pub fn fps(&mut self, stored: Option<f64>) -> Result<f64> {
        match (stored, self.options.fps) {
            (None, None) => bail!(
                "it stores no frame rate; pass it with {}, as in {}",
                Flag::Fps,
                Flag::Fps.number(30)
            ),
            (Some(stored), Some(given)) if stored != given && !self.options.fps_is_replaced => {
                self.notes.add(message!(
                    "kept the frame rate that the file stores, {}; {} is for files that store \
                     none, and {} changes a rate",
                    (stored * 1e3).round() / 1e3,
                    Flag::Fps.number(given),
                    Flag::Resample
                ));
                Ok(stored)
            }
            (Some(fps), _) => Ok(fps),
            (None, Some(fps)) => {
                self.took(Flag::Fps);
                Ok(fps)
            }
        }
    }

    /// The frame rate of a clip that stores none, in a format whose files usually have this one.
    pub fn usual_fps(&mut self, format: &str, usual: f64) -> f64 {
        let custom = format!("{format}'s {usual} frames a second");
        let options = self.options;
        match options.fps {
            None => {
                self.notes.add(message!(
                    "assumed {custom}; if the clip was resampled, pass {}",
                    Flag::Fps
                ));
                usual
            }
            Some(given) if given == usual || options.fps_is_replaced => usual,
            Some(given) if self.obeys(Flag::Fps, false) => {
                self.notes.add(message!(
                    "used {} in place of {custom}; leave it out unless the clip was resampled",
                    Flag::Fps.number(given)
                ));
                given
            }
            Some(given) => {
                self.notes.add(message!(
                    "kept {custom}, since {} is for other files; if the clip was resampled, give \
                     its `fps` in a manifest",
                    Flag::Fps.number(given)
                ));
                usual
            }
        }
    }
}

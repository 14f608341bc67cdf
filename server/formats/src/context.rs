//! What every reader is given, and the clips that it produces.

use std::io;
use std::path::Path;
use std::sync::Arc;

use motiondeck_shared::motion::Motion;
use motiondeck_shared::skeleton::Skeleton;

use crate::error::{Flag, Message, Notes, Result, bail, message, unreadable};
use crate::{OptionUse, ReadOptions};

/// One clip of a file.
#[derive(Clone, Debug, PartialEq)]
pub struct SourceClip {
    /// The clip's skeleton: a robot's, with hinges or with balls, or the file's own.
    pub skeleton: Arc<Skeleton>,
    /// Which of [`ReadOptions::robots`] has that skeleton's bodies, and so supplies its visuals.
    pub robot: Option<usize>,
    /// The frames, with dofs in that skeleton's order.
    pub motion: Motion,
    /// The clip's sampling weight, if its file gives one.
    pub weight: Option<f64>,
}

/// Takes each of a file's clips, or why it cannot be read, with its key in the file. The key is
/// empty if the format has none. An error ends the reading.
pub type Sink<'a> = &'a mut dyn FnMut(&str, Result<SourceClip>) -> io::Result<()>;

/// What a reader needs while it reads one file, and what it has to report of the file.
pub(crate) struct Context<'a> {
    /// The file's path, for formats that keep part of a clip in files beside this one.
    pub path: &'a Path,
    pub options: &'a ReadOptions<'a>,
    pub notes: Notes,
    pub option_use: OptionUse,
    pub sink: Sink<'a>,
}

impl Context<'_> {
    /// Passes one of a file's clips to the sink. A clip that cannot be read does not stop the
    /// others.
    pub fn emit(&mut self, key: &str, mut clip: Result<SourceClip>) -> Result<()> {
        if self.options.are_rollouts {
            clip = clip.and_then(SourceClip::until_explosion);
        }
        // The drop-in classes answer as their trainers do, which leave angles wrapped.
        if let Ok(SourceClip { motion, skeleton, .. }) = &mut clip
            && !(self.options.as_stored || self.options.for_phc)
        {
            motion.unwrap_hinges(skeleton);
        }
        self.took_if(Flag::Robot, clip.as_ref().is_ok_and(|clip| clip.robot.is_some()));
        (self.sink)(key, clip).map_err(unreadable)
    }

    /// Records that the file needs this option or agrees with it, if `agrees`. An import refuses an
    /// option that the user gave and no file takes.
    pub fn took_if(&mut self, option: Flag, agrees: bool) {
        self.option_use.taken.extend(agrees.then_some(option));
    }

    /// Whether to obey an option. If the file's motion or its format's custom disagrees, the option
    /// is obeyed only if no other file takes it.
    pub fn obeys(&mut self, option: Flag, agrees: bool) -> bool {
        self.took_if(option, agrees);
        self.option_use.disputed.extend((!agrees).then_some(option));
        agrees || !self.options.declinable.contains(&option)
    }

    /// Whether to obey an option that the motion `agrees` or disagrees with. If it is obeyed
    /// against the motion, a note gives the motion's `suggestion`.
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

    /// The frame rate to use: the one that the file stores, or else the user's.
    pub fn fps(&mut self, stored: Option<f64>) -> Result<f64> {
        self.took_if(Flag::Fps, stored.is_none() && self.options.fps.is_some());
        if let (Some(stored), Some(given)) = (stored, self.options.fps)
            && stored != given
            && !self.options.fps_is_replaced
        {
            self.notes.add(message!(
                "kept the frame rate that the file stores, {}; {} is for files that store none, and \
                 {} changes a rate",
                (stored * 1e3).round() / 1e3,
                Flag::Fps.number(given),
                Flag::Resample
            ));
        }
        let Some(fps) = stored.or(self.options.fps) else {
            let example = Flag::Fps.number(30);
            bail!("it stores no frame rate; pass it with {}, as in {}", Flag::Fps, example);
        };
        Ok(fps)
    }

    /// The frame rate of a clip that stores none, in a format whose files usually have the rate
    /// `usual`.
    pub fn usual_fps(&mut self, format: &str, usual: f64) -> f64 {
        let custom = format!("{format}'s {usual} frames a second");
        let Some(given) = self.options.fps else {
            let fix = message!("if the clip was resampled, pass {}", Flag::Fps);
            self.notes.add(message!("assumed {custom}; {}", fix));
            return usual;
        };
        if given == usual || self.options.fps_is_replaced {
            return usual;
        }
        let option = Flag::Fps.number(given);
        if self.obeys(Flag::Fps, false) {
            let fix = "leave it out unless the clip was resampled";
            self.notes.add(message!("used {} in place of {custom}; {fix}", option));
            return given;
        }
        let fix = "if the clip was resampled, give its `fps` in a manifest";
        self.notes.add(message!("kept {custom}, since {} is for other files; {fix}", option));
        usual
    }
}

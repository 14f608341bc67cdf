//! Which files an option applies to, and the refusal of an option that no file takes.
//!
//! A file may dispute an option: its motion shows another order, or its format has a customary
//! rate. It then obeys only if no other file takes that option, which is known once all are read.

use std::collections::HashSet;

use motiondeck_cache::Dataset;
use motiondeck_formats::{OptionUse, ReadOptions};
use motiondeck_shared::error::{Flag, Message};
use motiondeck_shared::message;
use motiondeck_shared::options::{JointOrder, UpAxis};
use motiondeck_shared::query::QuatOrder;
use serde_json::Value;

use crate::plan::{Origin, ReadSettings, SourceFile};
use crate::provenance::FileReport;

/// The options that describe files, and that a given file may have no use for.
pub const FILE_OPTIONS: [Flag; 8] = [
    Flag::Robot,
    Flag::Fps,
    Flag::SourceQuat,
    Flag::SourceJointOrder,
    Flag::Scale,
    Flag::Up,
    Flag::Keys,
    Flag::MatchJoints,
];

/// The options that some file takes, each with its value.
pub type UsedOptions = HashSet<(Flag, Value)>;

pub fn used<'a>(files: impl Iterator<Item = (&'a SourceFile, &'a FileReport)>) -> UsedOptions {
    let mut used = HashSet::new();
    for (SourceFile { settings, .. }, report) in files {
        // An entry's `fps` says nothing about which files `--fps` is for.
        let counts = |it: &Flag| *it != Flag::Fps || !settings.from_entry.contains(it);
        let options = report.option_use.taken.iter().copied().filter(counts);
        used.extend(options.filter_map(|option| Some((option, settings.value(option)?))));
    }
    used
}

/// The options that a file disputes and need not obey.
pub fn declined(file: &SourceFile, report: &FileReport, used: &UsedOptions) -> Vec<Flag> {
    let is_used = |&it: &Flag| file.settings.value(it).is_some_and(|to| used.contains(&(it, to)));
    let disputed = report.option_use.disputed.iter().copied();
    disputed.filter(|&option| may_decline(file, option)).filter(is_used).collect()
}

/// Whether a file may ever decline an option. An entry that names one file means its options for
/// that file.
pub fn may_decline(file: &SourceFile, option: Flag) -> bool {
    !(file.origin == Origin::Listed && file.settings.from_entry.contains(&option))
}

/// An explanation for each of the user's options that none of the files takes.
pub fn unused<'a>(
    files: impl Iterator<Item = (&'a ReadSettings, &'a OptionUse)> + Clone,
) -> Vec<Message> {
    let explain = |option: Flag| {
        let mut files = files.clone().filter(|(it, _)| !it.from_entry.contains(&option)).peekable();
        let hint = match files.peek()?.0.value(option)? {
            Value::String(text) => option.text(text),
            Value::Number(number) => option.number(number.as_f64()?),
            _ => option.into(),
        };
        let why = why_unused(option).filter(|_| !files.any(|(_, it)| it.applies(option)))?;
        Some(message!("no file takes {}: {why}; leave it out", hint))
    };
    FILE_OPTIONS.into_iter().filter_map(explain).collect()
}

/// A note on each option of a file's own entry that the file has no use for.
pub fn unused_in_entry(file: &SourceFile, option_use: &OptionUse) -> Vec<String> {
    let options = file.settings.from_entry.iter().filter(|_| file.origin == Origin::Listed);
    let note = |&option: &Flag| {
        let why = why_unused(option).filter(|_| !option_use.applies(option))?;
        Some(format!("its entry's `{}` does not apply: {why}; leave it out", option.key()))
    };
    options.filter_map(note).collect()
}

/// `None` for `--fps`, since a file whose own rate overrides it has a note that says so.
fn why_unused(option: Flag) -> Option<&'static str> {
    Some(match option {
        Flag::Robot => {
            "a clip with a skeleton of its own plays on that, since motiondeck does not retarget"
        }
        Flag::SourceQuat | Flag::SourceJointOrder => {
            "it is for files whose format, names and bodies leave that order open"
        }
        Flag::Scale => "it is for files whose format and bodies leave the unit open",
        Flag::Up => "it is for files whose format leaves the up axis open",
        Flag::Keys => "it is for files of arrays under those keys",
        Flag::MatchJoints => "it is for files that name their joints",
        _ => return None,
    })
}

/// A `.deck` takes the options that describe motiondeck's own conventions, and its own robots.
pub fn of_deck(deck: &Dataset, options: &ReadOptions) -> OptionUse {
    let has_robot = options.robots.iter().any(|robot| {
        let dofs = HashSet::<&str>::from_iter(robot.skeleton.dof_names());
        deck.skeletons().iter().any(|own| own.dof_names().all(|dof| dofs.contains(dof)))
    });
    let agreements = [
        (Flag::Robot, has_robot),
        (Flag::SourceQuat, options.quat == Some(QuatOrder::Xyzw)),
        (Flag::SourceJointOrder, options.joint_order == Some(JointOrder::Mjcf)),
        (Flag::Scale, options.scale == Some(1.0)),
        (Flag::Up, options.up == Some(UpAxis::Z)),
    ];
    let taken = agreements.into_iter().filter_map(|(option, agrees)| agrees.then_some(option));
    OptionUse { taken: taken.collect(), ..OptionUse::default() }
}

//! Which files an option applies to, and the refusal of one that no file takes.
//!
//! A file may dispute an option: its motion shows another order, or its format has a customary
//! rate. It then obeys only if no other file takes that option, which is known once all are read.

use std::collections::HashSet;

use motiondeck_cache::Dataset;
use motiondeck_formats::{JointOrder, Model, OptionUse, UpAxis};
use motiondeck_shared::error::Flag;
use motiondeck_shared::query::QuatOrder;

use super::outcome::Findings;
use super::plan::{Dialect, Origin, Plan, SourceFile};

/// The options that files take, each with its value.
pub struct TakenOptions(HashSet<(Flag, String)>);

impl TakenOptions {
    pub fn of<'a>(files: impl Iterator<Item = (&'a SourceFile, &'a Findings)>) -> Self {
        let mut taken = HashSet::new();
        for (file, findings) in files {
            let options = findings.option_use.taken.iter().copied();
            // An entry's `fps` says nothing of whom `--fps` is for.
            let options = options.filter(|&it| it != Flag::Fps || !file.dialect.fps_is_replaced);
            taken.extend(options.filter_map(|it| Some((it, file.dialect.given(it)?))));
        }
        Self(taken)
    }

    /// Those of the options that this file disputes which it need not obey.
    pub fn declined_by(&self, file: &SourceFile, findings: &Findings) -> Vec<Flag> {
        let is_taken = |&option: &Flag| {
            file.dialect.given(option).is_some_and(|value| self.0.contains(&(option, value)))
        };
        let disputed = findings.option_use.disputed.iter().copied();
        disputed.filter(|&option| may_decline(file, option)).filter(is_taken).collect()
    }
}

/// What to read a file with before the others are known. Most disputed options are for others.
pub fn first_declinable(plan: &Plan, file: &SourceFile) -> Vec<Flag> {
    let options = SOURCE_OPTIONS.into_iter().filter(|_| plan.files.len() > 1);
    options.filter(|&option| may_decline(file, option)).collect()
}

/// An entry that names one file means its options for that file.
fn may_decline(file: &SourceFile, option: Flag) -> bool {
    !(file.origin == Origin::Listed && file.dialect.from_entry.contains(&option))
}

/// Why each of the user's options that no file takes is of no use. A file's own rate comes before
/// `--fps`, and has its own note.
pub fn unused<'a>(
    files: impl Iterator<Item = (&'a Dialect, &'a OptionUse)> + Clone,
) -> Vec<String> {
    let unused = |option: Flag| {
        let mut given = files.clone().filter(|(dialect, _)| !dialect.from_entry.contains(&option));
        let value = given.clone().next()?.0.given(option)?;
        let flag = [&*motiondeck_shared::error::Message::from(option), &value].join(" ");
        let is_used = given.any(|(_, option_use)| uses(option_use, option));
        let why = why_unused(option).filter(|_| !is_used)?;
        Some(format!("no file takes {}: {why}; leave it out", flag.trim_end()))
    };
    SOURCE_OPTIONS.into_iter().filter_map(unused).collect()
}

/// Notes on the options of a file's own entry that it has no use for.
pub fn unused_in_entry(file: &SourceFile, option_use: &OptionUse) -> Vec<String> {
    let options = file.dialect.from_entry.iter().filter(|_| file.origin == Origin::Listed);
    let note = |&option: &Flag| {
        let key = option.key();
        let why = why_unused(option).filter(|_| !uses(option_use, option))?;
        Some(format!("its entry's `{key}` does not apply: {why}; leave it out"))
    };
    options.filter_map(note).collect()
}

fn uses(option_use: &OptionUse, option: Flag) -> bool {
    option_use.taken.contains(&option) || option_use.disputed.contains(&option)
}

fn why_unused(option: Flag) -> Option<&'static str> {
    match option {
        Flag::Robot => Some(
            "a clip with a skeleton of its own plays on that, since motiondeck does not retarget",
        ),
        Flag::SourceQuat | Flag::SourceJointOrder => {
            Some("it is for files whose format, names and bodies leave that order open")
        }
        Flag::Scale => Some("it is for files whose format and bodies leave the unit open"),
        Flag::Up => Some("it is for files whose format leaves the up axis open"),
        Flag::Keys => Some("it is for files of arrays under those keys"),
        Flag::MatchJoints => Some("it is for files that name their joints"),
        _ => None,
    }
}

/// A `.deck` agrees with the options that describe our own conventions, and with its own robots.
pub fn of_deck(deck: &Dataset, dialect: &Dialect, robots: &[Model]) -> OptionUse {
    let has_robot = |robot: &Model| {
        let dofs = HashSet::<&str>::from_iter(robot.skeleton.dof_names());
        deck.skeletons().iter().any(|own| own.dof_names().all(|dof| dofs.contains(dof)))
    };
    let agreements = [
        (Flag::Robot, robots.iter().any(has_robot)),
        (Flag::SourceQuat, dialect.quat == Some(QuatOrder::Xyzw)),
        (Flag::SourceJointOrder, dialect.joint_order == Some(JointOrder::Mjcf)),
        (Flag::Scale, dialect.scale == Some(1.0)),
        (Flag::Up, dialect.up == Some(UpAxis::Z)),
    ];
    let taken = agreements.into_iter().filter_map(|(option, agrees)| agrees.then_some(option));
    OptionUse { taken: taken.collect(), ..OptionUse::default() }
}

const SOURCE_OPTIONS: [Flag; 8] = [
    Flag::Robot,
    Flag::Fps,
    Flag::SourceQuat,
    Flag::SourceJointOrder,
    Flag::Scale,
    Flag::Up,
    Flag::Keys,
    Flag::MatchJoints,
];

//! Matches the names above a table's joint columns to a robot's.

use std::collections::{HashMap, HashSet};

use motiondeck_shared::skeleton::Skeleton;

use crate::Model;
use crate::error::{FormatError, Result, quote};
use crate::fit::robots;

/// Words that people add to a joint's name, or leave out of it.
const DECORATIONS: [&str; 9] =
    ["angle", "dof", "joint", "pos", "position", "q", "qpos", "rad", "radians"];

/// The robot that a table is for, and where its dofs are among the joint columns.
pub struct JointColumns {
    pub robot: usize,
    pub places: Vec<usize>,
}

impl JointColumns {
    /// Finds the one of the `fitting` robots whose every dof is named. Gives `None` if the names
    /// only number the columns, as `joint_7` does.
    pub fn by_name(names: &[String], robots: &[Model], fitting: &[usize]) -> Result<Option<Self>> {
        let (mut matched, mut refusal) = (Vec::new(), None);
        for &robot in fitting {
            match places(names, &robots[robot].skeleton) {
                Ok(places) => matched.push(Self { robot, places }),
                Err(mismatch) => _ = refusal.get_or_insert(mismatch),
            }
        }
        if let Some(refusal) = refusal.filter(|_| matched.is_empty()) {
            let is_named = |&robot: &usize| Self::name_any(names, &robots[robot].skeleton);
            let says_nothing = only_number(names) && !fitting.iter().any(is_named);
            return if says_nothing { Ok(None) } else { Err(refusal) };
        }
        robots::only(robots, &matched.iter().map(|columns| columns.robot).collect::<Vec<_>>())?;
        Ok(matched.pop())
    }

    /// Whether any of the names is one of the robot's dofs.
    pub fn name_any(names: &[String], robot: &Skeleton) -> bool {
        let names: HashSet<String> = names.iter().map(|name| plain(name)).collect();
        let is_word = |name: &String| name.contains(char::is_alphabetic);
        robot.dof_names().map(plain).filter(is_word).any(|dof| names.contains(&dof))
    }
}

/// Exact names rule, since two of a robot's may differ only in a decoration.
fn places(names: &[String], robot: &Skeleton) -> Result<Vec<usize>> {
    let exact: HashMap<&str, usize> = names.iter().map(String::as_str).zip(0..).collect();
    // Bare numbers say nothing: `joint_0` may be the first column of a robot that starts at 1.
    let alike: HashMap<String, usize> = (names.iter().map(|name| plain(name)).zip(0..))
        .filter(|(name, _)| name.contains(char::is_alphabetic))
        .collect();
    let mut taken = HashSet::new();
    let place = |dof: &str| {
        let place = exact.get(dof).or_else(|| alike.get(&plain(dof))).copied();
        place.filter(|&place| taken.insert(place)).ok_or_else(|| {
            FormatError::new(format!(
                "its header names joints, but not {} of robot `{}`; pass the robot that it was \
                 made for with --robot",
                quote(dof),
                robot.name()
            ))
        })
    };
    robot.dof_names().map(place).collect()
}

/// A name without its case, punctuation and decorations.
fn plain(name: &str) -> String {
    let name = name.to_lowercase();
    name.split(|c: char| !c.is_alphanumeric()).filter(|word| !DECORATIONS.contains(word)).collect()
}

fn only_number(names: &[String]) -> bool {
    let words = names.iter().map(|name| plain(name).replace(|c: char| !c.is_alphabetic(), ""));
    // A spreadsheet's columns have one or two letters.
    words.filter(|word| word.chars().count() > 2).collect::<HashSet<_>>().len() < 3
}

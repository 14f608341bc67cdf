//! Matches the names above a table's joint columns to a robot's.

use std::collections::{HashMap, HashSet};

use motiondeck_shared::skeleton::Skeleton;

use crate::Model;

/// Words that people add to a joint's name, or leave out of it.
const DECORATIONS: [&str; 9] =
    ["angle", "dof", "joint", "pos", "position", "q", "qpos", "rad", "radians"];

/// The names of a table's joint columns as the robot that has most of them spells them. Gives
/// `None` if none is a robot's.
pub fn joint_names(header: &[String], robots: &[Model]) -> Option<Vec<String>> {
    let respelt = robots.iter().map(|robot| respelt(header, &robot.skeleton));
    // Of robots that have as many, the first.
    let (count, names) = respelt.rev().max_by_key(|(count, _)| *count)?;
    let is_word = |name: &String| plain(name).contains(char::is_alphabetic);
    // Bare numbers say nothing: `joint_0` may be the first column of a robot that starts at 1.
    (count == header.len() || count > 0 && header.iter().any(is_word)).then_some(names)
}

/// How many of the names are the robot's dofs, and the names with those in its spelling. Exact
/// names rule, since two of a robot's may differ only in a decoration.
fn respelt(header: &[String], robot: &Skeleton) -> (usize, Vec<String>) {
    let exact: HashMap<&str, usize> = header.iter().map(String::as_str).zip(0..).collect();
    let alike: HashMap<String, usize> = (header.iter().map(|name| plain(name)).zip(0..))
        .filter(|(name, _)| name.contains(char::is_alphabetic))
        .collect();
    let mut names = header.to_vec();
    let mut taken = HashSet::new();
    for dof in robot.dof_names() {
        if let Some(&column) = exact.get(dof).or_else(|| alike.get(&plain(dof)))
            && taken.insert(column)
        {
            names[column] = dof.into();
        }
    }
    (taken.len(), names)
}

/// A name without its case, punctuation and decorations.
fn plain(name: &str) -> String {
    let name = name.to_lowercase();
    name.split(|c: char| !c.is_alphanumeric()).filter(|word| !DECORATIONS.contains(word)).collect()
}

/// Whether the names only number the columns, as `joint_7` does.
pub fn only_number(names: &[String]) -> bool {
    let words = names.iter().map(|name| plain(name).replace(|c: char| !c.is_alphabetic(), ""));
    // A spreadsheet's columns have one or two letters.
    words.filter(|word| word.chars().count() > 2).collect::<HashSet<_>>().len() < 3
}

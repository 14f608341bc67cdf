//! What a table's columns are: an index, times, or a robot's joints.

use std::collections::{HashMap, HashSet};

use motiondeck_shared::skeleton::Skeleton;

use super::Table;
use crate::Model;
use crate::context::Context;
use crate::error::{Notes, Result};

/// The most index columns in a row: pandas adds one each time that it saves.
const MAX_INDEX_COLUMNS: usize = 3;
const COUNTERS: &str = "# frame frames frameid frameidx frameindex frameno framenumber id idx \
                        index n no row sample step unnamed";
const CLOCKS: &str = "sec seconds t time times timesec timeseconds timestamp timestamps ts";
const MILLISECOND_CLOCKS: &str = "ms tms timems timestampms";

#[derive(Clone, Copy)]
enum Index {
    Counter,
    Clock { seconds: f64 },
}

impl Table {
    /// The rate of the table's times, or else the user's.
    pub fn fps(&self, context: &mut Context) -> Result<f64> {
        match (self.timed_fps, context.options.fps) {
            // A logger's rate is a little off the one that it was asked for, which needs no note.
            (Some(timed), Some(given)) if (given / timed - 1.0).abs() <= 0.01 => Ok(timed),
            (timed, _) => context.fps(timed),
        }
    }

    /// The rate of the table's times, or else the `usual` rate of its format.
    pub fn fps_or_usual(&self, format: &str, usual: f64, context: &mut Context) -> Result<f64> {
        match self.timed_fps {
            Some(_) => self.fps(context),
            None => Ok(context.usual_fps(format, usual / self.frame_step.unwrap_or(1.0))),
        }
    }

    /// Removes the columns at either end that the header names as an index.
    pub(super) fn take_named_index(&mut self, notes: &mut Notes) {
        for _ in 0..MAX_INDEX_COLUMNS {
            let last = self.columns - 1;
            let kind = |column: usize| index_named(self.header.get(column)?);
            match (kind(0), kind(last)) {
                _ if last == 0 => break,
                (Some(kind), _) => self.take_index(0, kind, notes),
                // A hand's last joint may well be `index`.
                (_, Some(kind)) if self.rises(last) && self.row_count() > 2 => {
                    self.take_index(last, kind, notes);
                }
                _ => break,
            }
        }
    }

    /// Removes this many leading columns, whose values show them to be an index.
    pub fn take_unnamed_index(&mut self, columns: usize, notes: &mut Notes) {
        for _ in 0..columns {
            self.take_column(0, notes);
            notes.add("skipped a first column of frame numbers or times");
        }
    }

    /// How many of the first columns could be an index.
    pub fn rising_columns(&self) -> usize {
        (0..MAX_INDEX_COLUMNS.min(self.columns)).take_while(|&column| self.rises(column)).count()
    }

    /// Whether a column is whole numbers that rise.
    pub fn counts_rows(&self, column: usize) -> bool {
        self.rises(column) && self.column(column).all(|value| value.fract() == 0.0)
    }

    fn rises(&self, column: usize) -> bool {
        self.column(column).is_sorted_by(|before, after| before < after)
    }

    fn take_index(&mut self, column: usize, kind: Index, notes: &mut Notes) {
        match (kind, self.take_column(column, notes)) {
            (_, None) => {}
            (Index::Counter, step) => self.frame_step = step,
            (Index::Clock { seconds }, Some(step)) => {
                // The whole rate that gives the times but for their rounding, or else their mean.
                let mean = 1.0 / (step * seconds);
                let drift = (1.0 / mean.round() - 1.0 / mean).abs() * (self.row_count() - 1) as f64;
                let fps = if drift <= 1e-3 { mean.round() } else { mean };
                // A step of a second or more means that the column is not in the unit that it names.
                self.timed_fps = Some(fps).filter(|&fps| fps.is_finite() && fps > 1.0);
            }
        }
    }

    /// Removes an index column, and returns its step if it rises evenly.
    fn take_column(&mut self, column: usize, notes: &mut Notes) -> Option<f64> {
        let values: Vec<f64> = self.column(column).collect();
        self.remove_column(column);
        let [first, .., last] = values[..] else { return None };
        let step = (last - first) / (values.len() - 1) as f64;
        // Times are rounded, and a logger's are a little late.
        let is_even = values.windows(2).all(|pair| (pair[1] - pair[0] - step).abs() < 0.4 * step);
        if !is_even {
            notes.add(
                "its frame numbers or times do not rise evenly, and its rows were played as if \
                 they did; if frames are lost or out of order, repair it",
            );
        }
        is_even.then_some(step)
    }
}

fn index_named(name: &str) -> Option<Index> {
    let name = name.to_lowercase();
    let letters = name.replace(|c: char| !c.is_alphabetic() && c != '#', "");
    let is_in = |list: &str| list.split_whitespace().any(|known| known == letters);
    // `n0` and `t0` start a series, but `Unnamed: 0` does not.
    if name.contains(|c: char| c.is_ascii_digit()) && letters != "unnamed" {
        None
    } else if name.is_empty() || is_in(COUNTERS) {
        Some(Index::Counter)
    } else if is_in(CLOCKS) {
        Some(Index::Clock { seconds: 1.0 })
    } else {
        is_in(MILLISECOND_CLOCKS).then_some(Index::Clock { seconds: 1e-3 })
    }
}

/// Words that people add to a joint's name, or leave out of it.
const DECORATIONS: [&str; 9] =
    ["angle", "dof", "joint", "pos", "position", "q", "qpos", "rad", "radians"];

/// The names of a table's joint columns as the robot that has most of them spells them. Returns
/// `None` if no robot has any of them.
pub fn joint_names(header: &[String], robots: &[Model]) -> Option<Vec<String>> {
    let respelt = robots.iter().map(|robot| respelt(header, &robot.skeleton));
    // In a tie, the first robot wins.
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

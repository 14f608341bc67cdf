//! Telling the user what an import assumed and skipped, without repeating it for every file.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;

use super::reader::Outcome;
use super::scan::Scan;
use crate::error::{Error, Result};

/// More kinds of warning than this would bury the rest of the output.
const MOST_LINES: usize = 10;

/// A file, or a clip in one, that is not in the dataset.
#[derive(Clone, Debug, Serialize, utoipa::ToSchema)]
pub struct Skipped {
    pub path: String,
    pub reason: String,
}

impl Skipped {
    pub fn new(path: &Path, reason: String) -> Self {
        Self { path: path.display().to_string(), reason }
    }
}

pub struct Report {
    pub skipped: Vec<Skipped>,
    /// Each is a file's path and a note on it.
    notes: Vec<(String, String)>,
}

impl Report {
    /// Fails if a file that the user named gave no clip.
    pub fn new(scan: Scan, outcomes: &[Outcome]) -> Result<Self> {
        let mut report = Self { skipped: scan.unreachable, notes: Vec::new() };
        for (file, outcome) in scan.files.iter().zip(outcomes) {
            let path = file.path.display();
            if let (true, [], [why, ..]) = (file.named, &outcome.keys[..], &outcome.problems[..]) {
                return Err(Error::Format(format!("{path}: {why}")));
            }
            let problems = outcome.problems.iter().cloned();
            report.skipped.extend(problems.map(|why| Skipped::new(&file.path, why)));
            report.notes.extend(outcome.notes.iter().map(|note| (path.to_string(), note.clone())));
        }
        Ok(report)
    }

    pub fn warnings(&self) -> Vec<String> {
        let notes = grouped(self.notes.iter().map(|(path, note)| (path, note)));
        let skips = self.skips().into_iter().map(|line| format!("skipped {line}")).collect();
        [
            shortened(notes, "notes"),
            shortened(skips, "reasons to skip; `motiondeck info` lists all"),
        ]
        .concat()
    }

    pub fn strict_refusal(&self) -> Error {
        Error::Format(format!("{} (--strict allows no skipped file)", self.first_skip()))
    }

    pub fn nothing_left(&self, sources: &[&Path]) -> Error {
        if !self.skipped.is_empty() {
            return Error::Format(format!("no clip could be read; {}", self.first_skip()));
        }
        let sources: Vec<_> = sources.iter().map(|source| source.display().to_string()).collect();
        Error::Format(format!("there is no motion file in {}; check the path", sources.join(", ")))
    }

    fn skips(&self) -> Vec<String> {
        grouped(self.skipped.iter().map(|skipped| (&skipped.path, &skipped.reason)))
    }

    /// The commonest reason in full, so that the error stays one line.
    fn first_skip(&self) -> String {
        let skips = self.skips();
        match &skips[..] {
            [first, others @ ..] if !others.is_empty() => {
                format!("{first} (other files have other faults, {} in all)", skips.len())
            }
            _ => skips.concat(),
        }
    }
}

/// One line for each distinct message, the commonest first.
fn grouped<'a>(messages: impl Iterator<Item = (&'a String, &'a String)>) -> Vec<String> {
    let mut paths: BTreeMap<&String, Vec<&String>> = BTreeMap::new();
    for (path, message) in messages {
        paths.entry(message).or_default().push(path);
    }
    let mut groups: Vec<_> = paths.into_iter().collect();
    groups.sort_by_key(|(_, paths)| (std::cmp::Reverse(paths.len()), paths[0]));
    let line = |(message, paths): (&String, Vec<&String>)| match paths.len() - 1 {
        0 => format!("{}: {message}", paths[0]),
        others => format!("{} and {others} more: {message}", paths[0]),
    };
    groups.into_iter().map(line).collect()
}

fn shortened(mut lines: Vec<String>, what: &str) -> Vec<String> {
    if let left_out @ 2.. = lines.len().saturating_sub(MOST_LINES) {
        lines.truncate(MOST_LINES);
        lines.push(format!("and {left_out} more {what}"));
    }
    lines
}

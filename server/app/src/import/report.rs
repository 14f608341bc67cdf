//! Telling the user what an import assumed and skipped, without repeating it for every file.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::outcome::{Provenance, Remark};
use super::plan::{Origin, Plan};
use crate::error::{Error, Result};

/// More kinds of warning than this would bury the rest of the output.
const MOST_LINES: usize = 10;

/// A file, or a clip in one, that is not in the dataset.
#[derive(Clone, Debug, Serialize, utoipa::ToSchema)]
pub struct Skipped {
    pub path: String,
    pub reason: String,
    /// Where in `reason` the words start that like files and clips share.
    #[serde(skip)]
    cause_start: usize,
}

impl Skipped {
    /// The reason, without the clip or range that it concerns.
    pub fn cause(&self) -> &str {
        &self.reason[self.cause_start..]
    }
}

/// A remark on a file.
#[derive(Clone, Copy)]
struct Line<'a> {
    path: &'a Path,
    subject: &'a str,
    text: &'a str,
}

impl<'a> Line<'a> {
    fn new(path: &'a Path, remark: &'a Remark) -> Self {
        Self { path, subject: &remark.subject, text: &remark.text }
    }

    /// As it reads for itself and `others` like it.
    fn with_others(&self, others: usize) -> String {
        let mut line = self.path.display().to_string();
        if !self.subject.is_empty() {
            line += &format!(" ({})", self.subject);
        }
        if others > 0 {
            line += &format!(" and {others} more");
        }
        format!("{line}: {}", self.text).replace(char::is_control, " ")
    }
}

pub struct Report<'a> {
    /// Those on robots and manifests are few, and are never left out for those on files.
    general_notes: Vec<Line<'a>>,
    notes: Vec<Line<'a>>,
    skips: Vec<Line<'a>>,
}

impl<'a> Report<'a> {
    /// Fails if a file that the user named gave no clip.
    pub fn new(plan: &'a Plan, provenance: &'a Provenance) -> Result<Self> {
        let lines = |remarks: &'a [(PathBuf, Remark)]| -> Vec<Line> {
            remarks.iter().map(|(path, remark)| Line::new(path, remark)).collect()
        };
        let (mut general_notes, mut skips) = (lines(&plan.notes), lines(&plan.unreachable));
        for (robot, mesh_warnings) in &provenance.robots {
            let path = plan.robots.paths()[*robot].as_path();
            let texts = plan.robots.models()[*robot].notes.iter().chain(mesh_warnings);
            general_notes.extend(texts.map(|text| Line { path, subject: "", text }));
        }
        let mut notes = Vec::new();
        for (file, outcome) in plan.files.iter().zip(&provenance.outcomes) {
            let (findings, line) =
                (provenance.findings_of(outcome), |it| Line::new(&file.path, it));
            if !outcome.clips.is_empty() {
                notes.extend(findings.notes.iter().map(line));
            } else if let (Origin::Named, [why, ..]) = (file.origin, &findings.problems[..]) {
                return Err(Error::Format(line(why).with_others(0)));
            }
            skips.extend(findings.problems.iter().map(line));
        }
        Ok(Self { general_notes, notes, skips })
    }

    pub fn has_skips(&self) -> bool {
        !self.skips.is_empty()
    }

    pub fn skipped(&self) -> Vec<Skipped> {
        let skipped = |&Line { path, subject, text }: &Line| {
            let reason =
                if subject.is_empty() { text.into() } else { format!("{subject}: {text}") };
            let (path, cause_start) = (path.display().to_string(), reason.len() - text.len());
            Skipped { path, reason, cause_start }
        };
        self.skips.iter().map(skipped).collect()
    }

    pub fn note_lines(&self) -> Vec<String> {
        [&self.general_notes, &self.notes].map(|notes| shortened(grouped(notes), "notes")).concat()
    }

    pub fn skip_lines(&self) -> Vec<String> {
        let lines = grouped(&self.skips).into_iter().map(|line| format!("skipped {line}"));
        shortened(lines.collect(), "reasons to skip; `motiondeck info --json` lists all")
    }

    pub fn strict_refusal(&self) -> Error {
        Error::Format(format!("{} (--strict allows no skipped file)", self.first_skip()))
    }

    pub fn nothing_left(&self, sources: &[&Path]) -> Error {
        if self.has_skips() {
            return Error::Format(format!("no clip could be read; {}", self.first_skip()));
        }
        let sources: Vec<_> = sources.iter().map(|source| source.display().to_string()).collect();
        Error::Format(format!("there is no motion file in {}; check the path", sources.join(", ")))
    }

    /// The commonest reason in full, so that the error stays one line.
    fn first_skip(&self) -> String {
        let skips = grouped(&self.skips);
        match &skips[..] {
            [first, others @ ..] if !others.is_empty() => {
                format!("{first} (other files have other faults, {} in all)", skips.len())
            }
            _ => skips.concat(),
        }
    }
}

/// One line for each distinct text, the commonest first.
fn grouped(lines: &[Line]) -> Vec<String> {
    let mut groups: HashMap<&str, (usize, usize)> = HashMap::new();
    for (at, line) in lines.iter().enumerate() {
        groups.entry(line.text).and_modify(|(others, _)| *others += 1).or_insert((0, at));
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_unstable_by_key(|&(others, first)| (std::cmp::Reverse(others), first));
    groups.into_iter().map(|(others, first)| lines[first].with_others(others)).collect()
}

fn shortened(mut lines: Vec<String>, what: &str) -> Vec<String> {
    if let left_out @ 2.. = lines.len().saturating_sub(MOST_LINES) {
        lines.truncate(MOST_LINES);
        lines.push(format!("and {left_out} more {what}"));
    }
    lines
}

//! Telling the user what an import assumed and skipped, without repeating it for every file.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use motiondeck_shared::error::{Error, Result};
use serde::Serialize;

use super::outcome::{Provenance, Remark};
use super::plan::{Origin, Plan};

/// More lines of one kind than this would bury the rest of the output.
const MOST_OF_A_KIND: usize = 3;

/// An assumption or a warning, with its own file.
#[derive(Clone, Serialize, serde::Deserialize)]
pub struct Note {
    pub path: String,
    pub text: String,
}

/// A file, or a clip in one, that is not in the dataset.
#[derive(Clone, Debug, Serialize, serde::Deserialize, utoipa::ToSchema)]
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

    fn remark(&self) -> String {
        let Self { subject, text, .. } = *self;
        if subject.is_empty() { text.into() } else { format!("{subject}: {text}") }
    }

    /// Its words, less the numbers, names and paths that tell like remarks apart.
    fn kind(&self) -> Vec<&'a str> {
        let words = self.text.split('`').step_by(2).flat_map(str::split_whitespace);
        words.filter(|word| !word.contains(|c: char| c.is_ascii_digit() || c == '/')).collect()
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
    plan: &'a Plan,
    provenance: &'a Provenance,
    /// Those on robots and manifests, which come first.
    general_notes: Vec<Line<'a>>,
    skips: Vec<Line<'a>>,
}

impl<'a> Report<'a> {
    /// Fails if a file that the user named gave no clip.
    pub fn new(plan: &'a Plan, provenance: &'a Provenance) -> Result<Self> {
        let lines = |remarks: &'a [(PathBuf, Remark)]| -> Vec<Line> {
            remarks.iter().map(|(path, remark)| Line::new(path, remark)).collect()
        };
        let mut general_notes = lines(&plan.notes);
        let mut skips = lines(&plan.unreachable);
        for (robot, mesh_warnings) in &provenance.robots {
            let path = plan.robots.paths()[*robot].as_path();
            let texts = plan.robots.models()[*robot].notes.iter().chain(mesh_warnings);
            general_notes.extend(texts.map(|text| Line { path, subject: "", text }));
        }
        for (file, outcome) in plan.files.iter().zip(&provenance.outcomes) {
            let findings = provenance.findings_of(outcome);
            let line = |it| Line::new(&file.path, it);
            if let (Origin::Named, [], [why, ..]) =
                (file.origin, &outcome.clips[..], &findings.problems[..])
            {
                return Err(Error::format(line(why).with_others(0)));
            }
            skips.extend(findings.problems.iter().map(line));
        }
        Ok(Self { plan, provenance, general_notes, skips })
    }

    /// Those on the files that gave a clip. There may be several for each, so they are not kept.
    fn notes(&self) -> impl Iterator<Item = Line<'a>> {
        let files = self.plan.files.iter().zip(&self.provenance.outcomes);
        files.filter(|(_, outcome)| !outcome.clips.is_empty()).flat_map(|(file, outcome)| {
            self.provenance
                .findings_of(outcome)
                .notes
                .iter()
                .map(|note| Line::new(&file.path, note))
        })
    }

    pub fn has_skips(&self) -> bool {
        !self.skips.is_empty()
    }

    pub fn skipped(&self) -> Vec<Skipped> {
        let skipped = |line: &Line| {
            let path = line.path.display().to_string();
            let reason = line.remark();
            Skipped { path, cause_start: reason.len() - line.text.len(), reason }
        };
        self.skips.iter().map(skipped).collect()
    }

    pub fn each_note(&self) -> Vec<Note> {
        let note = |line: Line| Note { path: line.path.display().to_string(), text: line.remark() };
        self.general_notes.iter().copied().chain(self.notes()).map(note).collect()
    }

    pub fn note_lines(&self) -> Vec<String> {
        [shortened(self.general_notes.iter().copied(), ""), shortened(self.notes(), "")].concat()
    }

    pub fn skip_lines(&self) -> Vec<String> {
        shortened(self.skips.iter().copied(), "skipped ")
    }

    pub fn strict_refusal(&self) -> Error {
        Error::format(format!("{} (--strict allows no skipped file)", self.first_skip()))
    }

    pub fn nothing_left(&self, sources: &[PathBuf]) -> Error {
        if self.has_skips() {
            return Error::format(format!("no clip could be read; {}", self.first_skip()));
        }
        let sources: Vec<_> = sources.iter().map(|source| source.display().to_string()).collect();
        Error::format(format!(
            "there is no motion file in {}; check the path, or if it holds a manifest, name that",
            sources.join(", ")
        ))
    }

    /// The commonest reason in full, so that the error stays one line.
    fn first_skip(&self) -> String {
        let skips = grouped(self.skips.iter().copied());
        let first = skips.first().map(|(line, others)| line.with_others(*others));
        match (first.unwrap_or_default(), skips.len()) {
            (first, ..=1) => first,
            (first, faults) => format!("{first} (other files have other faults, {faults} in all)"),
        }
    }
}

/// The first line of each distinct text and how many others have it, the commonest first.
fn grouped<'a>(lines: impl Iterator<Item = Line<'a>>) -> Vec<(Line<'a>, usize)> {
    let mut places = HashMap::new();
    let mut groups = Vec::new();
    for line in lines {
        let place = *places.entry(line.text).or_insert(groups.len());
        match groups.get_mut(place) {
            Some((_, others)) => *others += 1,
            None => groups.push((line, 0)),
        }
    }
    groups.sort_by_key(|&(_, others)| std::cmp::Reverse(others));
    groups
}

/// Leaves out no kind of line, since the rarest may be the one that means wrong motion.
fn shortened<'a>(lines: impl Iterator<Item = Line<'a>>, prefix: &str) -> Vec<String> {
    let mut kinds = HashMap::new();
    let mut shown = Vec::new();
    let mut left_out = 0;
    for (line, others) in grouped(lines) {
        match kinds.entry(line.kind()).and_modify(|count| *count += 1).or_insert(1) {
            ..=MOST_OF_A_KIND => shown.push(format!("{prefix}{}", line.with_others(others))),
            _ => left_out += others + 1,
        }
    }
    if left_out > 0 {
        shown.push(format!(
            "{prefix}{left_out} more like these; `motiondeck info --json` lists all"
        ));
    }
    shown
}

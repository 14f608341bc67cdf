//! Telling the user what an import assumed and skipped, without repeating it for every file.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use motiondeck_shared::error::{Error, Flag, Message, Result};
use motiondeck_shared::message;
use serde::{Deserialize, Serialize};

use crate::diagnostic::{Diagnostic, Tally};
use crate::plan::{Origin, Plan};
use crate::provenance::{FileResult, Provenance};

/// More lines of one kind than this would bury the rest of the output.
const MAX_OF_A_KIND: usize = 3;

/// An assumption or a warning about one file.
#[derive(Clone, Serialize, Deserialize)]
pub struct Note {
    /// The file.
    pub path: String,
    /// What was assumed, or what looks wrong.
    pub text: Message,
}

/// A file, or a clip in one, that is not in the dataset.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Skipped {
    /// The file.
    pub path: String,
    /// Why the file was skipped. If only one clip was, this names the clip first.
    #[schema(value_type = String)]
    pub reason: Message,
    /// Where the words that other files and clips may share start in `reason`.
    #[serde(skip)]
    cause_start: usize,
}

impl Skipped {
    /// The reason, without the clip or range that it is about.
    pub fn cause(&self) -> &str {
        &self.reason[self.cause_start..]
    }
}

/// A diagnostic with its file.
#[derive(Clone, Copy)]
struct Line<'a> {
    path: &'a Path,
    subject: &'a str,
    text: &'a Message,
}

impl<'a> Line<'a> {
    fn new(path: &'a Path, diagnostic: &'a Diagnostic) -> Self {
        Self { path, subject: &diagnostic.subject, text: &diagnostic.text }
    }

    fn all(path: &'a Path, diagnostics: &'a [Diagnostic]) -> impl Iterator<Item = Self> {
        diagnostics.iter().map(move |diagnostic| Self::new(path, diagnostic))
    }

    fn without_path(&self) -> Message {
        let Self { subject, text, .. } = *self;
        if subject.is_empty() { text.clone() } else { message!("{subject}: {}", *text) }
    }

    /// The whole line, which stands for this file and for `others` with the same text.
    fn with_others(&self, others: usize) -> Message {
        let mut place = self.path.display().to_string();
        if !self.subject.is_empty() {
            place += &format!(" ({})", self.subject);
        }
        if others > 0 {
            place += &format!(" and {others} more");
        }
        message!("{place}: {}", *self.text)
    }

    /// The text's words, less the numbers, names and paths that tell similar lines apart.
    fn kind(&self) -> Vec<&'a str> {
        let words = self.text.split('`').step_by(2).flat_map(str::split_whitespace);
        words.filter(|word| !word.contains(|c: char| c.is_ascii_digit() || c == '/')).collect()
    }
}

#[derive(Clone, Copy)]
pub struct Report<'a> {
    plan: &'a Plan,
    provenance: &'a Provenance,
}

impl<'a> Report<'a> {
    pub fn new(plan: &'a Plan, provenance: &'a Provenance) -> Self {
        Self { plan, provenance }
    }

    /// Fails if a file that the user named gave no clip, or if no file gave one. With `strict`,
    /// fails if anything was skipped.
    pub fn check(self, strict: bool) -> Result<()> {
        for FileResult { file, clips, report } in self.provenance.of(self.plan) {
            if let (Origin::Named, [], [why, ..]) = (file.origin, clips, &report.problems[..]) {
                return Err(Error::Format(Line::new(&file.path, why).with_others(0)));
            }
        }
        // If only stale clips are left, the robot is likelier at fault than every file.
        let has_clips = self.loaded_files().any(|it| it.file.is_unfinished || !it.report.is_stale);
        Err(Error::Format(match self.commonest_skip() {
            Some(skip) if !has_clips => message!("no clip could be read; {}", skip),
            Some(skip) if strict => message!("{} ({} allows no skipped file)", skip, Flag::Strict),
            None if !has_clips => message!(
                "there is no motion file in {}; check the path, or if it holds a manifest, name that",
                Message::join(self.plan.sources.iter().map(|it| it.display().to_string()), ", ")
            ),
            _ => return Ok(()),
        }))
    }

    /// The files that gave a clip.
    pub fn loaded_files(self) -> impl Iterator<Item = FileResult<'a>> + Clone {
        self.provenance.of(self.plan).filter(|it| !it.clips.is_empty())
    }

    pub fn skipped(self) -> Vec<Skipped> {
        let skipped = |line: Line| {
            let reason = line.without_path();
            let cause_start = reason.len() - line.text.len();
            Skipped { path: line.path.display().to_string(), reason, cause_start }
        };
        self.skips().map(skipped).collect()
    }

    pub fn notes(self) -> Vec<Note> {
        let note = |it: Line| Note { path: it.path.display().to_string(), text: it.without_path() };
        self.general_notes().chain(self.file_notes()).map(note).collect()
    }

    pub fn note_lines(self) -> Vec<Message> {
        [summarize(self.general_notes(), ""), summarize(self.file_notes(), "")].concat()
    }

    pub fn skip_lines(self) -> Vec<Message> {
        summarize(self.skips(), "skipped ")
    }

    /// The notes on manifests and robots.
    fn general_notes(self) -> impl Iterator<Item = Line<'a>> {
        let robots = &self.plan.robots;
        let on_robots = self.provenance.robots.iter().flat_map(move |(robot, notes)| {
            let name = robots.models[*robot].skeleton.name();
            let path = robots.paths[*robot].as_deref().unwrap_or(name.as_ref());
            notes.iter().map(move |text| Line { path, subject: "", text })
        });
        lines(&self.plan.notes).chain(on_robots)
    }

    fn file_notes(self) -> impl Iterator<Item = Line<'a>> {
        self.loaded_files().flat_map(|it| Line::all(&it.file.path, &it.report.notes))
    }

    fn skips(self) -> impl Iterator<Item = Line<'a>> {
        let files = self.provenance.of(self.plan);
        let problems = files.flat_map(|it| Line::all(&it.file.path, &it.report.problems));
        lines(&self.plan.unreachable).chain(problems)
    }

    /// Gives only one reason in full, so that an error stays one line.
    fn commonest_skip(self) -> Option<Message> {
        let groups = group(self.skips());
        let first = groups.first().map(|(line, others)| line.with_others(*others))?;
        Some(match groups.len() {
            1 => first,
            faults => message!("{} (other files have other faults, {faults} in all)", first),
        })
    }
}

fn lines(diagnostics: &[(PathBuf, Diagnostic)]) -> impl Iterator<Item = Line<'_>> {
    diagnostics.iter().map(|(path, diagnostic)| Line::new(path, diagnostic))
}

/// The first line with each distinct text and how many others have it, the commonest first.
fn group<'a>(lines: impl Iterator<Item = Line<'a>>) -> Vec<(Line<'a>, usize)> {
    let mut tally = Tally::new();
    lines.for_each(|line| tally.add(line.text, line));
    tally.into_sorted()
}

/// Shows a few lines of every kind, since the rarest may be the one that means wrong motion.
fn summarize<'a>(lines: impl Iterator<Item = Line<'a>>, prefix: &str) -> Vec<Message> {
    let mut kinds = HashMap::new();
    let mut shown = Vec::new();
    let mut left_out = 0;
    for (line, others) in group(lines) {
        match kinds.entry(line.kind()).and_modify(|count| *count += 1).or_insert(1) {
            ..=MAX_OF_A_KIND => shown.push(message!("{prefix}{}", line.with_others(others))),
            _ => left_out += others + 1,
        }
    }
    if left_out > 0 {
        shown.push(message!(
            "{prefix}{left_out} more like these; `motiondeck info --json` lists all"
        ));
    }
    shown
}

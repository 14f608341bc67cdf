//! Telling the user what an import assumed and skipped, without repeating it for every file.

use std::collections::HashMap;
use std::iter::repeat;
use std::path::Path;

use itertools::Itertools;
use motiondeck_shared::error::{Error, Flag, Message, Result};
use motiondeck_shared::message;
use motiondeck_shared::options::Repair;
use serde::{Deserialize, Serialize};

use crate::diagnostic::{Diagnostic, group};
use crate::plan::{Origin, Plan};
use crate::provenance::{FileResult, Provenance};
use crate::repair;

/// More lines of one kind than this would bury the rest of the output.
const MAX_OF_A_KIND: usize = 3;
/// A listing names at most this many of the files that were skipped for one reason.
const MAX_ALIKE: usize = 5;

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

/// What an import set out to do, and what came of it.
pub struct Report {
    pub(crate) plan: Plan,
    pub(crate) provenance: Provenance,
    /// Notes on the options that have no effect.
    pub(crate) option_notes: Vec<Message>,
}

impl Report {
    /// Fails if a file that the user named gave no clip, or if no file gave one. With `strict`,
    /// fails if anything was skipped.
    pub(crate) fn check(&self, strict: bool) -> Result<()> {
        for FileResult { file, clips, report } in self.files() {
            if let (Origin::Named, [], [why, ..]) = (file.origin, clips, &report.problems[..]) {
                return Err(Error::Format(for_all(&[(&file.path, why)])));
            }
        }
        // If only stale clips are left, the robot is likelier at fault than every file.
        let has_clips = self.loaded_files().any(|it| it.file.is_unfinished || !it.report.is_stale);
        // Only one reason is given in full, so that an error stays one line.
        let faults = by_text(self.skips());
        let commonest_skip = faults.first().map(|first| match faults.len() {
            1 => for_all(first),
            all => message!("{} (other files have other faults, {all} in all)", for_all(first)),
        });
        Err(Error::Format(match commonest_skip {
            Some(skip) if !has_clips => message!("no clip could be read; {}", skip),
            Some(skip) if strict => message!("{} ({} allows no skipped file)", skip, Flag::Strict),
            None if !has_clips => message!(
                "there is no motion file in {}; check the path, or if it holds a manifest, name that",
                self.plan.sources.iter().map(|source| source.display()).join(", ")
            ),
            _ => return Ok(()),
        }))
    }

    pub(crate) fn files(&self) -> impl Iterator<Item = FileResult<'_>> + Clone {
        self.provenance.of(&self.plan)
    }

    /// The files that gave a clip.
    pub(crate) fn loaded_files(&self) -> impl Iterator<Item = FileResult<'_>> + Clone {
        self.files().filter(|it| !it.clips.is_empty())
    }

    /// The files and clips that are not in the dataset.
    pub fn skipped(&self) -> Vec<Skipped> {
        let skipped = |(path, why): Line| {
            let reason = words(why);
            let cause_start = reason.len() - why.text.len();
            Skipped { path: path.display().to_string(), reason, cause_start }
        };
        self.skips().map(skipped).collect()
    }

    /// Every note with its own file.
    pub fn notes(&self) -> Vec<Note> {
        let note = |(path, it): Line| Note { path: path.display().to_string(), text: words(it) };
        self.general_notes().chain(self.file_notes()).map(note).collect()
    }

    /// The assumptions and warnings, with those that read alike on one line.
    pub fn note_lines(&self) -> Vec<Message> {
        let general = summarize(self.general_notes(), "");
        let others = self.file_notes().filter(|(_, note)| repair::of_note(&note.text).is_none());
        let repairs = Vec::from_iter(self.repair_line());
        [general, summarize(others, ""), repairs, self.option_notes.clone()].concat()
    }

    /// One line for all of the repairs, since the user asked for them.
    fn repair_line(&self) -> Option<Message> {
        let made = self.file_notes().filter_map(|(_, note)| repair::of_note(&note.text)).sorted();
        let count = |(clips, it): (usize, Repair)| format!("{} in {clips}", it.name());
        let counts = made.dedup_with_count().map(count).join(", ");
        let listing = "`motiondeck info --json` and `deck.notes` say what changed";
        (!counts.is_empty()).then(|| message!("repaired clips: {counts}; {listing}"))
    }

    /// Everything that the user should hear of: [`Self::note_lines`], and then what was skipped.
    pub fn warnings(&self) -> Vec<Message> {
        [self.note_lines(), summarize(self.skips(), "skipped ")].concat()
    }

    /// Lines that give every reason for a skip once, each with a few of its files.
    pub fn skip_listing(&self) -> Vec<Message> {
        let mut listing = Vec::new();
        for alike in by_text(self.skips()) {
            if let [(path, why)] = alike[..] {
                listing.push(message!("skipped {}: {}", path.display(), words(why)));
                continue;
            }
            listing.push(message!("skipped {}: {}", alike.len(), alike[0].1.text));
            listing.extend(alike.iter().take(MAX_ALIKE).map(|it| message!("    {}", place(it))));
            if let left_out @ 1.. = alike.len().saturating_sub(MAX_ALIKE) {
                listing.push(message!("    and {left_out} more; --json lists all"));
            }
        }
        listing
    }

    /// The notes on manifests and robots.
    fn general_notes(&self) -> impl Iterator<Item = Line<'_>> {
        let Plan { robots, notes, .. } = &self.plan;
        let on_robots = self.provenance.robots.iter().flat_map(move |(robot, notes)| {
            let name = robots.models[*robot].skeleton.name();
            repeat(robots.paths[*robot].as_deref().unwrap_or(name.as_ref())).zip(notes)
        });
        notes.iter().map(|(path, note)| (path.as_path(), note)).chain(on_robots)
    }

    fn file_notes(&self) -> impl Iterator<Item = Line<'_>> {
        self.loaded_files().flat_map(|it| repeat(&*it.file.path).zip(&it.report.notes))
    }

    fn skips(&self) -> impl Iterator<Item = Line<'_>> {
        let problems = self.files().flat_map(|it| repeat(&*it.file.path).zip(&it.report.problems));
        self.plan.unreachable.iter().map(|(path, why)| (path.as_path(), why)).chain(problems)
    }
}

/// A diagnostic with its file.
type Line<'a> = (&'a Path, &'a Diagnostic);

/// The subject and the text.
fn words(Diagnostic { subject, text }: &Diagnostic) -> Message {
    if subject.is_empty() { text.clone() } else { message!("{subject}: {}", *text) }
}

/// The path and the subject.
fn place((path, Diagnostic { subject, .. }): &Line) -> String {
    let path = path.display();
    if subject.is_empty() { path.to_string() } else { format!("{path} ({subject})") }
}

/// A text's words, less the numbers, names and paths that tell similar lines apart.
fn kind(text: &str) -> Vec<&str> {
    let words = text.split('`').step_by(2).flat_map(str::split_whitespace);
    words.filter(|word| !word.contains(|c: char| c.is_ascii_digit() || c == '/')).collect()
}

fn by_text<'a>(lines: impl Iterator<Item = Line<'a>>) -> Vec<Vec<Line<'a>>> {
    group(lines, |&(_, diagnostic)| &diagnostic.text)
}

/// One message that stands for lines with the same text.
fn for_all(alike: &[Line]) -> Message {
    match alike.len() - 1 {
        0 => message!("{}: {}", place(&alike[0]), alike[0].1.text),
        others => message!("{} and {others} more: {}", place(&alike[0]), alike[0].1.text),
    }
}

/// Shows a few lines of every kind, since the rarest may be the one that means wrong motion.
fn summarize<'a>(lines: impl Iterator<Item = Line<'a>>, prefix: &str) -> Vec<Message> {
    let mut kinds = HashMap::new();
    let mut shown = Vec::new();
    let mut left_out = 0;
    for alike in by_text(lines) {
        match kinds.entry(kind(&alike[0].1.text)).and_modify(|count| *count += 1).or_insert(1) {
            ..=MAX_OF_A_KIND => shown.push(message!("{prefix}{}", for_all(&alike))),
            _ => left_out += alike.len(),
        }
    }
    let rest = message!("{prefix}{left_out} more like these; `motiondeck info --json` lists all");
    shown.extend((left_out > 0).then_some(rest));
    shown
}

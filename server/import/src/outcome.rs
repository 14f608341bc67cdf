//! What came of reading the files. The store keeps it, so that a restart says the same things.

use std::collections::HashMap;

use motiondeck_formats::OptionUse;
use motiondeck_shared::error::Flag;
use motiondeck_shared::motion::InvalidMotion;
use serde::{Deserialize, Serialize};

/// A note or a fault. Those with one text are reported together.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Remark {
    /// The part of its file that it concerns, as in "clip `walk`". Empty for the whole.
    pub subject: String,
    pub text: String,
}

impl Remark {
    pub fn new(text: impl ToString) -> Self {
        Self { subject: String::new(), text: text.to_string() }
    }

    /// Puts a wider subject before its own.
    pub fn about(self, subject: String) -> Self {
        match &self.subject[..] {
            "" => Self { subject, ..self },
            narrower => Self { subject: format!("{subject}, {narrower}"), ..self },
        }
    }
}

impl From<InvalidMotion> for Remark {
    fn from(error: InvalidMotion) -> Self {
        Self::new(error)
    }
}

/// What there is to say of a file. Like files have equal findings, which are kept once.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Findings {
    pub format: String,
    /// Whether it holds more than one clip, so that names need their keys.
    pub has_several: bool,
    pub notes: Vec<Remark>,
    /// Why the file, or each of some clips in it, was skipped.
    pub problems: Vec<Remark>,
    /// Whether the system failed to supply the file, which may not happen next time.
    pub is_passing: bool,
    /// Whether its clips are those of an earlier version, since this one gave none.
    pub is_kept: bool,
    pub option_use: OptionUse,
    /// The options that it disputes and did not obey, since other files take them.
    pub declined: Vec<Flag>,
}

impl Findings {
    /// Whether the file was read as this option says.
    pub fn obeys(&self, option: Flag) -> bool {
        let OptionUse { taken, disputed } = &self.option_use;
        (taken.contains(&option) || disputed.contains(&option)) && !self.declined.contains(&option)
    }
}

/// A clip that a file gave.
#[derive(Clone, Serialize, Deserialize)]
pub struct Taken {
    /// An index into the file's picks.
    pub pick: usize,
    /// Its source's place among the file's clips.
    pub position: usize,
    /// Its source's key in the file.
    pub key: String,
    /// In seconds, if the pick has one.
    pub range: Option<[f64; 2]>,
    /// The file's own.
    pub weight: f64,
    /// The file's own, or `--fps`.
    pub fps: f64,
    /// Which of the file's robots gives it its looks.
    pub robot: Option<usize>,
}

#[derive(Serialize, Deserialize)]
pub struct Outcome {
    pub fingerprint: u128,
    /// From [`SourceFile::role`](super::plan::SourceFile::role).
    pub role: u64,
    /// An index into [`Provenance::findings`].
    pub findings: usize,
    /// Each with its place in the dataset's source order.
    pub clips: Vec<(Taken, usize)>,
}

#[derive(Serialize, Deserialize)]
pub struct Provenance {
    /// Of the plan that it carried out.
    pub digest: u128,
    /// One for each of that plan's files.
    pub outcomes: Vec<Outcome>,
    pub findings: Vec<Findings>,
    /// For each robot that a clip uses: its index, and the warnings about its meshes.
    pub robots: Vec<(usize, Vec<String>)>,
    /// Whether a rescan left a file with the options that it had, where an import would not.
    pub keeps_old_options: bool,
}

impl Provenance {
    pub fn findings_of(&self, outcome: &Outcome) -> &Findings {
        &self.findings[outcome.findings]
    }

    /// Whether some file that is in both obeyed an option in one, and declined it in the other.
    pub fn declines_otherwise(&self, other: &Self) -> bool {
        let declined = |outcome: &Outcome| (outcome.role, &self.findings_of(outcome).declined);
        let ours: HashMap<_, _> = self.outcomes.iter().map(declined).collect();
        let mut theirs = other.outcomes.iter();
        theirs
            .any(|it| ours.get(&it.role).is_some_and(|own| **own != other.findings_of(it).declined))
    }
}

/// Numbers distinct findings as they come.
#[derive(Default)]
pub struct FindingsTable {
    indices: HashMap<Findings, usize>,
    pub distinct: Vec<Findings>,
}

impl FindingsTable {
    pub fn index(&mut self, findings: Findings) -> usize {
        *self.indices.entry(findings).or_insert_with_key(|findings| {
            self.distinct.push(findings.clone());
            self.distinct.len() - 1
        })
    }
}

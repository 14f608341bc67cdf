//! The terms of `--where`.

use std::str::FromStr;

use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::quality::Fault;

use crate::labels::text;

const FORMS: &str =
    "write `column=value`, `column!=value`, `column<number`, `column>number` or a word";

/// A condition on a clip, as `--where` takes it.
#[derive(Clone, Debug, PartialEq)]
pub enum Term {
    /// The start of a word in the clip's name or in any of its labels, in lower case.
    Word(String),
    /// A test of the column with this name.
    Column(String, Test),
}

/// A test of a clip's values in one column.
#[derive(Clone, Debug, PartialEq)]
pub enum Test {
    /// Some value is this one, which is in lower case. If it is empty, the clip has no value.
    Is(String),
    /// The opposite of [`Self::Is`].
    IsNot(String),
    /// Some value is less than this.
    Below(f64),
    /// Some value is more than this.
    Above(f64),
}

impl FromStr for Term {
    type Err = Error;

    fn from_str(term: &str) -> Result<Self> {
        let refusal =
            |why: &str| Error::query(format!("the term {} {why}; {FORMS}", text::quote(term)));
        let plain = |text: &str| text::clean(text).to_lowercase();
        let Some(at) = term.find(['=', '<', '>']) else {
            let word = Some(plain(term)).filter(|word| !word.is_empty());
            return word.map(Self::Word).ok_or_else(|| refusal("is empty"));
        };
        let value = plain(&term[at + 1..]);
        if value.starts_with('=') && &term[at..=at] != "=" {
            return Err(refusal(&format!("has `{}=`, which is not offered", &term[at..=at])));
        }
        let number = || text::number(&value).ok_or_else(|| refusal("compares with no number"));
        let (column, test) = match (&term[..at], &term[at..=at]) {
            (column, "<") => (column, Test::Below(number()?)),
            (column, ">") => (column, Test::Above(number()?)),
            (before, _) if let Some(column) = before.strip_suffix('!') => {
                (column, Test::IsNot(value))
            }
            (column, _) => (column, Test::Is(value)),
        };
        match plain(column) {
            column if column.is_empty() => Err(refusal("names no column")),
            column if column == "flags" => Ok(Self::Column(column, test.of_faults()?)),
            column => Ok(Self::Column(column, test)),
        }
    }
}

impl Test {
    /// Spells a fault as the table does, since `check` prints `self_collision` as `self-collision`.
    fn of_faults(self) -> Result<Self> {
        let key = |name: String| {
            let mut keys = [String::new()].into_iter().chain(Fault::ALL.map(Fault::key));
            keys.find(|key| text::is_named(key, &name)).ok_or_else(|| {
                let known = Fault::ALL.map(Fault::key).join(", ");
                Error::query(format!("there is no fault `{name}`; the faults are {known}"))
            })
        };
        Ok(match self {
            Self::Is(name) => Self::Is(key(name)?),
            Self::IsNot(name) => Self::IsNot(key(name)?),
            _ => return Err(Error::query("`flags` holds no numbers; compare it with = or !=")),
        })
    }
}

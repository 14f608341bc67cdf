//! A column of the table, and tests of its values.
//!
//! A test runs once for each of a column's distinct texts, and not once for each clip.

use std::borrow::Cow;

use itertools::Itertools;
use motiondeck_cache::labels::{ColumnWriter, Label, LabelColumn, LabelKind};
use motiondeck_shared::error::{Error, Result};

use super::term::Test;
use crate::labels::{overlaps, text};

/// A column's values for a list of clips.
pub enum Column<'a> {
    /// One number for each clip, or NaN where it has none.
    Numbers(Vec<f64>),
    /// Any number of texts for each clip.
    Texts(Texts<'a>),
}

/// A column of text for a list of clips.
pub struct Texts<'a> {
    /// The texts, which may also be those of other clips.
    pub column: Cow<'a, LabelColumn>,
    rows: Vec<Option<usize>>,
}

impl Column<'_> {
    /// A copy that outlasts the table.
    pub fn into_owned(self) -> Column<'static> {
        match self {
            Self::Numbers(numbers) => Column::Numbers(numbers),
            Self::Texts(Texts { column, rows }) => {
                Column::Texts(Texts { column: Cow::Owned(column.into_owned()), rows })
            }
        }
    }

    /// Whether each clip passes a test.
    pub(super) fn meet(&self, test: &Test) -> Result<Vec<bool>> {
        match (test, self) {
            (Test::Below(limit), _) => self.have_number(|number| number < *limit),
            (Test::Above(limit), _) => self.have_number(|number| number > *limit),
            (Test::IsNot(value), _) => {
                Ok(self.meet(&Test::Is(value.clone()))?.into_iter().map(|is| !is).collect())
            }
            (Test::Is(value), Self::Numbers(numbers)) => {
                let why = || Error::query(format!("`{value}` is no number; compare with one"));
                let wanted = (!value.is_empty()).then(|| text::number(value).ok_or_else(why));
                let wanted = wanted.transpose()?;
                Ok(numbers.iter().map(|&it| Some(it).filter(|it| !it.is_nan()) == wanted).collect())
            }
            // A label may start with `=`, so only the column tells that from pandas' `==`.
            (Test::Is(value), Self::Texts(texts))
                if value.starts_with('=')
                    && !texts.column.texts().any(|it| it.starts_with('=')) =>
            {
                let name = &texts.column.name;
                Err(Error::query(format!("no value of `{name}` starts with `=`; write one `=`")))
            }
            (Test::Is(value), Self::Texts(texts)) => Ok(texts.are(value)),
        }
    }

    fn have_number(&self, test: impl Fn(f64) -> bool) -> Result<Vec<bool>> {
        let texts = match self {
            Self::Numbers(numbers) => return Ok(numbers.iter().copied().map(test).collect()),
            Self::Texts(texts) => texts,
        };
        let is_word = |it: &&str| text::number(it).is_none() && !text::is_missing(it);
        if let Some(word) = texts.column.texts().find(is_word) {
            return Err(Error::query(format!(
                "the column `{}` holds {}, which is no number; correct that, or compare with = or !=",
                texts.column.name,
                text::quote(word)
            )));
        }
        Ok(texts.any(|it| text::number(it).is_some_and(&test)))
    }

    /// A clip's values within a range of it, with numbers and booleans spelled in one way.
    pub(super) fn values(&self, place: usize, range: Option<[f64; 2]>) -> Vec<String> {
        match self {
            Self::Numbers(numbers) if numbers[place].is_nan() => Vec::new(),
            Self::Numbers(numbers) => vec![numbers[place].to_string()],
            Self::Texts(texts) => {
                let is_within = |it: &Label| it.span.zip(range).is_none_or(|(a, b)| overlaps(a, b));
                let spelled = |label: Label| match texts.column.kind {
                    LabelKind::Text => Some(label.text.into()),
                    LabelKind::Number => text::number(label.text).map(|it| it.to_string()),
                    LabelKind::Boolean => Some(label.text.to_lowercase()),
                };
                texts.labels(place).filter(is_within).filter_map(spelled).collect()
            }
        }
    }
}

impl<'a> Texts<'a> {
    /// A column of labels, given each clip's row in it.
    pub(super) fn of_rows(column: &'a LabelColumn, rows: Vec<Option<usize>>) -> Self {
        Self { column: Cow::Borrowed(column), rows }
    }

    /// A column that is no label, from each clip's texts.
    pub(super) fn new(
        name: &str,
        clips: impl ExactSizeIterator<Item: IntoIterator<Item: AsRef<str>>>,
    ) -> Result<Self> {
        let rows = (0..clips.len()).map(Some).collect();
        let mut writer = ColumnWriter::new(name);
        for (row, texts) in clips.enumerate() {
            texts.into_iter().try_for_each(|text| writer.push(row, text.as_ref(), None))?;
        }
        Ok(Self { column: Cow::Owned(writer.finish()), rows })
    }

    /// The labels of the clip at a place in the list.
    pub fn labels(&self, place: usize) -> impl ExactSizeIterator<Item = Label<'_>> {
        self.column.labels(self.rows[place].unwrap_or(usize::MAX))
    }

    /// The number that a text of this column stands for, where true is 1.
    pub fn number(&self, text: &str) -> Option<f64> {
        match self.column.kind {
            LabelKind::Text => None,
            LabelKind::Number => text::number(text),
            LabelKind::Boolean => text::boolean(text).map(f64::from),
        }
    }

    /// Whether each clip has a value, which is in lower case. An empty one stands for none.
    fn are(&self, value: &str) -> Vec<bool> {
        let is_text = self.column.kind == LabelKind::Text;
        if value.is_empty() {
            let have_any = self.any(|text| is_text || self.number(text).is_some());
            return have_any.into_iter().map(|has_any| !has_any).collect();
        }
        // One file writes a flag as `True` and another as `1`.
        let number = text::number(value).or_else(|| text::boolean(value).map(f64::from));
        self.any(|text| match (is_text, text.is_ascii()) {
            (false, _) => number.is_some() && self.number(text) == number,
            (true, true) => text.eq_ignore_ascii_case(value),
            (true, false) => text::clean(text).to_lowercase() == value,
        })
    }

    /// Whether each clip has a text that passes a test.
    pub(super) fn any(&self, test: impl FnMut(&str) -> bool) -> Vec<bool> {
        let passes = self.column.texts().map(test).collect_vec();
        if !passes.contains(&true) {
            return vec![false; self.rows.len()];
        }
        let has_any = |place| self.labels(place).any(|label| passes[label.text_index]);
        (0..self.rows.len()).map(has_any).collect()
    }
}

//! Clips' labels, by column.
//!
//! A large dataset has millions of labels, and most of them repeat. So a column keeps each distinct
//! text once, and a label is an index into those.

use std::collections::HashMap;
use std::ops::Range;

use motiondeck_shared::codec;
use motiondeck_shared::error::{Error, Result};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

/// The most that a dataset's labels may take, encoded or in memory.
pub const MAX_LABELS_BYTES: usize = 1 << 30;

/// The labels of a dataset. A `.deck` stores them, so a change needs a new
/// [`crate::deck_file::VERSION`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Labels {
    /// By row: a clip's name, in byte order. Names outlast a refresh or an export, and ids do not.
    pub names: Vec<String>,
    /// The columns, in the order of their files.
    pub columns: Vec<LabelColumn>,
}

impl Labels {
    /// Decodes labels that anyone may have written. `None` if they are damaged.
    pub fn decode(encoded: &[u8]) -> Option<Self> {
        let labels = codec::decode::<Self, MAX_LABELS_BYTES>(encoded).ok()?;
        (labels.names.is_sorted() && labels.columns.iter().all(LabelColumn::is_valid))
            .then_some(labels)
    }

    /// The row of the clip with this name.
    pub fn row(&self, name: &str) -> Option<usize> {
        self.names.binary_search_by(|known| known.as_str().cmp(name)).ok()
    }

    /// The labels of these clips alone.
    pub fn subset<'a>(&self, names: impl Iterator<Item = &'a str>) -> Result<Self> {
        let mut rows = Vec::from_iter(names.filter_map(|name| self.row(name)));
        rows.sort_unstable();
        let copy = |column: &LabelColumn| {
            let mut writer = ColumnWriter::new(&column.name);
            for (new, &old) in rows.iter().enumerate() {
                column.labels(old).try_for_each(|it| writer.push(new, it.text, it.span))?;
            }
            Ok(LabelColumn { kind: column.kind, is_list: column.is_list, ..writer.finish() })
        };
        let columns = self.columns.iter().map(copy).collect::<Result<_>>()?;
        Ok(Self { names: rows.iter().map(|&row| self.names[row].clone()).collect(), columns })
    }
}

/// One kind of label, such as a category or a caption. A row may have any number of them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LabelColumn {
    /// The column's name, in lower case.
    pub name: String,
    /// What the texts stand for. It is that of the whole file, so a subset's table has the same types.
    pub kind: LabelKind,
    /// Whether some row of the whole file has several labels, or one with a span.
    pub is_list: bool,
    /// The distinct texts end to end, and where each ends.
    texts: String,
    text_ends: Vec<u32>,
    /// For each label, row after row: the index of its text.
    labels: Vec<u32>,
    /// For each label, up to the last that has a span.
    spans: Vec<Option<[f64; 2]>>,
    /// Where each row's labels end, up to the last row that has any.
    row_ends: Vec<u32>,
}

/// What every text of a column stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum LabelKind {
    /// Only itself.
    #[default]
    Text,
    /// A number, or the lack of one.
    Number,
    /// True or false.
    Boolean,
}

/// One value of one row.
#[derive(Clone, Copy)]
pub struct Label<'a> {
    /// The value.
    pub text: &'a str,
    /// The value's place among [`LabelColumn::texts`].
    pub text_index: usize,
    /// When the label starts and ends, in seconds. The end may be infinite. `None` is the whole clip.
    pub span: Option<[f64; 2]>,
}

impl LabelColumn {
    /// The distinct texts.
    pub fn texts(&self) -> impl ExactSizeIterator<Item = &str> + Clone {
        (0..self.text_ends.len()).map(|index| self.text(index))
    }

    /// The labels of a row.
    pub fn labels(&self, row: usize) -> impl ExactSizeIterator<Item = Label<'_>> + Clone {
        let places = if row < self.row_ends.len() { piece(&self.row_ends, row) } else { 0..0 };
        places.map(|place| {
            let text_index = self.labels[place] as usize;
            let span = self.spans.get(place).copied().flatten();
            Label { text: self.text(text_index), text_index, span }
        })
    }

    /// Rows from this one on have no label.
    pub fn row_bound(&self) -> usize {
        self.row_ends.len()
    }

    /// Whether any label has a span.
    pub fn has_spans(&self) -> bool {
        !self.spans.is_empty()
    }

    fn text(&self, index: usize) -> &str {
        &self.texts[piece(&self.text_ends, index)]
    }

    fn is_valid(&self) -> bool {
        self.text_ends.is_sorted()
            && self.text_ends.iter().all(|&end| self.texts.is_char_boundary(end as usize))
            && self.labels.iter().all(|&text| (text as usize) < self.text_ends.len())
            && self.row_ends.is_sorted()
            && self.row_ends.last().is_none_or(|&end| end as usize <= self.labels.len())
    }
}

/// The place of one of several pieces that lie end to end.
fn piece(ends: &[u32], index: usize) -> Range<usize> {
    index.checked_sub(1).map_or(0, |before| ends[before] as usize)..ends[index] as usize
}

/// Makes a column of text, row after row.
pub struct ColumnWriter {
    column: LabelColumn,
    /// The texts' indices by their hashes, which take less room than copies would.
    known: HashMap<u64, u32>,
}

impl ColumnWriter {
    /// Starts a column with no labels.
    pub fn new(name: &str) -> Self {
        let column = LabelColumn { name: name.into(), ..LabelColumn::default() };
        Self { column, known: HashMap::new() }
    }

    /// Adds a label to a row, which is no earlier than that of the last one.
    pub fn push(&mut self, row: usize, text: &str, span: Option<[f64; 2]>) -> Result<()> {
        let Self { column, known } = self;
        if column.texts.len() + text.len() + size_of_val(&column.labels[..]) > MAX_LABELS_BYTES {
            let why = format!("the labels in `{}` take over 1 GiB", column.name);
            return Err(Error::format(format!("{why}; leave that column out")));
        }
        let hash = xxh3_64(text.as_bytes());
        let found = known.get(&hash).copied().filter(|&index| column.text(index as usize) == text);
        let index = found.unwrap_or_else(|| {
            let index = column.text_ends.len() as u32;
            column.texts += text;
            column.text_ends.push(column.texts.len() as u32);
            known.insert(hash, index);
            index
        });
        if span.is_some() {
            column.spans.resize(column.labels.len(), None);
            column.spans.push(span);
        }
        column.is_list |= span.is_some() || row < column.row_ends.len();
        column.row_ends.resize(row + 1, column.labels.len() as u32);
        column.row_ends[row] += 1;
        column.labels.push(index);
        Ok(())
    }

    /// The column so far.
    pub fn column(&self) -> &LabelColumn {
        &self.column
    }

    /// The column, with no spare room.
    pub fn finish(self) -> LabelColumn {
        let mut column = self.column;
        column.texts.shrink_to_fit();
        column.text_ends.shrink_to_fit();
        column.labels.shrink_to_fit();
        column.spans.shrink_to_fit();
        column.row_ends.shrink_to_fit();
        column
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_that_point_outside_themselves_are_refused() {
        let mut writer = ColumnWriter::new("caption");
        writer.push(0, "été", None).unwrap();
        writer.push(1, "turns", Some([0.5, 1.0])).unwrap();
        let sound = Labels { names: vec!["a".into(), "b".into()], columns: vec![writer.finish()] };
        assert_eq!(Labels::decode(&codec::encode(&sound)).as_ref(), Some(&sound));
        let lies: [fn(&mut Labels); _] = [
            |labels| labels.names.reverse(),
            |labels| labels.columns[0].text_ends[0] = 1,
            |labels| labels.columns[0].text_ends[1] = 99,
            |labels| labels.columns[0].text_ends.reverse(),
            |labels| labels.columns[0].labels[0] = 2,
            |labels| labels.columns[0].row_ends[1] = 3,
            |labels| labels.columns[0].row_ends.reverse(),
        ];
        for lie in lies {
            let mut labels = sound.clone();
            lie(&mut labels);
            assert_eq!(Labels::decode(&codec::encode(&labels)), None);
        }
    }
}

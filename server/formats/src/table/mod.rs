//! A table of finite numbers, as scripts and spreadsheets save one.

mod cells;
mod index;
mod labels;
mod names;

use std::cmp::Reverse;
use std::collections::HashSet;

use self::cells::{SEPARATORS, is_comment, is_heading, number, separator_of, split};
pub use self::index::Pace;
use self::labels::label_columns;
pub use self::names::{joint_names, only_number};
use crate::error::{Notes, Result, bail, quote};

/// Rows of equal length.
#[derive(Debug, Default)]
pub struct Table {
    /// A name for each column, or none at all.
    pub header: Vec<String>,
    pub columns: usize,
    /// What was skipped or is in doubt.
    pub notes: Notes,
    values: Vec<f64>,
}

impl Table {
    /// Gives `None` if no line is a row of `min_columns` numbers.
    pub fn parse(text: &str, min_columns: usize) -> Result<Option<Self>> {
        let Some(separator) = text.lines().find_map(|line| separator_of(line, min_columns)) else {
            return Ok(None);
        };
        let mut table = Self::default();
        let margin = margin(text, separator, min_columns);
        let labels = label_columns(text, separator, min_columns, margin);
        let mut row = Vec::new();
        let mut headings = Vec::new();
        let mut after_empty_cells = false;
        for (line, number) in text.lines().zip(1..) {
            split(line, separator, &mut row);
            if row.is_empty() {
                after_empty_cells |=
                    table.columns > 0 && separator != ' ' && line.contains(separator);
            } else if table.columns == 0 && (is_comment(line) || is_heading(&row, min_columns)) {
                headings.push(line);
            } else if !is_comment(line) {
                for &column in &labels {
                    // An empty label at the end of a row leaves no cell.
                    row.extend((row.len() == margin + column).then_some(""));
                    row.get_mut(margin + column).into_iter().for_each(|cell| *cell = "0");
                }
                table.push_row(&row, margin, number)?;
                if std::mem::take(&mut after_empty_cells) {
                    table
                        .notes
                        .add("skipped a row of empty cells; if it is a lost frame, repair it");
                }
            }
        }
        if table.columns < min_columns {
            return Ok(None);
        }
        table.find_header(&headings, separator, min_columns);
        if labels.last().is_none_or(|last| last + 1 < table.columns) {
            table.check_last_number(text, separator, min_columns)?;
        }
        for &column in labels.iter().rev() {
            let Some(name) = table.header.get(column) else {
                bail!(
                    "column {} is text, and no header names the columns; remove it, or add one",
                    margin + column + 1
                );
            };
            table.notes.add(format!("skipped column {}, which is text", quote(name)));
            table.remove_column(column);
        }
        Ok(Some(table))
    }

    pub fn rows(&self) -> impl Iterator<Item = &[f64]> {
        self.values.chunks_exact(self.columns)
    }

    pub fn row_count(&self) -> usize {
        self.values.len() / self.columns
    }

    pub fn column(&self, column: usize) -> impl Iterator<Item = f64> + Clone {
        self.values.iter().skip(column).step_by(self.columns).copied()
    }

    /// Moves these different columns to the front, and keeps the order of the rest.
    pub fn move_to_front(&mut self, columns: &[usize]) {
        let rest = (0..self.columns).filter(|column| !columns.contains(column));
        let order: Vec<usize> = columns.iter().copied().chain(rest).collect();
        if !order.is_sorted() {
            self.header = order.iter().filter_map(|&at| self.header.get(at).cloned()).collect();
            self.values = self.rows().flat_map(|row| order.iter().map(|&at| row[at])).collect();
        }
    }

    fn remove_column(&mut self, column: usize) {
        let mut places = (0..self.columns).cycle();
        self.values.retain(|_| places.next() != Some(column));
        if !self.header.is_empty() {
            self.header.remove(column);
        }
        self.columns -= 1;
    }

    /// Takes the heading nearest the data that names every column. It may be a comment, and have
    /// a separator of its own, as NumPy's `savetxt` writes one.
    fn find_header(&mut self, headings: &[&str], separator: char, min_columns: usize) {
        let lines = || headings.iter().rev().map(|line| line.trim_start());
        let names = |line: &str, separator| {
            let mut row = Vec::new();
            split(line.trim_start_matches(['#', '/', '%']), separator, &mut row);
            let words = row.iter().filter(|cell| !cell.is_empty() && number(cell).is_none());
            let surplus = row.len().saturating_sub(self.columns);
            let margin = row.iter().take(surplus).take_while(|name| name.is_empty()).count();
            let named = row[margin..].iter().map(|&name| name.to_owned());
            (words.count() >= min_columns).then(|| named.collect::<Vec<_>>())
        };
        let separators = || [separator].into_iter().chain(SEPARATORS);
        let candidates =
            lines().flat_map(|line| separators().filter_map(move |by| names(line, by)));
        // R leaves out the cell above its row numbers.
        let unnamed = usize::from(self.counts_rows(0));
        let lengths = self.columns - unnamed..=self.columns;
        // A row of units below the names repeats itself.
        let variety = |names: &Vec<String>| Reverse(names.iter().collect::<HashSet<_>>().len());
        let whole = candidates.filter(|names| lengths.contains(&names.len()));
        if let Some(names) = whole.min_by_key(variety) {
            self.header = [vec![String::new(); self.columns - names.len()], names].concat();
        } else if lines().any(|line| names(line, separator).is_some()) {
            self.notes.add(
                "ignored a heading that does not have one name for each column, so columns go by \
                 position; if it is a header, correct it",
            );
        }
    }

    fn push_row(&mut self, row: &[&str], margin: usize, line: usize) -> Result<()> {
        let row = &row[margin.min(row.len())..];
        if self.columns == 0 {
            self.columns = row.len();
        }
        if row.len() != self.columns {
            bail!(
                "line {line} ends at column {} and the first row at column {}, so the file is \
                 truncated or damaged; copy or export it again",
                row.len(),
                self.columns
            );
        }
        for (cell, column) in row.iter().zip(margin + 1..) {
            let fault = match number(cell) {
                Some(value) if (value as f32).is_finite() => {
                    self.values.push(value);
                    continue;
                }
                Some(value) if value.is_nan() => "is NaN".into(),
                _ if cell.is_empty() => "is empty".into(),
                _ => format!("is {}, not a finite number", quote(cell)),
            };
            bail!("line {line}, column {column} {fault}; repair the value or remove that row");
        }
        Ok(())
    }

    /// A cut inside the last number leaves a full row, but no line ending. Where the writer gave
    /// every number as many decimals, the last one shows whether it is whole.
    fn check_last_number(&mut self, text: &str, separator: char, min_columns: usize) -> Result<()> {
        let last_line = text.rsplit('\n').next().unwrap_or_default();
        let mut row = Vec::new();
        split(last_line, separator, &mut row);
        let (&[.., neighbour, last], false) = (&row[..], is_comment(last_line)) else {
            return Ok(());
        };
        let decimals = |cell: &str| cell.find(['.', ',']).map_or(0, |point| cell.len() - point);
        let usual = decimals(neighbour);
        let fixed_width = text.lines().rev().skip(1).all(|line| {
            split(line, separator, &mut row);
            let is_data = !(row.is_empty() || is_comment(line) || is_heading(&row, min_columns));
            !is_data || row.iter().rev().take(2).all(|cell| decimals(cell) == usual)
        });
        if !fixed_width {
            self.notes.add(
                "the last line has no ending, so its last number may be truncated; if it is \
                 whole, end the line",
            );
        } else if decimals(last) < usual {
            bail!(
                "line {} stops inside its last number, {}, so the file is truncated; copy or \
                 export it again, or end the line if that number is whole",
                text.lines().count(),
                quote(last)
            );
        }
        Ok(())
    }
}

/// How many columns at the left are empty in every row, as when a sheet's table starts further in.
fn margin(text: &str, separator: char, min_columns: usize) -> usize {
    let mut row = Vec::new();
    let mut margin = None::<usize>;
    for line in text.lines().filter(|line| !is_comment(line)) {
        split(line, separator, &mut row);
        if !row.is_empty() && !is_heading(&row, min_columns) {
            let empty = row.iter().take_while(|cell| cell.is_empty()).count();
            margin = Some(margin.map_or(empty, |margin| margin.min(empty)));
        }
        if margin == Some(0) {
            break;
        }
    }
    margin.unwrap_or(0)
}

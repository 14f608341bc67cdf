//! A table of finite numbers, as scripts and spreadsheets save one.
//!
//! The `csv` crate 1.4 would not split these: it has no runs of spaces, it splits a quoted cell
//! that follows a space, and one open quote in a title takes in the rest of the file.

mod header;

use std::cmp::Reverse;
use std::collections::HashSet;

pub use self::header::{joint_names, only_number};
use crate::context::Context;
use crate::document::Floats;
use crate::error::{Notes, Result, bail, quote};

/// Rows of equal length.
#[derive(Debug, Default)]
pub struct Table {
    /// A name for each column, or none at all.
    pub header: Vec<String>,
    pub columns: usize,
    /// The rate of a column that was named as times.
    pub timed_fps: Option<f64>,
    /// The step of a column of frame numbers: 4 where every fourth frame was kept.
    frame_step: Option<f64>,
    values: Vec<f64>,
}

impl Table {
    /// Parses a table, less its columns of text and those that its header names as an index.
    /// Returns `None` if no line is a row of `min_columns` numbers.
    pub fn parse(text: &str, min_columns: usize, context: &mut Context) -> Result<Option<Self>> {
        let notes = &mut context.notes;
        let Some(separator) = text.lines().find_map(|line| separator_of(line, min_columns)) else {
            return Ok(None);
        };
        let is_above_data = |line: &&str| {
            let row: Vec<&str> = cells(line, separator).collect();
            row.is_empty() || is_comment(line) || is_heading(&row, min_columns)
        };
        let headings: Vec<&str> = text.lines().take_while(is_above_data).collect();
        let numbered = text.lines().zip(1..).skip(headings.len());
        let lines: Vec<(&str, usize)> = numbered.filter(|(line, _)| !is_comment(line)).collect();
        let labels = label_columns(&lines, separator);

        let mut table = Self::default();
        let mut row = Vec::new();
        let mut after_empty_cells = false;
        for &(line, number) in &lines {
            row.clear();
            row.extend(cells(line, separator));
            if row.is_empty() {
                after_empty_cells |= separator != ' ' && line.contains(separator);
                continue;
            }
            for &column in &labels {
                // An empty label at the end of a row leaves no cell.
                row.extend((row.len() == column).then_some(""));
                row.get_mut(column).into_iter().for_each(|cell| *cell = "0");
            }
            table.push_row(&row, number, context.options.are_rollouts)?;
            if std::mem::take(&mut after_empty_cells) {
                notes.add("skipped a row of empty cells; if it is a lost frame, repair it");
            }
        }
        if table.columns < min_columns {
            return Ok(None);
        }
        table.find_header(&headings, separator, min_columns, notes);
        let is_open =
            !is_comment(text.rsplit('\n').next().unwrap_or_default()) && !text.ends_with('\n');
        if is_open && labels.last().is_none_or(|last| last + 1 < table.columns) {
            check_last_number(&lines, separator, notes)?;
        }
        for &column in labels.iter().rev() {
            let Some(name) = table.header.get(column) else {
                bail!(
                    "column {} is text, and no header names the columns; remove it, or add one",
                    column + 1
                );
            };
            notes.add(format!("skipped column {}, which is text", quote(name)));
            table.remove_column(column);
        }
        table.take_named_index(notes);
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

    /// The columns from `first` on, as frames by columns.
    pub fn floats_from(&self, first: usize) -> Floats {
        let values = self.rows().flat_map(|row| &row[first..]).map(|&value| value as f32).collect();
        Floats { shape: vec![self.row_count(), self.columns - first], values }
    }

    /// Moves these distinct columns to the front, and keeps the order of the rest.
    pub fn move_to_front(&mut self, columns: &[usize]) {
        let rest = (0..self.columns).filter(|column| !columns.contains(column));
        let order: Vec<usize> = columns.iter().copied().chain(rest).collect();
        if !order.is_sorted() {
            self.header = order.iter().filter_map(|&at| self.header.get(at).cloned()).collect();
            self.values = self.rows().flat_map(|row| order.iter().map(|&at| row[at])).collect();
        }
    }

    fn remove_column(&mut self, column: usize) {
        let mut columns = (0..self.columns).cycle();
        self.values.retain(|_| columns.next() != Some(column));
        if !self.header.is_empty() {
            self.header.remove(column);
        }
        self.columns -= 1;
    }

    /// Takes the heading nearest the data that names every column. It may be a comment, and have
    /// a separator of its own, as NumPy's `savetxt` writes one.
    fn find_header(
        &mut self,
        headings: &[&str],
        separator: char,
        min_columns: usize,
        notes: &mut Notes,
    ) {
        let lines = || headings.iter().rev().map(|line| line.trim_start());
        let names = |line: &str, separator| {
            let line = line.trim_start_matches(['#', '/', '%']);
            let row: Vec<String> = cells(line, separator).map(String::from).collect();
            let words = row.iter().filter(|cell| !cell.is_empty() && number(cell).is_none());
            (words.count() >= min_columns).then_some(row)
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
            notes.add(
                "ignored a heading that does not have one name for each column, so columns go by \
                 position; if it is a header, correct it",
            );
        }
    }

    fn push_row(&mut self, row: &[&str], line: usize, allows_nan: bool) -> Result<()> {
        if self.columns == 0 {
            self.columns = row.len();
        }
        // Text below the table is reported as a bad cell, not as a short row.
        if row.len() != self.columns && row.iter().any(|cell| number(cell).is_some()) {
            bail!(
                "line {line} ends at column {} and the first row at column {}, so the file is \
                 truncated or damaged; copy or export it again",
                row.len(),
                self.columns
            );
        }
        for (cell, column) in row.iter().zip(1..) {
            let fault = match number(cell) {
                Some(value) if allows_nan || (value as f32).is_finite() => {
                    self.values.push(value);
                    continue;
                }
                Some(value) if value.is_nan() => "is NaN".into(),
                _ if cell.is_empty() => "is empty".into(),
                _ => format!("is {}, not a finite number", quote(cell)),
            };
            bail!(
                "line {line}, column {column} {fault}; repair the value, or remove that row or column"
            );
        }
        Ok(())
    }
}

/// Checks a last line that has no ending, since a cut inside the last number leaves a full row.
/// Where the writer gave every number as many decimals, the last one shows whether it is whole.
fn check_last_number(lines: &[(&str, usize)], separator: char, notes: &mut Notes) -> Result<()> {
    let row = |line| cells(line, separator).collect::<Vec<_>>();
    let [earlier @ .., (last_line, number)] = lines else { return Ok(()) };
    let [.., neighbour, last] = row(last_line)[..] else { return Ok(()) };
    let decimals = |cell: &str| cell.find(['.', ',']).map_or(0, |point| cell.len() - point);
    let usual = decimals(neighbour);
    let mut ends = earlier.iter().flat_map(|(line, _)| row(line).into_iter().rev().take(2));
    if ends.any(|cell| decimals(cell) != usual) {
        notes.add(
            "the last line has no ending, so its last number may be truncated; if it is whole, end \
             the line",
        );
    } else if decimals(last) < usual {
        bail!(
            "line {number} stops inside its last number, {}, so the file is truncated; copy or \
             export it again, or end the line if that number is whole",
            quote(last)
        );
    }
    Ok(())
}

/// The separators in the order in which they are tried, because a row with decimal commas can be
/// split at its commas too.
const SEPARATORS: [char; 5] = [';', '\t', '|', ' ', ','];

/// The separator that makes a line a row of at least `min_columns` numbers, if any does.
fn separator_of(line: &str, min_columns: usize) -> Option<char> {
    SEPARATORS.into_iter().find(|&separator| {
        let row: Vec<&str> = cells(line, separator).collect();
        // In `1, 2, 3` the comma separates; it is no decimal mark.
        let numbers = row.iter().filter(|cell| number(cell).is_some() && !cell.ends_with(','));
        // A header such as `Body 0 X,Body 0 Y` has numbers between its spaces too.
        !is_comment(line) && numbers.count() >= min_columns.max(row.len().div_ceil(2))
    })
}

/// A line's cells, less their padding and quotes, and less empty cells at the end.
fn cells(line: &str, separator: char) -> impl Iterator<Item = &str> {
    // A spreadsheet that took each row for one cell saves it in quotes.
    let inside = line.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    let line = inside.filter(|inside| !inside.contains('"')).unwrap_or(line);
    let is_padding = |c: char| c.is_whitespace() || c == '"' || c == '\'';
    let line = line.trim_end_matches(|c| c == separator || is_padding(c));
    let mut quoted = false;
    let cells = line.split_terminator(move |c| {
        quoted ^= c == '"';
        !quoted && (c == separator || separator == ' ' && c == '\t')
    });
    let cells = cells.map(move |cell| cell.trim_matches(is_padding));
    cells.filter(move |cell| separator != ' ' || !cell.is_empty())
}

/// Parses a cell, which may have a decimal comma or a typographic minus, but no thousands
/// separator.
fn number(cell: &str) -> Option<f64> {
    cell.parse().or_else(|_| cell.replace(',', ".").replace('\u{2212}', "-").parse()).ok()
}

fn is_comment(line: &str) -> bool {
    // A spreadsheet's failed formula starts with `#` too, and is a damaged frame.
    const FAILURES: [&str; 6] = ["#N/A", "#NAME?", "#NUM!", "#REF!", "#VALUE!", "#DIV/0!"];
    let line = line.trim_start();
    ["#", "//", "%"].iter().any(|mark| line.starts_with(mark))
        && !FAILURES.iter().any(|failure| line.starts_with(failure))
}

/// Whether a row above the data is a title or column names, rather than a damaged first frame.
fn is_heading(row: &[&str], min_columns: usize) -> bool {
    let numbers = row.iter().filter(|cell| number(cell).is_some()).count();
    let counts_from = |first: u32| {
        let names = row.iter().skip_while(|cell| number(cell).is_none());
        names.zip(first..).all(|(name, n)| name.parse() == Ok(n))
    };
    // pandas counts from 0, and people from 1. A short run from 1 may be a position.
    let is_numbered = numbers > 1 && counts_from(0) || numbers > 4 && counts_from(1);
    // A lone whole number is a year, say, or the number of frames.
    let is_lone_count = min_columns > 1 && matches!(row, [cell] if cell.parse::<u32>().is_ok());
    let is_damage = row[0].starts_with('#') || row.iter().any(|cell| is_missing_value(cell));
    is_numbered || is_lone_count || numbers < min_columns.min(row.len()) && !is_damage
}

/// Whether a cell marks a missing value, as R, pandas, spreadsheets and Python do.
fn is_missing_value(cell: &str) -> bool {
    ["NA", "N/A", "<NA>", "null", "None"].iter().any(|word| cell.eq_ignore_ascii_case(word))
}

/// The columns of text, such as a gait's phase. They have a word in the first row and no number in
/// most rows. A word in a column of numbers is damage, and is left for the table to report.
fn label_columns(lines: &[(&str, usize)], separator: char) -> Vec<usize> {
    let is_word = |cell: &str| {
        cell.starts_with(char::is_alphabetic) && number(cell).is_none() && !is_missing_value(cell)
    };
    let rows = lines.iter().map(|(line, _)| cells(line, separator).collect::<Vec<_>>());
    let first = rows.clone().next().unwrap_or_default();
    let mut columns: Vec<usize> = (0..first.len()).filter(|&at| is_word(first[at])).collect();
    if !columns.is_empty() {
        let mut count = 0;
        let mut numbers = vec![0; first.len()];
        for row in rows.filter(|row| !row.is_empty()) {
            count += 1;
            numbers.iter_mut().zip(row).for_each(|(n, it)| *n += usize::from(number(it).is_some()));
        }
        columns.retain(|&at| count > 1 && 2 * numbers[at] < count);
    }
    columns
}

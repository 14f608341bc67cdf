//! A table of finite numbers, as scripts and spreadsheets save one.

use crate::error::{Result, bail, quote};
use crate::notes::Notes;

/// Tried in this order, because a row with decimal commas can be split at its commas too.
const SEPARATORS: [char; 5] = [';', '\t', '|', ' ', ','];

/// Rows of equal length.
#[derive(Debug, Default)]
pub struct Table {
    /// A name for each column, or none at all.
    pub header: Vec<String>,
    pub columns: usize,
    /// What was skipped or is in doubt.
    pub notes: Notes,
    values: Vec<f32>,
}

impl Table {
    /// Gives `None` if no line is a row of `min_columns` numbers.
    pub fn parse(text: &str, min_columns: usize) -> Result<Option<Self>> {
        if text.trim_start().starts_with(['<', '{', '[']) || text.starts_with("HIERARCHY") {
            return Ok(None);
        }
        let Some(separator) = text.lines().find_map(|line| separator_of(line, min_columns)) else {
            return Ok(None);
        };
        let mut table = Self::default();
        let (mut row, mut headings, mut after_empty_cells) = (Vec::new(), Vec::new(), false);
        for (line, number) in text.lines().zip(1..) {
            split(line, separator, &mut row);
            if row.is_empty() {
                after_empty_cells |=
                    table.columns > 0 && separator != ' ' && line.contains(separator);
            } else if table.columns == 0 && (is_comment(line) || is_heading(&row, min_columns)) {
                headings.push(line);
            } else if !is_comment(line) {
                table.push_row(&row, number)?;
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
        table.check_last_number(text, separator, min_columns)?;
        Ok(Some(table))
    }

    pub fn rows(&self) -> impl Iterator<Item = &[f32]> {
        self.values.chunks_exact(self.columns)
    }

    pub fn remove_first_column(&mut self) {
        self.values = self.rows().flat_map(|row| &row[1..]).copied().collect();
        self.header = self.header.iter().skip(1).cloned().collect();
        self.columns -= 1;
    }

    /// Takes the heading nearest the data that names every column. It may be a comment, and have
    /// a separator of its own, as NumPy's `savetxt` writes one.
    fn find_header(&mut self, headings: &[&str], separator: char, min_columns: usize) {
        let mut row = Vec::new();
        let mut is_naming = |line, separator| {
            split(str::trim_start_matches(line, ['#', '/']), separator, &mut row);
            let names = row.iter().filter(|cell| number(cell).is_none()).count();
            (names >= min_columns).then(|| row.iter().map(|&name| name.into()).collect::<Vec<_>>())
        };
        let ways = || headings.iter().rev().map(|line| line.trim_start());
        let split_ways = ways().flat_map(|line| {
            [separator].into_iter().chain(SEPARATORS).map(move |separator| (line, separator))
        });
        let mut candidates = split_ways.filter_map(|(line, separator)| is_naming(line, separator));
        if let Some(header) = candidates.find(|names| names.len() == self.columns) {
            self.header = header;
        } else if ways().any(|line| is_naming(line, separator).is_some()) {
            self.notes.add(
                "ignored a heading that does not have one name for each column, so columns go by \
                 position; if it is a header, correct it",
            );
        }
    }

    fn push_row(&mut self, row: &[&str], line: usize) -> Result<()> {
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
        for (cell, column) in row.iter().zip(1..) {
            let fault = match number(cell) {
                Some(value) if value.is_finite() => {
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

fn separator_of(line: &str, min_columns: usize) -> Option<char> {
    let mut row = Vec::new();
    SEPARATORS.into_iter().find(|&separator| {
        split(line, separator, &mut row);
        // In `1, 2, 3` the comma separates; it is no decimal mark.
        let numbers = row.iter().filter(|cell| number(cell).is_some() && !cell.ends_with(','));
        !is_comment(line) && numbers.count() >= min_columns
    })
}

/// Fills `row` with a line's cells, less their padding and quotes, and less empty cells at the end.
fn split<'a>(line: &'a str, separator: char, row: &mut Vec<&'a str>) {
    let mut quoted = false;
    let cells = line.split(|c| {
        quoted ^= c == '"';
        !quoted && (c == separator || separator == ' ' && c == '\t')
    });
    row.clear();
    row.extend(
        cells
            .map(|cell| cell.trim_matches(|c: char| c.is_whitespace() || c == '"'))
            .filter(|cell| separator != ' ' || !cell.is_empty()),
    );
    while row.pop_if(|cell| cell.is_empty()).is_some() {}
}

/// Takes a decimal comma and a typographic minus too. No value here needs a thousands separator.
fn number(cell: &str) -> Option<f32> {
    cell.parse().or_else(|_| cell.replace(',', ".").replace('\u{2212}', "-").parse()).ok()
}

fn is_comment(line: &str) -> bool {
    // A spreadsheet's failed formula starts with `#` too, and is a damaged frame.
    const FAILURES: [&str; 6] = ["#N/A", "#NAME?", "#NUM!", "#REF!", "#VALUE!", "#DIV/0!"];
    let line = line.trim_start();
    ["#", "//", "```"].iter().any(|mark| line.starts_with(mark))
        && !FAILURES.iter().any(|failure| line.starts_with(failure))
}

/// Whether a row above the data is a title or column names, rather than a damaged first frame.
fn is_heading(row: &[&str], min_columns: usize) -> bool {
    let numbers = row.iter().filter(|cell| number(cell).is_some()).count();
    let names = row.strip_prefix(&[""]).unwrap_or(row);
    let numbered_by_pandas = names.iter().zip(0..).all(|(name, n)| name.parse() == Ok(n));
    let is_damage = row[0].starts_with('#') || row.iter().any(|cell| is_missing_value(cell));
    numbered_by_pandas || numbers < min_columns.min(row.len()) && !is_damage
}

/// As R, pandas, spreadsheets and Python write one.
fn is_missing_value(cell: &str) -> bool {
    ["NA", "N/A", "<NA>", "null", "None"].iter().any(|word| cell.eq_ignore_ascii_case(word))
}

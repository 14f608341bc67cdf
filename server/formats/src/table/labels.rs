//! Columns of text, such as a gait's phase, which are no part of a pose.

use super::cells::{is_comment, is_heading, is_missing_value, number, split};

/// The columns, counted after the margin, that have a word in the first row and no number in most
/// rows. A word in a column of numbers is damage, and is left for the table to report.
pub fn label_columns(text: &str, separator: char, min_columns: usize, margin: usize) -> Vec<usize> {
    let is_word = |cell: &str| {
        cell.starts_with(char::is_alphabetic) && number(cell).is_none() && !is_missing_value(cell)
    };
    let mut row = Vec::new();
    let mut rows = 0;
    // Each column with how many of its cells are numbers.
    let mut columns: Vec<(usize, usize)> = Vec::new();
    for line in text.lines().filter(|line| !is_comment(line)) {
        split(line, separator, &mut row);
        if row.is_empty() || rows == 0 && is_heading(&row, min_columns) {
            continue;
        }
        if rows == 0 {
            columns.extend((margin..row.len()).filter(|&at| is_word(row[at])).map(|at| (at, 0)));
        }
        if columns.is_empty() {
            break;
        }
        rows += 1;
        for (column, numbers) in &mut columns {
            *numbers += usize::from(row.get(*column).and_then(|cell| number(cell)).is_some());
        }
    }
    columns.retain(|(_, numbers)| rows > 1 && 2 * numbers < rows);
    columns.into_iter().map(|(column, _)| column - margin).collect()
}

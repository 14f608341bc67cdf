//! A table of text, as scripts and spreadsheets save one.

use std::borrow::Cow;
use std::io::Read;

use csv::{ReaderBuilder, StringRecord};
use motiondeck_cache::labels::ColumnWriter;
use motiondeck_shared::error::{Error, Result};

use super::{Records, is_usual_key, line_at, take_span};
use crate::labels::text;

const SEPARATORS: [u8; 4] = *b",;\t|";
/// The header is among this many first rows, which also show the separator.
const HEAD_ROWS: usize = 30;
/// A row that is read after the file's own. A quote that never closes takes it in.
const LAST_ROW: &str = "\0";

/// How a table is laid out.
struct Dialect {
    separator: u8,
    /// How many rows come before the header, such as a title.
    skipped: usize,
    /// Whether a space follows each separator.
    is_padded: bool,
}

pub fn read(text: &str, records: &mut Records) -> Result<()> {
    if text.trim().is_empty() {
        return Ok(());
    }
    let Dialect { separator, skipped, is_padded } = Dialect::of(text).ok_or_else(|| {
        Error::format(
            "it is no table of labels; give a header such as `name,category`, and a row for each clip",
        )
    })?;
    let text = if is_padded { without_padding(text, separator).into() } else { Cow::from(text) };
    let ended = text.as_bytes().chain(&b"\n"[..]).chain(LAST_ROW.as_bytes());
    let mut rows = rows(ended, separator).skip(skipped).peekable();
    let header = rows.next().unwrap_or_default();
    let mut names = Vec::from_iter(header.iter().map(|name| text::clean(name).to_lowercase()));
    // NumPy writes the header as a comment.
    names[0] = names[0].trim_start_matches(['#', ' ']).into();
    // The columns keep the header's order, even where the first rows have gaps.
    for name in &names {
        records.column(name)?;
    }
    while let Some(row) = rows.next() {
        let added = match rows.peek() {
            Some(_) => add_row(&row, &names, records),
            None if row.as_slice() == LAST_ROW => Ok(()),
            None => Err(Error::format("a quote opens and never closes; close it, or remove it")),
        };
        added.map_err(|why| {
            // A row's position may be that of the line ending before it.
            let start = row.position().map_or(0, |it| it.byte() as usize).min(text.len());
            let endings = text.bytes().skip(start).take_while(|it| b"\r\n".contains(it)).count();
            why.at(format!("line {}", line_at(&text, start + endings)))
        })?;
    }
    records.columns.values_mut().try_for_each(|it| read_decimal_commas(it, separator))
}

fn add_row(row: &StringRecord, names: &[String], records: &mut Records) -> Result<()> {
    if row.iter().skip(names.len()).any(|cell| !cell.trim().is_empty()) {
        return Err(Error::format(format!(
            "it has {} cells and the header {}; put quotes around text that holds the separator",
            row.len(),
            names.len()
        )));
    }
    let mut fields = Vec::from_iter(names.iter().map(String::as_str).zip(row));
    let span = take_span(&mut fields)?;
    fields.into_iter().try_for_each(|(column, text)| records.push(column, text, span))?;
    records.end_row()
}

fn rows(text: impl Read, separator: u8) -> impl Iterator<Item = StringRecord> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true);
    builder.from_reader(text).into_records().map(|row| row.expect("the text is UTF-8 in memory"))
}

impl Dialect {
    /// The best reading has a usual name for its key, and then the most rows as wide as its header.
    fn of(text: &str) -> Option<Self> {
        let reading = |&separator: &u8| {
            let head = Vec::from_iter(rows(text.as_bytes(), separator).take(HEAD_ROWS));
            let is_wide = |row: &StringRecord| row.iter().skip(1).any(|it| !it.trim().is_empty());
            let has_key = |row: &StringRecord| is_wide(row) && row.iter().any(is_usual_key);
            // A label may itself be a word such as `motion`, so a full row ends the search.
            let is_full = |row: &StringRecord| {
                let width = head.iter().map(|it| it.iter().filter(|it| !it.is_empty()).count());
                is_wide(row) && Some(row.iter().filter(|it| !it.is_empty()).count()) == width.max()
            };
            let above = head.iter().position(is_full).unwrap_or_default();
            let with_key = head.iter().take(above + 1).position(has_key);
            let skipped = with_key.or_else(|| head.iter().position(is_wide))?;
            let header = &head[skipped];
            let alike = head[skipped..].iter().filter(|row| row.len() == header.len()).count();
            let is_padded = header.iter().skip(1).any(|name| name.starts_with(' '));
            let score = (with_key.is_some(), alike, header.len());
            Some((score, Self { separator, skipped, is_padded }))
        };
        let readings = SEPARATORS.iter().rev().filter_map(reading);
        readings.max_by_key(|(score, _)| *score).map(|(_, dialect)| dialect)
    }
}

/// Drops the spaces that follow separators, since `csv` sees a quote only at the start of a cell.
fn without_padding(text: &str, separator: u8) -> String {
    let mut is_quoted = false;
    let mut starts_cell = false;
    let is_kept = |&character: &char| {
        is_quoted ^= character == '"';
        let is_padding = starts_cell && character == ' ';
        starts_cell = is_padding || (!is_quoted && character == char::from(separator));
        !is_padding
    };
    text.chars().filter(is_kept).collect()
}

/// Rewrites a column of numbers such as `1,5`. Except between semicolons, `1,500` may as well be
/// thousands, so a column in which no other number tells stays text.
fn read_decimal_commas(writer: &mut ColumnWriter, separator: u8) -> Result<()> {
    let column = writer.column();
    let with_point = |text: &str| text.replace(',', ".");
    let is_number = |text| text::is_missing(text) || text::number(&with_point(text)).is_some();
    let shows_decimals = |text: &str| {
        text.split_once(',').is_some_and(|(_, decimals)| separator == b';' || decimals.len() != 3)
    };
    if column.texts().all(is_number) && column.texts().any(shows_decimals) {
        let mut rewritten = ColumnWriter::new(&column.name);
        for row in 0..column.row_bound() {
            column
                .labels(row)
                .try_for_each(|it| rewritten.push(row, &with_point(it.text), it.span))?;
        }
        *writer = rewritten;
    }
    Ok(())
}

//! Reading a label file into columns, whatever its format. Which column names the clips is decided
//! later.

mod humanml;
mod nested;
mod table;

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use itertools::Itertools;
use motiondeck_cache::Cancel;
use motiondeck_cache::labels::{ColumnWriter, LabelColumn};
use motiondeck_shared::error::{Error, Result};

use super::text::{self, is_named};

/// The usual names of a column of clip names.
const KEY_COLUMNS: [&str; 9] =
    ["name", "filename", "file_name", "clip", "clip_name", "file", "path", "motion", "id"];
/// The names of the fields that give a span. BONES-SEED has `start_time`, and BABEL `start_t`.
const SPAN_COLUMNS: [[&str; 2]; 4] =
    [["start", "end"], ["start_s", "end_s"], ["start_time", "end_time"], ["start_t", "end_t"]];
const MAX_COLUMNS: usize = 1000;
const MAX_TEXT_BYTES: u64 = 2 << 30;

type Span = Option<[f64; 2]>;
/// A column's name, and a text in it.
type Field<'a> = (&'a str, &'a str);

/// The columns of a label file, or of a folder of texts.
pub fn read(path: &Path) -> Result<Vec<LabelColumn>> {
    let mut records = Records::default();
    if path.is_dir() {
        humanml::read(path, &mut records)?;
    } else if starts_with(path, b"PAR1") {
        nested::read_parquet(File::open(path).map_err(unreadable)?, &mut records)?;
    } else {
        let is_json = path.extension().is_some_and(|it| it == "json" || it == "jsonl");
        with_text(path, |text| match is_json || text.trim_start().starts_with(['{', '[']) {
            true => nested::read_json(text, &mut records),
            false => table::read(text, &mut records),
        })?;
    }
    records.columns.retain(|_, writer| writer.column().row_bound() > 0);
    if records.columns.is_empty() {
        return Err(Error::format("it holds no labels; check the path, or save it again"));
    }
    let typed = |mut column: LabelColumn| {
        column.kind = text::kind(&column);
        column
    };
    Ok(records.columns.into_values().map(ColumnWriter::finish).map(typed).collect())
}

/// The files that [`read`] reads for a path.
pub fn files(path: &Path) -> Result<Vec<PathBuf>> {
    let metadata = path.metadata().map_err(unreadable)?;
    match (metadata.is_dir(), metadata.is_file()) {
        (true, _) => humanml::files(path),
        (_, true) => Ok(vec![path.into()]),
        _ => Err(Error::format("it is not a file or a folder; name one")),
    }
}

/// Whether a column is called as columns of clip names usually are.
pub fn is_usual_key(column: &str) -> bool {
    KEY_COLUMNS.iter().any(|known| is_named(column.trim(), known))
}

/// The columns so far. Each record of a file is a row.
#[derive(Default)]
struct Records {
    columns: IndexMap<String, ColumnWriter>,
    row: usize,
}

impl Records {
    /// Adds a label to the present row, unless it is blank.
    fn push(&mut self, column: &str, text: &str, span: Span) -> Result<()> {
        let text = text::clean(text);
        if text.is_empty() {
            return Ok(());
        }
        let index = self.columns.get_index_of(column).map_or_else(|| self.column(column), Ok)?;
        self.columns[index].push(self.row, &text, span)
    }

    /// The index of a column, which is added if it is new.
    fn column(&mut self, name: &str) -> Result<usize> {
        let name = text::clean(name).to_lowercase();
        let entry = self.columns.entry(name);
        let index = entry.index();
        if index == MAX_COLUMNS {
            return Err(Error::format(format!("it has over {MAX_COLUMNS} columns; keep fewer")));
        }
        entry.or_insert_with_key(|name| ColumnWriter::new(name));
        Ok(index)
    }

    fn end_row(&mut self) -> Result<()> {
        self.row += 1;
        Cancel::check()
    }
}

/// Takes the two fields of a span out of a record. Fields of those names that hold no number, such
/// as a first and a last pose, stay as labels.
fn take_span(fields: &mut Vec<Field>) -> Result<Span> {
    let place = |name| fields.iter().position(|(column, _)| is_named(column.trim(), name));
    let found = SPAN_COLUMNS.iter().find_map(|[start, end]| Some([place(start)?, place(end)?]));
    let Some(places) = found else { return Ok(None) };
    let [start, end] = places.map(|place| fields[place]);
    let seconds = |text: &str| text::number(text.trim().replace(',', ".").as_str());
    let is_blank = |text: &str| text.trim().is_empty() || text::is_missing(text.trim());
    let span = match (seconds(start.1), seconds(end.1)) {
        (Some(start), Some(end)) => Some([start, end]),
        (Some(start), None) if is_blank(end.1) => Some([start, f64::INFINITY]),
        (None, Some(end)) if is_blank(start.1) => Some([0.0, end]),
        (None, None) if is_blank(start.1) && is_blank(end.1) => None,
        (None, None) => return Ok(None),
        (first, _) => {
            let (column, text) = if first.is_none() { start } else { end };
            let why = format!("`{column}` is {}", text::quote(text));
            return Err(Error::format(format!("{why}; give seconds, such as 1.5")));
        }
    };
    places.into_iter().sorted().rev().for_each(|place| _ = fields.remove(place));
    Ok(span)
}

fn starts_with(path: &Path, magic: &[u8; 4]) -> bool {
    let mut start = [0; 4];
    File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == *magic
}

/// Lends a file's text, which is UTF-8, or UTF-16 with a byte-order mark.
fn with_text(path: &Path, read: impl FnOnce(&str) -> Result<()>) -> Result<()> {
    if path.metadata().map_err(unreadable)?.len() > MAX_TEXT_BYTES {
        return Err(Error::format("it is over 2 GiB; save it as Parquet"));
    }
    let bytes = fs::read(path).map_err(unreadable)?;
    if bytes.starts_with(b"PK\x03\x04") || bytes.starts_with(b"\xd0\xcf\x11\xe0") {
        return Err(Error::format("it is a workbook or an archive; save the labels as CSV UTF-8"));
    }
    let (text, _, has_errors) = encoding_rs::UTF_8.decode(&bytes);
    if has_errors {
        let line = line_at(&text, text.find(char::REPLACEMENT_CHARACTER).unwrap_or_default());
        let fix = "save it as UTF-8, which a spreadsheet calls \"CSV UTF-8\"";
        return Err(Error::format(format!("line {line} is not UTF-8 text; {fix}")));
    }
    if text.starts_with("version https://git-lfs") {
        let fix = "run `git lfs pull` in its repository";
        return Err(Error::format(format!("it is a Git LFS pointer, not the data; {fix}")));
    }
    read(&text)
}

/// The number of the line that holds a byte.
fn line_at(text: &str, offset: usize) -> usize {
    let ending = if text.contains('\n') { b'\n' } else { b'\r' };
    text.bytes().take(offset).filter(|&byte| byte == ending).count() + 1
}

fn unreadable(error: io::Error) -> Error {
    Error::format(format!("cannot read the labels: {error}; check the path"))
}

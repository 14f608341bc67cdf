//! Tells from a file's first bytes how to decode it.

mod compressed;
mod foreign;
mod npy;
#[cfg(test)]
mod tests;
#[cfg(any(test, feature = "fuzzing"))]
pub mod walk;
mod zip;

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::rc::Rc;

use self::compressed::Compression;
use crate::bytes::{Budget, Span};
use crate::document::{Document, Item};
use crate::error::{Error, Flag, Message, Result, message, quote, unreadable, unsupported};
use crate::pickle::{self, Storages};
use crate::text;

const MAX_TEXT_MIB: u64 = 1024;

/// A decoded file, whose motion format is still to be told.
pub enum Contents {
    Text(String),
    /// From a pickle, joblib, npy, npz or torch file.
    Data(Document),
}

impl Contents {
    /// What this is, for the message that no reader takes it.
    pub fn describe(&self) -> Message {
        match self {
            Self::Text(text) => describe_text(text.trim_start()),
            Self::Data(document) => describe_data(document.root()),
        }
    }
}

/// What is too large for memory is unpacked in `scratch`.
pub fn open(path: &Path, scratch: Option<&Path>) -> Result<Contents> {
    let file = File::open(path).map_err(unreadable)?;
    let size = file.metadata().map_err(unreadable)?.len();
    decode(file, size, &Budget::new(size, scratch))
}

fn decode(mut file: File, size: u64, budget: &Rc<Budget>) -> Result<Contents> {
    let mut head = Vec::with_capacity(64);
    file.by_ref().take(64).read_to_end(&mut head).map_err(unreadable)?;

    let compression = Compression::of(&head);
    let read: fn(&Span, &Rc<Budget>) -> Result<Document> = match head[..] {
        _ if compression.is_some() || pickle::is_pickle(&head) => read_pickle,
        _ if head.starts_with(npy::MAGIC) => npy::read,
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => zip::read,
        _ if let Some(refusal) = foreign::by_magic(&head) => return Err(refusal),
        _ if text::is_text(&head) => {
            let text = text::read_open(file, MAX_TEXT_MIB)?;
            return foreign::by_text(&text).map_or(Ok(Contents::Text(text)), Err);
        }
        _ => {
            let what = "in an unknown binary format (if it is text, save it as UTF-8)";
            return Err(Error::format(unsupported(what)));
        }
    };
    let span = match compression {
        Some(compression) => compression.unpack_pickle(head.chain(file), budget)?,
        None => Span::of_file(file, head, size, budget)?,
    };
    read(&span, budget).map(Contents::Data)
}

fn read_pickle(span: &Span, budget: &Rc<Budget>) -> Result<Document> {
    pickle::read(span, budget, &Storages::None)
}

fn describe_text(text: &str) -> Message {
    let start = text.chars().take(16).collect::<String>().to_lowercase();
    match text.as_bytes() {
        _ if start.starts_with("<!doctype html") || start.starts_with("<html") => {
            "a web page, as a failed download leaves".into()
        }
        [b'<', ..] => message!("XML, not motion (a robot model goes after {})", Flag::Robot),
        [b'{' | b'[', ..] => "JSON".into(),
        _ if text.lines().any(|line| line.starts_with("motions:")) => "a YAML manifest".into(),
        _ => "text with no row of 7 or more numbers".into(),
    }
}

/// Gives the keys of the first clip, where the data is a dict of clips.
fn describe_data(root: Item) -> Message {
    let first = root.entries().and_then(|mut entries| entries.next());
    let inner = first.and_then(|(_, value)| value.entries());
    let keys: Vec<String> = (inner.or(root.entries()).into_iter().flatten())
        .filter_map(|(key, _)| key.text().map(quote))
        .take(12)
        .collect();
    if keys.is_empty() {
        root.describe().into()
    } else {
        message!(
            "a dict with keys {} (to read a root and joints from it, name their keys with {} or {})",
            keys.join(", "),
            Flag::Keys.text("root_pos=KEY,root_rot=KEY,dof_pos=KEY"),
            Flag::Keys.text("qpos=KEY")
        )
    }
}

//! Tells from a file's first bytes how to decode it.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use crate::error::{FormatError, Result};
use crate::text;

const MAX_TEXT_MIB: u64 = 1024;

/// A decoded file, whose motion format is still to be told.
pub enum Contents {
    Text(String),
}

impl Contents {
    /// What this is, for the message that no reader takes it.
    pub fn describe(&self) -> String {
        match self {
            Self::Text(text) => describe_text(text.trim_start()).into(),
        }
    }
}

pub fn open(path: &Path) -> Result<Contents> {
    let mut file = BufReader::new(File::open(path)?);
    let mut head = Vec::new();
    file.by_ref().take(64).read_to_end(&mut head)?;
    if !text::is_text(&head) {
        return Err(FormatError::unsupported("in an unknown binary format"));
    }
    text::read(head.chain(file), MAX_TEXT_MIB).map(Contents::Text)
}

fn describe_text(text: &str) -> &'static str {
    match text.as_bytes() {
        _ if text.starts_with("HIERARCHY") => "a BVH file",
        [b'<', ..] => "XML, not motion (a robot model goes after --robot)",
        [b'{' | b'[', ..] => "JSON",
        _ if text.lines().any(|line| line.starts_with("motions:")) => "a YAML manifest",
        _ => "text with no row of 7 or more numbers",
    }
}

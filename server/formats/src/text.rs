//! Text files, in UTF-8 or in UTF-16 with a byte-order mark, and JSON as people edit it.

use std::borrow::Cow;
use std::fs::File;
use std::io::{Read, Seek};
use std::path::Path;

use jsonc_parser::errors::ParseError;
use jsonc_parser::tokens::Token;
use jsonc_parser::{ParseOptions, Scanner};
use serde::de::DeserializeOwned;

use crate::error::{Result, bail, unreadable};

/// Reads a file's text. A file over the limit is refused before any of it is read.
pub fn read(path: &Path, max_mib: u64) -> Result<String> {
    read_open(File::open(path).map_err(unreadable)?, max_mib)
}

/// Reads the text of a file that is already open, from its start.
pub fn read_open(mut file: File, max_mib: u64) -> Result<String> {
    file.rewind().map_err(unreadable)?;
    let limit = max_mib << 20;
    let mut bytes = Vec::new();
    // A device, or a file that is still growing, holds more than its size says.
    if file.metadata().map_err(unreadable)?.len() > limit
        || file.take(limit + 1).read_to_end(&mut bytes).map_err(unreadable)? as u64 > limit
    {
        bail!("it is over {max_mib} MiB, the most that is read for this kind of file");
    }
    from_bytes(&bytes)
}

/// The text of a whole file, with `\n` line endings.
pub fn from_bytes(bytes: &[u8]) -> Result<String> {
    let text = decode(bytes);
    if text.starts_with("version https://git-lfs") {
        bail!("it is a Git LFS pointer, not the data; run `git lfs pull` in its repository");
    }
    if text.trim().is_empty() {
        bail!("the file is empty; copy or export it again");
    }
    Ok(if text.contains('\r') {
        text.replace("\r\n", "\n").replace('\r', "\n")
    } else {
        text.into()
    })
}

/// The start of a file as text, or nothing for a binary file.
pub fn head(mut source: impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    source.read_to_end(&mut bytes).map_err(unreadable)?;
    Ok(if is_text(&bytes[..bytes.len().min(64)]) { decode(&bytes).into() } else { String::new() })
}

/// Whether a file that starts with these bytes is in a text format, as opposed to a binary one.
pub fn is_text(head: &[u8]) -> bool {
    !decode(head).contains(|c: char| c < ' ' && !c.is_whitespace())
}

/// Decodes UTF-8 or UTF-16. Bytes of other encodings become U+FFFD, which is harmless in a comment
/// and no part of a number.
fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// Whether the text starts as a JSON object does, after any comments.
pub fn is_json_object(text: &str) -> bool {
    let mut scanner = Scanner::new(text, &Default::default());
    let mut tokens = std::iter::from_fn(|| scanner.scan().ok().flatten());
    let first = tokens.find(|it| !matches!(it, Token::CommentLine(_) | Token::CommentBlock(_)));
    first == Some(Token::OpenBrace)
}

/// Parses JSON that may have comments and trailing commas, as DeepMimic's own parser allows.
pub fn parse_json<T: DeserializeOwned>(text: &str) -> Result<T, ParseError> {
    // A missing comma would hide a damaged number, such as `0.12 5`.
    let options = ParseOptions { allow_missing_commas: false, ..ParseOptions::default() };
    jsonc_parser::parse_to_serde_value(text, &options)
}

/// JSON with its comments blanked out, so that a parser that knows none names the right lines.
pub fn without_json_comments(text: &str) -> String {
    let mut blanked = text.to_owned();
    let mut scanner = Scanner::new(text, &Default::default());
    while let Ok(Some(token)) = scanner.scan() {
        if let Token::CommentLine(_) | Token::CommentBlock(_) = token {
            let range = scanner.token_start()..scanner.token_end();
            let blank = |byte| if byte == b'\n' { '\n' } else { ' ' };
            blanked
                .replace_range(range.clone(), &String::from_iter(text[range].bytes().map(blank)));
        }
    }
    blanked
}

//! JSON as people edit it. DeepMimic's own parser takes comments.

use std::borrow::Cow;

/// The text with comments and trailing commas blanked out, so that errors keep their place.
/// `None` if it does not start as a JSON object.
pub fn strict_object(text: &str) -> Option<Cow<'_, str>> {
    let mut start = text.trim_start();
    while let Some(length) = comment_length(start) {
        start = start[length..].trim_start();
    }
    if !start.starts_with('{') {
        return None;
    }

    let mut strict = Cow::Borrowed(text);
    let mut at = 0;
    let mut comma = None;
    let mut blank = |from: usize, length: usize| {
        let space = |byte| if byte == b'\n' { '\n' } else { ' ' };
        let spaces: String = text[from..][..length].bytes().map(space).collect();
        strict.to_mut().replace_range(from..from + length, &spaces);
    };
    while let Some(next) = text[at..].chars().next() {
        if let Some(length) = comment_length(&text[at..]) {
            blank(at, length);
            at += length;
            continue;
        }
        if let (Some(comma), ']' | '}') = (comma, next) {
            blank(comma, 1);
        }
        if !next.is_whitespace() {
            comma = (next == ',').then_some(at);
        }
        at += if next == '"' { string_length(&text[at..]) } else { next.len_utf8() };
    }
    Some(strict)
}

fn comment_length(text: &str) -> Option<usize> {
    let end = match text.as_bytes() {
        [b'/', b'/', ..] => text.find('\n'),
        [b'/', b'*', ..] => text[2..].find("*/").map(|at| at + 4),
        _ => return None,
    };
    Some(end.unwrap_or(text.len()))
}

fn string_length(text: &str) -> usize {
    // So that the opening quote does not close it.
    let mut is_escaped = true;
    let closes = |byte| {
        let closes = byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        closes
    };
    text.bytes().position(closes).map_or(text.len(), |at| at + 1)
}

//! The escaped strings of protocol 0, in which numpy's arrays keep their data too.

/// Decodes Python's `raw-unicode-escape`: Latin-1, with `\uXXXX` and `\UXXXXXXXX`.
pub fn unicode(mut line: &[u8]) -> Option<String> {
    let mut text = String::with_capacity(line.len());
    loop {
        let (code, rest) = match line {
            [] => return Some(text),
            [b'\\', b'u', rest @ ..] => hex(rest, 4)?,
            [b'\\', b'U', rest @ ..] => hex(rest, 8)?,
            [byte, rest @ ..] => (u32::from(*byte), rest),
        };
        // Python lets lone surrogates through, as in names made from undecodable paths.
        text.push(char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER));
        line = rest;
    }
}

/// Decodes the `repr` of a Python 2 string, quotes included.
pub fn string(line: &[u8]) -> Option<Vec<u8>> {
    let ([b'\'', inside @ .., b'\''] | [b'"', inside @ .., b'"']) = line else { return None };
    let mut line = inside;
    let mut bytes = Vec::new();
    loop {
        let (byte, rest) = match line {
            [] => return Some(bytes),
            [b'\\', b'x', rest @ ..] => hex(rest, 2).map(|(code, rest)| (code as u8, rest))?,
            [b'\\', b'n', rest @ ..] => (b'\n', rest),
            [b'\\', b'r', rest @ ..] => (b'\r', rest),
            [b'\\', b't', rest @ ..] => (b'\t', rest),
            [b'\\', byte @ (b'\\' | b'\'' | b'"'), rest @ ..] => (*byte, rest),
            [b'\\', ..] => return None,
            [byte, rest @ ..] => (*byte, rest),
        };
        bytes.push(byte);
        line = rest;
    }
}

/// The number in the first `digits` bytes, and the bytes after it.
fn hex(bytes: &[u8], digits: usize) -> Option<(u32, &[u8])> {
    let (number, rest) = bytes.split_at_checked(digits)?;
    Some((u32::from_str_radix(str::from_utf8(number).ok()?, 16).ok()?, rest))
}

//! Text, however it was saved.

use std::io::Read;

use crate::error::{Result, bail};

/// Reads UTF-8 or UTF-16 with any line endings, and gives it with `\n` endings.
///
/// Bytes of other encodings become U+FFFD, which is harmless in a comment and no part of a number.
pub fn read(source: impl Read, max_mib: u64) -> Result<String> {
    let mut bytes = Vec::new();
    source.take((max_mib << 20) + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > max_mib << 20 {
        bail!("it is over {max_mib} MiB, the most that is read for this kind of file");
    }
    let text = decode(bytes);
    if text.starts_with("version https://git-lfs") {
        bail!("it is a Git LFS pointer, not the data; run `git lfs pull` in its repository");
    }
    if text.trim().is_empty() {
        bail!("the file is empty; copy or export it again");
    }
    Ok(if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text })
}

/// The start of a file as text. It is empty for a binary file, of which little is read.
pub fn head(mut source: impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    source.by_ref().take(64).read_to_end(&mut bytes)?;
    if !is_text(&bytes) {
        return Ok(String::new());
    }
    source.read_to_end(&mut bytes)?;
    Ok(decode(bytes))
}

/// Whether a file that starts with these bytes is text.
pub fn is_text(head: &[u8]) -> bool {
    // 0x1a is the end-of-file mark of DOS.
    !decode(head.to_vec()).contains(|c: char| c < ' ' && !c.is_whitespace() && c != '\x1a')
}

/// Copies nothing where the bytes are valid.
pub fn utf8_lossy(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes)
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
}

fn decode(bytes: Vec<u8>) -> String {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16_lossy(&units)
    };
    let mut text = match bytes[..] {
        [0xff, 0xfe, ..] | [1..=255, 0, 1..=255, 0, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=255, 0, 1..=255, ..] => utf16(u16::from_be_bytes),
        _ => utf8_lossy(bytes),
    };
    text.truncate(text.trim_end_matches('\x1a').len());
    text.drain(..text.len() - text.trim_start_matches('\u{feff}').len());
    text
}

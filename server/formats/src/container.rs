//! Tells from a file's first bytes how to decode it.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use flate2::bufread::{MultiGzDecoder, ZlibDecoder};

use crate::error::{FormatError, Result, bail, quote};
use crate::pickle::{Document, Item};
use crate::text;

const MAX_TEXT_MIB: u64 = 1024;
/// A pickle may unpack to `MIN_UNPACKED` bytes, plus `MAX_INFLATION` times its size, up to
/// `MAX_UNPACKED`. Motion data compresses about threefold.
const MIN_UNPACKED: u64 = 128 << 20;
const MAX_INFLATION: u64 = 64;
const MAX_UNPACKED: u64 = 32 << 30;

/// A decoded file, whose motion format is still to be told.
pub enum Contents {
    Text(String),
    Pickle {
        document: Document,
        /// The most that a reader should make of it.
        max_bytes: u64,
    },
}

impl Contents {
    /// What this is, for the message that no reader takes it.
    pub fn describe(&self) -> String {
        match self {
            Self::Text(text) => describe_text(text.trim_start()).into(),
            Self::Pickle { document, .. } => describe_pickle(document.root()),
        }
    }
}

pub fn open(path: &Path) -> Result<Contents> {
    let mut file = File::open(path)?;
    let size = file.metadata()?.len();
    let mut head = Vec::new();
    file.by_ref().take(64).read_to_end(&mut head)?;
    let stream = BufReader::with_capacity(64 << 10, head.as_slice().chain(file));

    let unsupported = |what| Err(FormatError::unsupported(what));
    let compressed = |method| {
        bail!("it is compressed with {method}; save it again with zlib, gzip or no compression")
    };
    match head[..] {
        [0x80] | [0x80, 2..=5, ..] => pickle(stream, size),
        [0x78, 0x01 | 0x5e | 0x9c | 0xda, ..] => inflate(ZlibDecoder::new(stream), size),
        [0x1f, 0x8b, ..] => inflate(MultiGzDecoder::new(stream), size),
        [b'B', b'Z', b'h', ..] => compressed("bz2"),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => compressed("xz"),
        [0x5d, 0, 0, ..] => compressed("lzma"),
        [0x04, 0x22, 0x4d, 0x18, ..] => compressed("lz4"),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => compressed("zstd"),
        [b'P', b'K', 3, 4, ..] => unsupported("a zip archive, such as an npz, torch or xlsx file"),
        [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => unsupported("an npy file"),
        [b'(', b'd', b'p', ..] | [b'}', b'q', ..] => {
            bail!("it is a pickle of protocol 0 or 1; save it again with protocol 2 or later")
        }
        _ if text::is_text(&head) => text::read(stream, MAX_TEXT_MIB).map(Contents::Text),
        _ => unsupported("in an unknown binary format"),
    }
}

fn inflate(decoder: impl Read, file_size: u64) -> Result<Contents> {
    let mut stream = BufReader::new(decoder);
    if stream.fill_buf().is_ok_and(|head| !matches!(head, [] | [0x80, ..])) {
        bail!("it is compressed, but holds no pickle; decompress it first");
    }
    pickle(stream, file_size)
}

fn pickle(stream: impl BufRead, file_size: u64) -> Result<Contents> {
    let max_bytes =
        file_size.saturating_mul(MAX_INFLATION).saturating_add(MIN_UNPACKED).min(MAX_UNPACKED);
    Ok(Contents::Pickle { document: Document::read(stream, max_bytes)?, max_bytes })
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

/// Gives the keys of the first clip, where the pickle is a dict of clips.
fn describe_pickle(root: Item) -> String {
    let first = root.entries().and_then(|mut entries| entries.next());
    let inner = first.and_then(|(_, value)| value.entries());
    let keys: Vec<String> = (inner.or(root.entries()).into_iter().flatten())
        .filter_map(|(key, _)| key.text().map(quote))
        .take(12)
        .collect();
    if keys.is_empty() {
        format!("a pickle of {}", root.describe())
    } else if keys.iter().any(|key| key == "`pose_quat_global`") {
        "PHC's format for SMPL humans".into()
    } else {
        format!("a pickle with keys {}, and not both `pose_aa` and `dof`", keys.join(", "))
    }
}

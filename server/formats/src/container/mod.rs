//! Tells from a file's first bytes how to decode it.

mod archive;
#[cfg(test)]
mod tests;
#[cfg(any(test, feature = "fuzzing"))]
pub mod walk;

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;
use std::rc::Rc;

use bzip2::bufread::MultiBzDecoder;
use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use lz4_flex::frame::FrameDecoder;
use lzma_rust2::{LzmaReader, XzReader};

use self::archive::{NPY_MAGIC, read_npy, read_zip};
use crate::bytes::{Budget, Span, stream_error, truncated};
use crate::document::{Document, Item};
use crate::error::{Error, Flag, Message, Result, bail, message, quote, unreadable, unsupported};
use crate::{pickle, text};

const MAX_TEXT_MIB: u64 = 1024;

/// A decoded file, whose motion format is still to be told.
pub enum Contents {
    Text(String),
    /// The data of a pickle, joblib, npy, npz or torch file.
    Data(Document),
}

impl Contents {
    /// Says what the file holds, for the message that no reader takes it.
    pub fn describe(&self) -> Message {
        match self {
            Self::Text(text) => describe_text(text.trim_start()),
            Self::Data(document) => describe_data(document.root()),
        }
    }
}

/// Decodes a file. What is too large for memory, or with `on_disk` all of it, is unpacked in the
/// folder `scratch`.
pub fn open(path: &Path, on_disk: bool, scratch: Option<&Path>) -> Result<Contents> {
    let mut file = File::open(path).map_err(unreadable)?;
    let size = file.metadata().map_err(unreadable)?.len();
    let budget = &Budget::new(size, on_disk, scratch);
    let mut head = Vec::with_capacity(64);
    file.by_ref().take(64).read_to_end(&mut head).map_err(unreadable)?;

    if let Some(decoder) = decompressor(&head, &file).map_err(stream_error)? {
        return pickle::read(&unpack_pickle(decoder, budget)?, budget).map(Contents::Data);
    }
    let read: fn(&Span, &Rc<Budget>) -> Result<Document> = match head[..] {
        _ if pickle::is_pickle(&head) => pickle::read,
        _ if head.starts_with(NPY_MAGIC) => read_npy,
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => read_zip,
        _ if let Some(refusal) = foreign_binary(&head) => return Err(Error::format(refusal)),
        _ if text::is_text(&head) => {
            let text = text::read_open(file, MAX_TEXT_MIB)?;
            return foreign_text(&text).map_or(Ok(Contents::Text(text)), Err);
        }
        _ => {
            let what = "in an unknown binary format (if it is text, save it as UTF-8)";
            return Err(Error::format(unsupported(what)));
        }
    };
    read(&Span::of_file(file, head, size, budget)?, budget).map(Contents::Data)
}

fn describe_text(text: &str) -> Message {
    let start = text.chars().take(16).collect::<String>().to_lowercase();
    match text.as_bytes() {
        _ if start.starts_with("<!doctype html") || start.starts_with("<html") => {
            "a web page, as a failed download leaves".into()
        }
        [b'<', ..] => message!("XML, not motion (a robot model goes after {})", Flag::Robot),
        [b'{' | b'[', ..] => "JSON".into(),
        [b'`', b'`', b'`', ..] => "Markdown (remove the lines of backquotes)".into(),
        _ if text.lines().any(|line| line.starts_with("motions:")) => "a YAML manifest".into(),
        _ => "text with no row of 7 or more numbers".into(),
    }
}

/// Lists a dict's keys, or the first clip's if the data is a dict of clips.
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

/// The most memory for decompressing xz or lzma. The highest preset needs 65 MiB.
const MAX_LZMA_KIB: u32 = 80 << 10;

/// Decompresses a file from which `head` has been read, if it is compressed as joblib's may be.
fn decompressor<'a>(head: &'a [u8], rest: &'a File) -> io::Result<Option<Box<dyn Read + 'a>>> {
    let file = || BufReader::with_capacity(64 << 10, head.chain(rest));
    Ok(Some(match head {
        [0x78, 0x01 | 0x5e | 0x9c | 0xda, ..] => Box::new(ZlibDecoder::new(file())),
        [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(file())),
        [b'B', b'Z', b'h', b'1'..=b'9', ..] => Box::new(MultiBzDecoder::new(file())),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => {
            Box::new(XzReader::new_mem_limit(file(), true, MAX_LZMA_KIB))
        }
        [0x5d, 0, 0, ..] => Box::new(LzmaReader::new_mem_limit(file(), MAX_LZMA_KIB, None)?),
        [0x04, 0x22, 0x4d, 0x18, ..] => Box::new(FrameDecoder::new(file())),
        _ => return Ok(None),
    }))
}

/// Decompresses a pickle. Anything else is refused by its first bytes, since it may be huge.
fn unpack_pickle(mut decoder: impl Read, budget: &Budget) -> Result<Span> {
    let mut head = Vec::new();
    decoder.by_ref().take(64).read_to_end(&mut head).map_err(stream_error)?;
    if head.is_empty() {
        return Err(truncated());
    }
    if !pickle::is_pickle(&head) {
        bail!("it is compressed, but holds no pickle; decompress it first");
    }
    budget.unpack(head.chain(decoder))
}

/// The refusal for a format that people keep motion in and that is not read.
fn not_read(what: &str, way_on: impl Into<Message>) -> Message {
    message!("it is {what}, which is not read; {}", way_on.into())
}

const VIA_BVH: &str = "export its animation as BVH, for example with Blender";
/// Acclaim's keywords follow a few lines of comments.
const HEADER_LINES: usize = 32;

/// The refusal for a binary file that starts with these bytes, if it is in a known format that is
/// not read.
fn foreign_binary(head: &[u8]) -> Option<Message> {
    let is = |magic: &[u8]| head.starts_with(magic);
    Some(match head {
        _ if is(b"Kaydara FBX Binary") => not_read("an FBX file", VIA_BVH),
        _ if is(b"glTF\x02\0\0\0") => not_read("a glTF file", VIA_BVH),
        _ if is(b"\x89HDF\r\n\x1a\n") || is(b"MATLAB 7.3 MAT-file") => {
            let fix = "load it with h5py, save each clip's arrays with numpy.savez";
            not_read("an HDF5 file", message!("{fix}, and name them with {}", Flag::Keys))
        }
        _ if is(b"PAR1\x15") => not_read(
            "a Parquet file",
            "load it with pandas, and save each clip's root position, root quaternion and joint \
             angles as CSV",
        ),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => "it is compressed with zstd; decompress it first".into(),
        _ => return None,
    })
}

/// The refusal for a text file, if it is in a known format that is not read.
fn foreign_text(text: &str) -> Option<Error> {
    let has_line =
        |start| text.lines().take(HEADER_LINES).any(|line| line.trim_start().starts_with(start));
    let has_key = |key| text.trim_start().starts_with('{') && text.contains(key);
    if has_line("; FBX ") || has_line("FBXHeaderExtension:") {
        Some(Error::Format(not_read("an FBX file", VIA_BVH)))
    } else if has_line(":FULLY-SPECIFIED") {
        let fix = "convert it and its ASF skeleton to BVH, or use the BVH release of CMU's motions";
        Some(Error::Format(not_read("an Acclaim AMC motion", fix)))
    } else if has_line(":units") && text.contains(":bonedata") {
        let fix = "convert it and its AMC motions to BVH";
        Some(Error::NoMotion(not_read("an Acclaim ASF skeleton", fix)))
    } else if has_key("\"accessors\"") && has_key("\"asset\"") {
        // With no animation it is a mesh, which a folder scan passes over.
        let kind = if has_key("\"animations\"") { Error::Format } else { Error::NoMotion };
        Some(kind(not_read("a glTF file", VIA_BVH)))
    } else {
        None
    }
}

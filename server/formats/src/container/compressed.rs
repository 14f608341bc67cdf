//! The compression that joblib wraps a whole pickle in.

use std::io::{BufReader, Read};

use crate::bytes::{Budget, Span, stream_error, truncated};
use crate::error::{Result, bail};
use crate::pickle;

/// The highest preset of xz needs 65 MiB.
const MAX_LZMA_KIB: u32 = 80 << 10;

#[derive(Clone, Copy)]
pub enum Compression {
    Zlib,
    Gzip,
    Bz2,
    Xz,
    Lzma,
    Lz4,
}

impl Compression {
    pub fn of(head: &[u8]) -> Option<Self> {
        Some(match head {
            [0x78, 0x01 | 0x5e | 0x9c | 0xda, ..] => Self::Zlib,
            [0x1f, 0x8b, ..] => Self::Gzip,
            [b'B', b'Z', b'h', b'1'..=b'9', ..] => Self::Bz2,
            [0xfd, b'7', b'z', b'X', b'Z', ..] => Self::Xz,
            [0x5d, 0, 0, ..] => Self::Lzma,
            [0x04, 0x22, 0x4d, 0x18, ..] => Self::Lz4,
            _ => return None,
        })
    }

    /// Refuses anything else by its first bytes, since it may be a huge archive.
    pub fn unpack_pickle(self, file: impl Read, budget: &Budget) -> Result<Span> {
        let file = BufReader::with_capacity(64 << 10, file);
        let mut decoder: Box<dyn Read> = match self {
            Self::Zlib => Box::new(flate2::bufread::ZlibDecoder::new(file)),
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(file)),
            Self::Bz2 => Box::new(bzip2::bufread::MultiBzDecoder::new(file)),
            Self::Xz => Box::new(lzma_rust2::XzReader::new_mem_limit(file, true, MAX_LZMA_KIB)),
            Self::Lzma => Box::new(
                lzma_rust2::LzmaReader::new_mem_limit(file, MAX_LZMA_KIB, None)
                    .map_err(stream_error)?,
            ),
            Self::Lz4 => Box::new(lz4_flex::frame::FrameDecoder::new(file)),
        };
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
}

//! Where the bytes of a `.deck` are.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

/// A run of a `.deck`'s bytes, and where to put it.
pub struct Part<'a> {
    /// From the start of the file.
    pub offset: u64,
    /// Its XXH3, so that a medium can fetch again what arrives damaged. The header has none.
    pub checksum: Option<u64>,
    /// As long as the run.
    pub into: &'a mut [u8],
}

/// A local file, or an object that is read by range. Calls block, and come from many threads.
pub trait Medium: Send + Sync + 'static {
    /// In bytes.
    fn length(&self) -> io::Result<u64>;

    /// Fills every part. They may be in any order, and the caller checks them. A failure comes with
    /// the index of one that it concerns.
    fn fill(&self, parts: &mut [Part]) -> Result<(), (usize, io::Error)>;

    /// See [`ClipSource::batch_bytes`](crate::ClipSource::batch_bytes).
    fn batch_bytes(&self) -> usize {
        1 << 20
    }
}

impl Medium for File {
    fn length(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn fill(&self, parts: &mut [Part]) -> Result<(), (usize, io::Error)> {
        parts.iter_mut().enumerate().try_for_each(|(at, part)| {
            self.read_exact_at(part.into, part.offset).map_err(|error| match error.kind() {
                io::ErrorKind::UnexpectedEof => (at, io::Error::other("the file is cut short")),
                _ => (at, error),
            })
        })
    }
}

impl Medium for Arc<File> {
    fn length(&self) -> io::Result<u64> {
        File::length(self)
    }

    fn fill(&self, parts: &mut [Part]) -> Result<(), (usize, io::Error)> {
        File::fill(self, parts)
    }
}

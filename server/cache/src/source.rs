//! Where a cache miss is read from.

use std::io::{self, Read};

use motiondeck_shared::shape::Visuals;

use crate::catalog::ClipRecord;
use crate::labels::Labels;

/// A clip, and a buffer of its encoded length.
pub type ClipRead<'a> = (&'a ClipRecord, &'a mut [u8]);

/// The outcome of several reads. A failure comes with the index of a read that it concerns.
pub type BatchResult = Result<(), (usize, io::Error)>;

/// How much a load asks of a local source at a time.
pub(crate) const LOCAL_BATCH_BYTES: usize = 1 << 20;

/// Encoded clips in a file, a server or a bucket. Calls block, and come from many threads.
///
/// An [`io::Error`] that wraps one of our [`Error`](crate::Error)s reaches the caller as that.
/// Damaged data is reported as [`io::ErrorKind::InvalidData`].
pub trait ClipSource: std::any::Any + Send + Sync {
    /// Fills the buffer of every clip.
    fn read(&self, reads: &mut [ClipRead]) -> BatchResult;

    /// How much a load should ask for at a time, which is also the host memory that it takes.
    fn batch_bytes(&self) -> usize {
        LOCAL_BATCH_BYTES
    }

    /// Reads a skeleton's shapes and meshes.
    fn visuals(&self, _skeleton: u32) -> io::Result<Visuals> {
        Ok(Visuals::default())
    }

    /// Reads the clips' labels.
    fn labels(&self) -> io::Result<Labels> {
        Ok(Labels::default())
    }

    /// Names the source in an error, and says how to repair it.
    fn advice(&self) -> String;
}

/// Clips end to end in host memory.
impl ClipSource for Vec<u8> {
    fn read(&self, reads: &mut [ClipRead]) -> BatchResult {
        reads.iter_mut().enumerate().try_for_each(|(at, (clip, into))| {
            let mut bytes = self.get(clip.offset as usize..).unwrap_or_default();
            bytes.read_exact(into).map_err(|error| (at, error))
        })
    }

    fn advice(&self) -> String {
        "it was held in memory".into()
    }
}

/// The error for bytes that are not what was written.
pub(crate) fn damaged(why: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why.to_string())
}

//! Where a cache miss is read from.

use std::io;

use motiondeck_shared::shape::Visuals;

use crate::catalog::ClipRecord;

/// A clip, and room for its `bytes`.
pub type ClipRead<'a> = (&'a ClipRecord, &'a mut [u8]);

/// Encoded clips in a file, a server or a bucket. Calls block, and come from many threads.
///
/// An [`io::Error`] that wraps one of our [`Error`](crate::Error)s reaches the caller as that.
pub trait ClipSource: Send + Sync {
    /// Fills `into`, which is `clip.bytes` long.
    fn read(&self, clip: &ClipRecord, into: &mut [u8]) -> io::Result<()>;

    /// Reads several clips. A failure comes with the index of one that it concerns.
    fn read_many(&self, reads: &mut [ClipRead]) -> Result<(), (usize, io::Error)> {
        let mut reads = reads.iter_mut().enumerate();
        reads.try_for_each(|(at, (clip, into))| self.read(clip, into).map_err(|error| (at, error)))
    }

    /// How much a load should ask for at a time, which is also the host memory that it takes.
    fn batch_bytes(&self) -> usize {
        1 << 20
    }

    /// Reads what a skeleton looks like.
    fn looks(&self, _skeleton: u32) -> io::Result<Visuals> {
        Ok(Visuals::default())
    }

    /// Names the source in an error, and says how to repair it.
    fn advice(&self) -> String;
}

/// Clips end to end in host memory.
impl ClipSource for Vec<u8> {
    fn read(&self, clip: &ClipRecord, into: &mut [u8]) -> io::Result<()> {
        io::Read::read_exact(&mut self.get(clip.offset as usize..).unwrap_or_default(), into)
    }

    fn advice(&self) -> String {
        "it was held in memory".into()
    }
}

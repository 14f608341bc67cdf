//! Reads a [`Span`] from front to back, and steps over data without reading it.

use std::borrow::Cow;
use std::io::{self, BufRead, Read, Seek, SeekFrom};

use super::{Span, truncated};
use crate::error::Result;

/// On disk the window starts small after each jump, since little lies between two arrays.
const MIN_WINDOW: u64 = 2 << 10;
const MAX_WINDOW: u64 = 256 << 10;

pub struct Cursor<'a> {
    span: &'a Span,
    position: u64,
    window: Cow<'a, [u8]>,
    window_start: u64,
}

impl<'a> Cursor<'a> {
    pub fn new(span: &'a Span) -> Self {
        Self { span, position: 0, window: Cow::Borrowed(&[]), window_start: 0 }
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    pub fn remaining(&self) -> u64 {
        self.span.len().saturating_sub(self.position)
    }

    /// The next bytes: at least `count` of them, or all that remain.
    #[inline]
    pub fn peek(&mut self, count: usize) -> Result<&[u8]> {
        if self.buffered().len() < count {
            self.refill(count as u64)?;
        }
        Ok(self.buffered())
    }

    #[inline]
    pub fn next(&mut self, count: usize) -> Result<&[u8]> {
        if self.peek(count)?.len() < count {
            return Err(truncated());
        }
        let start = (self.position - self.window_start) as usize;
        self.position += count as u64;
        Ok(&self.window[start..][..count])
    }

    #[inline]
    pub fn fixed<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.next(N)?.first_chunk().copied().ok_or_else(truncated)
    }

    /// A little-endian number of `N` bytes.
    #[inline]
    pub fn unsigned<const N: usize>(&mut self) -> Result<u64> {
        let mut wide = [0; 8];
        wide[..N].copy_from_slice(&self.fixed::<N>()?);
        Ok(u64::from_le_bytes(wide))
    }

    /// Steps over bytes, and gives where they are.
    pub fn span(&mut self, count: u64) -> Result<Span> {
        let span = self.span.slice(self.position, count)?;
        self.position += count;
        Ok(span)
    }

    #[inline]
    fn buffered(&self) -> &[u8] {
        let offset = self.position.checked_sub(self.window_start);
        offset.and_then(|offset| self.window.get(offset as usize..)).unwrap_or_default()
    }

    #[cold]
    fn refill(&mut self, count: u64) -> Result<()> {
        let start = self.position.min(self.span.len());
        let window_end = self.window_start + self.window.len() as u64;
        (self.window, self.window_start) = match self.span.in_memory() {
            Some(all) => (all.into(), 0),
            None => {
                let in_sequence = (self.window_start..=window_end).contains(&start);
                let grown = if in_sequence { 2 * self.window.len() as u64 } else { 0 };
                let len = grown.clamp(MIN_WINDOW, MAX_WINDOW).max(count).min(self.remaining());
                (self.span.bytes(start, len)?, start)
            }
        };
        Ok(())
    }
}

impl BufRead for Cursor<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.peek(1).map_err(io::Error::other)
    }

    fn consume(&mut self, count: usize) {
        self.position += count as u64;
    }
}

impl Read for Cursor<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}

impl Seek for Cursor<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(offset) => self.span.len().checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

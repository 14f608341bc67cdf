//! A pickle's bytes, and a limit on the memory that they may turn into.

use std::io::{self, BufRead, ErrorKind, Read};

use crate::error::{FormatError, Result, bail};

/// A length in a file is only a claim, so no more than this is reserved before the bytes arrive.
const MAX_RESERVED: u64 = 16 << 20;
const MAX_LINE: u64 = 1024;

pub struct Input<R> {
    stream: R,
    position: u64,
    spent: u64,
    budget: u64,
}

impl<R: BufRead> Input<R> {
    pub fn new(stream: R, budget: u64) -> Self {
        Self { stream, position: 0, spent: 0, budget }
    }

    /// Counts memory against the budget, before it is taken.
    pub fn spend(&mut self, bytes: u64) -> Result<()> {
        self.spent = self.spent.saturating_add(bytes);
        if self.spent > self.budget {
            bail!(
                "the pickle would unpack to over {} MiB, the limit for a file of its size; if it \
                 is not damaged, save it uncompressed or in several files",
                self.budget >> 20
            );
        }
        Ok(())
    }

    pub fn fixed<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.stream.read_exact(&mut bytes).map_err(stream_error)?;
        self.position += N as u64;
        Ok(bytes)
    }

    /// An unsigned little-endian number of `N` bytes.
    pub fn unsigned<const N: usize>(&mut self) -> Result<u64> {
        let mut wide = [0; 8];
        wide[..N].copy_from_slice(&self.fixed::<N>()?);
        Ok(u64::from_le_bytes(wide))
    }

    pub fn bytes(&mut self, count: u64) -> Result<Vec<u8>> {
        self.spend(count)?;
        let mut bytes = Vec::with_capacity(count.min(MAX_RESERVED) as usize);
        self.stream.by_ref().take(count).read_to_end(&mut bytes).map_err(stream_error)?;
        if (bytes.len() as u64) < count {
            return Err(truncated());
        }
        self.position += count;
        Ok(bytes)
    }

    /// Bytes that follow their count, which is `N` bytes wide.
    pub fn counted<const N: usize>(&mut self) -> Result<Vec<u8>> {
        let count = self.unsigned::<N>()?;
        self.bytes(count)
    }

    pub fn line(&mut self) -> Result<String> {
        let mut line = Vec::new();
        self.stream.by_ref().take(MAX_LINE).read_until(b'\n', &mut line).map_err(stream_error)?;
        let length = line.len() as u64;
        self.spend(length)?;
        self.position += length;
        match line.pop() {
            Some(b'\n') => Ok(String::from_utf8_lossy(&line).into_owned()),
            _ if length < MAX_LINE => Err(truncated()),
            _ => Err(self.damaged("a name with no end")),
        }
    }

    /// Reading to the end also makes a decompressor verify its checksum.
    pub fn expect_end(&mut self) -> Result<()> {
        if !self.stream.fill_buf().map_err(stream_error)?.is_empty() {
            bail!(
                "more data follows the pickle's end at byte {}; save all clips in one dict, with \
                 one call to dump",
                self.position
            );
        }
        Ok(())
    }

    pub fn damaged(&self, cause: &str) -> FormatError {
        FormatError::new(format!(
            "the pickle is damaged at byte {} ({cause}); copy or export it again",
            self.position
        ))
    }
}

fn truncated() -> FormatError {
    FormatError::new("the pickle ends early, so the file is truncated; copy or download it again")
}

fn stream_error(error: io::Error) -> FormatError {
    match error.kind() {
        ErrorKind::UnexpectedEof => truncated(),
        ErrorKind::InvalidInput | ErrorKind::InvalidData => {
            FormatError::new("its compressed data is damaged; copy or download it again")
        }
        _ => error.into(),
    }
}

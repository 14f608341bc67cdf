//! A run of bytes in memory, on disk or in a zip member that is yet to be unpacked.

use std::borrow::Cow;
use std::cell::{Cell, OnceCell};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::rc::Rc;

use flate2::bufread::DeflateDecoder;

use super::{Budget, Cursor, stream_error, truncated};
use crate::error::{Result, bail, unreadable};

const CHECKSUM_CHUNK: u64 = 1 << 20;

/// Cheap to clone and to slice: nothing is read until [`Span::bytes`].
#[derive(Clone)]
pub struct Span {
    source: Rc<Source>,
    start: u64,
    len: u64,
}

enum Source {
    Memory(Vec<u8>),
    Disk(Rc<Disk>),
    Member(Box<Member>),
}

impl From<Vec<u8>> for Span {
    fn from(bytes: Vec<u8>) -> Self {
        Self { start: 0, len: bytes.len() as u64, source: Rc::new(Source::Memory(bytes)) }
    }
}

impl Span {
    /// All of an open file of `size` bytes, from which `head` has been read.
    pub fn of_file(file: File, mut head: Vec<u8>, size: u64, budget: &Budget) -> Result<Self> {
        if !budget.fits_in_memory(size) {
            return Ok(Self::on_disk(Disk::new(file, size), 0..size));
        }
        let rest = size.saturating_sub(head.len() as u64);
        head.reserve_exact(rest as usize);
        read_up_to(&file, rest, &mut head)?;
        Ok(head.into())
    }

    pub(super) fn on_disk(disk: Rc<Disk>, range: Range<u64>) -> Self {
        let source = Rc::new(Source::Disk(disk));
        Self { source, start: range.start, len: range.end - range.start }
    }

    /// The content of the zip member that these bytes hold. Its first use unpacks and verifies it.
    pub fn unpacked(self, packing: Packing, budget: Rc<Budget>) -> Self {
        let member = Member { raw: self, packing, budget, content: OnceCell::new() };
        Self { source: Rc::new(Source::Member(Box::new(member))), start: 0, len: packing.size }
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn slice(&self, start: u64, len: u64) -> Result<Self> {
        self.check(start, len)?;
        Ok(Self { source: self.source.clone(), start: self.start + start, len })
    }

    /// Borrowed from memory, or read from disk.
    pub fn bytes(&self, start: u64, len: u64) -> Result<Cow<'_, [u8]>> {
        self.check(start, len)?;
        let start = self.start + start;
        match &*self.source {
            Source::Memory(bytes) => Ok(bytes[start as usize..][..len as usize].into()),
            Source::Disk(disk) => disk.read(start, len).map(Cow::Owned),
            Source::Member(member) => member.content()?.bytes(start, len),
        }
    }

    /// All the bytes, if they cost nothing to get.
    pub fn in_memory(&self) -> Option<&[u8]> {
        let whole = match &*self.source {
            Source::Memory(bytes) => bytes,
            Source::Disk(_) => return None,
            Source::Member(member) => member.content.get()?.as_ref().ok()?.in_memory()?,
        };
        Some(&whole[self.start as usize..][..self.len as usize])
    }

    fn check(&self, start: u64, len: u64) -> Result<()> {
        start.checked_add(len).filter(|&end| end <= self.len).map(drop).ok_or_else(truncated)
    }
}

/// What a zip's directory says of a member.
#[derive(Clone, Copy)]
pub struct Packing {
    pub deflated: bool,
    pub size: u64,
    pub checksum: u32,
}

struct Member {
    raw: Span,
    packing: Packing,
    budget: Rc<Budget>,
    content: OnceCell<Result<Span>>,
}

impl Member {
    fn content(&self) -> Result<&Span> {
        self.content.get_or_init(|| self.unpack()).as_ref().map_err(Clone::clone)
    }

    fn unpack(&self) -> Result<Span> {
        let Packing { deflated, size, checksum } = self.packing;
        let content = if deflated {
            self.budget.check_unpacked(size)?;
            self.budget.unpack(DeflateDecoder::new(Cursor::new(&self.raw)).take(size))?
        } else {
            // Members may overlap, and each is read whole to verify it.
            self.budget.decoded.spend(self.raw.len)?;
            self.raw.clone()
        };
        // torch can be told to leave checksums out.
        if content.len != size || (checksum != 0 && crc32(&content)? != checksum) {
            bail!("its data does not match the zip's checksum; copy or download the file again");
        }
        Ok(content)
    }
}

fn crc32(span: &Span) -> Result<u32> {
    let mut hasher = crc32fast::Hasher::new();
    for start in (0..span.len).step_by(CHECKSUM_CHUNK as usize) {
        hasher.update(&span.bytes(start, CHECKSUM_CHUNK.min(span.len - start))?);
    }
    Ok(hasher.finalize())
}

pub(super) struct Disk {
    file: File,
    len: Cell<u64>,
}

impl Disk {
    pub fn new(file: File, len: u64) -> Rc<Self> {
        Rc::new(Self { file, len: Cell::new(len) })
    }

    pub fn len(&self) -> u64 {
        self.len.get()
    }

    pub fn append(&self, bytes: &[u8]) -> io::Result<()> {
        (&self.file).seek(SeekFrom::Start(self.len()))?;
        (&self.file).write_all(bytes)?;
        self.len.set(self.len() + bytes.len() as u64);
        Ok(())
    }

    fn read(&self, start: u64, len: u64) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(len as usize);
        (&self.file).seek(SeekFrom::Start(start)).map_err(unreadable)?;
        read_up_to(&self.file, len, &mut bytes)?;
        if (bytes.len() as u64) < len { Err(truncated()) } else { Ok(bytes) }
    }
}

/// Unlike `read_exact`, this needs no zeroed buffer.
fn read_up_to(file: &File, len: u64, bytes: &mut Vec<u8>) -> Result<()> {
    file.take(len).read_to_end(bytes).map(drop).map_err(stream_error)
}

//! The bytes of a binary file, wherever they lie, and the limits on what they may turn into.

use std::borrow::Cow;
use std::cell::{Cell, OnceCell};
use std::fs::File;
use std::io;
use std::io::{BufRead, ErrorKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use flate2::bufread::DeflateDecoder;

use crate::error::{Error, Result, bail, unreadable};

pub fn truncated() -> Error {
    Error::format("its data ends early, so the file is truncated; copy or download it again")
}

/// Converts a stream's error. Only the system's own are I/O errors: the rest mean damaged data.
pub fn stream_error(error: io::Error) -> Error {
    let error = match error.downcast::<Error>() {
        Ok(ours) => return ours,
        Err(error) => error,
    };
    match error.kind() {
        _ if error.raw_os_error().is_some() => unreadable(error),
        ErrorKind::UnexpectedEof => truncated(),
        _ => Error::format("its compressed data is damaged; copy or download it again"),
    }
}

const CHECKSUM_CHUNK: u64 = 1 << 20;

/// A run of bytes in memory, on disk or in a zip member that is yet to be unpacked. It is cheap to
/// clone and to slice: nothing is read until [`Span::bytes`].
#[derive(Clone)]
pub struct Span {
    source: Rc<Source>,
    start: u64,
    len: u64,
}

enum Source {
    Memory(Vec<u8>),
    Disk(Rc<File>),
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
            return Ok(Self::on_disk(Rc::new(file), 0..size));
        }
        let rest = size.saturating_sub(head.len() as u64);
        head.reserve_exact(rest as usize);
        read_up_to(&file, rest, &mut head)?;
        Ok(head.into())
    }

    fn on_disk(file: Rc<File>, range: Range<u64>) -> Self {
        let source = Rc::new(Source::Disk(file));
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

    /// Returns a range of the bytes, borrowed from memory or read from disk.
    pub fn bytes(&self, start: u64, len: u64) -> Result<Cow<'_, [u8]>> {
        self.check(start, len)?;
        let start = self.start + start;
        match &*self.source {
            Source::Memory(bytes) => Ok(bytes[start as usize..][..len as usize].into()),
            Source::Disk(file) => read_range(file, start, len).map(Cow::Owned),
            Source::Member(member) => member.content()?.bytes(start, len),
        }
    }

    /// All the bytes, if they are already in memory.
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

fn read_range(mut file: &File, start: u64, len: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(len as usize);
    file.seek(SeekFrom::Start(start)).map_err(unreadable)?;
    read_up_to(file, len, &mut bytes)?;
    if (bytes.len() as u64) < len { Err(truncated()) } else { Ok(bytes) }
}

/// Appends up to `len` bytes. Unlike `read_exact`, this needs no zeroed buffer.
fn read_up_to(file: &File, len: u64, bytes: &mut Vec<u8>) -> Result<()> {
    file.take(len).read_to_end(bytes).map(drop).map_err(stream_error)
}

/// On disk the window starts small after each jump, since little lies between two arrays.
const MIN_WINDOW: u64 = 2 << 10;
const MAX_WINDOW: u64 = 256 << 10;

/// Reads a [`Span`] from front to back, and can step over data without reading it.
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

    /// Steps over `count` bytes, and returns their span.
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

/// How much of a file's data is kept in memory. It is modest because files are read on many
/// threads.
const IN_MEMORY: u64 = 32 << 20;
const CHUNK: u64 = 1 << 20;
/// What any file is allowed under each limit, however small it is.
const FLOOR: u64 = 128 << 20;

/// What reading one file may cost. Each limit grows with the file's size, so a small file is cheap.
pub struct Budget {
    /// Decompressed bytes. Motion data compresses about threefold.
    unpacked: Limit,
    /// The memory of a pickle's dicts, lists and names, without the data of its arrays.
    pub objects: Limit,
    /// Values handed to readers. Many references may share one array, and each gets a copy.
    pub decoded: Limit,
    memory_left: Cell<u64>,
    scratch: Option<PathBuf>,
    spill: OnceCell<Rc<File>>,
}

impl Budget {
    pub fn new(file_size: u64, scratch: Option<&Path>) -> Rc<Self> {
        let limit = |times: u64, most: u64, excess, fix| Limit {
            spent: Cell::new(0),
            most: file_size.saturating_mul(times).saturating_add(FLOOR).min(most),
            excess,
            fix,
        };
        Rc::new(Self {
            unpacked: limit(64, 256 << 30, "it would unpack to", "save it uncompressed"),
            objects: limit(16, 2 << 30, "its objects would take", "save numbers as numpy arrays"),
            decoded: limit(128, u64::MAX, "its arrays repeat the same data to", "save each once"),
            memory_left: Cell::new(IN_MEMORY),
            scratch: scratch.map(Path::to_owned),
            spill: OnceCell::new(),
        })
    }

    /// Makes a small file go through the code that reads a large one from disk.
    #[cfg(any(test, feature = "fuzzing"))]
    pub fn use_up_memory(&self) {
        self.memory_left.set(0);
    }

    /// Reserves this much of the file's memory, if that much is left.
    pub fn fits_in_memory(&self, bytes: u64) -> bool {
        self.memory_left.get().checked_sub(bytes).map(|left| self.memory_left.set(left)).is_some()
    }

    /// Reads a decoder to its end: into memory if it fits, and otherwise into a temporary file.
    pub fn unpack(&self, mut decoder: impl Read) -> Result<Span> {
        let mut read = |most: u64, bytes: &mut Vec<u8>| {
            let count = decoder.by_ref().take(most).read_to_end(bytes).map_err(stream_error)?;
            self.unpacked.spend(count as u64)
        };
        let mut bytes = Vec::new();
        read(self.memory_left.get() + 1, &mut bytes)?;
        if self.fits_in_memory(bytes.len() as u64) {
            bytes.shrink_to_fit();
            return Ok(bytes.into());
        }

        let spill = self.spill()?;
        // The decoder may read an earlier part of the same file, which moves its position.
        let end = || (&**spill).seek(SeekFrom::End(0)).map_err(|error| self.cannot_spill(&error));
        let start = end()?;
        while !bytes.is_empty() {
            end()?;
            (&**spill).write_all(&bytes).map_err(|error| self.cannot_spill(&error))?;
            bytes.clear();
            bytes.shrink_to(CHUNK as usize);
            read(CHUNK, &mut bytes)?;
        }
        Ok(Span::on_disk(spill.clone(), start..end()?))
    }

    /// Refuses a size that is known beforehand, without spending the time to reach the limit.
    pub fn check_unpacked(&self, bytes: u64) -> Result<()> {
        self.unpacked.check(self.unpacked.spent.get().saturating_add(bytes))
    }

    fn spill(&self) -> Result<&Rc<File>> {
        if let Some(spill) = self.spill.get() {
            return Ok(spill);
        }
        let file = tempfile::tempfile_in(self.folder()).map_err(|e| self.cannot_spill(&e))?;
        Ok(self.spill.get_or_init(|| Rc::new(file)))
    }

    fn folder(&self) -> PathBuf {
        self.scratch.clone().unwrap_or_else(std::env::temp_dir)
    }

    fn cannot_spill(&self, error: &io::Error) -> Error {
        let folder = self.folder();
        let fix = "make room there, or save it uncompressed";
        Error::io(format!("cannot unpack it in {}: {error}; {fix}", folder.display()))
    }
}

/// A count of bytes that may not pass a limit.
pub struct Limit {
    spent: Cell<u64>,
    most: u64,
    excess: &'static str,
    fix: &'static str,
}

impl Limit {
    #[inline]
    pub fn spend(&self, bytes: u64) -> Result<()> {
        let spent = self.spent.get().saturating_add(bytes);
        self.check(spent).map(|()| self.spent.set(spent))
    }

    fn check(&self, spent: u64) -> Result<()> {
        let Self { most, excess, fix, .. } = *self;
        if spent > most {
            bail!(
                "{excess} over {} MiB, the limit for a file of its size; if it is not damaged, \
                 {fix}",
                most >> 20
            );
        }
        Ok(())
    }
}

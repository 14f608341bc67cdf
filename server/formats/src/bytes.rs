//! The bytes of a binary file, wherever they lie, and the limits on what they may turn into.

use std::borrow::Cow;
use std::cell::{Cell, LazyCell, OnceCell};
use std::fs::File;
use std::io::{self, BufRead, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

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

/// What is read when it is first used.
pub type Lazy<T> = LazyCell<Result<T>, Box<dyn FnOnce() -> Result<T>>>;

/// A run of bytes in memory, on disk or in a zip member that is yet to be unpacked. It is cheap to
/// clone and to slice: nothing is read until [`Span::bytes`].
#[derive(Clone)]
pub struct Span {
    source: Rc<Source>,
    start: u64,
    pub len: u64,
}

enum Source {
    Memory(Vec<u8>),
    Disk(Rc<File>),
    Lazy(Lazy<Span>),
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
            return Ok(Self { source: Rc::new(Source::Disk(file.into())), start: 0, len: size });
        }
        let rest = size.saturating_sub(head.len() as u64);
        head.reserve_exact(rest as usize);
        file.take(rest).read_to_end(&mut head).map_err(unreadable)?;
        Ok(head.into())
    }

    /// The `len` bytes that `read` returns. It is called at their first use.
    pub fn lazy(len: u64, read: impl FnOnce() -> Result<Self> + 'static) -> Self {
        Self { source: Rc::new(Source::Lazy(Lazy::new(Box::new(read)))), start: 0, len }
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
            Source::Lazy(content) => content.as_ref().map_err(Clone::clone)?.bytes(start, len),
        }
    }

    fn check(&self, start: u64, len: u64) -> Result<()> {
        start.checked_add(len).filter(|&end| end <= self.len).map(drop).ok_or_else(truncated)
    }
}

fn read_range(mut file: &File, start: u64, len: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(len as usize);
    file.seek(SeekFrom::Start(start)).map_err(unreadable)?;
    // Unlike `read_exact`, this needs no zeroed buffer.
    file.take(len).read_to_end(&mut bytes).map_err(unreadable)?;
    if (bytes.len() as u64) < len { Err(truncated()) } else { Ok(bytes) }
}

/// The window starts small after each jump, since little lies between two arrays.
const MIN_WINDOW: u64 = 2 << 10;
const MAX_WINDOW: u64 = 256 << 10;

/// Reads a [`Span`] from front to back, and can step over data without reading it.
pub struct Cursor<'a> {
    span: &'a Span,
    pub position: u64,
    window: Cow<'a, [u8]>,
    window_start: u64,
}

impl<'a> Cursor<'a> {
    pub fn new(span: &'a Span) -> Self {
        Self { span, position: 0, window: Cow::Borrowed(&[]), window_start: 0 }
    }

    pub fn remaining(&self) -> u64 {
        self.span.len.saturating_sub(self.position)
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
        let start = self.position.min(self.span.len);
        let window_end = self.window_start + self.window.len() as u64;
        let in_sequence = (self.window_start..=window_end).contains(&start);
        let grown = if in_sequence { 2 * self.window.len() as u64 } else { 0 };
        let len = grown.clamp(MIN_WINDOW, MAX_WINDOW).max(count).min(self.remaining());
        self.window = self.span.bytes(start, len)?;
        self.window_start = start;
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
            SeekFrom::End(offset) => self.span.len.checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

/// How much of a file's data is kept in memory. It is modest because files are read on many
/// threads.
const IN_MEMORY: u64 = 32 << 20;
/// Bytes up to this long may be a Python 2 string, so they are always kept in memory.
pub const MAX_SHORT_BYTES: u64 = 255;
pub const CHUNK: u64 = 1 << 20;
/// What any file is allowed under each limit, however small it is.
const FLOOR: u64 = 128 << 20;

/// What reading one file may cost. Each limit grows with the file's size, so a small file is cheap.
pub struct Budget {
    /// Decompressed bytes. Motion data compresses about threefold.
    pub unpacked: Limit,
    /// The memory of a pickle's dicts, lists and names, without the data of its arrays.
    pub objects: Limit,
    /// Values handed to readers. Many references may share one array, and each gets a copy.
    pub decoded: Limit,
    /// Whether those values may be NaN or infinite, as a rollout's may.
    pub allows_nan: Cell<bool>,
    memory_left: Cell<u64>,
    scratch: PathBuf,
    spill: OnceCell<Result<Rc<File>>>,
}

impl Budget {
    /// With `on_disk`, even a small file is read as one that is too large for memory.
    pub fn new(file_size: u64, on_disk: bool, scratch: Option<&Path>) -> Rc<Self> {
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
            allows_nan: Cell::new(false),
            memory_left: Cell::new(if on_disk { 0 } else { IN_MEMORY }),
            scratch: scratch.map_or_else(std::env::temp_dir, Path::to_owned),
            spill: OnceCell::new(),
        })
    }

    /// Reserves this much of the file's memory, if that much is left.
    fn fits_in_memory(&self, bytes: u64) -> bool {
        self.memory_left.get().checked_sub(bytes).map(|left| self.memory_left.set(left)).is_some()
    }

    /// Reads a decoder to its end: into memory if it fits, and otherwise into a temporary file.
    pub fn unpack(&self, mut decoder: impl Read) -> Result<Span> {
        let mut read = |most: u64, bytes: &mut Vec<u8>| {
            let count = decoder.by_ref().take(most).read_to_end(bytes).map_err(stream_error)?;
            self.unpacked.spend(count as u64)
        };
        let mut bytes = Vec::new();
        read(self.memory_left.get().max(MAX_SHORT_BYTES) + 1, &mut bytes)?;
        let len = bytes.len() as u64;
        if self.fits_in_memory(len) || len <= MAX_SHORT_BYTES && self.objects.spend(len).is_ok() {
            bytes.shrink_to_fit();
            return Ok(bytes.into());
        }

        let cannot_spill = |error: io::Error| {
            let fix = "make room there, or save it uncompressed";
            Error::io(format!("cannot unpack it in {}: {error}; {fix}", self.scratch.display()))
        };
        let create = || tempfile::tempfile_in(&self.scratch).map(Rc::new).map_err(cannot_spill);
        let spill = self.spill.get_or_init(create).clone()?;
        let start = spill.metadata().map_err(cannot_spill)?.len();
        let mut len = 0;
        while !bytes.is_empty() {
            spill.write_all_at(&bytes, start + len).map_err(cannot_spill)?;
            len += bytes.len() as u64;
            bytes.clear();
            bytes.shrink_to(CHUNK as usize);
            read(CHUNK, &mut bytes)?;
        }
        Ok(Span { source: Rc::new(Source::Disk(spill)), start, len })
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
    pub fn left(&self) -> u64 {
        self.most - self.spent.get()
    }

    #[inline]
    pub fn spend(&self, bytes: u64) -> Result<()> {
        self.check(bytes).map(|()| self.spent.update(|spent| spent + bytes))
    }

    /// Refuses more bytes than are left, and spends none.
    pub fn check(&self, bytes: u64) -> Result<()> {
        let Self { excess, fix, .. } = self;
        if bytes > self.left() {
            bail!(
                "{excess} over {} MiB, the limit for a file of its size; if it is not damaged, {fix}",
                self.most >> 20
            );
        }
        Ok(())
    }
}

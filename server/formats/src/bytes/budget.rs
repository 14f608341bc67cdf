//! What one file may cost. Every limit grows with the file's size, so a small file is cheap.

use std::cell::{Cell, OnceCell};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::span::{Disk, Span};
use super::stream_error;
use crate::error::{Error, Result, bail};

/// A file's data past this stays on disk. It is modest because files are read on many threads.
const IN_MEMORY: u64 = 32 << 20;
const CHUNK: u64 = 1 << 20;
/// What any file is allowed under each limit, however small it is.
const FLOOR: u64 = 128 << 20;

pub struct Budget {
    /// Decompressed bytes. Motion data compresses about threefold.
    unpacked: Limit,
    /// The memory of a pickle's dicts, lists and names, without the data of its arrays.
    pub objects: Limit,
    /// Values handed to readers. Many references may share one array, and each gets a copy.
    pub decoded: Limit,
    memory_left: Cell<u64>,
    scratch: Option<PathBuf>,
    spill: OnceCell<Rc<Disk>>,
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

    /// Makes a small file take the paths of a large one.
    #[cfg(any(test, feature = "fuzzing"))]
    pub fn use_up_memory(&self) {
        self.memory_left.set(0);
    }

    /// Takes this much of the allowance of memory, if it is left.
    pub fn fits_in_memory(&self, bytes: u64) -> bool {
        self.memory_left.get().checked_sub(bytes).map(|left| self.memory_left.set(left)).is_some()
    }

    /// Keeps all that a decoder gives: in memory while that lasts, else in a file with no name.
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
        let start = spill.len();
        while !bytes.is_empty() {
            spill.append(&bytes).map_err(|error| self.cannot_spill(&error))?;
            bytes.clear();
            bytes.shrink_to(CHUNK as usize);
            read(CHUNK, &mut bytes)?;
        }
        Ok(Span::on_disk(spill.clone(), start..spill.len()))
    }

    /// Refuses a size that is known beforehand, without spending the time to reach the limit.
    pub fn check_unpacked(&self, bytes: u64) -> Result<()> {
        self.unpacked.check(self.unpacked.spent.get().saturating_add(bytes))
    }

    fn spill(&self) -> Result<&Rc<Disk>> {
        if let Some(spill) = self.spill.get() {
            return Ok(spill);
        }
        let file = tempfile::tempfile_in(self.folder()).map_err(|e| self.cannot_spill(&e))?;
        Ok(self.spill.get_or_init(|| Disk::new(file, 0)))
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

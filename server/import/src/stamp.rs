//! Telling that a file has changed without reading it.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::Serialize;

/// Changes whenever a file does. The change time catches an edit that restores the other one.
#[derive(Clone, PartialEq, Serialize)]
pub struct Stamp {
    bytes: u64,
    inode: u64,
    modified: (i64, i64),
    changed: (i64, i64),
}

impl Stamp {
    /// `None` if there is no such file.
    pub fn of(path: impl AsRef<Path>) -> Option<Self> {
        let metadata = path.as_ref().metadata().ok()?;
        Some(Self {
            bytes: metadata.len(),
            inode: metadata.ino(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        })
    }
}

/// Which file it is, under any name or none.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Inode {
    pub device: u64,
    pub number: u64,
}

impl Inode {
    pub fn of(path: impl AsRef<Path>) -> Option<Self> {
        path.as_ref().metadata().ok().map(Self::from)
    }

    pub fn of_file(file: &File) -> Option<Self> {
        file.metadata().ok().map(Self::from)
    }
}

impl From<Metadata> for Inode {
    fn from(metadata: Metadata) -> Self {
        Self { device: metadata.dev(), number: metadata.ino() }
    }
}

//! What a file's metadata says: which file it is, whether it has changed, and who is writing it.

use std::collections::HashSet;
use std::fs::{self, DirEntry, File};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, StatxFlags, makedev, statx};
use serde::Serialize;

/// A value that changes whenever its file does.
#[derive(Clone, PartialEq, Serialize)]
pub struct Stamp {
    bytes: u64,
    inode: u64,
    modified: (i64, i64),
    /// The change time catches an edit that restores the modification time.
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

/// A file's identity, which is the same through every link, and after the file is deleted.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Inode {
    device: u64,
    number: u64,
}

impl Inode {
    pub fn of(path: impl AsRef<Path>) -> Option<Self> {
        path.as_ref().metadata().ok().map(|it| Self { device: it.dev(), number: it.ino() })
    }

    pub fn of_file(file: &File) -> Option<Self> {
        file.metadata().ok().map(|it| Self { device: it.dev(), number: it.ino() })
    }
}

/// The files that are open for writing. `/proc` shows only this user's processes on this machine.
pub struct OpenForWriting(HashSet<Inode>);

impl OpenForWriting {
    pub fn find() -> Self {
        let is_process =
            |it: &DirEntry| it.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit);
        let processes = entries("/proc").filter(is_process);
        let descriptors = processes.flat_map(|process| entries(process.path().join("fd")));
        Self(descriptors.filter_map(|descriptor| written_file(&descriptor)).collect())
    }

    pub fn has_any(&self, paths: impl IntoIterator<Item = impl AsRef<Path>>) -> bool {
        paths.into_iter().filter_map(Inode::of).any(|inode| self.0.contains(&inode))
    }
}

fn entries(folder: impl AsRef<Path>) -> impl Iterator<Item = DirEntry> {
    fs::read_dir(folder).into_iter().flatten().map_while(Result::ok)
}

/// The file behind a link in `/proc/PID/fd`, if it is open for writing.
fn written_file(descriptor: &DirEntry) -> Option<Inode> {
    // The link's own mode says how the file was opened.
    descriptor.metadata().ok().filter(|link| link.permissions().mode() & 0o200 != 0)?;
    // `DONT_SYNC` avoids an NFS round trip, which would hang if that file's server is down.
    let file = statx(CWD, descriptor.path(), AtFlags::STATX_DONT_SYNC, StatxFlags::INO).ok()?;
    Some(Inode { device: makedev(file.stx_dev_major, file.stx_dev_minor), number: file.stx_ino })
}

//! Which files are open for writing, as far as `/proc` shows: in this user's processes, on this machine.

use std::collections::HashSet;
use std::fs::{self, DirEntry};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, StatxFlags, makedev, statx};

use super::stamp::Inode;

pub struct Writers(HashSet<Inode>);

impl Writers {
    pub fn find() -> Self {
        let is_process =
            |it: &DirEntry| it.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit);
        let processes = entries("/proc").filter(is_process);
        let descriptors = processes.flat_map(|process| entries(process.path().join("fd")));
        Self(descriptors.filter_map(|descriptor| written_through(&descriptor)).collect())
    }

    pub fn have(&self, path: impl AsRef<Path>) -> bool {
        Inode::of(path).is_some_and(|inode| self.0.contains(&inode))
    }
}

fn entries(folder: impl AsRef<Path>) -> impl Iterator<Item = DirEntry> {
    fs::read_dir(folder).into_iter().flatten().map_while(Result::ok)
}

fn written_through(descriptor: &DirEntry) -> Option<Inode> {
    // The link's own mode says how the file was opened.
    descriptor.metadata().ok().filter(|link| link.permissions().mode() & 0o200 != 0)?;
    // With no word to its server, since some other program's file may be on one that is down.
    let file = statx(CWD, descriptor.path(), AtFlags::STATX_DONT_SYNC, StatxFlags::INO).ok()?;
    Some(Inode { device: makedev(file.stx_dev_major, file.stx_dev_minor), number: file.stx_ino })
}

//! Memory that other processes can map, and accounts that span them.
//!
//! Each allocation from `cuMemCreate` has a memory file, which holds its bytes if it can be
//! exported. Linux keeps that file for as long as any process has a descriptor or a mapping of it,
//! which is CUDA's rule too. A lock on the file lasts just as long, and `/proc/locks` lists it: so
//! the lock starts at the device's identity and is as long as the allocation.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::path::Path;

use crate::driver::{Driver, Handle};
use crate::error::{Error, Result, require};
use crate::memory::{Allocation, Origin};
use crate::pages::Pages;

/// `CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR`.
pub const DESCRIPTOR: u32 = 1;
const NAME: &str = "standin-device-";

/// A file that counts `size` bytes against a device until it is gone.
pub fn accounted_file(identity: u64, size: u64) -> Result<File> {
    let name = CString::new(format!("{NAME}{identity}")).expect("it has no NUL");
    // SAFETY: the name is a C string.
    let descriptor = unsafe { libc::memfd_create(name.as_ptr(), libc::MFD_CLOEXEC) };
    require(descriptor >= 0, Error::OUT_OF_MEMORY)?;
    // SAFETY: the descriptor is new.
    let file = unsafe { File::from_raw_fd(descriptor) };
    let lock = libc::flock {
        l_type: libc::F_WRLCK as i16,
        l_whence: libc::SEEK_SET as i16,
        l_start: identity as i64,
        l_len: size as i64,
        l_pid: 0,
    };
    // SAFETY: this command reads one `flock`.
    let locked = unsafe { libc::fcntl(descriptor, libc::F_OFD_SETLK, &lock) } == 0;
    require(locked && file.set_len(size).is_ok(), Error::OUT_OF_MEMORY)?;
    Ok(file)
}

/// Appends a line with what all processes keep in being on a device. That only rises when a file is
/// made, so the largest line is its peak.
pub fn log_slab_bytes(log: &Path, identity: u64) -> io::Result<()> {
    let locks = fs::read_to_string("/proc/locks")?;
    let slab = |lock: &str| {
        let [last, first, file] = Vec::from_iter(lock.rsplit(' ').take(3))[..] else { return None };
        (first.parse() == Ok(identity)).then_some((file.to_owned(), last.parse::<u64>().ok()?))
    };
    // The list is not read at one instant, and may name a file twice.
    let slabs: HashMap<_, _> = locks.lines().filter_map(slab).collect();
    let bytes: u64 = slabs.values().map(|last| last - identity + 1).sum();
    File::options().create(true).append(true).open(log)?.write_all(format!("{bytes}\n").as_bytes())
}

/// The device's identity and the size, if the descriptor came from an export.
fn inspect(descriptor: RawFd) -> Option<(u64, u64)> {
    let path = format!("/proc/self/fd/{descriptor}");
    let target = fs::read_link(&path).ok()?;
    let (identity, _) = target.to_str()?.split_once(NAME)?.1.split_once(' ')?;
    Some((identity.parse().ok()?, fs::metadata(&path).ok()?.len()))
}

impl Driver {
    /// As nothing promises otherwise, a child process would inherit the descriptor.
    pub fn export(&mut self, handle: Handle, kind: u32, flags: u64) -> Result<RawFd> {
        self.size_of_created(handle)?;
        require(kind == DESCRIPTOR && flags == 0, Error::INVALID_VALUE)?;
        let Origin::Created { file, exportable: true } = &self.memory.allocations[&handle].origin
        else {
            return Err(Error::INVALID_VALUE);
        };
        // SAFETY: the file is open.
        let descriptor = unsafe { libc::dup(file.as_raw_fd()) };
        require(descriptor >= 0, Error::OUT_OF_MEMORY).map(|()| descriptor)
    }

    /// The caller keeps its descriptor.
    pub fn import(&mut self, descriptor: RawFd, kind: u32) -> Result<Handle> {
        require(kind == DESCRIPTOR, Error::INVALID_VALUE)?;
        let (identity, size) = inspect(descriptor).ok_or(Error::INVALID_VALUE)?;
        let device = self.devices.iter().position(|device| device.identity == identity);
        let device = device.ok_or(Error::INVALID_DEVICE)?;
        require(self.devices[device].features.exports, Error::NOT_SUPPORTED)?;
        let mut allocation =
            Allocation::new(device, size, Origin::Imported, Pages::shared(descriptor, size)?)?;
        allocation.has_handle = true;
        let handle = Handle::new(device);
        self.memory.allocations.insert(handle, allocation);
        Ok(handle)
    }
}

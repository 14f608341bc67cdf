//! Naming a socket whose path may be too long for a socket's address, as a deep folder's is.

use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

use rustix::fs::{Mode, OFlags, open};

const MAX_PATH_BYTES: usize = 107;

/// Calls `act` with a path to the same place, which leads through its open folder if it has to.
pub fn with_short_path<T>(path: &Path, act: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    match path.parent().zip(path.file_name()) {
        Some((folder, name)) if path.as_os_str().len() > MAX_PATH_BYTES => {
            let folder = open(folder, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
            act(&Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string()).join(name))
        }
        _ => act(path),
    }
}

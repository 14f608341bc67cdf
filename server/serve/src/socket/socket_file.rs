//! Claiming a socket's path, and leaving it.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::time::Duration;

use motiondeck_deck::attached::wire::with_short_path;
use motiondeck_shared::error::{Error, Flag, Result};
use motiondeck_shared::message;
use rustix::fs::{Mode, fchmod};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

/// Every rank and worker of a machine may connect at once.
const BACKLOG: i32 = 1024;
const LOCK_TRIES: usize = 100;
const LOCK_PAUSE: Duration = Duration::from_millis(10);

/// The file of a listening socket. Dropping it removes the file, so one that is left with no
/// listener tells clients that their server was killed.
pub struct SocketFile {
    path: PathBuf,
    identity: (u64, u64),
}

impl SocketFile {
    /// Listens at `path`, for this user alone. Replaces only a socket that nothing listens on.
    pub fn claim(path: &Path) -> Result<(Self, UnixListener)> {
        let claim = |path: &Path| with_short_path(path, |short| Self::try_claim(path, short));
        std::path::absolute(path).and_then(|path| claim(&path)).map_err(|error| {
            let fix = match error.kind() {
                io::ErrorKind::AddrInUse => {
                    message!("stop it, or choose another path with {}", Flag::Socket)
                }
                io::ErrorKind::InvalidFilename => "give the socket a shorter name".into(),
                io::ErrorKind::NotFound => "make its folder first".into(),
                _ => message!("choose another path with {}", Flag::Socket),
            };
            Error::io(message!("cannot listen on {}: {error}; {}", path.display(), fix))
        })
    }

    fn try_claim(path: &Path, short_path: &Path) -> io::Result<(Self, UnixListener)> {
        let address = SocketAddrUnix::new(short_path)?;
        let _lock = lock_folder(path);
        remove_if_stale(path, &address)?;

        let socket = unix_socket(SocketFlags::empty())?;
        // The file is created with the socket's mode, so no one else ever has access.
        fchmod(&socket, Mode::RUSR | Mode::WUSR)?;
        net::bind(&socket, &address)?;
        let file = Self { path: path.into(), identity: identity(path)? };
        net::listen(&socket, BACKLOG)?;
        Ok((file, socket.into()))
    }

    pub fn remove(&self) {
        // Someone may have removed it, and another server taken the path.
        if identity(&self.path).is_ok_and(|found| found == self.identity) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        self.remove();
    }
}

fn identity(path: &Path) -> io::Result<(u64, u64)> {
    fs::symlink_metadata(path).map(|file| (file.dev(), file.ino()))
}

fn unix_socket(flags: SocketFlags) -> rustix::io::Result<std::os::fd::OwnedFd> {
    net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags | SocketFlags::CLOEXEC, None)
}

/// Locks the socket's folder, so that of two servers that start together, one finds the other.
/// Anyone may lock a folder such as /tmp, so it gives up after a second and goes on without the lock.
fn lock_folder(path: &Path) -> Option<File> {
    let folder = File::open(path.parent()?).ok()?;
    for _ in 0..LOCK_TRIES {
        match folder.try_lock() {
            Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_PAUSE),
            locked => return locked.ok().map(|()| folder),
        }
    }
    None
}

fn remove_if_stale(path: &Path, address: &SocketAddrUnix) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        Ok(file) if !file.file_type().is_socket() => {
            return Err(io::Error::other("a file that is not a socket is there"));
        }
        found => found?,
    };
    match net::connect(unix_socket(SocketFlags::NONBLOCK)?, address) {
        Err(Errno::CONNREFUSED) => fs::remove_file(path),
        // `AGAIN` comes from a listener whose backlog is full.
        Ok(()) | Err(Errno::AGAIN) => {
            Err(io::Error::new(io::ErrorKind::AddrInUse, "another server is listening there"))
        }
        Err(error) => Err(error.into()),
    }
}

//! The three files of one slot in the store, and the locks through which processes share them.
//!
//! ```text
//! NAME.deck    the clips. Each reader holds a shared lock on it, which marks it as in use
//! NAME.draft   the next NAME.deck, while that is written
//! NAME.lock    locked by whoever writes or removes the others. Its text, the label, marks the slot
//!              as motiondeck's, and its date is when the slot was last opened
//! ```
//!
//! A slot of derived values has NAME.data in place of NAME.deck, and no draft.
//!
//! Only their owner may read the files, since the sources may be private.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, IsTerminal, Read};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use itertools::Itertools;
use motiondeck_cache::fork::CloseOnFork;

use crate::stamp::Inode;

/// A label's first line. Each later line is a source.
const HEADING: &str = "motiondeck store\n";
const MAX_LABEL_BYTES: u64 = 64 << 10;
const DOWNLOAD_PREFIX: &str = "remote-";
const DERIVED_PREFIX: &str = "derived-";
const FILE_MODE: u32 = 0o600;
const FOLDER_MODE: u32 = 0o700;

/// One import's place in the store: the path of its files, less their extensions.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot(PathBuf);

impl Slot {
    pub fn of_import(folder: &Path, key: u128) -> Self {
        Self(folder.join(format!("{key:032x}")))
    }

    /// The slot for the copy of a remote dataset.
    pub fn of_download(folder: &Path, key: u128) -> Self {
        Self(folder.join(format!("{DOWNLOAD_PREFIX}{key:032x}")))
    }

    /// The slot for one kind of derived value.
    pub fn of_derived(folder: &Path, key: u128) -> Self {
        Self(folder.join(format!("{DERIVED_PREFIX}{key:032x}")))
    }

    /// The slot that has a file of this name, though the file may be anyone's.
    pub fn of_file(path: &Path) -> Option<Self> {
        let stem = path.file_stem()?.to_str()?;
        let key = stem
            .strip_prefix(DOWNLOAD_PREFIX)
            .or(stem.strip_prefix(DERIVED_PREFIX))
            .unwrap_or(stem);
        let is_key =
            key.len() == 32 && key.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'));
        let is_part = matches!(path.extension()?.to_str()?, "deck" | "data" | "draft" | "lock");
        (is_key && is_part).then(|| Self(path.with_extension("")))
    }

    /// The slot's `.deck`, or the file that takes its place.
    pub fn deck(&self) -> PathBuf {
        let name = self.0.file_name().unwrap_or_default().to_string_lossy();
        self.0.with_extension(if name.starts_with(DERIVED_PREFIX) { "data" } else { "deck" })
    }

    pub(super) fn pending_path(&self) -> PathBuf {
        self.0.with_extension("draft")
    }

    pub(super) fn lock_path(&self) -> PathBuf {
        self.0.with_extension("lock")
    }

    /// The sources that the slot was made from, if it has motiondeck's label.
    pub fn label(&self) -> Option<Vec<String>> {
        let path = self.lock_path();
        let mut bytes = Vec::new();
        path.symlink_metadata().ok().filter(fs::Metadata::is_file)?;
        File::open(path).ok()?.take(MAX_LABEL_BYTES).read_to_end(&mut bytes).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        Some(text.strip_prefix(HEADING)?.lines().map(Into::into).collect())
    }

    /// Opens the `.deck`, which counts as in use until the file is closed. A read-only store will do.
    pub fn open(&self) -> io::Result<File> {
        // The default store may hold files from a release that let every user read them. A folder
        // that the user named is theirs to set.
        if super::default_folder().is_ok_and(|default| default == self.folder()) {
            let _ = fs::set_permissions(self.folder(), Permissions::from_mode(FOLDER_MODE));
        }
        let file = File::open(self.deck())?;
        let _ = file.lock_shared();
        self.touch();
        Ok(file)
    }

    fn folder(&self) -> &Path {
        self.0.parent().unwrap_or(&self.0)
    }

    fn touch(&self) {
        let _ = File::open(self.lock_path()).and_then(|lock| lock.set_modified(SystemTime::now()));
    }

    /// Waits for the right to write the slot, and labels it.
    pub fn lock(&self, sources: &[impl AsRef<Path>]) -> io::Result<Lock> {
        let lock = loop {
            DirBuilder::new().recursive(true).mode(FOLDER_MODE).create(self.folder())?;
            let lock = Lock::open(&self.lock_path(), true)?;
            // This line stands in for the progress bar, so only a terminal gets it.
            if io::stderr().is_terminal() && lock.0.try_lock().is_err() {
                log::info!("waiting: another process is writing {}", self.deck().display());
            }
            lock.0.lock()?;
            if self.is_locked_by(&lock) {
                break lock;
            }
        };
        if self.label().is_none() {
            let sources = sources.iter().map(|source| source.as_ref().display()).join("\n");
            lock.0.write_all_at(format!("{HEADING}{sources}\n").as_bytes(), 0)?;
        }
        Ok(lock)
    }

    /// Makes the file for the next `.deck`. Its name is fixed, so a crash leaves at most one.
    pub fn start(&self, lock: Lock) -> io::Result<PendingFile<'_>> {
        let _ = fs::remove_file(self.pending_path());
        let mut options = File::options();
        options.read(true).write(true).create_new(true).mode(FILE_MODE);
        let file = options.open(self.pending_path())?;
        let _ = file.lock_shared();
        Ok(PendingFile { file: Arc::new(file), slot: self, _lock: lock })
    }

    /// Opens or makes a file of derived values, to read it and add to it.
    pub(super) fn append(&self, _: &Lock) -> io::Result<File> {
        self.touch();
        let mut options = File::options();
        options.read(true).append(true).create(true).mode(FILE_MODE);
        options.custom_flags(libc::O_NOFOLLOW).open(self.deck())
    }

    /// Keeps other writers and removers out. `None` if one is at work.
    pub(super) fn try_lock(&self, create: bool) -> io::Result<Option<Lock>> {
        let lock = Lock::open(&self.lock_path(), create)?.try_take()?;
        Ok(lock.filter(|lock| self.is_locked_by(lock)))
    }

    /// False if the lock's last holder has removed its file.
    fn is_locked_by(&self, lock: &Lock) -> bool {
        Inode::of(self.lock_path()) == Inode::of_file(&lock.0)
    }

    /// Keeps readers out. `None` if there is one.
    pub(super) fn try_lock_deck(&self) -> io::Result<Option<Lock>> {
        Lock::open(&self.deck(), false)?.try_take()
    }
}

/// A file lock that lasts until it is dropped or the process dies. A forked child does not keep it.
pub struct Lock(CloseOnFork<File>);

impl Lock {
    /// NFS locks only what is open for writing. On a read-only disk, a lock can still be tested.
    fn open(path: &Path, create: bool) -> io::Result<Self> {
        let mut options = File::options();
        options.write(true).create(create).truncate(false).mode(FILE_MODE);
        let file = match options.open(path) {
            Err(_) if !create => File::open(path),
            opened => opened,
        };
        Ok(Self(CloseOnFork::new(file?)))
    }

    fn try_take(self) -> io::Result<Option<Self>> {
        match self.0.try_lock() {
            Ok(()) => Ok(Some(self)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

/// A slot's next `.deck`, which is removed unless it is committed.
pub struct PendingFile<'a> {
    pub file: Arc<File>,
    slot: &'a Slot,
    _lock: Lock,
}

impl PendingFile<'_> {
    /// Replaces the slot's `.deck` in one step, unless the store was deleted meanwhile.
    pub fn commit(self) -> io::Result<()> {
        let slot = self.slot;
        slot.touch();
        match self.is_in_place().then(|| fs::rename(slot.pending_path(), slot.deck())) {
            Some(Err(error)) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        }
    }

    fn is_in_place(&self) -> bool {
        Inode::of(self.slot.pending_path()) == Inode::of_file(&self.file)
    }
}

impl Drop for PendingFile<'_> {
    fn drop(&mut self) {
        if self.is_in_place() {
            let _ = fs::remove_file(self.slot.pending_path());
        }
    }
}

//! Files that appear together and whole, or not at all.

use std::collections::HashSet;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::mem::ManuallyDrop;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use motiondeck_cache::sync::lock;
use motiondeck_shared::error::{Error, Flag, Result};
use motiondeck_shared::message;
use tempfile::{Builder, NamedTempFile, TempDir, TempPath};

use crate::stamp::Inode;

/// How far the process's export has got. A signal handler takes this lock to end it.
static PHASE: Mutex<Phase> = Mutex::new(Phase::NotStarted);

enum Phase {
    NotStarted,
    /// Files are being written in this hidden folder.
    Writing(PathBuf),
    Committed,
}

/// Waits for files that are being moved into place, removes the hidden folder, and says what was
/// written. The export blocks from then on, so the caller must end the process.
pub fn interrupt() -> &'static str {
    let phase = ManuallyDrop::new(lock(&PHASE));
    match &**phase {
        Phase::Committed => return "every file had been written",
        Phase::Writing(folder) => _ = fs::remove_dir_all(folder),
        Phase::NotStarted => {}
    }
    "nothing was written"
}

/// A hidden folder near the targets, where finished files wait. Dropping it removes the folder.
pub struct Staging {
    /// Each finished file, with its target.
    finished: Vec<(TempPath, PathBuf)>,
    folder: TempDir,
    force: bool,
    /// The files that may not be replaced, under whatever path.
    sources: HashSet<Inode>,
}

impl Staging {
    /// Stages targets in or below `folder`, which need not exist yet. With `force` they may replace
    /// files, but never one of the `sources`.
    pub fn new(folder: &Path, force: bool, sources: &[PathBuf]) -> Result<Self> {
        let nearest = folder.ancestors().find(|path| path.exists()).unwrap_or(Path::new("."));
        if !nearest.is_dir() {
            let why = format!("{} is not a folder", nearest.display());
            return Err(Error::io(message!("{why}; choose another {}", Flag::Out)));
        }
        let sources = sources.iter().filter_map(Inode::of).collect();
        // A signal handler must not run after the hidden folder is made and before it is recorded.
        let mut phase = lock(&PHASE);
        let hidden = Builder::new().prefix(".motiondeck-export-").tempdir_in(nearest);
        let folder = hidden.map_err(|error| unwritable(nearest, &error))?;
        *phase = Phase::Writing(folder.path().into());
        Ok(Self { finished: Vec::new(), folder, force, sources })
    }

    /// Writes one file, and moves it into place.
    pub fn commit_one(mut self, target: &Path, bytes: &[u8]) -> Result<()> {
        self.add(target, bytes)?;
        self.commit()
    }

    /// Writes one file, which waits for [`Self::commit`].
    pub fn add(&mut self, target: &Path, bytes: &[u8]) -> Result<()> {
        let mut file = self.start(target)?;
        file.write_all(bytes).map_err(|error| unwritable(target, &error))?;
        self.finish(file, target)
    }

    /// Makes an empty file, to be written and then passed to [`Self::finish`].
    pub(super) fn start(&self, target: &Path) -> Result<NamedTempFile> {
        let _phase = lock(&PHASE);
        // The umask applies to this mode, as it does for any new file.
        let file =
            Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(&self.folder);
        file.map_err(|error| unwritable(target, &error))
    }

    pub(super) fn finish(&mut self, file: NamedTempFile, target: &Path) -> Result<()> {
        // A network file system may report a full disk only now.
        file.as_file().sync_data().map_err(|error| unwritable(target, &error))?;
        self.finished.push((file.into_temp_path(), target.into()));
        Ok(())
    }

    /// Moves the files into place, once every target has been checked again and has its folder.
    pub fn commit(self) -> Result<()> {
        self.finished.iter().try_for_each(|(_, target)| self.check(target))?;
        let mut phase = lock(&PHASE);
        let folders: HashSet<&Path> = self.finished.iter().flat_map(|it| it.1.parent()).collect();
        for folder in folders {
            let usable = fs::create_dir_all(folder)
                .and_then(|()| NamedTempFile::new_in(Path::new(".").join(folder)));
            usable.map_err(|error| unwritable(folder, &error))?;
        }
        let count = self.finished.len();
        for (done, (file, target)) in self.finished.into_iter().enumerate() {
            let moved =
                if self.force { file.persist(&target) } else { file.persist_noclobber(&target) };
            moved.map_err(|failure| {
                let error = unwritable(&target, &failure.error);
                Error::io(message!("{} ({done} of the {count} files are new)", error))
            })?;
        }
        // A signal may end the process as soon as the lock is free.
        drop(self.folder);
        *phase = Phase::Committed;
        Ok(())
    }

    /// Fails if a target may not be written.
    pub fn check(&self, target: &Path) -> Result<()> {
        let refusal = match target.symlink_metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            Err(error) => return Err(unwritable(target, &error)),
            Ok(_) if Inode::of(target).is_some_and(|file| self.sources.contains(&file)) => {
                message!("is a source, and sources are never changed; choose another {}", Flag::Out)
            }
            Ok(found) if !found.is_file() && !found.is_symlink() => {
                message!("is not a file; move it, or choose another {}", Flag::Out)
            }
            Ok(_) if self.force => return Ok(()),
            Ok(_) => message!("exists; pass {} to replace it", Flag::Force),
        };
        Err(Error::io(message!("{} {} (nothing was written)", target.display(), refusal)))
    }
}

pub fn unwritable(path: &Path, error: &io::Error) -> Error {
    let path = path.display();
    let fix = match error.kind() {
        // The dataset could not be read, which another target would not help.
        io::ErrorKind::Other => return Error::io(format!("cannot write {path}: {error}")),
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => "free some space, or choose",
        _ => "choose",
    };
    // The error's own words may name a temporary file.
    Error::io(message!("cannot write {path}: {}; {fix} another {}", error.kind(), Flag::Out))
}

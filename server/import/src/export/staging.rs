//! Files that appear together and whole, or not at all.

use std::collections::HashSet;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use motiondeck_shared::error::{Error, Result};
use tempfile::{Builder, NamedTempFile, TempDir, TempPath};

/// Lets a signal handler end an export with all of its files in place, or none.
#[derive(Clone, Default)]
pub struct Interrupt(Arc<Mutex<Phase>>);

#[derive(Default)]
enum Phase {
    #[default]
    NotStarted,
    /// Files are being written in this hidden folder.
    Writing(PathBuf),
    Committed,
}

impl Interrupt {
    /// Waits for files that are being moved into place, removes the hidden folder, and says what
    /// was written. The export blocks from then on, so the caller must end the process.
    pub fn stop(&self) -> &'static str {
        let phase = self.lock();
        let outcome = match &*phase {
            Phase::Committed => "every file had been written",
            Phase::NotStarted => "nothing was written",
            Phase::Writing(folder) => {
                let _ = fs::remove_dir_all(folder);
                "nothing was written"
            }
        };
        std::mem::forget(phase);
        outcome
    }

    fn lock(&self) -> MutexGuard<'_, Phase> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Finished files wait in a hidden folder near their targets, which is removed with this.
pub struct Staging {
    /// Each with its target.
    finished: Vec<(TempPath, PathBuf)>,
    folder: TempDir,
    force: bool,
    /// The device and inode of each source, which no other path to it can disguise.
    sources: HashSet<(u64, u64)>,
    interrupt: Interrupt,
}

impl Staging {
    /// For targets in or below `folder`, which need not exist yet.
    pub fn new(folder: &Path, force: bool, sources: &[PathBuf]) -> Result<Self> {
        let nearest = folder.ancestors().find(|path| path.exists()).unwrap_or(Path::new("."));
        if !nearest.is_dir() {
            let nearest = nearest.display();
            return Err(Error::io(format!("{nearest} is not a folder; choose another --out")));
        }
        let hidden = Builder::new().prefix(".motiondeck-export-").tempdir_in(nearest);
        let folder = hidden.map_err(|error| unwritable(nearest, &error))?;
        let sources = sources.iter().filter_map(|path| identity(path)).collect();
        Ok(Self { finished: Vec::new(), folder, force, sources, interrupt: Interrupt::default() })
    }

    /// As [`Self::new`], for an export that a signal handler may stop.
    pub fn with_interrupt(
        folder: &Path,
        force: bool,
        sources: &[PathBuf],
        interrupt: &Interrupt,
    ) -> Result<Self> {
        // The handler must not run between the making of the hidden folder and the note of it.
        let mut phase = interrupt.lock();
        let staging = Self::new(folder, force, sources)?;
        *phase = Phase::Writing(staging.folder.path().into());
        Ok(Self { interrupt: interrupt.clone(), ..staging })
    }

    /// An empty file, for [`Self::finish`].
    pub fn start(&self, target: &Path) -> Result<NamedTempFile> {
        let _phase = self.interrupt.lock();
        // The umask takes from these what it would from any new file.
        let file =
            Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(&self.folder);
        file.map_err(|error| unwritable(target, &error))
    }

    pub fn finish(&mut self, file: NamedTempFile, target: &Path) -> Result<()> {
        // A network file system may report a full disk only now.
        file.as_file().sync_data().map_err(|error| unwritable(target, &error))?;
        self.finished.push((file.into_temp_path(), target.into()));
        Ok(())
    }

    /// Moves the files into place, once every target has been checked again and has its folder.
    pub fn commit(self) -> Result<()> {
        self.finished.iter().try_for_each(|(_, target)| self.check(target))?;
        let mut phase = self.interrupt.lock();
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
                Error::io(format!("{error} ({done} of the {count} files are new)"))
            })?;
        }
        // A signal may end the process as soon as the lock is free.
        drop(self.folder);
        *phase = Phase::Committed;
        Ok(())
    }

    /// Whether a target may be written.
    pub fn check(&self, target: &Path) -> Result<()> {
        let refusal = match target.symlink_metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            Err(error) => return Err(unwritable(target, &error)),
            Ok(_) if identity(target).is_some_and(|file| self.sources.contains(&file)) => {
                "is a source, and sources are never changed; choose another --out"
            }
            Ok(found) if !found.is_file() && !found.is_symlink() => {
                "is not a file; move it, or choose another --out"
            }
            Ok(_) if self.force => return Ok(()),
            Ok(_) => "exists; pass --force to replace it",
        };
        Err(Error::io(format!("{} {refusal} (nothing was written)", target.display())))
    }
}

pub fn unwritable(path: &Path, error: &io::Error) -> Error {
    let path = path.display();
    let fix = match error.kind() {
        // Not the target's fault: the dataset could not be read.
        io::ErrorKind::Other => return Error::io(format!("cannot write {path}: {error}")),
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => "free some space, or choose",
        _ => "choose",
    };
    // The error's own words may name a temporary file.
    Error::io(format!("cannot write {path}: {}; {fix} another --out", error.kind()))
}

fn identity(path: &Path) -> Option<(u64, u64)> {
    path.metadata().ok().map(|file| (file.dev(), file.ino()))
}

//! Finding the files below the sources.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use walkdir::{DirEntry, WalkDir};

use super::report::Skipped;
use crate::error::{Error, Result};

/// Changes whenever a file does. The change time catches an edit that restores the other one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp {
    bytes: u64,
    inode: u64,
    modified: (i64, i64),
    changed: (i64, i64),
}

impl Stamp {
    fn of(metadata: &Metadata) -> Self {
        Self {
            bytes: metadata.len(),
            inode: metadata.ino(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        }
    }
}

pub struct SourceFile {
    /// As the user would write it.
    pub path: PathBuf,
    /// Its path below its source folder, or a lone file's own name.
    pub relative: String,
    pub stamp: Stamp,
    /// Whether the user named the file itself, and not a folder above it.
    pub named: bool,
}

#[derive(Default)]
pub struct Scan {
    /// The sources, made absolute.
    pub roots: Vec<PathBuf>,
    pub files: Vec<SourceFile>,
    /// Folders and links that could not be entered.
    pub unreachable: Vec<Skipped>,
}

pub fn scan(sources: &[&Path], store: &Path) -> Result<Scan> {
    let mut scan = Scan::default();
    for &source in sources {
        let missing = |error| {
            Error::Format(format!("cannot open {}: {error}; check the path", source.display()))
        };
        let metadata = source.metadata().map_err(missing)?;
        scan.roots.push(source.canonicalize().map_err(missing)?);
        if metadata.is_dir() {
            scan.walk(source, store);
        } else if metadata.is_file() {
            let relative = source.file_name().unwrap_or_default().to_string_lossy().into_owned();
            let stamp = Stamp::of(&metadata);
            scan.files.push(SourceFile { path: source.into(), relative, stamp, named: true });
        } else {
            let source = source.display();
            return Err(Error::Format(format!("{source} is not a file or a folder; name one")));
        }
    }
    Ok(scan)
}

impl Scan {
    fn walk(&mut self, folder: &Path, store: &Path) {
        let store = store.canonicalize().ok();
        let is_ours_or_hidden = |entry: &DirEntry| {
            entry.file_name().as_encoded_bytes().starts_with(b".")
                || (entry.file_type().is_dir() && entry.path().canonicalize().ok() == store)
        };
        let entries = WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter();
        for entry in entries.filter_entry(|entry| entry.depth() == 0 || !is_ours_or_hidden(entry)) {
            match entry.and_then(|entry| Ok((entry.metadata()?, entry.into_path()))) {
                Ok((metadata, path))
                    if metadata.is_file() && !motiondeck_formats::is_stray(&path) =>
                {
                    let relative =
                        path.strip_prefix(folder).unwrap_or(&path).to_string_lossy().into();
                    let stamp = Stamp::of(&metadata);
                    self.files.push(SourceFile { path, relative, stamp, named: false });
                }
                Ok(_) => {}
                Err(error) => {
                    let cause = error
                        .io_error()
                        .map_or("it links back to a folder above it".into(), |error| {
                            error.to_string()
                        });
                    let path = error.path().unwrap_or(folder);
                    self.unreachable.push(Skipped::new(path, format!("cannot open it: {cause}")));
                }
            }
        }
    }
}

//! The automatic store: one `.deck` for each set of sources, robots and options.
//!
//! It holds nothing that the sources do not, so one that is missing or will not open is built
//! again. Clips are checked only as they are read, and the error then says to delete the file.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use motiondeck_cache::{ClipRecord, Dataset, deck_file};
use motiondeck_shared::codec;
use xxhash_rust::xxh3::xxh3_128;

use super::names::{check_distinct, clip_names};
use super::reader::{EncodedClip, Outcome, Reader};
use super::scan::SourceFile;
use crate::error::{Error, Result};

const MAX_PROVENANCE_BYTES: usize = 1 << 30;

pub struct Store<'a> {
    folder: PathBuf,
    path: PathBuf,
    reader: &'a Reader<'a>,
}

/// A store as an earlier import left it.
struct Stored {
    dataset: Dataset,
    /// One for each file, in the order of the scan.
    outcomes: Vec<Outcome>,
}

pub fn store_failure(folder: &Path, error: &io::Error) -> Error {
    Error::Io(format!(
        "cannot write to the store in {}: {error}; make room, or name another folder with --store",
        folder.display()
    ))
}

impl<'a> Store<'a> {
    pub fn new(folder: PathBuf, roots: &[PathBuf], reader: &'a Reader<'a>) -> Self {
        let roots: Vec<_> = roots.iter().map(|root| root.as_os_str().as_encoded_bytes()).collect();
        let key = xxh3_128(&codec::encode(&(deck_file::VERSION, roots, reader.identity())));
        Self { path: folder.join(format!("{key:032x}.deck")), folder, reader }
    }

    /// Returns the dataset, if any clip could be read, and each file's outcome.
    pub fn update(&self, files: &[SourceFile]) -> Result<(Option<Dataset>, Vec<Outcome>)> {
        if let Some(stored) = self.open().filter(|stored| stored.is_current(files)) {
            return Ok((Some(stored.dataset), stored.outcomes));
        }
        let _lock = self.lock().map_err(|error| self.failure(&error))?;
        // Another process may have done the work while we waited for the lock.
        let outcomes = match self.open() {
            Some(stored) if stored.is_current(files) => stored.outcomes,
            stored => self.rebuild(files, stored.as_ref())?,
        };
        let dataset = has_clips(&outcomes).then(|| deck_file::open(&self.path)).transpose()?;
        Ok((dataset.map(|(dataset, _)| dataset), outcomes))
    }

    fn open(&self) -> Option<Stored> {
        let (dataset, provenance) = deck_file::open(&self.path).ok()?;
        let outcomes = codec::decode::<_, MAX_PROVENANCE_BYTES>(&provenance).ok()?;
        Some(Stored { dataset, outcomes })
    }

    /// Held until the file is dropped or the process dies.
    fn lock(&self) -> io::Result<File> {
        fs::create_dir_all(&self.folder)?;
        let file = File::create(self.path.with_extension("lock"))?;
        file.lock()?;
        Ok(file)
    }

    /// Replaces the store in one step. The draft has a fixed name, so a crash leaves at most one.
    fn rebuild(&self, files: &[SourceFile], stored: Option<&Stored>) -> Result<Vec<Outcome>> {
        let (draft, failure) = (self.path.with_extension("draft"), |error| self.failure(&error));
        let replace = || {
            let (writer, records, outcomes) =
                self.write_clips(&draft, files, stored).map_err(failure)?;
            let names = clip_names(&outcomes);
            check_distinct(files, &names)?;
            if has_clips(&outcomes) {
                let named = records.into_iter().zip(names.concat());
                let records = named.map(|(record, name)| ClipRecord { name, ..record }).collect();
                writer.finish(records, codec::encode(&outcomes)).map_err(failure)?;
                fs::rename(&draft, &self.path).map_err(failure)?;
            }
            Ok(outcomes)
        };
        let outcomes = replace();
        let _ = fs::remove_file(&draft);
        outcomes
    }

    /// Copies the clips of unchanged files from the old store, and reads the other files.
    fn write_clips(
        &self,
        to: &Path,
        files: &[SourceFile],
        stored: Option<&Stored>,
    ) -> io::Result<(deck_file::Writer, Vec<ClipRecord>, Vec<Outcome>)> {
        let earlier = stored.map_or(&[][..], |stored| &stored.outcomes);
        let entries = earlier.iter().zip(clip_names(earlier));
        let entries: HashMap<_, _> =
            entries.map(|entry| ((&entry.0.relative, entry.0.stamp), entry)).collect();
        let reuse = |file: &SourceFile| {
            let (outcome, names) = entries.get(&(&file.relative, Some(file.stamp)))?;
            Some((Outcome::clone(outcome), stored?.clips(names).ok()?))
        };

        let mut writer = deck_file::Writer::new(File::create(to)?, self.reader.layout())?;
        let (looks, mut records) = (writer.add_looks(&Default::default())?, Vec::new());
        let mut outcomes = Vec::with_capacity(files.len());
        for file in files {
            let (outcome, clips) = reuse(file).unwrap_or_else(|| self.reader.read(file));
            for clip in clips {
                let skeleton = writer.add_skeleton(&clip.skeleton, looks);
                records.push(writer.add(skeleton, &clip.channels, &clip.bytes)?);
            }
            outcomes.push(outcome);
        }
        Ok((writer, records, outcomes))
    }

    fn failure(&self, error: &io::Error) -> Error {
        store_failure(&self.folder, error)
    }
}

impl Stored {
    fn is_current(&self, files: &[SourceFile]) -> bool {
        self.outcomes.len() == files.len()
            && self.outcomes.iter().zip(files).all(|(outcome, file)| outcome.holds_for(file))
    }

    /// Fails if a clip is damaged, and the file is then read again.
    fn clips(&self, names: &[String]) -> Result<Vec<EncodedClip>> {
        let read = |name: &String| {
            let id = self.dataset.id(name)?;
            let mut bytes = vec![0; self.dataset[id].bytes as usize];
            self.dataset.read(id, &mut bytes)?;
            let form = self.dataset.form(id);
            Ok(EncodedClip {
                skeleton: form.skeleton.clone().into(),
                channels: form.channels.to_vec(),
                bytes,
            })
        };
        names.iter().map(read).collect()
    }
}

fn has_clips(outcomes: &[Outcome]) -> bool {
    outcomes.iter().any(|outcome| !outcome.keys.is_empty())
}

//! Values that take long to work out from a clip, kept in the store by the clip's content.
//!
//! Each kind of value has one file, which all datasets share, so a renamed clip or a selection of
//! clips costs nothing new. The file is a list of records that writers append to:
//!
//! ```text
//! key        u64   a hash of the clip, its skeleton and whatever else the value depends on
//! length     u64
//! checksum   u64   the value's XXH3, seeded with the key
//! value            `length` bytes of `codec`
//! ```
//!
//! The list ends at the first record that is cut short or damaged, and the next writer goes on from
//! there. So readers need no lock against writers, and work that is interrupted is not lost.

use std::collections::HashMap;
use std::fs::File;
use std::hash::{Hash, Hasher};
use std::io::{self, BufReader, Read, Write};
use std::path::Path;
use std::sync::{Mutex, OnceLock};

use itertools::Itertools;
use motiondeck_cache::sync::lock;
use motiondeck_cache::{Cancel, Dataset};
use motiondeck_shared::clip::Clip;
use motiondeck_shared::codec;
use motiondeck_shared::error::{Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::{Xxh3, xxh3_64, xxh3_64_with_seed, xxh3_128};

use super::slot::{Lock, Slot};
use crate::{parallel, progress};

/// The version of the records' form. It is part of the file's name, as each kind's version is, so
/// a release never reads another's file, and the store's limit removes the old one in time.
const FORMAT: u32 = 1;
const MAX_VALUE_BYTES: usize = 1 << 30;
/// A file starts afresh when it would grow with this much in it that the caller has no use for.
const MAX_UNUSED_BYTES: u64 = 256 << 20;
/// The most clips that a thread reads, and whose values it writes, at a time.
const MAX_BATCH: usize = 64;

/// One kind of value.
pub struct Derived {
    /// What `motiondeck store` lists the file as.
    pub name: &'static str,
    /// Raise this whenever the same clip would get another value, or the value's type changes.
    pub version: u32,
    /// What the progress bar calls the work.
    pub verb: &'static str,
}

impl Derived {
    /// The value of each item, which is a clip's id and whatever else the value depends on. Those
    /// that the store in `folder` lacks are computed on many threads, and added to it.
    pub fn get<K: Hash + Sync, T: Serialize + DeserializeOwned + Clone + Send>(
        &self,
        folder: Option<&Path>,
        dataset: &Dataset,
        items: &[(u32, K)],
        compute: impl Fn(&(u32, K), Clip) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let limit = super::limit()?;
        let keys = keys(dataset, items)?;
        let mut values: Values<T> = keys.iter().map(|&key| (key, None)).collect();
        let mut writer = None;
        if let Some(folder) = folder {
            let name = codec::encode(&(FORMAT, self.name, self.version));
            let slot = Slot::of_derived(folder, xxh3_128(&name));
            if let Ok(file) = slot.open() {
                read(&file, &mut values);
            }
            if values.values().any(Option::is_none) {
                let opened = Writer::open(&slot, self.name, &mut values);
                writer = opened.inspect_err(|error| self.warn(folder, error)).ok();
            }
        }
        let missing = keys.iter().copied().zip(items).filter(|(key, _)| values[key].is_none());
        let missing = missing.unique_by(|(key, _)| *key).collect_vec();
        let computed = self.compute(dataset, &missing, writer.as_ref(), compute)?;
        values.extend(missing.iter().map(|(key, _)| *key).zip(computed.map(Some)));
        if let Some((folder, writer)) = folder.zip(writer) {
            writer.failure.get().inspect(|error| self.warn(folder, error));
            // A store that cannot be trimmed can still be used.
            let _ = super::trim(folder, limit);
        }
        Ok(keys.iter().map(|key| values[key].clone().expect("it was read or computed")).collect())
    }

    fn compute<K: Sync, T: Serialize + Send>(
        &self,
        dataset: &Dataset,
        items: &[(u64, &(u32, K))],
        writer: Option<&Writer>,
        compute: impl Fn(&(u32, K), Clip) -> Result<T> + Sync,
    ) -> Result<impl Iterator<Item = T>> {
        let bar = progress::bar(self.verb, items.len(), "clips");
        let compute_batch = |batch: &[(u64, &(u32, K))]| {
            let ids = batch.iter().map(|(_, item)| item.0).collect_vec();
            let mut values = Vec::new();
            dataset.read_each(&ids, |_, clip, _| {
                Cancel::check()?;
                values.push(compute(batch[values.len()].1, clip)?);
                bar.inc(1);
                Ok::<_, Error>(())
            })?;
            if let Some(writer) = writer {
                writer.append(batch.iter().map(|(key, _)| *key).zip(&values));
            }
            Ok(values)
        };
        // A small dataset has small batches, so that it too uses every thread.
        let batches = items.chunks((items.len() / MAX_BATCH).clamp(1, MAX_BATCH)).collect_vec();
        let failure = OnceLock::new();
        let computed = parallel::map(&batches, |batch| match failure.get() {
            Some(_) => None,
            None => compute_batch(batch).map_err(|error: Error| failure.set(error)).ok(),
        });
        failure.into_inner().map_or(Ok(computed.into_iter().flatten().flatten()), Err)
    }

    fn warn(&self, folder: &Path, error: &io::Error) {
        log::warn!("the {} were not kept: {}", self.name, super::write_error(folder, error));
    }
}

/// The wanted values by key, with `None` for those that are still missing.
type Values<T> = HashMap<u64, Option<T>>;

fn keys<K: Hash>(dataset: &Dataset, items: &[(u32, K)]) -> Result<Vec<u64>> {
    let skeletons = dataset.skeletons().iter().map(|it| xxh3_64(&codec::encode(it))).collect_vec();
    let key = |(id, rest): &(u32, K)| {
        let clip = dataset.clip(*id)?;
        let mut hasher = Xxh3::new();
        (clip.checksum, skeletons[clip.skeleton as usize], rest).hash(&mut hasher);
        Ok(hasher.finish())
    };
    items.iter().map(key).collect()
}

/// How many bytes of a file are sound records, and how many of those hold no wanted value.
#[derive(Default)]
struct Sizes {
    sound: u64,
    unused: u64,
}

/// Fills in the missing values that a file has.
fn read<T: DeserializeOwned>(file: &File, values: &mut Values<T>) -> Sizes {
    let mut reader = BufReader::with_capacity(1 << 16, file);
    let mut sizes = Sizes::default();
    let mut bytes = Vec::new();
    while let Some(key) = read_record(&mut reader, &mut bytes) {
        let size = (size_of::<Header>() + bytes.len()) as u64;
        sizes.sound += size;
        match values.get_mut(&key) {
            Some(value @ None) => *value = codec::decode::<T, MAX_VALUE_BYTES>(&bytes).ok(),
            Some(Some(_)) => {}
            None => sizes.unused += size,
        }
    }
    sizes
}

/// A record's key, length and checksum.
type Header = [u64; 3];

/// Reads the next record's value into `bytes`, and gives its key.
fn read_record(reader: &mut impl Read, bytes: &mut Vec<u8>) -> Option<u64> {
    let mut header = [[0; 8]; 3];
    reader.read_exact(header.as_flattened_mut()).ok()?;
    let [key, length, checksum]: Header = header.map(u64::from_le_bytes);
    bytes.clear();
    reader.take(length.min(MAX_VALUE_BYTES as u64)).read_to_end(bytes).ok()?;
    (bytes.len() as u64 == length && xxh3_64_with_seed(bytes, key) == checksum).then_some(key)
}

/// The one process that may add to a file.
struct Writer {
    file: Mutex<File>,
    failure: OnceLock<io::Error>,
    _lock: Lock,
}

impl Writer {
    /// Waits for other writers, and fills in the values that they have added meanwhile. So ranks
    /// that start together do the work once.
    fn open<T: Serialize + DeserializeOwned>(
        slot: &Slot,
        name: &str,
        values: &mut Values<T>,
    ) -> io::Result<Self> {
        let lock = slot.lock(&[name])?;
        let file = slot.append(&lock)?;
        let sizes = read(&file, values);
        let starts_afresh = sizes.unused > MAX_UNUSED_BYTES;
        file.set_len(if starts_afresh { 0 } else { sizes.sound })?;
        let writer = Self { file: file.into(), failure: OnceLock::new(), _lock: lock };
        if starts_afresh {
            writer.append(values.iter().filter_map(|(key, value)| Some((*key, value.as_ref()?))));
        }
        Ok(writer)
    }

    fn append<'a, T: Serialize + 'a>(&self, values: impl Iterator<Item = (u64, &'a T)>) {
        let mut records = Vec::new();
        for (key, value) in values {
            let bytes = codec::encode(value);
            let header: Header = [key, bytes.len() as u64, xxh3_64_with_seed(&bytes, key)];
            records.extend(header.map(u64::to_le_bytes).as_flattened());
            records.extend(bytes);
        }
        if let Err(error) = lock(&self.file).write_all(&records) {
            let _ = self.failure.set(error);
        }
    }
}

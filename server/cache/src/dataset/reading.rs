//! Reading a dataset's bytes, checking them, and repairing a store that turns out to be damaged.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use motiondeck_shared::clip::Clip;
use motiondeck_shared::error::{Error, Message, Result};
use motiondeck_shared::message;
use motiondeck_shared::plan::Plan;
use motiondeck_shared::query::Rows;
use motiondeck_shared::reference::Reference;
use motiondeck_shared::sample::Outputs;
use motiondeck_shared::shape::Visuals;
use once_cell::race::OnceBox;
use xxhash_rust::xxh3::xxh3_64;

use super::Dataset;
use crate::cancel::Cancel;
use crate::labels::Labels;
use crate::source::{ClipSource, damaged};

/// Rebuilds a dataset's store from its source files, once the store turns out to be damaged.
pub trait Repair: Send + Sync {
    /// The rebuilt clips. They are built if they have not been yet, or if the last copy has `failed`.
    fn copy(&self, failed: Option<&Arc<Dataset>>) -> Result<Arc<Dataset>>;
}

struct ReadError {
    error: Error,
    /// Whether the stored bytes are wrong or lost, so that rebuilding the store would help.
    is_damage: bool,
}

impl From<Error> for ReadError {
    fn from(error: Error) -> Self {
        Self { error, is_damage: false }
    }
}

impl Dataset {
    /// Has reads that find damage turn to `repair`.
    pub fn with_repair(self, repair: Arc<dyn Repair>) -> Self {
        Self { repair: Some(repair), ..self }
    }

    /// Puts these labels in place of the source's.
    pub fn with_labels(self, labels: Labels) -> Self {
        let labels = Arc::new(OnceBox::with_value(labels.into()));
        Self { labels, derived: Arc::default(), ..self }
    }

    /// The clips' labels. The first call may read them from the source.
    pub fn labels(&self) -> Result<&Labels> {
        let read = self.labels.get_or_try_init(|| self.source.labels().map(Box::new));
        read.map_err(|error| self.unreadable("the labels", error).error)
    }

    /// By id: each clip's row of [`Self::labels`], if it has one.
    pub fn label_rows(&self) -> Result<&[Option<usize>]> {
        let labels = self.labels()?;
        let rows = || Box::new(self.records().map(|clip| labels.row(&clip.name)).collect());
        Ok(self.derived.label_rows.get_or_init(rows))
    }

    /// The labels of some clips alone.
    pub fn labels_of(&self, ids: &[u32]) -> Result<Labels> {
        self.labels()?.subset(ids.iter().map(|&id| self[id].name.as_str()))
    }

    /// Where the bytes of the imported clips are read from.
    pub fn source(&self) -> &dyn ClipSource {
        &*self.source
    }

    /// Reads the shapes and meshes of a skeleton that is in the dataset.
    pub fn visuals(&self, skeleton: u32) -> Result<Visuals> {
        self.fetch_visuals(skeleton).or_else(|failure| {
            let is_stored = |id: &u32| !self.added.contains_key(id);
            match self.live_ids().filter(is_stored).find(|&id| self[id].skeleton == skeleton) {
                Some(id) => self.repair(id, failure, |it, id| it.fetch_visuals(it[id].skeleton)),
                None => Err(failure.error),
            }
        })
    }

    /// Reads a clip into `into`, which is `self[id].bytes` long, and checks it.
    pub fn read<'a>(&'a self, id: u32, into: &'a mut [u8]) -> Result<Clip<'a>> {
        self.read_many(&mut [(id, &mut *into)])?;
        Ok(Clip::parse(into, self.form(id)).expect("reading it parsed it"))
    }

    /// Reads and checks several clips, in one request to the source.
    pub fn read_many(&self, reads: &mut [(u32, &mut [u8])]) -> Result<()> {
        match self.fetch(reads) {
            Err(failure) if failure.is_damage && self.repair.is_some() => {}
            fetched => return fetched.map_err(|failure| failure.error),
        }
        reads.iter_mut().try_for_each(|(id, into)| {
            let mut read = |from: &Self, id| from.fetch(&mut [(id, &mut **into)]);
            read(self, *id).or_else(|failure| self.repair(*id, failure, read))
        })
    }

    /// Reads and checks live clips, and gives their bytes end to end.
    pub fn read_joined(&self, ids: &[u32]) -> Result<Vec<u8>> {
        let sizes = ids.iter().map(|&id| Ok(self.clip(id)?.bytes as usize));
        let mut bytes = vec![0; sizes.sum::<Result<usize>>()?];
        let mut rest = bytes.as_mut_slice();
        let buffer = |&id: &u32| Some((id, rest.split_off_mut(..self[id].bytes as usize)?));
        self.read_many(&mut ids.iter().filter_map(buffer).collect::<Vec<_>>())?;
        Ok(bytes)
    }

    /// Visits clips in turn, parsed and as bytes. It reads a batch at a time.
    pub fn read_each<E: From<Error>>(
        &self,
        ids: &[u32],
        mut visit: impl FnMut(u32, Clip, &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut ids = ids.iter().peekable();
        while ids.peek().is_some() {
            let mut batch = Vec::new();
            let mut room = self.source.batch_bytes().max(1);
            while let Some(&id) = ids.next_if(|_| room > 0) {
                let bytes = self.clip(id)?.bytes as usize;
                batch.push((id, vec![0; bytes]));
                room = room.saturating_sub(bytes);
            }
            let reads = batch.iter_mut().map(|(id, bytes)| (*id, &mut bytes[..]));
            self.read_many(&mut reads.collect::<Vec<_>>())?;
            for &(id, ref bytes) in &batch {
                visit(id, Clip::parse(bytes, self.form(id)).expect("reading it parsed it"), bytes)?;
            }
        }
        Ok(())
    }

    /// Samples straight from the source with the scalar reference, one clip in memory at a time.
    /// The rows have passed [`Self::check_alike`].
    pub fn read_through(&self, plan: &Plan, rows: &Rows, out: &mut Outputs) -> Result<()> {
        let mut order: Vec<_> = (0..rows.count()).map(|row| (rows.get(row).clip, row)).collect();
        order.sort_unstable();
        let mut reference = Reference::new(plan, rows);
        let mut encoded = Vec::new();
        for of_one_clip in order.chunk_by(|a, b| a.0 == b.0) {
            let id = of_one_clip[0].0;
            encoded.resize(self.clip(id)?.bytes as usize, 0);
            let clip = self.read(id, &mut encoded)?;
            of_one_clip.iter().for_each(|&(_, row)| reference.sample(row, &clip, out));
        }
        Ok(())
    }

    fn fetch_visuals(&self, skeleton: u32) -> Result<Visuals, ReadError> {
        let Some(id) = self.source_skeletons[skeleton as usize] else {
            return Ok(Visuals::default());
        };
        self.source.visuals(id).map_err(|error| self.unreadable("a robot's meshes", error))
    }

    fn fetch(&self, reads: &mut [(u32, &mut [u8])]) -> Result<(), ReadError> {
        let unreadable = |name: &str, error| self.unreadable(&format!("clip `{name}`"), error);
        let mut stored = Vec::with_capacity(reads.len());
        for (id, into) in &mut *reads {
            match self.added.get(id) {
                Some(bytes) => into.copy_from_slice(bytes),
                None => stored.push((self.clip(*id)?, &mut **into)),
            }
        }
        if !stored.is_empty() {
            let read = self.source.read(&mut stored);
            read.map_err(|(at, error)| unreadable(&stored[at].0.name, error))?;
        }
        for &mut (id, ref bytes) in reads {
            let damage = |why: &str| unreadable(&self[id].name, damaged(why));
            if xxh3_64(bytes) != self[id].checksum {
                return Err(damage("its checksum is wrong"));
            }
            Clip::parse(bytes, self.form(id)).map_err(|why| damage(&why.to_string()))?;
        }
        Ok(())
    }

    fn unreadable(&self, what: &str, cause: io::Error) -> ReadError {
        let is_lost = matches!(cause.raw_os_error(), Some(libc::EIO | libc::ESTALE));
        let is_damage = is_lost || cause.kind() == ErrorKind::InvalidData;
        let error = cause.downcast().unwrap_or_else(|cause| {
            Error::io(format!("cannot read {what}: {cause}; {}", self.source.advice()))
        });
        ReadError { error, is_damage }
    }

    /// If `failure` is damage, repeats the read on the rebuilt clip of the same name and bytes.
    fn repair<T>(
        &self,
        id: u32,
        failure: ReadError,
        mut read: impl FnMut(&Self, u32) -> Result<T, ReadError>,
    ) -> Result<T> {
        let Some(repair) = self.repair.as_ref().filter(|_| failure.is_damage) else {
            return Err(failure.error);
        };
        let lost = |why: Message| Error::io(message!("{}, and {}", failure.error, why));
        let rebuilt = |failed| {
            let copy = repair.copy(failed);
            Cancel::check()?;
            let copy = copy.map_err(|why| lost(message!("rebuilding it failed: {}", why)))?;
            let is_same = |twin: &u32| copy[*twin].checksum == self[id].checksum;
            let changed = "the clip's source has changed since; rescan, or call `refresh()`";
            let twin = copy.find(&self[id].name).filter(is_same);
            twin.map(|twin| (copy, twin)).ok_or_else(|| lost(changed.into()))
        };
        let (copy, twin) = rebuilt(None)?;
        match read(&copy, twin) {
            // A copy from an earlier repair has been damaged in its turn.
            Err(again) if again.is_damage => {
                let (newer, twin) = rebuilt(Some(&copy))?;
                read(&newer, twin)
            }
            done => done,
        }
        .map_err(|failure| failure.error)
    }
}

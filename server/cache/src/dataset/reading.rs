//! Getting a dataset's bytes, and checking them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::io;
use std::sync::Arc;

use motiondeck_shared::clip::Clip;
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::plan::Plan;
use motiondeck_shared::query::Rows;
use motiondeck_shared::reference::Reference;
use motiondeck_shared::sample::Outputs;
use motiondeck_shared::shape::Visuals;
use xxhash_rust::xxh3::xxh3_64;

use super::{Dataset, Spare};
use crate::source::ClipSource;

/// Where a dataset's bytes are.
#[derive(Clone)]
pub(super) struct Supply {
    pub source: Arc<dyn ClipSource>,
    pub spare: Option<Arc<dyn Spare>>,
    /// By our skeleton id: the source's, if it has that skeleton.
    pub skeletons: Vec<Option<u32>>,
    /// By id: clips that were made in this process.
    pub added: BTreeMap<u32, Arc<[u8]>>,
    /// The names of the source's clips that were removed.
    pub withheld: BTreeSet<Arc<str>>,
}

impl Supply {
    pub fn new(source: Arc<dyn ClipSource>, skeletons: usize) -> Self {
        let skeletons = (0..skeletons as u32).map(Some).collect();
        Self { source, spare: None, skeletons, added: BTreeMap::new(), withheld: BTreeSet::new() }
    }

    fn failure(&self, what: impl Display, error: &io::Error) -> Error {
        match error.get_ref().and_then(|inner| inner.downcast_ref::<Error>()) {
            Some(ours) => ours.clone(),
            None => Error::io(format!("cannot read {what}: {error}; {}", self.source.advice())),
        }
    }
}

impl Dataset {
    /// Reads the shapes and meshes of a skeleton that is in the dataset.
    pub fn looks(&self, skeleton: u32) -> Result<Visuals> {
        let Supply { source, skeletons, .. } = &self.supply;
        let looks =
            skeletons[skeleton as usize].map_or(Ok(Visuals::default()), |id| source.looks(id));
        looks.or_else(|error| {
            let failure = self.supply.failure("a robot's meshes", &error);
            let is_stored = |id: &u32| !self.supply.added.contains_key(id);
            match self.live_ids().filter(is_stored).find(|&id| self[id].skeleton == skeleton) {
                Some(id) => self.rescue(id, failure, |copy, id| copy.looks(copy[id].skeleton)),
                None => Err(failure),
            }
        })
    }

    /// Reads a clip into `into`, which is `self[id].bytes` long, and checks it.
    pub fn read<'a>(&'a self, id: u32, into: &'a mut [u8]) -> Result<Clip<'a>> {
        self.read_many(&mut [(id, &mut *into)])?;
        Ok(Clip::parse(into, self.form(id)).expect("reading it parsed it"))
    }

    /// The same for several, in one request to the source.
    pub fn read_many(&self, reads: &mut [(u32, &mut [u8])]) -> Result<()> {
        match self.fetch(reads) {
            Err(Error::Io(_)) if self.supply.spare.is_some() => {}
            fetched => return fetched,
        }
        reads.iter_mut().try_for_each(|(id, into)| {
            let mut read = |from: &Self, id| from.fetch(&mut [(id, &mut **into)]);
            read(self, *id).or_else(|failure| match failure {
                Error::Io(_) => self.rescue(*id, failure, read),
                other => Err(other),
            })
        })
    }

    fn fetch(&self, reads: &mut [(u32, &mut [u8])]) -> Result<()> {
        let unreadable = |name: &str, error| self.supply.failure(format!("clip `{name}`"), &error);
        let mut stored = Vec::with_capacity(reads.len());
        for (id, into) in &mut *reads {
            match self.supply.added.get(id) {
                Some(bytes) => into.copy_from_slice(bytes),
                None => stored.push((self.clip(*id)?, &mut **into)),
            }
        }
        if !stored.is_empty() {
            let read = self.supply.source.read_many(&mut stored);
            read.map_err(|(at, error)| unreadable(&stored[at].0.name, error))?;
        }
        reads.iter().try_for_each(|&(id, ref bytes)| {
            let checked = if xxh3_64(bytes) == self[id].checksum {
                Clip::parse(bytes, self.form(id)).map(drop).map_err(io::Error::other)
            } else {
                Err(io::Error::other("its checksum is wrong"))
            };
            checked.map_err(|error| unreadable(&self[id].name, error))
        })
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
            let mut room = self.batch_bytes().max(1);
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

    /// See [`ClipSource::batch_bytes`].
    pub(crate) fn batch_bytes(&self) -> usize {
        self.supply.source.batch_bytes()
    }
}

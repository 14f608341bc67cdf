//! A server's dataset: its index, and its clips in batches.

use std::io;

use futures_util::{StreamExt, TryStreamExt, stream};
use motiondeck_cache::deck_file::{check_agreement, decode_visuals, record_is_valid};
use motiondeck_cache::{Catalog, ClipRead, ClipRecord, ClipSource, Error, Listing};
use motiondeck_import::Variant;
use motiondeck_shared::shape::Visuals;
use xxhash_rust::xxh3::xxh3_64;

use super::fault::Fault;
use super::network::{LOAD_BYTES, wait};
use super::protocol::{
    Ask, CLIPS_PATH, Figure, INDEX_PATH, Index, LOOKS_PATH, MAX_ANSWER_BYTES, Wanted, unseal,
    unwrap_seal,
};
use super::server::Server;

/// A load is split into requests of this size, so that the server reads one while it sends another.
const REQUEST_BYTES: usize = 1 << 20;
const CONNECTIONS: usize = 4;

#[derive(Clone)]
pub struct Supplier {
    pub server: Server,
    pub variant: Option<Variant>,
}

impl Supplier {
    pub fn index(&self) -> Result<Index<'static>, Error> {
        let is_sound = |Listing { catalog, clips, source_order }: &Listing| {
            !source_order.is_empty()
                && source_order.iter().all(|&id| (id as usize) < clips.len())
                && clips.iter().all(|clip| record_is_valid(catalog, clip))
        };
        let accept = |answer: &[u8]| {
            let index = unseal(answer).filter(|index: &Index| is_sound(&index.listing));
            index.ok_or_else(|| damaged("the index"))
        };
        let request = self.request(());
        self.wait(async || self.server.ask(INDEX_PATH, &request, MAX_ANSWER_BYTES, accept).await)
    }

    /// For the clips of an index with this catalog.
    pub fn source(&self, catalog: &Catalog) -> impl ClipSource + use<> {
        let figures = (0..).zip(&catalog.skeletons).map(|(id, skeleton)| {
            (Figure { id, checksum: Figure::checksum_of(skeleton) }, skeleton.bodies().len())
        });
        Source { supplier: self.clone(), figures: figures.collect() }
    }

    async fn fetch(&self, reads: &mut [ClipRead<'_>]) -> Result<(), Fault> {
        let want = |clip: &ClipRecord| Wanted { name: clip.name.clone(), checksum: clip.checksum };
        let request = self.request(reads.iter().map(|(clip, _)| want(clip)).collect::<Vec<_>>());
        let length = reads.iter().map(|(_, into)| into.len()).sum();
        let accept = |mut answer: &[u8]| {
            reads.iter_mut().try_for_each(|(clip, into)| {
                let bytes = answer.split_off(..into.len());
                let intact = bytes.filter(|bytes| xxh3_64(bytes) == clip.checksum);
                let failure = || damaged(&format!("clip `{}`", clip.name));
                intact.map(|bytes| into.copy_from_slice(bytes)).ok_or_else(failure)
            })
        };
        self.server.ask(CLIPS_PATH, &request, length, accept).await
    }

    fn request<T>(&self, what: T) -> Ask<T> {
        Ask { variant: self.variant.clone(), what }
    }

    fn wait<T: Send>(
        &self,
        job: impl AsyncFnOnce() -> Result<T, Fault> + Send,
    ) -> Result<T, Error> {
        wait(job).flatten().map_err(|fault| fault.at(&self.server.address))
    }
}

fn damaged(what: &str) -> Fault {
    Fault::Damaged(format!(
        "{what} arrives short or with a wrong checksum, so something on the way changes it"
    ))
}

struct Source {
    supplier: Supplier,
    /// By skeleton id, with how many bodies that has.
    figures: Vec<(Figure, usize)>,
}

impl ClipSource for Source {
    fn read(&self, reads: &mut [ClipRead]) -> Result<(), (usize, io::Error)> {
        let fetched = self.supplier.wait(async || {
            let fetches = stream::iter(batches(reads)).map(|batch| self.supplier.fetch(batch));
            fetches.buffer_unordered(CONNECTIONS).try_collect::<()>().await
        });
        fetched.map_err(|error| (0, error.into()))?;
        check_agreement(reads)
    }

    fn batch_bytes(&self) -> usize {
        LOAD_BYTES
    }

    fn visuals(&self, skeleton: u32) -> io::Result<Visuals> {
        let (figure, bodies) = self.figures[skeleton as usize];
        let accept = |answer: &[u8]| {
            let looks = unwrap_seal(answer).and_then(|encoded| decode_visuals(encoded, bodies));
            looks.ok_or_else(|| damaged("a mesh"))
        };
        let server = &self.supplier.server;
        let request = self.supplier.request(figure);
        let ask = async || server.ask(LOOKS_PATH, &request, MAX_ANSWER_BYTES, accept).await;
        Ok(self.supplier.wait(ask)?)
    }

    fn advice(&self) -> String {
        format!("its source is {}", self.supplier.server.address)
    }
}

/// Runs of at most [`REQUEST_BYTES`], or of one clip that is larger.
fn batches<'a, 'clip>(reads: &'a mut [ClipRead<'clip>]) -> Vec<&'a mut [ClipRead<'clip>]> {
    let mut batches = Vec::new();
    let mut rest = reads;
    while !rest.is_empty() {
        let totals = rest.iter().scan(0, |total, (_, into)| {
            *total += into.len();
            Some(*total)
        });
        let count = totals.take_while(|&total| total <= REQUEST_BYTES).count().max(1);
        batches.extend(rest.split_off_mut(..count));
    }
    batches
}

//! The server's side of the dataset [`protocol`](crate::protocol), for both transports.

use std::borrow::Cow;
use std::sync::{Arc, Mutex, Weak};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use motiondeck_cache::Dataset;
use motiondeck_cache::sync::lock;
use motiondeck_import::Variant;
use motiondeck_shared::codec::encode;
use motiondeck_shared::error::{Error, Result};

use super::ServedDeck;
use crate::deck::{Contents, Deck};
use crate::protocol::{
    DatasetKey, Index, MAX_BATCH_BYTES, TrainingEvents, Verb, clips_in, skeleton_checksum,
};

/// Guesses, for answers whose size is not known until they are made.
const INDEX_BYTES_PER_CLIP: usize = 128;
const LABEL_BYTES_PER_CLIP: usize = 1024;
const VISUALS_BYTES: usize = 32 << 20;

/// The variants and the older versions of a dataset that clients are using. The registry only finds
/// them: each lasts for as long as some client has a reference to it.
#[derive(Default)]
pub(super) struct DatasetRegistry {
    variants: Mutex<Vec<Weak<OpenVariant>>>,
    versions: Mutex<Vec<Weak<Contents>>>,
}

/// The server's sources imported another way, once for all the clients that ask for that.
pub struct OpenVariant {
    variant: Variant,
    /// Locked while it is being imported or refreshed.
    deck: Arc<Mutex<Option<Deck>>>,
    /// The latest import or refresh, and the server's own dataset when that began.
    job: Mutex<Option<(Job, Weak<Dataset>)>>,
}

type Job = Shared<BoxFuture<'static, Result<Deck>>>;

/// One version of a dataset, which stays readable for as long as a client has this.
#[derive(Clone)]
pub struct DatasetRef {
    contents: Arc<Contents>,
    _variant: Option<Arc<OpenVariant>>,
}

impl ServedDeck {
    /// The entry for a variant, which stays open while the result is kept. Nothing is imported yet.
    pub fn open_variant(&self, variant: &Variant) -> Arc<OpenVariant> {
        let mut variants = lock(&self.registry.variants);
        variants.retain(|open| open.strong_count() > 0);
        let known = variants.iter().filter_map(Weak::upgrade).find(|open| open.variant == *variant);
        known.unwrap_or_else(|| {
            let variant = variant.clone();
            let open =
                Arc::new(OpenVariant { variant, deck: Arc::default(), job: Mutex::default() });
            variants.push(Arc::downgrade(&open));
            open
        })
    }

    /// The latest version of the server's own dataset, or of a variant. A variant's import runs in
    /// the background, and goes on if this future is dropped.
    pub async fn latest(&self, variant: Option<Arc<OpenVariant>>) -> Result<DatasetRef> {
        let deck = self.deck_of(variant.as_deref()).await?;
        Ok(DatasetRef { contents: deck.contents(), _variant: variant })
    }

    /// The latest version for an attached client, whose forked workers can then [`Self::recover`]
    /// it. With `rescan`, the sources are looked at first. It blocks.
    pub fn checkout(&self, variant: Option<&Variant>, rescan: bool) -> Result<DatasetRef> {
        let variant = variant.map(|variant| self.open_variant(variant));
        let deck = runtime()?.block_on(self.deck_of(variant.as_deref())).map_err(Error::format)?;
        if rescan {
            deck.refresh().map_err(Error::format)?;
        }
        let contents = deck.contents();
        let mut versions = lock(&self.registry.versions);
        versions.retain(|it| it.strong_count() > 0 && it.as_ptr() != Arc::as_ptr(&contents));
        versions.push(Arc::downgrade(&contents));
        Ok(DatasetRef { contents, _variant: variant })
    }

    /// Finds the version that a client got over another connection, perhaps from an earlier server.
    pub fn recover(&self, key: &DatasetKey) -> Result<DatasetRef> {
        let versions = lock(&self.registry.versions).clone();
        let mut versions = versions.iter().filter_map(Weak::upgrade);
        if let Some(contents) = versions.find(|it| it.dataset.hash() == key.hash) {
            let variant = key.variant.as_ref().map(|variant| self.open_variant(variant));
            return Ok(DatasetRef { contents, _variant: variant });
        }
        let latest = self.checkout(key.variant.as_ref(), false)?;
        match latest.dataset().hash() {
            hash if hash == key.hash => Ok(latest),
            hash => Err(Error::server_gone(format!(
                "the server is back with a different dataset (hash {hash:032x}, not {:032x}), in \
                 which ids may mean other clips; restart it with the clips that it had, or call \
                 `refresh()` on the deck and then on its samplers, and make drop-in libraries anew",
                key.hash
            ))),
        }
    }

    /// Files a client's events under the ids of the server's own dataset, which the viewer shows.
    pub fn record_events(&self, TrainingEvents { events, names }: TrainingEvents) {
        let dataset = self.dataset();
        for mut event in events {
            for id in clips_in(&mut event) {
                *id = names.get(id).and_then(|name| dataset.id(name).ok()).unwrap_or(u32::MAX);
            }
            // An event about a clip that has gone or changed is dropped.
            let _ = self.record_event(event);
        }
    }

    async fn deck_of(&self, variant: Option<&OpenVariant>) -> Result<Deck> {
        match variant {
            Some(variant) => variant.job(&self.deck)?.await,
            None => Ok(self.deck.clone()),
        }
    }
}

impl OpenVariant {
    /// The job that brings the variant up to date with `parent`, which is started if need be.
    fn job(&self, parent: &Deck) -> Result<Job> {
        let parents_dataset = Arc::downgrade(&parent.dataset());
        let mut latest = lock(&self.job);
        // A failure can be peeked at only once a client has been told of it.
        if let Some((job, dataset)) = &*latest
            && dataset.ptr_eq(&parents_dataset)
            && !matches!(job.peek(), Some(Err(_)))
        {
            return Ok(job.clone());
        }
        let slot = Arc::clone(&self.deck);
        let parent = parent.clone();
        let variant = self.variant.clone();
        let running = runtime()?.spawn_blocking(move || {
            let mut slot = lock(&slot);
            match &*slot {
                // A refresh keeps the ids, but would not take up what the parent added or removed.
                Some(deck) if !parent.dataset().is_edited() && !deck.dataset().is_edited() => {
                    deck.refresh().map(|()| deck.clone())
                }
                _ => Ok(slot.insert(parent.variant(&variant)?).clone()),
            }
        });
        let job = running.map(|done| done.map_err(|it| Error::Internal(it.to_string().into()))?);
        Ok(latest.insert((job.boxed().shared(), parents_dataset)).0.clone())
    }
}

impl DatasetRef {
    /// The clips of this version.
    pub fn dataset(&self) -> &Arc<Dataset> {
        &self.contents.dataset
    }

    /// Answers a request about this version. Events are for [`ServedDeck::record_events`].
    pub fn answer(&self, verb: &Verb) -> Result<Vec<u8>> {
        let Contents { dataset, report, .. } = &*self.contents;
        match *verb {
            Verb::Index { .. } => {
                let report = Cow::Borrowed(&**report);
                Ok(encode(&Index { hash: dataset.hash(), listing: dataset.listing(), report }))
            }
            Verb::Clips(ref clips) => dataset.read_joined(&find_clips(dataset, clips)?.0),
            Verb::Visuals(id, checksum) => {
                Ok(encode(&dataset.visuals(find_skeleton(dataset, id, checksum)?)?))
            }
            Verb::Labels => Ok(encode(dataset.labels()?)),
            Verb::Events(_) => Ok(Vec::new()),
        }
    }

    /// About how many bytes the answer to a request will take.
    pub fn answer_bytes(&self, verb: &Verb) -> Result<usize> {
        Ok(match verb {
            Verb::Index { .. } => self.dataset().id_bound() as usize * INDEX_BYTES_PER_CLIP,
            Verb::Clips(clips) => find_clips(self.dataset(), clips)?.1,
            Verb::Visuals(..) => VISUALS_BYTES,
            Verb::Labels => self.dataset().id_bound() as usize * LABEL_BYTES_PER_CLIP,
            Verb::Events(_) => 0,
        })
    }
}

/// The ids of clips that are given by name and checksum, and their total length.
fn find_clips(dataset: &Dataset, clips: &[(String, u64)]) -> Result<(Vec<u32>, usize)> {
    let find = |(name, checksum): &(String, u64)| {
        let id = dataset.id(name).ok().filter(|&id| dataset[id].checksum == *checksum);
        id.ok_or_else(|| changed(&format!("clip `{name}`")))
    };
    let ids: Vec<u32> = clips.iter().map(find).collect::<Result<_>>()?;
    let bytes = ids.iter().map(|&id| dataset[id].bytes as usize).sum();
    if ids.len() > 1 && bytes > MAX_BATCH_BYTES {
        return Err(Error::query("those clips are over 4 MiB; split the request"));
    }
    Ok((ids, bytes))
}

fn find_skeleton(dataset: &Dataset, id: u32, wanted: u64) -> Result<u32> {
    let skeletons = dataset.skeletons();
    let checksum = |id: u32| skeletons.get(id as usize).map(skeleton_checksum);
    let mut candidates = [id].into_iter().chain(0..skeletons.len() as u32);
    candidates.find(|&id| checksum(id) == Some(wanted)).ok_or_else(|| changed("the robot"))
}

fn runtime() -> Result<tokio::runtime::Handle> {
    crate::runtime::handle().map_err(|why| Error::io(format!("cannot start a thread: {why}")))
}

fn changed(what: &str) -> Error {
    Error::not_found(format!(
        "{what} has changed or gone on the server since it was listed; call refresh(), or open it \
         again"
    ))
}

//! An immutable list of clips, and the source of their bytes.

mod reading;
mod revision;
mod spare;

use std::ops::Index;
use std::sync::{Arc, OnceLock};

use motiondeck_shared::clip::{Form, Layout, encode};
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::motion::Motion;
use motiondeck_shared::plan::Plan;
use motiondeck_shared::query::SampleOptions;
use motiondeck_shared::skeleton::Skeleton;
use serde::{Deserialize, Serialize};

use self::reading::Supply;
pub use self::spare::Spare;
use crate::catalog::{Catalog, ClipRecord};
use crate::source::ClipSource;

/// Clips by id. A pin keeps the dataset that it was made from.
#[derive(Clone)]
pub struct Dataset {
    listing: Listing,
    /// The ids of the live clips, in the byte order of their names.
    by_name: Vec<u32>,
    /// By id: whether it has not been removed.
    live: Vec<bool>,
    supply: Supply,
    hash: OnceLock<u128>,
}

/// A dataset without its bytes, as a server tells it to a client.
#[derive(Clone, Serialize, Deserialize)]
pub struct Listing {
    /// What the clips share.
    pub catalog: Catalog,
    /// By id, removed ones included.
    pub clips: Vec<ClipRecord>,
    /// The ids of the live clips, in the order of the manifest or files that they came from.
    pub source_order: Vec<u32>,
}

impl Dataset {
    /// Takes the clips in their sources' order, and numbers them in the byte order of their names.
    pub fn new(
        catalog: Catalog,
        clips: Vec<ClipRecord>,
        source: Arc<dyn ClipSource>,
    ) -> Result<Self> {
        let mut placed: Vec<(usize, ClipRecord)> = clips.into_iter().enumerate().collect();
        placed.sort_unstable_by(|(_, a), (_, b)| a.name.cmp(&b.name));
        let mut source_order = vec![0; placed.len()];
        placed.iter().zip(0..).for_each(|((place, _), id)| source_order[*place] = id);
        let clips = placed.into_iter().map(|(_, clip)| clip).collect();
        Self::from_listing(Listing { catalog, clips, source_order }, source)
    }

    /// Checks a listing, and keeps its ids.
    pub fn from_listing(listing: Listing, source: Arc<dyn ClipSource>) -> Result<Self> {
        let supply = Supply::new(source, listing.catalog.skeletons.len());
        Self::assemble(listing, supply)
    }

    fn assemble(listing: Listing, supply: Supply) -> Result<Self> {
        let Listing { catalog, clips, source_order } = &listing;
        let damaged = |why: &str| Err(Error::io(format!("{why}; {}", supply.source.advice())));
        if catalog.skeletons.is_empty() || clips.iter().any(|clip| catalog.form(clip).is_none()) {
            return damaged("a skeleton is missing");
        }
        let mut live = vec![false; clips.len()];
        for &id in source_order {
            match live.get_mut(id as usize) {
                Some(is_live @ false) => *is_live = true,
                _ => return damaged("the list of clips is inconsistent"),
            }
        }
        let name = |id: &u32| &clips[*id as usize].name;
        let mut by_name: Vec<u32> =
            (0..clips.len() as u32).filter(|&id| live[id as usize]).collect();
        // They are in order but for those appended, which a merge sort is quick to see.
        by_name.sort_by_key(name);
        if let Some([id, _]) = by_name.array_windows().find(|[a, b]| name(a) == name(b)) {
            return Err(Error::io(format!("two clips are named `{}`; rename one", name(id))));
        }
        Ok(Self { listing, by_name, live, supply, hash: OnceLock::new() })
    }

    /// A dataset of one skeleton whose encoded clips stay in host memory.
    pub fn in_memory<'a>(
        skeleton: &Skeleton,
        layout: Layout,
        motions: impl IntoIterator<Item = (String, &'a Motion)>,
    ) -> Result<Self> {
        let mut catalog = Catalog::new(layout, vec![skeleton.clone()]);
        let mut records = Vec::new();
        let mut source = Vec::new();
        for (name, motion) in motions {
            let encoded = encode(motion, skeleton, layout).map_err(|why| Error::io(why.0))?;
            let record = catalog.record(0, &motion.channel_specs(), &encoded, source.len() as u64);
            records.push(ClipRecord { name, ..record.expect("it was just encoded") });
            source.extend(encoded);
        }
        Self::new(catalog, records, Arc::new(source))
    }

    /// Some clips `times` over, each copy with a name and id of its own, to fill a cache of any size.
    pub fn repeated(&self, clips: &[u32], times: usize) -> Result<Self> {
        let copies = (0..times).flat_map(|copy| {
            let name = move |id: u32| format!("{copy:06}/{}", self[id].name);
            clips.iter().map(move |&id| ClipRecord { name: name(id), ..self[id].clone() })
        });
        Self::new(self.listing.catalog.clone(), copies.collect(), Arc::clone(&self.supply.source))
    }

    /// By skeleton id.
    pub fn skeletons(&self) -> &[Skeleton] {
        &self.listing.catalog.skeletons
    }

    /// Of every clip.
    pub fn layout(&self) -> Layout {
        self.listing.catalog.layout
    }

    /// The skeleton and channels of a clip that is in the dataset.
    pub fn form(&self, id: u32) -> Form<'_> {
        self.listing.catalog.form(&self[id]).expect("`new` checked every record")
    }

    /// The skeleton of a live clip.
    pub fn skeleton_of(&self, id: u32) -> Result<&Skeleton> {
        Ok(&self.skeletons()[self.clip(id)?.skeleton as usize])
    }

    /// All but its bytes.
    pub fn listing(&self) -> &Listing {
        &self.listing
    }

    /// The live clips' ids, in the order of the manifest or files that they came from.
    pub fn source_order(&self) -> &[u32] {
        &self.listing.source_order
    }

    /// By clip id, removed ones included.
    pub fn clips(&self) -> &[ClipRecord] {
        &self.listing.clips
    }

    /// Every id so far is below this.
    pub fn id_bound(&self) -> u32 {
        self.live.len() as u32
    }

    /// Whether there is such a clip, and it has not been removed.
    pub fn is_live(&self, id: u32) -> bool {
        self.live.get(id as usize) == Some(&true)
    }

    /// In order.
    pub fn live_ids(&self) -> impl Iterator<Item = u32> + Clone {
        (0..self.id_bound()).filter(|&id| self.is_live(id))
    }

    /// How many clips there are, apart from removed ones.
    pub fn live_count(&self) -> usize {
        self.by_name.len()
    }

    /// The lowest live id, or zero if there is none.
    pub fn first_id(&self) -> u32 {
        self.live_ids().next().unwrap_or(0)
    }

    /// Covers ids, names, skeletons and content.
    pub fn hash(&self) -> u128 {
        let clips = self.clips().iter().zip(&self.live).map(|(clip, live)| live.then_some(clip));
        *self.hash.get_or_init(|| self.listing.catalog.hash(clips))
    }

    /// The live clip with this id.
    pub fn clip(&self, id: u32) -> Result<&ClipRecord> {
        let why = match self.clips().get(id as usize) {
            Some(clip) if self.is_live(id) => return Ok(clip),
            Some(clip) => format!("clip {id} (`{}`) was removed from the dataset", clip.name),
            None => format!("there is no clip {id}; ids are below {}", self.id_bound()),
        };
        Err(Error::not_found(why))
    }

    /// The id of the clip with this name.
    pub fn id(&self, name: &str) -> Result<u32> {
        match self.by_name.binary_search_by(|&id| self[id].name.as_str().cmp(name)) {
            Ok(at) => Ok(self.by_name[at]),
            Err(_) => Err(Error::not_found(format!(
                "there is no clip named `{name}`; a name is the file's path below its source \
                 folder, without the extension"
            ))),
        }
    }

    /// Resolves options against a call's first clip, and gives its skeleton's id too.
    pub fn plan(&self, clips: &[u32], options: &SampleOptions) -> Result<(u32, Plan<'_>)> {
        let first = clips.first().copied().unwrap_or_else(|| self.first_id());
        // A roster may still hold a clip that has been removed.
        let known = self.clips().get(first as usize).map_or_else(|| self.clip(first), Ok)?;
        Ok((known.skeleton, Plan::new(self.form(first), options)?))
    }

    /// Checks that the clips exist, share a skeleton, and have the plan's channels.
    pub fn check_alike(&self, clips: &[u32], plan: &Plan) -> Result<()> {
        for &id in clips {
            if self.clip(clips[0])?.skeleton != self.clip(id)?.skeleton {
                return Err(self.unlike(clips[0], id, "have different skeletons"));
            }
        }
        self.check_channels(clips, plan)
    }

    /// For ids that are in the dataset.
    pub(crate) fn check_channels(&self, clips: &[u32], plan: &Plan) -> Result<()> {
        for &id in clips {
            for wanted in &plan.channels {
                let name = &wanted.name;
                let mut held = self.form(id).channels.iter();
                if !held.any(|held| held.name == *name && held.shape == wanted.shape) {
                    let how = format!("do not both have a `{name}` of one shape");
                    return Err(self.unlike(clips[0], id, &how));
                }
            }
        }
        Ok(())
    }

    fn unlike(&self, first: u32, other: u32, how: &str) -> Error {
        let first = &self[first].name;
        let other = &self[other].name;
        Error::query(format!("clips `{first}` and `{other}` {how}; sample them in separate calls"))
    }
}

/// For an id already known to be in the dataset.
impl Index<u32> for Dataset {
    type Output = ClipRecord;

    fn index(&self, id: u32) -> &ClipRecord {
        &self.listing.clips[id as usize]
    }
}

//! An immutable list of clips, and the source of their bytes.
//!
//! A pin keeps the dataset that it was made from, so many versions may be alive at once. They share
//! the list as it was last imported, and keep later edits in persistent collections.

mod reading;
mod revision;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Index;
use std::sync::Arc;

use motiondeck_shared::clip::{Form, Layout, encode};
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::motion::Motion;
use motiondeck_shared::plan::Plan;
use motiondeck_shared::query::SampleOptions;
use motiondeck_shared::skeleton::Skeleton;
use once_cell::race::OnceBox;
use rpds::{RedBlackTreeMapSync, RedBlackTreeSetSync, VectorSync};
use serde::{Deserialize, Serialize};

pub use self::reading::Repair;
use crate::catalog::{Catalog, ClipRecord};
use crate::labels::Labels;
use crate::source::ClipSource;

/// The clips of a deck at one instant, by id. It never changes, and reading it takes no lock.
#[derive(Clone)]
pub struct Dataset {
    catalog: Arc<Catalog>,
    base: Arc<Base>,
    recent: Recent,
    /// By id: the encoded bytes of the live clips that were made in this process.
    added: RedBlackTreeMapSync<u32, Box<[u8]>>,
    /// The names of the imported clips that the user has removed, which outlast a refresh.
    removed_names: RedBlackTreeSetSync<String>,
    source: Arc<dyn ClipSource>,
    repair: Option<Arc<dyn Repair>>,
    /// Read from the source on first use, since trainers seldom need them.
    labels: Arc<OnceBox<Labels>>,
    /// By skeleton id: the source's id, if the source has that skeleton.
    source_skeletons: Arc<[Option<u32>]>,
    skeletons_in_use: Arc<[u32]>,
    derived: Arc<Derived>,
}

/// What is worked out from a dataset on demand.
#[derive(Default)]
struct Derived {
    /// `base` and `recent` as plain lists of clips and of ids in source order.
    flattened: OnceBox<(Vec<ClipRecord>, Vec<u32>)>,
    hash: OnceBox<u128>,
    label_rows: OnceBox<Vec<Option<usize>>>,
}

/// The clips as of the last import or refresh.
struct Base {
    clips: Vec<ClipRecord>,
    source_order: Vec<u32>,
    /// The ids of the live clips, in the byte order of their names.
    by_name: Vec<u32>,
    /// By id: whether the clip had not been removed by then.
    live: Vec<bool>,
}

/// What has been added and removed since the [`Base`] was made.
#[derive(Clone, Default)]
struct Recent {
    /// The added clips, whose ids follow on from the base's.
    clips: VectorSync<ClipRecord>,
    /// By name: those of `clips` that are live.
    ids: RedBlackTreeMapSync<String, u32>,
    removed: RedBlackTreeSetSync<u32>,
}

/// A dataset without its bytes, as a server sends it to a client.
#[derive(Serialize, Deserialize)]
pub struct Listing<'a> {
    /// What the clips share.
    pub catalog: Cow<'a, Catalog>,
    /// By id, removed ones included.
    pub clips: Cow<'a, [ClipRecord]>,
    /// The ids of the live clips, in the order of the manifest or files that they came from.
    pub source_order: Cow<'a, [u32]>,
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
        let catalog = Cow::Owned(catalog);
        Self::from_listing(Listing { catalog, clips, source_order: source_order.into() }, source)
    }

    /// Checks a listing, and keeps its ids.
    pub fn from_listing(listing: Listing, source: Arc<dyn ClipSource>) -> Result<Self> {
        let Listing { catalog, clips, source_order } = listing;
        let damaged = |why: &str| Err(Error::io(format!("{why}; {}", source.advice())));
        if catalog.skeletons.is_empty() || clips.iter().any(|clip| catalog.form(clip).is_none()) {
            return damaged("a skeleton is missing");
        }
        let mut live = vec![false; clips.len()];
        for &id in source_order.iter() {
            match live.get_mut(id as usize) {
                Some(is_live @ false) => *is_live = true,
                _ => return damaged("the list of clips is inconsistent"),
            }
        }
        let name = |id: &u32| &clips[*id as usize].name;
        let mut by_name: Vec<u32> =
            (0..clips.len() as u32).filter(|&id| live[id as usize]).collect();
        // Only appended clips are out of order, so a merge sort has little to do.
        by_name.sort_by_key(name);
        if let Some([id, _]) = by_name.array_windows().find(|[a, b]| name(a) == name(b)) {
            return Err(Error::io(format!("two clips are named `{}`; rename one", name(id))));
        }
        Ok(Self {
            skeletons_in_use: skeletons_of(by_name.iter().map(|&id| &clips[id as usize])),
            source_skeletons: (0..catalog.skeletons.len() as u32).map(Some).collect(),
            catalog: Arc::new(catalog.into_owned()),
            base: Arc::new(Base {
                clips: clips.into(),
                source_order: source_order.into(),
                by_name,
                live,
            }),
            recent: Recent::default(),
            added: Default::default(),
            removed_names: Default::default(),
            source,
            repair: None,
            labels: Arc::default(),
            derived: Arc::default(),
        })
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
            let encoded = encode(motion, skeleton, layout).map_err(Error::io)?;
            let record = catalog.record(0, &motion.channel_specs(), &encoded, source.len() as u64);
            records.push(ClipRecord { name, ..record.expect("it was just encoded") });
            source.extend(encoded);
        }
        Self::new(catalog, records, Arc::new(source))
    }

    /// The live clips of an unedited dataset, numbered as a first import of them would be.
    pub fn renumbered(&self) -> Result<Self> {
        let clips = self.source_order().iter().map(|&id| self[id].clone()).collect();
        let renumbered = Self::new((*self.catalog).clone(), clips, Arc::clone(&self.source))?;
        Ok(Self { labels: Arc::clone(&self.labels), ..renumbered })
    }

    /// Some clips `times` over, each copy with a name and id of its own, to fill a cache of any size.
    pub fn repeated(&self, clips: &[u32], times: usize) -> Result<Self> {
        let copies = (0..times).flat_map(|copy| {
            let name = move |id: u32| format!("{copy:06}/{}", self[id].name);
            clips.iter().map(move |&id| ClipRecord { name: name(id), ..self[id].clone() })
        });
        Self::new((*self.catalog).clone(), copies.collect(), Arc::clone(&self.source))
    }

    /// The skeletons, by skeleton id.
    pub fn skeletons(&self) -> &[Skeleton] {
        &self.catalog.skeletons
    }

    /// The ids of the skeletons that some live clip has, in order.
    pub fn skeletons_in_use(&self) -> &[u32] {
        &self.skeletons_in_use
    }

    /// The layout that every clip is encoded in.
    pub fn layout(&self) -> Layout {
        self.catalog.layout
    }

    /// The skeleton and channels of a clip that is in the dataset.
    pub fn form(&self, id: u32) -> Form<'_> {
        self.catalog.form(&self[id]).expect("`new` checked every record")
    }

    /// The skeleton of a live clip.
    pub fn skeleton_of(&self, id: u32) -> Result<&Skeleton> {
        Ok(&self.skeletons()[self.clip(id)?.skeleton as usize])
    }

    /// Everything but the clips' bytes.
    pub fn listing(&self) -> Listing<'_> {
        let (clips, source_order) = self.lists();
        let catalog = Cow::Borrowed(&*self.catalog);
        Listing { catalog, clips: clips.into(), source_order: source_order.into() }
    }

    /// The live clips' ids, in the order of the manifest or files that they came from.
    pub fn source_order(&self) -> &[u32] {
        self.lists().1
    }

    /// Every clip by id, removed ones included. After an edit, the first call copies the list.
    pub fn clips(&self) -> &[ClipRecord] {
        self.lists().0
    }

    fn lists(&self) -> (&[ClipRecord], &[u32]) {
        let Base { clips, source_order, .. } = &*self.base;
        if self.recent.clips.is_empty() && self.recent.removed.is_empty() {
            return (clips, source_order);
        }
        let (clips, source_order) = self.derived.flattened.get_or_init(|| {
            let order = source_order.iter().copied().chain(clips.len() as u32..self.id_bound());
            let order = order.filter(|&id| self.is_live(id));
            Box::new((self.records().cloned().collect(), order.collect()))
        });
        (clips, source_order)
    }

    /// Every clip in the order of its id, removed ones included.
    pub fn records(&self) -> impl Iterator<Item = &ClipRecord> {
        self.base.clips.iter().chain(&self.recent.clips)
    }

    /// The clip with this id, even if it has been removed.
    #[inline]
    pub fn get(&self, id: u32) -> Option<&ClipRecord> {
        let base = &self.base.clips;
        base.get(id as usize).or_else(|| self.recent.clips.get(id as usize - base.len()))
    }

    /// Every id so far is below this.
    pub fn id_bound(&self) -> u32 {
        (self.base.clips.len() + self.recent.clips.len()) as u32
    }

    /// Whether there is such a clip, and it has not been removed.
    #[inline]
    pub fn is_live(&self, id: u32) -> bool {
        let was_live = self.base.live.get(id as usize).copied();
        was_live.unwrap_or_else(|| id < self.id_bound()) && !self.recent.removed.contains(&id)
    }

    /// The ids of the clips that have not been removed, in order.
    pub fn live_ids(&self) -> impl Iterator<Item = u32> + Clone {
        (0..self.id_bound()).filter(|&id| self.is_live(id))
    }

    /// How many clips there are, apart from removed ones.
    pub fn live_count(&self) -> usize {
        self.base.by_name.len() + self.recent.clips.len() - self.recent.removed.size()
    }

    /// The lowest live id, or zero if there is none.
    pub fn first_id(&self) -> u32 {
        self.live_ids().next().unwrap_or(0)
    }

    /// A digest of the ids, names, skeletons and content.
    pub fn hash(&self) -> u128 {
        let clips = self.records().zip(0..).map(|(clip, id)| self.is_live(id).then_some(clip));
        *self.derived.hash.get_or_init(|| Box::new(self.catalog.hash(clips)))
    }

    /// The live clip with this id.
    pub fn clip(&self, id: u32) -> Result<&ClipRecord> {
        let why = match self.get(id) {
            Some(clip) if self.is_live(id) => return Ok(clip),
            Some(clip) => format!("clip {id} (`{}`) was removed from the dataset", clip.name),
            None => format!("there is no clip {id}; ids are below {}", self.id_bound()),
        };
        Err(Error::not_found(why))
    }

    /// The id of the clip with this name.
    pub fn id(&self, name: &str) -> Result<u32> {
        self.find(name).ok_or_else(|| {
            Error::not_found(format!(
                "there is no clip named `{name}`; a name is the file's path below its source \
                 folder, without the extension"
            ))
        })
    }

    fn find(&self, name: &str) -> Option<u32> {
        self.recent.ids.get(name).copied().or_else(|| {
            let by_name = &self.base.by_name;
            let at = by_name.binary_search_by(|&id| self[id].name.as_str().cmp(name)).ok()?;
            Some(by_name[at]).filter(|&id| self.is_live(id))
        })
    }

    /// Resolves options against a call's first clip.
    pub fn plan(&self, clips: &[u32], options: &SampleOptions) -> Result<Plan<'_>> {
        let first = clips.first().copied().unwrap_or_else(|| self.first_id());
        self.clip(first)?;
        Plan::new(self.form(first), options)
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

    /// Checks that clips that are in the dataset have the plan's channels.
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

/// The distinct ids of these clips' skeletons, in order.
fn skeletons_of<'a>(clips: impl Iterator<Item = &'a ClipRecord>) -> Arc<[u32]> {
    BTreeSet::from_iter(clips.map(|clip| clip.skeleton)).into_iter().collect()
}

/// Looks up an id that is known to be in the dataset.
impl Index<u32> for Dataset {
    type Output = ClipRecord;

    #[inline]
    fn index(&self, id: u32) -> &ClipRecord {
        self.get(id).expect("the id is in the dataset")
    }
}

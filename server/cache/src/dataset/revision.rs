//! Making a dataset's successor. New clips are appended, a changed one keeps its id, and no id is
//! used again.

use std::borrow::Cow;
use std::sync::Arc;

use motiondeck_shared::clip::encode;
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::motion::Motion;

use super::{Dataset, Listing, skeletons_of};
use crate::catalog::ClipRecord;

impl Dataset {
    /// The dataset with one more clip, which gets the highest id and stays in host memory. Nothing
    /// is copied for the other clips.
    pub fn with_added(&self, name: &str, skeleton: u32, motion: &Motion) -> Result<Self> {
        if self.id(name).is_ok() {
            let why = format!("there is a clip named `{name}`; remove it first, or use a new name");
            return Err(Error::query(why));
        }
        let encoded = encode(motion, &self.skeletons()[skeleton as usize], self.layout());
        let encoded =
            encoded.map_err(|why| Error::query(why).at(format!("cannot add `{name}`")))?;
        let mut next = Self { derived: Arc::default(), ..self.clone() };
        let specs = motion.channel_specs();
        if !self.catalog.channel_sets.contains(&specs) {
            Arc::make_mut(&mut next.catalog).channel_sets.push(specs.clone());
        }
        let record = next.catalog.describe(skeleton, &specs, &encoded).expect("just encoded");
        let id = self.id_bound();
        next.recent.clips.push_back_mut(ClipRecord { name: name.into(), ..record });
        next.recent.ids.insert_mut(name.into(), id);
        next.added.insert_mut(id, encoded.into());
        if !self.skeletons_in_use.contains(&skeleton) {
            next.skeletons_in_use = skeletons_of(next.live_ids().map(|id| &next[id]));
        }
        Ok(next)
    }

    /// The dataset without a clip. Pins that hold the clip keep it.
    pub fn without(&self, id: u32) -> Result<Self> {
        let ClipRecord { name, skeleton, .. } = self.clip(id)?;
        let mut next = Self { derived: Arc::default(), ..self.clone() };
        next.recent.removed.insert_mut(id);
        next.recent.ids.remove_mut(name);
        if !next.added.remove_mut(&id) {
            next.removed_names.insert_mut(name.clone());
        }
        if self.skeletons_in_use.len() > 1
            && next.live_ids().all(|id| next[id].skeleton != *skeleton)
        {
            next.skeletons_in_use = skeletons_of(next.live_ids().map(|id| &next[id]));
        }
        Ok(next)
    }

    /// Whether [`Self::with_added`] or [`Self::without`] has left a mark.
    pub fn is_edited(&self) -> bool {
        !self.added.is_empty() || !self.removed_names.is_empty()
    }

    /// The ids of the live clips that [`Self::with_added`] made, in order.
    pub fn added_ids(&self) -> impl Iterator<Item = u32> {
        self.added.keys().copied()
    }

    /// The names of the imported clips that [`Self::without`] took out.
    pub fn removed_names(&self) -> impl Iterator<Item = &str> {
        self.removed_names.iter().map(String::as_str)
    }

    /// The dataset with the clips of `fresh`, a new import of its sources, in place of those that
    /// came from them. What was added stays, and what was removed stays out.
    pub fn revised(&self, fresh: &Self) -> Result<Self> {
        if fresh.layout() != self.layout() {
            return Err(Error::io("the sources' layout has changed; open them anew"));
        }
        let mut catalog = (*self.catalog).clone();
        let skeletons = merge(&mut catalog.skeletons, fresh.skeletons());
        let channels = merge(&mut catalog.channel_sets, &fresh.catalog.channel_sets);
        let fresh_id = |id| skeletons.iter().position(|&ours| ours == id).map(|at| at as u32);
        let source_skeletons = (0..catalog.skeletons.len() as u32).map(fresh_id).collect();

        let mut clips: Vec<_> = self.records().cloned().collect();
        let mut our_ids = vec![None; fresh.id_bound() as usize];
        // By name, so that new clips are numbered as a first import would order them.
        let mut by_name: Vec<_> = fresh.live_ids().collect();
        by_name.sort_by_key(|&id| &fresh[id].name);
        for theirs in by_name {
            let clip = &fresh[theirs];
            if self.removed_names.contains(&clip.name) {
                continue;
            }
            let id = self.find(&clip.name).unwrap_or(clips.len() as u32);
            if self.added.contains_key(&id) {
                let why = format!("a new file is named `{}`, as an added clip is", clip.name);
                return Err(Error::io(format!("{why}; remove or rename one")));
            }
            let skeleton = skeletons[clip.skeleton as usize];
            let channels = channels[clip.channels as usize];
            let record = ClipRecord { skeleton, channels, ..clip.clone() };
            match clips.get_mut(id as usize) {
                Some(known) => *known = record,
                None => clips.push(record),
            }
            our_ids[theirs as usize] = Some(id);
        }
        let imported = fresh.source_order().iter().filter_map(|&theirs| our_ids[theirs as usize]);
        let source_order = imported.chain(self.added_ids()).collect();
        let listing = Listing { catalog: Cow::Owned(catalog), clips: clips.into(), source_order };
        let next = Self::from_listing(listing, Arc::clone(&fresh.source))?;
        let added = self.added.clone();
        let removed_names = self.removed_names.clone();
        let repair = fresh.repair.clone();
        let labels = Arc::clone(&fresh.labels);
        Ok(Self { added, removed_names, repair, labels, source_skeletons, ..next })
    }
}

/// Appends to `known` what it lacks, and gives the index in it of each item of `fresh`.
fn merge<T: Clone + PartialEq>(known: &mut Vec<T>, fresh: &[T]) -> Vec<u32> {
    let index = |item: &T| {
        let found = known.iter().position(|known| known == item);
        found.unwrap_or_else(|| {
            known.push(item.clone());
            known.len() - 1
        }) as u32
    };
    fresh.iter().map(index).collect()
}

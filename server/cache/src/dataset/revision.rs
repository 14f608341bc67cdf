//! Making a dataset's successor. New clips are appended, a changed one keeps its id, and no id is
//! used again.

use std::sync::Arc;

use motiondeck_shared::clip::encode;
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::motion::Motion;

use super::Dataset;
use crate::catalog::ClipRecord;

impl Dataset {
    /// With one more clip, whose encoded bytes stay in host memory. It gets the highest id.
    pub fn with_added(&self, name: &str, skeleton: u32, motion: &Motion) -> Result<Self> {
        if self.id(name).is_ok() {
            let why = format!("there is a clip named `{name}`; remove it first, or use a new name");
            return Err(Error::query(why));
        }
        let encoded = encode(motion, &self.skeletons()[skeleton as usize], self.layout())
            .map_err(|why| Error::query(format!("cannot add `{name}`: {why}")))?;
        let mut listing = self.listing.clone();
        let mut supply = self.supply.clone();
        let record = listing.catalog.record(skeleton, &motion.channel_specs(), &encoded, 0);
        listing.clips.push(ClipRecord { name: name.into(), ..record.expect("just encoded") });
        listing.source_order.push(self.id_bound());
        supply.added.insert(self.id_bound(), encoded.into());
        Self::assemble(listing, supply)
    }

    /// Without a clip. Pins that hold it keep it.
    pub fn without(&self, id: u32) -> Result<Self> {
        let name = &self.clip(id)?.name;
        if self.live_count() == 1 {
            return Err(Error::query(format!("`{name}` is the last clip; add another first")));
        }
        let mut listing = self.listing.clone();
        let mut supply = self.supply.clone();
        listing.source_order.retain(|&other| other != id);
        if supply.added.remove(&id).is_none() {
            supply.withheld.insert(name.as_str().into());
        }
        Self::assemble(listing, supply)
    }

    /// With the clips of `fresh`, a new import of its sources, in place of those that came from
    /// them. What was added stays, and what was removed stays out.
    pub fn revised(&self, fresh: &Self) -> Result<Self> {
        if fresh.layout() != self.layout() {
            return Err(Error::io("the sources' layout has changed; open them anew"));
        }
        let mut listing = self.listing.clone();
        let mut supply = self.supply.clone();
        let skeletons = merge(&mut listing.catalog.skeletons, fresh.skeletons());
        let channels =
            merge(&mut listing.catalog.channel_sets, &fresh.listing.catalog.channel_sets);
        supply.source = Arc::clone(&fresh.supply.source);
        supply.spare.clone_from(&fresh.supply.spare);
        supply.skeletons = (0..listing.catalog.skeletons.len() as u32)
            .map(|id| skeletons.iter().position(|&ours| ours == id).map(|theirs| theirs as u32))
            .collect();

        let mut our_ids = vec![None; fresh.clips().len()];
        // By name, so that new clips are numbered as a first import would order them.
        for &theirs in &fresh.by_name {
            let clip = &fresh[theirs];
            let id = self.id(&clip.name).unwrap_or(listing.clips.len() as u32);
            if supply.withheld.contains(clip.name.as_str()) {
                continue;
            }
            if supply.added.contains_key(&id) {
                let why = format!("a new file is named `{}`, as an added clip is", clip.name);
                return Err(Error::io(format!("{why}; remove or rename one")));
            }
            let skeleton = skeletons[clip.skeleton as usize];
            let channels = channels[clip.channels as usize];
            let record = ClipRecord { skeleton, channels, ..clip.clone() };
            match listing.clips.get_mut(id as usize) {
                Some(known) => *known = record,
                None => listing.clips.push(record),
            }
            our_ids[theirs as usize] = Some(id);
        }
        let imported = fresh.source_order().iter().filter_map(|&theirs| our_ids[theirs as usize]);
        listing.source_order = imported.chain(supply.added.keys().copied()).collect();
        Self::assemble(listing, supply)
    }
}

/// Appends what `known` lacks, and gives the index in it of each of `fresh`.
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

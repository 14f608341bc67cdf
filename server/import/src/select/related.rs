//! Finding the clips that hold the same motion: copies, mirrors and parts of one another.

use std::sync::Arc;

use itertools::Itertools;
use motiondeck_shared::error::Result;

use super::Selected;
use super::manifest::Origins;
use crate::import::Import;
use crate::mirror::unmirrored_name;
use crate::similar::{Features, Part};

pub fn features(import: &Import, parts: impl Iterator<Item = Part>) -> Result<Features> {
    Features::of(
        Arc::new(import.dataset.clone()),
        parts.collect(),
        import.store_folder().as_deref(),
    )
}

/// The clips' positions, in groups that are related by their motion, their names or their files.
///
/// The clips that were left out count too, since one of them may be the only link between two
/// that were kept.
pub fn related(origins: &Origins, clips: &[Selected]) -> Result<Vec<Vec<usize>>> {
    let dataset = &origins.import.dataset;
    let wholes = dataset.live_ids().map(|id| Part::whole(dataset, id));
    let cut = clips.iter().filter(|clip| clip.range.is_some()).map(|clip| clip.part.clone());
    let features = features(origins.import, wholes.chain(cut))?;
    let parts = features.parts();
    let copies = features.groups(&Vec::from_iter(0..parts.len()))?;
    let by_motion = copies.into_iter().map(|set| set.into_iter().map(|at| parts[at].id).collect());

    let by_name = dataset.live_ids().into_group_map_by(|&id| family(&dataset[id].name));
    let files = dataset.live_ids().filter_map(|id| Some((family(&origins.place(id)?), id)));
    let by_file = files.into_group_map();

    let sets = by_motion.chain(by_name.into_values()).chain(by_file.into_values());
    let roots = join(dataset.id_bound(), sets);
    let groups = (0..clips.len()).into_group_map_by(|&at| roots[clips[at].part.id as usize]);
    Ok(groups.into_values().collect())
}

/// A name without the marks of a mirror, or the range of a part.
fn family(name: &str) -> String {
    let is_time = |text: &str| text.parse::<f64>().is_ok();
    let is_range = |text: &str| text.split_once('-').is_some_and(|(a, b)| is_time(a) && is_time(b));
    unmirrored_name(name).split('@').filter(|piece| !is_range(piece)).join("@")
}

/// Merges the sets that share an id, and gives for each id the lowest one in its merged set.
fn join(id_bound: u32, sets: impl Iterator<Item = Vec<u32>>) -> Vec<usize> {
    let mut parents = Vec::from_iter(0..id_bound as usize);
    let root = |parents: &mut [usize], mut id: usize| {
        while parents[id] != id {
            parents[id] = parents[parents[id]];
            id = parents[id];
        }
        id
    };
    for (a, b) in sets.flat_map(|set| set.into_iter().tuple_windows()) {
        let a = root(&mut parents, a as usize);
        let b = root(&mut parents, b as usize);
        parents[a.max(b)] = a.min(b);
    }
    (0..parents.len()).map(|id| root(&mut parents, id)).collect()
}

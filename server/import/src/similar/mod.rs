//! Which clips move alike: the nearest, a diverse choice, and copies. docs/similar.md defines them.
//!
//! Each clip's `features` come from its root and the ends of its `limbs`, and are kept in the store.
//! `copies` looks candidates up in a `tree` of them, and has `compare` judge each.

mod compare;
mod copies;
mod features;
mod limbs;
mod statistics;
mod tree;

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use indexmap::IndexSet;
use itertools::Itertools;
use motiondeck_cache::{Cancel, Dataset};
use motiondeck_shared::clip::Clip;
use motiondeck_shared::error::Result;
use motiondeck_shared::motion::Motion;
use motiondeck_shared::skeleton::Skeleton;

use self::features::Summary;
use self::limbs::Limbs;
use crate::mirror::Symmetry;
use crate::progress;
use crate::store::Derived;

/// Raise the version with any change to the features, or to how a motion is mirrored.
const STORED: Derived = Derived { name: "motion features", version: 2, verb: "finding features" };

/// A clip, or a stretch of one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part {
    /// The clip's id.
    pub id: u32,
    /// At least one of the clip's frames.
    pub frames: Range<u32>,
}

impl Part {
    /// All of a clip that is in the dataset.
    pub fn whole(dataset: &Dataset, id: u32) -> Self {
        Self { id, frames: 0..dataset[id].frames }
    }
}

/// The motion features of a list of parts. Its methods take and give positions in that list.
pub struct Features {
    dataset: Arc<Dataset>,
    parts: Vec<Part>,
    summaries: Vec<Summary>,
    /// By part. Skeletons with the same bodies and limbs are a family, whatever their bones'
    /// lengths, and only parts of one family can be compared.
    families: Vec<usize>,
    /// By skeleton id.
    symmetries: Vec<Option<Symmetry>>,
}

impl Features {
    /// Reads the features from the store in `folder`, and computes those that it lacks.
    pub fn of(dataset: Arc<Dataset>, parts: Vec<Part>, folder: Option<&Path>) -> Result<Self> {
        let skeletons = dataset.skeletons();
        let limbs = skeletons.iter().map(Limbs::of).collect_vec();
        let symmetries = skeletons.iter().map(|it| Symmetry::of(it).ok()).collect_vec();
        let items = parts.iter().map(|part| (part.id, part.frames.clone())).collect_vec();
        let summaries = STORED.get(folder, &dataset, &items, |(id, frames), clip| {
            let at = dataset[*id].skeleton as usize;
            let motion = decode(&clip, &skeletons[at], frames);
            Ok(Summary::new(&motion, &skeletons[at], &limbs[at], symmetries[at].as_ref()))
        })?;
        let mut known = IndexSet::new();
        let shapes = skeletons.iter().zip(&limbs);
        let shapes = shapes.map(|(it, limbs)| (it.body_names().collect_vec(), &limbs.ends));
        let by_skeleton = shapes.map(|shape| known.insert_full(shape).0).collect_vec();
        let families = parts.iter().map(|it| by_skeleton[dataset[it.id].skeleton as usize]);
        let families = families.collect();
        Ok(Self { dataset, parts, summaries, families, symmetries })
    }

    /// The dataset that the parts are of.
    pub fn dataset(&self) -> &Arc<Dataset> {
        &self.dataset
    }

    /// The list of parts.
    pub fn parts(&self) -> &[Part] {
        &self.parts
    }

    /// The `count` parts that are nearest to `query`, nearest first, with their distances. It
    /// leaves out `query` itself, and parts of another family.
    pub fn nearest(&self, query: usize, among: &[usize], count: usize) -> Vec<(usize, f32)> {
        let others = among.iter().filter(|&&part| part != query);
        let found = others.map(|&part| (part, self.distance(query, part)));
        let found = found.filter(|(_, distance)| distance.is_finite());
        let order = |a: &(usize, f32), b: &(usize, f32)| a.1.total_cmp(&b.1).then(a.0.cmp(&b.0));
        found.k_smallest_by(count.min(among.len()), order).collect()
    }

    /// Chooses `count` parts so that each of the others is near one of them. It starts with the
    /// most typical part, and goes on to whichever is the farthest from those chosen.
    pub fn diverse(&self, among: &[usize], count: usize) -> Result<Vec<usize>> {
        let count = count.min(among.len());
        let bar = progress::bar("choosing", count, "clips");
        let far = |&part: &usize| Waiting { part, nearest: None, distance: f32::INFINITY };
        let mut waiting = among.iter().map(far).collect_vec();
        let mut chosen: Vec<usize> = Vec::new();
        let mut next = self.most_typical(among);
        while let Some(at) = next.filter(|_| chosen.len() < count) {
            Cancel::check()?;
            let new = waiting.swap_remove(at).part;
            let gaps = chosen.iter().map(|&old| self.distance(new, old)).collect_vec();
            // By the triangle inequality, a part stays with a choice that is this far from the new.
            let may_move = |it: &&mut Waiting| {
                it.nearest.is_none_or(|nearest| gaps[nearest] < 2.0 * it.distance)
            };
            for it in waiting.iter_mut().filter(may_move) {
                let distance = self.distance(new, it.part);
                if distance < it.distance {
                    *it = Waiting { part: it.part, nearest: Some(chosen.len()), distance };
                }
            }
            chosen.push(new);
            bar.inc(1);
            next = waiting.iter().map(|it| it.distance).position_max_by(f32::total_cmp);
        }
        Ok(chosen)
    }

    /// Where in `among` the part is that is nearest to the mean of the first one's family.
    fn most_typical(&self, among: &[usize]) -> Option<usize> {
        let first = *among.first()?;
        let family = among.iter().positions(|&part| self.families[part] == self.families[first]);
        let family = family.map(|at| (at, &*self.summaries[among[at]].descriptor)).collect_vec();
        let mean =
            |axis: usize| family.iter().map(|it| it.1[axis]).sum::<f32>() / family.len() as f32;
        let centre = (0..family[0].1.len()).map(mean).collect_vec();
        let distances = family.iter().map(|&(at, descriptor)| (at, euclidean(descriptor, &centre)));
        distances.min_by(|a, b| a.1.total_cmp(&b.1)).map(|(at, _)| at)
    }

    fn distance(&self, a: usize, b: usize) -> f32 {
        if self.families[a] != self.families[b] {
            return f32::INFINITY;
        }
        euclidean(&self.summaries[a].descriptor, &self.summaries[b].descriptor)
    }
}

/// A part that [`Features::diverse`] has not chosen, and the nearest that it has.
struct Waiting {
    part: usize,
    /// A position among the chosen.
    nearest: Option<usize>,
    distance: f32,
}

fn euclidean(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| (a - b) * (a - b)).sum::<f32>().sqrt()
}

/// The poses of some frames of a clip. Recorded bodies are kept only where the dofs cannot place
/// them, so that the layout makes no difference.
fn decode(clip: &Clip, skeleton: &Skeleton, frames: &Range<u32>) -> Motion {
    let mut motion = Motion { channels: Vec::new(), ..clip.decode() };
    motion.recorded.forget_velocities();
    if skeleton.has_kinematics() && skeleton.dof_count() > 0 {
        motion.recorded.bodies.clear();
    }
    if frames.len() == motion.frames() {
        return motion;
    }
    motion.cropped(frames.start as usize..frames.end as usize)
}

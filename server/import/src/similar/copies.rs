//! Sorting clips into sets of copies.
//!
//! Signatures in a tree give each clip a few candidates. Those are then read and compared frame by
//! frame, so no clip is dropped on the strength of its features alone.

use std::iter::repeat_n;

use indexmap::IndexSet;
use itertools::Itertools;
use motiondeck_cache::Cancel;
use motiondeck_shared::error::Result;
use motiondeck_shared::motion::Motion;
use motiondeck_shared::skeleton::Skeleton;

use super::compare::{MAX_EXTRA_FRAMES, Tolerance};
use super::features::{Summary, WINDOWS};
use super::tree::Tree;
use super::{Features, Part};
use crate::mirror::Symmetry;
use crate::progress;

/// How far the points of copies may be apart along any axis. Lengths are in limb lengths, and the
/// other axes are scaled to suit.
const RADIUS: f32 = 0.02;
/// About how far a limb's end moves within a window, in limb lengths.
const SWING: f32 = 0.6;
/// The search allows for resampling to rates as low as this.
const LOWEST_FPS: f64 = 10.0;

/// How far a motion may be from the one that is looked for, in radians.
struct Limits {
    /// See [`Tolerance::fixed`].
    lasting: f32,
    /// For any one dof's mean.
    mean: f32,
}

/// A copy may have been rounded in a text file.
const COPY: Limits = Limits { lasting: 5e-4, mean: 0.04 };
/// A dataset's own mirrors were retargeted apart from their originals. BONES-SEED's are up to
/// 0.025 rad RMS from exact ones, and 0.07 rad in one dof.
const MIRROR: Limits = Limits { lasting: 0.02, mean: 0.1 };

/// A part, or its mirror, whose copies are looked for.
struct Wanted<'a> {
    part: usize,
    mean_pose: &'a [f32],
    mirrored_by: Option<&'a Symmetry>,
    limits: Limits,
}

#[derive(Clone, Copy, PartialEq)]
enum Goal {
    /// Each set is a clip and its copies. A copy of a copy may be too far from the clip to drop.
    Unique,
    /// Each set holds every copy and mirror of each of its clips.
    Groups,
}

impl Features {
    /// The first of each set of near copies, in the order of `among`. A mirror is not a copy.
    pub fn unique(&self, among: &[usize]) -> Result<Vec<usize>> {
        let mut is_kept = vec![false; self.parts.len()];
        self.sets(among, Goal::Unique)?.iter().for_each(|set| is_kept[set[0]] = true);
        Ok(among.iter().copied().filter(|&part| is_kept[part]).collect())
    }

    /// Divides parts into groups, none of which has a copy or a mirror of a part in another.
    pub fn groups(&self, among: &[usize]) -> Result<Vec<Vec<usize>>> {
        self.sets(among, Goal::Groups)
    }

    fn sets(&self, among: &[usize], goal: Goal) -> Result<Vec<Vec<usize>>> {
        let bar = progress::bar("finding copies", among.len(), "clips");
        let mut sets = Vec::new();
        for parts in self.by_joints(among) {
            let fps = parts.iter().map(|&part| self.fps(part)).fold(f64::INFINITY, f64::min);
            let period = fps.max(LOWEST_FPS).recip();
            let points = parts.iter().map(|&part| self.point(&self.itself(part), period, goal));
            let mut tree = Tree::new(&points.collect_vec());
            let search = |tree: &mut Tree, wanted: &Wanted, enough| {
                tree.near(&self.point(wanted, period, goal), &self.radii(wanted, period), enough)
            };
            // Most parts have no candidate. They are ruled out in the tree's order, in which each
            // search finds the leaves that it reads still in the processor's cache.
            let mut has_candidates = vec![false; parts.len()];
            for at in tree.order.clone() {
                Cancel::check()?;
                let wanted = self.wanted(parts[at], goal);
                let mut near = wanted.iter().flat_map(|wanted| search(&mut tree, wanted, 2));
                has_candidates[at] = near.any(|other| other != at);
            }
            for first in 0..parts.len() {
                Cancel::check()?;
                if !tree.remove(first) {
                    continue;
                }
                let mut set = vec![parts[first]];
                let mut pending =
                    if has_candidates[first] { self.wanted(parts[first], goal) } else { vec![] };
                while let Some(wanted) = pending.pop() {
                    let near = search(&mut tree, &wanted, usize::MAX);
                    for copy in self.confirm(&wanted, near, &parts)? {
                        tree.remove(copy);
                        set.push(parts[copy]);
                        if goal == Goal::Groups {
                            pending.extend(self.wanted(parts[copy], goal));
                        }
                    }
                }
                bar.inc(set.len() as u64);
                sets.push(set);
            }
        }
        Ok(sets)
    }

    /// Divides parts into lists within which the bodies are the same, and the dofs mean the same.
    fn by_joints(&self, among: &[usize]) -> impl Iterator<Item = Vec<usize>> {
        let mut known = IndexSet::new();
        let joints = self.dataset.skeletons().iter().map(|skeleton| {
            known
                .insert_full((skeleton.dof_names().collect_vec(), skeleton.balls().collect_vec()))
                .0
        });
        let joints = joints.collect_vec();
        let key = |&part: &usize| (self.families[part], joints[self.skeleton_id(part)]);
        let lists = among.iter().copied().into_group_map_by(key);
        lists.into_iter().sorted_by_key(|(key, _)| *key).map(|(_, parts)| parts)
    }

    fn itself(&self, part: usize) -> Wanted<'_> {
        Wanted { part, mean_pose: &self.summaries[part].mean_pose, mirrored_by: None, limits: COPY }
    }

    fn wanted(&self, part: usize, goal: Goal) -> Vec<Wanted<'_>> {
        let mirrored_by = self.symmetries[self.skeleton_id(part)].as_ref();
        let mirror_pose =
            self.summaries[part].mirror_pose.as_ref().filter(|_| goal == Goal::Groups);
        let mirror =
            mirror_pose.map(|mean_pose| Wanted { part, mean_pose, mirrored_by, limits: MIRROR });
        mirror.into_iter().chain([self.itself(part)]).collect()
    }

    /// A motion's place in the tree. `period` is the longest time between frames of any part there.
    fn point(&self, wanted: &Wanted, period: f64, goal: Goal) -> Vec<f32> {
        let Summary { limb_signature, root_signature, .. } = &self.summaries[wanted.part];
        let mut limbs = limb_signature.to_vec();
        if goal == Goal::Groups {
            // With the limbs' numbers sorted, a mirror has the same as its original.
            let count = (limbs.len() / (2 * WINDOWS)).max(1);
            limbs.chunks_mut(count).for_each(|numbers| numbers.sort_by(f32::total_cmp));
        }
        // Half a frame is added, so that rounding loses no candidate.
        let duration = self.duration(wanted.part) / ((MAX_EXTRA_FRAMES + 0.5) * period);
        let pose = wanted.mean_pose.iter().map(|mean| RADIUS * mean / COPY.mean).collect_vec();
        [&[RADIUS * duration as f32], root_signature.as_flattened(), &pose, &limbs].concat()
    }

    /// How far a copy's point may be from a motion's, axis by axis. Resampling may move a window by
    /// a frame, which changes its means the more, the shorter it is and the faster the root travels.
    fn radii(&self, wanted: &Wanted, period: f64) -> Vec<f32> {
        let Summary { limb_signature, root_signature, .. } = &self.summaries[wanted.part];
        let root_signature = root_signature.as_flattened();
        let window = self.duration(wanted.part) / WINDOWS as f64;
        let shift = (period / window.max(period)) as f32;
        let speed = root_signature.iter().map(|it| it.abs()).fold(0.0, f32::max);
        let root = RADIUS + shift * (SWING + speed);
        let pose = RADIUS * wanted.limits.mean / COPY.mean + shift * SWING / WINDOWS as f32;
        let axes = [
            (RADIUS, 1),
            (root, root_signature.len()),
            (pose, wanted.mean_pose.len()),
            (RADIUS + shift * SWING, limb_signature.len()),
        ];
        axes.into_iter().flat_map(|(radius, count)| repeat_n(radius, count)).collect()
    }

    /// Those candidates that really are copies. They are positions in `parts`.
    fn confirm(
        &self,
        wanted: &Wanted,
        mut candidates: Vec<usize>,
        parts: &[usize],
    ) -> Result<Vec<usize>> {
        let Wanted { part, mean_pose, mirrored_by, ref limits } = *wanted;
        let tolerance =
            Tolerance { fixed: limits.lasting, movement: self.summaries[part].movement };
        candidates.retain(|&at| {
            let poses = [mean_pose, &self.summaries[parts[at]].mean_pose];
            let durations = [part, parts[at]].map(|part| self.duration(part));
            tolerance.may_match(poses, durations, self.fps(part).min(self.fps(parts[at])))
        });
        if candidates.is_empty() {
            return Ok(candidates);
        }
        let skeleton = self.skeleton(part);
        let mut motion = self.read(part)?;
        if let Some(symmetry) = mirrored_by {
            motion = symmetry.reflect(&motion, skeleton).0;
        }
        let judge = |at: usize| {
            Ok(tolerance.matches(&motion, &self.read(parts[at])?, skeleton).then_some(at))
        };
        candidates.into_iter().map(judge).flatten_ok().collect()
    }

    fn read(&self, part: usize) -> Result<Motion> {
        Cancel::check()?;
        let Part { id, frames } = &self.parts[part];
        let mut bytes = vec![0; self.dataset[*id].bytes as usize];
        Ok(super::decode(&self.dataset.read(*id, &mut bytes)?, self.skeleton(part), frames))
    }

    fn skeleton_id(&self, part: usize) -> usize {
        self.dataset[self.parts[part].id].skeleton as usize
    }

    fn skeleton(&self, part: usize) -> &Skeleton {
        &self.dataset.skeletons()[self.skeleton_id(part)]
    }

    fn fps(&self, part: usize) -> f64 {
        self.dataset[self.parts[part].id].fps
    }

    fn duration(&self, part: usize) -> f64 {
        (self.parts[part].frames.len() - 1) as f64 / self.fps(part)
    }
}

//! Sorting clips into sets of copies.
//!
//! Signatures in a tree give each clip a few candidates. Those are then read and compared frame by
//! frame, so no clip is dropped on the strength of its features alone.

use std::iter::repeat_n;

use itertools::Itertools;
use motiondeck_cache::Cancel;
use motiondeck_shared::error::Result;
use motiondeck_shared::motion::Motion;
use motiondeck_shared::skeleton::Skeleton;

use super::compare::{MAX_EXTRA_FRAMES, Original};
use super::features::{Summary, WINDOWS};
use super::tree::Tree;
use super::{Features, Part};
use crate::mirror::Symmetry;
use crate::progress;

/// The lasting difference between copies, in radians RMS, that rounding in a text file leaves.
const COPY_TOLERANCE: f32 = 5e-4;
/// A dataset's own mirrors were retargeted apart from their originals. BONES-SEED's are up to
/// 0.025 rad RMS from exact ones, and twice this tolerance passes.
const MIRROR_TOLERANCE: f32 = 0.02;
/// How far the signatures of copies may be apart along any axis, in limb lengths.
const RADIUS: f32 = 0.02;
/// About how far a limb's end moves within a window, in limb lengths.
const SWING: f32 = 0.6;
/// The search allows for resampling to rates as low as this.
const LOWEST_FPS: f64 = 10.0;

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
        let families = among.iter().copied().into_group_map_by(|&part| self.families[part]);
        let mut sets = Vec::new();
        for (_, parts) in families.into_iter().sorted_by_key(|(family, _)| *family) {
            let fps = parts.iter().map(|&part| self.fps(part)).fold(f64::INFINITY, f64::min);
            let period = fps.max(LOWEST_FPS).recip();
            let points = parts.iter().map(|&part| self.point(part, period, goal)).collect_vec();
            let mut tree = Tree::new(&points);
            for first in 0..parts.len() {
                Cancel::check()?;
                if !tree.remove(first) {
                    continue;
                }
                let mut set = vec![parts[first]];
                let mut pending = vec![first];
                while let Some(at) = pending.pop() {
                    let near = tree.near(&points[at], &self.radii(parts[at], period));
                    let originals =
                        if near.is_empty() { Vec::new() } else { self.originals(parts[at], goal)? };
                    for candidate in near {
                        if self.matches(parts[at], &originals, parts[candidate])? {
                            tree.remove(candidate);
                            set.push(parts[candidate]);
                            pending.extend((goal == Goal::Groups).then_some(candidate));
                        }
                    }
                }
                bar.inc(set.len() as u64);
                sets.push(set);
            }
        }
        Ok(sets)
    }

    /// A part's place in the tree. `period` is the longest time between frames of any part there.
    fn point(&self, part: usize, period: f64, goal: Goal) -> Vec<f32> {
        let Summary { limb_signature, root_signature, .. } = &self.summaries[part];
        let mut limbs = limb_signature.to_vec();
        if goal == Goal::Groups {
            // With the limbs' numbers sorted, a mirror has the same point as its original.
            let count = (limbs.len() / (2 * WINDOWS)).max(1);
            limbs.chunks_mut(count).for_each(|numbers| numbers.sort_by(f32::total_cmp));
        }
        // The duration is scaled to have about the radius of the other axes. Half a frame is added,
        // so that rounding loses no candidate.
        let duration = RADIUS * (self.duration(part) / ((MAX_EXTRA_FRAMES + 0.5) * period)) as f32;
        [&[duration], root_signature.as_flattened(), &limbs].concat()
    }

    /// How far a copy's point may be from a part's, axis by axis. Resampling may move a window by a
    /// frame, which changes its means the more, the shorter it is and the faster the root travels.
    fn radii(&self, part: usize, period: f64) -> Vec<f32> {
        let Summary { limb_signature, root_signature, .. } = &self.summaries[part];
        let root_signature = root_signature.as_flattened();
        let window = self.duration(part) / WINDOWS as f64;
        let shift = (period / window.max(period)) as f32;
        let speed = root_signature.iter().map(|it| it.abs()).fold(0.0, f32::max);
        let root = repeat_n(RADIUS + shift * (SWING + speed), root_signature.len());
        let limbs = repeat_n(RADIUS + shift * SWING, limb_signature.len());
        [RADIUS].into_iter().chain(root).chain(limbs).collect()
    }

    /// What a part's candidates are compared with: the part, and for groups its mirror too.
    fn originals(&self, part: usize, goal: Goal) -> Result<Vec<Original<'_>>> {
        let skeleton = self.skeleton(part);
        let motion = self.read(part)?;
        let symmetry = (goal == Goal::Groups).then(|| Symmetry::of(skeleton).ok()).flatten();
        let mirror = symmetry.map(|symmetry| symmetry.reflect(&motion, skeleton).0);
        let mut originals = vec![Original::new(motion, skeleton, COPY_TOLERANCE)];
        originals.extend(mirror.map(|it| Original::new(it, skeleton, MIRROR_TOLERANCE)));
        Ok(originals)
    }

    fn matches(&self, part: usize, originals: &[Original], candidate: usize) -> Result<bool> {
        let mean_pose = &self.summaries[candidate].mean_pose;
        let may_match = |original: &&Original| {
            original.may_match(mean_pose, self.duration(candidate), self.fps(candidate))
        };
        let mut likely = originals.iter().filter(may_match).peekable();
        if likely.peek().is_none() || !same_joints(self.skeleton(part), self.skeleton(candidate)) {
            return Ok(false);
        }
        let motion = self.read(candidate)?;
        Ok(likely.any(|original| original.matches(&motion)))
    }

    fn read(&self, part: usize) -> Result<Motion> {
        Cancel::check()?;
        let Part { id, frames } = &self.parts[part];
        let mut bytes = vec![0; self.dataset[*id].bytes as usize];
        Ok(super::decode(&self.dataset.read(*id, &mut bytes)?, self.skeleton(part), frames))
    }

    fn skeleton(&self, part: usize) -> &Skeleton {
        self.dataset.form(self.parts[part].id).skeleton
    }

    fn fps(&self, part: usize) -> f64 {
        self.dataset[self.parts[part].id].fps
    }

    fn duration(&self, part: usize) -> f64 {
        (self.parts[part].frames.len() - 1) as f64 / self.fps(part)
    }
}

/// Whether the dofs of two skeletons mean the same.
fn same_joints(a: &Skeleton, b: &Skeleton) -> bool {
    a.dof_names().eq(b.dof_names()) && a.balls().eq(b.balls())
}

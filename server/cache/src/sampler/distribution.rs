//! The distribution of clips and starts over the whole dataset, and queues of draws from it.

use std::collections::VecDeque;
use std::iter::zip;
use std::sync::Arc;

use motiondeck_shared::error::{Error, Result};
use serde::{Deserialize, Serialize};

use super::bins::{Bin, Binning};
use super::options::{Rules, Weights};
use super::random::{below, unit};
use super::split::{Split, fixed_weights, to_integers};
use super::tree::WeightTree;
use crate::dataset::Dataset;

/// Where an episode begins.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Draw {
    /// A clip id.
    pub clip: u32,
    /// Seconds from the clip's first frame. A drawn start is exact in `f32` too.
    pub start: f64,
}

/// Turns random words into draws. Only a change of weights takes time in the size of the dataset.
pub struct Distribution {
    pub dataset: Arc<Dataset>,
    pub rules: Rules,
    pub split: Split,
    /// By clip id: the base weight, which is zero for a clip that is removed or outside the split.
    base: WeightTree,
    /// The skeleton that all clips with weight share.
    pub skeleton: u32,
    pub weights: Weights,
    /// By clip id. An adaptive weight is the base weight times the rate of the clip's hardest bin.
    tree: WeightTree,
    /// The bins of all live clips, end to end. They are updated even if weights are not adaptive.
    pub all_bins: Vec<Bin>,
    /// Where each clip's bins begin in `all_bins`, with one more entry for the end.
    first_bins: Vec<usize>,
}

impl Distribution {
    pub fn new(
        dataset: &Arc<Dataset>,
        rules: Rules,
        split: Split,
        weights: Weights,
    ) -> Result<Self> {
        let mut first_bins = vec![0];
        for (id, clip) in (0..).zip(dataset.clips()) {
            let count = Binning::new(clip.duration(), rules.bin_seconds).count;
            first_bins.push(first_bins[id as usize] + if dataset.is_live(id) { count } else { 0 });
        }
        let mut distribution = Self {
            dataset: Arc::clone(dataset),
            rules,
            base: split.weigh(dataset)?,
            split,
            skeleton: 0,
            weights: Weights::Uniform,
            tree: WeightTree::new(Vec::new()),
            all_bins: vec![Bin::UNTRIED; first_bins[dataset.clips().len()]],
            first_bins,
        };
        (distribution.tree, distribution.skeleton) = distribution.weigh(&weights)?;
        Ok(Self { weights, ..distribution })
    }

    pub fn set_weights(&mut self, weights: Weights) -> Result<()> {
        let (tree, skeleton) = self.weigh(&weights)?;
        self.check_skeleton(skeleton, "the clips that these weights draw have")?;
        self.tree = tree;
        self.weights = weights;
        Ok(())
    }

    pub fn check_skeleton(&self, skeleton: u32, subject: &str) -> Result<()> {
        if skeleton == self.skeleton {
            return Ok(());
        }
        Err(Error::query(format!(
            "{subject} another skeleton than this sampler's; make a sampler for each skeleton"
        )))
    }

    /// Builds the tree for some weights, and finds the skeleton of the clips that have weight.
    fn weigh(&self, weights: &Weights) -> Result<(WeightTree, u32)> {
        let mut values = fixed_weights(&self.dataset, weights, |id| self.allows(id))?;
        let skeleton = skeleton_with_weight(&self.dataset, &values)?;
        if *weights == Weights::Adaptive {
            return Ok((self.adaptive_tree(), skeleton));
        }
        let largest = self.base.weights.iter().copied().max().unwrap_or(1) as f64;
        zip(&mut values, &self.base.weights).for_each(|(it, &base)| *it *= base as f64 / largest);
        Ok((WeightTree::new(to_integers(&values, 63)), skeleton))
    }

    /// Whether a clip is in the split, so that some weights could draw it.
    pub fn allows(&self, clip: u32) -> bool {
        self.base.weights[clip as usize] > 0
    }

    pub fn has_weight(&self, clip: u32) -> bool {
        self.tree.weights[clip as usize] > 0
    }

    /// The chance of each clip id.
    pub fn probabilities(&self) -> impl Iterator<Item = f64> {
        let floor = if self.weights == Weights::Adaptive { self.rules.floor } else { 0.0 };
        let per_base = floor / self.base.total as f64;
        let total = self.tree.total as f64;
        zip(&self.base.weights, &self.tree.weights).map(move |(&base, &weight)| {
            base as f64 * per_base + (1.0 - floor) * weight as f64 / total
        })
    }

    /// The entropy of the clips' chances in nats, and the highest chance.
    pub fn concentration(&self) -> (f64, f64) {
        let add = |(entropy, top): (f64, f64), it: f64| (entropy - it * it.ln(), top.max(it));
        self.probabilities().filter(|&chance| chance > 0.0).fold((0.0, 0.0), add)
    }

    /// Draws a clip and a start in it.
    pub fn draw(&self, words: [u64; 4]) -> Draw {
        let tree = if self.weights == Weights::Adaptive && !self.aims_at_failures(words) {
            &self.base
        } else {
            &self.tree
        };
        self.draw_in(tree.find(below(words[1], tree.total)) as u32, words)
    }

    /// Draws a start in a given clip.
    pub fn draw_in(&self, clip: u32, words: [u64; 4]) -> Draw {
        let start = if unit(words[3]) < self.rules.start_prob {
            0.0
        } else if self.aims_at_failures(words) {
            let latest = self.latest_start(clip);
            self.binning(clip).start(self.bins(clip), unit(words[2]), self.rules.lead_in, latest)
        } else {
            unit(words[2]) * self.latest_start(clip)
        };
        self.clamped(clip, start)
    }

    /// The nearest start that the rules allow.
    pub fn clamped(&self, clip: u32, start: f64) -> Draw {
        let latest = self.latest_start(clip);
        let start = start.clamp(0.0, latest) as f32;
        let start = if f64::from(start) > latest { start.next_down() } else { start };
        Draw { clip, start: start.into() }
    }

    fn aims_at_failures(&self, words: [u64; 4]) -> bool {
        self.weights == Weights::Adaptive && unit(words[0]) >= self.rules.floor
    }

    fn latest_start(&self, clip: u32) -> f64 {
        (self.dataset[clip].duration() - self.rules.end_margin).max(0.0)
    }

    pub fn binning(&self, clip: u32) -> Binning {
        Binning::new(self.dataset[clip].duration(), self.rules.bin_seconds)
    }

    pub fn bins(&self, clip: u32) -> &[Bin] {
        &self.all_bins[self.first_bins[clip as usize]..self.first_bins[clip as usize + 1]]
    }

    /// Edits a clip's bins and updates its weight. `edit` and this return whether a bin changed.
    pub fn edit_bins(&mut self, clip: u32, edit: impl FnOnce(&mut [Bin]) -> bool) -> bool {
        let range = self.first_bins[clip as usize]..self.first_bins[clip as usize + 1];
        let changed = edit(&mut self.all_bins[range]);
        if changed && self.weights == Weights::Adaptive {
            self.tree.set(clip as usize, self.adaptive_weight(clip));
        }
        changed
    }

    /// Replaces every bin. `bins` is laid out like [`Self::all_bins`].
    pub fn replace_bins(&mut self, bins: Vec<Bin>) {
        self.all_bins = bins;
        if self.weights == Weights::Adaptive {
            self.tree = self.adaptive_tree();
        }
    }

    /// The bytes that `rows` draws hold on average. A clip that is drawn twice is held once.
    pub fn usual_bytes(&self, rows: usize) -> u64 {
        let is_drawn = self.probabilities().map(|chance| 1.0 - (1.0 - chance).powf(rows as f64));
        let bytes =
            zip(is_drawn, self.dataset.clips()).map(|(p, it)| p * it.resident_bytes() as f64);
        bytes.sum::<f64>() as u64
    }

    /// The most bytes that `rows` environments can hold, whatever clips they are given.
    pub fn most_bytes(&self, rows: usize) -> u64 {
        let size = |id: u32| self.dataset[id].resident_bytes();
        let mut sizes: Vec<u64> = self.dataset.live_ids().map(size).collect();
        sizes.sort_unstable();
        sizes.iter().rev().take(rows).sum()
    }

    fn adaptive_tree(&self) -> WeightTree {
        let ids = 0..self.dataset.clips().len() as u32;
        WeightTree::new(ids.map(|id| self.adaptive_weight(id)).collect())
    }

    fn adaptive_weight(&self, clip: u32) -> u64 {
        let hardest = self.bins(clip).iter().map(Bin::rate).max().unwrap_or(0);
        self.base.weights[clip as usize] * u64::from(hardest)
    }
}

/// The one skeleton of the clips that have weight, of which there is at least one.
fn skeleton_with_weight(dataset: &Dataset, weights: &[f64]) -> Result<u32> {
    let mut drawn = zip(dataset.clips(), weights).filter(|it| *it.1 > 0.0).map(|(clip, _)| clip);
    let first = drawn.next().expect("`fixed_weights` gives some clip a weight");
    match drawn.find(|clip| clip.skeleton != first.skeleton) {
        None => Ok(first.skeleton),
        Some(other) => Err(Error::query(format!(
            "clips `{}` and `{}` both have weight, but a sampler draws one skeleton and theirs \
             differ; give one robot's clips as `clips`, or an array of weights that is zero for \
             the other skeletons",
            first.name, other.name
        ))),
    }
}

/// Draws made ahead of their use, so that their clips can load meanwhile.
///
/// Peeking and advancing are separate, so a load that fails in between costs no draw.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Queue {
    pub ahead: VecDeque<Draw>,
    /// How many draws have ever been made, which is the number of the next.
    pub made: u64,
}

impl Queue {
    /// The next `count` draws. `draw` makes one from its number.
    pub fn peek(&self, count: usize, draw: impl Fn(u64) -> Draw) -> Vec<Draw> {
        self.ahead.iter().copied().chain((self.made..).map(draw)).take(count).collect()
    }

    /// Takes `count` draws, and tops the queue up to `lookahead`.
    pub fn advance(&mut self, count: usize, lookahead: usize, draw: impl Fn(u64) -> Draw) {
        let queued = count.min(self.ahead.len());
        self.ahead.drain(..queued);
        self.made += (count - queued) as u64;
        while self.ahead.len() < lookahead {
            self.ahead.push_back(draw(self.made));
            self.made += 1;
        }
    }
}

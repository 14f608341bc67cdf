//! The distribution of clips and starts over the whole dataset, and queues of draws from it.

use std::collections::VecDeque;
use std::sync::Arc;

use motiondeck_shared::error::{Error, Result};
use serde::{Deserialize, Serialize};

use super::bins::{Bin, Binning};
use super::options::{Rules, Weights};
use super::random::{below, unit};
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
    /// The ids of the clips that have not been removed.
    pub live: Vec<u32>,
    /// The skeleton that all clips with weight share.
    pub skeleton: u32,
    pub weights: Weights,
    /// By clip id. An adaptive weight is the failure rate of the clip's hardest bin.
    tree: WeightTree,
    /// The bins of all live clips, end to end. They are updated even if weights are not adaptive.
    pub all_bins: Vec<Bin>,
    /// Where each clip's bins begin in `all_bins`, with one more entry for the end.
    first_bins: Vec<usize>,
}

impl Distribution {
    pub fn new(dataset: &Arc<Dataset>, rules: Rules, weights: Weights) -> Result<Self> {
        let mut first_bins = vec![0];
        for (id, clip) in (0..).zip(dataset.clips()) {
            let count = Binning::new(clip.duration(), rules.bin_seconds).count;
            first_bins.push(first_bins[id as usize] + if dataset.is_live(id) { count } else { 0 });
        }
        let mut distribution = Self {
            dataset: Arc::clone(dataset),
            rules,
            live: dataset.live_ids().collect(),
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
        let dataset = &*self.dataset;
        let ids = self.dataset.clips().len();
        if let Weights::Given(given) = weights
            && given.len() != ids
        {
            let found = given.len();
            return Err(Error::query(format!(
                "there are {found} weights; give {ids}, one a clip id"
            )));
        }
        let weight = |id: u32| match weights {
            _ if !dataset.is_live(id) => 0.0,
            Weights::Uniform => 1.0,
            Weights::Duration => dataset[id].duration(),
            Weights::Manifest => dataset[id].weight,
            Weights::Adaptive => self.hardest_rate(id).into(),
            Weights::Given(given) => given[id as usize],
        };
        let values: Vec<f64> = (0..ids as u32).map(weight).collect();
        let skeleton = skeleton_with_weight(dataset, &values)?;

        // Fixed weights are spread over 63 bits, and rounded up so that none is lost.
        let largest = values.iter().copied().fold(0.0, f64::max);
        let to_integer = |value: f64| match weights {
            Weights::Adaptive => value as u64,
            _ => (value / largest * ((1u64 << 63) / ids as u64) as f64).ceil() as u64,
        };
        Ok((WeightTree::new(values.into_iter().map(to_integer).collect()), skeleton))
    }

    /// The chance of each clip id.
    pub fn probabilities(&self) -> Vec<f64> {
        let floor = if self.weights == Weights::Adaptive { self.rules.floor } else { 0.0 };
        let even = floor / self.live.len() as f64;
        let total = self.tree.total as f64;
        let chance = |&weight: &u64| match weight {
            0 => 0.0,
            _ => even + (1.0 - floor) * weight as f64 / total,
        };
        self.tree.weights.iter().map(chance).collect()
    }

    /// Draws a clip and a start in it.
    pub fn draw(&self, words: [u64; 4]) -> Draw {
        let clip = if self.weights == Weights::Adaptive && !self.aims_at_failures(words) {
            self.live[below(words[1], self.live.len() as u64) as usize]
        } else {
            self.tree.find(below(words[1], self.tree.total)) as u32
        };
        self.draw_in(clip, words)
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
            self.tree.set(clip as usize, self.hardest_rate(clip).into());
        }
        changed
    }

    /// Replaces every bin. `bins` is laid out like [`Self::all_bins`].
    pub fn replace_bins(&mut self, bins: Vec<Bin>) {
        self.all_bins = bins;
        if self.weights == Weights::Adaptive {
            let ids = 0..self.dataset.clips().len() as u32;
            self.tree = WeightTree::new(ids.map(|id| self.hardest_rate(id).into()).collect());
        }
    }

    /// The bytes that `rows` draws hold on average, and the most that they can hold.
    pub fn resident_bytes(&self, rows: usize) -> (u64, u64) {
        let size = |id: u32| self.dataset[id].resident_bytes();
        let chances = self.probabilities();
        let is_drawn = |id: u32| 1.0 - (1.0 - chances[id as usize]).powf(rows as f64);
        let average: f64 = self.live.iter().map(|&id| is_drawn(id) * size(id) as f64).sum();
        let mut sizes: Vec<u64> = self.live.iter().map(|&id| size(id)).collect();
        sizes.sort_unstable();
        (average as u64, sizes.iter().rev().take(rows).sum())
    }

    fn hardest_rate(&self, clip: u32) -> u16 {
        self.bins(clip).iter().map(Bin::rate).max().unwrap_or(0)
    }
}

/// Checks that the weights are numbers, and that they draw clips of exactly one skeleton.
fn skeleton_with_weight(dataset: &Dataset, weights: &[f64]) -> Result<u32> {
    let clips = || dataset.clips().iter().zip(weights);
    if let Some((clip, weight)) = clips().find(|(_, weight)| !(0.0..=f64::MAX).contains(*weight)) {
        let name = &clip.name;
        return Err(Error::query(format!(
            "clip `{name}` weighs {weight}; give a finite weight >= 0"
        )));
    }
    let mut drawn = clips().filter(|(_, weight)| **weight > 0.0).map(|(clip, _)| clip);
    let Some(first) = drawn.next() else {
        return Err(Error::query("no clip has any weight; give at least one a weight above zero"));
    };
    match drawn.find(|clip| clip.skeleton != first.skeleton) {
        None => Ok(first.skeleton),
        Some(other) => Err(Error::query(format!(
            "clips `{}` and `{}` both have weight, but a sampler draws one skeleton and theirs \
             differ; open each robot's clips as a deck of its own, or give an array of weights \
             that is zero for the other skeletons",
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

//! The clips that a sampler may draw, and what scales their weights.

use motiondeck_shared::error::{Error, Result};

use super::options::Weights;
use super::tree::WeightTree;
use crate::dataset::Dataset;

/// The options `clips` and `base_weights`, each if it was given.
#[derive(Clone, Default, PartialEq)]
pub struct Split {
    /// Sorted and distinct ids.
    pub clips: Option<Vec<u32>>,
    pub base_weights: Option<Weights>,
}

impl Split {
    pub fn new(mut clips: Option<Vec<u32>>, base_weights: Option<Weights>) -> Self {
        if let Some(clips) = &mut clips {
            clips.sort_unstable();
            clips.dedup();
        }
        Self { clips, base_weights }
    }

    /// This split, with `other`'s option for any that it was not given.
    pub fn or(&self, other: &Self) -> Self {
        Self {
            clips: self.clips.as_ref().or(other.clips.as_ref()).cloned(),
            base_weights: self.base_weights.as_ref().or(other.base_weights.as_ref()).cloned(),
        }
    }

    /// By clip id: the base weight, which is zero for a clip that is never drawn. The sum leaves
    /// 16 bits for a failure rate to multiply it.
    pub fn weigh(&self, dataset: &Dataset) -> Result<WeightTree> {
        let ids = dataset.clips().len();
        let mut is_chosen = vec![self.clips.is_none(); ids];
        if let Some(clips) = &self.clips {
            if clips.is_empty() {
                return Err(Error::query(
                    "`clips` names no clip of the dataset; give at least one",
                ));
            }
            for &id in clips {
                dataset.clip(id)?;
                is_chosen[id as usize] = true;
            }
        }
        let is_drawn = |id: u32| dataset.is_live(id) && is_chosen[id as usize];
        let weights = match &self.base_weights {
            None => (0..ids as u32).map(|id| is_drawn(id).into()).collect(),
            Some(Weights::Adaptive) => {
                return Err(Error::query(
                    "`base_weights` is \"adaptive\"; give that as `weights`, and here \
                     \"duration\", \"manifest\" or an array by clip id",
                ));
            }
            Some(base) => {
                let values = fixed_weights(dataset, base, is_drawn);
                to_integers(&values.map_err(|error| error.at("`base_weights`"))?, 47)
            }
        };
        Ok(WeightTree::new(weights))
    }
}

/// By clip id: the weight of each clip that `is_drawn`, and zero for the others. Adaptive weights
/// begin equal. Fails unless all are numbers and one is above zero.
pub fn fixed_weights(
    dataset: &Dataset,
    weights: &Weights,
    is_drawn: impl Fn(u32) -> bool,
) -> Result<Vec<f64>> {
    let ids = dataset.clips().len();
    if let Weights::Given(given) = weights
        && given.len() != ids
    {
        let found = given.len();
        return Err(Error::query(format!("there are {found} weights; give {ids}, one a clip id")));
    }
    let weight = |id: u32| match weights {
        _ if !is_drawn(id) => 0.0,
        Weights::Uniform | Weights::Adaptive => 1.0,
        Weights::Duration => dataset[id].duration(),
        Weights::Manifest => dataset[id].weight,
        Weights::Given(given) => given[id as usize],
    };
    let values: Vec<f64> = (0..ids as u32).map(weight).collect();
    let mut clips = dataset.clips().iter().zip(&values);
    if let Some((clip, weight)) = clips.find(|(_, weight)| !(0.0..=f64::MAX).contains(*weight)) {
        let name = &clip.name;
        return Err(Error::query(format!(
            "clip `{name}` weighs {weight}; give a finite weight >= 0"
        )));
    }
    if values.iter().all(|&value| value == 0.0) {
        return Err(Error::query(
            "no clip has any weight; give a weight above zero to one that the sampler may draw",
        ));
    }
    Ok(values)
}

/// Spreads weights over whole numbers whose sum has `bits` bits, rounding up so that none is lost.
pub fn to_integers(values: &[f64], bits: u32) -> Vec<u64> {
    let largest = values.iter().copied().fold(0.0, f64::max);
    let most = ((1u64 << bits) / values.len() as u64) as f64;
    values.iter().map(|value| (value / largest * most).ceil() as u64).collect()
}

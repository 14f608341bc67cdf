//! Samplers, as a deck makes them.

use std::sync::Arc;

use motiondeck_cache::Dataset;
use motiondeck_cache::sampler::{Sampler, SamplerDeck, SamplerOptions};
use motiondeck_shared::error::Result;
use motiondeck_shared::training::{Outcome, TrainingEvent};

use crate::Deck;

impl Deck {
    /// A sampler for environments numbered from zero, none of which has a clip yet.
    pub fn sampler(&self, num_envs: usize, options: &SamplerOptions) -> Result<Sampler> {
        Sampler::new(Box::new(self.clone()), self.pins()?.clone(), num_envs, options)
    }
}

impl SamplerDeck for Deck {
    fn dataset(&self) -> Arc<Dataset> {
        Deck::dataset(self)
    }

    fn record(&self, outcomes: Vec<Outcome>) {
        // Only a rollout can be refused.
        let _ = self.record_event(TrainingEvent::Outcomes(outcomes));
    }
}

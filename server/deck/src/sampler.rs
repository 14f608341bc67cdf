//! Samplers, as a deck makes them.

use std::sync::Arc;

use motiondeck_cache::Dataset;
use motiondeck_cache::sampler::{Sampler, SamplerDeck, SamplerOptions};
use motiondeck_shared::error::Result;
use motiondeck_shared::training::{Outcome, TrainingEvent};

use crate::Deck;

impl Deck {
    /// A sampler for environments numbered from zero, none of which has a clip yet.
    ///
    /// ```no_run
    /// # use motiondeck::{Deck, Query, SampleOptions, SamplerOptions, Times, Weights};
    /// # let deck = Deck::open(&["clips.deck"], &Default::default())?;
    /// let mut options = SamplerOptions::default();
    /// options.weights = Weights::Adaptive;
    /// let sampler = deck.sampler(2, &options)?;
    ///
    /// let envs = [0, 1];
    /// let times: Vec<f64> = sampler.reset(&envs)?.iter().map(|draw| draw.start).collect();
    /// let query = Query::new(&envs, Times::Seconds(&times));
    /// let state = sampler.sample(&query, &SampleOptions::default())?;
    /// sampler.report(&envs, &times, &[false, true])?;
    /// # Ok::<(), motiondeck::Error>(())
    /// ```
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

//! The public sampler.

use std::fmt;

use motiondeck_cache::sampler;
use motiondeck_cache::sampler::{Draw, SamplerOptions, SamplerStats, Weights};
use motiondeck_shared::error::Result;
use motiondeck_shared::query::{Query, SampleOptions};
use motiondeck_shared::sample::Sample;
use motiondeck_shared::training::{Outcome, TrainingEvent};

use crate::Deck;

/// Gives each environment a clip and a start, drawn from the whole dataset. It holds only the clips
/// that environments are on, and loads the next draws in the background.
///
/// Draws never depend on the budget or on timing, and a call that fails changes nothing.
///
/// ```no_run
/// # use motiondeck::{Deck, Query, SampleOptions, SamplerOptions, Times, Weights};
/// # let deck = Deck::open(&["clips.deck"], &Default::default())?;
/// let mut options = SamplerOptions::default();
/// options.weights = Weights::Adaptive;
/// let mut sampler = deck.sampler(2, &options)?;
///
/// let envs = [0, 1];
/// let times: Vec<f64> = sampler.reset(&envs)?.iter().map(|draw| draw.start).collect();
/// let state = sampler.sample(&Query::new(&envs, Times::Seconds(&times)), &SampleOptions::default())?;
/// sampler.report(&envs, &times, &[false, true])?;
/// # Ok::<(), motiondeck::Error>(())
/// ```
pub struct Sampler {
    core: sampler::Sampler,
    deck: Deck,
}

impl Deck {
    /// A sampler for environments numbered from zero, none of which has a clip yet.
    pub fn sampler(&self, envs: usize, options: &SamplerOptions) -> Result<Sampler> {
        let keeper = self.pins()?.clone();
        let owner = format!("sampler of process {}", std::process::id());
        let core = sampler::Sampler::new(keeper, &self.dataset(), envs, options, &owner)?;
        Ok(Sampler { core, deck: self.clone() })
    }
}

impl Sampler {
    /// Gives each of these environments the next draw, and waits for clips that have yet to load.
    pub fn reset(&mut self, envs: &[u32]) -> Result<Vec<Draw>> {
        self.reset_to(envs, None, None)
    }

    /// The same, with clips or starts of the caller's choice. Chosen clips use up no draw.
    pub fn reset_to(
        &mut self,
        envs: &[u32],
        clips: Option<&[u32]>,
        starts: Option<&[f64]>,
    ) -> Result<Vec<Draw>> {
        let (draws, survivals) = self.core.reset(envs, clips, starts)?;
        self.tell_viewer(survivals);
        Ok(draws)
    }

    /// As [`Pin::sample`](crate::Pin::sample), with environments in place of the query's clips.
    pub fn sample(&self, query: &Query, options: &SampleOptions) -> Result<Sample> {
        let mut sample = Sample::default();
        self.sample_into(query, options, &mut sample)?;
        Ok(sample)
    }

    /// The same, reusing the memory of an earlier answer. After an error, `out` is empty.
    pub fn sample_into(
        &self,
        query: &Query,
        options: &SampleOptions,
        out: &mut Sample,
    ) -> Result<()> {
        self.core.roster().sample_into(query, options, out)
    }

    /// Says how far environments have got and which have failed there, every step or only at the
    /// last. It feeds [`Weights::Adaptive`] and the viewer. An episode ends at its first failure,
    /// and later reports of it count for nothing until its reset.
    pub fn report(&mut self, envs: &[u32], times: &[f64], failed: &[bool]) -> Result<()> {
        let failures = self.core.report(envs, times, failed)?;
        self.tell_viewer(failures);
        Ok(())
    }

    /// By environment: its clip, if it has been reset.
    pub fn clips(&self) -> Vec<Option<u32>> {
        self.core.playing().map(|playing| playing.map(|(clip, _)| clip)).collect()
    }

    /// By clip id: the chance of being the next draw to be queued.
    pub fn probabilities(&self) -> Vec<f64> {
        self.core.probabilities()
    }

    /// They apply after the `lookahead` draws that are queued.
    pub fn set_weights(&mut self, weights: Weights) -> Result<()> {
        self.core.set_weights(weights)
    }

    /// Takes up the deck's dataset as it is now. Episodes play on. Returns warnings for the user.
    pub fn refresh(&mut self) -> Result<Vec<String>> {
        self.core.refresh(&self.deck.dataset())
    }

    /// All that later draws depend on, which every later release can load.
    pub fn save(&self) -> Vec<u8> {
        self.core.save()
    }

    /// Resumes exactly, or returns warnings of how the dataset, an option or the rank differs.
    pub fn load(&mut self, saved: &[u8]) -> Result<Vec<String>> {
        self.core.load(saved)
    }

    /// Counts since it was made.
    pub fn stats(&self) -> SamplerStats {
        self.core.stats()
    }

    /// For what only the Python package offers.
    #[doc(hidden)]
    pub fn core(&mut self) -> &mut sampler::Sampler {
        &mut self.core
    }

    fn tell_viewer(&self, outcomes: Vec<Outcome>) {
        if !outcomes.is_empty() {
            let _ = self.deck.record_event(TrainingEvent::Outcomes(outcomes));
        }
    }
}

impl fmt::Debug for Sampler {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Sampler").finish_non_exhaustive()
    }
}

//! Carrying a saved schedule over to a dataset, sizes and rank that may differ from its own.

use std::fmt::Display;
use std::sync::Arc;

use motiondeck_shared::error::Result;

use super::bins::Bin;
use super::distribution::{Distribution, Draw, Queue};
use super::options::Weights;
use super::saved::{SavedClip, SavedState, SavedWeights};
use super::schedule::{Episode, Pool, Schedule};
use crate::dataset::Dataset;

/// Where a saved clip is now.
#[derive(Clone, Copy)]
struct Found {
    id: u32,
    same_length: bool,
}

/// A schedule, each environment's clip, and a warning for each thing that is not as it was saved.
type Resumed = (Schedule, Vec<Option<u32>>, Vec<String>);

impl Schedule {
    /// A saved schedule on `dataset`, with this one's sizes and rank.
    pub fn resumed(&self, state: &SavedState, dataset: &Arc<Dataset>) -> Result<Resumed> {
        let find = |(old_id, saved): (u32, &Option<SavedClip>)| {
            let SavedClip { name, duration, .. } = saved.as_ref()?;
            // Most clips still have their ids, which spares a search by name.
            let is_in_place = dataset.is_live(old_id) && dataset[old_id].name == *name;
            let id = if is_in_place { old_id } else { dataset.id(name).ok()? };
            Some(Found { id, same_length: dataset[id].duration() == *duration })
        };
        let found: Vec<Option<Found>> = (0..).zip(&state.clips).map(find).collect();
        let same_rank = state.stream.rank == self.stream.rank;
        let distribution = carry_distribution(state, dataset, &found, same_rank)?;
        self.distribution.check_skeleton(distribution.skeleton, "the clips to be drawn have")?;

        let usable = |clip: u32| {
            found[clip as usize].filter(|found| dataset[found.id].skeleton == distribution.skeleton)
        };
        let carry_queue = |queue: &Queue| {
            let carry = |draw: &Draw| Some(distribution.clamped(usable(draw.clip)?.id, draw.start));
            Queue { ahead: queue.ahead.iter().filter_map(carry).collect(), made: queue.made }
        };
        let carry_episode = |env: usize| {
            let (clip, Episode { progress, .. }) = (*state.episodes.get(env)?)?;
            let Found { id, same_length } = usable(clip)?;
            let progress =
                progress.filter(|at| same_length && at.bin < distribution.bins(id).len());
            Some((id, Episode { duration: dataset[id].duration(), progress }))
        };
        let (clips, episodes) = (0..self.sizes.envs).map(|env| carry_episode(env).unzip()).unzip();
        let carry_pooled = |place: usize| Some(usable((*state.pool.clips.get(place)?)?)?.id);

        let mut resumed = Self {
            sizes: self.sizes,
            stream: state.stream,
            queue: carry_queue(&state.queue),
            forced: state.forced,
            episodes,
            pool: Pool {
                clips: (0..self.sizes.pool).map(carry_pooled).collect(),
                oldest: state.pool.oldest % self.sizes.pool,
                queue: carry_queue(&state.pool.queue),
                windows: state.pool.windows,
            },
            distribution,
        };
        if !same_rank {
            resumed.stream = state.stream.branch(self.stream.rank, state.counters());
            resumed.queue = Queue::default();
            resumed.pool = Pool::new(self.sizes.pool);
        }
        resumed.take_draws(0);
        let notes = self.notes(state, &resumed.distribution, &found);
        Ok((resumed, clips, notes))
    }

    /// This schedule on a later version of its dataset, and warnings. Environments play on in the
    /// old versions of their `clips`, which the pin still holds.
    pub fn refreshed(
        &self,
        dataset: &Arc<Dataset>,
        clips: &[Option<u32>],
    ) -> Result<(Self, Vec<String>)> {
        let old = self.dataset();
        let unchanged = |id: u32| dataset.is_live(id) && dataset[id].checksum == old[id].checksum;
        let (mut fresh, ..) = self.resumed(&SavedState::of(self, clips), dataset)?;
        let play_on = |(episode, &clip): (&Option<Episode>, &Option<u32>)| {
            let (Episode { duration, progress }, clip) = episode.zip(clip)?;
            // A restarted server may have given that id to another clip.
            let is_same = dataset.clips().get(clip as usize)?.name == old[clip].name;
            let progress = progress.filter(|_| unchanged(clip));
            is_same.then_some(Episode { duration, progress })
        };
        fresh.episodes = self.episodes.iter().zip(clips).map(play_on).collect();
        fresh.pool.clips =
            self.pool.clips.iter().map(|id| id.filter(|&id| unchanged(id))).collect();

        let added = dataset.live_ids().filter(|&id| old.id(&dataset[id].name).is_err()).count();
        let unweighted = added > 0 && matches!(self.distribution.weights, Weights::Given(_));
        let note = unweighted.then(|| format!("{added} clips are new{UNWEIGHTED}"));
        Ok((fresh, note.into_iter().collect()))
    }

    fn notes(
        &self,
        state: &SavedState,
        new: &Distribution,
        found: &[Option<Found>],
    ) -> Vec<String> {
        let dataset = &new.dataset;
        let mut notes = Vec::new();
        if state.dataset_hash != dataset.hash() {
            notes.push(dataset_note(state, dataset, found));
        }
        if let SavedWeights::Manifest(saved) = &state.weights {
            let kept =
                found.iter().zip(saved).filter_map(|(found, &saved)| Some(((*found)?.id, saved)));
            if let changed @ 1.. = kept.filter(|&(id, saved)| dataset[id].weight != saved).count() {
                notes.push(format!(
                    "the manifest now gives {changed} clips other weights, which apply"
                ));
            }
        }
        let is_gone = |(clip, _): &&(u32, Episode)| found[*clip as usize].is_none();
        let idle = state.episodes.iter().take(self.sizes.envs).flatten().filter(is_gone).count();
        if idle > 0 {
            notes.push(format!("{idle} environments were on clips that are gone; reset them"));
        }
        let saved = state.stream.rank;
        let rank = self.stream.rank;
        if saved != rank {
            notes.push(format!(
                "the state is rank {saved}'s: rank {rank} takes its weights, statistics and \
                 environments' clips, and starts a new stream of draws"
            ));
        }
        for ((name, saved), (_, own)) in state.sizes.named().into_iter().zip(self.sizes.named()) {
            let advice = match name {
                "num_envs" if own > saved => "; reset the new environments",
                _ => "",
            };
            if saved != own {
                notes.push(format!("`{name}` stays {own}, though the state had {saved}{advice}"));
            }
        }
        if state.stream.seed != self.stream.seed {
            notes.push(replaced("seed", state.stream.seed, self.stream.seed));
        }
        let rules = state.rules.named().into_iter().zip(self.distribution.rules.named());
        for ((name, saved, _), (_, own, _)) in rules.filter(|(saved, own)| saved != own) {
            notes.push(replaced(name, saved, own));
        }
        if new.weights != self.distribution.weights {
            let saved = new.weights.describe("an array");
            let own = self.distribution.weights.describe("this sampler's array");
            let advice = "; to change that, call `set_weights` after loading";
            notes.push(replaced("weights", saved, own) + advice);
        }
        notes
    }
}

const UNWEIGHTED: &str = "; the array of weights gives new clips none until `set_weights`";

fn replaced<T: Display>(option: &str, saved: T, own: T) -> String {
    format!("`{option}` is now {saved}, as in the state, and not {own}")
}

fn dataset_note(state: &SavedState, dataset: &Dataset, found: &[Option<Found>]) -> String {
    let kept = found.iter().flatten().count();
    let resized = found.iter().flatten().filter(|found| !found.same_length).count();
    let gone = state.clips.iter().flatten().count() - kept;
    let new = dataset.live_ids().count().saturating_sub(kept);
    let unweighted = new > 0 && matches!(state.weights, SavedWeights::Given(_));
    format!(
        "the dataset has changed since the state was saved ({new} clips new, {gone} gone, \
         {resized} of another length): {kept} clips carry over by name, and draws may differ from \
         the first run's{}",
        if unweighted { UNWEIGHTED } else { "" }
    )
}

fn carry_distribution(
    state: &SavedState,
    dataset: &Arc<Dataset>,
    found: &[Option<Found>],
    same_rank: bool,
) -> Result<Distribution> {
    let weights = match &state.weights {
        SavedWeights::Uniform => Weights::Uniform,
        SavedWeights::Duration => Weights::Duration,
        SavedWeights::Manifest(_) => Weights::Manifest,
        SavedWeights::Adaptive => Weights::Adaptive,
        SavedWeights::Given(saved) => {
            let mut given = vec![0.0; dataset.clips().len()];
            for (found, &weight) in found.iter().zip(saved) {
                found.inspect(|found| given[found.id as usize] = weight);
            }
            Weights::Given(given)
        }
    };
    let mut distribution = Distribution::new(dataset, state.rules, weights)?;
    for (saved, found) in state.clips.iter().zip(found) {
        let (Some(saved), Some(Found { id, same_length: true })) = (saved, *found) else {
            continue;
        };
        distribution.edit_bins(id, |bins| {
            let carry = |saved: &Bin| if same_rank { *saved } else { saved.without_counts() };
            bins.iter_mut().zip(&saved.bins).for_each(|(bin, saved)| *bin = carry(saved));
            !saved.bins.is_empty()
        });
    }
    Ok(distribution)
}

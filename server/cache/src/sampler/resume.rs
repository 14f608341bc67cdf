//! Carrying a saved schedule over to a dataset, sizes and rank that may differ from its own.

use std::fmt::Display;
use std::iter::zip;
use std::sync::Arc;

use motiondeck_shared::error::Result;

use super::bins::{Bin, Progress};
use super::distribution::{Distribution, Draw, Queue};
use super::options::Weights;
use super::saved::{SavedClip, SavedState, SavedWeights};
use super::schedule::{Episode, Pool, Schedule};
use super::split::Split;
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
    /// A saved schedule on `dataset`, with this one's sizes and rank. The options that `own` was
    /// given stay too, so that no state can bring held-out clips back.
    pub fn resumed(
        &self,
        state: &SavedState,
        dataset: &Arc<Dataset>,
        own: &Split,
    ) -> Result<Resumed> {
        let find = |(old_id, saved): (u32, &Option<SavedClip>)| {
            let SavedClip { name, duration, .. } = saved.as_ref()?;
            // Most clips still have their ids, which spares a search by name.
            let is_in_place = dataset.is_live(old_id) && dataset[old_id].name == *name;
            let id = if is_in_place { old_id } else { dataset.id(name).ok()? };
            Some(Found { id, same_length: dataset[id].duration() == *duration })
        };
        let found: Vec<Option<Found>> = (0..).zip(&state.clips).map(find).collect();
        let same_rank = state.stream.rank == self.stream.rank;
        let saved_split = carry_split(state, dataset, &found);
        let split = own.or(&saved_split);
        let same_split = split == saved_split;
        let distribution = carry_distribution(state, dataset, &found, split, same_rank)?;
        self.distribution.check_skeleton(distribution.skeleton, "the clips to be drawn have")?;

        let usable = |clip: u32| {
            found[clip as usize].filter(|found| dataset[found.id].skeleton == distribution.skeleton)
        };
        let drawable = |clip: u32| Some(usable(clip)?.id).filter(|&id| distribution.allows(id));
        let carry_draw = |draw: &Draw| Some(distribution.clamped(drawable(draw.clip)?, draw.start));
        let carry_queue = |queue: &Queue| Queue {
            ahead: queue.ahead.iter().filter_map(carry_draw).collect(),
            made: queue.made,
        };
        let carry_progress = |clip: u32, progress: Progress| {
            let Found { id, same_length } = usable(clip)?;
            (same_length && progress.bin < distribution.bins(id).len()).then_some((id, progress))
        };
        let carry_episode = |env: usize| {
            let (clip, Episode { progress, .. }) = (*state.episodes.get(env)?)?;
            // Under the same split, an episode on another clip was the trainer's own choice.
            let id = if same_split { usable(clip)?.id } else { drawable(clip)? };
            let progress = progress.and_then(|progress| Some(carry_progress(clip, progress)?.1));
            Some((id, Episode { duration: dataset[id].duration(), progress }))
        };
        let interrupted = state.additions.interrupted.range(..self.sizes.envs as u32);
        let interrupted =
            interrupted.filter_map(|(&env, &(clip, at))| Some((env, carry_progress(clip, at)?)));
        let (clips, episodes): (Vec<_>, _) =
            (0..self.sizes.envs).map(|env| carry_episode(env).unzip()).unzip();
        let carry_pooled = |place: usize| drawable((*state.pool.clips.get(place)?)?);

        let mut resumed = Self {
            sizes: self.sizes,
            stream: state.stream,
            queue: carry_queue(&state.queue),
            deferred: state.additions.deferred.iter().filter_map(carry_draw).collect(),
            substitutes: state.additions.substitutes,
            forced: state.forced,
            episodes,
            interrupted: interrupted.collect(),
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
            resumed.deferred.clear();
            resumed.pool = Pool::new(self.sizes.pool);
        }
        resumed.take_draws(0);
        let mut notes = self.notes(state, &resumed.distribution, &found);
        notes.extend(split_notes(own, &saved_split));
        let was_playing =
            |saved: &Option<(u32, _)>| saved.is_some_and(|it| found[it.0 as usize].is_some());
        let emptied = zip(&state.episodes, &clips).filter(|it| was_playing(it.0) && it.1.is_none());
        if let count @ 1.. = emptied.count() {
            notes.push(format!(
                "{count} environments were on clips that this sampler does not draw; reset them"
            ));
        }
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
        let (mut fresh, ..) =
            self.resumed(&SavedState::of(self, clips), dataset, &Split::default())?;
        let play_on = |(episode, &clip): (&Option<Episode>, &Option<u32>)| {
            let (Episode { duration, progress }, clip) = episode.zip(clip)?;
            // A restarted server may have given that id to another clip.
            let is_same = dataset.clips().get(clip as usize)?.name == old[clip].name;
            let progress = progress.filter(|_| unchanged(clip));
            is_same.then_some(Episode { duration, progress })
        };
        fresh.episodes = self.episodes.iter().zip(clips).map(play_on).collect();
        let stays = |&id: &u32| unchanged(id) && fresh.distribution.allows(id);
        fresh.pool.clips = self.pool.clips.iter().map(|id| id.filter(stays)).collect();

        let added = dataset.live_ids().filter(|&id| old.id(&dataset[id].name).is_err()).count();
        let why = match (&self.distribution.split.base_weights, &self.distribution.weights) {
            (Some(Weights::Given(_)), _) => Some("; the array of `base_weights` gives them none"),
            (_, Weights::Given(_)) => Some(UNWEIGHTED),
            _ => None,
        };
        let note = why.filter(|_| added > 0).map(|why| format!("{added} clips are new{why}"));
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

fn split_notes(own: &Split, saved: &Split) -> impl Iterator<Item = String> {
    let note = |option: &str, is_own: bool| match is_own {
        true => format!("`{option}` stays as this sampler has it, and not as in the state"),
        false => format!(
            "`{option}` is now as in the state; to change that, make the sampler with its own"
        ),
    };
    let clips = (own.clips != saved.clips).then(|| note("clips", own.clips.is_some()));
    let has_base = own.base_weights.is_some();
    let base = (own.base_weights != saved.base_weights).then(|| note("base_weights", has_base));
    clips.into_iter().chain(base)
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

fn carry_weights(saved: &SavedWeights, dataset: &Dataset, found: &[Option<Found>]) -> Weights {
    match saved {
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
    }
}

fn carry_split(state: &SavedState, dataset: &Dataset, found: &[Option<Found>]) -> Split {
    let carry = |&clip: &u32| Some(found[clip as usize]?.id);
    let clips = state.additions.split.as_ref().map(|ids| ids.iter().filter_map(carry).collect());
    let base_weights = state.additions.base_weights.as_ref();
    Split::new(clips, base_weights.map(|saved| carry_weights(saved, dataset, found)))
}

fn carry_distribution(
    state: &SavedState,
    dataset: &Arc<Dataset>,
    found: &[Option<Found>],
    split: Split,
    same_rank: bool,
) -> Result<Distribution> {
    let weights = carry_weights(&state.weights, dataset, found);
    let mut distribution = Distribution::new(dataset, state.rules, split, weights)?;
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

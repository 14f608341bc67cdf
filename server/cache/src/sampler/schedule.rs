//! Which clip each environment is on, and which come next. It knows nothing of memory or threads,
//! so neither the budget nor timing can change a draw.

use std::sync::Arc;

use motiondeck_shared::error::Result;
use motiondeck_shared::training::Outcome;
use serde::{Deserialize, Serialize};

use super::bins::Progress;
use super::odds::{Draw, Odds};
use super::options::{SamplerOptions, Sizes};
use super::pool::Pool;
use super::queue::Queue;
use super::random::{Purpose, Stream};
use super::refusal;
use crate::dataset::Dataset;

/// What an environment is playing.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Episode {
    pub clip: u32,
    pub duration: f64,
    /// `None` once the dataset has changed or dropped the clip, which the episode plays to its end.
    pub progress: Option<Progress>,
}

pub struct Schedule {
    pub sizes: Sizes,
    pub odds: Odds,
    pub stream: Stream,
    pub queue: Queue,
    /// How many starts have been drawn in clips that the trainer chose.
    pub steered: u64,
    /// By environment. `None` until its first reset.
    pub episodes: Vec<Option<Episode>>,
    pub pool: Pool,
}

impl Schedule {
    pub fn new(dataset: &Arc<Dataset>, envs: usize, options: &SamplerOptions) -> Result<Self> {
        let sizes = options.sizes(envs)?;
        let mut schedule = Self {
            sizes,
            odds: Odds::new(dataset, options.rules()?, options.weights.clone())?,
            stream: Stream::new(options.seed, options.rank),
            queue: Queue::default(),
            steered: 0,
            episodes: vec![None; envs],
            pool: Pool::new(sizes.pool),
        };
        schedule.take_draws(0);
        Ok(schedule)
    }

    /// What a reset would give. Nothing changes until [`Self::begin`].
    pub fn propose(
        &self,
        envs: &[u32],
        clips: Option<&[u32]>,
        starts: Option<&[f64]>,
    ) -> Result<Vec<Draw>> {
        self.check_envs(envs)?;
        let mut sorted = envs.to_vec();
        sorted.sort_unstable();
        if let Some([env, _]) = sorted.array_windows().find(|[a, b]| a == b) {
            return Err(refusal(format!("`env_ids` holds {env} twice; name each only once")));
        }
        let mut draws = match clips {
            None => self.queue.peek(envs.len(), |n| self.odds.draw(self.reset_words(n))),
            Some(clips) => {
                check_length("clips", clips.len(), envs)?;
                let steer = |(&clip, n)| self.steer(clip, n);
                clips.iter().zip(self.steered..).map(steer).collect::<Result<_>>()?
            }
        };
        if let Some(starts) = starts {
            check_times("starts", starts, envs)?;
            draws.iter_mut().zip(starts).for_each(|(draw, &start)| draw.start = start);
        }
        Ok(draws)
    }

    fn reset_words(&self, n: u64) -> [u64; 4] {
        self.stream.words(Purpose::Reset, n)
    }

    fn steer(&self, clip: u32, n: u64) -> Result<Draw> {
        let record = self.odds.dataset.clip(clip)?;
        if record.skeleton != self.odds.skeleton {
            self.odds.check_skeleton(record.skeleton, &format!("clip `{}` has", record.name))?;
        }
        Ok(self.odds.draw_in(clip, self.stream.words(Purpose::Steered, n)))
    }

    /// Carries out what [`Self::propose`] gave. Returns the episodes that ended with no failure.
    pub fn begin(&mut self, envs: &[u32], draws: &[Draw], steered: bool) -> Vec<Outcome> {
        if steered {
            self.steered += draws.len() as u64
        } else {
            self.take_draws(draws.len())
        }
        let mut survivals = Vec::new();
        for (&env, &Draw { clip, start }) in envs.iter().zip(draws) {
            let progress = Some(Progress::starting_in(self.place(clip, start).1));
            let episode = Episode { clip, duration: self.odds.dataset[clip].duration(), progress };
            if let Some(Episode { clip, progress: Some(progress), .. }) =
                self.episodes[env as usize].replace(episode)
                && self.odds.edit_bins(clip, |bins| progress.finish(bins))
            {
                let time = self.odds.cut(clip).begin(progress.bin) as f32;
                survivals.push(Outcome { clip, time, failed: false });
            }
        }
        survivals
    }

    pub fn take_draws(&mut self, count: usize) {
        let draw = |n| self.odds.draw(self.stream.words(Purpose::Reset, n));
        self.queue.advance(count, self.sizes.lookahead, draw);
    }

    /// Returns the failures. After an error, nothing was counted.
    pub fn report(&mut self, envs: &[u32], times: &[f64], failed: &[bool]) -> Result<Vec<Outcome>> {
        self.check_envs(envs)?;
        check_times("times", times, envs)?;
        check_length("failed", failed.len(), envs)?;
        let mut failures = Vec::new();
        for ((&env, &time), &failed) in envs.iter().zip(times).zip(failed) {
            // Trainers report on every environment before their first reset, to no effect.
            let Some(episode) = self.episodes[env as usize] else { continue };
            let Episode { clip, progress: Some(mut progress), .. } = episode else { continue };
            // A flag may stay set, or flicker, until the reset. The episode has failed only once.
            if progress.has_failed() {
                continue;
            }
            let (time, bin) = self.place(clip, time);
            self.odds.edit_bins(clip, |bins| progress.advance(bins, bin, failed));
            self.episodes[env as usize] = Some(Episode { progress: Some(progress), ..episode });
            failures.extend(failed.then_some(Outcome { clip, time: time as f32, failed }));
        }
        Ok(failures)
    }

    /// An episode's time as a time within its clip, and that time's bin.
    fn place(&self, clip: u32, time: f64) -> (f64, usize) {
        let record = &self.odds.dataset[clip];
        let duration = record.duration();
        // An episode that stops a rounding error past the end has not begun another lap.
        let wraps = record.looping && duration > 0.0 && time > duration + 0.5 / record.fps;
        let time = if wraps { time % duration } else { time.clamp(0.0, duration) };
        (time, self.odds.cut(clip).bin_at(time))
    }

    fn check_envs(&self, envs: &[u32]) -> Result<()> {
        let count = self.sizes.envs;
        match envs.iter().find(|&&env| env as usize >= count) {
            Some(env) => Err(refusal(format!(
                "there is no environment {env}; `env_ids` must be below `num_envs`, {count}"
            ))),
            None => Ok(()),
        }
    }

    /// By environment.
    pub fn clips(&self) -> impl Iterator<Item = Option<u32>> {
        self.episodes.iter().map(|episode| episode.map(|episode| episode.clip))
    }
}

fn check_length(name: &str, found: usize, envs: &[u32]) -> Result<()> {
    match envs.len() {
        count if count == found => Ok(()),
        count => Err(refusal(format!(
            "`{name}` has {found} entries for {count} environments; give one for each in `env_ids`"
        ))),
    }
}

fn check_times(name: &str, times: &[f64], envs: &[u32]) -> Result<()> {
    check_length(name, times.len(), envs)?;
    match envs.iter().zip(times).find(|(_, time)| !time.is_finite()) {
        Some((env, time)) => {
            Err(refusal(format!("`{name}` is {time} for environment {env}; give finite seconds")))
        }
        None => Ok(()),
    }
}

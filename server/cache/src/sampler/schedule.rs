//! The episodes that environments are playing, and the draws that come next.
//!
//! A schedule knows nothing of threads, so timing cannot change a draw, and the budget can only
//! defer one. It does not store which clip an environment is on: its caller reads that from the pin.

use std::collections::BTreeMap;
use std::sync::Arc;

use motiondeck_shared::error::{Error, Limit, Result};
use motiondeck_shared::training::Outcome;
use serde::{Deserialize, Serialize};

use super::arguments::{Report, Reset, check_length};
use super::bins::Progress;
use super::distribution::{Distribution, Draw, Queue};
use super::options::{SamplerOptions, Sizes};
use super::random::{Purpose, RandomStream, below, unit};
use super::split::Split;
use crate::dataset::Dataset;

const MAX_TIMES: usize = 0x0FFF_FFFF;

/// An environment's run through one clip.
// Saved states hold this struct, so a change to its fields needs a new state version.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Episode {
    /// The length of the clip's version that the episode began on.
    pub duration: f64,
    /// `None` if the episode counts for nothing: it is an evaluation, or the dataset has changed or
    /// dropped the clip, which the episode plays to its end.
    pub progress: Option<Progress>,
}

/// What a reset would give its environments, and what it would use up.
#[derive(Default)]
pub struct Proposal {
    pub draws: Vec<Draw>,
    /// How many draws leave the queue.
    pub from_queue: usize,
    /// The deferred draws that there are after a drawn reset.
    pub deferred: Vec<Draw>,
    /// How many of `draws` are substitutes for draws that did not fit.
    pub substitutes: usize,
}

pub struct Schedule {
    pub sizes: Sizes,
    pub distribution: Distribution,
    pub stream: RandomStream,
    pub queue: Queue,
    /// Draws that did not fit in the budget, oldest first. They come before those of the queue.
    pub deferred: Vec<Draw>,
    /// How many substitutes have been drawn.
    pub substitutes: u64,
    /// How many starts have been drawn in clips that the trainer chose.
    pub forced: u64,
    /// By environment. `None` until its first reset.
    pub episodes: Vec<Option<Episode>>,
    /// By environment: the clip and progress of a training episode that an evaluation cut short.
    /// It is counted at the next training reset, as it would have been with no evaluation.
    pub interrupted: BTreeMap<u32, (u32, Progress)>,
    pub pool: Pool,
}

impl Schedule {
    pub fn new(dataset: &Arc<Dataset>, envs: usize, options: &SamplerOptions) -> Result<Self> {
        let sizes = options.sizes(envs)?;
        let split = Split::new(options.clips.clone(), options.base_weights.clone());
        let mut schedule = Self {
            sizes,
            distribution: Distribution::new(
                dataset,
                options.rules()?,
                split,
                options.weights.clone(),
            )?,
            stream: RandomStream::new(options.seed, options.rank),
            queue: Queue::default(),
            deferred: Vec::new(),
            substitutes: 0,
            forced: 0,
            episodes: vec![None; envs],
            interrupted: BTreeMap::new(),
            pool: Pool::new(sizes.pool),
        };
        schedule.take_draws(0);
        Ok(schedule)
    }

    pub fn dataset(&self) -> &Arc<Dataset> {
        &self.distribution.dataset
    }

    /// The draws that a reset would give. Nothing changes until [`Self::begin`].
    pub fn propose(&self, reset: &Reset) -> Result<Proposal> {
        let envs = &reset.envs;
        self.check_envs(envs)?;
        let mut sorted = envs.clone();
        sorted.sort_unstable();
        if let Some([env, _]) = sorted.array_windows().find(|[a, b]| a == b) {
            return Err(Error::query(format!("`env_ids` holds {env} twice; name each only once")));
        }
        let mut proposal = match &reset.clips {
            None if reset.is_evaluation => {
                return Err(Error::query(
                    "a reset that is not for training draws no clip; give `clips`",
                ));
            }
            None => {
                let (resumed, deferred) =
                    self.deferred.split_at(envs.len().min(self.deferred.len()));
                let from_queue = envs.len() - resumed.len();
                let mut draws = self.peek(from_queue);
                draws.splice(..0, resumed.iter().copied());
                Proposal { draws, from_queue, deferred: deferred.into(), substitutes: 0 }
            }
            Some(clips) => {
                check_length("clips", clips.len(), envs.len())?;
                let draw = |(&clip, n)| self.draw_forced(clip, n);
                let draws = clips.iter().zip(self.forced..).map(draw).collect::<Result<_>>()?;
                Proposal { draws, ..Proposal::default() }
            }
        };
        if reset.is_evaluation {
            proposal.draws.iter_mut().for_each(|draw| draw.start = 0.0);
        }
        reset.starts.iter().try_for_each(|starts| check_times("starts", starts, envs))?;
        reset.force_starts(&mut proposal.draws);
        Ok(proposal)
    }

    /// The next `count` draws of the queue.
    pub fn peek(&self, count: usize) -> Vec<Draw> {
        self.queue.peek(count, |n| self.distribution.draw(self.stream.words(Purpose::Reset, n)))
    }

    fn draw_forced(&self, clip: u32, n: u64) -> Result<Draw> {
        let distribution = &self.distribution;
        let record = distribution.dataset.clip(clip)?;
        if record.skeleton != distribution.skeleton {
            distribution.check_skeleton(record.skeleton, &format!("clip `{}` has", record.name))?;
        }
        Ok(distribution.draw_in(clip, self.stream.words(Purpose::Forced, n)))
    }

    /// Begins the episodes that [`Self::propose`] drew. `old_clips` has the clip that each of the
    /// reset's environments was on. Returns the episodes that ended with no failure.
    pub fn begin(
        &mut self,
        reset: &Reset,
        proposal: &Proposal,
        old_clips: &[Option<u32>],
    ) -> Vec<Outcome> {
        let draws = &proposal.draws;
        if reset.clips.is_none() {
            self.take_draws(proposal.from_queue);
            self.deferred.clone_from(&proposal.deferred);
            self.substitutes += proposal.substitutes as u64;
        } else if !reset.is_evaluation {
            self.forced += draws.len() as u64;
        }
        let mut survivals = Vec::new();
        for ((&env, &Draw { clip, start }), &old_clip) in
            reset.envs.iter().zip(draws).zip(old_clips)
        {
            let first_bin = self.place(clip, start).1;
            let progress = (!reset.is_evaluation).then_some(Progress::starting_in(first_bin));
            let duration = self.distribution.dataset[clip].duration();
            let ended = self.episodes[env as usize].replace(Episode { duration, progress });
            let ended = old_clip.zip(ended.and_then(|episode| episode.progress));
            if reset.is_evaluation {
                self.interrupted.extend(ended.map(|ended| (env, ended)));
            } else if let Some((clip, progress)) = ended.or_else(|| self.interrupted.remove(&env))
                && self.distribution.edit_bins(clip, |bins| progress.finish(bins))
            {
                let time = self.distribution.binning(clip).begin(progress.bin) as f32;
                survivals.push(Outcome { clip, time, failed: false });
            }
        }
        survivals
    }

    /// Takes `count` draws from the queue, and fills it up again.
    pub fn take_draws(&mut self, count: usize) {
        let draw = |n| self.distribution.draw(self.stream.words(Purpose::Reset, n));
        self.queue.advance(count, self.sizes.lookahead, draw);
    }

    /// Counts a report, or nothing of it if it is bad, and returns its failures. `clips` has the
    /// clip that each of the report's environments is on.
    pub fn report(&mut self, report: &Report, clips: &[Option<u32>]) -> Result<Vec<Outcome>> {
        let Report { envs, times, failed } = report;
        self.check_envs(envs)?;
        check_times("times", times, envs)?;
        check_length("failed", failed.len(), envs.len())?;
        let mut failures = Vec::new();
        for (((&env, &clip), &time), &failed) in envs.iter().zip(clips).zip(times).zip(failed) {
            // Trainers report on every environment before their first reset, to no effect.
            let playing = self.episodes[env as usize].zip(clip);
            let Some((Episode { duration, progress: Some(mut progress) }, clip)) = playing else {
                continue;
            };
            // A flag may stay set, or flicker, until the reset. The episode has failed only once.
            if progress.has_failed() {
                continue;
            }
            let (time, bin) = self.place(clip, time);
            self.distribution.edit_bins(clip, |bins| progress.advance(bins, bin, failed));
            self.episodes[env as usize] = Some(Episode { duration, progress: Some(progress) });
            failures.extend(failed.then_some(Outcome { clip, time: time as f32, failed }));
        }
        Ok(failures)
    }

    /// An episode's time as a time within its clip, and that time's bin.
    fn place(&self, clip: u32, time: f64) -> (f64, usize) {
        let record = &self.distribution.dataset[clip];
        let duration = record.duration();
        // An episode that stops a rounding error past the end has not begun another lap.
        let wraps = record.looping && duration > 0.0 && time > duration + 0.5 / record.fps;
        let time = if wraps { time % duration } else { time.clamp(0.0, duration) };
        (time, self.distribution.binning(clip).bin_at(time))
    }

    fn check_envs(&self, envs: &[u32]) -> Result<()> {
        let count = self.sizes.envs;
        match envs.iter().find(|&&env| env as usize >= count) {
            Some(env) => Err(Error::query(format!(
                "there is no environment {env}; `env_ids` must be below `num_envs`, {count}"
            ))),
            None => Ok(()),
        }
    }
}

fn check_times(name: &str, times: &[f64], envs: &[u32]) -> Result<()> {
    check_length(name, times.len(), envs.len())?;
    match envs.iter().zip(times).find(|(_, time)| !time.is_finite()) {
        Some((env, time)) => Err(Error::query(format!(
            "`{name}` is {time} for environment {env}; give finite seconds"
        ))),
        None => Ok(()),
    }
}

/// The clips that random windows come from. They are ordinary draws, replaced a few at a time.
#[derive(Clone, Serialize, Deserialize)]
pub struct Pool {
    /// By row. Every row is empty until the first call for windows.
    pub clips: Vec<Option<u32>>,
    /// The row of the clip that has been there longest.
    pub oldest: usize,
    pub queue: Queue,
    /// How many windows have ever been drawn.
    pub windows: u64,
}

impl Pool {
    pub fn new(size: usize) -> Self {
        Self { clips: vec![None; size], oldest: 0, queue: Queue::default(), windows: 0 }
    }

    /// Fills the empty rows, or if there are none, replaces the oldest clips.
    pub fn turn_over(&mut self, distribution: &Distribution, stream: &RandomStream) {
        let size = self.clips.len();
        let turnover = (size as f64 * distribution.rules.pool_turnover).ceil() as usize;
        let mut rows: Vec<usize> = (0..size).filter(|&at| self.clips[at].is_none()).collect();
        if rows.is_empty() {
            rows.extend((0..turnover).map(|step| (self.oldest + step) % size));
            self.oldest = (self.oldest + turnover) % size;
        }
        let draw = |n| distribution.draw(stream.words(Purpose::Pool, n));
        for (&row, draw) in rows.iter().zip(self.queue.peek(rows.len(), draw)) {
            self.clips[row] = Some(draw.clip);
        }
        self.queue.advance(rows.len(), turnover, draw);
    }

    /// Draws windows from a full pool: a row for each, and its times by offset. A window lies wholly
    /// inside its clip, if the clip is long enough.
    pub fn draw_windows(
        &mut self,
        distribution: &Distribution,
        stream: &RandomStream,
        count: usize,
        offsets: &[f64],
    ) -> Result<(Vec<u32>, Vec<f64>)> {
        if let Some(offset) = offsets.iter().find(|offset| !(**offset as f32).is_finite()) {
            return Err(Error::query(format!("`offsets` holds {offset}; give finite seconds")));
        }
        if count.saturating_mul(offsets.len().max(1)) > MAX_TIMES {
            let why = format!("{count} windows are too many for one call; draw fewer");
            return Err(Error::query(why));
        }
        let no_room = |_| {
            let why = format!("there is no memory for {count} windows; draw fewer");
            Error::Budget(why.into(), Limit::Host)
        };
        let mut rows = Vec::new();
        let mut times = Vec::new();
        rows.try_reserve_exact(count).map_err(no_room)?;
        times.try_reserve_exact(count * offsets.len()).map_err(no_room)?;

        let back = offsets.iter().fold(0.0, |most, offset| f64::max(most, -offset));
        let ahead = offsets.iter().copied().fold(0.0, f64::max);
        for n in self.windows..self.windows + count as u64 {
            let [which, when, ..] = stream.words(Purpose::Window, n);
            let row = below(which, self.clips.len() as u64) as usize;
            let duration =
                self.clips[row].map_or(0.0, |clip| distribution.dataset[clip].duration());
            let time = back.min(duration) + unit(when) * (duration - back - ahead).max(0.0);
            rows.push(row as u32);
            times.extend(offsets.iter().map(|offset| time + offset));
        }
        self.windows += count as u64;
        Ok((rows, times))
    }
}

//! From totals to reports: a row for each clip, and the means over them.

use std::collections::BTreeMap;

use serde::Serialize;

use super::episode::{Sum, Totals};
use super::protocol::{Protocol, Scoring};

/// How one clip did under one protocol.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ClipScore {
    /// The clip's id.
    pub clip: u32,
    /// How many times the clip was recorded.
    pub episodes: u32,
    /// How many of those reached the clip's end with no failure.
    pub successes: u32,
    /// How many stopped before the end with no failure.
    pub unfinished: u32,
    /// How many failed because the simulator gave NaN or a huge number.
    pub exploded: u32,
    /// The mean share of the clip that came before a failure.
    pub progress: f64,
    /// The earliest step at which an episode failed.
    pub first_failure: Option<u32>,
    /// How many steps the errors were taken at, in all episodes.
    pub steps: u64,
    /// The values of the summary's [`metrics`](Summary::metrics), with NaN for one that had no step.
    pub values: Vec<f64>,
}

/// How the recorded clips did under one protocol. Each weighs as if it had been recorded once.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// What success and the metrics mean.
    pub protocol: Protocol,
    /// The seconds between steps, on which velocity and acceleration errors depend.
    pub dt: f64,
    /// The mean over clips of their share of successes.
    pub success_rate: f64,
    /// The mean over clips of their progress.
    pub progress_rate: f64,
    /// How many clips were recorded.
    pub clips: usize,
    /// The sum of the clips' [`episodes`](ClipScore::episodes).
    pub episodes: u64,
    /// Likewise of their [`unfinished`](ClipScore::unfinished).
    pub unfinished: u64,
    /// Likewise of their [`exploded`](ClipScore::exploded).
    pub exploded: u64,
    /// Each metric that had its inputs, pooled as the protocol pools it.
    pub all: BTreeMap<String, f64>,
    /// The same over the clips that always succeeded, or NaN if there is none.
    pub successes: BTreeMap<String, f64>,
    /// The names of those metrics, in the protocol's order.
    #[serde(skip)]
    pub metrics: Vec<String>,
    /// The recorded clips, in the order of their ids.
    #[serde(skip)]
    pub table: Vec<ClipScore>,
}

impl Scoring {
    /// A summary for each protocol.
    pub fn summaries(&self, totals: &Totals) -> Vec<Summary> {
        let all = [Vec::from_iter(0..totals.last_steps.len() as u32)];
        self.summaries_by(totals, &all).into_iter().flatten().collect()
    }

    /// For each protocol, a summary of each group of clip ids.
    pub fn summaries_by(&self, totals: &Totals, groups: &[Vec<u32>]) -> Vec<Vec<Summary>> {
        let of_protocol = |place| {
            let metrics = self.reported_metrics(totals, place);
            groups.iter().map(|clips| self.summary(totals, place, &metrics, clips)).collect()
        };
        (0..self.protocols.len()).map(of_protocol).collect()
    }

    /// The metrics of a protocol, less those that lacked their inputs.
    fn reported_metrics(&self, totals: &Totals, place: usize) -> Vec<usize> {
        let has_steps = |metric: usize| {
            totals.sums.iter().skip(metric).step_by(self.metrics.len()).any(|sum| sum.steps > 0.0)
        };
        let mut metrics = Vec::from_iter(0..self.metrics.len());
        metrics.retain(|&metric| self.metrics[metric].term.protocol as usize == place);
        // Every protocol starts with the plain distance, which every scored step has.
        if has_steps(metrics[0]) {
            metrics.retain(|&metric| has_steps(metric));
        }
        metrics
    }

    fn summary(&self, totals: &Totals, place: usize, metrics: &[usize], clips: &[u32]) -> Summary {
        let protocol = self.protocols[place];
        let sum =
            |clip: u32, metric: usize| totals.sums[clip as usize * self.metrics.len() + metric];
        let value = |clip, metric| {
            let Sum { total, steps } = sum(clip, metric);
            self.labels[metric].1 * total / steps
        };
        let distance = metrics[0];
        let score = |&clip: &u32| {
            let counts = &totals.counts[clip as usize * self.protocols.len() + place];
            let [unfinished, successes, failures] = counts.episodes;
            let episodes = unfinished + successes + failures;
            let length = f64::from(totals.last_steps[clip as usize]) + 1.0;
            (episodes > 0).then(|| ClipScore {
                clip,
                episodes,
                successes,
                unfinished,
                exploded: counts.exploded,
                progress: f64::from(counts.survived + successes) / (f64::from(episodes) * length),
                first_failure: (failures > 0).then_some(!counts.first_failure),
                steps: sum(clip, distance).steps as u64,
                values: metrics.iter().map(|&metric| value(clip, metric)).collect(),
            })
        };
        let table = Vec::from_iter(clips.iter().filter_map(score));

        let pooled = |is_included: fn(&&ClipScore) -> bool| {
            let pool = |&metric: &usize| {
                let weighted = table.iter().filter(is_included).filter_map(|score| {
                    let steps = sum(score.clip, metric).steps / f64::from(score.episodes);
                    let weight = if protocol.pools_steps() { steps } else { 1.0 };
                    (steps > 0.0).then(|| (value(score.clip, metric), weight))
                });
                (self.labels[metric].0.clone(), weighted_mean(weighted))
            };
            metrics.iter().map(pool).collect()
        };
        let mean = |of: fn(&ClipScore) -> f64| weighted_mean(table.iter().map(|it| (of(it), 1.0)));
        let count = |of: fn(&ClipScore) -> u32| table.iter().map(|it| u64::from(of(it))).sum();
        Summary {
            protocol,
            dt: self.dt,
            success_rate: mean(ClipScore::success),
            progress_rate: mean(|score| score.progress),
            clips: table.len(),
            episodes: count(|score| score.episodes),
            unfinished: count(|score| score.unfinished),
            exploded: count(|score| score.exploded),
            all: pooled(|_| true),
            successes: pooled(|score| score.successes == score.episodes),
            metrics: metrics.iter().map(|&metric| self.labels[metric].0.clone()).collect(),
            table,
        }
    }
}

impl ClipScore {
    /// The share of episodes that succeeded.
    pub fn success(&self) -> f64 {
        f64::from(self.successes) / f64::from(self.episodes)
    }

    /// How many episodes failed.
    pub fn failures(&self) -> u32 {
        self.episodes - self.successes - self.unfinished
    }
}

fn weighted_mean(values: impl Iterator<Item = (f64, f64)>) -> f64 {
    let add = |(total, weights), (value, weight)| (total + value * weight, weights + weight);
    let (total, weights): (f64, f64) = values.fold((0.0, 0.0), add);
    total / weights
}

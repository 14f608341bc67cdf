//! What trainers tell a deck about their progress, for the viewer to show.

use glam::{Quat, Vec3};
use serde::{Deserialize, Serialize};

/// How an environment's episode ended.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    /// The clip's id in the dataset.
    pub clip: u32,
    /// Seconds from the clip's start.
    pub time: f32,
    /// False if the episode ran to its end or its time limit.
    pub failed: bool,
}

/// What a policy did while it tracked a clip.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rollout {
    /// The clip's id in the dataset.
    pub clip: u32,
    /// The clip's time at the first step, in seconds.
    pub start: f64,
    /// Seconds between steps.
    pub dt: f64,
    /// The root's position at each step.
    pub root_pos: Vec<Vec3>,
    /// The root's rotation at each step.
    pub root_rot: Vec<Quat>,
    /// The joint positions, step after step, in the skeleton's dof order.
    pub dof_pos: Vec<f32>,
}

/// One message from a trainer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the variants are named for what they carry")]
pub enum TrainingEvent {
    Outcomes(Vec<Outcome>),
    Rollout(Rollout),
}

/// A clip's failures are counted in this many equal parts of it.
pub const HEAT_BINS: usize = 32;
/// At this many episodes a clip's counts are halved, so that they follow the policy as it learns.
const MOST_EPISODES: u16 = 2048;

/// How a clip's recent episodes have ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    /// The number of episodes, failed or not.
    pub episodes: u16,
    /// The number of failures in each part of the clip.
    pub heat: [u16; HEAT_BINS],
    /// The time of the latest failure in the part that has the most.
    pub worst_time: f32,
}

impl Tally {
    /// Counts one more episode of a clip that lasts `duration` seconds.
    pub fn count(&mut self, &Outcome { time, failed, .. }: &Outcome, duration: f64) {
        if self.episodes == MOST_EPISODES {
            self.halve();
        }
        self.episodes += 1;
        if failed {
            let bin = ((f64::from(time) / duration * HEAT_BINS as f64) as usize).min(HEAT_BINS - 1);
            self.heat[bin] += 1;
            if self.heat.iter().all(|&other| other <= self.heat[bin]) {
                self.worst_time = time;
            }
        }
    }

    /// Halves every count. Odd counts round up and down in turn, since rounding each down would
    /// lower the rate. The total rounds half to even, so that a lone failure is forgotten.
    fn halve(&mut self) {
        let mut rounds_up = self.failures() % 4 == 3;
        for failures in &mut self.heat {
            let is_odd = *failures % 2 == 1;
            *failures = *failures / 2 + u16::from(is_odd && rounds_up);
            rounds_up ^= is_odd;
        }
        self.episodes /= 2;
    }

    /// The number of failures in the whole clip.
    pub fn failures(&self) -> u16 {
        self.heat.iter().sum()
    }

    /// The share of episodes that failed.
    pub fn rate(&self) -> f32 {
        f32::from(self.failures()) / f32::from(self.episodes.max(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tally_points_at_the_worst_part_and_forgets_old_failures() {
        let mut tally = Tally::default();
        let mut count = |time, failed, times| {
            (0..times).for_each(|_| tally.count(&Outcome { clip: 0, time, failed }, 8.0));
            tally
        };
        count(2.1, true, 30);
        count(99.0, true, 10);
        let early = count(f32::NAN, false, 60);
        assert_eq!((early.heat[8], early.heat[31], early.worst_time), (30, 10, 2.1));
        assert_eq!(early.rate(), 0.4);
        assert_eq!(count(8.0, false, 100_000).failures(), 0);
    }

    #[test]
    fn a_steady_rate_shows_as_itself_however_the_failures_are_spread() {
        for percent in [100, 50, 10, 5, 2, 1] {
            for parts in [1, 3, HEAT_BINS] {
                let mut tally = Tally::default();
                let period = 100 / percent;
                for episode in 0..20_000 {
                    let time = (episode / period * 7 % parts) as f32;
                    let outcome = Outcome { clip: 0, time, failed: episode % period == 0 };
                    tally.count(&outcome, HEAT_BINS as f64);
                    let shown = 100.0 * tally.rate();
                    assert!(
                        episode < 1000 || (shown - percent as f32).abs() < 0.2,
                        "{percent}% in {parts} parts shows as {shown}% after {episode} episodes"
                    );
                }
            }
        }
    }
}

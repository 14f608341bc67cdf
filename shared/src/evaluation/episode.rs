//! Following each row's episode, and adding its steps to the totals of its clip.

use bytemuck::{Pod, Zeroable};
use glam::Vec3;

use super::measure::{Pose, Step};
use super::protocol::{Reduction, Scoring, Term};
use crate::error::Error;

/// The share of a step by which a time may be off.
const SLACK: f64 = 0.05;

/// Where one row is. All zeros is a row that has had no clip.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Episode {
    /// The latest step's time. Steps are counted from it, so a float32 clock may drift.
    time: f64,
    /// One more than the clip's id.
    key: u32,
    step: u32,
    /// For how many of the latest steps, at most two, the position errors are kept.
    history: u32,
    /// A bit for each protocol under which the episode has failed.
    failed: u32,
}

/// Why a row's time belongs to no episode. The kernel reports these numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BadTime {
    /// It is not one step after the row's last time. A skipped step could hide a failure, and
    /// usually means that `dt` is wrong.
    NotNextStep = 1,
    /// The row has another clip than before, or went back, and is not at the clip's start.
    LateStart,
}

impl BadTime {
    /// `row` is the subject of the message, such as "row 3".
    pub fn error(self, row: &str, dt: f64) -> Error {
        Error::query(match self {
            Self::NotNextStep => format!(
                "{row} did not advance by one step of `dt`, which is {dt} s; give times of 0, \
                 `dt`, 2 `dt` and so on, or make the evaluator with the policy's `dt`"
            ),
            Self::LateStart => format!(
                "{row} started a clip after its first two steps; record each clip from time 0 and \
                 keep it in one row, with `active=` for the rows that are done"
            ),
        })
    }
}

/// How an episode stands under one protocol.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Status {
    Unfinished,
    Succeeded,
    Failed,
}

/// One clip's episodes under one protocol.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Counts {
    /// How many have each [`Status`].
    pub(super) episodes: [u32; 3],
    /// How many failed because the simulator exploded.
    pub(super) exploded: u32,
    /// The steps after step 0 that came before a failure.
    pub(super) survived: u32,
    /// The bitwise complement of the earliest failure's step, so that zero stands for none.
    pub(super) first_failure: u32,
}

/// One clip's values of one metric.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Sum {
    pub(super) total: f64,
    pub(super) steps: f64,
}

/// All that an evaluation keeps of its steps. Its size depends on the number of clips alone.
#[derive(Clone, Debug)]
pub struct Totals {
    /// By clip: the last step that is within it.
    pub last_steps: Vec<u32>,
    /// By clip, then by protocol.
    pub counts: Vec<Counts>,
    /// By clip, then by metric.
    pub sums: Vec<Sum>,
}

impl Episode {
    fn status(&self, protocol: usize, last_step: u32) -> Status {
        if self.failed & 1 << protocol != 0 {
            return Status::Failed;
        }
        // Trainers differ by one in how many steps they run for a clip.
        if self.step + 1 >= last_step { Status::Succeeded } else { Status::Unfinished }
    }
}

impl Scoring {
    /// The totals of clips of these durations, before any step.
    pub fn totals(&self, durations: impl Iterator<Item = f64>) -> Totals {
        let last_steps = Vec::from_iter(durations.map(|end| (end / self.dt + SLACK) as u32));
        Totals {
            counts: bytemuck::zeroed_vec(last_steps.len() * self.protocols.len()),
            sums: bytemuck::zeroed_vec(last_steps.len() * self.metrics.len()),
            last_steps,
        }
    }

    /// Where a row will be at `time` in `clip`, or `None` if that repeats its step or is past the
    /// clip's end. Another clip or an earlier time starts an episode.
    pub fn advance(
        &self,
        totals: &Totals,
        row: &Episode,
        clip: u32,
        time: f64,
    ) -> Result<Option<Episode>, BadTime> {
        let continues = row.key == clip + 1 && time > row.time - 0.5 * self.dt;
        let from = if continues { *row } else { Episode { key: clip + 1, ..Episode::default() } };
        let exact = (time - from.time) / self.dt;
        let steps = exact.round();
        let step = f64::from(from.step) + steps;
        if step > totals.last_steps[clip as usize].into() || continues && steps == 0.0 {
            return Ok(None);
        }
        if (exact - steps).abs() > SLACK || steps < 0.0 || continues && steps > 1.0 {
            return Err(BadTime::NotNextStep);
        }
        if steps > 1.0 {
            return Err(BadTime::LateStart);
        }
        Ok(Some(Episode { time, step: step as u32, ..from }))
    }

    /// Moves a row to where [`Self::advance`] said, and adds that step to its clip's totals.
    ///
    /// `errors` is the row's own, with two values for each body: the position errors of its
    /// latest even step, and then of its latest odd one.
    pub fn record(
        &self,
        totals: &mut Totals,
        (row, errors): (&mut Episode, &mut [Vec3]),
        mut now: Episode,
        [robot, reference]: [&Pose; 2],
    ) {
        let clip = now.key as usize - 1;
        let (even, odd) = errors.split_at_mut(robot.body_pos.len());
        let (oldest, latest) = if now.step.is_multiple_of(2) { (even, odd) } else { (odd, even) };
        let earlier = [&*latest, &*oldest];
        let Episode { step, history, .. } = now;
        let measure = |term: &Term| {
            let earlier = &earlier[..history.min(step - term.first_step) as usize];
            let bodies = &self.members[term.start as usize..term.end as usize];
            Step { robot, reference, earlier }.measure(term.measure, bodies, term.anchor as usize)
        };

        let has_exploded = robot.has_exploded();
        if has_exploded {
            now.failed = u32::MAX;
        }
        for rule in self.rules.iter().filter(|rule| !has_exploded && step >= rule.term.first_step) {
            now.failed |= u32::from(measure(&rule.term) > Some(rule.limit)) << rule.term.protocol;
        }
        self.count(totals, row, &now, has_exploded);

        let sums = &mut totals.sums[clip * self.metrics.len()..];
        for (metric, sum) in self.metrics.iter().zip(sums) {
            let has_failed = now.failed & 1 << metric.term.protocol != 0;
            if has_exploded || step < metric.term.first_step {
                continue;
            }
            match (metric.reduction, measure(&metric.term).map(f64::from)) {
                (Reduction::MeanUntilFailure, _) if has_failed => {}
                (Reduction::MeanOfEveryStep, None) => sum.steps += 1.0,
                (_, None) => {}
                (Reduction::Largest, Some(value)) => {
                    *sum = Sum { total: sum.total.max(value), steps: 1.0 };
                }
                (_, Some(value)) => *sum = Sum { total: sum.total + value, steps: sum.steps + 1.0 },
            }
        }

        let present = Step { robot, reference, earlier: &[] };
        oldest.iter_mut().enumerate().for_each(|(body, error)| *error = present.error(body));
        *row = Episode { history: if has_exploded { 0 } else { 2.min(history + 1) }, ..now };
    }

    /// Counts the episode under its status at `now`, in place of the one at its step before.
    fn count(&self, totals: &mut Totals, before: &Episode, now: &Episode, has_exploded: bool) {
        let clip = now.key as usize - 1;
        let last_step = totals.last_steps[clip];
        let continues = before.key == now.key && before.time < now.time;
        let protocols = self.protocols.len();
        let counts = &mut totals.counts[clip * protocols..][..protocols];
        for (protocol, counts) in counts.iter_mut().enumerate() {
            let was = continues.then(|| before.status(protocol, last_step));
            let status = now.status(protocol, last_step);
            counts.survived += u32::from(status != Status::Failed && now.step > 0);
            if was == Some(status) {
                continue;
            }
            was.inspect(|&was| counts.episodes[was as usize] -= 1);
            counts.episodes[status as usize] += 1;
            if status == Status::Failed {
                counts.exploded += u32::from(has_exploded);
                counts.first_failure = counts.first_failure.max(!now.step);
            }
        }
    }
}

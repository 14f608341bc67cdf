//! The clips that random windows come from. They are ordinary draws, replaced a few at a time.

use motiondeck_shared::error::{Error, Limit, Result};
use serde::{Deserialize, Serialize};

use super::distribution::Distribution;
use super::queue::Queue;
use super::random::{Purpose, RandomStream, below, unit};

const MAX_TIMES: usize = 0x0FFF_FFFF;

/// The clips that the last windows came from, and the draws that will replace them.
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

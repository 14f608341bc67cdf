//! The clips that random windows come from: draws like any other, replaced a few at a time.

use motiondeck_shared::error::{Error, Result};
use serde::{Deserialize, Serialize};

use super::odds::Odds;
use super::queue::Queue;
use super::random::{Purpose, Stream, below, unit};
use super::refusal;
use super::seating::Seat;

const MOST_TIMES: usize = 0x0FFF_FFFF;

/// It holds nothing until the first call for windows.
#[derive(Clone, Serialize, Deserialize)]
pub struct Pool {
    pub clips: Vec<Option<u32>>,
    /// The row of the clip that has been there longest.
    pub oldest: usize,
    pub queue: Queue,
    /// How many windows have ever been drawn.
    pub windows: u64,
}

/// Random windows, as a query on the pool's roster.
pub struct Windows {
    /// One a window.
    pub rows: Vec<u32>,
    /// By window, then by offset.
    pub times: Vec<f64>,
    count: usize,
    offsets: Vec<f64>,
}

impl Windows {
    /// Room for `count` windows. Fails with [`Error::DeviceFull`] if the host has none.
    pub fn reserve(count: usize, offsets: Vec<f64>) -> Result<Self> {
        if let Some(offset) = offsets.iter().find(|offset| !(**offset as f32).is_finite()) {
            return Err(refusal(format!("`offsets` holds {offset}; give finite seconds")));
        }
        if count.saturating_mul(offsets.len().max(1)) > MOST_TIMES {
            return Err(refusal(format!("{count} windows are too many for one call; draw fewer")));
        }
        let no_room =
            |_| Error::device_full(format!("there is no memory for {count} windows; draw fewer"));
        let mut windows = Self { rows: Vec::new(), times: Vec::new(), count, offsets };
        windows.rows.try_reserve_exact(count).map_err(no_room)?;
        windows.times.try_reserve_exact(count * windows.offsets.len()).map_err(no_room)?;
        Ok(windows)
    }
}

impl Pool {
    pub fn new(size: usize) -> Self {
        Self { clips: vec![None; size], oldest: 0, queue: Queue::default(), windows: 0 }
    }

    /// Fills the empty rows, or if there are none, replaces the oldest clips. `hold` is given the
    /// rows' clips and the changes, and if it fails nothing changes.
    pub fn turn_over(
        &mut self,
        odds: &Odds,
        stream: &Stream,
        hold: impl FnOnce(&[Option<u32>], &[Seat]) -> Result<()>,
    ) -> Result<()> {
        let size = self.clips.len();
        let turnover = (size as f64 * odds.rules.pool_turnover).ceil() as usize;
        let mut rows: Vec<usize> = (0..size).filter(|&at| self.clips[at].is_none()).collect();
        let aged = if rows.is_empty() { turnover } else { 0 };
        rows.extend((0..aged).map(|step| (self.oldest + step) % size));

        let draw = |n| odds.draw(stream.words(Purpose::Pool, n));
        let clips = self.queue.peek(rows.len(), draw).into_iter().map(|draw| draw.clip);
        let changes: Vec<Seat> = rows.into_iter().map(|row| row as u32).zip(clips).collect();
        hold(&self.clips, &changes)?;

        changes.iter().for_each(|&(row, clip)| self.clips[row as usize] = Some(clip));
        self.queue.advance(changes.len(), turnover, draw);
        self.oldest = (self.oldest + aged) % size;
        Ok(())
    }

    /// Each window lies wholly inside its clip, if the clip is long enough. The pool is full.
    pub fn fill(&mut self, odds: &Odds, stream: &Stream, mut windows: Windows) -> Windows {
        let Windows { count, ref offsets, .. } = windows;
        let back = offsets.iter().fold(0.0, |most, offset| f64::max(most, -offset));
        let ahead = offsets.iter().copied().fold(0.0, f64::max);
        for n in self.windows..self.windows + count as u64 {
            let [which, when, ..] = stream.words(Purpose::Window, n);
            let row = below(which, self.clips.len() as u64) as usize;
            let duration = self.clips[row].map_or(0.0, |clip| odds.dataset[clip].duration());
            let time = back.min(duration) + unit(when) * (duration - back - ahead).max(0.0);
            windows.rows.push(row as u32);
            windows.times.extend(offsets.iter().map(|offset| time + offset));
        }
        self.windows += count as u64;
        windows
    }
}

//! Draws made ahead of their use, so that their clips can load meanwhile.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::distribution::Draw;

/// Upcoming draws. Peeking and advancing are separate, so a load that fails in between costs no draw.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Queue {
    pub ahead: VecDeque<Draw>,
    /// How many draws have ever been made, which is the number of the next.
    pub made: u64,
}

impl Queue {
    /// The next `count` draws. `draw` makes one from its number.
    pub fn peek(&self, count: usize, draw: impl Fn(u64) -> Draw) -> Vec<Draw> {
        self.ahead.iter().copied().chain((self.made..).map(draw)).take(count).collect()
    }

    /// Takes `count` draws, and tops the queue up to `lookahead`.
    pub fn advance(&mut self, count: usize, lookahead: usize, draw: impl Fn(u64) -> Draw) {
        let queued = count.min(self.ahead.len());
        self.ahead.drain(..queued);
        self.made += (count - queued) as u64;
        while self.ahead.len() < lookahead {
            self.ahead.push_back(draw(self.made));
            self.made += 1;
        }
    }
}

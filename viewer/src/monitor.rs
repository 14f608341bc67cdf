//! The cache's memory, now and over the last minutes.

use std::collections::VecDeque;

use motiondeck_shared::report::{CacheStats, Stats};

/// How far back the history goes.
pub const HISTORY_SECONDS: f64 = 180.0;
/// The time between two readings in the history, and between two requests for the holders.
pub const PERIOD_SECONDS: f64 = 1.0;

#[derive(Debug, Default)]
pub struct Monitor {
    /// Whether the holders and the host's memory are on screen, and so worth asking for.
    pub is_watched: bool,
    /// The latest report, or `None` while disconnected.
    pub latest: Option<CacheStats>,
    /// Whether this viewer holds its clips. If not, their frames come from the store.
    pub holding: bool,
    /// Past readings, oldest first, each with its time.
    pub history: VecDeque<(f64, CacheStats)>,
    /// Every cache, the holders and the host, with the time that they arrived.
    pub stats: Option<(f64, Stats)>,
}

impl Monitor {
    /// The cache's hit rate since an earlier reading, if there was any lookup.
    pub fn hit_rate(&self, then: &CacheStats) -> Option<f64> {
        let now = self.latest.as_ref()?;
        let hits = now.hits.saturating_sub(then.hits);
        let misses = now.misses.saturating_sub(then.misses);
        (hits + misses > 0).then(|| hits as f64 / (hits + misses) as f64)
    }

    /// Whether it is time to ask for [`Self::stats`].
    pub fn wants_stats(&self, now: f64) -> bool {
        self.is_watched && self.stats.as_ref().is_none_or(|(then, _)| now - then >= PERIOD_SECONDS)
    }

    /// Records a report, and returns whether it differs from the last.
    pub fn take_memory(&mut self, cache: CacheStats, holding: bool, now: f64) -> bool {
        if self.history.back().is_none_or(|(then, _)| now - then >= PERIOD_SECONDS) {
            self.history.retain(|(then, _)| now - then <= HISTORY_SECONDS);
            self.history.push_back((now, cache.clone()));
        }
        let was_holding = std::mem::replace(&mut self.holding, holding);
        self.latest.replace(cache) != self.latest || was_holding != holding
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_history_and_its_hit_rate_cover_the_last_minutes_alone() {
        let mut monitor = Monitor::default();
        for tick in 0..4000u64 {
            let mut cache = CacheStats::default();
            // All misses at first, and three hits in four later.
            cache.hits = 3 * tick.saturating_sub(2000);
            cache.misses = tick;
            monitor.take_memory(cache, true, tick as f64 / 4.0);
        }
        assert_eq!(
            (monitor.history.len(), monitor.hit_rate(&monitor.history[0].1)),
            (181, Some(0.75))
        );
    }
}

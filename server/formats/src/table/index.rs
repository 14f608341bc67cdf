//! Columns that number or time the rows, and are no part of a pose.

use super::Table;
use crate::error::Result;
use crate::motion::Reading;

/// The most index columns in a row: pandas adds one each time that it saves.
const MAX_INDEX_COLUMNS: usize = 3;
const COUNTERS: &str = "# frame frames frameid frameidx frameindex frameno framenumber id idx \
                        index n no row sample step unnamed";
const CLOCKS: &str = "sec seconds t time times timesec timeseconds timestamp timestamps ts";
const MILLISECOND_CLOCKS: &str = "ms tms timems timestampms";

/// What a table's index columns said of the time between its rows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pace {
    /// From a column that is named as times.
    timed_fps: Option<f64>,
    /// From a column of frame numbers: 4 where every fourth frame was kept.
    frame_step: Option<f64>,
}

impl Pace {
    /// Whether its times give a frame rate.
    pub fn is_timed(self) -> bool {
        self.timed_fps.is_some()
    }

    /// The rate of its times, or else the one that is given.
    pub fn fps(self, reading: &mut Reading) -> Result<f64> {
        match (self.timed_fps, reading.options.fps) {
            // A logger's rate is a little off the one that it was asked for, which needs no note.
            (Some(timed), Some(given)) if (given / timed - 1.0).abs() <= 0.01 => Ok(timed),
            (timed, _) => reading.fps(timed),
        }
    }

    /// The same, for a format that stores no rate and whose files usually have this one.
    pub fn fps_or_usual(self, format: &str, usual: f64, reading: &mut Reading) -> Result<f64> {
        match self.timed_fps {
            Some(_) => self.fps(reading),
            None => Ok(reading.usual_fps(format, usual / self.frame_step.unwrap_or(1.0))),
        }
    }
}

#[derive(Clone, Copy)]
enum Index {
    Counter,
    Clock { seconds: f64 },
}

impl Table {
    /// Removes the columns at either end that the header names as an index.
    pub fn take_named_index(&mut self) -> Pace {
        let mut pace = Pace::default();
        for _ in 0..MAX_INDEX_COLUMNS {
            let last = self.columns - 1;
            let kind = |column: usize| index_named(self.header.get(column)?);
            match (kind(0), kind(last)) {
                _ if last == 0 => break,
                (Some(kind), _) => self.take_index(0, kind, &mut pace),
                // A hand's last joint may well be `index`.
                (_, Some(kind)) if self.rises(last) && self.row_count() > 2 => {
                    self.take_index(last, kind, &mut pace);
                }
                _ => break,
            }
        }
        pace
    }

    /// Removes this many first columns, which were told from their values to be an index.
    pub fn take_unnamed_index(&mut self, columns: usize) {
        for _ in 0..columns {
            self.take_index(0, Index::Counter, &mut Pace::default());
            self.notes.add("skipped a first column of frame numbers or times");
        }
    }

    /// How many of the first columns could be an index.
    pub fn rising_columns(&self) -> usize {
        (0..MAX_INDEX_COLUMNS.min(self.columns)).take_while(|&column| self.rises(column)).count()
    }

    /// Whether a column is whole numbers that rise.
    pub fn counts_rows(&self, column: usize) -> bool {
        self.rises(column) && self.column(column).all(|value| value.fract() == 0.0)
    }

    fn rises(&self, column: usize) -> bool {
        self.column(column).is_sorted_by(|before, after| before < after)
    }

    fn take_index(&mut self, column: usize, kind: Index, pace: &mut Pace) {
        let values: Vec<f64> = self.column(column).collect();
        self.remove_column(column);
        let [first, .., last] = values[..] else { return };
        let step = (last - first) / (values.len() - 1) as f64;
        // Times are rounded, and a logger's are a little late.
        let is_even = |pair: &[f64]| (pair[1] - pair[0] - step).abs() < 0.4 * step;
        if !values.windows(2).all(is_even) {
            self.notes.add(
                "its frame numbers or times do not rise evenly, and its rows were played as if \
                 they did; if frames are lost or out of order, repair it",
            );
            return;
        }
        match kind {
            Index::Counter => pace.frame_step = Some(step),
            // Seconds or more a row are other units under that name.
            Index::Clock { seconds } => {
                pace.timed_fps = fps(&values, step, seconds).filter(|&fps| fps > 1.0)
            }
        }
    }
}

/// The whole rate that gives these times but for their rounding, or else their mean rate.
fn fps(times: &[f64], step: f64, unit_s: f64) -> Option<f64> {
    let mean = 1.0 / (step * unit_s);
    let drift = (1.0 / mean.round() - 1.0 / mean).abs() * (times.len() - 1) as f64;
    Some(if drift <= 1e-3 { mean.round() } else { mean }).filter(|fps| fps.is_finite())
}

fn index_named(name: &str) -> Option<Index> {
    let name = name.to_lowercase();
    let letters = name.replace(|c: char| !c.is_alphabetic() && c != '#', "");
    let is_in = |list: &str| list.split_whitespace().any(|known| known == letters);
    // `n0` and `t0` start a series, but `Unnamed: 0` does not.
    if name.contains(|c: char| c.is_ascii_digit()) && letters != "unnamed" {
        None
    } else if name.is_empty() || is_in(COUNTERS) {
        Some(Index::Counter)
    } else if is_in(CLOCKS) {
        Some(Index::Clock { seconds: 1.0 })
    } else {
        is_in(MILLISECOND_CLOCKS).then_some(Index::Clock { seconds: 1e-3 })
    }
}

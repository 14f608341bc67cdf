//! Keeping a roster in step with a schedule, through failed loads.

use std::sync::Arc;

use motiondeck_shared::error::{Error, Limit, Result};

use super::odds::Odds;
use crate::keeper::{Assigned, Keeper, Seat};
use crate::reader::Reader;
use crate::roster::Roster;

/// Where rosters come from.
pub struct Venue {
    pub keeper: Arc<dyn Keeper>,
    pub owner: String,
}

impl Venue {
    /// A new roster with these clips, by row. Clips that the dataset has dropped stay out.
    pub fn roster(&self, odds: &Odds, clips: &[Option<u32>]) -> Result<Seating> {
        let dataset = &odds.dataset;
        let rows = clips.len() as u32;
        let roster = Roster::new(&*self.keeper, dataset, odds.skeleton, rows, &self.owner)?;
        let seats: Vec<Seat> = seats(clips).filter(|seat| dataset.is_live(seat.1)).collect();
        if !seats.is_empty() {
            roster.assign(dataset, &seats)?;
        }
        Ok(Seating(Arc::new(roster)))
    }

    /// Makes the rows hold exactly `clips`. If that empties none, the table stays where it is, and
    /// a CUDA graph that reads it stays valid.
    pub fn reseat(&self, seating: &mut Seating, odds: &Odds, clips: &[Option<u32>]) -> Result<()> {
        let before = seating.0.clips();
        let is_emptied = |&row: &usize| before[row].is_some() && clips[row].is_none();
        let emptied: Vec<usize> = (0..clips.len()).filter(is_emptied).collect();
        if !emptied.is_empty() && seating.is_captured() {
            return Err(super::refusal(
                "the state leaves environments with no clip, which a CUDA graph of `sample` would \
                 not notice; load the state before capturing",
            ));
        }
        let mut changes: Vec<Seat> = seats(clips).collect();
        if let Some(&(_, any)) = changes.first() {
            // Their old clips make room first, and the new roster then shares what is loaded.
            changes.extend(emptied.iter().map(|&row| (row as u32, any)));
            seating.assign(odds, || before.clone(), &changes)?;
        }
        if !emptied.is_empty() {
            let old: Vec<Seat> = seats(&before).collect();
            let undo = |_: &Error| drop(seating.0.assign(&odds.dataset, &old));
            *seating = self.roster(odds, clips).inspect_err(undo)?;
        }
        Ok(())
    }
}

/// A roster that gives up its room when this is dropped, even if a call still shares it.
pub struct Seating(pub Arc<Roster>);

impl Seating {
    /// Makes changes to the rows, which hold what `before` gives.
    pub fn assign(
        &self,
        odds: &Odds,
        before: impl FnOnce() -> Vec<Option<u32>>,
        changes: &[Seat],
    ) -> Result<Assigned> {
        self.0.assign(&odds.dataset, changes).inspect_err(|_| self.take_back(odds, &before()))
    }

    fn is_captured(&self) -> bool {
        self.0.streams().was_captured()
    }

    /// Reloads the clips that a failed load had made room by. If that fails too, the roster refuses
    /// to sample those rows, so the first error is the one to tell.
    fn take_back(&self, odds: &Odds, before: &[Option<u32>]) {
        let now = self.0.clips();
        let lost: Vec<Seat> = seats(before).filter(|seat| now[seat.0 as usize].is_none()).collect();
        if !lost.is_empty() {
            let _ = self.0.assign(&odds.dataset, &lost);
        }
    }
}

impl Drop for Seating {
    fn drop(&mut self) {
        // One that a graph reads may be kept for good, and nothing should wait for that.
        if !self.is_captured() {
            self.0.retire();
        }
    }
}

pub fn changed(mut clips: Vec<Option<u32>>, changes: &[Seat]) -> Vec<Option<u32>> {
    changes.iter().for_each(|&(row, clip)| clips[row as usize] = Some(clip));
    clips
}

fn seats(clips: &[Option<u32>]) -> impl Iterator<Item = Seat> {
    (0..).zip(clips).filter_map(|(row, clip)| Some((row, (*clip)?)))
}

/// Adds to a refusal the budget that `rows` draws need.
pub fn advise(error: Error, odds: &Odds, rows: usize) -> Error {
    const MIB: u64 = 1 << 20;
    let Error::Budget(why, Limit::Budget) = error else { return error };
    let size = |id: u32| odds.dataset[id].resident_bytes();
    let chances = odds.probabilities();
    let expected =
        |&id: &u32| (1.0 - (1.0 - chances[id as usize]).powf(rows as f64)) * size(id) as f64;
    let usual = odds.live.iter().map(expected).sum::<f64>() as u64;
    let mut sizes: Vec<u64> = odds.live.iter().map(|&id| size(id)).collect();
    sizes.sort_unstable();
    let tables = MIB / 8 + 128 * rows as u64;
    // A GPU's budget is rounded down to its 2 MiB slabs.
    let enough = (sizes.iter().rev().take(rows).sum::<u64>() + tables).next_multiple_of(2 * MIB);
    Error::budget(format!(
        "{why}. On average {rows} draws take {}; with nothing else held, budget=\"{}MiB\" fits any",
        bytesize::ByteSize(usual),
        enough / MIB
    ))
}

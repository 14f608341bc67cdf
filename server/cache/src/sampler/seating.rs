//! Keeping a roster in step with a schedule, through failed loads.

use std::sync::Arc;

use motiondeck_shared::error::{Error, Limit, Result};

use super::odds::Odds;
use crate::pin::{Pin, Pins};

pub type Seat = (u32, u32);

pub struct Venue {
    pub keeper: Pins,
    pub owner: String,
}

impl Venue {
    pub fn roster(&self, odds: &Odds, clips: &[Option<u32>]) -> Result<Seating> {
        let dataset = &odds.dataset;
        let pin =
            self.keeper.environments(dataset, odds.skeleton, clips.len() as u32, &self.owner)?;
        let mut seating = Seating(Arc::new(pin));
        self.reseat(&mut seating, odds, clips).map(|()| seating)
    }

    pub fn reseat(&self, seating: &mut Seating, odds: &Odds, clips: &[Option<u32>]) -> Result<()> {
        let live = clips.iter().map(|clip| clip.filter(|&id| odds.dataset.is_live(id)));
        let is_emptied = |(old, new): (Option<u32>, &Option<u32>)| old.is_some() && new.is_none();
        if seating.0.was_captured() && seating.0.rows().into_iter().zip(clips).any(is_emptied) {
            return Err(super::refusal("load the state before capturing"));
        }
        seating.0.assign(&odds.dataset, &Vec::from_iter((0..).zip(live)), None).map(drop)
    }
}

pub struct Seating(pub Arc<Pin>);

impl Seating {
    pub fn assign(&self, odds: &Odds, changes: &[Seat]) -> Result<bool> {
        let changes = Vec::from_iter(changes.iter().map(|&(row, clip)| (row, Some(clip))));
        self.0.assign(&odds.dataset, &changes, None)
    }
}

impl Drop for Seating {
    fn drop(&mut self) {
        if !self.0.was_captured() {
            self.0.begin_release();
        }
    }
}

pub fn changed(mut clips: Vec<Option<u32>>, changes: &[Seat]) -> Vec<Option<u32>> {
    changes.iter().for_each(|&(row, clip)| clips[row as usize] = Some(clip));
    clips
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

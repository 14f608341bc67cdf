//! What a viewer is told of the trainers' progress.

use std::cmp::Reverse;

use motiondeck_shared::wire::{Failing, Training};

use crate::Deck;

const MOST_FAILED: usize = 50;

pub fn report(deck: &Deck, clip: Option<u32>) -> Training {
    let (dataset, journal) = (deck.dataset(), deck.journal());
    let counted = journal.tallies().iter().map(|(&id, it)| (Reverse(it.failures()), id)).collect();
    let mut ranked: Vec<(Reverse<u16>, u32)> = counted;
    ranked.retain(|&(Reverse(failures), id)| failures > 0 && dataset.is_live(id));
    if ranked.len() > MOST_FAILED {
        ranked.select_nth_unstable(MOST_FAILED);
        ranked.truncate(MOST_FAILED);
    }
    ranked.sort_unstable();

    let tally = |id| journal.tallies().get(&id).copied().unwrap_or_default();
    let failing = |(_, id): (_, u32)| {
        let (record, tally) = (&dataset[id], tally(id));
        let frame =
            ((f64::from(tally.worst_time) * record.fps).round() as u32).min(record.frames - 1);
        Failing {
            name: record.name.clone(),
            tally,
            frame,
            has_rollout: journal.ghost(id).is_some(),
        }
    };
    Training {
        most_failed: ranked.into_iter().map(failing).collect(),
        clip,
        tally: clip.map(tally).unwrap_or_default(),
        rollout: clip.and_then(|id| journal.ghost(id)).map(|ghost| ghost.serial),
    }
}

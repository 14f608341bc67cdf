//! What a viewer is told of the trainers' progress.

use motiondeck_deck::ServedDeck;
use motiondeck_shared::training::Tally;
use motiondeck_shared::wire::{Failing, Training};

const MOST_FAILED: usize = 50;
/// Clips are ranked as if each had this many more episodes that went well, so that one failure in
/// one is not the worst.
const PRIOR_EPISODES: f32 = 32.0;

pub fn report(deck: &ServedDeck, clip: Option<u32>) -> Training {
    let dataset = deck.dataset();
    let journal = deck.journal();
    let badness = |it: &Tally| f32::from(it.failures()) / (f32::from(it.episodes) + PRIOR_EPISODES);
    let mut ranked = Vec::from_iter(journal.tallies().iter().map(|(&id, it)| (badness(it), id)));
    ranked.retain(|&(badness, id)| badness > 0.0 && dataset.is_live(id));
    let worst_first = |a: &(f32, u32), b: &(f32, u32)| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1));
    if ranked.len() > MOST_FAILED {
        ranked.select_nth_unstable_by(MOST_FAILED, worst_first);
        ranked.truncate(MOST_FAILED);
    }
    ranked.sort_unstable_by(worst_first);

    let tally = |id| journal.tallies().get(&id).copied().unwrap_or_default();
    let failing = |(_, id): (_, u32)| {
        let record = &dataset[id];
        let tally = tally(id);
        let frame =
            ((f64::from(tally.worst_time) * record.fps).round() as u32).min(record.frames - 1);
        // The viewer opens a frame that the rollout has: this one, or else the last, where it failed.
        let ghost =
            journal.ghost(id).map(|ghost| ghost.frames(&dataset)).filter(|it| !it.is_empty());
        let end = ghost.as_ref().filter(|ghost| !ghost.contains(&frame)).map(|ghost| ghost.end - 1);
        let name = record.name.clone();
        let frame = end.unwrap_or(frame);
        Failing { name, tally, frame, has_rollout: ghost.is_some() }
    };
    Training {
        most_failed: ranked.into_iter().map(failing).collect(),
        clip,
        tally: clip.map(tally).unwrap_or_default(),
        rollout: clip.and_then(|id| journal.ghost(id)).map(|ghost| ghost.serial),
    }
}

#[cfg(test)]
mod tests {
    use motiondeck_cache::sampler::{Reset, SamplerOptions};

    use super::*;
    use crate::http::tests::demo_deck;

    #[test]
    fn the_viewer_shows_the_share_of_episodes_that_failed_though_their_flags_stay_set() {
        let (deck, _store) = demo_deck(1 << 20);
        let envs = Vec::from_iter(0..100);
        let sampler = deck.sampler(envs.len(), &SamplerOptions::default()).unwrap();
        let reset = |clip, starts| {
            let reset = Reset { envs: envs.clone(), clips: Some(vec![clip; 100]), starts };
            sampler.reset_with(&reset, None).unwrap();
        };
        for (clip, percent) in (0..).zip([10, 5, 2, 1]) {
            let duration = deck.clip(clip).unwrap().duration;
            let failed = Vec::from_iter(envs.iter().map(|&env| env < percent));
            for round in 0..200 {
                reset(clip, Some(vec![0.0; 100]));
                for step in 0..10 {
                    let time = duration * f64::from(round % 40 + step) / 50.0;
                    sampler.report(&envs, &[time; 100], &failed).unwrap();
                }
            }
            reset(clip, None);
            let shown = 100.0 * report(&deck, Some(clip)).tally.rate();
            assert_eq!(shown.round(), percent as f32, "{shown}");
        }
    }
}

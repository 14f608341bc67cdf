//! What one viewer shows and holds, and the answers to its requests. All of this may block.

use std::sync::Arc;

use itertools::Itertools;
use motiondeck_cache::ViewerHold;
use motiondeck_deck::ServedDeck;
use motiondeck_import::check::Scanner;
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::training::Tally;
use motiondeck_shared::wire::{Failing, Lane, Reply, Request, Training};

use super::frames;
use super::list::List;
use crate::http::App;

/// Meshes are sent in small pieces, so that frames never queue behind them for long.
const VISUALS_PIECE_BYTES: usize = 512 << 10;
const MOST_HOLDERS: usize = 100;
const MOST_FAILED: usize = 50;
/// Clips are ranked as if each had this many more episodes that went well, so that one failure in
/// one is not the worst.
const PRIOR_EPISODES: f32 = 32.0;

#[derive(Default)]
pub struct Session {
    lanes: [Option<Shown>; 2],
    /// A skeleton's id and its encoded meshes, while they are being sent.
    visuals: Option<(u32, Arc<Vec<u8>>)>,
    /// The journal's revision and the main clip, at the last report on training.
    reported: Option<(u64, Option<u32>)>,
}

struct Shown {
    clip: u32,
    /// A frozen deck, so that a rescan does not change the clip under the viewer.
    deck: ServedDeck,
    hold: Option<ViewerHold>,
}

impl Shown {
    /// Whether another deck has the same version of this clip.
    fn is_in(&self, deck: &ServedDeck) -> bool {
        let version = self.deck.dataset()[self.clip].version();
        deck.dataset().clip(self.clip).is_ok_and(|it| it.version() == version)
    }

    fn is_held(&self) -> bool {
        self.hold.as_ref().is_some_and(ViewerHold::is_holding)
    }
}

impl Session {
    pub fn answer(&mut self, app: &App, request: Request) -> Result<Reply> {
        let App { deck, index, .. } = app;
        Ok(match request {
            Request::List { selection, offset, limit } => {
                let list = List::new(deck, index.of(deck), selection);
                Reply::List(list.page(offset, limit, self.main_clip())?)
            }
            Request::Manifest(selection) => {
                Reply::Manifest(List::new(deck, index.of(deck), selection).manifest()?)
            }
            Request::Show { lane, name } => self.show(deck.frozen(), lane, name)?,
            Request::Frames { lane, start, count } => {
                let Shown { deck, clip, .. } = self.shown(lane)?;
                Reply::Frames(frames::window(deck, *clip, start, count)?)
            }
            Request::Series { lane, curve } => {
                let Shown { deck, clip, .. } = self.shown(lane)?;
                Reply::Series(frames::series(deck, *clip, &curve)?)
            }
            Request::Flags(thresholds) => {
                let shown = self.shown(Lane::Main)?;
                let index = index.of(deck);
                let dataset = shown.deck.dataset();
                let is_latest = Arc::ptr_eq(&dataset, &index.dataset);
                let scanner = if is_latest { &index.scanner } else { &Scanner::new(dataset) };
                Reply::Flags(scanner.scan(shown.clip, &thresholds)?)
            }
            Request::Visuals { skeleton, received } => {
                let encoded = match self.visuals.take().filter(|&(of, _)| of == skeleton) {
                    Some((_, encoded)) => encoded,
                    None => index.of(deck).visuals(skeleton)?,
                };
                let rest = encoded.get(received as usize..).unwrap_or_default();
                let piece = rest[..rest.len().min(VISUALS_PIECE_BYTES)].to_vec();
                let is_last = piece.len() == rest.len();
                self.visuals = (!is_last).then_some((skeleton, encoded));
                Reply::Visuals { piece, is_last }
            }
            Request::Stats => {
                let mut stats = deck.stats()?;
                stats.holders.truncate(MOST_HOLDERS);
                Reply::Stats(stats)
            }
        })
    }

    fn shown(&self, lane: Lane) -> Result<&Shown> {
        self.lanes[lane as usize].as_ref().ok_or_else(|| Error::query("no clip is shown"))
    }

    fn main_clip(&self) -> Option<u32> {
        self.lanes[Lane::Main as usize].as_ref().map(|shown| shown.clip)
    }

    fn show(&mut self, deck: ServedDeck, lane: Lane, name: Option<String>) -> Result<Reply> {
        let shown = &mut self.lanes[lane as usize];
        let clip = match (name, lane) {
            (Some(name), _) => deck.id(&name)?,
            (None, Lane::Main) => deck.dataset().first_id(),
            (None, Lane::Other) => {
                *shown = None;
                return Ok(Reply::Show(None));
            }
        };
        let skeleton = deck.dataset().skeleton_of(clip)?.clone();
        if !shown.as_ref().is_some_and(|it| it.clip == clip && it.is_in(&deck) && it.is_held()) {
            // The old hold is released first, since the new may need its memory.
            shown.iter_mut().for_each(|shown| shown.hold = None);
            *shown = Some(Shown { clip, hold: deck.view(clip)?, deck: deck.clone() });
        }
        self.reported = None;
        Ok(Reply::Show(Some((deck.clip(clip)?, skeleton))))
    }

    /// What the viewer is told unasked: the memory, and any news of training.
    pub fn reports(&mut self, live: &ServedDeck) -> Vec<Reply> {
        for shown in self.lanes.iter_mut().flatten() {
            // Moving on to the latest dataset lets the old store be deleted.
            let latest = live.frozen();
            if shown.is_in(&latest) {
                shown.deck = latest;
            }
            // A hold that yielded to a pin comes back once there is room. If the load fails, the
            // next request for frames fails too, and says why.
            if !shown.is_held() {
                shown.hold = None;
                shown.hold = shown.deck.view(shown.clip).unwrap_or_default();
            }
        }
        let holding = self.lanes.iter().flatten().all(Shown::is_held);
        let memory =
            live.caches().first().map(|it| Reply::Memory { cache: it.accounts(), holding });

        let revision = live.journal().revision();
        let clip = self.main_clip();
        let is_news = self.reported.replace((revision, clip)) != Some((revision, clip));
        let news = (revision > 0 && is_news).then(|| training(live, clip));
        memory.into_iter().chain(news.map(Reply::Training)).collect()
    }
}

/// The trainers' progress, overall and on one clip.
fn training(deck: &ServedDeck, clip: Option<u32>) -> Training {
    let dataset = deck.dataset();
    let journal = deck.journal();
    let badness = |it: &Tally| f32::from(it.failures()) / (f32::from(it.episodes) + PRIOR_EPISODES);
    // A copy, so that trainers' reports do not wait for the ranking.
    let all = Vec::from_iter(journal.tallies().iter().map(|(&id, it)| (badness(it), id)));
    let failed = all.into_iter().filter(|&(badness, id)| badness > 0.0 && dataset.is_live(id));
    let worst = failed.k_smallest_by(MOST_FAILED, |a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));

    let tally = |id| journal.tallies().get(&id).copied().unwrap_or_default();
    let failing = |(_, id): (_, u32)| {
        let record = &dataset[id];
        let tally = tally(id);
        let frame = (f64::from(tally.worst_time) * record.fps).round() as u32;
        let frame = frame.min(record.frames - 1);
        // The viewer opens a frame that the rollout has: this one, or else the last, where it failed.
        let ghost = journal.ghost(id).map(|it| it.frames(&dataset)).filter(|it| !it.is_empty());
        let frame = ghost.as_ref().filter(|it| !it.contains(&frame)).map_or(frame, |it| it.end - 1);
        Failing { name: record.name.clone(), tally, frame, has_rollout: ghost.is_some() }
    };
    Training {
        most_failed: worst.map(failing).collect(),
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
            let reset = Reset {
                envs: envs.clone(),
                clips: Some(vec![clip; 100]),
                starts,
                ..Reset::default()
            };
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
            let shown = 100.0 * training(&deck, Some(clip)).tally.rate();
            assert_eq!(shown.round(), percent as f32, "{shown}");
        }
    }
}

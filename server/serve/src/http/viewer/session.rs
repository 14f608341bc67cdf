//! What one viewer shows and holds, and the answers to its requests. All of this may block.

use std::sync::Arc;

use motiondeck_cache::ViewerHold;
use motiondeck_deck::ServedDeck;
use motiondeck_import::Scanner;
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::wire::{Lane, Reply, Request};

use super::list::List;
use super::{frames, training};
use crate::http::App;

/// Meshes are sent in small pieces, so that frames never queue behind them for long.
const VISUALS_PIECE_BYTES: usize = 512 << 10;
const MOST_HOLDERS: usize = 100;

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
        let training = (revision > 0 && is_news).then(|| training::report(live, clip));
        memory.into_iter().chain(training.map(Reply::Training)).collect()
    }
}

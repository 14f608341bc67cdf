//! Taking what the server says.

use std::mem::discriminant;

use motiondeck_shared::report::ClipInfo;
use motiondeck_shared::shape::Visuals;
use motiondeck_shared::skeleton::Skeleton;
use motiondeck_shared::wire::{self, Lane, Reply, Request, Series, Training};

use super::Session;
use crate::monitor::Memory;
use crate::player::Player;

/// How long to leave the server alone after it failed to send frames or a list.
const RETRY_SECONDS: f64 = 1.0;
const OUT_OF_TURN: &str = "The server answered out of turn. Reload the page.";

impl Session {
    /// Takes a message from the server, and says whether there was news in it.
    pub fn receive(&mut self, message: &[u8], now: f64) -> bool {
        let taken = match wire::decode(message) {
            Ok(Reply::Memory { cache, holding }) => {
                let changed = self.monitor.take_memory(Memory { cache, holding }, now);
                if changed {
                    self.catalog.mark_stale();
                }
                return changed;
            }
            Ok(Reply::Training(training)) => {
                self.take_training(training);
                Ok(())
            }
            Ok(reply) => match (self.asked.pop_front(), reply) {
                (None, Reply::Refused(why)) => Err(sentence(&why)),
                (None, _) => Err(OUT_OF_TURN.into()),
                (Some(request), Reply::Refused(why)) => self.take_refusal(request, sentence(&why)),
                (Some(request), reply) => self.take_answer(request, reply, now),
            },
            Err(error) => Err(sentence(&error.to_string())),
        };
        if let Err(fault) = taken {
            self.fault = Some(fault);
            self.retry_at = now + RETRY_SECONDS;
        }
        true
    }

    fn take_training(&mut self, Training { most_failed, clip, tally, rollout }: Training) {
        self.most_failed = most_failed;
        self.catalog.mark_stale();
        if let Some(player) = self.player.as_mut().filter(|player| Some(player.info().id) == clip) {
            player.details.tally = tally;
            player.set_rollout(rollout);
        }
    }

    fn take_answer(&mut self, request: Request, reply: Reply, now: f64) -> Result<(), String> {
        if self.refused.take_if(|kind| *kind == discriminant(&request)).is_some() {
            self.fault = None;
        }
        match (request, reply) {
            (Request::List { selection, offset, .. }, Reply::List(page)) => {
                self.catalog.receive(selection, offset, page, now);
            }
            (Request::Show { lane: Lane::Main, .. }, Reply::Show(Some((clip, skeleton)))) => {
                self.start_player(clip, skeleton);
            }
            (Request::Show { lane: Lane::Other, .. }, Reply::Show(shown)) => {
                self.other = shown.map(|(clip, skeleton)| Player::new(clip, skeleton));
            }
            (Request::Frames { lane, .. }, Reply::Frames(window)) => {
                self.asked_player(lane)?.receive(window)?;
                self.fault = None;
            }
            (Request::Visuals { skeleton, .. }, Reply::Visuals { piece, is_last }) => {
                let taken = self.wardrobe.receive(skeleton, &piece, is_last);
                self.refusal = taken.err().map(|why| sentence(&why)).or(self.refusal.take());
            }
            (Request::Series { lane, curve }, Reply::Series(series)) => {
                self.asked_player(lane)?.details.keep(curve, series);
            }
            (Request::Flags(thresholds), Reply::Flags(flags)) => {
                let details = &mut self.asked_player(Lane::Main)?.details;
                details.flags = Some((thresholds, flags));
                details.scan_has_failed = false;
            }
            (Request::Manifest(_), Reply::Manifest(text)) => self.manifest = Some(text),
            (Request::Stats, Reply::Stats(stats)) => self.monitor.take_stats(stats, now),
            _ => return Err(OUT_OF_TURN.into()),
        }
        Ok(())
    }

    /// Frames and lists are asked for again. Of the rest the user is told once.
    fn take_refusal(&mut self, request: Request, why: String) -> Result<(), String> {
        match request {
            Request::Frames { .. } | Request::List { .. } | Request::Stats => {
                self.refused = Some(discriminant(&request));
                return Err(why);
            }
            Request::Show { lane: Lane::Main, .. } => self.opening = None,
            Request::Show { lane: Lane::Other, name } => {
                self.view.versus.take_if(|wanted| Some(&*wanted) == name.as_ref());
            }
            Request::Visuals { skeleton, .. } => self.wardrobe.keep(skeleton, Visuals::default()),
            Request::Series { lane, curve } => {
                self.asked_player(lane)?.details.keep(curve, Series::default());
            }
            Request::Flags(thresholds) => {
                let details = &mut self.asked_player(Lane::Main)?.details;
                details.flags = Some((thresholds, Vec::new()));
                details.scan_has_failed = true;
            }
            Request::Manifest(_) => {}
        }
        // Otherwise the user has already moved on from that clip.
        if self.to_open.is_none() {
            self.refusal = Some(why);
        }
        Ok(())
    }

    fn asked_player(&mut self, lane: Lane) -> Result<&mut Player, String> {
        self.lane_mut(lane).as_mut().ok_or_else(|| OUT_OF_TURN.into())
    }

    fn start_player(&mut self, clip: ClipInfo, skeleton: Skeleton) {
        let opening = self.opening.take().unwrap_or_default();
        self.catalog.locate(clip.id);
        let mut player = Player::new(clip, skeleton);
        player.seek(opening.frame);
        player.set_playing(!opening.paused);
        if player.frame() != opening.frame && self.to_open.is_none() {
            self.refusal = Some(format!(
                "`{}` has no frame {}. Its last is {}.",
                player.info().name,
                opening.frame,
                player.frame()
            ));
        }
        self.player = Some(player);
    }
}

/// Errors come in lower case, to be chained.
fn sentence(error: &str) -> String {
    let mut rest = error.trim_end_matches('.').chars();
    let first = rest.next().into_iter().flat_map(char::to_uppercase);
    first.chain(rest).chain(['.']).collect()
}

//! The viewer's half of the protocol: choosing the next request, and applying each reply.

use std::mem::discriminant;

use motiondeck_shared::report::ClipInfo;
use motiondeck_shared::skeleton::Skeleton;
use motiondeck_shared::wire::{self, Curve, Lane, Reply, Request, Series, Training};

use super::Session;
use crate::mesh::RobotMesh;
use crate::player::{Player, WINDOW_FRAMES, subject_of};

const LANES: [Lane; 2] = [Lane::Main, Lane::Other];
/// Kept small, so that scrubbing never queues behind frames that are no longer wanted.
const MAX_WINDOWS_IN_FLIGHT: usize = 2;
/// How long to wait after the server failed to send frames or a list.
const RETRY_SECONDS: f64 = 1.0;
const OUT_OF_TURN: &str = "The server answered out of turn. Reload the page.";

impl Session {
    /// The next request to send, if any: clips first, then their frames, then everything else.
    pub fn next_request(&mut self, now: f64) -> Option<Request> {
        let request = match self.show_main().or_else(|| self.show_other()) {
            Some(show) => show,
            None if now < self.retry_at => return None,
            None => (self.frames().or_else(|| self.list(now)))
                .or_else(|| self.to_export.take().map(Request::Manifest))
                .or_else(|| self.extra(now))?,
        };
        self.asked.push_back(request.clone());
        Some(request)
    }

    fn show_main(&mut self) -> Option<Request> {
        let opening = self.to_open.take_if(|_| self.opening.is_none())?;
        Some(Request::Show { lane: Lane::Main, name: self.opening.insert(opening).name.clone() })
    }

    fn show_other(&self) -> Option<Request> {
        let shown = self.other.as_ref().map(|other| &other.clip.info.name);
        let is_due = shown != self.view.versus.as_ref() && !self.is_changing(Lane::Other);
        is_due.then(|| Request::Show { lane: Lane::Other, name: self.view.versus.clone() })
    }

    /// Whether a lane's clip is about to change, so that a request would be answered from another.
    fn is_changing(&self, lane: Lane) -> bool {
        let shows =
            |asked: &Request| matches!(asked, Request::Show { lane: of, .. } if *of == lane);
        self.asked.iter().any(shows) || (lane == Lane::Main && self.to_open.is_some())
    }

    fn steady_lanes(&self) -> impl Iterator<Item = (Lane, &Player)> {
        let steady = LANES.into_iter().filter(|&lane| !self.is_changing(lane));
        steady.filter_map(|lane| Some((lane, self.lane(lane)?)))
    }

    fn frames(&self) -> Option<Request> {
        let in_flight = self.asked.iter().filter(|asked| matches!(asked, Request::Frames { .. }));
        if in_flight.count() >= MAX_WINDOWS_IN_FLIGHT {
            return None;
        }
        let by_urgency = self.steady_lanes().flat_map(|(lane, player)| {
            let request = move |start| Request::Frames { lane, start, count: WINDOW_FRAMES };
            player.missing().map(request).enumerate()
        });
        let unasked = by_urgency.filter(|(_, request)| !self.asked.contains(request));
        unasked.min_by_key(|&(urgency, _)| urgency).map(|(_, request)| request)
    }

    fn list(&self, now: f64) -> Option<Request> {
        if self.asked.iter().any(|asked| matches!(asked, Request::List { .. })) {
            return None;
        }
        let rows = self.catalog.wanted(now)?;
        let selection = self.catalog.selection.clone();
        Some(Request::List { selection, offset: rows.start, limit: rows.end - rows.start })
    }

    /// A request for a curve, meshes, flags or stats. These can be slow, so they are sent one at a
    /// time, and only when no other reply is awaited.
    fn extra(&self, now: f64) -> Option<Request> {
        if !self.asked.is_empty() {
            return None;
        }
        let visuals = |(_, player): (_, &Player)| {
            let skeleton = player.clip.info.skeleton;
            Some(Request::Visuals { skeleton, received: self.meshes.received(skeleton)? })
        };
        let series = |(lane, player): (Lane, &Player)| {
            let curve = self.curves(lane, player).find(|curve| player.details.lacks(curve))?;
            Some(Request::Series { lane, curve })
        };
        let thresholds = self.catalog.selection.thresholds;
        let flags = |(lane, player): (Lane, &Player)| {
            let is_due = player.details.scan.as_ref().is_none_or(|(by, _)| *by != thresholds);
            (lane == Lane::Main && is_due).then_some(Request::Flags(thresholds))
        };
        (self.steady_lanes().find_map(series))
            .or_else(|| self.steady_lanes().find_map(visuals))
            .or_else(|| self.steady_lanes().find_map(flags))
            .or_else(|| self.monitor.wants_stats(now).then_some(Request::Stats))
    }

    fn curves(&self, lane: Lane, player: &Player) -> impl Iterator<Item = Curve> {
        let has = |curve: &Curve| subject_of(curve, &player.clip.skeleton).is_some();
        let error = player.details.rollout.and(Some(Curve::TrackingError));
        let trail = self.trail_curve(player).filter(|_| lane == Lane::Main);
        [self.view.plot.clone().filter(has), error, trail].into_iter().flatten()
    }

    /// Takes a message from the server, and returns whether anything changed.
    pub fn receive(&mut self, message: &[u8], now: f64) -> bool {
        let taken = match wire::decode(message) {
            Ok(Reply::Memory { cache, holding }) => {
                let changed = self.monitor.take_memory(cache, holding, now);
                self.catalog.is_stale |= changed;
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
        if let Err(error) = taken {
            self.error = Some(error);
            self.retry_at = now + RETRY_SECONDS;
        }
        true
    }

    fn take_training(&mut self, Training { most_failed, clip, tally, rollout }: Training) {
        self.most_failed = most_failed;
        self.catalog.is_stale = true;
        if let Some(player) = self.player.as_mut().filter(|it| Some(it.clip.info.id) == clip) {
            player.details.tally = tally;
            player.details.rollout = rollout;
        }
    }

    fn take_answer(&mut self, request: Request, reply: Reply, now: f64) -> Result<(), String> {
        if self.refused.take_if(|kind| *kind == discriminant(&request)).is_some() {
            self.error = None;
        }
        match (request, reply) {
            (Request::List { selection, offset, limit }, Reply::List(page)) => {
                self.catalog.receive(selection, offset..offset + limit, page, now);
            }
            (Request::Show { lane: Lane::Main, .. }, Reply::Show(Some((clip, skeleton)))) => {
                self.start_player(clip, skeleton);
            }
            (Request::Show { lane: Lane::Other, .. }, Reply::Show(shown)) => {
                self.other = shown.map(|(clip, skeleton)| Player::new(clip, skeleton));
            }
            (Request::Frames { lane, .. }, Reply::Frames(window)) => {
                let player = self.asked_player(lane)?;
                if player.clip.info.id != window.clip {
                    return Err(OUT_OF_TURN.into());
                }
                player.receive(window);
                self.error = None;
            }
            (Request::Visuals { skeleton, .. }, Reply::Visuals { piece, is_last }) => {
                let taken = self.meshes.receive(skeleton, &piece, is_last);
                self.refusal = taken.err().map(|why| sentence(&why)).or(self.refusal.take());
            }
            (Request::Series { lane, curve }, Reply::Series(series)) => {
                self.asked_player(lane)?.details.keep(curve, series);
            }
            (Request::Flags(thresholds), Reply::Flags(flags)) => {
                self.asked_player(Lane::Main)?.details.scan = Some((thresholds, Some(flags)));
            }
            (Request::Manifest(_), Reply::Manifest(text)) => self.manifest = Some(text),
            (Request::Stats, Reply::Stats(stats)) => self.monitor.stats = Some((now, stats)),
            _ => return Err(OUT_OF_TURN.into()),
        }
        Ok(())
    }

    /// Handles a refusal. Frames, lists and stats are requested again; any other is reported once.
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
            Request::Visuals { skeleton, .. } => self.meshes.keep(skeleton, RobotMesh::default()),
            Request::Series { lane, curve } => {
                self.asked_player(lane)?.details.keep(curve, Series::default());
            }
            Request::Flags(thresholds) => {
                self.asked_player(Lane::Main)?.details.scan = Some((thresholds, None));
            }
            Request::Manifest(_) => {}
        }
        // If another clip is waiting to open, this refusal no longer concerns the user.
        if self.to_open.is_none() {
            self.refusal = Some(why);
        }
        Ok(())
    }

    fn asked_player(&mut self, lane: Lane) -> Result<&mut Player, String> {
        let player = match lane {
            Lane::Main => &mut self.player,
            Lane::Other => &mut self.other,
        };
        player.as_mut().ok_or_else(|| OUT_OF_TURN.into())
    }

    fn start_player(&mut self, clip: ClipInfo, skeleton: Skeleton) {
        let opening = self.opening.take().unwrap_or_default();
        self.catalog.locate(clip.id);
        let mut player = Player::new(clip, skeleton);
        player.seek(opening.frame);
        player.playing = !opening.paused;
        let last = player.last_frame();
        if opening.frame > last && self.to_open.is_none() {
            let name = &player.clip.info.name;
            let frame = opening.frame;
            self.refusal = Some(format!("`{name}` has no frame {frame}. Its last is {last}."));
        }
        self.player = Some(player);
    }
}

/// Turns an error, which starts in lower case, into a sentence.
fn sentence(error: &str) -> String {
    let mut rest = error.trim_end_matches('.').chars();
    let first = rest.next().into_iter().flat_map(char::to_uppercase);
    first.chain(rest).chain(['.']).collect()
}

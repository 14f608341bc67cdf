//! What to ask of the server next: clips first, then their frames, then everything else.

use motiondeck_shared::wire::{Curve, Lane, Request};

use super::Session;
use crate::catalog::PAGE_ROWS;
use crate::details::subject_of;
use crate::player::Player;

const LANES: [Lane; 2] = [Lane::Main, Lane::Other];
/// Few, so that scrubbing never queues behind frames that are no longer wanted.
const MAX_WINDOWS_IN_FLIGHT: usize = 2;

impl Session {
    /// The next thing to send, if any.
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
        let shown = self.other.as_ref().map(|other| &other.info().name);
        let is_due = shown != self.view.versus.as_ref() && !self.is_changing(Lane::Other);
        is_due.then(|| Request::Show { lane: Lane::Other, name: self.view.versus.clone() })
    }

    /// Behind a `Show`, a request would be answered from another clip.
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
            let request = move |(urgency, span): (usize, std::ops::Range<u32>)| {
                (urgency, Request::Frames { lane, start: span.start, count: span.end - span.start })
            };
            player.missing().enumerate().map(request)
        });
        let unasked = by_urgency.filter(|(_, request)| !self.asked.contains(request));
        unasked.min_by_key(|&(urgency, _)| urgency).map(|(_, request)| request)
    }

    fn list(&self, now: f64) -> Option<Request> {
        if self.asked.iter().any(|asked| matches!(asked, Request::List { .. })) {
            return None;
        }
        let offset = self.catalog.wanted_offset(now)?;
        let selection = self.catalog.selection.clone();
        Some(Request::List { selection, offset, limit: PAGE_ROWS })
    }

    /// These may be slow, so one is asked for at a time, and only when nothing else is awaited.
    fn extra(&self, now: f64) -> Option<Request> {
        if !self.asked.is_empty() {
            return None;
        }
        let looks = |(_, player): (_, &Player)| {
            let skeleton = player.info().skeleton;
            Some(Request::Visuals { skeleton, received: self.wardrobe.received(skeleton)? })
        };
        let series = |(lane, player): (Lane, &Player)| {
            let curve = self.curves(lane, player).find(|curve| player.details.lacks(curve))?;
            Some(Request::Series { lane, curve })
        };
        let thresholds = self.catalog.selection.thresholds;
        let flags = |(lane, player): (Lane, &Player)| {
            let is_due = player.details.flags.as_ref().is_none_or(|(by, _)| *by != thresholds);
            (lane == Lane::Main && is_due).then_some(Request::Flags(thresholds))
        };
        (self.steady_lanes().find_map(series))
            .or_else(|| self.steady_lanes().find_map(looks))
            .or_else(|| self.steady_lanes().find_map(flags))
            .or_else(|| self.monitor.wants_stats(now).then_some(Request::Stats))
    }

    fn curves(&self, lane: Lane, player: &Player) -> impl Iterator<Item = Curve> {
        let has = |curve: &Curve| subject_of(curve, &player.clip().skeleton).is_some();
        let error = player.details.has_rollout().then_some(Curve::TrackingError);
        let trail = self.trail_curve(player).filter(|_| lane == Lane::Main);
        [self.view.plot.clone().filter(has), error, trail].into_iter().flatten()
    }
}

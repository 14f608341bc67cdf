//! Drawn resets whose clips do not fit in the budget, or on a device that is full below it.
//!
//! A draw that does not fit is deferred: it stays ahead of the queue until there is room, and its
//! environment plays a substitute, which is a clip that is already held. Draws are thus late and not
//! lost, so a full cache does not favour short clips.

use std::collections::HashSet;

use bytesize::ByteSize;
use motiondeck_shared::error::{Error, Limit, Result};

use super::arguments::Reset;
use super::distribution::Draw;
use super::random::{Purpose, below};
use super::schedule::{Proposal, Schedule};
use super::state::{State, budget_advice};
use crate::cuda::CallerStream;
use crate::ledger::Room;

/// As many draws may be deferred as there are environments, and at least this many.
const MIN_WAITING: usize = 64;

impl State {
    /// Assigns a proposal's clips or, if they were drawn and do not fit, those of a proposal that
    /// defers some. Returns the one that it assigned.
    pub fn assign_or_defer(
        &mut self,
        reset: &Reset,
        proposal: Proposal,
        stream: Option<&CallerStream>,
    ) -> Result<Proposal> {
        let may_defer = reset.clips.is_none() && (self.has_drawn || self.check_budget()?);
        let limit = match self.assign_envs(reset, &proposal, stream) {
            Err(Error::Budget(_, Limit::Budget)) if may_defer => Limit::Budget,
            // A device that is full from the start is refused, as too small a budget is.
            Err(Error::Budget(_, Limit::Device)) if may_defer && self.has_drawn => Limit::Device,
            assigned => return assigned.map(|()| proposal),
        };
        let schedule = &self.schedule;
        let fresh = schedule.peek(reset.envs.len());
        let clips = Vec::from_iter(schedule.deferred.iter().chain(&fresh).map(|draw| draw.clip));
        let room = if limit == Limit::Budget {
            self.pin.room(schedule.dataset(), &reset.envs, &clips)?
        } else {
            // Below the budget, the cache loads the new clips before it lets the old ones go.
            let room = self.pin.room(schedule.dataset(), &[], &clips)?;
            let [free, beside_others] =
                [room.free, room.beside_others].map(|bytes| bytes.saturating_sub(room.unmapped));
            Room { free, beside_others, ..room }
        };
        let rows = self.pin.rows_in(schedule.dataset());

        let mut proposal = schedule.propose_within(&room, reset, &fresh, &rows);
        match self.assign_envs(reset, &proposal, stream) {
            // Another pin has taken the room meanwhile. Substitutes alone need none.
            Err(Error::Budget(_, Limit::Budget | Limit::Device)) => {
                let none = Room { free: 0, pinned: Vec::new(), ..room };
                proposal = self.schedule.propose_within(&none, reset, &fresh, &rows);
                self.assign_envs(reset, &proposal, stream)?;
            }
            assigned => assigned?,
        }
        // Draws that came deferred in a loaded state count too, if they still do not fit.
        let uncounted = (proposal.deferred.len() as u64).saturating_sub(self.stats.deferred);
        self.count_deferred(uncounted.max(proposal.substitutes as u64), limit);
        Ok(proposal)
    }

    /// Refuses a budget that cannot hold the environments' usual clips. Returns whether they also
    /// fit beside what other pins hold now.
    fn check_budget(&self) -> Result<bool> {
        let schedule = &self.schedule;
        // A server that cannot answer is for the assignment to report.
        let Ok(room) = self.pin.room(schedule.dataset(), &[], &[]) else { return Ok(false) };
        let usual = schedule.distribution.usual_bytes(schedule.sizes.envs);
        if usual <= room.alone {
            return Ok(usual <= room.beside_others);
        }
        Err(Error::budget(format!(
            "the environments' usual clips need more than the {} that the budget has for them on \
             {}; raise the budget, or use fewer environments",
            ByteSize(room.alone),
            self.pin.device(),
        )))
    }

    /// Counts draws that `limit` left no room for, and warns of the first.
    pub fn count_deferred(&mut self, count: u64, limit: Limit) {
        if self.stats.deferred == 0 && count > 0 {
            let (place, fix) = if limit == Limit::Budget {
                ("in the budget".into(), budget_advice(&self.schedule, self.pooled()))
            } else {
                let place = format!("in the memory that is free on {}", self.pin.device());
                (place, "Free some there, or use fewer environments".into())
            };
            self.warning = Some(format!(
                "a drawn clip did not fit {place}, so a clip that is already held takes its place \
                 for now; `deferred` in the sampler's stats counts these. {fix}"
            ));
        }
        self.stats.deferred += count;
    }
}

impl Schedule {
    /// Takes the deferred draws that fit, oldest first, and then `fresh` ones from the queue. `rows`
    /// has each environment's clip.
    fn propose_within(
        &self,
        room: &Room,
        reset: &Reset,
        fresh: &[Draw],
        rows: &[Option<u32>],
    ) -> Proposal {
        let count = reset.envs.len();
        let size = |clip: u32| self.dataset()[clip].resident_bytes();
        let mut free = room.free;
        let mut pinned: HashSet<u32> = room.pinned.iter().copied().collect();
        let mut take_room = |clip: u32| {
            if !pinned.contains(&clip) && size(clip) <= free {
                free -= size(clip);
                pinned.insert(clip);
            }
            pinned.contains(&clip)
        };
        let mut staying = rows.to_vec();
        reset.envs.iter().for_each(|&env| staying[env as usize] = None);

        let mut fitting = Vec::new();
        let mut deferred = Vec::new();
        for &draw in &self.deferred {
            if fitting.len() < count && take_room(draw.clip) {
                fitting.push(Some(draw));
            } else {
                deferred.push(draw);
            }
        }
        // Once the most draws wait, the queue stops until substitutes have made room for them. A
        // clip that can never fit would stop it for ever, so its draw is dropped.
        let most = self.sizes.envs.max(MIN_WAITING);
        if deferred.len() >= most {
            let largest = rows.iter().flatten().map(|&clip| size(clip)).max().unwrap_or(0);
            deferred.retain(|draw| size(draw.clip) + largest <= room.beside_others);
        }
        let resumed = fitting.len();
        for &draw in &fresh[..count - resumed] {
            if take_room(draw.clip) {
                fitting.push(Some(draw));
            } else if deferred.len() < most {
                fitting.push(None);
                deferred.push(draw);
            } else {
                break;
            }
        }
        let from_queue = fitting.len() - resumed;
        fitting.resize(count, None);

        let choices = self.substitutes_among(&fitting, &staying, rows);
        let mut substitutes = 0;
        let mut substitute = || {
            let words =
                self.stream.words(Purpose::Substitute, self.substitutes + substitutes as u64);
            substitutes += 1;
            self.distribution
                .draw_in(choices[below(words[1], choices.len() as u64) as usize], words)
        };
        let mut draws = Vec::from_iter(fitting.iter().map(|it| it.unwrap_or_else(&mut substitute)));
        reset.force_starts(&mut draws);
        Proposal { draws, from_queue, deferred, substitutes }
    }

    /// The clips that substitutes are chosen from: at least one, and none outside the split.
    fn substitutes_among(
        &self,
        fitting: &[Option<Draw>],
        staying: &[Option<u32>],
        rows: &[Option<u32>],
    ) -> Vec<u32> {
        let distribution = &self.distribution;
        // Clips that stay held in any case come first, since they leave the most room.
        let staying = staying.iter().flatten().copied().filter(|&id| distribution.has_weight(id));
        let mut clips = Vec::from_iter(staying.chain(fitting.iter().flatten().map(|it| it.clip)));
        if clips.is_empty() {
            clips.extend(rows.iter().flatten().filter(|&&id| distribution.allows(id)));
        }
        if clips.is_empty() {
            let drawn = self.dataset().live_ids().filter(|&id| distribution.has_weight(id));
            clips.extend(drawn.min_by_key(|&id| self.dataset()[id].bytes));
        }
        clips.sort_unstable();
        clips.dedup();
        clips
    }
}

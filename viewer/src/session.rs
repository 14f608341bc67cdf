//! The viewer's side of the conversation with the server, and what is on screen as a result.

use std::collections::VecDeque;

use motiondeck_shared::report::{CacheStats, ClipInfo};
use motiondeck_shared::skeleton::Skeleton;
use motiondeck_shared::wire::{self, Reply, Request};

use crate::address::Address;
use crate::catalog::Catalog;
use crate::player::{Picture, Player};

/// Few, so that scrubbing never queues behind frames that are no longer wanted.
const MAX_WINDOWS_IN_FLIGHT: usize = 2;
/// How long to leave the server alone after it failed to send frames or a list.
const RETRY_SECONDS: f64 = 1.0;

/// The server's last word on its cache.
#[derive(Clone, Debug, PartialEq)]
pub struct Memory {
    /// The cache's accounts.
    pub cache: CacheStats,
    /// Whether this viewer holds its clip. If not, its frames come from the store.
    pub holding: bool,
}

/// A clip to open.
#[derive(Clone, Debug, Default)]
struct Opening {
    name: Option<String>,
    frame: u32,
    paused: bool,
}

/// A request that awaits its reply. Replies come in order, so a refusal needs no label.
#[derive(Debug)]
enum Asked {
    List,
    Show(Opening),
    Frames(u32),
}

/// All of the viewer's state but the camera.
#[derive(Debug, Default)]
pub struct Session {
    /// The clip list.
    pub catalog: Catalog,
    /// The clip that the server shows to this connection.
    pub player: Option<Player>,
    picture: Option<Picture>,
    memory: Option<Memory>,
    to_open: Option<Opening>,
    asked: VecDeque<Asked>,
    retry_at: f64,
    /// Why the view is not the one asked for. It stays until another is asked for.
    refusal: Option<String>,
    /// What is wrong between here and the server. It stays until that works again.
    fault: Option<String>,
}

impl Session {
    /// Goes to a clip. The picture on screen stays until the new one has arrived.
    pub fn open(&mut self, Address { clip, frame }: Address) {
        self.refusal = None;
        self.to_open =
            Some(Opening { name: clip, frame: frame.unwrap_or(0), paused: frame.is_some() });
    }

    /// Goes where the part of an address from `#` on says.
    pub fn open_hash(&mut self, hash: &str) {
        match hash.parse() {
            Ok(address) => self.open(address),
            Err(refusal) => self.refusal = Some(refusal),
        }
    }

    /// The address of the view, unless that is about to change.
    pub fn address(&self) -> Option<Address> {
        let player = self.player.as_ref().filter(|_| !self.opening())?;
        let frame = (!player.playing()).then(|| player.frame());
        Some(Address { clip: Some(player.info().name.clone()), frame })
    }

    /// What to draw. Only [`Self::tick`] changes it.
    pub fn picture(&self) -> Option<&Picture> {
        self.picture.as_ref()
    }

    /// The cache's accounts, while the server is there.
    pub fn memory(&self) -> Option<&Memory> {
        self.memory.as_ref()
    }

    /// What the user must be told.
    pub fn notice(&self) -> Option<&str> {
        self.fault.as_deref().or(self.refusal.as_deref())
    }

    /// Lets time pass, and takes the frame at the playhead if it has arrived.
    pub fn tick(&mut self, seconds: f64) {
        if let Some(player) = &mut self.player {
            player.advance(seconds);
            self.picture = player.picture().or(self.picture.take());
        } else if !self.opening() {
            self.picture = None;
        }
    }

    /// Starts over on a new connection, whose server may have other data under the same names.
    pub fn connected(&mut self) {
        let unanswered = self.asked.drain(..).find_map(|asked| match asked {
            Asked::Show(opening) => Some(opening),
            _ => None,
        });
        let current = self.player.take().map(|player| Opening {
            name: Some(player.info().name.clone()),
            frame: player.frame(),
            paused: !player.playing(),
        });
        self.to_open = self.to_open.take().or(unanswered).or(current);
        self.fault = None;
    }

    /// Notes that the server has gone.
    pub fn disconnected(&mut self) {
        self.memory = None;
        self.fault = Some("No connection to the server. Trying again…".into());
    }

    /// The next thing to send, if any.
    pub fn next_request(&mut self, now: f64) -> Option<Request> {
        let (asked, request) = match self.show_request() {
            Some(show) => show,
            None if now < self.retry_at => return None,
            None => self.frames_request().or_else(|| self.list_request(now))?,
        };
        self.asked.push_back(asked);
        Some(request)
    }

    /// Whether something is put off for a moment: a retry, or a refresh of the list.
    pub fn has_chores(&self, now: f64) -> bool {
        self.fault.is_some() || now < self.retry_at || self.catalog.is_stale()
    }

    /// Takes a message from the server, and says whether there was news in it.
    pub fn receive(&mut self, message: &[u8], now: f64) -> bool {
        let taken = match wire::decode(message) {
            Ok(Reply::Memory { cache, holding }) => {
                return self.take_memory(Memory { cache, holding });
            }
            Ok(reply) => self.take_reply(reply, now),
            Err(error) => Err(sentence(&error.to_string())),
        };
        if let Err(fault) = taken {
            self.fault = Some(fault);
            self.retry_at = now + RETRY_SECONDS;
        }
        true
    }

    fn take_memory(&mut self, memory: Memory) -> bool {
        let changed = self.memory.replace(memory) != self.memory;
        if changed {
            self.catalog.mark_stale();
        }
        changed
    }

    fn take_reply(&mut self, reply: Reply, now: f64) -> Result<(), String> {
        match (self.asked.pop_front(), reply, &mut self.player) {
            (Some(Asked::List), Reply::Clips { search, offset, total, clips }, _) => {
                self.catalog.receive(&search, offset, total, clips, now);
            }
            (Some(Asked::Frames(_)), Reply::Frames(window), Some(player)) => {
                player.receive(window)?;
                self.fault = None;
            }
            (Some(Asked::Show(opening)), Reply::Showing { clip, skeleton }, _) => {
                self.start_player(&opening, clip, &skeleton);
            }
            // The user has already moved on from that clip.
            (Some(Asked::Show(_)), Reply::Refused(_), _) if self.to_open.is_some() => {}
            (Some(Asked::Show(_)), Reply::Refused(why), _) => self.refusal = Some(sentence(&why)),
            (_, Reply::Refused(why), _) => return Err(sentence(&why)),
            _ => return Err("The server answered out of turn. Reload the page.".into()),
        }
        Ok(())
    }

    fn start_player(&mut self, opening: &Opening, clip: ClipInfo, skeleton: &Skeleton) {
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

    fn awaits_show(&self) -> bool {
        self.asked.iter().any(|asked| matches!(asked, Asked::Show(_)))
    }

    fn opening(&self) -> bool {
        self.to_open.is_some() || self.awaits_show()
    }

    fn show_request(&mut self) -> Option<(Asked, Request)> {
        let idle = !self.awaits_show();
        let opening = self.to_open.take_if(|_| idle)?;
        let name = opening.name.clone();
        Some((Asked::Show(opening), Request::Show { name }))
    }

    fn frames_request(&self) -> Option<(Asked, Request)> {
        // Behind a `Show`, a request for frames would be answered from the other clip.
        let player = self.player.as_ref().filter(|_| !self.opening())?;
        let in_flight = self.asked.iter().filter_map(|asked| match asked {
            Asked::Frames(start) => Some(*start),
            _ => None,
        });
        let in_flight: Vec<u32> = in_flight.collect();
        let span = player.missing().find(|span| !in_flight.contains(&span.start))?;
        let request = Request::Frames { start: span.start, count: span.end - span.start };
        (in_flight.len() < MAX_WINDOWS_IN_FLIGHT).then_some((Asked::Frames(span.start), request))
    }

    fn list_request(&self, now: f64) -> Option<(Asked, Request)> {
        if self.asked.iter().any(|asked| matches!(asked, Asked::List)) {
            return None;
        }
        Some((Asked::List, self.catalog.request(now)?))
    }
}

/// Errors come in lower case, to be chained.
fn sentence(error: &str) -> String {
    let mut rest = error.trim_end_matches('.').chars();
    let first = rest.next().into_iter().flat_map(char::to_uppercase);
    first.chain(rest).chain(['.']).collect()
}

#[cfg(test)]
mod tests;

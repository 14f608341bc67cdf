//! The viewer's side of the conversation with the server, and what is on screen as a result.

mod replies;
mod requests;

use std::collections::VecDeque;
use std::rc::Rc;

use motiondeck_shared::field::Field;
use motiondeck_shared::shape::Visuals;
use motiondeck_shared::wire::{Curve, Failing, Lane, Request, Selection, Series};

use crate::address::Address;
use crate::catalog::Catalog;
use crate::monitor::Monitor;
use crate::player::{Picture, Player};
use crate::view::{Aid, View};
use crate::wardrobe::Wardrobe;

/// A clip to open.
#[derive(Clone, Debug, Default)]
struct Opening {
    name: Option<String>,
    frame: u32,
    paused: bool,
}

/// All of the viewer's state but which panels are open.
#[derive(Debug, Default)]
pub struct Session {
    /// The clip list.
    pub catalog: Catalog,
    /// How the clip is looked at.
    pub view: View,
    /// The cache's memory.
    pub monitor: Monitor,
    /// The clip that the server shows to this connection.
    pub player: Option<Player>,
    /// The one that it is compared with, which keeps to its time.
    other: Option<Player>,
    pictures: [Option<Picture>; 2],
    wardrobe: Wardrobe,
    most_failed: Vec<Failing>,
    to_open: Option<Opening>,
    /// What the main lane's `Show` on its way is for.
    opening: Option<Opening>,
    to_export: Option<Selection>,
    manifest: Option<String>,
    /// Requests that await their replies. Those come in order, so they need no label.
    asked: VecDeque<Request>,
    retry_at: f64,
    /// Why the view is not the one asked for. It stays until another is asked for.
    refusal: Option<String>,
    /// What is wrong between here and the server. It stays until that works again.
    fault: Option<String>,
    /// The kind of request whose refusal that is.
    refused: Option<std::mem::Discriminant<Request>>,
}

impl Session {
    /// Goes to a clip, paused if a frame is given. The picture on screen stays until the new one
    /// has arrived.
    pub fn open(&mut self, name: &str, frame: Option<u32>) {
        let view = View { range: None, ..self.view.clone() };
        self.open_address(Address { clip: Some(name.into()), frame, view });
    }

    /// Goes where the part of an address from `#` on says.
    pub fn open_hash(&mut self, hash: &str) {
        match hash.parse() {
            Ok(address) => self.open_address(address),
            Err(refusal) => self.refusal = Some(refusal),
        }
    }

    fn open_address(&mut self, Address { clip, frame, view }: Address) {
        self.view = view;
        self.refusal = None;
        self.to_open =
            Some(Opening { name: clip, frame: frame.unwrap_or(0), paused: frame.is_some() });
    }

    /// The address of the view, unless that is about to change.
    pub fn address(&self) -> Option<Address> {
        let player = self.player.as_ref().filter(|_| !self.is_opening())?;
        let frame = (!player.playing()).then(|| player.frame());
        Some(Address { clip: Some(player.info().name.clone()), frame, view: self.view.clone() })
    }

    /// What to draw. Only [`Self::tick`] changes it.
    pub fn picture(&self) -> Option<&Picture> {
        self.pictures[Lane::Main as usize].as_ref()
    }

    /// What to compare that with.
    pub fn other_picture(&self) -> Option<&Picture> {
        self.pictures[Lane::Other as usize].as_ref()
    }

    /// A lane's player, if the picture on screen is of its clip. What it knows may be shown.
    pub fn on_screen(&self, lane: Lane) -> Option<&Player> {
        let picture = self.pictures[lane as usize].as_ref()?;
        self.lane(lane).filter(|player| Rc::ptr_eq(player.clip(), &picture.clip))
    }

    /// The shapes of a picture's robot, once they have arrived.
    pub fn looks(&self, picture: &Picture) -> Option<&Rc<Visuals>> {
        // A picture left from an earlier connection may number its skeleton otherwise.
        self.player.as_ref().and(self.wardrobe.get(picture.clip.info.skeleton))
    }

    /// The root's positions through the clip on screen, if they are wanted and have arrived.
    pub fn trail(&self) -> Option<&Rc<Series>> {
        let player = self.on_screen(Lane::Main)?;
        player.details.series(&self.trail_curve(player)?)
    }

    /// The clips in which trainers fail most, worst first.
    pub fn most_failed(&self) -> &[Failing] {
        &self.most_failed
    }

    /// Asks for the listed clips as a manifest.
    pub fn export(&mut self) {
        self.to_export = Some(self.catalog.selection.clone());
        self.refusal = None;
    }

    /// That manifest, once.
    pub fn take_manifest(&mut self) -> Option<String> {
        self.manifest.take()
    }

    /// What the user must be told.
    pub fn notice(&self) -> Option<&str> {
        self.fault.as_deref().or(self.refusal.as_deref())
    }

    /// Lets time pass, and takes the frames at the playhead if they have arrived.
    pub fn tick(&mut self, seconds: f64) {
        let is_opening = self.is_opening();
        let [picture, other_picture] = &mut self.pictures;
        match &mut self.player {
            Some(player) => {
                if !is_opening {
                    player.set_range(self.view.range);
                }
                player.advance(seconds * self.view.speed);
                *picture = player.picture().or(picture.take());
                self.other.iter_mut().for_each(|other| other.keep_up_with(player));
            }
            None if is_opening => {}
            None => *picture = None,
        }
        let other = self.other.as_ref().filter(|_| self.view.versus.is_some());
        *other_picture = other.and_then(|other| other.picture().or(other_picture.take()));
    }

    /// Starts over on a new connection, whose server may have other data under the same names.
    pub fn connected(&mut self) {
        let current = self.player.take().map(|player| Opening {
            name: Some(player.info().name.clone()),
            frame: player.frame(),
            paused: !player.playing(),
        });
        self.to_open = self.to_open.take().or(self.opening.take()).or(current);
        self.other = None;
        self.opening = None;
        self.fault = None;
        (self.asked, self.wardrobe, self.most_failed) = Default::default();
    }

    /// Notes that the server has gone.
    pub fn disconnected(&mut self) {
        self.monitor = Monitor::default();
        self.fault = Some("No connection to the server. Trying again…".into());
    }

    /// Whether something is put off for a moment: a retry, or a refresh.
    pub fn has_chores(&self, now: f64) -> bool {
        self.fault.is_some()
            || now < self.retry_at
            || self.catalog.is_stale()
            || self.monitor.is_watched
    }

    /// Whether nothing has been asked for that is yet to come.
    pub fn is_settled(&self) -> bool {
        self.asked.is_empty() && self.to_open.is_none()
    }

    fn lane(&self, lane: Lane) -> Option<&Player> {
        match lane {
            Lane::Main => self.player.as_ref(),
            Lane::Other => self.other.as_ref(),
        }
    }

    fn lane_mut(&mut self, lane: Lane) -> &mut Option<Player> {
        match lane {
            Lane::Main => &mut self.player,
            Lane::Other => &mut self.other,
        }
    }

    fn is_opening(&self) -> bool {
        self.to_open.is_some() || self.opening.is_some()
    }

    fn trail_curve(&self, player: &Player) -> Option<Curve> {
        let root = || player.clip().skeleton.bodies()[0].name.clone();
        self.view.aids.contains(&Aid::Trail).then(|| Curve::Of(Field::BodyPos, root()))
    }
}

#[cfg(test)]
mod tests;

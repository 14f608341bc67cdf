//! The viewer's state. [`protocol`] turns that into requests, and applies the server's replies.

mod protocol;

use std::collections::VecDeque;
use std::rc::Rc;

use motiondeck_shared::field::Field;
use motiondeck_shared::wire::{Curve, Failing, Lane, Request, Selection, Series};

use crate::catalog::Catalog;
use crate::mesh::{MeshCache, RobotMesh};
use crate::monitor::Monitor;
use crate::player::{Picture, Player};
use crate::view::{Address, Overlay, View};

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
    pub catalog: Catalog,
    pub view: View,
    pub monitor: Monitor,
    /// The main clip, which the server holds for this connection.
    pub player: Option<Player>,
    /// The compared clip, which follows the main clip's time.
    other: Option<Player>,
    /// What is on screen, for each [`Lane`].
    pictures: [Option<Picture>; 2],
    meshes: MeshCache,
    /// The clips in which trainers fail most, worst first.
    pub most_failed: Vec<Failing>,
    to_open: Option<Opening>,
    /// The clip that the main lane's unanswered `Show` asked for.
    opening: Option<Opening>,
    to_export: Option<Selection>,
    /// The manifest that [`Self::export`] asked for, until the page takes it.
    pub manifest: Option<String>,
    /// Requests that await their replies. Replies come in order, so they need no ids.
    asked: VecDeque<Request>,
    retry_at: f64,
    /// Why the view is not the one asked for. Cleared when the user asks for another.
    refusal: Option<String>,
    /// A failure of the connection or of a repeated request. Cleared when that works again.
    error: Option<String>,
    /// The kind of request whose refusal set `error`.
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
        let frame = (!player.playing).then(|| player.frame());
        Some(Address { clip: Some(player.clip.info.name.clone()), frame, view: self.view.clone() })
    }

    /// The main clip's frame on screen. Only [`Self::tick`] changes it.
    pub fn picture(&self) -> Option<&Picture> {
        self.pictures[Lane::Main as usize].as_ref()
    }

    /// The compared clip's frame on screen.
    pub fn other_picture(&self) -> Option<&Picture> {
        self.pictures[Lane::Other as usize].as_ref()
    }

    /// A lane's player, if the picture on screen is of its clip, so that its details may be shown.
    pub fn on_screen(&self, lane: Lane) -> Option<&Player> {
        let picture = self.pictures[lane as usize].as_ref()?;
        self.lane(lane).filter(|player| Rc::ptr_eq(&player.clip, &picture.clip))
    }

    /// The shapes of a picture's robot, if it has any and they have arrived.
    pub fn mesh(&self, Picture { clip, .. }: &Picture) -> Option<&Rc<RobotMesh>> {
        // A picture left from an earlier connection may number its skeleton otherwise.
        let mesh = self.player.as_ref().and(self.meshes.get(clip.info.skeleton));
        mesh.filter(|mesh| mesh.can_draw(clip.skeleton.bodies().len()))
    }

    /// The root's positions through the clip on screen, if they are wanted and have arrived.
    pub fn trail(&self) -> Option<&Rc<Series>> {
        let player = self.on_screen(Lane::Main)?;
        player.details.series(&self.trail_curve(player)?)
    }

    /// Asks for the listed clips as a manifest.
    pub fn export(&mut self) {
        self.to_export = Some(self.catalog.selection.clone());
        self.refusal = None;
    }

    /// What the user must be told.
    pub fn notice(&self) -> Option<&str> {
        self.error.as_deref().or(self.refusal.as_deref())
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
            name: Some(player.clip.info.name.clone()),
            frame: player.frame(),
            paused: !player.playing,
        });
        self.to_open = self.to_open.take().or(self.opening.take()).or(current);
        self.other = None;
        self.opening = None;
        self.error = None;
        self.asked.clear();
        self.most_failed.clear();
        self.meshes = MeshCache::default();
    }

    /// Notes that the server has gone.
    pub fn disconnected(&mut self) {
        self.monitor = Monitor::default();
        self.error = Some("No connection to the server. Trying again…".into());
    }

    /// Whether a retry or a refresh is pending, which needs a repaint even if no event comes.
    pub fn needs_polling(&self, now: f64) -> bool {
        now < self.retry_at || self.catalog.is_stale || self.monitor.is_watched
    }

    /// Whether every request has been answered.
    pub fn is_settled(&self) -> bool {
        self.asked.is_empty() && self.to_open.is_none()
    }

    fn lane(&self, lane: Lane) -> Option<&Player> {
        match lane {
            Lane::Main => self.player.as_ref(),
            Lane::Other => self.other.as_ref(),
        }
    }

    fn is_opening(&self) -> bool {
        self.to_open.is_some() || self.opening.is_some()
    }

    fn trail_curve(&self, player: &Player) -> Option<Curve> {
        let root = || player.clip.skeleton.bodies()[0].name.clone();
        self.view.overlays.contains(&Overlay::Trail).then(|| Curve::Of(Field::BodyPos, root()))
    }
}

#[cfg(test)]
mod tests;

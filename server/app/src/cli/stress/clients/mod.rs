//! Processes that use a rig's cache as a trainer's would, until they are killed.

mod attached;
mod viewer;
mod web;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use motiondeck_deck::{ConnectOptions, Deck};
use motiondeck_shared::device::Device;
use motiondeck_shared::error::{Error, Result};
use serde::{Deserialize, Serialize};

use super::event::Event;
use super::examiner::Examiner;
use super::process::{Part, Process, eventually};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Role {
    /// Attaches, and takes and releases pins.
    Pinner,
    /// Attaches, and resets a sampler's environments.
    Sampler,
    /// Attaches, pins the clips that its seed decides, reads each and then waits.
    Worker,
    /// Reads over HTTP, with leases and without.
    Leaser,
    /// Trims over HTTP.
    Trimmer,
    /// Speaks the viewer's protocol, and stays on this clip or else goes from one to another.
    Viewer(Option<u32>),
}

/// Where clients find a rig.
#[derive(Clone, Serialize, Deserialize)]
pub struct Venue {
    pub socket: PathBuf,
    pub url: String,
    pub token: String,
    pub budget: u64,
}

impl Role {
    /// Returns only with an error.
    pub fn play(self, venue: &Venue, seed: u64) -> Result<()> {
        let deck = match self {
            Self::Pinner | Self::Sampler | Self::Worker => {
                motiondeck_deck::attached::connect(&venue.socket, &ConnectOptions::default())?
            }
            // These use it for the right answers alone, and its cache stays empty.
            Self::Leaser | Self::Trimmer | Self::Viewer(_) => {
                let budget = Some(venue.budget);
                let mut options = ConnectOptions::default();
                options.device = Device::Cpu;
                options.budget = budget;
                options.token = Some(venue.token.clone());
                Deck::connect(&venue.url, &options)?
            }
        };
        let examiner = Examiner::new(&deck, venue.budget, seed)?;
        match self {
            Self::Pinner => attached::pin(&deck, examiner),
            Self::Sampler => attached::sample(&deck, examiner),
            Self::Worker => attached::work(&deck, examiner),
            Self::Leaser => web::lease(venue, examiner),
            Self::Trimmer => web::trim(venue, examiner),
            Self::Viewer(clip) => viewer::view(venue, examiner, clip),
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Pinner => "client with pins",
            Self::Sampler => "client with a sampler",
            Self::Worker => "worker",
            Self::Leaser => "client with leases",
            Self::Trimmer => "client that trims",
            Self::Viewer(_) => "viewer",
        })
    }
}

/// A client, as its scenario sees it. Its events pass on up.
pub struct Client {
    pub role: Role,
    process: Process,
    is_ready: Arc<AtomicBool>,
}

impl Client {
    /// Adds the poses that it checks to `reads`.
    pub fn start(role: Role, venue: &Venue, seed: u64, reads: &Arc<AtomicU64>) -> Result<Self> {
        let is_ready = Arc::new(AtomicBool::new(false));
        let readiness = Arc::clone(&is_ready);
        let reads = Arc::clone(reads);
        let hear = move |event: Event| {
            event.send();
            match event {
                Event::Ready => readiness.store(true, Relaxed),
                Event::Read { poses, .. } => _ = reads.fetch_add(poses, Relaxed),
                _ => {}
            }
        };
        let process = Process::start(&Part::Client { role, venue: venue.clone(), seed }, hear)?;
        Ok(Self { role, process, is_ready })
    }

    /// Starts one, and waits until it has done its work once.
    pub fn ready(role: Role, venue: &Venue, seed: u64) -> Result<Self> {
        let mut client = Self::start(role, venue, seed, &Arc::default())?;
        if eventually(|| client.is_ready())? {
            Ok(client)
        } else {
            Err(Error::io(format!("a {role} hung")))
        }
    }

    /// Whether it has done its work once. Fails if it has crashed.
    pub fn is_ready(&mut self) -> Result<bool> {
        match self.process.ending() {
            Some(how) => Err(Error::io(format!("a {} died by itself ({how})", self.role))),
            None => Ok(self.is_ready.load(Relaxed)),
        }
    }

    pub fn kill(mut self) -> Result<()> {
        self.is_ready()?;
        Event::Killed.send();
        Ok(())
    }
}

/// `None` if others' pins left no room.
pub fn unless_full<T>(attempt: Result<T>) -> Result<Option<T>> {
    if let Err(Error::Budget(_, _)) = attempt {
        Event::Refused.send();
        return Ok(None);
    }
    attempt.map(Some)
}

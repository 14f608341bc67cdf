//! Processes that use a fixture's cache as trainers and viewers would, until they are killed.

use std::fmt;
use std::net::TcpStream;
use std::sync::mpsc::TryRecvError;
use std::thread::sleep;
use std::time::Duration;

use bytesize::ByteSize;
use motiondeck_deck::ServedDeck;
use motiondeck_shared::error::Result;
use motiondeck_shared::field::DEFAULT_FIELDS;
use motiondeck_shared::wire::{self, Frame, Lane, Reply, Request};
use reqwest::Method;
use safetensors::SafeTensors;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tungstenite::{ClientRequestBuilder, Message, WebSocket};

use super::Task;
use super::config::Config;
use super::fixture::Fixture;
use super::process::{Event, HANG_TIMEOUT, Process, eventually, figure, private_bytes, promise};
use crate::cli::api::Api;
use crate::cli::workload;
use crate::{ConnectOptions, Deck, Device, Error, Field, Query, SampleOptions, Times};

const MOST_ENVIRONMENTS: usize = 32;
/// How long a dead client's lease lasts.
const LEASE_SECONDS: f64 = 1.0;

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

impl Role {
    /// Does this role's work in the client's own process. Returns only with an error.
    pub fn run(self, config: Config) -> Result<()> {
        let mut options = ConnectOptions::default();
        let deck = if matches!(self, Self::Pinner | Self::Sampler | Self::Worker) {
            Deck::connect(&config.socket.to_string_lossy(), &options)?
        } else {
            // This deck only supplies the right answers, and its cache stays empty.
            options.device = Device::Cpu;
            options.budget = Some(config.budget);
            options.token = Some(config.token.clone());
            Deck::connect(&config.url, &options)?
        };
        let api = Api::new(&config.url, Some(&config.token), HANG_TIMEOUT)?;
        let fixture = &mut Fixture::new(ServedDeck::new(&deck)?, config)?;
        loop {
            match self {
                Self::Pinner => unless_full(pin(fixture)),
                Self::Sampler => unless_full(sample(fixture)),
                Self::Worker => work(fixture),
                Self::Leaser => unless_full(lease(&api, fixture)),
                Self::Trimmer => unless_full(trim(&api, fixture)),
                Self::Viewer(clip) => view(fixture, clip),
            }?;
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

/// A client's process, as its scenario sees it.
pub struct Client {
    pub role: Role,
    process: Process,
    /// Whether the client had done its work once, by the last [`Self::poll`].
    pub is_ready: bool,
}

impl Client {
    pub fn start(role: Role, config: Config) -> Result<Self> {
        Ok(Self { role, process: Process::start(&Task::Client(role, config))?, is_ready: false })
    }

    /// Starts a client, and waits until it has done its work once.
    pub fn ready(role: Role, config: &Config) -> Result<Self> {
        let mut client = Self::start(role, config.clone())?;
        let is_ready = eventually(|| client.poll().map(|_| client.is_ready))?;
        is_ready.then_some(client).ok_or_else(|| Error::io(format!("a {role} hung")))
    }

    /// Passes the client's new events on, and returns the reads among them. Fails if it has crashed.
    pub fn poll(&mut self) -> Result<u64> {
        let mut reads = 0;
        loop {
            match self.process.events.try_recv().inspect(Event::send) {
                Ok(Event::Figure(name, more)) if name == "reads" => reads += more,
                Ok(event) => self.is_ready |= matches!(event, Event::Ready),
                Err(TryRecvError::Empty) => return Ok(reads),
                Err(TryRecvError::Disconnected) => break,
            }
        }
        Err(Error::io(format!("a {} died by itself ({})", self.role, self.process.end())))
    }

    pub fn kill(mut self) -> Result<()> {
        self.poll()?;
        self.process.end();
        self.process.events.iter().for_each(|event| event.send());
        figure("kills", 1);
        Ok(())
    }
}

/// Counts a refusal, which the promises allow, if there was no room or a lease had expired.
pub fn unless_full<T>(attempt: Result<T>) -> Result<()> {
    if let Err(Error::Budget(..)) = attempt {
        figure("refusals", 1);
        return Ok(());
    }
    attempt.map(drop)
}

/// Reads from a new pin, and takes its pages for another while that read may still be queued.
pub fn pin_and_replace(fixture: &mut Fixture) -> Result<()> {
    let first = fixture.pick_any();
    let next = fixture.pick_any();
    unless_full(fixture.deck.pin(&first).and_then(|pin| fixture.replace(pin, &next)))
}

/// Keeps one pin while several others come and go.
fn pin(fixture: &mut Fixture) -> Result<()> {
    let clips = fixture.pick_any();
    let lasting = fixture.deck.pin(&clips)?;
    for _ in 0..fixture.random.u32(1..8) {
        pin_and_replace(fixture)?;
        fixture.read(&lasting)?;
        Event::Ready.send();
    }
    Ok(())
}

fn sample(fixture: &mut Fixture) -> Result<()> {
    let count = fixture.pick(0.2).len().min(MOST_ENVIRONMENTS);
    let seed = fixture.random.u64(..);
    let sampler = fixture.sampler(count as u32, seed)?;
    for _ in 0..fixture.random.u32(1..64) {
        let ended = fixture.random.choose_multiple(0..count as u32, count.div_ceil(4));
        // After a refusal too, each environment must read as the clip that it is said to be on.
        unless_full(sampler.reset(&ended))?;
        fixture.read_sampler(&sampler)?;
        Event::Ready.send();
    }
    Ok(())
}

/// Pins and reads three quarters of the budget. A private copy of the clips would show in the
/// worker's memory, which must not grow by half of their size.
fn work(fixture: &mut Fixture) -> Result<()> {
    let clips = fixture.pick(0.75);
    fixture.read(&fixture.deck.pin(&clips[..1])?)?;
    let before = private_bytes()?;

    let pin = fixture.deck.pin(&clips)?;
    for clips in pin.clips().chunks(128) {
        let middles = Vec::from_iter(clips.iter().map(|&id| fixture.dataset[id].duration() / 2.0));
        let query = Query::new(clips, Times::Seconds(&middles));
        fixture.check(&query, &pin.sample(&query, &SampleOptions::default())?)?;
    }
    let growth = private_bytes()?.saturating_sub(before);
    let pinned = workload::resident_bytes(&fixture.dataset, &pin.clips());
    figure("growth_of_a_worker_bytes", growth);
    let why = format!("a worker grew by {} to pin {}", ByteSize(growth), ByteSize(pinned));
    promise(6, growth < (pinned / 2).max(2 << 20), why);
    Event::Ready.send();
    loop {
        std::thread::park();
    }
}

fn lease(api: &Api, fixture: &mut Fixture) -> Result<()> {
    let clips = fixture.pick_any();
    read(api, fixture, &clips, None)?;
    let clips = fixture.pick_any();
    let request = json!({"clips": clips, "ttl_s": LEASE_SECONDS});
    let granted = api.call(Method::POST, "leases", request.to_string())?;
    let granted: Value = serde_json::from_slice(&granted).map_err(bad_exchange)?;
    let lease = granted["lease"].as_str().unwrap_or_default();
    for _ in 0..fixture.random.u32(1..4) {
        read(api, fixture, &clips, Some(lease))?;
        Event::Ready.send();
    }
    api.call(Method::DELETE, &format!("leases/{lease}"), String::new()).map(drop)
}

fn read(api: &Api, fixture: &mut Fixture, among: &[u32], lease: Option<&str>) -> Result<()> {
    let draws = fixture.draw(among);
    let request = json!({"clips": draws.clips, "times": draws.times, "lease": lease});
    let body = api.call(Method::POST, "sample", request.to_string())?;
    let arrays = SafeTensors::deserialize(&body).map_err(bad_exchange)?;
    fixture.check_fields(&draws.query(), DEFAULT_FIELDS, |field| {
        let array = arrays.tensor(field.name());
        array.map(|array| bytemuck::pod_collect_to_vec(array.data())).unwrap_or_default()
    })
}

/// Waits for an eviction before it trims, or the cache would never be full.
fn trim(api: &Api, fixture: &mut Fixture) -> Result<()> {
    let before = api.stats()?.caches[0].evictions;
    while api.stats()?.caches[0].evictions == before {
        sleep(Duration::from_millis(fixture.random.u64(..500)));
    }
    api.call(Method::POST, "trim", String::new())?;
    Event::Ready.send();
    Ok(())
}

/// A viewer with no picture.
fn view(fixture: &mut Fixture, only: Option<u32>) -> Result<()> {
    let host = fixture.config.url.trim_start_matches("http://");
    let address = format!("ws://{host}{}", wire::PATH).parse().map_err(bad_exchange)?;
    let request = ClientRequestBuilder::new(address)
        .with_header("Authorization", format!("Bearer {}", fixture.config.token));
    let stream = TcpStream::connect(host).map_err(bad_exchange)?;
    let (mut socket, _) = tungstenite::client(request, stream).map_err(bad_exchange)?;
    loop {
        let clip = only.unwrap_or_else(|| fixture.any_clip());
        let lane = Lane::Main;
        ask(&mut socket, &Request::Show { lane, name: Some(fixture.dataset[clip].name.clone()) })?;
        for _ in 0..fixture.random.u32(1..8) {
            let start = fixture.random.u32(..fixture.dataset[clip].frames);
            let request = Request::Frames { lane, start, count: wire::MAX_WINDOW_FRAMES };
            let Reply::Frames(window) = ask(&mut socket, &request)? else {
                return Err(bad_exchange("it answered another request"));
            };
            check_window(fixture, clip, start, &window.frames)?;
            Event::Ready.send();
            sleep(Duration::from_millis(10));
        }
    }
}

fn ask(socket: &mut WebSocket<TcpStream>, request: &Request) -> Result<Reply> {
    socket.send(Message::binary(wire::encode(request))).map_err(bad_exchange)?;
    loop {
        let Message::Binary(bytes) = socket.read().map_err(bad_exchange)? else { continue };
        match wire::decode(&bytes).map_err(bad_exchange)? {
            Reply::Memory { .. } | Reply::Training(_) => {}
            Reply::Refused(why) => return Err(Error::io(why)),
            reply => return Ok(reply),
        }
    }
}

fn check_window(fixture: &Fixture, clip: u32, start: u32, frames: &[Frame]) -> Result<()> {
    use Field::{BodyAngVel, BodyPos, BodyRot, BodyVel, DofPos, DofVel};
    let end = fixture.dataset[clip].frames.min(start + wire::MAX_WINDOW_FRAMES);
    let numbers = Vec::from_iter((start..end).map(i64::from));
    let clips = vec![clip; numbers.len()];
    let fields = [BodyPos, BodyRot, BodyVel, BodyAngVel, DofPos, DofVel];
    fixture.check_fields(&Query::new(&clips, Times::Frames(&numbers)), &fields, |field| {
        let row = |frame: &Frame| {
            let is_of_dofs = matches!(field, DofPos | DofVel);
            let count = if is_of_dofs { frame.dof_pos.len() } else { frame.pose.body_pos.len() };
            Vec::from_iter((0..count).flat_map(|at| frame.values(field, at)))
        };
        frames.iter().flat_map(row).collect()
    })
}

fn bad_exchange(why: impl fmt::Display) -> Error {
    Error::io(format!("cannot talk to the server: {why}"))
}

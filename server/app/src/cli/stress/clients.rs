//! Processes that use a fixture's cache as trainers and viewers would, until they are killed.

use std::fmt;
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::sleep;
use std::time::Duration;

use bytesize::ByteSize;
use motiondeck_deck::remote::network;
use motiondeck_deck::{ConnectOptions, Deck, runtime};
use motiondeck_shared::device::Device;
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::field::{DEFAULT_FIELDS, Field};
use motiondeck_shared::query::{Query, SampleOptions, Times};
use motiondeck_shared::wire::{self, Frame, Lane, Reply, Request};
use reqwest::Method;
use safetensors::SafeTensors;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tungstenite::{ClientRequestBuilder, Message, WebSocket};

use super::Task;
use super::fixture::Endpoint;
use super::process::{
    Counts, Event, Process, count_refusal, eventually, figure, private_bytes, promise,
};
use super::verifier::Verifier;
use crate::SamplerOptions;
use crate::cli::workload;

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
    pub fn run(self, endpoint: &Endpoint, seed: u64) -> Result<()> {
        let mut options = ConnectOptions::default();
        let deck = if matches!(self, Self::Pinner | Self::Sampler | Self::Worker) {
            Deck::connect(&endpoint.socket.to_string_lossy(), &options)?
        } else {
            // This deck only supplies the right answers, and its cache stays empty.
            options.device = Device::Cpu;
            options.budget = Some(endpoint.budget);
            options.token = Some(endpoint.token.clone());
            Deck::connect(&endpoint.url, &options)?
        };
        let verifier = &mut Verifier::new(&deck, endpoint.budget, seed)?;
        loop {
            match self {
                Self::Pinner => pin(&deck, verifier),
                Self::Sampler => sample(&deck, verifier),
                Self::Worker => work(&deck, verifier),
                Self::Leaser => lease(endpoint, verifier),
                Self::Trimmer => trim(endpoint, verifier),
                Self::Viewer(clip) => view(endpoint, verifier, clip),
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

/// A client's process, as its scenario sees it. Its events are passed on to the scenario's parent.
pub struct Client {
    pub role: Role,
    process: Process,
    is_ready: Arc<AtomicBool>,
}

impl Client {
    /// Starts a client, which adds the number of poses that it checks to `reads`.
    pub fn start(
        role: Role,
        endpoint: &Endpoint,
        seed: u64,
        reads: Arc<AtomicU64>,
    ) -> Result<Self> {
        let is_ready = Arc::new(AtomicBool::new(false));
        let readiness = Arc::clone(&is_ready);
        let task = Task::Client { role, endpoint: endpoint.clone(), seed };
        let process = Process::start(&task, move |event| {
            event.send();
            match event {
                Event::Ready => readiness.store(true, Relaxed),
                Event::Counted(counts) => _ = reads.fetch_add(counts.reads, Relaxed),
                _ => {}
            }
        })?;
        Ok(Self { role, process, is_ready })
    }

    /// Starts a client, and waits until it has done its work once.
    pub fn ready(role: Role, endpoint: &Endpoint, seed: u64) -> Result<Self> {
        let mut client = Self::start(role, endpoint, seed, Arc::default())?;
        let is_ready = eventually(|| client.is_ready())?;
        is_ready.then_some(client).ok_or_else(|| Error::io(format!("a {role} hung")))
    }

    /// Whether the client has done its work once. Fails if it has crashed.
    pub fn is_ready(&mut self) -> Result<bool> {
        match self.process.exit_status() {
            Some(how) => Err(Error::io(format!("a {} died by itself ({how})", self.role))),
            None => Ok(self.is_ready.load(Relaxed)),
        }
    }

    pub fn kill(mut self) -> Result<()> {
        self.is_ready()?;
        Counts { kills: 1, ..Counts::default() }.send();
        Ok(())
    }
}

/// Gives `None`, and counts a refusal, if others' pins left no room.
pub fn unless_full<T>(attempt: Result<T>) -> Result<Option<T>> {
    if let Err(Error::Budget(..)) = attempt {
        count_refusal();
        return Ok(None);
    }
    attempt.map(Some)
}

/// Reads from a new pin, and takes its pages for another while that read may still be queued.
pub fn pin_and_replace(deck: &Deck, verifier: &mut Verifier) -> Result<()> {
    let Some(pin) = unless_full(deck.pin(&verifier.pick_any()))? else { return Ok(()) };
    let next = verifier.pick_any();
    verifier.read_and_release(pin, || unless_full(deck.pin(&next))).map(drop)
}

/// Keeps one pin while several others come and go.
fn pin(deck: &Deck, verifier: &mut Verifier) -> Result<()> {
    let Some(lasting) = unless_full(deck.pin(&verifier.pick_any()))? else { return Ok(()) };
    for _ in 0..verifier.random.u32(1..8) {
        pin_and_replace(deck, verifier)?;
        verifier.read(&lasting)?;
        Event::Ready.send();
    }
    Ok(())
}

fn sample(deck: &Deck, verifier: &mut Verifier) -> Result<()> {
    let count = verifier.pick(0.2).len().min(MOST_ENVIRONMENTS);
    let envs = Vec::from_iter(0..count as u32);
    let mut options = SamplerOptions::default();
    options.seed = verifier.random.u64(..);
    let Some(sampler) = unless_full(deck.sampler(count, &options))? else { return Ok(()) };
    let Some(_) = unless_full(sampler.reset(&envs))? else { return Ok(()) };
    for _ in 0..verifier.random.u32(1..64) {
        let ended = verifier.random.choose_multiple(envs.iter().copied(), count.div_ceil(4));
        // After a refusal too, each environment must read as the clip that it is said to be on.
        unless_full(sampler.reset(&ended))?;
        verifier.read_sampler(&sampler)?;
        Event::Ready.send();
    }
    Ok(())
}

/// Pins and reads three quarters of the budget. A private copy of the clips would show in the
/// worker's memory, which must not grow by half of their size.
fn work(deck: &Deck, verifier: &mut Verifier) -> Result<()> {
    let clips = verifier.pick(0.75);
    verifier.read(&deck.pin(&clips[..1])?)?;
    let before = private_bytes()?;

    let pin = deck.pin(&clips)?;
    for clips in pin.clips().chunks(128) {
        let middles = Vec::from_iter(clips.iter().map(|&id| verifier.dataset[id].duration() / 2.0));
        let query = Query::new(clips, Times::Seconds(&middles));
        verifier.check(&query, &pin.sample(&query, &SampleOptions::default())?)?;
    }
    let growth = private_bytes()?.saturating_sub(before);
    let pinned = workload::resident_bytes(&verifier.dataset, &pin.clips());
    figure("growth_of_a_worker_bytes", growth);
    let why = format!("a worker grew by {} to pin {}", ByteSize(growth), ByteSize(pinned));
    promise(6, growth < (pinned / 2).max(2 << 20), why);
    Event::Ready.send();
    loop {
        std::thread::park();
    }
}

fn lease(endpoint: &Endpoint, verifier: &mut Verifier) -> Result<()> {
    let clips = verifier.pick_any();
    read_over_http(endpoint, verifier, &clips, None)?;
    let clips = verifier.pick_any();
    let request = json!({"clips": clips, "ttl_s": LEASE_SECONDS});
    let Some(body) = call(endpoint, Method::POST, "leases", request)? else { return Ok(()) };
    let granted: Value = serde_json::from_slice(&body).map_err(bad_exchange)?;
    let lease = granted["lease"].as_str().unwrap_or_default();
    for _ in 0..verifier.random.u32(1..4) {
        read_over_http(endpoint, verifier, &clips, Some(lease))?;
        Event::Ready.send();
    }
    call(endpoint, Method::DELETE, &format!("leases/{lease}"), Value::Null).map(drop)
}

fn read_over_http(
    endpoint: &Endpoint,
    verifier: &mut Verifier,
    among: &[u32],
    lease: Option<&str>,
) -> Result<()> {
    let draws = verifier.draw(among);
    let request = json!({"clips": draws.clips, "times": draws.times, "lease": lease});
    let Some(body) = call(endpoint, Method::POST, "sample", request)? else { return Ok(()) };
    let arrays = SafeTensors::deserialize(&body).map_err(bad_exchange)?;
    verifier.check_fields(&draws.query(), DEFAULT_FIELDS, |field| {
        let array = arrays.tensor(field.name());
        array.map(|array| bytemuck::pod_collect_to_vec(array.data())).unwrap_or_default()
    })
}

/// Waits for an eviction before it trims, or the cache would never be full.
fn trim(endpoint: &Endpoint, verifier: &mut Verifier) -> Result<()> {
    let evictions = || -> Result<Option<u64>> {
        let Some(body) = call(endpoint, Method::GET, "stats", Value::Null)? else {
            return Ok(None);
        };
        let stats: crate::Stats = serde_json::from_slice(&body).map_err(bad_exchange)?;
        Ok(Some(stats.caches[0].evictions))
    };
    let before = evictions()?;
    while evictions()? <= before {
        sleep(Duration::from_millis(verifier.random.u64(..500)));
    }
    call(endpoint, Method::POST, "trim", Value::Null)?;
    Event::Ready.send();
    Ok(())
}

/// Gives `None`, and counts a refusal, if the lease had expired, the server was busy or there was no
/// room.
fn call(endpoint: &Endpoint, method: Method, route: &str, body: Value) -> Result<Option<Vec<u8>>> {
    let client =
        network::client(Some("127.0.0.1")).map_err(|_| bad_exchange("there is no client"))?;
    let request = client.request(method, format!("{}/v1/{route}", endpoint.url));
    let exchange = async {
        let response = request.bearer_auth(&endpoint.token).body(body.to_string()).send().await?;
        reqwest::Result::Ok((response.status(), response.bytes().await?))
    };
    let (status, body) =
        runtime::handle().map_err(bad_exchange)?.block_on(exchange).map_err(bad_exchange)?;
    match status.as_u16() {
        200..300 => Ok(Some(body.into())),
        410 | 429 | 507 => {
            count_refusal();
            Ok(None)
        }
        _ => {
            Err(Error::io(format!("/v1/{route} gave {status}: {}", String::from_utf8_lossy(&body))))
        }
    }
}

/// A viewer with no picture.
fn view(endpoint: &Endpoint, verifier: &mut Verifier, only: Option<u32>) -> Result<()> {
    let host = endpoint.url.trim_start_matches("http://");
    let address = format!("ws://{host}{}", wire::PATH).parse().map_err(bad_exchange)?;
    let request = ClientRequestBuilder::new(address)
        .with_header("Authorization", format!("Bearer {}", endpoint.token));
    let stream = TcpStream::connect(host).map_err(bad_exchange)?;
    let (mut socket, _) = tungstenite::client(request, stream).map_err(bad_exchange)?;
    loop {
        let clip = only.unwrap_or_else(|| verifier.any_clip());
        let lane = Lane::Main;
        ask(&mut socket, &Request::Show { lane, name: Some(verifier.dataset[clip].name.clone()) })?;
        for _ in 0..verifier.random.u32(1..8) {
            let start = verifier.random.u32(..verifier.dataset[clip].frames);
            let request = Request::Frames { lane, start, count: wire::MAX_WINDOW_FRAMES };
            let Reply::Frames(window) = ask(&mut socket, &request)? else {
                return Err(bad_exchange("it answered another request"));
            };
            check_window(verifier, clip, start, &window.frames)?;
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

fn check_window(verifier: &Verifier, clip: u32, start: u32, frames: &[Frame]) -> Result<()> {
    use Field::{BodyAngVel, BodyPos, BodyRot, BodyVel, DofPos, DofVel};
    let end = verifier.dataset[clip].frames.min(start + wire::MAX_WINDOW_FRAMES);
    let numbers = Vec::from_iter((start..end).map(i64::from));
    let clips = vec![clip; numbers.len()];
    let fields = [BodyPos, BodyRot, BodyVel, BodyAngVel, DofPos, DofVel];
    verifier.check_fields(&Query::new(&clips, Times::Frames(&numbers)), &fields, |field| {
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

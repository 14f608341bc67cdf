//! One scenario for each complaint that docs/memory.md answers, and random churn.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, fs, iter, thread};

use bytesize::ByteSize;
use clap::ValueEnum;
use motiondeck_deck::device::Readers;
use motiondeck_deck::plan::{Machine, Planner, Use};
use motiondeck_deck::token::Token;
use motiondeck_serve::Socket;
use motiondeck_shared::error::Result;
use serde::{Deserialize, Serialize};

use super::Arguments;
use super::clients::{Client, Role, pin_and_replace};
use super::config::Config;
use super::fixture::Fixture;
use super::process::{eventually, figure, private_bytes, promise, status};
use crate::cli::workload::{all_clips, resident_bytes};
use crate::{CacheStats, Dataset, Error, Pin, SampleOptions, Server};

#[derive(Clone, Copy, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Scenario {
    /// Train, evaluate and train again, with a viewer open
    Evaluation,
    /// Evaluate far more than the budget holds, and watch the host's memory
    Host,
    /// Add worker processes that all read the same clips
    Workers,
    /// Reload over and over, and watch memory, descriptors and threads
    Reloads,
    /// Use the settings that `plan` gives, and compare its peak with the real one
    Plan,
    /// Pins, samplers, leases, viewers and trims in processes that are killed at random
    Churn,
}

impl Scenario {
    pub fn run(self, config: Config, arguments: Arguments) -> Result<()> {
        let readers = match self {
            Self::Host | Self::Reloads | Self::Plan => Readers::ThisProcess,
            Self::Evaluation | Self::Workers | Self::Churn => Readers::Attached,
        };
        let dataset = config.dataset(&arguments.sources.resolve()?.import()?.dataset)?;
        let fixture = &mut Fixture::with_cache(dataset, config, readers)?;
        let _servers = (readers == Readers::Attached).then(|| serve(fixture)).transpose()?;
        match self {
            Self::Evaluation => evaluation(fixture),
            Self::Host => host(fixture),
            Self::Workers => workers(fixture),
            Self::Reloads => reloads(fixture, arguments.cycles),
            Self::Plan => plan(fixture),
            Self::Churn => churn(fixture, arguments.reads),
        }?;
        fixture.check_empty()
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(self.to_possible_value().expect("no scenario is hidden").get_name())
    }
}

/// Serves the deck on a socket, and on a loopback port that asks for a token.
fn serve(Fixture { deck, config, .. }: &mut Fixture) -> Result<(Socket, Server)> {
    config.token = Token::random()?.reveal().into();
    let server = Server::start(deck, "127.0.0.1", 0, Some(&config.token), false)?;
    config.url = server.url().into();
    let socket = Socket::listen(&config.socket)?;
    socket.serve(deck, &config.url)?;
    Ok((socket, server))
}

/// "Train, evaluate, train again with a viewer open: out of memory, or frames deleted under it."
fn evaluation(fixture: &mut Fixture) -> Result<()> {
    let clips = fixture.pick(0.35);
    let training = fixture.deck.pin(&clips)?;
    let shown = iter::repeat_with(|| fixture.any_clip()).find(|it| !clips.contains(it));
    let viewer = Client::ready(Role::Viewer(shown), &fixture.config)?;

    let level = fixture.audit().allocated_bytes;
    let slab = fixture.cache().slab_bytes();
    figure("training_bytes", level);
    figure("slab_bytes", slab);
    for _ in 0..2 {
        evaluate(fixture, 0.5, Some(&training), &[&clips, shown.as_slice()].concat())?;
        // The viewer's read in progress may keep its table's slabs through one trim.
        let mut taken = 0;
        let is_back = eventually(|| {
            fixture.deck.trim()?;
            taken = fixture.cache().accounts().allocated_bytes;
            Ok(taken <= level + slab)
        })?;
        figure("after_a_trim_bytes", taken);
        let [level, taken] = [level, taken].map(ByteSize);
        promise(6, is_back, format_args!("training took {level}, and {taken} after evaluation"));
        fixture.read(&training)?;
    }

    // Where training and evaluation do not fit together, they take turns.
    drop(training);
    let clips = fixture.pick(0.8);
    fixture.read(&fixture.deck.pin(&clips)?)?;
    evaluate(fixture, 0.8, None, shown.as_slice())?;
    fixture.read(&fixture.deck.pin(&clips)?)?;
    viewer.kill()
}

/// Goes through every clip in batches of a `share` of the budget, and checks that the `held` clips
/// stay. Each batch needs the pages of the one before, which on a GPU is still being read.
fn evaluate(fixture: &mut Fixture, share: f64, training: Option<&Pin>, held: &[u32]) -> Result<()> {
    let batches = fixture.batches(share);
    let mut pin = fixture.deck.pin(&batches[0])?;
    for next in &batches[1..] {
        pin = fixture.replace(pin, next)?;
        fixture.audit();
        training.map(|pin| fixture.read(pin)).transpose()?;
        for &clip in held {
            let clip = fixture.deck.clip(clip)?;
            promise(1, clip.resident, format_args!("`{}` was evicted while held", clip.name));
        }
    }
    fixture.read(&pin)
}

/// "The process is killed during evaluation, while the GPU has room: the host ran out."
fn host(fixture: &mut Fixture) -> Result<()> {
    /// One load's batch, one call's answers, and the allocator's slack. Two clips come on top.
    const MOST_GROWTH: u64 = 12 << 20;
    let batches = fixture.batches(0.9);
    let mut evaluate = |batches: &[Vec<u32>]| {
        let every = batches.concat();
        batches.iter().try_for_each(|batch| {
            let pin = fixture.deck.pin(batch)?;
            fixture.read(&pin)?;
            // These clips have no pin and often no room, and then come straight from the store.
            let draws = fixture.draw(&every);
            let found = fixture.deck.read(&draws.query(), &SampleOptions::default())?;
            fixture.check(&draws.query(), &found)
        })
    };
    // The first pass fills the cache, which on the CPU is host memory too. It takes only as many
    // clips as that needs, so the rest are new to the second.
    evaluate(&batches[..2])?;
    let growth = ByteSize(peak_growth(|| evaluate(&batches))?);

    let sizes = || fixture.dataset.clips().iter().map(|clip| clip.resident_bytes());
    let most = ByteSize(MOST_GROWTH + 2 * sizes().max().unwrap_or(0));
    figure("evaluated_bytes", sizes().sum());
    figure("peak_host_growth_bytes", growth.0);
    promise(6, growth <= most, format_args!("host memory rose by {growth}, and {most} is allowed"));

    // The load that kills other libraries must be refused here, by name and at no cost.
    let _held = fixture.deck.pin_for("training", &batches[0][..1])?;
    let before = fixture.audit();
    let refusal = match fixture.deck.pin(&batches.concat()) {
        Err(Error::Budget(why, _)) => why,
        other => other.map(|_| "it was granted".into())?,
    };
    figure("refusals", 1);
    promise(3, fixture.audit() == before, "a pin that cannot fit changed the cache");
    let explains = ["needs", "is free", "`training`"].iter().all(|part| refusal.contains(part));
    promise(3, explains, format_args!("a pin that cannot fit was told: {refusal}"));
    Ok(())
}

/// How far this process's private memory rose during some work, measured every millisecond.
fn peak_growth(work: impl FnOnce() -> Result<()> + Send) -> Result<u64> {
    let before = private_bytes()?;
    thread::scope(|scope| {
        let worker = scope.spawn(work);
        let mut peak = before;
        while !worker.is_finished() {
            peak = peak.max(private_bytes()?);
            thread::sleep(Duration::from_millis(1));
        }
        worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        Ok(peak.max(private_bytes()?) - before)
    })
}

/// "Host memory grows with every worker process."
///
/// Each worker watches its own memory, and this process watches the cache that they share.
fn workers(fixture: &mut Fixture) -> Result<()> {
    const WORKERS: u64 = 4;
    if !fixture.cache().is_shared() {
        let why = format!("the driver cannot export the memory of {}", fixture.config.device);
        return Err(Error::device(format!("{why}, so each worker keeps a copy of its clips")));
    }
    let mut workers = vec![Client::ready(Role::Worker, &fixture.config)?];
    let of_one = fixture.audit();
    for _ in 1..WORKERS {
        workers.push(Client::ready(Role::Worker, &fixture.config)?);
    }
    let of_all = fixture.audit();

    figure("workers", WORKERS);
    figure("held_for_one_bytes", of_one.held_bytes);
    figure("held_for_all_bytes", of_all.held_bytes);
    let [one, all] = [of_one.held_bytes, of_all.held_bytes].map(ByteSize);
    let why = format!("workers loaded the same clips again: one held {one}, and {WORKERS} {all}");
    let loads = |cache: CacheStats| (cache.misses, cache.resident_clips);
    promise(6, loads(of_all) == loads(of_one), why);
    workers.into_iter().try_for_each(Client::kill)
}

/// "Every reload leaks 50 to 100 MB, and a run needs hundreds of reloads."
fn reloads(fixture: &mut Fixture, cycles: u32) -> Result<()> {
    /// By this cycle the allocator and the thread pools have settled.
    const BASELINE: u32 = 50;
    const MOST_GROWTH: u64 = 5_000_000;
    let unreadable = |why| Error::io(format!("cannot list /proc/self/fd: {why}"));
    let count_descriptors =
        || fs::read_dir("/proc/self/fd").map(|it| it.count() as u64).map_err(unreadable);
    reload(fixture, 0..BASELINE)?;
    let kibibytes = status("VmRSS:")?;
    let descriptors = count_descriptors()?;
    let threads = status("Threads:")?;
    reload(fixture, BASELINE..cycles)?;
    // A thread that has been joined may take a moment more to leave the kernel's count.
    eventually(|| Ok(status("Threads:")? <= threads))?;

    let growth = ByteSize::kib(status("VmRSS:")?.saturating_sub(kibibytes));
    figure("cycles", cycles.into());
    figure("host_growth_bytes", growth.0);
    promise(6, growth.0 <= MOST_GROWTH, format!("host memory grew by {growth} after cycle 50"));
    let descriptors = ("descriptors", descriptors, count_descriptors()?);
    for (name, before, now) in [descriptors, ("threads", threads, status("Threads:")?)] {
        figure(&format!("more_{name}"), now.saturating_sub(before));
        promise(6, now <= before, format_args!("{name} went from {before} to {now}"));
    }
    Ok(())
}

/// Each cycle swaps the pinned clips and makes a new sampler. The cache is emptied at the end, since
/// its memory would otherwise hide a leak or pass for one.
fn reload(fixture: &mut Fixture, cycles: Range<u32>) -> Result<()> {
    let clips = fixture.pick(0.3);
    let mut pin = fixture.deck.pin(&clips)?;
    for cycle in cycles {
        if cycle % 10 == 0 {
            fixture.deck.refresh()?;
        }
        let clips = fixture.pick(0.3);
        pin = fixture.replace(pin, &clips)?;
        fixture.sampler(4, cycle.into())?;
    }
    drop(pin);
    fixture.check_empty()
}

/// "Nobody can tell which settings fit a GPU, or why memory is full while the GPU idles."
fn plan(fixture: &mut Fixture) -> Result<()> {
    let mut clips = fixture.pick(0.6);
    let envs = clips.len() as u32;
    clips.sort_unstable();
    clips.dedup();
    let Fixture { dataset: all, config, .. } = fixture;
    follow("pin", config, &Arc::new(all.repeated(&clips, 1)?), Use::Pin, envs)?;
    follow("few_envs", config, all, Use::Sampler, envs.div_ceil(8))?;
    follow("many_envs", config, all, Use::Sampler, envs)
}

/// Runs one set-up as it is planned for a device whose room is the run's budget, and compares peaks.
fn follow(name: &str, run: &Config, dataset: &Arc<Dataset>, usage: Use, envs: u32) -> Result<()> {
    const MOST_ERROR: f64 = 0.05;
    let on_gpu = run.device != "cpu";
    let mut machine = Machine { on_gpu, memory_bytes: run.budget, reserve_bytes: 0, envs, gpus: 1 };
    machine.memory_bytes += Planner::new(dataset, machine)?.sample_bytes();
    let setup = Planner::new(dataset, machine)?.setup(usage, dataset.layout())?;
    let Some((budget, planned)) = setup.and_then(|it| it.budget_bytes.zip(it.peak_bytes)) else {
        return match envs {
            1 => Err(Error::budget(format!("`plan` found no room for the set-up `{name}`"))),
            _ => follow(name, run, dataset, usage, envs / 2),
        };
    };

    let config = Config { budget, ..run.clone() };
    let fixture = &mut Fixture::with_cache(Arc::clone(dataset), config, Readers::ThisProcess)?;
    if usage == Use::Pin {
        pin_everything(fixture)?;
    } else {
        let sampler = fixture.sampler(envs, fixture.config.seed)?;
        // Once the cache evicts, a longer run takes no more.
        while fixture.audit().evictions < envs.into() {
            fixture.read_sampler(&sampler)?;
            sampler.reset(&Vec::from_iter(0..envs))?;
        }
    }
    let measured = fixture.audit().peak_allocated_bytes;
    figure(&format!("{name}_planned_bytes"), planned);
    figure(&format!("{name}_took_bytes"), measured);
    if planned.abs_diff(measured) as f64 > MOST_ERROR * measured as f64 {
        let [planned, measured] = [planned, measured].map(ByteSize);
        let why = format!("`plan` said {planned} for `{name}`, which took {measured}");
        return Err(Error::io(why));
    }
    fixture.check_empty()
}

/// Checks that the stats name who holds the memory, and tell that apart from what is only cached.
fn pin_everything(fixture: &mut Fixture) -> Result<()> {
    let clips = all_clips(&fixture.dataset);
    let pin = fixture.deck.pin_for("training", &clips)?;
    fixture.read(&pin)?;
    let (busy, holders) = fixture.cache().stats();
    drop(pin);
    let idle = fixture.audit();

    let held = busy.held_bytes;
    let is_named = matches!(&holders[..], [it] if it.owner == "training" && it.bytes == held);
    let is_all_held = (held..held + fixture.cache().slab_bytes()).contains(&busy.allocated_bytes);
    let is_cached = idle.resident_bytes == resident_bytes(&fixture.dataset, &clips);
    if !(is_named && is_all_held && is_cached && idle.held_bytes == 0) {
        let shown = format!("{busy:?} and {holders:?} with a pin, and {idle:?} after it");
        return Err(Error::io(format!("the stats do not explain the memory: {shown}")));
    }
    Ok(())
}

/// Every kind of client at once, in a budget too small for them, and killed at random.
fn churn(fixture: &mut Fixture, wanted_reads: u64) -> Result<()> {
    use Role::{Leaser, Pinner, Sampler, Trimmer, Viewer};
    let roles = [Pinner, Pinner, Sampler, Leaser, Trimmer, Viewer(None)];
    let wanted_evictions = wanted_reads / 100;
    // Kills are paced by work and not by the clock, so that a slow machine still gets work done.
    let most_reads_between_kills = (wanted_reads / 16).min(20_000);

    let config = fixture.config.clone();
    let mut random = fixture.random.fork();
    let mut seeds = random.fork();
    let mut start = |role| Client::start(role, Config { seed: seeds.u64(..), ..config.clone() });
    let clips = fixture.pick(0.1);
    let lasting = fixture.deck.pin(&clips)?;
    let mut clients = roles.into_iter().map(&mut start).collect::<Result<Vec<_>>>()?;
    // Some clients die as they connect, but every role has to be killed at its work too.
    let mut spared = Vec::from(roles);
    let mut reads = 0;
    loop {
        let is_long_enough = fixture.audit().evictions >= wanted_evictions && reads >= wanted_reads;
        if is_long_enough && spared.is_empty() {
            return clients.into_iter().try_for_each(Client::kill);
        }
        let due = reads + random.u64(..=most_reads_between_kills);
        while reads <= due {
            thread::sleep(Duration::from_millis(5));
            reads += clients.iter_mut().map(Client::poll).sum::<Result<u64>>()?;
        }
        let overdue = clients.iter().position(|it| is_long_enough && spared.contains(&it.role));
        let at = overdue.unwrap_or_else(|| random.usize(..clients.len()));
        let role = clients[at].role;
        let is_at_work = clients[at].is_ready;
        if is_at_work || overdue.is_none() && random.u8(..8) == 0 {
            clients.swap_remove(at).kill()?;
            clients.push(start(role)?);
            spared.retain(|&other| other != role || !is_at_work);
        }
        // The server's own process reads too, as a trainer does that serves its cache.
        pin_and_replace(fixture)?;
        fixture.read(&lasting)?;
    }
}

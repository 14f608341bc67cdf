//! Choosing a cache's device and budget, and opening it.

use std::fmt::Display;
use std::sync::{Arc, OnceLock};

use bytesize::ByteSize;
use motiondeck_cache::cuda::Gpu;
use motiondeck_cache::fork::PerProcess;
use motiondeck_cache::{Cache, CacheBackend};
use motiondeck_shared::device::Device;
use motiondeck_shared::error::{Error, Flag, Limit, Message, Result};
use motiondeck_shared::message;
use rustix::process::{Resource, getrlimit};

use crate::host::{self, Watch};

/// The default budget is this share of the device, which leaves the rest to the trainer.
const DEFAULT_BUDGET_DIVISOR: u64 = 4;
/// How torchrun, Open MPI and Slurm say how many ranks a machine has. The first that is set counts.
const LOCAL_SIZE_VARIABLES: [&str; 3] =
    ["LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_NTASKS_PER_NODE"];

/// Who reads a cache's memory.
#[derive(Clone, Copy, PartialEq)]
pub enum Readers {
    /// Only the process that owns the cache.
    ThisProcess,
    /// Attached processes too.
    Attached,
}

/// Where a deck and its variants hold their clips.
pub(crate) struct Caches {
    /// The device that pins are on.
    pub device: Device,
    /// The limit of this process's first cache, if it has one.
    budget: Option<u64>,
    /// The server's cache, if the deck reads that in place.
    server: Option<Arc<dyn CacheBackend>>,
    own: PerProcess<OnceLock<Result<Watch>>>,
}

impl Caches {
    /// Caches of this process, one for each device. Pins use the first.
    pub fn new(own: Vec<Cache>) -> Self {
        Self::of(CacheBackend::device(&own[0]), own, None)
    }

    pub fn of(device: Device, own: Vec<Cache>, server: Option<Arc<dyn CacheBackend>>) -> Self {
        let budget = own.first().map(|cache| cache.accounts().budget_bytes);
        let caches = Self { device, budget, server, own: PerProcess::new() };
        caches.own.get().get_or_init(|| Ok(Watch::new(own)));
        caches
    }

    /// This process's own caches. A deck that reads its server's has none.
    pub fn own(&self) -> Result<&[Cache]> {
        let own = self.own.get().get_or_init(|| self.open_after_fork().map(Watch::new));
        own.as_ref().map(|Watch(caches)| &caches[..]).map_err(Error::clone)
    }

    /// The cache that pins use.
    pub fn backend(&self) -> Result<Arc<dyn CacheBackend>> {
        let own = self.own()?;
        Ok(self.server.clone().unwrap_or_else(|| Arc::new(own[0].clone())))
    }

    pub fn trim(&self) -> Result<()> {
        self.own()?.iter().try_for_each(CacheBackend::trim)?;
        self.server.iter().try_for_each(|server| server.trim())
    }

    fn open_after_fork(&self) -> Result<Vec<Cache>> {
        match self.device {
            Device::Cpu => self.budget.into_iter().map(Cache::on_cpu).collect(),
            device => Err(Error::Released(message!(
                "this deck is on {device} in the process that this one was forked from, and CUDA \
                 does not survive a fork; start processes with `spawn` and open a deck in each, or \
                 use {}",
                Flag::Device.text("cpu")
            ))),
        }
    }
}

/// Opens a cache. If `auto` falls back to the CPU, also returns a line that says why.
pub fn open_cache(device: Device, budget: Option<u64>) -> Result<(Cache, Option<Message>)> {
    open_for(Readers::ThisProcess, device, budget)
}

/// Opens a cache on each device, with that budget each. Also returns warnings.
pub fn open_caches(
    readers: Readers,
    devices: &[Device],
    budget: Option<u64>,
) -> Result<(Vec<Cache>, Vec<Message>)> {
    let is_repeat = |at| devices[..at].contains(&devices[at]);
    if devices.len() > 1 && devices.contains(&Device::Auto) || (0..devices.len()).any(is_repeat) {
        let rule = "names each device once, and `auto` only alone, as in cuda:0,cuda:1,cpu";
        return Err(Error::device(message!("{} {rule}", Flag::Device)));
    }
    let opened = devices.iter().map(|&device| open_for(readers, device, budget));
    let (caches, warnings): (_, Vec<_>) = opened.collect::<Result<_>>()?;
    Ok((caches, warnings.into_iter().flatten().collect()))
}

fn open_for(
    readers: Readers,
    device: Device,
    budget: Option<u64>,
) -> Result<(Cache, Option<Message>)> {
    let (on_gpu, fallback) = choose(device, |gpu| {
        let memory = gpu.total_memory()?;
        let budget = within(memory, budget.unwrap_or(memory / DEFAULT_BUDGET_DIVISOR), &gpu)?;
        let (is_shared, warning) = match (readers == Readers::Attached).then(|| gpu.check_sharing())
        {
            None => (false, None),
            Some(Ok(()) | Err(Error::Budget(_, Limit::Device))) => (true, None),
            Some(Err(why)) => (
                false,
                Some(message!("each attached process will keep a private copy, because {}", why)),
            ),
        };
        Ok((Cache::on_gpu(&gpu, budget, is_shared)?, warning))
    })?;
    if let Some(opened) = on_gpu {
        return Ok(opened);
    }
    let memory = host::memory_limit().or(budget).ok_or_else(unknown_memory)?;
    let budget = budget.unwrap_or_else(|| share_of_host(readers, memory, DEFAULT_BUDGET_DIVISOR));
    let open = if readers == Readers::Attached { Cache::shared_on_cpu } else { Cache::on_cpu };
    Ok((open(within(memory, budget, "this machine")?)?, fallback))
}

/// The budget that leaves a cache the whole device: all of a GPU's memory, or this rank's share of
/// the machine's. A cache takes memory only as it fills.
pub fn max_budget(device: Device) -> Result<u64> {
    let (on_gpu, _) = choose(device, |gpu| gpu.total_memory())?;
    let on_cpu = || host::memory_limit().map(|it| share_of_host(Readers::ThisProcess, it, 1));
    on_gpu.or_else(on_cpu).ok_or_else(unknown_memory)
}

fn unknown_memory() -> Error {
    Error::device("cannot tell this machine's memory; set a budget")
}

/// Ranks with a cache each divide the machine's share among them. A server's cache is for all.
fn share_of_host(readers: Readers, memory: u64, divisor: u64) -> u64 {
    let ranks = LOCAL_SIZE_VARIABLES.into_iter().find_map(number_in).unwrap_or(1).max(1);
    let share = if readers == Readers::Attached { memory } else { memory / u64::from(ranks) };
    (share / divisor).min(address_space_left().unwrap_or(u64::MAX) / DEFAULT_BUDGET_DIVISOR)
}

/// What `ulimit -v` leaves, if it is set. A cache reserves addresses for its whole budget at once.
fn address_space_left() -> Option<u64> {
    let limit = getrlimit(Resource::As).current?;
    Some(limit.saturating_sub(motiondeck_cache::host::own_status("VmSize:")? << 10))
}

/// The GPU that `LOCAL_RANK` stands for. It wraps, since a job may show each rank only its own GPU.
pub fn gpu_of_local_rank() -> Option<u32> {
    number_in("LOCAL_RANK")?.checked_rem(Gpu::uuids().ok()?.len() as u32)
}

/// The number in an environment variable. `None` also for -1, which
/// launchers set in a process that is no rank.
fn number_in(variable: &str) -> Option<u32> {
    std::env::var(variable).ok()?.parse().ok()
}

/// Prepares the GPU that `device` stands for. `None` means the CPU, which comes with a reason if it
/// is a fallback.
pub fn choose<T>(
    device: Device,
    prepare: impl FnOnce(Gpu) -> Result<T>,
) -> Result<(Option<T>, Option<Message>)> {
    let ordinal = match device {
        Device::Cpu => return Ok((None, None)),
        Device::Auto => gpu_of_local_rank().unwrap_or(0),
        Device::Cuda(ordinal) => ordinal,
    };
    match Gpu::open(ordinal).and_then(prepare) {
        Ok(prepared) => Ok((Some(prepared), None)),
        Err(why) if device == Device::Auto => {
            Ok((None, Some(message!("using the CPU, because {}", why))))
        }
        Err(why) => {
            let kind = if matches!(why, Error::Budget(..)) { Error::budget } else { Error::device };
            let cpu = Flag::Device.text("cpu");
            Err(kind(message!("cannot use cuda:{ordinal}: {}, or use {}", why, cpu)))
        }
    }
}

fn within(memory: u64, budget: u64, device: impl Display) -> Result<u64> {
    let [asked, total] = [budget, memory].map(ByteSize);
    let why = format!("the budget is {asked} and {device} has {total}; lower the budget");
    if budget <= memory { Ok(budget) } else { Err(Error::budget(why)) }
}

//! A deck's stats, with the memory of the host and the GPUs, and the warning when the host's is low.
//!
//! The kernel's figures come from [`motiondeck_cache::host`], since the cache checks them too.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, Weak};
use std::thread;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use motiondeck_cache::Cache;
use motiondeck_cache::cuda::Gpu;
use motiondeck_cache::fork::PerProcess;
use motiondeck_cache::host::{MemoryLimit, process_name, resident_bytes};
use motiondeck_cache::sync::lock;
use motiondeck_shared::device::Device;
use motiondeck_shared::report::{GpuStats, HolderStats, ProcessStats, Stats};
use nvml_wrapper::Nvml;
use nvml_wrapper::enums::device::UsedGpuMemory;

const LISTED_PROCESSES: usize = 5;
const LISTED_HOLDERS: usize = 3;
/// The kernel gives the machine's own PID namespace this fixed number.
const HOST_PID_NAMESPACE: &str = "pid:[4026531836]";

const LOW_PERCENT: u64 = 10;
/// Higher than [`LOW_PERCENT`], so that memory which hovers there gives only one warning.
const RECOVERED_PERCENT: u64 = 15;
/// The watching thread checks again before memory could become low at this rate.
const FASTEST_BYTES_PER_SECOND: f64 = 4e9;

/// The most host memory that this process could ever use. `None` if the system will not say.
pub fn memory_limit() -> Option<u64> {
    MemoryLimit::all().iter().map(|limit| limit.bytes).min()
}

/// The accounts and holders of some caches, and the memory around them.
pub fn stats(caches: &[Cache]) -> Stats {
    let mut stats = accounts(caches);
    stats.gpus = stats.caches.iter().filter_map(|cache| gpu_stats(&cache.device)).collect();
    stats.host.rss_bytes = resident_bytes(std::process::id()).unwrap_or(0);
    if let Some(limit) = MemoryLimit::tightest() {
        let processes = recent_processes(&limit);
        stats.host.warning = (margin(&limit) == 0).then(|| warning(&limit, &processes, &stats));
        stats.host.processes = processes;
        stats.host.limit_bytes = limit.bytes;
        stats.host.available_bytes = limit.available;
        stats.host.cgroup = limit.cgroup.map(|it| it.path.to_string_lossy().into_owned());
    }
    stats
}

fn accounts(caches: &[Cache]) -> Stats {
    let mut stats = Stats::default();
    for (cache, holders) in caches.iter().map(Cache::stats) {
        stats.caches.push(cache);
        stats.holders.extend(holders);
    }
    stats.holders.sort_by_key(|holder| Reverse(holder.bytes));
    stats
}

/// The largest processes, up to a second ago. A large machine has thousands to read, and a trainer
/// may ask for stats at every step.
fn recent_processes(limit: &MemoryLimit) -> Vec<ProcessStats> {
    type Listed = (Instant, Vec<ProcessStats>);
    static LAST: PerProcess<Mutex<Option<Listed>>> = PerProcess::new();
    let mut last = lock(LAST.get());
    last.take_if(|(when, _)| when.elapsed() > Duration::from_secs(1));
    let list = || (Instant::now(), limit.largest_processes(LISTED_PROCESSES));
    last.get_or_insert_with(list).1.clone()
}

/// A whole GPU as NVML sees it. `None` for the CPU, or if NVML is not installed.
fn gpu_stats(device: &str) -> Option<GpuStats> {
    static NVML: PerProcess<OnceLock<Option<Nvml>>> = PerProcess::new();
    let Ok(Device::Cuda(ordinal)) = device.parse() else { return None };
    let nvml = NVML.get().get_or_init(|| Nvml::init().ok()).as_ref()?;
    // NVML numbers GPUs in an order of its own, and ignores CUDA_VISIBLE_DEVICES.
    let uuid = Gpu::uuids().ok()?.get(ordinal as usize)?.to_string();
    let find = |uuid: String| nvml.device_by_uuid(uuid.as_str()).ok().map(|gpu| (uuid, gpu));
    let (uuid, gpu) = [uuid.clone(), uuid.replacen("GPU", "MIG", 1)].into_iter().find_map(find)?;
    let memory = gpu.memory_info().ok()?;

    // Isaac Sim is on both lists, with the same bytes. Version 3 of these calls is unsafe: drivers
    // 535.43 to 535.86 write larger entries than all others do, past the end of the buffer.
    let lists = [gpu.running_compute_processes_v2(), gpu.running_graphics_processes_v2()];
    let users = lists.into_iter().flatten().flatten().filter_map(|it| match it.used_gpu_memory {
        UsedGpuMemory::Used(bytes) => Some((it.pid, bytes)),
        UsedGpuMemory::Unavailable => None,
    });
    let mut users = Vec::from_iter(BTreeMap::from_iter(users));
    users.sort_by_key(|&(_, bytes)| Reverse(bytes));

    // NVML may give the host's process ids, which in a container are those of other processes.
    let namespace = std::fs::read_link("/proc/self/ns/pid");
    let shares_pids = namespace.is_ok_and(|it| it.as_os_str() == HOST_PID_NAMESPACE);
    let own = match users[..] {
        _ if shares_pids => users.iter().find(|&&(pid, _)| pid == std::process::id()).copied(),
        // This process has a context on the GPU, so it must be the only user.
        [only] => Some(only),
        _ => None,
    };
    let describe = |&(pid, bytes): &(u32, u64)| {
        ProcessStats::new(pid, if shares_pids { process_name(pid) } else { String::new() }, bytes)
    };

    let mut stats = GpuStats::default();
    stats.device = device.into();
    stats.uuid = uuid;
    stats.name = gpu.name().unwrap_or_default();
    stats.used_bytes = memory.used;
    stats.total_bytes = memory.used + memory.free;
    stats.other_process_bytes = own.map(|(_, bytes)| memory.used.saturating_sub(bytes));
    stats.utilization = gpu.utilization_rates().ok().map(|percent| f64::from(percent.gpu) / 100.0);
    stats.processes = users.iter().take(LISTED_PROCESSES).map(describe).collect();
    Some(stats)
}

/// While any of these exists, one thread of the process warns when host memory is low.
///
/// The warning names the holders in the watched caches. Dropping a watch takes no lock.
pub(crate) struct Watch(pub Arc<[Cache]>);

#[derive(Default)]
struct Watched {
    caches: Vec<Weak<[Cache]>>,
    has_thread: bool,
    /// Outlasts the thread, so that opening one deck after another repeats no warning.
    has_warned: bool,
}

impl Watch {
    /// Watches some caches, which no other watch may have.
    pub fn new(caches: Vec<Cache>) -> Self {
        let caches = Arc::from(caches);
        let mut watched = watched();
        watched.caches.push(Arc::downgrade(&caches));
        // A deck works without the thread, so a failure to start it is no error.
        let start = || thread::Builder::new().name("deck-watch".into()).spawn(watch_memory);
        watched.has_thread = watched.has_thread || start().is_ok();
        Self(caches)
    }
}

/// Locks the list of watched caches, and forgets those whose watch has been dropped.
fn watched() -> MutexGuard<'static, Watched> {
    static WATCHED: PerProcess<Mutex<Watched>> = PerProcess::new();
    let mut watched = lock(WATCHED.get());
    watched.caches.retain(|caches| caches.strong_count() > 0);
    watched
}

fn watch_memory() {
    loop {
        // A process that is out of descriptors cannot read its limits for the moment.
        let limit = MemoryLimit::tightest();
        let mut watched = watched();
        if watched.caches.is_empty() {
            watched.has_thread = false;
            return;
        }
        let Some(limit) = limit else {
            drop(watched);
            thread::sleep(Duration::from_secs(1));
            continue;
        };
        let had_warned = watched.has_warned;
        let has_recovered = limit.available > limit.bytes / 100 * RECOVERED_PERCENT;
        let is_low = margin(&limit) == 0 || had_warned && !has_recovered;
        watched.has_warned = is_low;
        drop(watched);
        if is_low && !had_warned {
            warn(&limit);
        }
        let seconds = if is_low { 1.0 } else { margin(&limit) as f64 / FASTEST_BYTES_PER_SECOND };
        thread::sleep(Duration::from_secs_f64(seconds.clamp(0.05, 1.0)));
    }
}

/// Writes to stderr, and not to the log. Python's logging would wait for the interpreter, which may
/// be deep in the very call that takes the last of the memory.
fn warn(limit: &MemoryLimit) {
    let caches = Vec::from_iter(watched().caches.iter().filter_map(Weak::upgrade));
    let stats = accounts(&caches.concat());
    let text = warning(limit, &limit.largest_processes(LISTED_PROCESSES), &stats);
    // This bypasses `Stderr`'s lock, which a child that is forked meanwhile would inherit locked.
    let _ = rustix::io::write(std::io::stderr(), format!("warning: {text}\n").as_bytes());
}

/// How much more can be taken before memory is low.
fn margin(limit: &MemoryLimit) -> u64 {
    limit.available.saturating_sub(limit.bytes / 100 * LOW_PERCENT)
}

/// One line that says who has the memory.
fn warning(limit: &MemoryLimit, processes: &[ProcessStats], stats: &Stats) -> String {
    let throttles = limit.cgroup.as_ref().is_some_and(|cgroup| cgroup.throttles);
    let outcome = if throttles { "stalls its processes" } else { "kills a process" };
    let mut text =
        format!("host memory is low: {limit}, and the kernel {outcome} when that runs out.");
    if !processes.is_empty() {
        let largest = processes.iter().map(|ProcessStats { pid, name, bytes, .. }| {
            let whose = if *pid == std::process::id() { ", this one" } else { "" };
            format!("{name} (pid {pid}{whose}) {}", ByteSize(*bytes))
        });
        text += &format!(" The largest are {}.", Vec::from_iter(largest).join(", "));
    }
    text += &describe_cpu_caches(stats);
    // Names come from clients and other programs, and must not break the line or drive a terminal.
    text.replace(char::is_control, " ")
}

fn describe_cpu_caches(stats: &Stats) -> String {
    let on_cpu = || stats.caches.iter().filter(|cache| cache.device == "cpu");
    let allocated: u64 = on_cpu().map(|cache| cache.allocated_bytes).sum();
    if allocated == 0 {
        return " motiondeck keeps no clips in this process's host memory".into();
    }
    let held = ByteSize(on_cpu().map(|cache| cache.held_bytes).sum());
    let describe = |it: &HolderStats| format!("`{}` ({})", it.owner, ByteSize(it.bytes));
    let holders = stats.holders.iter().filter(|holder| holder.device == "cpu");
    let holders = Vec::from_iter(holders.take(LISTED_HOLDERS).map(describe));
    let advice = match holders[..] {
        [] => "nothing holds it, so a trim gives it back".into(),
        _ => format!("{held} is held, most of it by {}; release and trim", holders.join(", ")),
    };
    format!(" motiondeck's cache on the CPU takes {}: {advice}", ByteSize(allocated))
}

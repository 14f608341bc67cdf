//! Whole GPUs, as NVML sees them. The library is loaded at first use, and may be missing.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::OnceLock;

use motiondeck_cache::cuda::Gpu;
use motiondeck_cache::fork::PerProcess;
use motiondeck_shared::device::Device;
use motiondeck_shared::report::{CacheStats, GpuStats};
use nvml_wrapper::Nvml;
use nvml_wrapper::enums::device::UsedGpuMemory;

use super::processes::{self, MOST_LISTED};

/// The kernel gives the machine's own PID namespace this fixed number.
const HOST_PID_NAMESPACE: &str = "pid:[4026531836]";

/// Those that these caches are on.
pub fn of(caches: &[CacheStats]) -> Vec<GpuStats> {
    caches.iter().filter_map(|cache| measure(&cache.device)).collect()
}

fn measure(device: &str) -> Option<GpuStats> {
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

    let shares_pids = shares_pids_with_host();
    let own = match users[..] {
        _ if shares_pids => users.iter().find(|&&(pid, _)| pid == std::process::id()).copied(),
        // This process has a context there, so it is that one.
        [only] => Some(only),
        _ => None,
    };
    let listed = |&(pid, bytes): &(u32, u64)| {
        processes::entry(pid, if shares_pids { processes::name(pid) } else { String::new() }, bytes)
    };

    let mut stats = GpuStats::default();
    stats.device = device.into();
    stats.uuid = uuid;
    stats.name = gpu.name().unwrap_or_default();
    stats.used_bytes = memory.used;
    stats.total_bytes = memory.used + memory.free;
    stats.other_process_bytes = own.map(|(_, bytes)| memory.used.saturating_sub(bytes));
    stats.utilization = gpu.utilization_rates().ok().map(|percent| f64::from(percent.gpu) / 100.0);
    stats.processes = users.iter().take(MOST_LISTED).map(listed).collect();
    Some(stats)
}

/// NVML may give the host's process ids, which in a container are those of other processes or none.
fn shares_pids_with_host() -> bool {
    std::fs::read_link("/proc/self/ns/pid").is_ok_and(|it| it.as_os_str() == HOST_PID_NAMESPACE)
}

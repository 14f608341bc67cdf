//! A memory divided among those who have it, which is what answers "why is it full?".

use bytesize::ByteSize;
use console::{Color, style};
use motiondeck_shared::report::{CacheStats, GpuStats};

/// A GPU with less than this share free is full.
const NEARLY_NONE: f64 = 0.1;
const IDLE_UTILIZATION: f64 = 0.1;

pub struct Share {
    pub name: &'static str,
    pub bytes: u64,
    /// Each has a mark of its own, so that a bar reads without colour.
    pub mark: (char, Color),
    /// What frees it.
    pub remedy: &'static str,
}

impl Share {
    pub fn used(bytes: u64) -> Self {
        Self { name: "used", bytes, mark: ('#', Color::Blue), remedy: "" }
    }

    fn paint(&self, cells: usize) -> String {
        style(self.mark.0.to_string().repeat(cells)).fg(self.mark.1).to_string()
    }

    /// Its line of a legend.
    pub fn key(&self) -> String {
        format!("{} {:>10}  {}", self.paint(1), ByteSize(self.bytes).to_string(), self.name)
    }
}

/// What a cache has taken from its device.
pub fn of_cache(cache: &CacheStats) -> Vec<Share> {
    let held = Share {
        name: "held",
        bytes: cache.held_bytes,
        mark: ('#', Color::Green),
        remedy: "The holders below pin it; a sampler holds only the clips in use",
    };
    let cached = Share {
        name: "cached but not held",
        bytes: cache.resident_bytes.saturating_sub(cache.held_bytes),
        mark: ('=', Color::Cyan),
        remedy: "A trim gives it back, and a lower budget keeps it free",
    };
    let empty = Share {
        name: "empty pages in the cache's slabs",
        bytes: cache.allocated_bytes.saturating_sub(held.bytes + cached.bytes),
        mark: ('-', Color::Cyan),
        remedy: "New clips go there first, and a trim gives back each slab that holds nothing",
    };
    [held, cached].into_iter().chain((empty.bytes > 0).then_some(empty)).collect()
}

/// All that is taken of the GPU that a cache is on.
pub fn of_gpu(gpu: &GpuStats, cache: &CacheStats) -> Vec<Share> {
    let outside = gpu.used_bytes.saturating_sub(cache.allocated_bytes);
    let mut shares = of_cache(cache);
    let Some(others) = gpu.other_process_bytes.map(|others| others.min(outside)) else {
        shares.push(Share {
            name: "outside the cache, in any process",
            bytes: outside,
            mark: ('+', Color::Yellow),
            remedy: "`nvidia-smi` on the host names the processes",
        });
        return shares;
    };
    shares.push(Share {
        name: "the rest of the server's process",
        bytes: outside - others,
        mark: ('+', Color::Yellow),
        remedy: "That is its CUDA context and any simulator and tensors; \
                 `torch.cuda.empty_cache()` returns what torch has kept",
    });
    shares.push(Share {
        name: "other processes",
        bytes: others,
        mark: ('o', Color::Magenta),
        remedy: "Look among those listed for a run that has stopped or hung",
    });
    shares
}

/// Why a GPU is full, if it is.
pub fn verdict(gpu: &GpuStats, shares: &[Share]) -> Option<String> {
    let free = gpu.total_bytes.saturating_sub(gpu.used_bytes);
    let Share { name, bytes, remedy, .. } = shares.iter().max_by_key(|share| share.bytes)?;
    let is_idle = gpu.utilization.is_some_and(|busy| busy < IDLE_UTILIZATION);
    let state = if is_idle { "Full but idle" } else { "Full" };
    ((free as f64) < NEARLY_NONE * gpu.total_bytes as f64)
        .then(|| format!("{state}. The largest part, {}, is {name}. {remedy}.", ByteSize(*bytes)))
}

pub fn bar(shares: &[Share], total: u64, cells: usize) -> String {
    let mut bar = String::new();
    let mut bytes = 0.0;
    let mut filled = 0;
    for share in shares {
        bytes += share.bytes as f64;
        let end = ((bytes / total as f64 * cells as f64).round() as usize).min(cells);
        bar += &share.paint(end - filled);
        filled = end;
    }
    format!("[{bar}{}]", ".".repeat(cells - filled))
}

//! A server's stats as lines of text.

use std::time::Duration;

use bytesize::ByteSize;
use console::{Style, StyledObject, style};

use crate::cli::printable;
use crate::{CacheStats, GpuStats, HolderStats, HostStats, ProcessStats, Stats};

const BAR_CELLS: usize = 30;
/// The width of the labels that begin a section's lines.
const GUTTER: usize = 10;
const NO_BREAK_SPACE: &str = "\u{a0}";
/// A GPU with less than this share free is full.
const FULL_BELOW: f64 = 0.1;
const IDLE_UTILIZATION: f64 = 0.1;

pub struct Screen<'a> {
    pub stats: &'a Stats,
    /// The stats before these, and how long before.
    pub earlier: Option<(Stats, Duration)>,
    pub columns: usize,
}

impl Screen<'_> {
    /// Each device gets a section, or one line if the sections are too tall for the screen.
    pub fn lines(&self, title: &str, rows: usize) -> Vec<String> {
        let Stats { caches, host, holders, .. } = self.stats;
        let mut lines = self.wrap("", title, Style::new());
        if let Some(warning) = &host.warning {
            lines.extend(self.wrap("", &format!("warning: {warning}"), Style::new().red()));
        }
        let sections = Vec::from_iter(caches.iter().flat_map(|cache| self.device_section(cache)));
        let host = self.host_section(host);
        let fits = lines.len() + sections.len() + host.len() + 4 <= rows;
        lines.extend(if fits { sections } else { self.device_table() });
        lines.extend(host);
        lines.extend(holder_table(holders, rows.saturating_sub(lines.len())));
        lines
    }

    fn gpu_of(&self, cache: &CacheStats) -> Option<&GpuStats> {
        self.stats.gpus.iter().find(|gpu| gpu.device == cache.device)
    }

    fn device_section(&self, cache: &CacheStats) -> Vec<String> {
        let gpu = self.gpu_of(cache);
        let about = match gpu {
            Some(gpu) => format!("  {}, utilisation {}", gpu.name, percent(gpu.utilization)),
            None if cache.device == "cpu" => String::new(),
            None => "  (with no NVML, the rest of this GPU is unknown)".into(),
        };
        let mut lines = heading(&cache.device, &about);
        lines.push(gauge("budget", &segments(cache, None), cache.budget_bytes));
        let segments = segments(cache, gpu);
        lines.extend(gpu.map(|gpu| gauge("GPU", &segments, gpu.total_bytes)));
        for Segment { name, bytes, mark, .. } in segments {
            lines.push(format!("{:GUTTER$} {mark} {:>10}  {name}", "", size(bytes)));
        }
        if let Some(gpu) = gpu {
            lines.extend(self.processes(&gpu.processes));
            lines.extend(self.why_full("why", cache));
        }
        let CacheStats { held_clips, resident_clips, evictions, stalls, stall_seconds, .. } = cache;
        let clips = format!(
            "{held_clips} held of {resident_clips}; hit rate {}, {evictions} evictions, {stalls} \
             stalls ({stall_seconds:.1} s)",
            hit_rate(cache.hits, cache.misses)
        );
        lines.extend(self.wrap("clips", &clips, Style::new()));
        lines.extend(self.wrap("now", &self.rates(cache).unwrap_or_default(), Style::new()));
        lines
    }

    /// The rates since the earlier stats. `None` if the server has restarted meanwhile.
    fn rates(&self, cache: &CacheStats) -> Option<String> {
        let (earlier, ago) = self.earlier.as_ref()?;
        let before = earlier.caches.iter().find(|it| it.device == cache.device)?;
        let misses = cache.misses.checked_sub(before.misses)?;
        Some(format!(
            "hit rate {}, {:.0} loads a second, stalled {:.2} s a second",
            hit_rate(cache.hits.checked_sub(before.hits)?, misses),
            misses as f64 / ago.as_secs_f64(),
            (cache.stall_seconds - before.stall_seconds).max(0.0) / ago.as_secs_f64()
        ))
    }

    fn device_table(&self) -> Vec<String> {
        let row = |[device, budget, held, cached, others, free, busy, hits, stalls]: [&str; 9]| {
            format!("{device:<8}{budget:>10}{held:>11}{cached:>11}{others:>11}{free:>11}")
                + &format!("{busy:>5}{hits:>5}{stalls:>7}")
        };
        let heads =
            ["device", "budget", "held", "cached", "others", "free", "busy", "hits", "stalls"];
        let mut lines = heading(&row(heads), "");
        for cache in &self.stats.caches {
            let gpu = self.gpu_of(cache);
            lines.push(row([
                &printable(&cache.device),
                &size(cache.budget_bytes),
                &size(cache.held_bytes),
                &size(cache.resident_bytes.saturating_sub(cache.held_bytes)),
                &gpu.and_then(|gpu| gpu.other_process_bytes).map_or("-".into(), size),
                &gpu.map(free_bytes).map_or("-".into(), size),
                &percent(gpu.and_then(|gpu| gpu.utilization)),
                &hit_rate(cache.hits, cache.misses),
                &cache.stalls.to_string(),
            ]));
        }
        let mut reasons = self.stats.caches.iter().map(|cache| self.why_full(&cache.device, cache));
        lines.extend(reasons.find(|reason| !reason.is_empty()).unwrap_or_default());
        lines
    }

    /// Says why a cache's GPU is full, if it is.
    fn why_full(&self, label: &str, cache: &CacheStats) -> Vec<String> {
        let is_full =
            |gpu: &&GpuStats| (free_bytes(gpu) as f64) < FULL_BELOW * gpu.total_bytes as f64;
        let Some(gpu) = self.gpu_of(cache).filter(is_full) else { return Vec::new() };
        let largest = segments(cache, Some(gpu)).into_iter().max_by_key(|segment| segment.bytes);
        let Segment { name, bytes, remedy, .. } = largest.expect("a cache has segments");
        let is_idle = gpu.utilization.is_some_and(|busy| busy < IDLE_UTILIZATION);
        let state = if is_idle { "Full but idle" } else { "Full" };
        let text = format!("{state}. The largest part, {}, is {name}. {remedy}.", ByteSize(bytes));
        self.wrap(label, &text, Style::new().yellow())
    }

    fn host_section(&self, host: &HostStats) -> Vec<String> {
        let limit = host.cgroup.as_ref().map(|path| format!(", under the limit of cgroup {path}"));
        let about = format!("  the server has {}", ByteSize(host.rss_bytes));
        let bytes = host.limit_bytes.saturating_sub(host.available_bytes);
        let used = Segment { name: "used", bytes, mark: style('#').blue(), remedy: "" };
        let mut lines = heading("host", &(about + &limit.unwrap_or_default()));
        lines.push(gauge("memory", &[used], host.limit_bytes));
        lines.extend(self.processes(&host.processes));
        lines
    }

    fn processes(&self, processes: &[ProcessStats]) -> Vec<String> {
        let entries = processes.iter().map(|ProcessStats { pid, name, bytes, .. }| {
            let name = if name.is_empty() { "pid" } else { name };
            format!("{name} {pid} ({})", ByteSize(*bytes)).replace(' ', NO_BREAK_SPACE)
        });
        self.wrap("largest", &Vec::from_iter(entries).join(", "), Style::new())
    }

    /// Wraps text to the screen's width, beside a label unless that is empty.
    fn wrap(&self, label: &str, text: &str, look: Style) -> Vec<String> {
        let mut gutter = if label.is_empty() { String::new() } else { gutter(label) };
        let width = self.columns.saturating_sub(gutter.len());
        let mut lines = Vec::<String>::new();
        for word in printable(text).split(' ').filter(|word| !word.is_empty()) {
            match lines.last_mut() {
                Some(line) if line.chars().count() + word.chars().count() < width => {
                    *line += &format!(" {word}");
                }
                _ => lines.push(word.into()),
            }
        }
        for line in &mut lines {
            *line = format!("{gutter}{}", look.apply_to(line.replace(NO_BREAK_SPACE, " ")));
            gutter = " ".repeat(gutter.len());
        }
        lines
    }
}

/// One use of a device's memory, and its part of a gauge.
struct Segment {
    name: &'static str,
    bytes: u64,
    /// Each segment has its own character, so that a gauge reads without colour.
    mark: StyledObject<char>,
    /// What frees this memory.
    remedy: &'static str,
}

/// Divides up what a cache has taken from its device, and with `gpu`, all else that is taken of it.
fn segments(cache: &CacheStats, gpu: Option<&GpuStats>) -> Vec<Segment> {
    let mut segments = Vec::new();
    let mut add = |name, bytes, mark, remedy| segments.push(Segment { name, bytes, mark, remedy });
    let remedy = "The holders below pin it; a sampler holds only the clips in use";
    add("held", cache.held_bytes, style('#').green(), remedy);
    let cached = cache.resident_bytes.saturating_sub(cache.held_bytes);
    let remedy = "A trim gives it back, and a lower budget keeps it free";
    add("cached but not held", cached, style('=').cyan(), remedy);
    if let empty @ 1.. = cache.allocated_bytes.saturating_sub(cache.held_bytes + cached) {
        let remedy = "New clips go there first, and a trim gives back each slab that holds nothing";
        add("empty pages in the cache's slabs", empty, style('-').cyan(), remedy);
    }
    let Some(gpu) = gpu else { return segments };
    let outside = gpu.used_bytes.saturating_sub(cache.allocated_bytes);
    if let Some(others) = gpu.other_process_bytes.map(|others| others.min(outside)) {
        let remedy = "That is its CUDA context and any simulator and tensors; \
                      `torch.cuda.empty_cache()` returns what torch has kept";
        add("the rest of the server's process", outside - others, style('+').yellow(), remedy);
        let remedy = "Look among those listed for a run that has stopped or hung";
        add("other processes", others, style('o').magenta(), remedy);
    } else {
        let remedy = "`nvidia-smi` on the host names the processes";
        add("outside the cache, in any process", outside, style('+').yellow(), remedy);
    }
    segments
}

fn gauge(label: &str, segments: &[Segment], total: u64) -> String {
    let mut bar = String::new();
    let mut used = 0;
    let mut filled = 0;
    for segment in segments {
        used += segment.bytes;
        let end = ((used as f64 / total as f64 * BAR_CELLS as f64).round() as usize).min(BAR_CELLS);
        bar += &segment.mark.to_string().repeat(end - filled);
        filled = end;
    }
    let rest = ".".repeat(BAR_CELLS - filled);
    let [used, total, free] = [used, total, total.saturating_sub(used)].map(ByteSize);
    format!("{}[{bar}{rest}] {used} of {total}, {free} free", gutter(label))
}

/// The largest holders, in at most `rows` lines.
fn holder_table(holders: &[HolderStats], rows: usize) -> Vec<String> {
    if holders.is_empty() {
        return vec![String::new(), "Nothing is held.".into()];
    }
    let mut lines = heading("device        held   clips      age  holder", "");
    let room = rows.saturating_sub(lines.len());
    let shown = if holders.len() <= room { holders.len() } else { room.saturating_sub(1) };
    for HolderStats { owner, device, clips, bytes, age_s, .. } in &holders[..shown] {
        let size = size(*bytes);
        let age = match *age_s {
            ..120.0 => format!("{age_s:.0} s"),
            ..7200.0 => format!("{:.0} min", age_s / 60.0),
            _ => format!("{:.1} h", age_s / 3600.0),
        };
        lines.push(printable(&format!("{device:<8}{size:>10}{clips:>8}{age:>9}  {owner}")));
    }
    if shown < holders.len() {
        lines.push(format!("and {} more", holders.len() - shown));
    }
    lines
}

/// A blank line, and a line that starts in bold.
fn heading(bold: &str, rest: &str) -> Vec<String> {
    vec![String::new(), format!("{}{}", style(printable(bold)).bold(), printable(rest))]
}

fn gutter(label: &str) -> String {
    format!("{:GUTTER$}", format!("  {}", printable(label)))
}

fn size(bytes: u64) -> String {
    ByteSize(bytes).to_string()
}

fn free_bytes(gpu: &GpuStats) -> u64 {
    gpu.total_bytes.saturating_sub(gpu.used_bytes)
}

fn hit_rate(hits: u64, misses: u64) -> String {
    let all = hits as f64 + misses as f64;
    percent((all > 0.0).then(|| hits as f64 / all))
}

fn percent(share: Option<f64>) -> String {
    share.map_or("-".into(), |share| format!("{:.0}%", 100.0 * share))
}

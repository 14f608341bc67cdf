//! One moment's stats as text.

use std::fmt::{self, Display, Formatter, Write};
use std::time::Duration;

use bytesize::ByteSize;
use console::{Style, style};
use motiondeck_shared::report::{
    CacheStats, GpuStats, HolderStats, HostStats, ProcessStats, Stats,
};
use serde::{Serialize, Serializer};

use super::shares::{self, Share, bar};
use super::words::{age, hit_rate, percent, unbroken, wrapped};
use crate::cli::printable;

const BAR_CELLS: usize = 30;
/// The width of the names that begin a section's lines.
const GUTTER: usize = 10;

pub struct Screen<'a> {
    pub title: String,
    pub stats: &'a Stats,
    /// The stats before these, and how long before.
    pub earlier: Option<&'a (Stats, Duration)>,
    pub columns: usize,
    pub rows: usize,
}

impl Serialize for Screen<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.stats.serialize(serializer)
    }
}

impl Display for Screen<'_> {
    /// With a line for each device instead of a section, if the sections are too tall.
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let mut text = self.above_holders(false)?;
        if text.lines().count() + 4 > self.rows {
            text = self.above_holders(true)?;
        }
        out.write_str(&text)?;
        write_holders(&self.stats.holders, self.rows.saturating_sub(text.lines().count()), out)
    }
}

impl Screen<'_> {
    fn above_holders(&self, is_brief: bool) -> Result<String, fmt::Error> {
        let Stats { caches, host, .. } = self.stats;
        let mut out = String::new();
        self.write_wrapped(None, &self.title, Style::new(), &mut out)?;
        if let Some(warning) = &host.warning {
            self.write_wrapped(None, &format!("warning: {warning}"), Style::new().red(), &mut out)?;
        }
        if is_brief {
            self.write_device_table(&mut out)?
        } else {
            caches.iter().try_for_each(|cache| self.write_device(cache, &mut out))?
        }
        self.write_host(host, &mut out)?;
        Ok(out)
    }

    fn gpu_of(&self, cache: &CacheStats) -> Option<&GpuStats> {
        self.stats.gpus.iter().find(|gpu| gpu.device == cache.device)
    }

    fn write_device(&self, cache: &CacheStats, out: &mut String) -> fmt::Result {
        let about = match self.gpu_of(cache) {
            Some(gpu) => format!("  {}, utilisation {}", gpu.name, percent(gpu.utilization)),
            None if cache.device == "cpu" => String::new(),
            None => "  (with no NVML, the rest of this GPU is unknown)".into(),
        };
        writeln!(out, "\n{}{}", style(printable(&cache.device)).bold(), printable(&about))?;
        let mut shares = shares::of_cache(cache);
        write_gauge("budget", &shares, cache.budget_bytes, out)?;
        if let Some(gpu) = self.gpu_of(cache) {
            shares = shares::of_gpu(gpu, cache);
            write_gauge("GPU", &shares, gpu.total_bytes, out)?;
        }
        shares.iter().try_for_each(|share| writeln!(out, "{:GUTTER$} {}", "", share.key()))?;
        if let Some(gpu) = self.gpu_of(cache) {
            self.write_processes(&gpu.processes, out)?;
            if let Some(verdict) = shares::verdict(gpu, &shares) {
                self.write_wrapped(Some("why"), &verdict, Style::new().yellow(), out)?;
            }
        }

        let CacheStats { held_clips, resident_clips, evictions, stalls, stall_seconds, .. } = cache;
        let loads = format!(
            "{held_clips} held of {resident_clips}; hit rate {}, {evictions} evictions, {stalls} \
             stalls ({stall_seconds:.1} s)",
            hit_rate(cache.hits, cache.misses)
        );
        self.write_wrapped(Some("clips"), &loads, Style::new(), out)?;
        let lately = self.lately(cache);
        lately.map_or(Ok(()), |it| self.write_wrapped(Some("now"), &it, Style::new(), out))
    }

    fn lately(&self, cache: &CacheStats) -> Option<String> {
        let (earlier, ago) = self.earlier?;
        let before = earlier.caches.iter().find(|it| it.device == cache.device)?;
        // Counts fall if the server has restarted.
        let hits = cache.hits.checked_sub(before.hits)?;
        let misses = cache.misses.checked_sub(before.misses)?;
        let stalled = (cache.stall_seconds - before.stall_seconds).max(0.0);
        Some(format!(
            "hit rate {}, {:.0} loads a second, stalled {:.2} s a second",
            hit_rate(hits, misses),
            misses as f64 / ago.as_secs_f64(),
            stalled / ago.as_secs_f64()
        ))
    }

    fn write_device_table(&self, out: &mut String) -> fmt::Result {
        let row = |[device, budget, held, cached, others, free, busy, hits, stalls]: [&str; 9]| {
            format!("{device:<8}{budget:>10}{held:>11}{cached:>11}{others:>11}{free:>11}")
                + &format!("{busy:>5}{hits:>5}{stalls:>7}")
        };
        let heads =
            ["device", "budget", "held", "cached", "others", "free", "busy", "hits", "stalls"];
        writeln!(out, "\n{}", style(row(heads)).bold())?;
        for cache in &self.stats.caches {
            let gpu = self.gpu_of(cache);
            let sizes = [
                Some(cache.budget_bytes),
                Some(cache.held_bytes),
                Some(cache.resident_bytes.saturating_sub(cache.held_bytes)),
                gpu.and_then(|gpu| gpu.other_process_bytes),
                gpu.map(|gpu| gpu.total_bytes.saturating_sub(gpu.used_bytes)),
            ];
            let [budget, held, cached, others, free] =
                &sizes.map(|bytes| bytes.map_or("-".into(), |it| ByteSize(it).to_string()));
            let device = &printable(&cache.device);
            let busy = &percent(gpu.and_then(|it| it.utilization));
            let hits = &hit_rate(cache.hits, cache.misses);
            let stalls = &cache.stalls.to_string();
            writeln!(
                out,
                "{}",
                row([device, budget, held, cached, others, free, busy, hits, stalls])
            )?;
        }
        let why = self.stats.caches.iter().find_map(|cache| {
            let gpu = self.gpu_of(cache)?;
            Some((printable(&cache.device), shares::verdict(gpu, &shares::of_gpu(gpu, cache))?))
        });
        why.map_or(Ok(()), |(device, why)| {
            self.write_wrapped(Some(&device), &why, Style::new().yellow(), out)
        })
    }

    fn write_host(&self, host: &HostStats, out: &mut String) -> fmt::Result {
        let limit = host.cgroup.as_ref().map(|path| format!(", under the limit of cgroup {path}"));
        let about =
            format!("the server has {}{}", ByteSize(host.rss_bytes), limit.unwrap_or_default());
        writeln!(out, "\n{}  {}", style("host").bold(), printable(&about))?;
        let used = Share::used(host.limit_bytes.saturating_sub(host.available_bytes));
        write_gauge("memory", &[used], host.limit_bytes, out)?;
        self.write_processes(&host.processes, out)
    }

    fn write_processes(&self, processes: &[ProcessStats], out: &mut String) -> fmt::Result {
        let entry = |ProcessStats { pid, name, bytes, .. }: &ProcessStats| {
            let name = if name.is_empty() { "pid" } else { name };
            unbroken(&format!("{name} {pid} ({})", ByteSize(*bytes)))
        };
        let entries = Vec::from_iter(processes.iter().map(entry)).join(", ");
        self.write_wrapped(Some("largest"), &entries, Style::new(), out)
    }

    fn write_wrapped(
        &self,
        name: Option<&str>,
        text: &str,
        look: Style,
        out: &mut String,
    ) -> fmt::Result {
        let mut gutter = name.map_or(String::new(), gutter);
        for line in wrapped(text, self.columns.saturating_sub(gutter.len())) {
            writeln!(out, "{gutter}{}", look.apply_to(line))?;
            gutter = " ".repeat(gutter.len());
        }
        Ok(())
    }
}

fn gutter(name: &str) -> String {
    format!("{:GUTTER$}", format!("  {name}"))
}

fn write_gauge(name: &str, shares: &[Share], total: u64, out: &mut String) -> fmt::Result {
    let used: u64 = shares.iter().map(|share| share.bytes).sum();
    let name = gutter(name);
    let bar = bar(shares, total, BAR_CELLS);
    let [used, total, free] = [used, total, total.saturating_sub(used)].map(ByteSize);
    writeln!(out, "{name}{bar} {used} of {total}, {free} free")
}

/// In at most so many rows.
fn write_holders(holders: &[HolderStats], rows: usize, out: &mut Formatter) -> fmt::Result {
    if holders.is_empty() {
        return writeln!(out, "\nNothing is held.");
    }
    writeln!(out, "\n{}", style("device        held   clips      age  holder").bold())?;
    let room = rows.saturating_sub(2);
    let shown = if holders.len() <= room { holders.len() } else { room.saturating_sub(1) };
    for HolderStats { owner, device, clips, bytes, age_s, .. } in &holders[..shown] {
        let size = ByteSize(*bytes).to_string();
        let age = age(*age_s);
        writeln!(
            out,
            "{}",
            printable(&format!("{device:<8}{size:>10}{clips:>8}{age:>9}  {owner}"))
        )?;
    }
    match holders.len() - shown {
        0 => Ok(()),
        more => writeln!(out, "and {more} more"),
    }
}

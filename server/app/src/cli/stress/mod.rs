//! `motiondeck stress`: the cache's promises under load, on this machine and these clips.
//!
//! Each of the `scenarios` runs in a `process` of its own, so that it starts with a clean heap and a
//! crash is a finding. It may serve `clients` in further processes. Each process reads through a
//! `fixture`, which checks every pose, and sends its events to its parent.

mod clients;
mod config;
mod fixture;
mod process;
mod scenarios;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::mpsc::RecvTimeoutError;
use std::time::Instant;

use bytesize::ByteSize;
use clap::{ValueEnum, value_parser};
use motiondeck_shared::error::Result;
use serde::{Deserialize, Serialize};

use self::clients::Role;
use self::config::Config;
use self::process::{Event, HANG_TIMEOUT, Process};
use self::scenarios::Scenario;
use super::sources::Sources;
use super::{log, parse_size, print_report};
use crate::{Device, Error};

/// The figures that every scenario has, which are the columns of the report's table.
const COUNTS: [&str; 6] = ["reads", "wrong_poses", "evictions", "peak_bytes", "refusals", "kills"];

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    sources: Sources,
    /// Where the cache lives: auto, cpu or cuda:N
    #[arg(long, default_value = "auto")]
    device: Device,
    /// The cache's hard limit [default: 32MiB, or 32 times the largest clip if that is more]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    budget: Option<u64>,
    /// The scenarios to run, with commas between them [default: all]
    #[arg(long = "scenario", value_name = "NAME", value_delimiter = ',')]
    scenarios: Vec<Scenario>,
    /// `churn` goes on until it has checked this many poses, and seen an eviction for every 100
    #[arg(long, value_name = "N", default_value_t = 300_000)]
    reads: u64,
    /// How often `reloads` reloads. It measures from cycle 50
    #[arg(long, value_name = "N", default_value_t = 200, value_parser = value_parser!(u32).range(51..))]
    cycles: u32,
    /// Decides the clips, the times and the kills. The order of processes' turns still varies
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
}

/// What a child process is started to do.
#[derive(Serialize, Deserialize)]
enum Task {
    Scenario(Scenario, Config),
    Client(Role, Config),
}

#[derive(Serialize)]
struct Report {
    ok: bool,
    device: String,
    budget_bytes: u64,
    seed: u64,
    #[serde(flatten)]
    total: Figures,
    scenarios: Vec<Outcome>,
}

#[derive(Serialize)]
struct Outcome {
    name: Scenario,
    /// The first thing that went wrong, which ended the scenario.
    broken: Option<String>,
    #[serde(flatten)]
    counts: Figures,
    seconds: f64,
    figures: Figures,
}

type Figures = BTreeMap<String, u64>;

/// A size, whose name ends in `_bytes`, keeps its largest value. The other figures add up.
fn record(figures: &mut Figures, name: &str, value: u64) {
    let known = figures.entry(name.into()).or_default();
    *known = if name.ends_with("_bytes") { value.max(*known) } else { value + *known };
}

/// Returns whether every promise was kept.
pub fn run(arguments: Arguments, json: bool) -> Result<bool> {
    if let Some(task) = process::own_task()? {
        let outcome = match task {
            Task::Scenario(it, config) => it.run(config, arguments).map_err(|why| why.to_string()),
            Task::Client(it, config) => {
                it.run(config).map_err(|why| format!("a {it} failed: {why}"))
            }
        };
        Event::End(outcome.err()).send();
        return Ok(true);
    }
    let folder = tempfile::tempdir().map_err(|error| {
        Error::io(format!("cannot make a temporary folder: {error}; check TMPDIR"))
    })?;
    let chosen = arguments.scenarios.clone();
    let chosen = if chosen.is_empty() { Scenario::value_variants() } else { &chosen };
    let config = Config::choose(arguments, folder.path().join("socket"))?;
    let scenarios = chosen.iter().map(|&it| supervise(it, &config)).collect::<Result<Vec<_>>>()?;

    let mut total = Figures::new();
    for (name, &value) in scenarios.iter().flat_map(|outcome| &outcome.counts) {
        record(&mut total, name, value);
    }
    let ok = scenarios.iter().all(|outcome| outcome.broken.is_none());
    let Config { device, budget: budget_bytes, seed, .. } = config;
    print_report(&Report { ok, device, budget_bytes, seed, total, scenarios }, json)?;
    Ok(ok)
}

/// Runs a scenario to its end, or to the first promise that it breaks.
fn supervise(name: Scenario, config: &Config) -> Result<Outcome> {
    log("running", name);
    let began = Instant::now();
    let mut process = Process::start(&Task::Scenario(name, config.clone()))?;
    let mut figures = Figures::new();
    let mut last_read = began;
    let broken = loop {
        match process.events.recv_timeout(HANG_TIMEOUT.saturating_sub(last_read.elapsed())) {
            Ok(Event::Figure(figure, value)) => {
                record(&mut figures, &figure, value);
                if figure == "reads" {
                    last_read = Instant::now();
                }
            }
            Ok(Event::Ready) => {}
            Ok(Event::End(broken)) => break broken,
            Err(RecvTimeoutError::Timeout) => {
                break Some(format!("it hung: nothing was read for {HANG_TIMEOUT:?}"));
            }
            Err(_) => break Some(format!("its process died ({})", process.end())),
        }
    };
    let counts = COUNTS.map(|count| (count.into(), figures.remove(count).unwrap_or(0))).into();
    Ok(Outcome { name, broken, counts, seconds: began.elapsed().as_secs_f64(), figures })
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let label = |name: &str| name.trim_end_matches("_bytes").replace('_', " ");
        let value = |name: &str, of: &Figures| match name.ends_with("_bytes") {
            true => ByteSize(of[name]).to_string(),
            false => of[name].to_string(),
        };
        let row = |of| COUNTS.map(|name| format!("{:>12}", value(name, of))).concat();

        let Self { device, seed, .. } = self;
        writeln!(out, "A budget of {} on {device}, seed {seed}\n", ByteSize(self.budget_bytes))?;
        writeln!(out, "{:18}{}", "", COUNTS.map(|name| format!("{:>12}", label(name))).concat())?;
        for Outcome { name, broken, counts, .. } in &self.scenarios {
            let verdict = if broken.is_some() { "FAILED" } else { "ok" };
            writeln!(out, "{verdict:<7}{name:<11}{}", row(counts))?;
        }
        writeln!(out, "{:<7}{:<11}{}\n", "", "all", row(&self.total))?;

        for Outcome { name, broken, figures, .. } in &self.scenarios {
            if !figures.is_empty() {
                let each = figures.keys().map(|it| format!("{} {}", label(it), value(it, figures)));
                writeln!(out, "{name}: {}", Vec::from_iter(each).join(", "))?;
            }
            broken.iter().try_for_each(|why| writeln!(out, "{name} FAILED: {why}"))?;
        }
        let advice = "Report this output, with the command that made it.";
        writeln!(out, "\n{}", if self.ok { "Every promise was kept." } else { advice })
    }
}

//! `motiondeck stress`: the cache's promises under load, on this machine and these clips.
//!
//! Each of the `scenarios` runs in a `process` of its own, so that it starts with a clean heap and a
//! crash is a finding. A scenario builds a `fixture`, which may serve `clients` in further processes.
//! A `verifier` checks every pose that is read, and each process sends its events to its parent.

mod clients;
mod fixture;
mod process;
mod scenarios;
mod verifier;

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::process::ExitCode;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Instant;

use bytesize::ByteSize;
use clap::ValueEnum;
use motiondeck_shared::device::Device;
use motiondeck_shared::error::{Error, Result};
use serde::{Deserialize, Serialize};

use self::clients::Role;
use self::fixture::{Config, Endpoint};
use self::process::{Counts, Event, HANG_TIMEOUT, Process};
use self::scenarios::{Length, Scenario};
use super::sources::Sources;
use super::{log, parse_size, print_report};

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
    #[command(flatten)]
    length: Length,
    /// Decides the clips, the times and the kills. The order of processes' turns still varies
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

/// What a child process is started to do.
#[derive(Serialize, Deserialize)]
enum Task {
    Scenario { scenario: Scenario, config: Config, socket: Box<Path> },
    Client { role: Role, endpoint: Endpoint, seed: u64 },
}

#[derive(Serialize)]
struct Report {
    ok: bool,
    #[serde(flatten)]
    config: Config,
    #[serde(flatten)]
    total: Counts,
    scenarios: Vec<Outcome>,
}

#[derive(Serialize)]
struct Outcome {
    name: Scenario,
    /// The first thing that went wrong, which ended the scenario.
    broken: Option<String>,
    #[serde(flatten)]
    counts: Counts,
    seconds: f64,
    figures: BTreeMap<String, u64>,
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let Arguments { sources, device, budget, mut scenarios, length, seed, json } = arguments;
    if let Some(task) = process::own_task()? {
        let outcome = match task {
            Task::Scenario { scenario, config, socket } => {
                scenario.run(sources, &config, &socket, length).map_err(|why| why.to_string())
            }
            Task::Client { role, endpoint, seed } => {
                role.run(&endpoint, seed).map_err(|why| format!("a {role} failed: {why}"))
            }
        };
        outcome.map_or_else(Event::Broken, |()| Event::Done).send();
        return Ok(ExitCode::SUCCESS);
    }
    let config = Config::choose(&sources.import()?.dataset, device, budget, seed)?;
    let folder = tempfile::tempdir().map_err(|error| {
        Error::io(format!("cannot make a temporary folder: {error}; check TMPDIR"))
    })?;
    if scenarios.is_empty() {
        scenarios = Scenario::value_variants().into();
    }
    let mut report = Report { ok: true, config, total: Counts::default(), scenarios: Vec::new() };
    for scenario in scenarios {
        log("running", scenario);
        let outcome = supervise(scenario, report.config.clone(), &folder.path().join("socket"))?;
        report.ok &= outcome.broken.is_none();
        report.total.add(outcome.counts);
        report.scenarios.push(outcome);
    }
    print_report(&report, json)?;
    Ok(if report.ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Runs a scenario to its end, or to the first promise that it breaks.
fn supervise(scenario: Scenario, config: Config, socket: &Path) -> Result<Outcome> {
    let began = Instant::now();
    let (sender, events) = mpsc::channel();
    let task = Task::Scenario { scenario, config, socket: socket.into() };
    let mut process = Process::start(&task, move |event| drop(sender.send(event)))?;
    let mut counts = Counts::default();
    let mut figures = BTreeMap::new();
    let mut last_read = began;
    let broken = loop {
        match events.recv_timeout(HANG_TIMEOUT.saturating_sub(last_read.elapsed())) {
            Ok(Event::Counted(more)) => {
                counts.add(more);
                if more.reads > 0 {
                    last_read = Instant::now();
                }
            }
            Ok(Event::Figure(name, value)) => {
                let largest = figures.entry(name).or_default();
                *largest = value.max(*largest);
            }
            Ok(Event::Ready) => {}
            Ok(Event::Done) => break None,
            Ok(Event::Broken(why)) => break Some(why),
            Err(RecvTimeoutError::Timeout) => {
                break Some(format!("it hung: nothing was read for {HANG_TIMEOUT:?}"));
            }
            Err(RecvTimeoutError::Disconnected) => {
                break Some(format!("its process died ({})", process.wait()));
            }
        }
    };
    Ok(Outcome { name: scenario, broken, counts, seconds: began.elapsed().as_secs_f64(), figures })
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Config { device, budget, seed } = &self.config;
        writeln!(out, "A budget of {} on {device}, seed {seed}\n", ByteSize(*budget))?;
        let headings = ["reads", "wrong poses", "evictions", "peak", "refusals", "kills"];
        writeln!(out, "{:18}{}", "", headings.map(|it| format!("{it:>12}")).concat())?;
        for Outcome { name, broken, counts, .. } in &self.scenarios {
            writeln!(
                out,
                "{:<7}{name:<11}{counts}",
                if broken.is_some() { "FAILED" } else { "ok" }
            )?;
        }
        writeln!(out, "{:<7}{:<11}{}\n", "", "all", self.total)?;

        for Outcome { name, figures, .. } in
            self.scenarios.iter().filter(|it| !it.figures.is_empty())
        {
            let describe = |(name, &value): (&String, &u64)| match name.strip_suffix("_bytes") {
                Some(name) => format!("{} {}", name.replace('_', " "), ByteSize(value)),
                None => format!("{} {value}", name.replace('_', " ")),
            };
            writeln!(out, "{name}: {}", Vec::from_iter(figures.iter().map(describe)).join(", "))?;
        }
        for Outcome { name, broken, .. } in &self.scenarios {
            broken.iter().try_for_each(|why| writeln!(out, "\n{name} FAILED: {why}"))?;
        }
        if self.ok {
            writeln!(out, "\nEvery promise was kept.")
        } else {
            writeln!(out, "\nReport this output, with the command that made it.")
        }
    }
}

//! `motiondeck stress`: the cache's promises under load, on this machine and these clips.
//!
//! Each of the `scenarios` runs in a `process` of its own, so that it starts with a clean heap and
//! a crash is a finding. It builds a `rig`, which may serve `clients` in further processes. Whoever
//! reads a pose has the `examiner` check it, and all of them send `event`s up to the `report`.

mod clients;
mod event;
mod examiner;
mod footprint;
mod process;
mod report;
mod rig;
mod scenarios;

use std::process::ExitCode;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Instant;

use clap::ValueEnum;
use motiondeck_shared::device::Device;
use motiondeck_shared::error::{Error, Result};

use self::event::Event;
use self::process::{PATIENCE, Part, Process};
use self::report::{Outcome, Report};
use self::rig::Setting;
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

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let Arguments { sources, device, budget, mut scenarios, length, seed, json } = arguments;
    if let Some(part) = Part::of_this_process()? {
        return Ok(play(part, sources, length));
    }
    let setting = Setting::choose(&sources.import()?.dataset, device, budget, seed)?;
    let folder = tempfile::tempdir().map_err(|error| {
        Error::io(format!("cannot make a temporary folder: {error}; check TMPDIR"))
    })?;
    if scenarios.is_empty() {
        scenarios = Scenario::value_variants().into();
    }
    let outcomes = scenarios.into_iter().map(|scenario| {
        log("running", scenario);
        let socket = folder.path().join("socket");
        supervise(scenario, &Part::Scenario { scenario, setting: setting.clone(), socket })
    });
    let report = Report::new(&setting, outcomes.collect::<Result<_>>()?);
    print_report(&report, json)?;
    Ok(if report.ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn play(part: Part, sources: Sources, length: Length) -> ExitCode {
    let played = match part {
        Part::Scenario { scenario, setting, socket } => {
            scenario.run(sources, &setting, &socket, length).map_err(|why| why.to_string())
        }
        Part::Client { role, venue, seed } => {
            role.play(&venue, seed).map_err(|why| format!("a {role} failed: {why}"))
        }
    };
    played.map_or_else(Event::Broken, |()| Event::Done).send();
    ExitCode::SUCCESS
}

/// Follows a scenario to its end, or to the first promise that it breaks.
fn supervise(scenario: Scenario, part: &Part) -> Result<Outcome> {
    let began = Instant::now();
    let (sender, events) = mpsc::channel();
    let mut process = Process::start(part, move |event| drop(sender.send(event)))?;
    let mut outcome = Outcome::new(scenario);
    let mut last_read = began;
    while outcome.broken.is_none() {
        let event = match events.recv_timeout(PATIENCE.saturating_sub(last_read.elapsed())) {
            Ok(Event::Done) => break,
            Ok(event) => event,
            Err(RecvTimeoutError::Timeout) => {
                Event::Broken(format!("it hung: nothing was read for {PATIENCE:?}"))
            }
            Err(RecvTimeoutError::Disconnected) => {
                Event::Broken(format!("its process died ({})", process.wait()))
            }
        };
        if matches!(event, Event::Read { .. }) {
            last_read = Instant::now();
        }
        outcome.count(event);
    }
    outcome.seconds = began.elapsed().as_secs_f64();
    Ok(outcome)
}

//! What the scenarios found.

use std::collections::BTreeMap;
use std::fmt;

use bytesize::ByteSize;
use serde::Serialize;

use super::event::Event;
use super::rig::Setting;
use super::scenarios::Scenario;

#[derive(Serialize)]
pub struct Report {
    pub ok: bool,
    device: String,
    budget_bytes: u64,
    seed: u64,
    #[serde(flatten)]
    total: Counts,
    scenarios: Vec<Outcome>,
}

#[derive(Serialize)]
pub struct Outcome {
    name: Scenario,
    /// The first thing that went wrong, which ended it.
    pub broken: Option<String>,
    #[serde(flatten)]
    counts: Counts,
    pub seconds: f64,
    figures: BTreeMap<String, u64>,
}

#[derive(Default, Serialize)]
struct Counts {
    reads: u64,
    wrong_poses: u64,
    evictions: u64,
    peak_bytes: u64,
    refusals: u64,
    kills: u64,
}

impl Outcome {
    pub fn new(name: Scenario) -> Self {
        let (counts, figures) = Default::default();
        Self { name, broken: None, counts, seconds: 0.0, figures }
    }

    pub fn count(&mut self, event: Event) {
        let counts = &mut self.counts;
        match event {
            Event::Read { poses, wrong } => {
                counts.reads += poses;
                counts.wrong_poses += wrong;
            }
            Event::Accounts { evictions, peak_bytes } => {
                counts.evictions += evictions;
                counts.peak_bytes = counts.peak_bytes.max(peak_bytes);
            }
            Event::Figure(name, value) => {
                let largest = self.figures.entry(name).or_default();
                *largest = value.max(*largest);
            }
            Event::Refused => counts.refusals += 1,
            Event::Killed => counts.kills += 1,
            Event::Broken(why) => self.broken = Some(why),
            Event::Ready | Event::Done => {}
        }
    }
}

impl Report {
    pub fn new(setting: &Setting, scenarios: Vec<Outcome>) -> Self {
        let mut total = Counts::default();
        for Outcome { counts, .. } in &scenarios {
            total.reads += counts.reads;
            total.wrong_poses += counts.wrong_poses;
            total.evictions += counts.evictions;
            total.peak_bytes = total.peak_bytes.max(counts.peak_bytes);
            total.refusals += counts.refusals;
            total.kills += counts.kills;
        }
        let ok = scenarios.iter().all(|outcome| outcome.broken.is_none());
        let Setting { device, budget, seed } = setting.clone();
        Self { ok, device, budget_bytes: budget, seed, total, scenarios }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { device, seed, .. } = self;
        writeln!(out, "A budget of {} on {device}, seed {seed}\n", ByteSize(self.budget_bytes))?;
        let headings = ["reads", "wrong poses", "evictions", "peak", "refusals", "kills"];
        row(out, "", "", headings.map(Into::into))?;
        for Outcome { name, broken, counts, .. } in &self.scenarios {
            row(out, if broken.is_some() { "FAILED" } else { "ok" }, name, counts.cells())?;
        }
        row(out, "", "all", self.total.cells())?;

        writeln!(out)?;
        let measured = self.scenarios.iter().filter(|outcome| !outcome.figures.is_empty());
        for Outcome { name, figures, .. } in measured {
            let described =
                figures.iter().map(|(name, &value)| match name.strip_suffix("_bytes") {
                    Some(name) => format!("{} {}", name.replace('_', " "), ByteSize(value)),
                    None => format!("{} {value}", name.replace('_', " ")),
                });
            writeln!(out, "{name}: {}", Vec::from_iter(described).join(", "))?;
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

impl Counts {
    fn cells(&self) -> [String; 6] {
        let Self { reads, wrong_poses, evictions, peak_bytes, refusals, kills } = self;
        let cells: [&dyn fmt::Display; _] =
            [reads, wrong_poses, evictions, &ByteSize(*peak_bytes), refusals, kills];
        cells.map(ToString::to_string)
    }
}

fn row(
    out: &mut fmt::Formatter,
    verdict: &str,
    name: impl fmt::Display,
    cells: [String; 6],
) -> fmt::Result {
    write!(out, "{verdict:<7}{name:<11}")?;
    cells.iter().try_for_each(|cell| write!(out, "{cell:>12}"))?;
    writeln!(out)
}

//! `motiondeck check`.

use std::fmt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use motiondeck_import::export::Staging;
use motiondeck_import::{Scanner, Skipped};
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::quality::{Fault, Flag, Thresholds};
use serde::Serialize;

use super::sources::Sources;
use super::{print_report, printable};

/// How many of a clip's flags the text shows. The others are counted, and are in the JSON.
const FLAGS_PRINTED: usize = 8;

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Arguments {
    #[command(flatten)]
    sources: Sources,
    /// How high the lowest point may stay, or off [default: 0.05]
    #[arg(long, value_name = "METRES", value_parser = parse_threshold)]
    floating: Option<f32>,
    /// How deep any point may go, or off [default: 0.05]
    #[arg(long, value_name = "METRES", value_parser = parse_threshold)]
    penetration: Option<f32>,
    /// How fast the stillest point on the floor may slide, or off [default: 0.5]
    #[arg(long, value_name = "M/S", value_parser = parse_threshold)]
    skating: Option<f32>,
    /// How far one step of the root may stand out from those around it, or off [default: 5]
    #[arg(long, value_name = "M/S", value_parser = parse_threshold)]
    teleport: Option<f32>,
    /// How far one step of a joint may stand out from those around it, or off [default: 15]
    #[arg(long, value_name = "RAD/S", value_parser = parse_threshold)]
    joint_jump: Option<f32>,
    /// How far a joint may go beyond its limit, or off [default: 0.02]
    #[arg(long, value_name = "RADIANS", value_parser = parse_threshold)]
    joint_limit: Option<f32>,
    /// Write a manifest of the clips that have no flag
    #[arg(long, value_name = "FILE")]
    clean_manifest: Option<PathBuf>,
    /// Replace that file if it exists. Sources are never replaced
    #[arg(long, requires = "clean_manifest")]
    force: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    clips: usize,
    clean: usize,
    flagged: Vec<Flagged>,
    skipped: Vec<Skipped>,
}

#[derive(Serialize)]
struct Flagged {
    id: u32,
    name: String,
    flags: Vec<Flag>,
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let Arguments { floating, penetration, skating, teleport, joint_jump, joint_limit, .. } =
        arguments;
    let given = [floating, penetration, skating, teleport, joint_jump, joint_limit];
    let mut thresholds = Thresholds::default();
    for (fault, given) in Fault::ALL.into_iter().zip(given) {
        thresholds[fault] = given.unwrap_or(thresholds[fault]);
    }
    let import = arguments.sources.import()?;
    // A target that cannot be written is refused before a long scan.
    let stage = |target: PathBuf| {
        let folder = target.parent().unwrap_or(&target);
        let staging = Staging::new(folder, arguments.force, &import.input_files())?;
        staging.check(&target).map(|()| (staging, target))
    };
    let manifest = arguments.clean_manifest.map(stage).transpose()?;

    let dataset = &import.dataset;
    let ids = dataset.source_order();
    let flags = Scanner::new(Arc::new(dataset.clone())).scan_all(ids, &thresholds)?;
    let mut clean = Vec::new();
    let mut flagged = Vec::new();
    for (&id, flags) in ids.iter().zip(flags) {
        if flags.is_empty() {
            clean.push(dataset[id].name.as_str());
        } else {
            flagged.push(Flagged { id, name: dataset[id].name.clone(), flags });
        }
    }
    flagged.sort_by_key(|clip| clip.id);
    let skipped = import.report.skipped();
    let report = Report { clips: ids.len(), clean: clean.len(), flagged, skipped };
    print_report(&report, arguments.json)?;

    if let Some((staging, target)) = manifest {
        if clean.is_empty() {
            let why = format!("no clip is clean, so {} was left as it was", target.display());
            return Err(Error::format(format!("{why}; mend the clips, or raise the thresholds")));
        }
        staging.commit_one(&target, import.manifest(clean.into_iter())?.as_bytes())?;
    }
    let is_all_clean = report.flagged.is_empty() && report.skipped.is_empty();
    Ok(if is_all_clean { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn parse_threshold(text: &str) -> Result<f32, &'static str> {
    let threshold = if text == "off" { Some(f32::INFINITY) } else { text.parse().ok() };
    threshold.filter(|&threshold| threshold > 0.0).ok_or("give a number above 0, or off")
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for Flagged { name, flags, .. } in &self.flagged {
            writeln!(out, "{}", printable(name))?;
            for flag in flags.iter().take(FLAGS_PRINTED) {
                let frames = format!("frames {}-{}", flag.frames[0], flag.frames[1]);
                let values =
                    format!("{:.3} > {} {}", flag.value, flag.threshold, flag.fault.unit());
                let place = format!("{}, at frame {}", printable(&flag.subject), flag.worst_frame);
                writeln!(out, "  {:<12} {frames:<19} {values:<20} {place}", flag.fault.name())?;
            }
            if let more @ 1.. = flags.len().saturating_sub(FLAGS_PRINTED) {
                writeln!(out, "  and {more} more")?;
            }
        }
        write!(out, "{} of {} clips are clean", self.clean, self.clips)?;
        if let skipped @ 1.. = self.skipped.len() {
            write!(out, ", and {skipped} more could not be read")?;
        }
        let has = |fault| move |clip: &&Flagged| clip.flags.iter().any(|flag| flag.fault == fault);
        let counts =
            Fault::ALL.map(|fault| (self.flagged.iter().filter(has(fault)).count(), fault));
        let counts = counts.iter().filter(|(count, _)| *count > 0);
        let counts: Vec<_> =
            counts.map(|(count, fault)| format!("{} in {count}", fault.name())).collect();
        if counts.is_empty() { Ok(()) } else { write!(out, "; {}", counts.join(", ")) }
    }
}

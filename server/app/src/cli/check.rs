//! `motiondeck check`.

use std::fmt;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use indicatif::{ProgressBar, ProgressStyle};
use motiondeck_import::check::Scanner;
use motiondeck_import::export::Staging;
use motiondeck_import::{Import, Skipped, import, pool};
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::quality::{Fault, Flag, Thresholds};
use serde::Serialize;

use super::sources::Sources;
use super::{log, print_report, printable};

const PROGRESS: &str = "{spinner} checking {wide_bar} {pos}/{len} clips, {elapsed}";
/// The rest of a clip's flags are counted, and are in the JSON.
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
    /// The same for a joint, or off [default: 15]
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
    let thresholds = arguments.thresholds();
    let (sources, options) = arguments.sources.resolve()?;
    let import = import(&sources, &options)?;
    import.warnings().iter().for_each(|warning| log("warning", warning));
    // A target that cannot be written is refused before a long scan.
    let inputs = [&sources[..], &import.files()].concat();
    let target = arguments.clean_manifest.as_deref();
    let staging = target.map(|target| stage(target, arguments.force, &inputs)).transpose()?;

    let dataset = &import.dataset;
    let flags = scan(&import, &thresholds)?;
    let named =
        |id: u32| Flagged { id, name: dataset[id].name.clone(), flags: flags[id as usize].clone() };
    let is_clean = |id: &u32| flags[*id as usize].is_empty();
    let flagged: Vec<_> = dataset.live_ids().filter(|id| !is_clean(id)).map(named).collect();
    let clips = dataset.live_count();
    let clean = dataset.live_count() - flagged.len();
    let report = Report { clips, clean, flagged, skipped: import.skipped.clone() };
    print_report(&report, arguments.json)?;

    match staging.zip(target) {
        Some((_, target)) if clean == 0 => {
            let why = format!("no clip is clean, so {} was left as it was", target.display());
            return Err(Error::format(format!("{why}; mend the clips, or raise the thresholds")));
        }
        Some((staging, target)) => {
            let ids = dataset.source_order().iter().copied().filter(is_clean);
            let manifest = import.manifest(&sources, ids.map(|id| dataset[id].name.as_str()))?;
            write(staging, target, &manifest)?;
        }
        None => {}
    }
    let is_all_clean = report.flagged.is_empty() && report.skipped.is_empty();
    Ok(if is_all_clean { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Arguments {
    fn thresholds(&self) -> Thresholds {
        let given = [
            self.floating,
            self.penetration,
            self.skating,
            self.teleport,
            self.joint_jump,
            self.joint_limit,
        ];
        let mut thresholds = Thresholds::default();
        for (fault, given) in Fault::ALL.into_iter().zip(given) {
            thresholds[fault] = given.unwrap_or(thresholds[fault]);
        }
        thresholds
    }
}

/// By clip id.
fn scan(import: &Import, thresholds: &Thresholds) -> Result<Vec<Vec<Flag>>> {
    let dataset = &import.dataset;
    let scanner = Scanner::new(Arc::new(import.dataset.clone()));
    let style = ProgressStyle::with_template(PROGRESS).expect("the template is sound");
    let bar = ProgressBar::new(dataset.live_count() as u64).with_style(style);
    let scan = |&id: &u32| {
        if dataset.is_live(id) {
            scanner.scan(id, thresholds).inspect(|_| bar.inc(1))
        } else {
            Ok(Vec::new())
        }
    };
    let flags = pool::map(&Vec::from_iter(0..dataset.id_bound()), scan, || {});
    bar.finish_and_clear();
    flags.into_iter().collect()
}

fn stage(target: &Path, force: bool, inputs: &[PathBuf]) -> Result<Staging> {
    let staging = Staging::new(target.parent().unwrap_or(target), force, inputs)?;
    staging.check(target).map(|()| staging)
}

fn write(mut staging: Staging, target: &Path, text: &str) -> Result<()> {
    let mut file = staging.start(target)?;
    let unwritable =
        |error| Error::io(format!("cannot write {}: {error}; make room", target.display()));
    file.write_all(text.as_bytes()).map_err(unwritable)?;
    staging.finish(file, target)?;
    staging.commit()
}

fn parse_threshold(text: &str) -> Result<f32, &'static str> {
    let threshold = if text == "off" { Some(f32::INFINITY) } else { text.parse().ok() };
    threshold.filter(|&threshold| threshold > 0.0).ok_or("give a number above 0, or off")
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for Flagged { name, flags, .. } in &self.flagged {
            writeln!(out, "{}", printable(name))?;
            for Flag { fault, frames: [first, last], worst_frame, value, threshold, subject } in
                flags.iter().take(FLAGS_PRINTED)
            {
                let frames = format!("frames {first}-{last}");
                let unit = fault.unit();
                let against = format!("{value:.3} > {threshold} {unit}");
                writeln!(
                    out,
                    "  {:<12} {frames:<19} {against:<20} {}, at frame {worst_frame}",
                    fault.name(),
                    printable(subject)
                )?;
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

//! `motiondeck check`.

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;

use itertools::Itertools;
use motiondeck_import::export::Staging;
use motiondeck_import::{Skipped, check};
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::quality::Flag;
use serde::Serialize;

use super::sources::Sources;
use super::thresholds::ThresholdFlags;
use super::{print_report, printable};

/// How many of a clip's flags the text shows. The others are counted, and are in the JSON.
const FLAGS_PRINTED: usize = 8;

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Arguments {
    #[command(flatten)]
    sources: Sources,
    #[command(flatten)]
    thresholds: ThresholdFlags,
    /// Write a manifest of the clips that have no flag
    #[arg(long, value_name = "FILE")]
    clean_manifest: Option<PathBuf>,
    /// Replace that file if it exists. Sources are never replaced
    #[arg(long, requires = "clean_manifest")]
    force: bool,
}

#[derive(Serialize)]
struct Report<'a> {
    clips: usize,
    clean: usize,
    flagged: Vec<Scanned<'a>>,
    skipped: Vec<Skipped>,
}

#[derive(Serialize)]
struct Scanned<'a> {
    id: u32,
    name: &'a str,
    flags: Vec<Flag>,
}

/// Returns whether every clip is clean.
pub fn run(arguments: Arguments, json: bool) -> Result<bool> {
    let thresholds = arguments.thresholds.thresholds();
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
    let flags = check::flags(dataset, ids, &thresholds, import.store_folder().as_deref())?;
    let clip = |(&id, flags): (&u32, _)| Scanned { id, name: &dataset[id].name, flags };
    let clips = ids.iter().zip(flags).map(clip);
    let (clean, mut flagged): (Vec<_>, Vec<_>) = clips.partition(|clip| clip.flags.is_empty());
    flagged.sort_by_key(|clip| clip.id);
    let skipped = import.report.skipped();
    let report = Report { clips: ids.len(), clean: clean.len(), flagged, skipped };
    print_report(&report, json)?;

    if let Some((staging, target)) = manifest {
        if clean.is_empty() {
            let why = format!("no clip is clean, so {} was left as it was", target.display());
            return Err(Error::format(format!("{why}; mend the clips, or raise the thresholds")));
        }
        staging.commit_one(&target, import.manifest(clean.iter().map(|it| it.name))?.as_bytes())?;
    }
    Ok(report.flagged.is_empty() && report.skipped.is_empty())
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for Scanned { name, flags, .. } in &self.flagged {
            write!(out, "{}", printable(name))?;
            match flags.iter().filter(|flag| flag.repair.is_some()).count() {
                0 => writeln!(out)?,
                count => {
                    writeln!(out, "  ({} mends {count} of {} flags)", option(flags), flags.len())?
                }
            }
            for flag in flags.iter().take(FLAGS_PRINTED) {
                let frames = format!("frames {}-{}", flag.frames[0], flag.frames[1]);
                let values =
                    format!("{:.3} > {} {}", flag.value, flag.threshold, flag.fault.unit());
                let place = format!("{}, at frame {}", printable(&flag.subject), flag.worst_frame);
                writeln!(out, "  {:<14} {frames:<19} {values:<20} {place}", flag.fault.name())?;
            }
            if let more @ 1.. = flags.len().saturating_sub(FLAGS_PRINTED) {
                writeln!(out, "  and {more} more")?;
            }
        }
        write!(out, "{} of {} clips are clean", self.clean, self.clips)?;
        if let skipped @ 1.. = self.skipped.len() {
            write!(out, ", and {skipped} more could not be read")?;
        }
        let faults = |clip: &Scanned| BTreeSet::from_iter(clip.flags.iter().map(|it| it.fault));
        let counts = self.flagged.iter().flat_map(faults).sorted().dedup_with_count();
        let counts = counts.map(|(count, fault)| format!("{} in {count}", fault.name())).join(", ");
        if !counts.is_empty() {
            write!(out, "; {counts}")?;
        }
        let clips = self.flagged.iter().map(|clip| &clip.flags);
        let mendable = clips.filter(|flags| flags.iter().all(|flag| flag.repair.is_some()));
        match mendable.clone().count() {
            0 => Ok(()),
            count => write!(out, "\n{} mends every flag in {count}", option(mendable.flatten())),
        }
    }
}

/// The `--repair` option that these flags call for.
fn option<'a>(flags: impl IntoIterator<Item = &'a Flag>) -> String {
    let repairs = BTreeSet::from_iter(flags.into_iter().filter_map(|flag| flag.repair));
    format!("--repair {}", repairs.iter().map(|repair| repair.name()).join(","))
}

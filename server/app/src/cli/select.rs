//! `motiondeck select`.

use std::fmt;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use motiondeck_import::export::Staging;
use motiondeck_import::select::{Count, Selected, Selection, Split, Steps, select};
use motiondeck_import::{Import, Skipped, Term};
use motiondeck_shared::error::{Error, Result};
use serde::Serialize;

use super::sources::{Sources, import};
use super::thresholds::ThresholdFlags;
use super::{print_report, printable};

#[derive(clap::Args)]
#[command(allow_negative_numbers = true, mut_arg("sources", |sources| sources.required(true)))]
pub struct Arguments {
    /// The manifest to write. Without it, the clips are only listed
    #[arg(long, value_name = "FILE", value_parser = parse_target)]
    out: Option<PathBuf>,
    /// Replace manifests that exist. Sources are never replaced
    #[arg(long, requires = "out")]
    force: bool,
    /// Keep clips by column=value, column!=value, column<number, column>number, or a word in the
    /// name or any label. Repeat it, and a clip must meet them all
    #[arg(long = "where", value_name = "TERM")]
    terms: Vec<Term>,
    /// Keep the clips that `check` does not flag
    #[arg(long)]
    clean: bool,
    /// Keep those, and the stretches between the others' flags that last a second or more
    #[arg(long, conflicts_with = "clean")]
    clean_parts: bool,
    /// Keep one of each set of near copies
    #[arg(long)]
    unique: bool,
    /// Keep the clips that move most like this one, nearest first
    #[arg(long, value_name = "NAME")]
    like: Option<String>,
    /// How many clips --like keeps
    #[arg(long, value_name = "N", default_value = "10", requires = "like")]
    count: NonZeroUsize,
    /// Keep this many clips that cover the rest
    #[arg(long, value_name = "N")]
    diverse: Option<NonZeroUsize>,
    /// Weigh the clips so that each value of this column has an equal share
    #[arg(long, value_name = "COLUMN", requires = "out")]
    balance: Option<String>,
    /// Set this share of the clips aside for testing, each with its mirror, copies and parts
    #[arg(long, value_name = "SHARE", value_parser = parse_share, requires_all = ["out", "test_out"])]
    split: Option<f64>,
    /// The manifest to write of the clips for testing
    #[arg(long, value_name = "FILE", value_parser = parse_target, requires = "split")]
    test_out: Option<PathBuf>,
    /// Another seed gives another split
    #[arg(long, value_name = "N", default_value_t = 0, requires = "split")]
    seed: u64,
    #[command(flatten, next_help_heading = "Sources")]
    sources: Sources,
    #[command(flatten, next_help_heading = "Thresholds for --clean and --clean-parts")]
    thresholds: ThresholdFlags,
}

#[derive(Serialize)]
struct Report<'a> {
    clips: Vec<&'a str>,
    test_clips: Vec<&'a str>,
    out: Option<String>,
    test_out: Option<String>,
    steps: &'a [Count],
    skipped: Vec<Skipped>,
}

pub fn run(arguments: Arguments, json: bool) -> Result<()> {
    let steps = arguments.steps()?;
    let Arguments { out, test_out, force, sources, .. } = arguments;
    let targets = Vec::from_iter(out.iter().chain(&test_out));
    if matches!(targets[..], [out, test_out] if real_path(out) == real_path(test_out)) {
        return Err(Error::query("--out and --test-out are one file; name two"));
    }
    let spec = sources.resolve()?;
    if out.is_some() {
        spec.check_listable()?;
    }
    let import = import(&spec)?;
    // A target that cannot be written is refused before any long step.
    targets.iter().try_for_each(|target| stage(&import, target, force).map(drop))?;

    let Selection { clips, test_clips, counts } = select(&import, &steps)?;
    // Both files are written before either is replaced, or a failure would mix two splits.
    let mut staged = Vec::new();
    for (target, clips) in targets.iter().zip([&clips, &test_clips]) {
        let manifest = import.manifest_of(clips)?;
        staged.push_mut(stage(&import, target, force)?).add(target, manifest.as_bytes())?;
    }
    staged.into_iter().try_for_each(Staging::commit)?;

    let report = Report {
        clips: names(&clips),
        test_clips: names(&test_clips),
        out: out.map(|path| path.display().to_string()),
        test_out: test_out.map(|path| path.display().to_string()),
        steps: &counts,
        skipped: import.report.skipped(),
    };
    print_report(&report, json)
}

impl Arguments {
    fn steps(&self) -> Result<Steps> {
        let cleans = self.clean || self.clean_parts;
        if self.thresholds.is_given() && !cleans {
            let why = "thresholds are for --clean and --clean-parts";
            return Err(Error::query(format!("{why}; add one of those, or leave them out")));
        }
        Ok(Steps {
            terms: self.terms.clone(),
            clean: cleans.then(|| self.thresholds.thresholds()),
            keeps_parts: self.clean_parts,
            unique: self.unique,
            like: self.like.clone().map(|name| (name, self.count.get())),
            diverse: self.diverse.map(NonZeroUsize::get),
            balance: self.balance.clone(),
            split: self.split.map(|share| Split { share, seed: self.seed }),
        })
    }
}

/// A place for a manifest to wait, if its target may be written.
fn stage(import: &Import, target: &Path, force: bool) -> Result<Staging> {
    let staging = Staging::new(target.parent().unwrap_or(target), force, &import.input_files())?;
    staging.check(target).map(|()| staging)
}

/// A path with its links followed, as far as it exists.
fn real_path(path: &Path) -> Option<PathBuf> {
    let path = std::path::absolute(path).ok()?;
    let follow =
        |start: &Path| Some(start.canonicalize().ok()?.join(path.strip_prefix(start).ok()?));
    path.ancestors().find_map(follow)
}

fn names(clips: &[Selected]) -> Vec<&str> {
    clips.iter().map(|clip| clip.name.as_str()).collect()
}

fn parse_share(text: &str) -> Result<f64, &'static str> {
    let share = text.parse().ok().filter(|&share| 0.0 < share && share < 1.0);
    share.ok_or("give the share for testing, above 0 and below 1, such as 0.1")
}

fn parse_target(text: &str) -> Result<PathBuf, &'static str> {
    let is_yaml = text.ends_with(".yaml") || text.ends_with(".yml");
    let why = "name a .yaml file; `motiondeck export` turns that into a .deck or another format";
    is_yaml.then(|| text.into()).ok_or(why)
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if self.out.is_none() {
            return self.clips.iter().try_for_each(|name| writeln!(out, "{}", printable(name)));
        }
        writeln!(out, "{:<13} {:>7} {:>10}", "step", "clips", "seconds")?;
        for Count { step, clips, seconds } in self.steps {
            writeln!(out, "{step:<13} {clips:>7} {seconds:>10.1}")?;
        }
        for (path, clips) in [(&self.out, &self.clips), (&self.test_out, &self.test_clips)] {
            let Some(path) = path else { continue };
            let plural = if clips.len() == 1 { "" } else { "s" };
            writeln!(out, "wrote {} clip{plural} to {}", clips.len(), printable(path))?;
        }
        Ok(())
    }
}

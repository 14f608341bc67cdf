//! `motiondeck score`.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use itertools::Itertools;
use motiondeck_cache::array::View;
use motiondeck_cache::{Dataset, Evaluator, EvaluatorInputs};
use motiondeck_deck::Deck;
use motiondeck_formats::EXPLODES;
use motiondeck_import::{ImportSpec, OpenOptions, Source, progress};
use motiondeck_shared::clip::Layout;
use motiondeck_shared::device::Device;
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::evaluation::{ClipScore, EvaluatorOptions, Protocol, Summary};
use motiondeck_shared::field::Field::{BodyPos, BodyRot, DofPos, DofVel, RootAngVel};
use motiondeck_shared::query::{Query, SampleOptions, Times};
use serde::Serialize;
use serde_json::{Value, json};

use super::sources::Sources;
use super::{print_report, printable};

/// How many rollouts are held and scored together.
const BATCH: usize = 64;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    sources: Sources,
    /// What the policy did: a file, folder or manifest of clips with the same names. Repeat it for
    /// several
    #[arg(long, value_name = "SOURCE", required = true)]
    rollouts: Vec<PathBuf>,
    /// Whose meaning of success, and whose metrics. Give several with commas
    #[arg(long, value_name = "NAME", required = true, value_delimiter = ',')]
    protocol: Vec<Protocol>,
    /// The rate of rollouts that store none. The other options of sources are for the clips
    #[arg(long, value_name = "N")]
    rollout_fps: Option<f64>,
    /// The body that takes the place of each protocol's own anchor
    #[arg(long, value_name = "BODY")]
    anchor: Option<String>,
    /// The bodies of a subset, such as `end_effectors`, in place of its default ones
    #[arg(long, value_name = "NAME=BODY,...", value_parser = parse_subset)]
    subset: Vec<(String, Vec<String>)>,
    /// Also report on each value of this column, such as a label
    #[arg(long, value_name = "COLUMN")]
    by: Option<String>,
}

/// A rollout, and the clip of its name.
#[derive(Clone, Copy)]
struct Pair {
    rollout: u32,
    clip: u32,
    /// The rollout's frames, up to any explosion.
    frames: u32,
    /// Whether the simulator exploded at the step after those.
    explodes: bool,
}

impl Pair {
    fn last_step(&self) -> u32 {
        self.frames - 1 + u32::from(self.explodes)
    }
}

struct Report<'a> {
    dataset: &'a Dataset,
    /// The column of `--by`.
    column: Option<String>,
    /// For each protocol: its summary, and one for each value of that column.
    summaries: Vec<(Summary, BTreeMap<String, Summary>)>,
}

pub fn run(arguments: Arguments, json: bool) -> Result<()> {
    let mut spec = arguments.sources.resolve()?;
    spec.options.device = Device::Cpu;
    let mut options = OpenOptions::default();
    options.robots.clone_from(&spec.options.robots);
    options.store.clone_from(&spec.options.store);
    options.device = Device::Cpu;
    options.fps = arguments.rollout_fps;
    // This layout keeps a file's own poses and velocities.
    options.layout = Some(Layout::Bodies);
    // Skipping a rollout that cannot be read could hide a failure.
    options.strict = true;
    let sources = arguments.rollouts.into_iter().map(Source::Path).collect();
    let rollouts = ImportSpec { sources, options, are_rollouts: true, ..spec.clone() };
    let clips = open(spec)?;
    let by_value = |column: &String| clips.table(&clips.dataset())?.clips_by(column);
    let groups = arguments.by.as_ref().map(by_value).transpose()?;
    let rollouts = open(rollouts).map_err(|error| {
        error.at("the rollouts (their --fps is --rollout-fps, and a manifest has other options)")
    })?;

    let saved = rollouts.dataset();
    let pairs = pairs(&saved, &clips.dataset())?;
    let first = pairs[0].rollout;
    let mut options = EvaluatorOptions::default();
    options.bodies = Some(rollouts.body_names(first)?);
    options.dofs = Some(rollouts.dof_names(first)?);
    options.anchor = arguments.anchor;
    options.subsets = arguments.subset.into_iter().collect();
    let dt = 1.0 / saved[first].fps;
    let evaluator = clips.evaluator(&arguments.protocol, dt, &options)?;
    let mut selection = SampleOptions::default();
    selection.fields = Some(vec![BodyPos, BodyRot, DofPos, DofVel, RootAngVel]);
    selection.bodies = options.bodies;
    selection.dofs = options.dofs;
    let skeletons =
        |pair: &Pair| (saved[pair.rollout].skeleton, evaluator.dataset()[pair.clip].skeleton);
    let bar = progress::bar("scoring", pairs.len(), "rollouts");
    for alike in pairs.into_iter().into_group_map_by(skeletons).values() {
        for batch in alike.chunks(BATCH) {
            record(&evaluator, [&rollouts, &clips], batch, &selection, dt)?;
            bar.inc(batch.len() as u64);
        }
    }
    drop(bar);
    let summaries = evaluator.summaries_by(groups.unwrap_or_default())?;
    print_report(&Report { dataset: evaluator.dataset(), column: arguments.by, summaries }, json)
}

fn open(spec: ImportSpec) -> Result<Deck> {
    let deck = Deck::open_spec(spec)?;
    deck.warnings().iter().for_each(|warning| log::warn!("{warning}"));
    Ok(deck)
}

/// Matches each rollout with its clip. The longest come first, so that a batch ends together.
fn pairs(rollouts: &Dataset, clips: &Dataset) -> Result<Vec<Pair>> {
    let first = &rollouts[rollouts.first_id()];
    let pair = |id: u32| {
        let rollout = &rollouts[id];
        if (rollout.fps / first.fps - 1.0).abs() > 1e-4 {
            return Err(Error::format(format!(
                "the rollout `{}` is at {} fps and `{}` at {}, and errors depend on the rate; \
                 score each rate by itself",
                first.name, first.fps, rollout.name, rollout.fps
            )));
        }
        let clip = clips.id(&rollout.name).map_err(|_| {
            Error::not_found(format!(
                "no clip has the name of the rollout `{}`; name each rollout as its clip, such as `{}`",
                rollout.name,
                clips[clips.first_id()].name
            ))
        })?;
        let explodes = rollouts.form(id).channels.iter().any(|channel| channel.name == EXPLODES);
        Ok(Pair { rollout: id, clip, frames: rollout.frames, explodes })
    };
    let mut pairs = rollouts.live_ids().map(pair).collect::<Result<Vec<_>>>()?;
    pairs.sort_by_key(|pair| std::cmp::Reverse(pair.last_step()));
    Ok(pairs)
}

/// Plays rollouts to the evaluator, as a simulator would. A row that has ended stays at its last
/// step, which counts only once.
fn record(
    evaluator: &Evaluator,
    [rollouts, clips]: [&Deck; 2],
    batch: &[Pair],
    selection: &SampleOptions,
    dt: f64,
) -> Result<()> {
    let rollout_ids = batch.iter().map(|pair| pair.rollout).collect_vec();
    let clip_ids = batch.iter().map(|pair| pair.clip).collect_vec();
    let saved = rollouts.pin(&rollout_ids)?;
    let pin = clips.pin(&clip_ids)?;
    let clip_ids = View::from_vec(clip_ids, &[batch.len()]);
    for step in 0..=batch[0].last_step() {
        let frames = batch.iter().map(|pair| i64::from(step.min(pair.last_step()))).collect_vec();
        let times = frames.iter().map(|&frame| frame as f64 * dt).collect();
        let state = saved.sample(&Query::new(&rollout_ids, Times::Frames(&frames)), selection)?;
        let array = |field| Some(View::from_vec(state.get(field)?.to_vec(), state.shape(field)?));
        let times = View::from_vec(times, &[batch.len()]);
        let (body_pos, shape) =
            state.get(BodyPos).zip(state.shape(BodyPos)).expect("it was asked for");
        let mut body_pos = body_pos.to_vec();
        for (row, pair) in body_pos.chunks_exact_mut(3 * shape[1]).zip(batch) {
            if pair.explodes && step >= pair.frames {
                row.fill(f32::NAN);
            }
        }
        let body_pos = View::from_vec(body_pos, shape);
        let mut inputs = EvaluatorInputs::new(clip_ids.clone(), times, body_pos);
        inputs.body_rot = array(BodyRot);
        inputs.dof_pos = array(DofPos);
        inputs.dof_vel = array(DofVel);
        inputs.root_ang_vel = array(RootAngVel);
        evaluator.record(&pin, &inputs, None)?;
    }
    // Otherwise the caches would keep every clip that fits their budgets.
    drop((saved, pin));
    rollouts.trim().and_then(|()| clips.trim())
}

fn parse_subset(text: &str) -> Result<(String, Vec<String>), &'static str> {
    let (name, bodies) =
        text.split_once('=').ok_or("give a name and bodies, as in foot=left,right")?;
    Ok((name.into(), bodies.split_terminator(',').map(Into::into).collect()))
}

impl Serialize for Report<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let with_table = |(summary, by_value): &(Summary, BTreeMap<String, Summary>)| {
            let row = |score: &ClipScore| {
                let mut row = json!({
                    "name": self.dataset[score.clip].name,
                    "success": score.successes > 0,
                    "first_failure": score.first_failure,
                    "exploded": score.exploded > 0,
                    "progress": score.progress,
                    "steps": score.steps,
                });
                summary
                    .metrics
                    .iter()
                    .zip(&score.values)
                    .for_each(|(name, it)| row[name] = json!(it));
                row
            };
            let mut report = json!(summary);
            report["table"] = Value::from_iter(summary.table.iter().map(row));
            if self.column.is_some() {
                report["by"] = json!(by_value);
            }
            (summary.protocol.name(), report)
        };
        BTreeMap::from_iter(self.summaries.iter().map(with_table)).serialize(serializer)
    }
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for (summary, by_value) in &self.summaries {
            let Summary { protocol, dt, success_rate, clips, all, successes, table, .. } = summary;
            let rate = (1e3 / dt).round() / 1e3;
            let succeeded = table.iter().filter(|score| score.successes > 0).count();
            write!(out, "{} at {rate} Hz: {succeeded} of {clips} clips succeed", protocol.name())?;
            writeln!(out, " ({:.1}%)", 100.0 * success_rate)?;
            writeln!(out, "  {:<30} {:>12} {:>12}", "", "all", "successes")?;
            for name in &summary.metrics {
                writeln!(out, "  {name:<30} {:>12.4} {:>12.4}", all[name], successes[name])?;
            }
            if let Some(column) = &self.column {
                write_groups(out, column, &summary.metrics[0], by_value)?;
            }
            for score in table.iter().filter(|score| score.successes == 0) {
                let name = printable(&self.dataset[score.clip].name);
                match score.first_failure {
                    Some(step) => {
                        let fails = if score.exploded > 0 { "explodes" } else { "fails" };
                        let time = f64::from(step) * dt;
                        writeln!(out, "  {name} {fails} at step {step}, {time:.2} s")?;
                    }
                    None => writeln!(out, "  {name} stops before the end of its clip")?,
                }
            }
            writeln!(out)?;
        }
        match self.dataset.live_count() - self.summaries[0].0.clips {
            0 => Ok(()),
            missing => write!(out, "{missing} more clips have no rollout, and are left out"),
        }
    }
}

/// Writes a line for each value of a column, with the least successful first.
fn write_groups(
    out: &mut fmt::Formatter,
    column: &str,
    metric: &str,
    by_value: &BTreeMap<String, Summary>,
) -> fmt::Result {
    writeln!(out, "  {:<30} {:>12} {:>12} {metric:>12}", printable(column), "clips", "succeed")?;
    let groups = by_value.iter().sorted_by(|a, b| a.1.success_rate.total_cmp(&b.1.success_rate));
    for (value, Summary { clips, success_rate, all, .. }) in groups {
        let value = if value.is_empty() { "(none)".into() } else { printable(value) };
        let percent = 100.0 * success_rate;
        writeln!(out, "  {value:<30} {clips:>12} {percent:>11.1}% {:>12.4}", all[metric])?;
    }
    Ok(())
}

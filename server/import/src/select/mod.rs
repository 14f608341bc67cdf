//! Choosing some of an import's clips, and writing them as a manifest. docs/select.md has the steps.

mod balance;
mod manifest;
mod parts;
mod related;
mod split;

use itertools::{Either, Itertools};
use motiondeck_cache::Dataset;
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::quality::Thresholds;
use serde::Serialize;

use self::manifest::Origins;
use self::related::{features, related};
pub use self::split::Split;
use crate::import::Import;
use crate::similar::Part;
use crate::table::{Table, Term};

/// What to keep. The steps run in the order of the fields.
pub struct Steps {
    /// Keeps the clips that meet every term.
    pub terms: Vec<Term>,
    /// Keeps the clips that have no flag at these thresholds.
    pub clean: Option<Thresholds>,
    /// With `clean`, also keeps the stretches between a clip's flags.
    pub keeps_parts: bool,
    /// Keeps the first of each set of near copies.
    pub unique: bool,
    /// Keeps this many of the clips that are nearest to the named one.
    pub like: Option<(String, usize)>,
    /// Keeps this many clips that cover the rest.
    pub diverse: Option<usize>,
    /// Weighs the clips so that each value of this column has an equal share.
    pub balance: Option<String>,
    /// Sets some of the clips aside for testing.
    pub split: Option<Split>,
}

/// What the steps kept.
pub struct Selection {
    /// The clips, less those for testing.
    pub clips: Vec<Selected>,
    /// Empty if there was no split.
    pub test_clips: Vec<Selected>,
    /// What was left after each step that leaves clips out.
    pub counts: Vec<Count>,
}

/// A clip or a part of one, as a manifest lists it.
#[derive(Clone)]
pub struct Selected {
    /// The name that it has in the manifest.
    pub name: String,
    weight: f64,
    part: Part,
    /// For a part: its first and last times in its clip, in seconds.
    range: Option<[f64; 2]>,
}

impl Selected {
    fn whole(dataset: &Dataset, id: u32) -> Self {
        let name = dataset[id].name.clone();
        Self { name, weight: dataset[id].weight, part: Part::whole(dataset, id), range: None }
    }
}

/// How much motion a step left.
#[derive(Serialize)]
pub struct Count {
    /// The step's option, or `read` for the sources.
    pub step: &'static str,
    /// How many clips were left.
    pub clips: usize,
    /// Their total duration.
    pub seconds: f64,
}

/// Fails if a step leaves no clip.
pub fn select(import: &Import, steps: &Steps) -> Result<Selection> {
    let dataset = &import.dataset;
    let table = Table::new(dataset, import.store_folder().as_deref())?;
    // A misspelt name or column is refused before any long step.
    let like = steps.like.as_ref().map(|(name, count)| dataset.id(name).map(|id| (id, *count)));
    let like = like.transpose()?;
    if let Some(column) = &steps.balance {
        table.groups(column, &[])?;
    }

    let origins = Origins::new(import);
    let clips = dataset.source_order().iter().map(|&id| Selected::whole(dataset, id));
    let mut kept = Kept { dataset, clips: Vec::new(), counts: Vec::new() };
    kept.set("read", clips.collect())?;
    if !steps.terms.is_empty() {
        let ids = table.filter(&steps.terms)?;
        let matching = kept.clips.iter().filter(|clip| ids.binary_search(&clip.part.id).is_ok());
        kept.set("--where", matching.cloned().collect())?;
    }
    if let Some(thresholds) = &steps.clean {
        let step = if steps.keeps_parts { "--clean-parts" } else { "--clean" };
        kept.set(step, parts::clean(&origins, &kept.clips, thresholds, steps.keeps_parts)?)?;
    }
    if steps.unique {
        let features = features(import, kept.parts())?;
        kept.pick("--unique", features.unique(&kept.positions())?)?;
    }
    if let Some((id, count)) = like {
        let features = features(import, kept.parts().chain([Part::whole(dataset, id)]))?;
        let others = kept.clips.iter().positions(|clip| clip.part.id != id).collect_vec();
        let nearest = features.nearest(kept.clips.len(), &others, count);
        kept.pick("--like", nearest.into_iter().map(|(position, _)| position))?;
    }
    if let Some(count) = steps.diverse {
        let chosen = features(import, kept.parts())?.diverse(&kept.positions(), count)?;
        kept.pick("--diverse", chosen.into_iter().sorted())?;
    }

    let Kept { mut clips, counts, .. } = kept;
    let values = steps.balance.as_ref().map(|column| balance::values(&table, column, &clips));
    let values = values.transpose()?.unwrap_or_default();
    let is_test = match &steps.split {
        Some(split) => split.choose(&clips, &related(&origins, &clips)?, &values)?,
        None => vec![false; clips.len()],
    };
    // Each side is balanced by itself, since a trainer draws from one alone.
    for side in [false, true] {
        balance::weigh(&mut clips, &values, |at| is_test[at] == side);
    }
    let sides = clips.into_iter().zip(is_test);
    let (test_clips, clips) = sides.partition_map(|(clip, is_test)| match is_test {
        true => Either::Left(clip),
        false => Either::Right(clip),
    });
    Ok(Selection { clips, test_clips, counts })
}

/// The clips that the steps so far have left.
struct Kept<'a> {
    dataset: &'a Dataset,
    clips: Vec<Selected>,
    counts: Vec<Count>,
}

impl Kept<'_> {
    fn parts(&self) -> impl Iterator<Item = Part> {
        self.clips.iter().map(|clip| clip.part.clone())
    }

    fn positions(&self) -> Vec<usize> {
        (0..self.clips.len()).collect()
    }

    fn pick(&mut self, step: &'static str, at: impl IntoIterator<Item = usize>) -> Result<()> {
        self.set(step, at.into_iter().map(|at| self.clips[at].clone()).collect())
    }

    fn set(&mut self, step: &'static str, clips: Vec<Selected>) -> Result<()> {
        if clips.is_empty() {
            let fix = match step {
                "--where" => "loosen the terms, which a clip must all meet",
                "--like" => "give other clips of the same skeleton",
                _ => "`motiondeck check` lists their faults, and the repairs that mend them",
            };
            let count = self.clips.len();
            return Err(Error::query(format!("{step} keeps none of {count} clips; {fix}")));
        }
        self.clips = clips;
        let duration = |part: Part| (part.frames.len() - 1) as f64 / self.dataset[part.id].fps;
        let seconds = self.parts().map(duration).sum();
        self.counts.push(Count { step, clips: self.clips.len(), seconds });
        Ok(())
    }
}

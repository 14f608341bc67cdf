//! A dataset as a table with a row for each clip, and filtering and grouping its rows.
//!
//! A column is worked out only when it is used.

mod column;
mod term;

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use itertools::Itertools;
use motiondeck_cache::Dataset;
use motiondeck_cache::labels::{LabelColumn, LabelKind, Labels};
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::quality::Thresholds;

pub use self::column::{Column, Texts};
pub use self::term::{Term, Test};
use crate::labels::text;
use crate::{check, parallel};

/// The columns that come before the labels, and those that come after them.
const FIRST: [&str; 3] = ["clip", "name", "duration"];
const LAST: [&str; 2] = ["flags", "failure_rate"];

/// What is known of each clip: its name and duration, its labels, its flags and how often it fails.
pub struct Table<'a> {
    dataset: &'a Dataset,
    /// Where flags are kept once they have been worked out.
    store: Option<PathBuf>,
    labels: &'a Labels,
    /// By clip id: its row of the labels.
    label_rows: &'a [Option<usize>],
    failure_rates: Option<HashMap<u32, f64>>,
}

impl<'a> Table<'a> {
    /// The table of a dataset. `store` is the folder that keeps its flags.
    pub fn new(dataset: &'a Dataset, store: Option<&Path>) -> Result<Self> {
        let labels = dataset.labels()?;
        let label_rows = dataset.label_rows()?;
        let store = store.map(Into::into);
        Ok(Self { dataset, store, labels, label_rows, failure_rates: None })
    }

    /// Adds the column `failure_rate`, from the rates of the clips that have been trained on.
    pub fn with_failure_rates(self, by_id: HashMap<u32, f64>) -> Self {
        Self { failure_rates: Some(by_id), ..self }
    }

    /// The names of the columns.
    pub fn column_names(&self) -> Vec<String> {
        let labels = self.labels.columns.iter().map(shown_name);
        let last = if self.failure_rates.is_some() { &LAST[..] } else { &LAST[..1] };
        let last = last.iter().map(ToString::to_string);
        FIRST.map(Into::into).into_iter().chain(labels).chain(last).collect()
    }

    /// The values of a column for some live clips.
    pub fn column(&self, name: &str, clips: &[u32]) -> Result<Column<'a>> {
        let numbers =
            |of: &dyn Fn(u32) -> f64| Column::Numbers(clips.iter().map(|&id| of(id)).collect());
        Ok(match (self.resolve(name)?.as_str(), &self.failure_rates) {
            ("clip", _) => numbers(&f64::from),
            ("name", _) => Column::Texts(self.names(clips)?),
            ("duration", _) => numbers(&|id| self.dataset[id].duration()),
            ("flags", _) => Column::Texts(self.flags(clips)?),
            ("failure_rate", Some(rates)) => numbers(&|id| *rates.get(&id).unwrap_or(&f64::NAN)),
            (name, _) => {
                let column = self.labels.columns.iter().find(|it| shown_name(it) == name);
                Column::Texts(self.label_texts(column.expect("its name was resolved"), clips))
            }
        })
    }

    /// The name of a column as the table spells it.
    pub fn resolve(&self, name: &str) -> Result<String> {
        let names = self.column_names();
        let lower = text::clean(name).to_lowercase();
        let exact = names.iter().find(|known| **known == lower);
        let found = exact.or_else(|| names.iter().find(|known| text::is_named(known, &lower)));
        found.cloned().ok_or_else(|| {
            let hint =
                if self.labels.columns.is_empty() { ", and no labels were given" } else { "" };
            let known = names.join(", ");
            Error::query(format!("there is no column `{name}`{hint}; the columns are {known}"))
        })
    }

    /// The ids of the live clips that meet every term, in order.
    pub fn filter(&self, terms: &[Term]) -> Result<Vec<u32>> {
        let mut clips = self.dataset.live_ids().collect_vec();
        // Flags are slow to work out, so they come last, when the fewest clips are left.
        let needs_flags = |term: &&Term| matches!(term, Term::Column(name, _) if name == "flags");
        for term in terms.iter().sorted_by_key(needs_flags) {
            let verdicts = match term {
                Term::Word(word) => self.have_word(word, &clips),
                Term::Column(name, test) => self.column(name, &clips)?.meet(test)?,
            };
            clips =
                clips.into_iter().zip(verdicts).filter_map(|(id, it)| it.then_some(id)).collect();
        }
        Ok(clips)
    }

    /// The places in `parts` that have each value of a column, under `""` for those with none.
    ///
    /// A part is a clip's id, and perhaps a range of it in seconds, which leaves out the labels
    /// whose spans are elsewhere. A part with several values is in several groups.
    pub fn groups(
        &self,
        name: &str,
        parts: &[(u32, Option<[f64; 2]>)],
    ) -> Result<BTreeMap<String, Vec<usize>>> {
        let column = self.column(name, &parts.iter().map(|&(id, _)| id).collect_vec())?;
        // Values that `column=value` takes for equal are one group, under the first one's spelling.
        let mut groups = HashMap::<String, (String, Vec<usize>)>::new();
        for (place, &(_, range)) in parts.iter().enumerate() {
            let mut values = column.values(place, range);
            values.extend(values.is_empty().then(String::new));
            for value in values {
                let (_, places) = groups.entry(value.to_lowercase()).or_insert((value, Vec::new()));
                places.extend((places.last() != Some(&place)).then_some(place));
            }
        }
        Ok(groups.into_values().collect())
    }

    /// [`Self::groups`] of all of the live clips, by id.
    pub fn clips_by(&self, name: &str) -> Result<BTreeMap<String, Vec<u32>>> {
        let clips = self.dataset.live_ids().map(|id| (id, None)).collect_vec();
        let ids = |places: Vec<usize>| places.into_iter().map(|place| clips[place].0).collect();
        Ok(self.groups(name, &clips)?.into_iter().map(|(value, it)| (value, ids(it))).collect())
    }

    fn label_texts(&self, column: &'a LabelColumn, clips: &[u32]) -> Texts<'a> {
        Texts::of_rows(column, clips.iter().map(|&id| self.label_rows[id as usize]).collect())
    }

    fn names(&self, clips: &[u32]) -> Result<Texts<'a>> {
        Texts::new("name", clips.iter().map(|&id| [self.dataset[id].name.as_str()]))
    }

    fn flags(&self, clips: &[u32]) -> Result<Texts<'a>> {
        let flags =
            check::flags(self.dataset, clips, &Thresholds::default(), self.store.as_deref())?;
        let kinds =
            flags.iter().map(|flags| flags.iter().map(|it| it.fault.key()).sorted().dedup());
        let mut texts = Texts::new("flags", kinds)?;
        texts.column.to_mut().is_list = true;
        Ok(texts)
    }

    fn have_word(&self, word: &str, clips: &[u32]) -> Vec<bool> {
        let names = clips.iter().map(|&id| self.dataset[id].name.as_str());
        let mut verdicts = names.map(text::has_word(word)).collect_vec();
        // Numbers may be half of a table's texts, and have no words.
        let is_word = word.starts_with(char::is_alphabetic);
        let may_have_it = |column: &&LabelColumn| !is_word || column.kind != LabelKind::Number;
        let columns = self.labels.columns.iter().filter(may_have_it).collect_vec();
        let in_labels =
            parallel::map(&columns, |it| self.label_texts(it, clips).any(text::has_word(word)));
        for found in in_labels {
            verdicts.iter_mut().zip(found).for_each(|(verdict, found)| *verdict |= found);
        }
        verdicts
    }
}

/// A label column's name in the table, where it must not hide one of the table's own.
fn shown_name(column: &LabelColumn) -> String {
    let is_taken = FIRST.iter().chain(&LAST).any(|own| text::is_named(own, &column.name));
    if is_taken { format!("label_{}", column.name) } else { column.name.clone() }
}

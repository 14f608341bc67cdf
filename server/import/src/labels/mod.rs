//! Giving clips their labels, from label files and from the `.deck`s that they came from.
//!
//! This follows the import and leaves the store alone, so a change to labels reads no motion again.
//! `read` turns a file into columns, `keys` and `matching` find each clip's rows in them, and a
//! `view` fits those labels to a clip that was cut or mirrored.

mod keys;
mod matching;
mod read;
pub mod text;
mod view;

use std::collections::{BTreeMap, HashMap};
use std::mem::take;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use motiondeck_cache::labels::{ColumnWriter, LabelColumn, Labels};
use motiondeck_cache::sync::lock;
use motiondeck_cache::{Dataset, deck_file};
use motiondeck_shared::error::Result;

use self::keys::{Keys, key_column};
use self::matching::{Subject, matches};
use self::view::View;
pub use self::view::overlaps;
use crate::diagnostic::Diagnostic;
use crate::plan::{Naming, Plan};
use crate::provenance::{ClipOrigin, FileResult, Provenance};
use crate::reader::DECK_FORMAT;
use crate::{parallel, progress};

/// The files that hold the labels at these paths.
pub fn files(paths: &IndexSet<PathBuf>) -> Result<Vec<PathBuf>> {
    let files = |path: &PathBuf| read::files(path).map_err(|why| why.at(path.display()));
    paths.iter().map(files).flatten_ok().collect()
}

/// A warning about a label file.
type Warning = (PathBuf, Diagnostic);

/// The labels of an import's clips. `None` if those of `dataset` itself need no change.
///
/// A `.deck` that is opened in place has no `provenance`.
pub fn gather(
    dataset: &Dataset,
    plan: &Plan,
    provenance: Option<&Provenance>,
) -> Result<Option<(Labels, Vec<Warning>)>> {
    let results = provenance.into_iter().flat_map(|it| it.of(plan));
    let mut join = Join::default();
    let order = dataset.source_order();
    if provenance.is_none() && !plan.labels.is_empty() {
        let clips = order.iter().map(|&id| (dataset[id].name.as_str(), View::WHOLE));
        join.add_deck(dataset.labels()?.clone(), clips.enumerate());
    }
    // A stale file no longer opens.
    for result in
        results.clone().filter(|it| it.report.format == DECK_FORMAT && !it.report.is_stale)
    {
        let (deck, _) = deck_file::open(&result.file.path)?;
        let clips = result.clips.iter().map(|(it, place)| (*place, (&*it.key, view(result, it))));
        join.add_deck(deck.labels()?.clone(), clips);
    }
    if join.sheets.is_empty() && plan.labels.is_empty() {
        return Ok(None);
    }

    let for_all = Vec::from_iter(plan.labels.iter().cloned());
    let mut subjects = Vec::from_iter(order.iter().map(|&id| Subject {
        name: &dataset[id].name,
        duration: dataset[id].duration(),
        source: dataset[id].name.clone(),
        view: View::WHOLE,
        files: &for_all,
    }));
    for result in results {
        for (origin, place) in result.clips {
            let subject = &mut subjects[*place];
            subject.source = source(result, origin);
            subject.view = view(result, origin);
            subject.files = &result.file.selectors[origin.selector].labels;
        }
    }
    let mut warnings = Vec::new();
    let bar = progress::bar("labelling", plan.labels.len(), "files");
    for path in &plan.labels {
        let texts = join.add_file(path, &subjects).map_err(|why| why.at(path.display()))?;
        warnings.extend(texts.into_iter().map(|text| (path.clone(), Diagnostic::new(text))));
        bar.inc(1);
    }
    Ok(Some((join.finish(&subjects)?, warnings)))
}

fn view(FileResult { file, .. }: FileResult, origin: &ClipOrigin) -> View {
    let selector = &file.selectors[origin.selector];
    let speed = selector.edit.fps.map_or(1.0, |fps| fps / origin.fps);
    View { speed, range: origin.range, is_mirror: selector.is_mirror }
}

/// See [`Subject::source`].
fn source(FileResult { file, report, .. }: FileResult, origin: &ClipOrigin) -> String {
    let absolute = std::path::absolute(&file.path).unwrap_or_else(|_| file.path.clone());
    match Naming::of_file(&file.path, &absolute) {
        Naming::Path { path, stem_bytes } if report.format != DECK_FORMAT => {
            let stem = &path[..stem_bytes as usize];
            if report.has_several { format!("{stem}/{}", origin.key) } else { stem.into() }
        }
        _ => origin.key.clone(),
    }
}

/// A row that holds labels of a clip.
struct Link {
    sheet: usize,
    row: usize,
    view: View,
    is_deck: bool,
}

/// Sheets, and the rows that each clip has in them.
#[derive(Default)]
struct Join {
    /// The columns of each label file or `.deck`.
    sheets: Vec<Vec<LabelColumn>>,
    /// By a clip's place in the source order.
    links: HashMap<usize, Vec<Link>>,
}

impl Join {
    /// `clips` gives each clip's place, with its name in the `.deck` and its view of that clip.
    fn add_deck<'a>(
        &mut self,
        labels: Labels,
        clips: impl Iterator<Item = (usize, (&'a str, View))>,
    ) {
        if labels.columns.is_empty() {
            return;
        }
        let sheet = self.sheets.len();
        for (place, (name, view)) in clips {
            let link = labels.row(name).map(|row| Link { sheet, row, view, is_deck: true });
            self.links.entry(place).or_default().extend(link);
        }
        self.sheets.push(labels.columns);
    }

    /// Reads a label file for the clips that it was given for, and gives warnings.
    fn add_file(&mut self, path: &Path, subjects: &[Subject]) -> Result<Vec<String>> {
        let mut columns = read::read(path)?;
        let places = subjects.iter().positions(|it| it.files.iter().any(|file| file == path));
        let places = places.collect_vec();
        let clips = places.iter().map(|&place| &subjects[place]).collect_vec();
        let names = clips.iter().flat_map(|clip| [clip.name, clip.original()]);
        let keys = Keys::new(&columns.remove(key_column(&columns, names)?));
        // A column with no name holds row numbers, as pandas writes them.
        columns.retain(|column| !column.name.is_empty());
        let (matches, warnings) = matches(&clips, &keys, &columns);
        let sheet = self.sheets.len();
        for (place, found) in places.into_iter().zip(matches) {
            let Some(found) = found else { continue };
            let links = keys.rows[found.key].iter().map(|&row| Link {
                sheet,
                row,
                view: found.view,
                is_deck: false,
            });
            self.links.entry(place).or_default().extend(links);
        }
        self.sheets.push(columns);
        Ok(warnings)
    }

    fn finish(mut self, subjects: &[Subject]) -> Result<Labels> {
        self.links.values_mut().for_each(|links| links.sort_by_key(|link| link.is_deck));
        let mut clips = Vec::from_iter(self.links.iter().map(|(&at, it)| (subjects[at].name, it)));
        clips.sort_unstable_by_key(|&(name, _)| name);
        let (names, links): (Vec<_>, Vec<_>) = clips.into_iter().unzip();
        let mut by_name = IndexMap::<String, BTreeMap<usize, LabelColumn>>::new();
        for (sheet, columns) in self.sheets.into_iter().enumerate() {
            for column in columns {
                by_name.entry(column.name.clone()).or_default().insert(sheet, column);
            }
        }
        // Each job takes its columns and frees them, so that the labels are never in memory twice.
        let jobs = by_name.into_iter().map(|(name, it)| (name, Mutex::new(it))).collect_vec();
        let columns = parallel::map(&jobs, |(name, it)| merge(name, &take(&mut *lock(it)), &links));
        let names = names.into_iter().map(Into::into).collect();
        Ok(Labels { names, columns: columns.into_iter().try_collect()? })
    }
}

/// Makes one column, with a row for each list of links, from the sheets' columns of its name. Label
/// files add up, and take the place of what a `.deck` had for the same clip.
fn merge(
    name: &str,
    by_sheet: &BTreeMap<usize, LabelColumn>,
    rows: &[&Vec<Link>],
) -> Result<LabelColumn> {
    let mut writer = ColumnWriter::new(name);
    let mut labels = Vec::new();
    for (row, links) in rows.iter().enumerate() {
        for link in links.iter() {
            let Some(column) = by_sheet.get(&link.sheet) else { continue };
            // A link to a `.deck` comes last.
            if !link.is_deck || labels.is_empty() {
                labels.extend(column.labels(link.row).filter_map(|label| link.view.apply(label)));
            }
        }
        if labels.len() > 1 {
            let bits = |span: &Option<[f64; 2]>| span.map(|span| span.map(f64::to_bits));
            labels = labels.drain(..).unique_by(|(text, it)| (text.clone(), bits(it))).collect();
        }
        labels.drain(..).try_for_each(|(text, span)| writer.push(row, &text, span))?;
    }
    let mut merged = writer.finish();
    merged.is_list |= by_sheet.values().any(|column| column.is_list);
    merged.kind = by_sheet.values().map(|column| column.kind).all_equal_value().unwrap_or_default();
    Ok(merged)
}

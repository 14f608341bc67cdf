//! Matching a label file's names with clips, and saying where that goes badly.

use std::collections::HashMap;
use std::path::PathBuf;

use itertools::Itertools;
use motiondeck_cache::labels::LabelColumn;

use super::keys::{Found, Keys};
use super::text::quote;
use super::view::View;

/// A file is reported if it labels less than this share of the clips.
const FEW: f64 = 0.5;
/// Or less than this share, if it also has names that no clip has.
const NOT_ALL: f64 = 0.9;

/// A clip, and what a label file may know it by.
pub struct Subject<'a> {
    pub name: &'a str,
    pub duration: f64,
    /// The motion that the clip was made from: its file's whole path, or its name in a `.deck`.
    pub source: String,
    /// The clip's view of that motion.
    pub view: View,
    /// The label files that were given for the clip.
    pub files: &'a [PathBuf],
}

/// A clip's name in a label file.
#[derive(Clone, Copy)]
pub struct Match {
    /// An index into [`Keys::rows`].
    pub key: usize,
    pub view: View,
    /// Whether the key is the clip's name, or that of its original, to the letter.
    is_exact: bool,
}

impl Subject<'_> {
    /// The source, less any cut or mirror that its name tells of.
    pub fn original(&self) -> &str {
        self.view.lineage(&self.source).last().map_or(&self.source, |(name, _)| name)
    }

    /// An error means that several keys fit equally well.
    fn find(&self, keys: &Keys) -> Result<Option<Match>, ()> {
        let exact = |(name, view)| Some(Match { key: keys.exact(name)?, view, is_exact: true });
        let by_name = View::WHOLE.lineage(self.name).find_map(exact);
        let search = |(name, view)| Some((keys.find(name)?, view));
        match (by_name, self.view.lineage(&self.source).find_map(search)) {
            // The file's times are the source's, even if a part of it has been given its name.
            (Some(named), Some((found, view))) if found == Found::One(named.key) => {
                Ok(Some(Match { view, ..named }))
            }
            (Some(named), _) => Ok(Some(named)),
            (None, Some((Found::One(key), view))) => Ok(Some(Match { key, view, is_exact: false })),
            (None, Some((Found::Several, _))) => Err(()),
            (None, None) => Ok(None),
        }
    }
}

/// Each clip's match, and warnings.
pub fn matches(
    clips: &[&Subject],
    keys: &Keys,
    columns: &[LabelColumn],
) -> (Vec<Option<Match>>, Vec<String>) {
    let found = clips.iter().map(|clip| clip.find(keys)).collect_vec();
    let mut matches = found.iter().map(|found| found.ok().flatten()).collect_vec();
    // A key that names one clip to the letter is not also meant for a namesake in another folder.
    let mut owners = HashMap::<usize, Vec<&str>>::new();
    for (clip, found) in pairs(clips, &matches).filter(|(_, found)| found.is_exact) {
        owners.entry(found.key).or_default().push(clip.original());
    }
    for (clip, found) in clips.iter().zip(&mut matches) {
        found.take_if(|it| owners.get(&it.key).is_some_and(|all| !all.contains(&clip.original())));
    }

    let ambiguous = clips.iter().zip(&found).filter(|(_, found)| found.is_err()).collect_vec();
    let ambiguous = ambiguous.first().map(|(clip, _)| {
        format!(
            "several of its names fit the clip {}{}, which gets none of its labels; give the \
             clips' whole names",
            quote(clip.name),
            and_more(ambiguous.len())
        )
    });
    let mut is_used = vec![false; keys.rows.len()];
    matches.iter().flatten().for_each(|found| is_used[found.key] = true);
    let warnings = [
        few_warning(clips, &matches, keys, &is_used),
        spelling_warning(keys, &is_used),
        ambiguous,
        shared_warning(clips, &matches, keys),
        span_warning(clips, &matches, keys, columns),
    ];
    (matches, warnings.into_iter().flatten().collect())
}

/// The clips that have a match, each with it.
fn pairs<'a, 'b>(
    clips: &'a [&'a Subject<'b>],
    matches: &[Option<Match>],
) -> impl Iterator<Item = (&'a Subject<'b>, Match)> {
    clips.iter().zip(matches).filter_map(|(&clip, found)| Some((clip, (*found)?)))
}

fn few_warning(
    clips: &[&Subject],
    matches: &[Option<Match>],
    keys: &Keys,
    is_used: &[bool],
) -> Option<String> {
    let unused = is_used.iter().position(|is_used| !is_used);
    let count = matches.iter().flatten().count();
    let enough = if unused.is_some() { NOT_ALL } else { FEW };
    let unmatched = clips[matches.iter().position(Option::is_none)?].name;
    let theirs = keys.rows.get_index(unused.unwrap_or_default()).map_or("", |(name, _)| name);
    ((count as f64) < enough * clips.len() as f64).then(|| {
        format!(
            "its labels match {count} of {} clips; it has names such as {}, and the clips that it \
             misses have names such as {}",
            clips.len(),
            quote(theirs),
            quote(unmatched)
        )
    })
}

fn spelling_warning(keys: &Keys, is_used: &[bool]) -> Option<String> {
    let mut twins = keys.twins().find(|&[first, second]| is_used[first] != is_used[second])?;
    twins.sort_by_key(|&key| is_used[key]);
    let [unused, used] = twins.map(|key| keys.rows.get_index(key).map(|(name, _)| quote(name)));
    Some(format!("its rows for {} are left out; if they are for {}, spell it so", unused?, used?))
}

fn shared_warning(clips: &[&Subject], matches: &[Option<Match>], keys: &Keys) -> Option<String> {
    let mut first_clips = HashMap::new();
    pairs(clips, matches).filter(|(_, found)| !found.is_exact).find_map(|(clip, found)| {
        let first: &Subject = first_clips.entry(found.key).or_insert(clip);
        let (key, _) = keys.rows.get_index(found.key)?;
        (first.original() != clip.original()).then(|| {
            let [key, first, second] = [key.as_str(), first.name, clip.name].map(quote);
            format!(
                "its name {key} fits both {first} and {second}, which get the same labels; if they \
                 differ, give the clips' whole names"
            )
        })
    })
}

/// Times in frames or in milliseconds would otherwise go unnoticed.
fn span_warning(
    clips: &[&Subject],
    matches: &[Option<Match>],
    keys: &Keys,
    columns: &[LabelColumn],
) -> Option<String> {
    let columns = columns.iter().filter(|column| column.has_spans()).collect_vec();
    let uncut = pairs(clips, matches).filter(|(_, found)| found.view == View::WHOLE);
    let wrong = uncut.filter_map(|(clip, found)| {
        let cells = columns.iter().cartesian_product(&keys.rows[found.key]);
        let mut spans = cells.flat_map(|(column, &row)| column.labels(row)).flat_map(|it| it.span);
        // An annotator's last span often runs a little past the clip's end.
        let latest_end = 2.0 * clip.duration + 1.0;
        let is_late = |[start, end]: [f64; 2]| {
            start > clip.duration + 1.0 || (end.is_finite() && end > latest_end)
        };
        Some((clip, spans.find(|&span| span[1] < span[0] || is_late(span))?))
    });
    let wrong = wrong.collect_vec();
    let (clip, [start, end]) = wrong.first()?;
    Some(format!(
        "a label runs from {start} to {end} in the clip {} of {:.2} s{}; give times in seconds from \
         the clip's start",
        quote(clip.name),
        clip.duration,
        and_more(wrong.len())
    ))
}

fn and_more(count: usize) -> String {
    if count > 1 { format!(" (and {} more)", count - 1) } else { String::new() }
}

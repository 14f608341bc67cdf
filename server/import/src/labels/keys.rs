//! Finding clips in a label file, which seldom spells their names quite as the dataset does.

use std::collections::{HashMap, HashSet};
use std::iter::successors;

use indexmap::IndexMap;
use motiondeck_cache::labels::LabelColumn;
use motiondeck_shared::error::{Error, Result};

use super::read::is_usual_key;
use super::text;

const EXTENSIONS: [&str; 11] =
    ["bvh", "csv", "deck", "fbx", "json", "motion", "npy", "npz", "pkl", "pt", "txt"];

/// The clip names in a label file.
#[derive(Default)]
pub struct Keys {
    /// Each name, with the rows that have it.
    pub rows: IndexMap<String, Vec<usize>>,
    /// By each name's [`loose`] spelling.
    loose: HashMap<String, Found>,
    /// By the ends of those spellings, from the second folder on.
    ends: HashMap<String, Found>,
    /// Every folder in them.
    folders: HashSet<String>,
}

/// What a search gives.
#[derive(Clone, Copy, PartialEq)]
pub enum Found {
    /// An index into [`Keys::rows`].
    One(usize),
    Several,
}

impl Keys {
    pub fn new(column: &LabelColumn) -> Self {
        let mut keys = Self::default();
        for row in 0..column.row_bound() {
            for label in column.labels(row) {
                keys.rows.entry(label.text.into()).or_default().push(row);
            }
        }
        for (index, name) in keys.rows.keys().enumerate() {
            let add = |map: &mut HashMap<String, Found>, spelling: String| {
                map.entry(spelling)
                    .and_modify(|it| *it = Found::Several)
                    .or_insert(Found::One(index));
            };
            let name = loose(name);
            ends(&name).skip(1).for_each(|end| add(&mut keys.ends, end.into()));
            if let Some((folders, _)) = name.rsplit_once('/') {
                keys.folders.extend(folders.split('/').map(Into::into));
                // PHC and flattened copies of AMASS join the folders with underscores.
                add(&mut keys.ends, name.replace('/', "_"));
            }
            add(&mut keys.loose, name);
        }
        keys
    }

    /// The key that is spelled just so.
    pub fn exact(&self, name: &str) -> Option<usize> {
        self.rows.get_index_of(&*text::clean(name))
    }

    /// Pairs of keys that are spelled differently, and are the same to [`Self::find`].
    pub fn twins(&self) -> impl Iterator<Item = [usize; 2]> {
        let mut firsts = HashMap::new();
        let has_any = self.loose.len() < self.rows.len();
        let names = self.rows.keys().take_while(move |_| has_any).enumerate();
        let pairs = names.map(move |(at, name)| [*firsts.entry(loose(name)).or_insert(at), at]);
        pairs.filter(|[first, second]| first != second)
    }

    /// The key that has the longest end in common with a clip's path.
    pub fn find(&self, path: &str) -> Option<Found> {
        let loose = loose(path);
        let folders_above = [""].into_iter().chain(loose.split('/'));
        let mut ambiguous = None;
        for ((end, loose_end), above) in ends(path).zip(ends(&loose)).zip(folders_above) {
            // The file tells its clips apart by folders, so `4/walk` is not its `3/walk`.
            let in_other_folder =
                self.ends.get(loose_end).filter(|_| !self.folders.contains(above));
            let alike = self.loose.get(loose_end).or(in_other_folder).copied();
            match self.exact(end).map(Found::One).or(alike) {
                Some(Found::Several) => ambiguous = Some(Found::Several),
                Some(one) => return Some(one),
                None => {}
            }
        }
        ambiguous
    }
}

/// Which column names the clips: the one with the most of these `names`. Where one that is called
/// as usual has any, the others are not searched.
pub fn key_column<'a>(
    columns: &[LabelColumn],
    names: impl Iterator<Item = &'a str>,
) -> Result<usize> {
    let stem = |name: &str| loose(name.rsplit(['/', '\\']).next().unwrap_or(name));
    let stems: HashSet<String> = names.map(stem).collect();
    let best = |is_candidate: fn(&str) -> bool| {
        let candidates = columns.iter().enumerate().filter(|(_, it)| is_candidate(&it.name));
        let count = |it: &LabelColumn| it.texts().filter(|it| stems.contains(&stem(it))).count();
        candidates.rev().map(|(index, it)| (index, count(it))).max_by_key(|&(_, count)| count)
    };
    let usual = best(is_usual_key);
    let has_any = |&(_, count): &(usize, usize)| count > 0;
    let found = usual.filter(has_any).or_else(|| best(|_| true).filter(has_any)).or(usual);
    let index = found.map_or(0, |(index, _)| index);
    let name = &columns[index].name;
    if !is_usual_key(name) && stems.contains(&stem(name)) {
        let fix = "add a first row that names the columns, such as `name,category`";
        return Err(Error::format(format!("it starts with the clip `{name}`; {fix}")));
    }
    Ok(index)
}

/// A path, and then each of its ends that starts after a slash.
fn ends(path: &str) -> impl Iterator<Item = &str> {
    successors(Some(path), |rest| rest.split_once(['/', '\\']).map(|(_, end)| end))
}

/// A name without what differs between copies of one dataset.
fn loose(name: &str) -> String {
    let name = text::clean(name).to_lowercase().replace('\\', "/").replace(' ', "_");
    let (folders, file) = name.split_at(name.rfind('/').map_or(0, |slash| slash + 1));
    let with_extension = file.rsplit_once('.').filter(|(_, it)| EXTENSIONS.contains(it));
    let stem = with_extension.map_or(file, |(stem, _)| stem);
    // AMASS ends its SMPL-H and SMPL-X files differently, and PHC starts its keys with `0-`.
    let stem = stem.trim_end_matches("_poses").trim_end_matches("_stageii");
    let stem = stem.strip_prefix("0-").unwrap_or(stem);
    // A spreadsheet saves HumanML3D's `000021` as `21`.
    match stem.parse::<u64>() {
        Ok(number) => format!("{folders}{number}"),
        Err(_) => format!("{folders}{stem}"),
    }
}

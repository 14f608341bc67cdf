//! Pins of rows: which clip each row is on, and giving rows other clips.

use std::collections::HashMap;
use std::sync::Arc;

use motiondeck_shared::device::Device;
use motiondeck_shared::error::{Error, Result};

use super::{Contents, Pin, Table};
use crate::backend::{AssignError, CacheBackend, PinRequest, PinnedTable, RowChanges};
use crate::cancel::Cancel;
use crate::cuda::{CallerStream, StreamOrder};
use crate::dataset::Dataset;
use crate::ledger::{ClipKey, ClipRequest, Room};
use crate::sync::{lock, write};

/// A row, and the version of the clip that it is to be on.
type Change = (u32, Option<ClipKey>);

/// Which clip each row is on.
pub(super) struct RowClips {
    pub by_row: Vec<Option<ClipKey>>,
    /// How many rows are on each clip. The table holds exactly these clips.
    pub counts: HashMap<ClipKey, u32, lru::DefaultHasher>,
}

impl RowClips {
    /// The id of a row's clip, or an error that says why it has none.
    pub fn clip(&self, row: u32) -> Result<u32> {
        let empty = || Error::query(format!("environment {row} has no clip; reset it first"));
        self.get(row)?.map(|key| key.id).ok_or_else(empty)
    }

    fn get(&self, row: u32) -> Result<Option<ClipKey>> {
        self.by_row.get(row as usize).copied().ok_or_else(|| {
            let rows = self.by_row.len();
            Error::query(format!(
                "there is no environment or slot {row}; their ids are below {rows}"
            ))
        })
    }

    /// What a table with these rows has to do for some changes to distinct rows.
    fn difference(&self, changes: &[Change]) -> RowChanges {
        let changed = changes.iter().filter(|&&(row, key)| self.by_row[row as usize] != key);
        let mut left: Vec<_> =
            changed.clone().filter_map(|it| self.by_row[it.0 as usize]).collect();
        let mut taken: Vec<_> = changed.clone().filter_map(|&(_, key)| key).collect();
        left.sort_unstable();
        taken.sort_unstable();
        let is_outgoing = |same: &&[ClipKey]| {
            same.len() == self.counts[&same[0]] as usize && taken.binary_search(&same[0]).is_err()
        };
        let outgoing = left.chunk_by(PartialEq::eq).filter(is_outgoing).map(|same| same[0]);
        let rows = changed.map(|&(row, key)| (row, key.map(|key| key.id)));
        RowChanges { rows: rows.collect(), outgoing: outgoing.collect() }
    }

    fn set(&mut self, row: u32, key: Option<ClipKey>) {
        if let Some(key) = key {
            *self.counts.entry(key).or_default() += 1;
        }
        let Some(old) = std::mem::replace(&mut self.by_row[row as usize], key) else { return };
        let count = self.counts.get_mut(&old).expect("every row's clip is counted");
        *count -= 1;
        if *count == 0 {
            self.counts.remove(&old);
        }
    }
}

impl Pin {
    /// The id of the clip that each of these rows is on, if the row exists and has one.
    pub fn clips_at(&self, rows: &[u32]) -> Vec<Option<u32>> {
        let id = |by_row: &[Option<ClipKey>], row: u32| Some((*by_row.get(row as usize)?)?.id);
        let ids = |it: &mut Contents| rows.iter().map(|&row| id(&it.rows.by_row, row)).collect();
        self.with_contents(ids).unwrap_or_else(|_| vec![None; rows.len()])
    }

    /// By row: the id of its clip.
    pub fn rows(&self) -> Vec<Option<u32>> {
        let ids = |it: &mut Contents| it.rows.by_row.iter().map(|key| Some((*key)?.id)).collect();
        self.with_contents(ids).unwrap_or_default()
    }

    /// By row: the id of its clip, if `dataset` has that version of it.
    pub(crate) fn rows_in(&self, dataset: &Dataset) -> Vec<Option<u32>> {
        let is_current =
            |key: &ClipKey| dataset.is_live(key.id) && dataset[key.id].checksum == key.checksum;
        let id = |key: &Option<ClipKey>| Some(key.filter(is_current)?.id);
        let ids = self.with_contents(|contents| contents.rows.by_row.iter().map(id).collect());
        ids.unwrap_or_else(|_| vec![None; self.table_layout.rows as usize])
    }

    /// The room that there would be for `clips` if these distinct rows were empty.
    pub(crate) fn room(&self, dataset: &Arc<Dataset>, rows: &[u32], clips: &[u32]) -> Result<Room> {
        if self.with_table(|table| table.is_invalid || !table.pinned.is_connected())? {
            // Any assignment makes such a table anew.
            self.assign(dataset, &[], None)?;
        }
        let emptied = Vec::from_iter(rows.iter().map(|&row| (row, None)));
        let outgoing =
            self.with_contents(|contents| contents.rows.difference(&emptied).outgoing)?;
        let keys = clips.iter().map(|&clip| Ok(ClipRequest::of(dataset, clip)?.key));
        let pinned = self.with_table(|table| Arc::clone(&table.pinned))?;
        pinned.room(outgoing, keys.collect::<Result<_>>()?)
    }

    /// Puts a clip in each of some distinct rows, or empties the row. Returns whether it had to wait
    /// for a clip to load.
    ///
    /// Only the new clips have to fit, not the old ones beside them. A failure changes nothing, and
    /// a sample on another thread sees all of the old rows or all of the new.
    ///
    /// On a GPU the rows change in the order of `stream`: after every launch so far, and before any
    /// later one, on whatever stream. A graph's replays must be ordered with `stream`. With no
    /// stream given, a captured pin waits for the whole GPU.
    pub fn assign(
        &self,
        dataset: &Arc<Dataset>,
        changes: &[(u32, Option<u32>)],
        stream: Option<&CallerStream>,
    ) -> Result<bool> {
        let shared = self.shared()?;
        let stream = stream.filter(|stream| Device::Cuda(stream.gpu().ordinal()) == self.device);
        stream.map_or(Ok(()), |stream| stream.refuse_capture("giving rows other clips"))?;
        let _turn = lock(&shared.assigning);
        let changes = self.with_contents(|contents| self.check(contents, dataset, changes))??;
        let (pinned, backend, is_invalid) =
            self.with_table(|it| (Arc::clone(&it.pinned), Arc::clone(&it.backend), it.is_invalid))?;
        if is_invalid || !pinned.is_connected() {
            return self.assign_anew(backend, dataset, &changes);
        }
        let difference = self.with_contents(|contents| contents.rows.difference(&changes))?;
        if difference.rows.is_empty() {
            return self.commit(dataset, &changes, |_| Ok(false));
        }
        let staged = pinned.stage(dataset, difference)?;
        self.commit(dataset, &changes, |table| {
            // SAFETY: `commit` keeps the host's readers out of a table that is not released,
            // `streams` has all the launches, and `difference` counted the outgoing clips.
            let committed = unsafe { staged.commit(&shared.streams.order(stream)) };
            table.is_invalid = matches!(committed, Err(AssignError::Invalidated(_)));
            Ok(committed?)
        })
    }

    /// Whether assigning these clips may have to wait for a load or for a server. This is a hint.
    pub fn would_wait(&self, dataset: &Dataset, mut clips: impl Iterator<Item = u32>) -> bool {
        self.with_table(|table| table.pinned.has_resident(dataset, &mut clips)) != Ok(true)
    }

    /// Holds upcoming clips until rows take them, or a pin needs their room. It delays neither
    /// samples nor assignments.
    ///
    /// The caller numbers its upcoming clips by position. This forgets those before `first` and
    /// from `from` on. If it then holds all up to `from`, it loads a few megabytes of `clips` as the
    /// positions from there. It returns the position up to which it holds, which is `from` if there
    /// is no room, and less if a pin has taken clips back.
    pub fn prefetch(
        &self,
        dataset: &Arc<Dataset>,
        first: u64,
        from: u64,
        clips: &[u32],
    ) -> Result<u64> {
        self.with_table(|table| Arc::clone(&table.pinned))?.prefetch(dataset, first, from, clips)
    }

    /// Checks an assignment, and finds the version of each clip.
    fn check(
        &self,
        contents: &Contents,
        dataset: &Arc<Dataset>,
        changes: &[(u32, Option<u32>)],
    ) -> Result<Vec<Change>> {
        let (id, skeleton) = &self.skeletons[0];
        let is_alike = Arc::ptr_eq(dataset, &contents.dataset)
            || dataset.layout() == self.clip_layout
                && dataset.skeletons().get(*id as usize) == Some(skeleton);
        let check = |&(row, clip): &(u32, Option<u32>)| {
            contents.rows.get(row)?;
            let Some(clip) = clip else { return Ok((row, None)) };
            let key = ClipRequest::of(dataset, clip)?.key;
            if !is_alike || dataset[clip].skeleton != *id {
                let name = &dataset[clip].name;
                return Err(Error::query(format!(
                    "clip `{name}` has another skeleton; use clips of one"
                )));
            }
            Ok((row, Some(key)))
        };
        if !is_alike && changes.iter().all(|(_, clip)| clip.is_none()) {
            return Err(Error::query("the dataset lacks the rows' skeleton; make a new sampler"));
        }
        let mut rows: Vec<u32> = changes.iter().map(|&(row, _)| row).collect();
        rows.sort_unstable();
        if let Some([row, _]) = rows.array_windows().find(|[row, next]| row == next) {
            return Err(Error::query(format!("environment {row} is named twice; name each once")));
        }
        changes.iter().map(check).collect()
    }

    /// Lets `change` alter the table while no host thread reads it, and then notes the new rows.
    fn commit<T>(
        &self,
        dataset: &Arc<Dataset>,
        changes: &[Change],
        change: impl FnOnce(&mut Table) -> Result<T>,
    ) -> Result<T> {
        let mut table = write(&self.shared()?.table);
        Cancel::check()?;
        let changed =
            change(table.as_mut().filter(|_| self.is_open()).ok_or_else(|| self.released())?)?;
        let older = self.with_contents(|contents| {
            changes.iter().for_each(|&(row, key)| contents.rows.set(row, key));
            std::mem::replace(&mut contents.dataset, Arc::clone(dataset))
        });
        older.map(|_| changed)
    }

    /// Assigns by making a whole new table, since the old one is invalid or its server has gone.
    fn assign_anew(
        &self,
        backend: Arc<dyn CacheBackend>,
        dataset: &Arc<Dataset>,
        changes: &[Change],
    ) -> Result<bool> {
        let streams = &self.shared()?.streams;
        let skeleton = self.skeletons[0].0;
        let request = PinRequest::Rows { skeleton, count: self.table_layout.rows };
        let pinned: Arc<dyn PinnedTable> = backend.hold(dataset, &request, &self.owner)?;
        let mut all = self.with_contents(|contents| contents.rows.by_row.clone())?;
        changes.iter().for_each(|&(row, key)| all[row as usize] = key);
        let filled = (0..).zip(all).filter_map(|(row, key)| Some((row, key?)));
        let find = |(row, key): (u32, ClipKey)| match ClipRequest::of(dataset, key.id) {
            Ok(found) if found.key == key => Ok((row, Some(key.id))),
            _ => Err(Error::server_gone(format!(
                "the server is back without the clip that environment {row} is on; reset every \
                 environment in one call"
            ))),
        };
        let rows = filled.map(find).collect::<Result<_>>()?;
        let staged =
            Arc::clone(&pinned).stage(dataset, RowChanges { rows, outgoing: Vec::new() })?;
        // SAFETY: nothing else knows of the new table, and no clip leaves it.
        let stalled = unsafe { staged.commit(&StreamOrder::default()) }?;
        self.commit(dataset, changes, |table| {
            if streams.was_captured() {
                return Err(Error::server_gone(
                    "the server was restarted, and a CUDA graph still reads the old one's memory; \
                     make a new sampler or library, and capture the graph again",
                ));
            }
            let old = std::mem::replace(table, Table { pinned, backend, is_invalid: false });
            old.pinned.release(streams.fences());
            Ok(stalled)
        })
    }
}

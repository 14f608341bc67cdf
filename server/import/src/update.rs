//! Bringing a plan's slot in the store up to date, and repairing it when a clip is damaged.
//!
//! The store is made from the sources alone, so one that is missing or will not open is built again.

use std::collections::HashMap;
use std::fs::File;
use std::sync::{Arc, Mutex};

use motiondeck_cache::fork::PerProcess;
use motiondeck_cache::sync::lock;
use motiondeck_cache::{Dataset, Repair};
use motiondeck_shared::error::{Error, Result};

use crate::builder::StoreBuilder;
use crate::plan::Plan;
use crate::provenance::Stored;
use crate::snapshot::Snapshot;
use crate::spec::ImportSpec;
use crate::stamp::Inode;
use crate::store::{self, Inventory, Slot};

/// Why the store is updated. The file is the one that the caller reads, and may have been deleted.
#[derive(Clone, Copy)]
pub enum Reason<'a> {
    Open,
    /// A source that cannot be read now keeps the clips that it had.
    Rescan(&'a Arc<File>),
    /// A clip in the file failed its checksum.
    Damage(&'a Arc<File>),
}

pub struct Update<'a> {
    plan: &'a Plan,
    slot: Slot,
    reason: Reason<'a>,
}

impl<'a> Update<'a> {
    pub fn new(plan: &'a Plan, reason: Reason<'a>) -> Self {
        Self { plan, slot: plan.slot(), reason }
    }

    /// The stored import, if it is up to date.
    pub fn current(&self) -> Option<Stored> {
        self.open(&self.slot).filter(|stored| self.is_current(stored))
    }

    /// Carries out the plan, unless an earlier import has.
    pub fn run(&self, shows_progress: bool) -> Result<Stored> {
        let own = match self.reason {
            Reason::Open => None,
            Reason::Rescan(file) | Reason::Damage(file) => {
                Stored::read(Arc::clone(file), self.plan)
            }
        };
        let own = match own {
            Some(own) if self.is_current(&own) => return Ok(own),
            outdated => outdated,
        };
        let lock = self.slot.lock(&self.plan.sources);
        // Another process may have done the work, perhaps while this one waited for the lock.
        let old = match self.open(&self.slot) {
            Some(shared) if self.is_current(&shared) && !self.loses(&shared, own.as_ref()) => {
                return Ok(shared);
            }
            shared => own.or(shared).or_else(|| self.similar()),
        };
        Inventory::of(&self.plan.store_folder).inspect(Inventory::remove_leftovers).ok();
        let unwritable = |error| store::write_error(&self.plan.store_folder, &error);
        let build = |file| {
            StoreBuilder::new(self.plan, file, old.as_ref(), self.is_rescan(), shows_progress)?
                .build()
        };
        let replaced = lock.and_then(|lock| lock.start()).map_err(unwritable).and_then(|pending| {
            let stored = build(Arc::clone(pending.file()))?;
            if stored.dataset.is_some() {
                pending.commit().map_err(unwritable)?;
            }
            Ok(stored)
        });
        match (replaced, self.reason) {
            // Readers are waiting for the damaged clip, so any disk will do.
            (Err(failure), Reason::Damage(_)) => {
                tempfile::tempfile().ok().and_then(|file| build(file.into()).ok()).ok_or(failure)
            }
            (replaced, _) => replaced,
        }
    }

    fn open(&self, slot: &Slot) -> Option<Stored> {
        Stored::read(Arc::new(slot.open().ok()?), self.plan)
    }

    /// A list of entries gets a new slot when a file joins or leaves it. The latest import from
    /// the same folder then supplies the clips that have not changed.
    fn similar(&self) -> Option<Stored> {
        let inventory = self.plan.has_entry_list.then(|| Inventory::of(&self.plan.store_folder))?;
        let sources: Vec<_> = self.plan.sources.iter().map(|it| it.display().to_string()).collect();
        let mut latest_first = inventory.ok()?.entries.into_iter().rev();
        latest_first.find_map(|it| (it.sources == sources).then(|| self.open(&it.slot))?)
    }

    fn is_current(&self, Stored { provenance, file, .. }: &Stored) -> bool {
        let is_damaged = matches!(self.reason, Reason::Damage(damaged)
            if Inode::of_file(damaged) == Inode::of_file(file));
        let is_from_rescan =
            provenance.keeps_old_options || provenance.reports.iter().any(|it| it.is_stale);
        // A file that the system would not supply is worth another try once it opens.
        let mut files = provenance.of(self.plan);
        !is_damaged
            && provenance.digest == self.plan.digest
            && (self.is_rescan() || !is_from_rescan)
            && files.all(|it| !it.report.is_transient || File::open(&it.file.path).is_err())
    }

    fn is_rescan(&self) -> bool {
        matches!(self.reason, Reason::Rescan(_))
    }

    /// Whether taking another process's import would lose clips that a rescan keeps, or would
    /// change how a loaded file is read.
    fn loses(&self, shared: &Stored, own: Option<&Stored>) -> bool {
        let Some(own) = own.filter(|_| self.is_rescan()) else { return false };
        let own: HashMap<_, _> = own.provenance.iter().map(|it| (it.0.stable_key, it)).collect();
        shared.provenance.iter().any(|(record, report)| {
            own.get(&record.stable_key).is_some_and(|(own_record, own_report)| {
                own_report.declined != report.declined
                    || (record.clips.is_empty() && !own_record.clips.is_empty())
            })
        })
    }
}

/// Rebuilds a store when a read finds a damaged clip. Readers keep their dataset, and take from the
/// new store only the clips that fail in the old.
pub struct StoreRepair {
    spec: ImportSpec,
    original: Arc<File>,
    rebuilt: PerProcess<Mutex<Option<Rebuilt>>>,
}

struct Rebuilt {
    dataset: Arc<Dataset>,
    file: Arc<File>,
}

impl StoreRepair {
    pub fn new(spec: &ImportSpec, original: Arc<File>) -> Self {
        Self { spec: spec.clone().absolute(), original, rebuilt: PerProcess::new() }
    }

    /// Intact clips are copied, so only the sources of the damaged ones are read.
    fn rebuild(&self, damaged: &Arc<File>) -> Result<Rebuilt> {
        let no_clip = || Error::format("its sources no longer give a clip; put them back");
        let mut snapshot = Snapshot::take(&self.spec)?;
        if snapshot.in_place.is_some() {
            return Err(no_clip());
        }
        snapshot.mark_open_files();
        let update = Update::new(&snapshot.plan, Reason::Damage(damaged));
        let Stored { dataset, file, .. } = update.run(false)?;
        let dataset = Arc::new(dataset.ok_or_else(no_clip)?);
        log::warn!(
            "{} was damaged, and was rebuilt from its sources",
            update.slot.deck().display()
        );
        Ok(Rebuilt { dataset, file })
    }
}

impl Repair for StoreRepair {
    fn copy(&self, failed: Option<&Arc<Dataset>>) -> Result<Arc<Dataset>> {
        let mut rebuilt = lock(self.rebuilt.get());
        let damaged = match &*rebuilt {
            None => &self.original,
            Some(it) if failed.is_some_and(|failed| Arc::ptr_eq(failed, &it.dataset)) => &it.file,
            Some(it) => return Ok(Arc::clone(&it.dataset)),
        };
        let fresh = self.rebuild(damaged)?;
        Ok(Arc::clone(&rebuilt.insert(fresh).dataset))
    }
}

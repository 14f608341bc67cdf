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

use crate::builder;
use crate::plan::Plan;
use crate::provenance::Stored;
use crate::snapshot::Snapshot;
use crate::spec::ImportSpec;
use crate::stamp::Inode;
use crate::store::{self, Slot};

/// Why the store is updated. The file is the one that the caller reads, and may have been deleted.
#[derive(Clone, Copy)]
pub enum Reason<'a> {
    Open,
    /// A source that cannot be read now keeps the clips that it had.
    Rescan(&'a Arc<File>),
    /// A clip in the file failed its checksum.
    Damage(&'a Arc<File>),
}

/// The stored import, if it is up to date.
pub fn current(plan: &Plan) -> Option<Stored> {
    open(&plan.slot(), plan).filter(|stored| is_current(stored, plan, Reason::Open))
}

/// Carries out the plan, unless an earlier import has.
pub fn run(plan: &Plan, reason: Reason) -> Result<Stored> {
    let is_rescan = matches!(reason, Reason::Rescan(_));
    let mut own = match reason {
        Reason::Open => None,
        Reason::Rescan(file) | Reason::Damage(file) => Stored::read(Arc::clone(file), plan),
    };
    if let Some(own) = own.take_if(|own| is_current(own, plan, reason)) {
        return Ok(own);
    }
    let slot = plan.slot();
    let lock = slot.lock(&plan.sources);
    // Another process may have done the work, perhaps while this one waited for the lock.
    let mut shared = open(&slot, plan);
    let loses_own = |it: &Stored| is_rescan && own.as_ref().is_some_and(|own| loses(it, own));
    if let Some(shared) = shared.take_if(|it| is_current(it, plan, reason) && !loses_own(it)) {
        return Ok(shared);
    }
    let old = own.or(shared).or_else(|| similar(plan));
    let _ = store::remove_leftovers(&plan.store_folder);
    let unwritable = |error| store::write_error(&plan.store_folder, &error);
    let build = |file| builder::build(plan, file, old.as_ref(), is_rescan);
    let replaced = lock.and_then(|lock| slot.start(lock)).map_err(unwritable).and_then(|pending| {
        let stored = build(Arc::clone(&pending.file))?;
        if stored.dataset.is_some() {
            pending.commit().map_err(unwritable)?;
        }
        Ok(stored)
    });
    match (replaced, reason) {
        // Readers are waiting for the damaged clip, so any disk will do.
        (Err(failure), Reason::Damage(_)) => {
            tempfile::tempfile().ok().and_then(|file| build(file.into()).ok()).ok_or(failure)
        }
        (replaced, _) => replaced,
    }
}

fn open(slot: &Slot, plan: &Plan) -> Option<Stored> {
    Stored::read(Arc::new(slot.open().ok()?), plan)
}

/// A list of entries gets a new slot when a file joins or leaves it. The latest import from the
/// same folder then supplies the clips that have not changed.
fn similar(plan: &Plan) -> Option<Stored> {
    let entries = plan.has_entry_list.then(|| store::entries(&plan.store_folder))?.ok()?;
    let sources: Vec<_> = plan.sources.iter().map(|it| it.display().to_string()).collect();
    entries.iter().filter(|it| it.sources == sources).find_map(|it| open(&it.slot, plan))
}

fn is_current(Stored { provenance, file, .. }: &Stored, plan: &Plan, reason: Reason) -> bool {
    let is_from_rescan =
        provenance.keeps_old_options || provenance.reports.iter().any(|it| it.is_stale);
    let suits_reason = match reason {
        Reason::Open => !is_from_rescan,
        Reason::Rescan(_) => true,
        Reason::Damage(bad) => !is_from_rescan && Inode::of_file(bad) != Inode::of_file(file),
    };
    // A file that the system would not supply is worth another try once it opens.
    let mut failed = provenance.of(plan).filter(|it| it.report.is_transient);
    suits_reason
        && provenance.digest == plan.digest
        && failed.all(|it| File::open(&it.file.path).is_err())
}

/// Whether taking another process's import would lose clips that a rescan keeps, or would change
/// how a loaded file is read.
fn loses(shared: &Stored, own: &Stored) -> bool {
    let own: HashMap<_, _> = own.provenance.iter().map(|it| (it.0.stable_key, it)).collect();
    shared.provenance.iter().any(|(record, report)| {
        own.get(&record.stable_key).is_some_and(|(own_record, own_report)| {
            own_report.declined != report.declined
                || (record.clips.is_empty() && !own_record.clips.is_empty())
        })
    })
}

/// Rebuilds a store when a read finds a damaged clip. Readers keep their dataset, and take from the
/// new store only the clips that fail in the old.
pub struct StoreRepair {
    spec: ImportSpec,
    original: Arc<File>,
    rebuilt: PerProcess<Mutex<Option<Rebuilt>>>,
}

type Rebuilt = (Arc<Dataset>, Arc<File>);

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
        let Stored { dataset, file, .. } = run(&snapshot.plan, Reason::Damage(damaged))?;
        let dataset = Arc::new(dataset.ok_or_else(no_clip)?);
        let path = snapshot.plan.slot().deck();
        log::warn!("{} was damaged, and was rebuilt from its sources", path.display());
        Ok((dataset, file))
    }
}

impl Repair for StoreRepair {
    fn copy(&self, failed: Option<&Arc<Dataset>>) -> Result<Arc<Dataset>> {
        let mut rebuilt = lock(self.rebuilt.get());
        let damaged = match &*rebuilt {
            None => &self.original,
            Some((copy, file)) if failed.is_some_and(|failed| Arc::ptr_eq(failed, copy)) => file,
            Some((copy, _)) => return Ok(Arc::clone(copy)),
        };
        let fresh = self.rebuild(damaged)?;
        Ok(Arc::clone(&rebuilt.insert(fresh).0))
    }
}

//! Running an import, and running it again.

use std::fs::File;
use std::iter::repeat;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::sleep;

use motiondeck_cache::Dataset;
use motiondeck_shared::error::{Error, Flag, Message, Result};
use motiondeck_shared::message;
use motiondeck_shared::options::Velocities;

use crate::mirror::{self, original_name, unmirrored_name};
use crate::plan::{Plan, SourceFile};
use crate::provenance::{ClipOrigin, FileResult, Provenance, Stored};
use crate::reader::DECK_FORMAT;
use crate::report::Report;
use crate::snapshot::{ConfigFile, Snapshot};
use crate::spec::{ImportSpec, is_url};
use crate::update::{self, Reason, StoreRepair};
use crate::{labels, option_use, store};

/// A dataset, and how it was made.
pub struct Import {
    /// The clips, in the store or in a `.deck` that was opened in place.
    pub dataset: Dataset,
    /// What was assumed and skipped.
    pub report: Report,
    /// What [`ImportSpec::rescan`] needs of this import. It is small enough to keep.
    pub previous: PreviousImport,
    pub(crate) spec: ImportSpec,
}

/// What a rescan compares the sources with.
pub struct PreviousImport {
    /// The store's file. A `.deck` that was opened in place has none.
    store: Option<Arc<File>>,
    signature: u128,
    config_files: Vec<ConfigFile>,
    /// Files that are worth another try once they open, even if they have not changed.
    retries: Vec<PathBuf>,
}

impl ImportSpec {
    /// Imports the sources, or reuses their last import.
    pub fn import(&self) -> Result<Import> {
        if self.sources.is_empty() {
            return Err(Error::format("no source was given; name a motion file or a folder"));
        }
        self.options.check(Message::from)?;
        let mut snapshot = Snapshot::take(self)?;
        let mut stored = None;
        if snapshot.in_place.is_none() {
            stored = update::current(&snapshot.plan);
            match (&stored, self.debounce) {
                (Some(_), _) => {}
                (None, Some(time)) => snapshot = snapshot.debounce(self, &|| sleep(time))?,
                (None, None) => snapshot.mark_open_files(),
            }
        }
        Import::new(self, snapshot, stored, Reason::Open)
    }

    /// Imports the sources again, or gives `None` if nothing has changed. A changed file is read
    /// once it has stayed the same for one `wait`.
    pub fn rescan(&self, previous: &PreviousImport, wait: &dyn Fn()) -> Result<Option<Import>> {
        let PreviousImport { store, signature, config_files, retries } = previous;
        if store.is_none() && config_files.iter().all(ConfigFile::is_unchanged) {
            return Ok(None);
        }
        let must_read = store.is_none() || retries.iter().any(|path| File::open(path).is_ok());
        let has_changed = |snapshot: &Snapshot| must_read || snapshot.signature() != *signature;
        let mut snapshot = Snapshot::take(self)?;
        // A URL never gives a half-written file.
        let is_remote = self.sources.iter().all(|source| source.path().is_some_and(is_url));
        if has_changed(&snapshot) && !is_remote {
            snapshot = snapshot.debounce(self, wait)?;
        }
        if let Some(outage) = snapshot.plan.outage {
            return Err(outage);
        }
        let reason = store.as_ref().map_or(Reason::Open, Reason::Rescan);
        has_changed(&snapshot).then(|| Import::new(self, snapshot, None, reason)).transpose()
    }
}

impl Import {
    /// `stored` is the import in the store, if that is known to be up to date.
    fn new(
        spec: &ImportSpec,
        snapshot: Snapshot,
        stored: Option<Stored>,
        reason: Reason,
    ) -> Result<Self> {
        let signature = snapshot.signature();
        let Snapshot { plan, in_place, config_files } = snapshot;
        let mut report = Report { plan, provenance: Provenance::default(), option_notes: vec![] };
        let (mut dataset, store) = match in_place {
            Some(dataset) => (dataset, None),
            None => {
                let limit = store::limit()?;
                let update = || update::run(&report.plan, reason);
                let Stored { dataset, provenance, file } = stored.map_or_else(update, Ok)?;
                // A store that cannot be trimmed can still be read.
                let _ = store::trim(&report.plan.store_folder, limit);
                report.provenance = provenance;
                report.check(spec.options.strict)?;
                let dataset = dataset.expect("`check` refuses an import with no clip");
                let repair = Arc::new(StoreRepair::new(spec, Arc::clone(&file)));
                (dataset.with_repair(repair), Some(file))
            }
        };
        let provenance = store.is_some().then_some(&report.provenance);
        if let Some((labels, warnings)) = labels::gather(&dataset, &report.plan, provenance)? {
            dataset = dataset.with_labels(labels);
            report.plan.notes.extend(warnings);
        }
        let failed = report.files().filter(|it| it.report.is_transient);
        let retries = failed.filter_map(|it| std::path::absolute(&it.file.path).ok()).collect();
        let previous = PreviousImport { store, signature, config_files, retries };
        let mut import = Self { dataset, report, previous, spec: spec.clone() };
        import.report.option_notes = import.check_options(reason)?;
        Ok(import)
    }

    /// Refuses an option that no file takes, or gives notes on those that have no effect.
    fn check_options(&self, reason: Reason) -> Result<Vec<Message>> {
        let Self { report, spec, dataset, .. } = self;
        let settings = &*report.plan.settings;
        let mut notes = if spec.profile.is_some() {
            // A drop-in class passes its trainer's robot, whatever its files need.
            Vec::new()
        } else if self.is_in_place() {
            let option_use = option_use::of_deck(dataset, &report.plan.read_options(settings));
            option_use::unused([(settings, &option_use)].into_iter())
        } else {
            let files = report.loaded_files();
            option_use::unused(files.map(|it| (&*it.file.settings, &it.report.option_use)))
        };
        // An option may be meant for a file that was skipped, or that has since been removed.
        if matches!(reason, Reason::Open) && !notes.is_empty() && report.skipped().is_empty() {
            return Err(Error::format(&notes[0]));
        }
        let velocities = spec.options.velocities.filter(|_| !dataset.layout().keeps_velocities());
        if velocities == Some(Velocities::File) {
            let given = Flag::Velocities.text("file");
            let bodies = Flag::Layout.text("bodies");
            notes.push(message!("{} has no effect in the joints layout; add {}", given, bodies));
        }
        notes.extend(self.check_mirrors(reason)?);
        Ok(notes)
    }

    /// Refuses an import that asks for mirrors and can make none, or gives a note if it has added
    /// mirrors to clips that came with their own.
    fn check_mirrors(&self, reason: Reason) -> Result<Option<Message>> {
        let Self { report, dataset, .. } = self;
        let selectors =
            self.clip_origins().map(|(id, it, origin)| (id, &it.file.selectors[origin.selector]));
        let mut mirrors = selectors.filter(|(_, selector)| selector.is_mirror).peekable();
        if mirrors.peek().is_none() && matches!(reason, Reason::Open) {
            let problems = report.files().flat_map(|it| repeat(it.file).zip(&it.report.problems));
            let mut refusals = problems.filter(|(_, why)| why.subject.ends_with(mirror::SUBJECT));
            if let Some((file, why)) = refusals.next() {
                let path = file.path.display();
                return Err(Error::Format(message!("cannot mirror {path}: {}", why.text)));
            }
        }
        let added = mirrors.filter(|(_, selector)| !selector.lacks_original);
        let mut originals = added.filter_map(|(id, _)| original_name(&dataset[id].name));
        let is_mirror_of_another = |name: &&str| {
            let unmirrored = unmirrored_name(name);
            unmirrored != *name && dataset.id(&unmirrored).is_ok()
        };
        Ok(originals.find(is_mirror_of_another).map(|name| {
            let why = "is a mirror by its name, so that its motion is now there twice; leave";
            message!("`{name}` {why} {} out for a dataset that has its own mirrors", Flag::Mirror)
        }))
    }

    /// The store that this import uses, or would use if it needed one. `None` if there is none.
    pub fn store_folder(&self) -> Option<PathBuf> {
        self.spec.options.store_folder().ok()
    }

    pub(crate) fn is_in_place(&self) -> bool {
        self.previous.store.is_none()
    }

    /// The format of each clip's file, by clip id.
    pub fn formats(&self) -> Vec<&str> {
        let mut formats = vec![DECK_FORMAT; self.dataset.clips().len()];
        for (id, result, _) in self.clip_origins() {
            formats[id as usize] = &result.report.format;
        }
        formats
    }

    /// Each clip's id, its file and its place in that file. A `.deck` opened in place gives none.
    pub(crate) fn clip_origins(&self) -> impl Iterator<Item = (u32, FileResult<'_>, &ClipOrigin)> {
        let ids = self.dataset.source_order();
        self.report.files().flat_map(move |result| {
            result.clips.iter().map(move |(origin, position)| (ids[*position], result, origin))
        })
    }

    /// Every file that went into the import, which no output may replace.
    pub fn input_files(&self) -> Vec<PathBuf> {
        input_files(&self.spec, &self.report.plan)
    }
}

/// [`Import::input_files`] for a plan that need not have been carried out.
pub(crate) fn input_files(spec: &ImportSpec, plan: &Plan) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> = spec.paths().map(Into::into).collect();
    paths.extend(spec.options.robots.iter().chain(plan.robots.files()).cloned());
    paths.extend(plan.label_files.iter().cloned());
    paths.extend(plan.files.iter().flat_map(SourceFile::parts));
    paths
}

/// A dataset's hash as clients see it.
pub fn hash_text(dataset: &Dataset) -> String {
    format!("{:032x}", dataset.hash())
}

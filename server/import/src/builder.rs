//! Writing a new store. Threads append clips as they come, and the source order is restored at the
//! end, so that nothing a user sees depends on their timing.

use std::borrow::Cow;
use std::cell::LazyCell;
use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};

use indexmap::IndexSet;
use indicatif::ProgressBar;
use motiondeck_cache::deck_file::{Extent, Writer};
use motiondeck_cache::sync::{into_inner, lock};
use motiondeck_cache::{Cancel, ClipRecord, Dataset};
use motiondeck_shared::clip::encode;
use motiondeck_shared::error::{Error, Flag, Result};
use motiondeck_shared::shape::Visuals;
use motiondeck_shared::skeleton::Skeleton;
use motiondeck_shared::{codec, message};

use crate::diagnostic::Diagnostic;
use crate::names::{Unnamed, names};
use crate::option_use::{self, FILE_OPTIONS, may_decline};
use crate::plan::{Origin, Plan, SourceFile};
use crate::profile::move_shapes;
use crate::provenance::{ClipOrigin, FileRecord, FileReport, Provenance, Stored};
use crate::reader::{self, Frames, ImportedClip, Refusal};
use crate::snapshot::UNFINISHED;
use crate::{parallel, progress, store};

/// The clips that a file has added to the new store.
type Clips = Vec<(ClipOrigin, ClipRecord)>;
/// A file's entry in the old store.
type Earlier<'a> = (&'a FileRecord, &'a FileReport);

struct Builder<'a> {
    plan: &'a Plan,
    old_dataset: Option<&'a Dataset>,
    by_fingerprint: HashMap<u128, Earlier<'a>>,
    /// In a rescan only: the files that have clips in the old store.
    by_stable_key: Option<HashMap<u64, Earlier<'a>>>,
    writer: Mutex<Writer<'a>>,
    no_visuals: Extent,
    /// For each robot, once a clip uses it: its visuals, and the notes on its model and meshes.
    robot_visuals: Vec<OnceLock<(Option<Extent>, Vec<Diagnostic>)>>,
    /// The distinct reports, which files refer to by index to save memory.
    reports: Mutex<IndexSet<FileReport>>,
    /// The first error in writing, which ends the import.
    failure: OnceLock<Error>,
    progress: ProgressBar,
    clip_count: AtomicU64,
}

/// Writes a store into an empty file. If no file gives a clip, the store is left unfinished.
///
/// In a rescan, a file that now gives no clip keeps those that it has in the `old` store.
pub fn build(
    plan: &Plan,
    file: Arc<File>,
    old: Option<&Stored>,
    is_rescan: bool,
) -> Result<Stored> {
    let unwritable = |error| store::write_error(&plan.store_folder, &error);
    let mut writer = Writer::new(&file, plan.variant.layout).map_err(unwritable)?;
    let earlier = old.into_iter().flat_map(|old| old.provenance.iter());
    let loaded = earlier.clone().filter(|(record, _)| !record.clips.is_empty());
    let builder = Builder {
        plan,
        old_dataset: old.and_then(|old| old.dataset.as_ref()),
        by_fingerprint: earlier.map(|it| (it.0.fingerprint, it)).collect(),
        by_stable_key: is_rescan.then(|| loaded.map(|it| (it.0.stable_key, it)).collect()),
        no_visuals: writer.add_visuals(&Visuals::default()).map_err(unwritable)?,
        writer: Mutex::new(writer),
        robot_visuals: plan.robots.models.iter().map(|_| OnceLock::new()).collect(),
        reports: Mutex::default(),
        failure: OnceLock::new(),
        progress: progress::bar("importing", plan.files.len(), "files"),
        clip_count: AtomicU64::new(0),
    };
    let mut results = parallel::map(&plan.files, |file| builder.share(builder.add_file(file)));
    let (misread, keeps_old_options) = builder.misread(&results);
    let reread = parallel::map(&misread, |(index, declinable)| {
        builder.share(builder.read(&plan.files[*index], declinable))
    });
    misread.iter().zip(reread).for_each(|((index, _), result)| results[*index] = result);
    builder.check()?;
    builder.finish(results, keeps_old_options, Arc::clone(&file))
}

impl<'a> Builder<'a> {
    fn add_file(&self, file: &SourceFile) -> (FileReport, Clips) {
        if self.check().is_err() {
            return Default::default();
        }
        let result = self.copy_unchanged(file).unwrap_or_else(|| {
            // Most disputed options are meant for other files, so the first reading assumes that.
            let mut declinable = Vec::from(FILE_OPTIONS);
            declinable.retain(|&option| self.plan.files.len() > 1 && may_decline(file, option));
            let (report, clips) = self.read(file, &declinable);
            let stale = clips.is_empty().then(|| self.copy_stale(file, &report));
            stale.flatten().unwrap_or((report, clips))
        });
        self.progress.inc(1);
        result
    }

    /// Replaces a report with its index among the distinct ones.
    fn share(&self, (report, clips): (FileReport, Clips)) -> (usize, Clips) {
        (lock(&self.reports).insert_full(report).0, clips)
    }

    /// The files that obeyed an option that they should decline, or the reverse, each with the
    /// options to decline. A rescan leaves a loaded file as it was, and says whether it had to.
    fn misread(&self, results: &[(usize, Clips)]) -> (Vec<(usize, Vec<Flag>)>, bool) {
        let reports = lock(&self.reports);
        let files = self.plan.files.iter().zip(results.iter().map(|(index, _)| &reports[*index]));
        let used = LazyCell::new(|| option_use::used(files.clone()));
        let mut misread = Vec::new();
        let mut keeps_old_options = false;
        for (index, (file, report)) in files.clone().enumerate() {
            if report.option_use.disputed.is_empty() || report.is_stale {
                continue;
            }
            let mut declined = option_use::declined(file, report, &used);
            if let Some((_, old)) = self.loaded(file)
                && old.option_use == report.option_use
            {
                keeps_old_options |= old.declined != declined;
                declined.clone_from(&old.declined);
            }
            if declined != report.declined {
                misread.push((index, declined));
            }
        }
        (misread, keeps_old_options)
    }

    /// In a rescan: the version of a file whose clips are in service.
    fn loaded(&self, file: &SourceFile) -> Option<Earlier<'a>> {
        self.by_stable_key.as_ref()?.get(&file.stable_key()).copied()
    }

    /// `None` if the file has changed, or if one of its clips in the old store is damaged.
    fn copy_unchanged(&self, file: &SourceFile) -> Option<(FileReport, Clips)> {
        let (record, report) = *self.by_fingerprint.get(&file.fingerprint)?;
        if report.is_transient || (report.is_stale && self.by_stable_key.is_none()) {
            return None;
        }
        Some((report.clone(), self.copy(file, record, false)?))
    }

    /// The clips of a file's last good version, with what is wrong `now`. A file that the user
    /// named must give its own clips, once it is finished.
    fn copy_stale(&self, file: &SourceFile, now: &FileReport) -> Option<(FileReport, Clips)> {
        let (record, report) = self.loaded(file)?;
        if file.origin == Origin::Named && !file.is_unfinished {
            return None;
        }
        let mut why =
            now.problems.first().cloned().unwrap_or(Diagnostic::new("it holds no motion"));
        why.text = message!("{} (its earlier version stays in service)", why.text);
        let is_transient = now.is_transient;
        let report =
            FileReport { problems: vec![why], is_transient, is_stale: true, ..report.clone() };
        Some((report, self.copy(file, record, true)?))
    }

    /// Copies a file's clips from the old store.
    fn copy(&self, file: &SourceFile, record: &FileRecord, is_stale: bool) -> Option<Clips> {
        let dataset = self.old_dataset?;
        let mut added = Added::default();
        for (origin, position) in &record.clips {
            // A stale clip's robot may have changed, so its visuals come from the old store too.
            let origin = ClipOrigin { robot: origin.robot.filter(|_| !is_stale), ..origin.clone() };
            let id = *dataset.source_order().get(*position)?;
            let bytes = dataset.read_joined(&[id]).ok()?;
            let clip = ImportedClip::stored(origin, dataset, id, &bytes);
            self.add_clip(file, clip, &mut added).ok()?;
        }
        Some(added.clips)
    }

    fn read(&self, file: &SourceFile, declinable: &[Flag]) -> (FileReport, Clips) {
        let mut added = Added::default();
        // An unfinished file is read only as far as it takes to see that it is a motion.
        let read =
            reader::read(self.plan, file, declinable, &mut |clip| match file.is_unfinished {
                true => Err(Refusal::Stop),
                false => self.add_clip(file, clip, &mut added),
            });
        let has_changed = !file.is_unfinished && self.plan.fingerprint(file) != file.fingerprint;
        let (is_transient, why) = match read {
            // Nobody is waiting for a file that is no motion, such as a growing log.
            Err(Error::NoMotion(_)) => return Default::default(),
            _ if file.is_unfinished || has_changed => (has_changed, Diagnostic::new(UNFINISHED)),
            Ok(report) => return (report, added.clips),
            Err(error) => (matches!(error, Error::Io(_)), Diagnostic::new(error)),
        };
        (FileReport { problems: vec![why], is_transient, ..FileReport::default() }, Vec::new())
    }

    fn add_clip(
        &self,
        file: &SourceFile,
        clip: ImportedClip,
        added: &mut Added,
    ) -> Result<(), Refusal> {
        let ImportedClip { origin, skeleton, frames, deck } = clip;
        let (bytes, channels): (Cow<_>, Cow<_>) = match frames {
            Frames::Encoded(bytes, form) => (bytes.into(), form.channels.into()),
            Frames::Decoded(motion) => {
                let bytes = encode(motion, skeleton, self.plan.variant.layout)?;
                (bytes.into(), motion.channel_specs().into())
            }
        };
        let visuals = match (origin.robot, deck) {
            (Some(robot), _) => self.robot_visuals(file.settings.robots.start + robot, skeleton)?,
            (None, Some((_, id))) if let Some(&known) = added.visuals.get(&id) => known,
            (None, Some((deck, id))) => {
                let mut visuals = deck.visuals(id)?;
                move_shapes(&mut visuals, &deck.skeletons()[id as usize], skeleton);
                let extent = self.write(|writer| writer.add_visuals(&visuals))?;
                *added.visuals.entry(id).or_insert(extent)
            }
            (None, None) => self.no_visuals,
        };
        let record = self.write(|writer| {
            let skeleton = writer.add_skeleton(skeleton, visuals);
            writer.add(skeleton, &channels, &bytes)
        })?;
        // Most files hold one clip, and a `Vec` would otherwise take room for four.
        added.clips.reserve_exact(usize::from(added.clips.is_empty()));
        added.clips.push((origin, record));
        self.progress.set_message(format!(", {} clips", self.clip_count.fetch_add(1, Relaxed) + 1));
        Ok(())
    }

    fn robot_visuals(&self, robot: usize, skeleton: &Skeleton) -> Result<Extent, Refusal> {
        let (extent, _) = self.robot_visuals[robot].get_or_init(|| {
            let model = &self.plan.robots.models[robot];
            let (mut visuals, warnings) = model.visuals();
            move_shapes(&mut visuals, &model.skeleton, skeleton);
            let notes = model.notes.iter().chain(&warnings).map(Diagnostic::new).collect();
            (self.write(|writer| writer.add_visuals(&visuals)).ok(), notes)
        });
        extent.ok_or(Refusal::Stop)
    }

    fn write<T>(&self, step: impl FnOnce(&mut Writer) -> io::Result<T>) -> Result<T, Refusal> {
        self.check().map_err(|_| Refusal::Stop)?;
        step(&mut lock(&self.writer)).map_err(|error| {
            self.failure.get_or_init(|| store::write_error(&self.plan.store_folder, &error));
            Refusal::Stop
        })
    }

    /// Fails once a write has failed, or the import has been cancelled.
    fn check(&self) -> Result<()> {
        self.failure.get().cloned().map_or_else(Cancel::check, Err)
    }

    /// Puts the clips in source order, names and weighs them, and writes the store's index.
    fn finish(
        self,
        results: Vec<(usize, Clips)>,
        keeps_old_options: bool,
        file: Arc<File>,
    ) -> Result<Stored> {
        let Plan { files: sources, digest, store_folder, .. } = self.plan;
        let reports = Vec::from_iter(into_inner(self.reports));
        let mut files = Vec::with_capacity(results.len());
        let mut clips = Vec::new();
        for (index, (file, (report, added))) in sources.iter().zip(results).enumerate() {
            files.push(FileRecord {
                fingerprint: file.fingerprint,
                stable_key: file.stable_key(),
                report,
                clips: Vec::with_capacity(added.len()),
            });
            clips.extend(added.into_iter().map(|(origin, record)| (index, origin, record)));
        }
        clips.sort_by_key(|(index, it, _)| {
            (sources[*index].selectors[it.selector].order, it.position)
        });
        let unnamed = clips.iter().map(|(index, origin, _)| {
            let has_several = reports[files[*index].report].has_several;
            Unnamed { file: &sources[*index], has_several, origin }
        });
        let names = names(&unnamed.collect::<Vec<_>>())?;

        let mut records = Vec::with_capacity(clips.len());
        for ((index, origin, record), name) in clips.into_iter().zip(names) {
            let weight = sources[index].selectors[origin.selector].weight.unwrap_or(origin.weight);
            files[index].clips.push((origin, records.len()));
            records.push(ClipRecord { name, weight, ..record });
        }
        let robots = self.robot_visuals.into_iter().enumerate();
        let robots = robots.filter_map(|(robot, it)| Some((robot, it.into_inner()?.1))).collect();
        let provenance = Provenance { digest: *digest, files, reports, robots, keeps_old_options };
        if records.is_empty() {
            return Ok(Stored { dataset: None, provenance, file });
        }
        let encoded = codec::encode(&provenance);
        drop(provenance);
        let unwritable = |error| store::write_error(store_folder, &error);
        into_inner(self.writer).finish(records, encoded).map_err(unwritable)?;
        // The store is read back through its descriptor, so its folder may be deleted meanwhile.
        let garbled = || unwritable(io::Error::other("it does not read back as it was written"));
        Stored::read(file, self.plan).ok_or_else(garbled)
    }
}

/// What one file has added so far.
#[derive(Default)]
struct Added {
    clips: Clips,
    /// For a file that is a `.deck`: where its skeletons' visuals are in the new store.
    visuals: HashMap<u32, Extent>,
}

//! Writing clips in another format. Every target is checked first, and the files appear only once
//! all of them are whole.

mod options;
mod reread;
mod staging;
mod targets;

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use motiondeck_cache::{Cancel, Dataset, deck_file};
use motiondeck_formats::Model;
pub use motiondeck_formats::write::Format;
use motiondeck_formats::write::{OutgoingClip, PACK_END, PACK_START, write_motion};
use motiondeck_shared::error::{Error, Flag, Message, Result};
use motiondeck_shared::message;
use motiondeck_shared::motion::Motion;

pub use self::options::ExportOptions;
use self::staging::unwritable;
pub use self::staging::{Staging, interrupt};
pub use self::targets::Target;
use crate::diagnostic::group;
use crate::import::{Import, input_files};
use crate::plan::Plan;
use crate::progress;
use crate::snapshot::Snapshot;
use crate::spec::ImportSpec;

/// Clips of many frame rates or skeletons could otherwise bury the rest of the output in warnings.
const MAX_WARNINGS: usize = 10;

/// What an export wrote.
pub struct Exported {
    /// The files, or each clip's folder.
    pub targets: Vec<Target>,
    /// What the format could not hold.
    pub warnings: Vec<Message>,
}

/// Writes all of an import's clips, at the precision of their sources. Like the sources, the
/// `other_inputs` are never replaced.
pub fn export(
    import: &Import,
    out: &Path,
    options: &ExportOptions,
    other_inputs: &[PathBuf],
) -> Result<Exported> {
    let Import { dataset, spec, report, .. } = import;
    let clips = dataset.source_order();
    let import = (!import.is_in_place()).then_some(import);
    Export { dataset, clips, spec, plan: &report.plan, import, out, options }.run(other_inputs)
}

/// Writes some clips as a dataset holds them. `spec` is what it was imported from, if that is known.
pub fn export_clips(
    dataset: &Dataset,
    clips: &[u32],
    spec: Option<&ImportSpec>,
    out: &Path,
    options: &ExportOptions,
) -> Result<Exported> {
    let clips = &clips.iter().copied().unique().collect_vec();
    clips.iter().try_for_each(|&id| dataset.clip(id).map(drop))?;
    if clips.is_empty() {
        return Err(Error::query("there is no clip to export; choose at least one"));
    }
    // A dataset can be saved after its sources are gone. They must be listed only if a file is to
    // be replaced.
    let plan = &match spec.map(Snapshot::take) {
        Some(Ok(snapshot)) => snapshot.plan,
        Some(Err(why)) if options.force && out.exists() => {
            return Err(why.at(format!("cannot tell whether {} is a source", out.display())));
        }
        _ => Plan::default(),
    };
    let spec = &spec.cloned().unwrap_or_default();
    Export { dataset, clips, spec, plan, import: None, out, options }.run(&[])
}

#[derive(Clone, Copy)]
struct Export<'a> {
    dataset: &'a Dataset,
    clips: &'a [u32],
    spec: &'a ImportSpec,
    plan: &'a Plan,
    /// If this is set, motions are read from its sources and not from the dataset.
    import: Option<&'a Import>,
    out: &'a Path,
    options: &'a ExportOptions,
}

impl Export<'_> {
    fn run(self, other_inputs: &[PathBuf]) -> Result<Exported> {
        let Self { dataset, clips, spec, plan, out, options, .. } = self;
        options.check()?;
        let targets = targets::list(out, options.format, dataset, clips)?;
        let is_folder = targets.iter().any(|target| target.path != out);
        let folder = out.parent().filter(|_| !is_folder).unwrap_or(out);
        let inputs = [&input_files(spec, plan), other_inputs].concat();
        let mut staging = Staging::new(folder, options.force, &inputs)?;
        targets.iter().flat_map(|target| &target.files).try_for_each(|file| staging.check(file))?;
        targets::check_outside(&targets, spec, plan)?;
        let bar = progress::bar("exporting", clips.len(), "clips");
        let count = &|| bar.inc(1);
        let warnings = match options.format {
            Format::Deck => self.write_decks(&targets, &mut staging, count)?,
            _ => self.write_foreign(&targets, &mut staging, count)?,
        };
        Cancel::check()?;
        staging.commit()?;
        Ok(Exported { targets, warnings })
    }

    fn write_decks(
        self,
        targets: &[Target],
        staging: &mut Staging,
        count: &dyn Fn(),
    ) -> Result<Vec<Message>> {
        for Target { path, clips, .. } in targets {
            let file = staging.start(path)?;
            deck_file::write_counting(self.dataset, clips, file.as_file(), count)
                .map_err(|error| unwritable(path, &error))?;
            staging.finish(file, path)?;
        }
        let one_file = Flag::Out.text("NAME.deck");
        let note =
            message!("each .deck has its own copy of the meshes; {} holds all the clips", one_file);
        Ok(Vec::from_iter((targets.len() > 1).then_some(note)))
    }

    /// Clips arrive as the targets list them, so one file is open at a time.
    fn write_foreign(
        self,
        targets: &[Target],
        staging: &mut Staging,
        count: &dyn Fn(),
    ) -> Result<Vec<Message>> {
        let Self { dataset, out, .. } = self;
        let options = self.options.for_writer(dataset.layout());
        let is_pack = options.format.is_pack();
        let mut target_of_clip = targets.iter().flat_map(|it| it.clips.iter().map(move |_| it));
        // Labels that cannot be read need not stop an export that drops them.
        let label_rows = dataset.label_rows().unwrap_or_default();
        let mut open = None;
        let mut notes = Vec::new();
        self.each_motion(staging.start(out)?.into_file(), |id, motion| {
            let target = target_of_clip.next().expect("every clip has a target");
            let name = &dataset[id].name;
            let skeleton = dataset.form(id).skeleton;
            // The robot has what a skeleton lacks: masses, and the hinges that its balls stand for.
            let fits = |it: &&Model| *it.skeleton == *skeleton || *it.with_balls == *skeleton;
            let robot = self.plan.robots.models.iter().find(fits);
            // Given a folder, PHC and ASAP look in each file for its name up to the first dot.
            let prefix = target.path.file_prefix().filter(|_| target.path != out);
            let key = prefix.and_then(|prefix| prefix.to_str()).unwrap_or(name);
            let clip = OutgoingClip { key, skeleton, robot, motion };
            let written = motion.check(skeleton).and_then(|()| write_motion(clip, &options));
            let written = written.map_err(|why| Error::format(why).at(format!("clip `{name}`")))?;
            notes.extend(written.warnings.into_iter().map(|note| (name, note)));
            let deck = Flag::Format.text("deck");
            if dataset[id].weight != 1.0 {
                notes.push((name, message!("dropped its weight, which only {} keeps", deck)));
            }
            if label_rows.get(id as usize).is_some_and(Option::is_some) {
                notes.push((name, message!("dropped its labels, which only {} keeps", deck)));
            }

            let is_first = target.clips.first() == Some(&id);
            let is_last = target.clips.last() == Some(&id);
            for (path, bytes) in target.files.iter().zip(&written.files) {
                let mut file = open.take().map_or_else(|| staging.start(path), Ok)?;
                let start = (is_pack && is_first).then_some(PACK_START);
                let end = (is_pack && is_last).then_some(PACK_END);
                for part in [start, Some(&bytes[..]), end].into_iter().flatten() {
                    file.as_file_mut().write_all(part).map_err(|error| unwritable(path, &error))?;
                }
                if is_last { staging.finish(file, path)? } else { open = Some(file) }
            }
            count();
            Cancel::check()
        })?;
        Ok(summarize(&notes))
    }

    /// `spool` is an empty file near the targets.
    fn each_motion(
        self,
        spool: File,
        mut visit: impl FnMut(u32, &Motion) -> Result<()>,
    ) -> Result<()> {
        if let Some(import) = self.import {
            return reread::each_motion(import, spool, self.out, visit);
        }
        // A user who has chosen another rate than the format's gets the writer's refusal.
        let rate = self.options.format.fixed_fps().filter(|_| self.spec.options.resample.is_none());
        self.dataset.read_each(self.clips, |id, clip, _| {
            let motion = clip.decode();
            match rate.filter(|&rate| rate != motion.fps) {
                Some(rate) => visit(id, &motion.resampled(self.dataset.form(id).skeleton, rate)?),
                None => visit(id, &motion),
            }
        })
    }
}

/// One line for each distinct note, given each with its clip's name.
fn summarize(notes: &[(&String, Message)]) -> Vec<Message> {
    let groups = group(notes.iter(), |(_, note)| note);
    let left_out = groups.len().saturating_sub(MAX_WARNINGS);
    let lines = groups.iter().take(MAX_WARNINGS).map(|alike| match (alike[0], alike.len() - 1) {
        ((name, note), 0) => message!("clip `{name}`: {}", note),
        ((name, note), others) => message!("clip `{name}` and {others} more: {}", note),
    });
    lines.chain((left_out > 0).then(|| message!("and {left_out} more notes"))).collect()
}

//! Writing an import's clips in another format. Every target is checked first, and the files appear
//! only once all of them are whole.

mod names;
mod replay;
mod staging;
mod targets;

use std::io::Write;
use std::path::Path;

use motiondeck_cache::deck_file;
use motiondeck_formats::Model;
use motiondeck_formats::write::{
    OutgoingClip, PACK_END, PACK_START, WriteOptions, Written, write_motion,
};
use motiondeck_shared::error::{Error, Flag, Message, Result};
use motiondeck_shared::message;

use self::staging::unwritable;
pub use self::staging::{Interrupt, Staging};
pub use self::targets::{Output, Target, Targets};
use crate::diagnostic::Tally;
use crate::import::Import;
use crate::parallel::progress_bar;

const PROGRESS: &str = "exporting {wide_bar} {pos}/{len} clips";
/// Clips of many frame rates or skeletons could otherwise bury the rest of the output in warnings.
const MAX_WARNINGS: usize = 10;

/// Writes every target or none, and returns warnings.
pub fn export(import: &Import, targets: &Targets, mut staging: Staging) -> Result<Vec<Message>> {
    let mut files = targets.list.iter().flat_map(|target| &target.files);
    files.try_for_each(|file| staging.check(file))?;
    targets.check_outside(import.scanned_folders())?;
    let warnings = match &targets.output {
        Output::Deck => write_decks(import, targets, &mut staging)?,
        Output::Foreign(options) => write_foreign(import, options, targets, &mut staging)?,
    };
    staging.commit()?;
    Ok(warnings)
}

fn write_decks(import: &Import, targets: &Targets, staging: &mut Staging) -> Result<Vec<Message>> {
    let progress = progress_bar(PROGRESS, import.dataset.live_count(), import.spec.shows_progress);
    for Target { path, clips, .. } in &targets.list {
        let file = staging.start(path)?;
        let handle = file.as_file().try_clone();
        let written = handle.and_then(|handle| deck_file::write(&import.dataset, clips, handle));
        written.map_err(|error| unwritable(path, &error))?;
        staging.finish(file, path)?;
        progress.inc(clips.len() as u64);
    }
    let one_file = Flag::Out.text("NAME.deck");
    let note =
        message!("each .deck has its own copy of the meshes; {} holds all the clips", one_file);
    Ok(Vec::from_iter((targets.list.len() > 1).then_some(note)))
}

/// Clips arrive in source order, as the targets list them, so one file is open at a time.
fn write_foreign(
    import: &Import,
    options: &WriteOptions,
    targets: &Targets,
    staging: &mut Staging,
) -> Result<Vec<Message>> {
    let dataset = &import.dataset;
    let progress = progress_bar(PROGRESS, dataset.live_count(), import.spec.shows_progress);
    let is_pack = options.format.is_pack();
    let mut target_of_clip = targets.list.iter().flat_map(|it| it.clips.iter().map(move |_| it));
    let mut open = None;
    let mut warnings = Tally::new();
    replay::each_motion(import, |id, motion| {
        let target = target_of_clip.next().expect("every clip has a target");
        let name = &dataset[id].name;
        let skeleton = dataset.form(id).skeleton;
        let refused = |why: Message| Error::Format(message!("clip `{name}`: {}", why));
        motion.check(skeleton).map_err(|why| refused(why.into()))?;
        // The robot has what a skeleton lacks: masses, and the hinges that its balls stand for.
        let fits = |it: &&Model| *it.skeleton == *skeleton || *it.with_balls == *skeleton;
        let robot = import.plan.robots.models.iter().find(fits);
        let key = if targets.is_folder { key_in_folder(&target.path) } else { name };
        let written = write_motion(OutgoingClip { key, skeleton, robot, motion }, options);
        let Written { files, warnings: notes } = written.map_err(|why| refused(why.into()))?;
        let unweighted = (dataset[id].weight != 1.0).then(|| {
            message!("dropped its weight, which only {} keeps", Flag::Format.text("deck"))
        });
        for note in notes.into_iter().chain(unweighted) {
            warnings.add(note.clone(), (name, note));
        }

        let is_first = target.clips.first() == Some(&id);
        let is_last = target.clips.last() == Some(&id);
        for (path, bytes) in target.files.iter().zip(&files) {
            let mut file = open.take().map_or_else(|| staging.start(path), Ok)?;
            let start = (is_pack && is_first).then_some(PACK_START);
            let end = (is_pack && is_last).then_some(PACK_END);
            for part in [start, Some(&bytes[..]), end].into_iter().flatten() {
                file.as_file_mut().write_all(part).map_err(|error| unwritable(path, &error))?;
            }
            if is_last { staging.finish(file, path)? } else { open = Some(file) }
        }
        progress.inc(1);
        Ok(())
    })?;

    let groups = warnings.into_sorted();
    let left_out = groups.len().saturating_sub(MAX_WARNINGS);
    let lines = groups.into_iter().take(MAX_WARNINGS).map(|((name, note), others)| match others {
        0 => message!("clip `{name}`: {}", note),
        _ => message!("clip `{name}` and {others} more: {}", note),
    });
    Ok(lines.chain((left_out > 0).then(|| message!("and {left_out} more notes"))).collect())
}

/// Given a folder, PHC and ASAP look in each file for its name up to the first dot.
fn key_in_folder(path: &Path) -> &str {
    path.file_prefix().and_then(|prefix| prefix.to_str()).unwrap_or_default()
}

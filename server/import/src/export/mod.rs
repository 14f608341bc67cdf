//! Writing an import's clips in another format. Every target is checked first, and the files appear
//! only once all of them are whole.

mod staging;
mod targets;

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use motiondeck_cache::deck_file;
use motiondeck_formats::Model;
use motiondeck_formats::write::{
    Format, OutgoingClip, PACK_END, PACK_START, WriteOptions, write_motion,
};
use motiondeck_shared::error::{Error, Flag, Message, Result};
use motiondeck_shared::motion::Motion;
use motiondeck_shared::{codec, message};

use self::staging::unwritable;
pub use self::staging::{Staging, interrupt};
pub use self::targets::Target;
use crate::diagnostic::group;
use crate::import::Import;
use crate::parallel::progress_bar;
use crate::provenance::FileResult;
use crate::reader::{self, Frames, Refusal, decode};

const PROGRESS: &str = "exporting {wide_bar} {pos}/{len} clips";
/// Clips of many frame rates or skeletons could otherwise bury the rest of the output in warnings.
const MAX_WARNINGS: usize = 10;

/// Writes every file or none, and logs warnings. With `force` they may replace files, but never one
/// of the `inputs`.
pub fn export(
    import: &Import,
    out: &Path,
    options: &WriteOptions,
    force: bool,
    inputs: &[PathBuf],
) -> Result<Vec<Target>> {
    let targets = targets::list(out, options.format, &import.dataset)?;
    let is_folder = targets.iter().any(|target| target.path != out);
    let folder = out.parent().filter(|_| !is_folder).unwrap_or(out);
    let mut staging = Staging::new(folder, force, inputs)?;
    targets.iter().flat_map(|target| &target.files).try_for_each(|file| staging.check(file))?;
    targets::check_outside(&targets, import)?;
    let warnings = match options.format {
        Format::Deck => write_decks(import, &targets, &mut staging)?,
        _ => write_foreign(import, options, out, &targets, &mut staging)?,
    };
    staging.commit()?;
    warnings.iter().for_each(|warning| log::warn!("{warning}"));
    Ok(targets)
}

fn write_decks(import: &Import, targets: &[Target], staging: &mut Staging) -> Result<Vec<Message>> {
    let progress = progress_bar(PROGRESS, import.dataset.live_count(), import.spec.shows_progress);
    for Target { path, clips, .. } in targets {
        let file = staging.start(path)?;
        deck_file::write(&import.dataset, clips, file.as_file())
            .map_err(|error| unwritable(path, &error))?;
        staging.finish(file, path)?;
        progress.inc(clips.len() as u64);
    }
    let one_file = Flag::Out.text("NAME.deck");
    let note =
        message!("each .deck has its own copy of the meshes; {} holds all the clips", one_file);
    Ok(Vec::from_iter((targets.len() > 1).then_some(note)))
}

/// Clips arrive in source order, as the targets list them, so one file is open at a time.
fn write_foreign(
    import: &Import,
    options: &WriteOptions,
    out: &Path,
    targets: &[Target],
    staging: &mut Staging,
) -> Result<Vec<Message>> {
    let dataset = &import.dataset;
    let progress = progress_bar(PROGRESS, dataset.live_count(), import.spec.shows_progress);
    let is_pack = options.format.is_pack();
    let mut target_of_clip = targets.iter().flat_map(|it| it.clips.iter().map(move |_| it));
    let mut open = None;
    let mut notes = Vec::new();
    each_motion(import, staging.start(out)?.into_file(), out, |id, motion| {
        let target = target_of_clip.next().expect("every clip has a target");
        let name = &dataset[id].name;
        let skeleton = dataset.form(id).skeleton;
        // The robot has what a skeleton lacks: masses, and the hinges that its balls stand for.
        let fits = |it: &&Model| *it.skeleton == *skeleton || *it.with_balls == *skeleton;
        let robot = import.report.plan.robots.models.iter().find(fits);
        // Given a folder, PHC and ASAP look in each file for its name up to the first dot.
        let prefix = target.path.file_prefix().filter(|_| target.path != out);
        let key = prefix.and_then(|prefix| prefix.to_str()).unwrap_or(name);
        let clip = OutgoingClip { key, skeleton, robot, motion };
        let written = motion.check(skeleton).and_then(|()| write_motion(clip, options));
        let written = written.map_err(|why| Error::format(why).at(format!("clip `{name}`")))?;
        notes.extend(written.warnings.into_iter().map(|note| (name, note)));
        if dataset[id].weight != 1.0 {
            let deck = Flag::Format.text("deck");
            notes.push((name, message!("dropped its weight, which only {} keeps", deck)));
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
        progress.inc(1);
        Ok(())
    })?;

    let groups = group(notes.iter(), |(_, note)| note);
    let left_out = groups.len().saturating_sub(MAX_WARNINGS);
    let lines = groups.iter().take(MAX_WARNINGS).map(|alike| match (alike[0], alike.len() - 1) {
        ((name, note), 0) => message!("clip `{name}`: {}", note),
        ((name, note), others) => message!("clip `{name}` and {others} more: {}", note),
    });
    Ok(lines.chain((left_out > 0).then(|| message!("and {left_out} more notes"))).collect())
}

/// Gives `visit` each clip's id and motion in source order. The sources are read again, because the
/// store holds them at less than full precision.
///
/// Each file is read once, and one clip is in memory at a time. A motion that comes before its turn,
/// as when a manifest's order is not that of its files, waits in `spool`, an empty file near `out`.
fn each_motion(
    import: &Import,
    mut spool: File,
    out: &Path,
    mut visit: impl FnMut(u32, &Motion) -> Result<()>,
) -> Result<()> {
    let order = import.dataset.source_order();
    if import.is_in_place() {
        return import.dataset.read_each(order, |id, clip, _| visit(id, &clip.decode()));
    }
    let failed = |error| unwritable(out, &error);
    let mut spooled = HashMap::new();
    let mut next = 0;
    let mut visit_in_order = |position: usize, motion: &Motion| {
        if position != next {
            let bytes = codec::encode(motion);
            spooled.insert(position, (spool.stream_position().map_err(failed)?, bytes.len()));
            return spool.write_all(&bytes).map_err(failed);
        }
        visit(order[next], motion)?;
        next += 1;
        while let Some((offset, length)) = spooled.remove(&next) {
            let mut bytes = vec![0; length];
            spool.read_exact_at(&mut bytes, offset).map_err(failed)?;
            let motion = codec::decode::<_, { isize::MAX as usize }>(&bytes);
            visit(order[next], &motion.map_err(io::Error::other).map_err(failed)?)?;
            next += 1;
        }
        Ok(())
    };
    let plan = &import.report.plan;
    for FileResult { file, clips, report } in import.report.loaded_files() {
        let by_origin = clips.iter().map(|(it, position)| ((it.selector, it.position), *position));
        let mut wanted: HashMap<_, _> = by_origin.collect();
        let mut visited = Ok(());
        let read = reader::read(plan, file, &report.declined, &mut |clip| {
            if let Some(position) = wanted.remove(&(clip.origin.selector, clip.origin.position)) {
                visited = match clip.frames {
                    Frames::Decoded(motion) => visit_in_order(position, motion),
                    Frames::Encoded(bytes, form) => visit_in_order(position, &decode(bytes, form)),
                };
            }
            if visited.is_ok() { Ok(()) } else { Err(Refusal::Stop) }
        });
        visited?;
        if !wanted.is_empty() || plan.fingerprint(file) != file.fingerprint {
            let changed = Error::format("it changed after it was imported; try again");
            return Err(read.err().map_or(changed, Error::format).at(file.path.display()));
        }
    }
    Ok(())
}

//! From an import to files in another format. Every target is checked first, and they appear
//! only once all are whole.

mod names;
mod staging;
mod targets;
mod warnings;

use std::io::Write;
use std::path::{Path, PathBuf};

use motiondeck_cache::deck_file;
use motiondeck_formats::Model;
use motiondeck_formats::write::{
    OutgoingClip, PACK_END, PACK_START, WriteOptions, Written, write_motion,
};
use motiondeck_shared::error::{Error, Result};

pub use self::staging::{Interrupt, Staging, unwritable};
pub use self::targets::{Target, Targets};
use self::warnings::Warnings;
use crate::{Import, each_motion};

/// What to write.
#[derive(Clone, Copy)]
pub enum Output<'a> {
    Deck,
    Foreign(WriteOptions<'a>),
}

/// What an export is made from.
pub struct Input<'a> {
    pub import: &'a Import,
    /// They have what a skeleton lacks: masses, and the hinges that its balls stand for.
    pub robots: &'a [Model],
    /// Every file that went into the import.
    pub files: Vec<PathBuf>,
}

/// Writes every target or none, and returns warnings. `count_clip` is called as each is done.
pub fn export(
    input: &Input,
    output: Output,
    targets: &Targets,
    force: bool,
    interrupt: &Interrupt,
    count_clip: &dyn Fn(),
) -> Result<Vec<String>> {
    let mut staging = Staging::with_interrupt(&targets.folder, force, &input.files, interrupt)?;
    let mut files = targets.files.iter().flat_map(|target| target.files(output));
    files.try_for_each(|file| staging.check(&file))?;
    targets.check_outside(&input.import.folders())?;
    let warnings = match output {
        Output::Deck => write_decks(input, targets, &mut staging, count_clip)?,
        Output::Foreign(how) => write_foreign(input, &how, targets, &mut staging, count_clip)?,
    };
    staging.commit()?;
    Ok(warnings)
}

fn write_decks(
    input: &Input,
    targets: &Targets,
    staging: &mut Staging,
    count_clip: &dyn Fn(),
) -> Result<Vec<String>> {
    for Target { path, clips } in &targets.files {
        let file = staging.start(path)?;
        let handle = file.as_file().try_clone();
        let written = handle.and_then(|it| deck_file::write(&input.import.dataset, clips, it));
        written.map_err(|error| unwritable(path, &error))?;
        staging.finish(file, path)?;
        count_clip();
    }
    let several = "each .deck has its own copy of the meshes; --out NAME.deck holds all the clips";
    Ok((targets.files.len() > 1).then(|| several.into()).into_iter().collect())
}

/// Clips arrive in source order, as the targets list them, so one file is open at a time.
fn write_foreign(
    input: &Input,
    options: &WriteOptions,
    targets: &Targets,
    staging: &mut Staging,
    count_clip: &dyn Fn(),
) -> Result<Vec<String>> {
    let (start, end) =
        if options.format.is_pack() { (PACK_START, PACK_END) } else { (&[][..], &[][..]) };
    let mut places =
        targets.files.iter().flat_map(|target| (0..target.clips.len()).map(move |at| (target, at)));
    let mut open = None;
    let mut warnings = Warnings::default();
    each_motion(input.import, |name, skeleton, motion, weight| {
        let (target, at) = places.next().expect("every clip has a target");
        let key = if targets.is_folder { key_in_folder(&target.path) } else { name };
        let is_its = |it: &&Model| *it.skeleton == *skeleton || *it.with_balls == *skeleton;
        let clip = OutgoingClip { key, skeleton, robot: input.robots.iter().find(is_its), motion };
        let refused = |why| Error::format(format!("clip `{}`: {why}", printable(name)));
        let Written { files, warnings: notes } = write_motion(clip, options).map_err(refused)?;
        let unweighted = "dropped its weight, which only --format deck keeps";
        warnings.add(
            name,
            notes.iter().map(ToString::to_string).chain((weight != 1.0).then(|| unweighted.into())),
        );

        let is_last = at + 1 == target.clips.len();
        for (path, bytes) in target.files(Output::Foreign(*options)).iter().zip(&files) {
            let mut file = open.take().map_or_else(|| staging.start(path), Ok)?;
            let parts = [(at == 0).then_some(start), Some(&bytes[..]), is_last.then_some(end)];
            let written =
                parts.into_iter().flatten().try_for_each(|it| file.as_file_mut().write_all(it));
            written.map_err(|error| unwritable(path, &error))?;
            if is_last { staging.finish(file, path)? } else { open = Some(file) }
        }
        count_clip();
        Ok(())
    })?;
    Ok(warnings.into_lines())
}

/// Given a folder, PHC and ASAP look in each file for its name up to the first dot.
fn key_in_folder(path: &Path) -> &str {
    path.file_prefix().and_then(|prefix| prefix.to_str()).unwrap_or_default()
}

/// A name from a file must not break the line or drive the terminal.
fn printable(name: &str) -> String {
    name.replace(char::is_control, " ")
}

//! Going over an import's clips again at full precision, for export.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use motiondeck_cache::Dataset;
use motiondeck_shared::codec;
use motiondeck_shared::error::{Error, Flag, Result};
use motiondeck_shared::motion::Motion;
use motiondeck_shared::skeleton::Skeleton;

use super::outcome::Outcome;
use super::plan::{Plan, SourceFile};
use super::reader::{self, Content, Refusal};
use super::{Import, store_failure};

/// Takes a clip's name, skeleton, motion and weight.
type Visit<'a> = &'a mut dyn FnMut(&str, &Skeleton, &Motion, f64) -> Result<()>;

/// Gives `visit` every clip of the dataset in source order, as it was before it was encoded.
/// Each file is read again, once, and one clip is in memory at a time.
pub fn each_motion(
    import: &Import,
    mut visit: impl FnMut(&str, &Skeleton, &Motion, f64) -> Result<()>,
) -> Result<()> {
    let dataset = &import.dataset;
    let Some((plan, provenance)) = &import.making else {
        return dataset.read_each(dataset.source_order(), |id, clip, _| {
            give(dataset, id, &clip.decode(), &mut visit)
        });
    };
    let mut replay = Replay { dataset, plan, visit: &mut visit, next: 0, early: Spool::default() };
    let mut files = plan.files.iter().zip(&provenance.outcomes);
    files.try_for_each(|(file, outcome)| {
        replay.read(file, outcome, &provenance.findings_of(outcome).declined)
    })
}

fn give(dataset: &Dataset, id: u32, motion: &Motion, visit: Visit) -> Result<()> {
    let record = &dataset[id];
    let skeleton = dataset.form(id).skeleton;
    let unsound = |why| Error::format(format!("clip `{}`: {why}", record.name));
    motion.check(skeleton).map_err(unsound)?;
    visit(&record.name, skeleton, motion, record.weight)
}

struct Replay<'a> {
    dataset: &'a Dataset,
    plan: &'a Plan,
    visit: Visit<'a>,
    /// The place in the source order whose turn it is.
    next: usize,
    early: Spool,
}

impl Replay<'_> {
    fn read(&mut self, file: &SourceFile, outcome: &Outcome, declined: &[Flag]) -> Result<()> {
        if outcome.clips.is_empty() {
            return Ok(());
        }
        let places = outcome.clips.iter().map(|(it, place)| ((it.pick, it.position), *place));
        let (plan, mut places, mut given) = (self.plan, HashMap::<_, _>::from_iter(places), Ok(()));
        let read = reader::read(plan, file, declined, &mut |take| {
            if let Some(place) = places.remove(&(take.taken.pick, take.taken.position)) {
                given = match take.content {
                    Content::Motion(motion) => self.take(place, motion),
                    Content::Encoded { clip, .. } => self.take(place, &clip.decode()),
                };
            }
            if given.is_ok() { Ok(()) } else { Err(Refusal::Stop) }
        });
        given?;
        if places.is_empty() && plan.fingerprint(file) == file.fingerprint {
            return Ok(());
        }
        let problem = read.err().and_then(|findings| findings.problems.into_iter().next());
        let why =
            problem.map_or("it changed after it was imported; try again".into(), |it| it.text);
        Err(Error::format(format!("{}: {why}", file.path.display())))
    }

    fn take(&mut self, place: usize, motion: &Motion) -> Result<()> {
        let plan = self.plan;
        let failure = |error| store_failure(&plan.folder, &error);
        if place != self.next {
            return self.early.put(plan, place, motion).map_err(failure);
        }
        self.give_next(motion)?;
        while let Some(motion) = self.early.take(self.next).map_err(failure)? {
            self.give_next(&motion)?;
        }
        Ok(())
    }

    fn give_next(&mut self, motion: &Motion) -> Result<()> {
        self.next += 1;
        give(self.dataset, self.dataset.source_order()[self.next - 1], motion, self.visit)
    }
}

/// Motions that came before their turn, as they do when a manifest's order is not their files'.
#[derive(Default)]
struct Spool {
    file: Option<File>,
    length: u64,
    /// By place: an offset and a length.
    parts: HashMap<usize, (u64, usize)>,
}

impl Spool {
    fn put(&mut self, plan: &Plan, place: usize, motion: &Motion) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile_in(&plan.folder)?),
        };
        let bytes = codec::encode(motion);
        file.write_all_at(&bytes, self.length)?;
        self.parts.insert(place, (self.length, bytes.len()));
        self.length += bytes.len() as u64;
        Ok(())
    }

    fn take(&mut self, place: usize) -> io::Result<Option<Motion>> {
        let (Some(file), Some((offset, length))) = (&self.file, self.parts.remove(&place)) else {
            return Ok(None);
        };
        let mut bytes = vec![0; length];
        file.read_exact_at(&mut bytes, offset)?;
        codec::decode::<_, { isize::MAX as usize }>(&bytes).map(Some).map_err(io::Error::other)
    }
}

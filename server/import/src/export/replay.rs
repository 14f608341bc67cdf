//! Reading an import's clips again, because the store holds them at less than full precision.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use motiondeck_shared::codec;
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::motion::Motion;

use crate::import::Import;
use crate::provenance::FileResult;
use crate::reader::{self, Frames, Refusal};
use crate::store;

/// Gives `visit` each clip's id and motion in source order, as they were before encoding. Each file
/// is read once, and one clip is in memory at a time.
pub fn each_motion(
    import: &Import,
    mut visit: impl FnMut(u32, &Motion) -> Result<()>,
) -> Result<()> {
    let Import { dataset, plan, provenance, .. } = import;
    let order = dataset.source_order();
    if import.is_in_place() {
        return dataset.read_each(order, |id, clip, _| visit(id, &clip.decode()));
    }
    let unwritable = |error| store::write_error(&plan.store_folder, &error);
    let mut spool = Spool::default();
    let mut next = 0;
    let mut visit_in_order = |position: usize, motion: &Motion| {
        if position != next {
            return spool.put(&plan.store_folder, position, motion).map_err(unwritable);
        }
        visit(order[next], motion)?;
        next += 1;
        while let Some(motion) = spool.take(next).map_err(unwritable)? {
            visit(order[next], &motion)?;
            next += 1;
        }
        Ok(())
    };
    for FileResult { file, clips, report } in provenance.of(plan).filter(|it| !it.clips.is_empty())
    {
        let by_origin = clips.iter().map(|(it, position)| ((it.selector, it.position), *position));
        let mut wanted: HashMap<_, _> = by_origin.collect();
        let mut visited = Ok(());
        let read = reader::read(plan, file, &report.declined, &mut |clip| {
            if let Some(position) = wanted.remove(&(clip.origin.selector, clip.origin.position)) {
                visited = match clip.frames {
                    Frames::Decoded(motion) => visit_in_order(position, motion),
                    Frames::Encoded { clip, .. } => visit_in_order(position, &clip.decode()),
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

/// A temporary file for motions that come before their turn, as they do when a manifest's order is
/// not that of its files.
#[derive(Default)]
struct Spool {
    file: Option<File>,
    length: u64,
    /// Each motion's offset and length, by its position in the source order.
    parts: HashMap<usize, (u64, usize)>,
}

impl Spool {
    fn put(&mut self, folder: &Path, position: usize, motion: &Motion) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile_in(folder)?),
        };
        let bytes = codec::encode(motion);
        file.write_all_at(&bytes, self.length)?;
        self.parts.insert(position, (self.length, bytes.len()));
        self.length += bytes.len() as u64;
        Ok(())
    }

    fn take(&mut self, position: usize) -> io::Result<Option<Motion>> {
        let Some((file, (offset, length))) = self.file.as_ref().zip(self.parts.remove(&position))
        else {
            return Ok(None);
        };
        let mut bytes = vec![0; length];
        file.read_exact_at(&mut bytes, offset)?;
        codec::decode::<_, { isize::MAX as usize }>(&bytes).map(Some).map_err(io::Error::other)
    }
}

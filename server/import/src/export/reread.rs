//! Reading an import's sources again, for clips at their full precision.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use motiondeck_shared::codec;
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::motion::Motion;

use super::staging::unwritable;
use crate::import::Import;
use crate::provenance::FileResult;
use crate::reader::{self, Frames, Refusal, decode};

/// Gives `visit` each clip's id and motion in source order.
///
/// Each file is read once, and one clip is in memory at a time. A motion that comes before its turn,
/// as when a manifest's order is not that of its files, waits in `spool`, an empty file near `out`.
pub fn each_motion(
    import: &Import,
    mut spool: File,
    out: &Path,
    mut visit: impl FnMut(u32, &Motion) -> Result<()>,
) -> Result<()> {
    let order = import.dataset.source_order();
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

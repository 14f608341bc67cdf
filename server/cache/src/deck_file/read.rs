//! Opening a `.deck`.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use bytemuck::{Zeroable, bytes_of_mut};
use motiondeck_shared::codec;
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::shape::Visuals;
use xxhash_rust::xxh3::xxh3_64;

use super::medium::{Medium, Part};
use super::sound::{check_agreement, decode_looks};
use super::{Extent, HEADER_BYTES, Header, Index, MAGIC, MAX_INDEX_BYTES, VERSION};
use crate::catalog::ClipRecord;
use crate::dataset::Dataset;
use crate::source::{ClipRead, ClipSource};

/// Whether a file starts as a `.deck` does, whatever its name.
pub fn is_deck(path: &Path) -> bool {
    let mut start = [0; MAGIC.len()];
    File::open(path).and_then(|file| file.read_exact_at(&mut start, 0)).is_ok() && start == MAGIC
}

/// Opens a user's `.deck`, and returns its clips and provenance. The file stays open, so the
/// dataset outlives its deletion or replacement.
pub fn open(path: &Path) -> Result<(Dataset, Vec<u8>)> {
    let name = path.display().to_string();
    let advice = format!("copy or export {name} again");
    open_medium(File::open(path).map_err(|cause| unreadable(&name, cause))?, &name, advice)
}

/// Opens a `.deck` wherever it is. `advice` ends the message of every failed read.
pub fn open_medium(medium: impl Medium, name: &str, advice: String) -> Result<(Dataset, Vec<u8>)> {
    let Index { catalog, looks, clips, provenance } =
        read_index(&medium).map_err(|cause| unreadable(name, cause))?;
    let bodies = catalog.skeletons.iter().map(|skeleton| skeleton.bodies().len());
    let source = DeckFile { medium, advice, looks: looks.into_iter().zip(bodies).collect() };
    Ok((Dataset::new(catalog, clips, Arc::new(source))?, provenance))
}

fn unreadable(name: &str, cause: io::Error) -> Error {
    cause.downcast().unwrap_or_else(|cause| Error::io(format!("cannot open {name}: {cause}")))
}

fn read_index(medium: &impl Medium) -> io::Result<Index> {
    let damaged =
        || io::Error::other("it is cut short or its index is damaged; copy or export it again");
    let length = medium.length()?;
    let mut header = Header::zeroed();
    if length < HEADER_BYTES as u64 {
        return Err(damaged());
    }
    fill(medium, Part { offset: 0, checksum: None, into: bytes_of_mut(&mut header) })?;
    if header.magic != MAGIC {
        return Err(io::Error::other("it is not a .deck file"));
    }
    if header.version != VERSION {
        return Err(io::Error::other(format!(
            "it is a version {} .deck file and this motiondeck reads version {VERSION}; upgrade \
             motiondeck",
            header.version
        )));
    }
    let bytes = length.checked_sub(header.index_offset);
    let bytes = bytes.filter(|&bytes| bytes <= MAX_INDEX_BYTES as u64).ok_or_else(damaged)?;
    let extent = Extent { offset: header.index_offset, bytes, checksum: header.index_checksum };
    let encoded = read_extent(medium, extent)?.ok_or_else(damaged)?;
    let index = codec::decode::<Index, MAX_INDEX_BYTES>(&encoded).ok();
    index.filter(|index| index.is_sound(header.index_offset)).ok_or_else(damaged)
}

/// `None` if it is damaged.
fn read_extent(medium: &impl Medium, extent: Extent) -> io::Result<Option<Vec<u8>>> {
    let Extent { offset, bytes, checksum } = extent;
    let mut bytes = vec![0; bytes as usize];
    fill(medium, Part { offset, checksum: Some(checksum), into: &mut bytes })?;
    Ok((xxh3_64(&bytes) == checksum).then_some(bytes))
}

fn fill(medium: &impl Medium, part: Part) -> io::Result<()> {
    medium.fill(&mut [part]).map_err(|(_, error)| error)
}

struct DeckFile<M> {
    medium: M,
    advice: String,
    /// By skeleton id, with how many bodies that has.
    looks: Vec<(Extent, usize)>,
}

impl<M: Medium> ClipSource for DeckFile<M> {
    fn read(&self, record: &ClipRecord, into: &mut [u8]) -> io::Result<()> {
        self.read_many(&mut [(record, into)]).map_err(|(_, error)| error)
    }

    fn read_many(&self, reads: &mut [ClipRead]) -> Result<(), (usize, io::Error)> {
        let parts = reads.iter_mut().map(|(clip, into)| Part {
            offset: clip.offset,
            checksum: Some(clip.checksum),
            into,
        });
        self.medium.fill(&mut parts.collect::<Vec<_>>())?;
        check_agreement(reads)
    }

    fn batch_bytes(&self) -> usize {
        self.medium.batch_bytes()
    }

    fn looks(&self, skeleton: u32) -> io::Result<Visuals> {
        let damaged = || io::Error::other("they are damaged");
        let &(extent, bodies) = self.looks.get(skeleton as usize).ok_or_else(damaged)?;
        let encoded = read_extent(&self.medium, extent)?.ok_or_else(damaged)?;
        decode_looks(&encoded, bodies).ok_or_else(damaged)
    }

    fn advice(&self) -> String {
        self.advice.clone()
    }
}

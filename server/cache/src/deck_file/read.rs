//! Opening a `.deck`, and checking what it or a server says. Anyone may have written that, so a
//! right checksum proves nothing of its sizes.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use bytemuck::{Zeroable, bytes_of_mut, pod_read_unaligned};
use motiondeck_shared::clip::{self, MAX_CLIP_BYTES};
use motiondeck_shared::codec;
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::motion::FPS_RANGE;
use motiondeck_shared::shape::{Mesh, Physics, Shape, Solid, Visuals};
use xxhash_rust::xxh3::xxh3_64;

use super::{
    Extent, HEADER_BYTES, Header, Index, MAGIC, MAX_INDEX_BYTES, MAX_VISUALS_BYTES, VERSION,
};
use crate::catalog::{Catalog, ClipRecord};
use crate::dataset::Dataset;
use crate::labels::{Labels, MAX_LABELS_BYTES};
use crate::source::{BatchResult, ClipRead, ClipSource, LOCAL_BATCH_BYTES, damaged};

/// A run of a `.deck`'s bytes, and where to put it.
pub struct Part<'a> {
    /// Where the run starts in the file.
    pub offset: u64,
    /// The run's XXH3, so that a reader can fetch again what arrives damaged. The header has none.
    pub checksum: Option<u64>,
    /// A buffer as long as the run.
    pub into: &'a mut [u8],
}

/// A local file, or an object that is read by range. Calls block, and come from many threads.
pub trait ReadAt: Send + Sync + 'static {
    /// The file's length in bytes.
    fn length(&self) -> io::Result<u64>;

    /// Fills every part. They may be in any order, and the caller checks them.
    fn fill(&self, parts: &mut [Part]) -> BatchResult;

    /// See [`ClipSource::batch_bytes`].
    fn batch_bytes(&self) -> usize {
        LOCAL_BATCH_BYTES
    }
}

impl ReadAt for Arc<File> {
    fn length(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn fill(&self, parts: &mut [Part]) -> BatchResult {
        parts.iter_mut().enumerate().try_for_each(|(at, part)| {
            self.read_exact_at(part.into, part.offset).map_err(|error| match error.kind() {
                io::ErrorKind::UnexpectedEof => (at, damaged("the file is cut short")),
                _ => (at, error),
            })
        })
    }
}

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
    let file = File::open(path).map_err(|cause| unreadable(&name, cause))?;
    open_with(Arc::new(file), &name, advice)
}

/// Opens a `.deck` wherever it is. `advice` ends the message of every failed read.
pub fn open_with(reader: impl ReadAt, name: &str, advice: String) -> Result<(Dataset, Vec<u8>)> {
    let (Index { catalog, visuals, clips, provenance }, labels) =
        read_index(&reader).map_err(|cause| unreadable(name, cause))?;
    let bodies = catalog.skeletons.iter().map(|skeleton| skeleton.bodies().len());
    let visuals = visuals.into_iter().zip(bodies).collect();
    let source = DeckFile { reader, advice, visuals, labels };
    Ok((Dataset::new(catalog, clips, Arc::new(source))?, provenance))
}

fn unreadable(name: &str, cause: io::Error) -> Error {
    cause.downcast().unwrap_or_else(|cause| Error::io(format!("cannot open {name}: {cause}")))
}

/// The index, and where the labels are.
fn read_index(reader: &impl ReadAt) -> io::Result<(Index, Option<Extent>)> {
    let damaged = || damaged("it is cut short or its index is damaged; copy or export it again");
    let length = reader.length()?;
    let mut header = Header::zeroed();
    if length < HEADER_BYTES as u64 {
        return Err(damaged());
    }
    fill(reader, Part { offset: 0, checksum: None, into: bytes_of_mut(&mut header) })?;
    if header.magic != MAGIC {
        return Err(io::Error::other("it is not a .deck file"));
    }
    if !(1..=VERSION).contains(&header.version) {
        return Err(io::Error::other(format!(
            "it is a version {} .deck file and this motiondeck reads version {VERSION}; upgrade \
             motiondeck",
            header.version
        )));
    }
    let bytes = length.checked_sub(header.index_offset);
    let bytes = bytes.filter(|&bytes| bytes <= MAX_INDEX_BYTES as u64).ok_or_else(damaged)?;
    let extent = Extent { offset: header.index_offset, bytes, checksum: header.index_checksum };
    let encoded = read_extent(reader, extent)?.ok_or_else(damaged)?;
    let decoded = match header.version {
        1 => codec::decode::<Index, MAX_INDEX_BYTES>(&encoded).map(|index| (index, None)),
        _ => codec::decode::<_, MAX_INDEX_BYTES>(&encoded),
    };
    let is_valid = |(index, labels): &(Index, _)| index.is_valid(*labels, header.index_offset);
    decoded.ok().filter(is_valid).ok_or_else(damaged)
}

/// The bytes of an extent, or `None` if their checksum is wrong.
fn read_extent(reader: &impl ReadAt, extent: Extent) -> io::Result<Option<Vec<u8>>> {
    let Extent { offset, bytes, checksum } = extent;
    let mut bytes = vec![0; bytes as usize];
    fill(reader, Part { offset, checksum: Some(checksum), into: &mut bytes })?;
    Ok((xxh3_64(&bytes) == checksum).then_some(bytes))
}

fn fill(reader: &impl ReadAt, part: Part) -> io::Result<()> {
    reader.fill(&mut [part]).map_err(|(_, error)| error)
}

struct DeckFile<M> {
    reader: M,
    advice: String,
    /// By skeleton id: where its visuals are, and how many bodies it has.
    visuals: Vec<(Extent, usize)>,
    labels: Option<Extent>,
}

impl<M: ReadAt> ClipSource for DeckFile<M> {
    fn read(&self, reads: &mut [ClipRead]) -> BatchResult {
        let parts = reads.iter_mut().map(|(clip, into)| Part {
            offset: clip.offset,
            checksum: Some(clip.checksum),
            into,
        });
        self.reader.fill(&mut parts.collect::<Vec<_>>())?;
        check_agreement(reads)
    }

    fn batch_bytes(&self) -> usize {
        self.reader.batch_bytes()
    }

    fn visuals(&self, skeleton: u32) -> io::Result<Visuals> {
        let damaged = || damaged("they are damaged");
        let &(extent, bodies) = self.visuals.get(skeleton as usize).ok_or_else(damaged)?;
        let encoded = read_extent(&self.reader, extent)?.ok_or_else(damaged)?;
        decode_visuals(&encoded, bodies).ok_or_else(damaged)
    }

    fn labels(&self) -> io::Result<Labels> {
        let Some(extent) = self.labels else { return Ok(Labels::default()) };
        let labels = read_extent(&self.reader, extent)?.and_then(|it| Labels::decode(&it));
        labels.ok_or_else(|| damaged("they are damaged"))
    }

    fn advice(&self) -> String {
        self.advice.clone()
    }
}

impl Index {
    /// Whether the labels and all that the index describes could lie in the file's first `end` bytes.
    fn is_valid(&self, labels: Option<Extent>, end: u64) -> bool {
        let lies_within = |offset: u64, bytes: u64| offset <= end && bytes <= end - offset;
        let clip_is_valid = |clip: &ClipRecord| {
            record_is_valid(&self.catalog, clip) && lies_within(clip.offset, clip.bytes.into())
        };
        let fits = |part: &Extent, limit: usize| {
            part.bytes <= limit as u64 && lies_within(part.offset, part.bytes)
        };
        // Records that shared their bytes would let a small file import as a huge one.
        let clip_bytes: u64 = self.clips.iter().map(|clip| u64::from(clip.bytes)).sum();
        (1..=end).contains(&clip_bytes)
            && self.clips.iter().all(clip_is_valid)
            && self.visuals.len() == self.catalog.skeletons.len()
            && self.visuals.iter().all(|visuals| fits(visuals, MAX_VISUALS_BYTES))
            && labels.is_none_or(|labels| fits(&labels, MAX_LABELS_BYTES))
    }
}

/// Whether some clip of the catalog's could have this record.
pub fn record_is_valid(catalog: &Catalog, clip: &ClipRecord) -> bool {
    let holds_its_frames = catalog.form(clip).is_some_and(|form| {
        let frames_end = clip::Form { channels: &[], ..form }.fewest_bytes(clip.frames);
        clip.frames > 0 && (frames_end..=MAX_CLIP_BYTES).contains(&(clip.bytes as usize))
    });
    holds_its_frames && FPS_RANGE.contains(&clip.fps) && (0.0..=f64::MAX).contains(&clip.weight)
}

/// Checks that the bytes of clips say what their valid records do.
pub fn check_agreement(reads: &[ClipRead]) -> BatchResult {
    let disagrees = |(record, encoded): &ClipRead| {
        let header: clip::Header = pod_read_unaligned(&encoded[..size_of::<clip::Header>()]);
        (header.frames, header.fps, header.looping()) != (record.frames, record.fps, record.looping)
    };
    let culprit = reads.iter().position(disagrees);
    culprit.map_or(Ok(()), |at| Err((at, damaged("it disagrees with the file's index"))))
}

/// The visuals of a skeleton with so many bodies, unless they are damaged.
pub fn decode_visuals(encoded: &[u8], bodies: usize) -> Option<Visuals> {
    let of_version_1 = || {
        let (shapes, meshes) = codec::decode::<_, MAX_VISUALS_BYTES>(encoded).ok()?;
        Some(Visuals { shapes, meshes, physics: Physics::default() })
    };
    let visuals = codec::decode::<_, MAX_VISUALS_BYTES>(encoded).ok().or_else(of_version_1)?;
    let meshes = visuals.meshes.len();
    let shape_is_valid = |shape: &Shape| {
        usize::from(shape.body) < bodies
            && !matches!(shape.solid, Solid::Mesh { index, .. } if index as usize >= meshes)
    };
    let mesh_is_valid = |mesh: &Mesh| {
        mesh.triangles.as_flattened().iter().all(|&at| (at as usize) < mesh.vertices.len())
    };
    let is_valid =
        visuals.shapes.iter().all(shape_is_valid) && visuals.meshes.iter().all(mesh_is_valid);
    is_valid.then_some(visuals)
}

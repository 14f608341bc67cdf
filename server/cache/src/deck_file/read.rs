//! Opening a `.deck`. Anyone may have written it, so a right checksum proves nothing of its sizes.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use bytemuck::{Zeroable, bytes_of_mut, pod_read_unaligned};
use motiondeck_shared::clip::{self, FrameLayout, MAX_CLIP_BYTES};
use motiondeck_shared::codec;
use motiondeck_shared::motion::FPS_RANGE;
use motiondeck_shared::shape::{Looks, Mesh, Shape, Solid};
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::xxh3_64;

use super::{Extent, Header, Index, MAGIC, MAX_INDEX_BYTES, MAX_LOOKS_BYTES, VERSION};
use crate::catalog::ClipRecord;
use crate::dataset::{ClipSource, Dataset};
use crate::error::{Error, Result};

/// Whether a file starts as a `.deck` does, whatever its name.
pub fn is_deck(path: &Path) -> bool {
    let mut start = [0; MAGIC.len()];
    File::open(path).and_then(|file| file.read_exact_at(&mut start, 0)).is_ok() && start == MAGIC
}

/// Opens a user's `.deck`, and returns its clips and provenance. The file stays open, so the
/// dataset outlives its deletion or replacement.
pub fn open(path: &Path) -> Result<(Dataset, Vec<u8>)> {
    open_with(path, format!("copy or export {} again", path.display()))
}

/// The same for the automatic store, whose errors say to delete it.
pub fn open_store(path: &Path) -> Result<(Dataset, Vec<u8>)> {
    open_with(path, format!("delete {} and open the sources again to rebuild it", path.display()))
}

fn open_with(path: &Path, advice: String) -> Result<(Dataset, Vec<u8>)> {
    let unreadable = |cause| Error::Store(format!("cannot open {}: {cause}", path.display()));
    let file = File::open(path).map_err(unreadable)?;
    let Index { catalog, looks, clips, provenance } = read_index(&file).map_err(unreadable)?;
    let bodies = catalog.skeletons.iter().map(|skeleton| skeleton.bodies().len());
    let source = DeckFile { file, advice, looks: looks.into_iter().zip(bodies).collect() };
    Ok((Dataset::new(catalog, clips, Arc::new(source))?, provenance))
}

fn read_index(file: &File) -> io::Result<Index> {
    let damaged =
        || io::Error::other("it is cut short or its index is damaged; copy or export it again");
    let mut header = Header::zeroed();
    file.read_exact_at(bytes_of_mut(&mut header), 0).map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof => damaged(),
        _ => error,
    })?;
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
    let bytes = file.metadata()?.len().checked_sub(header.index_offset);
    let bytes = bytes.filter(|&bytes| bytes <= MAX_INDEX_BYTES as u64).ok_or_else(damaged)?;
    let extent = Extent { offset: header.index_offset, bytes, checksum: header.index_checksum };
    let index = read_part::<Index, MAX_INDEX_BYTES>(file, extent)?;
    index.filter(|index| index.is_sound(header.index_offset)).ok_or_else(damaged)
}

/// `None` if the part is damaged.
fn read_part<T: DeserializeOwned, const LIMIT: usize>(
    file: &File,
    extent: Extent,
) -> io::Result<Option<T>> {
    let mut bytes = vec![0; extent.bytes as usize];
    file.read_exact_at(&mut bytes, extent.offset)?;
    let is_intact = xxh3_64(&bytes) == extent.checksum;
    Ok(is_intact.then(|| codec::decode::<T, LIMIT>(&bytes).ok()).flatten())
}

impl Index {
    /// Whether all that it describes could lie in the file's first `end` bytes.
    fn is_sound(&self, end: u64) -> bool {
        let lies_within = |offset: u64, bytes: u64| offset <= end && bytes <= end - offset;
        let clip_is_sound = |clip: &ClipRecord| {
            let holds_its_frames = self.catalog.form(clip).is_some_and(|form| {
                let frames_end = FrameLayout::new(form.layout, form.skeleton).offset(clip.frames);
                clip.frames > 0 && (frames_end..=MAX_CLIP_BYTES).contains(&(clip.bytes as usize))
            });
            holds_its_frames
                && lies_within(clip.offset, clip.bytes.into())
                && FPS_RANGE.contains(&clip.fps)
                && (0.0..=f64::MAX).contains(&clip.weight)
        };
        let looks_are_sound = |looks: &Extent| {
            looks.bytes <= MAX_LOOKS_BYTES as u64 && lies_within(looks.offset, looks.bytes)
        };
        // Records that shared their bytes would let a small file import as a huge one.
        let clip_bytes: u64 = self.clips.iter().map(|clip| u64::from(clip.bytes)).sum();
        (1..=end).contains(&clip_bytes)
            && self.clips.iter().all(clip_is_sound)
            && self.looks.len() == self.catalog.skeletons.len()
            && self.looks.iter().all(looks_are_sound)
    }
}

struct DeckFile {
    file: File,
    advice: String,
    /// By skeleton id, with how many bodies that has.
    looks: Vec<(Extent, usize)>,
}

impl ClipSource for DeckFile {
    fn read(&self, record: &ClipRecord, into: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(into, record.offset)?;
        let header: clip::Header = pod_read_unaligned(&into[..size_of::<clip::Header>()]);
        let found = (header.frames, header.fps, header.looping());
        if found != (record.frames, record.fps, record.looping) {
            return Err(io::Error::other("it disagrees with the file's index"));
        }
        Ok(())
    }

    fn looks(&self, skeleton: u32) -> io::Result<Looks> {
        let damaged = || io::Error::other("they are damaged");
        let &(extent, bodies) = self.looks.get(skeleton as usize).ok_or_else(damaged)?;
        let looks = read_part::<Looks, MAX_LOOKS_BYTES>(&self.file, extent)?;
        looks.filter(|looks| indices_are_sound(looks, bodies)).ok_or_else(damaged)
    }

    fn advice(&self) -> String {
        self.advice.clone()
    }
}

fn indices_are_sound(Looks { shapes, meshes }: &Looks, bodies: usize) -> bool {
    let shape_is_sound = |shape: &Shape| {
        usize::from(shape.body) < bodies
            && !matches!(shape.solid, Solid::Mesh { index, .. } if index as usize >= meshes.len())
    };
    let mesh_is_sound = |mesh: &Mesh| {
        mesh.triangles.as_flattened().iter().all(|&at| (at as usize) < mesh.vertices.len())
    };
    shapes.iter().all(shape_is_sound) && meshes.iter().all(mesh_is_sound)
}

//! Checks of what a `.deck` or a server says. Anyone may have written it, so a right checksum
//! proves nothing of its sizes.

use std::io;

use bytemuck::pod_read_unaligned;
use motiondeck_shared::clip::{self, FrameLayout, MAX_CLIP_BYTES};
use motiondeck_shared::codec;
use motiondeck_shared::motion::FPS_RANGE;
use motiondeck_shared::shape::{Mesh, Shape, Solid, Visuals};

use super::{Extent, Index, MAX_LOOKS_BYTES};
use crate::catalog::{Catalog, ClipRecord};
use crate::source::ClipRead;

impl Index {
    /// Whether all that it describes could lie in the file's first `end` bytes.
    pub(super) fn is_sound(&self, end: u64) -> bool {
        let lies_within = |offset: u64, bytes: u64| offset <= end && bytes <= end - offset;
        let clip_is_sound = |clip: &ClipRecord| {
            record_is_sound(&self.catalog, clip) && lies_within(clip.offset, clip.bytes.into())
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

/// Whether some clip of the catalog's could have this record.
pub fn record_is_sound(catalog: &Catalog, clip: &ClipRecord) -> bool {
    let holds_its_frames = catalog.form(clip).is_some_and(|form| {
        let frames_end = FrameLayout::new(form.layout, form.skeleton).offset(clip.frames);
        clip.frames > 0 && (frames_end..=MAX_CLIP_BYTES).contains(&(clip.bytes as usize))
    });
    holds_its_frames && FPS_RANGE.contains(&clip.fps) && (0.0..=f64::MAX).contains(&clip.weight)
}

/// Checks that the bytes of clips say what their sound records do.
pub fn check_agreement(reads: &[ClipRead]) -> Result<(), (usize, io::Error)> {
    let disagrees = |(record, encoded): &ClipRead| {
        let header: clip::Header = pod_read_unaligned(&encoded[..size_of::<clip::Header>()]);
        (header.frames, header.fps, header.looping()) != (record.frames, record.fps, record.looping)
    };
    let culprit = reads.iter().position(disagrees);
    culprit.map_or(Ok(()), |at| Err((at, io::Error::other("it disagrees with the file's index"))))
}

/// The looks of a skeleton with so many bodies, unless they are damaged.
pub fn decode_looks(encoded: &[u8], bodies: usize) -> Option<Visuals> {
    let looks = codec::decode::<Visuals, MAX_LOOKS_BYTES>(encoded).ok()?;
    let meshes = looks.meshes.len();
    let shape_is_sound = |shape: &Shape| {
        usize::from(shape.body) < bodies
            && !matches!(shape.solid, Solid::Mesh { index, .. } if index as usize >= meshes)
    };
    let mesh_is_sound = |mesh: &Mesh| {
        mesh.triangles.as_flattened().iter().all(|&at| (at as usize) < mesh.vertices.len())
    };
    let is_sound =
        looks.shapes.iter().all(shape_is_sound) && looks.meshes.iter().all(mesh_is_sound);
    is_sound.then_some(looks)
}

//! Checks of what a `.deck` or a server says. Anyone may have written it, so a right checksum
//! proves nothing of its sizes.

use bytemuck::pod_read_unaligned;
use motiondeck_shared::clip::{self, MAX_CLIP_BYTES};
use motiondeck_shared::codec;
use motiondeck_shared::motion::FPS_RANGE;
use motiondeck_shared::shape::{Mesh, Shape, Solid, Visuals};

use super::{Extent, Index, MAX_VISUALS_BYTES};
use crate::catalog::{Catalog, ClipRecord};
use crate::source::{BatchResult, ClipRead, damaged};

impl Index {
    /// Whether all that the index describes could lie in the file's first `end` bytes.
    pub(super) fn is_valid(&self, end: u64) -> bool {
        let lies_within = |offset: u64, bytes: u64| offset <= end && bytes <= end - offset;
        let clip_is_valid = |clip: &ClipRecord| {
            record_is_valid(&self.catalog, clip) && lies_within(clip.offset, clip.bytes.into())
        };
        let visuals_are_valid = |visuals: &Extent| {
            visuals.bytes <= MAX_VISUALS_BYTES as u64 && lies_within(visuals.offset, visuals.bytes)
        };
        // Records that shared their bytes would let a small file import as a huge one.
        let clip_bytes: u64 = self.clips.iter().map(|clip| u64::from(clip.bytes)).sum();
        (1..=end).contains(&clip_bytes)
            && self.clips.iter().all(clip_is_valid)
            && self.visuals.len() == self.catalog.skeletons.len()
            && self.visuals.iter().all(visuals_are_valid)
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
    let visuals = codec::decode::<Visuals, MAX_VISUALS_BYTES>(encoded).ok()?;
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

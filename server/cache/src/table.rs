//! A pin's immutable table: where its clips are, and the skeletons that the kernel walks.
//!
//! It is a span in the arena, charged to the budget. First comes a hash table of [`Slot`]s, so its
//! size follows the pin's clips and not the dataset's; then each skeleton's bodies and dofs.

use std::collections::BTreeSet;

use bytemuck::{Pod, Zeroable, bytes_of};
use glam::Vec3;
use motiondeck_shared::skeleton::{Joint, Skeleton};

use crate::dataset::Dataset;
use crate::span::Span;

/// The clip id of an empty slot.
pub const VACANT: u32 = u32::MAX;
const GOLDEN_RATIO: u32 = 0x9e37_79b1;

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Slot {
    pub clip: u32,
    pub skeleton: u32,
    pub span: Span,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct BodyRecord {
    pos: Vec3,
    /// The first body after this one that is not its descendant.
    subtree_end: u32,
    rot: [f32; 4],
    com: Vec3,
    first_dof: u16,
    end_dof: u16,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct DofRecord {
    axis: Vec3,
    reference: f32,
    anchor: Vec3,
    kind: u32,
}

/// `DofKind` in the kernel. A ball's three records are `Ball`, and the two numbers after it.
enum DofKind {
    Hinge,
    Slide,
    Unplaced,
    Ball,
}

impl DofRecord {
    fn first_of(joint: &Joint) -> Self {
        let (kind, axis, reference, anchor) = match *joint {
            Joint::Hinge { axis, reference, anchor, .. } => {
                (DofKind::Hinge, axis, reference, anchor)
            }
            Joint::Slide { axis, reference, .. } => (DofKind::Slide, axis, reference, Vec3::ZERO),
            Joint::Unplaced { .. } => (DofKind::Unplaced, Vec3::ZERO, 0.0, Vec3::ZERO),
            Joint::Ball { anchor, .. } => (DofKind::Ball, Vec3::ZERO, 0.0, anchor),
        };
        Self { axis, reference, anchor, kind: kind as u32 }
    }
}

/// Where one skeleton's records start in a table.
#[derive(Clone, Copy, Debug, Default)]
pub struct SkeletonPlace {
    pub id: u32,
    pub bodies_at: u32,
    pub dofs_at: u32,
}

/// The part of a table that one call uses.
#[derive(Clone, Copy, Debug)]
pub struct TableView {
    pub span: Span,
    pub slot_shift: u32,
    pub skeleton: SkeletonPlace,
}

/// A table's shape, which is known before its pages are.
#[derive(Debug)]
pub struct TableLayout {
    slots: usize,
    skeletons: Vec<SkeletonPlace>,
    bytes: usize,
}

/// The slots that may hold a clip, in the order to try them. Endless.
#[inline(always)]
pub fn probes(clip: u32, slot_shift: u32) -> impl Iterator<Item = usize> {
    let first = clip.wrapping_mul(GOLDEN_RATIO) >> slot_shift;
    (0..).map(move |step| (first.wrapping_add(step) & (u32::MAX >> slot_shift)) as usize)
}

impl TableLayout {
    /// For distinct clips of the dataset.
    pub fn new(dataset: &Dataset, clips: &[u32]) -> Self {
        // At least half stay vacant, which keeps searches short and ends those that miss.
        let slots = (2 * clips.len()).next_power_of_two().max(2);
        let ids: BTreeSet<u32> = clips.iter().map(|&clip| dataset[clip].skeleton).collect();
        let mut bytes = slots * size_of::<Slot>();
        let place = |id| {
            let skeleton = &dataset.skeletons()[id as usize];
            let bodies_at = bytes;
            let dofs_at = bodies_at + skeleton.bodies().len() * size_of::<BodyRecord>();
            bytes = dofs_at + skeleton.dof_count() * size_of::<DofRecord>();
            SkeletonPlace { id, bodies_at: bodies_at as u32, dofs_at: dofs_at as u32 }
        };
        let skeletons = ids.into_iter().map(place).collect();
        Self { slots, skeletons, bytes }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// `None` if no clip in the table has that skeleton.
    pub fn view(&self, span: Span, skeleton: u32) -> Option<TableView> {
        let skeleton = *self.skeletons.iter().find(|place| place.id == skeleton)?;
        Some(TableView { span, slot_shift: self.slot_shift(), skeleton })
    }

    /// Fills `payload`, which is [`Self::bytes`] long, given each clip's span.
    pub fn write(&self, dataset: &Dataset, spans: &[(u32, Span)], payload: &mut [u8]) {
        let mut slots = vec![Slot { clip: VACANT, ..Slot::default() }; self.slots];
        for &(clip, span) in spans {
            let vacant = probes(clip, self.slot_shift()).find(|&at| slots[at].clip == VACANT);
            slots[vacant.expect("probing is endless")] =
                Slot { clip, skeleton: dataset[clip].skeleton, span };
        }
        let mut bytes = bytemuck::cast_slice(&slots).to_vec();
        for place in &self.skeletons {
            write_skeleton(&dataset.skeletons()[place.id as usize], &mut bytes);
        }
        payload.copy_from_slice(&bytes);
    }

    fn slot_shift(&self) -> u32 {
        u32::BITS - self.slots.ilog2()
    }
}

fn write_skeleton(skeleton: &Skeleton, bytes: &mut Vec<u8>) {
    let bodies = skeleton.bodies();
    let mut first_dof = 0;
    for (index, body) in bodies.iter().enumerate() {
        let descendants = bodies[index + 1..].iter().take_while(|next| next.parent >= Some(index));
        let end_dof = first_dof + body.joints.iter().flat_map(Joint::dofs).count() as u16;
        bytes.extend(bytes_of(&BodyRecord {
            pos: body.pos,
            subtree_end: (index + 1 + descendants.count()) as u32,
            rot: body.rot.to_array(),
            com: body.com.unwrap_or_default(),
            first_dof,
            end_dof,
        }));
        first_dof = end_dof;
    }
    for joint in skeleton.joints() {
        let first = DofRecord::first_of(joint);
        for kind in (first.kind..).take(joint.dofs().len()) {
            bytes.extend(bytes_of(&DofRecord { kind, ..first }));
        }
    }
}

//! A pin's or a roster's table: where its clips are, and the skeletons that the kernel walks.
//!
//! It is a span in the arena, charged to the budget. First comes a hash table of [`Slot`]s, so its
//! size follows the pin's clips and not the dataset's; then each skeleton's bodies and dofs. A pin's
//! slots are keyed by clip id and never change. A roster's are keyed by row number.

use std::collections::BTreeSet;

use bytemuck::{Pod, Zeroable, bytes_of};
use glam::Vec3;
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::skeleton::{Joint, Skeleton};

use crate::dataset::Dataset;
use crate::span::{Image, Page, Span};

/// The clip id of an empty slot.
pub const VACANT: u32 = u32::MAX;
/// Keeps a table's offsets within 32 bits.
const MAX_ROWS: u32 = 1 << 24;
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
    pub fn of_clips(dataset: &Dataset, clips: &[u32]) -> Self {
        Self::new(dataset, clips.len(), clips.iter().map(|&clip| dataset[clip].skeleton).collect())
    }

    pub fn of_rows(dataset: &Dataset, skeleton: u32, rows: u32) -> Result<Self> {
        if skeleton as usize >= dataset.skeletons().len() {
            return Err(Error::not_found(format!("there is no skeleton {skeleton}")));
        }
        if rows > MAX_ROWS {
            return Err(Error::query(format!(
                "{rows} environments are too many; use at most {MAX_ROWS}"
            )));
        }
        Ok(Self::new(dataset, rows as usize, [skeleton].into()))
    }

    fn new(dataset: &Dataset, keys: usize, ids: BTreeSet<u32>) -> Self {
        // At least half stay vacant, which keeps searches short and ends those that miss.
        let slots = (2 * keys).next_power_of_two().max(2);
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

    pub fn skeleton_count(&self) -> usize {
        self.skeletons.len()
    }

    /// `None` if no clip in the table has that skeleton.
    pub fn view(&self, span: Span, skeleton: u32) -> Option<TableView> {
        let skeleton = *self.skeletons.iter().find(|place| place.id == skeleton)?;
        Some(TableView { span, slot_shift: self.slot_shift(), skeleton })
    }

    /// A pin's table, given each clip's span.
    pub fn image_of_clips(
        &self,
        dataset: &Dataset,
        pages: &[Page],
        clips: &[u32],
        spans: &[Span],
    ) -> Image {
        let slot = |(&clip, &span)| Slot { clip, skeleton: dataset[clip].skeleton, span };
        self.image(dataset, pages, clips.iter().zip(spans).map(slot)).0
    }

    /// Also gives the index that each slot got.
    fn image(
        &self,
        dataset: &Dataset,
        pages: &[Page],
        filled: impl Iterator<Item = Slot>,
    ) -> (Image, Vec<u32>) {
        let mut slots = vec![Slot { clip: VACANT, ..Slot::default() }; self.slots];
        let insert = |slot: Slot| {
            let vacant = probes(slot.clip, self.slot_shift()).find(|&at| slots[at].clip == VACANT);
            let at = vacant.expect("probing is endless");
            slots[at] = slot;
            at as u32
        };
        let places = filled.map(insert).collect();
        let mut bytes = bytemuck::cast_slice(&slots).to_vec();
        for place in &self.skeletons {
            write_skeleton(&dataset.skeletons()[place.id as usize], &mut bytes);
        }
        let mut image = Image::default();
        image.push(pages, self.bytes).copy_from_slice(&bytes);
        (image, places)
    }

    fn slot_shift(&self) -> u32 {
        u32::BITS - self.slots.ilog2()
    }
}

/// The host's copy of a roster's table. Every row always has its slot, so a change moves no other.
pub struct RowTable {
    image: Image,
    skeleton: u32,
    /// By row: its slot's index.
    places: Vec<u32>,
}

impl RowTable {
    /// An empty row has no skeleton, which makes the kernels reject it.
    pub fn new(layout: &TableLayout, dataset: &Dataset, pages: &[Page], rows: u32) -> Self {
        let empty = |row| Slot { clip: row, skeleton: VACANT, span: Span::default() };
        let (image, places) = layout.image(dataset, pages, (0..rows).map(empty));
        Self { image, skeleton: layout.skeletons[0].id, places }
    }

    pub fn set(&mut self, row: u32, span: Option<Span>) {
        let start = Span::on(&self.image.pages).start as usize;
        let at = start + self.places[row as usize] as usize * size_of::<Slot>();
        let skeleton = if span.is_some() { self.skeleton } else { VACANT };
        let slot = Slot { clip: row, skeleton, span: span.unwrap_or_default() };
        self.image.bytes[at..][..size_of::<Slot>()].copy_from_slice(bytes_of(&slot));
    }

    pub fn image(&self) -> &Image {
        &self.image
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

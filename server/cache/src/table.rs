//! A pin's table: where its clips are, and the skeletons that the kernel walks.
//!
//! The table is a span in the arena, charged to the budget. A pin of clips starts with a hash table
//! of [`Slot`]s that never changes, so its size follows the pin's clips and not the dataset's. A pin
//! of rows starts with one [`Span`] for each row, which is zero while the row is empty. Each
//! skeleton's bodies and dofs follow.

use std::collections::BTreeSet;

use bytemuck::{Pod, Zeroable, bytes_of};
use glam::Vec3;
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::skeleton::{Joint, Skeleton};

use crate::dataset::Dataset;
use crate::span::{PAGE_BYTES, Page, Span, StagingBuffer};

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
    /// For [`probes`]. It is zero in a table of rows.
    pub slot_shift: u32,
    /// How many rows there are. It is zero in a table of clips.
    pub rows: u32,
    pub skeleton: SkeletonPlace,
}

impl TableView {
    /// Whether the table is keyed by row, and not by clip id.
    #[inline(always)]
    pub fn has_rows(&self) -> bool {
        self.slot_shift == 0
    }

    /// The offset of a key's row, or of the first slot to try for it. `None` if there is no such row.
    #[inline(always)]
    pub fn first_offset(&self, key: u32) -> Option<usize> {
        if self.has_rows() {
            return (key < self.rows).then(|| key as usize * size_of::<Span>());
        }
        probes(key, self.slot_shift).next().map(|slot| slot * size_of::<Slot>())
    }
}

/// A table's shape, which is known before its pages are.
#[derive(Debug)]
pub struct TableLayout {
    slot_shift: u32,
    pub rows: u32,
    pub skeletons: Vec<SkeletonPlace>,
    pub bytes: usize,
}

/// The slots that may hold a clip, in the order to try them. Endless.
#[inline(always)]
pub fn probes(clip: u32, slot_shift: u32) -> impl Iterator<Item = usize> {
    let first = clip.wrapping_mul(GOLDEN_RATIO) >> slot_shift;
    (0..).map(move |step| (first.wrapping_add(step) & (u32::MAX >> slot_shift)) as usize)
}

impl TableLayout {
    /// The layout for distinct clips of the dataset.
    pub fn of_clips(dataset: &Dataset, clips: &[u32]) -> Self {
        // At least half stay vacant, which keeps searches short and ends those that miss.
        let slots = (2 * clips.len()).next_power_of_two().max(2);
        let skeletons = clips.iter().map(|&clip| dataset[clip].skeleton).collect();
        let slot_shift = u32::BITS - slots.ilog2();
        Self { slot_shift, ..Self::new(dataset, slots * size_of::<Slot>(), skeletons) }
    }

    /// The layout for rows whose clips all have one skeleton.
    pub fn of_rows(dataset: &Dataset, skeleton: u32, rows: u32) -> Result<Self> {
        if skeleton as usize >= dataset.skeletons().len() {
            return Err(Error::not_found(format!("there is no skeleton {skeleton}")));
        }
        if rows > MAX_ROWS {
            return Err(Error::query(format!(
                "{rows} environments are too many; use at most {MAX_ROWS}"
            )));
        }
        let row_bytes = (rows as usize * size_of::<Span>()).next_multiple_of(16);
        Ok(Self { rows, ..Self::new(dataset, row_bytes, [skeleton].into()) })
    }

    fn new(dataset: &Dataset, mut bytes: usize, ids: BTreeSet<u32>) -> Self {
        let place = |id| {
            let skeleton = &dataset.skeletons()[id as usize];
            let bodies_at = bytes;
            let dofs_at = bodies_at + skeleton.bodies().len() * size_of::<BodyRecord>();
            bytes = dofs_at + skeleton.dof_count() * size_of::<DofRecord>();
            SkeletonPlace { id, bodies_at: bodies_at as u32, dofs_at: dofs_at as u32 }
        };
        let skeletons = ids.into_iter().map(place).collect();
        Self { slot_shift: 0, rows: 0, skeletons, bytes }
    }

    /// `None` if no clip in the table has that skeleton.
    pub fn view(&self, span: Span, skeleton: u32) -> Option<TableView> {
        let skeleton = *self.skeletons.iter().find(|place| place.id == skeleton)?;
        Some(TableView { span, slot_shift: self.slot_shift, rows: self.rows, skeleton })
    }

    /// The whole table, given each clip's id and span. A table of rows starts with no clip.
    pub fn stage(
        &self,
        dataset: &Dataset,
        pages: &[Page],
        clips: impl Iterator<Item = (u32, Span)>,
    ) -> StagingBuffer {
        let mut bytes = Vec::with_capacity(self.bytes);
        if self.slot_shift > 0 {
            let vacant = Slot { clip: VACANT, ..Slot::default() };
            let mut slots = vec![vacant; 1 << (u32::BITS - self.slot_shift)];
            for (clip, span) in clips {
                let at = probes(clip, self.slot_shift).find(|&at| slots[at].clip == VACANT);
                let skeleton = dataset[clip].skeleton;
                slots[at.expect("probing is endless")] = Slot { clip, skeleton, span };
            }
            bytes.extend(bytemuck::cast_slice(&slots));
        }
        for place in &self.skeletons {
            bytes.resize(place.bodies_at as usize, 0);
            write_skeleton(&dataset.skeletons()[place.id as usize], &mut bytes);
        }
        let mut staged = StagingBuffer::default();
        staged.refill([(pages, self.bytes)].into_iter()).for_each(|it| it.copy_from_slice(&bytes));
        staged
    }
}

/// The arena offset of a row, in a table of rows on these pages.
pub fn row_offset(pages: &[Page], row: u32) -> usize {
    let position = Span::on(pages).start as usize + row as usize * size_of::<Span>();
    pages[position / PAGE_BYTES] as usize * PAGE_BYTES + position % PAGE_BYTES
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

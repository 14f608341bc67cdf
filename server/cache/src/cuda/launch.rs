//! The sampling kernel's arguments.

use std::ffi::CStr;

use bytemuck::{Pod, Zeroable};
use motiondeck_shared::channel::MAX_CHANNELS;
use motiondeck_shared::error::Error;
use motiondeck_shared::field::{ALL_FIELDS, PerField, Subject};
use motiondeck_shared::plan::Plan;
use motiondeck_shared::query::{Looping, QuatOrder};
use motiondeck_shared::skeleton::{MAX_BODIES, MAX_DOFS};

use super::input::Input;
use super::kernel::Arguments;
use crate::span::Span;
use crate::table::TableView;

const THREADS_PER_BLOCK: u32 = 128;
/// A channel alone gets at most this many threads a row, which then stride through it.
const THREADS_PER_CHANNEL: usize = 32;

/// One call's arrays on the device. Outputs are contiguous, and zero marks one that is absent.
#[derive(Clone, Copy, Debug, Default)]
pub struct DeviceArrays {
    /// B, the number of clips.
    pub queries: usize,
    /// K, the number of times for each clip.
    pub steps: usize,
    /// `[B]` integers. If absent, each query's clip is its own index.
    pub clips: Input,
    /// `[B, K]`: seconds, or integer frame numbers.
    pub times: Input,
    /// `[B]` seconds to add to the times, or absent.
    pub later: Input,
    /// Whether `times` holds frame numbers.
    pub in_frames: bool,
    /// `[B]`, or absent.
    pub yaw: Input,
    /// `[B, 3]`, or absent.
    pub offset: Input,
    /// f32, for each field of the plan.
    pub out: PerField<u64>,
    /// f32, for each channel of the plan.
    pub channels: [u64; MAX_CHANNELS],
}

/// A word that the kernel sets to `tag` if it rejects a row.
#[derive(Clone, Copy)]
pub struct FaultMark {
    pub address: u64,
    pub tag: u32,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct WantedChannel {
    key: u64,
    out: u64,
    width: u64,
}

/// `Launch` in `kernels/launch.cuh`. Selections travel here, so that a call needs no copy.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Launch {
    arena: u64,
    clips: Input,
    times: Input,
    later: Input,
    yaw: Input,
    offset: Input,
    out: [u64; ALL_FIELDS.len()],
    channels: [WantedChannel; MAX_CHANNELS],
    fault: u64,
    table: Span,
    slot_shift: u32,
    skeleton: u32,
    bodies_at: u32,
    dofs_at: u32,
    skeleton_bodies: u32,
    channel_count: u32,
    has_balls: u32,
    rows: u32,
    steps: u32,
    threads_per_row: u32,
    body_count: u32,
    dof_count: u32,
    in_frames: u32,
    looping: u32,
    scalar_first: u32,
    at_com: u32,
    fault_tag: u32,
    blending: u32,
    table_rows: u32,
    padding: u32,
    bodies: [u16; MAX_BODIES],
    dofs: [u16; MAX_DOFS],
}

impl Launch {
    pub fn new(
        arena: u64,
        table: &TableView,
        plan: &Plan,
        arrays: &DeviceArrays,
        fault: FaultMark,
    ) -> Result<Self, Error> {
        let bodies = plan.wanted_bodies();
        let dofs: &[u16] = if plan.wants(Subject::Dofs) { &plan.dofs } else { &[] };
        let widest = plan.channels.iter().map(|spec| spec.width()).max().unwrap_or(1);
        let threads_per_row = bodies.len().max(dofs.len()).max(widest.min(THREADS_PER_CHANNEL));
        let rows = arrays.queries.saturating_mul(arrays.steps);
        let most_rows = i32::MAX as usize / threads_per_row;
        if rows > most_rows {
            return Err(Error::query(format!(
                "{rows} rows are too many for one call; split them into calls of {most_rows}"
            )));
        }
        let mut channels = [WantedChannel::default(); MAX_CHANNELS];
        for ((wanted, spec), out) in channels.iter_mut().zip(&plan.channels).zip(arrays.channels) {
            *wanted = WantedChannel { key: spec.key(), out, width: spec.width() as u64 };
        }
        Ok(Self {
            arena,
            clips: arrays.clips,
            times: arrays.times,
            later: arrays.later,
            yaw: arrays.yaw,
            offset: arrays.offset,
            out: ALL_FIELDS.map(|field| if plan.wanted[field] { arrays.out[field] } else { 0 }),
            channels,
            fault: fault.address,
            table: table.span,
            slot_shift: table.slot_shift,
            skeleton: table.skeleton.id,
            bodies_at: table.skeleton.bodies_at,
            dofs_at: table.skeleton.dofs_at,
            skeleton_bodies: plan.skeleton.bodies().len() as u32,
            channel_count: plan.channels.len() as u32,
            has_balls: plan.skeleton.balls().next().is_some().into(),
            rows: rows as u32,
            steps: arrays.steps as u32,
            threads_per_row: threads_per_row as u32,
            body_count: bodies.len() as u32,
            dof_count: dofs.len() as u32,
            in_frames: arrays.in_frames.into(),
            looping: match plan.looping {
                Looping::Never => 0,
                Looping::Always => 1,
                Looping::PerClip => 2,
            },
            scalar_first: (plan.quat == QuatOrder::Wxyz).into(),
            at_com: plan.at_com.into(),
            fault_tag: fault.tag,
            blending: plan.blending as u32,
            table_rows: table.rows,
            padding: 0,
            bodies: padded(&plan.bodies),
            dofs: padded(&plan.dofs),
        })
    }
}

impl Arguments for Launch {
    const PTX: &str = include_str!("../../kernels/sample.ptx");
    const NAME: &CStr = c"sample";

    fn grid(&self) -> (u32, u32) {
        grid_of(self.rows * self.threads_per_row)
    }
}

/// The blocks for this many threads, and the threads in each.
pub fn grid_of(threads: u32) -> (u32, u32) {
    (threads.div_ceil(THREADS_PER_BLOCK), THREADS_PER_BLOCK)
}

fn padded<const N: usize>(indices: &[u16]) -> [u16; N] {
    let mut padded = [0; N];
    padded[..indices.len()].copy_from_slice(indices);
    padded
}

//! The `compact` layout: the numbers of the `bodies` layout, from joints and 16-bit velocities.
//!
//! ```text
//! joints            all that the `joints` layout has
//! body velocities   for each frame, every body's linear velocity and then every body's angular one
//! dof velocities    for each frame, or for the last alone if the others are forward differences
//! ```
//!
//! Velocities are [fixed point](super::fixed), with the header's number of bits. Kinematics places
//! the bodies in two frames, which then blend as they do in `bodies`. A clip that this would not
//! reproduce within the limits below is stored as `bodies` is.

use bytemuck::cast_slice;
use glam::{Vec3, Vec4};

use super::layout::{Codec, ToWorld};
use super::{
    Clip, Cursor, DOF_VEL_FLAG, FrameLayout, Header, Layout, State, bodies, fixed, joints,
};
use crate::error::{Error, Result};
use crate::kinematics::{Link, walk_still};
use crate::motion::{Motion, Track};
use crate::query::Blending;
use crate::rotation::{exp, own_turn};
use crate::skeleton::Skeleton;
use crate::tables::Tables;

pub(super) const CODEC: Codec = Codec {
    name: "compact",
    keeps_bodies: true,
    keeps_velocities: true,
    fallback: Some(Layout::Bodies),
    channel_bits: Some(FEWEST_CHANNEL_BITS),
    encode,
    decode,
    blend,
};

/// The largest error of a position's coordinate in metres, or of a quaternion's component.
const POSE_LIMIT: f32 = 2e-4;
/// The largest error of a dof velocity that is a forward difference, in rad/s.
const DOF_VEL_LIMIT: f32 = 1e-2;
/// Velocities of up to 256 fit, each within 4e-3.
const FEWEST_VELOCITY_BITS: u8 = 7;
/// A channel's values of up to 8 fit, each within 1.3e-4.
const FEWEST_CHANNEL_BITS: u8 = 12;

/// Where one table of velocities lies in a clip.
#[derive(Clone, Copy, Debug)]
pub struct VelocityTable {
    start: usize,
    /// The bytes of one row.
    pub stride: usize,
    rows: u32,
}

impl VelocityTable {
    /// The velocities of a skeleton's `bodies` bodies, and those of its dofs.
    #[inline]
    pub fn both(header: &Header, bodies: usize) -> [Self; 2] {
        let start = joints::frame_layout(header).end;
        let of_bodies = Self { start, stride: 12 * bodies, rows: header.frames };
        let rows = if header.stores_dof_vel() { header.frames } else { 1 };
        [of_bodies, Self { start: of_bodies.end(), stride: 2 * header.dofs as usize, rows }]
    }

    /// The byte at which a frame's row starts. A table of one row gives that for every frame.
    #[inline]
    pub fn offset(&self, frame: u32) -> usize {
        self.start + frame.min(self.rows - 1) as usize * self.stride
    }

    #[inline]
    fn end(&self) -> usize {
        let codes = (self.rows as usize).saturating_mul(self.stride / 2);
        codes.div_ceil(2).saturating_mul(4).saturating_add(self.start)
    }

    fn row(&self, clip: &Clip, frame: u32) -> Vec<f32> {
        let bytes = &clip.bytes[self.offset(frame)..];
        fixed::decode(bytes, self.stride / 2, clip.header.velocity_bits).collect()
    }
}

#[inline]
pub(super) fn frame_layout(header: &Header, bodies: usize) -> FrameLayout {
    let [_, of_dofs] = VelocityTable::both(header, bodies);
    FrameLayout { end: of_dofs.end(), ..joints::frame_layout(header) }
}

fn encode(
    motion: &Motion,
    skeleton: &Skeleton,
    header: &mut Header,
    bytes: &mut Vec<u8>,
) -> Result<()> {
    (joints::CODEC.encode)(motion, skeleton, header, bytes)?;
    let clip = Clip::new(*header, skeleton, &[], bytes);
    let tables = Tables::new(motion, skeleton);
    if !bodies_follow(&clip, &tables.bodies) {
        return Err(Error::format("its bodies do not follow from its joints"));
    }
    let last = motion.frames() - 1;
    let (earlier_dof_vel, last_dof_vel) = tables.dof_vel.split_at(last * skeleton.dof_count());
    let differences = (0..last as u32).flat_map(|frame| forward_difference(&clip, frame));
    let are_differences =
        differences.zip(earlier_dof_vel).all(|(a, b)| (a - b).abs() <= DOF_VEL_LIMIT);

    let mut velocities: Vec<f32> = Vec::new();
    for frame in 0..motion.frames() {
        velocities.extend(tables.bodies.iter().flat_map(|track| track.vel[frame].to_array()));
        velocities.extend(tables.bodies.iter().flat_map(|track| track.ang_vel[frame].to_array()));
    }
    if !are_differences {
        header.flags |= DOF_VEL_FLAG;
        velocities.extend(earlier_dof_vel);
    }
    velocities.extend(last_dof_vel);
    header.velocity_bits = fixed::fraction_bits(&velocities, FEWEST_VELOCITY_BITS)
        .ok_or_else(|| Error::format("it moves too fast for 16 bits"))?;
    fixed::encode(&velocities, header.velocity_bits, bytes);
    Ok(())
}

/// Whether the clip's 16-bit joints put every body where its track has it.
fn bodies_follow(clip: &Clip, tracks: &[Track]) -> bool {
    let mut links = Vec::new();
    (0..clip.header.frames).all(|frame| {
        place_bodies(clip, frame, &mut links);
        links.iter().zip(tracks).all(|(link, track)| {
            let rot = Vec4::from(track.rot[frame as usize]);
            let same_sign = rot * rot.dot(link.rot.into()).signum();
            link.pos.abs_diff_eq(track.pos[frame as usize], POSE_LIMIT)
                && same_sign.abs_diff_eq(link.rot.into(), POSE_LIMIT)
        })
    })
}

fn decode(clip: &Clip) -> Motion {
    bodies::decode_frames(clip, read_frame)
}

fn blend(clip: &Clip, cursor: &Cursor, blending: Blending, to_world: ToWorld, state: &mut State) {
    *state = bodies::blend_frames(clip, read_frame, cursor, blending, to_world);
}

fn read_frame(clip: &Clip, frame: u32) -> State {
    let mut links = Vec::new();
    let dof_pos = place_bodies(clip, frame, &mut links);
    let [of_bodies, of_dofs] = VelocityTable::both(&clip.header, links.len());
    let row = of_bodies.row(clip, frame);
    let (vel, ang_vel) = cast_slice::<f32, Vec3>(&row).split_at(links.len());
    for (body, link) in links.iter_mut().enumerate() {
        link.vel = vel[body];
        link.ang_vel = ang_vel[body];
    }
    let is_stored = clip.header.stores_dof_vel() || frame == clip.header.frames - 1;
    let dof_vel =
        if is_stored { of_dofs.row(clip, frame) } else { forward_difference(clip, frame) };
    State { dof_pos, dof_vel, links }
}

/// Replaces `links` with the bodies of one frame, at rest, and gives that frame's dofs.
fn place_bodies(clip: &Clip, frame: u32, links: &mut Vec<Link>) -> Vec<f32> {
    let dof_pos: Vec<f32> = joints::dof_values(clip, frame).collect();
    let root = Link::still(joints::root_pos(clip, frame), joints::root_rot(clip, frame));
    walk_still(clip.skeleton, root, &dof_pos, links);
    dof_pos
}

/// The dofs' velocities from a frame to the next. A ball's is in its own frame.
fn forward_difference(clip: &Clip, frame: u32) -> Vec<f32> {
    let fps = clip.header.fps as f32;
    let [from, to] = [frame, frame + 1].map(|it| Vec::from_iter(joints::dof_values(clip, it)));
    let mut rates: Vec<f32> = from.iter().zip(&to).map(|(from, to)| (to - from) * fps).collect();
    for dof in clip.skeleton.balls() {
        (own_turn(exp(&from[dof..]), exp(&to[dof..])) * fps).write_to_slice(&mut rates[dof..]);
    }
    rates
}

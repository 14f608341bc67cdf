//! BVH: a tree of joints, then a row of Euler angles and positions for each frame.

mod parse;
mod rig;

use std::ops::Range;

use glam::{Quat, Vec3};
use motiondeck_shared::shape::bounds;

use self::parse::{Bvh, Node};
use self::rig::compose;
use crate::context::Context;
use crate::error::Result;
use crate::human::{choose_scale, choose_up, rate_of, span};
use crate::{SourceClip, UpAxis};

pub fn read(text: &str, context: &mut Context) -> Result<Option<SourceClip>> {
    let Some(mut bvh) = Bvh::parse(text, &mut context.notes)? else { return Ok(None) };
    let fps = context.fps(bvh.frame_time.map(rate_of))?;
    if starts_with_rest_pose(&bvh) {
        context.notes.add(
            "its first frame is a rest pose that jumps into the motion, as in CMU's files; it is \
             kept, and `start_s` in a manifest leaves it out",
        );
    }

    bvh.rig(&mut context.notes);
    let bones = bvh.nodes.iter().map(|node| (node.parent, node.rest.length()));
    let tips = bvh.nodes.iter().enumerate().map(|(index, node)| (Some(index), node.tip.length()));
    let span = span(&bones.chain(tips).collect::<Vec<_>>());
    let scale = scale(&bvh, span, context) as f32;
    let inferred = likeliest_up(&bvh, FLOOR * span);
    let note = format!("BVH declares no up axis; inferred {inferred:?} from the motion");
    let up = choose_up(inferred, context, (inferred != UpAxis::Y).then_some(note));
    let skeleton = bvh.skeleton(scale, up)?.into();
    Ok(Some(SourceClip { skeleton, robot: None, motion: bvh.motion(scale, up, fps), weight: None }))
}

/// Whether nearly every angle starts at zero, and in the next frame many do not and some leap.
fn starts_with_rest_pose(bvh: &Bvh) -> bool {
    const LEAP_DEGREES: f32 = 30.0;
    if bvh.rows().len() < 3 {
        return false;
    }
    let channels = || bvh.nodes.iter().flat_map(|node| &node.rotations);
    let angles = |frame| channels().map(move |&(column, _)| bvh.row(frame)[column]);
    let zeros = |frame| angles(frame).filter(|&angle| angle == 0.0).count();
    let leaps = |frame| angles(frame).zip(angles(frame + 1)).map(|(a, b)| (a - b).abs());
    let count = angles(0).count();
    zeros(0) * 4 >= count * 3 && zeros(1) * 2 < count && leaps(0).any(|leap| leap > LEAP_DEGREES)
}

/// How many frames are enough to find the floor, however long the clip.
const FRAMES_LOOKED_AT: usize = 64;
/// The share of a skeleton's span within which a joint is on the floor: 11 cm for a human.
const FLOOR: f32 = 0.05;
/// Most files are in centimetres. A skeleton that then spans this many metres confirms it.
const USUAL_SCALE: f64 = 0.01;
const ADULT_SPAN: Range<f64> = 1.5..3.2;

/// The metres in a unit, which BVH does not declare. They depend on the skeleton alone, so that an
/// actor's files agree.
fn scale(bvh: &Bvh, span: f32, context: &mut Context) -> f64 {
    let names: Vec<&str> = bvh.nodes.iter().map(|node| node.name.as_str()).collect();
    choose_scale(span, &names, context, |scale, units| {
        let is_usual = scale == USUAL_SCALE && ADULT_SPAN.contains(&(f64::from(span) * scale));
        (!is_usual)
            .then(|| format!("BVH declares no units; inferred {units} from the skeleton's size"))
    })
}

/// The axis along which the skeleton is tall and stays on a floor at zero. The rest pose and custom
/// count too, and settle clips that lie down or float.
fn likeliest_up(bvh: &Bvh, floor: f32) -> UpAxis {
    let rows = bvh.rows().step_by(bvh.rows().len().div_ceil(FRAMES_LOOKED_AT));
    let posed = |row| posed_bounds(bvh, |node| (node.position(row), node.rotation(row)));
    let boxes: Vec<(Vec3, Vec3)> = rows.map(posed).collect();
    let (low, high) = posed_bounds(bvh, |node| (node.rest, Quat::IDENTITY));
    let at_rest = high - low;

    let likelihood = |axis: usize| {
        let share_below = |level: f32| {
            boxes.iter().filter(|(low, _)| low[axis] < level).count() as f32 / boxes.len() as f32
        };
        let stays_above = share_below(-floor) < 0.1;
        let touches = stays_above && share_below(floor) > 0.5;
        // Arms spread along X at rest, and many rigs point every bone along it.
        let rests_upright = axis != 0 && at_rest[axis] > 2.0 * at_rest[3 - axis];
        // A skeleton that lies down is flat, which should not outweigh all else.
        let least = if rests_upright { 4.0 * floor } else { 0.0 };
        let height: f32 = boxes.iter().map(|(low, high)| least.max(high[axis] - low[axis])).sum();
        let signs = [(stays_above, 2.0), (touches, 3.0), (rests_upright, 2.0)];
        let odds: f32 =
            signs.iter().filter(|(is_seen, _)| *is_seen).map(|(_, odds)| odds).product();
        height * odds * [0.5, 2.0, 1.0][axis]
    };
    match [0, 1, 2].map(likelihood) {
        [x, y, z] if x > y.max(z) => UpAxis::X,
        [_, y, z] if z > y => UpAxis::Z,
        _ => UpAxis::Y,
    }
}

/// The lowest and highest corners of a box around the joints and tips, given each joint's position
/// and rotation in its parent.
fn posed_bounds(bvh: &Bvh, local: impl Fn(&Node) -> (Vec3, Quat)) -> (Vec3, Vec3) {
    let mut world: Vec<(Vec3, Quat)> = Vec::new();
    bounds(bvh.nodes.iter().flat_map(|node| {
        let parent = node.parent.map_or(Default::default(), |parent| world[parent]);
        let (pos, rot) = *world.push_mut(compose(parent, local(node)));
        [pos, pos + rot * node.tip]
    }))
}

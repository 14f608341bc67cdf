//! The units and up axis, which BVH does not declare.

use std::ops::Range;

use glam::{Quat, Vec3};

use super::hierarchy::Node;
use super::rig::Rig;
use crate::UpAxis;
use crate::error::{Flag, message};
use crate::motion::Reading;
use crate::motion::human::{is_like_scale, span, units};

/// Enough to see the floor, however long the clip.
const FRAMES_LOOKED_AT: usize = 64;
/// The share of a skeleton's span within which a joint is on the floor: 11 cm for a human.
const FLOOR: f32 = 0.05;
/// Most files are in centimetres. A skeleton that then spans this many metres confirms it.
const USUAL_SCALE: f64 = 0.01;
const ADULT_SPAN: Range<f64> = 1.5..3.2;

/// Metres in a unit. It depends on the skeleton alone, so that an actor's files agree.
pub fn scale(rig: &Rig, reading: &mut Reading) -> f64 {
    let names: Vec<&str> = rig.tree.nodes.iter().map(|node| node.name.as_str()).collect();
    let (inferred, units) = units(rig_span(rig), &names);
    if let Some(given) = reading.options.scale {
        let agrees = is_like_scale(given, inferred);
        if reading.weigh(Flag::Scale, agrees, format!("it is in {units}")) {
            return given;
        }
    }
    if inferred == USUAL_SCALE && ADULT_SPAN.contains(&(f64::from(rig_span(rig)) * inferred)) {
        return inferred;
    }
    reading.notes.add(message!(
        "BVH declares no units; inferred {units} from the skeleton's size ({} sets the metres in a \
         unit)",
        Flag::Scale
    ));
    inferred
}

/// The axis that points up.
pub fn up(rig: &Rig, reading: &mut Reading) -> UpAxis {
    let inferred = likeliest_up(rig);
    if let Some(given) = reading.options.up
        && reading.weigh(Flag::Up, given == inferred, format!("{inferred:?} is up"))
    {
        return given;
    }
    if inferred != UpAxis::Y {
        reading.notes.add(message!(
            "BVH declares no up axis; inferred {inferred:?} from the motion ({} sets it)",
            Flag::Up
        ));
    }
    inferred
}

/// The axis along which the figure is tall and stays on a floor at zero. The rest pose and custom
/// count too, and settle clips that lie down or float.
fn likeliest_up(rig: &Rig) -> UpAxis {
    let rows = rig.rows.iter().step_by(rig.rows.len().div_ceil(FRAMES_LOOKED_AT));
    let posed = |row| bounds(rig, |_, node| (rig.position(node, row), rig.rotation(node, row)));
    let boxes: Vec<[Vec3; 2]> = rows.map(posed).collect();
    let [low, high] = bounds(rig, |index, _| (rig.bones[index].rest, Quat::IDENTITY));
    let at_rest = high - low;
    let floor = FLOOR * rig_span(rig);

    let likelihood = |axis: usize| {
        let share_below = |level: f32| {
            boxes.iter().filter(|[low, _]| low[axis] < level).count() as f32 / boxes.len() as f32
        };
        let stays_above = share_below(-floor) < 0.1;
        let touches = stays_above && share_below(floor) > 0.5;
        // Arms spread along X at rest, and many rigs point every bone along it.
        let rests_upright = axis != 0 && at_rest[axis] > 2.0 * at_rest[3 - axis];
        // A figure that lies down is flat, which should not outweigh all else.
        let least = if rests_upright { 4.0 * floor } else { 0.0 };
        let height: f32 = boxes.iter().map(|[low, high]| least.max(high[axis] - low[axis])).sum();
        let signs = [(stays_above, 2.0), (touches, 3.0), (rests_upright, 2.0)];
        let odds: f32 =
            signs.iter().filter(|(is_seen, _)| *is_seen).map(|(_, odds)| odds).product();
        height * odds * [0.5, 2.0, 1.0][axis]
    };
    let [x, y, z] = [0, 1, 2].map(likelihood);
    if x > y.max(z) {
        UpAxis::X
    } else if z > y {
        UpAxis::Z
    } else {
        UpAxis::Y
    }
}

/// In the file's units, with the tips.
fn rig_span(rig: &Rig) -> f32 {
    let nodes = rig.tree.nodes.iter();
    let bones = nodes.clone().zip(&rig.bones).map(|(node, bone)| (node.parent, bone.rest.length()));
    let tips = nodes.enumerate().map(|(index, node)| (Some(index), node.tip.length()));
    span(&bones.chain(tips).collect::<Vec<_>>())
}

/// The lowest and highest corners of a box around the joints and tips, given each joint's place
/// and rotation in its parent.
fn bounds(rig: &Rig, local: impl Fn(usize, &Node) -> (Vec3, Quat)) -> [Vec3; 2] {
    let mut world: Vec<(Vec3, Quat)> = Vec::new();
    let [mut low, mut high] = [Vec3::INFINITY, Vec3::NEG_INFINITY];
    for (index, node) in rig.tree.nodes.iter().enumerate() {
        let (origin, frame) = node.parent.map_or(Default::default(), |parent| world[parent]);
        let (pos, rot) = local(index, node);
        let pos = origin + frame * pos;
        let rot = frame * rot;
        world.push((pos, rot));
        for point in [pos, pos + rot * node.tip] {
            [low, high] = [low.min(point), high.max(point)];
        }
    }
    [low, high]
}

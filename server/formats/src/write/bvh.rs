//! BVH, with Y up and in centimetres.
//!
//! A joint of the file is a body's frame. So a body's rest rotation is part of its angles, and a
//! body whose origin moves in its parent, by a slide or an anchor elsewhere, has position channels.

use std::collections::HashSet;

use glam::{Quat, Vec3};
use itertools::Itertools;
use motiondeck_shared::kinematics::Link;
use motiondeck_shared::skeleton::{Body, Joint};

use super::joints::Euler;
use super::{OutgoingClip, require_kinematics};
use crate::axes::y_up;
use crate::error::Result;
use crate::tree::posed;

const CENTIMETRES: f64 = 100.0;
/// The order of the angles. The middle axis locks at a right angle, and bodies roll that far less
/// than they yaw or pitch.
const AXES: [Vec3; 3] = [Vec3::Z, Vec3::X, Vec3::Y];
const ROTATIONS: &str = "Zrotation Xrotation Yrotation";
const POSITIONS: &str = "Xposition Yposition Zposition";

pub(super) fn write(clip: OutgoingClip) -> Result<Vec<u8>> {
    let OutgoingClip { skeleton, motion, .. } = clip;
    require_kinematics(skeleton, "holds a tree of joints")?;
    let mut text = format!("HIERARCHY\n{}", joint(skeleton.bodies(), 0, &mut HashSet::new()));
    text += &format!("MOTION\nFrames: {}\nFrame Time: {}\n", motion.frames(), 1.0 / motion.fps);

    let square = |_| Euler::new(AXES).expect("the axes are at right angles");
    let mut eulers: Vec<Euler> = skeleton.bodies().iter().map(square).collect();
    for frame in 0..motion.frames() {
        // With the root at the origin, a clip far from it loses no precision.
        let links = posed(skeleton, Link::default(), motion.dofs(frame));
        let mut row = Vec::with_capacity(2 * links.len());
        for ((body, link), euler) in skeleton.bodies().iter().zip(&links).zip(&mut eulers) {
            let (pos, rot) = match body.parent.map(|parent| links[parent]) {
                Some(Link { pos, rot, .. }) => {
                    (rot.conjugate() * (link.pos - pos), rot.conjugate() * link.rot)
                }
                None => (motion.root_pos[frame], motion.root_rot[frame].normalize()),
            };
            if has_position(body) {
                row.push(length(pos));
            }
            let angles = euler.next(Quat::from_vec4(y_up(rot.xyz()).extend(rot.w)));
            row.push(numbers(angles.to_array().map(f64::to_degrees)));
        }
        text += &row.join(" ");
        text.push('\n');
    }
    Ok(text.into_bytes())
}

/// The text of a body's joint, with those below it. `names` are those that are taken.
fn joint(bodies: &[Body], index: usize, names: &mut HashSet<String>) -> String {
    let body = &bodies[index];
    let name = one_word(&body.name, names);
    let channels = if has_position(body) { format!("6 {POSITIONS}") } else { "3".into() };
    let children = bodies.iter().positions(|child| child.parent == Some(index));
    let mut below: String = children.map(|child| joint(bodies, child, names)).collect();
    if below.is_empty() {
        // A limb's mass is about halfway to its tip.
        below = block("End Site", 2.0 * body.com.unwrap_or_default(), "");
    }
    let content = format!("CHANNELS {channels} {ROTATIONS}\n{below}");
    match body.parent {
        None => block(&format!("ROOT {name}"), Vec3::ZERO, &content),
        Some(_) => block(&format!("JOINT {name}"), body.pos, &content),
    }
}

fn block(title: &str, offset: Vec3, content: &str) -> String {
    let indented: String = content.lines().flat_map(|line| ["\t", line, "\n"]).collect();
    format!("{title}\n{{\n\tOFFSET {}\n{indented}}}\n", length(offset))
}

fn has_position(body: &Body) -> bool {
    let moves_origin = |joint: &Joint| match *joint {
        Joint::Hinge { anchor, .. } | Joint::Ball { anchor, .. } => anchor != Vec3::ZERO,
        Joint::Slide { .. } | Joint::Unplaced { .. } => true,
    };
    body.parent.is_none() || body.joints.iter().any(moves_origin)
}

/// Makes a body's name one unique word, since most readers split lines at spaces.
fn one_word(name: &str, taken: &mut HashSet<String>) -> String {
    let breaks = |it: char| it.is_whitespace() || it.is_control() || "{}".contains(it);
    let mut word = name.replace(breaks, "_");
    while word.is_empty() || !taken.insert(word.clone()) {
        word.push('_');
    }
    word
}

fn length(metres: Vec3) -> String {
    numbers((y_up(metres).as_dvec3() * CENTIMETRES).to_array())
}

/// Formats three values. Adding zero after rounding leaves no `-0.00000`.
fn numbers(values: [f64; 3]) -> String {
    let [a, b, c] = values.map(|value| (value * 1e5).round() / 1e5 + 0.0);
    format!("{a:.5} {b:.5} {c:.5}")
}

//! BVH, with Y up and in centimetres.
//!
//! A joint of the file is a body's frame. So a body's rest rotation is part of its angles, and a
//! body whose origin moves in its parent, by a slide or an anchor elsewhere, has position channels.

use std::collections::HashSet;

use glam::{Quat, Vec3};
use motiondeck_shared::kinematics::{Link, walk_still};
use motiondeck_shared::skeleton::{Body, Joint, Skeleton};

use super::joints::Euler;
use super::{Context, OutgoingClip, require_kinematics};
use crate::axes::y_up;
use crate::error::Result;

const CENTIMETRES: f64 = 100.0;
/// The order of the angles. The middle axis locks at a right angle, and bodies roll that far less
/// than they yaw or pitch.
const AXES: [Vec3; 3] = [Vec3::Z, Vec3::X, Vec3::Y];
const ROTATIONS: &str = "Zrotation Xrotation Yrotation";
const POSITIONS: &str = "Xposition Yposition Zposition";

pub(super) fn write(clip: OutgoingClip, _: &mut Context) -> Result<Vec<u8>> {
    let OutgoingClip { skeleton, motion, .. } = clip;
    require_kinematics(skeleton, "holds a tree of joints")?;
    let mut text = hierarchy(skeleton);
    text += &format!("MOTION\nFrames: {}\nFrame Time: {}\n", motion.frames(), 1.0 / motion.fps);

    let square = |_| Euler::new(AXES).expect("the axes are at right angles");
    let mut eulers: Vec<Euler> = skeleton.bodies().iter().map(square).collect();
    let mut links = Vec::new();
    let mut row = Vec::new();
    for frame in 0..motion.frames() {
        // With the root at the origin, a clip far from it loses no precision.
        walk_still(skeleton, Link::default(), motion.dofs(frame), &mut links);
        row.clear();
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

fn hierarchy(skeleton: &Skeleton) -> String {
    let mut outline = Outline { text: "HIERARCHY\n".into(), depth: 0 };
    let bodies = skeleton.bodies();
    let mut names = HashSet::new();
    let mut open = Vec::new();
    for (index, body) in bodies.iter().enumerate() {
        while open.pop_if(|last| Some(*last) != body.parent).is_some() {
            outline.close();
        }
        open.push(index);
        let name = one_word(&body.name, &mut names);
        match body.parent {
            None => outline.open(&format!("ROOT {name}"), Vec3::ZERO),
            Some(_) => outline.open(&format!("JOINT {name}"), body.pos),
        }
        outline.line(&if has_position(body) {
            format!("CHANNELS 6 {POSITIONS} {ROTATIONS}")
        } else {
            format!("CHANNELS 3 {ROTATIONS}")
        });
        if bodies.get(index + 1).is_none_or(|next| next.parent != Some(index)) {
            // A limb's mass is about halfway to its tip.
            outline.open("End Site", 2.0 * body.com.unwrap_or_default());
            outline.close();
        }
    }
    open.iter().for_each(|_| outline.close());
    outline.text
}

struct Outline {
    text: String,
    depth: usize,
}

impl Outline {
    fn open(&mut self, title: &str, offset: Vec3) {
        self.line(title);
        self.line("{");
        self.depth += 1;
        self.line(&format!("OFFSET {}", length(offset)));
    }

    fn close(&mut self) {
        self.depth -= 1;
        self.line("}");
    }

    fn line(&mut self, line: &str) {
        self.text += &format!("{}{line}\n", "\t".repeat(self.depth));
    }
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

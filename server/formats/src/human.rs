//! What the formats of human figures share: units, frame rates, and joint values from rotations.

use std::f32::consts::TAU;

use glam::{Quat, Vec3};
use motiondeck_shared::motion::Motion;
use motiondeck_shared::rotation::log;
use motiondeck_shared::skeleton::{Joint, Skeleton};

use crate::UpAxis;
use crate::context::Context;
use crate::error::{Flag, Notes, message};

/// A skeleton that spans more than this cannot be in metres.
pub const LARGEST_SPAN: f32 = 8.0;

/// The metres in a unit of a skeleton of this [`span`] with these joints. That is the user's scale
/// if the file obeys it, and otherwise the inferred one. `note` words the note on an inferred
/// scale, given the scale and the name of its unit.
pub fn choose_scale(
    span: f32,
    names: &[&str],
    context: &mut Context,
    note: impl FnOnce(f64, &str) -> Option<String>,
) -> f64 {
    let (inferred, units) = units(span, names);
    if let Some(given) = context.options.scale {
        // The skeleton may be a child's or a giant's.
        let agrees = (0.5..=2.0).contains(&(given / inferred));
        if context.weigh(Flag::Scale, agrees, format!("it is in {units}")) {
            return given;
        }
    }
    if let Some(note) = note(inferred, units) {
        context.notes.add(message!("{note} ({} sets the metres in a unit)", Flag::Scale));
    }
    inferred
}

/// The user's up axis if the file obeys it, and otherwise the `inferred` one, with any `note`.
pub fn choose_up(inferred: UpAxis, context: &mut Context, note: Option<String>) -> UpAxis {
    if let Some(given) = context.options.up
        && context.weigh(Flag::Up, given == inferred, format!("{inferred:?} is up"))
    {
        return given;
    }
    if let Some(note) = note {
        context.notes.add(message!("{note} ({} sets it)", Flag::Up));
    }
    inferred
}

/// Metres in a unit, and its name, for a skeleton of this [`span`] with these joints.
fn units(span: f32, names: &[&str]) -> (f64, &'static str) {
    // An adult spans about 2.2 m. A robot or a lone limb may be any size, so only a whole human
    // can show one of the rarer units.
    let is_hips = |name: &&str| ["hips", "hip"].iter().any(|it| name.to_lowercase().ends_with(it));
    let is_human = names.len() >= 15 && names[..3].iter().any(is_hips);
    match span {
        ..LARGEST_SPAN => (1.0, "metres"),
        ..28.0 if is_human => (0.1, "decimetres"),
        ..55.0 if is_human => (0.0254 / 0.45, "CMU's units of 0.0564 m"),
        ..115.0 if is_human => (0.0254, "inches"),
        ..900.0 => (0.01, "centimetres"),
        _ => (0.001, "millimetres"),
    }
}

/// The longest path along a tree's bones, which in a human runs from a toe to a finger. No pose
/// changes it. Takes each joint's parent, which comes before it, and its distance from that.
pub fn span(bones: &[(Option<usize>, f32)]) -> f32 {
    let mut reach = vec![0.0_f32; bones.len()];
    let mut longest = 0.0_f32;
    for (joint, &(parent, length)) in bones.iter().enumerate().rev() {
        if let Some(parent) = parent {
            let branch = reach[joint] + length;
            longest = longest.max(reach[parent] + branch);
            reach[parent] = reach[parent].max(branch);
        }
    }
    longest
}

/// The difference in radians that counts as none: well above the rounding of float32, and below
/// what the eye can see.
pub const TOLERANCE: f32 = 1e-3;

/// Builds a motion from the rotations of its bodies, frame by frame. A joint takes as much of its
/// body's rotation as it can.
pub struct JointSolver<'a> {
    skeleton: &'a Skeleton,
    motion: Motion,
    world_from_body: Vec<Quat>,
    lost_rotation: bool,
}

impl<'a> JointSolver<'a> {
    pub fn new(skeleton: &'a Skeleton, frames: usize) -> Self {
        let dof_pos = Vec::with_capacity(frames * skeleton.dof_count());
        let motion = Motion { dof_pos, ..Motion::default() };
        Self { skeleton, motion, world_from_body: Vec::new(), lost_rotation: false }
    }

    /// Adds a frame. `rotation` returns a body's rotation in the world, or `None` to leave its
    /// joints at rest.
    pub fn push(&mut self, root_pos: Vec3, rotation: impl Fn(usize) -> Option<Quat>) {
        let root_rot = rotation(0).unwrap_or_default().normalize();
        self.motion.root_pos.push(root_pos);
        self.motion.root_rot.push(root_rot);
        self.world_from_body.clear();
        self.world_from_body.push(root_rot);
        for (index, body) in self.skeleton.bodies().iter().enumerate().skip(1) {
            let at_rest = self.world_from_body[body.parent.unwrap_or(0)] * body.rot;
            let posed = rotation(index).map(Quat::normalize);
            self.world_from_body.push(posed.unwrap_or(at_rest));
            let turn = posed.map_or(Quat::IDENTITY, |posed| at_rest.conjugate() * posed);
            let left = body.joints.iter().fold(turn, |turn, joint| self.take(joint, turn));
            self.lost_rotation |= 2.0 * left.xyz().length() > TOLERANCE;
        }
    }

    /// Returns the motion, which has no frame rate yet.
    pub fn finish(self, notes: &mut Notes) -> Motion {
        if self.lost_rotation {
            notes.add(format!(
                "it turns bodies in ways that the joints of `{}` cannot; the joint values keep \
                 the part that they can",
                self.skeleton.name()
            ));
        }
        self.motion
    }

    /// Adds the joint's values, and returns what is left of the turn.
    fn take(&mut self, joint: &Joint, turn: Quat) -> Quat {
        let values = &mut self.motion.dof_pos;
        match *joint {
            Joint::Ball { .. } => {
                values.extend(log(turn).to_array());
                Quat::IDENTITY
            }
            Joint::Hinge { axis, reference, .. } => {
                let angle = 2.0 * turn.xyz().dot(axis).atan2(turn.w);
                // Frames blend linearly, so a hinge must not jump by a whole turn.
                let before = values.len().checked_sub(self.skeleton.dof_count());
                let near = before.map_or(0.0, |before| values[before] - reference);
                values.push(reference + angle + TAU * ((near - angle) / TAU).round());
                Quat::from_axis_angle(axis, -angle) * turn
            }
            Joint::Slide { reference, .. } => {
                values.push(reference);
                turn
            }
            Joint::Unplaced { .. } => turn,
        }
    }
}

/// The frame rate of a single pose, which has none and plays alike at any.
pub const POSE_FPS: f64 = 30.0;

/// The whole rate that `seconds` a frame stands for, or else its inverse. Video's 29.97 is a part
/// in a thousand from 30, and stays.
pub fn rate_of(seconds: f64) -> f64 {
    let whole = seconds.recip().round();
    let is_cut_to = |unit: f64| {
        let written = seconds / unit;
        let exact = whole.recip() / unit;
        [exact.round(), exact.floor()].iter().any(|digits| (written - digits).abs() < 1e-6)
    };
    let is_whole = (seconds * whole - 1.0).abs() < 1e-4 || is_cut_to(1e-4) || is_cut_to(1e-5);
    if is_whole { whole } else { seconds.recip() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_is_undone_and_odd_rates_stay() {
        for (seconds, rate) in [
            (0.0083333, 120.0),
            (0.00833, 120.0),
            (0.0083, 120.0),
            (0.016666, 60.0),
            (0.0167, 60.0),
            (0.033332, 30.0),
            (0.0333, 30.0),
            (0.008, 125.0),
        ] {
            assert_eq!(rate_of(seconds), rate, "{seconds}");
        }
        for seconds in [0.0333667, 0.03337, 0.016683, 0.041708, 0.03, 0.016, 4.0] {
            assert_eq!(rate_of(seconds), 1.0 / seconds);
        }
    }
}

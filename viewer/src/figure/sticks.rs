//! Plain bones, for a skeleton that came with its motion file. Its rest pose may face any way, or
//! be no pose at all, so nothing is inferred from it.

use glam::Vec3;
use motiondeck_shared::skeleton::{Joint, Skeleton};

use super::{Anchor, Paint, Part, named_side};

/// For a skeleton with no bone lengths to go by.
const HUMAN_HEIGHT: f32 = 1.7;

/// Whether only a motion file describes it: such files give rotations or bare poses, and no masses.
pub fn suit(skeleton: &Skeleton) -> bool {
    skeleton.bodies().iter().all(|body| body.com.is_none())
        && skeleton
            .joints()
            .any(|joint| matches!(joint, Joint::Ball { .. } | Joint::Unplaced { .. }))
}

/// The parts, and about how tall they stand.
pub fn parts(skeleton: &Skeleton) -> (Vec<Part>, f32) {
    let (bodies, has_bones) = (skeleton.bodies(), skeleton.has_kinematics());
    let height = if has_bones { height(skeleton) } else { HUMAN_HEIGHT };
    let stick = |ends: [usize; 2], radius, paint| Part {
        ends: ends.map(|body| Anchor(body, Vec3::ZERO)),
        radii: Vec3::splat(radius),
        taper: 1.0,
        paint,
    };
    let mut parts = Vec::new();
    for (index, body) in bodies.iter().enumerate() {
        let (paint, radius) = (named_side(&body.name).unwrap_or(Paint::Middle), 0.018 * height);
        match body.parent.filter(|_| has_bones) {
            Some(parent) => {
                // Short bones, such as fingers, are thin.
                let radius = radius.min(0.3 * body.pos.length()).max(0.2 * radius);
                parts.push(stick([parent, index], radius, paint));
                parts.push(stick([index; 2], 1.15 * radius, Paint::Trim));
            }
            None => parts.push(stick([index; 2], radius, paint)),
        }
        if body.name.to_lowercase().ends_with("head") {
            parts.push(stick([index; 2], 0.05 * height, Paint::Middle));
        }
    }
    (parts, height)
}

/// Goes by the longest way along the bones from the root, which no pose changes.
fn height(skeleton: &Skeleton) -> f32 {
    let mut reaches: Vec<f32> = Vec::new();
    for body in skeleton.bodies() {
        reaches.push(body.parent.map_or(0.0, |parent| reaches[parent] + body.pos.length()));
    }
    1.5 * reaches.into_iter().fold(0.1, f32::max)
}

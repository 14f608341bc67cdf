//! Plain bones, for a skeleton that came with its motion file. Its rest pose may face any way, or
//! be no pose at all, so nothing is inferred from it.

use glam::Vec3;
use motiondeck_shared::skeleton::{Joint, Skeleton};

use super::{Anchor, BoneModel, Capsule, Paint, named_side};

/// The height assumed for a skeleton with no bone lengths, in metres.
const HUMAN_HEIGHT: f32 = 1.7;

/// Whether a skeleton came from a motion file. Those give rotations or bare poses, and no masses.
pub fn is_suitable(skeleton: &Skeleton) -> bool {
    skeleton.bodies().iter().all(|body| body.com.is_none())
        && skeleton
            .joints()
            .any(|joint| matches!(joint, Joint::Ball { .. } | Joint::Unplaced { .. }))
}

pub fn model(skeleton: &Skeleton) -> BoneModel {
    let has_bones = skeleton.has_kinematics();
    let height = if has_bones { height(skeleton) } else { HUMAN_HEIGHT };
    let stick = |ends: [usize; 2], radius, paint| {
        Capsule::round(ends.map(|body| Anchor(body, Vec3::ZERO)), radius, paint)
    };
    let mut capsules = Vec::new();
    for (index, body) in skeleton.bodies().iter().enumerate() {
        let paint = named_side(&body.name).unwrap_or(Paint::Middle);
        let radius = 0.018 * height;
        match body.parent.filter(|_| has_bones && !hangs_from_a_marker(skeleton, index)) {
            Some(parent) => {
                // Short bones, such as fingers, are thin.
                let radius = radius.min(0.3 * body.pos.length()).max(0.2 * radius);
                capsules.push(stick([parent, index], radius, paint));
                capsules.push(stick([index; 2], 1.15 * radius, Paint::Trim));
            }
            None => capsules.push(stick([index; 2], radius, paint)),
        }
        if body.name.to_lowercase().ends_with("head") {
            capsules.push(stick([index; 2], 0.05 * height, Paint::Middle));
        }
    }
    BoneModel { capsules, height }
}

/// A root with one child only marks the place on the floor, so no bone joins the two.
fn hangs_from_a_marker(skeleton: &Skeleton, body: usize) -> bool {
    body == 1 && skeleton.bodies()[2..].iter().all(|body| body.parent != Some(0))
}

/// Estimates the height from the longest chain of bones, whose length no pose changes.
fn height(skeleton: &Skeleton) -> f32 {
    let mut reaches: Vec<f32> = Vec::new();
    for (index, body) in skeleton.bodies().iter().enumerate() {
        let parent = body.parent.filter(|_| !hangs_from_a_marker(skeleton, index));
        reaches.push(parent.map_or(0.0, |parent| reaches[parent] + body.pos.length()));
    }
    1.5 * reaches.into_iter().fold(0.1, f32::max)
}

#[cfg(test)]
mod tests {
    use motiondeck_shared::skeleton::Body;

    use super::*;
    use crate::fixtures::body;

    #[test]
    fn bones_join_a_captured_skeleton_but_not_its_floor_marker() {
        let ball = |name: &str, parent, pos| Body {
            joints: vec![Joint::ball(name)],
            ..body(name, Some(parent), pos)
        };
        let hips = ball("Hips", 0, [0.0, 0.0, 0.9]);
        let leg = ball("LeftLeg", 1, [0.0, 0.0, -0.8]);
        let skeleton = Skeleton::new("bvh", vec![body("root", None, [0.0; 3]), hips, leg]).unwrap();
        assert!(is_suitable(&skeleton));
        let BoneModel { capsules, height } = model(&skeleton);
        let ends = capsules.iter().map(|part| (part.ends.map(|Anchor(body, _)| body), part.paint));
        let bones: Vec<_> = ends.filter(|([from, to], _)| from != to).collect();
        assert_eq!(bones, [([1, 2], Paint::Left)]);
        assert!((height - 1.2).abs() < 1e-6);
    }
}

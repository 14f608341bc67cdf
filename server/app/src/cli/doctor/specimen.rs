//! A generated robot that reaches the parts of the kernel which the user's own clips may not.

use glam::{Quat, Vec3};
use motiondeck_cache::Dataset;
use motiondeck_shared::channel::{Blend, Channel};
use motiondeck_shared::clip::Layout;
use motiondeck_shared::error::Result;
use motiondeck_shared::motion::Motion;
use motiondeck_shared::skeleton::{Body, Dof, Joint, Skeleton};

const FRAMES: usize = 500;

/// One clip, with a joint of each kind and a channel of each blend rule.
pub fn dataset(layout: Layout) -> Result<Dataset> {
    let skeleton = skeleton();
    let waves = |width: usize| -> Vec<f32> {
        let wave = |at| {
            ((at / width) as f32 * 0.05 * (1 + at % width % 3) as f32 + (at % width) as f32).sin()
        };
        (0..FRAMES * width).map(wave).collect()
    };
    let root_pos: Vec<Vec3> = waves(3).chunks(3).map(Vec3::from_slice).collect();
    let root_rot: Vec<Quat> = root_pos.iter().copied().map(Quat::from_scaled_axis).collect();
    let channels = vec![
        Channel::new("linear", &[3], Blend::Linear, waves(3)),
        Channel::new("slerp", &[4], Blend::Slerp, bytemuck::cast_slice(&root_rot).to_vec()),
        Channel::new("hold", &[40], Blend::Hold, waves(40)),
        Channel::contacts(&[40], waves(40).iter().map(|&wave| f32::from(wave > 0.0)).collect()),
    ];
    let dof_pos = waves(skeleton.dof_count());
    let motion = Motion { fps: 30.0, root_pos, root_rot, dof_pos, channels, ..Motion::default() };
    Dataset::in_memory(&skeleton, layout, [("specimen".into(), &motion)])
}

fn skeleton() -> Skeleton {
    let axis = Vec3::new(0.6, 0.0, 0.8);
    let anchor = Vec3::splat(0.02);
    let joints = [
        None,
        Some(Joint::ball("ball")),
        Some(Joint::Slide { dof: Dof::free("slide"), axis, reference: 0.1 }),
        Some(Joint::Hinge { dof: Dof::free("hinge"), axis, anchor, reference: 0.1 }),
        None,
    ];
    let body = |(index, joint): (usize, Option<Joint>)| Body {
        name: format!("body_{index}"),
        parent: index.checked_sub(1),
        pos: Vec3::new(0.0, 0.1, -0.2),
        rot: Quat::from_rotation_x(0.3),
        com: Some(anchor),
        joints: joint.into_iter().collect(),
    };
    let bodies = joints.into_iter().enumerate().map(body).collect();
    Skeleton::new("specimen", bodies).expect("a chain is in depth-first order")
}

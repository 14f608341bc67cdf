//! ProtoMotions' `.motion`: a torch file of every body and joint, in the model's order.

use motiondeck_shared::channel::Blend;
use motiondeck_shared::motion::Motion;
use motiondeck_shared::rotation::exp;
use motiondeck_shared::skeleton::{Joint, Skeleton};

use super::states::States;
use super::value::{Array, Value};
use super::{OutgoingClip, Writing, joints, pickle};
use crate::error::Result;

/// Its loader prints a warning for each key that it does not know, so the file has no names.
pub(super) fn write(clip: OutgoingClip, writing: &mut Writing) -> Result<Vec<u8>> {
    let (skeleton, motion) = joints::as_rotations(clip)?;
    let states = States::new(&skeleton, &motion, writing.options)?;
    let mut tensors = vec![
        ("dof_pos", states.dof_pos()),
        ("dof_vel", states.dof_vel()),
        ("rigid_body_pos", states.body_vectors(|track| &track.pos)),
        ("rigid_body_rot", states.body_xyzw()),
        ("rigid_body_vel", states.body_vectors(|track| &track.vel)),
        ("rigid_body_ang_vel", states.body_vectors(|track| &track.ang_vel)),
    ];
    tensors.extend(ball_rotations(&skeleton, &motion).map(|it| ("local_rigid_body_rot", it)));
    let contacts = contacts([motion.frames(), skeleton.bodies().len()], writing);
    tensors.extend(contacts.map(|it| ("rigid_body_contacts", it)));
    Ok(pickle::torch_file(vec![("fps", Value::fps(motion.fps))], tensors))
}

/// The root's rotation and each joint's. Given these, the loader blends joints by slerp, but it
/// takes them only where every joint is a ball.
fn ball_rotations(skeleton: &Skeleton, motion: &Motion) -> Option<Array> {
    let bodies = skeleton.bodies();
    if !bodies[1..].iter().all(|body| matches!(body.joints[..], [Joint::Ball { .. }])) {
        return None;
    }
    let row = |frame: usize| {
        let balls = motion.dofs(frame).chunks_exact(3).map(exp);
        [motion.root_rot[frame].normalize()].into_iter().chain(balls)
    };
    let values = (0..motion.frames()).flat_map(row).flat_map(|rotation| rotation.to_array());
    Some(Array::f32(&[motion.frames(), bodies.len(), 4], values))
}

/// The clip's contacts, if it has one for each body.
fn contacts(shape: [usize; 2], writing: &mut Writing) -> Option<Array> {
    let channel =
        writing.take_channel(|it| it.spec.name == "contacts" && it.spec.width() == shape[1]);
    let Some(channel) = channel else {
        writing.notes.add(
            "it has no contact label for each body, so ProtoMotions' rewards that read reference \
             contacts cannot use it",
        );
        return None;
    };
    let values = channel.values.iter().copied();
    Some(match channel.spec.blend {
        Blend::Either => Array::bools(&shape, values.map(|value| value != 0.0)),
        _ => Array::f32(&shape, values),
    })
}

//! A robot clip for PHC, ASAP and their kin, as one entry of a dict from name to clip.

use glam::Vec3;
use motiondeck_shared::rotation::log;
use motiondeck_shared::skeleton::{Body, Joint, Skeleton};

use super::joints::{self, indexed_bodies};
use super::value::{Array, Value};
use super::{OutgoingClip, Writing, pickle};
use crate::error::{Flag, Notes, Result, message, quote};

pub(super) fn write(clip: OutgoingClip, writing: &mut Writing) -> Result<Vec<u8>> {
    let (skeleton, motion) = joints::as_rotations(clip)?;
    let options = writing.options;
    warn_of_loaders(&skeleton, motion.fps, &mut writing.notes);
    if options.extra_bodies.is_none() {
        writing.notes.add(message!(
            "`pose_aa` has no rows for the bodies of a trainer's `extend_config`; pass their \
             number with {} (ASAP's G1 has 3), or 0",
            Flag::ExtraBodies
        ));
    }

    let frames = motion.frames();
    let extra = options.extra_bodies.unwrap_or(0);
    let mut pose = Vec::new();
    for frame in 0..frames {
        let dofs = motion.dofs(frame);
        pose.push(log(motion.root_rot[frame]));
        pose.extend(indexed_bodies(&skeleton).skip(1).map(|(dof, body)| row(body, &dofs[dof..])));
        pose.extend(std::iter::repeat_n(Vec3::ZERO, extra));
    }
    let pose = Array::f32(&[frames, pose.len() / frames, 3], pose.iter().flat_map(Vec3::to_array));
    let dof = Array::f32(&[frames, skeleton.dof_count()], motion.dof_pos.iter().copied());
    let mut fields = vec![
        ("root_trans_offset", Array::vectors(&motion.root_pos).into()),
        ("pose_aa", pose.into()),
        ("dof", dof.into()),
        ("root_rot", Array::xyzw(&motion.root_rot).into()),
        ("fps", Value::fps(motion.fps)),
        ("dof_names", Value::Names(skeleton.dof_names().collect())),
        ("body_names", Value::Names(skeleton.body_names().collect())),
    ];
    // PBHC refuses a mask of anything but the two feet.
    let contacts = writing.take_channel(|it| it.spec.name == "contacts" && it.spec.shape == [2]);
    let actions = writing.take_channel(|it| it.spec.name == "action");
    for (key, channel) in [("contact_mask", contacts), ("action", actions)] {
        fields.extend(channel.map(|channel| (key, Array::channel(channel).into())));
    }
    Ok(pickle::entry(clip.key, fields))
}

fn row(body: &Body, dofs: &[f32]) -> Vec3 {
    match body.joints[..] {
        [Joint::Hinge { axis, .. }] => axis * dofs[0],
        [Joint::Ball { .. }] => Vec3::from_slice(dofs),
        _ => Vec3::ZERO,
    }
}

/// The file is right, but the trainers' own loaders take short cuts that not every robot allows.
fn warn_of_loaders(skeleton: &Skeleton, fps: f64, notes: &mut Notes) {
    let is_plain = |body: &&Body| match body.joints[..] {
        [] => true,
        [Joint::Hinge { axis, anchor, reference, .. }] => {
            Vec3::AXES.contains(&axis) && anchor == Vec3::ZERO && reference == 0.0
        }
        _ => false,
    };
    let bodies = &skeleton.bodies()[1..];
    if let Some(body) = bodies.iter().find(|body| !is_plain(body)) {
        notes.add(format!(
            "PHC and ASAP will misread the joints of body {}: they expect one hinge a body, at \
             its origin and about +x, +y or +z",
            quote(&body.name)
        ));
    }
    if let fixed @ 1.. = bodies.iter().filter(|body| body.joints.is_empty()).count() {
        notes.add(message!(
            "`pose_aa` has a row for each body, {fixed} of them with no joint; {} must be the MJCF \
             that the trainer loads",
            Flag::Robot
        ));
    }
    if fps.fract() != 0.0 {
        notes.add(message!(
            "PHC and ASAP round the frame rate down; pass a whole one with {}",
            Flag::Resample
        ));
    }
}

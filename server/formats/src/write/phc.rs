//! A robot or SMPL clip for PHC and ASAP, as one entry of a dict from name to clip.

use glam::{Quat, Vec3};
use motiondeck_shared::kinematics::{Link, walk_still};
use motiondeck_shared::rotation::log;
use motiondeck_shared::skeleton::{Body, Joint, Skeleton};

use super::value::{Array, Value};
use super::{Context, OutgoingClip, joints, pickle};
use crate::error::{Flag, Notes, Result, message, quote};
use crate::fit::body_dofs;
use crate::smpl;
use crate::smpl::SmplRobot;

pub(super) fn write(clip: OutgoingClip, context: &mut Context) -> Result<Vec<u8>> {
    match as_phc_smpl(clip.skeleton) {
        Some(human) => write_smpl(clip, &human, context),
        None => write_robot(clip, context),
    }
}

fn write_robot(clip: OutgoingClip, context: &mut Context) -> Result<Vec<u8>> {
    let (skeleton, motion) = joints::as_rotations(clip)?;
    let options = context.options;
    warn_of_loaders(&skeleton, motion.fps, &mut context.notes);
    if options.extra_bodies.is_none() {
        context.notes.add(message!(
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
        pose.extend(body_dofs(&skeleton).skip(1).map(|(own, body)| row(body, &dofs[own])));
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
    let contacts = context.take_channel(|it| it.spec.name == "contacts" && it.spec.shape == [2]);
    let actions = context.take_channel(|it| it.spec.name == "action");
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

/// Warns where the file is right but the trainers will misread it. Their loaders take short cuts
/// that not every robot allows.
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

const BETAS: usize = 16;

/// Returns `None` unless the skeleton is laid out as PHC's SMPL and SMPL-X models are: all the
/// joints of a variant, depth first, and none turned at rest.
fn as_phc_smpl(skeleton: &Skeleton) -> Option<SmplRobot> {
    let bodies = skeleton.bodies();
    let listed = smpl::depth_first_variant(bodies.len()).filter(|_| skeleton.has_kinematics())?;
    let human = SmplRobot::new(0, skeleton)?;
    let is_unturned = bodies[1..].iter().all(|body| body.rot.is_near_identity());
    (is_unturned && human.joints.iter().copied().eq(listed.into_iter().map(Some))).then_some(human)
}

fn write_smpl(clip: OutgoingClip, human: &SmplRobot, context: &mut Context) -> Result<Vec<u8>> {
    let (skeleton, motion) = joints::as_rotations(clip)?;
    let frames = motion.frames();
    let bodies = skeleton.bodies();
    let mut smpl_order: Vec<usize> = (0..bodies.len()).collect();
    smpl_order.sort_by_key(|&body| human.joints[body]);

    let mut global = Vec::new();
    let mut local = Vec::new();
    let mut pose = Vec::new();
    let mut links = Vec::new();
    for frame in 0..frames {
        let root = Link::still(motion.root_pos[frame], motion.root_rot[frame].normalize());
        walk_still(&skeleton, root, motion.dofs(frame), &mut links);
        let in_parent = |body: usize, turn: Quat| {
            let parent = bodies[body].parent.map_or(Quat::IDENTITY, |it| links[it].rot * turn);
            (parent.conjugate() * links[body].rot * turn).normalize()
        };
        global.extend(links.iter().flat_map(|link| link.rot.normalize().to_array()));
        local.extend((0..bodies.len()).flat_map(|body| in_parent(body, Quat::IDENTITY).to_array()));
        // Unlike the quaternions, `pose_aa` starts from SMPL's own rest pose, which is Y-up.
        pose.extend(
            smpl_order.iter().flat_map(|&body| log(in_parent(body, human.rest)).to_array()),
        );
    }

    // PHC multiplies this by float64 matrices, and calls methods that only a tensor has.
    let root_pos = Array::f64(&[frames, 3], motion.root_pos.iter().flat_map(|it| it.to_array()));
    let root_pos = if context.options.torch {
        Value::Tensor(root_pos)
    } else {
        context.notes.add(message!(
            "PHC's SMPL loader needs `root_trans_offset` to be a tensor; pass {} for a file that \
             it takes, and that loads only where torch is installed",
            Flag::Torch
        ));
        root_pos.into()
    };
    let fields = vec![
        ("pose_quat_global", Array::f64(&[frames, bodies.len(), 4], global).into()),
        ("pose_quat", Array::f64(&[frames, bodies.len(), 4], local).into()),
        ("root_trans_offset", root_pos),
        ("pose_aa", Array::f64(&[frames, 3 * bodies.len()], pose).into()),
        ("beta", Array::f64(&[BETAS], [0.0; BETAS]).into()),
        ("gender", Value::Text("neutral")),
        ("fps", Value::fps(motion.fps)),
        ("body_names", Value::Names(skeleton.body_names().collect())),
    ];
    Ok(pickle::entry(clip.key, fields))
}

//! A robot or SMPL clip for PHC and ASAP, as one entry of a dict from name to clip.

use glam::{Quat, Vec3};
use itertools::Itertools;
use motiondeck_shared::kinematics::Link;
use motiondeck_shared::motion::Motion;
use motiondeck_shared::rotation::log;
use motiondeck_shared::skeleton::{Body, Joint, Skeleton};

use super::array::Array;
use super::pickle::{self, Pickle};
use super::{Context, OutgoingClip, joints};
use crate::error::{Flag, Notes, Result, message, quote};
use crate::smpl::{self, SmplRobot};
use crate::tree::{body_dofs, posed};

pub(super) fn write(clip: OutgoingClip, context: &mut Context) -> Result<Vec<u8>> {
    let (skeleton, motion) = joints::as_rotations(clip)?;
    Ok(pickle::entry(clip.key, |dict| match as_phc_smpl(clip.skeleton) {
        Some(human) => write_smpl(dict, &skeleton, &motion, &human, context),
        None => write_robot(dict, &skeleton, &motion, context),
    }))
}

fn write_robot(dict: &mut Pickle, skeleton: &Skeleton, motion: &Motion, context: &mut Context) {
    let options = context.options;
    warn_of_loaders(skeleton, motion.fps, &mut context.notes);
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
        pose.extend(body_dofs(skeleton).skip(1).map(|(own, body)| row(body, &dofs[own])));
        pose.extend(std::iter::repeat_n(Vec3::ZERO, extra));
    }
    let pose = Array::f32(&[frames, pose.len() / frames, 3], pose.iter().flat_map(Vec3::to_array));
    dict.text("root_trans_offset").array(Array::vectors(&motion.root_pos));
    dict.text("pose_aa").array(pose);
    dict.text("dof").array(Array::f32(&[frames, skeleton.dof_count()], motion.dof_pos.clone()));
    dict.text("root_rot").array(Array::xyzw(&motion.root_rot));
    dict.text("fps").fps(motion.fps);
    dict.text("dof_names").names(skeleton.dof_names());
    dict.text("body_names").names(skeleton.body_names());
    // PBHC refuses a mask of anything but the two feet.
    if let Some(feet) = context.take_channel(|it| it.name == "contacts" && it.shape == [2]) {
        dict.text("contact_mask").array(Array::channel(feet));
    }
    if let Some(actions) = context.take_channel(|it| it.name == "action") {
        dict.text("action").array(Array::channel(actions));
    }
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
    let listed = smpl::depth_first_variant(bodies.len())?;
    let human = SmplRobot::new(0, skeleton)?;
    let is_unturned = bodies[1..].iter().all(|body| body.rot.is_near_identity());
    (is_unturned && human.joints.iter().copied().eq(listed.into_iter().map(Some))).then_some(human)
}

fn write_smpl(
    dict: &mut Pickle,
    skeleton: &Skeleton,
    motion: &Motion,
    human: &SmplRobot,
    context: &mut Context,
) {
    let frames = motion.frames();
    let bodies = skeleton.bodies();
    let smpl_order = (0..bodies.len()).sorted_by_key(|&body| human.joints[body]).collect_vec();

    let mut global = Vec::new();
    let mut local = Vec::new();
    let mut pose = Vec::new();
    for frame in 0..frames {
        let root = Link::still(motion.root_pos[frame], motion.root_rot[frame].normalize());
        let links = posed(skeleton, root, motion.dofs(frame));
        let in_parent = |body: usize, turn: Quat| {
            let parent = bodies[body].parent.map_or(Quat::IDENTITY, |it| links[it].rot * turn);
            (parent.conjugate() * links[body].rot * turn).normalize()
        };
        global.extend(links.iter().flat_map(|link| link.rot.normalize().to_array()));
        local.extend((0..bodies.len()).flat_map(|body| in_parent(body, Quat::IDENTITY).to_array()));
        // Unlike the quaternions, `pose_aa` starts from SMPL's own rest pose, which is Y-up.
        pose.extend(smpl_order.iter().flat_map(|&it| log(in_parent(it, human.rest)).to_array()));
    }

    dict.text("pose_quat_global").array(Array::f64(&[frames, bodies.len(), 4], global));
    dict.text("pose_quat").array(Array::f64(&[frames, bodies.len(), 4], local));
    // PHC multiplies this by float64 matrices, and calls methods that only a tensor has.
    let root_pos = Array::f64(&[frames, 3], motion.root_pos.iter().flat_map(|it| it.to_array()));
    if context.options.torch {
        dict.text("root_trans_offset").tensor(root_pos);
    } else {
        context.notes.add(message!(
            "PHC's SMPL loader needs `root_trans_offset` to be a tensor; pass {} for a file that \
             it takes, and that loads only where torch is installed",
            Flag::Torch
        ));
        dict.text("root_trans_offset").array(root_pos);
    }
    dict.text("pose_aa").array(Array::f64(&[frames, 3 * bodies.len()], pose));
    dict.text("beta").array(Array::f64(&[BETAS], [0.0; BETAS]));
    dict.text("gender").text("neutral");
    dict.text("fps").fps(motion.fps);
    dict.text("body_names").names(skeleton.body_names());
}

//! PHC's files, which ASAP, H2O, PBHC and SONIC write too: a dict from name to robot or SMPL clip.

use glam::Quat;
use motiondeck_shared::channel::{Blend, Channel};
use motiondeck_shared::motion::Motion;
use motiondeck_shared::query::QuatOrder;
use motiondeck_shared::rotation::{exp, turn};

use super::{emit_clips, unit_rotations};
use crate::context::Context;
use crate::document::Item;
use crate::error::{Flag, Result, bail, message};
use crate::fit::{Known, Names, RotationRows};
use crate::human::TOLERANCE;
use crate::smpl::{Pose, SmplRobot, UPRIGHT};
use crate::{HAS_BETA, POSE_AA, SourceClip, fit, smpl};

/// The key, name and blend rule of each channel of a robot clip.
const CHANNELS: [(&str, &str, Blend); 2] =
    [("contact_mask", "contacts", Blend::Either), ("action", "action", Blend::Hold)];

/// A robot clip stores its pose twice. The trainers read `pose_aa`, so that rules here as well.
pub fn read_robot(clip: Item, context: &mut Context) -> Result<SourceClip> {
    let pose = clip.floats("pose_aa", &[None, None, Some(3)])?;
    if pose.values.is_empty() {
        bail!("`pose_aa` is empty, so there are no frames; remove the clip");
    }
    let frames = Some(pose.shape[0]);
    let root_pos = clip.floats("root_trans_offset", &[frames, Some(3)])?.vectors();
    let root_rot: Vec<Quat> = pose.values.chunks_exact(3 * pose.shape[1]).map(exp).collect();
    let dof = clip.floats("dof", &[frames, None])?;
    let rows = RotationRows { rows: &pose, dofs: &dof, names: &Names::read(clip)? };
    let fit = rows.fit(context.options.robots)?;

    let notes = &mut context.notes;
    if !fit.agrees {
        notes.add("`dof` disagrees with `pose_aa`; used `pose_aa`, as PHC and ASAP do");
    }
    if clip.has("root_rot") && !same_rotations(clip, &root_rot) {
        notes.add("`root_rot` disagrees with `pose_aa`; used `pose_aa`, as PHC and ASAP do");
    }
    let mut motion = Motion {
        channels: fit::channels(clip, &CHANNELS, root_pos.len(), notes),
        fps: context.fps(clip.scalar("fps")?)?,
        root_pos,
        root_rot,
        dof_pos: fit.dof_pos,
        ..Motion::default()
    };
    if context.options.for_phc {
        motion.channels.push(Channel::new(POSE_AA, &pose.shape[1..], Blend::Linear, pose.values));
    }
    fit::check_limits(&motion, fit.skeleton, context)?;
    let skeleton = fit.skeleton.clone();
    let clip = SourceClip { skeleton, robot: Some(fit.robot), motion, weight: None };
    let quat = Some(QuatOrder::Xyzw);
    fit::upright(clip, Known { quat, joint_order: fit.joint_order, ..Known::default() }, context)
}

fn same_rotations(clip: Item, rotations: &[Quat]) -> bool {
    let same = |(stored, ours): (Quat, &Quat)| {
        (stored.normalize() * ours.conjugate()).xyz().length() <= TOLERANCE / 2.0
    };
    let stored = clip.floats("root_rot", &[Some(rotations.len()), Some(4)]);
    stored.is_ok_and(|stored| stored.quats().into_iter().zip(rotations).all(same))
}

const ROTATIONS: &str = "pose_quat_global";
const PHC_FPS: f64 = 30.0;

/// An SMPL clip stores every body's rotation in the world.
pub fn read_smpl(file: Item, context: &mut Context) -> Result<bool> {
    let humans = SmplRobot::all(context);
    let read = |clip: Item, context: &mut Context| smpl_clip(clip, &humans, context);
    emit_clips(file, |clip| clip.has(ROTATIONS), read, context)
}

fn smpl_clip(clip: Item, humans: &[SmplRobot], context: &mut Context) -> Result<SourceClip> {
    let rotations = clip.floats(ROTATIONS, &[None, None, Some(4)])?;
    let frames = rotations.shape[0];
    let bodies = rotations.shape[1];
    let rotations = unit_rotations(&rotations, ROTATIONS, bodies)?;
    let pelvis = clip.floats("root_trans_offset", &[Some(frames), Some(3)])?.vectors();

    let stored = stored_joints(bodies, humans)?;
    let human = SmplRobot::best(humans, &stored, context)?;
    let rest = rest_pose(clip, rotations[0]).unwrap_or_else(|| {
        context.notes.add(message!(
            "`pose_aa` does not tell whether it was made with `upright_start`; assumed the rest \
             pose of the model given with {}",
            Flag::Robot
        ));
        human.rest
    });
    let pose = |row: &[Quat]| {
        let mut pose: Pose = [None; _];
        for (&joint, &rotation) in stored.iter().zip(row) {
            pose[joint] = Some(rotation * rest);
        }
        pose
    };
    let for_phc = context.options.for_phc;
    let fps = context.fps(clip.scalar("fps")?.or(for_phc.then_some(PHC_FPS)))?;
    let poses = rotations.chunks_exact(bodies).map(pose);
    let mut played = human.play(pelvis.into_iter().zip(poses), fps, context);
    if for_phc {
        let wanted = [("pose_aa", POSE_AA, Blend::Hold)];
        played.motion.channels = fit::channels(clip, &wanted, frames, &mut context.notes);
        let mark = || Channel::new(HAS_BETA, &[], Blend::Either, vec![1.0; frames]);
        played.motion.channels.extend(clip.has("beta").then(mark));
    }
    fit::upright(played, Known { quat: Some(QuatOrder::Xyzw), ..Known::default() }, context)
}

/// Which joints a clip of `count` bodies stores: a variant of SMPL depth first, or else a robot's
/// own.
fn stored_joints(count: usize, humans: &[SmplRobot]) -> Result<Vec<usize>> {
    if let Some(joints) = smpl::depth_first_variant(count) {
        return Ok(joints);
    }
    let mut alike = humans.iter().filter(|human| human.joints.len() == count);
    match alike.find_map(|human| human.joints.iter().copied().collect()) {
        Some(stored) => Ok(stored),
        None => bail!(
            "`{ROTATIONS}` has {count} bodies, where SMPL has 24 and SMPL-X 52; pass the SMPL \
             model that it was made for with {}",
            Flag::Robot
        ),
    }
}

/// The rest pose that the rotations start from. The file does not say, but `pose_aa` always starts
/// from SMPL's own, so the two roots differ by just that turn.
fn rest_pose(clip: Item, root: Quat) -> Option<Quat> {
    let any_shape = vec![None; clip.field("pose_aa")?.shape()?.len()];
    let first_frame = clip.float_rows("pose_aa", &any_shape, 0..1).ok()?.values;
    let smpl_root = exp(first_frame.get(..3)?);
    [UPRIGHT, Quat::IDENTITY].into_iter().find(|&rest| turn(root * rest, smpl_root).length() < 0.01)
}

//! PHC's robot motions, which ASAP, H2O, PBHC and SONIC write too: a dict from name to clip.
//!
//! A clip stores its pose twice. The trainers read `pose_aa`, so that rules here as well.

use glam::Quat;
use motiondeck_shared::channel::{Blend, Channel};
use motiondeck_shared::motion::Motion;
use motiondeck_shared::query::QuatOrder;
use motiondeck_shared::rotation::exp;

use super::{Reading, SourceClip, named_clips};
use crate::container::Contents;
use crate::error::{Result, bail};
use crate::fit::{self, Known, Names, RotationRows};
use crate::options::POSE_AA;
use crate::record::Item;

/// In radians. Well above the rounding of float32, and below what the eye can see.
const TOLERANCE: f32 = 1e-3;
/// Each channel's key, name and rule.
const CHANNELS: [(&str, &str, Blend); 2] =
    [("contact_mask", "contacts", Blend::Either), ("action", "action", Blend::Hold)];

pub fn read(contents: &Contents, reading: &mut Reading) -> Result<bool> {
    let Contents::Data(document) = contents else { return Ok(false) };
    let is_clip = |item: Item| item.has("pose_aa") && item.has("dof");
    named_clips::emit(document.root(), is_clip, read_clip, reading)
}

fn read_clip(clip: Item, reading: &mut Reading) -> Result<SourceClip> {
    let pose = clip.floats("pose_aa", &[None, None, Some(3)])?;
    if pose.values.is_empty() {
        bail!("`pose_aa` is empty, so there are no frames; remove the clip");
    }
    let frames = Some(pose.shape[0]);
    let root_pos = clip.floats("root_trans_offset", &[frames, Some(3)])?.vectors();
    let root_rot: Vec<Quat> = pose.values.chunks_exact(3 * pose.shape[1]).map(exp).collect();
    let dof = clip.floats("dof", &[frames, None])?;
    let rows = RotationRows { rows: &pose, dofs: &dof, names: &Names::read(clip)? };
    let fit = rows.fit(reading.options.robots)?;

    let notes = &mut reading.notes;
    if !fit.agrees {
        notes.add("`dof` disagrees with `pose_aa`; used `pose_aa`, as PHC and ASAP do");
    }
    if clip.has("root_rot") && !same_rotations(clip, &root_rot) {
        notes.add("`root_rot` disagrees with `pose_aa`; used `pose_aa`, as PHC and ASAP do");
    }
    let mut motion = Motion {
        channels: fit::channels(clip, &CHANNELS, root_pos.len(), notes),
        fps: reading.fps(clip.scalar("fps")?)?,
        root_pos,
        root_rot,
        dof_pos: fit.dof_pos,
        ..Motion::default()
    };
    if reading.options.for_phc {
        motion.channels.push(Channel::new(POSE_AA, &pose.shape[1..], Blend::Linear, pose.values));
    }
    fit::check_limits(&motion, fit.skeleton, reading)?;
    let skeleton = fit.skeleton.clone();
    let clip = SourceClip { skeleton, robot: Some(fit.robot), motion, weight: None };
    let quat = Some(QuatOrder::Xyzw);
    fit::upright(clip, Known { quat, joint_order: fit.joint_order, ..Known::default() }, reading)
}

fn same_rotations(clip: Item, rotations: &[Quat]) -> bool {
    let same = |(stored, ours): (Quat, &Quat)| {
        (stored.normalize() * ours.conjugate()).xyz().length() <= TOLERANCE / 2.0
    };
    let stored = clip.floats("root_rot", &[Some(rotations.len()), Some(4)]);
    stored.is_ok_and(|stored| stored.quats(QuatOrder::Xyzw).into_iter().zip(rotations).all(same))
}

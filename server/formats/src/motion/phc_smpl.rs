//! PHC's SMPL motions: a dict from name to clip, with every body's rotation in the world.

use glam::Quat;
use motiondeck_shared::channel::Blend;
use motiondeck_shared::query::QuatOrder;
use motiondeck_shared::rotation::{exp, is_plausible, turn};

use super::human::depth_first;
use super::human::smpl::{Figure, Pose, UPRIGHT, joints};
use super::{Reading, SourceClip, named_clips};
use crate::container::Contents;
use crate::error::{Flag, Result, bail, message};
use crate::fit::{self, Known};
use crate::options::POSE_AA;
use crate::record::Item;

const ROTATIONS: &str = "pose_quat_global";
const PHC_FPS: f64 = 30.0;

pub fn read(contents: &Contents, reading: &mut Reading) -> Result<bool> {
    let Contents::Data(document) = contents else { return Ok(false) };
    let figures = Figure::all(reading);
    let read = |clip: Item, reading: &mut Reading| read_clip(clip, &figures, reading);
    named_clips::emit(document.root(), |clip| clip.has(ROTATIONS), read, reading)
}

fn read_clip(clip: Item, figures: &[Figure], reading: &mut Reading) -> Result<SourceClip> {
    let rotations = clip.floats(ROTATIONS, &[None, None, Some(4)])?;
    let frames = rotations.shape[0];
    let bodies = rotations.shape[1];
    if frames == 0 || bodies == 0 {
        bail!("`{ROTATIONS}` is empty, so there are no frames; remove the clip");
    }
    let rotations = rotations.quats(QuatOrder::Xyzw);
    if let Some(at) = rotations.iter().position(|&rotation| !is_plausible(rotation)) {
        bail!("`{ROTATIONS}` is not of unit length in frame {}; repair or remove it", at / bodies);
    }
    let pelvis = clip.floats("root_trans_offset", &[Some(frames), Some(3)])?.vectors();

    let stored = stored_joints(bodies, figures)?;
    let figure = Figure::best(figures, &stored, reading)?;
    let rest = rest_pose(clip, rotations[0]).unwrap_or_else(|| {
        reading.notes.add(message!(
            "`pose_aa` does not tell whether it was made with `upright_start`; assumed the rest \
             pose of the model given with {}",
            Flag::Robot
        ));
        figure.rest
    });
    let pose = |row: &[Quat]| {
        let mut pose: Pose = [None; _];
        for (&joint, &rotation) in stored.iter().zip(row) {
            pose[joint] = Some(rotation * rest);
        }
        pose
    };
    let for_phc = reading.options.for_phc;
    let fps = reading.fps(clip.scalar("fps")?.or(for_phc.then_some(PHC_FPS)))?;
    let poses = rotations.chunks_exact(bodies).map(pose);
    let mut played = figure.play(pelvis.into_iter().zip(poses), fps, reading);
    if for_phc && clip.has("beta") {
        let wanted = [("pose_aa", POSE_AA, Blend::Hold)];
        played.motion.channels = fit::channels(clip, &wanted, frames, &mut reading.notes);
    }
    fit::upright(played, Known { quat: Some(QuatOrder::Xyzw), ..Known::default() }, reading)
}

/// The joints of a clip with this many: a variant of SMPL depth first, or else a robot's own.
fn stored_joints(count: usize, figures: &[Figure]) -> Result<Vec<usize>> {
    if let Some(variant) = joints::variant(count) {
        let parents: Vec<Option<usize>> = (0..joints::COUNT).map(joints::parent).collect();
        let all = depth_first(&parents, joints::PELVIS);
        return Ok(all.into_iter().filter(|joint| variant.contains(joint)).collect());
    }
    let mut alike = figures.iter().filter(|figure| figure.joints.len() == count);
    match alike.find_map(|figure| figure.joints.iter().copied().collect()) {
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

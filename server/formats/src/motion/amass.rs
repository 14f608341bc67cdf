//! AMASS, and whatever else is saved as it is: SMPL's rotation vectors and `trans`.
//!
//! PHC and OMOMO gather such clips in a dict from name to clip.

use std::cell::OnceCell;

use motiondeck_shared::rotation::exp;

use super::emit_clips;
use crate::context::Context;
use crate::document::Item;
use crate::error::{Error, Notes, Result, bail};
use crate::fit::Known;
use crate::smpl::{Pose, SmplRobot};
use crate::{SourceClip, UpAxis, fit, smpl};

/// For each array, AMASS's key and then that of PHC or of the `smplx` package.
const POSES: &[&str] = &["poses", "pose_aa"];
const TRANSLATION: &[&str] = &["trans", "transl"];
const ROOT: &[&str] = &["root_orient", "global_orient"];
const BODY: &[&str] = &["pose_body", "body_pose"];
const RATE: &[&str] = &["mocap_framerate", "mocap_frame_rate", "fps"];
/// The key of the motion in the world, in GVHMR's results.
pub const GVHMR: &str = "smpl_params_global";

/// The pelvis at rest, in the neutral shapes of SMPL and of SMPL-X.
const PELVIS: [f32; 3] = [-0.0018, -0.2233, 0.0282];
const PELVIS_X: [f32; 3] = [0.0031, -0.3514, 0.012];

pub fn read(file: Item, context: &mut Context) -> Result<bool> {
    if file.has("betas") && ![POSES, BODY, TRANSLATION].iter().any(|keys| has_any(file, keys)) {
        return Err(Error::NoMotion("it holds a body's shape (`betas`) and no motion".into()));
    }
    let is_clip = |item: Item| {
        (has_any(item, POSES) || has_any(item, BODY))
            && (has_any(item, TRANSLATION) || item.has("betas"))
    };
    // Finding the SMPL robots is costly, and most files that come this way are in other formats.
    let humans = OnceCell::new();
    let read = |clip: Item, context: &mut Context| {
        read_clip(clip, humans.get_or_init(|| SmplRobot::all(context)), None, context)
    };
    emit_clips(file, is_clip, read, context)
}

/// Reads one clip. `up` is the axis that points up, where the format states one.
fn read_clip(
    file: Item,
    humans: &[SmplRobot],
    up: Option<UpAxis>,
    context: &mut Context,
) -> Result<SourceClip> {
    let trans = file.floats(key(file, TRANSLATION), &[None, Some(3)])?.vectors();
    if trans.is_empty() {
        bail!("it has no frames; export it again");
    }
    let parts = parts(file, trans.len(), &mut context.notes)?;
    let stored: Vec<usize> = parts.iter().flat_map(|part| part.joints.clone()).collect();
    let human = SmplRobot::best(humans, &stored, context)?;
    let fps = context.fps(file.scalar(key(file, RATE))?)?;
    context.notes.add(
        "AMASS plays on a fixed-shape skeleton, the robot's: `betas` are not used, so limbs are \
         not the actor's length and feet may miss the floor by a few centimetres",
    );

    // `trans` moves the body model's origin, which is in the chest. PHC's and ProtoMotions' robots
    // keep the way from there to the pelvis as their root's position.
    let mut pelvis = context.options.robots[human.robot].skeleton.bodies()[0].pos;
    if pelvis.distance(PELVIS.into()) > 0.2 {
        pelvis = if stored.contains(&smpl::JAW.start) { PELVIS_X } else { PELVIS }.into();
    }
    let frames = trans.iter().enumerate().map(|(frame, &at)| (at + pelvis, pose(&parts, frame)));
    // AMASS has Z up, but estimates from video often keep SMPL's Y.
    let clip = human.play(frames, fps, context);
    fit::upright(clip, Known { up, root_offset: pelvis, ..Known::default() }, context)
}

fn has_any(file: Item, keys: &[&str]) -> bool {
    keys.iter().any(|key| file.has(key))
}

/// The first of these keys that the file has, or else the first, for an error to name.
fn key(file: Item, keys: &[&'static str]) -> &'static str {
    keys.iter().find(|key| file.has(key)).unwrap_or(&keys[0])
}

/// An array of rotation vectors, each in its joint's parent.
struct Part {
    /// The joints that a row starts with.
    joints: Vec<usize>,
    width: usize,
    values: Vec<f32>,
}

/// Reads the array `key`. `joints_of` lists the joints of a row of so many vectors, or refuses that
/// count.
fn part(
    file: Item,
    key: &str,
    frames: usize,
    joints_of: impl FnOnce(usize) -> Option<Vec<usize>>,
) -> Result<Part> {
    let is_nested = file.field(key).and_then(Item::shape).is_some_and(|shape| shape.len() == 3);
    let shape = [Some(frames), None, Some(3)];
    let values = file.floats(key, &shape[..2 + usize::from(is_nested)])?.values;
    let width = values.len() / frames;
    let Some(joints) = joints_of(width / 3).filter(|_| width.is_multiple_of(3)) else {
        let fix = "save three for each joint, as a rotation vector";
        bail!("`{key}` has {width} values a frame, which are not SMPL's; {fix}");
    };
    Ok(Part { joints, width, values })
}

fn parts(file: Item, frames: usize, notes: &mut Notes) -> Result<Vec<Part>> {
    if !has_any(file, POSES) {
        return split_parts(file, frames);
    }
    let body_only = || {
        notes.add("`poses` is as wide as no variant of SMPL; used only the body's 22 joints");
        smpl::BODY.collect()
    };
    let joints_of =
        |count| (count >= smpl::BODY.len()).then(|| smpl::variant(count).unwrap_or_else(body_only));
    let whole = part(file, key(file, POSES), frames, joints_of)?;
    match split_parts(file, frames) {
        Ok(split) if !agree(&whole, &split[1]) => {
            notes.add("`poses` disagrees with `pose_body`; used `pose_body`, as GMR does");
            Ok(split)
        }
        _ => Ok(vec![whole]),
    }
}

/// Whether `poses` agrees with `pose_body`. GMR's copies of OMOMO leave the root out of `poses`, so
/// that every joint is one place early.
fn agree(whole: &Part, body: &Part) -> bool {
    let rows = whole.values.chunks_exact(whole.width).zip(body.values.chunks_exact(body.width));
    let mut pairs = rows.flat_map(|(whole, body)| whole[3..3 * smpl::BODY.len()].iter().zip(body));
    pairs.all(|(whole, body)| (whole - body).abs() < 1e-3)
}

fn split_parts(file: Item, frames: usize) -> Result<Vec<Part>> {
    let limbs = |count| (21..=23).contains(&count).then(|| (1..=count).collect());
    let mut parts = vec![
        part(file, key(file, ROOT), frames, |count| (count == 1).then(|| vec![0]))?,
        part(file, key(file, BODY), frames, limbs)?,
    ];
    let extras = [
        ("pose_jaw", vec![smpl::JAW]),
        ("pose_eye", vec![smpl::EYES]),
        ("pose_hand", vec![smpl::FINGERS, smpl::HANDS]),
    ];
    for (key, choices) in extras.into_iter().filter(|(key, _)| file.has(key)) {
        let fitting = |count| choices.into_iter().find(|joints| joints.len() == count);
        parts.push(part(file, key, frames, |count| fitting(count).map(Vec::from_iter))?);
    }
    Ok(parts)
}

fn pose(parts: &[Part], frame: usize) -> Pose {
    let mut pose: Pose = [None; _];
    for Part { joints: stored, width, values } in parts {
        for (&joint, vector) in stored.iter().zip(values[frame * width..].chunks_exact(3)) {
            let parent = smpl::parent(joint).and_then(|parent| pose[parent]);
            pose[joint] = Some(parent.unwrap_or_default() * exp(vector));
        }
    }
    pose
}

/// Reads GVHMR's `hmr4d_results.pt`, which has Y up and stores no frame rate. Its second copy of
/// the motion, in the camera's frame, has no floor and is left out.
pub fn read_gvhmr(file: Item, context: &mut Context) -> Result<SourceClip> {
    read_clip(file.required(GVHMR)?, &SmplRobot::all(context), Some(UpAxis::Y), context)
}

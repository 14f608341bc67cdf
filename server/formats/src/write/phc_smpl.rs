//! A SMPL clip for PHC, as one entry of a dict from name to clip.

use glam::Quat;
use motiondeck_shared::kinematics::{Link, walk_still};
use motiondeck_shared::rotation::log;
use motiondeck_shared::skeleton::Skeleton;

use super::joints::as_rotations;
use super::value::{Array, Value};
use super::{OutgoingClip, Writing, pickle};
use crate::error::{Flag, Result, message};
use crate::motion::human::depth_first;
use crate::motion::human::smpl::{Figure, joints};

const BETAS: usize = 16;

/// `None` unless it is laid out as PHC's SMPL and SMPL-X models are: all the joints of a variant,
/// depth first, and none turned at rest.
pub(super) fn figure(skeleton: &Skeleton) -> Option<Figure> {
    let bodies = skeleton.bodies();
    let variant = joints::variant(bodies.len()).filter(|_| skeleton.has_kinematics())?;
    let parents: Vec<Option<usize>> = (0..joints::COUNT).map(joints::parent).collect();
    let listed =
        depth_first(&parents, joints::PELVIS).into_iter().filter(|it| variant.contains(it));
    let figure = Figure::new(0, skeleton)?;
    let is_unturned = bodies[1..].iter().all(|body| body.rot.is_near_identity());
    (is_unturned && figure.joints.iter().copied().eq(listed.map(Some))).then_some(figure)
}

pub(super) fn write(clip: OutgoingClip, figure: &Figure, writing: &mut Writing) -> Result<Vec<u8>> {
    let (skeleton, motion) = as_rotations(clip)?;
    let frames = motion.frames();
    let bodies = skeleton.bodies();
    let mut smpl_order: Vec<usize> = (0..bodies.len()).collect();
    smpl_order.sort_by_key(|&body| figure.joints[body]);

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
        // Unlike those, `pose_aa` starts from SMPL's own rest pose, which is Y-up.
        pose.extend(
            smpl_order.iter().flat_map(|&body| log(in_parent(body, figure.rest)).to_array()),
        );
    }

    // PHC multiplies this by float64 matrices, and calls methods that only a tensor has.
    let root_pos = Array::f64(&[frames, 3], motion.root_pos.iter().flat_map(|it| it.to_array()));
    let root_pos = if writing.options.torch {
        Value::Tensor(root_pos)
    } else {
        writing.notes.add(message!(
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

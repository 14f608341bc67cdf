//! Mirroring the human motion that some clips carry as channels: PHC's SMPL poses, and the SMPL and
//! SOMA motion that SONIC pairs with a robot's.

use std::ops::Range;

use glam::{Quat, Vec3};
use itertools::Itertools;
use motiondeck_shared::channel::{Blend, Channel};
use motiondeck_shared::error::{Error, Flag, Result};
use motiondeck_shared::message;
use motiondeck_shared::motion::Motion;
use motiondeck_shared::rotation::{exp, log};

use super::reflection::Reflection;
use super::{WORLD, each};

/// The partner of each of SMPL's joints from the pelvis to the wrists, with which every variant
/// starts.
const SMPL_BODY: [usize; 22] =
    [0, 2, 1, 3, 5, 4, 6, 8, 7, 9, 11, 10, 12, 14, 13, 15, 17, 16, 19, 18, 21, 20];
/// SONIC's 26 joints of SOMA: the spine, the left arm, the right arm, the left leg, the right leg.
const SOMA: [Range<usize>; 5] = [0..6, 12..18, 6..12, 22..26, 18..22];

/// The frame of a human's pelvis.
struct Pelvis {
    up: Vec3,
    /// Swaps left and right.
    reflection: Reflection,
}

const SMPL_PELVIS: Pelvis = Pelvis { up: Vec3::Y, reflection: Reflection::X };
const SOMA_PELVIS: Pelvis = Pelvis { up: Vec3::X, reflection: Reflection::Z };

/// Reflects the channels with these names, which a mirror has just been given from its pair's file.
pub fn reflect_pair(mirror: &mut Motion, names: &[&str]) -> Result<()> {
    let reflect = |(index, channel): (usize, &Channel)| {
        let values = paired_channel(channel, mirror).ok_or_else(|| {
            let name = &channel.spec.name;
            let why = "has joints whose sides are unknown; use SONIC's 26, or leave";
            Error::format(message!("`{name}` {why} {} out", Flag::Mirror))
        })?;
        Ok((index, values))
    };
    let named = mirror.channels.iter().enumerate();
    let named = named.filter(|(_, channel)| names.contains(&channel.spec.name.as_str()));
    for (index, values) in named.map(reflect).collect::<Result<Vec<_>>>()? {
        mirror.channels[index].values = values;
    }
    Ok(())
}

/// The reflection of one of a robot's channels, if it is of paired motion.
pub(super) fn paired_channel(channel: &Channel, robot: &Motion) -> Option<Vec<f32>> {
    let Channel { spec, values } = channel;
    let world_of = |name: &str, pelvis: Pelvis, rotation: fn(&[f32]) -> Quat| {
        let root = robot.channels.iter().find(|channel| channel.spec.name == name);
        let up = |frame| root.map_or(Vec3::Y, |root| rotation(root.frame(frame)) * pelvis.up);
        world_reflection(robot, up)
    };
    let smpl_world = || world_of("smpl_pose", SMPL_PELVIS, exp);
    let soma_world = || world_of("soma_root_quat", SOMA_PELVIS, from_wxyz);
    let vectors = |world: Reflection| each(values, |it| world.vector(Vec3::from(it)).into());
    let name = spec.name.as_str();
    Some(match (name, spec.width()) {
        // These stand in for a pair that the clip lacks.
        _ if spec.blend == Blend::Either
            && (name.starts_with("smpl_") || name.starts_with("soma_")) =>
        {
            values.clone()
        }
        ("smpl_pose", _) => smpl_pose(channel, smpl_world())?,
        ("smpl_transl", 3) => vectors(smpl_world()),
        ("soma_transl", 3) => vectors(soma_world()),
        // Joints' positions have Z up, whatever the root has.
        ("smpl_joints", width) => swapped(&vectors(WORLD), width, &smpl_partners(width / 3)?)?,
        ("soma_joints", width) => {
            swapped(&vectors(WORLD), width, &SOMA.into_iter().flatten().collect_vec())?
        }
        ("soma_root_quat", 4) => {
            let world = soma_world();
            each(values, |wxyz| {
                let [x, y, z, w] = world.rotation(from_wxyz(&wxyz), SOMA_PELVIS.reflection).into();
                [w, x, y, z]
            })
        }
        _ => return None,
    })
}

/// Reflects rotation vectors of SMPL's joints. The first is the pelvis's, in the `world`.
pub(super) fn smpl_pose(channel: &Channel, world: Reflection) -> Option<Vec<f32>> {
    let width = channel.spec.width();
    let own = SMPL_PELVIS.reflection;
    let local = each(&channel.values, |it| own.spin(Vec3::from(it)).into());
    let mut values = swapped(&local, width, &smpl_partners(width / 3)?)?;
    for (frame, row) in values.chunks_exact_mut(width).enumerate() {
        log(world.rotation(exp(channel.frame(frame)), own)).write_to_slice(row);
    }
    Some(values)
}

/// A pair's root mostly has Y up, and then the robot's y is its z. Files do not say, so this takes
/// the vertical along which the human's `up` follows the robot's.
fn world_reflection(robot: &Motion, up: impl Fn(usize) -> Vec3) -> Reflection {
    let errors = robot.root_rot.iter().enumerate().map(|(frame, rot)| {
        let height = (rot.normalize() * Vec3::Z).z;
        (up(frame) - height).abs()
    });
    let errors: Vec3 = errors.sum();
    if errors.z < errors.y { WORLD } else { Reflection::Z }
}

/// Each joint's partner in the variant of SMPL that has this many.
fn smpl_partners(joints: usize) -> Option<Vec<usize>> {
    let rest: &[Range<usize>] = match joints {
        22 => &[],
        24 => &[23..24, 22..23],
        52 => &[37..52, 22..37],
        // SMPL-X has a jaw and two eyes before its fingers.
        55 => &[22..23, 24..25, 23..24, 40..55, 25..40],
        _ => return None,
    };
    Some(SMPL_BODY.into_iter().chain(rest.iter().cloned().flatten()).collect())
}

/// Gives each joint the three values of its partner, in rows of this width.
fn swapped(values: &[f32], width: usize, partners: &[usize]) -> Option<Vec<f32>> {
    let joints = values.chunks_exact(width).cartesian_product(partners);
    let swapped = joints.flat_map(|(row, partner)| &row[3 * partner..][..3]);
    (width == 3 * partners.len()).then(|| swapped.copied().collect())
}

fn from_wxyz(values: &[f32]) -> Quat {
    Quat::from_xyzw(values[1], values[2], values[3], values[0])
}

//! The order in which a file lists joints and bodies, and their states in that order.

use std::path::Path;

use glam::{Quat, Vec3};
use itertools::{Itertools, iproduct};
use motiondeck_shared::kinematics::walk;
use motiondeck_shared::motion::{Motion, Track};
use motiondeck_shared::rotation::continuous;
use motiondeck_shared::skeleton::Skeleton;
use motiondeck_shared::tables::Tables;

use super::array::Array;
use super::{Format, WriteOptions, require_kinematics};
use crate::error::{Flag, Result, bail, quote};
use crate::tree::body_dofs;
use crate::{JointOrder, fit, text};

/// Every body and joint in every frame, for the formats that store what a simulator reports.
pub struct States {
    pub dof_names: Array,
    pub body_names: Array,
    pub dof_pos: Array,
    pub dof_vel: Array,
    /// The positions, the rotations, and the linear and angular velocities.
    pub bodies: [Array; 4],
}

impl States {
    /// Given `centres` of mass, the states are as Isaac has them: bodies that are fixed to their
    /// parents are left out, and linear velocities are those of the centres.
    pub fn new(
        skeleton: &Skeleton,
        motion: &Motion,
        options: &WriteOptions,
        centres: Option<Vec<Vec3>>,
    ) -> Result<Self> {
        let mut tables = if options.layout.keeps_bodies() {
            Tables::new(motion, skeleton)
        } else {
            simulated(skeleton, motion)
        };
        let dofs = dof_order(skeleton, options)?;
        let mut bodies = body_order(skeleton, options.joint_order, &dofs);
        if let Some(centres) = centres {
            bodies.retain(|&body| body == 0 || !skeleton.bodies()[body].joints.is_empty());
            for (track, centre) in tables.bodies.iter_mut().zip(centres) {
                fit::move_velocities(track, centre);
            }
        }

        let frames = motion.frames();
        let of_dofs = |values: &[f32]| {
            let indices = iproduct!(0..frames, &dofs).map(|(frame, dof)| frame * dofs.len() + dof);
            Array::f32(&[frames, dofs.len()], indices.map(|at| values[at]))
        };
        let tracks = bodies.iter().map(|&body| &tables.bodies[body]).collect_vec();
        // Of these formats, only ProtoMotions' has the scalar last.
        let numbers = |rot: Quat| match options.format {
            Format::Protomotions => rot.to_array(),
            _ => [rot.w, rot.x, rot.y, rot.z],
        };
        Ok(Self {
            dof_names: names(skeleton.dof_names().collect(), &dofs),
            body_names: names(skeleton.body_names().collect(), &bodies),
            dof_pos: of_dofs(&tables.dof_pos),
            dof_vel: of_dofs(&tables.dof_vel),
            bodies: [
                of_bodies(&tracks, |track, frame| track.pos[frame].to_array()),
                of_bodies(&tracks, |track, frame| numbers(track.rot[frame])),
                of_bodies(&tracks, |track, frame| track.vel[frame].to_array()),
                of_bodies(&tracks, |track, frame| track.ang_vel[frame].to_array()),
            ],
        })
    }
}

fn of_bodies<const N: usize>(
    tracks: &[&Track],
    value: impl Fn(&Track, usize) -> [f32; N],
) -> Array {
    let frames = tracks[0].pos.len();
    let values = iproduct!(0..frames, tracks).flat_map(|(frame, track)| value(track, frame));
    Array::f32(&[frames, tracks.len(), N], values)
}

fn names(all: Vec<&str>, listed: &[usize]) -> Array {
    Array::names(&listed.iter().map(|&index| all[index]).collect_vec())
}

/// Central differences of the root and the dofs, taken through the chain as a simulator does.
fn simulated(skeleton: &Skeleton, motion: &Motion) -> Tables {
    let dof_vel = motion.dof_differences(skeleton);
    let dofs = skeleton.dof_count();
    let mut bodies = vec![Track::default(); skeleton.bodies().len()];
    let mut links = Vec::new();
    for frame in 0..motion.frames() {
        let rates = &dof_vel[frame * dofs..];
        walk(skeleton, motion.root(frame), motion.dofs(frame), rates, &mut links);
        for (track, link) in bodies.iter_mut().zip(&links) {
            track.pos.push(link.pos);
            track.rot.push(link.rot);
            track.vel.push(link.vel);
            track.ang_vel.push(link.ang_vel);
        }
    }
    for track in &mut bodies {
        track.rot = continuous(&track.rot).collect();
    }
    Tables { bodies, dof_pos: motion.dof_pos.clone(), dof_vel }
}

const MAX_LIST_MIB: u64 = 1;
const QUOTES: [char; 2] = ['"', '\''];

/// Reads a simulator's list of joints: one name a line, names between commas, or a list as Python,
/// NumPy, JSON or YAML prints it.
pub fn read_joint_names(path: &Path) -> Result<Vec<String>> {
    let text = text::read(path, MAX_LIST_MIB)?;
    let text = text.lines().filter(|line| !line.trim_start().starts_with('#')).join("\n");
    let in_brackets = text.split_once('[').and_then(|(_, rest)| rest.rsplit_once(']'));
    let list = in_brackets.map_or(text.as_str(), |(list, _)| list);
    let names: Vec<&str> = if list.contains(QUOTES) {
        list.split(QUOTES).skip(1).step_by(2).collect()
    } else {
        let cells = list.split([',', ';', '\t', '\n']);
        cells.map(|cell| cell.trim().trim_start_matches("- ")).collect()
    };
    // YAML puts a key, such as `joint_names:`, above its list.
    let names = names.into_iter().filter(|name| !name.is_empty() && !name.ends_with(':'));
    Ok(names.map(String::from).collect())
}

/// The skeleton's dofs, in the order that the file lists them.
pub fn dof_order(skeleton: &Skeleton, options: &WriteOptions) -> Result<Vec<usize>> {
    if options.joint_order == JointOrder::Isaac {
        require_kinematics(skeleton, "is to list joints in Isaac's order")?;
    }
    match options.joint_names {
        Some(names) => named_dofs(skeleton, names),
        None => Ok(fit::listed_dofs(skeleton, options.joint_order)),
    }
}

/// The skeleton's bodies, in a file that lists these `dofs`. Isaac numbers the root first and
/// each other body as it does that body's joint. Bodies with no joint come last.
fn body_order(skeleton: &Skeleton, order: JointOrder, dofs: &[usize]) -> Vec<usize> {
    let mut bodies: Vec<_> = body_dofs(skeleton).enumerate().collect();
    if order == JointOrder::Isaac {
        bodies[1..].sort_by_cached_key(|(_, (own, body))| {
            (body.joints.is_empty(), dofs.iter().position(|&dof| dof == own.start))
        });
    }
    bodies.into_iter().map(|(index, _)| index).collect()
}

/// The dofs with these names, which must be each of the skeleton's once.
fn named_dofs(skeleton: &Skeleton, names: &[String]) -> Result<Vec<usize>> {
    let robot = quote(skeleton.name());
    let mut dofs = Vec::new();
    for name in names {
        match skeleton.dof_names().position(|own| own == name) {
            Some(dof) if dofs.contains(&dof) => {
                bail!("{} lists {} twice; list each joint once", Flag::JointNames, quote(name))
            }
            Some(dof) => dofs.push(dof),
            None => bail!(
                "{} lists {}, which is no joint of robot {robot}; list one joint a line, and pass \
                 the model that the simulator loads with {}",
                Flag::JointNames,
                quote(name),
                Flag::Robot
            ),
        }
    }
    if let Some(missing) = skeleton.dof_names().find(|own| names.iter().all(|name| name != own)) {
        bail!(
            "{} lacks {} of robot {robot}; list all its {} joints, or pass the model that the \
             simulator loads with {}",
            Flag::JointNames,
            quote(missing),
            skeleton.dof_count(),
            Flag::Robot
        );
    }
    Ok(dofs)
}

//! The order in which a file lists joints and bodies, and their states in that order.

use std::path::Path;

use glam::Vec3;
use motiondeck_shared::kinematics::walk;
use motiondeck_shared::motion::{Motion, Track};
use motiondeck_shared::rotation::continuous;
use motiondeck_shared::skeleton::Skeleton;
use motiondeck_shared::tables::Tables;

use super::value::Array;
use super::{WriteOptions, require_kinematics};
use crate::error::{Flag, Result, bail, quote};
use crate::fit::body_dofs;
use crate::{JointOrder, fit, text};

/// Every body and joint in every frame, for the formats that store what a simulator reports.
pub struct States<'a> {
    skeleton: &'a Skeleton,
    frames: usize,
    tables: Tables,
    /// The bodies and dofs to write, in the file's order.
    bodies: Vec<usize>,
    dofs: Vec<usize>,
}

impl<'a> States<'a> {
    pub fn new(skeleton: &'a Skeleton, motion: &Motion, options: &WriteOptions) -> Result<Self> {
        let tables = if options.layout.keeps_bodies() {
            Tables::new(motion, skeleton)
        } else {
            simulated(skeleton, motion)
        };
        let dofs = dof_order(skeleton, options)?;
        let bodies = body_order(skeleton, options.joint_order, &dofs);
        Ok(Self { skeleton, frames: motion.frames(), tables, bodies, dofs })
    }

    /// Leaves out the bodies that are fixed to their parents.
    pub fn drop_fixed_bodies(&mut self) {
        let bodies = self.skeleton.bodies();
        self.bodies.retain(|&body| body == 0 || !bodies[body].joints.is_empty());
    }

    pub fn body_count(&self) -> usize {
        self.bodies.len()
    }

    /// Makes linear velocities those of a point in each body's frame.
    pub fn move_velocities_to(&mut self, points: &[Vec3]) {
        for (track, &point) in self.tables.bodies.iter_mut().zip(points) {
            for ((vel, ang_vel), rot) in track.vel.iter_mut().zip(&track.ang_vel).zip(&track.rot) {
                *vel += ang_vel.cross(*rot * point);
            }
        }
    }

    pub fn dof_names(&self) -> Array {
        Array::names(&picked(self.skeleton.dof_names(), &self.dofs))
    }

    pub fn body_names(&self) -> Array {
        Array::names(&picked(self.skeleton.body_names(), &self.bodies))
    }

    pub fn dof_pos(&self) -> Array {
        self.of_dofs(&self.tables.dof_pos)
    }

    pub fn dof_vel(&self) -> Array {
        self.of_dofs(&self.tables.dof_vel)
    }

    pub fn body_vectors(&self, field: fn(&Track) -> &[Vec3]) -> Array {
        self.of_bodies(|track, frame| field(track)[frame].to_array())
    }

    pub fn body_wxyz(&self) -> Array {
        self.of_bodies(|track, frame| {
            let [x, y, z, w] = track.rot[frame].to_array();
            [w, x, y, z]
        })
    }

    pub fn body_xyzw(&self) -> Array {
        self.of_bodies(|track, frame| track.rot[frame].to_array())
    }

    fn of_dofs(&self, values: &[f32]) -> Array {
        let count = self.dofs.len();
        let row = |frame| self.dofs.iter().map(move |dof| values[frame * count + dof]);
        Array::f32(&[self.frames, count], (0..self.frames).flat_map(row))
    }

    fn of_bodies<const N: usize>(&self, value: impl Fn(&Track, usize) -> [f32; N]) -> Array {
        let tracks = &self.tables.bodies;
        let value = &value;
        let row = |frame| self.bodies.iter().flat_map(move |&body| value(&tracks[body], frame));
        Array::f32(&[self.frames, self.bodies.len(), N], (0..self.frames).flat_map(row))
    }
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

fn picked<'a>(names: impl Iterator<Item = &'a str>, indices: &[usize]) -> Vec<&'a str> {
    let names: Vec<&str> = names.collect();
    indices.iter().map(|&index| names[index]).collect()
}

const MAX_LIST_MIB: u64 = 1;
const QUOTES: [char; 2] = ['"', '\''];

/// Reads a simulator's list of joints: one name a line, names between commas, or a list as Python,
/// NumPy, JSON or YAML prints it.
pub fn read_joint_names(path: &Path) -> Result<Vec<String>> {
    let text = text::read(path, MAX_LIST_MIB)?;
    let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
    let text = lines.collect::<Vec<_>>().join("\n");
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
    if let Some(names) = options.joint_names {
        return named_dofs(skeleton, names);
    }
    // The readers use the same mapping, so that a file reads back as it was written.
    let mapping = fit::dof_mapping(skeleton, options.joint_order);
    let mut dofs: Vec<usize> = (0..mapping.len()).collect();
    dofs.sort_by_key(|&dof| mapping[dof]);
    Ok(dofs)
}

/// The skeleton's bodies, in a file that lists these `dofs`. Isaac numbers the root first and
/// each other body as it does that body's joint. Bodies with no joint come last.
pub fn body_order(skeleton: &Skeleton, order: JointOrder, dofs: &[usize]) -> Vec<usize> {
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

//! The order in which a file lists joints and bodies.

use std::path::Path;

use motiondeck_shared::skeleton::Skeleton;

use super::joints::indexed_bodies;
use super::{WriteOptions, require_kinematics};
use crate::error::{Flag, Result, bail, quote};
use crate::fit::robots;
use crate::options::JointOrder;
use crate::text;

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
    // The readers use the same places, so that a file reads back as it was written.
    let places = robots::dof_places(skeleton, options.joint_order);
    let mut dofs: Vec<usize> = (0..places.len()).collect();
    dofs.sort_by_key(|&dof| places[dof]);
    Ok(dofs)
}

/// The skeleton's bodies, in a file that lists these `dofs`. Isaac numbers the root first and
/// each other body as it does that body's joint. Bodies with no joint come last.
pub fn body_order(skeleton: &Skeleton, order: JointOrder, dofs: &[usize]) -> Vec<usize> {
    let mut bodies: Vec<_> = indexed_bodies(skeleton).enumerate().collect();
    if order == JointOrder::Isaac {
        bodies[1..].sort_by_cached_key(|(_, (first_dof, body))| {
            (body.joints.is_empty(), dofs.iter().position(|dof| dof == first_dof))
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

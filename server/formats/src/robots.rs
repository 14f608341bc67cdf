//! Matches a file to one of the user's robots, since no format says which it is for.

use motiondeck_shared::skeleton::{Joint, Skeleton};

use crate::error::{Result, bail};
use crate::{JointOrder, Model};

/// The indices of the robots with this many dofs: at least one, and a repeated robot only once.
///
/// `evidence` says how the file shows the count, as in "its rows have 29 joint angles".
pub fn with_dofs(robots: &[Model], dofs: usize, evidence: &str) -> Result<Vec<usize>> {
    if robots.is_empty() {
        bail!("{evidence}, and it does not describe its robot; pass the MJCF model with --robot");
    }
    let fits = |&index: &usize| {
        robots[index].skeleton.dof_count() == dofs && !robots[..index].contains(&robots[index])
    };
    let fitting: Vec<usize> = (0..robots.len()).filter(fits).collect();
    if fitting.is_empty() {
        let count = |Model { skeleton: robot, .. }: &Model| {
            format!("`{}` has {}", robot.name(), robot.dof_count())
        };
        let counts: Vec<String> = robots.iter().map(count).collect();
        bail!(
            "{evidence}, but robot {} dofs; pass the robot that it was made for with --robot",
            counts.join(" and ")
        );
    }
    Ok(fitting)
}

/// The one robot that fits.
pub fn only(robots: &[Model], fitting: &[usize]) -> Result<usize> {
    if let [index] = fitting {
        return Ok(*index);
    }
    let names: Vec<&str> = fitting.iter().map(|&index| robots[index].skeleton.name()).collect();
    // A model's name need not be its file's.
    let places: Vec<String> = fitting.iter().map(|index| (index + 1).to_string()).collect();
    bail!(
        "it fits robots `{}` equally (numbers {} of those given), and does not say which it is \
         for; pass only one of them with --robot",
        names.join("` and `"),
        places.join(" and ")
    )
}

/// For each of the robot's dofs, its place among a file's joint values.
pub fn dof_places(robot: &Skeleton, order: JointOrder) -> Vec<usize> {
    let mut listed: Vec<usize> = (0..robot.dof_count()).collect();
    if order == JointOrder::Isaac {
        let depths = dof_depths(robot);
        listed.sort_by_key(|&dof| depths[dof]);
    }
    let mut places = vec![0; listed.len()];
    for (place, dof) in listed.into_iter().enumerate() {
        places[dof] = place;
    }
    places
}

fn dof_depths(robot: &Skeleton) -> Vec<usize> {
    let (mut of_bodies, mut of_dofs) = (Vec::new(), Vec::new());
    for body in robot.bodies() {
        let depth = body.parent.map_or(0, |parent| of_bodies[parent] + 1);
        of_bodies.push(depth);
        of_dofs.extend(body.joints.iter().flat_map(Joint::dofs).map(|_| depth));
    }
    of_dofs
}

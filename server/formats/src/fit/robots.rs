//! Chooses among the user's robots for a file that stores no bodies to tell them apart by.

use motiondeck_shared::kinematics::{Link, walk_still};
use motiondeck_shared::rotation::turn;
use motiondeck_shared::skeleton::Skeleton;

pub use super::order::dof_places;
use crate::Model;
use crate::error::{Flag, Result, bail, pass_its_robot};

/// In metres or radians: how far a robot's URDF and MJCF differ by rounding.
const ROUNDING: f32 = 2e-4;

/// The indices of the robots with this many dofs: at least one, and a repeated robot only once.
///
/// `evidence` says how the file shows the count, as in "its rows have 29 joint angles".
pub fn with_dofs(robots: &[Model], dofs: usize, evidence: &str) -> Result<Vec<usize>> {
    if robots.is_empty() {
        bail!(
            "{evidence}, and it does not describe its robot; pass the MJCF or URDF model with {}",
            Flag::Robot
        );
    }
    let fits = |&index: &usize| {
        let robot = &robots[index].skeleton;
        robot.dof_count() == dofs && robots[..index].iter().all(|other| other.skeleton != *robot)
    };
    let fitting: Vec<usize> = (0..robots.len()).filter(fits).collect();
    if fitting.is_empty() {
        let count = |Model { skeleton: robot, .. }: &Model| {
            format!("`{}` has {}", robot.name(), robot.dof_count())
        };
        let counts: Vec<String> = robots.iter().map(count).collect();
        bail!("{evidence}, but robot {} dofs; {}", counts.join(" and "), pass_its_robot());
    }
    Ok(fitting)
}

/// What `fit` makes of each of these robots that it takes. If it takes none, the first refusal.
pub(super) fn that_fit<T>(robots: Vec<usize>, fit: impl Fn(usize) -> Result<T>) -> Result<Vec<T>> {
    let (fits, refusals): (Vec<_>, Vec<_>) = robots.into_iter().map(fit).partition(Result::is_ok);
    if fits.is_empty() { refusals } else { fits }.into_iter().collect()
}

/// The one robot that fits, or the first of several that would all play the file alike.
pub fn only(robots: &[Model], fitting: &[usize]) -> Result<usize> {
    if let [first, others @ ..] = fitting
        && others.iter().all(|&other| move_alike(&robots[*first].skeleton, &robots[other].skeleton))
    {
        return Ok(*first);
    }
    let names: Vec<&str> = fitting.iter().map(|&index| robots[index].skeleton.name()).collect();
    let paths: Vec<_> = fitting.iter().map(|&index| robots[index].origin.0.as_str()).collect();
    bail!(
        "it fits robots `{}` equally ({}), and does not say which it is for; pass only one of them \
         with {}, or give each file or folder its `robot` in a manifest",
        names.join("` and `"),
        paths.join(", "),
        Flag::Robot
    )
}

/// Whether they have the same dofs, and the same values put their shared bodies in the same poses.
fn move_alike(one: &Skeleton, other: &Skeleton) -> bool {
    if !one.dof_names().eq(other.dof_names()) {
        return false;
    }
    let bent: Vec<f32> = (1..=one.dof_count()).map(|dof| (dof as f32).sin()).collect();
    let [ours, theirs] = [one, other].map(|robot| {
        let mut links = Vec::new();
        walk_still(robot, Link::default(), &bent, &mut links);
        links
    });
    one.bodies().iter().zip(ours).all(|(body, link)| {
        match other.body_names().position(|name| name == body.name).map(|index| theirs[index]) {
            Some(twin) => {
                link.pos.distance(twin.pos).max(turn(link.rot, twin.rot).length()) < ROUNDING
            }
            None => body.joints.is_empty(),
        }
    })
}

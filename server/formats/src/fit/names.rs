//! Matches the names that a file gives to a robot's.

use motiondeck_shared::skeleton::Skeleton;

use super::Names;
use crate::error::{FormatError, Result, bail, quote};
use crate::record::Item;

impl Names {
    /// Under any of the keys that producers use.
    pub fn read(record: Item) -> Result<Self> {
        let either = |one, other| match record.names(one)? {
            None => record.names(other),
            names => Ok(names),
        };
        Ok(Self {
            dofs: either("dof_names", "joint_names")?,
            bodies: either("body_names", "link_body_list")?,
        })
    }

    /// Checks them against the sizes of the arrays that they label.
    pub fn check_counts(&self, dofs: usize, bodies: Option<usize>) -> Result<()> {
        for (what, names, count) in
            [("joints", &self.dofs, Some(dofs)), ("bodies", &self.bodies, bodies)]
        {
            if let (Some(names), Some(count)) = (names, count)
                && names.len() != count
            {
                bail!("it names {} {what} and stores {count}; give each one name", names.len());
            }
        }
        Ok(())
    }

    /// For each of the robot's dofs, its place in the file, if the file names its joints. Only a
    /// scene may lack some of them, or go on to name others.
    pub fn dof_places(
        &self,
        robot: &Skeleton,
        is_scene: bool,
    ) -> Result<Option<Vec<Option<usize>>>> {
        let Some(names) = &self.dofs else { return Ok(None) };
        let places = places(robot.dof_names(), names);
        let found = places.iter().flatten().count();
        let own = if is_scene && 2 * found > places.len() { found } else { names.len() };
        if let Some(place) = (0..own).find(|&place| !places.contains(&Some(place))) {
            let name = &names[place];
            if names[..place].contains(name) {
                bail!("it names joint {} twice; give each joint a name of its own", quote(name));
            }
            return Err(foreign(robot, "joint", name));
        }
        if !is_scene
            && let Some((name, _)) =
                robot.dof_names().zip(&places).find(|(_, place)| place.is_none())
        {
            bail!(
                "it names {} joints, but not `{name}` of the {} of robot `{}`; {FIX}",
                names.len(),
                robot.dof_count(),
                robot.name()
            );
        }
        Ok(Some(places))
    }

    /// Likewise for bodies. Either side may have some that the other lacks, since models of one
    /// robot differ in their fixed links, and some files keep only a few bodies.
    pub fn body_places(&self, robot: &Skeleton) -> Result<Option<Vec<Option<usize>>>> {
        let Some(names) = &self.bodies else { return Ok(None) };
        let mut places = places(robot.body_names(), names);
        let found = places.iter().flatten().count();
        let jointed = robot.bodies().iter().filter(|body| !body.joints.is_empty()).count();
        if 2 * found <= names.len().min(1 + jointed)
            && let Some(place) = (0..names.len()).find(|&place| !places.contains(&Some(place)))
        {
            return Err(foreign(robot, "body", &names[place]));
        }
        // A root goes by many names. Kinematics will show whether the first body is it.
        if places[0].is_none() && !names.is_empty() && !places.contains(&Some(0)) {
            places[0] = Some(0);
        }
        Ok(Some(places))
    }
}

/// How every refusal of a robot ends.
pub const FIX: &str = "pass the robot that it was made for with --robot";

fn places<'a>(wanted: impl Iterator<Item = &'a str>, names: &[String]) -> Vec<Option<usize>> {
    wanted.map(|wanted| names.iter().position(|name| name == wanted)).collect()
}

fn foreign(robot: &Skeleton, what: &str, name: &str) -> FormatError {
    FormatError::new(format!(
        "it names {what} {}, which robot `{}` lacks; {FIX}",
        quote(name),
        robot.name()
    ))
}

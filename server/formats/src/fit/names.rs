//! Matches the names that a file gives to a robot's.

use motiondeck_shared::skeleton::Skeleton;

use super::Names;
use crate::error::{Flag, Result, bail, message, pass_its_robot, quote};
use crate::record::Item;

/// What models call the free joint, which some files list first among their joints.
const FREE_JOINTS: [&str; 5] =
    ["root", "root_joint", "floating_base", "floating_base_joint", "freejoint"];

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

    /// For each of the robot's dofs, its place in the file, if the file names its joints. A scene
    /// may lack some of them, and go on to name those of objects. With `match_joints`, any file may
    /// lack some and have others.
    pub fn dof_places(
        &self,
        robot: &Skeleton,
        is_scene: bool,
        match_joints: bool,
    ) -> Result<Option<Vec<Option<usize>>>> {
        let Some(names) = &self.dofs else { return Ok(None) };
        let places = places(robot.dof_names(), names);
        let found = places.iter().flatten().count();
        let is_alike = 2 * found > places.len().min(names.len());
        let fix = || {
            if is_alike {
                message!("{}, or fit it to this one with {}", pass_its_robot(), Flag::MatchJoints)
            } else {
                pass_its_robot()
            }
        };
        let missing = robot.dof_names().zip(&places).find(|(_, place)| place.is_none());
        let missing = missing.map(|(name, _)| name);
        for place in self.extra_dofs(&places, is_scene && 2 * found > places.len()) {
            let name = &names[place];
            if names[..place].contains(name) {
                bail!("it names joint {} twice; give each joint a name of its own", quote(name));
            }
            if !(match_joints && is_alike) {
                let instead = missing.map(|dof| format!(", but not `{dof}`")).unwrap_or_default();
                bail!(
                    "it names joint {}, which robot `{}` lacks{instead}; {}",
                    quote(name),
                    robot.name(),
                    fix()
                );
            }
        }
        if let Some(name) = missing.filter(|_| !(is_scene || match_joints && is_alike)) {
            bail!(
                "it names {} joints, but not `{name}` of the {} of robot `{}`; {}",
                names.len(),
                robot.dof_count(),
                robot.name(),
                fix()
            );
        }
        Ok(Some(places))
    }

    /// The places of the named joints that are neither the robot's, at `places`, nor its free
    /// joint, nor those of a scene's objects.
    pub fn extra_dofs(&self, places: &[Option<usize>], is_scene: bool) -> Vec<usize> {
        let names = self.dofs.as_deref().unwrap_or_default();
        let first = usize::from(names.first().is_some_and(|name| FREE_JOINTS.contains(&&**name)));
        let after_robot = places.iter().flatten().max().map_or(0, |last| last + 1);
        let end = if is_scene { after_robot } else { names.len() };
        (first..end).filter(|&place| !places.contains(&Some(place))).collect()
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
            bail!(
                "it names body {}, which robot `{}` lacks; {}",
                quote(&names[place]),
                robot.name(),
                pass_its_robot()
            );
        }
        // A root goes by many names. Kinematics will show whether the first body is it.
        if places[0].is_none() && !names.is_empty() && !places.contains(&Some(0)) {
            places[0] = Some(0);
        }
        Ok(Some(places))
    }
}

fn places<'a>(wanted: impl Iterator<Item = &'a str>, names: &[String]) -> Vec<Option<usize>> {
    wanted.map(|wanted| names.iter().position(|name| name == wanted)).collect()
}

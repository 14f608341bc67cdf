//! URDF models, with bodies and dofs in the order that MuJoCo gives them.

mod looks;
mod reduce;

use std::collections::HashMap;
use std::path::Path;

use glam::{DQuat, DVec3, EulerRot, Quat, Vec3};
use motiondeck_shared::skeleton::{Body, Dof, Joint};
use urdf_rs::{JointType, Link, Robot};

use self::looks::Dresser;
use super::mjcf::compiler::z_towards;
use super::scene::{Part, Scene, range};
use super::xml::Element;
use crate::error::{Error, Result, bail, quote};

/// The link that stands for the world, and is no part of the robot.
const WORLD: &str = "world";

pub fn read(root: &Element, folder: &Path) -> Result<Scene> {
    let robot = urdf_rs::read_from_string(&reduce::reduce(root)?)
        .map_err(|error| Error::format(format!("the URDF is malformed ({error}); repair it")))?;
    let mut dresser = Dresser::new(&robot, root, folder);
    let mut parts = Vec::new();
    for Step { link, joint, parent } in depth_first(&robot)? {
        let (pos, rot) = joint.map(|joint| pose(&joint.origin)).unwrap_or_default();
        let com = Some(pose(&link.inertial.origin).0);
        let joints = joint.map(joints).transpose()?.unwrap_or_default();
        parts.push(Part {
            body: Body { name: link.name.clone(), parent, pos, rot, com, joints },
            free: joint.is_some_and(|joint| joint.joint_type == JointType::Floating),
            shapes: dresser.shapes(link),
        });
    }
    // A URDF seldom says that its root floats: simulators are told so.
    let floats = robot.links.iter().all(|link| link.name != WORLD);

    let mut notes = Vec::new();
    if let Some(joint) = robot.joints.iter().find(|joint| joint.mimic.is_some() && moves(joint)) {
        notes.push(format!(
            "mimic joints, such as {}, are dofs of their own, as in MuJoCo; a motion must give \
             their values",
            quote(&joint.name)
        ));
    }
    let meshes = dresser.sources;
    let masses = root.children_tagged("link").filter_map(mass).collect();
    Ok(Scene { name: robot.name.clone(), parts, meshes, masses, notes, floats, unread: Vec::new() })
}

/// A link's name and mass. Kinematics need none, so one that cannot be read is zero.
fn mass(link: &Element) -> Option<(String, f32)> {
    let stated = || link.child("inertial")?.child("mass")?.numbers("value").ok()?;
    let mass = stated().map(|[mass]| mass as f32).filter(|mass| (0.0..1e9).contains(mass));
    Some((link.get("name")?.into(), mass.unwrap_or(0.0)))
}

struct Step<'a> {
    link: &'a Link,
    /// The one above the link.
    joint: Option<&'a urdf_rs::Joint>,
    /// An index into the steps.
    parent: Option<usize>,
}

/// Every link but the world. A link's children come in the order of their joints in the file.
fn depth_first(robot: &Robot) -> Result<Vec<Step<'_>>> {
    let mut numbers = HashMap::new();
    for (number, link) in robot.links.iter().enumerate() {
        if numbers.insert(link.name.as_str(), number).is_some() {
            bail!("two links are named {}; rename one", quote(&link.name));
        }
    }
    let mut above = vec![None; robot.links.len()];
    let mut below = vec![Vec::new(); robot.links.len()];
    for joint in &robot.joints {
        let number = |link: &str| match numbers.get(link) {
            Some(&number) => Ok(number),
            None => bail!("joint {} names link {}; add that link", quote(&joint.name), quote(link)),
        };
        let child = number(&joint.child.link)?;
        if above[child].replace(joint).is_some() {
            bail!("link {} has two parents; remove one of its joints", quote(&joint.child.link));
        }
        below[number(&joint.parent.link)?].push(child);
    }

    let tops = (0..above.len()).rev().filter(|&number| above[number].is_none());
    let mut waiting: Vec<_> = tops.map(|number| (number, None)).collect();
    let mut steps = Vec::new();
    let mut reached = vec![false; above.len()];
    while let Some((number, parent)) = waiting.pop() {
        reached[number] = true;
        let link = &robot.links[number];
        let joint = above[number];
        let index = (link.name != WORLD || joint.is_some()).then_some(steps.len());
        steps.extend(index.map(|_| Step { link, joint, parent }));
        waiting.extend(below[number].iter().rev().map(|&child| (child, index)));
    }
    if let Some(number) = reached.iter().position(|reached| !reached) {
        let name = quote(&robot.links[number].name);
        bail!("the joints above link {name} form a loop; remove one of them");
    }
    Ok(steps)
}

fn pose(origin: &urdf_rs::Pose) -> (Vec3, Quat) {
    let [roll, pitch, yaw] = *origin.rpy;
    let rot = DQuat::from_euler(EulerRot::ZYX, yaw, pitch, roll);
    (DVec3::from(*origin.xyz).as_vec3(), rot.as_quat())
}

fn moves(joint: &urdf_rs::Joint) -> bool {
    !matches!(joint.joint_type, JointType::Fixed | JointType::Floating)
}

fn joints(joint: &urdf_rs::Joint) -> Result<Vec<Joint>> {
    let name = &joint.name;
    let axis = || match DVec3::from(*joint.axis.xyz).try_normalize() {
        Some(axis) => Ok(axis),
        None => bail!("the axis of joint {} has no direction; correct it", quote(name)),
    };
    let hinge = |dof, axis: DVec3| Joint::Hinge {
        dof,
        axis: axis.as_vec3(),
        anchor: Vec3::ZERO,
        reference: 0.0,
    };
    let slide = |dof, axis: DVec3| Joint::Slide { dof, axis: axis.as_vec3(), reference: 0.0 };
    let limited = Dof { name: name.clone(), range: range(joint.limit.lower, joint.limit.upper) };
    Ok(match joint.joint_type {
        JointType::Fixed | JointType::Floating => Vec::new(),
        JointType::Revolute => vec![hinge(limited, axis()?)],
        JointType::Continuous => vec![hinge(Dof::free(name), axis()?)],
        JointType::Prismatic => vec![slide(limited, axis()?)],
        JointType::Spherical => vec![Joint::ball(name)],
        JointType::Planar => {
            let plane = z_towards(axis()?);
            let dof = |part| Dof::free(format!("{name}_{part}"));
            vec![
                slide(dof("TX"), plane * DVec3::X),
                slide(dof("TY"), plane * DVec3::Y),
                hinge(dof("RZ"), axis()?),
            ]
        }
    })
}

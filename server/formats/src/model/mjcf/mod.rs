//! MuJoCo's XML models.

mod mass;
mod reduce;
mod xml;

use std::path::Path;

use glam::{Quat, Vec3};
use mjcf_rs::body::JointType;
use mjcf_rs::glam::DVec3;
use mjcf_rs::{BodyId, Model, Pose, Tristate};
use motiondeck_shared::skeleton::{Body, Dof, Joint, Skeleton};

use self::reduce::Reduced;
use crate::error::{FormatError, Result, bail, quote};

pub fn read(path: &Path) -> Result<Skeleton> {
    let root = xml::load(path)?;
    match root.tag.as_str() {
        "mujoco" => {}
        "robot" => bail!("it is a URDF, which is not read; pass the robot's MJCF (.xml) model"),
        tag => bail!("its root element is {}, not `mujoco`; pass an MJCF model", quote(tag)),
    }
    let reduced = reduce::reduce(&root)?;
    let model = Model::from_str(&reduced.xml, "")
        .map_err(|error| FormatError::new(format!("{error}; check that MuJoCo loads the model")))?;
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let name = root.get("model").filter(|name| !name.is_empty()).unwrap_or(&stem);
    Skeleton::new(name, robot_bodies(&model, &reduced)?)
        .map_err(|error| FormatError::new(error.to_string()))
}

/// The free body and all below it. The rest of the model is scenery.
fn robot_bodies(model: &Model, reduced: &Reduced) -> Result<Vec<Body>> {
    let root = free_body(model)?;
    let mut bodies = Vec::new();
    let mut dofs = 0;
    // Bodies come depth first, so the root's descendants follow it without a gap.
    for (id, entry) in model.bodies.iter().enumerate().skip(root) {
        let parent = entry.parent.and_then(|parent| parent.checked_sub(root));
        if id > root && parent.is_none() {
            break;
        }
        let source = &entry.body;
        let frames = source.sites.iter().filter(|site| site.name.is_none());
        let mut joints = Vec::new();
        for (joint, frame) in source.joints.iter().zip(frames) {
            if joint.type_ != JointType::Free {
                joints.push(hinge(joint, &frame.pose, dofs)?);
                dofs += 1;
            }
        }
        bodies.push(Body {
            name: body_name(model, id),
            parent,
            pos: narrow(source.pose.translation),
            rot: Quat::from_array(source.pose.rotation.to_array().map(|part| part as f32)),
            com: mass::centre(source, model.compiler.inertia_from_geom, reduced).map(narrow),
            joints,
        });
    }
    Ok(bodies)
}

fn free_body(model: &Model) -> Result<BodyId> {
    let mut free = model
        .bodies_iter()
        .filter(|(_, entry)| entry.body.joints.iter().any(|joint| joint.type_ == JointType::Free));
    let name = |id| quote(&body_name(model, id));
    match (free.next(), free.next()) {
        (None, _) => bail!("no body is free to move; add <freejoint/> to the robot's root body"),
        (Some((first, _)), Some((second, _))) => bail!(
            "bodies {} and {} both have a free joint; pass a model of the robot alone",
            name(first),
            name(second)
        ),
        (Some((id, entry)), None) if entry.parent != Some(0) => {
            bail!("body {} has a free joint, so it must be a child of <worldbody>", name(id))
        }
        (Some((id, _)), None) => Ok(id),
    }
}

fn body_name(model: &Model, id: BodyId) -> String {
    name_or(&model.bodies[id].body.name, "body", id)
}

fn name_or(name: &Option<String>, kind: &str, number: usize) -> String {
    name.clone().filter(|name| !name.is_empty()).unwrap_or_else(|| format!("{kind}_{number}"))
}

fn hinge(joint: &mjcf_rs::body::Joint, frame: &Pose, dof: usize) -> Result<Joint> {
    let name = name_or(&joint.name, "joint", dof + 1);
    if joint.type_ != JointType::Hinge {
        let kind = if joint.type_ == JointType::Ball { "ball" } else { "slide" };
        bail!(
            "joint {} is a {kind} joint, and only hinges are read; use a model with hinges alone",
            quote(&name)
        );
    }
    let range = joint.range.filter(|[low, high]| joint.limited != Tristate::False && low < high);
    Ok(Joint::Hinge {
        dof: Dof { name, range: range.map(|ends| ends.map(|end| end as f32)) },
        axis: narrow(frame.rotation * DVec3::from(joint.axis).normalize()),
        anchor: narrow(frame.transform_point(joint.pos.into())),
        reference: joint.ref_ as f32,
    })
}

/// mjcf-rs has its own version of glam.
fn narrow(vector: DVec3) -> Vec3 {
    vector.as_vec3().to_array().into()
}

//! A robot's kinematic tree.

use std::collections::HashSet;

use glam::{Quat, Vec3};
use serde::{Deserialize, Serialize};

/// The most bodies in a skeleton or a selection. A selection travels in the CUDA kernel's
/// arguments, which are limited to 4 KiB.
pub const MAX_BODIES: usize = 256;
/// The most dofs in a skeleton or a selection.
pub const MAX_DOFS: usize = 3 * MAX_BODIES;

/// A hinge, which is one dof.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Joint {
    /// Unique among the skeleton's joints.
    pub name: String,
    /// Unit axis, in the body's frame.
    pub axis: Vec3,
    /// A point on the axis, in the body's frame.
    pub anchor: Vec3,
    /// The joint's value when the body is in its rest pose.
    pub reference: f32,
    /// Lowest and highest value, if the model limits them.
    pub range: Option<[f32; 2]>,
}

/// A rigid link.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Body {
    /// Unique among the skeleton's bodies.
    pub name: String,
    /// `None` for the root alone.
    pub parent: Option<usize>,
    /// Rest position in the parent's frame. The motion places the root, so the root's is unused.
    pub pos: Vec3,
    /// Rest rotation in the parent's frame, likewise.
    pub rot: Quat,
    /// Centre of mass in the body's frame, if the model gives it.
    pub com: Option<Vec3>,
    /// Applied in order, after the rest pose. Empty for the root and for a fixed body.
    pub joints: Vec<Joint>,
}

/// Bodies in depth-first order, root first, so kinematics is one loop.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Unchecked")]
pub struct Skeleton {
    name: String,
    bodies: Vec<Body>,
}

/// Why some bodies do not make a [`Skeleton`].
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidSkeleton(String);

impl Skeleton {
    /// Checks the tree's order, size, names and numbers.
    pub fn new(name: impl Into<String>, bodies: Vec<Body>) -> Result<Self, InvalidSkeleton> {
        let skeleton = Self { name: name.into(), bodies };
        skeleton.check().map_err(InvalidSkeleton)?;
        Ok(skeleton)
    }

    /// The model's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Every body, parents before children.
    pub fn bodies(&self) -> &[Body] {
        &self.bodies
    }

    /// Every joint, in dof order.
    pub fn joints(&self) -> impl Iterator<Item = &Joint> {
        self.bodies.iter().flat_map(|body| &body.joints)
    }

    /// How many values a pose has besides the root's.
    pub fn dof_count(&self) -> usize {
        self.bodies.iter().map(|body| body.joints.len()).sum()
    }

    /// Names in body order.
    pub fn body_names(&self) -> impl Iterator<Item = &str> {
        self.bodies.iter().map(|body| body.name.as_str())
    }

    /// Names in dof order.
    pub fn dof_names(&self) -> impl Iterator<Item = &str> {
        self.joints().map(|joint| joint.name.as_str())
    }

    fn check(&self) -> Result<(), String> {
        let (bodies, dofs) = (self.bodies.len(), self.dof_count());
        if !(1..=MAX_BODIES).contains(&bodies) || dofs > MAX_DOFS {
            return Err(format!(
                "it has {bodies} bodies and {dofs} dofs; a skeleton has 1 to {MAX_BODIES} bodies \
                 and at most {MAX_DOFS} dofs"
            ));
        }
        check_order(&self.bodies)?;
        check_unique("bodies", self.body_names())?;
        check_unique("joints", self.dof_names())?;
        self.bodies.iter().try_for_each(check_numbers)
    }
}

fn check_order(bodies: &[Body]) -> Result<(), String> {
    if bodies[0].parent.is_some() || !bodies[0].joints.is_empty() {
        return Err(format!(
            "the first body, `{}`, must be a free root with no other joint",
            bodies[0].name
        ));
    }
    let mut path_from_root = vec![0];
    for (index, body) in bodies.iter().enumerate().skip(1) {
        let depth = path_from_root
            .iter()
            .position(|&ancestor| Some(ancestor) == body.parent)
            .ok_or_else(|| format!("body `{}` is not in depth-first order", body.name))?;
        path_from_root.truncate(depth + 1);
        path_from_root.push(index);
    }
    Ok(())
}

fn check_unique<'a>(kind: &str, mut names: impl Iterator<Item = &'a str>) -> Result<(), String> {
    let mut seen = HashSet::new();
    match names.find(|&name| !seen.insert(name)) {
        Some(name) => Err(format!("two {kind} are named `{name}`; rename one")),
        None => Ok(()),
    }
}

fn check_numbers(body: &Body) -> Result<(), String> {
    if !(body.pos.is_finite() && body.rot.is_normalized() && body.com.is_none_or(Vec3::is_finite)) {
        return Err(format!("body `{}` needs a finite position and a unit quaternion", body.name));
    }
    for joint in &body.joints {
        if !(joint.axis.is_normalized() && joint.anchor.is_finite() && joint.reference.is_finite())
        {
            return Err(format!(
                "joint `{}` needs a unit axis and a finite position and reference",
                joint.name
            ));
        }
    }
    Ok(())
}

#[derive(Deserialize)]
struct Unchecked {
    name: String,
    bodies: Vec<Body>,
}

impl TryFrom<Unchecked> for Skeleton {
    type Error = InvalidSkeleton;

    fn try_from(Unchecked { name, bodies }: Unchecked) -> Result<Self, Self::Error> {
        Self::new(name, bodies)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tree(parents: &[Option<usize>]) -> Vec<Body> {
        let body = |(index, &parent)| Body {
            name: format!("b{index}"),
            parent,
            pos: Vec3::X,
            rot: Quat::IDENTITY,
            com: None,
            joints: Vec::new(),
        };
        parents.iter().enumerate().map(body).collect()
    }

    fn refusal(bodies: Vec<Body>) -> String {
        Skeleton::new("robot", bodies).unwrap_err().to_string()
    }

    #[test]
    fn only_depth_first_trees_are_skeletons() {
        assert!(Skeleton::new("robot", tree(&[None, Some(0), Some(1), Some(0)])).is_ok());
        let breadth_first = tree(&[None, Some(0), Some(0), Some(1)]);
        assert!(refusal(breadth_first).contains("`b3` is not in depth-first order"));
        assert!(refusal(tree(&[None, None])).contains("`b1`"));
        assert!(refusal(tree(&[])).contains("0 bodies"));
    }

    #[test]
    fn repeated_names_and_bad_numbers_are_named() {
        let mut bodies = tree(&[None, Some(0)]);
        bodies[1].pos.x = f32::NAN;
        assert!(refusal(bodies.clone()).contains("`b1` needs a finite position"));
        bodies[1].name = "b0".into();
        assert!(refusal(bodies).contains("two bodies are named `b0`"));
    }
}

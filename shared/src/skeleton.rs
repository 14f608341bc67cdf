//! A robot's kinematic tree.

use std::collections::HashSet;

use glam::{Quat, Vec3};
use serde::{Deserialize, Serialize};

use crate::error::Error;

/// The most bodies in a skeleton or a selection. A selection travels in the CUDA kernel's
/// arguments, which are limited to 4 KiB.
pub const MAX_BODIES: usize = 256;
/// The most dofs in a skeleton or a selection.
pub const MAX_DOFS: usize = 3 * MAX_BODIES;

/// One of the values that a pose has besides the root's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dof {
    /// A name that is unique among the skeleton's dofs.
    pub name: String,
    /// Lowest and highest value, if the model limits them.
    pub range: Option<[f32; 2]>,
}

impl Dof {
    /// A dof with no limits.
    pub fn free(name: impl Into<String>) -> Self {
        Self { name: name.into(), range: None }
    }
}

/// How a body moves in its parent. Axes are of unit length, and are in the body's frame, as are
/// anchors. A `reference` is the dof's value when the body is in its rest pose.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the fields are alike, and described above")]
pub enum Joint {
    /// Turns about an axis through the anchor.
    Hinge { dof: Dof, axis: Vec3, anchor: Vec3, reference: f32 },
    /// Moves along an axis.
    Slide { dof: Dof, axis: Vec3, reference: f32 },
    /// Turns freely about the anchor. Its dofs are an exponential map, and their rates an angular
    /// velocity in the body's frame.
    Ball { dofs: [Dof; 3], anchor: Vec3 },
    /// A dof of a file that came with no robot, so that what it moves is unknown. The root holds
    /// these, and only the `bodies` layout can play them.
    Unplaced { dof: Dof },
}

impl Joint {
    /// A ball at the body's origin, with dofs `NAME_x`, `NAME_y` and `NAME_z`.
    pub fn ball(name: &str) -> Self {
        let dofs = ["x", "y", "z"].map(|axis| Dof::free(format!("{name}_{axis}")));
        Self::Ball { dofs, anchor: Vec3::ZERO }
    }

    /// The joint's dofs: three for a ball, and otherwise one.
    #[inline]
    pub fn dofs(&self) -> &[Dof] {
        match self {
            Self::Ball { dofs, .. } => dofs,
            Self::Hinge { dof, .. } | Self::Slide { dof, .. } | Self::Unplaced { dof } => {
                std::slice::from_ref(dof)
            }
        }
    }

    fn is_valid(&self) -> bool {
        match *self {
            Self::Hinge { axis, anchor, reference, .. } => {
                axis.is_normalized() && anchor.is_finite() && reference.is_finite()
            }
            Self::Slide { axis, reference, .. } => axis.is_normalized() && reference.is_finite(),
            Self::Ball { anchor, .. } => anchor.is_finite(),
            Self::Unplaced { .. } => true,
        }
    }
}

/// A rigid link.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Body {
    /// A name that is unique among the skeleton's bodies.
    pub name: String,
    /// The parent's index, which only the root lacks.
    pub parent: Option<usize>,
    /// Rest position in the parent's frame. The motion places the root, so the root's is unused.
    pub pos: Vec3,
    /// Rest rotation in the parent's frame. The root's is unused.
    pub rot: Quat,
    /// Centre of mass in the body's frame, if the model gives it.
    pub com: Option<Vec3>,
    /// The joints, applied in order after the rest pose. A fixed body has none.
    pub joints: Vec<Joint>,
}

/// Bodies in depth-first order, root first, so kinematics is one loop.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Unchecked")]
pub struct Skeleton {
    name: String,
    bodies: Vec<Body>,
    /// Cached, because every call to `sample` needs it.
    #[serde(skip)]
    dof_count: usize,
}

impl Skeleton {
    /// Checks the tree's order, size, names and numbers.
    pub fn new(name: impl Into<String>, bodies: Vec<Body>) -> Result<Self, Error> {
        let mut skeleton = Self { name: name.into(), bodies, dof_count: 0 };
        skeleton.dof_count = skeleton.dofs().count();
        skeleton.check().map_err(Error::format)?;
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

    /// Every joint, with the index of its first dof.
    pub fn indexed_joints(&self) -> impl Iterator<Item = (usize, &Joint)> {
        self.joints().scan(0, |next, joint| {
            *next += joint.dofs().len();
            Some((*next - joint.dofs().len(), joint))
        })
    }

    /// The first dof of each ball.
    pub fn balls(&self) -> impl Iterator<Item = usize> {
        let is_ball = |joint: &Joint| matches!(joint, Joint::Ball { .. });
        self.indexed_joints().filter(move |(_, joint)| is_ball(joint)).map(|(dof, _)| dof)
    }

    /// Every dof, in order.
    pub fn dofs(&self) -> impl Iterator<Item = &Dof> {
        self.joints().flat_map(Joint::dofs)
    }

    /// How many values a pose has besides the root's.
    pub fn dof_count(&self) -> usize {
        self.dof_count
    }

    /// Whether bodies follow from dofs, which they do unless some dof is [`Joint::Unplaced`].
    pub fn has_kinematics(&self) -> bool {
        self.bodies[0].joints.is_empty()
    }

    /// A copy in which each body with exactly three hinges has a ball instead, whatever their axes.
    /// The dofs keep their names. For formats that store one rotation for such a body.
    pub fn with_balls(&self) -> Self {
        let mut skeleton = self.clone();
        for body in &mut skeleton.bodies {
            if let Some(ball) = ball_for(&body.joints) {
                body.joints = vec![ball];
            }
        }
        skeleton
    }

    /// Names in body order.
    pub fn body_names(&self) -> impl Iterator<Item = &str> {
        self.bodies.iter().map(|body| body.name.as_str())
    }

    /// Names in dof order.
    pub fn dof_names(&self) -> impl Iterator<Item = &str> {
        self.dofs().map(|dof| dof.name.as_str())
    }

    fn check(&self) -> Result<(), String> {
        let bodies = self.bodies.len();
        let dofs = self.dof_count();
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

fn ball_for(joints: &[Joint]) -> Option<Joint> {
    let hinge = |joint: &Joint, own_axis: Vec3| match joint {
        // A hinge's limits say nothing of a component about another axis.
        Joint::Hinge { dof, axis, anchor, .. } => {
            Some((Dof { range: dof.range.filter(|_| *axis == own_axis), ..dof.clone() }, *anchor))
        }
        _ => None,
    };
    let [x, y, z] = joints else { return None };
    let (x, anchor) = hinge(x, Vec3::X)?;
    let (y, _) = hinge(y, Vec3::Y)?;
    let (z, _) = hinge(z, Vec3::Z)?;
    Some(Joint::Ball { dofs: [x, y, z], anchor })
}

fn check_order(bodies: &[Body]) -> Result<(), String> {
    let is_placed = |joint: &Joint| !matches!(joint, Joint::Unplaced { .. });
    if let Some(body) = bodies[1..].iter().find(|body| !body.joints.iter().all(is_placed)) {
        return Err(format!("body `{}` has a dof that moves nothing", body.name));
    }
    if bodies[0].parent.is_some() || bodies[0].joints.iter().any(is_placed) {
        let name = &bodies[0].name;
        return Err(format!("the first body, `{name}`, must be a free root with no other joint"));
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
    let Some(joint) = body.joints.iter().find(|joint| !joint.is_valid()) else { return Ok(()) };
    let name = &joint.dofs()[0].name;
    Err(format!("joint `{name}` needs a unit axis and a finite position and reference"))
}

#[derive(Deserialize)]
struct Unchecked {
    name: String,
    bodies: Vec<Body>,
}

impl TryFrom<Unchecked> for Skeleton {
    type Error = Error;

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

//! Bodies that a trainer tracks and the robot's model lacks.

use glam::{Quat, Vec3};
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::motion::{Motion, Track};
use motiondeck_shared::rotation::is_plausible;
use motiondeck_shared::shape::Visuals;
use motiondeck_shared::skeleton::{Body, Skeleton};
use serde::{Deserialize, Serialize};

use crate::diagnostic::Diagnostic;

/// A body that is fixed to one of the robot's, such as a hand or a head that its model lacks.
///
/// Bodies stay in depth-first order, so an extra body comes after its parent's other descendants.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ExtraBody {
    /// A name that no other body has.
    pub name: String,
    /// A body of the robot, or an earlier extra one.
    pub parent: String,
    /// The position in the parent's frame, in metres.
    pub pos: [f32; 3],
    /// The rotation in the parent's frame, as xyzw.
    pub rot: [f32; 4],
}

impl ExtraBody {
    /// An extra body whose `pos` and `rot` (xyzw) are in the parent's frame.
    pub fn new(
        name: impl Into<String>,
        parent: impl Into<String>,
        pos: [f32; 3],
        rot: [f32; 4],
    ) -> Self {
        Self { name: name.into(), parent: parent.into(), pos, rot }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let Self { name, pos, rot, .. } = self;
        if Vec3::from(*pos).is_finite() && is_plausible(Quat::from_array(*rot)) {
            return Ok(());
        }
        Err(Error::format(format!(
            "extra body `{name}` has `pos` {pos:?} and `rot` {rot:?}; give a finite position and a \
             unit quaternion"
        )))
    }

    fn body(&self, bodies: &[Body]) -> Result<Body, Diagnostic> {
        let Self { name, parent, .. } = self;
        let Some(parent) = bodies.iter().position(|body| body.name == *parent) else {
            let known: Vec<&str> = bodies.iter().map(|body| body.name.as_str()).collect();
            return Err(Diagnostic::new(format!(
                "the parent of extra body `{name}` is `{parent}`, which the robot lacks; choose \
                 from {}",
                known.join(", ")
            )));
        };
        Ok(Body {
            name: name.clone(),
            parent: Some(parent),
            pos: self.pos.into(),
            rot: Quat::from_array(self.rot).normalize(),
            com: Some(Vec3::ZERO),
            joints: Vec::new(),
        })
    }
}

/// Gives the skeleton with the extra bodies, and adds them to the motion's recorded ones.
pub fn add_all(
    extras: &[ExtraBody],
    skeleton: &Skeleton,
    motion: &mut Motion,
) -> Result<Skeleton, Diagnostic> {
    let mut bodies = skeleton.bodies().to_vec();
    let tracks = &mut motion.recorded.bodies;
    for extra in extras {
        let body = extra.body(&bodies)?;
        // A `.deck` may have been exported with it.
        if bodies.contains(&body) {
            continue;
        }
        let parent = body.parent.unwrap_or_default();
        let descendants = bodies[parent + 1..].iter().take_while(|it| it.parent >= Some(parent));
        let place = parent + 1 + descendants.count();
        if let Some(parent_track) = tracks.get(parent) {
            tracks.insert(place, fixed_track(&body, parent_track));
        }
        let parents = bodies.iter_mut().filter_map(|body| body.parent.as_mut());
        parents.filter(|parent| **parent >= place).for_each(|parent| *parent += 1);
        bodies.insert(place, body);
    }
    Skeleton::new(skeleton.name(), bodies)
        .map_err(|why| Diagnostic::new(format!("with the extra bodies, {why}")))
}

/// A fixed body's track, as far as it follows from what was recorded of its parent.
fn fixed_track(body: &Body, parent: &Track) -> Track {
    let rotations = || parent.rot.iter().map(|rot| rot.normalize());
    let arms = || rotations().map(|rot| rot * body.pos);
    let arm_vels = parent.ang_vel.iter().zip(arms()).map(|(spin, arm)| spin.cross(arm));
    Track {
        pos: parent.pos.iter().zip(arms()).map(|(pos, arm)| pos + arm).collect(),
        rot: rotations().map(|rot| rot * body.rot).collect(),
        vel: parent.vel.iter().zip(arm_vels).map(|(vel, arm_vel)| vel + arm_vel).collect(),
        ang_vel: parent.ang_vel.clone(),
    }
}

/// Keeps each shape on its body, where `to` is `from` with extra bodies.
pub fn move_shapes(visuals: &mut Visuals, from: &Skeleton, to: &Skeleton) {
    for shape in &mut visuals.shapes {
        let name = from.body_names().nth(shape.body.into());
        if let Some(place) = to.body_names().position(|own| Some(own) == name) {
            shape.body = place as u16;
        }
    }
}

//! Forward kinematics, in plain scalar code.

use glam::{Quat, Vec3};

use crate::rotation::exp;
use crate::skeleton::{Joint, Skeleton};

/// A rigid body's pose and velocity, in the world frame.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Link {
    /// The position of the body's origin.
    pub pos: Vec3,
    /// The rotation from the body's frame to the world's.
    pub rot: Quat,
    /// The linear velocity of the body's origin.
    pub vel: Vec3,
    /// The angular velocity.
    pub ang_vel: Vec3,
}

impl Link {
    /// A body at rest.
    pub fn still(pos: Vec3, rot: Quat) -> Self {
        Self { pos, rot, ..Self::default() }
    }

    /// This link with its origin moved to `point`, which is given in the link's frame.
    pub fn at(self, point: Vec3) -> Self {
        if point == Vec3::ZERO {
            return self;
        }
        let arm = self.rot * point;
        Self { pos: self.pos + arm, vel: self.vel + self.ang_vel.cross(arm), ..self }
    }

    /// Turns the link about an anchor. `spin` is in the link's frame after the turn.
    #[inline(always)]
    fn turned(self, anchor: Vec3, turn: Quat, spin: Vec3) -> Self {
        let pivot = self.at(anchor);
        let rot = self.rot * turn;
        Self { rot, ang_vel: self.ang_vel + rot * spin, ..pivot }.at(-anchor)
    }

    /// Moves the link by a joint, whose values are at the start of `pos` and `vel`.
    #[inline(always)]
    fn moved(self, joint: &Joint, pos: &[f32], vel: &[f32]) -> Self {
        match *joint {
            Joint::Hinge { axis, anchor, reference, .. } => {
                self.turned(anchor, Quat::from_axis_angle(axis, pos[0] - reference), axis * vel[0])
            }
            Joint::Ball { anchor, .. } => self.turned(anchor, exp(pos), Vec3::from_slice(vel)),
            Joint::Slide { axis, reference, .. } => {
                let slid = self.at(axis * (pos[0] - reference));
                Self { vel: slid.vel + self.rot * axis * vel[0], ..slid }
            }
            Joint::Unplaced { .. } => self,
        }
    }
}

/// Forward kinematics: replaces `links` with one for each body, from the root and one frame's dofs.
pub fn walk(skeleton: &Skeleton, root: Link, pos: &[f32], vel: &[f32], links: &mut Vec<Link>) {
    walk_keeping(|link| link, skeleton, root, pos, vel, links);
}

/// [`walk`] for a robot at rest, which spends no time on velocities.
pub fn walk_still(skeleton: &Skeleton, root: Link, pos: &[f32], links: &mut Vec<Link>) {
    static STILL: [f32; crate::skeleton::MAX_DOFS] = [0.0; _];
    walk_keeping(|link| Link::still(link.pos, link.rot), skeleton, root, pos, &STILL, links);
}

/// What `keep` leaves out of a link is never computed, since its steps are all inlined.
fn walk_keeping(
    keep: impl Fn(Link) -> Link,
    skeleton: &Skeleton,
    root: Link,
    pos: &[f32],
    vel: &[f32],
    links: &mut Vec<Link>,
) {
    links.clear();
    let mut dof = 0;
    for body in skeleton.bodies() {
        let mut link = body.parent.map_or(root, |parent| {
            let rest = links[parent].at(body.pos);
            Link { rot: rest.rot * body.rot, ..rest }
        });
        for joint in &body.joints {
            link = link.moved(joint, &pos[dof..], &vel[dof..]);
            dof += joint.dofs().len();
        }
        links.push(keep(link));
    }
}

//! Forward kinematics for a group of rows: from the root's link and the dofs to every body's link.

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;
use motiondeck_shared::skeleton::{Body, Joint, MAX_BODIES};

use super::columns::{Dofs, Links};
use crate::simd::lanes::{Floats, Link, Quat, Vec3, half_sin_cos};

pub struct Tree<'a> {
    bodies: &'a [Body],
    /// One for each body that is placed, but the root.
    steps: Vec<Step>,
    /// Each hinge's dof and reference angle.
    hinges: Vec<(usize, f32)>,
}

struct Step {
    body: u16,
    parent: u16,
    /// The body's first dof.
    dof: u16,
    joints: Joints,
    pos: glam::Vec3,
    /// `None` if the body at rest is not turned from its parent.
    rot: Option<[f32; 4]>,
}

/// A body's joints. Nearly every body of a humanoid has one joint through its origin, and a special
/// case for that saves over half the work.
#[derive(Clone, Copy)]
enum Joints {
    HingeAboutX,
    HingeAboutY,
    HingeAboutZ,
    Ball,
    Others,
}

impl Joints {
    fn of(body: &Body) -> Self {
        use glam::Vec3;
        match body.joints[..] {
            [Joint::Hinge { axis: Vec3::X, anchor: Vec3::ZERO, .. }] => Self::HingeAboutX,
            [Joint::Hinge { axis: Vec3::Y, anchor: Vec3::ZERO, .. }] => Self::HingeAboutY,
            [Joint::Hinge { axis: Vec3::Z, anchor: Vec3::ZERO, .. }] => Self::HingeAboutZ,
            [Joint::Ball { anchor: Vec3::ZERO, .. }] => Self::Ball,
            _ => Self::Others,
        }
    }
}

impl<'a> Tree<'a> {
    /// A tree that places only the `wanted` bodies and their ancestors.
    pub fn new(bodies: &'a [Body], wanted: &[u16]) -> Self {
        let mut is_placed = [false; MAX_BODIES];
        wanted.iter().for_each(|&body| is_placed[usize::from(body)] = true);
        for (index, body) in bodies.iter().enumerate().rev() {
            is_placed[body.parent.unwrap_or(0)] |= is_placed[index];
        }
        let mut steps = Vec::with_capacity(bodies.len() - 1);
        let mut hinges = Vec::with_capacity(bodies.len() - 1);
        let mut dof = 0;
        for (index, body) in bodies.iter().enumerate() {
            let Some(parent) = body.parent.filter(|_| is_placed[index]) else {
                dof += body.joints.iter().map(|joint| joint.dofs().len()).sum::<usize>();
                continue;
            };
            steps.push(Step {
                body: index as u16,
                parent: parent as u16,
                dof: dof as u16,
                joints: Joints::of(body),
                pos: body.pos,
                rot: (body.rot != glam::Quat::IDENTITY).then(|| body.rot.to_array()),
            });
            for joint in &body.joints {
                if let Joint::Hinge { reference, .. } = *joint {
                    hinges.push((dof, reference));
                }
                dof += joint.dofs().len();
            }
        }
        Self { bodies, steps, hinges }
    }

    pub fn bodies(&self) -> &'a [Body] {
        self.bodies
    }

    /// The bodies that are placed, the root included.
    #[inline(always)]
    pub fn placed(&self) -> impl Iterator<Item = usize> {
        std::iter::once(0).chain(self.steps.iter().map(|step| step.body.into()))
    }

    /// Computes each hinge's turn; blending has already done the balls'. Turns do not depend on the
    /// parent, so a loop of their own keeps them off the walk's dependency chain.
    #[inline(always)]
    pub fn find_turns<S: Simd>(&self, dofs: &mut Dofs<S>) {
        for &(dof, reference) in &self.hinges {
            (dofs.sin[dof], dofs.cos[dof]) = half_sin_cos::<S>(dofs.pos[dof] - reference);
        }
    }

    /// Computes the links of part `part` of `parts` equal parts. The parts must be run in order.
    /// Velocities are left out unless `MOVING`.
    #[inline(always)]
    pub fn walk_part<S: Simd, const MOVING: bool>(
        &self,
        simd: S,
        part: usize,
        parts: usize,
        dofs: &Dofs<S>,
        links: &mut Links<S>,
    ) {
        let count = self.steps.len();
        for step in &self.steps[part * count / parts..(part + 1) * count / parts] {
            let [body, parent, dof] = [step.body, step.parent, step.dof].map(usize::from);
            // A whole link would fill the registers, so each part is stored as soon as it is known.
            let mut rot = Quat::<S>::from_array(links.rot[parent]);
            let arm = rot * Vec3::splat(simd, step.pos);
            links.pos[body] = (Vec3(links.pos[parent]) + arm).0;
            let ang_vel = Vec3(links.ang_vel[parent]);
            if MOVING {
                links.vel[body] = ang_vel.cross_add(arm, Vec3(links.vel[parent])).0;
            }
            if let Some(rest) = step.rot {
                rot = rot * Quat::splat(simd, glam::Quat::from_array(rest));
            }
            let (rot, ang_vel) = match step.joints {
                Joints::HingeAboutX => about::<S, 0>(rot, ang_vel, dofs, dof),
                Joints::HingeAboutY => about::<S, 1>(rot, ang_vel, dofs, dof),
                Joints::HingeAboutZ => about::<S, 2>(rot, ang_vel, dofs, dof),
                Joints::Ball => {
                    let rot = rot * ball_turn(dofs, dof);
                    (rot, ang_vel + rot * Vec3::from_slice(&dofs.vel[dof..]))
                }
                Joints::Others => {
                    links.rot[body] = rot.to_array();
                    links.ang_vel[body] = ang_vel.0;
                    let joints = &self.bodies[body].joints;
                    links.set(body, moved(simd, links.get(body), joints, dofs, dof));
                    continue;
                }
            };
            links.rot[body] = rot.to_array();
            if MOVING {
                links.ang_vel[body] = ang_vel.0;
            }
        }
    }
}

/// Moves a link by any joints, whose values start at `dof`.
#[simd]
#[inline(never)]
fn moved<S: Simd>(
    simd: S,
    mut link: Link<S>,
    joints: &[Joint],
    dofs: &Dofs<S>,
    mut dof: usize,
) -> Link<S> {
    for joint in joints {
        link = match *joint {
            Joint::Hinge { axis, anchor, .. } => {
                let axis = Vec3::splat(simd, axis);
                let turn = Quat { v: axis.scaled(dofs.sin[dof]), w: dofs.cos[dof] };
                link.turned(anchor, turn, axis.scaled(dofs.vel[dof]))
            }
            Joint::Ball { anchor, .. } => {
                link.turned(anchor, ball_turn(dofs, dof), Vec3::from_slice(&dofs.vel[dof..]))
            }
            Joint::Slide { axis, reference, .. } => {
                link.slid(Vec3::splat(simd, axis), dofs.pos[dof] - reference, dofs.vel[dof])
            }
            Joint::Unplaced { .. } => link,
        };
        dof += joint.dofs().len();
    }
    link
}

#[inline(always)]
fn ball_turn<S: Simd>(dofs: &Dofs<S>, dof: usize) -> Quat<S> {
    Quat { v: Vec3::from_slice(&dofs.sin[dof..]), w: dofs.cos[dof] }
}

/// A link's rotation and angular velocity, after a hinge about its own axis `K`.
#[inline(always)]
fn about<S: Simd, const K: usize>(
    mut rot: Quat<S>,
    Vec3(mut spin): Vec3<S>,
    dofs: &Dofs<S>,
    dof: usize,
) -> (Quat<S>, Vec3<S>) {
    let i = (K + 1) % 3;
    let j = (K + 2) % 3;
    let sin = dofs.sin[dof];
    let cos = dofs.cos[dof];
    let rate: Floats<S> = dofs.vel[dof];
    let Quat { v: Vec3(v), w } = rot;
    let twice = rate + rate;
    // The axis in the world is column `K` of the rotation's matrix.
    spin[i] = v[i].mul_add(v[K], w * v[j]).mul_add(twice, spin[i]);
    spin[j] = v[j].mul_sub(v[K], w * v[i]).mul_add(twice, spin[j]);
    spin[K] = v[i].mul_add(v[i], v[j] * v[j]).mul_add(-twice, spin[K] + rate);
    rot.v.0[i] = v[i].mul_add(cos, v[j] * sin);
    rot.v.0[j] = v[j].mul_sub(cos, v[i] * sin);
    rot.v.0[K] = v[K].mul_add(cos, w * sin);
    rot.w = w.mul_sub(cos, v[K] * sin);
    (rot, Vec3(spin))
}

//! Forward kinematics for a group of rows: from the root's link and the dofs to every body's link.

use fearless_simd::prelude::*;
use motiondeck_shared::skeleton::{Body, Joint, Skeleton};

use super::columns::Columns;
use super::lanes::{Floats, Link, Quat, Vec3, half_sin_cos, splat};

/// The sine and cosine of half a hinge's angle.
type HalfAngle<S> = (Floats<S>, Floats<S>);

pub struct Tree<'a, S: Simd> {
    bodies: &'a [Body],
    /// Each hinge's dof and reference angle.
    hinges: Vec<(usize, f32)>,
    /// By dof: which of its body's own axes a hinge turns about, through the origin.
    own_axes: Vec<Option<u8>>,
    /// By dof. They depend on no parent, so a loop of their own keeps them off the walk's long chain.
    half_angles: Vec<HalfAngle<S>>,
}

impl<'a, S: Simd> Tree<'a, S> {
    /// Of the bodies that `columns` has room for.
    #[inline(always)]
    pub fn new(simd: S, skeleton: &'a Skeleton, columns: &Columns<S>) -> Self {
        let bodies = &skeleton.bodies()[..columns.bodies()];
        let (mut hinges, mut own_axes) = (Vec::new(), vec![None; skeleton.dof_count()]);
        for (dof, joint) in skeleton.indexed_joints().filter(|_| bodies.len() > 1) {
            let Joint::Hinge { axis, anchor, reference, .. } = *joint else { continue };
            hinges.push((dof, reference));
            if anchor == glam::Vec3::ZERO {
                own_axes[dof] = (0..3).find(|&own| glam::Vec3::AXES[usize::from(own)] == axis);
            }
        }
        let zero = splat(simd, 0.0);
        let half_angles = vec![(zero, zero); columns.dof_pos.len()];
        Self { bodies, hinges, own_axes, half_angles }
    }

    #[inline(always)]
    pub fn walk(&mut self, simd: S, columns: &mut Columns<S>) {
        for &(dof, reference) in &self.hinges {
            self.half_angles[dof] = half_sin_cos::<S>(columns.dof_pos[dof] - reference);
        }
        let mut dof = 0;
        for (index, body) in self.bodies.iter().enumerate() {
            let Some(parent) = body.parent else { continue };
            let mut link = columns.link(parent).at(body.pos);
            if body.rot != glam::Quat::IDENTITY {
                link.rot = link.rot * Quat::splat(simd, body.rot);
            }
            for joint in &body.joints {
                link = self.moved(simd, link, joint, columns, dof);
                dof += joint.dofs().len();
            }
            columns.set_link(index, link);
        }
    }

    /// Moves a link by the joint whose values start at `dof`.
    #[inline(always)]
    fn moved(
        &self,
        simd: S,
        link: Link<S>,
        joint: &Joint,
        columns: &Columns<S>,
        dof: usize,
    ) -> Link<S> {
        let (pos, vel) = (&columns.dof_pos[dof..], &columns.dof_vel[dof..]);
        let (anchor, turn, spin) = match *joint {
            Joint::Hinge { axis, anchor, .. } => {
                let half @ (sin, cos) = self.half_angles[dof];
                match self.own_axes[dof] {
                    Some(0) => return about::<S, 0>(link, half, vel[0]),
                    Some(1) => return about::<S, 1>(link, half, vel[0]),
                    Some(_) => return about::<S, 2>(link, half, vel[0]),
                    None => {}
                }
                let axis = Vec3::splat(simd, axis);
                (anchor, Quat { v: axis.scaled(sin), w: cos }, (link.rot * axis).scaled(vel[0]))
            }
            Joint::Ball { anchor, .. } => {
                let turn = Quat::from_dofs(pos);
                (anchor, turn, (link.rot * turn) * Vec3::from_slice(vel))
            }
            Joint::Slide { axis, reference, .. } => {
                return link.slid(Vec3::splat(simd, axis), pos[0] - reference, vel[0]);
            }
            Joint::Unplaced { .. } => return link,
        };
        if anchor == glam::Vec3::ZERO {
            link.turned(turn, spin)
        } else {
            link.at(anchor).turned(turn, spin).at(-anchor)
        }
    }
}

/// Turns a link about its own axis `K`, as most hinges do. That leaves out over half the products.
#[inline(always)]
fn about<S: Simd, const K: usize>(
    mut link: Link<S>,
    (sin, cos): HalfAngle<S>,
    rate: Floats<S>,
) -> Link<S> {
    let (i, j) = ((K + 1) % 3, (K + 2) % 3);
    let (Quat { v: Vec3(v), w }, twice) = (link.rot, rate + rate);
    // The axis in the world is column `K` of the rotation's matrix.
    let spin = &mut link.ang_vel.0;
    spin[i] = v[i].mul_add(v[K], w * v[j]).mul_add(twice, spin[i]);
    spin[j] = v[j].mul_sub(v[K], w * v[i]).mul_add(twice, spin[j]);
    spin[K] = v[i].mul_add(v[i], v[j] * v[j]).mul_add(-twice, spin[K] + rate);
    let turned = &mut link.rot;
    turned.v.0[i] = v[i].mul_add(cos, v[j] * sin);
    turned.v.0[j] = v[j].mul_sub(cos, v[i] * sin);
    turned.v.0[K] = v[K].mul_add(cos, w * sin);
    turned.w = w.mul_sub(cos, v[K] * sin);
    link
}

//! Whether a motion can be played.

use glam::{Quat, Vec3};

use super::{Motion, Recorded, Track};
use crate::channel::{Blend, Channel, ChannelSpec, MAX_CHANNEL_WIDTH, MAX_CHANNELS};
use crate::error::Error;
use crate::field::field_named;
use crate::rotation::is_plausible;
use crate::skeleton::Skeleton;

/// The frame rates that a clip may have.
pub const FPS_RANGE: std::ops::RangeInclusive<f64> = 1e-3..=1e5;
/// The frame rates that a user may give. A number below 1 is far more likely a time step.
pub const GIVEN_FPS_RANGE: std::ops::RangeInclusive<f64> = 1.0..=*FPS_RANGE.end();
/// The largest magnitude of any value: far beyond real data, and small enough that no velocity overflows.
pub const MAX_VALUE: f32 = 1e6;

impl Motion {
    /// Checks that the arrays' lengths agree with the skeleton, and that every number is in range.
    pub fn check(&self, skeleton: &Skeleton) -> Result<(), Error> {
        self.check_lengths(skeleton)
            .and_then(|()| self.check_numbers(skeleton))
            .and_then(|()| self.check_channels())
            .map_err(Error::format)
    }

    fn check_lengths(&self, skeleton: &Skeleton) -> Result<(), String> {
        let frames = self.frames();
        let dofs = skeleton.dof_count();
        if frames == 0 {
            return Err("it has no frames".into());
        }
        if self.root_rot.len() != frames || self.dof_pos.len() != frames * dofs {
            return Err(format!(
                "its {frames} root positions come with {} rotations and {} joint values, for a \
                 robot of {dofs} dofs",
                self.root_rot.len(),
                self.dof_pos.len()
            ));
        }
        let Recorded { dof_vel, bodies } = &self.recorded;
        let lengths = |track: &Track| {
            [track.pos.len(), track.rot.len(), track.vel.len(), track.ang_vel.len()]
        };
        let whole = [0, frames * dofs].contains(&dof_vel.len())
            && [0, skeleton.bodies().len()].contains(&bodies.len())
            && bodies.iter().flat_map(lengths).all(|length| [0, frames].contains(&length));
        if !whole {
            return Err(format!("its bodies and velocities do not all have its {frames} frames"));
        }
        Ok(())
    }

    fn check_numbers(&self, skeleton: &Skeleton) -> Result<(), String> {
        if !FPS_RANGE.contains(&self.fps) {
            let fps = self.fps;
            let (low, high) = FPS_RANGE.into_inner();
            return Err(format!("its frame rate is {fps}; it must be from {low} to {high}"));
        }
        check_vectors(&"the root position", &self.root_pos)?;
        check_rotations(&"the root rotation", &self.root_rot)?;
        for (what, values) in [("joint", &self.dof_pos), ("the rate of", &self.recorded.dof_vel)] {
            if let Some(at) = first_invalid(values) {
                let frame = at / skeleton.dof_count();
                let dof = at % skeleton.dof_count();
                return Err(format!(
                    "{what} `{}` is {} in frame {frame}; repair or remove that frame",
                    skeleton.dof_names().nth(dof).unwrap_or_default(),
                    values[at]
                ));
            }
        }
        for (track, name) in self.recorded.bodies.iter().zip(skeleton.body_names()) {
            check_vectors(&format_args!("the position of `{name}`"), &track.pos)?;
            check_rotations(&format_args!("the rotation of `{name}`"), &track.rot)?;
            check_vectors(&format_args!("the velocity of `{name}`"), &track.vel)?;
            check_vectors(&format_args!("the angular velocity of `{name}`"), &track.ang_vel)?;
        }
        Ok(())
    }

    fn check_channels(&self) -> Result<(), String> {
        if self.channels.len() > MAX_CHANNELS {
            return Err(format!("it has over {MAX_CHANNELS} channels; remove some"));
        }
        for (index, Channel { spec, values }) in self.channels.iter().enumerate() {
            let ChannelSpec { name, blend, .. } = spec;
            let width = spec.width();
            let is_repeat = self.channels[..index].iter().any(|other| other.spec.name == *name);
            if is_repeat || field_named(name).is_some() {
                return Err(format!("the name of its channel `{name}` is taken; rename it"));
            }
            if !spec.is_valid() || values.len() != width * self.frames() {
                return Err(format!(
                    "its channel `{name}` must have 1 to {MAX_CHANNEL_WIDTH} values in each of \
                     the {} frames, in fours if they are rotations",
                    self.frames()
                ));
            }
            let bad_rotation = || {
                let rotations = values.chunks_exact(4).map(Quat::from_slice);
                rotations.map(is_plausible).position(|valid| !valid).map(|at| 4 * at)
            };
            let bad = if *blend == Blend::Slerp { bad_rotation() } else { first_invalid(values) };
            if let Some(at) = bad {
                return Err(format!(
                    "its channel `{name}` has a bad value in frame {}; repair or remove that frame",
                    at / width
                ));
            }
        }
        Ok(())
    }
}

fn first_invalid(values: &[f32]) -> Option<usize> {
    let is_valid = |value: &f32| value.abs() <= MAX_VALUE;
    // With no early exit, the usual case vectorises.
    let all_valid = values.iter().fold(true, |all, value| all & is_valid(value));
    if all_valid { None } else { values.iter().position(|value| !is_valid(value)) }
}

fn check_vectors(what: &dyn std::fmt::Display, vectors: &[Vec3]) -> Result<(), String> {
    let Some(at) = first_invalid(bytemuck::cast_slice(vectors)) else { return Ok(()) };
    let frame = at / 3;
    Err(format!("{what} in frame {frame} is {}; it must be finite and in metres", vectors[frame]))
}

fn check_rotations(what: &dyn std::fmt::Display, rotations: &[Quat]) -> Result<(), String> {
    let Some(frame) = rotations.iter().position(|&it| !is_plausible(it)) else { return Ok(()) };
    Err(format!(
        "{what} in frame {frame} is {}, which is not a unit quaternion; check that those values \
         are the rotation",
        rotations[frame]
    ))
}

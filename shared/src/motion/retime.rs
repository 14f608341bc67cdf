//! Taking part of a motion, and changing its frame rate.

use std::ops::Range;

use glam::{Quat, Vec3};

use super::{FPS_RANGE, Motion, Recorded, Track};
use crate::channel::{Blend, Channel};
use crate::error::{Error, Flag};
use crate::message;
use crate::rotation::{exp, log, slerp};
use crate::skeleton::Skeleton;

/// The most values that resampling may grow a motion to: 256 MiB, or ten hours of a G1 at 50 fps.
const MAX_VALUES: usize = 1 << 26;

impl Motion {
    /// A copy of `frames`, which must be in range. A cropped cycle no longer loops.
    pub fn cropped(&self, frames: Range<usize>) -> Self {
        let looping = self.looping && frames.len() == self.frames();
        let positions = Vec::from_iter(frames.map(|early| Position { early, weight: 0.0 }));
        Self { looping, ..self.at(&positions, &[]) }
    }

    /// This motion at another frame rate. Frame k is this motion at `k / fps` seconds, or its last
    /// frame if that is later, and the duration is kept to half a frame.
    pub fn resampled(&self, skeleton: &Skeleton, fps: f64) -> Result<Self, Error> {
        let frames = (self.duration() * fps).round_ties_even() + 1.0;
        let most_frames = self.frames().max(MAX_VALUES / self.values_per_frame());
        if !FPS_RANGE.contains(&fps) || frames > most_frames as f64 {
            return Err(Error::format(message!(
                "its {:.0} s would be {frames} frames at {fps} fps, which is too many; check its \
                 frame rate, or give {} a lower one",
                self.duration(),
                Flag::Resample
            )));
        }
        let frames = (0..frames as usize).map(|frame| frame as f64 * self.fps / fps);
        Ok(Self { fps, ..self.at_frames(skeleton, frames) })
    }

    /// This motion at these fractional frames, or at its last frame for those that are later.
    #[doc(hidden)]
    pub fn at_frames(&self, skeleton: &Skeleton, frames: impl Iterator<Item = f64>) -> Self {
        let frames = frames.map(|frame| frame.min((self.frames() - 1) as f64));
        let position = |at: f64| Position { early: at as usize, weight: at.fract() as f32 };
        self.at(&Vec::from_iter(frames.map(position)), &Vec::from_iter(skeleton.balls()))
    }

    /// Plays the same frames at another rate, which changes the recorded velocities with it.
    pub fn set_fps(&mut self, fps: f64) {
        let speed = (fps / std::mem::replace(&mut self.fps, fps)) as f32;
        self.recorded.dof_vel.iter_mut().for_each(|rate| *rate *= speed);
        for Track { vel, ang_vel, .. } in &mut self.recorded.bodies {
            vel.iter_mut().chain(ang_vel).for_each(|rate| *rate *= speed);
        }
    }

    fn values_per_frame(&self) -> usize {
        let of_track = |track: &Track| {
            3 * (track.pos.len() + track.vel.len() + track.ang_vel.len()) + 4 * track.rot.len()
        };
        let values = self.dof_pos.len()
            + self.recorded.dof_vel.len()
            + self.recorded.bodies.iter().map(of_track).sum::<usize>()
            + self.channels.iter().map(|channel| channel.values.len()).sum::<usize>();
        7 + values / self.frames()
    }

    /// A motion with one frame for each position. `balls` has the first dof of each ball.
    fn at(&self, positions: &[Position], balls: &[usize]) -> Self {
        let vectors = |values: &[Vec3]| blend_each(values, positions, Vec3::lerp);
        let rotations = |values: &[Quat]| blend_each(values, positions, slerp);
        let rows = |values: &[f32], blend: Blend, balls: &[usize]| {
            blend_rows(values, values.len() / self.frames(), positions, blend, balls)
        };
        let track = |track: &Track| Track {
            pos: vectors(&track.pos),
            rot: rotations(&track.rot),
            vel: vectors(&track.vel),
            ang_vel: vectors(&track.ang_vel),
        };
        let channel = |Channel { spec, values }: &Channel| Channel {
            spec: spec.clone(),
            values: rows(values, spec.blend, &[]),
        };
        Self {
            fps: self.fps,
            looping: self.looping,
            root_pos: vectors(&self.root_pos),
            root_rot: rotations(&self.root_rot),
            dof_pos: rows(&self.dof_pos, Blend::Linear, balls),
            recorded: Recorded {
                dof_vel: rows(&self.recorded.dof_vel, Blend::Linear, &[]),
                bodies: self.recorded.bodies.iter().map(track).collect(),
            },
            channels: self.channels.iter().map(channel).collect(),
        }
    }
}

/// `weight` of the way from frame `early` to the next, which need not exist if `weight` is zero.
#[derive(Clone, Copy)]
struct Position {
    early: usize,
    weight: f32,
}

/// Resamples a track of one value per frame. An empty track stays empty.
fn blend_each<T: Copy>(values: &[T], positions: &[Position], blend: fn(T, T, f32) -> T) -> Vec<T> {
    let at = |&Position { early, weight }: &Position| match weight {
        0.0 => values[early],
        _ => blend(values[early], values[early + 1], weight),
    };
    if values.is_empty() { Vec::new() } else { positions.iter().map(at).collect() }
}

/// Resamples an array of `width` values per frame.
fn blend_rows(
    values: &[f32],
    width: usize,
    positions: &[Position],
    blend: Blend,
    balls: &[usize],
) -> Vec<f32> {
    let row = |frame: usize| &values[frame * width..][..width];
    let mut rows = vec![0.0; positions.len() * width];
    for (out, &Position { early, weight }) in rows.chunks_exact_mut(width.max(1)).zip(positions) {
        if weight == 0.0 {
            out.copy_from_slice(row(early));
            continue;
        }
        let [early, late] = [early, early + 1].map(row);
        blend.between(early, late, weight, out);
        for &dof in balls {
            log(slerp(exp(&early[dof..]), exp(&late[dof..]), weight))
                .write_to_slice(&mut out[dof..]);
        }
    }
    rows
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::skeleton::{Body, Joint};

    fn one_ball() -> Skeleton {
        let body = |name: &str, parent, joints| Body {
            name: name.into(),
            parent,
            pos: Vec3::Z,
            rot: Quat::IDENTITY,
            com: None,
            joints,
        };
        let bodies = vec![body("root", None, vec![]), body("arm", Some(0), vec![Joint::ball("a")])];
        Skeleton::new("robot", bodies).unwrap()
    }

    /// One second in two frames. The ball passes through half a turn about Z.
    fn two_frames() -> Motion {
        let arm = Track {
            rot: vec![Quat::IDENTITY, Quat::from_rotation_x(2.0)],
            vel: vec![Vec3::X, 5.0 * Vec3::X],
            ..Track::default()
        };
        Motion {
            fps: 1.0,
            looping: true,
            root_pos: vec![Vec3::ZERO, 4.0 * Vec3::Y],
            root_rot: vec![Quat::IDENTITY; 2],
            dof_pos: vec![0.0, 0.0, 3.0, 0.0, 0.0, -3.0],
            recorded: Recorded { dof_vel: vec![1.0; 6], bodies: vec![Track::default(), arm] },
            channels: vec![
                Channel::contacts(&[], vec![0.0, 1.0]),
                Channel::new("action", &[], Blend::Hold, vec![7.0, 9.0]),
            ],
        }
    }

    #[test]
    fn everything_is_blended_by_its_own_rule() {
        let motion = two_frames().resampled(&one_ball(), 4.0).unwrap();
        assert_eq!(motion.check(&one_ball()), Ok(()));
        assert_eq!((motion.frames(), motion.root_pos[1], motion.looping), (5, Vec3::Y, true));
        assert!((motion.dofs(1)[2] - (3.0 + (std::f32::consts::TAU - 6.0) / 4.0)).abs() < 1e-5);
        let arm = &motion.recorded.bodies[1];
        assert!(arm.rot[1].abs_diff_eq(Quat::from_rotation_x(0.5), 1e-6));
        assert_eq!((arm.vel[1], arm.pos.len()), (2.0 * Vec3::X, 0));
        assert_eq!(motion.channels[0].values, [0.0, 1.0, 1.0, 1.0, 1.0]);
        assert_eq!(motion.channels[1].values, [7.0, 7.0, 7.0, 7.0, 9.0]);
    }

    #[test]
    fn a_runaway_size_is_refused() {
        let slow = Motion { fps: 1e-3, ..two_frames() };
        assert!(slow.resampled(&one_ball(), 1e5).unwrap_err().to_string().contains("too many"));
    }

    #[test]
    fn only_a_whole_cycle_loops() {
        assert_eq!(two_frames().cropped(0..2), two_frames());
        let end = two_frames().cropped(1..2);
        assert_eq!((end.looping, &end.dof_pos[..]), (false, &[0.0, 0.0, -3.0][..]));
        assert_eq!(end.recorded.bodies[1].vel, [5.0 * Vec3::X]);
    }

    #[test]
    fn playing_faster_speeds_up_recorded_velocities() {
        let mut motion = two_frames();
        motion.set_fps(3.0);
        assert_eq!(motion.recorded.dof_vel, [3.0; 6]);
        assert_eq!(motion.recorded.bodies[1].vel[0], 3.0 * Vec3::X);
    }
}

//! Rotations as vectors, and the differences and blends made from them.

use glam::{Quat, Vec3};

/// The shortest rotation vector, which is at most π long.
pub fn log(rotation: Quat) -> Vec3 {
    let w = rotation.w;
    let sine = rotation.xyz().length();
    if sine == 0.0 {
        return Vec3::ZERO;
    }
    rotation.xyz() * (2.0 * sine.atan2(w.abs()) / sine).copysign(w)
}

/// The rotation that a ball's three dofs stand for.
pub fn exp(dofs: &[f32]) -> Quat {
    Quat::from_scaled_axis(Vec3::from_slice(dofs))
}

/// The shortest rotation vector, in the outer frame, that takes `from` to `to`.
pub fn turn(from: Quat, to: Quat) -> Vec3 {
    log(to * from.conjugate())
}

/// The shortest rotation vector, in the turning body's own frame, that takes `from` to `to`.
pub fn own_turn(from: Quat, to: Quat) -> Vec3 {
    log(from.conjugate() * to)
}

/// Spherical interpolation the short way round. Unlike [`Quat::slerp`], exact for small turns too.
pub fn slerp(from: Quat, to: Quat, weight: f32) -> Quat {
    Quat::from_scaled_axis(weight * turn(from, to)) * from
}

/// Normalises rotations, and flips each into the hemisphere of the one before. Since q and -q are
/// one rotation, this only removes jumps in sign.
pub fn continuous(rotations: &[Quat]) -> impl Iterator<Item = Quat> {
    rotations.iter().scan(None, |previous: &mut Option<Quat>, &rotation| {
        let flips = previous.is_some_and(|previous| rotation.dot(previous) < 0.0);
        Some(*previous.insert(if flips { -rotation } else { rotation }.normalize()))
    })
}

/// Whether a file's four numbers are near enough to unit length to be a rotation.
pub fn is_plausible(rotation: Quat) -> bool {
    (0.8..=1.2).contains(&rotation.length())
}

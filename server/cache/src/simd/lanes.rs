//! Vectors, rotations and links in structure-of-arrays form: one for each SIMD lane.
//!
//! Everything here is inlined into the function that `dispatch!` compiles for each instruction set.

use std::ops::{Add, Mul, Sub};

use fearless_simd::prelude::*;

use super::transpose::{unzip_fours, zip_fours};

/// One float for each row of a group.
pub type Floats<S> = <S as Simd>::f32s;
pub type Ints<S> = <S as Simd>::i32s;
pub type Shorts<S> = <S as Simd>::u16s;
pub type ByteVector<S> = <S as Simd>::u8s;

/// The most lanes of any instruction set, which is AVX-512's.
pub const MAX_LANES: usize = 16;

// Minimax polynomials in x², each within 6e-8. `kernels/math.cuh` has the same coefficients.
/// sin(x)/x for |x| up to π/2.
const SINC: [f32; 5] = [1.0, -0.166_666_6, 0.008_333_079_5, -0.000_198_104_13, 2.607_252_6e-6];
/// cos(x) for |x| up to π/2.
const COS: [f32; 5] = [1.0, -0.499_999_28, 0.041_663_896, -0.001_385_516_4, 2.317_608e-5];
/// atan(x)/x for |x| up to 1.
const ATANC: [f32; 9] = [
    1.0,
    -0.333_331_67,
    0.199_941_1,
    -0.142_139_5,
    0.106_777_6,
    -0.075_777_35,
    0.043_516_215,
    -0.016_555_974,
    0.002_967_735,
];
/// π in two parts, the first short enough for an exact product.
const PI_PARTS: [f32; 2] = [3.140_625, 9.676_536e-4];

#[inline(always)]
pub fn splat<S: Simd>(simd: S, value: f32) -> Floats<S> {
    Floats::<S>::splat(simd, value)
}

/// A vector's worth of bytes.
#[inline(always)]
pub fn load<S: Simd>(simd: S, bytes: &[u8], at: usize) -> ByteVector<S> {
    ByteVector::<S>::from_slice(simd, &bytes[at..at + ByteVector::<S>::LEN])
}

/// Horner's rule, constant term first. Coefficients are scalars, or vectors with one for each lane.
#[inline(always)]
pub fn polynomial<S: Simd>(
    coefficients: &[impl SimdInto<Floats<S>, S> + Copy],
    x: Floats<S>,
) -> Floats<S> {
    let mut sum: Floats<S> = coefficients[coefficients.len() - 1].simd_into(x.token());
    for &coefficient in coefficients.iter().rev().skip(1) {
        sum = sum.mul_add(x, coefficient);
    }
    sum
}

/// The sine and cosine of half an angle.
#[inline(always)]
pub fn half_sin_cos<S: Simd>(angle: Floats<S>) -> (Floats<S>, Floats<S>) {
    let turns = (angle * (1.0 / std::f32::consts::TAU)).round_ties_even();
    let half = turns.mul_add(-PI_PARTS[1], turns.mul_add(-PI_PARTS[0], angle * 0.5));
    let squared = half * half;
    let sin = half * polynomial::<S>(&SINC, squared);
    let cos = polynomial::<S>(&COS, squared);
    // Each whole turn negates both.
    let sign = turns.to_int::<Ints<S>>() << 31;
    ((sin.bitcast::<Ints<S>>() ^ sign).bitcast(), (cos.bitcast::<Ints<S>>() ^ sign).bitcast())
}

#[derive(Clone, Copy)]
pub struct Vec3<S: Simd>(pub [Floats<S>; 3]);

impl<S: Simd> Vec3<S> {
    #[inline(always)]
    pub fn splat(simd: S, value: glam::Vec3) -> Self {
        Self([splat(simd, value.x), splat(simd, value.y), splat(simd, value.z)])
    }

    #[inline(always)]
    pub fn from_slice(columns: &[Floats<S>]) -> Self {
        Self([columns[0], columns[1], columns[2]])
    }

    #[inline(always)]
    pub fn store(self, columns: &mut [Floats<S>]) {
        columns[..3].copy_from_slice(&self.0);
    }

    #[inline(always)]
    pub fn scaled(self, scale: Floats<S>) -> Self {
        let [x, y, z] = self.0;
        Self([x * scale, y * scale, z * scale])
    }

    /// `self * scale + addend`
    #[inline(always)]
    pub fn mul_add(self, scale: Floats<S>, addend: Self) -> Self {
        let [x, y, z] = self.0;
        let [a, b, c] = addend.0;
        Self([x.mul_add(scale, a), y.mul_add(scale, b), z.mul_add(scale, c)])
    }

    #[inline(always)]
    pub fn dot(self, other: Self) -> Floats<S> {
        let [x, y, z] = self.0;
        let [a, b, c] = other.0;
        x.mul_add(a, y.mul_add(b, z * c))
    }

    #[inline(always)]
    pub fn cross(self, other: Self) -> Self {
        let [x, y, z] = self.0;
        let [a, b, c] = other.0;
        Self([y.mul_sub(c, z * b), z.mul_sub(a, x * c), x.mul_sub(b, y * a)])
    }

    /// `self × other + addend`
    #[inline(always)]
    pub fn cross_add(self, other: Self, addend: Self) -> Self {
        let [x, y, z] = self.0;
        let [a, b, c] = other.0;
        let [p, q, r] = addend.0;
        Self([
            y.mul_sub(c, z.mul_sub(b, p)),
            z.mul_sub(a, x.mul_sub(c, q)),
            x.mul_sub(b, y.mul_sub(a, r)),
        ])
    }
}

impl<S: Simd> Add for Vec3<S> {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        let [x, y, z] = self.0;
        let [a, b, c] = other.0;
        Self([x + a, y + b, z + c])
    }
}

impl<S: Simd> Sub for Vec3<S> {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        let [x, y, z] = self.0;
        let [a, b, c] = other.0;
        Self([x - a, y - b, z - c])
    }
}

#[derive(Clone, Copy)]
pub struct Quat<S: Simd> {
    pub v: Vec3<S>,
    pub w: Floats<S>,
}

impl<S: Simd> Quat<S> {
    #[inline(always)]
    pub fn splat(simd: S, value: glam::Quat) -> Self {
        Self { v: Vec3::splat(simd, value.xyz()), w: splat(simd, value.w) }
    }

    #[inline(always)]
    pub fn from_axis_angle(axis: Vec3<S>, angle: Floats<S>) -> Self {
        let (sin, cos) = half_sin_cos::<S>(angle);
        Self { v: axis.scaled(sin), w: cos }
    }

    /// The rotation of a rotation vector, which must be no longer than π.
    #[inline(always)]
    pub fn from_scaled_axis(turn: Vec3<S>) -> Self {
        let half_squared = turn.dot(turn) * 0.25;
        let v = turn.scaled(polynomial::<S>(&SINC, half_squared) * 0.5);
        Self { v, w: polynomial::<S>(&COS, half_squared) }
    }

    /// The rotation that a ball's three dofs stand for.
    #[inline(always)]
    pub fn from_dofs(columns: &[Floats<S>]) -> Self {
        Self::from_scaled_axis(Vec3::from_slice(columns))
    }

    /// Loads consecutive xyzw rotations, one into each lane, in an unspecified order.
    #[inline(always)]
    pub fn load_each(simd: S, bytes: &[u8]) -> Self {
        let mut vectors = [splat(simd, 0.0); 4];
        for (index, vector) in vectors.iter_mut().enumerate() {
            *vector = load(simd, bytes, index * ByteVector::<S>::LEN).bitcast();
        }
        Self::from_array(unzip_fours::<S>(vectors))
    }

    /// Undoes [`Self::load_each`].
    #[inline(always)]
    pub fn store_each(self, floats: &mut [f32]) {
        let vectors = zip_fours::<S>(self.to_array());
        for (vector, floats) in vectors.iter().zip(floats.chunks_exact_mut(Floats::<S>::LEN)) {
            vector.store_slice(floats);
        }
    }

    #[inline(always)]
    pub fn from_array([x, y, z, w]: [Floats<S>; 4]) -> Self {
        Self { v: Vec3([x, y, z]), w }
    }

    #[inline(always)]
    pub fn to_array(self) -> [Floats<S>; 4] {
        let [x, y, z] = self.v.0;
        [x, y, z, self.w]
    }

    #[inline(always)]
    pub fn normalize(self) -> Self {
        let scale = self.w.mul_add(self.w, self.v.dot(self.v)).sqrt().recip();
        Self { v: self.v.scaled(scale), w: self.w * scale }
    }

    /// Whichever of `self` and `-self` has a scalar part that is not negative.
    #[inline(always)]
    pub fn with_positive_scalar(self) -> Self {
        Self { v: self.v.scaled(splat(self.w.token(), 1.0).copysign(self.w)), w: self.w.abs() }
    }

    #[inline(always)]
    pub fn conjugate(self) -> Self {
        let [x, y, z] = self.v.0;
        Self { v: Vec3([-x, -y, -z]), w: self.w }
    }

    /// The shortest rotation vector.
    #[inline(always)]
    pub fn log(self) -> Vec3<S> {
        // v / (1 + w) is the axis times the tangent of a quarter of the angle. Unlike the usual
        // acos, it is well behaved at both no turn and a half turn.
        let tangent = self.v.scaled((self.w.abs() + 1.0).recip().copysign(self.w));
        tangent.scaled(polynomial::<S>(&ATANC, tangent.dot(tangent)) * 4.0)
    }

    /// The angle of a rotation of any length, up to π.
    #[inline(always)]
    pub fn angle(self) -> Floats<S> {
        // The tangent is of a quarter of the angle, as in `log`.
        let squared = self.v.dot(self.v);
        let tangent = squared.sqrt() / (self.w.mul_add(self.w, squared).sqrt() + self.w.abs());
        tangent * polynomial::<S>(&ATANC, tangent * tangent) * 4.0
    }

    /// The shortest rotation vector, in the outer frame, that takes `self` to `to`.
    #[inline(always)]
    pub fn turn_to(self, to: Self) -> Vec3<S> {
        (to * self.conjugate()).log()
    }

    /// The shortest rotation vector, in the turning body's own frame, that takes `self` to `to`.
    #[inline(always)]
    pub fn own_turn_to(self, to: Self) -> Vec3<S> {
        (self.conjugate() * to).log()
    }
}

impl<S: Simd> Mul for Quat<S> {
    type Output = Self;

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        let v = other.v.mul_add(self.w, self.v.cross_add(other.v, self.v.scaled(other.w)));
        Self { v, w: self.w.mul_sub(other.w, self.v.dot(other.v)) }
    }
}

impl<S: Simd> Mul<Vec3<S>> for Quat<S> {
    type Output = Vec3<S>;

    #[inline(always)]
    fn mul(self, vector: Vec3<S>) -> Vec3<S> {
        let twice = self.v.cross(vector.scaled(splat(self.w.token(), 2.0)));
        self.v.cross_add(twice, twice.mul_add(self.w, vector))
    }
}

/// A rigid body's pose and velocity, in the world frame.
#[derive(Clone, Copy)]
pub struct Link<S: Simd> {
    pub pos: Vec3<S>,
    pub rot: Quat<S>,
    pub vel: Vec3<S>,
    pub ang_vel: Vec3<S>,
}

impl<S: Simd> Link<S> {
    /// This link with its origin moved to `point`, which is given in the link's frame.
    #[inline(always)]
    pub fn at(self, point: glam::Vec3) -> Self {
        let arm = self.rot * Vec3::splat(self.rot.w.token(), point);
        Self { pos: self.pos + arm, vel: self.ang_vel.cross_add(arm, self.vel), ..self }
    }

    /// Turns the link about a point of its own. `spin` is in its frame after the turn.
    #[inline(always)]
    pub fn turned(self, anchor: glam::Vec3, turn: Quat<S>, spin: Vec3<S>) -> Self {
        let rot = self.rot * turn;
        let has_anchor = anchor != glam::Vec3::ZERO;
        let link = if has_anchor { self.at(anchor) } else { self };
        let link = Self { rot, ang_vel: link.ang_vel + rot * spin, ..link };
        if has_anchor { link.at(-anchor) } else { link }
    }

    /// Moves the link along an axis given in its own frame.
    #[inline(always)]
    pub fn slid(self, axis: Vec3<S>, distance: Floats<S>, rate: Floats<S>) -> Self {
        let axis = self.rot * axis;
        let vel = self.ang_vel.cross_add(axis.scaled(distance), axis.mul_add(rate, self.vel));
        Self { pos: axis.mul_add(distance, self.pos), vel, ..self }
    }
}

// Vectors and rotations. The polynomials are those of src/simd/lanes.rs.
#pragma once

#include "base.cuh"

struct Vec3 { float x, y, z; };
struct Quat { Vec3 v; float w; };

INLINE Vec3 operator+(Vec3 a, Vec3 b) { return {a.x + b.x, a.y + b.y, a.z + b.z}; }
INLINE Vec3 operator-(Vec3 a, Vec3 b) { return {a.x - b.x, a.y - b.y, a.z - b.z}; }
INLINE Vec3 operator*(float s, Vec3 a) { return {s * a.x, s * a.y, s * a.z}; }
INLINE float dot(Vec3 a, Vec3 b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
INLINE Vec3 cross(Vec3 a, Vec3 b) {
    return {a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x};
}

INLINE Quat conjugate(Quat q) { return {-1.0f * q.v, q.w}; }
INLINE Quat operator*(Quat a, Quat b) {
    return {a.w * b.v + b.w * a.v + cross(a.v, b.v), a.w * b.w - dot(a.v, b.v)};
}
INLINE Vec3 operator*(Quat q, Vec3 a) {
    Vec3 twice = 2.0f * cross(q.v, a);
    return a + q.w * twice + cross(q.v, twice);
}

// sin(x)/x and cos(x) for |x| up to pi/2, and atan(x)/x for |x| up to 1, each given x squared.
INLINE float sinc(float u) {
    return 1.0f + u * (-0.1666666f + u * (0.0083330795f + u * (-0.00019810413f + u * 2.6072526e-6f)));
}
INLINE float cosine(float u) {
    return 1.0f + u * (-0.49999928f + u * (0.041663896f + u * (-0.0013855164f + u * 2.317608e-5f)));
}
INLINE float atanc(float u) {
    float tail = -0.07577735f + u * (0.043516215f + u * (-0.016555974f + u * 0.002967735f));
    return 1.0f + u * (-0.33333167f + u * (0.1999411f + u * (-0.1421395f + u * (0.1067776f + u * tail))));
}

INLINE Quat from_axis_angle(Vec3 axis, float angle) {
    float turns = rintf(angle * 0.15915494f);
    // Pi in two parts, the first short enough for an exact product.
    float half = 0.5f * angle - turns * 3.140625f - turns * 9.676536e-4f;
    float sign = (static_cast<int>(turns) & 1) ? -1.0f : 1.0f;
    return {sign * half * sinc(half * half) * axis, sign * cosine(half * half)};
}

// The rotation of a rotation vector, which must be no longer than pi.
INLINE Quat from_scaled_axis(Vec3 turn) {
    Vec3 half = 0.5f * turn;
    return {sinc(dot(half, half)) * half, cosine(dot(half, half))};
}

// The shortest rotation vector.
INLINE Vec3 to_scaled_axis(Quat q) {
    Vec3 quarter_tangent = (copysignf(1.0f, q.w) / (1.0f + fabsf(q.w))) * q.v;
    return 4.0f * atanc(dot(quarter_tangent, quarter_tangent)) * quarter_tangent;
}

// The rotation vector that takes `from` to `to`: in the outer frame, and in the turning body's own.
INLINE Vec3 turn(Quat from, Quat to) { return to_scaled_axis(to * conjugate(from)); }
INLINE Vec3 own_turn(Quat from, Quat to) { return to_scaled_axis(conjugate(from) * to); }

template <class T> INLINE T lerp(T from, T to, float weight) { return from + weight * (to - from); }

// One component. Indexing by a variable would put the value in local memory.
INLINE float part(Vec3 a, u32 axis) { return axis == 0 ? a.x : axis == 1 ? a.y : a.z; }
INLINE float part(Quat q, u32 axis) { return axis == 3 ? q.w : part(q.v, axis); }

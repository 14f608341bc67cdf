// A simulator's array, read in place: `Strided` in src/cuda/input.rs.
#pragma once

#include "math.cuh"

// Strides are in bytes: from one row, item and float to the next.
struct Strided { u64 address; i64 strides[3]; u32 is_double, padding; };

INLINE float read_float(const Strided& array, u32 row, u32 item, u32 axis) {
    u64 address = array.address + row * array.strides[0] + item * array.strides[1] + axis * array.strides[2];
    return array.is_double ? static_cast<float>(load<double>(address)) : load<float>(address);
}

INLINE Vec3 read_vector(const Strided& array, u32 row, u32 item, u32 first = 0) {
    return {read_float(array, row, item, first), read_float(array, row, item, first + 1), read_float(array, row, item, first + 2)};
}

// Normalised, since a simulator's rotations drift from unit length.
INLINE Quat read_rotation(const Strided& array, u32 row, u32 item, u32 scalar_first) {
    Quat q = {read_vector(array, row, item, scalar_first), read_float(array, row, item, scalar_first ? 0 : 3)};
    float scale = 1.0f / sqrtf(dot(q.v, q.v) + q.w * q.w);
    return {scale * q.v, scale * q.w};
}

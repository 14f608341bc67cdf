// What a tracker's two kernels share. The enums are those of shared/src/tracking/mod.rs.
#pragma once

#include "strided.cuh"

namespace tracking {

namespace target {
enum {
    BODY_POS, BODY_ROT, BODY_VEL, BODY_ANG_VEL, DOF_POS, DOF_VEL,
    ANCHORED_POS, ANCHORED_ROT, ANCHOR_POS_B, ANCHOR_ROT6D_B, ROBOT_POS_B, ROBOT_ROT6D_B,
    FUTURE_DOF_POS, FUTURE_DOF_VEL, FUTURE_ANCHOR_POS_B, FUTURE_ANCHOR_ROT6D_B, COUNT
};
}
namespace error {
enum { BODY_POS, BODY_ROT, BODY_VEL, BODY_ANG_VEL, ANCHORED_POS, ANCHORED_ROT, HEIGHT, TILT, DOF_POS, DOF_VEL, COUNT };
}
namespace robot {
enum { BODY_POS, BODY_ROT, BODY_VEL, BODY_ANG_VEL, DOF_POS, DOF_VEL, COUNT };
}

// src/cuda/tracking.rs. `anchor` is among the tracked bodies, and `robot_rows` has each one's place
// in the robot's arrays.
struct Tracked { u32 envs, bodies, dofs, anchor; u8 robot_rows[256]; };

// Each writes item `index` of a contiguous array, unless the array is not wanted and so is null.
INLINE void put(u64 array, u64 index, float value) {
    if (array) store(array + 4 * index, value);
}
INLINE void put(u64 array, u64 index, Vec3 value) {
    put(array, 3 * index, value.x);
    put(array, 3 * index + 1, value.y);
    put(array, 3 * index + 2, value.z);
}

}  // namespace tracking

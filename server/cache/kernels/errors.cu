// A tracker's errors on the GPU. shared/src/tracking/reference.rs defines the result.
//
// There is a thread for each body, and then one for each environment's dofs.

#include "tracking.cuh"

namespace tracking {

// src/cuda/tracking.rs. An error that is not wanted is null, and then its inputs may be too.
struct Errors {
    Strided robot[robot::COUNT];
    Strided targets[target::ANCHORED_ROT + 1];
    u64 out[error::COUNT];
    Tracked tracked;
    u32 scalar_first, padding;
};

INLINE float length(Vec3 a) { return sqrtf(dot(a, a)); }

// The height of the turned Z axis.
INLINE float r22(Quat q) { return 1.0f - 2.0f * (q.v.x * q.v.x + q.v.y * q.v.y); }

INLINE void compare_body(const Errors& call, u32 env, u32 body) {
    u64 index = u64{env} * call.tracked.bodies + body;
    u32 row = call.tracked.robot_rows[body];
    auto offset = [&](u32 target, u32 input) {
        return read_vector(call.robot[input], env, row) - read_vector(call.targets[target], env, body);
    };
    auto ours = [&](u32 target) { return read_rotation(call.targets[target], env, body, call.scalar_first); };
    auto theirs = [&] { return read_rotation(call.robot[robot::BODY_ROT], env, row, call.scalar_first); };

    if (u64 out = call.out[error::BODY_POS]) put(out, index, length(offset(target::BODY_POS, robot::BODY_POS)));
    if (u64 out = call.out[error::BODY_ROT]) put(out, index, length(turn(ours(target::BODY_ROT), theirs())));
    if (u64 out = call.out[error::BODY_VEL]) put(out, index, length(offset(target::BODY_VEL, robot::BODY_VEL)));
    if (u64 out = call.out[error::BODY_ANG_VEL]) put(out, index, length(offset(target::BODY_ANG_VEL, robot::BODY_ANG_VEL)));
    if (u64 out = call.out[error::ANCHORED_POS]) put(out, index, length(offset(target::ANCHORED_POS, robot::BODY_POS)));
    if (u64 out = call.out[error::ANCHORED_ROT]) put(out, index, length(turn(ours(target::ANCHORED_ROT), theirs())));
    if (u64 out = call.out[error::HEIGHT]) put(out, index, fabsf(offset(target::BODY_POS, robot::BODY_POS).z));
    if (call.out[error::TILT] && body == call.tracked.anchor) {
        put(call.out[error::TILT], env, fabsf(r22(ours(target::BODY_ROT)) - r22(theirs())));
    }
}

INLINE void compare_dofs(const Errors& call, u32 env, u64 out, const Strided& target, const Strided& robot) {
    if (!out) return;
    float sum = 0.0f;
    for (u32 dof = 0; dof < call.tracked.dofs; ++dof) {
        float offset = read_float(robot, env, dof, 0) - read_float(target, env, dof, 0);
        sum += offset * offset;
    }
    put(out, env, sqrtf(sum));
}

INLINE void fill_errors(const Errors& call) {
    u32 thread = blockIdx.x * blockDim.x + threadIdx.x, body_threads = call.tracked.envs * call.tracked.bodies;
    if (thread < body_threads) return compare_body(call, thread / call.tracked.bodies, thread % call.tracked.bodies);
    u32 env = thread - body_threads;
    if (env >= call.tracked.envs) return;
    compare_dofs(call, env, call.out[error::DOF_POS], call.targets[target::DOF_POS], call.robot[robot::DOF_POS]);
    compare_dofs(call, env, call.out[error::DOF_VEL], call.targets[target::DOF_VEL], call.robot[robot::DOF_VEL]);
}

}  // namespace tracking

extern "C" __global__ void errors(const __grid_constant__ tracking::Errors call) {
    tracking::fill_errors(call);
}

// A tracker's targets on the GPU. shared/src/tracking/reference.rs defines the result.
//
// A thread computes one body, one future anchor or one dof, and needs nothing from any other thread.
// The threads of each kind are together, so those of dofs run no kinematics, and a warp's stores
// fill one stretch of each array.

#include "row.cuh"
#include "tracking.cuh"

namespace tracking {

enum Part { BODY, FUTURE_ANCHOR, DOF, FUTURE_DOF, PART_COUNT };
constexpr float NO_HEADING = 1e-30f;

// src/cuda/tracking.rs
struct Targets {
    Launch launch;
    Input env_ids;
    Strided body_pos, body_rot;
    u64 out[target::COUNT];
    double future[64];
    Tracked tracked;
    u32 threads_per_row[PART_COUNT];
    u32 rows, is_mask, is_twist, padding;
};

// A rotation's turn about the world's Z axis.
INLINE Quat heading(Quat q, bool is_twist) {
    float w = q.w, z = q.v.z;
    if (!is_twist) {
        float cos = w * w + q.v.x * q.v.x - q.v.y * q.v.y - z * z, sin = 2.0f * (w * z + q.v.x * q.v.y);
        // Of the two formulas for half an angle, take the one that does not cancel.
        float sum = sqrtf(cos * cos + sin * sin) + fabsf(cos);
        w = cos < 0.0f ? fabsf(sin) : sum;
        z = cos < 0.0f ? copysignf(sum, sin) : sin;
    }
    float squared = w * w + z * z, scale = 1.0f / sqrtf(squared);
    if (squared < NO_HEADING) return {{0.0f, 0.0f, 0.0f}, 1.0f};
    return {{0.0f, 0.0f, scale * z}, scale * w};
}

INLINE void put_rotation(const Launch& launch, u64 array, u64 index, Quat q) {
    u64 first = 4 * index + launch.scalar_first;
    put(array, first, q.v.x);
    put(array, first + 1, q.v.y);
    put(array, first + 2, q.v.z);
    put(array, 4 * index + (launch.scalar_first ? 0 : 3), q.w);
}

struct Frame { Vec3 pos; Quat rot; };

INLINE Frame robot_body(const Targets& call, u32 env, u32 body) {
    u32 row = call.tracked.robot_rows[body];
    return {read_vector(call.body_pos, env, row), read_rotation(call.body_rot, env, row, call.launch.scalar_first)};
}

// Writes a pose in the frame of the robot's anchor: to a field of positions, and as 6D to the next.
INLINE void put_seen_from(const Targets& call, u32 field, u64 index, Frame robot, Frame pose) {
    Quat q = conjugate(robot.rot) * pose.rot;
    float x = q.v.x, y = q.v.y, z = q.v.z, scale = 2.0f / (dot(q.v, q.v) + q.w * q.w);
    put(call.out[field], index, conjugate(robot.rot) * (pose.pos - robot.pos));
    put(call.out[field + 1], 2 * index, Vec3{1.0f - scale * (y * y + z * z), scale * (x * y - q.w * z), scale * (x * y + q.w * z)});
    put(call.out[field + 1], 2 * index + 1, Vec3{1.0f - scale * (x * x + z * z), scale * (x * z - q.w * y), scale * (y * z + q.w * x)});
}

INLINE void put_body(const Targets& call, u32 env, u32 body, Frame robot, Frame anchor, Link link) {
    u64 index = u64{env} * call.tracked.bodies + body;
    put(call.out[target::BODY_POS], index, link.pos);
    put_rotation(call.launch, call.out[target::BODY_ROT], index, link.rot);
    put(call.out[target::BODY_VEL], index, link.vel);
    put(call.out[target::BODY_ANG_VEL], index, link.ang_vel);

    Quat turn = heading(robot.rot * conjugate(anchor.rot), call.is_twist);
    Vec3 moved = robot.pos + turn * (link.pos - anchor.pos);
    put(call.out[target::ANCHORED_POS], index, Vec3{moved.x, moved.y, link.pos.z});
    put_rotation(call.launch, call.out[target::ANCHORED_ROT], index, turn * link.rot);

    put_seen_from(call, target::ROBOT_POS_B, index, robot, robot_body(call, env, body));
    if (body == call.tracked.anchor) put_seen_from(call, target::ANCHOR_POS_B, env, robot, anchor);
}

// The environment of one of the call's rows, or VACANT if there is nothing to do for it.
INLINE u32 env_of(const Targets& call, u32 row) {
    if (!call.env_ids.is_given) return row;
    double id = number(call.env_ids, row);
    if (call.is_mask) return id != 0.0 ? row : VACANT;
    if (id >= 0.0 && id < call.tracked.envs) return static_cast<u32>(id);
    rejected(call.launch, true);
    return VACANT;
}

INLINE void fill_targets(const Targets& call) {
    const Launch& launch = call.launch;
    u32 thread = blockIdx.x * blockDim.x + threadIdx.x, part = 0;
    while (part < PART_COUNT && thread >= call.rows * call.threads_per_row[part]) thread -= call.rows * call.threads_per_row[part++];
    if (part == PART_COUNT) return;
    u32 width = call.threads_per_row[part], env = env_of(call, thread / width), column = thread % width;
    if (env == VACANT) return;

    double later = part == FUTURE_ANCHOR ? call.future[column] : part == FUTURE_DOF ? call.future[column / call.tracked.dofs] : 0.0;
    Row row = find_row(launch, env, number(launch.times, env), later);
    Link link = rejected(launch, row.is_bad && column == 0);
    u64 index = u64{env} * width + column;
    if (part == DOF || part == FUTURE_DOF) {
        Dof dof = row.is_bad ? Dof{link.pos.x, link.pos.x} : sample_dof(launch, row.at, launch.dofs[column % call.tracked.dofs]);
        put(call.out[part == DOF ? target::DOF_POS : target::FUTURE_DOF_POS], index, dof.pos);
        put(call.out[part == DOF ? target::DOF_VEL : target::FUTURE_DOF_VEL], index, dof.vel);
        return;
    }

    // The thread places the anchor, and then its own body. A loop keeps one copy of that long code.
    Frame anchor = {link.pos, link.rot};
    u32 passes = row.is_bad ? 0 : part == BODY && column != call.tracked.anchor ? 2 : 1;
#pragma unroll 1
    for (u32 pass = 0; pass < passes; ++pass) {
        link = sample_link(launch, row, launch.bodies[pass == 0 ? call.tracked.anchor : column]);
        if (pass == 0) anchor = {link.pos, link.rot};
    }
    Frame robot = row.is_bad ? anchor : robot_body(call, env, call.tracked.anchor);
    if (part == BODY) put_body(call, env, column, robot, anchor, link);
    else put_seen_from(call, target::FUTURE_ANCHOR_POS_B, index, robot, anchor);
}

}  // namespace tracking

extern "C" __global__ void __launch_bounds__(THREADS_PER_BLOCK, 3) targets(const __grid_constant__ tracking::Targets call) {
    tracking::fill_targets(call);
}

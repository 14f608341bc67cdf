// Writing results. A field that the caller did not ask for has a null address.
//
// Stores are coalesced where neighbouring threads write neighbouring floats. Dofs and channels come
// that way. Vectors and rotations do not, so a block gathers its own in shared memory first.
#pragma once

#include "link.cuh"

struct StagedLinks {
    float pos[3 * THREADS_PER_BLOCK], rot[4 * THREADS_PER_BLOCK];
    float vel[3 * THREADS_PER_BLOCK], ang_vel[3 * THREADS_PER_BLOCK];
};
struct Staging { StagedLinks roots, bodies; float local_rot[4 * THREADS_PER_BLOCK]; };

// How many values of a field the threads before a block have, at `per_row` values a row.
INLINE u32 values_before(const Launch& launch, u32 block, u32 per_row) {
    u32 thread = block * blockDim.x;
    u32 row = thread / launch.threads_per_row, column = thread % launch.threads_per_row;
    if (row >= launch.rows) return launch.rows * per_row;
    return row * per_row + (column < per_row ? column : per_row);
}

// ---- Before the block's barrier ----

INLINE void stage(float* staged, u32 index, Vec3 value) {
    staged[3 * index] = value.x;
    staged[3 * index + 1] = value.y;
    staged[3 * index + 2] = value.z;
}

INLINE void stage(const Launch& launch, float* staged, u32 index, Quat value) {
    stage(staged + 4 * index + launch.scalar_first, 0, value.v);
    staged[4 * index + (launch.scalar_first ? 0 : 3)] = value.w;
}

INLINE void stage(const Launch& launch, StagedLinks& staged, u32 index, Link link) {
    stage(staged.pos, index, link.pos);
    stage(launch, staged.rot, index, link.rot);
    stage(staged.vel, index, link.vel);
    stage(staged.ang_vel, index, link.ang_vel);
}

INLINE void stage_root(const Launch& launch, Staging& staging, u32 row, Link root) {
    stage(launch, staging.roots, row - values_before(launch, blockIdx.x, 1), root);
}

INLINE void stage_body(const Launch& launch, Staging& staging, u32 row, u32 column, Link link, Quat local_rot) {
    u32 index = row * launch.body_count + column - values_before(launch, blockIdx.x, launch.body_count);
    stage(launch, staging.bodies, index, link);
    stage(launch, staging.local_rot, index, local_rot);
}

INLINE void write_dof(const Launch& launch, u64 row, u32 column, Dof dof) {
    u64 offset = 4 * (row * launch.dof_count + column);
    if (launch.out[DOF_POS]) store(launch.out[DOF_POS] + offset, dof.pos);
    if (launch.out[DOF_VEL]) store(launch.out[DOF_VEL] + offset, dof.vel);
}

// A row's threads stride through each channel. `values(channel)` gives a function of an index.
template <class Values> INLINE void write_channels(const Launch& launch, u64 row, u32 column, Values values) {
    for (u32 channel = 0; channel < launch.channel_count; ++channel) {
        const WantedChannel& wanted = launch.channels[channel];
        auto value = values(wanted);
        for (u32 index = column; index < wanted.width; index += launch.threads_per_row) {
            store(wanted.out + 4 * (row * wanted.width + index), value(index));
        }
    }
}

// ---- After the barrier ----

INLINE void write_field(const Launch& launch, Field field, const float* staged, u32 floats, u32 per_row) {
    if (!launch.out[field]) return;
    u32 first = values_before(launch, blockIdx.x, per_row), end = values_before(launch, blockIdx.x + 1, per_row);
    u64 out = launch.out[field] + u64{4} * floats * first;
    for (u32 at = threadIdx.x; at < floats * (end - first); at += blockDim.x) store(out + 4 * at, staged[at]);
}

INLINE void write_staged(const Launch& launch, const Staging& staging) {
    write_field(launch, ROOT_POS, staging.roots.pos, 3, 1);
    write_field(launch, ROOT_ROT, staging.roots.rot, 4, 1);
    write_field(launch, ROOT_VEL, staging.roots.vel, 3, 1);
    write_field(launch, ROOT_ANG_VEL, staging.roots.ang_vel, 3, 1);
    write_field(launch, BODY_POS, staging.bodies.pos, 3, launch.body_count);
    write_field(launch, BODY_ROT, staging.bodies.rot, 4, launch.body_count);
    write_field(launch, BODY_VEL, staging.bodies.vel, 3, launch.body_count);
    write_field(launch, BODY_ANG_VEL, staging.bodies.ang_vel, 3, launch.body_count);
    write_field(launch, LOCAL_ROT, staging.local_rot, 4, launch.body_count);
}

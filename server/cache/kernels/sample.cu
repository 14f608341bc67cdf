// `sample` on the GPU. shared/src/reference.rs defines the result.
//
// Thread n of a row computes body n and dof n, and needs nothing from any other thread.
// After a change to any of these files, run scripts/ptx.py.

#include "channels.cuh"
#include "layout.cuh"
#include "write.cuh"

// Moves the link's linear velocity to its centre of mass, if the caller asked for that.
INLINE Link as_reported(const Launch& launch, Link link, u32 body) {
    if (launch.at_com) {
        link.vel = at_point(link, read_table<BodyParts>(launch, launch.bodies_at + body * BODY_BYTES + 32).com).vel;
    }
    return link;
}

// A row with bad inputs becomes NaN, and leaves a mark that the host turns into an error.
INLINE void reject(const Launch& launch, Staging& staging, u32 row, u32 column) {
    float nan = sqrtf(-1.0f);
    Vec3 vector = {nan, nan, nan};
    Link link = {vector, {vector, nan}, vector, vector};
    if (column == 0) {
        store(launch.fault, launch.fault_tag);
        stage_root(launch, staging, row, link);
    }
    if (column < launch.dof_count) write_dof(launch, row, column, {nan, nan});
    if (column < launch.body_count) stage_body(launch, staging, row, column, link, link.rot);
    write_channels(launch, row, column, [=](const WantedChannel&) { return [=](u32) { return nan; }; });
}

INLINE void compute(const Launch& launch, Staging& staging) {
    u32 thread = blockIdx.x * blockDim.x + threadIdx.x;
    u32 row = thread / launch.threads_per_row, column = thread % launch.threads_per_row;
    if (row >= launch.rows) return;

    u32 query = row / launch.steps;
    double time = number(launch.times, query, row % launch.steps);
    float yaw = narrowed(launch.yaw, query);
    Vec3 offset = {narrowed(launch.offset, query, 0), narrowed(launch.offset, query, 1), narrowed(launch.offset, query, 2)};
    Slot slot = find(launch, clip_of(launch, query));

    // Zero times a number is zero only if that number is finite.
    bool finite = 0.0 * time == 0.0 && dot({0.0f, 0.0f, 0.0f}, offset) == 0.0f && fabsf(yaw) <= MAX_YAW;
    if (!finite || slot.clip == VACANT || slot.skeleton != launch.skeleton) return reject(launch, staging, row, column);

    ClipShape shape = read<ClipShape>(launch.arena, slot.span, 0);
    Cursor at = locate(launch, slot.span, shape, frame_layout(launch, shape), time);
    for (u32 channel = 0; channel < launch.channel_count; ++channel) {
        if (!find_channel(at, launch.channels[channel]).width) return reject(launch, staging, row, column);
    }
    write_channels(launch, row, column, [&](const WantedChannel& wanted) {
        return [&, entry = find_channel(at, wanted)](u32 index) { return blend_channel(launch, at, entry, index); };
    });

    if (column < launch.dof_count) write_dof(launch, row, column, sample_dof(launch, at, launch.dofs[column]));
    Placement where = {from_axis_angle({0.0f, 0.0f, 1.0f}, yaw), offset};
    Link root = {};
    if (needs_root(at.layout) || column == 0) root = place(at, where, sample_root(launch, at));
    if (column == 0) stage_root(launch, staging, row, as_reported(launch, root, 0));
    if (column < launch.body_count) {
        u32 body = launch.bodies[column];
        Pose pose = sample_body(launch, at, where, root, body);
        stage_body(launch, staging, row, column, as_reported(launch, pose.link, body), conjugate(pose.parent_rot) * pose.link.rot);
    }
}

// The stand-in has no barrier, so it runs each half for a whole block in turn.
#ifndef MOTIONDECK_STANDIN
// Left to itself, ptxas spills registers to fit more blocks than these four on a multiprocessor.
extern "C" __global__ void __launch_bounds__(THREADS_PER_BLOCK, 4) sample(const __grid_constant__ Launch launch) {
    __shared__ Staging staging;
    compute(launch, staging);
    __syncthreads();
    write_staged(launch, staging);
}
#endif

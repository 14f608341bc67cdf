// `sample` on the GPU. shared/src/reference.rs defines the result.
//
// Thread n of a row computes body n and dof n, and needs nothing from any other thread.
// After a change to any of these files, run scripts/ptx.py.

#include "channels.cuh"
#include "row.cuh"
#include "write.cuh"

// A row with bad inputs becomes NaN.
INLINE void reject(const Launch& launch, Staging& staging, u32 row, u32 column) {
    Link link = rejected(launch, column == 0);
    float nan = link.pos.x;
    if (column == 0) stage_root(launch, staging, row, link);
    if (column < launch.dof_count) write_dof(launch, row, column, {nan, nan});
    if (column < launch.body_count) stage_body(launch, staging, row, column, link, link.rot);
    write_channels(launch, row, column, [=](const WantedChannel&) { return [=](u32) { return nan; }; });
}

INLINE void compute(const Launch& launch, Staging& staging) {
    u32 thread = blockIdx.x * blockDim.x + threadIdx.x;
    u32 row = thread / launch.threads_per_row, column = thread % launch.threads_per_row;
    if (row >= launch.rows) return;

    u32 query = row / launch.steps;
    Row found = find_row(launch, query, number(launch.times, query, row % launch.steps), number(launch.later, query));
    if (found.is_bad) return reject(launch, staging, row, column);

    const Cursor& at = found.at;
    for (u32 channel = 0; channel < launch.channel_count; ++channel) {
        if (!find_channel(at, launch.channels[channel]).width) return reject(launch, staging, row, column);
    }
    write_channels(launch, row, column, [&](const WantedChannel& wanted) {
        return [&, entry = find_channel(at, wanted)](u32 index) { return blend_channel(launch, at, entry, index); };
    });

    if (column < launch.dof_count) write_dof(launch, row, column, sample_dof(launch, at, launch.dofs[column]));
    Link root = {};
    if (needs_root(at.layout) || column == 0) root = place(at, found.where, sample_root(launch, at));
    if (column == 0) stage_root(launch, staging, row, as_reported(launch, root, 0));
    if (column < launch.body_count) {
        u32 body = launch.bodies[column];
        Pose pose = sample_body(launch, at, found.where, root, body);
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

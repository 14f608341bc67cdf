// Writes values to scattered addresses. Both travel in the launch's parameters, which the driver
// copies at once, so the host keeps no buffer and waits for nothing.

#include "base.cuh"

// src/cuda/kernel.rs
struct ScatterWrite { u64 address, value; };
struct Scatter {
    u32 count, item_bytes;
    ScatterWrite writes[250];
};

extern "C" __global__ void scatter(const __grid_constant__ Scatter batch) {
    if (threadIdx.x >= batch.count) return;
    ScatterWrite write = batch.writes[threadIdx.x];
    if (batch.item_bytes == 8) store(write.address, write.value);
    else store(write.address, static_cast<u32>(write.value));
}

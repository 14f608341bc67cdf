// The kernels that the stand-in can launch, and the loop that runs their threads.
#include <iterator>

#include "prelude.h"

#include "errors.cu"
#include "evaluate.cu"
#include "probe.cu"
#include "sample.cu"
#include "scatter.cu"
#include "targets.cu"

namespace standin {

// Mirrors `Kernel` in src/kernel.rs.
struct Kernel {
  const char* name;
  uint64_t argument_size;
  void (*run)(Run*, const void* argument);
};

// Threads run last to first, so that a kernel which counts on their order goes wrong.
template <class Work>
void for_each_thread(Work work) {
  for (threadIdx.x = blockDim.x; threadIdx.x-- > 0;) {
    if (threadIdx.x % kWarp == kWarp - 1 || threadIdx.x == blockDim.x - 1) start_warp();
    stores = 0;
    work();
  }
}

// A block of a kernel that has no barrier.
template <class Argument, auto kernel>
void each_thread(const Argument& argument) {
  for_each_thread([&] { kernel(argument); });
}

// The two halves of `sample`, either side of its barrier. Shared memory starts as rubbish.
void sample_block(const Launch& launch) {
  Staging staging;
  std::memset(&staging, 0x7e, sizeof staging);
  for_each_thread([&] { compute(launch, staging); });
  for_each_thread([&] { write_staged(launch, staging); });
}

template <class Argument, void run_block(const Argument&)>
void run_grid(Run* this_run, const void* bytes) {
  Argument argument;
  std::memcpy(static_cast<void*>(&argument), bytes, sizeof argument);
  run = this_run;
  std::fill_n(recent, kRecent, nullptr);
  gridDim = {run->blocks, 1, 1};
  blockDim = {run->block_size, 1, 1};
  try {
    for (blockIdx.x = gridDim.x; blockIdx.x-- > 0;) run_block(argument);
  } catch (Fault) {
    // The finding says what happened.
  }
}

using evaluation::Evaluate, tracking::Errors, tracking::Targets;

static const Kernel kKernels[] = {
    {"copy_floats", sizeof(Probe), run_grid<Probe, each_thread<Probe, copy_floats>>},
    {"sample", sizeof(Launch), run_grid<Launch, sample_block>},
    {"scatter", sizeof(Scatter), run_grid<Scatter, each_thread<Scatter, scatter>>},
    {"targets", sizeof(Targets), run_grid<Targets, each_thread<Targets, tracking::fill_targets>>},
    {"errors", sizeof(Errors), run_grid<Errors, each_thread<Errors, tracking::fill_errors>>},
    {"evaluate", sizeof(Evaluate), run_grid<Evaluate, each_thread<Evaluate, evaluate>>},
};

extern "C" const Kernel* standin_kernel(uint64_t index) {
  return index < std::size(kKernels) ? &kKernels[index] : nullptr;
}

}  // namespace standin

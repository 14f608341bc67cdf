// The kernels that the stand-in can launch, and the loop that runs their threads.
#include <iterator>

#include "prelude.h"

#include "probe.cu"
#include "sample.cu"

namespace standin {

// Mirrors `Kernel` in src/kernel.rs.
struct Kernel {
  const char* name;
  uint64_t argument_size;
  void (*run)(Run*, const void* argument);
};

// Threads run last to first, so that a kernel which counts on their order goes wrong.
template <class Argument, void entry(Argument)>
void run_grid(Run* this_run, const void* bytes) {
  Argument argument;
  std::memcpy(static_cast<void*>(&argument), bytes, sizeof argument);
  run = this_run;
  std::fill_n(recent, kRecent, nullptr);
  gridDim = {run->blocks, 1, 1};
  blockDim = {run->block_size, 1, 1};
  try {
    for (blockIdx.x = gridDim.x; blockIdx.x-- > 0;) {
      for (threadIdx.x = blockDim.x; threadIdx.x-- > 0;) entry(argument);
    }
  } catch (Fault) {
    // The finding says what happened.
  }
}

static const Kernel kKernels[] = {
    {"copy_floats", sizeof(Probe), run_grid<Probe, copy_floats>},
    {"sample", sizeof(Launch), run_grid<Launch, sample>},
};

extern "C" const Kernel* standin_kernel(uint64_t index) {
  return index < std::size(kKernels) ? &kKernels[index] : nullptr;
}

}  // namespace standin

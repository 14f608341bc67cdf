// The smallest useful kernel, with which the stand-in's own tests make each kind of bad access.

struct Probe {
  unsigned long long to;
  unsigned long long from;
};

extern "C" __global__ void copy_floats(const __grid_constant__ Probe probe) {
  unsigned long long offset = 4ull * (blockIdx.x * blockDim.x + threadIdx.x);
  store<float>(probe.to + offset, load<float>(probe.from + offset));
}

// What CUDA source needs to compile as C++, with every memory access checked.
// The structs and the enum here mirror those in src/kernel.rs.
#pragma once

#include <math.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#define MOTIONDECK_STANDIN
#define __global__
#define __device__
#define __forceinline__ inline __attribute__((always_inline))
#define __grid_constant__
#define __launch_bounds__(...)
#define __align__(bytes) alignas(bytes)

namespace standin {

// A range of device addresses that the launch may use.
struct Window {
  uint64_t start;
  uint64_t size;
  unsigned char* bytes;
  uint32_t* stamps;  // For each word, when the work that wrote it was issued. Null in host memory.
  bool writable;
};

enum class Problem : uint32_t { None, Unmapped, ReadOnly, Misaligned, NeverWritten, Race };

struct Finding {
  Problem problem;
  uint32_t size;
  uint64_t address;
};

struct Run {
  const Window* windows;  // By ascending address.
  uint64_t window_count;
  uint32_t blocks;
  uint32_t block_size;
  uint32_t issued;
  bool corrupt;
  Finding finding;
  uint64_t stored_bytes;
  uint64_t stored_sectors;
};

// Thrown where a GPU would stop the kernel.
struct Fault {};

// The driver's lock lets one kernel run at a time.
static Run* run;
constexpr uint64_t kRecent = 256;
static const Window* recent[kRecent];

[[noreturn, gnu::cold]] inline void fault(Problem problem, uint64_t address, uint32_t size) {
  run->finding = {problem, size, address};
  throw Fault{};
}

// A GPU would carry on, so the kernel does too.
[[gnu::cold]] inline void notice(Problem problem, uint64_t address, uint32_t size) {
  if (run->finding.problem == Problem::None) run->finding = {problem, size, address};
}

inline bool holds(const Window& window, uint64_t address, uint32_t size) {
  uint64_t offset = address - window.start;
  return offset < window.size && size <= window.size - offset;
}

[[gnu::noinline]] inline const Window* search(uint64_t address, uint32_t size) {
  const Window* next =
      std::upper_bound(run->windows, run->windows + run->window_count, address,
                       [](uint64_t address, const Window& window) { return address < window.start; });
  if (next == run->windows || !holds(next[-1], address, size)) fault(Problem::Unmapped, address, size);
  return next - 1;
}

template <class T>
__forceinline__ const Window& window_for(uint64_t address) {
  if (address % alignof(T) != 0) fault(Problem::Misaligned, address, sizeof(T));
  const Window*& window = recent[(address >> 12) % kRecent];
  if (!window || !holds(*window, address, sizeof(T))) window = search(address, sizeof(T));
  return *window;
}

template <class T>
constexpr uint64_t kWords = (sizeof(T) + 3) / 4;

// Adds a centimetre to everything but integers, which hold flags and indices.
template <class T>
void corrupt(T& value) {
  if constexpr (!std::is_integral_v<T> && sizeof(T) % sizeof(float) == 0) {
    float parts[kWords<T>];
    std::memcpy(parts, &value, sizeof value);
    for (float& part : parts) part += 0.01f;
    std::memcpy(static_cast<void*>(&value), parts, sizeof value);
  }
}

// A GPU makes one request of the nth stores of a warp's threads, and moves each 32-byte sector that
// it touches. A sector counts again here unless the last thread touched it, so never too seldom.
constexpr uint32_t kWarp = 32, kSector = 32, kRequests = 64;
static uint64_t last_sectors[kRequests];
static uint32_t stores;  // Of the running thread.

inline void start_warp() { std::fill_n(last_sectors, kRequests, 0); }

inline void count_store(uint64_t address, uint32_t size) {
  uint64_t sector = address / kSector;
  run->stored_bytes += size;
  run->stored_sectors += stores >= kRequests || std::exchange(last_sectors[stores], sector) != sector;
  ++stores;
}

struct Index {
  unsigned x, y, z;
};

}  // namespace standin

static standin::Index gridDim, blockDim, blockIdx, threadIdx;

template <class T>
__forceinline__ T load(unsigned long long address) {
  using namespace standin;
  const Window& window = window_for<T>(address);
  uint64_t offset = address - window.start;
  for (uint64_t word = 0; window.stamps && word < kWords<T>; ++word) {
    uint32_t stamp = window.stamps[offset / 4 + word];
    if (stamp == 0) notice(Problem::NeverWritten, address, sizeof(T));
    if (stamp > run->issued) notice(Problem::Race, address, sizeof(T));
  }
  T value;
  std::memcpy(static_cast<void*>(&value), window.bytes + offset, sizeof value);
  return value;
}

template <class T>
__forceinline__ void store(unsigned long long address, T value) {
  using namespace standin;
  const Window& window = window_for<T>(address);
  if (!window.writable) fault(Problem::ReadOnly, address, sizeof(T));
  uint64_t offset = address - window.start;
  for (uint64_t word = 0; window.stamps && word < kWords<T>; ++word) {
    uint32_t& stamp = window.stamps[offset / 4 + word];
    if (stamp > run->issued) notice(Problem::Race, address, sizeof(T));
    stamp = run->issued;
  }
  count_store(address, sizeof(T));
  if (run->corrupt) corrupt(value);
  std::memcpy(window.bytes + offset, &value, sizeof value);
}

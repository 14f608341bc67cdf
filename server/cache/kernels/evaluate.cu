// Adds one step of every row to the totals of its clip. shared/src/evaluation/episode.rs defines
// the result. One thread takes one row, and adds atomically, since rows may share a clip.
// After a change to any of these files, run scripts/ptx.py.

#include "measure.cuh"

namespace evaluation {

// shared/src/evaluation/protocol.rs
enum Reduction : u32 { MEAN, MEAN_OF_EVERY_STEP, MEAN_UNTIL_FAILURE, LARGEST };
struct Rule { Term term; float limit; };
struct Metric { Term term; Reduction reduction; };

// shared/src/evaluation/episode.rs
constexpr double SLACK = 0.05;
enum Fault : u32 { NOT_NEXT_STEP = 1, LATE_START, NO_REFERENCE };
enum Status : u32 { UNFINISHED, SUCCEEDED, FAILED };
struct Episode { double time; u32 key, step, history, failed; };
// The offsets of the fields of `Counts` and `Sum`.
constexpr u32 EPISODES = 0, EXPLODED = 12, SURVIVED = 16, FIRST_FAILURE = 20, COUNTS_BYTES = 24;
constexpr u32 TOTAL = 0, STEPS = 8, SUM_BYTES = 16;

// src/cuda/evaluate.rs
struct Evaluate {
    Input clips, times, active;
    Poses poses;
    u64 rules, metrics, last_steps, counts, sums, episodes, errors, fault;
    double dt;
    u32 clip_count, protocol_count, rule_count, metric_count;
};

#ifndef MOTIONDECK_STANDIN
template <class T> INLINE void atomic_add(u64 address, T value) { atomicAdd(reinterpret_cast<T*>(address), value); }
template <class T> INLINE void atomic_max(u64 address, T value) { atomicMax(reinterpret_cast<T*>(address), value); }
INLINE u64 bits(double value) { return __double_as_longlong(value); }
#else
template <class T> INLINE void atomic_add(u64 address, T value) { store<T>(address, load<T>(address) + value); }
template <class T> INLINE void atomic_max(u64 address, T value) { store<T>(address, std::max(load<T>(address), value)); }
INLINE u64 bits(double value) { return __builtin_bit_cast(u64, value); }
#endif

INLINE Status status_of(Episode episode, u32 protocol, u32 last_step) {
    if (episode.failed >> protocol & 1) return FAILED;
    return episode.step + 1 >= last_step ? SUCCEEDED : UNFINISHED;
}

// Counts the episode under its status now, in place of the one at its step before.
INLINE void count(u64 counts, bool continues, Status was, Status status, u32 step, bool exploded) {
    if (status != FAILED && step > 0) atomic_add(counts + SURVIVED, 1u);
    if (continues && was == status) return;
    if (continues) atomic_add(counts + EPISODES + 4 * was, ~0u);
    atomic_add(counts + EPISODES + 4 * status, 1u);
    if (status != FAILED) return;
    if (exploded) atomic_add(counts + EXPLODED, 1u);
    atomic_max(counts + FIRST_FAILURE, ~step);
}

INLINE void add(u64 sum, Reduction reduction, float value) {
    if (value != value) {
        if (reduction == MEAN_OF_EVERY_STEP) atomic_add(sum + STEPS, 1.0);
    } else if (reduction == LARGEST) {
        // Floats that are not negative are in the order of their bits.
        atomic_max(sum + TOTAL, bits(value));
        atomic_max(sum + STEPS, bits(1.0));
    } else {
        atomic_add(sum + TOTAL, static_cast<double>(value));
        atomic_add(sum + STEPS, 1.0);
    }
}

INLINE void record(const Evaluate& call, u32 row, Episode before, Episode now, bool continues, u32 last_step) {
    u64 clip = now.key - 1, slot_bytes = call.poses.body_count * sizeof(Vec3);
    u64 oldest = call.errors + (2ull * row + now.step % 2) * slot_bytes;
    u64 latest = call.errors + (2ull * row + 1 - now.step % 2) * slot_bytes;
    Step step = {call.poses, row, now.step, now.history, latest, oldest};

    bool exploded = has_exploded(step);
    if (exploded) now.failed = ~0u;
    for (u32 index = 0; index < call.rule_count && !exploded; ++index) {
        Rule rule = load<Rule>(call.rules + index * sizeof(Rule));
        if (now.step >= rule.term.first_step && measure(step, rule.term) > rule.limit) now.failed |= 1u << rule.term.protocol;
    }
#pragma unroll 1
    for (u32 protocol = 0; protocol < call.protocol_count; ++protocol) {
        u64 counts = call.counts + (clip * call.protocol_count + protocol) * COUNTS_BYTES;
        count(counts, continues, status_of(before, protocol, last_step), status_of(now, protocol, last_step), now.step, exploded);
    }
    for (u32 index = 0; index < call.metric_count && !exploded; ++index) {
        Metric metric = load<Metric>(call.metrics + index * sizeof(Metric));
        bool has_ended = metric.reduction == MEAN_UNTIL_FAILURE && (now.failed >> metric.term.protocol & 1);
        if (now.step < metric.term.first_step || has_ended) continue;
        add(call.sums + (clip * call.metric_count + index) * SUM_BYTES, metric.reduction, measure(step, metric.term));
    }

#pragma unroll 1
    for (u32 body = 0; body < call.poses.body_count; ++body) store(oldest + body * sizeof(Vec3), error(step, body));
    now.history = exploded ? 0 : now.history > 0 ? 2 : 1;
    store(call.episodes + row * sizeof(Episode), now);
}

INLINE void evaluate_row(const Evaluate& call) {
    u32 row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= call.poses.rows || (call.active.is_given && number(call.active, row) == 0.0)) return;

    // `sample` has left NaN for a clip that is not pinned, and for a time that is not finite.
    double id = number(call.clips, row), time = number(call.times, row);
    float first = read_float(call.poses.reference.body_pos, row, 0, 0);
    if (first != first || !(id >= 0.0 && id < call.clip_count)) return store<u32>(call.fault, NO_REFERENCE);
    u32 clip = static_cast<u32>(id);

    Episode before = load<Episode>(call.episodes + row * sizeof(Episode));
    bool continues = before.key == clip + 1 && time > before.time - 0.5 * call.dt;
    Episode from = continues ? before : Episode{0.0, clip + 1, 0, 0, 0};
    double exact = (time - from.time) / call.dt, steps = round(exact);
    u32 last_step = load<u32>(call.last_steps + 4ull * clip);
    if (from.step + steps > last_step || (continues && steps == 0.0)) return;
    if (fabs(exact - steps) > SLACK || steps < 0.0 || (continues && steps > 1.0)) return store<u32>(call.fault, NOT_NEXT_STEP);
    if (steps > 1.0) return store<u32>(call.fault, LATE_START);
    Episode now = {time, from.key, from.step + static_cast<u32>(steps), from.history, from.failed};
    record(call, row, before, now, continues, last_step);
}

}  // namespace evaluation

// Left to itself, ptxas spills registers to fit more blocks on a multiprocessor.
extern "C" __global__ void __launch_bounds__(THREADS_PER_BLOCK, 2) evaluate(const __grid_constant__ evaluation::Evaluate call) {
    evaluation::evaluate_row(call);
}

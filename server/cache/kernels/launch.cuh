// The kernel's arguments, and reading the arena. Each type mirrors one in the Rust file named above it.
#pragma once

#include "math.cuh"

// shared/src/field.rs
enum Field {
    ROOT_POS, ROOT_ROT, ROOT_VEL, ROOT_ANG_VEL, DOF_POS, DOF_VEL,
    BODY_POS, BODY_ROT, BODY_VEL, BODY_ANG_VEL, LOCAL_ROT, FIELD_COUNT
};

// shared/src/query.rs, blending.rs and clip/cursor.rs
enum Blending { EXACT, PHC, MIMICKIT, AMP };
constexpr float NO_TURN = 1.0f / 2048.0f;
constexpr float SMALL_TURN = 0.002f;
constexpr double WHOLE_FRAME = 1e-4;
constexpr double MAX_POSITION = 9e15;
constexpr double MAX_EXTRAPOLATION = 1e5;

// shared/src/channel.rs
enum Blend { LINEAR, SLERP, HOLD, EITHER };
constexpr float AT_FRAME = 1e-3f;

// shared/src/clip/
enum Layout : u32 { JOINTS = 1, BODIES, COMPACT };
struct alignas(16) ChannelEntry { u64 key; u32 start; u16 width; u8 blend, fraction_bits; };
struct alignas(16) ClipShape { u16 layout, channels, flags; u8 velocity_bits, reserved; u32 frames, dofs; };
struct alignas(16) ClipMotion { double fps; float travel_x, travel_y; };
constexpr u32 HEADER_BYTES = sizeof(ClipShape) + sizeof(ClipMotion);
constexpr u32 LOOPING_FLAG = 1;
constexpr u32 DOF_VEL_FLAG = 2;
struct FrameLayout { u32 first, stride, end; };
INLINE float fixed_step(u32 fraction_bits) { return 1.0f / static_cast<float>(1u << fraction_bits); }

// src/span.rs
struct Span { u32 head, start; };
constexpr u32 PAGE_BYTES = 4096;
constexpr u32 ENTRIES_PER_PAGE = PAGE_BYTES / 4;

// src/table.rs. Records are read in parts of 16 bytes, which never cross a page.
struct alignas(16) Slot { u32 clip, skeleton; Span span; };
struct alignas(16) BodyPlace { Vec3 pos; u32 subtree_end; };
struct alignas(16) BodyRot { Quat rot; };
struct alignas(16) BodyParts { Vec3 com; u16 first_dof, end_dof; };
enum DofKind { HINGE, SLIDE, UNPLACED, BALL };
struct alignas(16) DofAxis { Vec3 axis; float reference; };
struct alignas(16) DofJoint { Vec3 anchor; u32 kind; };
constexpr u32 BODY_BYTES = 48;
constexpr u32 DOF_BYTES = 32;
constexpr u32 VACANT = 0xffffffff;
constexpr u32 GOLDEN_RATIO = 0x9e3779b1;

// src/cuda/input.rs
enum Element { F32, F64, I64, U64, I32, U32, I16, U16, I8, U8 };
struct Input { u64 address; i64 strides[2]; double constant[3]; u32 element, is_given; };

// src/cuda/launch.rs
enum Looping : u32 { NEVER, ALWAYS, PER_CLIP };
constexpr u32 THREADS_PER_BLOCK = 128;
struct WantedChannel { u64 key, out, width; };
struct Launch {
    u64 arena;
    Input clips, times, later, yaw, offset;
    u64 out[FIELD_COUNT];
    WantedChannel channels[16];
    u64 fault;
    Span table;
    u32 slot_shift, skeleton, bodies_at, dofs_at;
    u32 skeleton_bodies, channel_count, has_balls;
    u32 rows, steps, threads_per_row, body_count, dof_count, in_frames;
    Looping looping;
    u32 scalar_first, at_com, fault_tag, blending, table_rows, padding;
    u16 bodies[256];
    u16 dofs[768];
};
constexpr float MAX_YAW = 8192.0f;

// ---- Reading the caller's inputs ----

// Zero if the input is absent. Integers are exact up to 2^53, far beyond any id or frame.
INLINE double number(const Input& input, u32 query, u32 index = 0) {
    if (!input.address) return index == 0 ? input.constant[0] : index == 1 ? input.constant[1] : input.constant[2];
    u64 address = input.address + query * input.strides[0] + index * input.strides[1];
    switch (input.element) {
        case F32: return load<float>(address);
        case F64: return load<double>(address);
        case I64: return static_cast<double>(load<i64>(address));
        case U64: return static_cast<double>(load<u64>(address));
        case I32: return load<int>(address);
        case U32: return load<u32>(address);
        case I16: return load<short>(address);
        case U16: return load<u16>(address);
        case I8: return load<signed char>(address);
        default: return load<unsigned char>(address);
    }
}

INLINE float narrowed(const Input& input, u32 query, u32 index = 0) {
    return static_cast<float>(number(input, query, index));
}

// An id that does not fit in 32 bits must not wrap round to another clip's.
INLINE u32 clip_of(const Launch& launch, u32 query) {
    if (!launch.clips.is_given) return query;
    double id = number(launch.clips, query);
    return id >= 0.0 && id < VACANT ? static_cast<u32>(id) : VACANT;
}

// ---- Reading the arena ----

INLINE u64 page_address(u64 arena, u32 page) { return arena + static_cast<u64>(page) * PAGE_BYTES; }

template <class T> INLINE T read(u64 arena, Span span, u32 offset) {
    u32 position = span.start + offset;
    u32 index = position / PAGE_BYTES;
    u32 page = span.head;
    if (index >= ENTRIES_PER_PAGE) page = load<u32>(page_address(arena, page) + 4 * (index / ENTRIES_PER_PAGE));
    if (index > 0) page = load<u32>(page_address(arena, page) + 4 * (index % ENTRIES_PER_PAGE));
    return load<T>(page_address(arena, page) + position % PAGE_BYTES);
}

template <class T> INLINE T read_table(const Launch& launch, u32 offset) {
    return read<T>(launch.arena, launch.table, offset);
}

// The slot of a clip id or a row number, or a vacant one. A table of rows has a span for each row,
// which is zero while the row is empty. In a table of clips at least half of all slots are vacant,
// so the search ends.
INLINE Slot find(const Launch& launch, u32 clip) {
    if (launch.slot_shift == 0) {
        Span span = {};
        if (clip < launch.table_rows) span = read_table<Span>(launch, clip * sizeof(Span));
        return {span.start ? clip : VACANT, launch.skeleton, span};
    }
    u32 mask = 0xffffffff >> launch.slot_shift;
    for (u32 at = clip * GOLDEN_RATIO >> launch.slot_shift;; at = (at + 1) & mask) {
        Slot slot = read_table<Slot>(launch, at * sizeof(Slot));
        if (slot.clip == clip || slot.clip == VACANT) return slot;
    }
}

// `sample` on the GPU, for the `joints` layout. shared/src/reference.rs defines the result.
//
// Thread n of a row writes body n and dof n. Each walks its own chain from the root, so there is
// no barrier, and neighbouring threads write neighbouring addresses.
//
// After a change, run scripts/ptx.py. The stand-in driver compiles this same file as C++, and
// checks every access through its own `load` and `store`.

typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

#ifndef MOTIONDECK_STANDIN
template <class T> __device__ __forceinline__ T load(u64 address) {
    return *reinterpret_cast<const T*>(address);
}
template <class T> __device__ __forceinline__ void store(u64 address, T value) {
    *reinterpret_cast<T*>(address) = value;
}
#endif

#define INLINE static __device__ __forceinline__

// ---- Vectors and rotations. The polynomials are those of src/cpu/lanes.rs. ----

struct Vec3 { float x, y, z; };
struct Quat { Vec3 v; float w; };

INLINE Vec3 operator+(Vec3 a, Vec3 b) { return {a.x + b.x, a.y + b.y, a.z + b.z}; }
INLINE Vec3 operator-(Vec3 a, Vec3 b) { return {a.x - b.x, a.y - b.y, a.z - b.z}; }
INLINE Vec3 operator*(float s, Vec3 a) { return {s * a.x, s * a.y, s * a.z}; }
INLINE float dot(Vec3 a, Vec3 b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
INLINE Vec3 cross(Vec3 a, Vec3 b) {
    return {a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x};
}

INLINE Quat conjugate(Quat q) { return {-1.0f * q.v, q.w}; }
INLINE Quat operator*(Quat a, Quat b) {
    return {a.w * b.v + b.w * a.v + cross(a.v, b.v), a.w * b.w - dot(a.v, b.v)};
}
INLINE Vec3 operator*(Quat q, Vec3 a) {
    Vec3 twice = 2.0f * cross(q.v, a);
    return a + q.w * twice + cross(q.v, twice);
}

// sin(x)/x and cos(x) for |x| up to pi/2, and atan(x)/x for |x| up to 1, each given x squared.
INLINE float sinc(float u) {
    return 1.0f + u * (-0.1666666f + u * (0.0083330795f + u * (-0.00019810413f + u * 2.6072526e-6f)));
}
INLINE float cosine(float u) {
    return 1.0f + u * (-0.49999928f + u * (0.041663896f + u * (-0.0013855164f + u * 2.317608e-5f)));
}
INLINE float atanc(float u) {
    float tail = -0.07577735f + u * (0.043516215f + u * (-0.016555974f + u * 0.002967735f));
    return 1.0f + u * (-0.33333167f + u * (0.1999411f + u * (-0.1421395f + u * (0.1067776f + u * tail))));
}

INLINE Quat from_axis_angle(Vec3 axis, float angle) {
    float turns = rintf(angle * 0.15915494f);
    // Pi in two parts, the first short enough for an exact product.
    float half = 0.5f * angle - turns * 3.140625f - turns * 9.676536e-4f;
    float sign = (static_cast<int>(turns) & 1) ? -1.0f : 1.0f;
    return {sign * half * sinc(half * half) * axis, sign * cosine(half * half)};
}

// For a rotation vector no longer than pi.
INLINE Quat from_scaled_axis(Vec3 turn) {
    Vec3 half = 0.5f * turn;
    return {sinc(dot(half, half)) * half, cosine(dot(half, half))};
}

// The shortest rotation vector, in the world frame, that takes `from` to `to`.
INLINE Vec3 turn(Quat from, Quat to) {
    Quat delta = to * conjugate(from);
    Vec3 quarter_tangent = (copysignf(1.0f, delta.w) / (1.0f + fabsf(delta.w))) * delta.v;
    return 4.0f * atanc(dot(quarter_tangent, quarter_tangent)) * quarter_tangent;
}

// ---- What the host hands over. Each struct has a twin in the Rust file named. ----

// shared/src/field.rs
enum Field {
    ROOT_POS, ROOT_ROT, ROOT_VEL, ROOT_ANG_VEL, DOF_POS, DOF_VEL,
    BODY_POS, BODY_ROT, BODY_VEL, BODY_ANG_VEL, LOCAL_ROT, FIELD_COUNT
};

// shared/src/clip.rs
struct alignas(16) ClipShape { u32 layout, flags, frames, dofs; };
struct alignas(16) ClipMotion { double fps; float travel_x, travel_y; };
constexpr u32 HEADER_BYTES = sizeof(ClipShape) + sizeof(ClipMotion);
constexpr u32 ROOT_BYTES = 20;
constexpr u32 LOOPING_FLAG = 1;

// src/span.rs
struct Span { u32 head, start; };
constexpr u32 PAGE_BYTES = 4096;
constexpr u32 ENTRIES_PER_PAGE = PAGE_BYTES / 4;

// src/table.rs. Records are read in parts of 16 bytes, which never cross a page.
struct alignas(16) Slot { u32 clip, skeleton; Span span; };
struct alignas(16) BodyPlace { Vec3 pos; u32 subtree_end; };
struct alignas(16) BodyRot { Quat rot; };
struct alignas(16) BodyParts { Vec3 com; u16 first_joint, end_joint; };
struct alignas(16) JointAxis { Vec3 axis; float reference; };
struct alignas(16) JointAnchor { Vec3 anchor; u32 padding; };
constexpr u32 BODY_BYTES = 48;
constexpr u32 JOINT_BYTES = 32;
constexpr u32 VACANT = 0xffffffff;
constexpr u32 GOLDEN_RATIO = 0x9e3779b1;

// src/cuda/launch.rs
enum Looping { NEVER, ALWAYS, PER_CLIP };
struct Launch {
    u64 arena;
    u64 clips, times, yaw, offset;
    u64 out[FIELD_COUNT];
    u64 fault;
    Span table;
    u32 slot_shift, skeleton, bodies_at, joints_at;
    u32 rows, steps, threads_per_row, body_count, dof_count;
    u32 in_frames, looping, scalar_first, at_com, fault_tag;
    u16 bodies[256];
    u16 dofs[768];
};
constexpr float MAX_YAW = 8192.0f;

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

// The clip's slot, or a vacant one. At least half of all slots are vacant, so the search ends.
INLINE Slot find(const Launch& launch, u32 clip) {
    u32 mask = 0xffffffff >> launch.slot_shift;
    for (u32 at = clip * GOLDEN_RATIO >> launch.slot_shift;; at = (at + 1) & mask) {
        Slot slot = read_table<Slot>(launch, at * sizeof(Slot));
        if (slot.clip == clip || slot.clip == VACANT) return slot;
    }
}

// A place in a clip: shared/src/cursor.rs, with the four frames given as byte offsets.
struct Cursor {
    u64 arena;
    Span clip;
    u32 dofs;
    u32 a, b, c, d;
    float blend, first_rate, second_rate;
    Vec3 travel;
};

INLINE float per_span(u32 frames) { return frames == 2 ? 0.5f : static_cast<float>(frames); }

INLINE Cursor locate(const Launch& launch, Span clip, double time) {
    ClipShape shape = read<ClipShape>(launch.arena, clip, 0);
    ClipMotion motion = read<ClipMotion>(launch.arena, clip, sizeof(ClipShape));
    u32 last = shape.frames - 1;
    double position = launch.in_frames ? time : time * motion.fps;
    double laps = 0.0;
    bool wraps = launch.looping == ALWAYS || (launch.looping == PER_CLIP && (shape.flags & LOOPING_FLAG));
    if (wraps && last > 0) {
        position = fmin(fmax(position, -9e15), 9e15);
        laps = floor(position / last);
        position -= laps * last;
    }
    position = fmin(fmax(position, 0.0), static_cast<double>(last));

    u32 b = static_cast<u32>(position);
    u32 a = b > 0 ? b - 1 : 0;
    u32 c = b + 1 < last ? b + 1 : last;
    u32 d = b + 2 < last ? b + 2 : last;
    float blend = static_cast<float>(position - b);
    float fps = static_cast<float>(motion.fps);
    u32 first = HEADER_BYTES + 8 * shape.dofs;
    u32 stride = ROOT_BYTES + 4 * ((shape.dofs + 1) / 2);
    return {
        launch.arena, clip, shape.dofs,
        first + a * stride, first + b * stride, first + c * stride, first + d * stride,
        blend, (1.0f - blend) * fps * per_span(c - a), blend * fps * per_span(d - b),
        static_cast<float>(laps) * Vec3{motion.travel_x, motion.travel_y, 0.0f},
    };
}

template <class T> INLINE T read_clip(const Cursor& at, u32 offset) { return read<T>(at.arena, at.clip, offset); }

INLINE Vec3 root_pos(const Cursor& at, u32 frame) {
    return {read_clip<float>(at, frame), read_clip<float>(at, frame + 4), read_clip<float>(at, frame + 8)};
}

INLINE Quat root_rot(const Cursor& at, u32 frame) {
    struct alignas(4) Pair { short first, second; };
    Pair xy = read_clip<Pair>(at, frame + 12), zw = read_clip<Pair>(at, frame + 16);
    Quat q = {{1.0f * xy.first, 1.0f * xy.second, 1.0f * zw.first}, 1.0f * zw.second};
    float scale = 1.0f / sqrtf(dot(q.v, q.v) + q.w * q.w);
    return {scale * q.v, scale * q.w};
}

// ---- Blending and kinematics ----

struct Dof { float pos, vel; };
struct Link { Vec3 pos; Quat rot; Vec3 vel, ang_vel; };

INLINE Dof blend_dof(const Cursor& at, u32 dof) {
    float low = read_clip<float>(at, HEADER_BYTES + 4 * dof);
    float step = read_clip<float>(at, HEADER_BYTES + 4 * (at.dofs + dof));
    u32 code = ROOT_BYTES + 2 * dof;
    float a = read_clip<u16>(at, at.a + code), b = read_clip<u16>(at, at.b + code);
    float c = read_clip<u16>(at, at.c + code), d = read_clip<u16>(at, at.d + code);
    return {low + step * (b + at.blend * (c - b)), step * (at.first_rate * (c - a) + at.second_rate * (d - b))};
}

INLINE Link blend_root(const Cursor& at) {
    Vec3 pa = root_pos(at, at.a), pb = root_pos(at, at.b), pc = root_pos(at, at.c), pd = root_pos(at, at.d);
    Quat qa = root_rot(at, at.a), qb = root_rot(at, at.b), qc = root_rot(at, at.c), qd = root_rot(at, at.d);
    return {
        pb + at.blend * (pc - pb) + at.travel,
        from_scaled_axis(at.blend * turn(qb, qc)) * qb,
        at.first_rate * (pc - pa) + at.second_rate * (pd - pb),
        at.first_rate * turn(qa, qc) + at.second_rate * turn(qb, qd),
    };
}

INLINE Link place(Link root, float yaw, Vec3 offset) {
    Quat heading = from_axis_angle({0.0f, 0.0f, 1.0f}, yaw);
    return {heading * root.pos + offset, heading * root.rot, heading * root.vel, heading * root.ang_vel};
}

// The same rigid motion, seen at another point given in the link's frame.
INLINE Link at_point(Link link, Vec3 point) {
    Vec3 arm = link.rot * point;
    return {link.pos + arm, link.rot, link.vel + cross(link.ang_vel, arm), link.ang_vel};
}

INLINE Link bend(const Launch& launch, const Cursor& at, Link link, u32 joint) {
    u32 record = launch.joints_at + joint * JOINT_BYTES;
    JointAxis hinge = read_table<JointAxis>(launch, record);
    Vec3 anchor = read_table<JointAnchor>(launch, record + 16).anchor;
    Dof dof = blend_dof(at, joint);
    link = at_point(link, anchor);
    link.rot = link.rot * from_axis_angle(hinge.axis, dof.pos - hinge.reference);
    link.ang_vel = link.ang_vel + dof.vel * (link.rot * hinge.axis);
    return at_point(link, -1.0f * anchor);
}

struct Pose { Link link; Quat local_rot; };

// Bodies are in depth-first order, so the walk steps into the subtrees that hold the target and
// over those that do not.
INLINE Pose walk_to(const Launch& launch, const Cursor& at, Link link, u32 target) {
    Quat parent_rot = {{0.0f, 0.0f, 0.0f}, 1.0f};
    for (u32 body = 1; body <= target;) {
        u32 record = launch.bodies_at + body * BODY_BYTES;
        BodyPlace rest = read_table<BodyPlace>(launch, record);
        if (rest.subtree_end <= target) {
            body = rest.subtree_end;
            continue;
        }
        parent_rot = link.rot;
        link = at_point(link, rest.pos);
        link.rot = link.rot * read_table<BodyRot>(launch, record + 16).rot;
        BodyParts parts = read_table<BodyParts>(launch, record + 32);
        for (u32 joint = parts.first_joint; joint < parts.end_joint; ++joint) link = bend(launch, at, link, joint);
        ++body;
    }
    return {link, conjugate(parent_rot) * link.rot};
}

// Moves the link's linear velocity to its centre of mass, if the caller asked for that.
INLINE Link as_reported(const Launch& launch, Link link, u32 body) {
    if (launch.at_com) {
        link.vel = at_point(link, read_table<BodyParts>(launch, launch.bodies_at + body * BODY_BYTES + 32).com).vel;
    }
    return link;
}

// ---- Writing. A field that the caller did not ask for has a null address. ----

INLINE void write(const Launch& launch, Field field, u64 index, float value) {
    if (launch.out[field]) store(launch.out[field] + 4 * index, value);
}

INLINE void write(const Launch& launch, Field field, u64 index, Vec3 value) {
    write(launch, field, 3 * index, value.x);
    write(launch, field, 3 * index + 1, value.y);
    write(launch, field, 3 * index + 2, value.z);
}

INLINE void write(const Launch& launch, Field field, u64 index, Quat value) {
    u64 x = 4 * index + launch.scalar_first;
    write(launch, field, x, value.v.x);
    write(launch, field, x + 1, value.v.y);
    write(launch, field, x + 2, value.v.z);
    write(launch, field, launch.scalar_first ? x - 1 : x + 3, value.w);
}

INLINE void write_root(const Launch& launch, u64 row, Link root) {
    write(launch, ROOT_POS, row, root.pos);
    write(launch, ROOT_ROT, row, root.rot);
    write(launch, ROOT_VEL, row, root.vel);
    write(launch, ROOT_ANG_VEL, row, root.ang_vel);
}

INLINE void write_dof(const Launch& launch, u64 row, u32 column, Dof dof) {
    write(launch, DOF_POS, row * launch.dof_count + column, dof.pos);
    write(launch, DOF_VEL, row * launch.dof_count + column, dof.vel);
}

INLINE void write_body(const Launch& launch, u64 row, u32 column, Link link, Quat local_rot) {
    u64 index = row * launch.body_count + column;
    write(launch, BODY_POS, index, link.pos);
    write(launch, BODY_ROT, index, link.rot);
    write(launch, BODY_VEL, index, link.vel);
    write(launch, BODY_ANG_VEL, index, link.ang_vel);
    write(launch, LOCAL_ROT, index, local_rot);
}

// A row with bad inputs becomes NaN, and leaves a mark that the host turns into an error.
INLINE void reject(const Launch& launch, u32 row, u32 column) {
    float nan = sqrtf(-1.0f);
    Vec3 vector = {nan, nan, nan};
    Link link = {vector, {vector, nan}, vector, vector};
    if (column == 0) {
        store(launch.fault, launch.fault_tag);
        write_root(launch, row, link);
    }
    if (column < launch.dof_count) write_dof(launch, row, column, {nan, nan});
    if (column < launch.body_count) write_body(launch, row, column, link, link.rot);
}

extern "C" __global__ void sample_joints(const __grid_constant__ Launch launch) {
    u32 thread = blockIdx.x * blockDim.x + threadIdx.x;
    u32 row = thread / launch.threads_per_row, column = thread % launch.threads_per_row;
    if (row >= launch.rows) return;

    u64 query = row / launch.steps;
    u64 time_at = launch.times + 8ull * row;
    double time = launch.in_frames ? static_cast<double>(load<long long>(time_at)) : load<double>(time_at);
    float yaw = launch.yaw ? load<float>(launch.yaw + 4 * query) : 0.0f;
    Vec3 offset = launch.offset ? load<Vec3>(launch.offset + 12 * query) : Vec3{0.0f, 0.0f, 0.0f};
    Slot slot = find(launch, load<u32>(launch.clips + 4 * query));

    // Zero times a number is zero only if that number is finite.
    bool finite = 0.0 * time == 0.0 && dot({0.0f, 0.0f, 0.0f}, offset) == 0.0f && fabsf(yaw) <= MAX_YAW;
    if (!finite || slot.clip == VACANT || slot.skeleton != launch.skeleton) return reject(launch, row, column);

    Cursor at = locate(launch, slot.span, time);
    Link root = place(blend_root(at), yaw, offset);
    if (column == 0) write_root(launch, row, as_reported(launch, root, 0));
    if (column < launch.dof_count) write_dof(launch, row, column, blend_dof(at, launch.dofs[column]));
    if (column < launch.body_count) {
        u32 body = launch.bodies[column];
        Pose pose = walk_to(launch, at, root, body);
        write_body(launch, row, column, as_reported(launch, pose.link, body), pose.local_rot);
    }
}

// `sample` on the GPU. shared/src/reference.rs defines the result.
//
// Thread n of a row writes body n and dof n. In the `joints` layout each walks its own chain from
// the root, so there is no barrier, and neighbouring threads write neighbouring addresses.
//
// After a change, run scripts/ptx.py. The stand-in driver compiles this same file as C++, and
// checks every access through its own `load` and `store`.

typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

#ifndef MOTIONDECK_STANDIN
template <class T> __device__ __forceinline__ T load(u64 address) {
    return *reinterpret_cast<const T*>(address);
}
template <class T> __device__ __forceinline__ void store(u64 address, T value) {
    *reinterpret_cast<T*>(address) = value;
}
// Products that are rounded, and never fused with a sum that follows.
__device__ __forceinline__ float rounded_product(float a, float b) { return __fmul_rn(a, b); }
__device__ __forceinline__ double rounded_product(double a, double b) { return __dmul_rn(a, b); }
#else
template <class T> T rounded_product(T a, T b) {
    volatile T product = a * b;
    return product;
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

// The shortest rotation vector.
INLINE Vec3 to_scaled_axis(Quat q) {
    Vec3 quarter_tangent = (copysignf(1.0f, q.w) / (1.0f + fabsf(q.w))) * q.v;
    return 4.0f * atanc(dot(quarter_tangent, quarter_tangent)) * quarter_tangent;
}

// What takes `from` to `to`: in the outer frame, and in the turning body's own.
INLINE Vec3 turn(Quat from, Quat to) { return to_scaled_axis(to * conjugate(from)); }
INLINE Vec3 own_turn(Quat from, Quat to) { return to_scaled_axis(conjugate(from) * to); }

template <class T> INLINE T lerp(T from, T to, float share) { return from + share * (to - from); }

// Indexing by a variable would put the value in local memory.
INLINE float part(Vec3 a, u32 axis) { return axis == 0 ? a.x : axis == 1 ? a.y : a.z; }
INLINE float part(Quat q, u32 axis) { return axis == 3 ? q.w : part(q.v, axis); }

// ---- What the host hands over. Each struct has a twin in the Rust file named. ----

// shared/src/field.rs
enum Field {
    ROOT_POS, ROOT_ROT, ROOT_VEL, ROOT_ANG_VEL, DOF_POS, DOF_VEL,
    BODY_POS, BODY_ROT, BODY_VEL, BODY_ANG_VEL, LOCAL_ROT, FIELD_COUNT
};

// shared/src/query.rs, blending.rs and cursor.rs
enum Blending { EXACT, PHC, MIMICKIT, AMP };
constexpr float NO_TURN = 1.0f / 2048.0f;
constexpr float SMALL_TURN = 0.002f;
constexpr double MAX_POSITION = 9e15;
constexpr double MAX_EXTRAPOLATION = 1e5;

// shared/src/channel.rs
enum Blend { LINEAR, SLERP, HOLD, EITHER };
constexpr float AT_FRAME = 1e-3f;

// shared/src/clip/
enum Layout { JOINTS = 1, BODIES };
struct alignas(16) ChannelEntry { u64 key; u32 start; u16 width, blend; };
struct alignas(16) ClipShape { u16 layout, channels; u32 flags, frames, dofs; };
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
struct Input { u64 address; i64 strides[2]; u64 element; };

// src/cuda/launch.rs
enum Looping { NEVER, ALWAYS, PER_CLIP };
struct WantedChannel { u64 key, out, width; };
struct Launch {
    u64 arena;
    Input clips, times, yaw, offset;
    u64 out[FIELD_COUNT];
    WantedChannel channels[16];
    u64 fault;
    Span table;
    u32 slot_shift, skeleton, bodies_at, dofs_at;
    u32 layout, skeleton_bodies, first_frame, frame_bytes, channel_count, has_balls;
    u32 rows, steps, threads_per_row, body_count, dof_count;
    u32 in_frames, looping, scalar_first, at_com, fault_tag, blending, padding;
    u16 bodies[256];
    u16 dofs[768];
};
constexpr float MAX_YAW = 8192.0f;

// ---- Reading the caller's inputs ----

// Zero if the array is absent. Integers are exact up to 2^53, far beyond any id or frame.
INLINE double number(const Input& input, u32 query, u32 index = 0) {
    if (!input.address) return 0.0;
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
    if (!launch.clips.address) return query;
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

// The clip's slot, or a vacant one. At least half of all slots are vacant, so the search ends.
INLINE Slot find(const Launch& launch, u32 clip) {
    u32 mask = 0xffffffff >> launch.slot_shift;
    for (u32 at = clip * GOLDEN_RATIO >> launch.slot_shift;; at = (at + 1) & mask) {
        Slot slot = read_table<Slot>(launch, at * sizeof(Slot));
        if (slot.clip == clip || slot.clip == VACANT) return slot;
    }
}

// ---- From a time to its frames: shared/src/cursor.rs ----

struct Position { u32 frame; float blend, laps; };

INLINE float clamp(float value, float low, float high) { return fminf(fmaxf(value, low), high); }
INLINE double clamp(double value, double low, double high) { return fmin(fmax(value, low), high); }

INLINE Position exact_position(double frames, u32 last, bool wraps) {
    double end = last, laps = 0.0;
    if (wraps && last > 0) {
        frames = clamp(frames, -MAX_POSITION, MAX_POSITION);
        laps = floor(frames / end);
        frames -= laps * end;
    }
    frames = clamp(frames, 0.0, end);
    u32 frame = static_cast<u32>(frames);
    return {frame, static_cast<float>(frames - frame), static_cast<float>(laps)};
}

INLINE Position phc_position(float time, double fps, u32 last) {
    float dt = static_cast<float>(1.0 / fps), length = static_cast<float>(1.0 / fps * last);
    u32 frame = static_cast<u32>(clamp(time / length, 0.0f, 1.0f) * last);
    float start = rounded_product(static_cast<float>(frame), dt);
    return {frame, clamp((fmaxf(time, 0.0f) - start) / dt, 0.0f, 1.0f), 0.0f};
}

INLINE Position mimickit_position(float time, float fps, u32 last, bool wraps) {
    float end = static_cast<float>(last), most = static_cast<float>(MAX_POSITION);
    float phase = clamp(time / (1.0f / fps * end), -most, most);
    float laps = wraps ? floorf(phase) : 0.0f;
    float frames = rounded_product(clamp(phase - laps, 0.0f, 1.0f), end);
    u32 frame = static_cast<u32>(frames);
    return {frame, frames - frame, laps};
}

INLINE Position amp_position(double time, double fps, u32 last) {
    double dt = 1.0 / fps;
    double frame = rint(clamp(time / (dt * last), 0.0, 1.0) * last);
    double blend = rint((time - rounded_product(frame, dt)) / dt * 1e5) / 1e5;
    return {static_cast<u32>(frame), static_cast<float>(fmax(blend, -MAX_EXTRAPOLATION)), 0.0f};
}

INLINE Position position_of(const Launch& launch, double time, double fps, u32 last, bool wraps) {
    bool in_frames = launch.in_frames || last == 0;
    u32 rule = in_frames ? u32{EXACT} : launch.blending;
    if (rule == MIMICKIT) return mimickit_position(static_cast<float>(time), static_cast<float>(fps), last, wraps);
    if (rule == PHC && !wraps) return phc_position(static_cast<float>(time), fps, last);
    if (rule == AMP && !wraps) return amp_position(time, fps, last);
    return exact_position(in_frames ? time : rounded_product(time, fps), last, wraps);
}

// A place in a clip, with the four frames given as byte offsets.
struct Cursor {
    u64 arena;
    Span clip;
    u32 dofs, blending;
    u32 a, b, c, d;
    float blend, velocity_share, first_rate, second_rate;
    Vec3 travel;
    // For channels: the numbers of frames b and c, and where the directory starts and ends.
    u32 early, late, entries, entries_end;
};

INLINE float per_span(u32 frames) { return frames == 2 ? 0.5f : static_cast<float>(frames); }

INLINE Cursor locate(const Launch& launch, Span clip, double time) {
    ClipShape shape = read<ClipShape>(launch.arena, clip, 0);
    ClipMotion motion = read<ClipMotion>(launch.arena, clip, sizeof(ClipShape));
    u32 last = shape.frames - 1;
    bool wraps = launch.looping == ALWAYS || (launch.looping == PER_CLIP && (shape.flags & LOOPING_FLAG));
    Position position = position_of(launch, time, motion.fps, last, wraps);

    u32 b = position.frame < last ? position.frame : last;
    u32 c = b + 1 < last ? b + 1 : last;
    u32 d = b + 2 < last ? b + 2 : last;
    u32 after_a = launch.blending == MIMICKIT ? c : b;
    u32 a = after_a > 0 ? after_a - 1 : 0;
    float blend = b < last ? position.blend : 0.0f;
    float late = launch.blending == MIMICKIT ? 0.0f : blend;
    float fps = static_cast<float>(motion.fps);
    u32 first = launch.first_frame, stride = launch.frame_bytes;
    u32 entries = (first + shape.frames * stride + 15) / 16 * 16;
    return {
        launch.arena, clip, shape.dofs, launch.blending,
        first + a * stride, first + b * stride, first + c * stride, first + d * stride,
        blend, late, (1.0f - late) * fps * per_span(c - a), late * fps * per_span(d - b),
        position.laps * Vec3{motion.travel_x, motion.travel_y, 0.0f},
        b, c, entries, entries + 16 * shape.channels,
    };
}

template <class T> INLINE T read_clip(const Cursor& at, u32 offset) { return read<T>(at.arena, at.clip, offset); }

// Float by float, since they may lie on two pages.
INLINE Vec3 read_vector(const Cursor& at, u32 offset) {
    return {read_clip<float>(at, offset), read_clip<float>(at, offset + 4), read_clip<float>(at, offset + 8)};
}
INLINE Quat read_quat(const Cursor& at, u32 offset) { return {read_vector(at, offset), read_clip<float>(at, offset + 12)}; }

// ---- Between two frames: shared/src/blending.rs ----

constexpr float TAU = 6.2831855f;

INLINE float share_of_turn(const Cursor& at, float angle_squared) {
    if (at.blending == EXACT) return at.blend;
    if (angle_squared < NO_TURN * NO_TURN) return 0.0f;
    if (angle_squared < SMALL_TURN * SMALL_TURN) return 0.5f;
    if (at.blending != AMP) return at.blend;
    float turns = sqrtf(angle_squared) * (1.0f / TAU);
    return at.blend - rintf(at.blend * turns) / turns;
}

INLINE Quat slerp(const Cursor& at, Quat from, Quat to) {
    Vec3 whole = turn(from, to);
    return from_scaled_axis(share_of_turn(at, dot(whole, whole)) * whole) * from;
}

INLINE float advance(const Cursor& at, float step) {
    if (at.blending != MIMICKIT) return at.blend * step;
    float short_way = step - TAU * rintf(step * (1.0f / TAU));
    return share_of_turn(at, short_way * short_way) * short_way;
}

// ---- Links ----

struct Dof { float pos, vel; };
struct Link { Vec3 pos; Quat rot; Vec3 vel, ang_vel; };
struct Pose { Link link; Quat parent_rot; };
struct Placement { Quat heading; Vec3 offset; };

INLINE Link place(const Cursor& at, Placement where, Link link) {
    Quat heading = where.heading;
    return {heading * (link.pos + at.travel) + where.offset, heading * link.rot, heading * link.vel, heading * link.ang_vel};
}

// The same rigid motion, seen at another point given in the link's frame.
INLINE Link at_point(Link link, Vec3 point) {
    Vec3 arm = link.rot * point;
    return {link.pos + arm, link.rot, link.vel + cross(link.ang_vel, arm), link.ang_vel};
}

INLINE DofJoint joint_of(const Launch& launch, u32 dof) {
    return read_table<DofJoint>(launch, launch.dofs_at + dof * DOF_BYTES + 16);
}

// Below BALL unless the dof is a ball's, and then BALL plus its axis.
INLINE u32 ball_kind(const Launch& launch, u32 dof) { return launch.has_balls ? joint_of(launch, dof).kind : 0; }

// ---- The `joints` layout ----

INLINE Quat root_rot(const Cursor& at, u32 frame) {
    struct alignas(4) Pair { short first, second; };
    Pair xy = read_clip<Pair>(at, frame + 12), zw = read_clip<Pair>(at, frame + 16);
    Quat q = {{1.0f * xy.first, 1.0f * xy.second, 1.0f * zw.first}, 1.0f * zw.second};
    float scale = 1.0f / sqrtf(dot(q.v, q.v) + q.w * q.w);
    return {scale * q.v, scale * q.w};
}

INLINE Dof blend_code(const Cursor& at, u32 dof) {
    float low = read_clip<float>(at, HEADER_BYTES + 4 * dof);
    float step = read_clip<float>(at, HEADER_BYTES + 4 * (at.dofs + dof));
    u32 code = ROOT_BYTES + 2 * dof;
    float a = read_clip<u16>(at, at.a + code), b = read_clip<u16>(at, at.b + code);
    float c = read_clip<u16>(at, at.c + code), d = read_clip<u16>(at, at.d + code);
    return {low + step * b + advance(at, step * (c - b)), step * (at.first_rate * (c - a) + at.second_rate * (d - b))};
}

struct Ball { Quat rot; Vec3 spin; };

INLINE Ball blend_ball(const Cursor& at, u32 dof) {
    Vec3 low = read_vector(at, HEADER_BYTES + 4 * dof), step = read_vector(at, HEADER_BYTES + 4 * (at.dofs + dof));
    auto rotation = [&](u32 frame) {
        u32 code = frame + ROOT_BYTES + 2 * dof;
        float x = read_clip<u16>(at, code), y = read_clip<u16>(at, code + 2), z = read_clip<u16>(at, code + 4);
        return from_scaled_axis(low + Vec3{step.x * x, step.y * y, step.z * z});
    };
    Quat b = rotation(at.b), c = rotation(at.c);
    Vec3 spin = at.first_rate * own_turn(rotation(at.a), c) + at.second_rate * own_turn(b, rotation(at.d));
    // Of its two signs, the one that its dofs stand for.
    Quat rot = slerp(at, b, c);
    return {{copysignf(1.0f, rot.w) * rot.v, fabsf(rot.w)}, spin};
}

INLINE Dof blend_dof(const Launch& launch, const Cursor& at, u32 dof) {
    u32 kind = ball_kind(launch, dof);
    if (kind < BALL) return blend_code(at, dof);
    Ball ball = blend_ball(at, dof - (kind - BALL));
    return {part(to_scaled_axis(ball.rot), kind - BALL), part(ball.spin, kind - BALL)};
}

INLINE Link blend_root(const Cursor& at) {
    Vec3 pa = read_vector(at, at.a), pb = read_vector(at, at.b), pc = read_vector(at, at.c), pd = read_vector(at, at.d);
    Quat qa = root_rot(at, at.a), qb = root_rot(at, at.b), qc = root_rot(at, at.c), qd = root_rot(at, at.d);
    return {
        lerp(pb, pc, at.blend),
        slerp(at, qb, qc),
        at.first_rate * (pc - pa) + at.second_rate * (pd - pb),
        at.first_rate * turn(qa, qc) + at.second_rate * turn(qb, qd),
    };
}

// Moves a link by the joint whose first dof this is.
INLINE Link moved(const Launch& launch, const Cursor& at, Link link, u32 dof, DofJoint joint) {
    Ball ball;
    if (joint.kind == BALL) {
        ball = blend_ball(at, dof);
    } else {
        DofAxis about = read_table<DofAxis>(launch, launch.dofs_at + dof * DOF_BYTES);
        Dof value = blend_code(at, dof);
        if (joint.kind == SLIDE) {
            link = at_point(link, (value.pos - about.reference) * about.axis);
            link.vel = link.vel + value.vel * (link.rot * about.axis);
            return link;
        }
        ball = {from_axis_angle(about.axis, value.pos - about.reference), value.vel * about.axis};
    }
    link = at_point(link, joint.anchor);
    link.rot = link.rot * ball.rot;
    link.ang_vel = link.ang_vel + link.rot * ball.spin;
    return at_point(link, -1.0f * joint.anchor);
}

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
        for (u32 dof = parts.first_dof; dof < parts.end_dof;) {
            DofJoint joint = joint_of(launch, dof);
            link = moved(launch, at, link, dof, joint);
            dof += joint.kind == BALL ? 3 : 1;
        }
        ++body;
    }
    return {link, parent_rot};
}

// ---- The `bodies` layout. A frame is `Row` in shared/src/clip/bodies.rs. ----

INLINE Quat stored_rot(const Launch& launch, const Cursor& at, u32 body) {
    u32 rot = 4 * (9 * launch.skeleton_bodies + 2 * at.dofs + 4 * body);
    return slerp(at, read_quat(at, at.b + rot), read_quat(at, at.c + rot));
}

INLINE Link stored_link(const Launch& launch, const Cursor& at, u32 body) {
    auto vector = [&](u32 table, float share) {
        u32 offset = 12 * (table * launch.skeleton_bodies + body);
        return lerp(read_vector(at, at.b + offset), read_vector(at, at.c + offset), share);
    };
    return {vector(0, at.blend), stored_rot(launch, at, body), vector(1, at.velocity_share), vector(2, at.velocity_share)};
}

INLINE Pose stored_pose(const Launch& launch, const Cursor& at, Placement where, u32 body) {
    Quat parent_rot = {{0.0f, 0.0f, 0.0f}, 1.0f};
    if (launch.out[LOCAL_ROT] && body > 0) {
        // The parent is the nearest body before this one whose subtree holds it.
        u32 parent = body - 1;
        while (read_table<BodyPlace>(launch, launch.bodies_at + parent * BODY_BYTES).subtree_end <= body) --parent;
        parent_rot = where.heading * stored_rot(launch, at, parent);
    }
    return {place(at, where, stored_link(launch, at, body)), parent_rot};
}

INLINE Dof stored_dof(const Launch& launch, const Cursor& at, u32 dof) {
    u32 vel = 4 * (9 * launch.skeleton_bodies + dof), pos = vel + 4 * at.dofs;
    float rate = lerp(read_clip<float>(at, at.b + vel), read_clip<float>(at, at.c + vel), at.velocity_share);
    u32 kind = ball_kind(launch, dof);
    if (kind < BALL) {
        float early = read_clip<float>(at, at.b + pos);
        return {early + advance(at, read_clip<float>(at, at.c + pos) - early), rate};
    }
    u32 first = pos - 4 * (kind - BALL);
    Quat b = from_scaled_axis(read_vector(at, at.b + first)), c = from_scaled_axis(read_vector(at, at.c + first));
    return {part(to_scaled_axis(slerp(at, b, c)), kind - BALL), rate};
}

// ---- Channels: shared/src/clip/channels.rs ----

// An entry of no width if the clip lacks that channel.
INLINE ChannelEntry find_channel(const Cursor& at, const WantedChannel& wanted) {
    for (u32 offset = at.entries; offset < at.entries_end; offset += sizeof(ChannelEntry)) {
        ChannelEntry entry = read_clip<ChannelEntry>(at, offset);
        if (entry.key == wanted.key && entry.width == wanted.width) return entry;
    }
    return {};
}

INLINE float blend_channel(const Launch& launch, const Cursor& at, ChannelEntry entry, u32 index) {
    bool snaps = at.blending == EXACT;
    bool at_early = snaps && at.blend < AT_FRAME, at_late = snaps && at.blend > 1.0f - AT_FRAME;
    u32 stride = 4 * (entry.blend == EITHER ? (entry.width + 31) / 32 : entry.width);
    u32 early = entry.start + at.early * stride, late = entry.start + at.late * stride;
    if (entry.blend == EITHER) {
        u32 word = 4 * (index / 32);
        u32 flags = (at_late ? 0 : read_clip<u32>(at, early + word)) | (at_early ? 0 : read_clip<u32>(at, late + word));
        return flags >> index % 32 & 1;
    }
    if (entry.blend == SLERP) {
        u32 first = 16 * (index / 4);
        Quat rot = slerp(at, read_quat(at, early + first), read_quat(at, late + first));
        return part(rot, (index + 3 * launch.scalar_first) % 4);
    }
    float from = read_clip<float>(at, early + 4 * index), to = read_clip<float>(at, late + 4 * index);
    return entry.blend == LINEAR ? lerp(from, to, at.blend) : at_late ? to : from;
}

// ---- Writing. A field that the caller did not ask for has a null address. ----

// Moves the link's linear velocity to its centre of mass, if the caller asked for that.
INLINE Link as_reported(const Launch& launch, Link link, u32 body) {
    if (launch.at_com) {
        link.vel = at_point(link, read_table<BodyParts>(launch, launch.bodies_at + body * BODY_BYTES + 32).com).vel;
    }
    return link;
}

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

// A row's threads take turns through each channel. `values(channel)` gives a function of an index.
template <class Values> INLINE void write_channels(const Launch& launch, u64 row, u32 column, Values values) {
    for (u32 channel = 0; channel < launch.channel_count; ++channel) {
        const WantedChannel& wanted = launch.channels[channel];
        auto value = values(wanted);
        for (u32 index = column; index < wanted.width; index += launch.threads_per_row) {
            store(wanted.out + 4 * (row * wanted.width + index), value(index));
        }
    }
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
    write_channels(launch, row, column, [=](const WantedChannel&) { return [=](u32) { return nan; }; });
}

extern "C" __global__ void sample(const __grid_constant__ Launch launch) {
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
    if (!finite || slot.clip == VACANT || slot.skeleton != launch.skeleton) return reject(launch, row, column);

    Cursor at = locate(launch, slot.span, time);
    for (u32 channel = 0; channel < launch.channel_count; ++channel) {
        if (!find_channel(at, launch.channels[channel]).width) return reject(launch, row, column);
    }
    write_channels(launch, row, column, [&](const WantedChannel& wanted) {
        return [&, entry = find_channel(at, wanted)](u32 index) { return blend_channel(launch, at, entry, index); };
    });

    bool stored = launch.layout == BODIES;
    if (column < launch.dof_count) {
        u32 dof = launch.dofs[column];
        write_dof(launch, row, column, stored ? stored_dof(launch, at, dof) : blend_dof(launch, at, dof));
    }
    Placement where = {from_axis_angle({0.0f, 0.0f, 1.0f}, yaw), offset};
    Link root = {};
    if (!stored || column == 0) root = place(at, where, stored ? stored_link(launch, at, 0) : blend_root(at));
    if (column == 0) write_root(launch, row, as_reported(launch, root, 0));
    if (column < launch.body_count) {
        u32 body = launch.bodies[column];
        Pose pose = stored ? stored_pose(launch, at, where, body) : walk_to(launch, at, root, body);
        write_body(launch, row, column, as_reported(launch, pose.link, body), conjugate(pose.parent_rot) * pose.link.rot);
    }
}

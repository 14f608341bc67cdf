// From a time to its frames, as in shared/src/clip/cursor.rs.
#pragma once

#include "launch.cuh"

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

// A position in a clip, with the four frames given as byte offsets.
struct Cursor {
    u64 arena;
    Span clip;
    Layout layout;
    u32 dofs, blending;
    u32 a, b, c, d;
    float blend, velocity_weight, first_rate, second_rate;
    Vec3 travel;
    // For channels: the numbers of frames b and c, and where the directory starts and ends.
    u32 early, late, entries, entries_end;
};

INLINE float per_span(u32 frames) { return frames == 2 ? 0.5f : static_cast<float>(frames); }

INLINE bool is_wrapping(Looping looping, u32 clip_flags) {
    switch (looping) {
        case NEVER: return false;
        case ALWAYS: return true;
        case PER_CLIP: return clip_flags & LOOPING_FLAG;
    }
    __builtin_unreachable();
}

// `Rows::time_in` in shared/src/query.rs.
INLINE double time_in(const Launch& launch, double time, double later, double fps) {
    if (later == 0.0) return time;
    if (!launch.in_frames) return time + later;
    double frames = rounded_product(later, fps), whole = rint(frames);
    return time + (fabs(frames - whole) < WHOLE_FRAME ? whole : frames);
}

INLINE Cursor locate(const Launch& launch, Span clip, ClipShape shape, FrameLayout frames, double time, double later) {
    ClipMotion motion = read<ClipMotion>(launch.arena, clip, sizeof(ClipShape));
    u32 last = shape.frames - 1;
    bool wraps = is_wrapping(launch.looping, shape.flags);
    Position position = position_of(launch, time_in(launch, time, later, motion.fps), motion.fps, last, wraps);

    u32 b = position.frame < last ? position.frame : last;
    u32 c = b + 1 < last ? b + 1 : last;
    u32 d = b + 2 < last ? b + 2 : last;
    u32 after_a = launch.blending == MIMICKIT ? c : b;
    u32 a = after_a > 0 ? after_a - 1 : 0;
    float blend = b < last ? position.blend : 0.0f;
    float late = launch.blending == MIMICKIT ? 0.0f : blend;
    float fps = static_cast<float>(motion.fps);
    u32 first = frames.first, stride = frames.stride;
    u32 entries = (frames.end + 15) / 16 * 16;
    return {
        launch.arena, clip, static_cast<Layout>(shape.layout), shape.dofs, launch.blending,
        first + a * stride, first + b * stride, first + c * stride, first + d * stride,
        blend, late, (1.0f - late) * fps * per_span(c - a), late * fps * per_span(d - b),
        position.laps * Vec3{motion.travel_x, motion.travel_y, 0.0f},
        b, c, entries, entries + 16 * shape.channels,
    };
}

template <class T> INLINE T read_clip(const Cursor& at, u32 offset) { return read<T>(at.arena, at.clip, offset); }

// Reads float by float, since a vector may lie on two pages.
INLINE Vec3 read_vector(const Cursor& at, u32 offset) {
    return {read_clip<float>(at, offset), read_clip<float>(at, offset + 4), read_clip<float>(at, offset + 8)};
}
INLINE Quat read_quat(const Cursor& at, u32 offset) { return {read_vector(at, offset), read_clip<float>(at, offset + 12)}; }

// ---- Between two frames: shared/src/blending.rs ----

constexpr float TAU = 6.2831855f;

INLINE float turn_weight(const Cursor& at, float angle_squared) {
    if (at.blending == EXACT) return at.blend;
    if (angle_squared < NO_TURN * NO_TURN) return 0.0f;
    if (angle_squared < SMALL_TURN * SMALL_TURN) return 0.5f;
    if (at.blending != AMP) return at.blend;
    float turns = sqrtf(angle_squared) * (1.0f / TAU);
    return at.blend - rintf(at.blend * turns) / turns;
}

INLINE Quat slerp(const Cursor& at, Quat from, Quat to) {
    Vec3 whole = turn(from, to);
    return from_scaled_axis(turn_weight(at, dot(whole, whole)) * whole) * from;
}

INLINE float advance(const Cursor& at, float step) {
    if (at.blending != MIMICKIT) return at.blend * step;
    float short_way = step - TAU * rintf(step * (1.0f / TAU));
    return turn_weight(at, short_way * short_way) * short_way;
}

// How far a robot is from its reference at one step, as in shared/src/evaluation/measure.rs.
#pragma once

#include "launch.cuh"
#include "strided.cuh"

namespace evaluation {

constexpr float MAX_VALUE = 1e6f;
constexpr u32 SQUARINGS = 20;
enum Measure : u32 {
    DISTANCE, LOCAL_DISTANCE, FITTED_DISTANCE, REVERSE_FITTED_DISTANCE, VELOCITY, ACCELERATION,
    HEIGHT, DOF_DISTANCE, DOF_SPEED, ROOT_TURN_SPEED,
    ANCHOR_FRAME_DISTANCE, ANCHORED_DISTANCE, ANCHORED_ANGLE, ANGLE, TILT, ROLL, PITCH, YAW
};

// shared/src/evaluation/protocol.rs
struct Term { Measure measure; u32 protocol, first_step, anchor, start, end; };

// src/cuda/evaluate.rs. An array that was not given has no address.
struct Pose { Strided root_ang_vel, dof_pos, dof_vel, body_pos, body_rot; };
struct Poses { Pose robot, reference; Strided origins; u64 members; u32 body_count, dof_count, scalar_first, rows; };

// `latest` and `oldest` are the position errors of the two steps before, of which `history` are set.
struct Step { const Poses& poses; u32 row, number, history; u64 latest, oldest; };
template <class T> struct Both { T robot, reference; };

INLINE float length(Vec3 a) { return sqrtf(dot(a, a)); }
INLINE float dot4(Quat a, Quat b) { return dot(a.v, b.v) + a.w * b.w; }
INLINE Quat scaled(float s, Quat q) { return {s * q.v, s * q.w}; }

// A row of an array of the shape [B, 3].
INLINE Vec3 row_of(const Strided& array, u32 row) {
    return {read_float(array, row, 0, 0), read_float(array, row, 1, 0), read_float(array, row, 2, 0)};
}

INLINE u32 member(const Step& step, u32 index) { return load<u32>(step.poses.members + 4 * index); }

INLINE Both<Vec3> positions(const Step& step, u32 body) {
    const Poses& poses = step.poses;
    Vec3 origin = poses.origins.address ? row_of(poses.origins, step.row) : Vec3{};
    return {read_vector(poses.robot.body_pos, step.row, body) - origin, read_vector(poses.reference.body_pos, step.row, body)};
}

INLINE Both<Quat> rotations(const Step& step, u32 body) {
    Quat robot = read_rotation(step.poses.robot.body_rot, step.row, body, step.poses.scalar_first);
    return {robot, read_rotation(step.poses.reference.body_rot, step.row, body, false)};
}

INLINE Vec3 error(const Step& step, u32 body) {
    Both<Vec3> at = positions(step, body);
    return at.robot - at.reference;
}

INLINE bool is_sound(float value) { return fabsf(value) <= MAX_VALUE; }
INLINE bool is_sound(Vec3 a) { return is_sound(a.x) && is_sound(a.y) && is_sound(a.z); }

INLINE bool has_exploded(const Step& step) {
    const Pose& robot = step.poses.robot;
    if (robot.root_ang_vel.address && !is_sound(row_of(robot.root_ang_vel, step.row))) return true;
    for (u32 body = 0; body < step.poses.body_count; ++body) {
        Quat rot = robot.body_rot.address ? read_rotation(robot.body_rot, step.row, body, false) : Quat{{}, 1.0f};
        if (!(is_sound(positions(step, body).robot) && dot4(rot, rot) > 0.5f)) return true;
    }
    for (u32 dof = 0; dof < step.poses.dof_count; ++dof) {
        if (robot.dof_pos.address && !is_sound(read_float(robot.dof_pos, step.row, dof, 0))) return true;
        if (robot.dof_vel.address && !is_sound(read_float(robot.dof_vel, step.row, dof, 0))) return true;
    }
    return false;
}

INLINE Vec3 euler_angles(Quat q) {
    Vec3 x = q * Vec3{1.0f, 0.0f, 0.0f}, y = q * Vec3{0.0f, 1.0f, 0.0f}, z = q * Vec3{0.0f, 0.0f, 1.0f};
    return {atan2f(y.z, z.z), atan2f(-x.z, sqrtf(x.x * x.x + x.y * x.y)), atan2f(x.y, x.x)};
}

// The columns of a symmetric matrix.
struct Mat4 { Quat x, y, z, w; };
INLINE Quat times(const Mat4& m, Quat q) { return {{dot4(m.x, q), dot4(m.y, q), dot4(m.z, q)}, dot4(m.w, q)}; }

// Horn's method, given the columns of the covariance.
INLINE Quat best_rotation(Vec3 x, Vec3 y, Vec3 z) {
    float shrink = 1.0f / fmaxf(2.0f * sqrtf(dot(x, x) + dot(y, y) + dot(z, z)), 1e-20f);
    x = shrink * x, y = shrink * y, z = shrink * z;
    Mat4 m = {
        {{1.0f + x.x - y.y - z.z, x.y + y.x, z.x + x.z}, y.z - z.y},
        {{x.y + y.x, 1.0f + y.y - x.x - z.z, y.z + z.y}, z.x - x.z},
        {{z.x + x.z, y.z + z.y, 1.0f + z.z - x.x - y.y}, x.y - y.x},
        {{y.z - z.y, z.x - x.z, x.y - y.x}, 1.0f + x.x + y.y + z.z},
    };
#pragma unroll 1
    for (u32 squaring = 0; squaring < SQUARINGS; ++squaring) {
        m = {times(m, m.x), times(m, m.y), times(m, m.z), times(m, m.w)};
        float s = 1.0f / (m.x.v.x + m.y.v.y + m.z.v.z + m.w.w);
        m = {scaled(s, m.x), scaled(s, m.y), scaled(s, m.z), scaled(s, m.w)};
    }
    float largest = fmaxf(fmaxf(m.x.v.x, m.y.v.y), fmaxf(m.z.v.z, m.w.w));
    Quat best = m.w;
    if (m.z.v.z == largest) best = m.z;
    if (m.y.v.y == largest) best = m.y;
    if (m.x.v.x == largest) best = m.x;
    return scaled(1.0f / sqrtf(dot4(best, best)), best);
}

// Calls `visit` for each of a term's bodies with the point that is to be moved and the one that it
// is fitted to, each less its side's centre.
template <class Visit> INLINE void each_pair(const Step& step, Term term, Both<Vec3> centre, Visit visit) {
#pragma unroll 1
    for (u32 index = term.start; index < term.end; ++index) {
        Both<Vec3> at = positions(step, member(step, index));
        Vec3 robot = at.robot - centre.robot, reference = at.reference - centre.reference;
        if (term.measure == FITTED_DISTANCE) visit(robot, reference);
        else visit(reference, robot);
    }
}

INLINE float fitted_distance(const Step& step, Term term) {
    float share = 1.0f / (term.end - term.start);
    Both<Vec3> first = positions(step, member(step, term.start)), sum = {};
#pragma unroll 1
    for (u32 index = term.start; index < term.end; ++index) {
        Both<Vec3> at = positions(step, member(step, index));
        sum = {sum.robot + (at.robot - first.robot), sum.reference + (at.reference - first.reference)};
    }
    Both<Vec3> centre = {first.robot + share * sum.robot, first.reference + share * sum.reference};
    Vec3 x = {}, y = {}, z = {};
    float spread = 0.0f, distances = 0.0f;
    each_pair(step, term, centre, [&](Vec3 from, Vec3 to) {
        x = x + from.x * to, y = y + from.y * to, z = z + from.z * to;
        spread += dot(from, from);
    });
    Quat rotation = best_rotation(x, y, z);
    float overlap = dot(x, rotation * Vec3{1.0f, 0.0f, 0.0f}) + dot(y, rotation * Vec3{0.0f, 1.0f, 0.0f}) + dot(z, rotation * Vec3{0.0f, 0.0f, 1.0f});
    float scale = overlap / fmaxf(spread, 1e-20f);
    each_pair(step, term, centre, [&](Vec3 from, Vec3 to) { distances += length(to - scale * (rotation * from)); });
    return share * distances;
}

INLINE float dof_error(const Step& step, const Strided& robot, const Strided& reference, bool is_squared) {
    float sum = 0.0f;
#pragma unroll 1
    for (u32 dof = 0; dof < step.poses.dof_count; ++dof) {
        float error = read_float(robot, step.row, dof, 0) - read_float(reference, step.row, dof, 0);
        sum += is_squared ? error * error : fabsf(error);
    }
    return sum / step.poses.dof_count;
}

// The measures that are a mean over bodies, and the largest difference in height.
INLINE float over_bodies(const Step& step, Term term, Both<Quat> anchor_rot) {
    Both<Vec3> anchor = positions(step, term.anchor);
    Quat heading = {{}, 1.0f};
    if (term.measure == ANCHORED_DISTANCE || term.measure == ANCHORED_ANGLE) {
        heading = from_axis_angle({0.0f, 0.0f, 1.0f}, euler_angles(anchor_rot.robot * conjugate(anchor_rot.reference)).z);
    }
    float sum = 0.0f, highest = 0.0f;
#pragma unroll 1
    for (u32 index = term.start; index < term.end; ++index) {
        u32 body = member(step, index);
        Both<Vec3> at = positions(step, body);
        Vec3 robot = at.robot - anchor.robot, reference = at.reference - anchor.reference;
        Vec3 error = at.robot - at.reference;
        highest = fmaxf(highest, fabsf(error.z));
        if (term.measure == LOCAL_DISTANCE) {
            error = robot - reference;
        } else if (term.measure == VELOCITY || term.measure == ACCELERATION) {
            Vec3 last = load<Vec3>(step.latest + body * sizeof(Vec3));
            error = error - last;
            if (term.measure == ACCELERATION) error = error - (last - load<Vec3>(step.oldest + body * sizeof(Vec3)));
        } else if (term.measure == ANCHOR_FRAME_DISTANCE) {
            error = conjugate(anchor_rot.robot) * robot - conjugate(anchor_rot.reference) * reference;
        } else if (term.measure == ANCHORED_DISTANCE) {
            error = robot + Vec3{0.0f, 0.0f, anchor.robot.z - anchor.reference.z} - heading * reference;
        } else if (term.measure == ANCHORED_ANGLE || term.measure == ANGLE) {
            Both<Quat> rot = rotations(step, body);
            error = turn(heading * rot.reference, rot.robot);
        }
        sum += length(error);
    }
    return term.measure == HEIGHT ? highest : sum / (term.end - term.start);
}

// NaN if the measure's inputs are missing.
INLINE float measure(const Step& step, Term term) {
    const Pose& robot = step.poses.robot;
    const Pose& reference = step.poses.reference;
    float missing = sqrtf(-1.0f);
    u32 earlier = term.measure == VELOCITY ? 1 : term.measure == ACCELERATION ? 2 : 0;
    if (step.history < earlier || step.number - term.first_step < earlier) return missing;
    Both<Quat> anchor = {};
    if (term.measure >= ANCHOR_FRAME_DISTANCE) {
        if (!robot.body_rot.address) return missing;
        anchor = rotations(step, term.anchor);
    }
    switch (term.measure) {
        case FITTED_DISTANCE:
        case REVERSE_FITTED_DISTANCE: return fitted_distance(step, term);
        case DOF_DISTANCE: return robot.dof_pos.address ? dof_error(step, robot.dof_pos, reference.dof_pos, false) : missing;
        case DOF_SPEED: return robot.dof_vel.address ? sqrtf(dof_error(step, robot.dof_vel, reference.dof_vel, true)) : missing;
        case ROOT_TURN_SPEED:
            if (!robot.root_ang_vel.address) return missing;
            return length(row_of(robot.root_ang_vel, step.row) - row_of(reference.root_ang_vel, step.row));
        case TILT: return fabsf((anchor.robot * Vec3{0.0f, 0.0f, 1.0f}).z - (anchor.reference * Vec3{0.0f, 0.0f, 1.0f}).z);
        case ROLL:
        case PITCH:
        case YAW: return fabsf(part(euler_angles(conjugate(anchor.reference) * anchor.robot), term.measure - ROLL));
        default: return over_bodies(step, term, anchor);
    }
}

}  // namespace evaluation

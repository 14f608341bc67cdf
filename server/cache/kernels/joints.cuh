// The `joints` layout of shared/src/clip/joints.rs. Each thread walks its own chain from the root.
#pragma once

#include "link.cuh"

namespace joints {

constexpr u32 ROOT_BYTES = 20;

INLINE FrameLayout frame_layout(ClipShape shape) {
    u32 first = HEADER_BYTES + 8 * shape.dofs, stride = ROOT_BYTES + 4 * ((shape.dofs + 1) / 2);
    return {first, stride, first + shape.frames * stride};
}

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

// A function from a frame's offset to the rotation of the ball whose first dof is `dof`.
INLINE auto ball_rotations(const Cursor& at, u32 dof) {
    Vec3 low = read_vector(at, HEADER_BYTES + 4 * dof), step = read_vector(at, HEADER_BYTES + 4 * (at.dofs + dof));
    return [=, &at](u32 frame) {
        u32 code = frame + ROOT_BYTES + 2 * dof;
        float x = read_clip<u16>(at, code), y = read_clip<u16>(at, code + 2), z = read_clip<u16>(at, code + 4);
        return from_scaled_axis(low + Vec3{step.x * x, step.y * y, step.z * z});
    };
}

INLINE Ball blend_ball(const Cursor& at, u32 dof) {
    auto rotation = ball_rotations(at, dof);
    Quat b = rotation(at.b), c = rotation(at.c);
    Vec3 spin = at.first_rate * own_turn(rotation(at.a), c) + at.second_rate * own_turn(b, rotation(at.d));
    // Take the sign that the exponential map of the ball's dofs would give.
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

// The joints' values between the cursor's frames.
struct Blended {
    const Cursor& at;
    __device__ Dof dof(u32 dof) const { return blend_code(at, dof); }
    __device__ Ball ball(u32 dof) const { return blend_ball(at, dof); }
};

// Moves a link by the joint whose first dof is `dof`.
template <class Values> INLINE Link moved(const Launch& launch, Values values, Link link, u32 dof, DofJoint joint) {
    Ball ball;
    if (joint.kind == BALL) {
        ball = values.ball(dof);
    } else {
        DofAxis about = read_table<DofAxis>(launch, launch.dofs_at + dof * DOF_BYTES);
        Dof value = values.dof(dof);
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
template <class Values> INLINE Pose walk_to(const Launch& launch, Values values, Link link, u32 target) {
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
            link = moved(launch, values, link, dof, joint);
            dof += joint.kind == BALL ? 3 : 1;
        }
        ++body;
    }
    return {link, parent_rot};
}

}  // namespace joints

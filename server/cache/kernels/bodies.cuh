// The `bodies` layout. A frame is `Row` in shared/src/clip/bodies.rs.
#pragma once

#include "link.cuh"

namespace bodies {

INLINE FrameLayout frame_layout(const Launch& launch, ClipShape shape) {
    u32 stride = 4 * (13 * launch.skeleton_bodies + 2 * shape.dofs);
    return {HEADER_BYTES, stride, HEADER_BYTES + shape.frames * stride};
}

INLINE Quat blend_rot(const Launch& launch, const Cursor& at, u32 body) {
    u32 rot = 4 * (9 * launch.skeleton_bodies + 2 * at.dofs + 4 * body);
    return slerp(at, read_quat(at, at.b + rot), read_quat(at, at.c + rot));
}

INLINE Link blend_link(const Launch& launch, const Cursor& at, u32 body) {
    auto vector = [&](u32 table, float weight) {
        u32 offset = 12 * (table * launch.skeleton_bodies + body);
        return lerp(read_vector(at, at.b + offset), read_vector(at, at.c + offset), weight);
    };
    return {vector(0, at.blend), blend_rot(launch, at, body), vector(1, at.velocity_weight), vector(2, at.velocity_weight)};
}

INLINE Pose blend_pose(const Launch& launch, const Cursor& at, Placement where, u32 body) {
    Quat parent_rot = {{0.0f, 0.0f, 0.0f}, 1.0f};
    if (launch.out[LOCAL_ROT] && body > 0) {
        // The parent is the nearest body before this one whose subtree holds it.
        u32 parent = body - 1;
        while (read_table<BodyPlace>(launch, launch.bodies_at + parent * BODY_BYTES).subtree_end <= body) --parent;
        parent_rot = where.heading * blend_rot(launch, at, parent);
    }
    return {place(at, where, blend_link(launch, at, body)), parent_rot};
}

INLINE Dof blend_dof(const Launch& launch, const Cursor& at, u32 dof) {
    u32 vel = 4 * (9 * launch.skeleton_bodies + dof), pos = vel + 4 * at.dofs;
    float rate = lerp(read_clip<float>(at, at.b + vel), read_clip<float>(at, at.c + vel), at.velocity_weight);
    u32 kind = ball_kind(launch, dof);
    if (kind < BALL) {
        float early = read_clip<float>(at, at.b + pos);
        return {early + advance(at, read_clip<float>(at, at.c + pos) - early), rate};
    }
    u32 first = pos - 4 * (kind - BALL);
    Quat b = from_scaled_axis(read_vector(at, at.b + first)), c = from_scaled_axis(read_vector(at, at.c + first));
    return {part(to_scaled_axis(slerp(at, b, c)), kind - BALL), rate};
}

}  // namespace bodies

// The `compact` layout of shared/src/clip/compact.rs. Each thread walks its chain once in each frame.
#pragma once

#include "joints.cuh"

namespace compact {

INLINE u32 dof_velocities(const Launch& launch, ClipShape shape) {
    return joints::frame_layout(shape).end + 12 * launch.skeleton_bodies * shape.frames;
}

INLINE FrameLayout frame_layout(const Launch& launch, ClipShape shape) {
    FrameLayout frames = joints::frame_layout(shape);
    u32 codes = shape.dofs * (shape.flags & DOF_VEL_FLAG ? shape.frames : 1);
    return {frames.first, frames.stride, dof_velocities(launch, shape) + 4 * ((codes + 1) / 2)};
}

// The joints' values in the frame at this offset, at rest.
struct Still {
    const Cursor& at;
    u32 frame;

    __device__ Dof dof(u32 dof) const {
        float low = read_clip<float>(at, HEADER_BYTES + 4 * dof);
        float step = read_clip<float>(at, HEADER_BYTES + 4 * (at.dofs + dof));
        return {low + step * read_clip<u16>(at, frame + joints::ROOT_BYTES + 2 * dof), 0.0f};
    }
    __device__ joints::Ball ball(u32 dof) const { return {joints::ball_rotations(at, dof)(frame), {}}; }
};

INLINE Dof blend_dof(const Launch& launch, const Cursor& at, u32 dof) {
    // The dof's value, and its steps from frame b to c and from c to d.
    float pos, early, late;
    u32 kind = ball_kind(launch, dof);
    if (kind < BALL) {
        float b = Still{at, at.b}.dof(dof).pos, c = Still{at, at.c}.dof(dof).pos;
        pos = b + advance(at, c - b);
        early = c - b;
        late = Still{at, at.d}.dof(dof).pos - c;
    } else {
        u32 axis = kind - BALL;
        auto rotation = joints::ball_rotations(at, dof - axis);
        Quat b = rotation(at.b), c = rotation(at.c);
        pos = part(to_scaled_axis(slerp(at, b, c)), axis);
        early = part(own_turn(b, c), axis);
        late = part(own_turn(c, rotation(at.d)), axis);
    }

    ClipShape shape = read_clip<ClipShape>(at, 0);
    float fps = static_cast<float>(read_clip<ClipMotion>(at, sizeof(ClipShape)).fps);
    bool has_every_row = shape.flags & DOF_VEL_FLAG;
    auto velocity = [&](u32 frame, float step) {
        if (!has_every_row && frame + 1 < shape.frames) return step * fps;
        u32 code = (has_every_row ? frame * shape.dofs : 0) + dof;
        return fixed_step(shape.velocity_bits) * read_clip<short>(at, dof_velocities(launch, shape) + 2 * code);
    };
    return {pos, lerp(velocity(at.early, early), velocity(at.late, late), at.velocity_weight)};
}

// Vector `index` of the rows of body velocities.
INLINE Vec3 blend_velocity(const Launch& launch, const Cursor& at, u32 index) {
    ClipShape shape = read_clip<ClipShape>(at, 0);
    auto codes = [&](u32 frame) {
        u32 first = joints::frame_layout(shape).end + 6 * (2 * launch.skeleton_bodies * frame + index);
        return Vec3{1.0f * read_clip<short>(at, first), 1.0f * read_clip<short>(at, first + 2), 1.0f * read_clip<short>(at, first + 4)};
    };
    return fixed_step(shape.velocity_bits) * lerp(codes(at.early), codes(at.late), at.velocity_weight);
}

INLINE Pose pose_in_frame(const Launch& launch, const Cursor& at, u32 frame, u32 body) {
    Link root = {read_vector(at, frame), joints::root_rot(at, frame), {}, {}};
    return joints::walk_to(launch, Still{at, frame}, root, body);
}

// A body before it is placed in the world.
INLINE Pose blend_pose(const Launch& launch, const Cursor& at, u32 body) {
    Pose b = pose_in_frame(launch, at, at.b, body), c = pose_in_frame(launch, at, at.c, body);
    Link link = {
        lerp(b.link.pos, c.link.pos, at.blend),
        slerp(at, b.link.rot, c.link.rot),
        blend_velocity(launch, at, body),
        blend_velocity(launch, at, launch.skeleton_bodies + body),
    };
    return {link, launch.out[LOCAL_ROT] ? slerp(at, b.parent_rot, c.parent_rot) : b.parent_rot};
}

// The root's parent is the world, which the heading does not turn.
INLINE Pose placed(const Cursor& at, Placement where, u32 body, Pose pose) {
    return {place(at, where, pose.link), body == 0 ? pose.parent_rot : where.heading * pose.parent_rot};
}

}  // namespace compact

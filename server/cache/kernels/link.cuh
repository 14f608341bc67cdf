// The values that every layout computes for a row.
#pragma once

#include "cursor.cuh"

struct Dof { float pos, vel; };
struct Link { Vec3 pos; Quat rot; Vec3 vel, ang_vel; };
struct Pose { Link link; Quat parent_rot; };
struct Placement { Quat heading; Vec3 offset; };

INLINE Link place(const Cursor& at, Placement where, Link link) {
    Quat heading = where.heading;
    return {heading * (link.pos + at.travel) + where.offset, heading * link.rot, heading * link.vel, heading * link.ang_vel};
}

// The link with its origin moved to `point`, which is given in the link's frame.
INLINE Link at_point(Link link, Vec3 point) {
    Vec3 arm = link.rot * point;
    return {link.pos + arm, link.rot, link.vel + cross(link.ang_vel, arm), link.ang_vel};
}

INLINE DofJoint joint_of(const Launch& launch, u32 dof) {
    return read_table<DofJoint>(launch, launch.dofs_at + dof * DOF_BYTES + 16);
}

// BALL plus the dof's axis if the dof belongs to a ball, and otherwise some value below BALL.
INLINE u32 ball_kind(const Launch& launch, u32 dof) { return launch.has_balls ? joint_of(launch, dof).kind : 0; }

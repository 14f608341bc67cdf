// Dispatch on the layout. A layout is one file with one namespace, and a case in each switch here.
//
// No switch has a default, so the stand-in driver's build fails (-Werror=switch) if one lacks a case.
#pragma once

#include "bodies.cuh"
#include "joints.cuh"

INLINE Dof sample_dof(const Launch& launch, const Cursor& at, u32 dof) {
    switch (launch.layout) {
        case JOINTS: return joints::blend_dof(launch, at, dof);
        case BODIES: return bodies::blend_dof(launch, at, dof);
    }
    __builtin_unreachable();
}

// Whether `sample_body` uses its `root`.
INLINE bool needs_root(Layout layout) {
    switch (layout) {
        case JOINTS: return true;
        case BODIES: return false;
    }
    __builtin_unreachable();
}

// The root, before it is placed in the world.
INLINE Link sample_root(const Launch& launch, const Cursor& at) {
    switch (launch.layout) {
        case JOINTS: return joints::blend_root(at);
        case BODIES: return bodies::blend_link(launch, at, 0);
    }
    __builtin_unreachable();
}

// A body in the world. `root` is in the world already.
INLINE Pose sample_body(const Launch& launch, const Cursor& at, Placement where, Link root, u32 body) {
    switch (launch.layout) {
        case JOINTS: return joints::walk_to(launch, at, root, body);
        case BODIES: return bodies::blend_pose(launch, at, where, body);
    }
    __builtin_unreachable();
}

// Dispatch on each clip's layout. A layout is one file with one namespace, and a case in each switch here.
//
// No switch has a default, so the stand-in driver's build fails (-Werror=switch) if one lacks a case.
#pragma once

#include "bodies.cuh"
#include "compact.cuh"
#include "joints.cuh"

INLINE FrameLayout frame_layout(const Launch& launch, ClipShape shape) {
    switch (static_cast<Layout>(shape.layout)) {
        case JOINTS: return joints::frame_layout(shape);
        case BODIES: return bodies::frame_layout(launch, shape);
        case COMPACT: return compact::frame_layout(launch, shape);
    }
    __builtin_unreachable();
}

INLINE Dof sample_dof(const Launch& launch, const Cursor& at, u32 dof) {
    switch (at.layout) {
        case JOINTS: return joints::blend_dof(launch, at, dof);
        case BODIES: return bodies::blend_dof(launch, at, dof);
        case COMPACT: return compact::blend_dof(launch, at, dof);
    }
    __builtin_unreachable();
}

// Whether `sample_body` uses its `root`.
INLINE bool needs_root(Layout layout) {
    switch (layout) {
        case JOINTS: return true;
        case BODIES: return false;
        case COMPACT: return false;
    }
    __builtin_unreachable();
}

// The root, before it is placed in the world.
INLINE Link sample_root(const Launch& launch, const Cursor& at) {
    switch (at.layout) {
        case JOINTS: return joints::blend_root(at);
        case BODIES: return bodies::blend_link(launch, at, 0);
        case COMPACT: return compact::blend_pose(launch, at, 0).link;
    }
    __builtin_unreachable();
}

// A body in the world. `root` is in the world already.
INLINE Pose sample_body(const Launch& launch, const Cursor& at, Placement where, Link root, u32 body) {
    switch (at.layout) {
        case JOINTS: return joints::walk_to(launch, joints::Blended{at}, root, body);
        case BODIES: return bodies::blend_pose(launch, at, where, body);
        case COMPACT: return compact::placed(at, where, body, compact::blend_pose(launch, at, body));
    }
    __builtin_unreachable();
}

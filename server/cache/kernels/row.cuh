// From a query to its frames and its place in the world, for every kernel that reads clips.
#pragma once

#include "layout.cuh"

// A row is bad if its clip is not held or an input is not finite. It then has nothing else.
struct Row { bool is_bad; Cursor at; Placement where; };

// The row at `later` seconds after `time`, which is in seconds or in frames.
INLINE Row find_row(const Launch& launch, u32 query, double time, double later) {
    float yaw = narrowed(launch.yaw, query);
    Vec3 offset = {narrowed(launch.offset, query, 0), narrowed(launch.offset, query, 1), narrowed(launch.offset, query, 2)};
    Slot slot = find(launch, clip_of(launch, query));

    // Zero times a number is zero only if that number is finite.
    bool finite = 0.0 * time == 0.0 && dot({0.0f, 0.0f, 0.0f}, offset) == 0.0f && fabsf(yaw) <= MAX_YAW;
    if (!finite || slot.clip == VACANT || slot.skeleton != launch.skeleton) return {true, {}, {}};

    ClipShape shape = read<ClipShape>(launch.arena, slot.span, 0);
    Cursor at = locate(launch, slot.span, shape, frame_layout(launch, shape), time, later);
    return {false, at, {from_axis_angle({0.0f, 0.0f, 1.0f}, yaw), offset}};
}

// Leaves the mark that the host turns into an error, and gives the link of a bad row, which is NaN.
INLINE Link rejected(const Launch& launch, bool marks) {
    if (marks) store(launch.fault, launch.fault_tag);
    float nan = sqrtf(-1.0f);
    Vec3 vector = {nan, nan, nan};
    return {vector, {vector, nan}, vector, vector};
}

// Moves the link's linear velocity to its centre of mass, if the caller asked for that.
INLINE Link as_reported(const Launch& launch, Link link, u32 body) {
    if (launch.at_com) {
        link.vel = at_point(link, read_table<BodyParts>(launch, launch.bodies_at + body * BODY_BYTES + 32).com).vel;
    }
    return link;
}

// One body of a row that is not bad, in the world. Only the body's ancestors are placed.
INLINE Link sample_link(const Launch& launch, const Row& row, u32 body) {
    Link root = {};
    if (needs_root(row.at.layout)) root = place(row.at, row.where, sample_root(launch, row.at));
    return as_reported(launch, sample_body(launch, row.at, row.where, root, body).link, body);
}

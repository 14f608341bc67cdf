// Channels, as in shared/src/clip/channels.rs.
#pragma once

#include "cursor.cuh"

// The clip's entry for a channel, or an entry of width zero if the clip lacks it.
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
    u32 stride = entry.blend == EITHER ? 4 * ((entry.width + 31) / 32) : (entry.fraction_bits ? 2 : 4) * entry.width;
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
    auto value = [&](u32 frame) {
        if (!entry.fraction_bits) return read_clip<float>(at, frame + 4 * index);
        return fixed_step(entry.fraction_bits) * read_clip<short>(at, frame + 2 * index);
    };
    float from = value(early), to = value(late);
    return entry.blend == LINEAR ? lerp(from, to, at.blend) : at_late ? to : from;
}

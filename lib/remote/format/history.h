/* A part's history: where a remote has its bytes, and those of earlier versions. The part is cut into segments, each
 * with one whole copy, its anchor, and the deltas up to the present:
 *
 *     versions    v0        v1        v2        v3        v4, the part itself
 *     segment 0   whole ──► delta ──► delta ──► delta ──► delta
 *     segment 1                       delta ──► delta ──► delta
 *                                               whole ──┘
 *
 * A reader that has a version applies the deltas after it. One that has none starts from the whole copy. */
#ifndef TSR_REMOTE_FORMAT_HISTORY_H
#define TSR_REMOTE_FORMAT_HISTORY_H

#include "remote/codec/block.h"
#include "remote/format/object.h"

#define TSR_SEGMENT_BLOCKS 8
#define TSR_SEGMENT (TSR_SEGMENT_BLOCKS * TSR_CODED_BLOCK)
#define TSR_MAX_PIECE (TSR_SEGMENT_BLOCKS * (TSR_CODED_BLOCK + TSR_BLOCK_OVERHEAD))

enum { TSR_MAX_VERSIONS = 128 };

/* The coded blocks of one segment: a whole copy, or a delta. */
typedef struct {
    const tsr_object *object;
    uint32_t offset, size;
    uint64_t checksum; /* Of the coded bytes. */
} tsr_coded_piece;

typedef struct {
    tsr_coded_piece whole;
    uint32_t age; /* How many deltas come after it. */
    uint32_t delta_count;
    const tsr_coded_piece *deltas; /* The last leads to the part itself. */
} tsr_segment_history;

typedef struct {
    uint64_t size;
    size_t count;
    const uint64_t *digests; /* Of the versions, oldest first. */
    tsr_segment_history *segments;
} tsr_history;

static inline size_t tsr_count_segments(uint64_t part_size) {
    return tsr_ceil_div(part_size, TSR_SEGMENT);
}

static inline size_t tsr_size_of_segment(uint64_t part_size, size_t segment) {
    return tsr_min(TSR_SEGMENT, part_size - segment * TSR_SEGMENT);
}

static inline const tsr_coded_piece *tsr_last_deltas(const tsr_segment_history *segment, size_t count) {
    return segment->deltas + segment->delta_count - count;
}

/* The coded bytes of those. */
static inline uint64_t tsr_cost_of_deltas(const tsr_segment_history *segment, size_t count) {
    uint64_t cost = 0;
    for (size_t i = 0; i < count; i++)
        cost += tsr_last_deltas(segment, count)[i].size;
    return cost;
}

#endif

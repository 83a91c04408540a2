#include "remote/codec/sparse.h"

#include "remote/codec/sample.h"

enum { STEP_LEAP = 255 };

/* A move is its kind times GAPS, plus a gap. A skip changes nothing, and passes GAPS values times 1, 4, 16 or 64. */
enum { MOVE_DOWN, MOVE_UP, MOVE_LEAP, MOVE_SKIP };
enum { GAPS = 84, SKIPS = 4 };

typedef struct {
    const uint8_t *steps, *moves, *leaps;
    size_t step_count, move_count, leap_count;
} lists;

static inline size_t skipped_by(size_t skip) {
    return (size_t)GAPS << 2 * skip;
}

/* The difference is taken as a signed number of the values' width. */
TSR_ALWAYS_INLINE uint64_t zigzag_at(size_t width, const uint8_t *values, const uint8_t *base, size_t place) {
    size_t spare = 64 - 8 * width;
    uint64_t top = (tsr_value_at(width, values, place) - tsr_value_at(width, base, place)) << spare;
    return (top << 1 ^ -(top >> 63)) >> spare;
}

TSR_ALWAYS_INLINE void add_zigzag(size_t width, uint8_t *values, size_t place, uint64_t zigzag) {
    tsr_set_value(width, values, place, tsr_value_at(width, values, place) + (zigzag >> 1 ^ -(zigzag & 1)));
}

/* A move costs about as much as three steps, so an exponent counts as small if a third of its values changed. */
TSR_ALWAYS_INLINE uint8_t choose_bound(size_t width, size_t count, const uint8_t *values, const uint8_t *base) {
    enum { STEPS_A_MOVE = 3, MERE_CHANCE = 4 };
    int savings[UINT8_MAX + 1] = {0};
    for (size_t i = 0, stride = tsr_sample_stride(count); i < count; i += stride) {
        uint64_t before = tsr_value_at(width, base, i);
        savings[tsr_in_last_plane(width, before)] += (before != tsr_value_at(width, values, i)) * STEPS_A_MOVE - 1;
    }
    uint8_t bound = 0;
    for (int exponent = 0, saved = 0, most = MERE_CHANCE; exponent < UINT8_MAX; exponent++) {
        saved += savings[exponent];
        if (saved > most) {
            most = saved;
            bound = (uint8_t)(exponent + 1);
        }
    }
    return bound;
}

/* `others` marks the values that changed and are not small. */
TSR_ALWAYS_INLINE lists gather(size_t width, tsr_sparse_coder room, size_t count, const uint8_t *values,
                               const uint8_t *base, const uint64_t *others) {
    lists found = {.steps = room.steps, .moves = room.moves, .leaps = room.leaps};
    TSR_EACH_MARK (place, room.small, count) {
        uint64_t zigzag = zigzag_at(width, values, base, place);
        room.steps[found.step_count++] = (uint8_t)tsr_min(zigzag, STEP_LEAP);
        if (zigzag >= STEP_LEAP)
            tsr_set_value(width, room.leaps, found.leap_count++, zigzag);
    }
    size_t next = 0;
    TSR_EACH_MARK (place, others, count) {
        size_t gap = place - next;
        next = place + 1;
        while (gap >= GAPS) {
            size_t skip = (gap >= skipped_by(1)) + (gap >= skipped_by(2)) + (gap >= skipped_by(SKIPS - 1));
            room.moves[found.move_count++] = (uint8_t)(MOVE_SKIP * GAPS + skip);
            gap -= skipped_by(skip);
        }
        uint64_t zigzag = zigzag_at(width, values, base, place), kind = tsr_min(zigzag - 1, MOVE_LEAP);
        room.moves[found.move_count++] = (uint8_t)(kind * GAPS + gap);
        if (kind == MOVE_LEAP)
            tsr_set_value(width, room.leaps, found.leap_count++, zigzag);
    }
    return found;
}

/* Returns whether the moves stay within the values, and there are exactly as many leaps as are needed. */
TSR_ALWAYS_INLINE bool scatter(size_t width, lists given, const uint64_t *small, size_t count, uint8_t *values) {
    size_t leaps = 0;
    TSR_EACH_MARK (place, small, count) {
        uint8_t step = *given.steps++;
        if (step == STEP_LEAP && leaps == given.leap_count)
            return false;
        add_zigzag(width, values, place, step == STEP_LEAP ? tsr_value_at(width, given.leaps, leaps++) : step);
    }
    for (size_t i = 0, place = 0; i < given.move_count; i++) {
        size_t kind = given.moves[i] / GAPS, gap = given.moves[i] % GAPS;
        place += kind == MOVE_SKIP ? skipped_by(gap) : gap;
        if (place >= count || (kind == MOVE_LEAP && leaps == given.leap_count))
            return false;
        if (kind != MOVE_SKIP)
            add_zigzag(width, values, place++,
                       kind == MOVE_LEAP ? tsr_value_at(width, given.leaps, leaps++) : kind + 1);
    }
    return leaps == given.leap_count;
}

void tsr_put_sparse(const tsr_sparse_coder *coder, tsr_value_layout layout, const uint8_t *values, const uint8_t *base,
                    uint64_t *changed, tsr_encoder *out) {
    const tsr_plane_coder *planes = coder->planes;
    uint8_t bound = TSR_FOR_WIDTH(layout.width, choose_bound, layout.count, values, base);
    planes->kernels->mark_within(base, layout.count, layout.width, 0, bound, coder->small);
    for (size_t word = 0; word * TSR_MARKS_A_WORD < layout.count; word++)
        changed[word] &= ~coder->small[word];
    lists found = TSR_FOR_WIDTH(layout.width, gather, *coder, layout.count, values, base, changed);

    tsr_put_number(out, bound);
    tsr_put_number(out, found.move_count);
    tsr_put_number(out, found.leap_count);
    tsr_put_run(planes->runs, tsr_bytes_of(found.steps, found.step_count), out);
    tsr_put_run(planes->runs, tsr_bytes_of(found.moves, found.move_count), out);
    tsr_put_planes(planes, (tsr_value_layout){found.leap_count, layout.width}, found.leaps, NULL, out);
}

void tsr_take_sparse(const tsr_sparse_coder *coder, tsr_decoder *in, tsr_value_layout layout, uint8_t *values) {
    const tsr_plane_coder *planes = coder->planes;
    uint8_t bound = (uint8_t)tsr_take_at_most(in, UINT8_MAX);
    lists given = {.leaps = coder->leaps};
    given.step_count = planes->kernels->mark_within(values, layout.count, layout.width, 0, bound, coder->small);
    given.move_count = tsr_take_at_most(in, layout.count);
    given.leap_count = tsr_take_at_most(in, layout.count);
    given.steps = tsr_take_run(planes->runs, in, given.step_count, coder->steps);
    given.moves = tsr_take_run(planes->runs, in, given.move_count, coder->moves);
    tsr_take_planes(planes, in, (tsr_value_layout){given.leap_count, layout.width}, false, coder->leaps);
    if (!in->failed)
        tsr_require(in, TSR_FOR_WIDTH(layout.width, scatter, given, coder->small, layout.count, values));
}

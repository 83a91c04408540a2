#include "remote/codec/sparse.h"

enum { LONG_GAP = 255, LEAP = 0 };

/* The three lists, and their lengths. */
typedef struct {
    const uint8_t *gaps, *steps, *leaps;
    size_t gap_count, step_count, leap_count;
} changes;

TSR_ALWAYS_INLINE uint64_t load(size_t width, const uint8_t *values, size_t index) {
    uint64_t value = 0;
    memcpy(&value, values + index * width, width);
    return value;
}

TSR_ALWAYS_INLINE void store(size_t width, uint8_t *values, size_t index, uint64_t value) {
    memcpy(values + index * width, &value, width);
}

/* Only the low `width` bytes of the difference count, as a signed number. */
TSR_ALWAYS_INLINE uint64_t zigzag(size_t width, uint64_t difference) {
    size_t spare = 64 - 8 * width;
    uint64_t top = difference << spare;
    return (top << 1 ^ -(top >> 63)) >> spare;
}

static inline uint64_t unzigzag(uint64_t number) {
    return number >> 1 ^ -(number & 1);
}

TSR_ALWAYS_INLINE changes gather(size_t width, const tsr_sparse_coder *coder, size_t count, const uint8_t *values,
                                 const uint8_t *base, const uint64_t *marks) {
    uint8_t *gaps = coder->gaps, *steps = coder->steps, *leaps = coder->leaps;
    changes found = {.gaps = gaps, .steps = steps, .leaps = leaps};
    size_t next = 0;
    for (size_t first = 0; first < count; first += TSR_MARKS_A_WORD) {
        for (uint64_t word = *marks++; word; word &= word - 1) {
            size_t place = first + (size_t)__builtin_ctzll(word), gap = place - next;
            next = place + 1;
            for (; gap >= LONG_GAP; gap -= LONG_GAP)
                gaps[found.gap_count++] = LONG_GAP;
            gaps[found.gap_count++] = (uint8_t)gap;

            uint64_t step = zigzag(width, load(width, values, place) - load(width, base, place));
            steps[found.step_count++] = step > UINT8_MAX ? LEAP : (uint8_t)step;
            if (step > UINT8_MAX)
                store(width, leaps, found.leap_count++, step);
        }
    }
    return found;
}

/* Returns whether the lists agree with each other and stay within the values. */
TSR_ALWAYS_INLINE bool scatter(size_t width, changes given, size_t count, uint8_t *values) {
    size_t place = 0, steps = 0, leaps = 0;
    for (size_t i = 0; i < given.gap_count; i++) {
        place += given.gaps[i];
        if (given.gaps[i] == LONG_GAP)
            continue;
        if (place >= count || steps == given.step_count)
            return false;
        uint64_t step = given.steps[steps++];
        if (step == LEAP) {
            if (leaps == given.leap_count)
                return false;
            step = load(width, given.leaps, leaps++);
        }
        store(width, values, place, load(width, values, place) + unzigzag(step));
        place++;
    }
    return steps == given.step_count && leaps == given.leap_count && given.gaps[given.gap_count - 1] != LONG_GAP;
}

void tsr_put_sparse(const tsr_sparse_coder *coder, tsr_value_layout layout, const uint8_t *values, const uint8_t *base,
                    const uint64_t *marks, tsr_encoder *out) {
    changes found = TSR_FOR_WIDTH(layout.width, gather, coder, layout.count, values, base, marks);
    tsr_put_number(out, found.gap_count);
    tsr_put_number(out, found.step_count);
    tsr_put_number(out, found.leap_count);
    tsr_put_run(coder->planes->runs, tsr_bytes_of(found.gaps, found.gap_count), out);
    tsr_put_run(coder->planes->runs, tsr_bytes_of(found.steps, found.step_count), out);
    if (found.leap_count > 0)
        tsr_put_planes(coder->planes, (tsr_value_layout){found.leap_count, layout.width}, found.leaps, NULL, out);
}

void tsr_take_sparse(const tsr_sparse_coder *coder, tsr_decoder *in, tsr_value_layout layout, uint8_t *values) {
    changes given = {.leaps = coder->leaps};
    given.gap_count = tsr_take_at_most(in, layout.count);
    given.step_count = tsr_take_at_most(in, given.gap_count);
    given.leap_count = tsr_take_at_most(in, given.step_count);
    if (!tsr_require(in, given.step_count > 0))
        return;
    given.gaps = tsr_take_run(coder->planes->runs, in, given.gap_count, coder->gaps);
    given.steps = tsr_take_run(coder->planes->runs, in, given.step_count, coder->steps);
    if (given.leap_count > 0)
        tsr_take_planes(coder->planes, in, (tsr_value_layout){given.leap_count, layout.width}, false, coder->leaps);
    if (!in->failed)
        tsr_require(in, TSR_FOR_WIDTH(layout.width, scatter, given, layout.count, values));
}

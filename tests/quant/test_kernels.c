/* Compares every set of kernels that this CPU runs with the reference, bit for bit. Each buffer lies against an
 * unreadable page, first at its end and then at its start, or at an odd distance from one.
 *
 * A plain program, so that it cross-compiles with libc alone. An argument names a set that must be among them. */
#include <float.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "quant/kernels_choice.h"

enum { MAX_COUNT = 1 << 16, ROOM = MAX_COUNT * 4 + (1 << 16), GUARD = 1 << 16, CANARY = 0xA5, MARGIN = 64 };

/* How one call is made. */
typedef struct {
    size_t count;
    size_t gap;    /* Bytes between each buffer and its guard page. */
    bool at_start; /* Whether that page comes before the buffer. */
    bool each, affine, bypass_cache;
    int limit;
    uint32_t seed;
} trial;

/* A call's buffers. Those of the two calls that are compared start out equal. */
enum { VALUES, SCALES, ZERO_POINTS, OUT, SECOND_OUT, BUFFERS };
typedef struct {
    uint8_t *regions[BUFFERS];
    uint8_t *used[BUFFERS];
    size_t sizes[BUFFERS];
    trial how;
    uint64_t random;
} bench;

static uint32_t next_random(bench *b) {
    b->random = b->random * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(b->random >> 32);
}

static uint8_t *guarded_region(void) {
    uint8_t *map = mmap(NULL, GUARD + ROOM + GUARD, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (map == MAP_FAILED || mprotect(map + GUARD, ROOM, PROT_READ | PROT_WRITE) != 0) {
        perror("cannot map a buffer");
        exit(2);
    }
    return map + GUARD;
}

/* A buffer with the gap on one side and a margin on the other, all of which is compared afterwards. */
static void *take(bench *b, int which, size_t size) {
    b->sizes[which] = b->how.gap + size + MARGIN;
    b->used[which] = b->regions[which] + (b->how.at_start ? 0 : ROOM - b->sizes[which]);
    memset(b->used[which], CANARY, b->sizes[which]);
    return b->used[which] + (b->how.at_start ? b->how.gap : MARGIN);
}

/* Any bits at all, leaning to the exponents and dropped bits at which conversions change their ways. */
static float awkward_float(bench *b) {
    static const uint32_t exponents[] = {0, 1, 101, 102, 103, 104, 112, 113, 127, 142, 143, 254, 255};
    static const uint32_t endings[] = {0, 0x0FFF, 0x1000, 0x1001, 0x3000, 0x7FFF, 0x8000, 0x8001, 0xF000, 0xFFFF};
    uint32_t bits = next_random(b), choice = next_random(b);
    if (choice & 1)
        bits = (bits & ~TSR_F32_INFINITY) | exponents[(choice >> 8) % (sizeof exponents / sizeof *exponents)] << 23;
    if (choice & 2)
        bits = (bits & ~0xFFFFU) | endings[(choice >> 16) % (sizeof endings / sizeof *endings)];
    if ((choice & 12) == 0)
        bits = choice & 16 ? bits | 0x7F0000 : bits & ~0x7F0000U;
    return tsr_f32_of_bits(bits);
}

static const tsr_f32 *awkward_floats(bench *b) {
    tsr_f32 *values = take(b, VALUES, b->how.count * sizeof(float));
    for (size_t i = 0; i < b->how.count; i++)
        values[i] = awkward_float(b);
    return values;
}

/* In a trial of MAX_COUNT, every pattern. */
static const tsr_u16 *halves(bench *b) {
    tsr_u16 *values = take(b, VALUES, b->how.count * sizeof(uint16_t));
    for (size_t i = 0; i < b->how.count; i++)
        values[i] = (uint16_t)((i + b->how.seed) * 40503);
    return values;
}

static tsr_steps random_steps(bench *b) {
    static const float kinds[] = {1, 0.25F, 3, 0.014173228F, FLT_TRUE_MIN, 7 * FLT_TRUE_MIN, FLT_MIN, 1e30F};
    const size_t count = b->how.each ? b->how.count : 1;
    tsr_f32 *scales = take(b, SCALES, count * sizeof(float));
    int8_t *zero_points = take(b, ZERO_POINTS, count);
    for (size_t i = 0; i < count; i++) {
        scales[i] = kinds[next_random(b) % (sizeof kinds / sizeof *kinds)];
        zero_points[i] = (int8_t)(next_random(b) % 2 ? 0 : (int)(next_random(b) % 256) - 128);
    }
    return (tsr_steps){scales, b->how.affine ? zero_points : NULL, b->how.each};
}

/* Ties, their neighbours, zeros of either sign, and values past the limit. */
static float awkward_multiple(bench *b, float scale) {
    const int halves_wide = next_random(b) % 4 == 0 ? 2 : 3 * b->how.limit;
    float value = (float)(next_random(b) % (uint32_t)halves_wide) / 2 * scale;
    switch (next_random(b) % 4) {
    case 0:
        value = nextafterf(value, 0);
        break;
    case 1:
        value = nextafterf(value, INFINITY);
        break;
    case 2:
        value *= (float)(next_random(b) % 1000) / 999;
        break;
    default:
        break;
    }
    return next_random(b) % 2 ? value : -value;
}

static void call_range(const tsr_kernels *kernels, bench *b) {
    const size_t entries = b->how.each ? b->how.count : 1;
    tsr_i32 *high = take(b, OUT, entries * sizeof(int32_t));
    tsr_u32 *low = take(b, SECOND_OUT, entries * sizeof(uint32_t));
    for (size_t i = 0; i < entries; i++) {
        high[i] = b->how.affine ? (int32_t)(next_random(b) >> 1) : 0;
        low[i] = b->how.affine ? next_random(b) : 0;
    }
    (b->how.each ? kernels->range_each : kernels->range)(awkward_floats(b), b->how.count, high, low);
}

static void call_quantize(const tsr_kernels *kernels, bench *b) {
    const tsr_steps steps = random_steps(b);
    tsr_f32 *values = take(b, VALUES, b->how.count * sizeof(float));
    for (size_t i = 0; i < b->how.count; i++)
        values[i] = awkward_multiple(b, steps.scales[steps.each ? i : 0]);
    kernels->quantize(values, b->how.count, &steps, b->how.limit, take(b, OUT, b->how.count));
}

static void call_dequantize(const tsr_kernels *kernels, bench *b) {
    const tsr_steps steps = random_steps(b);
    uint8_t *values = take(b, VALUES, b->how.count);
    for (size_t i = 0; i < b->how.count; i++)
        values[i] = (uint8_t)next_random(b);
    tsr_f32 *out = take(b, OUT, b->how.count * sizeof(float));
    kernels->dequantize((const int8_t *)values, b->how.count, &steps, b->how.bypass_cache, out);
    if (kernels->fence)
        kernels->fence();
}

static void call_from_f16(const tsr_kernels *kernels, bench *b) {
    kernels->from_f16(halves(b), b->how.count, take(b, OUT, b->how.count * sizeof(float)));
}

static void call_from_bf16(const tsr_kernels *kernels, bench *b) {
    kernels->from_bf16(halves(b), b->how.count, take(b, OUT, b->how.count * sizeof(float)));
}

static void call_to_f16(const tsr_kernels *kernels, bench *b) {
    kernels->to_f16(awkward_floats(b), b->how.count, take(b, OUT, b->how.count * sizeof(uint16_t)));
}

static void call_to_bf16(const tsr_kernels *kernels, bench *b) {
    kernels->to_bf16(awkward_floats(b), b->how.count, take(b, OUT, b->how.count * sizeof(uint16_t)));
}

typedef struct {
    const char *name;
    void (*call)(const tsr_kernels *kernels, bench *b);
    unsigned variants; /* Its bits choose `each`, `affine`, and `bypass_cache` or `limit`. */
} operation;

static const operation operations[] = {
    {"range", call_range, 4},       {"quantize", call_quantize, 8},   {"dequantize", call_dequantize, 8},
    {"from_f16", call_from_f16, 1}, {"from_bf16", call_from_bf16, 1}, {"to_f16", call_to_f16, 1},
    {"to_bf16", call_to_bf16, 1},
};

static bench ours, reference;

static void run(const operation *op, const tsr_kernels *kernels, const trial *how, bench *b) {
    b->how = *how;
    b->random = how->seed;
    memset(b->sizes, 0, sizeof b->sizes);
    op->call(kernels, b);
}

static bool agrees(const operation *op, const tsr_kernels *kernels, const trial *how) {
    run(op, kernels, how, &ours);
    run(op, &tsr_kernels_reference, how, &reference);
    for (int i = 0; i < BUFFERS; i++) {
        if (ours.sizes[i] > 0 && memcmp(ours.used[i], reference.used[i], ours.sizes[i]) != 0) {
            printf("%s %s differs in buffer %d: count %zu, gap %zu, each %d, affine %d, limit %d, seed %u\n",
                   kernels->name, op->name, i, how->count, how->gap, how->each, how->affine, how->limit, how->seed);
            return false;
        }
    }
    return true;
}

static bool agrees_everywhere(const operation *op, const tsr_kernels *kernels) {
    static const size_t gaps[] = {0, 1, 2, 4, 7, 8, 12, 16};
    static uint32_t seed;
    for (unsigned variant = 0; variant < op->variants; variant++) {
        trial how = {.each = variant & 1, .affine = variant & 2, .bypass_cache = variant & 4};
        how.limit = variant & 4 ? 7 : 127;
        for (size_t place = 0; place < 2 * sizeof gaps / sizeof *gaps; place++) {
            how.gap = gaps[place / 2];
            how.at_start = place % 2;
            for (size_t count = 0; count <= 70; count++) {
                how.count = count < 70 ? count : place == 0 ? MAX_COUNT : 1000 + place;
                how.seed = seed++;
                if (!agrees(op, kernels, &how))
                    return false;
            }
        }
    }
    return true;
}

int main(int argc, char **argv) {
    for (int i = 0; i < BUFFERS; i++) {
        ours.regions[i] = guarded_region();
        reference.regions[i] = guarded_region();
    }
    const char *missing = argc > 1 ? argv[1] : NULL;
    bool passed = true;
    for (const tsr_kernels *const *entry = tsr_kernel_list; *entry; entry++) {
        const tsr_kernels *kernels = *entry;
        if (!tsr_kernels_run_here(kernels)) {
            printf("%s: skipped, since this CPU lacks it\n", kernels->name);
            continue;
        }
        for (size_t i = 0; i < sizeof operations / sizeof *operations; i++)
            passed &= agrees_everywhere(&operations[i], kernels);
        printf("%s: compared\n", kernels->name);
        if (missing && strcmp(missing, kernels->name) == 0)
            missing = NULL;
    }
    if (missing)
        printf("%s: not in this build\n", missing);
    return passed && !missing ? 0 : 1;
}

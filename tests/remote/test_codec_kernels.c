/* Compares the codecs' kernels for this CPU with the reference, bit for bit. Each buffer lies against an unreadable
 * page, at its end and then at its start, so every count also gives another alignment.
 *
 * A plain program, so that it cross-compiles with libc alone. An argument names the set that must be chosen. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "remote/codec/kernels_choice.h"

enum { MAX_COUNT = 300, ROOM = 1 << 16, COMPARED = MAX_COUNT * TSR_MAX_WIDTH };
enum { VALUES, BASE, MARKS, PLANES, BUFFERS = PLANES + TSR_MAX_WIDTH };
enum { SPLIT, SPLIT_XOR, JOIN, JOIN_XOR, MARK_CHANGES, MARK_WITHIN, PAIR, UNPAIR, CALLS };

typedef struct {
    int call;
    size_t count, width;
    bool at_start;
} trial;

typedef struct {
    uint8_t *regions[BUFFERS];
    uint64_t random;
} bench;

static uint8_t random_byte(bench *b) {
    b->random = b->random * 6364136223846793005U + 1442695040888963407U;
    return (uint8_t)(b->random >> 56);
}

static bench guarded_bench(void) {
    bench b = {0};
    for (int i = 0; i < BUFFERS; i++) {
        uint8_t *map = mmap(NULL, 3 * ROOM, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (map == MAP_FAILED || mprotect(map + ROOM, ROOM, PROT_READ | PROT_WRITE) != 0) {
            perror("cannot map a buffer");
            exit(2);
        }
        b.regions[i] = map + ROOM;
    }
    return b;
}

static uint8_t *random_buffer(bench *b, trial how, int which, size_t size) {
    uint8_t *buffer = b->regions[which] + (how.at_start ? 0 : ROOM - size);
    for (size_t i = 0; i < size; i++)
        buffer[i] = random_byte(b);
    return buffer;
}

static size_t run(const tsr_codec_kernels *kernels, bench *b, trial how) {
    size_t count = how.count, width = how.width, words = (count + TSR_MARKS_A_WORD - 1) / TSR_MARKS_A_WORD;
    uint8_t *values = random_buffer(b, how, VALUES, count * width), *base = random_buffer(b, how, BASE, count * width);
    uint64_t *marks = (uint64_t *)random_buffer(b, how, MARKS, words * sizeof *marks);
    uint8_t *planes[TSR_MAX_WIDTH] = {0};
    for (size_t k = 0; k < width; k++)
        planes[k] = random_buffer(b, how, PLANES + (int)k, how.call >= PAIR ? (count + 1) / 2 : count);
    uint8_t lowest = random_byte(b), span = random_byte(b);

    switch (how.call) {
    case SPLIT:
    case SPLIT_XOR:
        kernels->split(values, how.call == SPLIT_XOR ? base : NULL, count, width, planes);
        return 0;
    case JOIN:
    case JOIN_XOR:
        kernels->join((const uint8_t *const *)planes, count, width, how.call == JOIN_XOR, values);
        return 0;
    case MARK_CHANGES:
        for (size_t i = 0; i < count * width; i++) /* Single bits, so that no byte hides another. */
            base[i] = values[i] ^ (uint8_t)(random_byte(b) < 32 ? 1 << base[i] % 8 : 0);
        return kernels->mark_changes(values, base, count, width, marks);
    case MARK_WITHIN:
        return kernels->mark_within(values, count, width, lowest, span, marks);
    case PAIR:
        kernels->pair(values, count, lowest, planes[0]);
        return 0;
    default:
        kernels->unpair(planes[0], count, lowest, values);
        return 0;
    }
}

static bool agree(const tsr_codec_kernels *kernels, bench *ours, bench *reference, trial how) {
    bool same = run(kernels, ours, how) == run(&tsr_codec_kernels_reference, reference, how);
    size_t from = how.at_start ? 0 : ROOM - COMPARED;
    for (int i = 0; i < BUFFERS; i++)
        same = same && memcmp(ours->regions[i] + from, reference->regions[i] + from, COMPARED) == 0;
    if (!same)
        fprintf(stderr, "%s differs in call %d, for %zu values of %zu bytes\n", kernels->name, how.call, how.count,
                how.width);
    return same;
}

int main(int argc, char **argv) {
    const tsr_codec_kernels *kernels = tsr_best_codec_kernels();
    if (argc > 1 && strcmp(argv[1], kernels->name) != 0) {
        fprintf(stderr, "the kernels are %s, expected %s\n", kernels->name, argv[1]);
        return 1;
    }
    bench ours = guarded_bench(), reference = guarded_bench();
    for (int call = 0; call < CALLS; call++)
        for (size_t width = 1; width <= (call >= PAIR ? 1 : TSR_MAX_WIDTH); width *= 2)
            for (size_t count = 0; count <= MAX_COUNT; count += count < 130 ? 1 : 17)
                if (!agree(kernels, &ours, &reference, (trial){call, count, width, false}) ||
                    !agree(kernels, &ours, &reference, (trial){call, count, width, true}))
                    return 1;
    printf("%s agrees with the reference\n", kernels->name);
    return 0;
}

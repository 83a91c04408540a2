/* The codec alone, on one thread. Both arguments are files of raw bf16 values, read into memory beforehand. */
#include <stdio.h>
#include <sys/stat.h>

#include "bench.h"
#include "remote/codec/block.h"

static tsr_error err;

#define CHECK(call) ((call) == TSR_OK ? (void)0 : die(#call, err.message))

typedef struct {
    double making, applying;
} timings;

/* Unlike the wall clock, it leaves out what other programs take of the core. */
static double cpu_seconds(void) {
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return (double)used.tv_sec + (double)used.tv_nsec / 1e9;
}

/* Every page is touched, so that no fault is timed. */
static uint8_t *allocate(size_t size) {
    uint8_t *memory = malloc(size);
    if (!memory)
        die("malloc", strerror(ENOMEM));
    return memset(memory, 1, size);
}

static uint8_t *read_file(const char *path, size_t *size) {
    struct stat facts;
    FILE *file = fopen(path, "rb");
    if (!file || fstat(fileno(file), &facts) != 0)
        die(path, strerror(errno));
    *size = (size_t)facts.st_size;
    uint8_t *bytes = allocate(*size);
    if (fread(bytes, *size, 1, file) != 1)
        die(path, "cannot read it");
    fclose(file);
    return bytes;
}

static timings time_delta(char **arguments) {
    size_t size, new_size;
    uint8_t *old = read_file(arguments[0], &size), *new = read_file(arguments[1], &new_size);
    if (size != new_size)
        die(arguments[1], "the versions differ in size");
    size_t capacity = size + tsr_ceil_div(size, TSR_CODED_BLOCK) * TSR_BLOCK_OVERHEAD;
    tsr_encoder out = tsr_encoder_into(allocate(capacity), capacity);
    tsr_block_coder *coder;
    CHECK(tsr_block_coder_new(&coder, &err));

    double start = cpu_seconds();
    for (size_t at = 0; at < size; at += TSR_CODED_BLOCK) {
        tsr_bytes block = tsr_bytes_of(new + at, tsr_min(size - at, TSR_CODED_BLOCK));
        CHECK(tsr_block_encode(coder, TSR_DTYPE_BF16, block, old + at, &out, &err));
    }
    double made = cpu_seconds();
    tsr_decoder in = tsr_decode(tsr_encoded(&out));
    for (size_t at = 0; at < size; at += TSR_CODED_BLOCK)
        CHECK(tsr_block_decode(coder, &in, true, old + at, tsr_min(size - at, TSR_CODED_BLOCK), &err));
    timings seconds = {made - start, cpu_seconds() - made};

    if (memcmp(old, new, size) != 0)
        die(arguments[1], "the delta gave other bytes");
    tsr_block_coder_free(coder);
    free(out.data);
    free(new);
    free(old);
    return seconds;
}

double time_make_delta(char **arguments) {
    return time_delta(arguments).making;
}

double time_apply_delta(char **arguments) {
    return time_delta(arguments).applying;
}

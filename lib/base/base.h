/* Small helpers for every layer. All inline, so that code built on the public API may use them too. */
#ifndef TSR_BASE_BASE_H
#define TSR_BASE_BASE_H

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "tsrdb.h"

_Static_assert(sizeof(size_t) == 8 && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "hosts are 64-bit little-endian");

#define TSR_KIB ((size_t)1 << 10)
#define TSR_MIB ((size_t)1 << 20)
#define TSR_COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* tsr_fail, with a result that the compiler and the static analyzer can see is not TSR_OK. */
#define TSR_FAIL(err, status, ...) ((void)tsr_fail((err), (status), __VA_ARGS__), (status))

/* Returns a failure to the caller. Only for functions that hold nothing to release. */
#define TSR_TRY(call)               \
    do {                            \
        tsr_status tried_ = (call); \
        if (tried_ != TSR_OK)       \
            return tried_;          \
    } while (0)

/* Fails a public function that was given NULL where it needs something. */
#define TSR_NEED(condition, err)                                                                   \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return TSR_FAIL((err), TSR_ERR_ARGUMENT, "%s: a required argument is NULL", __func__); \
    } while (0)

/* The same for the handle that a function gives out, which it also clears. */
#define TSR_NEED_OUT(out, err) \
    do {                       \
        TSR_NEED(out, err);    \
        *(out) = NULL;         \
    } while (0)

static inline uint64_t tsr_min(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static inline uint64_t tsr_max(uint64_t a, uint64_t b) {
    return a > b ? a : b;
}

static inline uint64_t tsr_ceil_div(uint64_t value, uint64_t divisor) {
    return value / divisor + (value % divisor != 0);
}

static inline uint64_t tsr_align_up(uint64_t value, uint64_t alignment) {
    return tsr_ceil_div(value, alignment) * alignment;
}

/* Whether `text` is well-formed UTF-8, in which NUL is allowed. */
static inline bool tsr_is_utf8(const char *text, size_t size) {
    static const uint32_t shortest[] = {0, 0x80, 0x800, 0x10000}; /* The first code point that needs each length. */
    const uint8_t *bytes = (const uint8_t *)text;
    for (size_t at = 0; at < size;) {
        uint32_t lead = bytes[at++];
        if (lead < 0x80)
            continue;
        size_t tail = lead >= 0xF0 ? 3 : lead >= 0xE0 ? 2 : 1;
        if (lead < 0xC0 || lead >= 0xF8 || tail > size - at)
            return false;
        uint32_t point = lead & (0x3FU >> tail);
        for (size_t end = at + tail; at < end; at++) {
            if ((bytes[at] & 0xC0) != 0x80)
                return false;
            point = point << 6 | (bytes[at] & 0x3F);
        }
        if (point < shortest[tail] || point > 0x10FFFF || (point >= 0xD800 && point <= 0xDFFF))
            return false;
    }
    return true;
}

/* From some fixed moment, whatever is done to the wall clock. */
static inline int64_t tsr_now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

static inline int64_t tsr_now_ms(void) {
    return tsr_now_ns() / 1000000;
}

static inline void tsr_sleep_ms(int64_t milliseconds) {
    nanosleep(&(struct timespec){.tv_sec = milliseconds / 1000, .tv_nsec = milliseconds % 1000 * 1000000}, NULL);
}

static inline tsr_status tsr_out_of_memory(tsr_error *err) {
    return TSR_FAIL(err, TSR_ERR_MEMORY, "out of memory");
}

/* "cannot <action> <path>: <reason>", for an errno value. */
static inline tsr_status tsr_fail_system(tsr_error *err, int code, const char *action, const char *path) {
    tsr_status status = code == ENOMEM ? TSR_ERR_MEMORY : TSR_ERR_IO;
    tsr_fail(err, status, "cannot %s %s: %s", action, path, strerror(code));
    if (err)
        err->system_error = code;
    return status;
}

/* Reports a failure that was caught in a local tsr_error, so that it could be examined first. */
static inline tsr_status tsr_pass(tsr_error *err, const tsr_error *failure) {
    if (err)
        *err = *failure;
    return failure->status == TSR_OK ? TSR_ERR_ARGUMENT : failure->status;
}

/* Asks a progress callback, which may be absent, whether to go on. */
static inline tsr_status tsr_report(const tsr_progress *progress, uint64_t done, uint64_t total, tsr_error *err) {
    if (progress && progress->report && !progress->report(progress->context, done, total))
        return TSR_FAIL(err, TSR_ERR_CANCELLED, "cancelled");
    return TSR_OK;
}

/* Makes room for `needed` items in a growing array. `items` is the address of the array's pointer. */
static inline tsr_status tsr_reserve(void *items, size_t *capacity, size_t needed, size_t item_size, tsr_error *err) {
    if (needed <= *capacity)
        return TSR_OK;
    size_t grown = tsr_max(tsr_max(needed, *capacity * 2), 8), bytes = 0;
    void *array = NULL;
    memcpy(&array, items, sizeof array);
    if (__builtin_mul_overflow(grown, item_size, &bytes) || !(array = realloc(array, bytes)))
        return tsr_out_of_memory(err);
    memcpy(items, &array, sizeof array);
    *capacity = grown;
    return TSR_OK;
}

enum { TSR_MAX_STRUCT = 1024 };

/* Copies a caller's sized struct, or NULL, into ours. Fields that an older caller lacks become zero; a newer caller may
 * not set fields that we lack. A new field must start past the old sizeof: the old padding may hold anything. */
static inline tsr_status tsr_read_sized(void *ours, size_t our_size, const void *theirs, const char *type,
                                        tsr_error *err) {
    size_t their_size = 0;
    memset(ours, 0, our_size);
    if (theirs) {
        memcpy(&their_size, theirs, sizeof their_size);
        if (their_size < sizeof their_size || their_size > TSR_MAX_STRUCT)
            return TSR_FAIL(err, TSR_ERR_ARGUMENT, "%s.struct_size is %zu, expected %zu", type, their_size, our_size);
        static const uint8_t zeros[TSR_MAX_STRUCT];
        if (their_size > our_size && memcmp((const uint8_t *)theirs + our_size, zeros, their_size - our_size) != 0)
            return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "%s sets a field that tsrdb " TSR_VERSION " lacks", type);
        memcpy(ours, theirs, tsr_min(our_size, their_size));
    }
    memcpy(ours, &our_size, sizeof our_size);
    return TSR_OK;
}

/* Fills as much of a caller's sized struct, or NULL, as both sides know. */
static inline void tsr_write_sized(void *theirs, const void *ours, size_t our_size) {
    size_t their_size = 0;
    if (theirs)
        memcpy(&their_size, theirs, sizeof their_size);
    if (their_size > sizeof their_size)
        memcpy((char *)theirs + sizeof their_size, (const char *)ours + sizeof their_size,
               tsr_min(our_size, their_size) - sizeof their_size);
}

/* Refuses, before any work, an output that tsr_write_sized would leave unfilled. NULL passes. */
static inline tsr_status tsr_check_sized(const void *theirs, size_t our_size, const char *type, tsr_error *err) {
    size_t their_size = our_size;
    if (theirs)
        memcpy(&their_size, theirs, sizeof their_size);
    if (their_size <= sizeof their_size || their_size > TSR_MAX_STRUCT)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "%s.struct_size is %zu, expected %zu", type, their_size, our_size);
    return TSR_OK;
}

#define TSR_READ_SIZED(type, ours, theirs, err) tsr_read_sized((ours), sizeof(type), (theirs), #type, (err))
#define TSR_CHECK_SIZED(type, theirs, err) tsr_check_sized((theirs), sizeof(type), #type, (err))

#endif

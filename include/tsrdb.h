/* tsrdb: a zero-copy, memory-mapped tensor store.
 *
 * A store is a directory of collections. A collection maps names to tensors. A snapshot is one collection at one
 * generation, a view borrows a tensor from it, and a transaction changes any collections, all or nothing.
 *
 * These rules hold for every function unless it says otherwise.
 *   Errors     A tsr_status is returned and `err`, unless NULL, says why. Handles in `out` parameters are NULL after a
 *              failure. Any call may fail with TSR_ERR_ARGUMENT or TSR_ERR_MEMORY, and any that reads a store with
 *              TSR_ERR_IO, TSR_ERR_CORRUPT or TSR_ERR_UNSUPPORTED. Nothing is printed and nothing aborts.
 *   Ownership  Arguments are only read, and only during the call. A handle in an `out` parameter is the caller's to
 *              release; releasing NULL is fine. Handles may be released in any order. What a callback is given lasts
 *              until it returns.
 *   Threads    Stores, snapshots and views serve any number of threads and survive fork(). A transaction or an iterator
 *              serves one thread at a time. Callbacks run on the calling thread, with no lock held that would stop
 *              them from using the store, except a tsr_meta_merge. Nothing here is async-signal-safe.
 *   Structs    One that starts with `struct_size` may grow in later releases: zero it and set that field to its sizeof,
 *              as TSR_SIZED does. Zero is the default of every option, and NULL options are all defaults.
 *   Names      UTF-8, at most TSR_MAX_NAME bytes. A NULL collection is "main"; a collection's name is never empty.
 *   Paths      One that starts like a URL, as "s3://" or "s3:/", is a bad argument. "./" in front makes it local.
 */
#ifndef TSRDB_H
#define TSRDB_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TSR_VERSION "0.2.0"
#define TSR_FORMAT_VERSION 1
#define TSR_PACK_VERSION 1
#define TSR_MAX_RANK 32
#define TSR_MAX_NAME 510
#define TSR_ALIGNMENT 64 /* Of every whole tensor in a store. */

#define TSR_API __attribute__((visibility("default")))

/** A sized struct as a C value: `TSR_SIZED(tsr_store_options, .create = true)`. */
#define TSR_SIZED(type, ...) ((type){.struct_size = sizeof(type), __VA_ARGS__})

/* ---- Errors and the library ---------------------------------------------------------------------------------- */

/** The numbers never change. Later releases may add more. */
typedef enum tsr_status {
    TSR_OK = 0,
    TSR_ERR_ARGUMENT = 1,         /* The call makes no sense as made. */
    TSR_ERR_MEMORY = 2,           /* An allocation or a mapping failed. */
    TSR_ERR_IO = 3,               /* The system refused; see tsr_error.system_error. */
    TSR_ERR_NOT_FOUND = 4,        /* No such store, collection, tensor, key or file. */
    TSR_ERR_EXISTS = 5,           /* The name or file is taken. */
    TSR_ERR_NOT_A_STORE = 6,      /* The path holds something else. */
    TSR_ERR_CORRUPT = 7,          /* The store is damaged. */
    TSR_ERR_UNSUPPORTED = 8,      /* Sound, but beyond this release. */
    TSR_ERR_CONFLICT = 9,         /* Another writer changed what this one relied on. */
    TSR_ERR_CANCELLED = 10,       /* A callback asked to stop. */
    TSR_ERR_OUTCOME_UNKNOWN = 11, /* The commit is visible, but may not survive a power loss. */
    TSR_ERR_DTYPE = 12,           /* The dtype is unknown, or not the one needed. */
    TSR_ERR_SHAPE = 13,           /* A shape overflows, or does not fit its dtype or payload. */
    TSR_ERR_RANGE = 14,           /* An index lies outside the tensor. */
    TSR_ERR_NEEDS_COPY = 15,      /* These values can be copied or converted, but not borrowed. */
    TSR_ERR_BUFFER = 16,          /* The output is too short. */
    TSR_ERR_EMPTY = 17,           /* There are no values to work on. */
    TSR_ERR_SCALE = 18,           /* A scale is not finite, or not positive. */
    TSR_ERR_NOT_FINITE = 19,      /* The input holds a NaN or an infinity. */
    TSR_ERR_QUANT = 20,           /* Quantization parameters are missing, misshapen or of an unknown kind. */
    TSR_ERR_TRUNCATED = 21,       /* Input from outside a store ends early. */
    TSR_ERR_FORMAT = 22,          /* Input from outside a store breaks the rules of its format. */
    TSR_ERR_LIMIT = 23,           /* Input passes a stated limit. */
    TSR_ERR_DEVICE = 24,          /* A GPU or its driver is absent, or has failed. */
    TSR_ERR_REFUSED = 25,         /* A remote denies the request, or there are no credentials for it. */
    TSR_ERR_UNREACHABLE = 26      /* A remote gave no usable answer, however often it was asked. */
} tsr_status;

/** Caller-owned, and written only on failure. */
typedef struct tsr_error {
    tsr_status status;
    int system_error; /* An errno value, or 0. */
    char message[2040];
} tsr_error;

/** Returns false to cancel, which fails the call with TSR_ERR_CANCELLED. Counts are bytes; `total` is 0 if unknown. */
typedef struct tsr_progress {
    bool (*report)(void *context, uint64_t done, uint64_t total);
    void *context;
} tsr_progress;

/** Takes the next piece of a stream. Any status but TSR_OK ends the stream and is returned to its caller. */
typedef struct tsr_sink {
    tsr_status (*write)(void *context, const void *data, size_t size, tsr_error *err);
    void *context;
} tsr_sink;

/** The version of the library in use. A static string. */
TSR_API const char *tsr_version(void);

/** A short name such as "not found". A static string, never NULL. */
TSR_API const char *tsr_status_name(tsr_status status);

/** Fills `err`, unless NULL, and returns `status`: for callbacks and layers on top. The arguments may include
 *  err->message, to add context to it. */
TSR_API tsr_status tsr_fail(tsr_error *err, tsr_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/** Caps the threads of each hashing or quantizing call, for the whole process. 0 restores the default: TSRDB_THREADS
 *  from the environment, or else the CPUs that the process may run on, within its cgroup's CPU quota (a few more
 *  while they wait for a disk). Threads never outlive their call or transaction. */
TSR_API void tsr_set_threads(unsigned count);

/** That cap, or the default in its place. */
TSR_API unsigned tsr_get_threads(void);

/** Frees memory that a function documents as "freed with tsr_free". */
TSR_API void tsr_free(void *memory);

/* ---- Dtypes -------------------------------------------------------------------------------------------------- */

typedef enum tsr_kind {
    TSR_KIND_BOOL = 0,
    TSR_KIND_SIGNED = 1,
    TSR_KIND_UNSIGNED = 2,
    TSR_KIND_FLOAT = 3,
    TSR_KIND_COMPLEX = 4,
    TSR_KIND_QSIGNED = 5,   /* Integers that mean nothing without a scale. */
    TSR_KIND_QUNSIGNED = 6, /* The same, unsigned. */
    TSR_KIND_BITS = 7,      /* Opaque units. */
    TSR_KIND_BLOCK = 8      /* ggml blocks, which carry their own scales. The last dimension holds whole blocks. */
} tsr_kind;

/* Symbol, tag, name, kind, values per unit, bytes per unit. Tags are stored on disk and never reused: 0 to 11 are
 * bytecon's, and a ggml type is 64 plus ggml's id. Values narrower than a byte pack lowest bits first, across rows. */
#define TSR_DTYPES(X)                              \
    X(F64, 0, "f64", FLOAT, 1, 8)                  \
    X(F32, 1, "f32", FLOAT, 1, 4)                  \
    X(F16, 2, "f16", FLOAT, 1, 2)                  \
    X(BF16, 3, "bf16", FLOAT, 1, 2)                \
    X(I64, 4, "i64", SIGNED, 1, 8)                 \
    X(I32, 5, "i32", SIGNED, 1, 4)                 \
    X(I16, 6, "i16", SIGNED, 1, 2)                 \
    X(I8, 7, "i8", SIGNED, 1, 1)                   \
    X(U64, 8, "u64", UNSIGNED, 1, 8)               \
    X(U32, 9, "u32", UNSIGNED, 1, 4)               \
    X(U8, 10, "u8", UNSIGNED, 1, 1)                \
    X(BOOL, 11, "bool", BOOL, 1, 1)                \
    X(QINT8, 12, "qint8", QSIGNED, 1, 1)           \
    X(U16, 13, "u16", UNSIGNED, 1, 2)              \
    X(C32, 14, "c32", COMPLEX, 1, 4)               \
    X(C64, 15, "c64", COMPLEX, 1, 8)               \
    X(C128, 16, "c128", COMPLEX, 1, 16)            \
    X(F8_E5M2, 17, "f8_e5m2", FLOAT, 1, 1)         \
    X(F8_E4M3FN, 18, "f8_e4m3fn", FLOAT, 1, 1)     \
    X(F8_E5M2FNUZ, 19, "f8_e5m2fnuz", FLOAT, 1, 1) \
    X(F8_E4M3FNUZ, 20, "f8_e4m3fnuz", FLOAT, 1, 1) \
    X(F8_E8M0, 21, "f8_e8m0", FLOAT, 1, 1)         \
    X(F6_E2M3, 22, "f6_e2m3", FLOAT, 4, 3)         \
    X(F6_E3M2, 23, "f6_e3m2", FLOAT, 4, 3)         \
    X(F4_E2M1, 24, "f4_e2m1", FLOAT, 2, 1)         \
    X(I4, 25, "i4", SIGNED, 2, 1)                  \
    X(U4, 26, "u4", UNSIGNED, 2, 1)                \
    X(I2, 27, "i2", SIGNED, 4, 1)                  \
    X(U2, 28, "u2", UNSIGNED, 4, 1)                \
    X(QUINT8, 29, "quint8", QUNSIGNED, 1, 1)       \
    X(QINT32, 30, "qint32", QSIGNED, 1, 4)         \
    X(QUINT4X2, 31, "quint4x2", QUNSIGNED, 2, 1)   \
    X(QUINT2X4, 32, "quint2x4", QUNSIGNED, 4, 1)   \
    X(BITS1X8, 33, "bits1x8", BITS, 1, 1)          \
    X(BITS2X4, 34, "bits2x4", BITS, 1, 1)          \
    X(BITS4X2, 35, "bits4x2", BITS, 1, 1)          \
    X(BITS8, 36, "bits8", BITS, 1, 1)              \
    X(BITS16, 37, "bits16", BITS, 1, 2)            \
    X(Q4_0, 66, "q4_0", BLOCK, 32, 18)             \
    X(Q4_1, 67, "q4_1", BLOCK, 32, 20)             \
    X(Q5_0, 70, "q5_0", BLOCK, 32, 22)             \
    X(Q5_1, 71, "q5_1", BLOCK, 32, 24)             \
    X(Q8_0, 72, "q8_0", BLOCK, 32, 34)             \
    X(Q8_1, 73, "q8_1", BLOCK, 32, 36)             \
    X(Q2_K, 74, "q2_k", BLOCK, 256, 84)            \
    X(Q3_K, 75, "q3_k", BLOCK, 256, 110)           \
    X(Q4_K, 76, "q4_k", BLOCK, 256, 144)           \
    X(Q5_K, 77, "q5_k", BLOCK, 256, 176)           \
    X(Q6_K, 78, "q6_k", BLOCK, 256, 210)           \
    X(Q8_K, 79, "q8_k", BLOCK, 256, 292)           \
    X(IQ2_XXS, 80, "iq2_xxs", BLOCK, 256, 66)      \
    X(IQ2_XS, 81, "iq2_xs", BLOCK, 256, 74)        \
    X(IQ3_XXS, 82, "iq3_xxs", BLOCK, 256, 98)      \
    X(IQ1_S, 83, "iq1_s", BLOCK, 256, 50)          \
    X(IQ4_NL, 84, "iq4_nl", BLOCK, 32, 18)         \
    X(IQ3_S, 85, "iq3_s", BLOCK, 256, 110)         \
    X(IQ2_S, 86, "iq2_s", BLOCK, 256, 82)          \
    X(IQ4_XS, 87, "iq4_xs", BLOCK, 256, 136)       \
    X(IQ1_M, 93, "iq1_m", BLOCK, 256, 56)          \
    X(TQ1_0, 98, "tq1_0", BLOCK, 256, 54)          \
    X(TQ2_0, 99, "tq2_0", BLOCK, 256, 66)          \
    X(MXFP4, 103, "mxfp4", BLOCK, 32, 17)          \
    X(NVFP4, 104, "nvfp4", BLOCK, 64, 36)          \
    X(Q1_0, 105, "q1_0", BLOCK, 128, 18)           \
    X(Q2_0, 106, "q2_0", BLOCK, 64, 18)

#define TSR_AS_ENUM(symbol, tag, name, kind, values, bytes) TSR_DTYPE_##symbol = (tag),
typedef enum tsr_dtype { TSR_DTYPES(TSR_AS_ENUM) TSR_DTYPE_LIMIT = 0xFFFF /* Above every tag, for good. */ } tsr_dtype;
#undef TSR_AS_ENUM

typedef struct tsr_dtype_info {
    const char *name;
    tsr_dtype dtype;
    tsr_kind kind;
    uint32_t unit_values; /* A unit is the fewest values that fill whole bytes. */
    uint32_t unit_bytes;
} tsr_dtype_info;

/** Static facts about a dtype, or NULL for an unknown tag. */
TSR_API const tsr_dtype_info *tsr_dtype_describe(tsr_dtype dtype);

/** A static string; "unknown" for an unknown tag. */
TSR_API const char *tsr_dtype_name(tsr_dtype dtype);

/** Returns TSR_ERR_DTYPE for an unknown name. */
TSR_API tsr_status tsr_dtype_parse(const char *name, tsr_dtype *out, tsr_error *err);

/** The bytes of a packed payload. Returns TSR_ERR_DTYPE, or TSR_ERR_SHAPE if the rank is too high, a dimension or the
 *  size passes INT64_MAX, or the last dimension splits a ggml block. */
TSR_API tsr_status tsr_payload_size(tsr_dtype dtype, uint32_t rank, const uint64_t *shape, uint64_t *out,
                                    tsr_error *err);

/* ---- Tensors ------------------------------------------------------------------------------------------------- */

typedef enum tsr_scheme {
    TSR_SCHEME_SYMMETRIC = 1, /* value = stored * scale */
    TSR_SCHEME_AFFINE = 2     /* value = (stored - zero point) * scale */
} tsr_scheme;

/** Quantization parameters, for integer and float dtypes.
 *
 *  They cut the tensor into blocks, each with one scale. block[i] consecutive indices of axis i share a block, the last
 *  block may be short, and 0 stands for the whole axis. Scales are row-major over the grid of blocks. For a matrix:
 *  {0, 0} or NULL is per tensor, {1, 0} per row, {1, 32} groups of 32 in each row, and {128, 128} tiles. */
typedef struct tsr_quant {
    size_t struct_size;
    tsr_scheme scheme;
    tsr_dtype scale_dtype; /* f64, f32, f16, bf16 or a float8. Scales are finite and positive. */
    tsr_dtype zero_dtype;  /* Affine only: an integer dtype of 8 bits or more, f32 or f64. */
    const uint64_t *block;
    uint64_t count; /* Of scales, and of zero points. */
    const void *scales;
    const void *zero_points;
} tsr_quant;

/** Where a tensor sits inside a larger one that several writers share. Both arrays have the tensor's rank. */
typedef struct tsr_shard {
    const uint64_t *global_shape;
    const uint64_t *offset;
} tsr_shard;

/** What a slice took from one axis of the whole tensor: `count` indices from `first`, `step` apart. */
typedef struct tsr_axis {
    uint64_t first;
    uint64_t count;
    int64_t step;
    bool dropped; /* Picked by a single index, so absent from the slice's shape. */
} tsr_axis;

/** Describes little-endian values in memory, and owns nothing. */
typedef struct tsr_tensor {
    size_t struct_size;
    tsr_dtype dtype;
    uint32_t rank;
    const uint64_t *shape;  /* Outermost first, in values. */
    const int64_t *strides; /* In bytes, or NULL if packed row-major. The last steps from unit to unit. */
    const void *data;       /* The value at index 0 of every axis. NULL in a view that holds only a header. */
    uint64_t size;          /* Bytes when packed: what tsr_payload_size gives. */
    const tsr_quant *quant; /* Or NULL. In a slice, these are the parameters of `whole`, on its grid. */
    const tsr_shard *shard; /* Or NULL, as in every slice. */

    /* Set by the library in a slice, and otherwise NULL. */
    const struct tsr_tensor *whole; /* The header that was sliced. Its data may be NULL. */
    const tsr_axis *axes;           /* One for each axis of `whole`. */
} tsr_tensor;

#define TSR_OPEN INT64_MIN /* A start or stop left out, as in `a[:5]`. */

/** One axis of a slice, as in NumPy: negative numbers count from the end, and ends are clamped. A step of 0 picks the
 *  single index `start` and drops the axis. Axes after the last range are taken whole. */
typedef struct tsr_range {
    int64_t start, stop, step;
} tsr_range;

/** Parses NumPy's notation, such as "0:8,...,::-1,3", for a tensor of `rank`. `ranges` has room for `rank` entries.
 *  Returns TSR_ERR_ARGUMENT for bad syntax, or TSR_ERR_RANGE for too many axes. */
TSR_API tsr_status tsr_slice_parse(const char *text, uint32_t rank, tsr_range *ranges, size_t *count, tsr_error *err);

/* ---- Metadata ------------------------------------------------------------------------------------------------ */

/** Stored on disk. Types 1 to 12 may be arrays. */
typedef enum tsr_value_type {
    TSR_VALUE_BOOL = 1,
    TSR_VALUE_U8 = 2,
    TSR_VALUE_I8 = 3,
    TSR_VALUE_U16 = 4,
    TSR_VALUE_I16 = 5,
    TSR_VALUE_U32 = 6,
    TSR_VALUE_I32 = 7,
    TSR_VALUE_U64 = 8,
    TSR_VALUE_I64 = 9,
    TSR_VALUE_F32 = 10,
    TSR_VALUE_F64 = 11,
    TSR_VALUE_STRING = 12, /* UTF-8 by convention; may hold NUL. */
    TSR_VALUE_BYTES = 13,
    TSR_VALUE_JSON = 14 /* Text that the store does not parse. */
} tsr_value_type;

/** A metadata value. Numbers are packed. An array of strings is `count` uint64_t end offsets, then the strings' bytes,
 *  from whose start the offsets count. In a value that was read, `data` is 8-byte aligned and followed by a NUL. */
typedef struct tsr_value {
    tsr_value_type type;
    bool is_array;
    uint64_t count; /* Items, if an array. */
    const void *data;
    size_t size; /* Bytes at `data`. */
} tsr_value;

/** The metadata of a collection or tensor, in byte order of keys. Borrowed from its snapshot or view. Keys are UTF-8 of
 *  any length; those that start with "tsrdb." are the project's own. */
typedef struct tsr_meta {
    size_t count;
    const void *encoded; /* Private. */
} tsr_meta;

/** Entry `index`, borrowed like `meta`. Returns false past the end. */
TSR_API bool tsr_meta_at(const tsr_meta *meta, size_t index, const char **key, tsr_value *value);

/** The value of `key`, borrowed like `meta`. Returns false if there is none. */
TSR_API bool tsr_meta_get(const tsr_meta *meta, const char *key, tsr_value *value);

/** Item `index` of an array of strings, borrowed like `array` and not NUL-terminated. NULL if there is no such item. */
TSR_API const char *tsr_value_string_at(const tsr_value *array, uint64_t index, size_t *size);

/* ---- Views --------------------------------------------------------------------------------------------------- */

/** A counted reference to a tensor, a slice of one, or only its header. All that it gives out is read-only and lasts
 *  until its last reference is released, whatever is closed, committed or collected meanwhile. */
typedef struct tsr_view tsr_view;

/** Makes a view of memory that is not in a store, so that it can be sliced, converted and printed. The description is
 *  copied; the values and quantization arrays are not, and must last until `release(context)`, which may be NULL and is
 *  not called after a failure. With NULL data the view holds only a header. Refuses what tsr_txn_put would. */
TSR_API tsr_status tsr_view_wrap(const tsr_tensor *tensor, const char *name, void (*release)(void *context),
                                 void *context, tsr_view **out, tsr_error *err);

/** Adds a reference, and returns `view`. */
TSR_API tsr_view *tsr_view_retain(tsr_view *view);

/** Drops a reference. */
TSR_API void tsr_view_release(tsr_view *view);

/** Exchanges the caller's reference for one to an equal view that keeps only its own data files alive, and not its
 *  snapshot, with the descriptors and other files of that. For views that are kept for long. Never copies values. What
 *  was borrowed from the old reference ends, except values and arrays of scales, and the result has no siblings (see
 *  tsrdb_quant.h). A view that is not from a store stays as it is, and so does any after a failure. */
TSR_API tsr_status tsr_view_detach(tsr_view **view, tsr_error *err);

/** The view's name, borrowed from it. */
TSR_API const char *tsr_view_name(const tsr_view *view);

/** The view's description, borrowed from it. A header-only view has scales and zero points only if per tensor. */
TSR_API const tsr_tensor *tsr_view_tensor(const tsr_view *view);

/** Borrows a slice of any view, verifying only the blocks that it touches, and all scales and zero points. With no
 *  ranges, that is all of the view, which turns a header into values. Never copies. Returns TSR_ERR_RANGE, or
 *  TSR_ERR_NEEDS_COPY if the slice splits a byte or a ggml block. */
TSR_API tsr_status tsr_view_slice(tsr_view *view, const tsr_range *ranges, size_t count, tsr_view **out,
                                  tsr_error *err);

/** The shape that a slice would have; `shape` has room for the view's rank. Reads no values. Returns TSR_ERR_RANGE. */
TSR_API tsr_status tsr_view_slice_shape(const tsr_view *view, const tsr_range *ranges, size_t count, uint32_t *rank,
                                        uint64_t *shape, tsr_error *err);

/** Copies a slice of any view, packed row-major, verifying only what it touches. Returns TSR_ERR_RANGE, TSR_ERR_BUFFER,
 *  or TSR_ERR_UNSUPPORTED if the slice splits a ggml block, whose values only tsr_view_convert can copy. */
TSR_API tsr_status tsr_view_copy(tsr_view *view, const tsr_range *ranges, size_t count, void *out, size_t capacity,
                                 tsr_error *err);

/** Like tsr_view_copy, but hands the bytes to `sink` in pieces, in bounded memory, after verifying them all. */
TSR_API tsr_status tsr_view_stream(tsr_view *view, const tsr_range *ranges, size_t count, tsr_sink sink,
                                   tsr_error *err);

/** Like tsr_view_copy, but of the indices `rows` of the slice's first axis, as in NumPy's `a[slice][rows]`: they come
 *  in any order, may repeat, and count from the end if negative. Verifies only the blocks that those rows touch.
 *  Returns TSR_ERR_RANGE for a scalar too. */
TSR_API tsr_status tsr_view_take(tsr_view *view, const tsr_range *ranges, size_t count, const int64_t *rows,
                                 size_t row_count, void *out, size_t capacity, tsr_error *err);

/** The packed values of a view, borrowed from it. Returns TSR_ERR_DTYPE unless it has `dtype`, TSR_ERR_NEEDS_COPY if it
 *  is strided or misaligned, and TSR_ERR_ARGUMENT if it holds only a header. The typed forms below do the same. */
TSR_API tsr_status tsr_view_data(const tsr_view *view, tsr_dtype dtype, const void **out, tsr_error *err);

#define TSR_ACCESSOR(suffix, symbol, type)                                                               \
    static inline tsr_status tsr_view_##suffix(const tsr_view *view, type const **out, tsr_error *err) { \
        const void *data = NULL;                                                                         \
        tsr_status status = tsr_view_data(view, TSR_DTYPE_##symbol, &data, err);                         \
        *out = (type const *)data;                                                                       \
        return status;                                                                                   \
    }
TSR_ACCESSOR(f64, F64, double)
TSR_ACCESSOR(f32, F32, float)
TSR_ACCESSOR(f16, F16, uint16_t)
TSR_ACCESSOR(bf16, BF16, uint16_t)
TSR_ACCESSOR(i64, I64, int64_t)
TSR_ACCESSOR(i32, I32, int32_t)
TSR_ACCESSOR(i16, I16, int16_t)
TSR_ACCESSOR(i8, I8, int8_t)
TSR_ACCESSOR(u64, U64, uint64_t)
TSR_ACCESSOR(u32, U32, uint32_t)
TSR_ACCESSOR(u16, U16, uint16_t)
TSR_ACCESSOR(u8, U8, uint8_t)
TSR_ACCESSOR(boolean, BOOL, bool)
#undef TSR_ACCESSOR

/** A stored tensor's metadata, verified, and borrowed from `view`. Empty for a wrapped tensor. */
TSR_API tsr_status tsr_view_meta(const tsr_view *view, tsr_meta *out, tsr_error *err);

/** Equal and not 0 for the names of one collection that were saved as tied. */
TSR_API uint64_t tsr_view_tie_group(const tsr_view *view);

/** Hints that a stored view will be read soon. Does not wait, and cannot fail. */
TSR_API void tsr_view_prefetch(const tsr_view *view);

/** Hints that a stored view's memory is better used for something else. It stays readable. Cannot fail. */
TSR_API void tsr_view_evict(const tsr_view *view);

/** A verified view of the same stored values that the caller may write to, by casting away const. Writes reach neither
 *  the store nor any other view. Pages are shared until written; only where a further mapping cannot be had or would
 *  outweigh a small tensor are the bytes copied. The result stands alone, like a wrapped view: it has no metadata or
 *  tie, and that of a slice no quantization. */
TSR_API tsr_status tsr_view_copy_on_write(tsr_view *view, tsr_view **out, tsr_error *err);

/** As tsr_view_copy_on_write, but maps even a small tensor. Returns TSR_ERR_NEEDS_COPY if no mapping can be had. */
TSR_API tsr_status tsr_view_map_privately(tsr_view *view, tsr_view **out, tsr_error *err);

typedef enum tsr_difference {
    TSR_DIFF_ADDED = 1 << 0,
    TSR_DIFF_REMOVED = 1 << 1,
    TSR_DIFF_DTYPE = 1 << 2,
    TSR_DIFF_SHAPE = 1 << 3, /* Or the place of a shard. */
    TSR_DIFF_QUANT = 1 << 4,
    TSR_DIFF_VALUES = 1 << 5, /* Only between tensors of one dtype and shape. */
    TSR_DIFF_META = 1 << 6    /* Only between stored tensors. */
} tsr_difference;

/** How two whole tensors differ, as tsr_difference bits. Two stored tensors are compared by their checksums alone. */
TSR_API tsr_status tsr_view_compare(tsr_view *a, tsr_view *b, unsigned *differences, tsr_error *err);

/* ---- Stores -------------------------------------------------------------------------------------------------- */

typedef struct tsr_store tsr_store;

typedef struct tsr_store_options {
    size_t struct_size;
    bool create;        /* Make the store, and any parent directories, if the path is absent or an empty directory. */
    bool allow_damaged; /* Open even if HEAD is unreadable, in order to repair it. */
    bool collect_on_network; /* Delete dead files on a network file system too, though other hosts' readers fault. */
    uint8_t unused[5];       /* Padding in release 0.1, and ignored. */
    bool provisional; /* If this call creates the store, remove it again when the handle and its transactions are all
                       * closed, unless one of them has committed or prepared, or another writer has used it. */
} tsr_store_options;

/** Opens a store, or a pack. The handle holds no lock or descriptor, and each call on it sees the latest commit.
 *  Returns TSR_ERR_NOT_FOUND or TSR_ERR_NOT_A_STORE. */
TSR_API tsr_status tsr_store_open(const char *path, const tsr_store_options *options, tsr_store **out, tsr_error *err);

/** Releases the handle. Its snapshots and transactions go on working. */
TSR_API void tsr_store_close(tsr_store *store);

/** The store's absolute path, borrowed from it. */
TSR_API const char *tsr_store_path(const tsr_store *store);

/** Whether commits through this handle delete dead files: false on a network file system, FUSE included, unless it was
 *  opened with collect_on_network. */
TSR_API bool tsr_store_frees_space(const tsr_store *store);

/** What makes one collection newer than another. */
typedef enum tsr_order {
    TSR_ORDER_CHANGED = 0, /* The last commit that changed it in any way. */
    TSR_ORDER_SAVED = 1,   /* The last commit that created it, or replaced it whole. Edits and repairs do not count. */
    TSR_ORDER_NAME = 2     /* Its name, with runs of digits as numbers: step-9 is before step-10. */
} tsr_order;

typedef struct tsr_collection_info {
    const char *name;
    uint64_t generation; /* Of the last commit that changed it. */
    int64_t modified;    /* That commit's time, in seconds since 1970. */
    uint64_t tensors;
    uint64_t logical_bytes; /* The sum of its payloads. */
    /* These two are 0 unless measured. */
    uint64_t stored_bytes;      /* What it uses in data files and indexes, with equal payloads counted once. */
    uint64_t reclaimable_bytes; /* The part of that which no other collection uses. */
    uint64_t side_files, side_file_bytes; /* Neither is part of `tensors` or `logical_bytes`. */
} tsr_collection_info;

/** Returns false to end the listing early, which is no error. */
typedef bool (*tsr_collection_visitor)(void *context, const tsr_collection_info *info);

/** Visits the collections, oldest first. `measure` reads every index; without it only HEAD is read, and a little of
 *  the indexes of collections that release 0.1 wrote. */
TSR_API tsr_status tsr_store_collections(tsr_store *store, bool measure, tsr_collection_visitor visit, void *context,
                                         tsr_error *err);

/** The same, in an order of the caller's choice. */
TSR_API tsr_status tsr_store_collections_by(tsr_store *store, tsr_order order, bool measure,
                                            tsr_collection_visitor visit, void *context, tsr_error *err);

typedef struct tsr_store_info {
    size_t struct_size;
    uint64_t id;
    uint64_t format_version;
    uint64_t generation;
    uint64_t collections;
    uint64_t tensors;
    uint64_t files;
    uint64_t logical_bytes;     /* The sum of all payloads of all collections. */
    uint64_t stored_bytes;      /* The size of the store's files. */
    uint64_t reclaimable_bytes; /* What tsr_store_gc would give back by default. */
} tsr_store_info;

/** Measures the store, reading every index. The caller sets out->struct_size. */
TSR_API tsr_status tsr_store_describe(tsr_store *store, tsr_store_info *out, tsr_error *err);

/* ---- Snapshots ----------------------------------------------------------------------------------------------- */

/** One collection at one generation. It never changes, takes no lock and writes nothing to the store. */
typedef struct tsr_snapshot tsr_snapshot;
typedef struct tsr_iter tsr_iter;

typedef struct tsr_snapshot_options {
    size_t struct_size;
    bool skip_verify;  /* Hand out payloads unchecked. Names, headers and metadata are always checked. */
    uint8_t unused[7]; /* Padding in release 0.1, and ignored. */
    bool verify_once;  /* Rely on a recent check of the same files by any process of this user on this host, and record
                        * this one's, in a receipt outside the store. Where there can be none, verify as usual. Copying
                        * to another store, packing and pushing still hash all that they read. */
} tsr_snapshot_options;

/** Opens the latest generation of a collection. Returns TSR_ERR_NOT_FOUND. */
TSR_API tsr_status tsr_snapshot_open(tsr_store *store, const char *collection, const tsr_snapshot_options *options,
                                     tsr_snapshot **out, tsr_error *err);

/** Releases the handle. Its views and iterators go on working. */
TSR_API void tsr_snapshot_close(tsr_snapshot *snap);

/** The snapshot's name, generation and counts, unmeasured, and borrowed from it. */
TSR_API const tsr_collection_info *tsr_snapshot_info(const tsr_snapshot *snap);

/** The id of the snapshot's store, as in tsr_store_info. It tells the store from a new one at the same path. */
TSR_API uint64_t tsr_snapshot_store_id(const tsr_snapshot *snap);

/** The collection's metadata, verified, and borrowed from `snap`. */
TSR_API tsr_status tsr_snapshot_meta(tsr_snapshot *snap, tsr_meta *out, tsr_error *err);

/** Borrows a whole tensor, verified, straight from the map. Never copies. Returns TSR_ERR_NOT_FOUND. */
TSR_API tsr_status tsr_snapshot_get(tsr_snapshot *snap, const char *name, tsr_view **out, tsr_error *err);

/** tsr_snapshot_get for each of `count` names, which may repeat, into the same place of `out`. Faster than a loop,
 *  since their cache misses and disk reads overlap. All or nothing: after a failure every view is NULL.
 *  TSR_ERR_NOT_FOUND names the first that is missing. */
TSR_API tsr_status tsr_snapshot_get_many(tsr_snapshot *snap, const char *const *names, size_t count, tsr_view **out,
                                         tsr_error *err);

/** A view of a tensor's header alone: no payload is read until it is sliced or copied. Returns TSR_ERR_NOT_FOUND. */
TSR_API tsr_status tsr_snapshot_find(tsr_snapshot *snap, const char *name, tsr_view **out, tsr_error *err);

/** Starts on the tensors whose names begin with `prefix` (NULL for all), in byte order. */
TSR_API tsr_status tsr_iter_open(tsr_snapshot *snap, const char *prefix, tsr_iter **out, tsr_error *err);

/** The next header-only view, or NULL with TSR_OK at the end. */
TSR_API tsr_status tsr_iter_next(tsr_iter *iter, tsr_view **out, tsr_error *err);

/** Releases the iterator. Its views go on working. */
TSR_API void tsr_iter_close(tsr_iter *iter);

/** Whether the collection has been changed, healed or dropped since `snap`, or a symbolic link in the path that its
 *  store was opened by leads to another. Usually one small read. */
TSR_API tsr_status tsr_snapshot_changed(tsr_snapshot *snap, bool *changed, tsr_error *err);

/** Waits for such a change, for ever if `timeout_ms` is negative. `progress`, unless NULL, can cancel it. */
TSR_API tsr_status tsr_snapshot_wait(tsr_snapshot *snap, int64_t timeout_ms, const tsr_progress *progress,
                                     bool *changed, tsr_error *err);

/** Opens the latest generation of the same collection, with the same options, wherever that path leads now. `snap`
 *  stays open, and what the two share is neither mapped nor verified again. Returns TSR_ERR_NOT_FOUND if the collection
 *  was dropped. */
TSR_API tsr_status tsr_snapshot_refresh(tsr_snapshot *snap, tsr_snapshot **out, tsr_error *err);

/** Describes a snapshot in a token, freed with tsr_free, for another process of this release on this host. */
TSR_API tsr_status tsr_snapshot_token(tsr_snapshot *snap, void **token, size_t *size, tsr_error *err);

/** Opens that same generation, with the same options. While the original is open and its process is this user's, that
 *  works after any later commit, but a tensor whose bytes have been deleted since gives TSR_ERR_CONFLICT, and verifying
 *  reports its file as missing. Returns TSR_ERR_FORMAT for a damaged token, and TSR_ERR_CONFLICT if it is too late. */
TSR_API tsr_status tsr_snapshot_from_token(const void *token, size_t size, tsr_snapshot **out, tsr_error *err);

/** Takes a tensor's name and its tsr_difference bits. Returns false to end early, which is no error. */
typedef bool (*tsr_diff_visitor)(void *context, const char *name, unsigned differences);

/** Visits the tensors that differ from `before` to `after`, in byte order of names. Reads no payload. */
TSR_API tsr_status tsr_snapshot_diff(tsr_snapshot *before, tsr_snapshot *after, tsr_diff_visitor visit, void *context,
                                     tsr_error *err);

/* ---- Transactions -------------------------------------------------------------------------------------------- */

/** Changes to any collections of one store, seen by no one until committed. Many may be open at once, in any processes.
 *  A call refused for its arguments changes nothing. After an I/O error, a failed allocation or a cancellation, the
 *  transaction may refuse all but tsr_txn_close. A forked child must not use its parent's transactions. */
typedef struct tsr_txn tsr_txn;

typedef struct tsr_txn_options {
    size_t struct_size;
    tsr_progress progress; /* Called with the payload bytes taken so far, until the commit takes its turn. */
} tsr_txn_options;

/** Begins a transaction. The files that it writes or shares are kept while it is open. */
TSR_API tsr_status tsr_txn_begin(tsr_store *store, const tsr_txn_options *options, tsr_txn **out, tsr_error *err);

/** Publishes every change, durably, and gives the store's new generation unless `generation` is NULL. Puts and removes
 *  land on top of what others have committed meanwhile. Afterwards only tsr_txn_close is allowed. After any failure
 *  but TSR_ERR_OUTCOME_UNKNOWN the store is as it was. A commit that changes nothing leaves every generation as it
 *  is; a put or a clear always counts as a change. Returns TSR_ERR_CONFLICT if an expectation fails, or a file that the
 *  commit needs has been deleted and cannot be written again. */
TSR_API tsr_status tsr_txn_commit(tsr_txn *txn, uint64_t *generation, tsr_error *err);

/** Releases the transaction, discarding whatever was neither committed nor prepared. */
TSR_API void tsr_txn_close(tsr_txn *txn);

/** Stores a tensor, packed or strided, replacing any of that name and creating the collection if need be. Bytes that
 *  the store already holds are shared. Non-zero bools are stored as 1, and spare bits as 0.
 *  Returns TSR_ERR_DTYPE, TSR_ERR_SHAPE, TSR_ERR_QUANT or TSR_ERR_SCALE for a tensor that contradicts itself. */
TSR_API tsr_status tsr_txn_put(tsr_txn *txn, const char *collection, const char *name, const tsr_tensor *tensor,
                               tsr_error *err);

/** Starts a put whose packed payload follows in pieces; header->data, size and strides are ignored. Until the put ends,
 *  the transaction takes only the three calls below. Fails as tsr_txn_put does. */
TSR_API tsr_status tsr_txn_put_begin(tsr_txn *txn, const char *collection, const char *name, const tsr_tensor *header,
                                     tsr_error *err);

/** Appends a piece of any size. Returns TSR_ERR_SHAPE, and abandons the put, if the payload grows too long. */
TSR_API tsr_status tsr_txn_put_write(tsr_txn *txn, const void *data, size_t size, tsr_error *err);

/** Ends the put. `quant`, unless NULL, gives parameters that were not known at the start. Returns TSR_ERR_SHAPE if the
 *  payload is short; any failure abandons the put. */
TSR_API tsr_status tsr_txn_put_end(tsr_txn *txn, const tsr_quant *quant, tsr_error *err);

/** Abandons the put in progress, if there is one. */
TSR_API void tsr_txn_put_cancel(tsr_txn *txn);

/** Stores the whole tensor behind a view from any store, with its metadata, and its tie if the name is the same. Only
 *  bytes that this store lacks are moved, verified on the way. Slices and wrapped views are simply put. */
TSR_API tsr_status tsr_txn_copy(tsr_txn *txn, const char *collection, const char *name, tsr_view *view, tsr_error *err);

/** Replaces a collection with all of `source`, from any store, as tsr_txn_copy would. */
TSR_API tsr_status tsr_txn_copy_collection(tsr_txn *txn, const char *collection, tsr_snapshot *source, tsr_error *err);

/** Removes a tensor. Returns TSR_ERR_NOT_FOUND. */
TSR_API tsr_status tsr_txn_remove(tsr_txn *txn, const char *collection, const char *name, tsr_error *err);

/* The next three edit a tensor. If it was committed earlier, the commit expects its collection unchanged. */

/** Renames a tensor. Returns TSR_ERR_NOT_FOUND, or TSR_ERR_EXISTS if `to` is taken. */
TSR_API tsr_status tsr_txn_rename(tsr_txn *txn, const char *collection, const char *from, const char *to,
                                  tsr_error *err);

/** Makes `name` a second name of `target`, with a copy of its metadata, so that frameworks load the two as one tensor.
 *  A later put to either unties it. Returns TSR_ERR_NOT_FOUND. */
TSR_API tsr_status tsr_txn_tie(tsr_txn *txn, const char *collection, const char *name, const char *target,
                               tsr_error *err);

/** Sets a key of a tensor, or of the collection if `tensor` is NULL. A NULL `value` removes the key, if present. A put
 *  starts a tensor's metadata afresh. Returns TSR_ERR_NOT_FOUND for a missing tensor. */
TSR_API tsr_status tsr_txn_set_meta(tsr_txn *txn, const char *collection, const char *tensor, const char *key,
                                    const tsr_value *value, tsr_error *err);

/** Combines two values of one key, which may be misaligned. `merged->data` must come from malloc, and is freed even
 *  after a failure. It runs while other writers wait, so it must not use the store. */
typedef tsr_status (*tsr_meta_merge)(const tsr_value *earlier, const tsr_value *later, tsr_value *merged,
                                     tsr_error *err);

/** Sets a key of the collection to `value`, merged into any value that the key has when the transaction commits or is
 *  prepared, so that writers at the same time lose nothing of each other's. `merge` is also tried at once. Returns what
 *  it does, as may the commit. */
TSR_API tsr_status tsr_txn_merge_meta(tsr_txn *txn, const char *collection, const char *key, const tsr_value *value,
                                      tsr_meta_merge merge, tsr_error *err);

/** Makes sure that a collection exists, even if nothing is put in it. */
TSR_API tsr_status tsr_txn_create(tsr_txn *txn, const char *collection, tsr_error *err);

/** Empties a collection of tensors, side files and metadata, or creates it: what follows is its whole contents. */
TSR_API tsr_status tsr_txn_clear(tsr_txn *txn, const char *collection, tsr_error *err);

/** Removes a collection, even a damaged one. Returns TSR_ERR_NOT_FOUND. */
TSR_API tsr_status tsr_txn_drop(tsr_txn *txn, const char *collection, tsr_error *err);

/** Makes the commit fail with TSR_ERR_CONFLICT unless the collection is then at `generation`, or absent for 0. */
TSR_API tsr_status tsr_txn_expect(tsr_txn *txn, const char *collection, uint64_t generation, tsr_error *err);

/** Names a collection whose payloads later puts may share, besides their own and the latest few.
 *  Returns TSR_ERR_NOT_FOUND. */
TSR_API tsr_status tsr_txn_add_base(tsr_txn *txn, const char *collection, tsr_error *err);

/** Makes the staged work durable and describes it in a token, freed with tsr_free, for another transaction to adopt.
 *  Afterwards only tsr_txn_close is allowed. The work lasts while any transaction on the store is open, so keep this
 *  one open until it is adopted, or begin the adopting one first. */
TSR_API tsr_status tsr_txn_prepare(tsr_txn *txn, void **token, size_t *size, tsr_error *err);

/** Adds prepared work to this transaction, as if its calls were made here and now. Returns TSR_ERR_FORMAT for a damaged
 *  token, TSR_ERR_ARGUMENT for another store's, and TSR_ERR_CONFLICT if its files have been collected. */
TSR_API tsr_status tsr_txn_adopt(tsr_txn *txn, const void *token, size_t size, tsr_error *err);

/* ---- Side files ---------------------------------------------------------------------------------------------- */

/* A side file is a part of a model that is no tensor, such as its configuration or tokenizer. It is checksummed, shared
 * and copied with its collection, but no call for tensors sees it. Its path is relative, and UTF-8; the parts between
 * slashes have 1 to 255 bytes and are never "." or "..". Its view is a u8 vector that is named after the path. */
#define TSR_MAX_SIDE_FILE_PATH 498
#define TSR_SIDE_FILE_PREFIX "tsrdb.files/" /* Before the path in tsr_finding.tensor, and for release 0.1. */

/** Borrows a whole side file, as tsr_snapshot_get does a tensor. Returns TSR_ERR_NOT_FOUND. */
TSR_API tsr_status tsr_snapshot_get_file(tsr_snapshot *snap, const char *path, tsr_view **out, tsr_error *err);

/** Starts on the side files whose paths begin with `prefix` (NULL for all), in byte order. */
TSR_API tsr_status tsr_iter_open_files(tsr_snapshot *snap, const char *prefix, tsr_iter **out, tsr_error *err);

/** tsr_snapshot_diff for side files. One of another length has TSR_DIFF_SHAPE. */
TSR_API tsr_status tsr_snapshot_diff_files(tsr_snapshot *before, tsr_snapshot *after, tsr_diff_visitor visit,
                                           void *context, tsr_error *err);

/** Stores a side file, replacing any at that path and creating the collection if need be. Returns TSR_ERR_LIMIT for a
 *  long path, and TSR_ERR_EXISTS if a tensor's name is the prefix and that path; so does a put of such a tensor. */
TSR_API tsr_status tsr_txn_put_file(tsr_txn *txn, const char *collection, const char *path, const void *data,
                                    size_t size, tsr_error *err);

/** The same in pieces: goes on as after tsr_txn_put_begin, but that tsr_txn_put_end ignores `quant`. */
TSR_API tsr_status tsr_txn_put_file_begin(tsr_txn *txn, const char *collection, const char *path, uint64_t size,
                                          tsr_error *err);

/** Removes a side file. Returns TSR_ERR_NOT_FOUND. */
TSR_API tsr_status tsr_txn_remove_file(tsr_txn *txn, const char *collection, const char *path, tsr_error *err);

/** Stores the side file behind a view from any store, as tsr_txn_copy does a tensor. */
TSR_API tsr_status tsr_txn_copy_file(tsr_txn *txn, const char *collection, const char *path, tsr_view *file,
                                     tsr_error *err);

/** Adds every side file of `source`, from any store. It verifies them first, and stages none if one is damaged. */
TSR_API tsr_status tsr_txn_copy_files(tsr_txn *txn, const char *collection, tsr_snapshot *source, tsr_error *err);

/** The same for the collection `from` as it was committed when the transaction began, if there was one. After
 *  tsr_txn_clear of that collection, this keeps its side files. */
TSR_API tsr_status tsr_txn_keep_files(tsr_txn *txn, const char *collection, const char *from, tsr_error *err);

/* ---- Packs --------------------------------------------------------------------------------------------------- */

/* A pack is one collection in one file, by custom called *.tsrpack. tsr_store_open takes it for a store whose only
 * collection is "main", at generation 1, and whose id follows from the contents. To replace a pack under its readers,
 * rename another over it. Whatever would change one returns TSR_ERR_NOT_A_STORE. */

/** Whether the handle is on a pack. */
TSR_API bool tsr_store_is_pack(const tsr_store *store);

/** Whether a file that starts with these bytes is a pack, even a cut or damaged one. No more than 64 are looked at. */
TSR_API bool tsr_starts_as_pack(const void *start, size_t size);

typedef struct tsr_pack_options {
    size_t struct_size;
    const char *glob;      /* Takes only the tensors whose names match this fnmatch pattern, and all side files. */
    tsr_progress progress; /* Counts the bytes of the pack. */
} tsr_pack_options;

/** Hands a snapshot to `sink` as a pack, in one pass, verifying it on the way. Equal contents give equal bytes. What
 *  was handed over before a failure is a cut pack. Returns TSR_ERR_NOT_FOUND if the glob matches nothing. */
TSR_API tsr_status tsr_snapshot_pack(tsr_snapshot *snap, const tsr_pack_options *options, tsr_sink sink,
                                     tsr_error *err);

/* ---- Checking and upkeep ------------------------------------------------------------------------------------- */

typedef enum tsr_finding_kind {
    TSR_FINDING_DAMAGED = 1,
    TSR_FINDING_HEALED = 2,
    TSR_FINDING_DROPPED = 3,   /* A tensor lost to damage, or a collection pruned. */
    TSR_FINDING_SET_ASIDE = 4, /* A file kept under damaged/ in the store. */
    TSR_FINDING_SKIPPED = 5,
    TSR_FINDING_RECOVERED = 6 /* Sound data that may not be the latest. */
} tsr_finding_kind;

typedef struct tsr_finding {
    tsr_finding_kind kind;
    const char *collection; /* Each of these three may be NULL. */
    const char *tensor;
    const char *file;
    const char *message; /* The whole finding, in words. */
} tsr_finding;

/** Hears how a long operation is going. Either callback may be NULL, and so may the observer. */
typedef struct tsr_observer {
    size_t struct_size;
    tsr_progress progress;
    void (*finding)(void *context, const tsr_finding *finding);
    void *context; /* For `finding`. */
} tsr_observer;

/** Verifies all of a snapshot on all cores, even one opened with skip_verify, so that later borrows cost no hashing.
 *  One opened with verify_once relies on receipts, as its borrows do; tsr_store_verify never does. Reports every
 *  damaged tensor, then returns TSR_ERR_CORRUPT with the first. */
TSR_API tsr_status tsr_snapshot_verify(tsr_snapshot *snap, const tsr_observer *observer, tsr_error *err);

/** Verifies both copies of HEAD and the collection named, or every collection if `collection` is NULL. Reports all
 *  damage, then returns TSR_ERR_CORRUPT with the first. Returns TSR_ERR_NOT_FOUND for a missing collection. */
TSR_API tsr_status tsr_store_verify(tsr_store *store, const char *collection, const tsr_observer *observer,
                                    tsr_error *err);

/** Opens the newest collection that matches an fnmatch pattern (NULL for any) and verifies, reporting those it skips,
 *  among them any that a repair left incomplete. Returns TSR_ERR_NOT_FOUND if none matches, and TSR_ERR_CORRUPT if all
 *  that match were skipped. */
TSR_API tsr_status tsr_snapshot_open_newest(tsr_store *store, const char *pattern, const tsr_observer *observer,
                                            tsr_snapshot **out, tsr_error *err);

/** The same, in an order of the caller's choice. */
TSR_API tsr_status tsr_snapshot_open_newest_by(tsr_store *store, const char *pattern, tsr_order order,
                                               const tsr_observer *observer, tsr_snapshot **out, tsr_error *err);

/** The same, with options. With skip_verify, it skips only collections that lack files or are otherwise incomplete. */
TSR_API tsr_status tsr_snapshot_open_newest_with(tsr_store *store, const char *pattern, tsr_order order,
                                                 const tsr_snapshot_options *options, const tsr_observer *observer,
                                                 tsr_snapshot **out, tsr_error *err);

typedef struct tsr_gc_options {
    size_t struct_size;
    const tsr_observer *observer;
    bool dry_run;
    bool thorough;     /* Rewrite every data file that holds dead payloads, not only those at least a fifth dead. */
    uint8_t unused[6]; /* Padding in release 0.1, and ignored. */
    tsr_order order;   /* For tsr_store_prune. */
    bool skip_verify;  /* For tsr_store_prune: do not read what it keeps. */
    /* For tsr_store_prune: also keep this many with the lowest number under the metadata key `metric`. */
    uint64_t keep_best;
    const char *metric;
    bool higher_is_better;
} tsr_gc_options;

typedef struct tsr_gc_result {
    size_t struct_size;
    uint64_t freed_bytes;    /* By how much the store shrank, or would. */
    uint64_t moved_bytes;    /* Live bytes copied out of largely dead files. */
    uint64_t deferred_bytes; /* Dead files left in place: another writer needs them, or the store is on a network. */
    uint64_t dropped;        /* Collections. */
} tsr_gc_result;

/** Gives space back, waiting a few seconds for any writer that keeps all files. Readers are never disturbed. What a
 *  full disk has no room to move is reported as skipped. `result` may be NULL; otherwise the caller sets its
 *  struct_size. Changes nothing if HEAD or an index is damaged. A dry run needs no write access. */
TSR_API tsr_status tsr_store_gc(tsr_store *store, const tsr_gc_options *options, tsr_gc_result *result, tsr_error *err);

/** Drops a collection and gives its space back, like tsr_store_gc but with no waiting, and only in the files that it
 *  used unless `thorough`. Once the drop is committed, a failure to collect is only reported, as skipped.
 *  Returns TSR_ERR_NOT_FOUND. */
TSR_API tsr_status tsr_store_drop(tsr_store *store, const char *collection, const tsr_gc_options *options,
                                  tsr_gc_result *result, tsr_error *err);

/** tsr_store_prune keeps a collection whose metadata has this key, whatever its value. */
#define TSR_PINNED_KEY "tsrdb.pinned"

/** Drops, in one commit, all but the newest `keep_last` collections that match an fnmatch pattern, reports each, and
 *  gives space back as tsr_store_drop does. Before dropping any, it verifies the newest until one is sound, and never
 *  drops that one. Those that fail, lack a file or were left incomplete by a repair do not count among those kept.
 *  It also keeps the pinned, those whose metadata is damaged, and the options' `keep_best`: the older of equals, and
 *  never one with a NaN. Returns TSR_ERR_NOT_FOUND, having dropped nothing, if no match has the `metric`. */
TSR_API tsr_status tsr_store_prune(tsr_store *store, const char *pattern, uint64_t keep_last,
                                   const tsr_gc_options *options, tsr_gc_result *result, tsr_error *err);

typedef struct tsr_repair_options {
    size_t struct_size;
    const tsr_observer *observer;
    tsr_store *replica; /* Or NULL. Only bytes that match this store's own checksums are taken from it. */
} tsr_repair_options;

/** Leaves a store that verifies: heals what it can, drops what it must, keeps the damaged files under damaged/, and
 *  reports each step. A tensor that may be outdated never keeps its place; it moves to "<collection>.salvaged".
 *  Whole commits that are newer than HEAD, as an interrupted copy leaves them, are taken up and reported as
 *  recovered. */
TSR_API tsr_status tsr_store_repair(tsr_store *store, const tsr_repair_options *options, tsr_error *err);

#ifdef __cplusplus
}
#endif

#endif

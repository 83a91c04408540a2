/* Conversion to floats, and quantization. The rules at the top of tsrdb.h hold here too.
 *
 *   Results  They are the same, bit for bit, on every CPU and with any number of threads, in the default
 *            floating-point environment. Only the sign and payload of a NaN may vary.
 *   Buffers  They need no alignment and must not overlap. A capacity counts bytes; one that is too small gives
 *            TSR_ERR_BUFFER. After a failure an output's contents are unspecified.
 *   Targets  Conversions give f64, f32, f16 or bf16, rounded once, to nearest even. Another target is TSR_ERR_DTYPE.
 */
#ifndef TSRDB_QUANT_H
#define TSRDB_QUANT_H

#include "tsrdb.h"
#include "tsrdb_bytecon.h"
#include "tsrdb_inspect.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Conversion ---------------------------------------------------------------------------------------------- */

/** Whether values of this dtype can be turned into floats: bool, integers, floats and most ggml blocks. */
TSR_API bool tsr_dtype_converts(tsr_dtype dtype);

/** Converts `count` packed values, which fill whole blocks if `from` is a ggml type. A q* dtype gives its stored
 *  integers. Returns TSR_ERR_UNSUPPORTED if `from` does not convert, or TSR_ERR_SHAPE. */
TSR_API tsr_status tsr_convert(tsr_dtype from, const void *values, size_t count, tsr_dtype to, void *out,
                               size_t capacity, tsr_error *err);

/** Converts a slice of any view, packed row-major, and dequantizes it if the tensor has parameters. Reads and verifies
 *  only what the slice touches, which may split bytes and ggml blocks. Returns TSR_ERR_RANGE, TSR_ERR_UNSUPPORTED if
 *  the dtype does not convert, or TSR_ERR_QUANT for a q* tensor without parameters.
 *  A stored weight whose scales are other tensors of its snapshot is dequantized too. That fails as
 *  tsr_view_with_scales does, and with TSR_ERR_QUANT if the weight has another shape than its codes. */
TSR_API tsr_status tsr_view_convert(tsr_view *view, const tsr_range *ranges, size_t count, tsr_dtype to, void *out,
                                    size_t capacity, tsr_error *err);

/** Like tsr_view_convert, but of the rows that tsr_view_take would copy. They may split ggml blocks. */
TSR_API tsr_status tsr_view_convert_rows(tsr_view *view, const tsr_range *ranges, size_t count, const int64_t *rows,
                                         size_t row_count, tsr_dtype to, void *out, size_t capacity, tsr_error *err);

/** Like tsr_view_convert, but hands whole, aligned values to `sink` in pieces, in bounded memory. All are verified
 *  before the first. */
TSR_API tsr_status tsr_view_convert_stream(tsr_view *view, const tsr_range *ranges, size_t count, tsr_dtype to,
                                           tsr_sink sink, tsr_error *err);

/* ---- Scales in tensors of their own -------------------------------------------------------------------------- */

/* Many libraries save a quantized weight as several tensors, such as `weight` and `weight_scale`. These calls recognize
 * them by names, dtypes and shapes, and read no values. docs/quantization.md lists the layouts. */

/** The tensors that came with a view. NULL stands for the snapshot of a stored view, and for none beside any other. */
typedef struct tsr_siblings {
    size_t struct_size;
    /* Gives a reference to the view of a whole tensor, or returns TSR_ERR_NOT_FOUND. */
    tsr_status (*find)(void *context, const char *name, tsr_view **out, tsr_error *err);
    /* Or NULL. Gives a value of their metadata, followed by a NUL, or returns false. */
    bool (*meta)(void *context, const char *key, tsr_value *value);
    void *context;
} tsr_siblings;

/** Only values may be cast or quantized. */
typedef enum tsr_holding {
    TSR_HOLDS_VALUES = 0,    /* Perhaps quantized, but needing no other tensor. */
    TSR_HOLDS_CODES = 1,     /* A weight that means nothing without other tensors. */
    TSR_HOLDS_SCALES = 2,    /* One of those others, which dequantizing uses up. */
    TSR_HOLDS_PARAMETERS = 3 /* Any other parameter of quantization, such as the scale of an activation. */
} tsr_holding;

/** Tells what the tensor behind a view holds. `codes`, unless NULL, gets a view of the codes that TSR_HOLDS_SCALES
 *  belong to, which the caller releases, and otherwise NULL. */
TSR_API tsr_status tsr_view_holds(const tsr_view *view, const tsr_siblings *siblings, tsr_holding *out,
                                  tsr_view **codes, tsr_error *err);

/** For codes, makes a header-only view of their whole weight, with its own name and shape and with the scales as its
 *  parameters, for tsr_view_convert to dequantize. It keeps the views of its parts, has no metadata or tie, and its
 *  scales may be 0. For any other tensor, gives a new reference to `view` itself. Returns TSR_ERR_UNSUPPORTED, naming
 *  the layout, for codes that this release does not decode or whose scales do not fit. */
TSR_API tsr_status tsr_view_with_scales(tsr_view *view, const tsr_siblings *siblings, tsr_view **out, tsr_error *err);

/* ---- Quantization -------------------------------------------------------------------------------------------- */

/* The input is f64, f32, f16 or bf16; any other is TSR_ERR_DTYPE. Symmetric quantization of f64 works in f64 and has
 * f64 scales. All else works in f32 and has f32 scales, with i8 zero points if affine. Quantizing returns TSR_ERR_EMPTY
 * for no values, TSR_ERR_NOT_FINITE with the index of the first NaN or infinity, and TSR_ERR_SCALE if the values' range
 * gives no finite, positive scale. */

/** The parameters of one buffer: value = (stored - zero_point) * scale. */
typedef struct tsr_scaling {
    double scale;
    int8_t zero_point; /* 0 if symmetric. */
} tsr_scaling;

/** Quantizes `count` packed values to int8, with one scale for all. */
TSR_API tsr_status tsr_quantize(tsr_dtype from, const void *values, size_t count, tsr_scheme scheme, int8_t *out,
                                size_t capacity, tsr_scaling *scaling, tsr_error *err);

/** The reverse. Returns TSR_ERR_EMPTY, or TSR_ERR_SCALE for a scale that is not finite or not positive. */
TSR_API tsr_status tsr_dequantize(const int8_t *values, size_t count, const tsr_scaling *scaling, tsr_dtype to,
                                  void *out, size_t capacity, tsr_error *err);

/** How to quantize. The defaults are symmetric, 8 bits and one scale per tensor.
 *
 *  has_axis alone  One scale for each index of `axis`: per channel.
 *  group alone     One scale for each `group` neighbours along the last axis. A row's last group may be short.
 *  both            The groups run along `axis` instead.
 *  blocks          ggml's blocks, which carry their own scales. No other field may be set. */
typedef struct tsr_recipe {
    size_t struct_size;
    tsr_scheme scheme;
    uint32_t bits; /* 8, which gives dtype qint8, or 4, which gives i4. */
    bool has_axis;
    int32_t axis; /* Negative numbers count from the end. */
    uint64_t group;
    tsr_dtype blocks; /* TSR_DTYPE_Q8_0, TSR_DTYPE_Q4_0, or 0 for none. */
} tsr_recipe;

/** Quantizes any view into a new one, in memory of its own, whose tensor carries the parameters and can be put.
 *  tsr_view_convert is the reverse. Returns TSR_ERR_RANGE if the view lacks the axis, TSR_ERR_SHAPE if its rows are
 *  not whole blocks, or TSR_ERR_QUANT if it is quantized already. */
TSR_API tsr_status tsr_view_quantize(tsr_view *view, const tsr_recipe *recipe, tsr_view **out, tsr_error *err);

/** What became of one tensor of a collection. Later releases may add fields. */
typedef struct tsr_quantize_report {
    const char *name;
    bool quantized; /* Otherwise it passed through unchanged. */
    bool tied;      /* To a name reported earlier, so that its bytes should not be counted again. */
    tsr_dtype dtype_before, dtype_after;
    uint64_t bytes_before, bytes_after; /* Payload, scales and zero points. */
    double max_error;                   /* The largest distance between a value and its dequantized form. */
} tsr_quantize_report;

typedef struct tsr_quantize_options {
    size_t struct_size;
    const tsr_recipe *recipe; /* Or NULL. */
    const char *pattern;      /* An fnmatch pattern for the names to quantize, or NULL for all. */
    tsr_progress progress;    /* In payload bytes of the source. */
    void (*report)(void *context, const tsr_quantize_report *report); /* Or NULL. Called before the commit. */
    void *context;                                                    /* For `report`. */
} tsr_quantize_options;

/** Replaces the collection `to`, in one commit, with the tensors, metadata and ties of `from`, which may be the same.
 *  Matching f64, f32, f16 and bf16 tensors are quantized, unless empty, quantized already, or the scales of others;
 *  the rest pass through. With `blocks`, so do those that llama.cpp needs unquantized or whose rows are not whole
 *  blocks. Payloads are streamed: only one tensor's parameters are held in memory. So that one recipe suits a whole
 *  model, a tensor that lacks the axis is treated as if none were given, and so is a vector when there is no group.
 *  Returns TSR_ERR_NOT_FOUND if `from` is missing or no name matches, TSR_ERR_RANGE if no tensor to be quantized has
 *  the axis, or TSR_ERR_CONFLICT if `from` changes meanwhile. */
TSR_API tsr_status tsr_store_quantize(tsr_store *store, const char *from, const char *to,
                                      const tsr_quantize_options *options, tsr_error *err);

/* ---- Accelerators -------------------------------------------------------------------------------------------- */

/** A back end that is offered each quantize and dequantize call, once the call's input has passed every check. A hook
 *  returns true when it has done the work, and false to leave it to the CPU. Either may be NULL. They are called from
 *  any thread that calls the library, and must not quantize or dequantize through it. */
typedef struct tsr_accelerator {
    size_t struct_size;

    /* `result` describes the packed tensor to make. Its data, scales and zero points (NULL if symmetric) are writable
     * through the last three arguments. A scale that is not finite and positive fails the call with TSR_ERR_SCALE. */
    bool (*quantize)(void *context, const tsr_tensor *input, const tsr_tensor *result, void *data, void *scales,
                     int8_t *zero_points);

    /* `part` has one entry for each axis of `input` and says which values to write, packed, to `out`; no others may be
     * read. A stream is offered piece by piece. */
    bool (*dequantize)(void *context, const tsr_tensor *input, const tsr_axis *part, tsr_dtype to, void *out);

    void *context;
} tsr_accelerator;

/** Registers a back end for the whole process, in place of any other, or none if NULL. It is not copied: it must stay
 *  as it is until it has been replaced and the calls begun before that have returned. While it has a quantize hook,
 *  tsr_store_quantize offers it room for one whole quantized tensor at a time. */
TSR_API tsr_status tsr_set_accelerator(const tsr_accelerator *accelerator, tsr_error *err);

/** The CPU kernels in use: "avx2", "neon" or "reference". A static string. */
TSR_API const char *tsr_kernels_name(void);

#ifdef __cplusplus
}
#endif

#endif

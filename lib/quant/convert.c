/* Conversion and dequantization, of buffers and of views. */
#include "quant/convert.h"

#include "quant/accelerator.h"
#include "quant/kernels_choice.h"
#include "quant/walk.h"
#include "tensor/rows.h"
#include "tensor/shape_text.h"
#include "tensor/tensor.h"
#include "tensor/view.h"

/* An output this large will have left the cache before it is read, so filling it should not read it first. */
#define BYPASS_CACHE_BYTES (32 * TSR_MIB)
#define STREAM_PIECE_VALUES ((uint64_t)1 << 18)

typedef struct {
    tsr_walk walk;
    const tsr_quant *quant; /* Or NULL. */
    const tsr_dtype_info *scale_type, *zero_type /* NULL if symmetric. */, *to;
    uint8_t *out;
} conversion;

static void convert_run(const tsr_span *values, tsr_dtype to, void *out) {
    double buffer[TSR_CHUNK];
    if (values->type->dtype == to) { /* Copied, so that NaNs keep their bits. */
        const void *bytes = tsr_span_bytes(values, out);
        if (bytes != out)
            memcpy(out, bytes, values->count * values->type->unit_bytes);
    } else if (tsr_fits_f32(values->type)) {
        tsr_cast_f32(tsr_span_f32(values, to == TSR_DTYPE_F32 ? out : (void *)buffer), values->count, to, out);
    } else {
        tsr_cast_f64(tsr_span_f64(values, to != TSR_DTYPE_F64, (void *)buffer), values->count, to, out);
    }
}

/* Whether the kernels apply. They work in f32, where these differences are exact and only the product is rounded. */
static bool is_int8_to_f32(const conversion *job) {
    tsr_dtype from = job->walk.type->dtype;
    return (from == TSR_DTYPE_QINT8 || from == TSR_DTYPE_I8) && job->to->dtype == TSR_DTYPE_F32 &&
           tsr_fits_f32(job->scale_type) && (!job->zero_type || job->zero_type->dtype == TSR_DTYPE_I8);
}

static void dequantize_int8_run(const conversion *job, const tsr_run *run, bool bypass_cache, tsr_f32 *out) {
    int8_t value_buffer[TSR_CHUNK], zero_buffer[TSR_CHUNK];
    tsr_f32 scale_buffer[TSR_CHUNK];
    const int8_t *values = tsr_span_bytes(&run->values, value_buffer);
    tsr_span span = tsr_run_parameters(run, job->scale_type, job->quant->scales);
    tsr_steps steps = {.scales = tsr_span_f32(&span, scale_buffer), .each = run->each};
    if (job->zero_type) {
        span = tsr_run_parameters(run, job->zero_type, job->quant->zero_points);
        steps.zero_points = tsr_span_bytes(&span, zero_buffer);
    }
    const tsr_kernels *kernels = tsr_best_kernels();
    for (size_t done = 0, length = 0; done < run->values.count; done += length, tsr_steps_advance(&steps)) {
        length = tsr_segment_length(run, done);
        kernels->dequantize(values + done, length, &steps, bypass_cache, out + done);
    }
}

static void dequantize_run(const conversion *job, const tsr_run *run, void *out) {
    static const tsr_f64 no_zero_points[TSR_CHUNK];
    tsr_f64 results[TSR_CHUNK], scale_buffer[TSR_CHUNK], zero_buffer[TSR_CHUNK];
    const tsr_f64 *values = tsr_span_f64(&run->values, false, results), *zero_points = no_zero_points;
    tsr_span span = tsr_run_parameters(run, job->scale_type, job->quant->scales);
    const tsr_f64 *scales = tsr_span_f64(&span, false, scale_buffer);
    if (job->zero_type) {
        span = tsr_run_parameters(run, job->zero_type, job->quant->zero_points);
        zero_points = tsr_span_f64(&span, false, zero_buffer);
    }
    const size_t count = run->values.count;
    for (size_t i = 0; run->each && i < count; i++)
        results[i] = (values[i] - zero_points[i]) * scales[i];
    for (size_t i = 0; !run->each && i < count;) {
        const double zero_point = *zero_points++, scale = *scales++;
        for (size_t end = i + tsr_segment_length(run, i); i < end; i++)
            results[i] = (values[i] - zero_point) * scale;
    }
    tsr_cast_f64(results, count, job->to->dtype, out);
}

static void convert_stretch(void *context, uint64_t begin, uint64_t end) {
    const conversion *job = context;
    const bool use_kernels = job->quant && is_int8_to_f32(job);
    const bool bypass_cache = use_kernels && job->walk.count >= BYPASS_CACHE_BYTES / sizeof(float);
    while (begin < end) {
        tsr_run run = tsr_walk_run(&job->walk, begin, end);
        void *out = job->out + begin * job->to->unit_bytes;
        if (use_kernels)
            dequantize_int8_run(job, &run, bypass_cache, out);
        else if (job->quant)
            dequantize_run(job, &run, out);
        else
            convert_run(&run.values, job->to->dtype, out);
        begin += run.values.count;
    }
    if (bypass_cache && tsr_best_kernels()->fence)
        tsr_best_kernels()->fence();
}

/* Converts part of a tensor. All has been checked, so this cannot fail. */
static void convert(const tsr_tensor *tensor, const tsr_axis *part, tsr_dtype to, void *out) {
    const tsr_quant *quant = tensor->quant;
    conversion job = {.quant = quant, .to = tsr_dtype_describe(to), .out = out};
    tsr_walk_init(&job.walk, tensor, part, quant ? quant->block : NULL);
    if (quant && job.walk.count > 0) {
        tsr_accelerator accelerator = tsr_current_accelerator();
        if (accelerator.dequantize && accelerator.dequantize(accelerator.context, tensor, part, to, out))
            return;
        job.scale_type = tsr_dtype_describe(quant->scale_dtype);
        job.zero_type = quant->scheme == TSR_SCHEME_AFFINE ? tsr_dtype_describe(quant->zero_dtype) : NULL;
    }
    tsr_parallel_stretches(job.walk.count, convert_stretch, &job);
}

static tsr_status check_dtypes(tsr_dtype from, tsr_dtype to, tsr_error *err) {
    if (!tsr_dtype_describe(from))
        return TSR_FAIL(err, TSR_ERR_DTYPE, "unknown dtype tag %d", (int)from);
    if (!tsr_is_wide_float(to))
        return TSR_FAIL(err, TSR_ERR_DTYPE, "cannot convert to %s, only to f64, f32, f16 or bf16", tsr_dtype_name(to));
    if (!tsr_dtype_converts(from))
        return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "converting %s to %s is unsupported", tsr_dtype_name(from),
                        tsr_dtype_name(to));
    return TSR_OK;
}

static tsr_status check_output(uint64_t count, tsr_dtype to, const void *out, size_t capacity, tsr_error *err) {
    size_t room = capacity / tsr_dtype_describe(to)->unit_bytes;
    if (count > room)
        return TSR_FAIL(err, TSR_ERR_BUFFER, "the output of %zu bytes holds %zu %s values, expected %" PRIu64, capacity,
                        room, tsr_dtype_name(to), count);
    return count > 0 && !out ? TSR_FAIL(err, TSR_ERR_ARGUMENT, "the output is NULL") : TSR_OK;
}

static tsr_status convert_buffer(tsr_dtype from, const void *values, uint64_t count, const tsr_quant *quant,
                                 tsr_dtype to, void *out, size_t capacity, tsr_error *err) {
    tsr_tensor tensor =
        TSR_SIZED(tsr_tensor, .dtype = from, .rank = 1, .shape = &count, .data = values, .quant = quant);
    TSR_TRY(check_dtypes(from, to, err));
    TSR_TRY(tsr_payload_size(from, 1, &count, &tensor.size, err));
    TSR_TRY(check_output(count, to, out, capacity, err));
    if (count > 0 && !values)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "the input is NULL");
    convert(&tensor, &(tsr_axis){.count = count, .step = 1}, to, out);
    return TSR_OK;
}

tsr_status tsr_convert(tsr_dtype from, const void *values, size_t count, tsr_dtype to, void *out, size_t capacity,
                       tsr_error *err) {
    return convert_buffer(from, values, count, NULL, to, out, capacity, err);
}

tsr_status tsr_check_dequantizing(size_t count, const tsr_scaling *scaling, tsr_dtype to, const void *out,
                                  size_t capacity, tsr_error *err) {
    if (!scaling)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "the scaling is NULL");
    if (count == 0)
        return TSR_FAIL(err, TSR_ERR_EMPTY, "there are no values to dequantize");
    if (!isfinite(scaling->scale) || scaling->scale <= 0)
        return TSR_FAIL(err, TSR_ERR_SCALE, "the scale is %g, expected a finite, positive number", scaling->scale);
    TSR_TRY(check_dtypes(TSR_DTYPE_QINT8, to, err));
    return check_output(count, to, out, capacity, err);
}

tsr_status tsr_dequantize(const int8_t *values, size_t count, const tsr_scaling *scaling, tsr_dtype to, void *out,
                          size_t capacity, tsr_error *err) {
    TSR_TRY(tsr_check_dequantizing(count, scaling, to, out, capacity, err));
    const float narrow = (float)scaling->scale;
    const bool fits = narrow == scaling->scale, affine = scaling->zero_point != 0;
    tsr_quant quant = TSR_SIZED(tsr_quant, .scheme = affine ? TSR_SCHEME_AFFINE : TSR_SCHEME_SYMMETRIC, .count = 1,
                                .scale_dtype = fits ? TSR_DTYPE_F32 : TSR_DTYPE_F64, .zero_dtype = TSR_DTYPE_I8,
                                .scales = fits ? (const void *)&narrow : &scaling->scale,
                                .zero_points = affine ? &scaling->zero_point : NULL);
    return convert_buffer(TSR_DTYPE_QINT8, values, count, &quant, to, out, capacity, err);
}

/* Checks that a view converts, and counts the values of a slice. Reads none. */
static tsr_status check_view(tsr_view *view, const tsr_range *ranges, size_t count, tsr_dtype to, uint64_t *values,
                             tsr_error *err) {
    uint32_t rank = 0;
    uint64_t shape[TSR_MAX_RANK];
    TSR_TRY(tsr_view_slice_shape(view, ranges, count, &rank, shape, err));
    *values = tsr_value_count(rank, shape);

    const tsr_tensor *tensor = tsr_view_tensor(view);
    tsr_status status = check_dtypes(tensor->dtype, to, err);
    if (status != TSR_OK)
        return err ? TSR_FAIL(err, status, "tensor '%s': %s", tsr_view_name(view), err->message) : status;
    tsr_kind kind = tsr_dtype_describe(tensor->dtype)->kind;
    if (!tensor->quant && (kind == TSR_KIND_QSIGNED || kind == TSR_KIND_QUNSIGNED))
        return TSR_FAIL(err, TSR_ERR_QUANT, "cannot dequantize tensor '%s': it is %s, but has no scale",
                        tsr_view_name(view), tsr_dtype_name(tensor->dtype));
    return TSR_OK;
}

/* The view with any scales that other tensors hold for it. The caller releases `*holder` even after a failure. */
static tsr_status find_scaled(tsr_view *view, tsr_view **holder, tsr_error *err) {
    TSR_TRY(tsr_view_with_scales(view, NULL, holder, err));
    const tsr_tensor *weight = tsr_view_tensor(*holder);
    if (weight->dtype != view->tensor.dtype)
        return TSR_FAIL(err, TSR_ERR_QUANT,
                        "cannot dequantize tensor '%s' by its own shape: it packs the codes of '%s', of shape %s",
                        view->name, tsr_view_name(*holder), tsr_describe_shape(weight->rank, weight->shape).text);
    return TSR_OK;
}

tsr_status tsr_check_conversion(tsr_view *view, const tsr_range *ranges, size_t count, tsr_dtype to, bool *stands_alone,
                                tsr_error *err) {
    uint64_t values = 0;
    tsr_view *holder = NULL;
    TSR_TRY(check_view(view, ranges, count, to, &values, err));
    tsr_status status = find_scaled(view, &holder, err);
    *stands_alone = holder == view;
    tsr_view_release(holder);
    return status;
}

/* Resolves a slice, with those scales. It is to be loaded from `*holder`, which keeps them alive. */
static tsr_status resolve_scaled(tsr_view *view, const tsr_range *ranges, size_t count, tsr_selection *out,
                                 tsr_view **holder, tsr_error *err) {
    TSR_TRY(find_scaled(view, holder, err));
    if (*holder == view)
        return tsr_view_resolve(view, ranges, count, out, err);
    tsr_selection codes;
    TSR_TRY(tsr_view_resolve(view, ranges, count, &codes, err));
    TSR_TRY(tsr_view_resolve(*holder, NULL, 0, out, err));
    memcpy(out->axes, codes.axes, out->whole.rank * sizeof *codes.axes);
    return TSR_OK;
}

static tsr_status select_scaled(tsr_view *view, const tsr_range *ranges, size_t count, tsr_selection *out,
                                tsr_view **holder, tsr_error *err) {
    TSR_TRY(resolve_scaled(view, ranges, count, out, holder, err));
    return tsr_view_load(*holder, out, err);
}

tsr_status tsr_view_convert(tsr_view *view, const tsr_range *ranges, size_t count, tsr_dtype to, void *out,
                            size_t capacity, tsr_error *err) {
    uint64_t values = 0;
    tsr_selection selection;
    TSR_TRY(check_view(view, ranges, count, to, &values, err));
    TSR_TRY(check_output(values, to, out, capacity, err));
    tsr_view *holder = NULL;
    tsr_status status = select_scaled(view, ranges, count, &selection, &holder, err);
    if (status == TSR_OK)
        convert(&selection.whole, selection.axes, to, out);
    tsr_view_release(holder);
    return status;
}

static tsr_status convert_rows(const tsr_view *holder, tsr_selection *selection, tsr_dtype to, uint8_t *out,
                               size_t capacity, tsr_error *err) {
    const tsr_picks *picks = &selection->picks;
    uint64_t row_values = tsr_row_values(selection), values = 0;
    if (__builtin_mul_overflow(row_values, picks->count, &values))
        values = UINT64_MAX;
    TSR_TRY(check_output(values, to, out, capacity, err));
    if (values == 0)
        return TSR_OK;
    TSR_TRY(tsr_view_load(holder, selection, err));
    const size_t row_size = row_values * tsr_dtype_describe(to)->unit_bytes;
    for (size_t i = 0; i < picks->count; i++) {
        selection->axes[picks->axis] = (tsr_axis){.first = picks->indices[i], .count = 1, .step = 1};
        convert(&selection->whole, selection->axes, to, out + i * row_size);
    }
    return TSR_OK;
}

tsr_status tsr_view_convert_rows(tsr_view *view, const tsr_range *ranges, size_t count, const int64_t *rows,
                                 size_t row_count, tsr_dtype to, void *out, size_t capacity, tsr_error *err) {
    uint64_t values = 0;
    TSR_TRY(check_view(view, ranges, count, to, &values, err));
    tsr_selection selection;
    selection.picks = (tsr_picks){0};
    tsr_view *holder = NULL;
    tsr_status status = resolve_scaled(view, ranges, count, &selection, &holder, err);
    if (status == TSR_OK)
        status = tsr_select_rows(&selection, view->name, rows, row_count, err);
    if (status == TSR_OK)
        status = convert_rows(holder, &selection, to, out, capacity, err);
    free(selection.picks.indices);
    tsr_view_release(holder);
    return status;
}

/* Narrows `axes` to the largest box that starts at position `begin` and fits in a piece. Returns its size. */
static uint64_t narrow_to_piece(tsr_axis *axes, uint32_t rank, uint64_t begin) {
    uint64_t size = 1;
    for (; rank > 0 && axes[rank - 1].count <= STREAM_PIECE_VALUES / size; rank--)
        size *= axes[rank - 1].count;
    for (uint64_t rest = begin / size, most = STREAM_PIECE_VALUES / size; rank > 0; rank--, most = 1) {
        tsr_axis *axis = &axes[rank - 1];
        uint64_t position = rest % axis->count;
        rest /= axis->count;
        axis->first += position * (uint64_t)axis->step;
        axis->count = tsr_min(axis->count - position, most);
        size *= axis->count;
    }
    return size;
}

tsr_status tsr_view_convert_stream(tsr_view *view, const tsr_range *ranges, size_t count, tsr_dtype to, tsr_sink sink,
                                   tsr_error *err) {
    uint64_t values = 0;
    tsr_selection selection;
    if (!sink.write)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "the sink has no write function");
    TSR_TRY(check_view(view, ranges, count, to, &values, err));

    const size_t value_size = tsr_dtype_describe(to)->unit_bytes;
    tsr_view *holder = NULL;
    void *buffer = NULL;
    tsr_status status = select_scaled(view, ranges, count, &selection, &holder, err);
    if (status == TSR_OK && values > 0 && !(buffer = malloc(tsr_min(values, STREAM_PIECE_VALUES) * value_size)))
        status = tsr_out_of_memory(err);
    for (uint64_t done = 0, size = 0; status == TSR_OK && done < values; done += size) {
        tsr_axis piece[TSR_MAX_RANK];
        memcpy(piece, selection.axes, sizeof piece);
        size = narrow_to_piece(piece, selection.whole.rank, done);
        convert(&selection.whole, piece, to, buffer);
        status = sink.write(sink.context, buffer, size * value_size, err);
    }
    free(buffer);
    tsr_view_release(holder);
    return status;
}

/* Quantizes a collection into another, through the public store API. */
#include <fnmatch.h>
#include <search.h>

#include "os/mapping.h"
#include "quant/accelerator.h"
#include "quant/ggml_encode.h"
#include "tensor/llama_cpp.h"

#define PIECE_VALUES ((uint64_t)4 << 20)

typedef struct {
    tsr_quantize_options options;
    tsr_recipe recipe;
    tsr_snapshot *source;
    tsr_txn *txn;
    const char *to;
    uint64_t done;    /* Payload bytes of the source. */
    uint64_t matches; /* Names that match the pattern. */
    uint64_t chosen;  /* Tensors to quantize. */
    bool axis_fits;   /* One of those. */
    void *ties;       /* A search tree of `tie`. */
} job;

/* The first name of a tie group. If the pattern splits a group, either part has an entry. */
typedef struct {
    uint64_t group;
    tsr_quantize_report report;
    tsr_view *view;
} tie;

static void free_tie(void *entry) {
    tsr_view_release(((tie *)entry)->view);
    free(entry);
}

static int compare_ties(const void *a, const void *b) {
    const tie *left = a, *right = b;
    if (left->group != right->group)
        return left->group < right->group ? -1 : 1;
    return left->report.quantized - right->report.quantized;
}

static tsr_status remember_tie(job *work, tsr_view *view, const tsr_quantize_report *report, tsr_error *err) {
    tie *first = malloc(sizeof *first);
    if (!first)
        return tsr_out_of_memory(err);
    *first = (tie){.group = tsr_view_tie_group(view), .report = *report, .view = tsr_view_retain(view)};
    if (tsearch(first, &work->ties, compare_ties))
        return TSR_OK;
    free_tie(first);
    return tsr_out_of_memory(err);
}

static bool matches(const job *work, const tsr_view *view) {
    return !work->options.pattern || fnmatch(work->options.pattern, tsr_view_name(view), 0) == 0;
}

static tsr_status choose(const job *work, const tsr_view *view, bool *chosen, tsr_error *err) {
    const tsr_tensor *tensor = tsr_view_tensor(view);
    tsr_holding holds = TSR_HOLDS_VALUES;
    *chosen = tsr_is_wide_float(tensor->dtype) && tensor->size > 0 && !tensor->quant && matches(work, view) &&
              tsr_recipe_fills_blocks(&work->recipe, tensor) &&
              (!work->recipe.blocks || tsr_llama_cpp_quantizes(tsr_view_name(view), tensor));
    if (*chosen)
        TSR_TRY(tsr_view_holds(view, NULL, &holds, NULL, err));
    *chosen &= holds == TSR_HOLDS_VALUES;
    return TSR_OK;
}

/* A scale for each value of a bias would make it larger, and no model has one rank throughout. */
static tsr_recipe recipe_for(const job *work, uint32_t rank) {
    tsr_recipe recipe = work->recipe;
    if (!tsr_recipe_fits(&recipe, rank) || rank < 2)
        recipe.has_axis = false;
    return recipe;
}

static uint64_t bytes_with_parameters(const tsr_tensor *tensor) {
    const tsr_quant *quant = tensor->quant;
    if (!quant)
        return tensor->size;
    uint64_t zero_size = quant->scheme == TSR_SCHEME_AFFINE ? tsr_dtype_describe(quant->zero_dtype)->unit_bytes : 0;
    return tensor->size + quant->count * (tsr_dtype_describe(quant->scale_dtype)->unit_bytes + zero_size);
}

static tsr_status report_progress(const job *work, uint64_t beyond_done, tsr_error *err) {
    return tsr_report(&work->options.progress, work->done + beyond_done, tsr_snapshot_info(work->source)->logical_bytes,
                      err);
}

static tsr_status copy_meta(const job *work, const tsr_meta *meta, const char *tensor, tsr_error *err) {
    const char *key = NULL;
    tsr_value value;
    for (size_t i = 0; tsr_meta_at(meta, i, &key, &value); i++)
        TSR_TRY(tsr_txn_set_meta(work->txn, work->to, tensor, key, &value, err));
    return TSR_OK;
}

/* `buffer` has room for a piece, or for all if there is an accelerator to offer it to. */
static tsr_status put_codes(const job *work, tsr_quantizer *quantizer, uint8_t *buffer, bool offer, double *max_error,
                            tsr_error *err) {
    const uint64_t count = quantizer->walk.count, per_byte = 8 / work->recipe.bits;
    bool taken = false;
    TSR_TRY(tsr_quantizer_find_scales(quantizer, err));
    if (offer)
        TSR_TRY(tsr_quantizer_offer(quantizer, buffer, &taken, err));
    TSR_TRY(tsr_txn_put_begin(work->txn, work->to, quantizer->name, &quantizer->result, err));
    for (uint64_t begin = 0, end = 0; begin < count; begin = end) {
        uint8_t *codes = taken ? buffer + begin / per_byte : buffer;
        end = tsr_min(begin + PIECE_VALUES, count);
        if (!taken)
            tsr_quantizer_encode(quantizer, begin, end, codes);
        if (work->options.report)
            *max_error = fmax(*max_error, tsr_quantizer_max_error(quantizer, begin, end, codes));
        TSR_TRY(tsr_txn_put_write(work->txn, codes, tsr_ceil_div(end - begin, per_byte), err));
        TSR_TRY(report_progress(work, end * quantizer->walk.type->unit_bytes, err));
    }
    return tsr_txn_put_end(work->txn, NULL, err);
}

/* `buffer` has room for a piece. */
static tsr_status put_blocks(const job *work, const tsr_quantizer *quantizer, uint8_t *buffer, double *max_error,
                             tsr_error *err) {
    const tsr_dtype_info *type = tsr_dtype_describe(quantizer->result.dtype);
    const uint64_t count = quantizer->walk.count;
    TSR_TRY(tsr_txn_put_begin(work->txn, work->to, quantizer->name, &quantizer->result, err));
    for (uint64_t begin = 0, end = 0; begin < count; begin = end) {
        end = tsr_min(begin + PIECE_VALUES / 2, count); /* A block takes less than two bytes for each value. */
        TSR_TRY(
            tsr_quantizer_encode_blocks(quantizer, begin, end, buffer, work->options.report ? max_error : NULL, err));
        TSR_TRY(tsr_txn_put_write(work->txn, buffer, (end - begin) / type->unit_values * type->unit_bytes, err));
        TSR_TRY(report_progress(work, end * quantizer->walk.type->unit_bytes, err));
    }
    return tsr_txn_put_end(work->txn, NULL, err);
}

/* Takes a stored tensor's pages out of this process, lest the whole model become resident in it. Unlike
 * tsr_view_evict, this leaves them in the page cache for the model's other readers. */
static void let_go_of(const tsr_tensor *stored) {
    const size_t page = tsr_page_size(), skipped = -(uintptr_t)stored->data % page;
    if (stored->size >= skipped + page)
        tsr_advise((const char *)stored->data + skipped, (stored->size - skipped) / page * page, TSR_ADVISE_RELEASE);
}

static tsr_status put_quantized(const job *work, tsr_view *header, tsr_quantize_report *report, tsr_error *err) {
    tsr_view *view = NULL;
    TSR_TRY(tsr_view_slice(header, NULL, 0, &view, err));
    const tsr_recipe recipe = recipe_for(work, tsr_view_tensor(view)->rank);
    const bool offer = !recipe.blocks && tsr_current_accelerator().quantize != NULL;
    uint8_t *buffer = NULL;
    tsr_quantizer quantizer;
    tsr_status status = tsr_quantizer_open(&quantizer, tsr_view_tensor(view), report->name, &recipe, err);
    if (status == TSR_OK) {
        report->dtype_after = quantizer.result.dtype;
        report->bytes_after = bytes_with_parameters(&quantizer.result);
        buffer = malloc(offer ? quantizer.result.size : tsr_min(quantizer.result.size, PIECE_VALUES));
        if (!buffer)
            status = tsr_out_of_memory(err);
        else if (recipe.blocks)
            status = put_blocks(work, &quantizer, buffer, &report->max_error, err);
        else
            status = put_codes(work, &quantizer, buffer, offer, &report->max_error, err);
    }
    free(buffer);
    tsr_quantizer_close(&quantizer);
    let_go_of(tsr_view_tensor(view));
    tsr_view_release(view);
    return status;
}

/* A tie hands on its target's metadata, which need not be this name's. */
static tsr_status put_tied(const job *work, const char *name, const tsr_view *target, tsr_error *err) {
    tsr_meta inherited;
    const char *key = NULL;
    tsr_value value;
    TSR_TRY(tsr_txn_tie(work->txn, work->to, name, tsr_view_name(target), err));
    TSR_TRY(tsr_view_meta(target, &inherited, err));
    for (size_t i = 0; tsr_meta_at(&inherited, i, &key, &value); i++)
        TSR_TRY(tsr_txn_set_meta(work->txn, work->to, name, key, NULL, err));
    return TSR_OK;
}

static tsr_status transfer(job *work, tsr_view *view, tsr_error *err) {
    const tsr_tensor *tensor = tsr_view_tensor(view);
    const char *name = tsr_view_name(view);
    const uint64_t size = bytes_with_parameters(tensor), group = tsr_view_tie_group(view);
    tsr_quantize_report report = {.name = name,
                                  .dtype_before = tensor->dtype,
                                  .dtype_after = tensor->dtype,
                                  .bytes_before = size,
                                  .bytes_after = size};
    TSR_TRY(choose(work, view, &report.quantized, err));
    tie **first = group ? tfind(&(tie){.group = group, .report = report}, &work->ties, compare_ties) : NULL;
    if (first) {
        report = (*first)->report;
        report.name = name;
        report.tied = true;
    }
    if (report.quantized) {
        tsr_meta meta;
        TSR_TRY(first ? put_tied(work, name, (*first)->view, err) : put_quantized(work, view, &report, err));
        TSR_TRY(tsr_view_meta(view, &meta, err));
        TSR_TRY(copy_meta(work, &meta, name, err));
    } else {
        TSR_TRY(tsr_txn_copy(work->txn, work->to, name, view, err));
    }
    if (group && !first)
        TSR_TRY(remember_tie(work, view, &report, err));
    if (work->options.report)
        work->options.report(work->options.context, &report);
    work->done += tensor->size;
    return report_progress(work, 0, err);
}

static tsr_status survey(job *work, tsr_view *view, tsr_error *err) {
    bool chosen = false;
    TSR_TRY(choose(work, view, &chosen, err));
    work->matches += matches(work, view);
    if (chosen) {
        work->chosen++;
        work->axis_fits |= tsr_recipe_fits(&work->recipe, tsr_view_tensor(view)->rank);
    }
    return TSR_OK;
}

static tsr_status for_each_tensor(job *work, tsr_status (*visit)(job *, tsr_view *, tsr_error *), tsr_error *err) {
    tsr_iter *iter = NULL;
    tsr_view *view = NULL;
    tsr_status status = tsr_iter_open(work->source, NULL, &iter, err);
    while (status == TSR_OK && (status = tsr_iter_next(iter, &view, err)) == TSR_OK && view) {
        status = visit(work, view, err);
        tsr_view_release(view);
    }
    tsr_iter_close(iter);
    return status;
}

/* GGUF says in two keys how a model is quantized. The numbers are llama.cpp's. */
static tsr_status update_gguf_keys(const job *work, const tsr_meta *meta, tsr_error *err) {
    const uint32_t file_type = work->recipe.blocks == TSR_DTYPE_Q8_0 ? 7 : 2, version = 2;
    tsr_value value = {.type = TSR_VALUE_U32, .data = &file_type, .size = sizeof file_type};
    if (!work->recipe.blocks || work->chosen == 0 || !tsr_meta_get(meta, "general.architecture", &(tsr_value){0}))
        return TSR_OK;
    TSR_TRY(tsr_txn_set_meta(work->txn, work->to, NULL, TSR_FILE_TYPE_KEY, &value, err));
    value.data = &version;
    return tsr_txn_set_meta(work->txn, work->to, NULL, "general.quantization_version", &value, err);
}

static tsr_status quantize_and_commit(job *work, tsr_store *store, tsr_error *err) {
    const tsr_collection_info *from = tsr_snapshot_info(work->source);
    TSR_TRY(for_each_tensor(work, survey, err));
    if (work->options.pattern && work->matches == 0)
        return TSR_FAIL(err, TSR_ERR_NOT_FOUND, "no tensor in collection '%s' matches '%s'", from->name,
                        work->options.pattern);
    if (work->chosen > 0 && !work->axis_fits)
        return TSR_FAIL(err, TSR_ERR_RANGE, "no tensor to be quantized in collection '%s' has an axis %" PRId32,
                        from->name, work->recipe.axis);
    tsr_meta meta;
    TSR_TRY(tsr_snapshot_meta(work->source, &meta, err));
    TSR_TRY(tsr_txn_begin(store, NULL, &work->txn, err));
    TSR_TRY(tsr_txn_expect(work->txn, from->name, from->generation, err));
    TSR_TRY(tsr_txn_clear(work->txn, work->to, err));
    TSR_TRY(copy_meta(work, &meta, NULL, err));
    TSR_TRY(tsr_txn_copy_files(work->txn, work->to, work->source, err));
    TSR_TRY(update_gguf_keys(work, &meta, err));
    TSR_TRY(for_each_tensor(work, transfer, err));
    return tsr_txn_commit(work->txn, NULL, err);
}

tsr_status tsr_store_quantize(tsr_store *store, const char *from, const char *to, const tsr_quantize_options *options,
                              tsr_error *err) {
    job work = {.to = to};
    TSR_TRY(TSR_READ_SIZED(tsr_quantize_options, &work.options, options, err));
    TSR_TRY(tsr_recipe_read(work.options.recipe, &work.recipe, err));
    TSR_TRY(tsr_snapshot_open(store, from, NULL, &work.source, err));
    tsr_status status = quantize_and_commit(&work, store, err);
    tdestroy(work.ties, free_tie);
    tsr_txn_close(work.txn);
    tsr_snapshot_close(work.source);
    return status;
}

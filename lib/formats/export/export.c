/* Decides which tensors of a snapshot a format can hold, runs its writer, and publishes the files. */
#include <fnmatch.h>

#include "formats/cast.h"
#include "formats/export/job.h"
#include "formats/export/pipe.h"
#include "formats/export/side_files.h"
#include "formats/syntax/message.h"
#include "formats/syntax/path.h"
#include "formats/syntax/sort.h"
#include "formats/table.h"
#include "os/directory.h"
#include "tsrdb_quant.h"

/* Asks the format about the latest item. A refusal comes back as a reason, and `advice` says what would help. */
static tsr_status judge(const tsr_exporter *self, const char **advice, tsr_error *err) {
    const tsr_tensor *header = &self->header;
    tsr_status status = self->format->accepts ? self->format->accepts(self->item.name, header, err) : TSR_OK;
    if (status == TSR_OK && self->format->accepts_in_model)
        status = self->format->accepts_in_model(&self->job.meta, header, err);
    *advice = "";
    if (status != TSR_ERR_DTYPE && status != TSR_ERR_QUANT)
        return status;
    tsr_holding holds = TSR_HOLDS_VALUES;
    TSR_TRY(tsr_view_holds(self->view, NULL, &holds, NULL, err));
    if (holds == TSR_HOLDS_SCALES)
        *advice = "--dequantize applies it to its weight, and ";
    else if (holds == TSR_HOLDS_CODES || (tsr_is_quantized(header) && tsr_dtype_converts(header->dtype)))
        *advice = "--dequantize writes it as floats, and ";
    else if (holds == TSR_HOLDS_VALUES && tsr_is_castable(header))
        *advice = "--cast f32 converts it, and ";
    if (status == TSR_ERR_QUANT)
        return TSR_FAIL(err, status, "the format has no place for its quantization parameters");
    return TSR_FAIL(err, status, "the format has no dtype %s", tsr_dtype_name(header->dtype));
}

typedef struct {
    size_t matched, tied, placed, annotated;
    bool dequantized;
    tsr_name_list scales_left_behind;
} census;

/* The first shard of a tensor stands for all. */
static bool is_further_shard(const tsr_exporter *self) {
    if (!self->joins || self->job.count == 0)
        return false;
    const tsr_export_name *last = &self->names[self->job.count - 1];
    return strcmp(last->written, self->item.name) == 0 && strchr(last->stored, '@');
}

static tsr_status consider(tsr_exporter *self, census *counts, tsr_error *err) {
    const char *advice = NULL, *name = self->item.name, *format = self->format->info.name;
    tsr_status status = judge(self, &advice, err);
    if (status == TSR_ERR_MEMORY)
        return status;
    if (status != TSR_OK && !self->options.skip_unsupported)
        return TSR_FAIL(err, status, "cannot write tensor '%s' as %s: %s; %s--skip-unsupported leaves it out", name,
                        format, err->message, advice);
    if (status != TSR_OK) {
        tsr_export_remark(&self->job, "left out '%s', which %s cannot hold: %s", name, format, err->message);
        return TSR_OK;
    }
    if (is_further_shard(self))
        return TSR_OK;
    TSR_TRY(tsr_reserve(&self->names, &self->capacity, self->job.count + 1, sizeof *self->names, err));
    const char *stored = tsr_view_name(self->view);
    tsr_export_name *names = &self->names[self->job.count++];
    names->written = tsr_arena_copy(&self->arena, name, strlen(name));
    names->stored = strcmp(name, stored) == 0 ? names->written : tsr_arena_copy(&self->arena, stored, strlen(stored));
    if (!names->written || !names->stored)
        return tsr_out_of_memory(err);
    self->job.payload_bytes += self->header.size;
    self->used_up_scales |= self->values != self->view;
    counts->dequantized |= self->converts && tsr_is_quantized(tsr_view_tensor(self->values));
    counts->tied += self->item.tie != 0;
    counts->placed += self->header.shard != NULL;
    counts->annotated += self->item.meta.count > 0;
    return TSR_OK;
}

/* Whether the glob matches a tensor's name, or the one that dequantizing gives it. */
static bool is_picked(const tsr_exporter *self, tsr_view *view) {
    const char *glob = self->options.glob;
    if (!glob || fnmatch(glob, tsr_view_name(view), 0) == 0)
        return true;
    tsr_view *weight = NULL;
    const bool picked = self->options.dequantize && tsr_view_with_scales(view, NULL, &weight, NULL) == TSR_OK &&
                        fnmatch(glob, tsr_view_name(weight), 0) == 0;
    tsr_view_release(weight);
    return picked;
}

/* Whether a tensor holds the scales of a weight that is picked. */
static tsr_status scales_a_pick(const tsr_exporter *self, const tsr_view *view, bool *out, tsr_error *err) {
    tsr_holding holds = TSR_HOLDS_VALUES;
    tsr_view *codes = NULL;
    TSR_TRY(tsr_view_holds(view, NULL, &holds, &codes, err));
    *out = codes && is_picked(self, codes);
    tsr_view_release(codes);
    return TSR_OK;
}

static tsr_status visit(tsr_exporter *self, tsr_view *view, census *counts, tsr_error *err) {
    const bool picked = is_picked(self, view), dequantize = self->options.dequantize;
    bool is_scale = false;
    if (picked == dequantize)
        TSR_TRY(scales_a_pick(self, view, &is_scale, err));
    if (is_scale && !picked)
        tsr_name_list_add(&counts->scales_left_behind, tsr_view_name(view), strlen(tsr_view_name(view)));
    if (is_scale || !picked) /* Beside its dequantized weight, a scale would be applied twice. */
        return TSR_OK;

    counts->matched++;
    tsr_status status = tsr_exporter_adopt(self, tsr_view_retain(view), err);
    if (status == TSR_ERR_UNSUPPORTED && !self->values) {
        if (!self->options.skip_unsupported)
            return TSR_FAIL(err, status, "%s; without --dequantize it is written as it is", err->message);
        tsr_export_remark(&self->job, "left out a weight and its scales: %s", err->message);
        return TSR_OK;
    }
    TSR_TRY(status);
    TSR_TRY(tsr_exporter_complete_item(self, err));
    return consider(self, counts, err);
}

static int compare_names(const void *left, const void *right) {
    return strcmp(((const tsr_export_name *)left)->written, ((const tsr_export_name *)right)->written);
}

static tsr_status survey(tsr_exporter *self, tsr_iter *iter, census *counts, tsr_error *err) {
    for (;;) {
        tsr_view *view = NULL;
        TSR_TRY(tsr_iter_next(iter, &view, err));
        if (!view)
            return TSR_OK;
        tsr_status status = visit(self, view, counts, err);
        tsr_view_release(view);
        TSR_TRY(status);
    }
}

static void remark_on_losses(tsr_exporter *self, const census *counts) {
    const struct {
        unsigned kept;
        size_t count;
        const char *what, *unit;
    } losses[] = {
        {TSR_KEEPS_META, self->job.meta.count, "the collection's metadata", "key"},
        {TSR_KEEPS_TENSOR_META, counts->annotated, "the metadata of tensors", "tensor"},
        {TSR_KEEPS_TIES, counts->tied, "ties, so each name gets its own copy", "name"},
        {TSR_KEEPS_SHARD_PLACES, counts->placed, "where a shard sits in its whole tensor", "tensor"},
    };
    for (size_t i = 0; i < TSR_COUNT_OF(losses); i++)
        if (losses[i].count > 0 && !(self->format->keeps & losses[i].kept))
            tsr_export_remark(&self->job, "%s does not keep %s (%zu %s%s)", self->format->info.name, losses[i].what,
                              losses[i].count, losses[i].unit, tsr_plural(losses[i].count));
}

/* A plain export gives the tensors that were asked for. One with a cast promises numbers, which bare codes are not. */
static tsr_status report_lost_scales(tsr_exporter *self, tsr_name_list *scales, tsr_error *err) {
    if (scales->count == 0)
        return TSR_OK;
    tsr_fail(err, TSR_ERR_QUANT, "'%s' picks the codes of weights without their scales (%s); --dequantize applies them",
             self->options.glob, tsr_name_list_finish(scales));
    if (self->options.cast)
        return TSR_ERR_QUANT;
    tsr_export_remark(&self->job, "%s", err->message);
    return TSR_OK;
}

static tsr_status plan(tsr_exporter *self, tsr_error *err) {
    tsr_meta meta;
    TSR_TRY(tsr_snapshot_meta(self->snap, &meta, err));
    TSR_TRY(tsr_export_meta_fill(&self->job.meta, &meta, err));
    tsr_iter *iter = NULL;
    census counts = {0};
    TSR_TRY(tsr_iter_open(self->snap, self->options.strip_prefix, &iter, err));
    tsr_status status = survey(self, iter, &counts, err);
    tsr_iter_close(iter);
    TSR_TRY(status);
    if (*self->options.strip_prefix && counts.matched == 0)
        return TSR_FAIL(err, TSR_ERR_NOT_FOUND, "no tensor of collection '%s' starts with '%s'%s",
                        tsr_snapshot_info(self->snap)->name, self->options.strip_prefix,
                        self->options.glob ? " and matches --glob" : "");
    if (self->options.glob && counts.matched == 0)
        return TSR_FAIL(err, TSR_ERR_NOT_FOUND, "no tensor of collection '%s' matches '%s'",
                        tsr_snapshot_info(self->snap)->name, self->options.glob);
    TSR_TRY(report_lost_scales(self, &counts.scales_left_behind, err));
    tsr_sort(self->names, self->job.count, sizeof *self->names, compare_names);
    for (size_t i = 1; i < self->job.count; i++)
        if (strcmp(self->names[i - 1].written, self->names[i].written) == 0)
            return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "tensors '%s' and '%s' would both be written as '%s'",
                            self->names[i - 1].stored, self->names[i].stored, self->names[i].written);
    if (*self->options.strip_prefix || self->format->is_directory) /* It names the tensors as they are stored. */
        tsr_export_meta_drop(&self->job.meta, TSR_STRUCTURE_KEY);
    TSR_TRY(tsr_exporter_list_files(self, err));
    if (self->used_up_scales)
        TSR_TRY(tsr_export_meta_drop_quantization(&self->job.meta, &self->arena, err));
    if (self->options.cast || counts.dequantized)
        tsr_export_meta_set_file_type(&self->job.meta, self->options.cast ? self->options.cast_to : TSR_DTYPE_F32,
                                      counts.dequantized);
    remark_on_losses(self, &counts);
    return TSR_OK;
}

static tsr_status choose_format(tsr_exporter *self, const char *path, tsr_error *err) {
    const tsr_format *by_suffix = tsr_has_suffix(path, "/") ? tsr_format_find("directory") : tsr_format_by_suffix(path);
    if (!self->options.format && !by_suffix) {
        tsr_fail(err, TSR_ERR_ARGUMENT, "the suffix of %s names no format", path);
        (void)tsr_offer_formats(true, TSR_ERR_ARGUMENT, err);
        return TSR_ERR_ARGUMENT;
    }
    const char *name = self->options.format ? self->options.format : by_suffix->info.name;
    TSR_TRY(tsr_format_parse(name, true, &self->format, err));
    if (self->options.shard_size && !self->format->shards)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "only safetensors can be written in shards, not %s", name);
    return self->options.cast ? tsr_check_cast(self->options.cast_to, err) : TSR_OK;
}

static tsr_status open_outputs(tsr_exporter *self, const char *path, tsr_error *err) {
    const char *claimed = NULL;
    if (self->format->is_directory && !self->stream.write) {
        TSR_TRY(tsr_staged_directory_open(&self->directory, path, self->options.force, err));
        return tsr_staged_set_open(&self->outputs, self->directory.staging, false, err);
    }
    TSR_TRY(tsr_staged_set_open(&self->outputs, path, self->options.force, err));
    if (!self->stream.write)
        return tsr_staged_set_claim(&self->outputs, self->job.file_name, &claimed, err);
    if (!self->format->is_native)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT,
                        "cannot export %s to %s: expected the name of a regular file; only a pack can go into a pipe",
                        self->format->info.name, path);
    return TSR_OK;
}

static void remark_on_side_files(tsr_exporter *self) {
    tsr_name_list left = {0};
    for (const tsr_export_file *file = self->job.files; file && file < self->job.files + self->job.file_count; file++)
        if (!file->is_written)
            tsr_name_list_add(&left, file->path, strlen(file->path));
    if (left.count > 0 && !(self->format->keeps & TSR_KEEPS_SIDE_FILES))
        tsr_export_remark(&self->job, "%s does not keep side files (%s); the format directory does",
                          self->format->info.name, tsr_name_list_finish(&left));
}

static tsr_status run(tsr_exporter *self, const char *path, tsr_error *err) {
    TSR_TRY(tsr_check_local_path(path, err));
    TSR_TRY(choose_format(self, path, err));
    TSR_TRY(open_outputs(self, path, err));
    TSR_TRY(plan(self, err));
    TSR_TRY(tsr_exporter_report(self, err));
    TSR_TRY(self->format->write(&self->job, err));
    self->done = self->job.payload_bytes;
    TSR_TRY(tsr_exporter_report(self, err));
    remark_on_side_files(self);
    TSR_TRY(tsr_staged_set_publish(&self->outputs, err));
    return self->format->is_directory ? tsr_staged_directory_publish(&self->directory, err) : TSR_OK;
}

static tsr_status export_to(tsr_snapshot *snap, const char *path, tsr_sink stream, const tsr_export_options *options,
                            tsr_export_result *result, tsr_error *err) {
    tsr_exporter self = {.snap = snap, .stream = stream, .folder = "", .job.file_name = tsr_base_name(path)};
    TSR_TRY(TSR_READ_SIZED(tsr_export_options, &self.options, options, err));
    TSR_TRY(TSR_CHECK_SIZED(tsr_export_result, result, err));
    self.job.shard_size = self.options.shard_size;
    self.options.strip_prefix = self.options.strip_prefix ? self.options.strip_prefix : "";
    if (!tsr_is_utf8(self.options.strip_prefix, strlen(self.options.strip_prefix)))
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "the prefix is not UTF-8");

    tsr_error scratch; /* Skipping a tensor fills an error, and `err` must stay untouched on success. */
    tsr_status status = run(&self, path, &scratch);
    if (status == TSR_OK)
        tsr_write_sized(result,
                        &TSR_SIZED(tsr_export_result, .format = self.format->info.name, .tensors = self.job.count,
                                   .files = self.outputs.files, .bytes = self.outputs.bytes),
                        sizeof *result);
    else if (err)
        *err = scratch;
    tsr_staged_set_close(&self.outputs);
    tsr_staged_directory_close(&self.directory);
    tsr_exporter_free_files(&self);
    tsr_view_release(self.view);
    tsr_view_release(self.values);
    free(self.names);
    free(self.job.meta.entries);
    free(self.item.meta.entries);
    tsr_arena_free(&self.arena);
    return status;
}

tsr_status tsr_export(tsr_snapshot *snap, const char *path, const tsr_export_options *options,
                      tsr_export_result *result, tsr_error *err) {
    if (!snap || !path)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "tsr_export needs a snapshot and a path");
    if (!tsr_is_pipe(path))
        return export_to(snap, path, (tsr_sink){0}, options, result, err);
    tsr_pipe pipe = {.path = path};
    return tsr_pipe_close(&pipe, export_to(snap, path, tsr_pipe_sink(&pipe), options, result, err), err);
}

tsr_status tsr_export_stream(tsr_snapshot *snap, tsr_sink sink, const tsr_export_options *options,
                             tsr_export_result *result, tsr_error *err) {
    TSR_NEED(snap && sink.write && options, err);
    return export_to(snap, "a stream", sink, options, result, err);
}

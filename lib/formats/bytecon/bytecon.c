/* bytecon's encoding of burn's TensorData: the payload, the shape, then the dtype descriptor. No magic and no name. */
#include "formats/export/job.h"
#include "formats/import/builder.h"
#include "formats/syntax/reader.h"
#include "tsrdb_bytecon.h"

/* A usize is its width in a byte, then that many bytes. */
static tsr_status read_usize(tsr_reader *reader, const char *field, uint64_t *out) {
    uint8_t width = 0;
    TSR_TRY(tsr_read_u8(reader, field, &width));
    if (width != 4 && width != 8)
        return TSR_FAIL_AT(reader->err, TSR_ERR_FORMAT, field, tsr_reader_offset(reader) - 1,
                           "has a width of %u bytes, expected 4 or 8", width);
    return tsr_read_uint(reader, field, width, out);
}

static tsr_status read_descriptor(tsr_reader *reader, tsr_bytecon_dtype *out) {
    uint64_t offset = tsr_reader_offset(reader);
    size_t size = tsr_reader_left(reader), used = 0;
    const uint8_t *bytes = NULL;
    tsr_error cause;
    TSR_TRY(tsr_read_bytes(reader, "dtype", tsr_max(size, 1), &bytes));
    tsr_status status = tsr_bytecon_decode(bytes, size, out, &used, &cause);
    if (status != TSR_OK)
        return TSR_FAIL_AT(reader->err, status == TSR_ERR_TRUNCATED ? status : TSR_ERR_FORMAT, "dtype", offset,
                           "is not valid: %s", cause.message);
    if (used != size)
        return TSR_FAIL_AT(reader->err, TSR_ERR_FORMAT, "dtype", offset, "is followed by %zu more bytes, expected none",
                           size - used);
    return TSR_OK;
}

static tsr_status read_bytecon(tsr_source *source, const tsr_file *file, tsr_error *err) {
    tsr_reader reader = tsr_reader_over(file->data, file->size, err);
    uint64_t size = 0, rank = 0, shape[TSR_MAX_RANK], needed = 0;
    const uint8_t *payload = NULL;
    TSR_TRY(read_usize(&reader, "payload length", &size));
    TSR_TRY(tsr_read_bytes(&reader, "payload", size, &payload));
    uint64_t shape_offset = tsr_reader_offset(&reader);
    TSR_TRY(read_usize(&reader, "rank", &rank));
    if (rank > TSR_MAX_RANK)
        return tsr_source_unsupported(source, NULL, 0, err, "its rank is over 32");
    for (uint64_t i = 0; i < rank; i++)
        TSR_TRY(read_usize(&reader, "dimension", &shape[i]));

    tsr_bytecon_dtype *descriptor = tsr_source_alloc(source, sizeof *descriptor);
    if (!descriptor)
        return tsr_out_of_memory(err);
    TSR_TRY(read_descriptor(&reader, descriptor));
    if (tsr_payload_size(descriptor->dtype, (uint32_t)rank, shape, &needed, NULL) != TSR_OK)
        return TSR_FAIL_AT(err, TSR_ERR_SHAPE, "shape", shape_offset, "overflows");
    if (needed != size)
        return TSR_FAIL_AT(err, TSR_ERR_SHAPE, "shape", shape_offset,
                           "needs %" PRIu64 " bytes of %s, and the payload has %" PRIu64, needed,
                           tsr_dtype_name(descriptor->dtype), size);

    tsr_quant quant = TSR_SIZED(tsr_quant, .scheme = descriptor->scheme, .scale_dtype = TSR_DTYPE_F32, .count = 1,
                                .scales = &descriptor->scale);
    if (quant.scheme == TSR_SCHEME_AFFINE) {
        quant.zero_dtype = TSR_DTYPE_I8;
        quant.zero_points = &descriptor->zero_point;
    }
    const tsr_entry entry = {.dtype = descriptor->dtype,
                             .rank = (uint32_t)rank,
                             .shape = shape,
                             .quant = descriptor->dtype == TSR_DTYPE_QINT8 ? &quant : NULL,
                             .data = payload,
                             .size = size};
    return tsr_source_add(source, &entry, err);
}

static tsr_status accepts(const char *name, const tsr_tensor *header, tsr_error *err) {
    (void)name;
    (void)err;
    tsr_bytecon_dtype descriptor;
    if (tsr_bytecon_describe(header, &descriptor, NULL) == TSR_OK)
        return TSR_OK;
    return header->quant ? TSR_ERR_QUANT : TSR_ERR_DTYPE;
}

static tsr_status write_usize(tsr_staged_file *output, uint64_t value, tsr_error *err) {
    const uint8_t width = sizeof value;
    TSR_TRY(tsr_staged_write(output, &width, 1, err));
    return tsr_staged_write(output, &value, width, err);
}

static tsr_status write_bytecon(tsr_export_job *job, tsr_error *err) {
    if (job->count != 1)
        return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "a bytecon file holds one tensor, not %zu: choose it with --glob",
                        job->count);
    const tsr_item *item = NULL;
    tsr_staged_file *output = NULL;
    tsr_bytecon_dtype descriptor;
    uint8_t encoded[TSR_BYTECON_MAX_SIZE];
    size_t encoded_size = 0;
    TSR_TRY(tsr_export_item(job, 0, &item, err));
    TSR_TRY(tsr_bytecon_describe(item->tensor, &descriptor, err));
    TSR_TRY(tsr_bytecon_encode(&descriptor, encoded, sizeof encoded, &encoded_size, err));

    TSR_TRY(tsr_export_create(job, job->file_name, &output, err));
    TSR_TRY(write_usize(output, item->tensor->size, err));
    TSR_TRY(tsr_export_payload(job, tsr_staged_sink(output), err));
    TSR_TRY(write_usize(output, item->tensor->rank, err));
    for (uint32_t i = 0; i < item->tensor->rank; i++)
        TSR_TRY(write_usize(output, item->tensor->shape[i], err));
    return tsr_staged_write(output, encoded, encoded_size, err);
}

const tsr_format tsr_format_bytecon = {
    .info = {.name = "bytecon", .suffixes = "", .writable = true},
    .read = read_bytecon,
    .accepts = accepts,
    .write = write_bytecon,
};

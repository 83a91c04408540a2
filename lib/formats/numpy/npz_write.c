#include "formats/numpy/npz_write.h"

#include "formats/export/job.h"
#include "formats/numpy/npy.h"
#include "formats/numpy/sparse.h"

/* libzip pulls its input, and payloads are pushed, so the records are written here: stored, and always as zip64. */
enum { ZIP64_VERSION = 45, MADE_ON_UNIX = 3 << 8, UTF8_NAME = 1 << 11, JANUARY_1_1980 = 33, LOCAL_CRC_OFFSET = 14 };

typedef struct {
    uint64_t offset, size;
    uint32_t crc;
} written_member;

typedef struct {
    uint8_t bytes[128 + TSR_MAX_NAME];
    size_t size;
} record;

typedef struct {
    tsr_staged_file *output;
    uint32_t crc;
} summing_output;

static void put_bytes(record *out, const void *bytes, size_t size) {
    memcpy(out->bytes + out->size, bytes, size);
    out->size += size;
}

static void put(record *out, unsigned width, uint64_t value) {
    put_bytes(out, &value, width);
}

/* libzip refuses a name that is flagged as UTF-8 and holds a control character, so ASCII goes without the flag. */
static unsigned flags_for(const char *name) {
    while (*name && (uint8_t)*name < 0x80)
        name++;
    return *name ? UTF8_NAME : 0;
}

/* A local header, or the member's entry in the central directory. */
static tsr_status write_header(tsr_staged_file *output, const char *name, const written_member *member, bool central,
                               tsr_error *err) {
    unsigned zip64_size = central ? 24 : 16;
    record out = {.size = 0};
    put_bytes(&out, central ? "PK\1\2" : "PK\3\4", 4);
    if (central)
        put(&out, 2, MADE_ON_UNIX | ZIP64_VERSION);
    put(&out, 2, ZIP64_VERSION);
    put(&out, 2, flags_for(name));
    put(&out, 4, 0); /* Stored, at midnight. */
    put(&out, 2, JANUARY_1_1980);
    put(&out, 4, member->crc);
    put(&out, 8, UINT64_MAX); /* Both sizes are in the zip64 field. */
    put(&out, 2, strlen(name) + TSR_NPY_SUFFIX_SIZE);
    put(&out, 2, 4 + zip64_size);
    if (central) {
        put(&out, 6, 0);              /* No comment, disk number or internal attributes. */
        put(&out, 4, 0100644U << 16); /* A regular file. */
        put(&out, 4, UINT32_MAX);     /* The offset is in the zip64 field too. */
    }
    put_bytes(&out, name, strlen(name));
    put_bytes(&out, TSR_NPY_SUFFIX, TSR_NPY_SUFFIX_SIZE);
    put(&out, 2, 1); /* The zip64 field. */
    put(&out, 2, zip64_size);
    put(&out, 8, member->size);
    put(&out, 8, member->size);
    if (central)
        put(&out, 8, member->offset);
    return tsr_staged_write(output, out.bytes, out.size, err);
}

static tsr_status write_end(tsr_staged_file *output, uint64_t count, uint64_t directory, tsr_error *err) {
    uint64_t end = tsr_staged_size(output);
    record out = {.size = 0};
    if (count > 0) { /* NumPy knows an empty archive by the plain end record at its start. */
        put_bytes(&out, "PK\6\6", 4);
        put(&out, 8, 44); /* The size of the rest of this record. */
        put(&out, 2, ZIP64_VERSION);
        put(&out, 2, ZIP64_VERSION);
        put(&out, 8, 0); /* Disk numbers. */
        put(&out, 8, count);
        put(&out, 8, count);
        put(&out, 8, end - directory);
        put(&out, 8, directory);

        put_bytes(&out, "PK\6\7", 4);
        put(&out, 4, 0);
        put(&out, 8, end);
        put(&out, 4, 1); /* Disks. */
    }
    put_bytes(&out, "PK\5\6", 4);
    put(&out, 4, 0);
    put(&out, 2, tsr_min(count, UINT16_MAX));
    put(&out, 2, tsr_min(count, UINT16_MAX));
    put(&out, 4, tsr_min(end - directory, UINT32_MAX));
    put(&out, 4, tsr_min(directory, UINT32_MAX));
    put(&out, 2, 0); /* No comment. */
    return tsr_staged_write(output, out.bytes, out.size, err);
}

static tsr_status write_summed(void *context, const void *data, size_t size, tsr_error *err) {
    summing_output *summing = context;
    summing->crc = tsr_crc32(summing->crc, data, size);
    return tsr_staged_write(summing->output, data, size, err);
}

static tsr_status write_member(tsr_export_job *job, const tsr_item *item, tsr_staged_file *output,
                               written_member *member, tsr_error *err) {
    char header[TSR_NPY_HEADER_CAPACITY];
    size_t header_size = tsr_npy_format_header(item->tensor, header);
    summing_output summing = {.output = output};
    *member = (written_member){.offset = tsr_staged_size(output), .size = header_size + item->tensor->size};
    TSR_TRY(write_header(output, item->name, member, false, err));
    TSR_TRY(write_summed(&summing, header, header_size, err));
    TSR_TRY(tsr_export_payload(job, (tsr_sink){write_summed, &summing}, err));
    member->crc = summing.crc;
    return tsr_staged_patch(output, member->offset + LOCAL_CRC_OFFSET, &member->crc, sizeof member->crc, err);
}

/* Whether the export holds what SciPy's save_npz wrote, but for the member that became metadata. */
static bool is_sparse_matrix(const tsr_export_job *job, tsr_value *format) {
    return tsr_export_meta_get(&job->meta, TSR_SPARSE_KEY, format) && format->type == TSR_VALUE_STRING &&
           tsr_is_sparse_format(format->data, format->size) && tsr_export_has(job, "data") &&
           tsr_export_has(job, "shape") && !tsr_export_has(job, "format");
}

static tsr_status write_sparse_format(tsr_staged_file *output, const tsr_value *format, written_member *member,
                                      tsr_error *err) {
    char bytes[TSR_NPY_HEADER_CAPACITY];
    size_t size = tsr_npy_format_any_header("|S3", 0, NULL, bytes);
    memcpy(bytes + size, format->data, format->size);
    size += format->size;
    *member = (written_member){.offset = tsr_staged_size(output), .size = size, .crc = tsr_crc32(0, bytes, size)};
    TSR_TRY(write_header(output, "format", member, false, err));
    return tsr_staged_write(output, bytes, size, err);
}

static tsr_status write_archive(tsr_export_job *job, written_member *members, tsr_error *err) {
    tsr_staged_file *output = NULL;
    const tsr_item *item = NULL;
    TSR_TRY(tsr_export_create(job, job->file_name, &output, err));
    for (size_t i = 0; i < job->count; i++) {
        TSR_TRY(tsr_export_item(job, i, &item, err));
        TSR_TRY(write_member(job, item, output, &members[i], err));
    }
    tsr_value format;
    bool is_sparse = is_sparse_matrix(job, &format);
    if (is_sparse)
        TSR_TRY(write_sparse_format(output, &format, &members[job->count], err));
    uint64_t directory = tsr_staged_size(output);
    for (size_t i = 0; i < job->count; i++) {
        TSR_TRY(tsr_export_item(job, i, &item, err));
        TSR_TRY(write_header(output, item->name, &members[i], true, err));
    }
    if (is_sparse)
        TSR_TRY(write_header(output, "format", &members[job->count], true, err));
    return write_end(output, job->count + is_sparse, directory, err);
}

tsr_status tsr_npz_write(tsr_export_job *job, tsr_error *err) {
    written_member *members = calloc(job->count + 1, sizeof *members);
    tsr_status status = members ? write_archive(job, members, err) : tsr_out_of_memory(err);
    free(members);
    return status;
}

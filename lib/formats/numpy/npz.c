/* NumPy's .npz: a zip archive of .npy files. */
#include "formats/export/job.h"
#include "formats/import/builder.h"
#include "formats/import/zip.h"
#include "formats/numpy/npy.h"

#define SUFFIX ".npy"
#define SUFFIX_SIZE (sizeof SUFFIX - 1)

/* ---- Reading ------------------------------------------------------------------------------------------------- */

static tsr_match probe_npz(const tsr_file *file) {
    bool empty_archive = file->size == 22 && memcmp(file->data, "PK\5\6", 4) == 0;
    return empty_archive ? TSR_MATCH_SURE : tsr_zip_probe(file, SUFFIX);
}

static tsr_status read_header(const tsr_zip_member *member, tsr_reader preamble, tsr_npy_array *array,
                              uint64_t *data_offset, tsr_error *err) {
    uint64_t size = 0;
    TSR_TRY(tsr_zip_name_failure(member, tsr_npy_read_preamble(&preamble, &size), err));
    size = tsr_min(preamble.pos + size, member->size);
    uint8_t *bytes = malloc(size);
    if (!bytes)
        return tsr_out_of_memory(err);
    tsr_status status = tsr_zip_peek(member, bytes, size, err);
    tsr_reader header = tsr_reader_over(bytes, size, err);
    if (status == TSR_OK)
        status = tsr_zip_name_failure(member, tsr_npy_read_header(&header, array), err);
    free(bytes);
    *data_offset = size;
    return status;
}

static tsr_status read_member(tsr_source *source, tsr_zip_member *member, tsr_error *err) {
    uint8_t start[TSR_NPY_PREAMBLE_SIZE] = {0};
    tsr_reader preamble = tsr_reader_over(start, tsr_min(sizeof start, member->size), err);
    TSR_TRY(tsr_zip_peek(member, start, preamble.size, err));

    size_t name_size = strlen(member->name);
    bool has_suffix = name_size >= SUFFIX_SIZE && strcmp(member->name + name_size - SUFFIX_SIZE, SUFFIX) == 0;
    bool is_resource_fork = strncmp(member->name, "__MACOSX/", 9) == 0;
    if (memcmp(start, TSR_NPY_MAGIC, TSR_NPY_MAGIC_SIZE) != 0 && (!has_suffix || is_resource_fork)) {
        if (member->size > 0)
            tsr_source_remark(source, "left out member '%s', which is not an array", member->name);
        return TSR_OK;
    }
    name_size -= has_suffix ? SUFFIX_SIZE : 0;
    tsr_entry entry = {.name = name_size > 0 ? member->name : "", .name_size = name_size};

    tsr_npy_array array;
    uint64_t offset = 0;
    TSR_TRY(read_header(member, preamble, &array, &offset, err));
    if (array.unsupported)
        return tsr_source_unsupported(source, entry.name, entry.name_size, err, "%s", array.unsupported);
    TSR_TRY(tsr_zip_name_failure(member, tsr_npy_describe(&array, &entry, err), err));
    if (entry.size != member->size - offset)
        return tsr_zip_name_failure(member,
                                    TSR_FAIL_AT(err, TSR_ERR_FORMAT, "the data", offset,
                                                "has %" PRIu64 " bytes, expected %" PRIu64, member->size - offset,
                                                entry.size),
                                    err);
    TSR_TRY(tsr_zip_attach(member, offset, entry.size, &entry, err));
    return tsr_source_add(source, &entry, err);
}

static tsr_status read_npz(tsr_source *source, const tsr_file *file, tsr_error *err) {
    tsr_zip *zip = NULL;
    TSR_TRY(tsr_zip_open(source, file, &zip, err));
    for (uint64_t i = 0; i < tsr_zip_count(zip); i++) {
        tsr_zip_member *member = NULL;
        TSR_TRY(tsr_zip_member_at(zip, i, &member, err));
        TSR_TRY(read_member(source, member, err));
    }
    return TSR_OK;
}

/* ---- Writing ------------------------------------------------------------------------------------------------- */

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

/* A local header, or the member's entry in the central directory. */
static tsr_status write_header(tsr_staged_file *output, const char *name, const written_member *member, bool central,
                               tsr_error *err) {
    unsigned zip64_size = central ? 24 : 16;
    record out = {.size = 0};
    put_bytes(&out, central ? "PK\1\2" : "PK\3\4", 4);
    if (central)
        put(&out, 2, MADE_ON_UNIX | ZIP64_VERSION);
    put(&out, 2, ZIP64_VERSION);
    put(&out, 2, UTF8_NAME);
    put(&out, 4, 0); /* Stored, at midnight. */
    put(&out, 2, JANUARY_1_1980);
    put(&out, 4, member->crc);
    put(&out, 8, UINT64_MAX); /* Both sizes are in the zip64 field. */
    put(&out, 2, strlen(name) + SUFFIX_SIZE);
    put(&out, 2, 4 + zip64_size);
    if (central) {
        put(&out, 6, 0);              /* No comment, disk number or internal attributes. */
        put(&out, 4, 0100644U << 16); /* A regular file. */
        put(&out, 4, UINT32_MAX);     /* The offset is in the zip64 field too. */
    }
    put_bytes(&out, name, strlen(name));
    put_bytes(&out, SUFFIX, SUFFIX_SIZE);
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

static tsr_status write_archive(tsr_export_job *job, written_member *members, tsr_error *err) {
    tsr_staged_file *output = NULL;
    const tsr_item *item = NULL;
    TSR_TRY(tsr_export_create(job, job->file_name, &output, err));
    for (size_t i = 0; i < job->count; i++) {
        TSR_TRY(tsr_export_item(job, i, &item, err));
        TSR_TRY(write_member(job, item, output, &members[i], err));
    }
    uint64_t directory = tsr_staged_size(output);
    for (size_t i = 0; i < job->count; i++) {
        TSR_TRY(tsr_export_item(job, i, &item, err));
        TSR_TRY(write_header(output, item->name, &members[i], true, err));
    }
    return write_end(output, job->count, directory, err);
}

static tsr_status write_npz(tsr_export_job *job, tsr_error *err) {
    written_member *members = calloc(job->count + 1, sizeof *members);
    tsr_status status = members ? write_archive(job, members, err) : tsr_out_of_memory(err);
    free(members);
    return status;
}

const tsr_format tsr_format_npz = {
    .info = {.name = "npz", .suffixes = ".npz", .writable = true},
    .probe = probe_npz,
    .read = read_npz,
    .accepts = tsr_npy_accepts,
    .write = write_npz,
};

#include "formats/import/zip.h"

#include <zip.h>
#ifdef TSR_HAVE_LIBDEFLATE
#include <libdeflate.h>
#else
#include <zlib.h>
#endif

#include "formats/import/builder.h"
#include "formats/import/producer.h"
#include "formats/import/unread.h"
#include "formats/import/zip_layout.h"
#include "formats/syntax/reader.h"

#define DIRECTORY_LIMIT (256 * TSR_MIB) /* libzip holds all of the directory in memory. */
#define DEFLATE_BEST_RATIO 1032
#define MOST_STRAY_BYTES 64 /* Too few to be an archive or an array. */
#define SEVERAL_ARCHIVES "as when several were written to one stream; save each to a file of its own"
#define PIECE_SIZE (256 * TSR_KIB)

struct tsr_zip {
    tsr_source *source;
    zip_t *archive;
    bool inflates_later;
    uint64_t passed_over; /* Bytes. */

    /* The mapped file, as libzip reads it. */
    const uint8_t *data;
    uint64_t size, position;
    uint64_t allowance; /* How much more it may read. */
    zip_error_t error;

    /* libzip does not tell where a member starts, so we have it read a byte into `sentinel`, and see from where. */
    uint8_t sentinel;
    const uint8_t *sentinel_origin;
};

typedef struct {
    tsr_zip_member *member;
    uint64_t offset, size;
} member_range;

uint32_t tsr_crc32(uint32_t crc, const void *data, size_t size) {
    if (size == 0)
        return crc;
#ifdef TSR_HAVE_LIBDEFLATE
    return libdeflate_crc32(crc, data, size);
#else
    return (uint32_t)crc32_z(crc, data, size);
#endif
}

static zip_int64_t serve_read(tsr_zip *zip, void *out, uint64_t wanted) {
    uint64_t size = tsr_min(wanted, zip->size - zip->position);
    if (size > zip->allowance) {
        zip->allowance = 0;
        zip_error_set(&zip->error, ZIP_ER_READ, EFBIG);
        return -1;
    }
    if (out == &zip->sentinel)
        zip->sentinel_origin = zip->data + zip->position;
    memcpy(out, zip->data + zip->position, size);
    zip->position += size;
    zip->allowance -= size;
    return (zip_int64_t)size;
}

static zip_int64_t serve(void *context, void *data, zip_uint64_t size, zip_source_cmd_t command) {
    tsr_zip *zip = context;
    switch (command) {
    case ZIP_SOURCE_READ:
        return serve_read(zip, data, size);
    case ZIP_SOURCE_SEEK: {
        zip_int64_t position = zip_source_seek_compute_offset(zip->position, zip->size, data, size, &zip->error);
        if (position < 0)
            return -1;
        zip->position = position;
        return 0;
    }
    case ZIP_SOURCE_TELL:
        return (zip_int64_t)zip->position;
    case ZIP_SOURCE_STAT: {
        zip_stat_t *facts = data;
        facts->size = zip->size;
        facts->valid |= ZIP_STAT_SIZE;
        return sizeof *facts;
    }
    case ZIP_SOURCE_ERROR:
        return zip_error_to_data(&zip->error, data, size);
    case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_SEEKABLE;
    default:
        return 0;
    }
}

static tsr_status fail_to_open(const tsr_zip *zip, zip_error_t *error, tsr_error *err) {
    if (zip->allowance == 0)
        return TSR_FAIL(err, TSR_ERR_LIMIT,
                        "the zip directory passes the limit of %zu bytes; save the tensors in several files",
                        DIRECTORY_LIMIT);
    if (zip_error_code_zip(error) == ZIP_ER_MEMORY)
        return tsr_out_of_memory(err);
    if (zip->size < 2 || memcmp(zip->data, "PK", 2) != 0)
        return TSR_FAIL_AT(err, TSR_ERR_FORMAT, "the magic", 0, "is not that of a zip archive");
    if (!memmem(zip->data + zip->size - tsr_min(zip->size, 66000), tsr_min(zip->size, 66000), "PK\5\6", 4))
        return TSR_FAIL(err, TSR_ERR_TRUNCATED,
                        "the file is truncated: it ends at byte %" PRIu64 " with no zip directory", zip->size);
    if (tsr_zip_is_appended(&(tsr_file){.data = zip->data, .size = zip->size}))
        return TSR_FAIL(err, TSR_ERR_FORMAT, "its last zip archive comes after other data, " SEVERAL_ARCHIVES);
    return TSR_FAIL(err, TSR_ERR_FORMAT, "the zip directory, which ends at byte %" PRIu64 ", is damaged: %s", zip->size,
                    zip_error_strerror(error));
}

static tsr_status open_archive(tsr_zip *zip, const tsr_file *file, tsr_error *err) {
    *zip = (tsr_zip){.data = file->data, .size = file->size, .allowance = DIRECTORY_LIMIT};
    zip_error_t error;
    zip_error_init(&error);
    zip_source_t *bytes = file->size ? zip_source_function_create(serve, zip, &error) : NULL;
    zip->archive = bytes ? zip_open_from_source(bytes, ZIP_RDONLY, &error) : NULL;
    tsr_status status = zip->archive ? TSR_OK : fail_to_open(zip, &error, err);
    if (!zip->archive)
        zip_source_free(bytes);
    zip_error_fini(&error);
    zip->allowance = UINT64_MAX;
    return status;
}

static void close_archive(void *context) {
    tsr_zip *zip = context;
    if (zip->archive)
        zip_discard(zip->archive);
    zip->archive = NULL;
}

void tsr_zip_finish(tsr_zip *zip) {
    if (!zip->inflates_later)
        close_archive(zip);
}

static bool ends_with(const void *text, size_t size, const char *suffix) {
    return size >= strlen(suffix) && memcmp((const char *)text + size - strlen(suffix), suffix, strlen(suffix)) == 0;
}

static bool first_name_ends_with(const tsr_file *file, const char *suffix) {
    tsr_reader header = tsr_reader_over(file->data, file->size, NULL);
    uint16_t size = 0;
    const uint8_t *name = NULL;
    return tsr_reader_skip(&header, "", 26) == TSR_OK && tsr_read_u16(&header, "", &size) == TSR_OK &&
           tsr_reader_skip(&header, "", 2) == TSR_OK && tsr_read_bytes(&header, "", size, &name) == TSR_OK &&
           ends_with(name, size, suffix);
}

tsr_match tsr_zip_probe(const tsr_file *file, const char *suffix) {
    if (file->size < 4 || memcmp(file->data, "PK\3\4", 4) != 0)
        return TSR_MATCH_NO;
    if (first_name_ends_with(file, suffix))
        return TSR_MATCH_SURE;
    tsr_zip zip;
    if (open_archive(&zip, file, NULL) != TSR_OK)
        return TSR_MATCH_PERHAPS;
    bool found = false;
    for (uint64_t i = 0; i < tsr_zip_count(&zip) && !found; i++)
        found = ends_with(tsr_zip_name(&zip, i), strlen(tsr_zip_name(&zip, i)), suffix);
    close_archive(&zip);
    return found ? TSR_MATCH_SURE : TSR_MATCH_NO;
}

static tsr_status fail_member(const char *name, zip_error_t *error, tsr_error *err) {
    if (zip_error_code_zip(error) == ZIP_ER_MEMORY)
        return tsr_out_of_memory(err);
    if (zip_error_code_zip(error) == ZIP_ER_CRC)
        return TSR_FAIL(err, TSR_ERR_FORMAT, "member '%s' is damaged: it fails its CRC-32", name);
    return TSR_FAIL(err, TSR_ERR_FORMAT, "member '%s' cannot be read: %s", name, zip_error_strerror(error));
}

static tsr_status stat_member(const tsr_zip *zip, uint64_t index, zip_stat_t *facts, tsr_error *err) {
    if (zip_stat_index(zip->archive, index, 0, facts) != 0)
        return fail_member(tsr_zip_name(zip, index), zip_get_error(zip->archive), err);
    return TSR_OK;
}

tsr_status tsr_zip_open(tsr_source *source, const tsr_file *file, tsr_zip **out, tsr_error *err) {
    tsr_zip *zip = tsr_source_alloc(source, sizeof *zip);
    if (!zip)
        return tsr_out_of_memory(err);
    TSR_TRY(open_archive(zip, file, err));
    TSR_TRY(tsr_source_defer(source, close_archive, zip, err));
    zip->source = source;

    /* Members that overlap would let a small file inflate without bound. */
    uint64_t room = file->size;
    for (uint64_t i = 0; i < tsr_zip_count(zip); i++) {
        zip_stat_t facts;
        TSR_TRY(stat_member(zip, i, &facts, err));
        if (facts.comp_size > room)
            return TSR_FAIL(err, TSR_ERR_FORMAT,
                            "member '%s' claims %" PRIu64 " bytes of the file, and earlier members leave %" PRIu64,
                            facts.name, (uint64_t)facts.comp_size, room);
        room -= facts.comp_size;
    }
    *out = zip;
    uint64_t stray = tsr_zip_stray_bytes(file, tsr_zip_count(zip));
    if (stray <= MOST_STRAY_BYTES)
        return TSR_OK;
    return tsr_source_pass_over(source, err,
                                "about %" PRIu64 " of its %zu bytes lie outside its zip archive, " SEVERAL_ARCHIVES,
                                stray, file->size);
}

tsr_status tsr_zip_pass_over(tsr_zip *zip, uint64_t index, tsr_error *err) {
    zip_stat_t facts;
    TSR_TRY(stat_member(zip, index, &facts, err));
    bool reported = zip->passed_over > zip->size / 2;
    zip->passed_over += facts.comp_size;
    if (reported || zip->passed_over <= zip->size / 2)
        return TSR_OK;
    return tsr_source_pass_over(zip->source, err, "most of the file is in members that give no tensor, such as '%s'",
                                facts.name);
}

uint64_t tsr_zip_count(const tsr_zip *zip) {
    return zip_get_num_entries(zip->archive, 0);
}

const char *tsr_zip_name(const tsr_zip *zip, uint64_t index) {
    const char *name = zip_get_name(zip->archive, index, 0);
    return name ? name : "";
}

bool tsr_zip_find(const tsr_zip *zip, const char *name, uint64_t *index) {
    zip_int64_t found = zip_name_locate(zip->archive, name, 0);
    *index = found;
    return found >= 0;
}

tsr_status tsr_zip_decode_name(tsr_zip_member *member, tsr_error *err) {
    const char *raw = zip_get_name(member->zip->archive, member->index, ZIP_FL_ENC_RAW);
    const char *strict = zip_get_name(member->zip->archive, member->index, ZIP_FL_ENC_STRICT);
    if (raw && strict && strcmp(raw, strict) == 0) /* There was nothing to guess. */
        return TSR_OK;
    char *name = raw && strict ? tsr_source_alloc(member->zip->source, strlen(strict) + 1) : NULL;
    if (!name)
        return tsr_out_of_memory(err);
    /* `strict` has a character for each byte of `raw`, but with the IBM PC's pictures in place of control characters.
     */
    for (member->name = name; *raw; raw++) {
        size_t size = (uint8_t)*strict < 0x80 ? 1 : (uint8_t)*strict < 0xE0 ? 2 : 3;
        name = (uint8_t)*raw < 0x80 ? mempcpy(name, raw, 1) : mempcpy(name, strict, size);
        strict += size;
    }
    return TSR_OK;
}

static tsr_status open_member(const tsr_zip_member *member, zip_file_t **out, tsr_error *err) {
    *out = zip_fopen_index(member->zip->archive, member->index, 0);
    return *out ? TSR_OK : fail_member(member->name, zip_get_error(member->zip->archive), err);
}

static tsr_status read_exactly(const tsr_zip_member *member, zip_file_t *file, void *out, size_t size, tsr_error *err) {
    zip_int64_t got = zip_fread(file, out, size);
    if (got < 0)
        return fail_member(member->name, zip_file_get_error(file), err);
    if ((size_t)got < size)
        return TSR_FAIL(err, TSR_ERR_TRUNCATED, "member '%s' is damaged: it ends before its stated %" PRIu64 " bytes",
                        member->name, member->size);
    return TSR_OK;
}

tsr_status tsr_zip_peek(const tsr_zip_member *member, void *out, size_t size, tsr_error *err) {
    if (member->data) {
        memcpy(out, member->data, size);
        return TSR_OK;
    }
    zip_file_t *file = NULL;
    TSR_TRY(open_member(member, &file, err));
    tsr_status status = read_exactly(member, file, out, size, err);
    zip_fclose(file);
    return status;
}

/* Finds where a stored member lies in the file, through `sentinel`. If libzip ever reads through a buffer of its own,
 * that finds nothing, and the member is read like a deflated one. */
static tsr_status locate_stored(tsr_zip_member *member, tsr_error *err) {
    tsr_zip *zip = member->zip;
    zip->sentinel_origin = zip->data;
    if (member->size > 0) {
        zip->sentinel_origin = NULL;
        TSR_TRY(tsr_zip_peek(member, &zip->sentinel, 1, err));
    }
    if (!zip->sentinel_origin)
        return TSR_OK;
    tsr_reader file = tsr_reader_over(zip->data, zip->size, err);
    TSR_TRY(tsr_reader_seek(&file, member->name, zip->sentinel_origin - zip->data));
    return tsr_read_bytes(&file, member->name, member->size, &member->data);
}

tsr_status tsr_zip_member_at(tsr_zip *zip, uint64_t index, tsr_zip_member **out, tsr_error *err) {
    zip_stat_t facts;
    TSR_TRY(stat_member(zip, index, &facts, err));
    bool stored = facts.comp_method == ZIP_CM_STORE;
    if (facts.encryption_method != ZIP_EM_NONE)
        return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "member '%s' is encrypted", facts.name);
    if (!stored && facts.comp_method != ZIP_CM_DEFLATE)
        return TSR_FAIL(err, TSR_ERR_UNSUPPORTED,
                        "member '%s' has compression method %u, expected 0 (stored) or 8 (deflate)", facts.name,
                        facts.comp_method);
    if (stored ? facts.size != facts.comp_size : facts.size / DEFLATE_BEST_RATIO > facts.comp_size)
        return TSR_FAIL(err, TSR_ERR_FORMAT, "member '%s' claims %" PRIu64 " bytes, which its %" PRIu64 " cannot hold",
                        facts.name, (uint64_t)facts.size, (uint64_t)facts.comp_size);

    size_t name_size = strlen(facts.name);
    tsr_zip_member *member = tsr_source_alloc(zip->source, sizeof *member + name_size + 1);
    if (!member)
        return tsr_out_of_memory(err);
    *member = (tsr_zip_member){.name = memcpy(member + 1, facts.name, name_size),
                               .size = facts.size,
                               .zip = zip,
                               .index = index,
                               .unchecked_crc = facts.crc};
    *out = member;
    return stored ? locate_stored(member, err) : TSR_OK;
}

static tsr_status pass_range(const member_range *range, zip_file_t *file, uint8_t *piece, tsr_sink sink,
                             tsr_error *err) {
    const tsr_zip_member *member = range->member;
    for (uint64_t at = 0; at < member->size; at += PIECE_SIZE) {
        size_t size = tsr_min(PIECE_SIZE, member->size - at);
        TSR_TRY(read_exactly(member, file, piece, size, err));
        uint64_t begin = tsr_max(at, range->offset), end = tsr_min(at + size, range->offset + range->size);
        if (begin < end)
            TSR_TRY(sink.write(sink.context, piece + (begin - at), end - begin, err));
    }
    /* libzip compares the CRC when it meets the end. */
    zip_int64_t extra = zip_fread(file, piece, 1);
    if (extra < 0)
        return fail_member(member->name, zip_file_get_error(file), err);
    if (extra > 0)
        return TSR_FAIL(err, TSR_ERR_FORMAT, "member '%s' inflates past its stated %" PRIu64 " bytes", member->name,
                        member->size);
    return TSR_OK;
}

static tsr_status inflate_range(void *context, tsr_sink sink, tsr_error *err) {
    const member_range *range = context;
    zip_file_t *file = NULL;
    TSR_TRY(open_member(range->member, &file, err));
    uint8_t *piece = malloc(PIECE_SIZE);
    tsr_status status = piece ? pass_range(range, file, piece, sink, err) : tsr_out_of_memory(err);
    free(piece);
    zip_fclose(file);
    return status;
}

static tsr_status check_stored(void *context, tsr_error *err) {
    tsr_zip_member *member = context;
    if (member->unchecked_crc != 0 && tsr_crc32(0, member->data, member->size) != member->unchecked_crc)
        return TSR_FAIL(err, TSR_ERR_FORMAT, "member '%s' at byte %td is damaged: it fails its CRC-32", member->name,
                        member->data - member->zip->data);
    member->unchecked_crc = 0;
    return TSR_OK;
}

tsr_status tsr_zip_load(tsr_zip_member *member, tsr_error *err) {
    if (member->data)
        return check_stored(member, err);
    member_range whole = {member, 0, member->size};
    TSR_TRY(tsr_source_materialize(member->zip->source, inflate_range, &whole, member->size, &member->data, err));
    member->unchecked_crc = 0;
    return TSR_OK;
}

tsr_status tsr_zip_attach(tsr_zip_member *member, uint64_t offset, uint64_t size, tsr_entry *entry, tsr_error *err) {
    entry->size = size;
    if (member->data) {
        entry->data = member->data + offset;
        entry->check = check_stored;
        entry->context = member;
        return TSR_OK;
    }
    member_range *range = tsr_source_alloc(member->zip->source, sizeof *range);
    if (!range)
        return tsr_out_of_memory(err);
    *range = (member_range){member, offset, size};
    member->zip->inflates_later = true;
    entry->produce = inflate_range;
    entry->context = range;
    return TSR_OK;
}

#include "remote/format/contents.h"

#include "base/hash.h"

enum { ENTRY_METADATA = 0, ENTRY_NAMED = 1, ROLE_METADATA = 3 };

/* Metadata is read into memory, and a few bytes of a remote can stand for any number of zeros. */
static uint64_t size_limit(uint32_t role) {
    return role == ROLE_METADATA ? 1024 * TSR_MIB : (uint64_t)1 << 61;
}

static tsr_status number_tie(tsr_contents_writer *writer, uint64_t group, uint64_t *number, tsr_error *err) {
    if (tsr_table_read(&writer->ties, TSR_BYTES_OF(group), number, sizeof *number))
        return tsr_table_set(&writer->shared, TSR_BYTES_OF(*number), TSR_NO_BYTES, err);
    *number = writer->ties.count + 1;
    return tsr_table_set(&writer->ties, TSR_BYTES_OF(group), TSR_BYTES_OF(*number), err);
}

tsr_status tsr_contents_add(void *writer, const tsr_entry *entry, tsr_error *err) {
    tsr_encoder *out = &((tsr_contents_writer *)writer)->encoded;
    uint64_t tie = 0;
    if (entry->tie_group)
        TSR_TRY(number_tie(writer, entry->tie_group, &tie, err));
    tsr_put_number(out, entry->name ? ENTRY_NAMED : ENTRY_METADATA);
    if (entry->name) {
        tsr_put_bytes(out, tsr_string_bytes(entry->name));
        tsr_put_bytes(out, tsr_bytes_of(entry->form, entry->form_size));
        tsr_put_number(out, tie);
    }
    tsr_put_number(out, entry->part_count);
    for (uint32_t i = 0; i < entry->part_count; i++) {
        if (entry->parts[i].size > size_limit(entry->parts[i].role))
            return TSR_FAIL(err, TSR_ERR_LIMIT, "metadata of %" PRIu64 " bytes is too large for a remote",
                            entry->parts[i].size);
        tsr_put_number(out, entry->parts[i].role);
        tsr_put_number(out, entry->parts[i].size);
        tsr_put_word(out, entry->parts[i].digest);
    }
    return tsr_encoder_status(out, err);
}

typedef struct {
    const tsr_table *shared;
    tsr_contents_writer writer;
} untying;

static tsr_status add_untied_if_alone(void *context, const tsr_entry *entry, tsr_error *err) {
    untying *work = context;
    tsr_entry plain = *entry;
    if (!tsr_table_get(work->shared, TSR_BYTES_OF(entry->tie_group), NULL))
        plain.tie_group = 0;
    return tsr_contents_add(&work->writer, &plain, err);
}

tsr_status tsr_contents_finish(tsr_contents_writer *writer, uint64_t *checksum, tsr_error *err) {
    tsr_status status = TSR_OK;
    if (writer->shared.count < writer->ties.count) {
        untying work = {.shared = &writer->shared};
        status = tsr_contents_walk(tsr_encoded(&writer->encoded), add_untied_if_alone, &work, err);
        tsr_contents_writer_free(writer);
        *writer = work.writer;
    }
    *checksum = tsr_hash(writer->encoded.data, writer->encoded.size);
    return status;
}

void tsr_contents_writer_free(tsr_contents_writer *writer) {
    free(writer->encoded.data);
    tsr_table_clear(&writer->ties);
    tsr_table_clear(&writer->shared);
    *writer = (tsr_contents_writer){0};
}

typedef struct {
    tsr_decoder in;
    tsr_bytes last_name; /* With NULL data before the first. */
    uint64_t ties;
    char name[TSR_MAX_NAME + 1];
} contents_reader;

static void take_heading(contents_reader *reader, tsr_entry *entry) {
    tsr_decoder *in = &reader->in;
    tsr_bytes name = tsr_take_bytes(in), form = tsr_take_bytes(in);
    if (!tsr_require(in, name.size <= TSR_MAX_NAME && !memchr(name.data, 0, name.size) &&
                             tsr_is_utf8((const char *)name.data, name.size) &&
                             (!reader->last_name.data || tsr_bytes_compare(reader->last_name, name) < 0)))
        return;
    reader->last_name = name;
    memcpy(reader->name, name.data, name.size);
    reader->name[name.size] = '\0';
    entry->name = reader->name;
    entry->form = form.data;
    entry->form_size = form.size;
    entry->tie_group = tsr_take_at_most(in, reader->ties + 1);
    reader->ties = tsr_max(reader->ties, entry->tie_group);
}

static void take_parts(tsr_decoder *in, tsr_entry *entry) {
    entry->part_count = (uint32_t)tsr_take_at_most(in, TSR_ENTRY_PARTS);
    for (uint32_t i = 0; i < entry->part_count; i++) {
        tsr_part *part = &entry->parts[i];
        part->role = (uint32_t)tsr_take_at_most(in, UINT32_MAX);
        part->size = tsr_take_at_most(in, size_limit(part->role));
        part->digest = tsr_take_word(in);
        tsr_require(in, part->size > 0);
    }
}

tsr_status tsr_contents_walk(tsr_bytes contents, tsr_entry_visitor visit, void *context, tsr_error *err) {
    contents_reader reader = {.in = tsr_decode(contents)};
    for (bool first = true; reader.in.left > 0; first = false) {
        tsr_entry entry = {0};
        bool named = tsr_take_at_most(&reader.in, ENTRY_NAMED) == ENTRY_NAMED;
        if (named)
            take_heading(&reader, &entry);
        take_parts(&reader.in, &entry);
        if (reader.in.failed || (!named && (!first || entry.part_count != 1 || entry.parts->role != ROLE_METADATA)))
            return TSR_FAIL(err, TSR_ERR_CORRUPT, "its list of tensors is malformed");
        TSR_TRY(visit(context, &entry, err));
    }
    return TSR_OK;
}

#include "remote/format/contents.h"

#define MAX_PART ((uint64_t)1 << 61)

enum { ENTRY_METADATA = 0, ENTRY_NAMED = 1 };

tsr_status tsr_contents_add(void *writer, const tsr_entry *entry, tsr_error *err) {
    tsr_encoder *out = &((tsr_contents_writer *)writer)->encoded;
    tsr_table *ties = &((tsr_contents_writer *)writer)->ties;
    uint64_t tie = 0;
    if (entry->tie_group && !tsr_table_read(ties, TSR_BYTES_OF(entry->tie_group), &tie, sizeof tie)) {
        tie = ties->count + 1;
        TSR_TRY(tsr_table_set(ties, TSR_BYTES_OF(entry->tie_group), TSR_BYTES_OF(tie), err));
    }
    tsr_put_number(out, entry->name ? ENTRY_NAMED : ENTRY_METADATA);
    if (entry->name) {
        tsr_put_bytes(out, tsr_string_bytes(entry->name));
        tsr_put_bytes(out, tsr_bytes_of(entry->form, entry->form_size));
        tsr_put_number(out, tie);
    }
    tsr_put_number(out, entry->part_count);
    for (uint32_t i = 0; i < entry->part_count; i++) {
        tsr_put_number(out, entry->parts[i].role);
        tsr_put_number(out, entry->parts[i].size);
        tsr_put_word(out, entry->parts[i].digest);
    }
    return tsr_encoder_status(out, err);
}

void tsr_contents_writer_free(tsr_contents_writer *writer) {
    free(writer->encoded.data);
    tsr_table_clear(&writer->ties);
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
        part->size = tsr_take_at_most(in, MAX_PART);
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
        if (reader.in.failed || (!named && (!first || entry.part_count != 1)))
            return TSR_FAIL(err, TSR_ERR_CORRUPT, "its list of tensors is malformed");
        TSR_TRY(visit(context, &entry, err));
    }
    return TSR_OK;
}

#include "formats/import/zip_layout.h"

#include "formats/syntax/reader.h"

/* An archive: (local header, data, [descriptor])..., directory entries..., [zip64 end, its locator], end. */
enum { LOCAL_SIZE = 30, ENTRY_SIZE = 46, END_SIZE = 22, END64_SIZE = 56, LOCATOR_SIZE = 20, MOST_IN_DESCRIPTOR = 24 };
enum { HAS_DESCRIPTOR = 1 << 3, ZIP64_EXTRA = 1 };

#define END_WINDOW (END_SIZE + UINT16_MAX)
#define MOST_ENDS 16 /* Tried in one file. */

typedef struct {
    uint64_t members, offset, size; /* Of the directory. */
    uint64_t start, end;            /* Of the end records. */
} ending;

/* A number at a fixed place in a record that is known to be whole. */
static uint64_t field(const uint8_t *record, size_t at, size_t width) {
    uint64_t value = 0;
    memcpy(&value, record + at, width);
    return value;
}

/* The record at `offset`, if it has this signature and at least `size` bytes. */
static const uint8_t *record_at(const tsr_file *file, uint64_t offset, const char *signature, size_t size) {
    bool fits = offset <= file->size && size <= file->size - offset;
    return fits && memcmp(file->data + offset, signature, 4) == 0 ? file->data + offset : NULL;
}

/* Finds the last end record that starts before `*before`, and moves that to it. */
static bool previous_ending(const tsr_file *file, uint64_t *before, ending *out) {
    const uint8_t *end = NULL;
    while (!end && *before > 0 && file->size - *before < END_WINDOW)
        end = record_at(file, --*before, "PK\5\6", END_SIZE);
    if (!end)
        return false;
    *out = (ending){field(end, 10, 2), field(end, 16, 4), field(end, 12, 4), *before,
                    tsr_min(*before + END_SIZE + field(end, 20, 2), file->size)};
    const uint8_t *end64 = record_at(file, *before - LOCATOR_SIZE - END64_SIZE, "PK\6\6", END64_SIZE);
    if (end64 && record_at(file, *before - LOCATOR_SIZE, "PK\6\7", LOCATOR_SIZE))
        *out = (ending){field(end64, 32, 8), field(end64, 48, 8), field(end64, 40, 8), end64 - file->data, out->end};
    return true;
}

/* Those of an entry's size, stored size and offset that do not fit in 32 bits follow in an extra field. */
static void widen(tsr_reader extras, uint64_t numbers[static 3]) {
    uint16_t id = 0, size = 0;
    tsr_reader extra;
    while (tsr_read_u16(&extras, "", &id) == TSR_OK && tsr_read_u16(&extras, "", &size) == TSR_OK &&
           tsr_read_part(&extras, "", size, &extra) == TSR_OK)
        for (size_t i = 0; id == ZIP64_EXTRA && i < 3; i++)
            if (numbers[i] == UINT32_MAX)
                (void)tsr_read_u64(&extra, "", &numbers[i]);
}

/* Adds up what the directory's members take of the file. Returns false if it is no directory. */
static bool measure_members(const tsr_file *file, const ending *last, uint64_t *used) {
    uint64_t at = last->offset;
    for (uint64_t i = 0; i < last->members; i++) {
        const uint8_t *entry = record_at(file, at, "PK\1\2", ENTRY_SIZE);
        if (!entry)
            return false;
        uint64_t extras_at = at + ENTRY_SIZE + field(entry, 28, 2), extras_size = field(entry, 30, 2);
        at = extras_at + extras_size + field(entry, 32, 2);
        if (at > file->size)
            return false;
        uint64_t numbers[] = {field(entry, 24, 4), field(entry, 20, 4), field(entry, 42, 4)};
        widen(tsr_reader_over(file->data + extras_at, extras_size, NULL), numbers);
        const uint8_t *local = record_at(file, numbers[2], "PK\3\4", LOCAL_SIZE);
        *used += LOCAL_SIZE + (local ? field(local, 26, 2) + field(local, 28, 2) : 0) + tsr_min(numbers[1], file->size);
        *used += field(entry, 8, 2) & HAS_DESCRIPTOR ? MOST_IN_DESCRIPTOR : 0;
    }
    *used += at - last->offset;
    return true;
}

uint64_t tsr_zip_stray_bytes(const tsr_file *file, uint64_t members) {
    uint64_t before = file->size;
    ending last;
    for (unsigned tries = 0; tries < MOST_ENDS && previous_ending(file, &before, &last); tries++) {
        uint64_t used = last.end - last.start;
        if ((uint16_t)last.members != (uint16_t)members) /* Some writers let the short count wrap. */
            continue;
        last.members = members;
        if (!measure_members(file, &last, &used))
            continue;
        for (uint64_t at = file->size; at > last.end && file->data[at - 1] == 0; at--)
            used++;
        return file->size - tsr_min(used, file->size);
    }
    return file->size;
}

bool tsr_zip_is_appended(const tsr_file *file) {
    uint64_t before = file->size;
    ending last;
    return previous_ending(file, &before, &last) && last.size <= last.start && last.offset < last.start - last.size &&
           record_at(file, last.start - last.size, "PK\1\2", ENTRY_SIZE);
}

#include "store/io/pack_file.h"

#include <stdatomic.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/hash.h"
#include "os/file.h"
#include "store/format/keys.h"

struct tsr_pack {
    atomic_size_t references;
    int fd;
    tsr_pack_preamble preamble;
    uint8_t *encoded_root;
    tsr_pack_root root;
    _Atomic(tsr_pair *) *entries; /* For each segment, NULL or its pairs, followed by the bytes that they point to. */
    char name[];
};

bool tsr_is_named_as_pack(const char *path) {
    const char *suffix = strrchr(path, '.');
    return suffix && strcasecmp(suffix, TSR_PACK_SUFFIX) == 0;
}

/* A plain read at the start of a file arms the kernel's read-ahead, which a slice of the first tensor would set off. */
static tsr_status read_start(int fd, uint8_t *into, size_t size, const char *name, tsr_error *err) {
    tsr_read_ahead(fd, 0, TSR_PACK_PREAMBLE);
    return tsr_read_at(fd, into, size, 0, name, err);
}

tsr_status tsr_pack_detect(const char *path, bool *is_pack, tsr_error *err) {
    if ((*is_pack = tsr_is_named_as_pack(path)))
        return TSR_OK;
    int fd;
    uint64_t size;
    uint8_t start[TSR_PACK_PREAMBLE];
    TSR_TRY(tsr_open_existing(path, &fd, &size, err));
    size = tsr_min(size, sizeof start);
    tsr_status status = read_start(fd, start, size, path, err);
    close(fd);
    *is_pack = status == TSR_OK && tsr_starts_as_pack(start, size);
    return status;
}

static tsr_status read_preamble(int fd, uint64_t file_size, const char *name, tsr_pack_preamble *out, tsr_error *err) {
    uint8_t start[TSR_PACK_PREAMBLE];
    size_t size = tsr_min(file_size, sizeof start);
    TSR_TRY(read_start(fd, start, size, name, err));
    return tsr_pack_preamble_decode(tsr_bytes_of(start, size), file_size, name, out, err);
}

tsr_status tsr_pack_peek(const char *path, uint64_t *id, tsr_error *err) {
    int fd;
    uint64_t size;
    tsr_pack_preamble preamble = {0};
    TSR_TRY(tsr_open_existing(path, &fd, &size, err));
    tsr_status status = read_preamble(fd, size, path, &preamble, err);
    close(fd);
    *id = preamble.checksum;
    return status;
}

static tsr_status read_checked(const tsr_pack *pack, uint8_t *into, uint64_t offset, uint64_t size, uint64_t expected,
                               tsr_error *err) {
    TSR_TRY(tsr_read_at(pack->fd, into, size, offset, pack->name, err));
    uint64_t found = tsr_hash(into, size);
    if (found == expected)
        return TSR_OK;
    return TSR_FAIL(err, TSR_ERR_CORRUPT,
                    "%s is damaged: bytes %" PRIu64 " to %" PRIu64 ", of its index, have checksum %016" PRIx64
                    ", expected %016" PRIx64,
                    pack->name, offset, offset + size, found, expected);
}

static tsr_status read_root(tsr_pack *pack, const char *path, tsr_error *err) {
    uint64_t file_size;
    TSR_TRY(tsr_open_existing(path, &pack->fd, &file_size, err));
    TSR_TRY(read_preamble(pack->fd, file_size, pack->name, &pack->preamble, err));
    uint64_t offset = pack->preamble.root_offset, size = file_size - offset;
    if (!(pack->encoded_root = malloc(size)))
        return tsr_out_of_memory(err);
    TSR_TRY(read_checked(pack, pack->encoded_root, offset, size, pack->preamble.root_digest, err));
    TSR_TRY(tsr_pack_root_decode(tsr_bytes_of(pack->encoded_root, size), offset, pack->name, &pack->root, err));
    pack->entries = calloc(pack->root.segment_count + 1, sizeof *pack->entries);
    return pack->entries ? TSR_OK : tsr_out_of_memory(err);
}

tsr_status tsr_pack_open(const char *path, const char *name, tsr_pack **out, tsr_error *err) {
    size_t name_size = strlen(name) + 1;
    tsr_pack *pack = *out = calloc(1, sizeof *pack + name_size);
    if (!pack)
        return tsr_out_of_memory(err);
    atomic_init(&pack->references, 1);
    memcpy(pack->name, name, name_size);
    tsr_status status = read_root(pack, path, err);
    if (status != TSR_OK) {
        tsr_pack_release(pack);
        *out = NULL;
    }
    return status;
}

tsr_pack *tsr_pack_retain(tsr_pack *pack) {
    atomic_fetch_add(&pack->references, 1);
    return pack;
}

void tsr_pack_release(tsr_pack *pack) {
    if (!pack || atomic_fetch_sub(&pack->references, 1) != 1)
        return;
    for (size_t i = 0; pack->entries && i < pack->root.segment_count; i++)
        free(atomic_load(&pack->entries[i]));
    if (pack->fd >= 0)
        close(pack->fd);
    free(pack->entries);
    free(pack->root.segments);
    free(pack->encoded_root);
    free(pack);
}

uint64_t tsr_pack_id(const tsr_pack *pack) {
    return pack->preamble.checksum;
}

uint64_t tsr_pack_size(const tsr_pack *pack) {
    return pack->preamble.file_size;
}

int tsr_pack_descriptor(const tsr_pack *pack) {
    return pack->fd;
}

const char *tsr_pack_name(const tsr_pack *pack) {
    return pack->name;
}

const tsr_pack_root *tsr_pack_root_of(const tsr_pack *pack) {
    return &pack->root;
}

tsr_status tsr_pack_head(const tsr_pack *pack, tsr_head *out, tsr_error *err) {
    *out = (tsr_head){0};
    struct stat facts;
    if (fstat(pack->fd, &facts) != 0)
        return tsr_fail_system(err, errno, "examine", pack->name);
    const tsr_pack_totals *totals = &pack->root.totals;
    uint64_t id = tsr_pack_id(pack), size = pack->preamble.file_size;
    tsr_manifest manifest = {
        .name = "main",
        .generation = 1,
        .saved = 1,
        .modified = facts.st_mtime > 0 ? (uint64_t)facts.st_mtime : 0,
        .tensors = totals->tensors + totals->side_files,
        .logical_bytes = totals->logical_bytes + totals->side_bytes,
        .side_files = {true, totals->side_files, totals->side_bytes},
        .contents = totals->contents,
        .meta = pack->root.meta,
        .layer_count = 1,
        .layers = {{id, size - pack->root.index_offset, id, totals->tensors + totals->side_files}},
        .file_count = 1,
        .files = &(tsr_file_use){TSR_PACK_FILE_ID, size, pack->root.index_offset},
    };
    tsr_encoder encoded = {0};
    tsr_manifest_encode(&encoded, &manifest);
    *out = (tsr_head){.checksum = id, .store_id = id, .generation = 1, .file_size = size, .storage = encoded.data};
    if (encoded.failed || !(out->listings = malloc(sizeof *out->listings))) {
        tsr_head_free(out);
        return tsr_out_of_memory(err);
    }
    tsr_listing_of(tsr_encoded(&encoded), &out->listings[out->count++]);
    return TSR_OK;
}

static tsr_status parse_segment(const tsr_pack *pack, size_t number, tsr_pair *entries, tsr_error *err) {
    const tsr_pack_segment *it = &pack->root.segments[number];
    uint8_t *encoded = (uint8_t *)(entries + it->entries);
    TSR_TRY(read_checked(pack, encoded, it->offset, it->size, it->digest, err));
    if (!tsr_pack_segment_decode(tsr_bytes_of(encoded, it->size), &pack->root, number, entries))
        return TSR_FAIL(err, TSR_ERR_CORRUPT, "%s is damaged: its index is malformed from byte %" PRIu64, pack->name,
                        it->offset);
    return TSR_OK;
}

tsr_status tsr_pack_entries(tsr_pack *pack, size_t segment, const tsr_pair **out, tsr_error *err) {
    tsr_pair *known = atomic_load(&pack->entries[segment]);
    if ((*out = known))
        return TSR_OK;
    const tsr_pack_segment *it = &pack->root.segments[segment];
    tsr_pair *parsed = malloc(it->entries * sizeof *parsed + it->size);
    if (!parsed)
        return tsr_out_of_memory(err);
    tsr_status status = parse_segment(pack, segment, parsed, err);
    if (status == TSR_OK && atomic_compare_exchange_strong(&pack->entries[segment], &known, parsed))
        known = parsed;
    else
        free(parsed);
    *out = known;
    return status;
}

static size_t segment_of(const tsr_pack_root *root, tsr_bytes key) {
    size_t low = 0;
    for (size_t high = root->segment_count; high - low > 1;) {
        size_t middle = low + (high - low) / 2;
        if (tsr_bytes_compare(root->segments[middle].first_key, key) <= 0)
            low = middle;
        else
            high = middle;
    }
    return low;
}

tsr_status tsr_pack_find(tsr_pack *pack, tsr_bytes key, tsr_pack_place *out, tsr_error *err) {
    *out = (tsr_pack_place){.segment = segment_of(&pack->root, key)};
    if (pack->root.segment_count == 0)
        return TSR_OK;
    const tsr_pair *entries;
    TSR_TRY(tsr_pack_entries(pack, out->segment, &entries, err));
    for (size_t high = pack->root.segments[out->segment].entries; out->entry < high;) {
        size_t middle = out->entry + (high - out->entry) / 2;
        if (tsr_bytes_compare(entries[middle].key, key) < 0)
            out->entry = middle + 1;
        else
            high = middle;
    }
    return TSR_OK;
}

static bool is_at_end(const tsr_pack *pack, const tsr_pack_place *place) {
    return place->segment == pack->root.segment_count || place->entry == pack->root.segments[place->segment].entries;
}

tsr_status tsr_pack_entry_at(tsr_pack *pack, tsr_pack_place *place, tsr_pair *out, tsr_error *err) {
    *out = (tsr_pair){0};
    if (is_at_end(pack, place))
        *place = (tsr_pack_place){.segment = tsr_min(place->segment + 1, pack->root.segment_count)};
    if (is_at_end(pack, place))
        return TSR_OK;
    const tsr_pair *entries;
    TSR_TRY(tsr_pack_entries(pack, place->segment, &entries, err));
    *out = entries[place->entry];
    return TSR_OK;
}

tsr_status tsr_pack_get(tsr_pack *pack, tsr_bytes key, tsr_bytes *value, tsr_error *err) {
    *value = (tsr_bytes){0};
    tsr_pack_place place;
    tsr_pair entry;
    TSR_TRY(tsr_pack_find(pack, key, &place, err));
    if (is_at_end(pack, &place))
        return TSR_OK;
    TSR_TRY(tsr_pack_entry_at(pack, &place, &entry, err));
    if (tsr_bytes_compare(entry.key, key) == 0)
        *value = entry.value;
    return TSR_OK;
}

enum { SEARCHES_IN_STEP = 32 };

/* A binary search of a segment, which stands on the last entry that is known not to be above its key. */
typedef struct {
    const tsr_pair *low;
    size_t left;
} search;

/* Each round starts the cache misses of all the searches before it waits for any. */
static void search_in_step(search *searches, tsr_pair *entries, size_t count) {
    for (bool going = true; going;) {
        going = false;
        for (size_t i = 0; i < count; i++)
            __builtin_prefetch(searches[i].low[searches[i].left / 2].key.data);
        for (size_t i = 0; i < count; i++) {
            search *it = &searches[i];
            size_t half = it->left / 2;
            it->low += tsr_key_compare(it->low[half].key, entries[i].key) <= 0 ? half : 0;
            it->left -= half;
            going |= it->left > 1;
        }
    }
    for (size_t i = 0; i < count; i++)
        if (tsr_bytes_compare(searches[i].low->key, entries[i].key) == 0)
            entries[i].value = searches[i].low->value;
}

/* Moves on from `segment` to the one that would hold a key, which is not below it. */
static size_t later_segment_of(const tsr_pack_root *root, size_t segment, tsr_bytes key) {
    while (segment + 1 < root->segment_count && tsr_bytes_compare(root->segments[segment + 1].first_key, key) <= 0)
        segment++;
    return segment;
}

static void read_segments_ahead(tsr_pack *pack, const tsr_pair *entries, size_t count) {
    for (size_t i = 0, segment = 0; i < count; i++) {
        size_t before = segment;
        segment = later_segment_of(&pack->root, segment, entries[i].key);
        const tsr_pack_segment *it = &pack->root.segments[segment];
        if ((i == 0 || segment != before) && !atomic_load(&pack->entries[segment]))
            tsr_read_ahead(tsr_pack_descriptor(pack), it->offset, it->size);
    }
}

tsr_status tsr_pack_get_many(tsr_pack *pack, tsr_pair *entries, size_t count, tsr_error *err) {
    if (pack->root.segment_count == 0)
        return TSR_OK;
    bool asked = false;
    for (size_t done = 0, segment = 0; done < count; done += SEARCHES_IN_STEP) {
        search searches[SEARCHES_IN_STEP];
        size_t size = tsr_min(count - done, SEARCHES_IN_STEP);
        for (size_t i = 0; i < size; i++) {
            segment = later_segment_of(&pack->root, segment, entries[done + i].key);
            if (!asked && (asked = !atomic_load(&pack->entries[segment])))
                read_segments_ahead(pack, entries + done + i, count - done - i);
            searches[i].left = pack->root.segments[segment].entries;
            TSR_TRY(tsr_pack_entries(pack, segment, &searches[i].low, err));
        }
        search_in_step(searches, entries + done, size);
    }
    return TSR_OK;
}

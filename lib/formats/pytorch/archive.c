#include "formats/pytorch/archive.h"

#include <fnmatch.h>
#include <stdio.h>

#include "formats/import/builder.h"
#include "formats/import/unread.h"
#include "formats/pytorch/storages.h"
#include "formats/syntax/path.h"

#define PICKLE_NAME "data.pkl"
#define MAX_FOLDER 1024
#define DEFLATED_PICKLE_LIMIT (256 * TSR_MIB)

typedef struct {
    tsr_zip *zip;
    tsr_text folder; /* The archive's top folder, with its slash. */
    bool *taken;     /* For each member. */
    tsr_error *err;
} archive;

/* The shallowest data.pkl is the checkpoint's. */
static tsr_status find_folder(archive *in) {
    for (uint64_t i = 0; i < tsr_zip_count(in->zip); i++) {
        const char *name = tsr_zip_name(in->zip, i), *slash = strrchr(name, '/');
        size_t size = slash ? slash + 1 - name : 0;
        if (strcmp(name + size, PICKLE_NAME) == 0 && size <= MAX_FOLDER && (!in->folder.data || size < in->folder.size))
            in->folder = (tsr_text){name, size};
    }
    return in->folder.data ? TSR_OK : TSR_FAIL(in->err, TSR_ERR_FORMAT, "the zip archive has no member " PICKLE_NAME);
}

/* Gives NULL if there is no such member. */
static tsr_status find_member(const archive *in, const char *prefix, tsr_text key, tsr_zip_member **out) {
    char name[MAX_FOLDER + TSR_MAX_NAME + 32];
    (void)snprintf(name, sizeof name, "%.*s%s%.*s", (int)in->folder.size, in->folder.data, prefix, TSR_SHOW_TEXT(key));
    uint64_t index = 0;
    *out = NULL;
    if (!tsr_zip_find(in->zip, name, &index))
        return TSR_OK;
    in->taken[index] = true;
    return tsr_zip_member_at(in->zip, index, out, in->err);
}

static tsr_status read_byte_order(const archive *in, bool *big_endian) {
    tsr_zip_member *member = NULL;
    TSR_TRY(find_member(in, "", TSR_TEXT("byteorder"), &member));
    if (!member)
        return TSR_OK;
    char order[8] = "";
    TSR_TRY(tsr_zip_peek(member, order, tsr_min(member->size, sizeof order - 1), in->err));
    *big_endian = strcmp(order, "big") == 0;
    if (!*big_endian && strcmp(order, "little") != 0)
        return TSR_FAIL(in->err, TSR_ERR_FORMAT, "member '%s' says neither little nor big", member->name);
    return TSR_OK;
}

static tsr_status locate_storage(const archive *in, const char *prefix, tsr_storage *storage) {
    TSR_TRY(find_member(in, prefix, storage->id.key, &storage->member));
    if (!storage->member)
        return TSR_FAIL(in->err, TSR_ERR_FORMAT, "the pickle refers to member '%s%.*s', which the zip archive lacks",
                        prefix, TSR_SHOW_TEXT(storage->id.key));
    if (storage->member->size < storage->id.size)
        return TSR_FAIL(in->err, TSR_ERR_TRUNCATED, "member '%s' has %" PRIu64 " bytes, expected %" PRIu64,
                        storage->member->name, storage->member->size, storage->id.size);
    return TSR_OK;
}

/* Reads the pickle called `name`, if there is one, and finds its storages under `prefix`. */
static tsr_status read_pickle_member(const archive *in, tsr_text name, const char *prefix, tsr_checkpoint *out) {
    tsr_zip_member *member = NULL;
    TSR_TRY(find_member(in, "", name, &member));
    if (!member)
        return TSR_OK;
    if (!member->data && member->size > DEFLATED_PICKLE_LIMIT)
        return TSR_FAIL(in->err, TSR_ERR_LIMIT,
                        "member '%s' inflates to %" PRIu64
                        " bytes, over the limit of %zu; pack the archive again without compression",
                        member->name, member->size, DEFLATED_PICKLE_LIMIT);
    TSR_TRY(tsr_zip_load(member, in->err));
    tsr_reader reader = tsr_reader_over(member->data, member->size, in->err);
    TSR_TRY(tsr_zip_name_failure(member, tsr_pickle_read(&reader, out->file->size, &out->pickle), in->err));
    TSR_TRY(tsr_zip_name_failure(member, tsr_storages_collect(out), in->err));
    for (size_t i = 0; i < out->storage_count; i++)
        TSR_TRY(locate_storage(in, prefix, &out->storages[i]));
    return TSR_OK;
}

/* Whether a member that was not read is known to hold none of the checkpoint's values. */
static bool is_bookkeeping(const archive *in, const char *name, bool is_script) {
    static const char *const always[] = {"version", ".format_version", ".storage_alignment", ".data/version",
                                         ".data/serialization_id"};
    static const char *const in_script[] = {"code/*", "bytecode.pkl", "*debug*.pkl", "traced_inputs*"};
    tsr_text rest = tsr_text_of(name);
    if (tsr_text_take(&rest, "__MACOSX/") || tsr_has_suffix(name, "/"))
        return true;
    if (strncmp(name, in->folder.data, in->folder.size) != 0)
        return false;
    bool known = false;
    for (size_t i = 0; i < TSR_COUNT_OF(always); i++)
        known |= strcmp(name + in->folder.size, always[i]) == 0;
    for (size_t i = 0; is_script && i < TSR_COUNT_OF(in_script); i++)
        known |= fnmatch(in_script[i], name + in->folder.size, 0) == 0;
    return known;
}

static tsr_status account_for_the_rest(const archive *in, tsr_source *source, bool is_script) {
    tsr_name_list left = {0};
    for (uint64_t i = 0; i < tsr_zip_count(in->zip); i++) {
        const char *name = in->taken[i] ? NULL : tsr_zip_name(in->zip, i);
        if (!name || is_bookkeeping(in, name, is_script))
            continue;
        if (strcmp(tsr_base_name(name), PICKLE_NAME) == 0)
            TSR_TRY(tsr_source_pass_over(
                source, in->err, "member '%s' is of a second checkpoint; pack each in a file of its own", name));
        TSR_TRY(tsr_zip_pass_over(in->zip, i, in->err));
        tsr_name_list_add(&left, name, strlen(name));
    }
    if (left.count > 0)
        tsr_source_remark(source, "left out members that the pickle does not refer to: %s",
                          tsr_name_list_finish(&left));
    return TSR_OK;
}

static tsr_status read_members(archive *in, tsr_checkpoint *checkpoint, tsr_checkpoint *constants) {
    TSR_TRY(find_folder(in));
    TSR_TRY(read_byte_order(in, &checkpoint->big_endian));
    TSR_TRY(read_pickle_member(in, TSR_TEXT(PICKLE_NAME), "data/", checkpoint));
    if (constants) {
        constants->big_endian = checkpoint->big_endian;
        TSR_TRY(read_pickle_member(in, TSR_TEXT("constants.pkl"), "constants/", constants));
    }
    return account_for_the_rest(in, checkpoint->source, constants && constants->pickle.root.kind != TSR_PY_NONE);
}

tsr_match tsr_torch_archive_probe(const tsr_file *file) {
    return tsr_zip_probe(file, PICKLE_NAME);
}

tsr_status tsr_torch_archive_read(tsr_checkpoint *checkpoint, tsr_checkpoint *constants) {
    TSR_TRY(tsr_zip_open(checkpoint->source, checkpoint->file, &checkpoint->zip, checkpoint->err));
    archive in = {.zip = checkpoint->zip, .err = checkpoint->err};
    if (!(in.taken = calloc(tsr_zip_count(in.zip) + 1, sizeof *in.taken)))
        return tsr_out_of_memory(in.err);
    tsr_status status = read_members(&in, checkpoint, constants);
    free(in.taken);
    return status;
}

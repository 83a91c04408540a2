/* Keras 3's .keras: a zip archive of the weights in HDF5, the model's configuration and its assets. */
#include "formats/hdf5/groups.h"
#include "formats/import/builder.h"
#include "formats/import/zip.h"
#include "formats/syntax/path.h"
#include "formats/syntax/text.h"

#define WEIGHTS "model.weights.h5"
#define PICKLED_WEIGHTS "model.weights.npz"
#define ASSET_LIMIT (64 * TSR_MIB)

static tsr_match probe_keras(const tsr_file *file) {
    return tsr_zip_probe(file, WEIGHTS);
}

static tsr_status read_weights(tsr_source *source, tsr_zip_member *member, tsr_error *err) {
    tsr_file *weights = tsr_source_alloc(source, sizeof *weights);
    if (!weights)
        return tsr_out_of_memory(err);
    TSR_TRY(tsr_zip_load(member, err));
    *weights = (tsr_file){.path = member->name, .data = member->data, .size = member->size};
    return tsr_zip_name_failure(member, tsr_hdf5_read(source, weights, err), err);
}

static tsr_status keep_as_metadata(tsr_source *source, tsr_zip_member *member, tsr_error *err) {
    if (member->size > ASSET_LIMIT)
        return tsr_source_unsupported(source, member->name, 0, err, "it is over 64 MiB, too large for metadata");
    TSR_TRY(tsr_zip_load(member, err));
    tsr_joined_name key = {0};
    tsr_name_append(&key, TSR_TEXT("keras."));
    tsr_name_append(&key, tsr_text_of(member->name));
    bool is_text = tsr_is_utf8((const char *)member->data, member->size);
    const tsr_value value = {is_text ? TSR_VALUE_STRING : TSR_VALUE_BYTES, .data = member->data, .size = member->size};
    return tsr_source_set_meta(source, TSR_META_COLLECTION, key.data, key.size, &value, err);
}

/* The weights are at the top, or in a folder if a model's directory was zipped. */
static tsr_status find_weights(const tsr_zip *zip, uint64_t *index, tsr_error *err) {
    size_t found = 0;
    for (uint64_t i = 0; i < tsr_zip_count(zip); i++) {
        const char *name = tsr_zip_name(zip, i);
        if (strcmp(name, PICKLED_WEIGHTS) == 0)
            return TSR_FAIL(err, TSR_ERR_UNSUPPORTED,
                            "its weights are pickled in " PICKLED_WEIGHTS "; save it with weights_format=\"h5\"");
        if (strcmp(tsr_base_name(name), WEIGHTS) == 0) {
            *index = i;
            found++;
        }
    }
    if (found != 1)
        return TSR_FAIL(err, TSR_ERR_FORMAT, "the archive has %zu members named " WEIGHTS ", expected 1; unpack it",
                        found);
    return TSR_OK;
}

static tsr_status read_keras(tsr_source *source, const tsr_file *file, tsr_error *err) {
    tsr_zip *zip = NULL;
    uint64_t weights = 0;
    TSR_TRY(tsr_zip_open(source, file, &zip, err));
    TSR_TRY(find_weights(zip, &weights, err));
    for (uint64_t i = 0; i < tsr_zip_count(zip); i++) {
        tsr_zip_member *member = NULL;
        TSR_TRY(tsr_zip_member_at(zip, i, &member, err));
        if (!tsr_has_suffix(member->name, "/"))
            TSR_TRY((i == weights ? read_weights : keep_as_metadata)(source, member, err));
    }
    return TSR_OK;
}

const tsr_format tsr_format_keras = {
    .info = {.name = "keras", .suffixes = ".keras"},
    .probe = probe_keras,
    .read = read_keras,
};

#include "formats/import/likeness.h"

#include <jansson.h>

#include "formats/import/read.h"
#include "formats/import/side_files.h"
#include "formats/import/source.h"
#include "formats/import/source_state.h"

/* A checkpoint has the model under "state_dict." or the like, so each tail of a name counts. */
static bool has_a_tail_of(const json_t *names, const char *name) {
    for (const char *tail = name; *tail; tail += strcspn(tail, "."), tail += *tail == '.')
        if (json_object_get(names, tail))
            return true;
    return false;
}

static bool share_no_name(const tsr_source *source, const tsr_source *other) {
    json_t *names = json_object();
    const size_t prefix_size = strlen(source->options.prefix);
    bool distinct = names != NULL;
    for (size_t i = 0; distinct && i < source->info.tensors; i++)
        distinct = json_object_set_nocheck(names, source->records[i].name + prefix_size, json_null()) == 0;
    for (size_t i = 0; distinct && i < other->info.tensors; i++)
        distinct = !has_a_tail_of(names, other->records[i].name);
    json_decref(names);
    return distinct;
}

bool tsr_source_is_distinct_from(const tsr_source *source, const char *path) {
    const tsr_source_options options = TSR_SIZED(tsr_source_options, .skip_unsupported = true, .skip_side_files = true);
    tsr_source *other = NULL;
    tsr_error unheard;
    if (tsr_source_is_partial(source) || tsr_source_new(&options, &other, NULL) != TSR_OK)
        return false;
    tsr_guard_raise(&other->guard);
    const bool distinct = tsr_source_read_path(other, path, &unheard) == TSR_OK && share_no_name(source, other);
    tsr_guard_lower(&other->guard);
    tsr_source_close(other);
    return distinct;
}

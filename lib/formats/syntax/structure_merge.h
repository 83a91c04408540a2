/* Merges values of `tsrdb.structure`, whose nodes docs/python.md lists. It works on their text, and takes apart only
 * the dicts that two of them share: a JSON tree would take many times the memory. */
#ifndef TSR_FORMATS_SYNTAX_STRUCTURE_MERGE_H
#define TSR_FORMATS_SYNTAX_STRUCTURE_MERGE_H

#include "base/arena.h"
#include "base/table.h"
#include "formats/syntax/buffer.h"
#include "formats/syntax/message.h"
#include "formats/syntax/text.h"

/* Starts zeroed, and borrows the texts that it is given. */
typedef struct {
    struct tsr_merged_node *root;
    tsr_table children; /* From a dict and a key to a node. */
    size_t dicts;
    tsr_arena arena;
    tsr_buffer scratch;
    tsr_name_list replaced; /* The paths at which a later value has displaced a different one. */
} tsr_merger;

/* Dicts are merged key by key, and any other value replaces the one before it. So may a root that is no dict, if `anew`
 * and the earlier is of its kind. Returns TSR_ERR_UNSUPPORTED for roots that cannot be merged, or TSR_ERR_FORMAT. */
tsr_status tsr_merger_add(tsr_merger *merger, tsr_text structure, bool anew, tsr_error *err);

/* Appends the result, after the last addition. A tensor that one had flat, as "a.b", and another nested, stays nested.
 */
tsr_status tsr_merger_write(tsr_merger *merger, tsr_buffer *out, tsr_error *err);

void tsr_merger_free(tsr_merger *merger);

/* Appends the structure that a flat dict of names to tensors has once its names start with `prefix`. For any other
 * structure, `out` stays empty. */
tsr_status tsr_structure_add_prefix(tsr_text structure, const char *prefix, tsr_buffer *out, tsr_error *err);

#endif

/* Walks a checkpoint's values, naming each tensor by its path and describing the rest as `tsrdb.structure`. */
#ifndef TSR_FORMATS_PYTORCH_STRUCTURE_H
#define TSR_FORMATS_PYTORCH_STRUCTURE_H

#include "formats/pytorch/nodes.h"

/* Distinct class names, for one remark. */
typedef struct {
    const char *names[32];
    size_t count;
} tsr_class_list;

/* A failure stays in json.status, where the owner may also put one, and later calls do nothing. */
typedef struct {
    tsr_source *source;
    tsr_checkpoint *checkpoint; /* The one being walked. */
    tsr_node_writer json;
    tsr_joined_name path;
    unsigned path_parts, depth;
    size_t tensors;
    size_t cycles;
    bool nested;  /* Whether anything was met that a flat dict of tensors lacks. */
    bool ordered; /* Whether a plain dict in the order of names would differ from the root. */
    tsr_text last_key;
    tsr_class_list inert, simplified;
} tsr_walker;

/* The limit on the structure's size grows with `input_size`. */
void tsr_walker_start(tsr_walker *w, tsr_source *source, uint64_t input_size, tsr_error *err);

/* Writes the node of a checkpoint's root, and adds its tensors, under `name` unless that is absent. */
void tsr_walker_write(tsr_walker *w, tsr_checkpoint *checkpoint, tsr_text name);

/* Tells of the root's next key, which must last until the one after. */
void tsr_walker_note_key(tsr_walker *w, tsr_text key);

/* Sets the structure if it says anything, makes the remarks, and frees the walker. Needed even after a failure. */
tsr_status tsr_walker_finish(tsr_walker *w);

/* Adds the tensors and the structure of a checkpoint, and those of TorchScript's constants unless they are NULL. */
tsr_status tsr_checkpoint_import(tsr_checkpoint *checkpoint, tsr_checkpoint *constants);

#endif

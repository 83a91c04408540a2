/* Where in a model directory the Hugging Face libraries look for weights. Only the side files say so: they outlast a
 * save of new weights, as metadata does not. */
#ifndef TSR_FORMATS_DIRECTORY_LAYOUT_H
#define TSR_FORMATS_DIRECTORY_LAYOUT_H

#include "formats/export/job.h"

/* A model of its own: one component of a pipeline, or all the tensors that belong to none. */
typedef struct {
    const char *folder; /* Empty, or ends with a slash. */
    size_t prefix_size; /* Of what its tensors' names begin with, and lose. */
} tsr_component;

/* Starts zeroed. The owner frees `components`, of which the first is for the tensors of no other. */
typedef struct {
    tsr_component *components;
    size_t count, capacity;
} tsr_model_layout;

tsr_status tsr_model_layout_plan(tsr_exporter *self, tsr_model_layout *out, tsr_error *err);

/* The component of a tensor's name, or of a side file's path. */
const tsr_component *tsr_model_layout_find(const tsr_model_layout *layout, const char *name);

/* Whether a tensor in this folder is PEFT's. */
bool tsr_is_of_adapter(const tsr_export_job *job, const char *folder, const char *name);

/* What the other weights in a folder are called, less ".safetensors". A static string. */
tsr_status tsr_weights_stem(tsr_export_job *job, const char *folder, const char **out, tsr_error *err);

#define TSR_ADAPTER_STEM "adapter_model"

#endif

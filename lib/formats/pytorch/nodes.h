/* Writes the nodes of `tsrdb.structure` straight to text: a JSON tree would take many times the memory. */
#ifndef TSR_FORMATS_PYTORCH_NODES_H
#define TSR_FORMATS_PYTORCH_NODES_H

#include "formats/pytorch/arrays.h"
#include "formats/syntax/buffer.h"

/* After a failure, which stays in `status`, calls do nothing. The owner frees text.data. */
typedef struct {
    tsr_buffer text;
    size_t limit;   /* On `written`. */
    size_t written; /* Counts what the owner has since cut off, too. */
    tsr_status status;
    tsr_error *err;
} tsr_node_writer;

void tsr_node_raw(tsr_node_writer *json, const char *text);

/* A value of any kind before TSR_PY_GLOBAL. */
void tsr_node_plain(tsr_node_writer *json, tsr_py value);

void tsr_node_bytes(tsr_node_writer *json, tsr_py_bytes bytes);

/* A NumPy scalar. */
void tsr_node_scalar(tsr_node_writer *json, tsr_dtype dtype, const uint8_t *bytes);

/* A JSON string, which is "?" if the name is not UTF-8. */
void tsr_node_name(tsr_node_writer *json, const char *name);

void tsr_node_shape(tsr_node_writer *json, const uint64_t *shape, uint32_t rank);

#endif

/* Writes the nodes of `tsrdb.structure` straight to text: a JSON tree would take many times the memory. */
#ifndef TSR_FORMATS_SYNTAX_NODE_WRITER_H
#define TSR_FORMATS_SYNTAX_NODE_WRITER_H

#include "formats/format.h"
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

/* Returns false, having written nothing, for text that is not UTF-8. */
bool tsr_node_string(tsr_node_writer *json, const void *text, size_t size);

void tsr_node_float(tsr_node_writer *json, double value);

/* Bytes, as a JSON string. */
void tsr_node_base64(tsr_node_writer *json, const void *data, size_t size);
void tsr_node_produced_base64(tsr_node_writer *json, tsr_producer produce, void *context);

/* A NumPy scalar. */
void tsr_node_scalar(tsr_node_writer *json, tsr_dtype dtype, const uint8_t *bytes);

/* A JSON string, which is "?" if the name is not UTF-8. */
void tsr_node_name(tsr_node_writer *json, const char *name);

void tsr_node_shape(tsr_node_writer *json, const uint64_t *shape, uint32_t rank);

#endif

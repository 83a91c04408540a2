/* JSON written straight to text: a tree of a checkpoint's every number would take many times the memory. */
#ifndef TSR_PYTORCH_JSON_TEXT_H
#define TSR_PYTORCH_JSON_TEXT_H

#include "formats/pytorch/checkpoint.h"

/* After a failure, which stays in `status`, calls do nothing. The owner frees text.data. */
typedef struct {
    tsr_bytes text;
    size_t written; /* Counts what the owner has since cut off, too. */
    tsr_status status;
    tsr_error *err;
} tsr_json_text;

void tsr_json_text_raw(tsr_json_text *json, const char *text);

/* A string. Returns false, having written nothing, if it is not UTF-8. */
bool tsr_json_text_string(tsr_json_text *json, const void *text, size_t size);

/* A string, in base64. */
void tsr_json_text_base64(tsr_json_text *json, tsr_py_bytes bytes);

void tsr_json_text_integer(tsr_json_text *json, int64_t value);

/* A string, with a TSR_PY_BIG_INT in decimal. */
void tsr_json_text_big_integer(tsr_json_text *json, tsr_py value);

/* A finite number that reads back exactly, and as a float. */
void tsr_json_text_real(tsr_json_text *json, double value);

#endif

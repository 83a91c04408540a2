/* The XML that S3 answers with: an error, or a page of a listing. */
#ifndef TSR_REMOTE_TRANSPORT_S3_DOCUMENT_H
#define TSR_REMOTE_TRANSPORT_S3_DOCUMENT_H

#include "base/arena.h"
#include "base/bytes.h"

typedef enum { TSR_S3_UNREADABLE, TSR_S3_ERROR, TSR_S3_LISTING } tsr_s3_kind;

typedef struct {
    const char *key;
    uint64_t size;
} tsr_s3_entry;

typedef struct {
    tsr_s3_kind kind;
    /* Of an error, and empty if absent. Its other fields are left unread, since they quote the request's credentials.
     */
    const char *code, *region;
    /* Of a listing. */
    tsr_s3_entry *entries;
    size_t count, capacity;
    const char *next_page; /* NULL on the last. */
    tsr_arena arena;
} tsr_s3_document;

/* Fails only for lack of memory. `document` is zeroed, or holds an earlier one. */
tsr_status tsr_s3_document_parse(tsr_bytes xml, tsr_s3_document *document, tsr_error *err);
void tsr_s3_document_free(tsr_s3_document *document);

#endif

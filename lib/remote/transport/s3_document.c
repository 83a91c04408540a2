#include "remote/transport/s3_document.h"

#include <expat.h>
#include <limits.h>

#include "remote/transport/http_head.h"

enum { MAX_DEPTH = 16, MAX_TEXT = 8192 };

typedef struct {
    XML_Parser parser;
    tsr_s3_document *document;
    tsr_s3_kind kind;
    unsigned depth;
    bool in_entry, truncated, out_of_memory;
    tsr_s3_entry entry;
    char text[MAX_TEXT]; /* Of the current element. */
    size_t text_size;    /* May exceed what is kept. */
} parsing;

static void give_up(parsing *p) {
    p->kind = TSR_S3_UNREADABLE;
    XML_StopParser(p->parser, XML_FALSE);
}

static void on_start(void *context, const char *name, const char **attributes) {
    (void)attributes;
    parsing *p = context;
    p->text_size = 0;
    if (++p->depth == 1)
        p->kind = strcmp(name, "Error") == 0              ? TSR_S3_ERROR
                  : strcmp(name, "ListBucketResult") == 0 ? TSR_S3_LISTING
                                                          : TSR_S3_UNREADABLE;
    if (p->depth == 2) {
        p->in_entry = strcmp(name, "Contents") == 0;
        p->entry = (tsr_s3_entry){.size = TSR_UNSTATED};
    }
    if (p->kind == TSR_S3_UNREADABLE || p->depth > MAX_DEPTH)
        give_up(p);
}

static void on_text(void *context, const char *text, int size) {
    parsing *p = context;
    if (p->text_size + size < sizeof p->text)
        memcpy(p->text + p->text_size, text, size);
    p->text_size += size;
}

static const char *current_text(parsing *p) {
    if (p->text_size >= sizeof p->text) {
        give_up(p);
        return "";
    }
    p->text[p->text_size] = '\0';
    return p->text;
}

static const char *keep_text(parsing *p) {
    const char *text = current_text(p), *copy = tsr_arena_copy(&p->document->arena, text, strlen(text));
    p->out_of_memory |= !copy;
    return copy ? copy : "";
}

static void add_entry(parsing *p) {
    tsr_s3_document *d = p->document;
    if (!p->entry.key || p->entry.size == TSR_UNSTATED)
        give_up(p);
    else if (tsr_reserve(&d->entries, &d->capacity, d->count + 1, sizeof *d->entries, NULL) == TSR_OK)
        d->entries[d->count++] = p->entry;
    else
        p->out_of_memory = true;
}

static void end_field(parsing *p, const char *name) {
    if (p->in_entry)
        add_entry(p);
    else if (strcmp(name, "Code") == 0)
        p->document->code = keep_text(p);
    else if (strcmp(name, "Region") == 0)
        p->document->region = keep_text(p);
    else if (strcmp(name, "IsTruncated") == 0)
        p->truncated = strcmp(current_text(p), "false") != 0;
    else if (strcmp(name, "NextContinuationToken") == 0 && p->text_size > 0)
        p->document->next_page = keep_text(p);
}

static void end_entry_field(parsing *p, const char *name) {
    if (strcmp(name, "Key") == 0) {
        p->entry.key = keep_text(p);
    } else if (strcmp(name, "Size") == 0) {
        const char *text = current_text(p);
        p->entry.size = tsr_take_decimal(&text);
    }
}

static void on_end(void *context, const char *name) {
    parsing *p = context;
    if (p->depth == 2)
        end_field(p, name);
    else if (p->depth == 3 && p->in_entry)
        end_entry_field(p, name);
    p->depth--;
}

/* S3 declares no entities, and they can expand without bound. */
static void on_doctype(void *context, const char *name, const char *system, const char *public, int has_subset) {
    (void)name, (void)system, (void)public, (void)has_subset;
    give_up(context);
}

tsr_status tsr_s3_document_parse(tsr_bytes xml, tsr_s3_document *document, tsr_error *err) {
    tsr_s3_document_free(document);
    if (xml.size == 0 || xml.size > INT_MAX)
        return TSR_OK;
    parsing p = {.parser = XML_ParserCreate(NULL), .document = document};
    if (!p.parser)
        return tsr_out_of_memory(err);
    XML_SetUserData(p.parser, &p);
    XML_SetElementHandler(p.parser, on_start, on_end);
    XML_SetCharacterDataHandler(p.parser, on_text);
    XML_SetStartDoctypeDeclHandler(p.parser, on_doctype);
    bool sound = XML_Parse(p.parser, (const char *)xml.data, (int)xml.size, XML_TRUE) == XML_STATUS_OK;
    p.out_of_memory |= XML_GetErrorCode(p.parser) == XML_ERROR_NO_MEMORY;
    XML_ParserFree(p.parser);
    if (!sound || p.out_of_memory || (p.truncated && !document->next_page))
        tsr_s3_document_free(document);
    else
        document->kind = p.kind;
    if (!p.truncated)
        document->next_page = NULL;
    return p.out_of_memory ? tsr_out_of_memory(err) : TSR_OK;
}

void tsr_s3_document_free(tsr_s3_document *document) {
    free(document->entries);
    tsr_arena_free(&document->arena);
    *document = (tsr_s3_document){.code = "", .region = ""};
}

/* How one tensor gets to a device: where its bytes come from, and what becomes of them there. */
#ifndef TSR_DEVICE_ROUTE_H
#define TSR_DEVICE_ROUTE_H

#include "base/bytes.h"
#include "device/backend/backend.h"

/* The payload of the whole tensor behind a stored view. Borrowed from the view. */
typedef struct {
    tsr_bytes bytes;  /* Not verified, and reading them may fault. */
    tsr_bytes mapped; /* Those, and the checksums if they are in the file too. */
    uint64_t block_size;
    const uint8_t *checksums; /* A word for each block. */
    bool skips_verify;
    /* Unless NULL, the store's own way to verify bytes [begin, end) on the host, which may spare hashing them. */
    tsr_status (*verify_once)(const tsr_view *view, uint64_t begin, uint64_t end, tsr_error *err);
} tsr_payload;

/* The store's part, which lies above this layer. `out` is zeroed for a view that is not stored. Only `with_checksums`
 * makes it read from the disk. */
typedef tsr_status (*tsr_payload_finder)(const tsr_view *view, bool with_checksums, tsr_payload *out, tsr_error *err);

typedef enum {
    TSR_FROM_STORE,     /* Bytes [offset, offset + size) of a stored payload, which have not been verified. */
    TSR_FROM_MEMORY,    /* The bytes at `memory`. */
    TSR_FROM_COPY,      /* What tsr_view_stream gives. */
    TSR_FROM_CONVERSION /* What tsr_view_convert_stream gives. */
} tsr_route_source;

/* The scales of int8 that is expanded on the device. Each `run` codes have the next of those that `axis` picks, and
 * after the last they start over. */
typedef struct {
    const tsr_dtype_info *type; /* NULL if nothing is expanded. */
    const void *scales;
    tsr_axis axis;
    uint64_t run;
} tsr_channels;

typedef struct {
    tsr_device_tensor request;
    tsr_route_source source;
    const uint8_t *memory;
    uint64_t offset;
    uint64_t size;        /* Of what the source gives. */
    uint64_t device_size; /* Of the result. */
    bool skips_verify;
    tsr_channels channels;
} tsr_route;

/* Checks all of `out->request` but its place, and fills in the rest. Reads no payload. */
tsr_status tsr_route_plan(tsr_route *out, tsr_payload_finder find, bool may_expand, tsr_error *err);

/* Hands the bytes of TSR_FROM_COPY or TSR_FROM_CONVERSION to `sink`, after verifying them all. */
tsr_status tsr_route_stream(const tsr_route *route, tsr_sink sink, tsr_error *err);

#endif

/* Runs producers, such as decompressors, whose output size comes from an untrusted file. */
#ifndef TSR_FORMATS_IMPORT_PRODUCER_H
#define TSR_FORMATS_IMPORT_PRODUCER_H

#include "formats/format.h"

#define TSR_MOST_IN_MEMORY (16 * TSR_MIB) /* Decoded bytes of one tensor; more go to a temporary file. */

/* The caller sets `produce`, `context` and `size`, and zeroes the rest. */
typedef struct {
    tsr_producer produce;
    void *context;
    uint64_t size, done;
    tsr_sink next;
    bool next_failed; /* The sink failed, so the input is not to blame. */
} tsr_checked_producer;

/* A producer whose context is a tsr_checked_producer. Fails unless exactly `size` bytes come. */
tsr_status tsr_produce_checked(void *context, tsr_sink sink, tsr_error *err);

/* Runs a producer of exactly `size` bytes now. They last as long as the source, in a temporary file if large. */
tsr_status tsr_source_materialize(tsr_source *source, tsr_producer produce, void *context, uint64_t size,
                                  const uint8_t **out, tsr_error *err);

#endif

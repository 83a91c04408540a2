#include "formats/import/producer.h"

#include "formats/import/builder.h"
#include "formats/import/mapped_file.h"
#include "formats/import/source_state.h"

#define MOST_PER_SOURCE (64 * TSR_MIB) /* What all of a source's readers may keep in memory. */

static tsr_status count_piece(void *context, const void *data, size_t size, tsr_error *err) {
    tsr_checked_producer *stream = context;
    if (size > stream->size - stream->done)
        return TSR_FAIL(err, TSR_ERR_FORMAT, "the data decodes to more than the %" PRIu64 " bytes declared",
                        stream->size);
    stream->done += size;
    tsr_status status = size > 0 ? stream->next.write(stream->next.context, data, size, err) : TSR_OK;
    stream->next_failed |= status != TSR_OK;
    return status;
}

tsr_status tsr_produce_checked(void *context, tsr_sink sink, tsr_error *err) {
    tsr_checked_producer *stream = context;
    stream->next = sink;
    TSR_TRY(stream->produce(stream->context, (tsr_sink){count_piece, stream}, err));
    if (stream->done < stream->size)
        return TSR_FAIL(err, TSR_ERR_TRUNCATED, "the data decodes to %" PRIu64 " bytes, expected %" PRIu64,
                        stream->done, stream->size);
    return TSR_OK;
}

static tsr_status fill_memory(void *context, const void *data, size_t size, tsr_error *err) {
    (void)err;
    uint8_t **next = context;
    memcpy(*next, data, size);
    *next += size;
    return TSR_OK;
}

static void unmap_file(void *file) {
    tsr_file_unmap(file);
}

tsr_status tsr_source_materialize(tsr_source *source, tsr_producer produce, void *context, uint64_t size,
                                  const uint8_t **out, tsr_error *err) {
    tsr_checked_producer stream = {.produce = produce, .context = context, .size = size};
    if (size > TSR_LIMIT_FREE_BYTES + TSR_LIMIT_EXPANSION * source->input_bytes - source->materialized_bytes)
        return TSR_FAIL(err, TSR_ERR_LIMIT,
                        "%" PRIu64 " more bytes would pass the limit on expansion; save the file without compression",
                        size);
    source->materialized_bytes += size;
    if (size <= TSR_MOST_IN_MEMORY && source->materialized_bytes <= MOST_PER_SOURCE) {
        uint8_t *next = tsr_source_alloc(source, size);
        *out = next;
        return next ? tsr_produce_checked(&stream, (tsr_sink){fill_memory, (void *)&next}, err)
                    : tsr_out_of_memory(err);
    }
    tsr_file *file = tsr_source_alloc(source, sizeof *file);
    if (!file)
        return tsr_out_of_memory(err);
    TSR_TRY(tsr_map_produced(tsr_produce_checked, &stream, file, err));
    *out = file->data;
    return tsr_source_defer(source, unmap_file, file, err);
}

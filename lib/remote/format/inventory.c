#include "remote/format/inventory.h"

/* The fewest bytes of each record, which bound what a count can make us allocate. */
enum { LEAST_OBJECT = 17, LEAST_PIECE = 11, LEAST_SEGMENT = 2 + LEAST_PIECE, LEAST_HISTORY = 10 + LEAST_SEGMENT };

/* Never NULL for a count of 0. */
static void *allocate(tsr_inventory *inventory, size_t count, size_t item_size) {
    return tsr_arena_alloc(&inventory->storage, tsr_max(count * item_size, 1));
}

static tsr_coded_piece take_piece(const tsr_inventory *inventory, tsr_decoder *in) {
    uint64_t number = tsr_take_number(in);
    if (!tsr_require(in, number < inventory->object_count))
        return (tsr_coded_piece){0};
    tsr_coded_piece piece = {.object = &inventory->objects[number]};
    piece.offset = (uint32_t)tsr_take_at_most(in, piece.object->size);
    piece.size = (uint32_t)tsr_take_at_most(in, tsr_min(piece.object->size - piece.offset, TSR_MAX_PIECE));
    piece.checksum = tsr_take_word(in);
    tsr_require(in, piece.size > 0);
    return piece;
}

static tsr_status take_segment(tsr_inventory *inventory, tsr_decoder *in, size_t versions, tsr_segment_history *out,
                               tsr_error *err) {
    out->delta_count = (uint32_t)tsr_take_at_most(in, tsr_min(versions - 1, in->left / LEAST_PIECE));
    out->age = (uint32_t)tsr_take_at_most(in, out->delta_count);
    out->whole = take_piece(inventory, in);
    tsr_coded_piece *deltas = allocate(inventory, out->delta_count, sizeof *deltas);
    if (!(out->deltas = deltas))
        return tsr_out_of_memory(err);
    for (size_t i = 0; i < out->delta_count; i++)
        deltas[i] = take_piece(inventory, in);
    return TSR_OK;
}

static tsr_status take_history(tsr_inventory *inventory, tsr_decoder *in, tsr_history *out, tsr_error *err) {
    out->size = tsr_take_number(in);
    out->count = tsr_take_at_most(in, TSR_MAX_VERSIONS);
    tsr_bytes digests = tsr_take_raw(in, out->count * sizeof(uint64_t));
    size_t segments = tsr_count_segments(out->size);
    if (!tsr_require(in, out->count > 0 && segments > 0 && segments <= in->left / LEAST_SEGMENT))
        return TSR_OK;
    out->digests = tsr_arena_copy(&inventory->storage, digests.data, digests.size);
    out->segments = allocate(inventory, segments, sizeof(tsr_segment_history));
    if (!out->digests || !out->segments)
        return tsr_out_of_memory(err);
    for (size_t i = 0; i < segments; i++)
        TSR_TRY(take_segment(inventory, in, out->count, &out->segments[i], err));
    return TSR_OK;
}

static tsr_status take_histories(tsr_inventory *inventory, tsr_decoder *in, tsr_error *err) {
    size_t count = tsr_take_at_most(in, in->left / LEAST_HISTORY);
    if (!(inventory->histories = allocate(inventory, count, sizeof(tsr_history))))
        return tsr_out_of_memory(err);
    for (size_t i = 0; i < count; i++) {
        tsr_history *history = &inventory->histories[i];
        TSR_TRY(take_history(inventory, in, history, err));
        if (in->failed)
            break;
        tsr_part_id id = {history->size, history->digests[history->count - 1]};
        TSR_TRY(tsr_table_set(&inventory->by_id, TSR_BYTES_OF(id), TSR_BYTES_OF(i), err));
        inventory->history_count++;
    }
    tsr_require(in, inventory->by_id.count == count);
    return TSR_OK;
}

static tsr_status check_entry(void *inventory, const tsr_entry *entry, tsr_error *err) {
    for (uint32_t i = 0; i < entry->part_count; i++)
        if (!tsr_inventory_find(inventory, tsr_id_of(&entry->parts[i])))
            return TSR_FAIL(err, TSR_ERR_CORRUPT, "it does not say where all of its parts are");
    return TSR_OK;
}

tsr_status tsr_inventory_decode(tsr_inventory *inventory, tsr_error *err) {
    tsr_decoder in = tsr_decode(tsr_encoded(&inventory->encoded));
    inventory->contents = tsr_take_bytes(&in);
    size_t count = tsr_take_at_most(&in, in.left / LEAST_OBJECT);
    if (!(inventory->objects = allocate(inventory, count, sizeof(tsr_object))))
        return tsr_out_of_memory(err);
    while (inventory->object_count < count)
        inventory->objects[inventory->object_count++] = tsr_take_object(&in, TSR_MAX_OBJECT);
    TSR_TRY(take_histories(inventory, &in, err));
    tsr_bytes fields;
    bool understood = tsr_take_optional_fields(&in, &fields);
    if (in.failed)
        return TSR_FAIL(err, TSR_ERR_CORRUPT, "its inventory is malformed");
    if (!understood)
        return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "it needs a later tsrdb");
    return tsr_contents_walk(inventory->contents, check_entry, inventory, err);
}

void tsr_inventory_free(tsr_inventory *inventory) {
    free(inventory->encoded.data);
    tsr_table_clear(&inventory->by_id);
    tsr_arena_free(&inventory->storage);
    *inventory = (tsr_inventory){0};
}

const tsr_history *tsr_inventory_find(const tsr_inventory *inventory, tsr_part_id part) {
    size_t place;
    return tsr_table_read(&inventory->by_id, TSR_BYTES_OF(part), &place, sizeof place) ? &inventory->histories[place]
                                                                                       : NULL;
}

static tsr_status put_piece(tsr_inventory_writer *writer, const tsr_coded_piece *piece, tsr_error *err) {
    size_t number = writer->objects.count;
    if (!tsr_table_read(&writer->objects, TSR_BYTES_OF(*piece->object), &number, sizeof number))
        TSR_TRY(tsr_table_set(&writer->objects, TSR_BYTES_OF(*piece->object), TSR_BYTES_OF(number), err));
    tsr_put_number(&writer->histories, number);
    tsr_put_number(&writer->histories, piece->offset);
    tsr_put_number(&writer->histories, piece->size);
    tsr_put_word(&writer->histories, piece->checksum);
    return TSR_OK;
}

static tsr_status put_segment(tsr_inventory_writer *writer, const tsr_segment_history *segment,
                              const tsr_coded_piece *next, tsr_error *err) {
    tsr_put_number(&writer->histories, segment->delta_count + (next != NULL));
    tsr_put_number(&writer->histories, segment->age + (next != NULL));
    TSR_TRY(put_piece(writer, &segment->whole, err));
    for (size_t i = 0; i < segment->delta_count; i++)
        TSR_TRY(put_piece(writer, &segment->deltas[i], err));
    return next ? put_piece(writer, next, err) : TSR_OK;
}

tsr_status tsr_inventory_add(tsr_inventory_writer *writer, const tsr_history *history, const tsr_next_version *next,
                             tsr_error *err) {
    size_t segments = tsr_count_segments(history->size), reached = 1;
    for (size_t i = 0; i < segments; i++)
        reached = tsr_max(reached, history->segments[i].delta_count + 1);
    tsr_encoder *out = &writer->histories;
    tsr_put_number(out, history->size);
    tsr_put_number(out, reached + (next != NULL));
    tsr_put_raw(out, history->digests + history->count - reached, reached * sizeof(uint64_t));
    if (next)
        tsr_put_word(out, next->digest);
    for (size_t i = 0; i < segments; i++)
        TSR_TRY(put_segment(writer, &history->segments[i], next ? &next->deltas[i] : NULL, err));
    writer->history_count++;
    return tsr_encoder_status(out, err);
}

tsr_status tsr_inventory_encode(const tsr_inventory_writer *writer, tsr_bytes contents, tsr_encoder *out,
                                tsr_error *err) {
    tsr_put_bytes(out, contents);
    tsr_put_number(out, writer->objects.count);
    for (size_t i = 0; i < writer->objects.count; i++) {
        tsr_object object;
        memcpy(&object, tsr_table_at(&writer->objects, i).key.data, sizeof object);
        tsr_put_object(out, &object);
    }
    tsr_put_number(out, writer->history_count);
    tsr_put_raw(out, writer->histories.data, writer->histories.size);
    return tsr_encoder_status(out, err);
}

void tsr_inventory_writer_free(tsr_inventory_writer *writer) {
    tsr_table_clear(&writer->objects);
    free(writer->histories.data);
}

tsr_status tsr_inventory_rewrite(tsr_inventory *inventory, tsr_error *err) {
    tsr_inventory_writer writer = {0};
    tsr_inventory fresh = {0};
    tsr_status status = TSR_OK;
    for (size_t i = 0; status == TSR_OK && i < inventory->history_count; i++)
        status = tsr_inventory_add(&writer, &inventory->histories[i], NULL, err);
    if (status == TSR_OK)
        status = tsr_inventory_encode(&writer, inventory->contents, &fresh.encoded, err);
    tsr_inventory_writer_free(&writer);
    tsr_inventory_free(inventory);
    *inventory = fresh;
    return status == TSR_OK ? tsr_inventory_decode(inventory, err) : status;
}

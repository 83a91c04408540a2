#include "store/io/extent_writer.h"

#define PAGE_ALIGNED_FROM TSR_MIB

tsr_status tsr_extent_begin(tsr_extent_writer *writer, uint64_t size, tsr_error *err) {
    tsr_file_writer *file = &writer->file;
    writer->rewind_to = file->size;
    writer->written = writer->checksums.size = 0;
    writer->extent = (tsr_extent){.size = size,
                                  .file = file->id,
                                  .offset = tsr_align_up(file->size, size >= PAGE_ALIGNED_FROM ? 4096 : TSR_ALIGNMENT),
                                  .hash = TSR_HASH_XXH3_64,
                                  .block_shift = TSR_BLOCK_SHIFT};
    return tsr_file_writer_append(file, NULL, writer->extent.offset - file->size, err);
}

static tsr_status hash_piece(tsr_extent_writer *writer, const uint8_t *piece, size_t size, bool ends_block,
                             tsr_error *err) {
    bool starts_block = writer->written % TSR_BLOCK_SIZE == 0;
    if (starts_block && ends_block) {
        tsr_put_word(&writer->checksums, tsr_hash(piece, size));
        return TSR_OK;
    }
    if (!writer->partial_block && !(writer->partial_block = XXH3_createState()))
        return tsr_out_of_memory(err);
    if (starts_block)
        XXH3_64bits_reset(writer->partial_block);
    XXH3_64bits_update(writer->partial_block, piece, size);
    if (ends_block)
        tsr_put_word(&writer->checksums, XXH3_64bits_digest(writer->partial_block));
    return TSR_OK;
}

tsr_status tsr_extent_write(tsr_extent_writer *writer, const void *data, size_t size, tsr_error *err) {
    for (size_t done = 0, piece; done < size; done += piece) {
        size_t block_left =
            tsr_min(TSR_BLOCK_SIZE - writer->written % TSR_BLOCK_SIZE, writer->extent.size - writer->written);
        uint8_t *room;
        piece = tsr_min(size - done, block_left);
        TSR_TRY(tsr_file_writer_reserve(&writer->file, &room, &piece, err));
        /* Hash the copy: it is in the cache, and it is what gets written even if the caller's memory changes. */
        memcpy(room, (const uint8_t *)data + done, piece);
        TSR_TRY(hash_piece(writer, room, piece, piece == block_left, err));
        writer->written += piece;
        TSR_TRY(tsr_file_writer_advance(&writer->file, piece, err));
    }
    return TSR_OK;
}

tsr_status tsr_extent_finish(tsr_extent_writer *writer, tsr_extent *out, tsr_error *err) {
    tsr_extent *extent = &writer->extent;
    const tsr_encoder *list = &writer->checksums;
    TSR_TRY(tsr_encoder_status(list, err));
    extent->digest = extent->first_block = tsr_load_word(list->data);
    if (tsr_extent_blocks(extent) > 1) {
        extent->digest = tsr_hash(list->data, list->size);
        TSR_TRY(tsr_file_writer_append(&writer->file, NULL, tsr_extent_list_offset(extent) - writer->file.size, err));
        TSR_TRY(tsr_file_writer_append(&writer->file, list->data, list->size, err));
    }
    *out = *extent;
    return TSR_OK;
}

tsr_status tsr_extent_undo(tsr_extent_writer *writer, tsr_error *err) {
    return tsr_file_writer_rewind(&writer->file, writer->rewind_to, err);
}

void tsr_extent_writer_close(tsr_extent_writer *writer, tsr_file_fate fate) {
    tsr_file_writer_close(&writer->file, fate);
    free(writer->checksums.data);
    writer->checksums = (tsr_encoder){0};
    XXH3_freeState(writer->partial_block);
    writer->partial_block = NULL;
}

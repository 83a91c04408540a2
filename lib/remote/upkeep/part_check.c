#include "remote/upkeep/part_check.h"

#include "base/hash.h"

static tsr_status list_checksums(tsr_remote *remote, tsr_assembler *assembler, uint64_t part_size, tsr_encoder *list,
                                 tsr_encoder *copy, tsr_error *err) {
    for (uint64_t done = 0; done < part_size;) {
        const void *data;
        size_t size;
        TSR_TRY(tsr_check_stop(remote, err));
        TSR_TRY(tsr_assembler_next(assembler, &data, &size, err));
        for (size_t at = 0; at < size; at += TSR_PART_BLOCK)
            tsr_put_word(list, tsr_hash((const uint8_t *)data + at, tsr_min(TSR_PART_BLOCK, size - at)));
        if (copy)
            tsr_put_raw(copy, data, size);
        done += size;
        atomic_fetch_add(&remote->done, size);
    }
    return tsr_encoder_status(copy && copy->failed ? copy : list, err);
}

tsr_status tsr_check_next_part(tsr_remote *remote, tsr_assembler *assembler, const tsr_part *part, tsr_encoder *copy,
                               tsr_error *err) {
    tsr_encoder list = {0};
    tsr_status status = list_checksums(remote, assembler, part->size, &list, copy, err);
    if (status == TSR_OK) {
        uint64_t digest = list.size == sizeof digest ? tsr_load_word(list.data) : tsr_hash(list.data, list.size);
        if (digest != part->digest)
            status = TSR_FAIL(err, TSR_ERR_CORRUPT, "its bytes have the digest %016" PRIx64 ", expected %016" PRIx64,
                              digest, part->digest);
    }
    free(list.data);
    return status;
}

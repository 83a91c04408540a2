/* LZF, the compression that h5py has built in and libhdf5 lacks. */
#ifndef TSR_FORMATS_HDF5_LZF_H
#define TSR_FORMATS_HDF5_LZF_H

#include "formats/syntax/reader.h"

/* Decodes all of `in` to `out`, or with a NULL `out` only checks it, and gives the decoded size. */
static inline tsr_status tsr_lzf_decode(tsr_reader in, uint8_t *out, size_t *size) {
    for (*size = 0; tsr_reader_left(&in) > 0;) {
        uint8_t control = 0, more_length = 0, low_distance = 0;
        TSR_TRY(tsr_read_u8(&in, "an LZF code", &control));
        if (control < 32) {
            const uint8_t *literals = NULL;
            TSR_TRY(tsr_read_bytes(&in, "an LZF run", control + 1, &literals));
            if (out)
                memcpy(out + *size, literals, control + 1);
            *size += control + 1;
            continue;
        }
        if (control >> 5 == 7)
            TSR_TRY(tsr_read_u8(&in, "an LZF length", &more_length));
        TSR_TRY(tsr_read_u8(&in, "an LZF distance", &low_distance));
        size_t length = (control >> 5) + more_length + 2, distance = ((control & 31) << 8) + low_distance + 1;
        if (distance > *size)
            return TSR_FAIL_AT(in.err, TSR_ERR_FORMAT, "an LZF distance", in.pos - 1, "leads before the start");
        for (size_t at = *size; out && at < *size + length; at++) /* A copy may overlap what it makes. */
            out[at] = out[at - distance];
        *size += length;
    }
    return TSR_OK;
}

#endif

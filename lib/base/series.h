/* Collections whose names differ only in their digits, such as step-90 and step-100, form a series. */
#ifndef TSR_BASE_SERIES_H
#define TSR_BASE_SERIES_H

#include "base/bytes.h"
#include "base/hash.h"

/* Equal for the names of one series. */
static inline uint64_t tsr_series_of(tsr_bytes name) {
    uint8_t letters[TSR_MAX_NAME];
    size_t count = 0;
    for (size_t i = 0; i < name.size && count < sizeof letters; i++)
        if (name.data[i] < '0' || name.data[i] > '9')
            letters[count++] = name.data[i];
    return tsr_hash(letters, count);
}

#endif

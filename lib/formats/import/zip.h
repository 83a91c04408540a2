/* ZIP archives, as NumPy and PyTorch use them. libzip parses and inflates; stored members stay in the mapped file. */
#ifndef TSR_FORMATS_IMPORT_ZIP_H
#define TSR_FORMATS_IMPORT_ZIP_H

#include "formats/import/entry.h"
#include "formats/syntax/message.h"

/* An archive and its members last as long as the source that opened it. */
typedef struct tsr_zip tsr_zip;

typedef struct {
    const char *name;
    uint64_t size;       /* Once inflated. */
    const uint8_t *data; /* Unchecked, and NULL while the member is deflated. */

    tsr_zip *zip;
    uint64_t index;
    uint32_t unchecked_crc; /* 0 once checked, and where the writer computed none. */
} tsr_zip_member;

/* A probe: sure if a member's name ends with `suffix`, and perhaps if the archive is too damaged to tell. */
tsr_match tsr_zip_probe(const tsr_file *file, const char *suffix);

/* Also fails, as tsr_source_pass_over does, if the file holds more than this one archive. */
tsr_status tsr_zip_open(tsr_source *source, const tsr_file *file, tsr_zip **out, tsr_error *err);

/* Frees the directory early, unless an entry needs it for inflating. Afterwards only the members may be used. */
void tsr_zip_finish(tsr_zip *zip);

/* Notes that the reader has no use for a member. Fails, as tsr_source_pass_over does, once those are most of the file.
 */
tsr_status tsr_zip_pass_over(tsr_zip *zip, uint64_t index, tsr_error *err);

uint64_t tsr_zip_count(const tsr_zip *zip);

/* Never NULL. */
const char *tsr_zip_name(const tsr_zip *zip, uint64_t index);

bool tsr_zip_find(const tsr_zip *zip, const char *name, uint64_t *index);

tsr_status tsr_zip_member_at(tsr_zip *zip, uint64_t index, tsr_zip_member **out, tsr_error *err);

/* Replaces libzip's guess in member->name with the name as Python reads it: UTF-8 if it is flagged so, or else CP437.
 */
tsr_status tsr_zip_decode_name(tsr_zip_member *member, tsr_error *err);

/* Copies the first `size` bytes, which the member must have, without checking its CRC. */
tsr_status tsr_zip_peek(const tsr_zip_member *member, void *out, size_t size, tsr_error *err);

/* Makes member->data whole and checked. */
tsr_status tsr_zip_load(tsr_zip_member *member, tsr_error *err);

/* Makes `size` bytes from `offset`, which lie inside the member, an entry's raw bytes, to be checked when read. */
tsr_status tsr_zip_attach(tsr_zip_member *member, uint64_t offset, uint64_t size, tsr_entry *entry, tsr_error *err);

/* Returns `status`, and if it is a failure puts the member's name in front of its message. */
static inline tsr_status tsr_zip_name_failure(const tsr_zip_member *member, tsr_status status, tsr_error *err) {
    return status == TSR_OK ? TSR_OK : (tsr_in_context(status, err, "member '%s'", member->name), status);
}

/* Continues a CRC-32 that starts from 0. */
uint32_t tsr_crc32(uint32_t crc, const void *data, size_t size);

#endif

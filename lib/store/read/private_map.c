#include "store/read/private_map.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

/* Snapshots keep no descriptors for data files, so this opens the file again, if it still has its name. */
static uint8_t *map_by_name(const tsr_data_file *file, uint64_t offset, uint64_t size) {
    int fd = open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return NULL;
    struct stat facts;
    uint8_t *map = NULL;
    if (fstat(fd, &facts) == 0 && facts.st_ino == file->version.inode && facts.st_dev == file->version.device)
        map = tsr_map_private(fd, offset, size);
    close(fd);
    return map;
}

uint8_t *tsr_map_privately(const tsr_data_file *file, uint64_t offset, uint64_t size) {
    uint8_t *map = map_by_name(file, offset, size);
    if (!map)
        map = tsr_map_from_template(file->map + offset, size);
    if (map && size >= TSR_HUGE_PAGE)
        tsr_advise(map, size, TSR_ADVISE_HUGE_PAGES);
    return map;
}

struct tsr_private_map {
    uint8_t *map;
    size_t size;
    atomic_uchar *claimed; /* A bit for each payload; only the pages in use take memory. */
};

/* A payload's bit follows from its offset. Large payloads use a coarser scale, so that their bits share a page. */
static uint64_t bit_of(const tsr_private_map *private_map, const tsr_extent *payload) {
    if (payload->size >= TSR_MIN_OWN_MAPPING)
        return payload->offset / TSR_MIN_OWN_MAPPING;
    return private_map->size / TSR_MIN_OWN_MAPPING + payload->offset / TSR_ALIGNMENT;
}

static size_t claimed_size(const tsr_private_map *private_map) {
    return bit_of(private_map, &(tsr_extent){.offset = private_map->size}) / 8 + 1;
}

void tsr_private_map_free(tsr_private_map *private_map) {
    if (!private_map)
        return;
    tsr_unmap_pages(private_map->map, private_map->size);
    tsr_unmap_pages(private_map->claimed, claimed_size(private_map));
    free(private_map);
}

static tsr_private_map *private_map_of(_Atomic(tsr_private_map *) *slot, const tsr_data_file *file) {
    tsr_private_map *known = atomic_load(slot), *made = known ? NULL : calloc(1, sizeof *made);
    if (!made)
        return known;
    made->size = file->size;
    if ((made->claimed = tsr_map_zeros(claimed_size(made))))
        made->map = tsr_map_privately(file, 0, made->size);
    if (atomic_compare_exchange_strong(slot, &known, made))
        return made;
    tsr_private_map_free(made);
    return known;
}

uint8_t *tsr_private_map_claim(_Atomic(tsr_private_map *) *slot, const tsr_data_file *file, const tsr_extent *payload,
                               uint64_t offset) {
    tsr_private_map *private_map = private_map_of(slot, file);
    if (!private_map || !private_map->map)
        return NULL;
    uint64_t number = bit_of(private_map, payload);
    unsigned char bit = (unsigned char)(1U << number % 8);
    return atomic_fetch_or(&private_map->claimed[number / 8], bit) & bit ? NULL : private_map->map + offset;
}

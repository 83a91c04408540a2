/* What a view can ask of the page cache: hints, and pages of its own to write to. */
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/file.h"
#include "store/read/stored_view.h"

#define MIN_OWN_MAPPING (64 * TSR_KIB)
#define PREFETCH_STEP TSR_MIB      /* The kernel silently caps each request. */
enum { MAX_OWN_MAPPINGS = 16384 }; /* A process may have about 65,000 in all. */

static atomic_int own_mappings;

void tsr_view_prefetch(const tsr_view *view) {
    tsr_snapshot_file *holder;
    uint64_t offset, size;
    if (!tsr_stored_span(view, &holder, &offset, &size))
        return;
    for (uint64_t done = 0; done < size; done += PREFETCH_STEP)
        tsr_advise(holder->file->map + offset + done, tsr_min(PREFETCH_STEP, size - done), TSR_ADVISE_WILL_NEED);
}

void tsr_view_evict(const tsr_view *view) {
    tsr_snapshot_file *holder;
    uint64_t offset, size;
    if (!tsr_stored_span(view, &holder, &offset, &size))
        return;
    tsr_advise(holder->file->map + offset, size, TSR_ADVISE_RELEASE);
    tsr_drop_cached(holder->file->path, offset, size);
}

/* Snapshots keep no descriptors, so this opens the file again. NULL if it is gone, or no more can be mapped. */
static uint8_t *map_privately(const tsr_data_file *file, uint64_t offset, uint64_t size) {
    int fd = open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return NULL;
    struct stat facts;
    uint8_t *map = NULL;
    if (fstat(fd, &facts) == 0 && facts.st_ino == file->inode && facts.st_dev == file->device)
        map = tsr_map_private(fd, offset, size);
    close(fd);
    if (map && size >= TSR_HUGE_PAGE)
        tsr_advise(map, size, TSR_ADVISE_HUGE_PAGES);
    return map;
}

/* One private mapping of a data file serves each of its payloads once. */
struct tsr_private_map {
    uint8_t *map;
    size_t size;
    atomic_uchar *claimed; /* A bit for each slot; only the pages in use take memory. */
};

/* A small payload goes by its aligned offset. Large ones have slots close together, so as not to touch a page each. */
static uint64_t slot_of(const tsr_private_map *private_map, const tsr_extent *payload) {
    if (payload->size >= MIN_OWN_MAPPING)
        return payload->offset / MIN_OWN_MAPPING;
    return private_map->size / MIN_OWN_MAPPING + payload->offset / TSR_ALIGNMENT;
}

static size_t claimed_size(const tsr_private_map *private_map) {
    return slot_of(private_map, &(tsr_extent){.offset = private_map->size}) / 8 + 1;
}

void tsr_private_map_free(tsr_private_map *private_map) {
    if (!private_map)
        return;
    tsr_unmap_pages(private_map->map, private_map->size);
    tsr_unmap_pages(private_map->claimed, claimed_size(private_map));
    free(private_map);
}

static tsr_private_map *private_map_of(tsr_snapshot_file *holder) {
    tsr_private_map *known = atomic_load(&holder->private_map), *made = known ? NULL : calloc(1, sizeof *made);
    if (!made)
        return known;
    made->size = holder->file->size;
    if ((made->claimed = tsr_map_zeros(claimed_size(made))))
        made->map = map_privately(holder->file, 0, made->size);
    if (atomic_compare_exchange_strong(&holder->private_map, &known, made))
        return made;
    tsr_private_map_free(made);
    return known;
}

/* What keeps a writable view's memory. */
typedef struct {
    tsr_view *source;
    uint8_t *mapping, *copy;
    size_t mapping_size;
} private_memory;

static void free_private_memory(void *context) {
    private_memory *memory = context;
    if (memory->mapping) {
        tsr_unmap_pages(memory->mapping, memory->mapping_size);
        atomic_fetch_sub(&own_mappings, 1);
    }
    free(memory->copy);
    tsr_view_release(memory->source);
    free(memory);
}

static uint8_t *claim(tsr_snapshot_file *holder, const tsr_extent *payload, uint64_t offset) {
    tsr_private_map *private_map = private_map_of(holder);
    if (!private_map || !private_map->map)
        return NULL;
    uint64_t slot = slot_of(private_map, payload);
    unsigned char bit = (unsigned char)(1U << slot % 8);
    return atomic_fetch_or(&private_map->claimed[slot / 8], bit) & bit ? NULL : private_map->map + offset;
}

static uint8_t *map_again(private_memory *memory, const tsr_data_file *file, uint64_t offset, uint64_t size) {
    if (size < MIN_OWN_MAPPING || atomic_load(&own_mappings) >= MAX_OWN_MAPPINGS)
        return NULL;
    uint64_t into_page = offset % tsr_page_size();
    memory->mapping_size = size + into_page;
    if (!(memory->mapping = map_privately(file, offset - into_page, memory->mapping_size)))
        return NULL;
    atomic_fetch_add(&own_mappings, 1);
    return memory->mapping + into_page;
}

static uint8_t *copy_out(private_memory *memory, const tsr_data_file *file, uint64_t offset, uint64_t size) {
    uint64_t skew = offset % TSR_ALIGNMENT;
    if (!(memory->copy = aligned_alloc(TSR_ALIGNMENT, tsr_align_up(skew + size, TSR_ALIGNMENT))))
        return NULL;
    return memcpy(memory->copy + skew, file->map + offset, size);
}

static tsr_status wrap_privately(private_memory *memory, tsr_view **out, tsr_error *err) {
    tsr_tensor tensor = memory->source->tensor;
    if (tensor.whole)
        tensor.quant = NULL;
    tensor.whole = NULL;
    tensor.axes = NULL;
    tsr_snapshot_file *holder;
    uint64_t offset, size;
    if (tsr_stored_span(memory->source, &holder, &offset, &size)) {
        uint8_t *lowest = claim(holder, &tsr_stored(memory->source)->payload, offset);
        if (!lowest)
            lowest = map_again(memory, holder->file, offset, size);
        if (!lowest && !(lowest = copy_out(memory, holder->file, offset, size)))
            return tsr_out_of_memory(err);
        tensor.data = lowest + ((const uint8_t *)tensor.data - (holder->file->map + offset));
    }
    return tsr_view_wrap(&tensor, memory->source->name, free_private_memory, memory, out, err);
}

tsr_status tsr_view_copy_on_write(tsr_view *view, tsr_view **out, tsr_error *err) {
    TSR_NEED_OUT(out, err);
    TSR_NEED(view, err);
    if (!tsr_stored(view))
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "tensor '%s' is not in a store", view->name);
    private_memory *memory = calloc(1, sizeof *memory);
    if (!memory)
        return tsr_out_of_memory(err);
    tsr_status status = TSR_OK;
    if (view->tensor.data)
        memory->source = tsr_view_retain(view);
    else
        status = tsr_view_slice(view, NULL, 0, &memory->source, err);
    if (status == TSR_OK)
        status = wrap_privately(memory, out, err);
    if (status != TSR_OK)
        free_private_memory(memory);
    return status;
}

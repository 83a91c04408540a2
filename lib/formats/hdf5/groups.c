#include "formats/hdf5/groups.h"

#include <stdio.h>
#include <xxhash.h>

#include "formats/hdf5/datasets.h"
#include "formats/hdf5/library.h"
#include "formats/hdf5/object_header.h"
#include "formats/import/builder.h"
#include "formats/import/unread.h"
#include "formats/syntax/message.h"
#include "formats/syntax/path.h"
#include "formats/syntax/text.h"

/* A limit on links followed: FREE_LINKS, and one more for each BYTES_PER_LINK of the file. A link takes more bytes than
 * that, so only a file that links to the same groups many times over can reach it. */
#define FREE_LINKS 10000
#define BYTES_PER_LINK 16

#define TOO_NEW "bad version number for datatype message" /* How libhdf5 words it. */

typedef struct {
    tsr_hdf5_file *file;
    tsr_error *err;
    tsr_status status;
    hid_t link_access;
    bool met_external_link;
    tsr_joined_name path;
    uint64_t ancestors[TSR_LIMIT_DEPTH];
    unsigned depth;
    uint64_t links, attributes;
    tsr_name_list dead_ends;
} walker;

/* ---- Opening ------------------------------------------------------------------------------------------------- */

/* The library wants a copy of a file in memory. These callbacks make every such copy the mapping itself. */
static void *lend_mapping(size_t size, H5FD_file_image_op_t operation, void *mapped) {
    (void)operation;
    return size == ((const tsr_file *)mapped)->size ? (void *)((const tsr_file *)mapped)->data : NULL;
}

static void *skip_copy(void *to, const void *from, size_t size, H5FD_file_image_op_t operation, void *mapped) {
    (void)size;
    (void)operation;
    (void)mapped;
    return to == from ? to : NULL;
}

static herr_t keep_mapping(void *image, H5FD_file_image_op_t operation, void *mapped) {
    (void)image;
    (void)operation;
    (void)mapped;
    return 0;
}

static void *share_context(void *mapped) {
    return mapped;
}

static herr_t keep_context(void *mapped) {
    (void)mapped;
    return 0;
}

static tsr_status close_file(void *file, tsr_error *err) {
    (void)err;
    tsr_hdf5_close(((tsr_hdf5_file *)file)->id);
    return TSR_OK;
}

static void release_file(void *file) {
    (void)tsr_hdf5_run(close_file, file, NULL);
}

static tsr_status open_file(tsr_hdf5_file *file, tsr_error *err) {
    enum { READ_ONLY = 0 }; /* The macro H5F_ACC_RDONLY calls libhdf5, which is not linked. */
    H5FD_file_image_callbacks_t callbacks = {.image_malloc = lend_mapping,
                                             .image_memcpy = skip_copy,
                                             .image_free = keep_mapping,
                                             .udata_copy = share_context,
                                             .udata_free = keep_context,
                                             .udata = (void *)file->mapped};
    char name[64]; /* libhdf5 wants a name that no other open image has, and that is not a real path. */
    (void)snprintf(name, sizeof name, "/dev/null/%p", (void *)file);
    hid_t access = tsr_h5.H5Pcreate(*tsr_h5.H5P_CLS_FILE_ACCESS_ID_g);
    bool opened = access >= 0 && tsr_h5.H5Pset_fapl_core(access, TSR_MIB, false) >= 0 &&
                  tsr_h5.H5Pset_file_image_callbacks(access, &callbacks) >= 0 &&
                  tsr_h5.H5Pset_file_image(access, (void *)file->mapped->data, file->mapped->size) >= 0 &&
                  (file->id = tsr_h5.H5Fopen(name, READ_ONLY, access)) >= 0;
    tsr_status status = opened ? TSR_OK : tsr_hdf5_fail("the superblock of", tsr_base_name(file->mapped->path), err);
    tsr_hdf5_close(access);
    TSR_TRY(status);
    return tsr_source_defer(file->source, release_file, file, err);
}

/* ---- Walking ------------------------------------------------------------------------------------------------- */

static herr_t visit_link(hid_t group, const char *name, const H5L_info_t *link, void *context);

// NOLINTBEGIN(readability-non-const-parameter): the signature is the library's.
static herr_t refuse_external_link(const char *from_file, const char *from_group, const char *to_file,
                                   const char *to_object, unsigned *flags, hid_t access, void *context) {
    (void)from_file;
    (void)from_group;
    (void)to_file;
    (void)to_object;
    (void)flags;
    (void)access;
    ((walker *)context)->met_external_link = true;
    return -1;
}
// NOLINTEND(readability-non-const-parameter)

static tsr_status visit_group(walker *w, hid_t group, uint64_t identity) {
    for (unsigned i = 0; i < w->depth; i++)
        if (w->ancestors[i] == identity) {
            tsr_name_list_add(&w->dead_ends, w->path.data, w->path.size);
            return TSR_OK;
        }
    if (w->depth == TSR_LIMIT_DEPTH)
        return TSR_FAIL(
            w->err, TSR_ERR_LIMIT,
            "groups nest past the limit of %d levels; copy the group that you need to a file of its own, as h5copy can",
            TSR_LIMIT_DEPTH);
    tsr_joined_name absolute = {0}; /* Keras's shard index lists groups, and not datasets. */
    tsr_name_append(&absolute, TSR_TEXT("/"));
    tsr_name_append(&absolute, (tsr_text){w->path.data, w->path.size});
    tsr_source_mention(w->file->source, absolute.data, absolute.size);
    w->ancestors[w->depth++] = identity;
    herr_t result = tsr_h5.H5Literate(group, H5_INDEX_NAME, H5_ITER_NATIVE, NULL, visit_link, w);
    w->depth--;
    return result < 0 ? tsr_hdf5_fail("group", w->path.size ? w->path.data : "/", w->err) : w->status;
}

static tsr_status visit_object(walker *w, hid_t object) {
    H5O_info_t info;
    if (tsr_h5.TSR_H5O_GET_INFO(object, &info, H5O_INFO_BASIC | H5O_INFO_NUM_ATTRS) < 0)
        return tsr_hdf5_fail("object", w->path.data, w->err);
    w->attributes += info.num_attrs;
    uint64_t identity = XXH3_64bits(&info.TSR_H5O_IDENTITY, sizeof info.TSR_H5O_IDENTITY);
    if (info.type == H5O_TYPE_GROUP)
        return visit_group(w, object, identity);
    return info.type == H5O_TYPE_DATASET ? tsr_hdf5_add_dataset(w->file, object, w->path.data, identity, w->err)
                                         : TSR_OK;
}

/* For an object that libhdf5 has just failed to open. Before version 2, it fails so at every complex type. */
static tsr_status visit_unopened(walker *w, const H5L_info_t *link) {
    tsr_status failure = tsr_hdf5_fail("object", w->path.data, w->err);
    bool too_new = strstr(w->err->message, TOO_NEW) != NULL;
    if (!too_new && link->type != H5L_TYPE_SOFT)
        return failure;
    if (!too_new) {
        tsr_name_list_add(&w->dead_ends, w->path.data, w->path.size);
        return TSR_OK;
    }
    uint64_t address = 0; /* From 1.12 it is in a token, which starts with it. */
    memcpy(&address, &link->u, sizeof address);
    tsr_hdf5_complex found;
    bool is_complex = link->type == H5L_TYPE_HARD && tsr_hdf5_read_complex(w->file->mapped, address, &found);
    if (is_complex && !found.is_dataset)
        return TSR_OK;
    if (!is_complex || !found.entry.data)
        return tsr_source_unsupported(w->file->source, w->path.data, 0, w->err,
                                      "%s, and this tsrdb was built with %d.%d",
                                      is_complex ? "its complex numbers can be read only with libhdf5 2.0 or later"
                                                 : "its type, such as the complex of HDF5 2, needs a newer libhdf5",
                                      H5_VERS_MAJOR, H5_VERS_MINOR);
    w->attributes += found.attributes;
    found.entry.name = w->path.data;
    found.entry.tie = address;
    return tsr_source_add(w->file->source, &found.entry, w->err);
}

static tsr_status follow_link(walker *w, hid_t group, const char *name, const H5L_info_t *link) {
    H5L_type_t type = link->type;
    uint64_t limit = FREE_LINKS + w->file->mapped->size / BYTES_PER_LINK;
    if (++w->links > limit)
        return TSR_FAIL(w->err, TSR_ERR_LIMIT,
                        "groups with several names pass the limit of %" PRIu64
                        " links; copy the group that you need to a file of its own, as h5copy can",
                        limit);
    w->met_external_link = type != H5L_TYPE_HARD && type != H5L_TYPE_SOFT;
    hid_t object = w->met_external_link ? H5I_INVALID_HID : tsr_h5.H5Oopen(group, name, w->link_access);
    if (w->met_external_link)
        return tsr_source_unsupported(w->file->source, w->path.data, 0, w->err, "it is a link to another file");
    if (object < 0)
        return visit_unopened(w, link);
    tsr_status status = visit_object(w, object);
    tsr_hdf5_close(object);
    return status;
}

static herr_t visit_link(hid_t group, const char *name, const H5L_info_t *link, void *context) {
    walker *w = context;
    size_t size = w->path.size;
    if (w->depth > 1)
        tsr_name_append(&w->path, TSR_TEXT("/"));
    tsr_name_append(&w->path, tsr_text_of(name));
    w->status = follow_link(w, group, name, link);
    w->path.data[w->path.size = size] = '\0';
    return w->status != TSR_OK; /* A positive result ends the iteration. */
}

/* The superblock says where the file ends, and the library ignores all after that. */
static tsr_status check_end(const tsr_hdf5_file *file, tsr_error *err) {
    ssize_t size = tsr_h5.H5Fget_file_image(file->id, NULL, 0);
    if (size < 0)
        return tsr_hdf5_fail("the size of", tsr_base_name(file->mapped->path), err);
    uint64_t end = tsr_hdf5_address_space(file->mapped).origin + (uint64_t)size;
    return tsr_source_check_tail(file->source, file->mapped, end, err);
}

static tsr_status walk(void *context, tsr_error *err) {
    walker *w = context;
    TSR_TRY(open_file(w->file, err));
    TSR_TRY(check_end(w->file, err));
    w->link_access = tsr_h5.H5Pcreate(*tsr_h5.H5P_CLS_DATASET_ACCESS_ID_g);
    tsr_status status = w->link_access >= 0 && tsr_h5.H5Pset_elink_cb(w->link_access, refuse_external_link, w) >= 0
                            ? follow_link(w, w->file->id, "/", &(H5L_info_t){.type = H5L_TYPE_HARD})
                            : tsr_out_of_memory(err);
    tsr_hdf5_close(w->link_access);
    return status;
}

tsr_status tsr_hdf5_read(tsr_source *source, const tsr_file *file, tsr_error *err) {
    walker w = {.file = tsr_source_alloc(source, sizeof *w.file), .err = err};
    if (!w.file)
        return tsr_out_of_memory(err);
    *w.file = (tsr_hdf5_file){.source = source, .mapped = file};
    TSR_TRY(tsr_hdf5_run(walk, &w, err));
    w.attributes -= w.file->attributes_used;
    if (w.attributes > 0)
        tsr_source_remark(source, "left out %" PRIu64 " HDF5 attribute%s", w.attributes, tsr_plural(w.attributes));
    if (w.dead_ends.count > 0)
        tsr_source_remark(source, "left out links that lead nowhere or in a circle: %s",
                          tsr_name_list_finish(&w.dead_ends));
    return TSR_OK;
}

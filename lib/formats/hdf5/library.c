#include "formats/hdf5/library.h"

#include <pthread.h>
#include <stdio.h>

#include "formats/hdf5/lzf.h"
#include "os/on_demand.h"

#define LZF_FILTER 32000
#define REASON_SIZE 256
#define QUOTE(name) #name
#define QUOTE_VALUE(macro) QUOTE(macro)
#define LIBRARY_VERSION QUOTE_VALUE(H5_VERS_MAJOR) "." QUOTE_VALUE(H5_VERS_MINOR)

tsr_hdf5_api tsr_h5;

/* Most builds of the library serve one thread. Recursive, because a producer's sink might read another file. */
static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static bool loaded;

static size_t undo_lzf(unsigned flags, size_t option_count, const unsigned options[], size_t size, size_t *capacity,
                       void **buffer) {
    (void)option_count;
    (void)options;
    const tsr_reader in = tsr_reader_over(*buffer, size, NULL);
    size_t decoded_size = 0;
    if (!(flags & H5Z_FLAG_REVERSE) || tsr_lzf_decode(in, NULL, &decoded_size) != TSR_OK || decoded_size == 0)
        return 0;
    uint8_t *decoded = tsr_h5.H5allocate_memory(decoded_size, false);
    if (!decoded)
        return 0;
    (void)tsr_lzf_decode(in, decoded, capacity);
    (void)tsr_h5.H5free_memory(*buffer);
    *buffer = decoded;
    return decoded_size;
}

static tsr_status load(tsr_error *err) {
    void *library = tsr_open_library(TSR_HDF5_SONAME, TSR_HDF5_DIRECTORY "/" TSR_HDF5_SONAME);
    bool whole = library != NULL;
#define RESOLVE(name) whole = whole && tsr_find_symbol(library, QUOTE(name), (void *)&tsr_h5.name);
    TSR_H5_SYMBOLS(RESOLVE)
    if (!whole)
        return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "install the HDF5 library %s to read this file (%s)", TSR_HDF5_SONAME,
                        dlerror());
    (void)tsr_h5.H5dont_atexit(); /* Its exit handler would print errors after a damaged file. */
    if (tsr_h5.H5open() < 0)
        return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "the HDF5 library %s does not start", TSR_HDF5_SONAME);

    static const H5Z_class2_t lzf = {
        .version = H5Z_CLASS_T_VERS, .id = LZF_FILTER, .decoder_present = 1, .name = "lzf", .filter = undo_lzf};
    if (tsr_h5.H5Zfilter_avail(LZF_FILTER) <= 0)
        (void)tsr_h5.H5Zregister(&lzf);
    loaded = true;
    return TSR_OK;
}

/* The application may use the library too, so its error handler is put back. */
static tsr_status run_silently(tsr_status (*work)(void *context, tsr_error *err), void *context, tsr_error *err) {
    H5E_auto2_t handler = NULL;
    void *handler_context = NULL;
    (void)tsr_h5.H5Eget_auto2(H5E_DEFAULT, &handler, &handler_context);
    (void)tsr_h5.H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
    tsr_status status = work(context, err);
    (void)tsr_h5.H5Eset_auto2(H5E_DEFAULT, handler, handler_context);
    return status;
}

tsr_status tsr_hdf5_run(tsr_status (*work)(void *context, tsr_error *err), void *context, tsr_error *err) {
    pthread_mutex_lock(&lock);
    tsr_status status = loaded ? TSR_OK : load(err);
    if (status == TSR_OK)
        status = run_silently(work, context, err);
    pthread_mutex_unlock(&lock);
    return status;
}

static herr_t keep_innermost(unsigned depth, const H5E_error2_t *error, void *reason) {
    if (depth == 0 && error->desc)
        (void)snprintf(reason, REASON_SIZE, "%s", error->desc);
    return 0;
}

void tsr_hdf5_describe_failure(const char *what, const char *name, tsr_error *err) {
    char reason[REASON_SIZE] = "it is damaged";
    (void)tsr_h5.H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_innermost, reason);
    tsr_fail(err, TSR_ERR_FORMAT, "cannot read %s '%s': %s%s", what, name, reason,
             strstr(reason, "version") ? "; it may need a libhdf5 newer than " LIBRARY_VERSION : "");
}

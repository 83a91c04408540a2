/* A torch.distributed.checkpoint of two files. The input is the size of its index in two bytes, the index, and then the
 * one rank's file. */
#include <stdio.h>
#include <unistd.h>

#include "formats/fuzz.h"

static char folder[1024], index_path[1100], part_path[1100];

static void remove_folder(void) {
    (void)unlink(index_path);
    (void)unlink(part_path);
    (void)rmdir(folder);
}

static void make_folder(void) {
    const char *parent = getenv("TMPDIR");
    (void)snprintf(folder, sizeof folder, "%s/tsrdb-fuzz-XXXXXX", parent ? parent : "/tmp");
    if (!mkdtemp(folder) || atexit(remove_folder) != 0)
        abort();
    (void)snprintf(index_path, sizeof index_path, "%s/" TSR_DISTCP_INDEX, folder);
    (void)snprintf(part_path, sizeof part_path, "%s/__0_0" TSR_DISTCP_SUFFIX, folder);
}

static void write_file(const char *path, const uint8_t *data, size_t size) {
    (void)unlink(path); /* Some file systems flush a file that is written over. */
    FILE *file = fopen(path, "wbe");
    if (!file || fwrite(data, 1, size, file) != size || fclose(file) != 0)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size < 2)
        return 0;
    if (!folder[0])
        make_folder();
    size_t index_size = tsr_min((size_t)(data[0] | data[1] << 8), size - 2);
    write_file(index_path, data + 2, index_size);
    write_file(part_path, data + 2 + index_size, size - 2 - index_size);
    tsr_source *source = NULL;
    const char *path = folder;
    if (tsr_source_open(&path, 1, &TSR_SIZED(tsr_source_options, .skip_unsupported = true), &source, NULL) == TSR_OK)
        fuzz_source(source);
    return 0;
}

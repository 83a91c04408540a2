/* Writes a new index, in one pass over sorted entries. */
#ifndef TSR_STORE_IO_INDEX_WRITER_H
#define TSR_STORE_IO_INDEX_WRITER_H

#include "os/file.h"
#include "store/format/names.h"
#include "store/io/index.h"

typedef struct {
    uint64_t id;
    int fd;
    MDB_env *env;
    MDB_txn *txn;
    MDB_cursor *cursor;
    tsr_path path;
} tsr_index_writer;

/* `entry_bytes` bounds the keys and values to come. The writer needs closing even after a failure. */
tsr_status tsr_index_start(tsr_index_writer *writer, const char *directory, uint64_t entry_bytes, tsr_error *err);

/* Keys must rise. */
tsr_status tsr_index_append(tsr_index_writer *writer, tsr_bytes key, tsr_bytes value, tsr_error *err);

/* Writes the trailer and syncs the file. */
tsr_status tsr_index_finish(tsr_index_writer *writer, const tsr_index_origin *origin, tsr_layer *out, tsr_error *err);

/* Unlinks the file unless it was finished. */
void tsr_index_writer_close(tsr_index_writer *writer);

#endif

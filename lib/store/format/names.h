/* The names of a store's files, collections and tensors. `directory` is always a store's path. */
#ifndef TSR_STORE_FORMAT_NAMES_H
#define TSR_STORE_FORMAT_NAMES_H

#include "base/bytes.h"
#include "os/directory.h"

#define TSR_HEAD_FILE "HEAD"
#define TSR_NEXT_HEAD_FILE "HEAD.tmp"
#define TSR_LOCK_FILE "lock"

enum { TSR_MAX_DIRECTORY = PATH_MAX - 64 }; /* Leaves room for the name of any file inside. */

typedef enum { TSR_INDEX_FILE, TSR_DATA_FILE } tsr_file_kind;

typedef struct {
    char text[24];
} tsr_file_name;

tsr_file_name tsr_name_file(uint64_t id, tsr_file_kind kind);
bool tsr_parse_file_name(const char *name, uint64_t *id, tsr_file_kind *kind);

/* A hold keeps a data file for prepared work. It is named after the file and the token, and is a link to the file. */
typedef struct {
    char text[40];
} tsr_hold_name;

tsr_hold_name tsr_name_hold(uint64_t id, uint64_t token_checksum);
bool tsr_parse_hold_name(const char *name, uint64_t *id);

/* Fills `path` and returns its text. */
const char *tsr_locate(tsr_path *path, const char *directory, uint64_t id, tsr_file_kind kind);

/* A collection's or tensor's name as a string. */
typedef struct {
    char text[TSR_MAX_NAME + 1];
} tsr_name;
tsr_name tsr_name_of(tsr_bytes name);

/* Checks a caller's collection name, and turns NULL into the default. */
tsr_status tsr_check_collection(const char **collection, tsr_error *err);

tsr_status tsr_check_tensor_name(const char *name, tsr_error *err);

#endif

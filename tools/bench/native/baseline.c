/* What tsrdb is measured against in C: bare LMDB, and reading memory. */
#include <fcntl.h>
#include <lmdb.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "bench.h"
#include "os/parallel.h"

/* LMDB's own bytes for each entry of a leaf page. */
enum { NODE_OVERHEAD = 10, LARGEST_VALUE = 1024 };

#define PIECE_SIZE (2 * TSR_MIB)

typedef struct {
    MDB_env *env;
    MDB_txn *txn;
    MDB_dbi dbi;
} database;

static void check(int code) {
    if (code != MDB_SUCCESS)
        die("LMDB", mdb_strerror(code));
}

static database open_database(const char *path, unsigned flags) {
    database db;
    check(mdb_env_create(&db.env));
    check(mdb_env_set_mapsize(db.env, 4096 * TSR_MIB));
    check(mdb_env_open(db.env, path, flags | MDB_NOSUBDIR | MDB_NOLOCK | MDB_NOTLS, 0644));
    check(mdb_txn_begin(db.env, NULL, flags, &db.txn));
    check(mdb_dbi_open(db.txn, NULL, 0, &db.dbi));
    return db;
}

/* Builds a database like a store's index: the same names, in full pages, and about the same size in all. */
double time_lmdb_fill(char **arguments) {
    static char zeros[LARGEST_VALUE];
    uint64_t count = parse_count(arguments[1]), entry_size = parse_count(arguments[2]) / count;
    uint64_t value_size = entry_size - NODE_OVERHEAD - strlen(name_of(0).text);
    if (value_size > LARGEST_VALUE)
        die(arguments[2], "too few or too many bytes for that many keys");

    double start = now();
    database db = open_database(arguments[0], 0);
    for (uint64_t i = 0; i < count; i++) {
        tiny_name name = name_of(i);
        MDB_val key = {strlen(name.text), name.text}, value = {value_size, zeros};
        check(mdb_put(db.txn, db.dbi, &key, &value, MDB_APPEND));
    }
    check(mdb_txn_commit(db.txn));
    mdb_env_close(db.env);
    return now() - start;
}

static void get(void *context, const char *const *names, size_t count) {
    const database *db = context;
    for (size_t i = 0; i < count; i++) {
        MDB_val key = {strlen(names[i]), (void *)names[i]}, value;
        check(mdb_get(db->txn, db->dbi, &key, &value));
    }
}

/* One read transaction serves every lookup, which is LMDB at its fastest. */
double time_lmdb_get(char **arguments) {
    database db = open_database(arguments[0], MDB_RDONLY);
    double seconds = time_lookups(parse_count(arguments[1]), get, &db);
    mdb_txn_abort(db.txn);
    mdb_env_close(db.env);
    return seconds;
}

typedef struct {
    void *data;
    size_t size;
} mapping;

#ifdef __x86_64__
__attribute__((target_clones("avx2", "default")))
#endif
static uint64_t
sum_words(const uint64_t *words, size_t count) {
    uint64_t sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += words[i];
    return sum;
}

static void read_piece(void *context, size_t index) {
    const mapping *map = context;
    size_t offset = index * PIECE_SIZE, size = tsr_min(PIECE_SIZE, map->size - offset);
    volatile uint64_t sum = sum_words((const uint64_t *)map->data + offset / 8, size / 8);
    (void)sum;
}

static void read_file(const char *path) {
    struct stat info;
    int file = open(path, O_RDONLY);
    if (file < 0 || fstat(file, &info) != 0)
        die(path, strerror(errno));
    mapping map = {mmap(NULL, (size_t)info.st_size, PROT_READ, MAP_SHARED, file, 0), (size_t)info.st_size};
    if (map.data == MAP_FAILED)
        die(path, strerror(errno));
    madvise(map.data, map.size, MADV_HUGEPAGE);
    tsr_parallel_for(tsr_ceil_div(map.size, PIECE_SIZE), read_piece, &map);
    munmap(map.data, map.size);
    close(file);
}

/* Maps the files and reads every byte, on as many threads as verification has. */
double time_read(char **arguments) {
    double start = now();
    for (; *arguments; arguments++)
        read_file(*arguments);
    return now() - start;
}

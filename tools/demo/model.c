#include <stdio.h>
#include <stdlib.h>
#include <tsrdb_formats.h>

#include "demo.h"

enum { LAYERS = 12, WIDTH = 512, VOCABULARY = 16384 };

/* Random values, because a store keeps equal tensors only once. A vector has 0 columns. */
static void put_random(tsr_txn *txn, const char *name, uint64_t rows, uint64_t columns) {
    uint64_t shape[] = {rows, columns}, count = rows * (columns ? columns : 1);
    float *values = malloc(count * sizeof *values);
    if (!values)
        die("out of memory");
    for (uint64_t i = 0; i < count; i++)
        values[i] = (float)(drand48() - 0.5);

    tsr_error err;
    tsr_tensor tensor = TSR_SIZED(tsr_tensor, .dtype = TSR_DTYPE_F32, .rank = columns ? 2 : 1, .shape = shape,
                                  .data = values, .size = count * sizeof *values);
    check(tsr_txn_put(txn, NULL, name, &tensor, &err), &err);
    free(values);
}

static void generate(tsr_txn *txn) {
    static const struct {
        const char *name;
        uint64_t rows, columns;
    } parts[] = {
        {"norm", WIDTH, 0},           {"attention.qkv", 3 * WIDTH, WIDTH}, {"attention.out", WIDTH, WIDTH},
        {"mlp.up", 4 * WIDTH, WIDTH}, {"mlp.down", WIDTH, 4 * WIDTH},
    };
    put_random(txn, "embedding.weight", VOCABULARY, WIDTH);
    for (int layer = 0; layer < LAYERS; layer++)
        for (size_t i = 0; i < sizeof parts / sizeof parts[0]; i++) {
            char name[64];
            snprintf(name, sizeof name, "layers.%d.%s.weight", layer, parts[i].name);
            put_random(txn, name, parts[i].rows, parts[i].columns);
        }
}

static void print_remark(void *context, const char *message) {
    (void)context;
    printf("   %s\n", message);
}

static void import(tsr_txn *txn, const char *model) {
    tsr_error err;
    tsr_source *source;
    tsr_source_options options = TSR_SIZED(tsr_source_options, .remarks = {print_remark, NULL});
    check(tsr_source_open(&model, 1, &options, &source, &err), &err);
    if (tsr_source_describe(source)->logical_bytes == 0)
        die("%s holds no values, so there is nothing to share", model);
    check(tsr_import(txn, NULL, source, NULL, &err), &err);
    tsr_source_close(source);
}

void create_store(const char *path, const char *model) {
    printf("1. Import %s\n", model ? model : "a generated model");
    tsr_error err;
    tsr_store *store;
    tsr_txn *txn;
    check(tsr_store_open(path, &TSR_SIZED(tsr_store_options, .create = true), &store, &err), &err);
    check(tsr_txn_begin(store, NULL, &txn, &err), &err);
    if (model)
        import(txn, model);
    else
        generate(txn);
    check(tsr_txn_commit(txn, NULL, &err), &err);
    tsr_txn_close(txn);

    tsr_store_info info = {.struct_size = sizeof info};
    check(tsr_store_describe(store, &info, &err), &err);
    printf("   %ju tensors, %.1f MiB, checksummed and committed.\n", (uintmax_t)info.tensors, mib(info.logical_bytes));
    tsr_store_close(store);
}

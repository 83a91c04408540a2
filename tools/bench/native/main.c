#include <stdio.h>

#include "bench.h"

enum { MOST_LOOKUPS = 200000 };

static const struct {
    const char *name, *arguments;
    int argument_count;
    double (*run)(char **arguments);
} commands[] = {
    {"open", "STORE COLLECTION NAME", 3, time_open},
    {"find", "STORE TENSORS", 2, time_find},
    {"get", "STORE TENSORS", 2, time_get},
    {"verify", "STORE", 1, time_verify},
    {"commits", "STORE TENSORS COMMITS", 3, time_commits},
    {"saves", "STORE PREFIX COLLECTIONS", 3, time_saves},
    {"make-delta", "OLD NEW", 2, time_make_delta},
    {"apply-delta", "OLD NEW", 2, time_apply_delta},
    {"lmdb-fill", "FILE KEYS BYTES", 3, time_lmdb_fill},
    {"lmdb-get", "FILE KEYS", 2, time_lmdb_get},
    {"read", "FILE...", 1, time_read},
};

void die(const char *action, const char *reason) {
    fprintf(stderr, "tsrdb-bench: %s: %s\n", action, reason);
    exit(EXIT_FAILURE);
}

double now(void) {
    return (double)tsr_now_ns() / 1e9;
}

uint64_t parse_count(const char *text) {
    char *end;
    long long count = strtoll(text, &end, 10);
    if (*end || count <= 0)
        die(text, "expected a whole number above 0");
    return (uint64_t)count;
}

tiny_name name_of(uint64_t index) {
    tiny_name name;
    snprintf(name.text, sizeof name.text, "t.%07u", (unsigned)index);
    return name;
}

double time_lookups(uint64_t count, void (*look_up)(void *context, const char *name), void *context) {
    static tiny_name names[MOST_LOOKUPS];
    size_t lookups = tsr_min(count, MOST_LOOKUPS);
    srand48(1);
    for (size_t i = 0; i < lookups; i++) {
        look_up(context, name_of((uint64_t)lrand48() % count).text);
        names[i] = name_of((uint64_t)lrand48() % count);
    }
    double start = now();
    for (size_t i = 0; i < lookups; i++)
        look_up(context, names[i].text);
    return (now() - start) / (double)lookups;
}

int main(int argc, char **argv) {
    for (size_t i = 0; i < TSR_COUNT_OF(commands); i++)
        if (argc >= 2 + commands[i].argument_count && strcmp(argv[1], commands[i].name) == 0) {
            printf("%.9g\n", commands[i].run(argv + 2));
            return EXIT_SUCCESS;
        }
    fputs("A part of tools/dev bench, which prints the seconds that one of these takes:\n", stderr);
    for (size_t i = 0; i < TSR_COUNT_OF(commands); i++)
        fprintf(stderr, "  tsrdb-bench %s %s\n", commands[i].name, commands[i].arguments);
    return 2;
}

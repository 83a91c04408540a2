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
    {"get-many", "STORE TENSORS", 2, time_get_many},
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

static double time_round(uint64_t count, batch_lookup look_up, void *context) {
    static tiny_name texts[MOST_LOOKUPS];
    static const char *names[MOST_LOOKUPS];
    size_t lookups = tsr_min(count, MOST_LOOKUPS);
    for (size_t i = 0; i < lookups; i++) {
        texts[i] = name_of((uint64_t)lrand48() % count);
        names[i] = texts[i].text;
    }
    double start = now();
    for (size_t done = 0; done < lookups; done += BATCH_SIZE)
        look_up(context, names + done, tsr_min(BATCH_SIZE, lookups - done));
    return (now() - start) / (double)lookups;
}

double time_lookups(uint64_t count, batch_lookup look_up, void *context) {
    srand48(1);
    time_round(count, look_up, context);
    return time_round(count, look_up, context);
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

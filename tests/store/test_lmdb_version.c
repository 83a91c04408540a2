/* Another liblmdb at run time than at build time. This program stands in for it by defining two of its functions. */
#include <dlfcn.h>
#include <lmdb.h>
#include <unistd.h>

#include "fixture.h"

static int version[3] = {0, 9, 24};
static int refusal;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
char *mdb_version(int *major, int *minor, int *patch) {
    int *parts[] = {major, minor, patch};
    for (size_t i = 0; i < 3; i++)
        if (parts[i])
            *parts[i] = version[i];
    return "LMDB of the test";
}

int mdb_env_open(MDB_env *env, const char *path, unsigned flags, mdb_mode_t mode) {
    int (*real)(MDB_env *, const char *, unsigned, mdb_mode_t);
    void *address = dlsym(RTLD_NEXT, "mdb_env_open");
    memcpy(&real, &address, sizeof real);
    return refusal ? refusal : real(env, path, flags, mode);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

static void later_library_opens_and_creates_nothing(void **state) {
    fixture *f = *state;
    const int later[][3] = {{1, 0, 0}, {0, 9, 70}}, usual[] = {0, 9, 24};
    tsr_store *store;
    for (size_t i = 0; i < 2; i++) {
        memcpy(version, later[i], sizeof version);
        FAILS(tsr_store_open(f->path, NULL, &store, &err), TSR_ERR_UNSUPPORTED, "needs LMDB 0.9");
        FAILS(tsr_store_open(scratch(f, "new"), &TSR_SIZED(tsr_store_options, .create = true), &store, &err),
              TSR_ERR_UNSUPPORTED, "LMDB");
        assert_int_not_equal(access(scratch(f, "new"), F_OK), 0);
    }
    memcpy(version, usual, sizeof version);
}

static void what_the_library_refuses_is_not_repaired_away(void **state) {
    fixture *f = *state;
    put_noise(f->store, NULL, "w", 1, 100);
    refusal = MDB_INVALID;
    FAILS(tsr_store_verify(f->store, NULL, NULL, &err), TSR_ERR_UNSUPPORTED, "LMDB of the test");
    FAILS(tsr_store_repair(f->store, NULL, &err), TSR_ERR_UNSUPPORTED, "LMDB of the test");
    refusal = 0;
    assert_stored(f->store, NULL, "w", 1, 100);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        STORE_TEST(later_library_opens_and_creates_nothing),
        STORE_TEST(what_the_library_refuses_is_not_repaired_away),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* The transport behind file:// URLs. */
#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "remote/transport/transport.h"
#include "store/fixture.h"

static atomic_bool stop;
static atomic_uint_least64_t moved;
static const tsr_transport_options options = {.timeout_ms = 1000, .attempts = 1, .stop = &stop, .moved = &moved};
static const tsr_object_tag absent;

static tsr_transport *open_folder(const fixture *f, const char *name) {
    char url[400];
    tsr_transport *transport = NULL;
    (void)snprintf(url, sizeof url, "file://%s", scratch(f, name));
    stop = false;
    moved = 0;
    OK(tsr_transport_open(url, &options, &transport, &err));
    return transport;
}

static void assert_object(tsr_transport *transport, const char *key, const char *text, tsr_object_tag *tag) {
    tsr_encoder out = {0};
    OK(tsr_transport_get(transport, key, MIB, &out, tag, &err));
    assert_int_equal(out.size, strlen(text));
    assert_int_equal(tsr_bytes_compare(tsr_encoded(&out), tsr_string_bytes(text)), 0);
    free(out.data);
}

static tsr_status copy_out(void *context, uint64_t offset, tsr_bytes bytes, tsr_error *error) {
    (void)error;
    memcpy((uint8_t *)context + offset, bytes.data, bytes.size);
    return TSR_OK;
}

static tsr_status add_size(void *context, const char *key, uint64_t size, tsr_error *error) {
    (void)error;
    assert_memory_equal(key, "objects/", 8);
    *(uint64_t *)context += size;
    return TSR_OK;
}

static uint64_t listed_bytes(tsr_transport *transport) {
    uint64_t total = 0;
    OK(tsr_transport_list(transport, "objects/", add_size, &total, &err));
    return total;
}

static void ranges_give_the_bytes_that_were_put(void **state) {
    enum { SIZE = 3 * MIB + 5 };
    static const uint64_t cases[][3] = {
        {0, UINT64_MAX, SIZE}, {7, MIB, MIB}, {MIB, 9 * MIB, SIZE}, {SIZE, SIZE + 1, SIZE}};
    tsr_transport *transport = open_folder(*state, "new/remote");
    uint8_t *bytes = noise(1, SIZE);
    OK(tsr_transport_put(transport, "objects/a/b", tsr_bytes_of(bytes, SIZE), &err));
    assert_int_equal(moved, SIZE);
    for (size_t i = 0; i < TSR_COUNT_OF(cases); i++) {
        uint8_t *copy = calloc(1, SIZE);
        tsr_object_range range = {.begin = cases[i][0], .end = cases[i][1]};
        moved = 0;
        OK(tsr_transport_get_range(transport, "objects/a/b", &range, (tsr_object_sink){copy_out, copy}, &err));
        assert_int_equal(range.got_end, cases[i][2]);
        assert_int_equal(range.object_size, SIZE);
        assert_int_equal(moved, range.got_end - range.begin);
        assert_memory_equal(copy + range.begin, bytes + range.begin, range.got_end - range.begin);
        free(copy);
    }
    tsr_encoder out = {0};
    FAILS(tsr_transport_get(transport, "objects/a/b", SIZE - 1, &out, NULL, &err), TSR_ERR_LIMIT, "longer than");
    assert_int_equal(out.size, 0);
    free(out.data);
    free(bytes);
    tsr_transport_close(transport);
}

static void what_is_removed_leaves_nothing(void **state) {
    tsr_transport *transport = open_folder(*state, "remote");
    uint64_t size = 0;
    assert_int_equal(listed_bytes(transport), 0);
    OK(tsr_transport_put(transport, "objects/a/1", tsr_string_bytes("x"), &err));
    OK(tsr_transport_put(transport, "objects/b/2", tsr_string_bytes("xx"), &err));
    OK(tsr_transport_put(transport, "catalog", tsr_string_bytes("xxxx"), &err));
    assert_int_equal(listed_bytes(transport), 3);
    for (int i = 0; i < 2; i++)
        OK(tsr_transport_remove(transport, "objects/a/1", &err));
    assert_int_equal(listed_bytes(transport), 2);
    assert_int_not_equal(access(scratch(*state, "remote/objects/a"), F_OK), 0);
    FAILS(tsr_transport_size(transport, "objects/a/1", &size, &err), TSR_ERR_NOT_FOUND, "remote/objects/a/1");
    FAILS(tsr_transport_size(transport, "objects", &size, &err), TSR_ERR_NOT_FOUND, "no file");
    FAILS(tsr_transport_size(transport, "catalog/x", &size, &err), TSR_ERR_NOT_FOUND, "no file");
    tsr_transport_close(transport);
}

static void others_may_read_under_the_usual_umask(void **state) {
    static const char *const paths[] = {"remote", "remote/objects/a", "remote/objects/a/1", "remote/catalog"};
    mode_t before = umask(022);
    tsr_transport *transport = open_folder(*state, "remote");
    OK(tsr_transport_put(transport, "objects/a/1", tsr_string_bytes("x"), &err));
    OK(tsr_transport_replace(transport, "catalog", tsr_string_bytes("x"), &absent, &err));
    umask(before);
    for (size_t i = 0; i < TSR_COUNT_OF(paths); i++) {
        struct stat facts;
        assert_int_equal(stat(scratch(*state, paths[i]), &facts), 0);
        assert_int_equal(facts.st_mode & 0777, S_ISDIR(facts.st_mode) ? 0755 : 0644);
    }
    tsr_transport_close(transport);
}

static void a_lack_of_permission_is_a_refusal(void **state) {
    tsr_transport *transport = open_folder(*state, "remote");
    OK(tsr_transport_put(transport, "objects/a", TSR_NO_BYTES, &err));
    assert_int_equal(chmod(scratch(*state, "remote"), 0), 0);
    uid_t user = geteuid();
    uint64_t size = 0;
    assert_int_equal(seteuid(user ? user : 65534), 0); /* Root needs no permission. */
    const tsr_status found[] = {
        tsr_transport_size(transport, "objects/a", &size, NULL),
        tsr_transport_put(transport, "objects/b", TSR_NO_BYTES, NULL),
        tsr_transport_replace(transport, "catalog", TSR_NO_BYTES, &absent, NULL),
        tsr_transport_remove(transport, "objects/a", NULL),
        tsr_transport_list(transport, "objects/", add_size, &size, NULL),
    };
    assert_int_equal(seteuid(user), 0);
    assert_int_equal(chmod(scratch(*state, "remote"), 0700), 0);
    for (size_t i = 0; i < TSR_COUNT_OF(found); i++)
        assert_int_equal(found[i], TSR_ERR_REFUSED);
    tsr_transport_close(transport);
}

static void a_replace_needs_the_state_that_was_read(void **state) {
    tsr_transport *transport = open_folder(*state, "remote");
    tsr_object_tag first, second;
    OK(tsr_transport_replace(transport, "catalog", tsr_string_bytes("one"), &absent, &err));
    FAILS(tsr_transport_replace(transport, "catalog", TSR_NO_BYTES, &absent, &err), TSR_ERR_CONFLICT, "another writer");
    assert_object(transport, "catalog", "one", &first);
    OK(tsr_transport_replace(transport, "catalog", tsr_string_bytes("two"), &first, &err));
    FAILS(tsr_transport_replace(transport, "catalog", TSR_NO_BYTES, &first, &err), TSR_ERR_CONFLICT, "another writer");
    assert_object(transport, "catalog", "two", &second);
    OK(tsr_transport_remove(transport, "catalog", &err));
    FAILS(tsr_transport_replace(transport, "catalog", TSR_NO_BYTES, &second, &err), TSR_ERR_CONFLICT, "another writer");
    tsr_transport_close(transport);
}

static bool append(tsr_transport *transport, char letter) {
    tsr_status status = TSR_ERR_CONFLICT;
    while (status == TSR_ERR_CONFLICT) {
        tsr_encoder out = {0};
        tsr_object_tag tag;
        status = tsr_transport_get(transport, "catalog", MIB, &out, &tag, NULL);
        tsr_put_raw(&out, &letter, 1);
        if (status == TSR_OK || status == TSR_ERR_NOT_FOUND)
            status = tsr_transport_replace(transport, "catalog", tsr_encoded(&out), &tag, NULL);
        free(out.data);
    }
    return status == TSR_OK;
}

static void racing_processes_lose_no_update(void **state) {
    enum { WRITERS = 6, UPDATES = 15 };
    tsr_transport *transport = open_folder(*state, "remote");
    for (int writer = 0; writer < WRITERS; writer++)
        if (fork() == 0) {
            for (int i = 0; i < UPDATES; i++)
                if (!append(transport, (char)writer))
                    _exit(1);
            _exit(0);
        }
    for (int writer = 0, status = 0; writer < WRITERS; writer++) {
        assert_true(wait(&status) > 0);
        assert_int_equal(status, 0);
    }
    tsr_encoder out = {0};
    OK(tsr_transport_get(transport, "catalog", MIB, &out, NULL, &err));
    assert_int_equal(out.size, WRITERS * UPDATES);
    assert_int_equal(files_in(scratch(*state, "remote"), ".tmp").count, 0);
    free(out.data);
    tsr_transport_close(transport);
}

/* Runs once, between a writer's check and its rename. */
static void (*before_rename)(tsr_transport *transport);
static tsr_transport *rival;

// NOLINTBEGIN(bugprone-reserved-identifier): --wrap chooses these names.
int __real_tsr_rename(const char *from, const char *to, bool replace);
int __wrap_tsr_rename(const char *from, const char *to, bool replace);
int __wrap_tsr_rename(const char *from, const char *to, bool replace) {
    void (*step)(tsr_transport *) = before_rename;
    before_rename = NULL;
    if (step)
        step(rival);
    return __real_tsr_rename(from, to, replace);
}
// NOLINTEND(bugprone-reserved-identifier)

static void append_b(tsr_transport *transport) {
    assert_true(append(transport, 'b'));
}

static void a_writer_that_pauses_after_its_check_neither_blocks_nor_overwrites_another(void **state) {
    rival = open_folder(*state, "remote");
    before_rename = append_b;
    assert_true(append(rival, 'a'));
    assert_object(rival, "catalog", "ba", NULL);
    tsr_transport_close(rival);
}

static void die(tsr_transport *transport) {
    (void)transport;
    (void)raise(SIGKILL);
}

static void a_killed_writer_changes_nothing_and_the_next_clears_up(void **state) {
    tsr_transport *transport = open_folder(*state, "remote");
    assert_true(append(transport, 'a'));
    if (fork() == 0) {
        before_rename = die;
        _exit(append(transport, 'x'));
    }
    assert_true(wait(NULL) > 0);
    assert_int_equal(files_in(scratch(*state, "remote"), ".tmp").count, 1);
    assert_true(append(transport, 'b'));
    assert_object(transport, "catalog", "ab", NULL);
    assert_int_equal(files_in(scratch(*state, "remote"), ".tmp").count, 0);
    tsr_transport_close(transport);
}

static void a_path_may_be_percent_encoded_or_plain(void **state) {
    tsr_transport *plain = open_folder(*state, "a b?#/100%/"), *encoded = open_folder(*state, "a%20b%3F%23/100%25");
    OK(tsr_transport_put(plain, "catalog", tsr_string_bytes("x"), &err));
    assert_int_equal(access(scratch(*state, "a b?#/100%/catalog"), F_OK), 0);
    assert_object(encoded, "catalog", "x", NULL);
    stop = true;
    FAILS(tsr_transport_put(plain, "catalog", TSR_NO_BYTES, &err), TSR_ERR_CANCELLED, "cancelled");
    tsr_transport_close(plain);
    tsr_transport_close(encoded);

    FAILS(tsr_transport_open("file://relative/path", &options, &plain, &err), TSR_ERR_ARGUMENT, "file:///path");
    FAILS(tsr_transport_open("file:///a%00b", &options, &plain, &err), TSR_ERR_ARGUMENT, "%00");
    FAILS(tsr_transport_open("/a/path", &options, &plain, &err), TSR_ERR_ARGUMENT, "'/a/path' is not the URL");
    FAILS(tsr_transport_open("ftp://me:secret@host", &options, &plain, &err), TSR_ERR_ARGUMENT, "'ftp:...' is not");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        STORE_TEST(ranges_give_the_bytes_that_were_put),
        STORE_TEST(what_is_removed_leaves_nothing),
        STORE_TEST(others_may_read_under_the_usual_umask),
        STORE_TEST(a_lack_of_permission_is_a_refusal),
        STORE_TEST(a_replace_needs_the_state_that_was_read),
        STORE_TEST(racing_processes_lose_no_update),
        STORE_TEST(a_writer_that_pauses_after_its_check_neither_blocks_nor_overwrites_another),
        STORE_TEST(a_killed_writer_changes_nothing_and_the_next_clears_up),
        STORE_TEST(a_path_may_be_percent_encoded_or_plain),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

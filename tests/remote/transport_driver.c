/* Lets the Python tests call a transport: transport_driver URL TIMEOUT_MS ATTEMPTS.
 *
 * Each line of input is a call, as a JSON object, and each line of output its result. The first result is that of the
 * opening. Bytes pass through the file named in the call. Each call has a new thread, and SIGINT sets `stop`. */
#include <fcntl.h>
#include <jansson.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "os/file.h"
#include "remote/transport/transport.h"

static tsr_transport *transport;
static atomic_bool stop;
static atomic_uint_least64_t moved;
static json_t *call, *result;
static tsr_error err;

static const char *text(const char *key) {
    return json_string_value(json_object_get(call, key));
}

/* -1 stands for UINT64_MAX, both ways. */
static uint64_t number(const char *key) {
    return (uint64_t)json_integer_value(json_object_get(call, key));
}

static void give(const char *key, uint64_t value) {
    json_object_set_new(result, key, json_integer((json_int_t)value));
}

static tsr_status write_piece(void *fd, uint64_t offset, tsr_bytes bytes, tsr_error *error) {
    return tsr_write_at(*(int *)fd, bytes.data, bytes.size, offset, "the file", error);
}

static tsr_status note_object(void *context, const char *key, uint64_t size, tsr_error *error) {
    (void)error;
    json_array_append_new(context, json_pack("[sI]", key, (json_int_t)size));
    return TSR_OK;
}

static tsr_status get(int fd) {
    tsr_encoder out = {0};
    tsr_object_tag tag;
    tsr_status status = tsr_transport_get(transport, text("key"), number("limit"), &out, &tag, &err);
    if (status == TSR_OK)
        status = write_piece(&fd, 0, tsr_encoded(&out), &err);
    json_object_set_new(result, "tag", json_string(tag.text));
    free(out.data);
    return status;
}

static tsr_status get_range(int fd) {
    tsr_object_range range = {.begin = number("begin"), .end = number("end"), .useful_end = number("useful_end")};
    TSR_TRY(tsr_transport_get_range(transport, text("key"), &range, (tsr_object_sink){write_piece, &fd}, &err));
    give("got_end", range.got_end);
    give("object_size", range.object_size);
    give("from_start", range.from_start);
    return TSR_OK;
}

static tsr_status put(int fd) {
    size_t size = (size_t)lseek(fd, 0, SEEK_END);
    uint8_t *data = malloc(size + 1);
    tsr_object_tag tag;
    tsr_status status = tsr_read_at(fd, data, size, 0, "the file", &err);
    (void)snprintf(tag.text, sizeof tag.text, "%s", text("tag") ? text("tag") : "");
    if (status == TSR_OK)
        status = text("tag") ? tsr_transport_replace(transport, text("key"), tsr_bytes_of(data, size), &tag, &err)
                             : tsr_transport_put(transport, text("key"), tsr_bytes_of(data, size), &err);
    free(data);
    return status;
}

static tsr_status dispatch(const char *verb, int fd) {
    uint64_t size = 0;
    if (strcmp(verb, "get") == 0)
        return get(fd);
    if (strcmp(verb, "get_range") == 0)
        return get_range(fd);
    if (strcmp(verb, "put") == 0)
        return put(fd);
    if (strcmp(verb, "remove") == 0)
        return tsr_transport_remove(transport, text("key"), &err);
    if (strcmp(verb, "size") == 0) {
        TSR_TRY(tsr_transport_size(transport, text("key"), &size, &err));
        give("size", size);
        return TSR_OK;
    }
    json_object_set_new(result, "objects", json_array());
    return tsr_transport_list(transport, text("key"), note_object, json_object_get(result, "objects"), &err);
}

static void report(tsr_status status) {
    json_object_set_new(result, "status", json_string(tsr_status_name(status)));
    json_object_set_new(result, "message", json_string(status == TSR_OK ? "" : err.message));
    give("moved", atomic_exchange(&moved, 0));
    json_dumpf(result, stdout, 0);
    json_object_clear(result);
    (void)puts("");
    (void)fflush(stdout);
}

static void *run_call(void *unused) {
    int fd = open(text("file"), O_RDWR);
    report(dispatch(text("verb"), fd));
    close(fd);
    return unused;
}

static void on_interrupt(int signal_number) {
    (void)signal_number;
    stop = true;
}

int main(int argc, char **argv) {
    if (argc != 4)
        return 2;
    tsr_transport_options options = {.timeout_ms = (uint32_t)strtoul(argv[2], NULL, 10),
                                     .attempts = (uint32_t)strtoul(argv[3], NULL, 10),
                                     .stop = &stop,
                                     .moved = &moved};
    sigaction(SIGINT, &(struct sigaction){.sa_handler = on_interrupt, .sa_flags = SA_RESTART}, NULL);
    result = json_object();
    report(tsr_transport_open(argv[1], &options, &transport, &err));
    for (pthread_t thread; transport && (call = json_loadf(stdin, JSON_DISABLE_EOF_CHECK, NULL)); json_decref(call))
        if (pthread_create(&thread, NULL, run_call, NULL) != 0 || pthread_join(thread, NULL) != 0)
            return 1;
    tsr_transport_close(transport);
    json_decref(result);
    return 0;
}

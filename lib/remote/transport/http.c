#include "remote/transport/http.h"

#include <stdio.h>
#include <unistd.h>

#include "remote/transport/environment.h"
#include "remote/transport/libcurl.h"
#include "remote/transport/pacing.h"

/* As the curl command has it. From 128 KiB on, malloc gives an address just past a page boundary, and on an AMD EPYC
 * receiving into that took twice the CPU time. */
#define BUFFER_SIZE (100 * TSR_KIB)
#define MAX_DOCUMENT (8 * TSR_MIB) /* A page of a listing has 1,000 keys of 1 KiB at most. */

enum { CONTINUE_WAIT_MS = 100, MAX_RETRY_AFTER_S = 30 };

/* libcurl cannot share open connections between threads, so each handle keeps its own, and handles are lent whole.
 * The multi interface lets us look at `stop` more often than once a second. */
typedef struct tsr_http_connection {
    CURLM *multi;
    CURL *easy;
    struct tsr_http_connection *next;
} connection;

/* ---- The client */

/* The path that was compiled into libcurl is of no use in a wheel, which runs on other distributions too. */
static const char *system_authorities(void) {
    static const char *const bundles[] = {
        "/etc/ssl/certs/ca-certificates.crt",                /* Debian, Ubuntu, Alpine, Arch */
        "/etc/pki/tls/certs/ca-bundle.crt",                  /* Red Hat, Amazon Linux */
        "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", /* Fedora */
        "/etc/ssl/ca-bundle.pem",                            /* SUSE */
    };
    for (size_t i = 0; i < TSR_COUNT_OF(bundles); i++)
        if (access(bundles[i], R_OK) == 0)
            return bundles[i];
    return NULL;
}

tsr_status tsr_http_client_init(tsr_http_client *client, const tsr_transport_options *options, const char *ca_file,
                                tsr_arena *arena, tsr_error *err) {
    TSR_TRY(tsr_curl_load(err));
    *client = (tsr_http_client){.options = options, .mutex = PTHREAD_MUTEX_INITIALIZER};
    if (!ca_file) {
        ca_file = tsr_either(tsr_variable("SSL_CERT_FILE"), tsr_variable("CURL_CA_BUNDLE"));
        TSR_TRY(tsr_keep_text(arena, tsr_variable("SSL_CERT_DIR"), &client->ca_directory, err));
    }
    return tsr_keep_text(arena, tsr_either(ca_file, system_authorities()), &client->ca_file, err);
}

static void free_connection(connection *c) {
    tsr_curl.easy_cleanup(c->easy);
    tsr_curl.multi_cleanup(c->multi);
    free(c);
}

void tsr_http_client_free(tsr_http_client *client) {
    for (connection *c = client->idle, *next = NULL; c; c = next) {
        next = c->next;
        free_connection(c);
    }
    if (client->options)
        pthread_mutex_destroy(&client->mutex);
}

static connection *borrow_connection(tsr_http_client *client) {
    pthread_mutex_lock(&client->mutex);
    connection *c = client->idle;
    if (c)
        client->idle = c->next;
    pthread_mutex_unlock(&client->mutex);
    if (c || !(c = calloc(1, sizeof *c)))
        return c;
    if ((c->multi = tsr_curl.multi_init()) && (c->easy = tsr_curl.easy_init()))
        return c;
    free_connection(c);
    return NULL;
}

static void return_connection(tsr_http_client *client, connection *c) {
    tsr_curl.easy_reset(c->easy);
    pthread_mutex_lock(&client->mutex);
    c->next = client->idle;
    client->idle = c;
    pthread_mutex_unlock(&client->mutex);
}

/* ---- Receiving */

typedef struct {
    const tsr_http_client *client;
    const tsr_http_request *request;
    tsr_http_reply *reply;
    CURL *easy;
    bool body_begun;
    bool hung_up;        /* By our own choice. */
    int64_t last_motion; /* In milliseconds. */
    curl_off_t bytes_sent;
    tsr_status status;
    tsr_error *err;
    char details[CURL_ERROR_SIZE];
} exchange;

#define SET_FAULT(reply, ...) ((void)snprintf((reply)->fault, sizeof(reply)->fault, __VA_ARGS__))

static size_t on_header(char *data, size_t one, size_t size, void *context) {
    exchange *x = context;
    if (!x->body_begun) /* Otherwise it is a trailer. */
        tsr_http_head_add(&x->reply->head, tsr_bytes_of(data, one * size));
    x->last_motion = tsr_now_ms();
    return size;
}

/* Decides where the body goes, from its first bytes. */
static void begin_body(exchange *x, tsr_bytes start) {
    tsr_http_head *head = &x->reply->head;
    curl_off_t length = -1;
    x->body_begun = true;
    tsr_curl.easy_getinfo(x->easy, CURLINFO_RESPONSE_CODE, &head->status);
    tsr_curl.easy_getinfo(x->easy, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &length);
    head->length = length < 0 ? TSR_UNSTATED : (uint64_t)length;
    bool is_error = x->request->to_s3 && !head->etag.text[0] && start.size > 0 && start.data[0] == '<';
    if (!x->request->download || !((head->status == 200 && !is_error) || head->status == 206 || head->status == 416))
        return;
    x->reply->downloaded = tsr_download_begin(x->request->download, head);
    if (!x->reply->downloaded)
        SET_FAULT(x->reply, "the server answered for another range than was asked for");
}

/* Returns whether more is wanted. */
static bool take_body(exchange *x, tsr_bytes bytes) {
    tsr_http_reply *reply = x->reply;
    if (reply->downloaded && reply->head.status != 416) {
        /* A reply that ends just where we stop must run out, or its connection is lost. */
        tsr_download *download = x->request->download;
        uint64_t before = download->range->got_end;
        tsr_count_moved(x->client->options, bytes.size);
        x->status = tsr_download_take(download, bytes, x->err);
        return x->status == TSR_OK && download->range->got_end - before == bytes.size;
    }
    if (reply->fault[0] || reply->document.size + bytes.size > MAX_DOCUMENT)
        return false;
    tsr_put_raw(&reply->document, bytes.data, bytes.size);
    return (x->status = tsr_encoder_status(&reply->document, x->err)) == TSR_OK;
}

static size_t on_body(char *data, size_t one, size_t size, void *context) {
    exchange *x = context;
    tsr_bytes bytes = tsr_bytes_of(data, one * size);
    if (!x->body_begun)
        begin_body(x, bytes);
    x->hung_up = !take_body(x, bytes);
    x->last_motion = tsr_now_ms(); /* Time in the sink is not the server's. */
    return x->hung_up ? 0 : size;
}

/* ---- Sending */

static bool add_header(struct curl_slist **list, const char *header) {
    struct curl_slist *longer = header ? tsr_curl.slist_append(*list, header) : NULL;
    if (longer)
        *list = longer;
    return longer || !header;
}

/* Numbers and functions are always accepted. A string may fail, since it is copied. */
static bool set_text(CURL *easy, CURLoption option, const char *text) {
    return tsr_curl.easy_setopt(easy, option, text) == CURLE_OK;
}

static bool set_connection_options(exchange *x) {
    CURL *easy = x->easy;
    tsr_curl.easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    tsr_curl.easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    tsr_curl.easy_setopt(easy, CURLOPT_CONNECTTIMEOUT_MS, (long)x->client->options->timeout_ms);
    tsr_curl.easy_setopt(easy, CURLOPT_EXPECT_100_TIMEOUT_MS, (long)CONTINUE_WAIT_MS);
    tsr_curl.easy_setopt(easy, CURLOPT_BUFFERSIZE, (long)BUFFER_SIZE);
    tsr_curl.easy_setopt(easy, CURLOPT_UPLOAD_BUFFERSIZE, (long)BUFFER_SIZE);
    tsr_curl.easy_setopt(easy, CURLOPT_PATH_AS_IS, 1L); /* A listed key with ".." in it must not name another. */
#if CURL_AT_LEAST_VERSION(7, 87, 0)
    tsr_curl.easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L); /* Giving up does not wait for the name server. */
#endif
    tsr_curl.easy_setopt(easy, CURLOPT_ERRORBUFFER, x->details);
    tsr_curl.easy_setopt(easy, CURLOPT_HEADERFUNCTION, on_header);
    tsr_curl.easy_setopt(easy, CURLOPT_HEADERDATA, x);
    tsr_curl.easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_body);
    tsr_curl.easy_setopt(easy, CURLOPT_WRITEDATA, x);
    tsr_curl.easy_setopt(easy, CURLOPT_CAPATH, x->client->ca_directory); /* Some TLS libraries have no such thing. */
    return set_text(easy, CURLOPT_USERAGENT, "tsrdb/" TSR_VERSION) &&
           (!x->client->ca_file || set_text(easy, CURLOPT_CAINFO, x->client->ca_file));
}

static bool set_request_options(CURL *easy, const tsr_http_request *request, const tsr_signature *signature,
                                struct curl_slist **headers) {
    const tsr_http_login *login = &request->login;
    bool ready = true;
    for (size_t i = 0; i < TSR_COUNT_OF(signature->lines); i++)
        ready &= add_header(headers, signature->lines[i]);
    for (size_t i = 0; i < TSR_COUNT_OF(request->headers); i++)
        ready &= add_header(headers, request->headers[i]);
    if (strcmp(request->method, "PUT") == 0) {
        tsr_curl.easy_setopt(easy, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)request->body.size);
        tsr_curl.easy_setopt(easy, CURLOPT_POSTFIELDS, request->body.size ? (const char *)request->body.data : "");
        ready &= add_header(headers, "Content-Type:"); /* Takes away that of a form. */
    }
    tsr_curl.easy_setopt(easy, CURLOPT_NOBODY, (long)(strcmp(request->method, "HEAD") == 0));
    tsr_curl.easy_setopt(easy, CURLOPT_HTTPHEADER, *headers);
    if (request->download && request->download->asked[0])
        ready &= set_text(easy, CURLOPT_RANGE, request->download->asked);
    return ready && set_text(easy, CURLOPT_URL, request->url) &&
           set_text(easy, CURLOPT_CUSTOMREQUEST, request->method) && set_text(easy, CURLOPT_USERNAME, login->user) &&
           set_text(easy, CURLOPT_PASSWORD, login->password);
}

static void count_upload(exchange *x) {
    curl_off_t sent = 0;
    tsr_curl.easy_getinfo(x->easy, CURLINFO_SIZE_UPLOAD_T, &sent);
    if (sent == x->bytes_sent)
        return;
    /* It falls when libcurl finds an old connection dead, and starts again. */
    tsr_count_moved(x->client->options, (uint64_t)(sent > x->bytes_sent ? sent - x->bytes_sent : sent));
    x->bytes_sent = sent;
    x->last_motion = tsr_now_ms();
}

static CURLcode drive(exchange *x, CURLM *multi) {
    const tsr_transport_options *options = x->client->options;
    x->last_motion = tsr_now_ms();
    for (int running = 0, queued = 0; tsr_curl.multi_perform(multi, &running) == CURLM_OK;) {
        count_upload(x);
        if (!running) {
            const CURLMsg *message = tsr_curl.multi_info_read(multi, &queued);
            return message ? message->data.result : CURLE_OUT_OF_MEMORY;
        }
        if ((x->status = tsr_heed_stop(options, x->err)) != TSR_OK)
            return CURLE_ABORTED_BY_CALLBACK;
        if (tsr_now_ms() - x->last_motion > options->timeout_ms)
            return CURLE_OPERATION_TIMEDOUT;
        if (tsr_curl.multi_poll(multi, NULL, 0, TSR_STOP_CHECK_MS, NULL) != CURLM_OK)
            break;
    }
    return CURLE_OUT_OF_MEMORY;
}

/* libcurl's details may quote a proxy's password or what a server echoes, so they are shown only for TLS. */
static void describe_fault(const exchange *x, CURLcode result) {
    tsr_http_reply *reply = x->reply;
    long code = 0;
    tsr_curl.easy_getinfo(x->easy, CURLINFO_OS_ERRNO, &code);
    reply->fault_lasts =
        result == CURLE_PEER_FAILED_VERIFICATION || result == CURLE_SSL_CACERT_BADFILE || result == CURLE_URL_MALFORMAT;
    if (result == CURLE_PEER_FAILED_VERIFICATION)
        SET_FAULT(reply, "TLS verification failed (%.200s). To trust a private authority, name its certificate in %s",
                  x->details, x->request->to_s3 ? "AWS_CA_BUNDLE" : "SSL_CERT_FILE");
    else if (result == CURLE_SSL_CACERT_BADFILE || result == CURLE_SSL_CONNECT_ERROR)
        SET_FAULT(reply, "TLS failed (%.300s)", x->details);
    else if (result == CURLE_OPERATION_TIMEDOUT)
        SET_FAULT(reply, "timed out, since nothing moved for %g s", x->client->options->timeout_ms / 1000.0);
    else if (result == CURLE_COULDNT_CONNECT && code != 0)
        SET_FAULT(reply, "cannot connect: %s", strerror((int)code));
    else
        SET_FAULT(reply, "%s", tsr_curl.easy_strerror(result));
}

static tsr_status conclude(exchange *x, CURLcode result) {
    tsr_http_reply *reply = x->reply;
    if (x->status != TSR_OK)
        return x->status;
    if (result == CURLE_OUT_OF_MEMORY)
        return tsr_out_of_memory(x->err);
    if (result == CURLE_OK && !x->body_begun)
        begin_body(x, TSR_NO_BYTES);
    if (reply->downloaded)
        tsr_download_end(x->request->download, &reply->head, result == CURLE_OK);
    if (result != CURLE_OK && !x->hung_up)
        describe_fault(x, result);

    const char *location = NULL;
    curl_off_t seconds = 0;
    tsr_curl.easy_getinfo(x->easy, CURLINFO_REDIRECT_URL, &location);
    tsr_curl.easy_getinfo(x->easy, CURLINFO_RETRY_AFTER, &seconds);
    reply->retry_after_ms = seconds > 0 ? tsr_min(seconds, MAX_RETRY_AFTER_S) * 1000 : 0;
    return tsr_keep_text(&reply->arena, location, &reply->location, x->err);
}

tsr_status tsr_http_exchange(tsr_http_client *client, const tsr_http_request *request, tsr_http_reply *reply,
                             tsr_error *err) {
    tsr_signature signature = {0};
    tsr_http_reply_free(reply);
    if (request->login.signer)
        TSR_TRY(
            tsr_sign(request->login.signer, request->method, request->url, time(NULL), &reply->arena, &signature, err));
    connection *c = borrow_connection(client);
    if (!c)
        return tsr_out_of_memory(err);
    if (request->download)
        tsr_download_prepare(request->download);
    exchange x = {.client = client, .request = request, .reply = reply, .easy = c->easy, .err = err};
    struct curl_slist *headers = NULL;
    bool started = set_connection_options(&x) && set_request_options(c->easy, request, &signature, &headers) &&
                   tsr_curl.multi_add_handle(c->multi, c->easy) == CURLM_OK;
    tsr_status status = conclude(&x, started ? drive(&x, c->multi) : CURLE_OUT_OF_MEMORY);
    tsr_curl.multi_remove_handle(c->multi, c->easy);
    return_connection(client, c);
    tsr_curl.slist_free_all(headers);
    return status;
}

void tsr_http_reply_free(tsr_http_reply *reply) {
    free(reply->document.data);
    tsr_arena_free(&reply->arena);
    *reply = (tsr_http_reply){.head = TSR_NO_HEAD};
}

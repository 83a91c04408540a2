/* What a server may send. The input is read both as S3's XML, and as a series of replies to one download, with a line
 * for each header and each piece of a body. */
#include "remote/transport/download.h"
#include "remote/transport/s3_document.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

enum { BEGIN = 10, END = 40, USEFUL_END = 60 };

static void require(bool condition) {
    if (!condition)
        abort();
}

static void read_document(tsr_bytes input) {
    tsr_s3_document document = {0};
    require(tsr_s3_document_parse(input, &document, NULL) == TSR_OK);
    size_t text =
        strlen(document.code) + strlen(document.region) + strlen(document.next_page ? document.next_page : "");
    for (size_t i = 0; i < document.count; i++)
        text += strlen(document.entries[i].key);
    require(text <= 2 * input.size); /* Another encoding may grow on the way to UTF-8, but nothing else may. */
    tsr_s3_document_free(&document);
}

static tsr_status mark_received(void *context, uint64_t offset, tsr_bytes bytes, tsr_error *err) {
    (void)err;
    require(offset < USEFUL_END && bytes.size <= USEFUL_END - offset);
    memset((bool *)context + offset, true, bytes.size);
    return TSR_OK;
}

static tsr_bytes next_line(tsr_decoder *in) {
    const uint8_t *end = in->left ? memchr(in->next, '\n', in->left) : NULL;
    return tsr_take_raw(in, end ? (size_t)(end - in->next) + 1 : in->left);
}

/* A reply is three bytes, for its status, its length and whether it is cut; then two headers; then its body. */
static void read_reply(tsr_decoder *in, tsr_download *download) {
    static const long statuses[] = {200, 206, 416};
    tsr_bytes start = tsr_take_raw(in, 3);
    tsr_http_head head = TSR_NO_HEAD;
    tsr_http_head_add(&head, next_line(in));
    tsr_http_head_add(&head, next_line(in));
    require(!strpbrk(head.etag.text, "\r\n"));
    if (start.size == 0)
        return;
    head.status = statuses[start.data[0] % 3];
    head.length = start.data[1] < 128 ? start.data[1] : TSR_UNSTATED;
    tsr_download_prepare(download);
    if (!tsr_download_begin(download, &head))
        return;
    require(tsr_download_take(download, next_line(in), NULL) == TSR_OK);
    tsr_download_end(download, &head, start.data[2] & 1);
}

static void download_range(tsr_bytes input) {
    bool received[USEFUL_END] = {0};
    tsr_object_range range = {
        .begin = BEGIN, .end = END, .useful_end = USEFUL_END, .got_end = BEGIN, .object_size = UINT64_MAX};
    tsr_download download = {.range = &range, .sink = {mark_received, received}};
    for (tsr_decoder in = tsr_decode(input); in.left > 0 && !download.finished;)
        read_reply(&in, &download);
    if (!download.finished)
        return;
    require(range.got_end <= (range.from_start ? USEFUL_END : END));
    for (uint64_t at = range.from_start ? 0 : BEGIN; at < range.got_end; at++)
        require(received[at]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    read_document(tsr_bytes_of(data, size));
    download_range(tsr_bytes_of(data, size));
    return 0;
}

/* tsrdb put: one tensor from standard input. */
#include <ctype.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli.h"
#include "tensor/shape_text.h"

#define PIECE_BYTES (4 * TSR_MIB)
/* How far to read past the expected end of the input, so that the error can give its real length. */
#define EXCESS_COUNTED (1024 * TSR_MIB)
#define SIGNAL_CHECK_MS 100

typedef struct payload {
    tsr_tensor header;
    uint64_t shape[TSR_MAX_RANK];
    uint8_t *piece;
    size_t piece_size;
    uint64_t received;
    bool ended;
} payload;

/* Takes "2,3" and "", and also "2x3", "[2, 3]" and "(3,)" as other tools print them. */
static tsr_status parse_shape(cli_call *call, payload *in) {
    const char *text = call->options[OPT_SHAPE].text, *closer = *text == '[' ? "]" : *text == '(' ? ")" : "";
    const char *at = text + strlen(closer);
    while (at += strspn(at, " "), isdigit((unsigned char)*at)) {
        if (in->header.rank == TSR_MAX_RANK)
            return TSR_FAIL(call->err, TSR_ERR_SHAPE, "the rank of --shape is over the limit of %d", TSR_MAX_RANK);
        char *end = NULL;
        errno = 0;
        in->shape[in->header.rank++] = strtoull(at, &end, 10);
        if (errno)
            return TSR_FAIL(call->err, TSR_ERR_SHAPE, "dimension %.*s of --shape overflows", (int)(end - at), at);
        at = end + strspn(end, " ");
        if (*at != ',' && *at != 'x')
            break;
        at++;
    }
    if (strcmp(at, closer) != 0)
        return CLI_MISUSE(call, "--shape takes dimensions such as 2,3, or '' for a scalar, not '%s'", text);
    return TSR_OK;
}

static tsr_status wrong_length(const cli_call *call, const payload *in, const char *bound, uint64_t length) {
    return TSR_FAIL(call->err, TSR_ERR_SHAPE, "tensor '%s': %s %s needs %s, but standard input has %s%s",
                    call->operands[1], tsr_dtype_name(in->header.dtype),
                    tsr_describe_shape(in->header.rank, in->shape).text, tsr_cli_counted(in->header.size, "byte").text,
                    bound, tsr_cli_counted(length, "byte").text);
}

/* Polls, because a signal that came just before a plain read would leave it waiting. */
static tsr_status read_piece(payload *in, tsr_error *err) {
    for (in->piece_size = 0; in->piece_size < PIECE_BYTES && !in->ended;) {
        TSR_TRY(tsr_cli_check_signal(err));
        if (poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, SIGNAL_CHECK_MS) <= 0)
            continue;
        ssize_t count = read(STDIN_FILENO, in->piece + in->piece_size, PIECE_BYTES - in->piece_size);
        if (count < 0 && errno != EINTR && errno != EAGAIN)
            return tsr_fail_system(err, errno, "read", "standard input");
        in->piece_size += count > 0 ? (size_t)count : 0;
        in->ended = count == 0;
    }
    in->received += in->piece_size;
    /* Ctrl-C also kills the pipe's writer. Report the interruption, not the short input. */
    return tsr_cli_check_signal(err);
}

/* Reads a piece, and fails as soon as the length is known to be wrong. */
static tsr_status next_piece(const cli_call *call, payload *in) {
    do
        TSR_TRY(read_piece(in, call->err));
    while (!in->ended && in->received > in->header.size && in->received - in->header.size < EXCESS_COUNTED);
    if (in->received > in->header.size || (in->ended && in->received < in->header.size))
        return wrong_length(call, in, in->ended ? "" : "at least ", in->received);
    return TSR_OK;
}

/* Refuses a large file of the wrong length without reading it. Small sizes are not trusted: those in /proc are false.
 */
static tsr_status check_file_length(const cli_call *call, const payload *in) {
    struct stat file;
    off_t position = lseek(STDIN_FILENO, 0, SEEK_CUR);
    if (position < 0 || fstat(STDIN_FILENO, &file) != 0 || !S_ISREG(file.st_mode) ||
        file.st_size - position < (off_t)PIECE_BYTES)
        return TSR_OK;
    uint64_t length = (uint64_t)(file.st_size - position);
    return length == in->header.size ? TSR_OK : wrong_length(call, in, "", length);
}

static tsr_status stage_payload(cli_call *call, tsr_store *store, tsr_txn *txn, void *context) {
    (void)store;
    payload *in = context;
    TSR_TRY(tsr_txn_put_begin(txn, cli_collection(call), call->operands[1], &in->header, call->err));
    TSR_TRY(tsr_txn_put_write(txn, in->piece, in->piece_size, call->err));
    while (!in->ended) {
        TSR_TRY(next_piece(call, in));
        TSR_TRY(tsr_txn_put_write(txn, in->piece, in->piece_size, call->err));
    }
    return tsr_txn_put_end(txn, NULL, call->err);
}

tsr_status tsr_cli_put(cli_call *call) {
    payload in = {.header = TSR_SIZED(tsr_tensor, .dtype = (tsr_dtype)call->options[OPT_DTYPE].number)};
    in.header.shape = in.shape;
    TSR_TRY(parse_shape(call, &in));
    TSR_TRY(tsr_payload_size(in.header.dtype, in.header.rank, in.shape, &in.header.size, call->err));
    if (!tsr_cli_is_name(call->operands[1]))
        return TSR_FAIL(call->err, TSR_ERR_ARGUMENT,
                        "a name is at most %d bytes of UTF-8, but this one of %zu is not: %s", TSR_MAX_NAME,
                        strlen(call->operands[1]), call->operands[1]);
    TSR_TRY(check_file_length(call, &in));
    if (isatty(STDIN_FILENO))
        tsr_cli_remark("reading %s from the terminal; end with Ctrl-D", tsr_cli_counted(in.header.size, "byte").text);
    if (!(in.piece = malloc(PIECE_BYTES)))
        return tsr_out_of_memory(call->err);

    cli_change change = {.path = call->operands[0],
                         .access = CLI_CREATE,
                         .collection = cli_collection(call),
                         .label = "storing",
                         .total = in.header.size,
                         .stage = stage_payload,
                         .context = &in};
    tsr_cli_catch_signals();
    tsr_status status = next_piece(call, &in); /* First, so that bad input creates no store. */
    if (status == TSR_OK)
        status = tsr_cli_commit(call, &change);
    free(in.piece);
    if (status == TSR_OK)
        tsr_cli_report_commit(call, &change, tsr_cli_format("stored %s", tsr_cli_size(in.header.size).text).text);
    return status;
}

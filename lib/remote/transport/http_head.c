#include "remote/transport/http_head.h"

#include <strings.h>

uint64_t tsr_take_decimal(const char **text) {
    if (**text < '0' || **text > '9')
        return TSR_UNSTATED;
    char *end = NULL;
    uint64_t number = strtoull(*text, &end, 10);
    *text = end;
    return number <= INT64_MAX ? number : TSR_UNSTATED;
}

static bool take_word(const char **text, const char *word) {
    if (strncasecmp(*text, word, strlen(word)) != 0)
        return false;
    *text += strlen(word);
    *text += strspn(*text, " \t");
    return true;
}

/* "bytes FIRST-LAST/TOTAL", with a star for a range or a total that is not given. */
static void read_range(tsr_http_head *head, const char *text) {
    uint64_t first = TSR_UNSTATED, last = TSR_UNSTATED;
    if (!take_word(&text, "bytes"))
        return;
    if (!take_word(&text, "*")) {
        first = tsr_take_decimal(&text);
        if (!take_word(&text, "-") || (last = tsr_take_decimal(&text)) == TSR_UNSTATED || last < first)
            return;
    }
    uint64_t total = take_word(&text, "/") ? tsr_take_decimal(&text) : TSR_UNSTATED;
    if (first == TSR_UNSTATED || last < total) {
        head->begin = first;
        head->end = first == TSR_UNSTATED ? TSR_UNSTATED : last + 1;
        head->total = total;
    }
}

static void keep(char *field, size_t capacity, const char *value) {
    if (strlen(value) < capacity)
        memcpy(field, value, strlen(value) + 1);
}

void tsr_http_head_add(tsr_http_head *head, tsr_bytes line) {
    char text[256];
    while (line.size > 0 && line.data[line.size - 1] <= ' ')
        line.size--;
    if (tsr_bytes_start_with(line, tsr_string_bytes("HTTP/"))) /* What came before was a proxy's, or "100 Continue". */
        *head = TSR_NO_HEAD;
    if (line.size >= sizeof text)
        return;
    for (size_t i = 0; i < line.size; i++)
        if ((text[i] = (char)line.data[i]) != '\t' && line.data[i] < ' ')
            return; /* A tag goes back in a header of ours. */
    text[line.size] = '\0';

    const char *value = text;
    if (take_word(&value, "Content-Range:"))
        read_range(head, value);
    else if (take_word(&value, "ETag:"))
        keep(head->etag.text, sizeof head->etag.text, value);
    else if (take_word(&value, "x-amz-bucket-region:"))
        keep(head->bucket_region, sizeof head->bucket_region, value);
}

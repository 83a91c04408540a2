#include "remote/transport/aws_file.h"

#include <ctype.h>
#include <ini.h>

#define BLANKS " \t\r\n"

/* inih has fixed buffers, which would cut a session token or a long profile's name. So it is shown the start of each
 * line, and those two are taken from the whole line. */
typedef struct {
    FILE *file;
    const char *kind, *name;
    tsr_table *settings;
    char *line;
    size_t capacity, indent;
    bool in_section;
    char parent[64]; /* The latest key that was not nested. */
    size_t parent_indent;
    tsr_status status;
    tsr_error *err;
} reading;

static char *trim(char *text, const char *unwanted) {
    text += strspn(text, unwanted);
    for (size_t size = strlen(text); size > 0 && strchr(unwanted, text[size - 1]);)
        text[--size] = '\0';
    return text;
}

static bool is_wanted(const reading *r, char *header) {
    header[strcspn(header, "]")] = '\0';
    header = trim(header, BLANKS);
    if (r->kind) {
        size_t size = strlen(r->kind);
        if (strncmp(header, r->kind, size) != 0 || !isblank((unsigned char)header[size]))
            return false;
        header += size;
    }
    return strcmp(trim(header, BLANKS "\"'"), r->name) == 0;
}

static char *next_line(char *buffer, int capacity, void *context) {
    reading *r = context;
    if (r->status != TSR_OK || getline(&r->line, &r->capacity, r->file) < 0)
        return NULL;
    r->indent = strspn(r->line, BLANKS);
    char *text = r->line + r->indent + (strncmp(r->line, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0);
    bool is_header = *text == '[' && strchr(text, ']');
    (void)snprintf(buffer, capacity, "%.*s\n", capacity - 4, is_header ? "[]" : trim(text, BLANKS));
    if (is_header) {
        r->in_section = is_wanted(r, text + 1);
        r->parent[0] = '\0';
    }
    return buffer;
}

static int take_setting(void *context, const char *section, const char *name, const char *cut_value) {
    (void)section, (void)cut_value;
    reading *r = context;
    char key[2 * sizeof r->parent], *separator = strpbrk(r->line, "=:");
    bool nested = r->parent[0] && r->indent > r->parent_indent;
    if (!r->in_section || !separator)
        return true;
    (void)snprintf(key, sizeof key, "%s%s%.60s", nested ? r->parent : "", nested ? "." : "", name);
    if (!nested) {
        (void)snprintf(r->parent, sizeof r->parent, "%s", name);
        r->parent_indent = r->indent;
    }
    for (char *letter = key; *letter; letter++)
        *letter = (char)(*letter >= 'A' && *letter <= 'Z' ? *letter - 'A' + 'a' : *letter);
    const char *value = trim(separator + 1, BLANKS);
    r->status = tsr_table_set(r->settings, tsr_string_bytes(key), tsr_bytes_of(value, strlen(value) + 1), r->err);
    return true;
}

tsr_status tsr_aws_parse_section(FILE *file, const char *path, const char *kind, const char *name, tsr_table *settings,
                                 tsr_error *err) {
    reading r = {.file = file, .kind = kind, .name = name, .settings = settings, .err = err};
    int bad_line = ini_parse_stream(next_line, &r, take_setting, &r);
    free(r.line);
    if (r.status != TSR_OK || bad_line == 0)
        return r.status;
    if (bad_line < 0)
        return tsr_out_of_memory(err);
    return TSR_FAIL(err, TSR_ERR_FORMAT, "line %d of %s is neither [section] nor key = value", bad_line, path);
}

tsr_status tsr_aws_read_section(const char *path, const char *kind, const char *name, tsr_table *settings,
                                tsr_error *err) {
    FILE *file = path ? fopen(path, "re") : NULL;
    if (!file)
        return !path || errno == ENOENT || errno == ENOTDIR || errno == EACCES
                   ? TSR_OK
                   : tsr_fail_system(err, errno, "open", path);
    tsr_status status = tsr_aws_parse_section(file, path, kind, name, settings, err);
    (void)fclose(file);
    return status;
}

const char *tsr_aws_setting(const tsr_table *settings, const char *key) {
    tsr_bytes value;
    return tsr_table_get(settings, tsr_string_bytes(key), &value) && value.size > 1 ? (const char *)value.data : NULL;
}

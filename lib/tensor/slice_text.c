/* Parses NumPy's slice notation. */
#include "base/base.h"

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static const char *skip_spaces(const char *at) {
    return at + strspn(at, " \t");
}

static bool accept(const char **at, const char *token) {
    if (strncmp(*at, token, strlen(token)) != 0)
        return false;
    *at = skip_spaces(*at + strlen(token));
    return true;
}

/* Leaves `out` alone if no integer is next. Huge ones saturate, as in NumPy, and so never read as TSR_OPEN. */
static bool accept_integer(const char **at, int64_t *out) {
    bool negative = **at == '-';
    const char *digit = *at + (negative || **at == '+');
    if (!is_digit(*digit))
        return false;
    int64_t value = 0;
    for (; is_digit(*digit); digit++)
        if (__builtin_mul_overflow(value, 10, &value) || __builtin_add_overflow(value, *digit - '0', &value))
            value = INT64_MAX;
    *out = negative ? -value : value;
    *at = skip_spaces(digit);
    return true;
}

static tsr_status expected(const char *text, const char *at, const char *what, tsr_error *err) {
    return TSR_FAIL(err, TSR_ERR_ARGUMENT, "bad slice '%s': expected %s at character %td", text, what, at - text + 1);
}

static tsr_status parse_range(const char *text, const char **at, tsr_range *out, tsr_error *err) {
    *out = (tsr_range){TSR_OPEN, TSR_OPEN, 0};
    bool has_start = accept_integer(at, &out->start);
    if (!accept(at, ":"))
        return has_start ? TSR_OK : expected(text, *at, "an index, start:stop:step or '...'", err);
    out->step = 1;
    accept_integer(at, &out->stop);
    if (accept(at, ":")) {
        const char *step = *at;
        if (accept_integer(at, &out->step) && out->step == 0)
            return expected(text, step, "a step other than 0", err);
    }
    return TSR_OK;
}

tsr_status tsr_slice_parse(const char *text, uint32_t rank, tsr_range *ranges, size_t *count, tsr_error *err) {
    if (!text || !count || (rank > 0 && !ranges))
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "tsr_slice_parse needs a text, ranges and a count");
    *count = 0;
    const char *at = skip_spaces(text);
    bool bracketed = accept(&at, "[");
    size_t found = 0, ellipsis = SIZE_MAX;
    while (*at != '\0' && *at != ']') {
        const char *item = at;
        if (accept(&at, "...")) {
            if (ellipsis != SIZE_MAX)
                return expected(text, item, "no second '...'", err);
            ellipsis = found;
        } else {
            tsr_range range;
            TSR_TRY(parse_range(text, &at, &range, err));
            if (found < rank)
                ranges[found] = range;
            found++;
        }
        if (!accept(&at, ","))
            break;
    }
    if (bracketed && !accept(&at, "]"))
        return expected(text, at, "',' or ']'", err);
    if (*at != '\0')
        return expected(text, at, bracketed ? "the end" : "',' or the end", err);
    if (found > rank)
        return TSR_FAIL(err, TSR_ERR_RANGE, "slice '%s' indexes %zu axes, but the tensor has %" PRIu32, text, found,
                        rank);

    if (ellipsis < found) {
        size_t skipped = rank - found;
        memmove(ranges + ellipsis + skipped, ranges + ellipsis, (found - ellipsis) * sizeof *ranges);
        for (size_t i = 0; i < skipped; i++)
            ranges[ellipsis + i] = (tsr_range){TSR_OPEN, TSR_OPEN, 1};
        found = rank;
    }
    *count = found;
    return TSR_OK;
}

/* Reads a pickle as data. Nothing is imported, called or instantiated: a call becomes a record of that call. */
#ifndef TSR_FORMATS_PYTORCH_PICKLE_H
#define TSR_FORMATS_PYTORCH_PICKLE_H

#include "base/arena.h"
#include "formats/syntax/reader.h"

typedef enum {
    TSR_PY_NONE,
    TSR_PY_BOOL, /* These two are in `integer`. */
    TSR_PY_INT,
    TSR_PY_FLOAT,   /* In `real`. */
    TSR_PY_BIG_INT, /* From here, `size` bytes. This one is little-endian two's complement. */
    TSR_PY_STR,
    TSR_PY_OLD_STR, /* Python 2's: text or bytes. */
    TSR_PY_BYTES,
    TSR_PY_BYTEARRAY,
    TSR_PY_GLOBAL, /* "module.name", followed by a NUL. */
    TSR_PY_TUPLE,  /* These two are `size` items. */
    TSR_PY_FROZENSET,
    TSR_PY_LIST, /* From here, a node: values with an identity, which may be shared and may form cycles. */
    TSR_PY_SET,
    TSR_PY_DICT,
    TSR_PY_CALL,
    TSR_PY_PERSISTENT /* A reference to something outside the pickle, whose id is in `args`. */
} tsr_py_kind;

typedef struct tsr_py_node tsr_py_node;

typedef struct tsr_py {
    uint64_t kind : 8, size : 56;
    union {
        int64_t integer;
        double real;
        const uint8_t *bytes;
        const struct tsr_py *items;
        tsr_py_node *node;
    };
} tsr_py;

struct tsr_py_node {
    tsr_py *items; /* Whatever was appended or set, even on the result of a call. */
    size_t count, capacity;
    tsr_py callee, args, state;
    uint64_t offset;       /* Of the opcode that made it. */
    tsr_py_node *previous; /* In order of making. */
    bool keyed;            /* The items are keys and values in turn. */
    bool persistent;
    bool marked; /* For whoever walks the values. */
};

typedef struct {
    tsr_py root;
    tsr_py_node *last_node;
    tsr_arena arena;
} tsr_pickle;

/* Reads one pickle of protocol 1 to 5, up to its STOP. The values point into the reader's bytes. The memory that they
 * may take grows with `file_size`. */
tsr_status tsr_pickle_read(tsr_reader *reader, uint64_t file_size, tsr_pickle *out);

/* Needed after any tsr_pickle_read, even a failed one. */
void tsr_pickle_free(tsr_pickle *pickle);

/* The rest take a value of any kind, so a caller can follow a path through values and check only its end. */

static inline bool tsr_py_is_text(tsr_py value) {
    return value.kind == TSR_PY_STR || value.kind == TSR_PY_OLD_STR;
}

/* Whether `value` is this string. */
bool tsr_py_equals(tsr_py value, const char *text);

/* The name of a global, or else "". */
const char *tsr_py_global(tsr_py value);

/* The name of the global that a call calls, or else "". */
const char *tsr_py_callee(tsr_py value);

/* How many items a tuple, list or set has, twice as many for a dict, and 0 for anything else. */
size_t tsr_py_length(tsr_py value);

/* One of those items, or None past the end. */
tsr_py tsr_py_item(tsr_py value, size_t index);

/* An argument of a call, or else None. */
tsr_py tsr_py_arg(tsr_py value, size_t index);

/* The value under a string key of a dict, or else None. It searches, so it is for small dicts. */
tsr_py tsr_py_get(tsr_py dict, const char *key);

/* An attribute of an object, from its dict or its slots, or else None. */
tsr_py tsr_py_attribute(tsr_py object, const char *name);

/* The state of an object, or else None. */
tsr_py tsr_py_state(tsr_py object);

/* Whether a global's name is that of class `name` in `package` or a module under it. Classes move between releases. */
bool tsr_py_is_class(const char *global, const char *package, const char *name);

/* Reads a sequence of at most `capacity` integers, none negative, such as a shape. */
bool tsr_py_naturals(tsr_py value, uint64_t *out, uint32_t capacity, uint32_t *count);

#endif

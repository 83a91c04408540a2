#include "formats/pytorch/pickle.h"

#include <stdio.h>

/* A tensor takes about a kilobyte of values, and at least 40 bytes of its file. */
#define FREE_MEMORY (160 * TSR_MIB)
#define MEMORY_PER_BYTE 32
#define MEMORY_LIMIT ((uint64_t)4 << 30)
#define DIGIT_LIMIT 1300 /* A little over what the largest integer that is kept has. */
#define SIZE_MASK (((uint64_t)1 << 56) - 1)
#define UNSET_KIND 0xFF /* Marks a memo slot that was never set. */

// clang-format off
/* Named as in Python's pickletools. */
enum {
    OP_MARK = '(', OP_EMPTY_TUPLE = ')', OP_STOP = '.', OP_POP = '0', OP_POP_MARK = '1', OP_DUP = '2',
    OP_BINBYTES = 'B', OP_SHORT_BINBYTES = 'C', OP_BINFLOAT = 'G', OP_INT = 'I', OP_BININT = 'J', OP_BININT1 = 'K',
    OP_LONG = 'L', OP_BININT2 = 'M', OP_NONE = 'N', OP_BINPERSID = 'Q', OP_REDUCE = 'R', OP_BINSTRING = 'T',
    OP_SHORT_BINSTRING = 'U', OP_BINUNICODE = 'X', OP_EMPTY_LIST = ']', OP_APPEND = 'a', OP_BUILD = 'b',
    OP_GLOBAL = 'c', OP_APPENDS = 'e', OP_BINGET = 'h', OP_LONG_BINGET = 'j', OP_OBJ = 'o', OP_BINPUT = 'q',
    OP_LONG_BINPUT = 'r', OP_SETITEM = 's', OP_TUPLE = 't', OP_SETITEMS = 'u', OP_EMPTY_DICT = '}',
    OP_PROTO = 0x80, OP_NEWOBJ = 0x81, OP_TUPLE1 = 0x85, OP_TUPLE2 = 0x86, OP_TUPLE3 = 0x87, OP_NEWTRUE = 0x88,
    OP_NEWFALSE = 0x89, OP_LONG1 = 0x8A, OP_LONG4 = 0x8B, OP_SHORT_BINUNICODE = 0x8C, OP_BINUNICODE8 = 0x8D,
    OP_BINBYTES8 = 0x8E, OP_EMPTY_SET = 0x8F, OP_ADDITEMS = 0x90, OP_FROZENSET = 0x91, OP_NEWOBJ_EX = 0x92,
    OP_STACK_GLOBAL = 0x93, OP_MEMOIZE = 0x94, OP_FRAME = 0x95, OP_BYTEARRAY8 = 0x96
};

#define TEXT_OPCODES "FPSVdgilp"

/* The size of the number that follows an opcode: its value, a length or a memo index. */
static const uint8_t operand_sizes[256] = {
    [OP_PROTO] = 1, [OP_BININT1] = 1, [OP_LONG1] = 1, [OP_SHORT_BINBYTES] = 1, [OP_SHORT_BINSTRING] = 1,
    [OP_SHORT_BINUNICODE] = 1, [OP_BINGET] = 1, [OP_BINPUT] = 1, [OP_BININT2] = 2, [OP_BININT] = 4, [OP_LONG4] = 4,
    [OP_BINBYTES] = 4, [OP_BINSTRING] = 4, [OP_BINUNICODE] = 4, [OP_LONG_BINGET] = 4, [OP_LONG_BINPUT] = 4,
    [OP_FRAME] = 8, [OP_BINFLOAT] = 8, [OP_BINBYTES8] = 8, [OP_BINUNICODE8] = 8, [OP_BYTEARRAY8] = 8,
};
// clang-format on

typedef struct {
    tsr_py *items;
    size_t count, capacity;
} value_array;

typedef struct {
    tsr_reader *in;
    tsr_pickle *pickle;
    value_array stack, memo;
    value_array marks; /* Heights of the stack. */
    uint64_t memory, limit;
    uint64_t offset; /* Of the opcode. */
    uint8_t opcode;
} machine;

static tsr_status refuse(const machine *m, tsr_status status, const char *complaint) {
    char field[32];
    (void)snprintf(field, sizeof field, "pickle opcode 0x%02x", m->opcode);
    return TSR_FAIL_AT(m->in->err, status, field, m->offset, "%s", complaint);
}

/* ---- Memory -------------------------------------------------------------------------------------------------- */

static tsr_status charge(machine *m, uint64_t size) {
    if (size > m->limit - m->memory)
        return TSR_FAIL_AT(m->in->err, TSR_ERR_LIMIT, "the pickle", m->offset,
                           "passes the limit of %" PRIu64
                           " MiB of values; save it in several files, and long lists as tensors",
                           m->limit / TSR_MIB);
    m->memory += size;
    return TSR_OK;
}

static tsr_status allocate(machine *m, size_t size, void **out) {
    TSR_TRY(charge(m, tsr_align_up(tsr_max(size, 1), 8)));
    *out = tsr_arena_alloc(&m->pickle->arena, tsr_max(size, 1));
    return *out ? TSR_OK : tsr_out_of_memory(m->in->err);
}

/* Grows by a quarter, so that room never used takes little of the limit. */
static tsr_status make_room(machine *m, tsr_py **items, size_t *capacity, size_t needed) {
    if (*items && needed <= *capacity)
        return TSR_OK;
    size_t grown = tsr_max(needed, *capacity + *capacity / 4 + 1);
    TSR_TRY(charge(m, (grown - *capacity) * sizeof **items));
    tsr_py *moved = realloc(*items, grown * sizeof **items);
    if (!moved)
        return tsr_out_of_memory(m->in->err);
    *items = moved;
    *capacity = grown;
    return TSR_OK;
}

static tsr_status append(machine *m, value_array *array, tsr_py value) {
    TSR_TRY(make_room(m, &array->items, &array->capacity, array->count + 1));
    array->items[array->count++] = value;
    return TSR_OK;
}

/* ---- The stack ----------------------------------------------------------------------------------------------- */

static tsr_status push(machine *m, tsr_py value) {
    return append(m, &m->stack, value);
}

static size_t count_above_mark(const machine *m) {
    return m->stack.count - (m->marks.count > 0 ? m->marks.items[m->marks.count - 1].integer : 0);
}

/* The popped values last until the next push. */
static tsr_status pop(machine *m, size_t count, const tsr_py **out) {
    if (count > count_above_mark(m))
        return refuse(m, TSR_ERR_FORMAT, "finds too few values on the stack");
    m->stack.count -= count;
    *out = m->stack.items + m->stack.count;
    return TSR_OK;
}

static tsr_status top(machine *m, tsr_py *out) {
    const tsr_py *value = NULL;
    TSR_TRY(pop(m, 1, &value));
    m->stack.count++;
    *out = *value;
    return TSR_OK;
}

/* Removes the latest mark, and counts the values that were above it. */
static tsr_status unmark(machine *m, size_t *count) {
    if (m->marks.count == 0)
        return refuse(m, TSR_ERR_FORMAT, "finds no mark on the stack");
    *count = count_above_mark(m);
    m->marks.count--;
    return TSR_OK;
}

/* ---- Plain values -------------------------------------------------------------------------------------------- */

static tsr_status push_integer(machine *m, tsr_py_kind kind, int64_t value) {
    return push(m, (tsr_py){.kind = kind, .integer = value});
}

static tsr_status push_bytes(machine *m, tsr_py_kind kind, uint64_t size) {
    tsr_py value = {.kind = kind, .size = size & SIZE_MASK};
    TSR_TRY(tsr_read_bytes(m->in, "a pickled string", size, &value.bytes));
    return push(m, value);
}

/* `bytes` are little-endian two's complement. */
static tsr_status push_wide_integer(machine *m, const uint8_t *bytes, uint64_t size) {
    uint8_t sign = size > 0 && bytes[size - 1] >= 0x80 ? 0xFF : 0;
    while (size > 1 && bytes[size - 1] == sign && ((bytes[size - 2] ^ sign) & 0x80) == 0)
        size--;
    if (size > sizeof(int64_t))
        return push(m, (tsr_py){.kind = TSR_PY_BIG_INT, .size = size & SIZE_MASK, .bytes = bytes});
    int64_t value = sign ? -1 : 0;
    memcpy(&value, bytes, size);
    return push_integer(m, TSR_PY_INT, value);
}

static tsr_status push_long(machine *m, uint64_t size) {
    const uint8_t *bytes = NULL;
    TSR_TRY(tsr_read_bytes(m->in, "a pickled integer", size, &bytes));
    return push_wide_integer(m, bytes, size);
}

static tsr_status read_line(machine *m, tsr_py *out) {
    const uint8_t *start = m->in->base + m->in->pos, *end = memchr(start, '\n', tsr_reader_left(m->in));
    if (!end)
        return refuse(m, TSR_ERR_TRUNCATED, "is truncated: its line has no end");
    *out = (tsr_py){.kind = TSR_PY_STR, .size = (uint64_t)(end - start) & SIZE_MASK, .bytes = start};
    return tsr_reader_skip(m->in, "a line", end - start + 1);
}

/* Protocol 1 writes booleans and wide integers as text, and so does Python 2 the latter. */
static tsr_status push_decimal(machine *m) {
    tsr_py line;
    TSR_TRY(read_line(m, &line));
    if (tsr_py_equals(line, "00") || tsr_py_equals(line, "01"))
        return push_integer(m, TSR_PY_BOOL, line.bytes[1] == '1');
    bool negative = line.size > 0 && line.bytes[0] == '-';
    size_t end = line.size - (line.size > 0 && line.bytes[line.size - 1] == 'L'), size = end / 2 + 1;
    if (end > DIGIT_LIMIT)
        return refuse(m, TSR_ERR_LIMIT, "has an integer over the limit of 512 bytes; save it as a string");
    if (end <= negative)
        return refuse(m, TSR_ERR_FORMAT, "has no decimal integer");
    void *memory = NULL;
    TSR_TRY(allocate(m, size, &memory));
    uint8_t *bytes = memory;
    for (size_t at = negative; at < end; at++) {
        int digit = line.bytes[at] - '0', carry = negative ? -digit : digit;
        if (digit < 0 || digit > 9)
            return refuse(m, TSR_ERR_FORMAT, "has no decimal integer");
        for (size_t i = 0; i < size; i++, carry >>= 8)
            bytes[i] = (uint8_t)(carry += bytes[i] * 10);
    }
    return push_wide_integer(m, bytes, size);
}

static tsr_status push_global(machine *m, tsr_py module, tsr_py name) {
    if (!tsr_py_is_text(module) || !tsr_py_is_text(name))
        return refuse(m, TSR_ERR_FORMAT, "names a global by something other than strings");
    if (tsr_py_equals(module, "__builtin__"))
        module = (tsr_py){.kind = TSR_PY_STR, .size = sizeof "builtins" - 1, .bytes = (const uint8_t *)"builtins"};
    size_t dot = module.size, size = dot + 1 + name.size;
    void *memory = NULL;
    TSR_TRY(allocate(m, size + 1, &memory));
    uint8_t *text = memory;
    memcpy(text, module.bytes, dot);
    text[dot] = '.';
    memcpy(text + dot + 1, name.bytes, name.size);
    text[size] = '\0';
    return push(m, (tsr_py){.kind = TSR_PY_GLOBAL, .size = size & SIZE_MASK, .bytes = text});
}

/* ---- Containers and calls ------------------------------------------------------------------------------------ */

/* Replaces the top `count` values with a tuple or frozenset of them. */
static tsr_status gather(machine *m, tsr_py_kind kind, size_t count) {
    const tsr_py *values = NULL;
    void *items = NULL;
    TSR_TRY(pop(m, count, &values));
    TSR_TRY(allocate(m, count * sizeof *values, &items));
    memcpy(items, values, count * sizeof *values);
    return push(m, (tsr_py){.kind = kind, .size = count & SIZE_MASK, .items = items});
}

static tsr_status push_node(machine *m, tsr_py_kind kind, tsr_py_node node) {
    void *memory = NULL;
    TSR_TRY(allocate(m, sizeof node, &memory));
    node.offset = m->offset;
    node.previous = m->pickle->last_node;
    m->pickle->last_node = memcpy(memory, &node, sizeof node);
    return push(m, (tsr_py){.kind = kind, .node = memory});
}

static tsr_status record_call(machine *m) {
    const tsr_py *values = NULL;
    TSR_TRY(pop(m, 2, &values));
    if (values[1].kind != TSR_PY_TUPLE)
        return refuse(m, TSR_ERR_FORMAT, "has arguments that are not a tuple");
    tsr_py_node call = {.callee = values[0], .args = values[1]};
    /* Protocol 1 has no NEWOBJ, and says _reconstructor(class, base class, the base's value or None). */
    if (strcmp(tsr_py_global(call.callee), "copy_reg._reconstructor") == 0 && call.args.size == 3) {
        const tsr_py *args = call.args.items;
        call.callee = args[0];
        call.args = (tsr_py){.kind = TSR_PY_TUPLE, .size = args[2].kind != TSR_PY_NONE, .items = args + 2};
    }
    return push_node(m, TSR_PY_CALL, call);
}

static tsr_status record_state(machine *m) {
    const tsr_py *state = NULL;
    tsr_py target;
    TSR_TRY(pop(m, 1, &state));
    TSR_TRY(top(m, &target));
    if (target.kind != TSR_PY_CALL)
        return refuse(m, TSR_ERR_FORMAT, "gives a state to something other than an object");
    target.node->state = *state;
    return TSR_OK;
}

/* Moves the top `count` values into what lies below them: a container of `kind`, or an object that acts as one. */
static tsr_status fill(machine *m, tsr_py_kind kind, size_t count) {
    const tsr_py *values = NULL;
    tsr_py target;
    TSR_TRY(pop(m, count, &values));
    TSR_TRY(top(m, &target));
    bool keyed = kind == TSR_PY_DICT;
    if (target.kind != kind && (target.kind != TSR_PY_CALL || (target.node->count > 0 && target.node->keyed != keyed)))
        return refuse(m, TSR_ERR_FORMAT, "adds items to the wrong kind of value");
    if (keyed && count % 2 != 0)
        return refuse(m, TSR_ERR_FORMAT, "has a key with no value");
    tsr_py_node *node = target.node;
    TSR_TRY(make_room(m, &node->items, &node->capacity, node->count + count));
    for (size_t i = 0; i < count; i++)
        node->items[node->count++] = values[i];
    node->keyed = keyed;
    return TSR_OK;
}

static tsr_status remember(machine *m, uint64_t index) {
    tsr_py value;
    TSR_TRY(top(m, &value));
    TSR_TRY(make_room(m, &m->memo.items, &m->memo.capacity, index + 1));
    while (m->memo.count <= index)
        m->memo.items[m->memo.count++] = (tsr_py){.kind = UNSET_KIND};
    m->memo.items[index] = value;
    return TSR_OK;
}

static tsr_status recall(machine *m, uint64_t index) {
    if (index >= m->memo.count || m->memo.items[index].kind == UNSET_KIND)
        return refuse(m, TSR_ERR_FORMAT, "refers to a value that was never stored");
    return push(m, m->memo.items[index]);
}

/* ---- Opcodes ------------------------------------------------------------------------------------------------- */

static tsr_status apply_from_mark(machine *m) {
    size_t count = 0;
    const tsr_py *dropped = NULL;
    TSR_TRY(unmark(m, &count));
    switch (m->opcode) {
    case OP_TUPLE:
        return gather(m, TSR_PY_TUPLE, count);
    case OP_FROZENSET:
        return gather(m, TSR_PY_FROZENSET, count);
    case OP_APPENDS:
        return fill(m, TSR_PY_LIST, count);
    case OP_ADDITEMS:
        return fill(m, TSR_PY_SET, count);
    case OP_SETITEMS:
        return fill(m, TSR_PY_DICT, count);
    case OP_OBJ:
        TSR_TRY(gather(m, TSR_PY_TUPLE, count - 1));
        return record_call(m);
    default:
        return pop(m, count, &dropped);
    }
}

static tsr_status apply(machine *m, uint64_t operand) {
    const tsr_py *popped = NULL;
    tsr_py first, second;
    switch (m->opcode) {
    case OP_PROTO:
        return operand <= 5 ? TSR_OK : refuse(m, TSR_ERR_UNSUPPORTED, "announces a protocol after 5");
    case OP_FRAME:
        return TSR_OK;
    case OP_MARK:
        return append(m, &m->marks, (tsr_py){.kind = TSR_PY_INT, .integer = (int64_t)m->stack.count});
    case OP_POP:
        return count_above_mark(m) == 0 ? apply_from_mark(m) : pop(m, 1, &popped);
    case OP_DUP:
        TSR_TRY(top(m, &first));
        return push(m, first);
    case OP_BINPUT:
    case OP_LONG_BINPUT:
        return remember(m, operand);
    case OP_MEMOIZE:
        return remember(m, m->memo.count);
    case OP_BINGET:
    case OP_LONG_BINGET:
        return recall(m, operand);

    case OP_NONE:
        return push_integer(m, TSR_PY_NONE, 0);
    case OP_NEWTRUE:
    case OP_NEWFALSE:
        return push_integer(m, TSR_PY_BOOL, m->opcode == OP_NEWTRUE);
    case OP_BININT:
    case OP_BININT1:
    case OP_BININT2:
        return push_integer(m, TSR_PY_INT, (int32_t)operand);
    case OP_INT:
    case OP_LONG:
        return push_decimal(m);
    case OP_LONG1:
    case OP_LONG4:
        return push_long(m, operand);
    case OP_BINFLOAT: /* The integer shares its bits with `real`. */
        return push_integer(m, TSR_PY_FLOAT, (int64_t)__builtin_bswap64(operand));
    case OP_BINUNICODE:
    case OP_BINUNICODE8:
    case OP_SHORT_BINUNICODE:
        return push_bytes(m, TSR_PY_STR, operand);
    case OP_BINSTRING:
    case OP_SHORT_BINSTRING:
        return push_bytes(m, TSR_PY_OLD_STR, operand);
    case OP_BINBYTES:
    case OP_BINBYTES8:
    case OP_SHORT_BINBYTES:
        return push_bytes(m, TSR_PY_BYTES, operand);
    case OP_BYTEARRAY8:
        return push_bytes(m, TSR_PY_BYTEARRAY, operand);

    case OP_EMPTY_TUPLE:
        return gather(m, TSR_PY_TUPLE, 0);
    case OP_TUPLE1:
    case OP_TUPLE2:
    case OP_TUPLE3:
        return gather(m, TSR_PY_TUPLE, m->opcode - OP_TUPLE1 + 1);
    case OP_EMPTY_LIST:
        return push_node(m, TSR_PY_LIST, (tsr_py_node){0});
    case OP_EMPTY_SET:
        return push_node(m, TSR_PY_SET, (tsr_py_node){0});
    case OP_EMPTY_DICT:
        return push_node(m, TSR_PY_DICT, (tsr_py_node){.keyed = true});
    case OP_APPEND:
        return fill(m, TSR_PY_LIST, 1);
    case OP_SETITEM:
        return fill(m, TSR_PY_DICT, 2);
    case OP_TUPLE:
    case OP_FROZENSET:
    case OP_APPENDS:
    case OP_ADDITEMS:
    case OP_SETITEMS:
    case OP_OBJ:
    case OP_POP_MARK:
        return apply_from_mark(m);

    case OP_GLOBAL:
        TSR_TRY(read_line(m, &first));
        TSR_TRY(read_line(m, &second));
        return push_global(m, first, second);
    case OP_STACK_GLOBAL:
        TSR_TRY(pop(m, 2, &popped));
        return push_global(m, popped[0], popped[1]);
    case OP_REDUCE:
    case OP_NEWOBJ:
        return record_call(m);
    case OP_NEWOBJ_EX: /* Its positional and its keyword arguments count as two. */
        TSR_TRY(gather(m, TSR_PY_TUPLE, 2));
        return record_call(m);
    case OP_BUILD:
        return record_state(m);
    case OP_BINPERSID:
        TSR_TRY(pop(m, 1, &popped));
        return push_node(m, TSR_PY_PERSISTENT, (tsr_py_node){.args = *popped, .persistent = true});
    default:
        if (m->opcode && strchr(TEXT_OPCODES, m->opcode))
            return refuse(m, TSR_ERR_FORMAT, "is of protocol 0, whose tensors PyTorch cannot load either");
        return refuse(m, TSR_ERR_FORMAT, "is not one that a checkpoint uses");
    }
}

static tsr_status read_opcodes(machine *m) {
    TSR_TRY(make_room(m, &m->stack.items, &m->stack.capacity, 64));
    for (;;) {
        uint64_t operand = 0;
        m->offset = tsr_reader_offset(m->in);
        TSR_TRY(tsr_read_u8(m->in, "a pickle opcode", &m->opcode));
        if (m->opcode == OP_STOP)
            return top(m, &m->pickle->root);
        if (operand_sizes[m->opcode] > 0)
            TSR_TRY(tsr_read_uint(m->in, "a pickle operand", operand_sizes[m->opcode], &operand));
        TSR_TRY(apply(m, operand));
    }
}

tsr_status tsr_pickle_read(tsr_reader *reader, uint64_t file_size, tsr_pickle *out) {
    *out = (tsr_pickle){0};
    machine m = {
        .in = reader, .pickle = out, .limit = tsr_min(FREE_MEMORY + MEMORY_PER_BYTE * file_size, MEMORY_LIMIT)};
    tsr_status status = read_opcodes(&m);
    free(m.stack.items);
    free(m.memo.items);
    free(m.marks.items);
    return status;
}

void tsr_pickle_free(tsr_pickle *pickle) {
    for (tsr_py_node *node = pickle->last_node; node; node = node->previous)
        free(node->items);
    tsr_arena_free(&pickle->arena);
    *pickle = (tsr_pickle){0};
}

/* ---- Questions about values ---- */

bool tsr_py_equals(tsr_py value, const char *text) {
    return tsr_py_is_text(value) && value.size == strlen(text) && memcmp(value.bytes, text, value.size) == 0;
}

const char *tsr_py_global(tsr_py value) {
    /* The legacy form wraps the class of each torch.nn.Module in an id, along with its source text. */
    if (value.kind == TSR_PY_PERSISTENT && tsr_py_equals(tsr_py_item(value.node->args, 0), "module"))
        value = tsr_py_item(value.node->args, 1);
    return value.kind == TSR_PY_GLOBAL ? (const char *)value.bytes : "";
}

const char *tsr_py_callee(tsr_py value) {
    return value.kind == TSR_PY_CALL ? tsr_py_global(value.node->callee) : "";
}

size_t tsr_py_length(tsr_py value) {
    if (value.kind == TSR_PY_TUPLE || value.kind == TSR_PY_FROZENSET)
        return value.size;
    return value.kind >= TSR_PY_LIST ? value.node->count : 0;
}

tsr_py tsr_py_item(tsr_py value, size_t index) {
    if (index >= tsr_py_length(value))
        return (tsr_py){.kind = TSR_PY_NONE};
    return value.kind >= TSR_PY_LIST ? value.node->items[index] : value.items[index];
}

tsr_py tsr_py_arg(tsr_py value, size_t index) {
    return value.kind == TSR_PY_CALL ? tsr_py_item(value.node->args, index) : (tsr_py){.kind = TSR_PY_NONE};
}

tsr_py tsr_py_get(tsr_py dict, const char *key) {
    for (size_t i = 0; dict.kind == TSR_PY_DICT && i < dict.node->count; i += 2)
        if (tsr_py_equals(dict.node->items[i], key))
            return dict.node->items[i + 1];
    return (tsr_py){.kind = TSR_PY_NONE};
}

tsr_py tsr_py_state(tsr_py object) {
    return object.kind == TSR_PY_CALL ? object.node->state : (tsr_py){.kind = TSR_PY_NONE};
}

tsr_py tsr_py_attribute(tsr_py object, const char *name) {
    tsr_py state = tsr_py_state(object);
    if (state.kind != TSR_PY_TUPLE)
        return tsr_py_get(state, name);
    tsr_py slot = tsr_py_get(tsr_py_item(state, 1), name);
    return slot.kind != TSR_PY_NONE ? slot : tsr_py_get(tsr_py_item(state, 0), name);
}

bool tsr_py_is_class(const char *global, const char *package, const char *name) {
    size_t size = strlen(package);
    return strncmp(global, package, size) == 0 && global[size] == '.' && strcmp(strrchr(global, '.') + 1, name) == 0;
}

bool tsr_py_naturals(tsr_py value, uint64_t *out, uint32_t capacity, uint32_t *count) {
    if (strcmp(tsr_py_callee(value), "torch.Size") == 0)
        value = tsr_py_arg(value, 0);
    if ((value.kind != TSR_PY_TUPLE && value.kind != TSR_PY_LIST) || tsr_py_length(value) > capacity)
        return false;
    for (*count = 0; *count < tsr_py_length(value); ++*count) {
        tsr_py item = tsr_py_item(value, *count);
        if (item.kind != TSR_PY_INT || item.integer < 0)
            return false;
        out[*count] = item.integer;
    }
    return true;
}

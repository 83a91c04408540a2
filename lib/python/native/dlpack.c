/* Views as DLPack capsules. Consumers ignore the read-only flag, so only writable views are handed out. */
#include "binding.h"

/* The layouts of DLPack 1.1, whose header Debian and Ubuntu do not ship. */
typedef struct {
    void *data;
    int32_t device_type, device_id;
    int32_t rank;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape;
    int64_t *strides; /* In values. */
    uint64_t byte_offset;
} dl_tensor;

typedef struct dl_legacy {
    dl_tensor tensor;
    void *context;
    void (*deleter)(struct dl_legacy *self);
} dl_legacy;

typedef struct dl_versioned {
    uint32_t major, minor;
    void *context;
    void (*deleter)(struct dl_versioned *self);
    uint64_t flags;
    dl_tensor tensor;
} dl_versioned;

_Static_assert(sizeof(dl_legacy) == 64 && sizeof(dl_versioned) == 80, "DLPack's layouts");

enum { DL_CPU = 1, DL_FLAG_COPIED = 2 };
static const char legacy_name[] = "dltensor", versioned_name[] = "dltensor_versioned";

typedef struct {
    union {
        dl_legacy legacy;
        dl_versioned versioned;
    };
    tsr_view *view;
    int64_t axes[]; /* The shape, then the strides. */
} loan;

/* Uses nothing of Python's, so that a consumer may call it from any thread, even after the interpreter has gone. */
static void end_loan(loan *self) {
    tsr_view_release(self->view);
    free(self);
}

static void delete_legacy(dl_legacy *self) {
    end_loan(self->context);
}

static void delete_versioned(dl_versioned *self) {
    end_loan(self->context);
}

/* A consumer renames the capsule when it takes over the loan. */
static void destroy_capsule(PyObject *capsule) {
    const char *name = PyCapsule_GetName(capsule);
    if (name == legacy_name || name == versioned_name)
        end_loan(PyCapsule_GetPointer(capsule, name));
}

PyObject *tsr_binding_view_capsule(PyObject *self, PyObject *args) {
    const tsr_binding_view *view = (tsr_binding_view *)self;
    unsigned char code = 0, bits = 0;
    int versioned = 0, copied = 0;
    if (!PyArg_ParseTuple(args, "bb|pp", &code, &bits, &versioned, &copied))
        return NULL;
    const tsr_tensor *tensor = tsr_view_tensor(view->view);
    const tsr_dtype_info *info = tsr_dtype_describe(tensor->dtype);
    bool as_bytes = info->unit_values != 1 || info->unit_bytes * 8 != bits;
    if (!view->writable || (as_bytes && bits != 8))
        return PyErr_Format(PyExc_BufferError, "this view cannot be lent as %d-bit values", bits);
    tsr_binding_layout layout;
    if (!tsr_binding_lay_out(tensor, as_bytes, &layout))
        return NULL;
    for (int i = 0; i < layout.rank; i++)
        if (layout.strides[i] < 0 && layout.shape[i] > 1) /* Some versions of torch abort on these. */
            return PyErr_Format(PyExc_BufferError, "a slice with a negative step needs a copy");

    loan *lent = malloc(sizeof *lent + 2 * (size_t)layout.rank * sizeof lent->axes[0]);
    if (!lent)
        return PyErr_NoMemory();
    dl_tensor described = {.data = tensor->size ? (void *)tensor->data : NULL,
                           .device_type = DL_CPU,
                           .rank = layout.rank,
                           .code = code,
                           .bits = bits,
                           .lanes = 1,
                           .shape = lent->axes,
                           .strides = lent->axes + layout.rank};
    for (int i = 0; i < layout.rank; i++) {
        described.shape[i] = layout.shape[i];
        described.strides[i] = llabs(layout.strides[i]) / (bits / 8);
    }
    if (versioned)
        lent->versioned = (dl_versioned){1, 1, lent, delete_versioned, copied ? DL_FLAG_COPIED : 0, described};
    else
        lent->legacy = (dl_legacy){described, lent, delete_legacy};
    lent->view = tsr_view_retain(view->view);

    PyObject *capsule = PyCapsule_New(lent, versioned ? versioned_name : legacy_name, destroy_capsule);
    if (!capsule)
        end_loan(lent);
    return capsule;
}

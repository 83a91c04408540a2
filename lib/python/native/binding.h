/* tsrdb._core: the C API as Python objects, on the stable ABI. It is private; _core.pyi lists what it offers.
 *
 * Only a transaction can be closed. Every other handle lasts as long as its object, so a call that has let go of the
 * GIL cannot lose its handle to another thread. Functions that return bool or a pointer raise when they fail.
 *
 * Each file calls only those that are listed before it here. */
#ifndef TSR_PYTHON_NATIVE_BINDING_H
#define TSR_PYTHON_NATIVE_BINDING_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "base/base.h"
#include "tsrdb_device.h"
#include "tsrdb_formats.h"
#include "tsrdb_quant.h"
#include "tsrdb_remote.h"

/* Since 3.12 these objects are immortal, and its headers return them without a new reference even when asked for the
 * ABI of 3.11, where they are not. Py_RETURN_RICHCOMPARE is made of these. */
#undef Py_RETURN_NONE
#undef Py_RETURN_TRUE
#undef Py_RETURN_FALSE
#undef Py_RETURN_NOTIMPLEMENTED
#define Py_RETURN_NONE return Py_NewRef(Py_None)
#define Py_RETURN_TRUE return Py_NewRef(Py_True)
#define Py_RETURN_FALSE return Py_NewRef(Py_False)
#define Py_RETURN_NOTIMPLEMENTED return Py_NewRef(Py_NotImplemented)

/* Runs a call into the library without the GIL. */
#define TSR_BINDING_UNLOCKED(statement)              \
    do {                                             \
        PyThreadState *saved_ = PyEval_SaveThread(); \
        statement;                                   \
        PyEval_RestoreThread(saved_);                \
    } while (0)

/* A _core.View. */
typedef struct {
    PyObject ob_base;
    tsr_view *view;
    PyObject *owner; /* Or NULL. Keeps the memory behind a wrapped tensor alive. */
    bool writable;
} tsr_binding_view;

/* ---- objects.c ---- */

/* Filled by module.c on import. */
typedef struct {
    PyTypeObject *view, *snapshot, *source, *store, *remote, *txn, *device, *staging;
    PyObject *make_error;   /* _errors.from_status */
    PyObject *numpy_dtypes; /* _dtypes.TO_NUMPY */
    PyObject *numpy_names;  /* _dtypes.FROM_NUMPY */
} tsr_binding_globals;

extern tsr_binding_globals tsr_binding_shared;

/* Raises for a failed status. Also false if a callback has raised, whose exception is kept. */
bool tsr_binding_ok(tsr_status status, const tsr_error *err);

/* A zeroed object of one of our types, and the last step of its deallocation. */
void *tsr_binding_new(PyTypeObject *type);
void tsr_binding_free(PyObject *self);

/* ---- values.c ---- */

/* Text from the library, with any bytes that are not UTF-8 escaped as in file names. */
PyObject *tsr_binding_text(const char *text);

/* The UTF-8 of a str without NUL, borrowed from it. */
const char *tsr_binding_name(PyObject *text);

/* Appends an item, or fails if it is NULL, and drops the reference to it. */
bool tsr_binding_append(PyObject *list, PyObject *item);

PyObject *tsr_binding_dimensions(const uint64_t *values, uint32_t count);

/* Reads a tuple of at most TSR_MAX_RANK integers. */
bool tsr_binding_read_dimensions(PyObject *tuple, int64_t *values, uint32_t *count);

/* A converter for PyArg_ParseTuple's "O&", from a dtype's name to a tsr_dtype. */
int tsr_binding_read_dtype(PyObject *name, void *dtype);

/* The same, from an int to a pointer. */
int tsr_binding_read_address(PyObject *number, void *pointer);

typedef struct {
    tsr_range ranges[TSR_MAX_RANK];
    size_t count;
} tsr_binding_selection;

/* The same, from a tuple of (start, stop, step) to a tsr_binding_selection. */
int tsr_binding_read_selection(PyObject *tuple, void *selection);

/* (key, type, is_array, count, bytes), and a list of those. */
PyObject *tsr_binding_meta_entry(const char *key, const tsr_value *value);
PyObject *tsr_binding_meta(const tsr_meta *meta);

/* ---- watch.c ---- */

/* Links the library's callbacks to Python, for calls made without the GIL. It lets signal handlers run, so that Ctrl-C
 * cancels. The references are borrowed. */
typedef struct {
    PyObject *progress; /* A callable that takes (done, total), or None. */
    PyObject *notes;    /* A list for findings, remarks and reports, if the call makes any. */
    int64_t next_report_ms;
} tsr_binding_watch;

tsr_progress tsr_binding_progress(tsr_binding_watch *watch);
tsr_observer tsr_binding_observer(tsr_binding_watch *watch); /* Notes (kind, collection, message). */
tsr_remarks tsr_binding_remarks(tsr_binding_watch *watch);   /* Notes the message. */

/* Notes a value given as to Py_BuildValue. Called without the GIL. */
void tsr_binding_note(tsr_binding_watch *watch, const char *format, ...);

/* ---- array.c ---- */

/* A tensor's memory as an array library would describe it. */
typedef struct {
    int rank;
    int64_t shape[TSR_MAX_RANK];
    int64_t strides[TSR_MAX_RANK]; /* In bytes. */
} tsr_binding_layout;

/* With `as_bytes` the last axis counts bytes; if rows do not end on a byte, there is only that axis. */
bool tsr_binding_lay_out(const tsr_tensor *tensor, bool as_bytes, tsr_binding_layout *out);

bool tsr_binding_import_numpy(void);

/* A NumPy array over a view's values, which keeps the view alive. */
PyObject *tsr_binding_array_over(PyObject *self);

/* A view of a NumPy array, which must outlive it. Succeeds with NULL for an object that needs converting first. */
bool tsr_binding_array_view(PyObject *array, tsr_view **out);

/* The address and dtype of a C-contiguous array of `count` values. */
bool tsr_binding_array_values(PyObject *array, const void **data, tsr_dtype *dtype, uint64_t *count);

typedef struct {
    const int64_t *values, *shape; /* Borrowed from the array. */
    size_t count;
    uint32_t rank;
} tsr_binding_indices;

/* A converter for PyArg_ParseTuple's "O&", from an aligned, C-contiguous array of int64 to tsr_binding_indices. */
int tsr_binding_read_indices(PyObject *object, void *indices);

PyObject *tsr_binding_address(PyObject *module, PyObject *array);

/* ---- dlpack.c ---- */

PyObject *tsr_binding_view_capsule(PyObject *self, PyObject *args);

/* ---- view.c ---- */

extern PyType_Spec tsr_binding_view_spec;

/* Takes over the reference to `view`, even when it fails. */
PyObject *tsr_binding_view_new(tsr_view *view, bool writable);

/* A read-only array that keeps only the view's own files alive. Takes over the reference to `view`. */
PyObject *tsr_binding_array_new(tsr_view *view);

PyObject *tsr_binding_wrap(PyObject *module, PyObject *args);

/* ---- staging.c and device.c ---- */

typedef struct {
    PyObject ob_base;
    tsr_staging *staging;
    Py_ssize_t size;
} tsr_binding_staging;

typedef struct {
    PyObject ob_base;
    tsr_device *device;
} tsr_binding_device;

extern PyType_Spec tsr_binding_staging_spec, tsr_binding_device_spec;

/* ---- snapshot.c, source.c, transfer.c, store.c and txn.c ---- */

typedef struct {
    PyObject ob_base;
    tsr_snapshot *snap;
} tsr_binding_snapshot;

typedef struct {
    PyObject ob_base;
    tsr_source *source;
} tsr_binding_source;

/* A _core.Store or a _core.Remote. They list and keep up their collections alike, but a remote serves one thread. */
typedef struct {
    PyObject ob_base;
    tsr_store *store; /* One of the two is NULL. */
    tsr_remote *remote;
    tsr_binding_watch waiting;
} tsr_binding_place;

PyObject *tsr_binding_push(PyObject *self, PyObject *args);
PyObject *tsr_binding_pull(PyObject *self, PyObject *args);
PyObject *tsr_binding_follow(PyObject *self, PyObject *args);

extern PyType_Spec tsr_binding_remote_spec, tsr_binding_snapshot_spec, tsr_binding_source_spec, tsr_binding_store_spec,
    tsr_binding_txn_spec;

/* Takes the outcome of a call that opens a snapshot, and the snapshot with it. */
PyObject *tsr_binding_snapshot_new(tsr_status status, tsr_snapshot *snap, const tsr_error *err);

PyObject *tsr_binding_snapshot_from_token(PyObject *module, PyObject *bytes);

/* (name, generation, modified, tensors, logical_bytes) */
PyObject *tsr_binding_collection_info(const tsr_collection_info *info);

PyObject *tsr_binding_txn_begin(tsr_store *store, PyObject *progress);

#endif

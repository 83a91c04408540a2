/* _core.Staging: host memory for copies of a GPU's tensors, as a writable buffer. */
#include "binding.h"

static PyObject *staging_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    Py_ssize_t size = 0;
    tsr_binding_staging *self = PyArg_ParseTuple(args, "n", &size) ? tsr_binding_new(type) : NULL;
    if (!self)
        return NULL;
    self->size = size;
    tsr_error err;
    if (tsr_binding_ok(tsr_staging_open((size_t)size, &self->staging, &err), &err))
        return (PyObject *)self;
    Py_DECREF((PyObject *)self);
    return NULL;
}

static void staging_dealloc(PyObject *self) {
    TSR_BINDING_UNLOCKED(tsr_staging_close(((tsr_binding_staging *)self)->staging));
    tsr_binding_free(self);
}

static Py_ssize_t staging_length(PyObject *self) {
    return ((tsr_binding_staging *)self)->size;
}

static int staging_buffer(PyObject *object, Py_buffer *buffer, int flags) {
    const tsr_binding_staging *self = (tsr_binding_staging *)object;
    return PyBuffer_FillInfo(buffer, object, tsr_staging_data(self->staging), self->size, false, flags);
}

static PyType_Slot slots[] = {
    {Py_tp_new, staging_new},
    {Py_tp_dealloc, staging_dealloc},
    {Py_sq_length, staging_length},
    {Py_bf_getbuffer, staging_buffer},
    {0, NULL},
};

PyType_Spec tsr_binding_staging_spec = {"tsrdb._core.Staging", sizeof(tsr_binding_staging), 0, Py_TPFLAGS_DEFAULT,
                                        slots};

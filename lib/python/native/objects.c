/* What all the types share: allocating their objects, and turning statuses into exceptions. */
#include "binding.h"

tsr_binding_globals tsr_binding_shared;

bool tsr_binding_ok(tsr_status status, const tsr_error *err) {
    if (PyErr_Occurred())
        return false;
    if (status == TSR_OK)
        return true;
    PyObject *error = PyObject_CallFunction(tsr_binding_shared.make_error, "iiy", (int)status, err->system_error,
                                            (const char *)err->message);
    if (error) {
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
        Py_DECREF(error);
    }
    return false;
}

void *tsr_binding_new(PyTypeObject *type) {
    return PyType_GenericAlloc(type, 0);
}

void tsr_binding_free(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    PyObject_Free(self);
    Py_DECREF((PyObject *)type);
}

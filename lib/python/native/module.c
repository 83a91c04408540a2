/* Sets up the module: its functions, its types, and what it needs from the Python package. */
#include "binding.h"

#include "os/directory.h"

static PyObject *check_local_path(PyObject *Py_UNUSED(module), PyObject *argument) {
    const char *path = PyBytes_AsString(argument);
    tsr_error err;
    return path && tsr_binding_ok(tsr_check_local_path(path, &err), &err) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *starts_as_pack(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *start = NULL;
    Py_ssize_t size = 0;
    return PyArg_ParseTuple(args, "y#", &start, &size) ? PyBool_FromLong(tsr_starts_as_pack(start, (size_t)size))
                                                       : NULL;
}

static PyObject *is_url(PyObject *Py_UNUSED(module), PyObject *argument) {
    const char *path = PyBytes_AsString(argument);
    return path ? PyBool_FromLong(tsr_is_url(path)) : NULL;
}

static PyObject *set_threads(PyObject *Py_UNUSED(module), PyObject *argument) {
    size_t count = PyLong_AsSize_t(argument);
    if (PyErr_Occurred())
        return NULL;
    tsr_set_threads((unsigned)tsr_min(count, UINT_MAX));
    Py_RETURN_NONE;
}

static bool add_type(PyObject *module, PyType_Spec *spec, PyTypeObject **type) {
    *type = (PyTypeObject *)PyType_FromSpec(spec);
    return *type && PyModule_AddType(module, *type) == 0;
}

static bool import_from(const char *module_name, const char *name, PyObject **out) {
    PyObject *module = PyImport_ImportModule(module_name);
    *out = module ? PyObject_GetAttrString(module, name) : NULL;
    Py_XDECREF(module);
    return *out != NULL;
}

static PyMethodDef functions[] = {
    {"address", tsr_binding_address, METH_O, NULL},
    {"check_local_path", check_local_path, METH_O, NULL},
    {"is_url", is_url, METH_O, NULL},
    {"set_threads", set_threads, METH_O, NULL},
    {"snapshot_from_token", tsr_binding_snapshot_from_token, METH_O, NULL},
    {"starts_as_pack", starts_as_pack, METH_VARARGS, NULL},
    {"wrap", tsr_binding_wrap, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "tsrdb._core", .m_size = -1, .m_methods = functions};

PyMODINIT_FUNC PyInit__core(void);

PyMODINIT_FUNC PyInit__core(void) {
    PyObject *module = PyModule_Create(&definition);
    bool ok = module && tsr_binding_import_numpy() &&
              import_from("tsrdb._errors", "from_status", &tsr_binding_shared.make_error) &&
              import_from("tsrdb._dtypes", "TO_NUMPY", &tsr_binding_shared.numpy_dtypes) &&
              import_from("tsrdb._dtypes", "FROM_NUMPY", &tsr_binding_shared.numpy_names) &&
              add_type(module, &tsr_binding_view_spec, &tsr_binding_shared.view) &&
              add_type(module, &tsr_binding_snapshot_spec, &tsr_binding_shared.snapshot) &&
              add_type(module, &tsr_binding_source_spec, &tsr_binding_shared.source) &&
              add_type(module, &tsr_binding_store_spec, &tsr_binding_shared.store) &&
              add_type(module, &tsr_binding_remote_spec, &tsr_binding_shared.remote) &&
              add_type(module, &tsr_binding_txn_spec, &tsr_binding_shared.txn) &&
              add_type(module, &tsr_binding_device_spec, &tsr_binding_shared.device) &&
              add_type(module, &tsr_binding_staging_spec, &tsr_binding_shared.staging) &&
              PyModule_AddStringConstant(module, "VERSION", tsr_version()) == 0;
    if (!ok)
        Py_CLEAR(module);
    return module;
}

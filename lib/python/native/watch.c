/* Callbacks from the library into Python. They run on the calling thread, where tsr_binding_ok finds any exception. */
#include "binding.h"

#include <stdarg.h>

/* Taking the GIL from a busy thread can cost milliseconds, so reports are spaced out. */
enum { REPORT_INTERVAL_MS = 50 };

static bool report(void *context, uint64_t done, uint64_t total) {
    tsr_binding_watch *watch = context;
    int64_t now = tsr_now_ms();
    bool last = total != 0 && done == total;
    if (now < watch->next_report_ms && !(last && watch->progress != Py_None))
        return true;

    PyGILState_STATE gil = PyGILState_Ensure();
    if (!PyErr_Occurred() && PyErr_CheckSignals() == 0 && watch->progress != Py_None)
        Py_XDECREF(PyObject_CallFunction(watch->progress, "KK", (unsigned long long)done, (unsigned long long)total));
    bool go_on = !PyErr_Occurred();
    PyGILState_Release(gil);
    watch->next_report_ms = go_on ? now + REPORT_INTERVAL_MS : 0;
    return go_on;
}

tsr_progress tsr_binding_progress(tsr_binding_watch *watch) {
    return (tsr_progress){report, watch};
}

void tsr_binding_note(tsr_binding_watch *watch, const char *format, ...) {
    PyGILState_STATE gil = PyGILState_Ensure();
    if (watch->notes && !PyErr_Occurred()) {
        va_list values;
        va_start(values, format);
        (void)tsr_binding_append(watch->notes, Py_VaBuildValue(format, values));
        va_end(values);
    }
    PyGILState_Release(gil);
}

static PyObject *build_text(void *text) {
    return tsr_binding_text(text);
}

static void note_finding(void *context, const tsr_finding *finding) {
    tsr_binding_note(context, "izO&", (int)finding->kind, finding->collection, build_text, finding->message);
}

tsr_observer tsr_binding_observer(tsr_binding_watch *watch) {
    return TSR_SIZED(tsr_observer, .progress = tsr_binding_progress(watch), .finding = note_finding, .context = watch);
}

static void note_remark(void *context, const char *message) {
    tsr_binding_note(context, "O&", build_text, message);
}

tsr_remarks tsr_binding_remarks(tsr_binding_watch *watch) {
    return (tsr_remarks){note_remark, watch};
}

#include "base/findings.h"

#include <stdarg.h>
#include <stdio.h>

void tsr_notify(const tsr_observer *observer, tsr_finding finding, const char *format, ...) {
    if (!observer->finding)
        return;
    char message[2 * sizeof(tsr_error)];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    finding.message = message;
    observer->finding(observer->context, &finding);
}

static void put_text(tsr_encoder *log, const char *text) {
    tsr_put_bytes(log, tsr_bytes_of(text, text ? strlen(text) + 1 : 0));
}

static const char *take_text(tsr_decoder *log) {
    tsr_bytes text = tsr_take_bytes(log);
    return text.size ? (const char *)text.data : NULL;
}

static void log_finding(void *log, const tsr_finding *finding) {
    tsr_put_number(log, finding->kind);
    put_text(log, finding->collection);
    put_text(log, finding->tensor);
    put_text(log, finding->file);
    put_text(log, finding->message);
}

const tsr_observer *tsr_defer_findings(tsr_deferred_findings *deferred) {
    deferred->observer = TSR_SIZED(tsr_observer, .finding = log_finding, .context = &deferred->log);
    return &deferred->observer;
}

tsr_status tsr_deliver_findings(tsr_deferred_findings *deferred, const tsr_observer *observer, tsr_error *err) {
    for (tsr_decoder log = tsr_decode(tsr_encoded(&deferred->log)); log.left > 0 && observer->finding;) {
        tsr_finding finding = {.kind = (tsr_finding_kind)tsr_take_number(&log)};
        finding.collection = take_text(&log);
        finding.tensor = take_text(&log);
        finding.file = take_text(&log);
        finding.message = take_text(&log);
        if (!log.failed)
            observer->finding(observer->context, &finding);
    }
    free(deferred->log.data);
    return tsr_encoder_status(&deferred->log, err);
}

#include "formats/onnx/splice.h"

static int compare_edits(const void *a, const void *b) {
    return tsr_compare_numbers(((const tsr_pb_edit *)a)->offset, ((const tsr_pb_edit *)b)->offset);
}

void tsr_pb_sort_edits(tsr_pb_edit *edits, size_t count) {
    tsr_sort(edits, count, sizeof *edits, compare_edits);
}

tsr_status tsr_pb_emit_spliced(tsr_pb_writer *writer, const void *subject) {
    static const tsr_pb_schema any = {.name = "message"};
    tsr_pb_splice rest = *(const tsr_pb_splice *)subject;
    for (tsr_pb_field field; tsr_reader_left(&rest.message);) {
        const size_t start = rest.message.pos;
        TSR_TRY(tsr_pb_next(&rest.message, &any, &field));
        tsr_pb_splice inner = {.message = field.body, .edits = rest.edits};
        for (; rest.count > 0 && rest.edits->offset < tsr_reader_offset(&rest.message); rest.count--, rest.edits++)
            inner.count++;
        if (inner.count > 0 && inner.edits->offset == field.body.origin)
            TSR_TRY(tsr_pb_put_message(writer, (unsigned)field.number, inner.edits->emit, inner.edits));
        else if (inner.count > 0)
            TSR_TRY(tsr_pb_put_message(writer, (unsigned)field.number, tsr_pb_emit_spliced, &inner));
        else if (!rest.omits || !rest.omits(rest.context, &field))
            TSR_TRY(tsr_pb_put_raw(writer, rest.message.base + start, rest.message.pos - start));
    }
    return TSR_OK;
}

tsr_reader tsr_pb_edited_message(const tsr_file *whole, const tsr_pb_edit *edit, tsr_error *err) {
    return (tsr_reader){.base = whole->data + edit->offset, .size = edit->size, .origin = edit->offset, .err = err};
}

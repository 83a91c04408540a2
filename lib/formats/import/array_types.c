#include "formats/import/array_types.h"

#include "formats/import/builder.h"

const tsr_dtype_info *tsr_array_type(tsr_text name) {
    static const struct {
        const char *name;
        tsr_dtype dtype;
    } types[] = {
        {"bool", TSR_DTYPE_BOOL},
        {"int2", TSR_DTYPE_I2},
        {"int4", TSR_DTYPE_I4},
        {"int8", TSR_DTYPE_I8},
        {"int16", TSR_DTYPE_I16},
        {"int32", TSR_DTYPE_I32},
        {"int64", TSR_DTYPE_I64},
        {"uint2", TSR_DTYPE_U2},
        {"uint4", TSR_DTYPE_U4},
        {"uint8", TSR_DTYPE_U8},
        {"uint16", TSR_DTYPE_U16},
        {"uint32", TSR_DTYPE_U32},
        {"uint64", TSR_DTYPE_U64},
        {"float4_e2m1fn", TSR_DTYPE_F4_E2M1},
        {"float6_e2m3fn", TSR_DTYPE_F6_E2M3},
        {"float6_e3m2fn", TSR_DTYPE_F6_E3M2},
        {"float8_e4m3fn", TSR_DTYPE_F8_E4M3FN},
        {"float8_e4m3fnuz", TSR_DTYPE_F8_E4M3FNUZ},
        {"float8_e5m2", TSR_DTYPE_F8_E5M2},
        {"float8_e5m2fnuz", TSR_DTYPE_F8_E5M2FNUZ},
        {"float8_e8m0fnu", TSR_DTYPE_F8_E8M0},
        {"bfloat16", TSR_DTYPE_BF16},
        {"float16", TSR_DTYPE_F16},
        {"float32", TSR_DTYPE_F32},
        {"float64", TSR_DTYPE_F64},
        {"complex32", TSR_DTYPE_C32},
        {"complex64", TSR_DTYPE_C64},
        {"complex128", TSR_DTYPE_C128},
    };
    for (size_t i = 0; i < TSR_COUNT_OF(types); i++)
        if (tsr_text_is(name, types[i].name))
            return tsr_dtype_describe(types[i].dtype);
    return NULL;
}

typedef struct {
    tsr_sink next;
    unsigned width, pending_bits;
    uint32_t pending;
} packer;

static tsr_status pack_piece(void *context, const void *data, size_t size, tsr_error *err) {
    packer *p = context;
    uint8_t packed[4 * TSR_KIB];
    size_t used = 0;
    for (size_t i = 0; i < size; i++) {
        p->pending |= (((const uint8_t *)data)[i] & ((1U << p->width) - 1)) << p->pending_bits;
        p->pending_bits += p->width;
        if (p->pending_bits >= 8) {
            packed[used++] = (uint8_t)p->pending;
            p->pending >>= 8;
            p->pending_bits -= 8;
        }
        if (used == sizeof packed || (used > 0 && i + 1 == size)) {
            TSR_TRY(p->next.write(p->next.context, packed, used, err));
            used = 0;
        }
    }
    return TSR_OK;
}

static unsigned width_of(tsr_dtype dtype) {
    const tsr_dtype_info *info = tsr_dtype_describe(dtype);
    return 8 * info->unit_bytes / info->unit_values;
}

static tsr_status produce_packed(void *context, tsr_sink sink, tsr_error *err) {
    const tsr_entry *loose = context;
    packer p = {.next = sink, .width = width_of(loose->dtype)};
    TSR_TRY(loose->produce ? loose->produce(loose->context, (tsr_sink){pack_piece, &p}, err)
                           : pack_piece(&p, loose->data, loose->size, err));
    const uint8_t last = (uint8_t)p.pending;
    return p.pending_bits > 0 ? sink.write(sink.context, &last, 1, err) : TSR_OK;
}

tsr_status tsr_entry_pack(tsr_source *source, tsr_entry *entry, tsr_error *err) {
    if (tsr_dtype_describe(entry->dtype)->unit_values == 1)
        return TSR_OK;
    tsr_entry *loose = tsr_source_alloc(source, sizeof *loose);
    if (!loose)
        return tsr_out_of_memory(err);
    *loose = *entry;
    entry->data = NULL;
    entry->produce = produce_packed;
    entry->context = loose;
    return tsr_payload_size(entry->dtype, entry->rank, entry->shape, &entry->size, err);
}

/* Putting a tensor or a side file from the caller's memory, whole or in pieces. */
#include "store/format/side_file.h"
#include "store/write/edit.h"
#include "tensor/gather.h"
#include "tensor/tensor.h"

static tsr_purpose purpose_of(const tsr_put *put, tsr_role role) {
    return (tsr_purpose){put->draft->name.text, put->name.text, role};
}

static tsr_status put_parameters(tsr_txn *txn, tsr_role role, const void *values, uint64_t count, tsr_dtype dtype,
                                 tsr_error *err) {
    tsr_put *put = tsr_txn_current_put(txn);
    tsr_extent extent;
    tsr_bytes bytes = tsr_bytes_of(values, count > 1 ? count * tsr_dtype_describe(dtype)->unit_bytes : 0);
    TSR_TRY(tsr_dedup_bytes(tsr_txn_dedup(txn), purpose_of(put, role), bytes, &extent, err));
    tsr_header_set_part(&put->header, role, &extent);
    return TSR_OK;
}

/* Stores all of a checked tensor that is not its payload. */
static tsr_status put_fields(tsr_txn *txn, const tsr_tensor *tensor, tsr_error *err) {
    const tsr_quant *quant = tensor->quant;
    if (quant) {
        uint64_t zero_points = quant->scheme == TSR_SCHEME_AFFINE ? quant->count : 0;
        TSR_TRY(put_parameters(txn, TSR_ROLE_SCALES, quant->scales, quant->count, quant->scale_dtype, err));
        TSR_TRY(put_parameters(txn, TSR_ROLE_ZERO_POINTS, quant->zero_points, zero_points, quant->zero_dtype, err));
    }
    tsr_put *put = tsr_txn_current_put(txn);
    tsr_encoder fields = tsr_encoder_into(put->fields, sizeof put->fields);
    if (put->is_side_file)
        tsr_header_put_side_file_mark(&fields);
    else
        tsr_header_put_fields(&fields, tensor);
    put->header.fields = tsr_encoded(&fields);
    return TSR_OK;
}

static uint8_t last_byte_mask(const tsr_tensor *tensor) {
    const tsr_dtype_info *info = tsr_dtype_describe(tensor->dtype);
    if (info->unit_values == 1 || info->kind == TSR_KIND_BLOCK)
        return 0xFF;
    uint64_t used_bits =
        tsr_value_count(tensor->rank, tensor->shape) % 8 * (info->unit_bytes * 8 / info->unit_values) % 8;
    return (uint8_t)(used_bits ? (1U << used_bits) - 1 : 0xFF);
}

typedef enum { WHOLE_TENSOR, TENSOR_IN_PIECES, SIDE_FILE } put_kind;

static tsr_status begin_put(tsr_txn *txn, const char *collection, const char *name, const tsr_tensor *given,
                            put_kind kind, tsr_checked_tensor *checked, tsr_error *err) {
    TSR_NEED(txn, err);
    tsr_draft *draft;
    TSR_TRY(tsr_txn_draft(txn, collection, &draft, err));
    TSR_TRY(tsr_txn_check_name(txn, draft, name, kind == SIDE_FILE, err));
    TSR_NEED(given, err);
    TSR_TRY(tsr_tensor_check(given, name, kind != WHOLE_TENSOR, checked, err));

    const tsr_tensor *tensor = &checked->tensor;
    tsr_put *put = tsr_txn_current_put(txn);
    put->draft = draft;
    memcpy(put->name.text, name, strlen(name) + 1);
    put->header.dtype = tensor->dtype;
    put->header.rank = tensor->rank;
    put->header.part_count = 0;
    put->last_byte_mask = last_byte_mask(tensor);
    put->is_side_file = kind == SIDE_FILE;
    put->sharded = tensor->shard != NULL;
    for (uint32_t i = 0; i < tensor->rank; i++) {
        put->header.shape[i] = tensor->shape[i];
        put->global_shape[i] = tensor->shard ? tensor->shard->global_shape[i] : 0;
        put->offset[i] = tensor->shard ? tensor->shard->offset[i] : 0;
    }
    TSR_TRY(tsr_txn_settle(txn, put_fields(txn, tensor, err)));
    TSR_TRY(tsr_txn_settle(
        txn, tsr_dedup_begin(tsr_txn_dedup(txn), &put->payload, purpose_of(put, TSR_ROLE_PAYLOAD), tensor->size, err)));
    tsr_txn_enter(txn, TSR_TXN_PUTTING);
    return TSR_OK;
}

tsr_status tsr_txn_put_begin(tsr_txn *txn, const char *collection, const char *name, const tsr_tensor *header,
                             tsr_error *err) {
    tsr_checked_tensor checked;
    return begin_put(txn, collection, name, header, TENSOR_IN_PIECES, &checked, err);
}

tsr_status tsr_txn_put_file_begin(tsr_txn *txn, const char *collection, const char *path, uint64_t size,
                                  tsr_error *err) {
    tsr_name name;
    tsr_checked_tensor checked;
    TSR_TRY(tsr_side_file_name(path, &name, err));
    return begin_put(txn, collection, name.text,
                     &TSR_SIZED(tsr_tensor, .dtype = TSR_DTYPE_U8, .rank = 1, .shape = &size), SIDE_FILE, &checked,
                     err);
}

void tsr_txn_put_cancel(tsr_txn *txn) {
    if (tsr_txn_require(txn, TSR_TXN_PUTTING, NULL) == TSR_OK)
        tsr_txn_enter(txn, tsr_dedup_abandon(tsr_txn_dedup(txn), &tsr_txn_current_put(txn)->payload, NULL) == TSR_OK
                               ? TSR_TXN_OPEN
                               : TSR_TXN_FAILED);
}

static tsr_status wrong_length(tsr_txn *txn, const char *qualifier, uint64_t found, tsr_error *err) {
    tsr_txn_put_cancel(txn);
    const tsr_put *put = tsr_txn_current_put(txn);
    return TSR_FAIL(err, TSR_ERR_SHAPE,
                    "tensor '%s': its shape needs %" PRIu64 " bytes of %s, but the payload has %s%" PRIu64,
                    put->name.text, put->payload.size, tsr_dtype_name((tsr_dtype)put->header.dtype), qualifier, found);
}

static tsr_status write_bools(tsr_txn *txn, const uint8_t *bools, size_t size, tsr_error *err) {
    uint8_t plain[16 * TSR_KIB];
    for (size_t done = 0; done < size; done += sizeof plain) {
        size_t step = tsr_min(size - done, sizeof plain);
        for (size_t i = 0; i < step; i++)
            plain[i] = bools[done + i] != 0;
        TSR_TRY(tsr_dedup_write(tsr_txn_dedup(txn), &tsr_txn_current_put(txn)->payload, plain, step, err));
    }
    return TSR_OK;
}

/* Equal values must be equal bytes, so bools become 0 or 1 and spare bits 0. */
static tsr_status write_canonical(tsr_txn *txn, const uint8_t *data, size_t size, tsr_error *err) {
    tsr_put *put = tsr_txn_current_put(txn);
    if (put->header.dtype == TSR_DTYPE_BOOL)
        return write_bools(txn, data, size, err);
    if (put->last_byte_mask == 0xFF || size == 0 || put->payload.taken + size < put->payload.size)
        return tsr_dedup_write(tsr_txn_dedup(txn), &put->payload, data, size, err);
    uint8_t last = data[size - 1] & put->last_byte_mask;
    TSR_TRY(tsr_dedup_write(tsr_txn_dedup(txn), &put->payload, data, size - 1, err));
    return tsr_dedup_write(tsr_txn_dedup(txn), &put->payload, &last, 1, err);
}

tsr_status tsr_txn_put_write(tsr_txn *txn, const void *data, size_t size, tsr_error *err) {
    TSR_TRY(tsr_txn_require(txn, TSR_TXN_PUTTING, err));
    TSR_NEED(data || size == 0, err);
    const tsr_incoming *payload = &tsr_txn_current_put(txn)->payload;
    if (size > payload->size - payload->taken)
        return wrong_length(txn, "at least ", payload->taken + size, err);
    tsr_status status = write_canonical(txn, data, size, err);
    if (status != TSR_OK)
        tsr_txn_enter(txn, TSR_TXN_FAILED);
    return status;
}

static tsr_status end_put(tsr_txn *txn, const tsr_tensor *late, tsr_error *err) {
    tsr_put *put = tsr_txn_current_put(txn);
    tsr_extent payload;
    TSR_TRY(tsr_dedup_finish(tsr_txn_dedup(txn), &put->payload, &payload, err));
    tsr_header_set_part(&put->header, TSR_ROLE_PAYLOAD, &payload);
    if (late)
        TSR_TRY(put_fields(txn, late, err));
    return tsr_draft_stage(put->draft, tsr_string_bytes(put->name.text), &put->header, err);
}

tsr_status tsr_txn_put_end(tsr_txn *txn, const tsr_quant *quant, tsr_error *err) {
    TSR_TRY(tsr_txn_require(txn, TSR_TXN_PUTTING, err));
    tsr_put *put = tsr_txn_current_put(txn);
    if (put->payload.taken < put->payload.size)
        return wrong_length(txn, "", put->payload.taken, err);
    tsr_shard shard = {put->global_shape, put->offset};
    tsr_checked_tensor late;
    if (put->is_side_file)
        quant = NULL;
    if (quant) {
        tsr_tensor tensor =
            TSR_SIZED(tsr_tensor, .dtype = (tsr_dtype)put->header.dtype, .rank = put->header.rank,
                      .shape = put->header.shape, .quant = quant, .shard = put->sharded ? &shard : NULL);
        tsr_status status = tsr_tensor_check(&tensor, put->name.text, true, &late, err);
        if (status != TSR_OK) {
            tsr_txn_put_cancel(txn);
            return status;
        }
    }
    tsr_txn_enter(txn, TSR_TXN_OPEN);
    return tsr_txn_settle(txn, end_put(txn, quant ? &late.tensor : NULL, err));
}

static tsr_status write_piece(void *context, const void *data, size_t size, tsr_error *err) {
    return tsr_txn_put_write(context, data, size, err);
}

tsr_status tsr_txn_put(tsr_txn *txn, const char *collection, const char *name, const tsr_tensor *tensor,
                       tsr_error *err) {
    tsr_checked_tensor checked;
    TSR_TRY(begin_put(txn, collection, name, tensor, WHOLE_TENSOR, &checked, err));
    tsr_status status = tsr_tensor_stream(&checked.tensor, (tsr_sink){write_piece, txn}, err);
    if (status == TSR_OK)
        return tsr_txn_put_end(txn, NULL, err);
    tsr_txn_put_cancel(txn);
    return status;
}

tsr_status tsr_txn_put_file(tsr_txn *txn, const char *collection, const char *path, const void *data, size_t size,
                            tsr_error *err) {
    TSR_NEED(data || size == 0, err);
    TSR_TRY(tsr_txn_put_file_begin(txn, collection, path, size, err));
    TSR_TRY(tsr_txn_put_write(txn, data, size, err));
    return tsr_txn_put_end(txn, NULL, err);
}

/* bytecon's dtype descriptor. The QFloat parameters are those of burn's own tests. */
#include <math.h>

#include "tensor/tensors.h"
#include "tsrdb_bytecon.h"

static const uint8_t affine[] = {0x0C, 0x00, 0xFA, 0xC6, 0x13, 0x3C, 0x47};
static const uint8_t symmetric[] = {0x0C, 0x01, 0xD4, 0x36, 0x68, 0x3C};

static void assert_same(tsr_bytecon_dtype a, tsr_bytecon_dtype b) {
    assert_true(a.dtype == b.dtype && a.scheme == b.scheme && a.scale == b.scale && a.zero_point == b.zero_point);
}

static void assert_encoding(tsr_bytecon_dtype descriptor, const uint8_t *expected, size_t size) {
    uint8_t bytes[TSR_BYTECON_MAX_SIZE + 1] = {0};
    tsr_bytecon_dtype decoded;
    size_t used = 0;
    for (size_t room = 0; room < size; room++) {
        assert_int_equal(tsr_bytecon_encode(&descriptor, bytes, room, &used, NULL), TSR_ERR_BUFFER);
        assert_int_equal(tsr_bytecon_decode(expected, room, &decoded, &used, NULL), TSR_ERR_TRUNCATED);
    }
    assert_ok(tsr_bytecon_encode(&descriptor, bytes, size, &used, NULL));
    assert_int_equal(used, size);
    assert_memory_equal(bytes, expected, size);
    assert_ok(tsr_bytecon_decode(bytes, sizeof bytes, &decoded, &used, NULL));
    assert_int_equal(used, size);
    assert_same(decoded, descriptor);
}

static void descriptors_match_bytecon_byte_for_byte(void **state) {
    (void)state;
    const char *by_tag[] = {"f64", "f32", "f16", "bf16", "i64", "i32", "i16", "i8", "u64", "u32", "u8", "bool"};
    for (size_t tag = 0; tag < TSR_COUNT_OF(by_tag); tag++) {
        tsr_bytecon_dtype plain = {0};
        assert_ok(tsr_dtype_parse(by_tag[tag], &plain.dtype, NULL));
        assert_encoding(plain, &(uint8_t){(uint8_t)tag}, 1);
    }
    assert_encoding((tsr_bytecon_dtype){TSR_DTYPE_QINT8, TSR_SCHEME_AFFINE, 0.009019608F, 71}, affine, sizeof affine);
    assert_encoding((tsr_bytecon_dtype){TSR_DTYPE_QINT8, TSR_SCHEME_SYMMETRIC, 0.014173228F, 0}, symmetric,
                    sizeof symmetric);
    assert_encoding((tsr_bytecon_dtype){TSR_DTYPE_QINT8, TSR_SCHEME_AFFINE, 1, -128},
                    (const uint8_t[]){0x0C, 0, 0, 0, 0x80, 0x3F, 0x80}, 7);
}

static tsr_status encode(tsr_bytecon_dtype descriptor) {
    uint8_t bytes[TSR_BYTECON_MAX_SIZE];
    size_t size = 0;
    return tsr_bytecon_encode(&descriptor, bytes, sizeof bytes, &size, NULL);
}

static void each_kind_of_fault_has_its_own_status(void **state) {
    (void)state;
    tsr_bytecon_dtype decoded;
    size_t used = 0;
    for (unsigned byte = 13; byte < 256; byte++) {
        assert_int_equal(tsr_bytecon_decode(&byte, 1, &decoded, &used, NULL), TSR_ERR_DTYPE);
        assert_int_equal(encode((tsr_bytecon_dtype){.dtype = (tsr_dtype)byte}),
                         tsr_dtype_describe((tsr_dtype)byte) ? TSR_ERR_UNSUPPORTED : TSR_ERR_DTYPE);
    }
    assert_int_equal(tsr_bytecon_decode("\x0C\x02", 2, &decoded, &used, NULL), TSR_ERR_QUANT);
    assert_int_equal(tsr_bytecon_decode("\x0C\x01\0\0\0\0", 6, &decoded, &used, NULL), TSR_ERR_SCALE);
    assert_int_equal(encode((tsr_bytecon_dtype){.dtype = TSR_DTYPE_QINT8, .scale = 1}), TSR_ERR_QUANT);
    assert_int_equal(encode((tsr_bytecon_dtype){TSR_DTYPE_QINT8, TSR_SCHEME_AFFINE, NAN, 0}), TSR_ERR_SCALE);
}

static void a_tensor_is_described_only_if_nothing_is_lost(void **state) {
    (void)state;
    double scale = 0.25;
    int32_t zero_point = -128;
    tsr_quant quant =
        *QUANT(AFFINE, .zero_dtype = TSR_DTYPE_I32, .count = 1, .scales = &scale, .zero_points = &zero_point);
    quant.scale_dtype = TSR_DTYPE_F64;
    const tsr_tensor tensor = TENSOR(QINT8, NULL, SHAPE(2), .quant = &quant), plain = TENSOR(BF16, NULL, SHAPE(2));
    tsr_bytecon_dtype found;
    assert_ok(tsr_bytecon_describe(&plain, &found, NULL));
    assert_same(found, (tsr_bytecon_dtype){.dtype = TSR_DTYPE_BF16});
    assert_ok(tsr_bytecon_describe(&tensor, &found, NULL));
    assert_same(found, (tsr_bytecon_dtype){TSR_DTYPE_QINT8, TSR_SCHEME_AFFINE, 0.25F, -128});

    zero_point = 128;
    assert_int_equal(tsr_bytecon_describe(&tensor, &found, NULL), TSR_ERR_UNSUPPORTED);
    zero_point = 0, scale = 0.1;
    assert_int_equal(tsr_bytecon_describe(&tensor, &found, NULL), TSR_ERR_UNSUPPORTED);
    const tsr_tensor lacking[] = {
        TENSOR(U16, NULL, SHAPE(2)),
        TENSOR(QINT8, NULL, SHAPE(2)),
        TENSOR(QINT8, NULL, SHAPE(2), .quant = QUANT(SYMMETRIC, .block = (uint64_t[]){1}, .count = 2)),
        TENSOR(U8, NULL, SHAPE(2), .quant = QUANT(SYMMETRIC, .count = 1, .scales = &(float){1})),
    };
    for (size_t i = 0; i < TSR_COUNT_OF(lacking); i++)
        assert_int_equal(tsr_bytecon_describe(&lacking[i], &found, NULL), TSR_ERR_UNSUPPORTED);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(descriptors_match_bytecon_byte_for_byte),
        cmocka_unit_test(each_kind_of_fault_has_its_own_status),
        cmocka_unit_test(a_tensor_is_described_only_if_nothing_is_lost),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Coded blocks: what docs/remote-codecs.md says that bytes mean, round trips, sizes, and malformed input. */
#include <math.h>
#include <stdio.h>

#include "remote/codec/block.h"

#include "quant/assertions.h"

enum { BLOCK = TSR_CODED_BLOCK };
enum { BYTES, PLANES, UNCHANGED, SPARSE, XOR_PLANES };
enum { RAW, REPEATED, ZSTD, PAIRED };

#define LIST(...) tsr_bytes_of((const uint8_t[]){__VA_ARGS__}, sizeof(const uint8_t[]){__VA_ARGS__})
/* By RFC 8878: the magic number, a header with the size, and one last block that repeats a byte. */
#define FRAME(size, byte) 0x28, 0xB5, 0x2F, 0xFD, 0x20, (size), (size) << 3 | 3, 0, 0, (byte)

static const struct {
    tsr_dtype dtype;
    size_t width;
} kinds[] = {{TSR_DTYPE_U8, 1}, {TSR_DTYPE_BF16, 2}, {TSR_DTYPE_F32, 4}, {TSR_DTYPE_I64, 8}};

static tsr_block_coder *coder;
static uint8_t block[BLOCK], base[BLOCK], coded[BLOCK + TSR_BLOCK_OVERHEAD];

static int make_coder(void **state) {
    (void)state;
    return tsr_block_coder_new(&coder, &err);
}

static int free_coder(void **state) {
    (void)state;
    tsr_block_coder_free(coder);
    return 0;
}

static uint32_t random_below(uint32_t limit) {
    static uint64_t random;
    random = random * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(random >> 32) % limit;
}

static void fill_randomly(uint8_t *bytes, size_t size) {
    for (size_t i = 0; i < size; i++)
        bytes[i] = (uint8_t)random_below(256);
}

static float random_normal(void) {
    float radius = sqrtf(-2 * logf((float)(random_below(1 << 24) + 1) / (1 << 24)));
    return radius * cosf((float)random_below(1 << 24) * (6.2831853F / (1 << 24)));
}

/* As f32, or rounded to bf16. */
static void set_float(uint8_t *values, size_t width, size_t index, float value) {
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    bits = width == 2 ? (bits + 0x8000) >> 16 : bits;
    memcpy(values + index * width, &bits, width);
}

/* Weights of a small language model's size, before and after each has moved by up to `rate`. */
static void train(size_t width, size_t size, float rate) {
    for (size_t i = 0; i < size / width; i++) {
        float weight = 0.15F * random_normal();
        set_float(base, width, i, weight);
        set_float(block, width, i, weight + rate * ((float)random_below(2001) / 1000 - 1));
    }
}

/* Decodes between buffers of the exact sizes, so that a sanitizer sees any access beyond them. */
static tsr_status decode(tsr_bytes input, const uint8_t *from, size_t size, const uint8_t *expected) {
    uint8_t *copy = malloc(input.size + !input.size), *decoded = calloc(1, size);
    memcpy(copy, input.data, input.size);
    if (from)
        memcpy(decoded, from, size);
    tsr_decoder in = tsr_decode(tsr_bytes_of(copy, input.size));
    tsr_status status = tsr_block_decode(coder, &in, from != NULL, decoded, size, &err);
    if (status == TSR_OK && expected) {
        assert_int_equal(in.left, 0);
        assert_int_equal(memcmp(decoded, expected, size), 0);
    }
    free(copy);
    free(decoded);
    return status;
}

/* Returns the size of `coded`. */
static size_t round_trip(tsr_dtype dtype, size_t size, const uint8_t *from) {
    tsr_encoder out = tsr_encoder_into(coded, size + TSR_BLOCK_OVERHEAD);
    assert_ok(tsr_block_encode(coder, dtype, tsr_bytes_of(block, size), from, &out, &err));
    assert_ok(decode(tsr_encoded(&out), from, size, block));
    return out.size;
}

static void assert_means(tsr_bytes input, tsr_bytes from, tsr_bytes expected) {
    assert_ok(decode(input, from.size ? from.data : NULL, expected.size, expected.data));
}

static void whole_blocks_mean_what_the_page_says(void **state) {
    (void)state;
    assert_means(LIST(BYTES, RAW, 1, 2, 3), TSR_NO_BYTES, LIST(1, 2, 3));
    assert_means(LIST(BYTES, REPEATED, 7), LIST(1, 2, 3), LIST(7, 7, 7));
    assert_means(LIST(BYTES, ZSTD, 10, FRAME(3, 9)), TSR_NO_BYTES, LIST(9, 9, 9));
    assert_means(LIST(BYTES, PAIRED, 250, RAW, 0x21, 0x0F, 0x03, 2, 1, 77, 1, 88), TSR_NO_BYTES,
                 LIST(251, 77, 9, 88, 253));
    /* In bf16, 1.5 and -2, then a tail. */
    assert_means(LIST(PLANES, 2, RAW, 0x80, 0x01, RAW, 127, 128, 0xEE), TSR_NO_BYTES, LIST(0xC0, 0x3F, 0, 0xC0, 0xEE));
    assert_means(LIST(PLANES, 4, RAW, 1, RAW, 0, RAW, 0x80, RAW, 127), TSR_NO_BYTES, LIST(0, 0, 0xC0, 0xBF));
    assert_means(LIST(PLANES, 1, RAW, 0x81), TSR_NO_BYTES, LIST(0x81));
}

static void deltas_mean_what_the_page_says(void **state) {
    (void)state;
    assert_means(LIST(UNCHANGED), LIST(1, 2, 3), LIST(1, 2, 3));
    assert_means(LIST(XOR_PLANES, 2, RAW, 3, RAW, 0, 5), LIST(0x11, 0x22, 0x33), LIST(0x10, 0xA2, 5));
    /* Values 1 and 3 are small: a step of -2, and a leap of 256. Value 0 moves up, 2 down, and 4 leaps by -129. */
    assert_means(LIST(SPARSE, 2, 100, 3, 2, RAW, 3, 255, RAW, 84, 1, 169, RAW, 0, 2, RAW, 4, 2),
                 LIST(0xFF, 0x3F, 5, 0x90, 0, 0x40, 0, 0, 0x81, 0x41),
                 LIST(0, 0x40, 3, 0x90, 0xFF, 0x3F, 0, 1, 0, 0x41));

    memset(base, 0, BLOCK);
    memset(block, 0, BLOCK);
    block[84 + 336 + 1344 + 5376 + 5] = 255;
    assert_ok(decode(LIST(SPARSE, 1, 0, 5, 0, RAW, 252, 253, 254, 255, 5), base, BLOCK, block));
}

static void malformed_blocks_are_damage(void **state) {
    (void)state;
    const tsr_bytes inputs[] = {
        TSR_NO_BYTES,
        LIST(BYTES, 4, 10, FRAME(4, 9)),                  /* No such run. */
        LIST(BYTES, ZSTD, 10, FRAME(3, 9)),               /* Too few bytes. */
        LIST(BYTES, ZSTD, 10, FRAME(5, 9)),               /* Too many. */
        LIST(BYTES, ZSTD, 20, FRAME(2, 9), FRAME(2, 9)),  /* Two frames. */
        LIST(BYTES, PAIRED, 0, PAIRED, 0, RAW, 0, 0, 0),  /* Pairs of pairs. */
        LIST(BYTES, PAIRED, 0, RAW, 0, 0, 2, 3, 1, 0, 1), /* An outlier past the end. */
        LIST(PLANES, 0, RAW),                             /* No such width. */
        LIST(PLANES, 3, RAW, 0, RAW, 0, RAW, 0, 0),       /* Nor this. */
        LIST(PLANES, 8, 0, 0, 0, 0),                      /* Wider than the block. */
        LIST(SPARSE, 1, 0x80, 2, 0, 0),                   /* A bound of 256. */
        LIST(SPARSE, 1, 0, 5, 0, REPEATED, 0),            /* More moves than values. */
        LIST(SPARSE, 1, 0, 1, 0, RAW, 4),                 /* A move past the end. */
        LIST(SPARSE, 1, 0, 1, 0, RAW, 252),               /* A skip past it. */
        LIST(SPARSE, 1, 0, 1, 0, RAW, 168),               /* A move without its leap. */
        LIST(SPARSE, 1, 1, 0, 0, REPEATED, 255),          /* A step without its leap. */
        LIST(SPARSE, 1, 0, 1, 1, RAW, 0, RAW, 9),         /* A leap left over. */
    };
    memset(base, 0, BLOCK);
    for (size_t i = 0; i < TSR_COUNT_OF(inputs); i++)
        if (decode(inputs[i], base, 4, NULL) != TSR_ERR_CORRUPT)
            fail_msg("input %zu was not refused as damage", i);
    for (int coding = UNCHANGED; coding <= XOR_PLANES; coding++)
        assert_refused(decode(LIST((uint8_t)coding, 1, 0, 0, 0), NULL, 1, NULL), TSR_ERR_CORRUPT, "no base");
    assert_refused(decode(LIST(5), base, 4, NULL), TSR_ERR_UNSUPPORTED, "coding 5");
}

/* A changed byte may decode, to values that the checksums then refuse. */
static void assert_survives_damage(tsr_dtype dtype, size_t size, const uint8_t *from, uint8_t coding) {
    size_t length = round_trip(dtype, size, from);
    assert_int_equal(coded[0], coding);
    for (size_t at = 0; at < length; at += at < 64 || at + 64 > length ? 1 : 29) {
        assert_int_equal(decode(tsr_bytes_of(coded, at), from, size, NULL), TSR_ERR_CORRUPT);
        uint8_t flip = (uint8_t)(1 << random_below(8));
        coded[at] ^= flip;
        tsr_status status = decode(tsr_bytes_of(coded, length), from, size, NULL);
        assert_true(status == TSR_OK || status == TSR_ERR_CORRUPT || (status == TSR_ERR_UNSUPPORTED && at == 0));
        coded[at] ^= flip;
    }
}

static void cut_blocks_are_damage_and_flipped_ones_stay_in_bounds(void **state) {
    (void)state;
    enum { SIZE = 20001 };
    train(2, SIZE, 1e-4F);
    assert_survives_damage(TSR_DTYPE_BF16, SIZE, NULL, PLANES);
    assert_survives_damage(TSR_DTYPE_BF16, SIZE, base, SPARSE);
    train(4, SIZE, 1e-5F);
    assert_survives_damage(TSR_DTYPE_F32, SIZE, base, XOR_PLANES);
    for (size_t i = 100; i < SIZE; i++)
        block[i] = block[i - 100];
    assert_survives_damage(TSR_DTYPE_U8, SIZE, NULL, BYTES);
}

static void every_width_tail_and_share_of_changes_comes_back(void **state) {
    (void)state;
    static const size_t sizes[] = {1, 2, 3, 7, 8, 9, 63, 64, 65, 511, 4099, 70001, BLOCK - 1, BLOCK};
    static const uint32_t one_in[] = {1, 2, 3, 50, 20000};
    fill_randomly(base, BLOCK);
    for (size_t k = 0; k < TSR_COUNT_OF(kinds); k++)
        for (size_t s = 0; s < TSR_COUNT_OF(sizes); s++) {
            size_t size = sizes[s];
            memcpy(block, base, size);
            assert_true(round_trip(kinds[k].dtype, size, NULL) <= size + 2);
            assert_int_equal(round_trip(kinds[k].dtype, size, base), 1);
            block[size - 1] ^= 0x80;
            assert_true(round_trip(kinds[k].dtype, size, base) < 100);
            for (size_t c = 0; c < TSR_COUNT_OF(one_in); c++) {
                memcpy(block, base, size);
                for (size_t i = 0; i < size; i += kinds[k].width)
                    if (random_below(one_in[c]) == 0)
                        block[tsr_min(i + random_below((uint32_t)kinds[k].width), size - 1)] += (uint8_t)(1 << i % 7);
                round_trip(kinds[k].dtype, size, base);
            }
        }
}

static void differences_of_every_size_wrap_around(void **state) {
    (void)state;
    enum { COUNT = 4096 };
    for (size_t k = 0; k < TSR_COUNT_OF(kinds); k++)
        for (int among_small = 0; among_small < 2; among_small++) {
            size_t width = kinds[k].width, at = 0;
            memset(base, 0xFF, COUNT * width);
            memset(base, among_small ? 0 : 0xFF, 3 * 2 * 8 * width * width);
            memcpy(block, base, COUNT * width);
            for (size_t bit = 0; bit < 8 * width; bit++)
                for (uint64_t value = (1ULL << bit) - 1; value != (1ULL << bit) + 2; value++, at += 2 * width) {
                    memcpy(block + at, &value, width);
                    memcpy(block + at + width, &(uint64_t){-value}, width);
                }
            round_trip(kinds[k].dtype, COUNT * width, base);
            assert_int_equal(coded[0], SPARSE);
        }
}

static void any_dtype_serves_as_a_hint(void **state) {
    (void)state;
    train(2, 3000, 1e-4F);
    for (int tag = 0; tag < 128; tag++) {
        round_trip((tsr_dtype)tag, 3000, NULL);
        round_trip((tsr_dtype)tag, 3000, base);
    }
}

static void weights_take_two_thirds_and_a_step_a_fortieth(void **state) {
    (void)state;
    train(2, BLOCK, 2e-5F);
    assert_in_range(round_trip(TSR_DTYPE_BF16, BLOCK, NULL), 1, BLOCK * 67 / 100);
    assert_in_range(round_trip(TSR_DTYPE_BF16, BLOCK, base), 2, BLOCK / 40);
    train(4, BLOCK, 2e-5F);
    assert_in_range(round_trip(TSR_DTYPE_F32, BLOCK, NULL), 1, BLOCK * 84 / 100);
    assert_in_range(round_trip(TSR_DTYPE_F32, BLOCK, base), 2, BLOCK / 2);
}

static void outliers_among_the_exponents_come_back(void **state) {
    (void)state;
    static const float outliers[] = {0, -0.0F, 1e-30F, 1e30F, INFINITY, NAN};
    train(2, BLOCK, 0);
    for (size_t count = 1; count <= BLOCK / 4; count *= 4) {
        for (size_t i = 0; i < count; i++)
            set_float(block, 2, i == 0 ? BLOCK / 2 - 2 : random_below(BLOCK / 2), outliers[random_below(6)]);
        assert_in_range(round_trip(TSR_DTYPE_BF16, BLOCK - 2, NULL), 1, BLOCK * 72 / 100);
    }
}

static void text_and_repetitive_tensors_shrink(void **state) {
    (void)state;
    for (size_t at = 0; at + 64 < BLOCK;)
        at += (size_t)snprintf((char *)block + at, 64, "{\"id\": %zu, \"special\": false},\n", at / 32);
    assert_in_range(round_trip(TSR_DTYPE_U8, BLOCK - 64, NULL), 1, BLOCK / 8);
    train(2, BLOCK, 0);
    for (size_t i = 8192; i < BLOCK; i++)
        block[i] = block[i - 8192];
    assert_in_range(round_trip(TSR_DTYPE_BF16, BLOCK, NULL), 1, 8192 + 200);
    memset(block, 0, BLOCK);
    assert_int_equal(round_trip(TSR_DTYPE_F32, BLOCK, NULL), 3);
    assert_in_range(round_trip(TSR_DTYPE_F32, BLOCK, base), 1, 16);
}

static void an_unrelated_base_costs_nothing(void **state) {
    (void)state;
    train(2, BLOCK, 0);
    size_t alone = round_trip(TSR_DTYPE_BF16, BLOCK, NULL);
    for (size_t i = 0; i < BLOCK / 2; i++)
        set_float(base, 2, i, 0.15F * random_normal());
    assert_int_equal(round_trip(TSR_DTYPE_BF16, BLOCK, base), alone);
}

static void earlier_blocks_leave_no_trace(void **state) {
    (void)state;
    train(2, BLOCK, 1e-4F);
    for (int is_delta = 0; is_delta < 2; is_delta++) {
        size_t size = round_trip(TSR_DTYPE_BF16, BLOCK, is_delta ? base : NULL);
        tsr_block_coder *fresh = NULL;
        tsr_encoder out = {0};
        assert_ok(tsr_block_coder_new(&fresh, &err));
        assert_ok(tsr_block_encode(fresh, TSR_DTYPE_BF16, TSR_BYTES_OF(block), is_delta ? base : NULL, &out, &err));
        assert_int_equal(tsr_bytes_compare(tsr_encoded(&out), tsr_bytes_of(coded, size)), 0);
        tsr_block_coder_free(fresh);
        free(out.data);
    }
}

static void sizes_beyond_the_limits_are_refused(void **state) {
    (void)state;
    tsr_encoder out = tsr_encoder_into(coded, 10);
    tsr_decoder in = tsr_decode(LIST(BYTES, REPEATED, 0));
    fill_randomly(block, 100);
    for (size_t size = 0; size <= BLOCK + 1; size += BLOCK + 1) {
        assert_refused(tsr_block_encode(coder, TSR_DTYPE_U8, tsr_bytes_of(block, size), NULL, &out, &err),
                       TSR_ERR_ARGUMENT, "a block of");
        assert_refused(tsr_block_decode(coder, &in, false, block, size, &err), TSR_ERR_ARGUMENT, "a block of");
    }
    assert_refused(tsr_block_encode(coder, TSR_DTYPE_U8, tsr_bytes_of(block, 100), NULL, &out, &err), TSR_ERR_LIMIT,
                   "10 bytes");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(whole_blocks_mean_what_the_page_says),
        cmocka_unit_test(deltas_mean_what_the_page_says),
        cmocka_unit_test(malformed_blocks_are_damage),
        cmocka_unit_test(cut_blocks_are_damage_and_flipped_ones_stay_in_bounds),
        cmocka_unit_test(every_width_tail_and_share_of_changes_comes_back),
        cmocka_unit_test(differences_of_every_size_wrap_around),
        cmocka_unit_test(any_dtype_serves_as_a_hint),
        cmocka_unit_test(weights_take_two_thirds_and_a_step_a_fortieth),
        cmocka_unit_test(outliers_among_the_exponents_come_back),
        cmocka_unit_test(text_and_repetitive_tensors_shrink),
        cmocka_unit_test(an_unrelated_base_costs_nothing),
        cmocka_unit_test(earlier_blocks_leave_no_trace),
        cmocka_unit_test(sizes_beyond_the_limits_are_refused),
    };
    return cmocka_run_group_tests(tests, make_coder, free_coder);
}

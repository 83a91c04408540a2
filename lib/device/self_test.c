#include "device/self_test.h"

#include "base/hash.h"
#include "device/device.h"

enum { VALUES = 8, NOISE = 2 * 1024 + 3 * 64 + 7 /* Rounds, stripes and a rest, in XXH3's terms. */ };

/* The peak is 127 times SCALE. Three values lie halfway between two codes. */
#define INPUT \
    { -381, 4.5F, -4.5F, 4.4999F, 1.5F, 0, 100, -1 }
#define SCALE 3
static const float input_f32[VALUES] = INPUT;
static const double input_f64[VALUES] = INPUT;
static const int8_t codes[VALUES] = {-127, 2, -2, 1, 1, 0, 33, 0};

/* -381 lies halfway between two bf16 values. */
static const float values_f32[VALUES] = {-381, 6, -6, 3, 3, 0, 99, 0};
static const double values_f64[VALUES] = {-381, 6, -6, 3, 3, 0, 99, 0};
static const uint16_t values_f16[VALUES] = {0xDDF4, 0x4600, 0xC600, 0x4200, 0x4200, 0, 0x5630, 0};
static const uint16_t values_bf16[VALUES] = {0xC3BE, 0x40C0, 0xC0C0, 0x4040, 0x4040, 0, 0x42C6, 0};

/* Device memory for the questions. It lies in the scratch's scales, since finding a peak uses its codes. */
typedef struct {
    uint8_t aligned[NOISE + 1], misaligned[NOISE + 1];
    double scale, input[VALUES], output[VALUES];
    int8_t codes[VALUES];
} bench;

static tsr_status wrong_answer(const char *work, tsr_error *err) {
    return TSR_FAIL(err, TSR_ERR_DEVICE, "its self-test got a wrong answer from %s", work);
}

static tsr_status report_wrong_hash(void *context, const tsr_expectation *expected, uint64_t found, tsr_error *err) {
    (void)context, (void)expected, (void)found;
    return wrong_answer("hashing", err);
}

static tsr_status expect_bytes(tsr_lane *lane, const void *remote, const void *expected, size_t size, const char *work,
                               tsr_error *err) {
    const tsr_backend *backend = lane->device->backend;
    uint8_t found[NOISE];
    TSR_TRY(backend->settle(lane, err));
    TSR_TRY(backend->fetch(lane, found, remote, size, false, err));
    TSR_TRY(backend->settle(lane, err));
    return memcmp(found, expected, size) == 0 ? TSR_OK : wrong_answer(work, err);
}

/* The two sends share a slot. The checksums to match are libxxhash's. */
static tsr_status test_hashing(tsr_lane *lane, bench *remote, tsr_error *err) {
    const tsr_backend *backend = lane->device->backend;
    uint8_t noise[NOISE], *places[] = {remote->aligned, remote->misaligned + 1};
    for (size_t i = 0; i < NOISE; i++)
        noise[i] = (uint8_t)tsr_hash(&i, sizeof i);
    for (size_t i = 0; i < TSR_COUNT_OF(places); i++)
        TSR_TRY(backend->send(lane, places[i], noise, NOISE, err));
    lane->mismatch = (tsr_mismatch_handler){report_wrong_hash, NULL};
    for (size_t i = 0; i < TSR_COUNT_OF(places); i++) {
        TSR_TRY(expect_bytes(lane, places[i], noise, NOISE, "copying", err));
        TSR_TRY(backend->expect(lane, &(tsr_expectation){places[i], NOISE, tsr_hash(noise, NOISE), 0}, err));
    }
    return backend->settle(lane, err);
}

static tsr_status test_quantizing(tsr_lane *lane, bench *remote, tsr_dtype from, const void *input, tsr_error *err) {
    static const int8_t blank[VALUES];
    const tsr_backend *backend = lane->device->backend;
    double peak;
    TSR_TRY(backend->send(lane, remote->input, input, VALUES * tsr_dtype_describe(from)->unit_bytes, err));
    TSR_TRY(backend->send(lane, remote->codes, blank, VALUES, err));
    TSR_TRY(backend->find_peak(lane, from, remote->input, VALUES, &peak, err));
    if (peak != INT8_MAX * SCALE)
        return wrong_answer("finding a peak", err);
    TSR_TRY(backend->quantize(lane, from, remote->input, VALUES, SCALE, remote->codes, err));
    return expect_bytes(lane, remote->codes, codes, VALUES, "quantizing", err);
}

static tsr_status test_dequantizing(tsr_lane *lane, bench *remote, tsr_dtype to, const void *expected, tsr_error *err) {
    const tsr_backend *backend = lane->device->backend;
    tsr_expansion expansion = {.codes = remote->codes,
                               .count = VALUES,
                               .scales = &remote->scale,
                               .scale_count = 1,
                               .run = 1,
                               .to = to,
                               .values = remote->output};
    TSR_TRY(backend->send(lane, &remote->scale, &(double){SCALE}, sizeof remote->scale, err));
    TSR_TRY(backend->expand(lane, &expansion, err));
    return expect_bytes(lane, remote->output, expected, VALUES * tsr_dtype_describe(to)->unit_bytes, "dequantizing",
                        err);
}

static tsr_status test_kernels(tsr_lane *lane, tsr_error *err) {
    bench *remote = (bench *)lane->scratch->scales;
    TSR_TRY(test_hashing(lane, remote, err));
    TSR_TRY(test_quantizing(lane, remote, TSR_DTYPE_F32, input_f32, err));
    TSR_TRY(test_quantizing(lane, remote, TSR_DTYPE_F64, input_f64, err));
    TSR_TRY(test_dequantizing(lane, remote, TSR_DTYPE_F64, values_f64, err));
    TSR_TRY(test_dequantizing(lane, remote, TSR_DTYPE_F32, values_f32, err));
    TSR_TRY(test_dequantizing(lane, remote, TSR_DTYPE_F16, values_f16, err));
    return test_dequantizing(lane, remote, TSR_DTYPE_BF16, values_bf16, err);
}

tsr_status tsr_device_self_test(tsr_device *device, tsr_error *err) {
    tsr_lane *lane;
    TSR_TRY(tsr_lane_begin(device, NULL, &lane, err));
    return tsr_lane_end(lane, test_kernels(lane, err), err);
}

/* The second pass of quantization: from values and scales to codes, and how far off those are. */
#include <stdatomic.h>

#include "quant/kernels_choice.h"
#include "quant/quantizer.h"

typedef struct {
    const tsr_quantizer *quantizer;
    uint64_t first;              /* The value that `out` or `codes` starts with. */
    uint8_t *out;                /* When encoding. */
    const uint8_t *codes;        /* When measuring. */
    _Atomic uint64_t error_bits; /* Of a double. Those of magnitudes order as the magnitudes do. */
} pass;

static bool has_nibbles(const tsr_quantizer *quantizer) {
    return quantizer->result.dtype == TSR_DTYPE_I4;
}

static tsr_steps steps_of(const tsr_quantizer *quantizer, const tsr_run *run) {
    const int8_t *zero_points = quantizer->quant.zero_points;
    return (tsr_steps){(const tsr_f32 *)quantizer->scales + run->scale, zero_points ? zero_points + run->scale : NULL,
                       run->each};
}

static void encode_f32_run(const tsr_quantizer *quantizer, const tsr_run *run, int8_t *out) {
    const tsr_kernels *kernels = tsr_best_kernels();
    tsr_f32 buffer[TSR_CHUNK];
    const tsr_f32 *values = tsr_quantizer_read(&run->values, buffer);
    tsr_steps steps = steps_of(quantizer, run);
    for (size_t done = 0, length = 0; done < run->values.count; done += length, tsr_steps_advance(&steps)) {
        length = tsr_segment_length(run, done);
        kernels->quantize(values + done, length, &steps, quantizer->limit, out + done);
    }
}

static void encode_f64_run(const tsr_quantizer *quantizer, const tsr_run *run, int8_t *restrict out) {
    tsr_f64 buffer[TSR_CHUNK];
    const tsr_f64 *values = tsr_span_f64(&run->values, false, buffer);
    const double *scales = (const double *)quantizer->scales + run->scale, limit = quantizer->limit;
    for (size_t i = 0; i < run->values.count; scales++) {
        for (size_t end = i + tsr_segment_length(run, i); i < end; i++) {
            double ratio = values[i] / scales[run->each ? i : 0], away = ratio + copysign(0.5, ratio);
            out[i] = (int8_t)(away > limit ? limit : away > -limit ? away : -limit);
        }
    }
}

/* Gives each of values [begin, end) a byte. */
static void encode_bytes(const tsr_quantizer *quantizer, uint64_t begin, uint64_t end, int8_t *out) {
    for (uint64_t at = begin; at < end;) {
        const tsr_run run = tsr_walk_run(&quantizer->walk, at, end);
        (tsr_quantizer_is_wide(quantizer) ? encode_f64_run : encode_f32_run)(quantizer, &run, out + (at - begin));
        at += run.values.count;
    }
}

static void encode_stretch(void *context, uint64_t begin, uint64_t end) {
    const pass *job = context;
    if (!has_nibbles(job->quantizer)) {
        encode_bytes(job->quantizer, job->first + begin, job->first + end, (int8_t *)job->out + begin);
        return;
    }
    int8_t codes[TSR_CHUNK + 1] = {0};
    for (; begin < end; begin += TSR_CHUNK) {
        const size_t count = tsr_min(end - begin, TSR_CHUNK);
        uint8_t *out = job->out + begin / 2;
        encode_bytes(job->quantizer, job->first + begin, job->first + begin + count, codes);
        codes[count] = 0; /* The spare nibble after an odd count. */
        for (size_t i = 0; i < (count + 1) / 2; i++)
            out[i] = (uint8_t)((codes[2 * i] & 15) | (codes[2 * i + 1] & 15) << 4);
    }
}

void tsr_quantizer_encode(const tsr_quantizer *quantizer, uint64_t begin, uint64_t end, void *out) {
    tsr_parallel_stretches(end - begin, encode_stretch, &(pass){.quantizer = quantizer, .first = begin, .out = out});
}

static void restore_f32(const tsr_quantizer *quantizer, const tsr_run *run, const int8_t *codes, tsr_f32 *out) {
    const tsr_kernels *kernels = tsr_best_kernels();
    tsr_steps steps = steps_of(quantizer, run);
    for (size_t done = 0, length = 0; done < run->values.count; done += length, tsr_steps_advance(&steps)) {
        length = tsr_segment_length(run, done);
        kernels->dequantize(codes + done, length, &steps, false, out + done);
    }
}

/* A value and its restored form are within a factor of two, or the latter is 0, so their f32 difference is exact. */
static double f32_run_error(const tsr_quantizer *quantizer, const tsr_run *run, const int8_t *codes) {
    tsr_f32 buffer[TSR_CHUNK], errors[TSR_CHUNK];
    const tsr_f32 *values = tsr_span_f32(&run->values, buffer);
    restore_f32(quantizer, run, codes, errors);
    for (size_t i = 0; i < run->values.count; i++)
        errors[i] = fabsf(errors[i] - values[i]);
    tsr_i32 high = 0;
    tsr_u32 low = 0;
    tsr_best_kernels()->range(errors, run->values.count, &high, &low);
    return tsr_f32_of_bits((uint32_t)high);
}

static double f64_run_error(const tsr_quantizer *quantizer, const tsr_run *run, const int8_t *codes) {
    tsr_f64 buffer[TSR_CHUNK];
    const tsr_f64 *values = tsr_span_f64(&run->values, false, buffer);
    const int8_t *zero_points = quantizer->quant.zero_points;
    double largest = 0;
    for (size_t i = 0, segment = run->scale; i < run->values.count; segment++) {
        for (size_t end = i + tsr_segment_length(run, i); i < end; i++) {
            size_t entry = segment + (run->each ? i : 0);
            double restored = zero_points
                                  ? (codes[i] - zero_points[entry]) * (double)((float *)quantizer->scales)[entry]
                                  : codes[i] * ((double *)quantizer->scales)[entry];
            double error = fabs(restored - values[i]);
            largest = error > largest ? error : largest;
        }
    }
    return largest;
}

static const int8_t *unpack_nibbles(const uint8_t *packed, uint64_t first, size_t count, int8_t *restrict buffer) {
    const size_t skipped = first % 2;
    packed += first / 2;
    for (size_t i = 0; i < (skipped + count + 1) / 2; i++) {
        buffer[2 * i] = (int8_t)(((packed[i] & 15) ^ 8) - 8);
        buffer[2 * i + 1] = (int8_t)((packed[i] >> 4 ^ 8) - 8);
    }
    return buffer + skipped;
}

static void measure_stretch(void *context, uint64_t begin, uint64_t end) {
    pass *job = context;
    const tsr_quantizer *quantizer = job->quantizer;
    int8_t buffer[TSR_CHUNK + 2] = {0};
    double largest = 0;
    while (begin < end) {
        const tsr_run run = tsr_walk_run(&quantizer->walk, job->first + begin, job->first + end);
        const int8_t *codes = has_nibbles(quantizer) ? unpack_nibbles(job->codes, begin, run.values.count, buffer)
                                                     : (const int8_t *)job->codes + begin;
        double error =
            (quantizer->input->dtype == TSR_DTYPE_F64 ? f64_run_error : f32_run_error)(quantizer, &run, codes);
        largest = error > largest ? error : largest;
        begin += run.values.count;
    }
    uint64_t bits = *(tsr_u64 *)&largest, seen = 0;
    while (seen < bits && !atomic_compare_exchange_weak(&job->error_bits, &seen, bits))
        continue;
}

double tsr_quantizer_max_error(const tsr_quantizer *quantizer, uint64_t begin, uint64_t end, const void *codes) {
    pass job = {.quantizer = quantizer, .first = begin, .codes = codes};
    tsr_parallel_stretches(end - begin, measure_stretch, &job);
    uint64_t bits = job.error_bits;
    return *(tsr_f64 *)&bits;
}

#include "remote/codec/planes.h"

#include "remote/codec/sample.h"

static tsr_bytes plane(const tsr_plane_coder *coder, tsr_value_layout layout, size_t k) {
    return tsr_bytes_of(coder->room + k * layout.count, layout.count);
}

static void split(const tsr_plane_coder *coder, tsr_value_layout layout, const uint8_t *values, const uint8_t *base) {
    uint8_t *planes[TSR_MAX_WIDTH] = {0};
    for (size_t k = 0; k < layout.width; k++)
        planes[k] = coder->room + k * layout.count;
    coder->kernels->split(values, base, layout.count, layout.width, planes);
}

float tsr_planes_entropy(const tsr_plane_coder *coder, tsr_value_layout layout, const uint8_t *values,
                         const uint8_t *base) {
    split(coder, layout, values, base);
    float bits = 0;
    for (size_t k = 0; k < layout.width; k++) {
        tsr_sample sample = tsr_sample_of(plane(coder, layout, k));
        bits += tsr_sample_entropy(&sample);
    }
    return bits;
}

void tsr_put_planes(const tsr_plane_coder *coder, tsr_value_layout layout, const uint8_t *values, const uint8_t *base,
                    tsr_encoder *out) {
    split(coder, layout, values, base);
    for (size_t k = 0; k < layout.width; k++)
        tsr_put_run(coder->runs, plane(coder, layout, k), out);
}

void tsr_take_planes(const tsr_plane_coder *coder, tsr_decoder *in, tsr_value_layout layout, bool onto_base,
                     uint8_t *values) {
    const uint8_t *planes[TSR_MAX_WIDTH] = {0};
    for (size_t k = 0; k < layout.width; k++)
        planes[k] = tsr_take_run(coder->runs, in, layout.count, coder->room + k * layout.count);
    if (!in->failed)
        coder->kernels->join(planes, layout.count, layout.width, onto_base, values);
}

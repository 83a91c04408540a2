/* A scratch store and a simulated GPU, whose memory the tests reach through the driver and not through the library. */
#ifndef TSR_TEST_GPU_FIXTURE_H
#define TSR_TEST_GPU_FIXTURE_H

#include "device/simulated_cuda.h"
#include "store/fixture.h"
#include "tsrdb_device.h"

#define BLOCK (256 * KIB)

/* Closed by teardown, which then fails if the driver has any object or work left. */
extern tsr_device *gpu, *host;
#define ON_EACH(device) for (tsr_device * (device) = gpu; (device); (device) = (device) == gpu ? host : NULL)

int set_up_gpu(void **state);
int tear_down_gpu(void **state);
#define GPU_TEST(name) cmocka_unit_test_setup_teardown(name, set_up_gpu, tear_down_gpu)

/* All that these give is released by teardown. */
void *kept(void *memory);
tsr_view *kept_view(tsr_view *view);
tsr_view *find(tsr_store *store, const char *name); /* In a snapshot of its own. */
void *gpu_alloc(size_t size);
void *gpu_copy_of(const void *bytes, size_t size);
void *gpu_read(const void *data, size_t size);
void *gpu_stream(void);

/* Queues a write that nothing has waited for yet, as a framework's kernels are queued. */
void gpu_fill_later(void *stream, void *data, int byte, size_t size);

/* Memory of `gpu` or of `host`, and a copy of what it holds. */
void *alloc_on(const tsr_device *device, size_t size);
void *read_from(const tsr_device *device, const void *data, size_t size);

tsr_device_tensor place_for(tsr_view *view, void *data, size_t capacity);

/* Finite values of many magnitudes, which depend on the seed alone. */
float *random_floats(uint64_t seed, size_t count);

void put_tensor(tsr_store *store, const char *name, tsr_tensor tensor);

/* Flips a bit on disk, in a store that has one data file. */
void damage(const fixture *f, uint64_t offset);

#endif

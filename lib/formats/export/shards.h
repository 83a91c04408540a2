/* Joins the shards that the ranks of a distributed checkpoint saved, "NAME@0,0", "NAME@512,0", into the tensor NAME. */
#ifndef TSR_FORMATS_EXPORT_SHARDS_H
#define TSR_FORMATS_EXPORT_SHARDS_H

#include "base/base.h"

/* The length of NAME in the name of a shard that can be joined, or else 0. */
size_t tsr_joined_name_size(const char *name, const tsr_tensor *shard);

/* Hands `whole`, of which the tensor `name` is a shard, to `sink`. It is put together in memory. Returns TSR_ERR_SHAPE
 * unless the shards fill it exactly. */
tsr_status tsr_stream_joined(tsr_snapshot *snap, const char *name, const tsr_tensor *whole, tsr_sink sink,
                             tsr_error *err);

#endif

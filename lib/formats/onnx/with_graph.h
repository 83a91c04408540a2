/* Writes a model from the graph that an import kept (see hollow.h), with the tensors as they are now. */
#ifndef TSR_FORMATS_ONNX_WITH_GRAPH_H
#define TSR_FORMATS_ONNX_WITH_GRAPH_H

#include "formats/export/job.h"

/* Writes job->file_name, and sets `is_used` for each item in it. With a NULL `is_used` the other items go in too.
 * Clears `written`, with a remark, if the graph is not about these tensors, or the options ask for what it cannot take.
 * Returns TSR_ERR_NOT_FOUND, TSR_ERR_SHAPE or TSR_ERR_DTYPE for a tensor that no longer fits it. */
tsr_status tsr_onnx_write_with_graph(tsr_export_job *job, tsr_export_file *graph, bool *is_used, bool *written,
                                     tsr_error *err);

/* The format's writer: with the collection's graph if it has one, or else a model of initializers. */
tsr_status tsr_onnx_write(tsr_export_job *job, tsr_error *err);

#endif

/* An export that goes into a pipe or a device, and so cannot be staged. */
#ifndef TSR_FORMATS_EXPORT_PIPE_H
#define TSR_FORMATS_EXPORT_PIPE_H

#include <stdio.h>

#include "base/base.h"

/* Starts zeroed but for its path. It is opened at the first write, so that a refused export waits for no reader. */
typedef struct {
    const char *path;
    FILE *stream;
} tsr_pipe;

/* Whether the path is that of a pipe, a character device or one of the process's descriptors. */
bool tsr_is_pipe(const char *path);

tsr_sink tsr_pipe_sink(tsr_pipe *pipe);

/* Passes `status` on, unless it is TSR_OK and the last bytes cannot be written. */
tsr_status tsr_pipe_close(tsr_pipe *pipe, tsr_status status, tsr_error *err);

#endif

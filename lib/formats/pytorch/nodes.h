/* A pickle's plain values, as nodes of `tsrdb.structure`. */
#ifndef TSR_FORMATS_PYTORCH_NODES_H
#define TSR_FORMATS_PYTORCH_NODES_H

#include "formats/pytorch/arrays.h"
#include "formats/syntax/node_writer.h"

/* A value of any kind before TSR_PY_GLOBAL. */
void tsr_node_plain(tsr_node_writer *json, tsr_py value);

void tsr_node_bytes(tsr_node_writer *json, tsr_py_bytes bytes);

#endif

/* MIL's ValueType and Value messages. */
#ifndef PIPPIN_FORMATS_MIL_VALUE_H
#define PIPPIN_FORMATS_MIL_VALUE_H

#include "formats/blob.h"
#include "formats/protobuf.h"

/* A tensor, or a state that wraps one. */
pippin_status pippin_mil_read_type(pippin_proto message, pippin_type *out, pippin_error *err);
/* A new constant in the graph of `blobs`. Immediate elements are copied, which aligns them. */
pippin_status pippin_mil_read_constant(pippin_blobs *blobs, pippin_proto message, pippin_value **out,
                                       pippin_error *err);
/* The text of a Value that is one immediate string; else empty. */
pippin_proto pippin_mil_string(pippin_proto message);

#endif

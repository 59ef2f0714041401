/* model.mil, the text that Apple's compiler writes for a program. It is turned into the Program message that a package
 * would hold, so that one reader checks the meaning of both; only the syntax is checked here. */
#ifndef PIPPIN_FORMATS_MIL_TEXT_H
#define PIPPIN_FORMATS_MIL_TEXT_H

#include "base/buffer.h"
#include "base/bytes.h"

enum {
    PIPPIN_MAX_MIL_TEXT = 1 << 30, /* Bytes. */
    PIPPIN_MAX_MIL_DEPTH = 64      /* Blocks, types and the brackets of a constant, inside one another. */
};

pippin_status pippin_mil_text_to_proto(pippin_bytes text, pippin_buffer *out, pippin_error *err);

#endif

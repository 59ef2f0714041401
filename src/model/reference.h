/* What a package is measured against. */
#ifndef PIPPIN_MODEL_REFERENCE_H
#define PIPPIN_MODEL_REFERENCE_H

#include "pippin/model.h"

/* Opens a checkpoint or a package to run in fp32 throughout, KV cache included: with a package's fp16 cache it would
 * share that rounding, and hide it. The options need no `size` or `math`. The caller closes `*out`. */
pippin_status pippin_reference_open(const char *path, pippin_model_options options, pippin_model **out,
                                    pippin_error *err);

/* Opens such a reference anew if it is a checkpoint whose context holds fewer `tokens`. It should have its package's,
 * by which LongRoPE chooses its frequencies. A failure leaves it as it was. */
pippin_status pippin_reference_extend(pippin_model **reference, size_t tokens, pippin_error *err);

#endif

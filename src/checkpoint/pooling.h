/* From an encoder's rows to one embedding. It is all declared fp32, since a sum over tokens may not fit fp16. */
#ifndef PIPPIN_CHECKPOINT_POOLING_H
#define PIPPIN_CHECKPOINT_POOLING_H

#include "checkpoint/families/sentence.h"
#include "graph/builder.h"

/* The indices of the tokens of `x` [1, tokens, ...], from the int32 scalar `first` on. */
pippin_value *pippin_build_token_range(pippin_builder *builder, pippin_value *first, pippin_value *x);

/* `rows` [1, tokens, hidden] to `*out` [1, width], through the poolings and the modules, whose weights it maps. */
pippin_status pippin_build_pooling(pippin_builder *builder, const pippin_sentence_config *config, pippin_value *rows,
                                   pippin_value **out, pippin_error *err);

#endif

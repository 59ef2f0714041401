/* The spellings that suit the Neural Engine. */
#ifndef PIPPIN_EXPORT_NEURAL_ENGINE_H
#define PIPPIN_EXPORT_NEURAL_ENGINE_H

#include "export/export.h"
#include "graph/builder.h"

/* Apple's stand-in for minus infinity, on which that engine's softmax goes wrong. */
#define PIPPIN_NEURAL_ENGINE_LEAST (-40000.0f)

/* For a function whose activations are fp16 [1, tokens, width], of fixed shape. */
pippin_lowering pippin_lower_for_neural_engine;

/* The rows of a checkpoint's matrix from `first` on, in a new shape and format. Nothing is copied. */
pippin_value *pippin_build_matrix_rows(pippin_builder *builder, const pippin_value *matrix, int64_t first,
                                       pippin_shape shape, pippin_quantize format);
pippin_quantize pippin_marked_format(const pippin_value *matrix);

#endif

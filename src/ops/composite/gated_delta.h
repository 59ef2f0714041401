/* Between the parts of gated_delta: the op, its lowering, and the pass that finds the lowered form again. */
#ifndef PIPPIN_OPS_COMPOSITE_GATED_DELTA_H
#define PIPPIN_OPS_COMPOSITE_GATED_DELTA_H

#include "ops/composites.h"

enum { PIPPIN_DELTA_RESULTS = 3 };
enum { PIPPIN_DELTA_MAX_HEADS = 4096, PIPPIN_DELTA_MAX_SIZE = 4096, PIPPIN_DELTA_MAX_LOWERED_ROWS = 1 << 16 };

/* All that decides the ops of a lowered node. Lowering leaves it in the metadata, as a hint. */
typedef struct {
    int32_t rows, prefix, key_heads, key_size, value_heads, value_size;
    bool has_length, has_state;
} pippin_delta_form;

/* False when the function has no such hint, or none that makes sense. */
bool pippin_delta_form_read(const pippin_graph *graph, const pippin_function *function, pippin_delta_form *out);
/* Fills the builder's empty function with one node of that form. Its operands are the inputs, but for those that the
 * form fixes, and its results the outputs. */
const pippin_node *pippin_delta_form_build(pippin_builder *builder, const pippin_delta_form *form);
void pippin_delta_form_note(pippin_builder *builder, const pippin_delta_form *form);

/* Does nothing where the number of rows is flexible, which MIL can only spell as a loop. */
void pippin_gated_delta_lower(pippin_builder *builder, pippin_node *node);

#endif

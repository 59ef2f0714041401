/* Rules that cancel changes of layout. Each gives the better value, or NULL. */
#ifndef PIPPIN_PASSES_LAYOUTS_H
#define PIPPIN_PASSES_LAYOUTS_H

#include "graph/builder.h"

/* Joins a transpose to an earlier one, even across a reshape that only splits axes. */
pippin_value *pippin_simplify_transpose(pippin_builder *builder, pippin_node *node);
/* Moves an elementwise op in front of the transpose that ends a convolution, so that the next one's cancels it. */
pippin_value *pippin_keep_channels_last(pippin_builder *builder, pippin_node *node);

/* Axis 1 to the end, and back. */
pippin_value *pippin_build_channels_last(pippin_builder *builder, pippin_value *x);
pippin_value *pippin_build_channels_first(pippin_builder *builder, pippin_value *x);

#endif

/* Recognises weights that can stay compressed. */
#ifndef PIPPIN_OPS_COMPRESSED_H
#define PIPPIN_OPS_COMPRESSED_H

#include "ops/op.h"

/* Describes a float value of rank 2, or with trailing dimensions of 1, that is a constant or the result of constexpr
 * ops, perhaps under a `transpose`. False for any other value, and for a form that is unusual or damaged: its ops then
 * run, and report what is wrong. */
bool pippin_matrix_source_of(const pippin_value *value, pippin_matrix_source *out);

/* The unsigned type with exactly that many values, or PIPPIN_DTYPE_NONE. */
pippin_dtype pippin_palette_index_type(size_t entries);

static inline bool pippin_node_is_constexpr(const pippin_node *node) {
    return node && !strncmp(node->op, "constexpr_", strlen("constexpr_"));
}

#endif

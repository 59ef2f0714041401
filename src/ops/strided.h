/* Which elements of another value a value holds. Exporters spell one rearrangement in many ways, with reshapes,
 * transposes, slices and tiles. Here all of those are one form, so patterns compare meanings and not spellings. */
#ifndef PIPPIN_OPS_STRIDED_H
#define PIPPIN_OPS_STRIDED_H

#include "graph/builder.h"

enum { PIPPIN_MAX_LOOPS = PIPPIN_MAX_RANK };

/* Nested loops over the elements of `root`, the outermost first. None has size 1, no two could be one, and a stride of
 * 0 repeats. It has no shape, so a reshape leaves it as it is. */
typedef struct {
    pippin_value *root; /* NULL where there is no such form. Every function passes that on. */
    int64_t offset;
    int count;
    struct pippin_loop {
        int64_t size, stride;
    } loops[PIPPIN_MAX_LOOPS];
} pippin_strided;

/* Of a value whose shape is fixed. One that rearranges nothing is its own root. */
pippin_strided pippin_strided_of(const pippin_value *value);
/* The same with a state as the root, for a value that was read from one by the node `*read`. */
pippin_strided pippin_strided_of_state(const pippin_value *value, const pippin_node **read);
/* The operands `x` and `y` of the `op` that made a value, each broadcast to the result. */
bool pippin_match_operands(const pippin_value *value, const char *op, pippin_strided out[2]);
/* The root if the value holds all of it in order, and else the value. */
pippin_value *pippin_match_reshaped(const pippin_value *value);

/* PIPPIN_STRIDED(root, offset, {size, stride}, ...) */
pippin_strided pippin_strided_make(pippin_value *root, int64_t offset, const struct pippin_loop *loops, size_t count);
#define PIPPIN_STRIDED(root, offset, ...)                                                                              \
    pippin_strided_make((root), (offset), (struct pippin_loop[]){__VA_ARGS__},                                         \
                        sizeof((struct pippin_loop[]){__VA_ARGS__}) / sizeof(struct pippin_loop))
/* The loops of `inner` within those of `outer`, whose root and offset it keeps. */
pippin_strided pippin_strided_nest(pippin_strided outer, pippin_strided inner);

/* These see the elements as a tensor of `shape`. The first gives the loops of one axis. */
pippin_strided pippin_strided_axis(pippin_strided x, const pippin_shape *shape, int axis);
pippin_strided pippin_strided_range(pippin_strided x, const pippin_shape *shape, int axis, int64_t begin, int64_t end);
pippin_strided pippin_strided_slice(pippin_strided x, const pippin_shape *shape, const pippin_node *slice);

int64_t pippin_strided_size(pippin_strided x);
bool pippin_strided_equal(pippin_strided a, pippin_strided b);
bool pippin_strided_is_run(pippin_strided x);   /* The elements are adjacent and in order, */
bool pippin_strided_is_whole(pippin_strided x); /* and all that the root has. */

/* Those elements under `shape`. NULL where they repeat, or are no slice of a reshaped root. */
pippin_value *pippin_build_strided(pippin_builder *builder, pippin_strided x, pippin_shape shape);
/* The same for each token of `rows`, [1, tokens, ...], which holds what the root holds for one. The result has
 * [1, tokens] in front of `shape`. */
pippin_value *pippin_build_strided_rows(pippin_builder *builder, pippin_value *rows, pippin_strided x,
                                        pippin_shape shape);

#endif

/* MIL updates a cache by reading the whole state, changing a slice of the copy, and writing it all back. Where the
 * state has not changed in between, the slice is written and read in place; the copies are then dead. */
#include "graph/match.h"
#include "graph/rewrite.h"
#include "ops/state.h"
#include "passes/passes.h"

#define BOUNDS_OF(node)                                                                                                \
    {"begin", pippin_node_arg(node, "begin")}, {"end", pippin_node_arg(node, "end")},                                  \
        {"stride", pippin_node_arg(node, "stride")}, {"begin_mask", pippin_node_arg(node, "begin_mask")},              \
        {"end_mask", pippin_node_arg(node, "end_mask")}, {                                                             \
        "squeeze_mask", pippin_node_arg(node, "squeeze_mask")                                                          \
    }

static void write_in_place(pippin_builder *builder, pippin_node *write) {
    pippin_value *state = pippin_node_arg(write, "input"), *data = pippin_node_arg(write, "data");
    const pippin_node *update = pippin_match(data, "slice_update");
    pippin_state_part part;
    if (!pippin_match_state_part(pippin_node_arg(update, "x"), &part) || part.state != state ||
        !pippin_shape_equal(&part.shape, &state->type.shape) || !pippin_state_part_is_current(&part, write))
        return;
    pippin_build_node(builder, "state_update",
                      PIPPIN_ARGS({"input", state}, {"update", pippin_node_arg(update, "update")}, BOUNDS_OF(update)),
                      NULL, 0);
    /* Later readers of the changed copy find the same in the state. */
    pippin_replace(data, pippin_build(builder, "read_state", state->type, PIPPIN_ARGS({"input", state})));
    pippin_node_remove(builder->function, write);
}

static void read_in_place(pippin_builder *builder, pippin_node *slice) {
    pippin_state_part part;
    if (!pippin_match_state_part(pippin_node_arg(slice, "x"), &part)) return;
    pippin_state_part touched = part;
    if (!pippin_narrow_state_part(&touched, slice, 1)) touched = part;
    if (!pippin_state_part_is_current(&touched, slice)) return;
    int32_t sizes[PIPPIN_MAX_RANK];
    for (int axis = 0; axis < part.shape.rank; axis++) sizes[axis] = pippin_saturate_int32(part.shape.dims[axis]);
    pippin_replace(
        slice->outputs[0],
        pippin_build(builder, "state_slice", slice->outputs[0]->type,
                     PIPPIN_ARGS({"input", part.state}, {"part", pippin_build_int(builder, (int32_t)part.index)},
                                 {"part_shape", pippin_build_ints(builder, sizes, part.shape.rank)},
                                 BOUNDS_OF(slice))));
}

static void in_place(pippin_builder *builder, pippin_node *node, void *context) {
    (void)context;
    if (!strcmp(node->op, "write_state"))
        write_in_place(builder, node);
    else if (!strcmp(node->op, "slice_by_index"))
        read_in_place(builder, node);
}

pippin_status pippin_states_in_place(pippin_graph *graph, pippin_function *function, pippin_error *err) {
    return function->states.count ? pippin_rewrite(graph, function, in_place, NULL, err) : PIPPIN_OK;
}

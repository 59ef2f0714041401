/* The hint that a lowered gated_delta leaves in the metadata, one for each function. */
#include <stdio.h>
#include <stdlib.h>

#include "kernels/delta.h"
#include "ops/composite/gated_delta.h"

enum { KEY_SIZE = 256, FIELDS = 8 };

static const char *key_for(const pippin_function *function, char key[KEY_SIZE]) {
    snprintf(key, KEY_SIZE, "pippin.gated_delta.%s", function->name);
    return key;
}

void pippin_delta_form_note(pippin_builder *builder, const pippin_delta_form *form) {
    char key[KEY_SIZE], text[12 * FIELDS];
    snprintf(text, sizeof text, "%d %d %d %d %d %d %d %d", form->rows, form->prefix, form->key_heads, form->key_size,
             form->value_heads, form->value_size, form->has_length, form->has_state);
    builder->failed |= !pippin_graph_set_metadata(builder->graph, key_for(builder->function, key), text);
}

bool pippin_delta_form_read(const pippin_graph *graph, const pippin_function *function, pippin_delta_form *out) {
    static const long limits[FIELDS][2] = {{1, PIPPIN_DELTA_MAX_LOWERED_ROWS},
                                           {1, PIPPIN_DELTA_MAX_LOWERED_ROWS},
                                           {1, PIPPIN_DELTA_MAX_HEADS},
                                           {1, PIPPIN_DELTA_MAX_SIZE},
                                           {1, PIPPIN_DELTA_MAX_HEADS},
                                           {1, PIPPIN_DELTA_MAX_SIZE},
                                           {0, 1},
                                           {0, 1}};
    char key[KEY_SIZE], *end;
    const char *text = pippin_graph_metadata(graph, key_for(function, key));
    if (!text) return false;
    int32_t n[FIELDS];
    for (size_t i = 0; i < FIELDS; i++, text = end) {
        long number = strtol(text, &end, 10);
        if (end == text || number < limits[i][0] || number > limits[i][1]) return false;
        n[i] = (int32_t)number;
    }
    *out = (pippin_delta_form){n[0], n[1], n[2], n[3], n[4], n[5], n[6], n[7]};
    return out->prefix <= out->rows && out->value_heads % out->key_heads == 0;
}

static pippin_value *blank(pippin_builder *builder, pippin_dtype dtype, pippin_shape shape) {
    return pippin_build_input(builder, "operand", dtype, shape, shape);
}

const pippin_node *pippin_delta_form_build(pippin_builder *builder, const pippin_delta_form *form) {
    int64_t rows = form->rows, heads = form->value_heads, width = heads * form->value_size;
    int64_t channels = 2 * (int64_t)form->key_heads * form->key_size + width;
    pippin_delta_operands in = {.x = blank(builder, PIPPIN_FP16, PIPPIN_SHAPE(1, rows, channels)),
                                .a = blank(builder, PIPPIN_FP16, PIPPIN_SHAPE(1, rows, heads)),
                                .b = blank(builder, PIPPIN_FP16, PIPPIN_SHAPE(1, rows, heads)),
                                .gate = blank(builder, PIPPIN_FP16, PIPPIN_SHAPE(1, rows, width)),
                                .taps = blank(builder, PIPPIN_FP32, PIPPIN_SHAPE(PIPPIN_DELTA_TAPS, channels)),
                                .rates = blank(builder, PIPPIN_FP32, PIPPIN_SHAPE(heads)),
                                .biases = blank(builder, PIPPIN_FP32, PIPPIN_SHAPE(heads)),
                                .gain = blank(builder, PIPPIN_FP32, PIPPIN_SHAPE(form->value_size)),
                                .epsilon = blank(builder, PIPPIN_FP32, (pippin_shape){0}),
                                .key_heads = form->key_heads};
    if (form->has_state) {
        in.history = blank(builder, PIPPIN_FP32, PIPPIN_SHAPE(1, PIPPIN_DELTA_HISTORY, channels));
        in.state = blank(builder, PIPPIN_FP32, PIPPIN_SHAPE(1, heads, form->key_size, form->value_size));
    }
    if (form->has_length) in.length = blank(builder, PIPPIN_INT32, PIPPIN_SHAPE(1));
    if (form->prefix < rows) {
        in.prefix = pippin_build_int(builder, form->prefix);
        in.starts = blank(builder, PIPPIN_INT32, PIPPIN_SHAPE(1, rows));
    }
    const pippin_node *node = pippin_build_gated_delta(builder, &in);
    for (size_t i = 0; node && i < (form->has_state ? node->output_count : 1); i++)
        pippin_build_output(builder, "result", node->outputs[i]);
    return node;
}

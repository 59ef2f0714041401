/* Which weights are compressed, and what may then be asked of the package. */
#include <inttypes.h>
#include <math.h>

#include "ops/compressed.h"
#include "tasks/validate/validation.h"
#include "weights/decode.h"

enum { MAX_NAMES_SHOWN = 4, MAX_CHAIN = 4 /* Of constexpr ops; real packages have two. */ };

/* docs/reference/validate.md derives these from measurements. Coarsest first. */
typedef enum { COARSE_FOUR_BITS, BLOCKS_OF_FOUR_BITS, SIX_BITS, EIGHT_BITS, FLOATS } precision;
static const pippin_parity_limits usual_limits[] = {
    {"4-bit", 0.4, 0.6, 1.7, 0.35},   {"4-bit", 0.2, 0.7, 1.35, 0.35},    {"6-bit", 0.1, 0.8, 1.15, 0.35},
    {"8-bit", 0.03, 0.88, 1.06, 0.1}, {"float", 0.005, 0.95, 1.02, 0.02},
};

/* The constant that holds a weight's elements; NULL for what is computed. */
static const pippin_value *stored_elements(const pippin_value *value) {
    static const char *const names[] = {
        "data", "indices", "quantized_data", "nonzero_data", "indices_nonzero_data", "source_val"};
    for (int depth = 0; depth < MAX_CHAIN && value && pippin_node_is_constexpr(value->producer); depth++) {
        const pippin_node *node = value->producer;
        value = NULL;
        for (size_t i = 0; i < PIPPIN_COUNT(names) && !value; i++) value = pippin_node_arg(node, names[i]);
    }
    return value && value->data ? value : NULL;
}

static bool is_compressed(const pippin_value *value) {
    return pippin_node_is_constexpr(value->producer) && strcmp(value->producer->op, "constexpr_cast") != 0;
}

static unsigned bits_of(const pippin_value *value) {
    pippin_matrix_source source;
    if (pippin_matrix_source_of(value, &source)) return pippin_dtype_bits(source.data.dtype);
    const pippin_value *stored = stored_elements(value);
    return pippin_dtype_bits((stored ? stored : value)->type.dtype);
}

static double given_or(double given, double fallback) { return given >= 0 ? given : fallback; }

static precision precision_of(const pippin_value *value) {
    unsigned bits = is_compressed(value) ? bits_of(value) : 64;
    if (bits > 4) return bits > 8 ? FLOATS : bits > 6 ? EIGHT_BITS : SIX_BITS;
    pippin_matrix_source source;
    bool blocks = pippin_matrix_source_of(value, &source) && source.scale.array.data &&
                  pippin_block_columns(&source, &source.scale) <= PIPPIN_INT8_BLOCK;
    return bits == 4 && blocks ? BLOCKS_OF_FOUR_BITS : COARSE_FOUR_BITS;
}

pippin_parity_limits pippin_parity_limits_of(const pippin_validation *v) {
    size_t coarsest = FLOATS;
    for (const pippin_node *node = pippin_graph_function(v->graph, NULL)->first; node; node = node->next)
        for (size_t i = 0; i < node->arg_count && !pippin_node_is_constexpr(node); i++)
            coarsest = pippin_min(coarsest, precision_of(node->args[i].value));
    const pippin_parity_limits *usual = &usual_limits[coarsest];
    const pippin_validate_options *given = v->options;
    return (pippin_parity_limits){
        .format = usual->format,
        .max_kl = given_or(given->max_kl, usual->max_kl),
        .min_top1 = given_or(given->min_top1, usual->min_top1),
        .max_perplexity_ratio = given_or(given->max_perplexity_ratio, usual->max_perplexity_ratio),
        .max_probability_difference = given_or(given->max_probability_difference, usual->max_probability_difference)};
}

typedef struct {
    pippin_map seen; /* By the address of the elements, which functions and a tied head share. */
    size_t compressed, by_bits[65];
    pippin_buffer plain; /* The names of the others. */
} census;

static bool all_finite(const pippin_matrix_source *source, const pippin_blocks *blocks, size_t per_block) {
    size_t count = blocks->array.data ? pippin_block_count(source, blocks) * per_block : 0;
    for (size_t i = 0; i < count; i++)
        if (!isfinite(pippin_array_float(blocks->array, i))) return false;
    return true;
}

static bool is_multiplied(const pippin_node *node, const pippin_arg *arg) {
    return !strcmp(arg->name, "weight") || (!strcmp(node->op, "matmul") && arg->value->type.shape.rank == 2);
}

static void count_weight(pippin_validation *v, census *work, const pippin_node *node, const pippin_arg *arg) {
    const pippin_value *value = arg->value, *stored = stored_elements(value);
    bool compressed = is_compressed(value);
    if (!stored || !(compressed || is_multiplied(node, arg))) return;
    if (pippin_map_get(&work->seen, &stored->data, sizeof stored->data)) return;
    work->plain.failed |= !pippin_map_put(&work->seen, &stored->data, sizeof stored->data, work);
    const char *name = value->name ? value->name : pippin_node_label(node);
    if (!compressed) {
        pippin_buffer_add(&work->plain, &name, sizeof name);
        return;
    }
    work->compressed++;
    work->by_bits[pippin_min(bits_of(value), 64)]++;
    pippin_matrix_source source;
    if (!pippin_matrix_source_of(value, &source)) return;
    size_t entries = source.palette.array.data ? (size_t)1 << pippin_dtype_bits(source.data.dtype) : 0;
    if (!all_finite(&source, &source.scale, 1) || !all_finite(&source, &source.palette, entries))
        pippin_check_fault(v, "%s has a scale or palette entry that is not finite", name);
}

static pippin_status report(pippin_validation *v, const census *work, pippin_error *err) {
    PIPPIN_TRY(pippin_buffer_status(&work->plain, err));
    const char *const *plain = (const void *)work->plain.data;
    size_t left_out = work->plain.size / sizeof *plain;
    pippin_json_put_int(&v->figures, "quantized_weights", (int64_t)work->compressed);
    pippin_json_begin_array(&v->figures, "unquantized_weights");
    for (size_t i = 0; i < left_out; i++) pippin_json_put_string(&v->figures, NULL, plain[i]);
    pippin_json_end_array(&v->figures);

    pippin_buffer text = {0};
    pippin_buffer_format(&text, "%zu weight%s quantised", work->compressed, work->compressed == 1 ? " is" : "s are");
    for (size_t bits = 0; bits < PIPPIN_COUNT(work->by_bits); bits++)
        if (work->by_bits[bits]) pippin_buffer_format(&text, ", %zu of them to %zu bits", work->by_bits[bits], bits);
    pippin_buffer_format(&text, "; %zu left out", left_out);
    for (size_t i = 0; work->compressed && i < pippin_min(left_out, MAX_NAMES_SHOWN + 1); i++)
        pippin_buffer_format(&text, "%s%s", i ? ", " : ": ", i < MAX_NAMES_SHOWN ? plain[i] : "...");
    pippin_check_note(v, "%s", pippin_buffer_text(&text));
    v->notes.failed |= text.failed;
    pippin_buffer_free(&text);

    const pippin_json *exported;
    int64_t claimed;
    PIPPIN_TRY(pippin_validation_export_report(v, &exported, err));
    if (pippin_json_int(pippin_json_get(pippin_json_get(exported, "weights"), "quantized"), &claimed) &&
        claimed != (int64_t)work->compressed)
        pippin_check_fault(v, "the export report counts %" PRId64 " quantised weights", claimed);
    return PIPPIN_OK;
}

pippin_status pippin_check_quantization(pippin_validation *v, pippin_error *err) {
    census work = {0};
    for (size_t i = 0; i < v->graph->function_count; i++)
        for (const pippin_node *node = v->graph->functions[i].first; node; node = node->next)
            for (size_t j = 0; j < node->arg_count && !pippin_node_is_constexpr(node); j++)
                count_weight(v, &work, node, &node->args[j]);
    pippin_status status = report(v, &work, err);
    pippin_map_free(&work.seen);
    pippin_buffer_free(&work.plain);
    return status;
}

#include "tasks/convert/budget.h"

#include <math.h>

#include "ops/composites.h"
#include "ops/compressed.h"
#include "tasks/convert/sensitivity.h"

/* The first that is allowed is the one that is measured. int8 is not among them: it is not calibrated, and so can lose
 * more than lut6 where it matters most. */
static const pippin_quantize FORMATS[] = {PIPPIN_QUANTIZE_NL4, PIPPIN_QUANTIZE_LUT4, PIPPIN_QUANTIZE_LUT6,
                                          PIPPIN_QUANTIZE_LUT8, PIPPIN_QUANTIZE_NONE};

static const pippin_quantize *formats_for(pippin_quantize marked) {
    return pippin_has_block_scales(marked) ? FORMATS : FORMATS + 1;
}

static double bits_in(pippin_matrix_source source, pippin_quantize format) {
    source.quantize = format;
    pippin_quantize_plan plan = pippin_quantize_plan_for(&source);
    return 8 * (double)(plan.data_bytes + plan.table_bytes);
}

static pippin_quantize smallest_format(const pippin_matrix_source *source, pippin_quantize marked) {
    pippin_quantize smallest = source->quantize;
    for (const pippin_quantize *format = formats_for(marked); source->quantize == marked && *format; format++)
        if (bits_in(*source, *format) < bits_in(*source, smallest)) smallest = *format;
    return smallest;
}

/* What the budget leaves once each matrix has its smallest format. */
static double spare_bits(const pippin_calibration *calibration, pippin_quantize marked, double *weights) {
    double used = *weights = 0;
    for (size_t i = 0; i < calibration->count; i++) {
        const pippin_matrix_source *source = &calibration->matrices[i].source;
        *weights += (double)source->rows * (double)source->columns;
        used += bits_in(*source, smallest_format(source, marked));
    }
    return calibration->conversion->options.bits * *weights - used;
}

pippin_status pippin_budget_check(const pippin_calibration *calibration, pippin_quantize marked, pippin_error *err) {
    double weights, spare = spare_bits(calibration, marked, &weights), bits = calibration->conversion->options.bits;
    if (spare >= 0) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_ARGUMENT,
                       "%s: needs at least %.2f bits a weight with its scales and palettes, not %g",
                       calibration->conversion->source, ceil((bits - spare / weights) * 100) / 100, bits);
}

/* Makes the change of format that still fits and saves the most loss for each bit. False when there is none. */
static bool widen_one(const pippin_calibration *calibration, pippin_quantize marked, pippin_losses *losses,
                      pippin_quantize *chosen, double *spare) {
    struct {
        size_t matrix;
        pippin_quantize format;
        double cost, gain;
    } best = {0};
    for (size_t i = 0; i < calibration->count; i++) {
        const pippin_matrix_source *source = &calibration->matrices[i].source;
        for (const pippin_quantize *format = formats_for(marked); source->quantize == marked && *format; format++) {
            double cost = bits_in(*source, *format) - bits_in(*source, chosen[i]);
            double gain = cost > 0 && cost <= *spare ? (losses[i][chosen[i]] - losses[i][*format]) / cost : 0;
            if (gain > best.gain) best.matrix = i, best.format = *format, best.cost = cost, best.gain = gain;
        }
    }
    if (!best.format) return false;
    chosen[best.matrix] = best.format;
    *spare -= best.cost;
    return true;
}

static pippin_status mark(const pippin_calibration *calibration, const pippin_quantize *chosen, pippin_graph *graph,
                          pippin_error *err) {
    pippin_builder builder = {.graph = graph};
    for (size_t i = 0; i < graph->function_count; i++)
        for (pippin_node *node = graph->functions[i].first; node; node = node->next) {
            const pippin_calibrated_matrix *matrix =
                pippin_node_is_constexpr(node) ? pippin_calibration_find(calibration, node->outputs[0]) : NULL;
            if (matrix) pippin_mark_quantized(&builder, node, chosen[matrix - calibration->matrices]);
        }
    return pippin_builder_status(&builder, err);
}

pippin_status pippin_budget_spend(pippin_calibration *calibration, pippin_quantize marked, pippin_graph *graph,
                                  pippin_error *err) {
    pippin_losses *losses = pippin_arena_new(&calibration->arena, pippin_losses, calibration->count);
    pippin_quantize *chosen = pippin_arena_new(&calibration->arena, pippin_quantize, calibration->count);
    if (!losses || !chosen) return pippin_fail_nomem(err);
    PIPPIN_TRY(pippin_measure_sensitivity(calibration, marked, formats_for(marked), losses, err));
    for (size_t i = 0; i < calibration->count; i++)
        chosen[i] = smallest_format(&calibration->matrices[i].source, marked);
    double weights, spare = spare_bits(calibration, marked, &weights);
    while (widen_one(calibration, marked, losses, chosen, &spare)) continue;
    return mark(calibration, chosen, graph, err);
}

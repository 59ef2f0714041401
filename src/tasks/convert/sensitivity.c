/* The source runs on a short text once for each matrix, and an observer adds to that matrix's results what rounding it
 * to the first format would change. Small losses grow with the square of that change, so a sample of the rows is enough
 * to scale the loss to the other formats. */
#include "tasks/convert/sensitivity.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "weights/decode.h"

enum { OPENING = 4, PIECES = 4, MAX_TOKENS = 96, SAMPLED_PANELS = 4 };

typedef struct {
    const pippin_calibration *calibration;
    const pippin_quantize *formats;
    pippin_compute alone; /* Without the pool, which a task may not use. */
    pippin_model *model;
    pippin_sequence *sequence;
    int32_t tokens[MAX_TOKENS];
    size_t count;
    float *logits, *probabilities; /* Of the source. */

    const pippin_calibrated_matrix *matrix; /* The one that is rounded, or NULL. */
    const pippin_op_call *call;
    float *inputs; /* The call's, as they are once the matrix has its factors. */
    double squares[SAMPLED_PANELS][PIPPIN_QUANTIZE_FORMATS]; /* Of the changes. */
    const float *moved;
    double row_losses[MAX_TOKENS];
    atomic_bool failed;
} probe;

/* Up to 32 rows of the matrix. */
typedef struct {
    pippin_matrix_source plain, rounded;
    uint8_t *memory;
} panel;

/* The caller frees `memory` whatever the result. A weight that fp16 cannot hold is reported when it is written. */
static bool round_panel(probe *p, size_t first, pippin_quantize format, panel *out) {
    pippin_matrix_source plain = p->matrix->source;
    plain.rows = pippin_min(plain.rows - first, PIPPIN_PANEL);
    plain.data.data = (const uint8_t *)plain.data.data + pippin_dtype_bytes(plain.data.dtype, first * plain.columns);
    plain.quantize = format;
    plain.mapped = false;
    plain.row_factors = NULL; /* They change only the scales. */
    pippin_quantize_plan plan = pippin_quantize_plan_for(&plain);
    *out = (panel){.plain = plain, .memory = calloc(1, plan.data_bytes + plan.table_bytes)};
    uint8_t *codes = out->memory ? out->memory + plan.table_bytes : NULL;
    out->rounded = pippin_quantized_source(&plain, codes, out->memory);
    if (codes && pippin_quantize_matrix(&p->alone, &plain, "", p->matrix->importance, codes, out->memory, NULL) !=
                     PIPPIN_ERR_NOMEM)
        return true;
    p->failed = true;
    return false;
}

/* Returns the sum of the squares of the changes to a panel's results, and makes them if `apply`. */
static double change_products(probe *p, size_t first, pippin_quantize format, bool apply) {
    const pippin_matrix_source *whole = &p->matrix->source;
    size_t rows = pippin_min(pippin_count(p->call->in[0]) / whole->columns, MAX_TOKENS);
    const float *x[MAX_TOKENS];
    for (size_t row = 0; row < rows; row++) x[row] = p->inputs + row * whole->columns;
    _Alignas(64) float before[MAX_TOKENS][PIPPIN_PANEL], after[MAX_TOKENS][PIPPIN_PANEL];
    double squares = 0;
    panel part;
    if (round_panel(p, first, format, &part)) {
        pippin_multiply_decoded(&p->alone.kernels.matrix, &part.plain, 0, x, rows, 1, *before);
        pippin_multiply_decoded(&p->alone.kernels.matrix, &part.rounded, 0, x, rows, 1, *after);
        for (size_t row = 0; row < rows; row++)
            for (size_t i = 0; i < part.plain.rows; i++) {
                float change = after[row][i] - before[row][i];
                if (row) squares += (double)change * change; /* The first token's inputs dwarf the others'. */
                if (apply) pippin_floats(p->call->out)[row * whole->rows + first + i] += change;
            }
    }
    free(part.memory);
    return squares;
}

static void round_products(void *context, size_t task, int thread) {
    (void)thread;
    probe *p = context;
    change_products(p, task * PIPPIN_PANEL, *p->formats, true);
}

static void sample_products(void *context, size_t task, int thread) {
    (void)thread;
    probe *p = context;
    size_t panels = pippin_divide_up(p->matrix->source.rows, PIPPIN_PANEL);
    size_t first = panels * (2 * task + 1) / (2 * SAMPLED_PANELS) * PIPPIN_PANEL;
    for (const pippin_quantize *format = p->formats; *format; format++)
        p->squares[task][*format] = change_products(p, first, *format, false);
}

static void change_linear(probe *p, pippin_pool *pool) {
    const pippin_matrix_source *source = &p->matrix->source;
    size_t count = pippin_count(p->call->in[0]);
    if (!(p->inputs = malloc(count * sizeof *p->inputs))) {
        p->failed = true;
        return;
    }
    for (size_t i = 0; i < count; i++)
        p->inputs[i] = pippin_floats(p->call->in[0])[i] /
                       (source->column_factors ? source->column_factors[i % source->columns] : 1);
    pippin_pool_run(pool, sample_products, p, SAMPLED_PANELS);
    pippin_pool_run(pool, round_products, p, pippin_divide_up(source->rows, PIPPIN_PANEL));
    free(p->inputs);
}

/* A tied table's samples are replaced by those of its products, which come later. */
static void round_look_up(void *context, size_t token, int thread) {
    (void)thread;
    probe *p = context;
    size_t id = (size_t)((const int32_t *)p->call->in[1]->data)[token], columns = p->matrix->source.columns;
    float *row = pippin_floats(p->call->out) + token * columns;
    for (const pippin_quantize *format = p->formats; *format && (format == p->formats || token < SAMPLED_PANELS);
         format++) {
        panel part;
        bool rounded = round_panel(p, id - id % PIPPIN_PANEL, *format, &part);
        for (size_t j = 0; rounded && j < columns; j++) {
            float before, after;
            pippin_decode_row(&p->alone.kernels.matrix, &part.plain, id % PIPPIN_PANEL, j, 1, &before);
            pippin_decode_row(&p->alone.kernels.matrix, &part.rounded, id % PIPPIN_PANEL, j, 1, &after);
            if (format == p->formats) row[j] = after;
            if (token < SAMPLED_PANELS) p->squares[token][*format] += (double)(after - before) * (after - before);
        }
        free(part.memory);
    }
}

static pippin_status observe(void *context, const pippin_op_call *call, double seconds) {
    (void)seconds;
    probe *p = context;
    if (!p->matrix || pippin_calibration_matrix_of(p->calibration, call->node) != p->matrix) return PIPPIN_OK;
    pippin_pool *pool = call->compute->pool;
    p->call = call;
    if (!strcmp(call->node->op, "linear")) {
        change_linear(p, pool);
    } else {
        pippin_pool_run(pool, round_look_up, p, pippin_count(call->in[1]));
    }
    pippin_release_rows(&p->matrix->source, 0, p->matrix->source.rows);
    return p->failed ? pippin_fail_nomem(p->calibration->conversion->err) : PIPPIN_OK;
}

static pippin_status run(probe *p, pippin_error *err) {
    pippin_feed feed = {.sequence = p->sequence, .tokens = p->tokens, .count = p->count, .wanted = p->count};
    pippin_sequence_rewind(p->sequence, 0);
    PIPPIN_TRY(pippin_decoder_feed(&feed, 1, err));
    p->moved = feed.logits;
    return PIPPIN_OK;
}

/* To the second order, a KL divergence is half the variance of the logits' change. */
static void measure_row(void *context, size_t row, int thread) {
    (void)thread;
    probe *p = context;
    size_t width = p->model->decoder.vocab_size;
    double mean = 0, square = 0;
    for (size_t i = row * width; i < (row + 1) * width; i++) {
        double change = p->moved[i] - p->logits[i], weighted = change * p->probabilities[i];
        mean += weighted, square += weighted * change;
    }
    p->row_losses[row] = fmax(square - mean * mean, 0) / 2;
}

static pippin_status run_source(probe *p, pippin_error *err) {
    PIPPIN_TRY(pippin_calibration_model_open(p->calibration->conversion, p->count, PIPPIN_QUANTIZE_NONE, &p->model));
    PIPPIN_TRY(pippin_sequence_create(&p->model->decoder, &p->sequence, err));
    pippin_frame_observe(pippin_sequence_frame(p->sequence), observe, p);
    PIPPIN_TRY(run(p, err));
    size_t width = p->model->decoder.vocab_size, size = p->count * width;
    if (!(p->logits = calloc(2 * size, sizeof(float)))) return pippin_fail_nomem(err);
    memcpy(p->logits, p->moved, size * sizeof(float));
    p->probabilities = p->logits + size;
    for (size_t first = 0; first < size; first += width) {
        double top = -INFINITY, sum = 0;
        for (size_t i = first; i < first + width; i++) top = fmax(top, p->logits[i]);
        for (size_t i = first; i < first + width; i++) sum += exp(p->logits[i] - top);
        for (size_t i = first; i < first + width; i++) p->probabilities[i] = (float)(exp(p->logits[i] - top) / sum);
    }
    return PIPPIN_OK;
}

static pippin_status measure_matrix(probe *p, double *losses, pippin_error *err) {
    memset(p->squares, 0, sizeof p->squares);
    PIPPIN_TRY(run(p, err));
    pippin_pool_run(p->calibration->conversion->export.compute->pool, measure_row, p, p->count);
    double loss = 0;
    pippin_losses squares = {0};
    for (size_t row = 0; row < p->count; row++) loss += sqrt(p->row_losses[row]) / (double)p->count;
    loss *= loss; /* A plain mean of so few tokens would follow one or two of them. */
    for (const pippin_quantize *format = p->formats; *format; format++) {
        for (size_t i = 0; i < SAMPLED_PANELS; i++) squares[*format] += p->squares[i][*format];
        losses[*format] = squares[*p->formats] > 0 ? loss * squares[*format] / squares[*p->formats] : 0;
    }
    return PIPPIN_OK;
}

/* It opens as the second run does, which is a chat if any is. After an arbitrary first token a model may be on the edge
 * of another attention sink, and every early matrix then seems vital. The ends of runs follow, where a chat has its
 * answer. */
static void choose_tokens(probe *p) {
    const pippin_calibration_text *text = &p->calibration->text;
    p->count = pippin_min(pippin_min(text->count, text->length), MAX_TOKENS);
    size_t runs = text->count / text->length, size = p->count > OPENING ? (p->count - OPENING) / PIECES : 0;
    memcpy(p->tokens, text->tokens + (runs > 1) * text->length, p->count * sizeof *p->tokens);
    for (size_t run = 1; runs > 1 && run <= pippin_min(runs, PIECES); run++)
        memcpy(p->tokens + p->count - run * size, text->tokens + run * text->length - size, size * sizeof *p->tokens);
}

pippin_status pippin_measure_sensitivity(const pippin_calibration *calibration, pippin_quantize marked,
                                         const pippin_quantize *formats, pippin_losses *losses, pippin_error *err) {
    const pippin_export_options *export = &calibration->conversion->export;
    probe p = {.calibration = calibration, .formats = formats, .alone = *export->compute};
    p.alone.pool = NULL;
    choose_tokens(&p);
    pippin_status status = run_source(&p, err);
    for (size_t i = 0; status == PIPPIN_OK && i < calibration->count; i++) {
        p.matrix = &calibration->matrices[i];
        if (p.matrix->source.quantize == marked) status = measure_matrix(&p, losses[i], err);
        if (status == PIPPIN_OK)
            status = pippin_report_progress(export->progress, PIPPIN_STAGE_MEASURE, i + 1, calibration->count, err);
    }
    free(p.logits);
    pippin_sequence_destroy(p.sequence);
    pippin_model_close(p.model);
    return status;
}

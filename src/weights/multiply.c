/* The one copy of the blocking and threading. Each thread owns a range of panels, the same in every pass. A task is a
 * slice of such a range for a block of rows, and never splits a sum.
 *
 * Rows that fit one tile are bound by memory: a thread reads its range as one or two streams, prefetching a
 * fixed distance down each, and its next slice goes on down the same streams. More rows take one panel at a time, which
 * stays in the cache while tile after tile passes over it, and between them prefetch the next. A level may take
 * many tiles in one call, as a span. */
#include "weights/multiply.h"

#include <assert.h>

#include "weights/decode.h"
#include "weights/packed.h"

/* Tuning. None of these changes a result. */
enum {
    ROW_BLOCK_BYTES = 512 << 10, /* Of rounded inputs, which stay in the L2 cache while the weights pass. */
    SPAN_ROWS = 192,             /* Rows that share the decoding or unpacking of a panel, */
    LEAST_SPAN_ROWS = 24,        /* and the fewest for which unpacking pays. */
    SLICE_WORK = 1 << 17,        /* A range is cut into slices of at least this much work, */
    MAX_SLICES = 8,              /* which a thread that is done can take over. */
    ROWS_PER_READ = 8,           /* Multiplying this many rows takes about as long as reading the weights. */
};

enum { LINE = 64, MAX_STREAMS = 2, MAX_SUMS = SPAN_ROWS * PIPPIN_PANEL };
_Static_assert(SPAN_ROWS % PIPPIN_MAX_TILE_ROWS == 0 && MAX_STREAMS * PIPPIN_MAX_TILE_ROWS <= SPAN_ROWS,
               "a span is whole tiles, and fits MAX_SUMS");

typedef enum { INPUT_INT8, INPUT_INT16, INPUT_FLOAT, INPUT_FORMS } input_form;

/* Rows in each form that some matrix takes. Rounded ones are [tile][block][row of the tile]. */
typedef struct {
    const pippin_kernels *kernels;
    size_t rows, columns;
    bool needed[INPUT_FORMS];
    const float *const *floats;
    uint8_t *rounded[INPUT_FORMS];
} inputs;

/* `rows` rows times `streams` panels that are `stride` panels apart. Its sums are [stream][row][channel]. */
typedef struct {
    size_t panel, streams, stride;
    size_t row, rows;
} span;

typedef struct product product;
struct product {
    const inputs *x;
    /* The panels of all parts are numbered through; `compute_span` gets them numbered within a part. */
    size_t parts, part_panels[PIPPIN_MAX_PROJECTIONS];
    void (*compute_span)(const product *job, size_t part, span at);
    const pippin_projection *projections;
    const pippin_gated_mlp *mlp;
    const inputs *hidden;
    size_t panels, owners, slices, block_rows, blocks;
};

static input_form form_for(const pippin_matrix *matrix) {
    if (!matrix->packed.panels) return INPUT_FLOAT;
    return matrix->packed.layout.format == PIPPIN_PANEL_INT16 ? INPUT_INT16 : INPUT_INT8;
}

static size_t row_bytes(const inputs *x, input_form form) {
    if (form == INPUT_INT8) return x->columns / PIPPIN_INT8_BLOCK * sizeof(pippin_int8_block);
    return pippin_divide_up(x->columns, PIPPIN_INT16_BLOCK) * sizeof(pippin_int16_block);
}

static inputs plan_inputs(const pippin_compute *compute, const float *const *floats, size_t rows,
                          const pippin_projection *projections, size_t count, pippin_carver *scratch) {
    inputs x = {.kernels = &compute->kernels, .rows = rows, .floats = floats};
    for (size_t i = 0; i < count; i++) {
        x.columns = projections[i].matrix->source.columns;
        x.needed[form_for(projections[i].matrix)] = true;
    }
    for (input_form form = 0; form < INPUT_FLOAT; form++)
        if (x.needed[form]) x.rounded[form] = pippin_carve(scratch, rows * row_bytes(&x, form));
    return x;
}

/* For the tile that starts at `row`. */
static size_t tile_rows_at(const inputs *x, size_t row) {
    return pippin_min(x->rows - row, x->kernels->matrix.tile_rows);
}
static void *tile_at(const inputs *x, input_form form, size_t row) {
    return x->rounded[form] + row * row_bytes(x, form);
}

static void round_task(void *context, size_t task, int thread) {
    (void)thread;
    const inputs *x = context;
    const pippin_matrix_tiles *tiles = &x->kernels->matrix;
    size_t first = task * tiles->tile_rows, rows = tile_rows_at(x, first);
    for (size_t i = 0; i < rows; i++) {
        const float *row = x->floats[first + i];
        if (x->needed[INPUT_INT8])
            tiles->round_int8(row, x->columns, (pippin_int8_block *)tile_at(x, INPUT_INT8, first) + i, rows);
        if (x->needed[INPUT_INT16])
            tiles->round_int16(row, x->columns, (pippin_int16_block *)tile_at(x, INPUT_INT16, first) + i, rows);
    }
}

static void round_inputs(pippin_pool *pool, inputs *x) {
    if (!x->needed[INPUT_INT8] && !x->needed[INPUT_INT16]) return;
    pippin_pool_run(x->rows * x->columns < PIPPIN_PARALLEL_WORK ? NULL : pool, round_task, x,
                    pippin_divide_up(x->rows, x->kernels->matrix.tile_rows));
}

/* Each tile that passes over a panel prefetches as large a share of the next as it has of the block's `rows`. */
static void aim_prefetch(const product *job, pippin_packed_tile *tile, size_t row) {
    const pippin_panel_layout *layout = tile->layout;
    size_t before = row % job->block_rows, rows = pippin_min(job->x->rows - (row - before), job->block_rows);
    tile->prefetch_step = layout->block_bytes * tile->rows / rows;
    tile->ahead = tile->rows == rows ? job->x->kernels->matrix.prefetch_bytes
                                     : layout->panel_bytes + layout->panel_bytes * before / rows;
}

static bool takes_spans(const pippin_matrix_tiles *tiles, const pippin_matrix *matrix, size_t rows) {
    return rows >= LEAST_SPAN_ROWS && tiles->packed_span[matrix->packed.layout.format];
}

static void multiply_packed(const product *job, const pippin_matrix *matrix, span at, size_t header, float *sums) {
    const inputs *x = job->x;
    const pippin_matrix_tiles *tiles = &x->kernels->matrix;
    const pippin_panel_layout *layout = &matrix->packed.layout;
    for (size_t row = at.row, end = at.row + at.rows; row < end;) {
        bool many = takes_spans(tiles, matrix, end - row);
        pippin_packed_tile tile = {.layout = layout,
                                   .panel = matrix->packed.panels + at.panel * layout->panel_bytes,
                                   .streams = at.streams,
                                   .stream_bytes = at.stride * layout->panel_bytes,
                                   .header = header,
                                   .x = tile_at(x, form_for(matrix), row),
                                   .rows = many ? end - row - (end - row) % tiles->tile_rows : tile_rows_at(x, row),
                                   .sums = sums + (row - at.row) * PIPPIN_PANEL};
        aim_prefetch(job, &tile, row);
        (many ? tiles->packed_span : tiles->packed_tile)[layout->format](&tile);
        row += tile.rows;
    }
}

static void compute_sums(const product *job, const pippin_matrix *matrix, span at, float *sums) {
    const inputs *x = job->x;
    if (!matrix->packed.panels) {
        pippin_multiply_decoded(&x->kernels->matrix, &matrix->source, at.panel * PIPPIN_PANEL, x->floats + at.row,
                                at.rows, 1, sums);
        return;
    }
    multiply_packed(job, matrix, at, 0, sums);
    if (!matrix->packed.refined) return;
    _Alignas(LINE) float fine[MAX_SUMS];
    multiply_packed(job, matrix, at, 1, fine);
    x->kernels->vector.add(sums, fine, sums, at.streams * at.rows * PIPPIN_PANEL);
}

static void store_span(const inputs *x, const float *sums, span at, const pippin_projection *to) {
    for (size_t stream = 0; stream < at.streams; stream++, sums += at.rows * PIPPIN_PANEL) {
        size_t column = (at.panel + stream * at.stride) * PIPPIN_PANEL, left = to->matrix->source.rows - column;
        const float *bias = to->bias ? to->bias + column : NULL;
        if (left >= PIPPIN_PANEL) {
            x->kernels->matrix.store_sums(sums, at.rows, bias, to->out + at.row, column);
            continue;
        }
        for (size_t row = 0; row < at.rows; row++)
            for (size_t i = 0; i < left; i++) {
                float sum = sums[row * PIPPIN_PANEL + i];
                to->out[at.row + row][column + i] = bias ? sum + bias[i] : sum;
            }
    }
}

_Static_assert(MAX_STREAMS == 2, "any two listed panels are one stride apart");

static void project_span(const product *job, size_t part, span at) {
    const pippin_projection *projection = &job->projections[part];
    /* The lines that will take the results are far apart, and seldom in the cache. */
    for (size_t row = at.row; at.streams == 1 && row < at.row + at.rows; row++)
        for (size_t i = 0; i < PIPPIN_PANEL; i += LINE / sizeof(float))
            __builtin_prefetch(projection->out[row] + at.panel * PIPPIN_PANEL + i, 1);
    _Alignas(LINE) float sums[MAX_SUMS];
    span stored = at;
    if (projection->panels) {
        stored.panel = (size_t)projection->panels[at.panel];
        stored.stride = (size_t)projection->panels[at.panel + (at.streams - 1) * at.stride] - stored.panel;
    }
    compute_sums(job, projection->matrix, stored, sums);
    store_span(job->x, sums, at, projection);
}

/* A panel of the hidden layer is one int8 block of the inputs of `down`. */
static void round_span(const inputs *hidden, const float *sums, span at) {
    for (size_t stream = 0; stream < at.streams; stream++)
        for (size_t row = at.row, rows; row < at.row + at.rows; row += rows, sums += rows * PIPPIN_PANEL) {
            rows = tile_rows_at(hidden, row);
            pippin_int8_block *blocks = tile_at(hidden, INPUT_INT8, row);
            hidden->kernels->matrix.round_int8(sums, rows * PIPPIN_PANEL,
                                               blocks + (at.panel + stream * at.stride) * rows, 1);
        }
}

static void add_gate_bias(const product *job, span at, float *sums) {
    assert(at.streams == 1);
    size_t first = at.panel * PIPPIN_PANEL;
    float bias[PIPPIN_PANEL] = {0}, *rows[SPAN_ROWS];
    memcpy(bias, job->mlp->gate_bias + first,
           pippin_min(job->mlp->gate->source.rows - first, PIPPIN_PANEL) * sizeof *bias);
    for (size_t row = 0; row < at.rows; row++) rows[row] = sums + row * PIPPIN_PANEL;
    job->x->kernels->matrix.store_sums(sums, at.rows, bias, rows, 0);
}

static void gate_span(const product *job, size_t part, span at) {
    assert(job->mlp->up || job->mlp->activation);
    _Alignas(LINE) float gate[MAX_SUMS], up[MAX_SUMS];
    compute_sums(job, job->mlp->gate, at, gate);
    if (job->mlp->up) compute_sums(job, job->mlp->up, at, up);
    if (job->mlp->gate_bias) add_gate_bias(job, at, gate);
    const pippin_vector_kernels *kernels = &job->x->kernels->vector;
    size_t count = at.streams * at.rows * PIPPIN_PANEL;
    if (job->mlp->activation) job->mlp->activation(gate, gate, count);
    if (job->mlp->up) (job->mlp->activation ? kernels->mul : kernels->silu_mul)(gate, up, gate, count);
    if (job->hidden->needed[INPUT_INT8])
        round_span(job->hidden, gate, at);
    else
        store_span(job->x, gate, at, &job->projections[part]);
}

/* A tile prefetches what lies ahead of it, so the start of each stream is asked for here, all at once. It is inlined
 * because GCC drops a call to a function that only prefetches. */
static inline __attribute__((always_inline)) void start_streams(const product *job, const pippin_matrix *matrix,
                                                                size_t first, size_t streams, size_t stride) {
    size_t panel_bytes = matrix->packed.layout.panel_bytes;
    for (size_t at = 0; at < pippin_min(job->x->kernels->matrix.prefetch_bytes, panel_bytes); at += LINE)
        for (size_t stream = 0; stream < streams; stream++)
            __builtin_prefetch(matrix->packed.panels + (first + stream * stride) * panel_bytes + at);
}

/* Whole tiles that cut `rows` into parts of about `most` at the most, as equal as may be. */
static size_t even_rows(const pippin_matrix_tiles *tiles, size_t rows, size_t most) {
    return pippin_round_up(pippin_divide_up(rows, pippin_divide_up(rows, most)), tiles->tile_rows);
}

static void compute_slice(const product *job, size_t part, size_t first, size_t end, size_t slice, size_t row) {
    bool decoded = job->x->needed[INPUT_FLOAT];
    const pippin_matrix_tiles *tiles = &job->x->kernels->matrix;
    size_t rows = pippin_min(job->x->rows - row, job->block_rows);
    bool many = decoded || takes_spans(tiles, job->projections[part].matrix, rows);
    size_t span_rows = many ? even_rows(tiles, rows, SPAN_ROWS) : tiles->tile_rows;
    bool streaming = !decoded && rows <= tiles->tile_rows;
    /* Streams of equal length, each a run of panels; then what is left over, side by side too. */
    size_t streams = streaming && !(job->mlp && job->mlp->gate_bias) ? tiles->streams : 1;
    size_t length = (end - first) / streams, rest = (end - first) % streams;
    if (streaming && !slice) {
        start_streams(job, job->projections[part].matrix, first, length ? streams : rest, pippin_max(length, 1));
        if (job->mlp && job->mlp->up)
            start_streams(job, job->mlp->up, first, length ? streams : rest, pippin_max(length, 1));
    }
    span at = {.streams = streams, .stride = length};
    for (at.panel = first + length * slice / job->slices; at.panel < first + length * (slice + 1) / job->slices;
         at.panel++)
        for (at.row = row; at.row < row + rows; at.row += span_rows) {
            at.rows = pippin_min(row + rows - at.row, span_rows);
            job->compute_span(job, part, at);
        }
    if (rest && slice + 1 == job->slices)
        job->compute_span(job, part,
                          (span){.panel = end - rest, .streams = rest, .stride = 1, .row = row, .rows = rows});
}

/* The pool starts each thread on an equal run of the tasks, so those of one owner come together. */
static void product_task(void *context, size_t task, int thread) {
    (void)thread;
    const product *job = context;
    size_t slice = task % job->slices, block = task / job->slices % job->blocks,
           owner = task / job->slices / job->blocks;
    size_t first = job->panels * owner / job->owners, end = job->panels * (owner + 1) / job->owners;
    for (size_t part = 0, base = 0; part < job->parts; base += job->part_panels[part++]) {
        size_t from = pippin_max(first, base), to = pippin_min(end, base + job->part_panels[part]);
        if (from < to) compute_slice(job, part, from - base, to - base, slice, block * job->block_rows);
    }
}

static size_t choose_block_rows(const inputs *x) {
    size_t tile_rows = x->kernels->matrix.tile_rows, most = SPAN_ROWS;
    if (x->rows <= tile_rows) return tile_rows;
    if (!x->needed[INPUT_FLOAT])
        most = pippin_max(ROW_BLOCK_BYTES / row_bytes(x, x->needed[INPUT_INT16] ? INPUT_INT16 : INPUT_INT8), tile_rows);
    return even_rows(&x->kernels->matrix, x->rows, most);
}

static void run_product(pippin_pool *pool, product *job) {
    const inputs *x = job->x;
    for (size_t part = 0; part < job->parts; part++) {
        const pippin_projection *own = &job->projections[part];
        job->panels += job->part_panels[part] =
            own->panels ? own->panel_count : pippin_panel_count(&own->matrix->source);
    }
    if (!job->panels) return;
    job->block_rows = choose_block_rows(x);
    size_t threads = (size_t)pippin_pool_threads(pool), weights = job->panels * PIPPIN_PANEL * x->columns;
    /* Work is in weights, times the rows over ROWS_PER_READ. */
    size_t work = (job->mlp ? 2 : 1) * weights * pippin_divide_up(pippin_min(x->rows, job->block_rows), ROWS_PER_READ);
    job->owners = work < PIPPIN_PARALLEL_WORK ? 1 : pippin_min(threads, job->panels);
    size_t most = job->owners == 1 ? 1 : pippin_min(job->panels / job->owners, MAX_SLICES);
    job->slices = pippin_max(pippin_min(work / job->owners / SLICE_WORK, most), 1);
    job->blocks = pippin_divide_up(x->rows, job->block_rows);
    pippin_pool_run(pool, product_task, job, job->owners * job->blocks * job->slices);
}

static void project(pippin_pool *pool, const inputs *x, const pippin_projection *projections, size_t count) {
    run_product(pool, &(product){.x = x, .parts = count, .compute_span = project_span, .projections = projections});
}

size_t pippin_multiply_scratch(const pippin_compute *compute, size_t rows, const pippin_projection *projections,
                               size_t count) {
    pippin_carver counter = {0};
    plan_inputs(compute, NULL, rows, projections, count, &counter);
    return counter.used;
}

void pippin_multiply(const pippin_compute *compute, const float *const *x, size_t rows,
                     const pippin_projection *projections, size_t count, void *scratch) {
    assert(count <= PIPPIN_MAX_PROJECTIONS);
    if (!rows) return;
    inputs rounded = plan_inputs(compute, x, rows, projections, count, &(pippin_carver){scratch});
    round_inputs(compute->pool, &rounded);
    project(compute->pool, &rounded, projections, count);
}

typedef struct {
    inputs x, hidden;
    float **hidden_rows; /* Floats, unless `down` takes int8. */
} mlp_plan;

static mlp_plan plan_mlp(const pippin_compute *compute, const float *const *x, size_t rows, const pippin_gated_mlp *mlp,
                         pippin_carver *scratch) {
    mlp_plan plan = {
        .x = plan_inputs(compute, x, rows, (pippin_projection[]){{mlp->gate}, {mlp->up}}, mlp->up ? 2 : 1, scratch)};
    if (form_for(mlp->down) != INPUT_INT8) {
        plan.hidden_rows = pippin_carve(scratch, rows * sizeof *plan.hidden_rows);
        for (size_t row = 0; row < rows; row++) {
            float *floats = pippin_carve(scratch, mlp->gate->source.rows * sizeof *floats);
            if (plan.hidden_rows) plan.hidden_rows[row] = floats;
        }
    }
    plan.hidden =
        plan_inputs(compute, (const float *const *)plan.hidden_rows, rows, &(pippin_projection){mlp->down}, 1, scratch);
    return plan;
}

size_t pippin_gated_mlp_scratch(const pippin_compute *compute, size_t rows, const pippin_gated_mlp *mlp) {
    pippin_carver counter = {0};
    plan_mlp(compute, NULL, rows, mlp, &counter);
    return counter.used;
}

void pippin_gated_mlp_run(const pippin_compute *compute, const float *const *x, size_t rows,
                          const pippin_gated_mlp *mlp, float *const *out, void *scratch) {
    if (!rows) return;
    mlp_plan plan = plan_mlp(compute, x, rows, mlp, &(pippin_carver){scratch});
    round_inputs(compute->pool, &plan.x);
    run_product(compute->pool, &(product){.x = &plan.x,
                                          .parts = 1,
                                          .compute_span = gate_span,
                                          .projections = &(pippin_projection){mlp->gate, NULL, plan.hidden_rows},
                                          .mlp = mlp,
                                          .hidden = &plan.hidden});
    if (plan.hidden_rows) round_inputs(compute->pool, &plan.hidden);
    project(compute->pool, &plan.hidden, &(pippin_projection){.matrix = mlp->down, .bias = mlp->down_bias, .out = out},
            1);
}

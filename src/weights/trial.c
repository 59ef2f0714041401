#include "weights/trial.h"

#include <assert.h>
#include <math.h>
#include <pthread.h>

#include "base/clock.h"
#include "base/pages.h"
#include "weights/multiply.h"
#include "weights/packed.h"

/* The rows make a whole tall tile and one with an odd number. The best round counts: the first also wakes the unit that
 * does the arithmetic, and a disturbance only ever slows one down. */
enum { OUTPUTS = 4 * PIPPIN_PANEL, COLUMNS = 1024, ROWS = 2 * PIPPIN_MAX_TILE_ROWS - 1, ROUNDS = 7 };
enum { HOLDER, CHALLENGER, SIDES };
static const double MARGIN = 1.05;

typedef struct {
    _Alignas(PIPPIN_CACHE_LINE) uint8_t panels[2 * OUTPUTS * COLUMNS];
    _Alignas(PIPPIN_CACHE_LINE) uint8_t scratch[2 * ROWS * COLUMNS];
    uint32_t codes[OUTPUTS * COLUMNS / 4];
    uint16_t scales[OUTPUTS * COLUMNS / PIPPIN_INT8_BLOCK];
    float x[ROWS][COLUMNS], out[SIDES][ROWS][OUTPUTS];
} operands;

static uint32_t next_random(uint64_t *state) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(*state >> 32);
}

static void fill_operands(operands *o) {
    uint64_t state = 1;
    for (size_t i = 0; i < PIPPIN_COUNT(o->codes); i++) o->codes[i] = next_random(&state);
    for (size_t i = 0; i < PIPPIN_COUNT(o->scales); i++)
        o->scales[i] = (next_random(&state) & 0x83ff) | 0x3c00; /* From 1 to 2, of either sign. */
    for (size_t row = 0; row < ROWS; row++)
        for (size_t i = 0; i < COLUMNS; i++) o->x[row][i] = (float)next_random(&state) * 0x1p-31f - 1;
}

static bool wins_with(const pippin_matrix_source *source, const pippin_compute sides[SIDES], operands *o,
                      double (*clock)(void)) {
    pippin_matrix matrix = {.source = *source};
    if (!pippin_packed_plan(source, &matrix.packed)) return false;
    size_t bytes = pippin_panel_count(source) * matrix.packed.layout.panel_bytes;
    assert(bytes <= sizeof o->panels);
    matrix.packed.panels = memset(o->panels, 0, bytes);
    pippin_packed_fill(&sides[HOLDER], source, &matrix.packed);

    double best[SIDES] = {INFINITY, INFINITY};
    for (int round = 0; round < ROUNDS; round++) {
        for (int side = 0; side < SIDES; side++) {
            const float *x[ROWS];
            float *out[ROWS];
            for (size_t row = 0; row < ROWS; row++) x[row] = o->x[row], out[row] = o->out[side][row];
            pippin_projection projection = {.matrix = &matrix, .out = out};
            assert(pippin_multiply_scratch(&sides[side], ROWS, &projection, 1) <= sizeof o->scratch);
            double start = clock();
            pippin_multiply(&sides[side], x, ROWS, &projection, 1, o->scratch);
            best[side] = fmin(best[side], clock() - start);
        }
        if (memcmp((const uint8_t *)o->out[HOLDER], (const uint8_t *)o->out[CHALLENGER], sizeof *o->out) != 0)
            return false;
    }
    return best[CHALLENGER] * MARGIN < best[HOLDER];
}

bool pippin_wins_trial(const pippin_kernels *challenger, const pippin_kernels *holder, double (*clock)(void)) {
    operands *o = pippin_pages_alloc(sizeof *o, false);
    if (!o) return false;
    fill_operands(o);
    const pippin_compute sides[SIDES] = {[HOLDER] = {*holder}, [CHALLENGER] = {*challenger}};
    const pippin_array scales = {PIPPIN_FP16, o->scales};
    const pippin_matrix_source sources[] = {
        {OUTPUTS, COLUMNS, {PIPPIN_INT4, o->codes}, .scale = {scales, 1, PIPPIN_INT8_BLOCK}},
        {OUTPUTS, COLUMNS, {PIPPIN_INT8, o->codes}, .scale = {scales, 1, COLUMNS}},
        {OUTPUTS, COLUMNS, {PIPPIN_UINT4, o->codes}, .palette = {scales, PIPPIN_PALETTE_SHARE, COLUMNS}},
    };
    bool wins = true;
    for (size_t i = 0; wins && i < PIPPIN_COUNT(sources); i++) wins = wins_with(&sources[i], sides, o, clock);
    pippin_pages_free(o, sizeof *o);
    return wins;
}

static bool challenger_won;

static void hold_trial(void) {
    pippin_cpu_level challenger, holder;
    if (!pippin_cpu_challenger(&challenger) || pippin_cpu_choose(&holder, NULL) != PIPPIN_OK) return;
    const pippin_kernels kernels[] = {pippin_kernels_select(challenger), pippin_kernels_select(holder)};
    challenger_won = pippin_wins_trial(&kernels[0], &kernels[1], pippin_seconds);
}

pippin_status pippin_choose_level(pippin_cpu_level *out, pippin_error *err) {
    PIPPIN_TRY(pippin_cpu_choose(out, err));
    pippin_cpu_level challenger;
    if (!pippin_cpu_challenger(&challenger)) return PIPPIN_OK;
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, hold_trial);
    if (challenger_won) *out = challenger;
    return PIPPIN_OK;
}

#include "tasks/validate/unfold.h"

#include "weights/decode.h"
#include "weights/folding.h"

/* So many weights give a ratio within 1%, and factors lie 9% apart. */
enum { SAMPLE = 512 };

/* A column speaks against a factor that makes its squared error this many times larger. Chance does not. */
#define CLEARLY_WORSE 4

/* Sums of products of stored and source weights. */
typedef struct {
    double stored, both, source;
} products;

static void add_pair(products *sums, double stored, double source) {
    sums->stored += stored * stored, sums->both += stored * source, sums->source += source * source;
}

static double error_with(products sums, double factor) {
    return sums.stored - 2 * factor * sums.both + factor * factor * sums.source;
}

static float factor_or(double ratio, float otherwise) {
    float factor = pippin_round_factor(ratio);
    return factor >= PIPPIN_LEAST_FACTOR && factor <= PIPPIN_GREATEST_FACTOR ? factor : otherwise;
}

void pippin_guess_factors(const pippin_matrix_tiles *tiles, const pippin_matrix_source *stored,
                          const pippin_matrix_source *source, pippin_paired_rows paired, bool vector, float *factors) {
    size_t count = vector ? 1 : pippin_min(source->columns, SAMPLE);
    for (size_t i = 0; i < paired.count; i++) {
        float found[SAMPLE], wanted[SAMPLE];
        size_t here = paired.first_stored + i, there = paired.first_source + i;
        pippin_decode_row(tiles, stored, vector ? 0 : here, vector ? here : 0, count, found);
        pippin_decode_row(tiles, source, vector ? 0 : there, vector ? there : 0, count, wanted);
        products sums = {0};
        for (size_t j = 0; j < count; j++) add_pair(&sums, found[j], wanted[j]);
        factors[i] = factor_or(sums.source / sums.both, NAN);
    }
}

void pippin_confirm_factors(const pippin_matrix_tiles *tiles, const pippin_matrix_source *stored,
                            const pippin_matrix_source *source, pippin_paired_rows paired, float *factors) {
    for (size_t first = 0; first < source->columns; first += SAMPLE) {
        size_t count = pippin_min(source->columns - first, SAMPLE);
        products sums[SAMPLE] = {0};
        for (size_t i = 0; i < pippin_min(paired.count, SAMPLE); i++) {
            float found[SAMPLE], wanted[SAMPLE];
            pippin_decode_row(tiles, stored, paired.first_stored + i, first, count, found);
            pippin_decode_row(tiles, source, paired.first_source + i, first, count, wanted);
            for (size_t j = 0; j < count; j++) add_pair(&sums[j], found[j], wanted[j]);
        }
        for (size_t j = 0; j < count; j++) {
            float *factor = &factors[first + j];
            if (isnan(*factor)) *factor = factor_or(sums[j].both / sums[j].source, 1);
            if (error_with(sums[j], *factor) > CLEARLY_WORSE * error_with(sums[j], 1)) *factor = 1;
        }
    }
}

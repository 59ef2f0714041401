/* Rounding a panel of 32 rows, [column][row], to the levels of a format. Private to this folder. */
#ifndef PIPPIN_WEIGHTS_LEVELS_H
#define PIPPIN_WEIGHTS_LEVELS_H

#include "weights/importance.h"

enum { PIPPIN_MAX_PALETTE = 256, PIPPIN_MAX_PANEL_PALETTES = 4 };

/* A weight is its row's scale times an entry of its palette. All are fp16 numbers. */
typedef struct {
    unsigned bits;
    size_t group; /* Rows that share a palette. */
    float scales[PIPPIN_PANEL];
    float entries[PIPPIN_MAX_PANEL_PALETTES][PIPPIN_MAX_PALETTE]; /* In ascending order. */
} pippin_panel_palettes;

typedef struct {
    const pippin_matrix_tiles *tiles;
    const pippin_importance *importance; /* May be NULL. */
    size_t rows, columns;
    const float *weights; /* They fit fp16. Missing rows are zeros. */
    float *errors;        /* With an importance, scratch as large as `weights`. */
    uint8_t *codes;       /* The result, a byte for each weight. */
} pippin_rounded_panel;

/* The caller sets `bits` and `group`. */
void pippin_panel_fit_palettes(const pippin_rounded_panel *panel, pippin_panel_palettes *palettes);
/* For palettes that were fitted to this panel, or to another. */
void pippin_panel_fit_scales(const pippin_rounded_panel *panel, pippin_panel_palettes *palettes);
void pippin_panel_round_to_palettes(const pippin_rounded_panel *panel, const pippin_panel_palettes *palettes);

extern const float pippin_uneven_levels[16];

/* To those levels or else to int4, with a scale per block. `scales` receives [block][row]. */
void pippin_panel_round_blocks(const pippin_rounded_panel *panel, bool uneven, float *scales);

#endif

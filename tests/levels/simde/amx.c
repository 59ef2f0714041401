#include "amx.h"

#include <assert.h>
#include <stdint.h>
#include <string.h>

/* Palette 1. */
enum { TILES = 8, MAX_ROWS = 16, MAX_ROW_BYTES = 64 };

typedef struct {
    size_t rows, row_bytes; /* Zero until it is configured. */
    union {
        int8_t bytes[MAX_ROWS][MAX_ROW_BYTES];
        uint32_t words[MAX_ROWS][MAX_ROW_BYTES / 4];
    };
} tile_register;

static _Thread_local tile_register registers[TILES];

static tile_register *configured(int tile) {
    assert(tile >= 0 && tile < TILES && registers[tile].rows && registers[tile].row_bytes % 4 == 0);
    return &registers[tile];
}

void amx_release(void) { memset(registers, 0, sizeof registers); }

void amx_load_config(const void *config) {
    const uint8_t *bytes = config;
    assert(bytes[0] == 1);
    for (int i = 1; i < 64; i++) assert(!bytes[i] || (i >= 16 && i < 32) || (i >= 48 && i < 56));
    amx_release();
    for (int tile = 0; tile < TILES; tile++) {
        tile_register *t = &registers[tile];
        t->row_bytes = bytes[16 + 2 * tile] | bytes[17 + 2 * tile] << 8;
        t->rows = bytes[48 + tile];
        assert(t->row_bytes <= MAX_ROW_BYTES && t->rows <= MAX_ROWS && !t->rows == !t->row_bytes);
    }
}

void amx_zero(int tile) { memset(configured(tile)->bytes, 0, sizeof registers->bytes); }

void amx_load(int tile, const void *base, size_t stride) {
    tile_register *t = configured(tile);
    for (size_t row = 0; row < t->rows; row++) memcpy(t->bytes[row], (const char *)base + row * stride, t->row_bytes);
}

void amx_store(int tile, void *base, size_t stride) {
    const tile_register *t = configured(tile);
    for (size_t row = 0; row < t->rows; row++) memcpy((char *)base + row * stride, t->bytes[row], t->row_bytes);
}

void amx_dot_signed(int destination, int first, int second) {
    assert(destination != first && destination != second && first != second);
    tile_register *c = configured(destination);
    const tile_register *a = configured(first), *b = configured(second);
    assert(c->rows == a->rows && c->row_bytes == b->row_bytes && a->row_bytes / 4 == b->rows);
    for (size_t m = 0; m < c->rows; m++)
        for (size_t k = 0; k < a->row_bytes / 4; k++)
            for (size_t n = 0; n < c->row_bytes / 4; n++)
                for (size_t i = 0; i < 4; i++) c->words[m][n] += a->bytes[m][4 * k + i] * b->bytes[k][4 * n + i];
}

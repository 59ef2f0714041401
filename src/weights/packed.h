/* The copy of a matrix that fast math multiplies. Private to this folder, but for a back end that copies it. */
#ifndef PIPPIN_WEIGHTS_PACKED_H
#define PIPPIN_WEIGHTS_PACKED_H

#include "weights/file_rows.h"
#include "weights/matrix.h"

/* Of the weight cache's keys. Raise it when quantising or packing the same source gives other bytes. */
enum { PIPPIN_PACKED_VERSION = 3 };

typedef struct {
    pippin_panel_layout layout;
    uint32_t flip;   /* Bits of the source's codes that are stored inverted. */
    float offset;    /* The one that all the source's blocks share. */
    bool negated;    /* Integers and scales both have the opposite sign. */
    bool lossless;   /* pippin_packed_row may be called. */
    bool refined;    /* The palettes need their second header as well. */
    uint8_t *panels; /* NULL when the matrix is read from its source. */
} pippin_packed;

struct pippin_matrix {
    pippin_matrix_source described;
    pippin_matrix_source source; /* The same, after any quantising or copying. */
    pippin_packed packed;
    pippin_file_rows *file_rows; /* Unless NULL, rows are read from here. */
};

static inline size_t pippin_panel_count(const pippin_matrix_source *source) {
    return pippin_divide_up(source->rows, PIPPIN_PANEL);
}

static inline bool pippin_has_wide_palettes(const pippin_matrix_source *source) {
    return source->palette.array.data && pippin_dtype_bits(source->data.dtype) > 4;
}

/* Fills in all but `refined` and `panels`. False for a matrix that no packed format suits. */
bool pippin_packed_plan(const pippin_matrix_source *source, pippin_packed *out);
/* Fills zeroed `panels`, in parallel, releasing the mapped source as it goes. */
void pippin_packed_fill(const pippin_compute *compute, const pippin_matrix_source *source, pippin_packed *packed);
/* Equal to the decoded row, without reading the source's data or block scales. */
void pippin_packed_row(const pippin_matrix_tiles *tiles, const pippin_matrix_source *source,
                       const pippin_packed *packed, size_t row, float *out);

#endif

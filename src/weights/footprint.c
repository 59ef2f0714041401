#include "weights/footprint.h"

#include "weights/packed.h"

pippin_footprint pippin_matrix_footprint(const pippin_matrix *matrix) {
    const pippin_matrix_source *source = &matrix->source;
    const pippin_panel_layout *layout = &matrix->packed.layout;
    if (matrix->packed.panels)
        return (pippin_footprint){pippin_panel_count(source) * layout->panel_bytes,
                                  layout->format == PIPPIN_PANEL_INT16 ? 16 : 8};
    return (pippin_footprint){pippin_dtype_bytes(source->data.dtype, source->rows * source->columns), 32};
}

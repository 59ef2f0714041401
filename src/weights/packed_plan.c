/* Which packed format, if any, suits a source. */
#include <math.h>

#include "weights/decode.h"
#include "weights/packed.h"
#include "weights/palette.h"

/* Smaller float matrices, such as a classifier's head, take no time, and so keep all their precision. */
enum { MIN_ROUNDED_WEIGHTS = 1 << 16 };
/* So do fp32 ones up to the size of a decision head's, whose makers chose that type for its precision. */
enum { MAX_KEPT_FP32_WEIGHTS = 1 << 18 };

static bool uniform_offset(const pippin_matrix_source *source, float *out) {
    enum { WHOLE_BYTES = 8 }; /* Elements that make whole bytes in every type. */
    pippin_array array = source->offset.array;
    *out = 0;
    if (!array.data) return true;
    size_t count = pippin_block_count(source, &source->offset), whole = count / WHOLE_BYTES * WHOLE_BYTES;
    double first = pippin_array_float(array, 0);
    for (size_t i = 0; i < count; i = i + 1 == WHOLE_BYTES ? whole : i + 1)
        if (pippin_array_float(array, i) != first) return false;
    size_t period = pippin_dtype_bytes(array.dtype, WHOLE_BYTES), size = pippin_dtype_bytes(array.dtype, whole);
    *out = (float)first;
    if (first != 0 && pippin_dtype_is_float(array.dtype)) return false; /* Its differences are rounded. */
    return !whole || memcmp(array.data, (const uint8_t *)array.data + period, size - period) == 0;
}

/* Wider scales may lose their last bits to fp16, but must not leave its normal range. */
static bool block_scales_suit(const pippin_matrix_source *source) {
    if (pippin_block_columns(source, &source->scale) % PIPPIN_INT8_BLOCK) return false;
    if (source->scale.array.dtype == PIPPIN_FP16) return true;
    for (size_t i = 0, count = pippin_block_count(source, &source->scale); i < count; i++) {
        float scale = fabsf((float)pippin_array_float(source->scale.array, i));
        if (!(scale <= PIPPIN_FP16_MAX) || (scale < 0x1p-14f && pippin_round_to_fp16(scale) != scale)) return false;
    }
    return true;
}

static bool palettes_suit(const pippin_matrix_source *source) {
    size_t rows = pippin_block_rows(source, &source->palette);
    if (source->data.dtype != PIPPIN_UINT4 || pippin_block_columns(source, &source->palette) != source->columns ||
        (rows != source->rows && rows % PIPPIN_PALETTE_SHARE))
        return false;
    for (size_t i = 0, count = pippin_block_count(source, &source->palette) * PIPPIN_PALETTE_SIZE; i < count; i++)
        if (!isfinite((float)pippin_array_float(source->palette.array, i))) return false;
    return true;
}

static bool choose_code_format(const pippin_matrix_source *source, pippin_packed *out) {
    pippin_dtype dtype = source->data.dtype;
    if (source->palette.array.data) {
        out->layout.format = PIPPIN_PANEL_PALETTE4;
        return palettes_suit(source);
    }
    if (dtype == PIPPIN_INT4 || dtype == PIPPIN_UINT4) {
        /* Nibbles that are not centred on 8 are a palette of whole numbers. */
        out->layout.format = out->offset == (dtype == PIPPIN_INT4 ? 0 : 8) ? PIPPIN_PANEL_INT4 : PIPPIN_PANEL_PALETTE4;
        out->flip = dtype == PIPPIN_INT4 ? 0x88888888 : 0;
        return true;
    }
    out->layout.format = PIPPIN_PANEL_INT8;
    if (dtype == PIPPIN_INT8) return out->offset == 0;
    /* code - 127 overflows an int8, but 127 - code does not. */
    out->negated = out->offset == 127;
    out->flip = out->negated ? 0x7f7f7f7f : 0x80808080;
    return dtype == PIPPIN_UINT8 && (out->negated || out->offset == 128);
}

static bool plan_codes(const pippin_matrix_source *source, pippin_packed *out) {
    bool block_scales = source->scale.array.data && pippin_block_columns(source, &source->scale) < source->columns;
    if (!uniform_offset(source, &out->offset) || !choose_code_format(source, out) ||
        (block_scales && !block_scales_suit(source)))
        return false;
    pippin_panel_layout *layout = &out->layout;
    if (layout->format == PIPPIN_PANEL_PALETTE4)
        layout->header_bytes = 2 * sizeof(pippin_panel_header);
    else if (!block_scales)
        layout->header_bytes = offsetof(pippin_panel_header, palettes);
    layout->scale_bytes = block_scales ? PIPPIN_PANEL * sizeof(uint16_t) : 0;
    layout->block_bytes =
        layout->scale_bytes + pippin_dtype_bytes(source->data.dtype, PIPPIN_PANEL * PIPPIN_INT8_BLOCK);
    layout->panel_bytes = layout->header_bytes + source->columns / PIPPIN_INT8_BLOCK * layout->block_bytes;
    out->lossless = !block_scales || source->scale.array.dtype == PIPPIN_FP16;
    return true;
}

/* No byte shuffle looks up so many entries, so the weights are decoded, and rounded to int8 with a scale per block. */
static bool plan_wide_palettes(const pippin_matrix_source *source, pippin_panel_layout *layout) {
    layout->format = PIPPIN_PANEL_INT8;
    layout->scale_bytes = PIPPIN_PANEL * sizeof(uint16_t);
    layout->block_bytes = layout->scale_bytes + PIPPIN_PANEL * PIPPIN_INT8_BLOCK;
    layout->panel_bytes = source->columns / PIPPIN_INT8_BLOCK * layout->block_bytes;
    return source->palette.array.dtype == PIPPIN_FP16 && source->rows * source->columns >= MIN_ROUNDED_WEIGHTS;
}

bool pippin_packed_plan(const pippin_matrix_source *source, pippin_packed *out) {
    *out = (pippin_packed){.layout.columns = source->columns};
    if (!source->rows || !source->columns || source->columns % PIPPIN_INT8_BLOCK) return false;
    if (pippin_has_wide_palettes(source)) return plan_wide_palettes(source, &out->layout);
    if (!pippin_dtype_is_float(source->data.dtype)) return plan_codes(source, out);
    pippin_panel_layout *layout = &out->layout;
    size_t column_bytes = PIPPIN_PANEL * sizeof(int16_t);
    layout->format = PIPPIN_PANEL_INT16;
    layout->scale_bytes = PIPPIN_PANEL * sizeof(float);
    layout->block_bytes = layout->scale_bytes + PIPPIN_INT16_BLOCK * column_bytes;
    layout->panel_bytes =
        pippin_divide_up(source->columns, PIPPIN_INT16_BLOCK) * layout->scale_bytes + source->columns * column_bytes;
    size_t count = source->rows * source->columns;
    bool plain_fp32 = source->data.dtype == PIPPIN_FP32 && source->quantize == PIPPIN_QUANTIZE_NONE;
    return plain_fp32 ? count > MAX_KEPT_FP32_WEIGHTS : count >= MIN_ROUNDED_WEIGHTS;
}

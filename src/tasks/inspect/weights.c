#include "tasks/inspect/weights.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/map.h"
#include "ops/compressed.h"
#include "weights/quantize.h"

enum { MAX_CHAIN = 4 /* Of constexpr ops; real packages have two. */ };

typedef struct {
    char name[64];
    size_t tensors, elements, bytes;
} format;

typedef struct {
    pippin_map seen; /* By the address of a constant's data, or of a decompressing node. */
    pippin_buffer formats;
    bool failed;
} census;

static bool is_decompressed(const pippin_value *value) {
    const pippin_op_def *def = value->producer ? pippin_op_find(value->producer->op) : NULL;
    return def && def->flags & PIPPIN_OP_CONSTEXPR;
}

static bool first_sight(census *work, const void *address_field) {
    if (pippin_map_get(&work->seen, address_field, sizeof(void *))) return false;
    work->failed |= !pippin_map_put(&work->seen, address_field, sizeof(void *), work);
    return true;
}

static size_t unseen_bytes(census *work, const pippin_value *value, int depth) {
    if (value->data) {
        bool counts = value->type.shape.rank && first_sight(work, &value->data);
        return counts ? pippin_dtype_bytes(value->type.dtype, pippin_shape_count(&value->type.shape)) : 0;
    }
    if (depth == MAX_CHAIN || !is_decompressed(value) || !first_sight(work, &value->producer)) return 0;
    size_t bytes = 0;
    for (size_t i = 0; i < value->producer->arg_count; i++)
        bytes += unseen_bytes(work, value->producer->args[i].value, depth + 1);
    return bytes;
}

/* A checkpoint's matrix that is quantised as it loads, with the size that a package would give it. */
static void describe_quantized(const pippin_matrix_source *source, format *out) {
    static const char *const names[] = {"", "fp16", "int8 per channel", "int4 per block of 32", "lut4"};
    pippin_quantize_plan plan = pippin_quantize_plan_for(source);
    snprintf(out->name, sizeof out->name, "%s", names[plan.format]);
    out->bytes = plan.data_bytes + plan.table_bytes;
}

static void describe(const pippin_value *value, format *out) {
    pippin_matrix_source source;
    if (value->data || !pippin_matrix_source_of(value, &source)) {
        snprintf(out->name, sizeof out->name, "%s",
                 value->data ? pippin_dtype_name(value->type.dtype) : value->producer->op);
        return;
    }
    const char *type = pippin_dtype_name(source.data.dtype);
    size_t block = source.scale.rows * source.scale.columns;
    if (source.quantize)
        describe_quantized(&source, out);
    else if (source.palette.array.data)
        snprintf(out->name, sizeof out->name, "lut%u", pippin_dtype_bits(source.data.dtype));
    else if (!source.scale.array.data || block == out->elements)
        snprintf(out->name, sizeof out->name, "%s%s", type, source.scale.array.data ? " per tensor" : "");
    else if (source.scale.rows == 1
                 ? block == (source.transposed ? source.rows : source.columns)
                 : source.scale.columns == 1 && block == (source.transposed ? source.columns : source.rows))
        snprintf(out->name, sizeof out->name, "%s per channel", type);
    else
        snprintf(out->name, sizeof out->name, "%s per block of %zu", type, block);
}

static void count_value(census *work, const pippin_value *value) {
    if (!pippin_dtype_is_float(value->type.dtype) || !pippin_shape_is_concrete(&value->type.shape)) return;
    format found = {.tensors = 1, .elements = pippin_shape_count(&value->type.shape)};
    found.bytes = unseen_bytes(work, value, 0);
    if (!found.bytes) return;
    describe(value, &found);
    format *formats = (void *)work->formats.data;
    for (size_t i = 0; i < work->formats.size / sizeof *formats; i++) {
        if (strcmp(formats[i].name, found.name) != 0) continue;
        formats[i].tensors++;
        formats[i].elements += found.elements;
        formats[i].bytes += found.bytes;
        return;
    }
    pippin_buffer_add(&work->formats, &found, sizeof found);
}

static int largest_first(const void *a, const void *b) {
    const format *x = a, *y = b;
    return x->bytes == y->bytes ? strcmp(x->name, y->name) : x->bytes < y->bytes ? 1 : -1;
}

pippin_status pippin_report_weights(pippin_json_writer *json, const pippin_graph *graph, pippin_error *err) {
    census work = {0};
    for (size_t i = 0; i < graph->function_count; i++)
        for (const pippin_node *node = graph->functions[i].first; node; node = node->next) {
            if (node->output_count && is_decompressed(node->outputs[0])) continue;
            for (size_t j = 0; j < node->arg_count; j++) count_value(&work, node->args[j].value);
        }

    format *formats = (void *)work.formats.data;
    size_t count = work.formats.size / sizeof *formats, total = 0;
    if (count) qsort(formats, count, sizeof *formats, largest_first);
    pippin_json_begin_array(json, "weights");
    for (size_t i = 0; i < count; i++) {
        pippin_json_begin_object(json, NULL);
        pippin_json_put_string(json, "format", formats[i].name);
        pippin_json_put_int(json, "tensors", (int64_t)formats[i].tensors);
        pippin_json_put_int(json, "elements", (int64_t)formats[i].elements);
        pippin_json_put_int(json, "bytes", (int64_t)formats[i].bytes);
        pippin_json_end_object(json);
        total += formats[i].bytes;
    }
    pippin_json_end_array(json);
    pippin_json_put_int(json, "weight_bytes", (int64_t)total);
    bool failed = work.failed || work.formats.failed;
    pippin_map_free(&work.seen);
    pippin_buffer_free(&work.formats);
    return failed ? pippin_fail_nomem(err) : PIPPIN_OK;
}

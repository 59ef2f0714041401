/* A wrong address can take a device down, so whatever a kernel relies on is checked here, or by the op's `infer`. */
#include "backends/vulkan/inputs.h"

#include "kernels/attention.h"
#include "ops/composite/attention.h"

enum {
    ALIGNMENT = 16,
    SOFTWARE_KEYS = 8192 /* llvmpipe ends a shader's loops after 65,535 turns in all, and says nothing. */
};
_Static_assert(PIPPIN_VK_PAGE == (int)PIPPIN_PAGE_TOKENS, "the kernels know the size of a page");

typedef union {
    pippin_vk_map map;
    pippin_vk_product product;
    pippin_vk_groups groups;
    pippin_vk_attention attention;
} arguments;

#define refuse(pass, why) pippin_fail((pass)->err, PIPPIN_ERR_UNSUPPORTED, "Vulkan %s", why)

/* ---- Memory. */

static pippin_status take(pippin_vk_pass *pass, size_t size, pippin_vk_address *out) {
    *out = pass->device->inputs.address + pass->inputs.size;
    size = pippin_round_up(pippin_max(size, 1), ALIGNMENT);
    void *room = pippin_buffer_extend(&pass->inputs, size);
    if (room) memset(room, 0, size);
    return room ? PIPPIN_OK : pippin_fail_nomem(pass->err);
}

/* Valid until more is taken. */
static void *host_side(const pippin_vk_pass *pass, pippin_vk_address address) {
    return pass->inputs.data + (address - pass->device->inputs.address);
}

static pippin_status put(pippin_vk_pass *pass, const void *data, size_t size, pippin_vk_address *out) {
    PIPPIN_TRY(take(pass, size, out));
    if (size) memcpy(host_side(pass, *out), data, size);
    return PIPPIN_OK;
}

static size_t rows_of(const pippin_vk_pass *pass, const pippin_vk_value *value) {
    return pippin_vk_rows_at(&pass->rows[value->kind], value->step);
}

static size_t blocks_of(const pippin_vk_pass *pass, const pippin_vk_value *value) {
    return value->planes ? rows_of(pass, value) * pippin_divide_up(value->width, PIPPIN_VK_BLOCK) : 0;
}

size_t pippin_vk_float_bytes(const pippin_vk_pass *pass, const pippin_vk_value *value) {
    return pippin_round_up(rows_of(pass, value) * value->width * sizeof(float), ALIGNMENT);
}

/* Attention writes floats wherever it cannot round. */
static bool stores_floats(const pippin_vk_value *value) { return value->has_floats || !value->planes; }

static size_t codes_offset(const pippin_vk_pass *pass, const pippin_vk_value *value) {
    return stores_floats(value) && !value->is_output ? pippin_vk_float_bytes(pass, value) : 0;
}

size_t pippin_vk_area_bytes(const pippin_vk_pass *pass, const pippin_vk_value *value) {
    size_t block_bytes = value->planes * PIPPIN_VK_BLOCK + 2 * sizeof(float);
    return pippin_round_up(codes_offset(pass, value) + blocks_of(pass, value) * block_bytes, ALIGNMENT);
}

static pippin_vk_address address_of(const pippin_vk_value *value) { return value ? value->address : 0; }

static pippin_vk_result result_of(const pippin_vk_pass *pass, const pippin_vk_value *value) {
    pippin_vk_address codes = pass->device->work.address + pass->plan->areas[value->area] + codes_offset(pass, value);
    return (pippin_vk_result){.floats = stores_floats(value) ? value->address : 0,
                              .codes = value->planes ? codes : 0,
                              .blocks = codes + blocks_of(pass, value) * value->planes * PIPPIN_VK_BLOCK,
                              .gain = address_of(value->gain),
                              .width = (uint32_t)value->width,
                              .planes = value->planes};
}

/* ---- The host's tensors. */

static const pippin_tensor *operand(const pippin_vk_pass *pass, size_t frame, size_t step, const char *name) {
    pippin_slot_id slot = pippin_vk_operand_slot(&pass->frames[frame]->program->steps[step], name);
    return slot == PIPPIN_NO_SLOT ? NULL : &pass->frames[frame]->tensors[slot];
}

/* NULL for one that was left out, or that nothing wants and so was not computed. */
static const void *elements_of(const pippin_frame *frame, const pippin_tensor *tensor) {
    if (!tensor) return NULL;
    pippin_slot_id root = frame->program->slots[tensor - frame->tensors].root;
    bool skipped = frame->program->slots[root].late && frame->slot_wants[root].extent == PIPPIN_WANT_NOTHING;
    return skipped ? NULL : frame->tensors[root].data;
}

/* Makes sure that a value is there as rows of `width`. The host's may have one row for all. */
static pippin_status send(pippin_vk_pass *pass, pippin_vk_value *value, size_t width) {
    const pippin_vk_rows *rows = &pass->rows[value->kind];
    if (value->origin != PIPPIN_VK_FROM_HOST || value->pass == pass->plan->pass)
        return value->width == width ? PIPPIN_OK : refuse(pass, "cannot tell its operands' rows");
    value->pass = pass->plan->pass, value->width = width;
    PIPPIN_TRY(take(pass, rows->count * width * sizeof(float), &value->address));
    for (size_t i = 0; i < pass->count; i++) {
        const pippin_tensor *tensor = &pass->frames[i]->tensors[value->slot];
        size_t count = pippin_count(tensor), own = pippin_vk_rows_of(rows, i);
        if (!pippin_is_float(tensor) || (count != width && count != own * width))
            return refuse(pass, "cannot tell its operands' rows");
        const float *from = elements_of(pass->frames[i], tensor);
        for (size_t row = 0; from && row < own; row++)
            memcpy((float *)host_side(pass, value->address) + rows->places[rows->starts[i] + row] * width,
                   from + (count == width ? 0 : row * width), width * sizeof(float));
    }
    return PIPPIN_OK;
}

/* Whether a table is still to be written in this pass. If so, `size` bytes are taken for each row. */
static pippin_status open_table(pippin_vk_pass *pass, pippin_vk_table *table, pippin_vk_row_kind kind, size_t size,
                                bool *fresh) {
    *fresh = table->pass != pass->plan->pass;
    table->pass = pass->plan->pass;
    return *fresh ? take(pass, pass->rows[kind].count * size, &table->address) : PIPPIN_OK;
}

static void set_entry(pippin_vk_pass *pass, const pippin_vk_table *table, pippin_vk_row_kind kind, size_t frame,
                      size_t row, const void *entry, size_t size) {
    const pippin_vk_rows *rows = &pass->rows[kind];
    memcpy((char *)host_side(pass, table->address) + rows->places[rows->starts[frame] + row] * size, entry, size);
}

/* ---- Functions of elements. */

static pippin_vk_operand whole_rows(const pippin_vk_value *value) {
    return (pippin_vk_operand){.floats = value->address,
                               .width = value->origin == PIPPIN_VK_CONSTANT ? 0 : (uint32_t)value->width,
                               .span = (uint32_t)value->width,
                               .step = 1};
}

/* Within a row, an operand may lack leading axes or the last one. */
static pippin_status broadcast(pippin_vk_pass *pass, const pippin_vk_part *part, pippin_vk_value *value,
                               const pippin_shape *shape, pippin_vk_operand *out) {
    const pippin_shape *result = &pass->frames[0]->calls[part->step].out->shape;
    size_t width = 1, own = 1, repeated = 1, last = (size_t)pippin_shape_from_end(result, 1);
    for (int n = 1; width < part->out->width && n <= result->rank; n++) {
        bool alike = own == width;
        width *= (size_t)pippin_shape_from_end(result, n);
        own *= (size_t)pippin_shape_from_end(shape, n);
        if (alike && own == width) repeated = own;
    }
    bool lacks_last = own != repeated && pippin_shape_from_end(shape, 1) == 1 && own * last == width;
    if (width != part->out->width || (own != repeated && !lacks_last))
        return refuse(pass, "cannot broadcast in that way");
    PIPPIN_TRY(send(pass, value, own));
    *out = whole_rows(value);
    if (lacks_last) out->span = (uint32_t)last, out->stride = 1, out->step = 0;
    return PIPPIN_OK;
}

/* An operand with `size` elements for every `part->size` of the result. */
static pippin_status columns(pippin_vk_pass *pass, const pippin_vk_part *part, const char *name, pippin_vk_value *value,
                             size_t offset, pippin_vk_operand *out) {
    size_t size = (size_t)pippin_shape_from_end(&operand(pass, 0, part->step, name)->shape, 1);
    PIPPIN_TRY(send(pass, value, part->out->width / part->size * size));
    *out = whole_rows(value);
    out->span = (uint32_t)part->size, out->stride = (uint32_t)size, out->offset = (uint32_t)offset;
    return PIPPIN_OK;
}

static pippin_status write_sources(pippin_vk_pass *pass, const pippin_vk_part *part) {
    const pippin_vk_rows *from = &pass->rows[part->x->kind];
    bool fresh;
    PIPPIN_TRY(open_table(pass, part->table, PIPPIN_VK_GATHERED, sizeof(uint32_t), &fresh));
    for (size_t i = 0; fresh && i < pass->count; i++) {
        const pippin_shape *shape = &operand(pass, i, part->step, "x")->shape;
        const pippin_tensor *indices = operand(pass, i, part->step, "indices");
        int axis = pippin_int_or(operand(pass, i, part->step, "axis"), 0);
        if (axis < 0) axis += shape->rank;
        int64_t count = (int64_t)pippin_vk_rows_of(from, i);
        if (pippin_shape_product(shape, 0, axis) != 1 || shape->dims[axis] != count)
            return refuse(pass, "gathers whole rows only");
        for (size_t row = 0; row < pippin_count(indices); row++) {
            int64_t index = pippin_ints(indices)[row];
            if (index < -count || index >= count)
                return pippin_fail(pass->err, PIPPIN_ERR_ARGUMENT, "the index %lld is outside %lld rows",
                                   (long long)index, (long long)count);
            /* A row that nobody wants may ask for one that was never computed. */
            uint32_t place = from->places[from->starts[i] + (size_t)(index < 0 ? index + count : index)];
            set_entry(pass, part->table, PIPPIN_VK_GATHERED, i, row,
                      &(uint32_t){place < rows_of(pass, part->x) ? place : 0}, sizeof place);
        }
    }
    return PIPPIN_OK;
}

static pippin_status describe_map(pippin_vk_pass *pass, const pippin_vk_dispatch *dispatch, pippin_vk_map *out) {
    const pippin_vk_part *part = dispatch->parts;
    *out = (pippin_vk_map){.result = result_of(pass, part->out), .function = dispatch->function};
    const pippin_tensor *x = operand(pass, 0, part->step, "x"), *y = operand(pass, 0, part->step, "y");
    if (dispatch->function == PIPPIN_VK_JOIN) {
        PIPPIN_TRY(columns(pass, part, "x", part->x, 0, &out->x));
        return columns(pass, part, "y", part->y, 0 - (size_t)out->x.stride, &out->y);
    }
    if (y && part->y) {
        PIPPIN_TRY(broadcast(pass, part, part->x, &x->shape, &out->x));
        return broadcast(pass, part, part->y, &y->shape, &out->y);
    }
    if (part->size) return columns(pass, part, "x", part->x, part->offset, &out->x);
    PIPPIN_TRY(send(pass, part->x, part->out->width));
    out->x = whole_rows(part->x);
    if (part->y) out->y = whole_rows(part->y);
    if (part->table) PIPPIN_TRY(write_sources(pass, part));
    out->sources = part->table ? part->table->address : 0;
    return PIPPIN_OK;
}

/* ---- Products. */

static pippin_status describe_product(pippin_vk_pass *pass, const pippin_vk_dispatch *dispatch, pippin_vk_product *out,
                                      size_t *panels) {
    const pippin_vk_part *first = dispatch->parts;
    if (first->y) PIPPIN_TRY(send(pass, first->y, first->out->width));
    *out = (pippin_vk_product){.x = result_of(pass, first->x),
                               .addend = address_of(first->y),
                               .rows = (uint32_t)rows_of(pass, first->out),
                               .count = (uint32_t)dispatch->count,
                               .activation = dispatch->function,
                               .gated = dispatch->gated,
                               .normed = first->norm == PIPPIN_VK_RMS_NORM,
                               .epsilon = first->epsilon};
    for (size_t i = 0; i < dispatch->count + dispatch->gated; i++) {
        const pippin_vk_part *part = &first[i];
        out->projections[i] = (pippin_vk_projection){.panels = part->copy->panels,
                                                     .bias = address_of(part->bias),
                                                     .first_panel = (uint32_t)*panels,
                                                     .panel_chunks = part->copy->panel_chunks,
                                                     .scale_chunks = part->copy->scale_chunks};
        if (i == dispatch->count) break; /* The second of a gated pair has no result of its own. */
        out->projections[i].result = result_of(pass, part->out);
        *panels += pippin_divide_up(part->out->width, PIPPIN_VK_BLOCK);
    }
    return PIPPIN_OK;
}

/* ---- The KV cache and attention. */

static pippin_status locate(pippin_vk_pass *pass, size_t step, const char *state, const char *layer,
                            pippin_cache_layout *layout, pippin_vk_keys *out) {
    const pippin_op_call *call = &pass->frames[0]->calls[step];
    const pippin_tensor *cache = operand(pass, 0, step, state);
    if (!cache->paged) return refuse(pass, "keeps the states of generating only; predict with them on the CPU");
    PIPPIN_TRY(pippin_cache_locate(call, pippin_op_param(call->def, state), pippin_op_param(call->def, layer), layout));
    size_t element = pippin_dtype_bytes(cache->dtype, 1), offset = cache->paged->offset + layout->first * element;
    if (offset + layout->heads * layout->head_stride * element > UINT32_MAX)
        return refuse(pass, "takes pages up to 4 GiB");
    *out = (pippin_vk_keys){.offset = (uint32_t)offset,
                            .head_stride = (uint32_t)(layout->head_stride * element),
                            .key_stride = (uint32_t)(layout->size * element),
                            .halves = cache->dtype == PIPPIN_FP16};
    return PIPPIN_OK;
}

_Static_assert(sizeof(pippin_vk_slot) == PIPPIN_VK_SLOT_BYTES, "the shaders step through slots by this size");

static pippin_status describe_cache_write(pippin_vk_pass *pass, const pippin_vk_part *part, pippin_vk_grouping *out) {
    pippin_cache_layout layout;
    bool fresh;
    PIPPIN_TRY(locate(pass, part->step, "input", "layer", &layout, &out->result));
    PIPPIN_TRY(open_table(pass, part->table, part->x->kind, sizeof(pippin_vk_slot), &fresh));
    out->slots = part->table->address;
    if (layout.heads != out->groups) return refuse(pass, "cannot tell its operands' rows");
    for (size_t i = 0; fresh && i < pass->count; i++) {
        size_t begin, rows = pippin_vk_rows_of(&pass->rows[part->x->kind], i);
        PIPPIN_TRY(pippin_cache_write_begin(&pass->frames[i]->calls[part->step], &begin));
        void *const *pages = operand(pass, i, part->step, "input")->paged->pages;
        for (size_t row = 0, slot = begin; row < rows; row++, slot++) {
            pippin_vk_slot entry = {(uintptr_t)pages[slot / PIPPIN_VK_PAGE], slot % PIPPIN_VK_PAGE};
            set_entry(pass, part->table, part->x->kind, i, row, &entry, sizeof entry);
        }
    }
    return PIPPIN_OK;
}

static pippin_status describe_grouping(pippin_vk_pass *pass, const pippin_vk_part *part, pippin_vk_grouping *out) {
    if (part->turned) PIPPIN_TRY(send(pass, part->y, part->turned));
    if (part->turned) PIPPIN_TRY(send(pass, part->z, part->turned));
    *out = (pippin_vk_grouping){.x = part->x->address,
                                .gain = address_of(part->gain),
                                .bias = address_of(part->bias),
                                .cosines = address_of(part->y),
                                .sines = address_of(part->z),
                                .result = {.floats = address_of(part->out)},
                                .rows = (uint32_t)pippin_vk_rows_at(&pass->rows[part->x->kind], part->step),
                                .groups = (uint32_t)(part->x->width / part->size),
                                .size = (uint32_t)part->size,
                                .norm = part->norm,
                                .turned = (uint32_t)part->turned,
                                .epsilon = part->epsilon};
    return part->table ? describe_cache_write(pass, part, out) : PIPPIN_OK;
}

/* Where a frame's keys are: its pages, or its rows. Those that were not computed are seen by no wanted row. */
static pippin_status write_places(pippin_vk_pass *pass, const pippin_vk_part *part, size_t frame, size_t keys,
                                  pippin_vk_address *out) {
    const pippin_vk_rows *rows = &pass->rows[PIPPIN_VK_TOKENS];
    if (!part->y)
        return put(pass, operand(pass, frame, part->step, "key")->paged->pages,
                   pippin_divide_up(keys, PIPPIN_VK_PAGE) * sizeof(void *), out);
    if (keys != pippin_vk_rows_of(rows, frame)) return refuse(pass, "attends among tokens only");
    PIPPIN_TRY(put(pass, rows->places + rows->starts[frame], keys * sizeof *rows->places, out));
    uint32_t *places = host_side(pass, *out);
    for (size_t i = 0, computed = pippin_min(rows_of(pass, part->y), rows_of(pass, part->z)); i < keys; i++)
        if (places[i] >= computed) places[i] = 0;
    return PIPPIN_OK;
}

static pippin_status write_sights(pippin_vk_pass *pass, const pippin_vk_part *part, size_t index) {
    const pippin_frame *frame = pass->frames[index];
    pippin_attention a;
    PIPPIN_TRY(pippin_attention_measure(&frame->calls[part->step], &a));
    if (a.rows != pippin_vk_rows_of(&pass->rows[PIPPIN_VK_TOKENS], index))
        return refuse(pass, "takes a batch of one sequence");
    const pippin_tensor *scan = operand(pass, index, part->step, "scanned");
    const char *scanned = elements_of(frame, scan);
    const float *mask = elements_of(frame, operand(pass, index, part->step, "mask"));
    pippin_vk_sight sight = {.end = scan ? 0 : (uint32_t)a.keys};
    PIPPIN_TRY(write_places(pass, part, index, a.keys, &sight.places));
    for (size_t row = 0; row < a.rows; row++) {
        if (scanned && (!row || !a.one_scanned_row)) {
            const pippin_mask_row *own = (const void *)(scanned + row * pippin_mask_row_size(a.keys));
            sight.begin = own->begin, sight.end = own->end, sight.bias = 0;
            PIPPIN_TRY(put(pass, own->visible, pippin_divide_up(own->end, 32) * sizeof *own->visible, &sight.visible));
            if (own->biased && mask)
                PIPPIN_TRY(put(pass, mask + (a.one_mask_row ? 0 : row * a.keys), own->end * sizeof *mask, &sight.bias));
        }
        if (sight.end > SOFTWARE_KEYS && pass->device->traits.v12.driverID == VK_DRIVER_ID_MESA_LLVMPIPE)
            return pippin_fail(pass->err, PIPPIN_ERR_LIMIT, "lavapipe attends to at most %d keys", SOFTWARE_KEYS);
        set_entry(pass, part->table, PIPPIN_VK_TOKENS, index, row, &sight, sizeof sight);
    }
    return PIPPIN_OK;
}

static pippin_vk_keys fresh_keys(const pippin_vk_value *value, size_t head_size) {
    return (pippin_vk_keys){.floats = value->address,
                            .head_stride = (uint32_t)(head_size * sizeof(float)),
                            .key_stride = (uint32_t)(value->width * sizeof(float))};
}

static pippin_status describe_attention(pippin_vk_pass *pass, const pippin_vk_part *part, pippin_vk_attention *out) {
    *out = (pippin_vk_attention){.result = result_of(pass, part->out),
                                 .queries = part->x->address,
                                 .rows = (uint32_t)rows_of(pass, part->out),
                                 .scale = *pippin_floats(operand(pass, 0, part->step, "scale"))};
    pippin_cache_layout layout = {.heads = part->y ? part->y->width / part->size : 0};
    if (part->y) {
        out->keys = fresh_keys(part->y, part->size), out->values = fresh_keys(part->z, part->size);
    } else {
        PIPPIN_TRY(locate(pass, part->step, "key", "key_layer", &layout, &out->keys));
        PIPPIN_TRY(locate(pass, part->step, "value", "value_layer", &layout, &out->values));
    }
    bool fresh;
    PIPPIN_TRY(open_table(pass, part->table, PIPPIN_VK_TOKENS, sizeof(pippin_vk_sight), &fresh));
    for (size_t i = 0; fresh && i < pass->count; i++) PIPPIN_TRY(write_sights(pass, part, i));
    out->sights = part->table->address;
    out->group = (uint32_t)(part->x->width / part->size / layout.heads);
    return PIPPIN_OK;
}

/* ---- Dispatches. */

static pippin_status describe(pippin_vk_pass *pass, const pippin_vk_dispatch *dispatch, size_t rows, arguments *out,
                              pippin_vk_kernel *kernel, size_t *across) {
    const pippin_vk_part *part = dispatch->parts;
    switch (dispatch->shader) {
    case PIPPIN_VK_MAP:
        *across = pippin_divide_up(part->out->width, 4 * PIPPIN_VK_ROW_THREADS);
        return describe_map(pass, dispatch, &out->map);
    case PIPPIN_VK_GROUPS:
        for (size_t i = 0; i < dispatch->count; i++) {
            PIPPIN_TRY(describe_grouping(pass, &part[i], &out->groups.parts[i]));
            *across = pippin_max(*across, out->groups.parts[i].groups);
        }
        return PIPPIN_OK;
    case PIPPIN_VK_ATTENTION:
        *kernel = pippin_vk_attention_for(pass->device, part->size, rows, pass->count);
        *across = part->x->width / part->size;
        return describe_attention(pass, part, &out->attention);
    default:
        *kernel = pippin_vk_product_for(pass->device, part->copy->format, rows);
        return describe_product(pass, dispatch, &out->product, across);
    }
}

static pippin_status write_dispatch(pippin_vk_pass *pass, const pippin_vk_dispatch *dispatch, pippin_vk_address at) {
    size_t rows = 0, across = 0;
    for (const pippin_vk_part *part = dispatch->parts; part < dispatch->parts + dispatch->count; part++) {
        const pippin_vk_value *shaped = dispatch->shader == PIPPIN_VK_GROUPS ? part->x : part->out;
        rows = pippin_max(rows, pippin_vk_rows_at(&pass->rows[shaped->kind], part->step));
    }
    if (!rows) return PIPPIN_OK;
    arguments given = {0};
    pippin_vk_kernel kernel = {.shader = dispatch->shader, .rows = 1};
    PIPPIN_TRY(describe(pass, dispatch, rows, &given, &kernel, &across));
    memcpy(host_side(pass, at), &given, sizeof given);
    const uint32_t *most = pass->device->traits.properties.limits.maxComputeWorkGroupCount;
    size_t down = pippin_divide_up(rows, kernel.rows);
    if (across > most[0] || down > most[1])
        return pippin_fail(pass->err, PIPPIN_ERR_LIMIT, "%zu by %zu workgroups are past the device's limit", across,
                           down);
    uint32_t deep = dispatch->shader == PIPPIN_VK_GROUPS ? (uint32_t)dispatch->count : 1;
    pippin_vk_launch launch = {.arguments = at, .groups = {(uint32_t)across, (uint32_t)down, deep}};
    PIPPIN_TRY(pippin_vk_pipeline(pass->device, &kernel, &launch.pipeline, pass->err));
    pippin_buffer_add(&pass->launches, &launch, sizeof launch);
    return pippin_buffer_status(&pass->launches, pass->err);
}

pippin_status pippin_vk_write_inputs(pippin_vk_pass *pass) {
    pippin_vk_plan *plan = pass->plan;
    pippin_buffer_truncate(&pass->inputs, 0);
    pippin_buffer_truncate(&pass->launches, 0);
    plan->pass++;
    pippin_vk_address at; /* The arguments come first, so that their addresses stay. */
    PIPPIN_TRY(take(pass, plan->dispatch_count * sizeof(arguments), &at));
    for (size_t i = 0; i < plan->dispatch_count; i++, at += sizeof(arguments)) {
        pippin_status status = write_dispatch(pass, &plan->dispatches[i], at);
        if (status != PIPPIN_OK)
            return pippin_op_blame(pass->err, status, pass->frames[0]->calls[plan->dispatches[i].parts->step].node);
    }
    return PIPPIN_OK;
}

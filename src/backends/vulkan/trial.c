#include "backends/vulkan/trial.h"

#include <math.h>
#include <stdlib.h>

#include "backends/vulkan/backend.h"
#include "backends/vulkan/pipelines.h"
#include "base/clock.h"
#include "ops/composites.h"

/* The rows reach into a second page, and end inside a tile. */
enum { ROWS = 67, SLOTS = 128, WIDTH = 288, HEADS = 2, HEAD_SIZE = 32, INNER = HEADS * HEAD_SIZE, TIMINGS = 3 };
enum { PAGE_BYTES = 2 * PIPPIN_VK_PAGE * HEAD_SIZE * sizeof(uint16_t) };

/* Of a row's length. Rounding to int8 falls differently now and then, which moves a row by about a hundredth. */
static const double TOLERANCE = 0.04;

static const struct {
    pippin_quantize quantize;
    const char *name;
} formats[PIPPIN_VK_FORMATS] = {[PIPPIN_VK_INT4] = {PIPPIN_QUANTIZE_INT4, "INT4"},
                                [PIPPIN_VK_PALETTE4] = {PIPPIN_QUANTIZE_LUT4, "palette"},
                                [PIPPIN_VK_INT8] = {PIPPIN_QUANTIZE_INT8, "int8"},
                                [PIPPIN_VK_WIDE] = {PIPPIN_QUANTIZE_NONE, "16-bit"}};

/* A small function with made-up weights, on one back end. */
typedef struct {
    pippin_builder builder;
    pippin_quantize quantize;
    uint32_t seed;
    const float *input;
    pippin_engine *engine;
    pippin_program *program;
    pippin_frame *frame;
    void *pages[SLOTS / PIPPIN_VK_PAGE];
    pippin_paged_state cache;
} specimen;

static float *noise(specimen *s, size_t count, float centre, float spread) {
    float *values = pippin_arena_new(&s->builder.graph->arena, float, count);
    s->builder.failed |= !values;
    for (size_t i = 0; values && i < count; i++) {
        s->seed = s->seed * 1664525 + 1013904223;
        values[i] = centre + spread * ((float)(s->seed >> 8) * 0x1p-23f - 1);
    }
    return values;
}

static pippin_value *constant(specimen *s, pippin_shape shape, float centre, float spread) {
    const float *values = noise(s, pippin_shape_count(&shape), centre, spread);
    return values ? pippin_build_constant(&s->builder, (pippin_type){PIPPIN_FP32, shape}, values) : NULL;
}

static pippin_value *matrix(specimen *s, int64_t rows, int64_t columns) {
    pippin_value *floats = constant(s, PIPPIN_SHAPE(rows, columns), 0, sqrtf(3 / (float)columns));
    return pippin_build_quantized(&s->builder, floats, s->quantize);
}

static pippin_value *input(specimen *s, int64_t rows, int64_t width) {
    pippin_shape shape = PIPPIN_SHAPE(1, rows, width);
    s->input = noise(s, pippin_shape_count(&shape), 0, 1);
    return pippin_build_input(&s->builder, "x", PIPPIN_FP32, shape, shape);
}

static pippin_value *heads(specimen *s, pippin_value *x, int64_t count) {
    pippin_value *y = pippin_build_linear(&s->builder, x, matrix(s, count * HEAD_SIZE, WIDTH), NULL);
    return pippin_build_reshape(&s->builder, y, PIPPIN_SHAPE(1, ROWS, count, HEAD_SIZE));
}

/* One layer, with attention both through the KV cache and over fresh keys, and a layer norm after it. */
static pippin_value *build_layer(specimen *s) {
    pippin_builder *b = &s->builder;
    pippin_value *x = input(s, ROWS, WIDTH);
    pippin_value *state = pippin_build_state(b, "cache", PIPPIN_FP16, PIPPIN_SHAPE(2, 1, SLOTS, HEAD_SIZE));
    float *blocked = noise(s, (size_t)ROWS * ROWS, 0, 0);
    for (size_t i = 0; blocked && i < (size_t)ROWS * ROWS; i++) blocked[i] = i % ROWS > i / ROWS ? -INFINITY : 0;
    pippin_value *mask = pippin_build_constant(b, (pippin_type){PIPPIN_FP32, PIPPIN_SHAPE(1, 1, ROWS, ROWS)}, blocked);
    pippin_rotation turn = {.cos = constant(s, PIPPIN_SHAPE(1, ROWS, 1, HEAD_SIZE), 0, 1)};
    turn.sin = constant(s, PIPPIN_SHAPE(1, ROWS, 1, HEAD_SIZE), 0, 1);

    pippin_value *query = heads(s, x, HEADS), *key = pippin_build_rope(b, heads(s, x, 1), turn),
                 *value = heads(s, x, 1);
    query = pippin_build_rms_norm(b, query, constant(s, PIPPIN_SHAPE(HEAD_SIZE), 1, 0.5f), 1e-6f);
    query = pippin_build_rope(b, query, turn);
    pippin_value *begin = pippin_build_int(b, 0), *end = pippin_build_int(b, ROWS);
    pippin_cache_layer keys = {state, 0}, values = {state, 1};
    pippin_build_cache_write(b, keys, key, begin, end);
    pippin_build_cache_write(b, values, value, begin, end);
    pippin_value *mixed = pippin_build_cached_attention(b, query, keys, values, end, mask, 0.5f);
    mixed = pippin_build_binary(b, "add", mixed, pippin_build_attention(b, query, key, value, mask, 0.25f));
    mixed = pippin_build_reshape(b, mixed, PIPPIN_SHAPE(1, ROWS, INNER));
    mixed = pippin_build_linear(b, mixed, matrix(s, INNER, INNER), NULL);

    pippin_value *normed = pippin_build_rms_norm(b, mixed, constant(s, PIPPIN_SHAPE(INNER), 1, 0.5f), 1e-6f);
    pippin_value *gate = matrix(s, INNER, INNER), *up = matrix(s, INNER, INNER), *down = matrix(s, INNER, INNER);
    x = pippin_build_binary(b, "add", mixed, pippin_build_gated_mlp(b, normed, gate, up, down, NULL));
    x = pippin_build(b, "layer_norm", pippin_type_of(x), PIPPIN_ARGS({"x", x}, {"axes", PIPPIN_INTS(b, -1)}));
    return pippin_build_activation(b, x, pippin_build_string(b, "EXACT"));
}

static pippin_value *build_products(specimen *s, int64_t rows, int64_t width, int count) {
    pippin_value *x = input(s, rows, width), *weight = matrix(s, width, width);
    while (count--) x = pippin_build_linear(&s->builder, x, weight, NULL);
    return x;
}

static pippin_value *build_for_gpu(specimen *s) { return build_products(s, 512, 1024, 32); }
static pippin_value *build_for_software(specimen *s) { return build_products(s, 128, 64, 1); }

/* The engine takes the back end, whatever the result. */
static pippin_status open_specimen(specimen *s, const pippin_backend *backend, uint32_t format,
                                   pippin_value *(*build)(specimen *), pippin_error *err) {
    *s = (specimen){.quantize = formats[format].quantize};
    PIPPIN_TRY(pippin_engine_create(backend, 1, PIPPIN_MATH_FAST, &s->engine, err));
    PIPPIN_TRY(pippin_graph_create(&s->builder.graph, err));
    pippin_build_function(&s->builder, "main", 18);
    pippin_build_output(&s->builder, "y", build(s));
    PIPPIN_TRY(pippin_builder_status(&s->builder, err));
    pippin_function *function = s->builder.function;
    PIPPIN_TRY(pippin_program_compile(s->engine, s->builder.graph, function, PIPPIN_PASSES_ALL, &s->program, err));
    PIPPIN_TRY(pippin_program_load(s->program, err));
    PIPPIN_TRY(pippin_frame_create(s->program, &s->frame, err));
    if (function->states.count) {
        for (size_t i = 0; i < PIPPIN_COUNT(s->pages); i++)
            if (!(s->pages[i] = backend->pages->add(backend->pages, PAGE_BYTES, true))) return pippin_fail_nomem(err);
        s->cache = (pippin_paged_state){.pages = s->pages, .end = SLOTS};
        pippin_frame_set_state(s->frame, 0,
                               &(pippin_tensor){PIPPIN_FP16, function->states.items->shape, .paged = &s->cache});
    }
    return pippin_frame_set_input(s->frame, 0, &function->inputs.items->shape, s->input, err);
}

static pippin_status open_on_device(specimen *s, pippin_vk_device *device, uint32_t format,
                                    pippin_value *(*build)(specimen *), pippin_error *err) {
    const pippin_backend *backend;
    PIPPIN_TRY(pippin_vk_backend_create(device, &backend, err));
    return open_specimen(s, backend, format, build, err);
}

static void close_specimen(specimen *s) {
    for (size_t i = 0; i < PIPPIN_COUNT(s->pages) && s->pages[i]; i++)
        pippin_program_pages(s->program)->drop(pippin_program_pages(s->program), s->pages[i], PAGE_BYTES);
    pippin_frame_destroy(s->frame);
    pippin_program_destroy(s->program);
    pippin_engine_destroy(s->engine);
    pippin_graph_destroy(s->builder.graph);
}

static bool is_close(const float *got, const float *wanted) {
    for (size_t row = 0; row < ROWS; row++) {
        double error = 0, length = 0;
        for (size_t i = row * INNER; i < (row + 1) * INNER; i++)
            error += (got[i] - wanted[i]) * (got[i] - wanted[i]), length += wanted[i] * wanted[i];
        if (!(error <= TOLERANCE * TOLERANCE * length)) return false;
    }
    return true;
}

static bool use_variant(pippin_vk_device *device, uint32_t format, uint32_t variant) {
    device->variants[format] = device->forced_variant = variant;
    return pippin_vk_product_variant(device, format, variant).rows;
}

static pippin_status compare(pippin_vk_device *device, uint32_t format, specimen *own, specimen *cpu,
                             pippin_error *err) {
    PIPPIN_TRY(pippin_execute(&cpu->frame, 1, err));
    uint64_t bits = 0;
    for (uint32_t variant = 0; variant < PIPPIN_VK_VARIANTS; variant++) {
        if (!use_variant(device, format, variant)) continue;
        /* What the variant before left must not pass for this one's work. */
        if (device->outputs.mapped) memset(device->outputs.mapped, 0xff, (size_t)ROWS * INNER * sizeof(float));
        VkCommandBuffer commands = pippin_vk_transfers(device);
        if (commands && device->work.handle)
            device->vk->CmdFillBuffer(commands, device->work.handle, 0, VK_WHOLE_SIZE, 0);
        PIPPIN_TRY(pippin_execute(&own->frame, 1, err));
        const float *got = pippin_frame_output(own->frame, 0)->data;
        uint64_t own_bits = pippin_hash(PIPPIN_HASH_START, got, (size_t)ROWS * INNER * sizeof *got);
        if (!variant) bits = own_bits;
        bool close = is_close(got, pippin_frame_output(cpu->frame, 0)->data);
        if (!close || own_bits != bits)
            return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED,
                               "is refused: with %s weights, variant %u of its kernels differs from %s",
                               formats[format].name, variant, close ? "the first" : "the CPU");
    }
    return PIPPIN_OK;
}

static pippin_status choose_variant(pippin_vk_device *device, uint32_t format, specimen *s, pippin_error *err) {
    double least = INFINITY;
    uint32_t best = PIPPIN_VK_FEW_ROW_VARIANTS;
    for (uint32_t variant = best; variant < PIPPIN_VK_VARIANTS; variant++)
        for (int i = 0; i < TIMINGS && use_variant(device, format, variant); i++) {
            double start = pippin_seconds();
            PIPPIN_TRY(pippin_execute(&s->frame, 1, err));
            double seconds = pippin_seconds() - start;
            if (seconds < least) least = seconds, best = variant;
        }
    use_variant(device, format, best);
    return PIPPIN_OK;
}

pippin_status pippin_vk_trial(pippin_vk_device *device, const pippin_backend *cpu, pippin_error *err) {
    bool software = device->traits.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
    pippin_status status = PIPPIN_OK;
    device->forced = true;
    for (uint32_t format = 0; format < PIPPIN_VK_FORMATS && status == PIPPIN_OK; format++) {
        specimen own = {0}, reference = {0}, timed = {0};
        status = open_specimen(&reference, cpu, format, build_layer, err);
        if (status == PIPPIN_OK) status = open_on_device(&own, device, format, build_layer, err);
        if (status == PIPPIN_OK) status = compare(device, format, &own, &reference, err);
        if (status == PIPPIN_OK)
            status = open_on_device(&timed, device, format, software ? build_for_software : build_for_gpu, err);
        if (status == PIPPIN_OK) status = choose_variant(device, format, &timed, err);
        close_specimen(&timed);
        close_specimen(&own);
        close_specimen(&reference);
    }
    device->forced = false;
    return status;
}

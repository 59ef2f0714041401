/* Matrices are copied from the CPU's panels, which have already made one form of each of Core ML's many. */
#include "backends/vulkan/weights.h"

#include <math.h>

#include "weights/decode.h"
#include "weights/packed.h"

enum {
    BLOCK = PIPPIN_VK_BLOCK,
    CHUNK = 16,
    ALIGNMENT = 256,
    LEAST_HEAP = 1 << 20,
    MOST_HEAP = 256 << 20,
    STAGED_BYTES = 16 << 20,
    PALETTE_STEPS = 64 /* Of a device's entry, in one of the CPU's. */
};
_Static_assert(BLOCK == (int)PIPPIN_PANEL && BLOCK == (int)PIPPIN_INT8_BLOCK, "a block is copied to a block");

typedef struct pippin_vk_heap {
    struct pippin_vk_heap *next;
    pippin_vk_buffer buffer;
    size_t used;
} heap;

/* Heaps grow with what is there, so a tiny model takes little and a large one few. */
static pippin_status take_room(pippin_vk_weights *weights, size_t size, const heap **home, size_t *offset,
                               pippin_error *err) {
    size = pippin_round_up(pippin_max(size, 1), ALIGNMENT);
    heap *found = weights->heaps;
    while (found && found->buffer.size - found->used < size) found = found->next;
    if (!found) {
        if (!(found = pippin_arena_new(&weights->arena, heap, 1))) return pippin_fail_nomem(err);
        size_t usual = pippin_min(pippin_round_up(weights->bytes / 4 + 1, LEAST_HEAP), MOST_HEAP);
        PIPPIN_TRY(
            pippin_vk_buffer_create(weights->device, PIPPIN_VK_LOCAL, pippin_max(size, usual), &found->buffer, err));
        found->next = weights->heaps;
        weights->heaps = found;
    }
    *home = found, *offset = found->used;
    found->used += size;
    weights->bytes += size;
    return PIPPIN_OK;
}

static pippin_status send_staged(pippin_vk_device *device, const heap *home, size_t offset, size_t size,
                                 pippin_error *err) {
    VkCommandBuffer commands = pippin_vk_transfers(device);
    if (commands && size)
        device->vk->CmdCopyBuffer(commands, device->staging.handle, home->buffer.handle, 1,
                                  &(VkBufferCopy){.dstOffset = offset, .size = size});
    return pippin_vk_submit(device, NULL, err);
}

pippin_status pippin_vk_add_floats(pippin_vk_weights *weights, const float *floats, size_t count,
                                   pippin_vk_address *out, pippin_error *err) {
    pippin_vk_device *device = weights->device;
    const heap *home;
    size_t offset, size = count * sizeof *floats;
    PIPPIN_TRY(take_room(weights, size, &home, &offset, err));
    PIPPIN_TRY(pippin_vk_buffer_reserve(device, PIPPIN_VK_UPLOAD, size, &device->staging, err));
    if (size) memcpy(device->staging.mapped, floats, size);
    *out = home->buffer.address + offset;
    return send_staged(device, home, offset, size, err);
}

uint32_t pippin_vk_format_of(const pippin_matrix *matrix) {
    static const uint32_t formats[PIPPIN_PANEL_FORMATS] = {[PIPPIN_PANEL_INT4] = PIPPIN_VK_INT4,
                                                           [PIPPIN_PANEL_PALETTE4] = PIPPIN_VK_PALETTE4,
                                                           [PIPPIN_PANEL_INT8] = PIPPIN_VK_INT8,
                                                           [PIPPIN_PANEL_INT16] = PIPPIN_VK_WIDE};
    return matrix->packed.panels ? formats[matrix->packed.layout.format] : PIPPIN_VK_WIDE;
}

/* Some panels of a matrix, on their way to the staging buffer. */
typedef struct {
    const pippin_compute *compute;
    const pippin_vk_matrix *matrix;
    size_t first;
    uint8_t *staged;
} copying;

static uint8_t *block_at(const pippin_vk_matrix *matrix, uint8_t *panel, size_t block) {
    size_t chunks = matrix->scale_chunks + BLOCK * PIPPIN_VK_CHANNEL_CHUNKS(matrix->format);
    return panel + (PIPPIN_VK_HEADER_CHUNKS(matrix->format) + block * chunks) * CHUNK;
}

/* A channel's bytes of a block, a chunk at a time. */
static void put_channel(const pippin_vk_matrix *matrix, uint8_t *block, size_t channel, const void *bytes) {
    for (size_t i = 0; i < PIPPIN_VK_CHANNEL_CHUNKS(matrix->format); i++)
        memcpy(block + (matrix->scale_chunks + i * BLOCK + channel) * CHUNK, (const uint8_t *)bytes + i * CHUNK, CHUNK);
}

static uint8_t high_plane(int number) { return (uint8_t)((unsigned)(number + 128) >> 8); }

static void put_wide(const pippin_vk_matrix *matrix, uint8_t *block, size_t channel, const int16_t *numbers,
                     float scale) {
    uint8_t planes[2][BLOCK];
    for (size_t i = 0; i < BLOCK; i++) planes[0][i] = (uint8_t)numbers[i], planes[1][i] = high_plane(numbers[i]);
    put_channel(matrix, block, channel, planes);
    memcpy(block + channel * sizeof scale, &scale, sizeof scale);
}

/* A matrix that the CPU leaves as it is, being small or of an odd form. */
static void round_panel(const copying *job, size_t number, uint8_t *panel) {
    const pippin_matrix_source *source = &job->matrix->source->source;
    for (size_t block = 0; block * BLOCK < source->columns; block++)
        for (size_t channel = 0, row = number * BLOCK; channel < BLOCK; channel++, row++) {
            float x[BLOCK] = {0};
            if (row < source->rows)
                pippin_decode_row(&job->compute->kernels.matrix, source, row, block * BLOCK,
                                  pippin_min(BLOCK, source->columns - block * BLOCK), x);
            float scale = job->compute->kernels.matrix.largest(x, BLOCK) / PIPPIN_VK_WIDE_LIMIT;
            int16_t numbers[BLOCK] = {0};
            for (size_t i = 0; isnormal(scale) && i < BLOCK; i++) numbers[i] = (int16_t)lrintf(x[i] / scale);
            put_wide(job->matrix, block_at(job->matrix, panel, block), channel, numbers, scale);
        }
}

static void copy_block(const pippin_vk_matrix *matrix, const uint8_t *from, size_t block, uint8_t *to) {
    const pippin_panel_layout *layout = &matrix->source->packed.layout;
    bool wide = matrix->format == PIPPIN_VK_WIDE;
    size_t steps = 4 * PIPPIN_VK_CHANNEL_CHUNKS(matrix->format), shared = wide ? PIPPIN_INT16_BLOCK / BLOCK : 1;
    const uint8_t *scales = from + layout->header_bytes + block / shared * layout->block_bytes;
    const uint8_t *first = scales + layout->scale_bytes + block % shared * steps * PIPPIN_PANEL_STEP_BYTES;
    if (!wide) memcpy(to, scales, layout->scale_bytes);
    for (size_t channel = 0; channel < BLOCK; channel++) {
        union {
            uint32_t words[BLOCK / 2];
            int16_t numbers[BLOCK];
        } own = {0};
        for (size_t i = 0; i < steps; i++) memcpy(&own.words[i], first + i * PIPPIN_PANEL_STEP_BYTES + channel * 4, 4);
        if (wide) {
            put_wide(matrix, to, channel, own.numbers,
                     (float)pippin_array_float((pippin_array){PIPPIN_FP32, scales}, channel));
            continue;
        }
        /* On the CPU each word has eight weights in a row, and INT4 is stored plus 8. */
        uint32_t nibbles[4], flip = matrix->format == PIPPIN_VK_INT4 ? 0x88888888 : 0;
        for (size_t i = 0; i < 4; i++) {
            uint32_t early = own.words[i / 2] >> i % 2 * 4, late = own.words[2 + i / 2] >> i % 2 * 4;
            nibbles[i] = ((early & 0x0f0f0f0f) | (late & 0x0f0f0f0f) << 4) ^ flip;
        }
        put_channel(matrix, to, channel, matrix->format == PIPPIN_VK_INT8 ? own.words : nibbles);
    }
}

/* The CPU's palette is a coarse one plus a fine one, with a fixed ratio between their scales. */
static void copy_palettes(const pippin_panel_header *headers, uint8_t *to) {
    for (size_t group = 0; group < BLOCK / PIPPIN_PALETTE_SHARE; group++) {
        float ratio = 0;
        for (size_t i = group * PIPPIN_PALETTE_SHARE; i < (group + 1) * PIPPIN_PALETTE_SHARE; i++)
            if (isnormal(headers[0].scales[i])) ratio = headers[1].scales[i] / headers[0].scales[i];
        for (size_t i = 0; i < 16; i++, to += 4) {
            float entry = (float)headers[0].palettes[group][i] + ratio * (float)headers[1].palettes[group][i];
            int number = (int)lrintf(entry * PALETTE_STEPS);
            memcpy(to, (uint8_t[]){(uint8_t)number, 0, high_plane(number), 0}, 4);
        }
    }
}

static void copy_panel(void *context, size_t task, int thread) {
    (void)thread;
    const copying *job = context;
    const pippin_vk_matrix *matrix = job->matrix;
    const pippin_packed *packed = &matrix->source->packed;
    uint8_t *panel = job->staged + task * matrix->panel_chunks * CHUNK;
    const uint8_t *from = packed->panels ? packed->panels + (job->first + task) * packed->layout.panel_bytes : NULL;
    const pippin_panel_header *headers = from && packed->layout.header_bytes ? (const void *)from : NULL;
    float steps = matrix->format == PIPPIN_VK_INT4 ? 16 : matrix->format == PIPPIN_VK_PALETTE4 ? PALETTE_STEPS : 1;
    float scales[BLOCK];
    for (size_t i = 0; i < BLOCK; i++) scales[i] = (headers ? headers->scales[i] : 1) / steps;
    memcpy(panel, scales, sizeof scales);
    if (headers && matrix->format == PIPPIN_VK_PALETTE4) copy_palettes(headers, panel + sizeof scales);
    if (!from) round_panel(job, job->first + task, panel);
    for (size_t block = 0; from && block < packed->layout.columns / BLOCK; block++)
        copy_block(matrix, from, block, block_at(matrix, panel, block));
}

static pippin_status upload(pippin_vk_weights *weights, pippin_vk_matrix *matrix, pippin_error *err) {
    pippin_vk_device *device = weights->device;
    const pippin_matrix *source = matrix->source;
    uint32_t format = matrix->format = pippin_vk_format_of(source);
    matrix->scale_chunks =
        (format == PIPPIN_VK_WIDE ? BLOCK * sizeof(float) : source->packed.layout.scale_bytes) / CHUNK;
    size_t chunks =
        PIPPIN_VK_HEADER_CHUNKS(format) + pippin_divide_up(source->source.columns, BLOCK) *
                                              (matrix->scale_chunks + BLOCK * PIPPIN_VK_CHANNEL_CHUNKS(format));
    size_t bytes = chunks * CHUNK, panels = pippin_panel_count(&source->source), offset;
    if (panels * bytes > UINT32_MAX) return pippin_fail(err, PIPPIN_ERR_LIMIT, "a matrix is past the limit of 4 GiB");
    matrix->panel_chunks = (uint32_t)chunks;
    const heap *home;
    PIPPIN_TRY(take_room(weights, panels * bytes, &home, &offset, err));
    matrix->panels = home->buffer.address + offset;
    for (size_t first = 0, count; first < panels; first += count) {
        count = pippin_min(pippin_divide_up(STAGED_BYTES, bytes), panels - first);
        PIPPIN_TRY(pippin_vk_buffer_reserve(device, PIPPIN_VK_UPLOAD, count * bytes, &device->staging, err));
        pippin_pool_run(weights->compute->pool, copy_panel,
                        &(copying){weights->compute, matrix, first, device->staging.mapped}, count);
        PIPPIN_TRY(send_staged(device, home, offset + first * bytes, count * bytes, err));
    }
    return PIPPIN_OK;
}

pippin_status pippin_vk_add_matrix(pippin_vk_weights *weights, const pippin_matrix *source,
                                   const pippin_vk_matrix **out, pippin_error *err) {
    if ((*out = pippin_map_get(&weights->matrices, &source, sizeof source))) return PIPPIN_OK;
    pippin_vk_matrix *matrix = pippin_arena_new(&weights->arena, pippin_vk_matrix, 1);
    if (!matrix) return pippin_fail_nomem(err);
    matrix->source = source;
    PIPPIN_TRY(upload(weights, matrix, err));
    *out = matrix;
    return pippin_map_put(&weights->matrices, &matrix->source, sizeof source, matrix) ? PIPPIN_OK
                                                                                      : pippin_fail_nomem(err);
}

void pippin_vk_weights_free(pippin_vk_weights *weights) {
    for (heap *each = weights->heaps; each; each = each->next) pippin_vk_buffer_destroy(weights->device, &each->buffer);
    pippin_map_free(&weights->matrices);
    pippin_arena_free(&weights->arena);
}

/* The host of a DFlash drafter's components. The target's taps wait as pending rows until a draft takes them along, or
 * until they fill a call of the prompt's path; so while nothing is drafted they cost one short call in many passes. */
#include <assert.h>
#include <math.h>
#include <stdlib.h>

#include "base/pages.h"
#include "drafters/dflash.h"
#include "drafters/ring.h"
#include "drafters/selector.h"

enum { SAFE_TAP_EXPONENT = 5 };
static const float BLOCKED = -30000;

typedef struct {
    pippin_head_state head;
    const pippin_dflash *dflash;
    const pippin_drafter_config *config;
    size_t block, update, tap_floats;
    pippin_arena arena;
    pippin_frame *frames[PIPPIN_BUNDLE_MAX_COMPONENTS], *selector;
    pippin_ring ring;
    float *pending; /* Rows of taps, for the positions from `first` on. */
    size_t first, pending_count;
    float *cos, *sin, *hidden, *masks[2]; /* A mask for full layers, and one for sliding ones. */
    const float *ports[PIPPIN_MAX_PORTS]; /* The inputs of the next call. */
    int32_t draft_rows[PIPPIN_BUNDLE_MAX_BLOCK];
} host;

/* Less than a call's rows, a feed, and padding. */
static size_t pending_bytes(const host *h) {
    return (2 * h->update + PIPPIN_DECODER_CHUNK + h->block) * h->tap_floats * sizeof(float);
}

static pippin_status allocate(host *h, pippin_error *err) {
    const pippin_dflash *dflash = h->dflash;
    size_t angles = pippin_max(h->update, 2 * h->block) * h->ring.head_size;
    h->cos = pippin_arena_new(&h->arena, float, angles);
    h->sin = pippin_arena_new(&h->arena, float, angles);
    h->ports[PIPPIN_PORT_COS] = h->cos;
    h->ports[PIPPIN_PORT_SIN] = h->sin;
    h->hidden = pippin_arena_new(&h->arena, float, h->block *(size_t)h->config->model.hidden);
    for (size_t i = 0; i < PIPPIN_COUNT(h->masks); i++)
        h->masks[i] = pippin_arena_new(&h->arena, float, h->block *(pippin_ring_slots(&h->ring) + 2 * h->block));
    h->pending = pippin_pages_alloc(pending_bytes(h), false);
    if (!h->cos || !h->sin || !h->hidden || !h->masks[0] || !h->masks[1] || !h->pending) return pippin_fail_nomem(err);
    for (size_t i = 0; i < dflash->components.count; i++)
        PIPPIN_TRY(pippin_frame_create(dflash->programs[i], &h->frames[i], err));
    if (dflash->selector) PIPPIN_TRY(pippin_frame_create(dflash->selector, &h->selector, err));
    return pippin_ring_create(&h->ring, err);
}

static pippin_status create(const pippin_drafter *drafter, pippin_draft_state **out, pippin_error *err) {
    const pippin_dflash *dflash = (const pippin_dflash *)drafter;
    const pippin_drafter_config *config = &dflash->components.config;
    const pippin_bundle_layout *layout = &dflash->components.layout;
    host *h = calloc(1, sizeof *h);
    *out = (pippin_draft_state *)h;
    if (!h) return pippin_fail_nomem(err);
    *h = (host){.dflash = dflash,
                .config = config,
                .block = layout->block,
                .update = layout->update,
                .tap_floats = config->outline.tap_count * (size_t)config->model.hidden};
    h->ring = (pippin_ring){.sink = layout->sink,
                            .window = layout->window,
                            .planes = 2 * config->outline.layers,
                            .heads = config->model.layers->kv_heads,
                            .head_size = config->model.layers->head_size};
    for (size_t i = 0; i < h->block; i++) h->draft_rows[i] = (int32_t)i + !config->shifted;
    PIPPIN_TRY(pippin_head_state_init(&h->head, &dflash->head, drafter->block - 1, err));
    return allocate(h, err);
}

static size_t held_bytes(const pippin_draft_state *state) {
    const host *h = (const host *)state;
    size_t bytes = h->arena.total + pippin_head_state_bytes(&h->head) + pending_bytes(h) + pippin_ring_bytes(&h->ring);
    for (size_t i = 0; i < h->dflash->components.count; i++) bytes += pippin_frame_bytes(h->frames[i]);
    return bytes + (h->selector ? pippin_frame_bytes(h->selector) : 0);
}

static void destroy(pippin_draft_state *state) {
    host *h = (host *)state;
    for (size_t i = 0; i < h->dflash->components.count; i++) pippin_frame_destroy(h->frames[i]);
    pippin_ring_free(&h->ring);
    pippin_pages_free(h->pending, pending_bytes(h));
    pippin_frame_destroy(h->selector);
    pippin_head_state_free(&h->head);
    pippin_arena_free(&h->arena);
    free(h);
}

typedef struct {
    char *saved; /* NULL: only count. */
    bool restores;
    size_t size;
} transfer;

static void move(transfer *t, void *live, size_t bytes) {
    if (t->saved) memcpy(t->restores ? live : t->saved + t->size, t->restores ? t->saved + t->size : live, bytes);
    t->size += bytes;
}

/* The counts come first, so that they say how much follows in either direction. */
static size_t move_context(host *h, transfer t) {
    pippin_ring *ring = &h->ring;
    size_t slots = pippin_ring_slots(ring);
    move(&t, &h->first, sizeof h->first);
    move(&t, &h->pending_count, sizeof h->pending_count);
    move(&t, &ring->end, sizeof ring->end);
    move(&t, ring->positions, slots * sizeof *ring->positions);
    move(&t, h->pending, h->pending_count * h->tap_floats * sizeof(float));
    for (size_t head = 0; head < ring->planes * ring->heads; head++)
        move(&t, ring->data + head * slots * ring->head_size,
             pippin_min(ring->end, slots) * ring->head_size * sizeof(float));
    return t.size;
}

static size_t save(const pippin_draft_state *state, void *saved) {
    return move_context((host *)state, (transfer){.saved = saved});
}

static void restore(pippin_draft_state *state, const void *saved) {
    host *h = (host *)state;
    pippin_ring_forget_from(&h->ring, 0);
    h->pending_count = 0;
    if (saved) move_context(h, (transfer){.saved = (char *)saved, .restores = true});
}

/* Runs a component for each host's `ports`, in one pass. */
static pippin_status call(host *const *hosts, size_t count, size_t index, pippin_error *err) {
    const pippin_draft_part *part = &hosts[0]->dflash->components.parts[index];
    pippin_frame *frames[PIPPIN_MAX_BATCH];
    pippin_status status = PIPPIN_OK;
    for (size_t at = 0; at < count; at++) {
        frames[at] = hosts[at]->frames[index];
        for (size_t i = 0; status == PIPPIN_OK && i < part->inputs.count; i++)
            status = pippin_frame_set_input(frames[at], part->input_at[i], &part->inputs.items[i].shape,
                                            hosts[at]->ports[i], err);
    }
    if (status == PIPPIN_OK) status = pippin_execute(frames, count, err);
    return status == PIPPIN_OK ? status : pippin_error_prefix(err, status, "the drafter's %s", part->component.name);
}

static const float *result(const host *h, size_t index, size_t port) {
    return pippin_frame_output(h->frames[index], h->dflash->components.parts[index].output_at[port])->data;
}

/* Stores the keys and values that a component made for `count` of its `rows`. */
static void store(host *h, size_t index, size_t rows, size_t position, size_t count) {
    const pippin_component *component = &h->dflash->components.parts[index].component;
    for (size_t port = 0; port < 2 * component->layer_count; port++)
        pippin_ring_store(&h->ring, 2 * component->first_layer + port, result(h, index, port), rows, position, count);
}

static void set_angles(host *h, size_t row, size_t position, size_t count) {
    size_t half = h->ring.head_size / 2;
    for (size_t i = 0; i < count; i++) {
        float *cos = h->cos + (row + i) * 2 * half, *sin = h->sin + (row + i) * 2 * half;
        for (size_t m = 0; m < half; m++) {
            float angle = (float)(position + i) * h->dflash->frequencies[m];
            cos[m] = cos[half + m] = cosf(angle);
            sin[m] = sin[half + m] = sinf(angle);
        }
    }
}

/* Through the prompt's path. Rows of the call past `count` are whatever follows, and their results are dropped. */
static pippin_status add_context(host *h, size_t row, size_t count, pippin_error *err) {
    h->ports[PIPPIN_PORT_TAPS] = h->pending + row * h->tap_floats;
    PIPPIN_TRY(call(&h, 1, PIPPIN_CONTEXT_PROJECTOR, err));
    h->ports[PIPPIN_PORT_CONTEXT] = result(h, PIPPIN_CONTEXT_PROJECTOR, 0);
    set_angles(h, 0, h->first + row, count);
    for (size_t index = PIPPIN_CONTEXT_LAYER; index < pippin_first_pair(h->config->outline.layers); index++) {
        PIPPIN_TRY(call(&h, 1, index, err));
        store(h, index, h->update, h->first + row, count);
    }
    pippin_ring_claim(&h->ring, h->first + row, count);
    return PIPPIN_OK;
}

/* Moves the first `count` pending rows into the ring, but for those that would be evicted before `horizon`. After a
 * failure they are gone all the same, so that the next feed has its room. */
static pippin_status flush(host *h, size_t count, size_t horizon, pippin_error *err) {
    pippin_status status = PIPPIN_OK;
    for (size_t row = 0; row < count && status == PIPPIN_OK;) {
        bool kept = pippin_ring_keeps(&h->ring, h->first + row, horizon);
        if (kept) status = add_context(h, row, pippin_min(count - row, h->update), err);
        row += kept ? h->update : 1;
    }
    h->first += count;
    h->pending_count -= count;
    if (count)
        memmove(h->pending, h->pending + count * h->tap_floats, h->pending_count * h->tap_floats * sizeof(float));
    return status;
}

static float *taps(pippin_draft_state *state, size_t position) {
    host *h = (host *)state;
    pippin_ring_forget_from(&h->ring, position);
    if (position < h->first || position > h->first + h->pending_count) h->first = position;
    h->pending_count = position - h->first;
    return h->pending + h->pending_count * h->tap_floats;
}

/* Some targets' taps overflow fp16 in the projector. Its norm cancels a power of two, up to its epsilon. */
static void scale_down(float *row, size_t count) {
    float largest = 0;
    for (size_t i = 0; i < count; i++) largest = fmaxf(largest, fabsf(row[i]));
    int exponent = 0;
    if (isfinite(largest)) frexpf(largest, &exponent);
    for (size_t i = 0; exponent > SAFE_TAP_EXPONENT && i < count; i++)
        row[i] = ldexpf(row[i], SAFE_TAP_EXPONENT - exponent);
}

static pippin_status keep(pippin_draft_state *state, const int32_t *tokens, size_t end, size_t horizon,
                          pippin_error *err) {
    (void)tokens;
    host *h = (host *)state;
    for (size_t row = h->pending_count; h->dflash->fp16_math && row < end - h->first; row++)
        scale_down(h->pending + row * h->tap_floats, h->tap_floats);
    h->pending_count = end - h->first;
    return flush(h, h->pending_count - h->pending_count % h->update, horizon, err);
}

static pippin_status catch_up(const pippin_draft *draft, pippin_error *err) {
    host *h = (host *)draft->state;
    taps(draft->state, draft->length - 1);
    return flush(h, h->pending_count - pippin_min(h->pending_count, h->block), draft->length - 1, err);
}

/* The keys are the ring's slots, the pending rows and the block, whose anchor is at `anchor`. */
static void fill_mask(host *h, bool sliding, size_t anchor) {
    int64_t reach = sliding ? h->config->sliding_window : INT64_MAX;
    size_t slots = pippin_ring_slots(&h->ring);
    float *mask = h->masks[sliding];
    for (size_t row = 0; row < h->block; row++) {
        for (size_t key = 0; key < slots + h->block; key++) {
            int64_t position = key < slots ? h->ring.positions[key] : (int64_t)(h->first + key - slots);
            bool present = position != PIPPIN_RING_EMPTY && (size_t)position < anchor &&
                           pippin_ring_keeps(&h->ring, (size_t)position, anchor);
            *mask++ = present && (int64_t)(anchor + row) - position < reach ? 0 : BLOCKED;
        }
        for (size_t key = 0; key < h->block; key++) {
            int64_t distance = (int64_t)row - (int64_t)key;
            bool seen = key + h->config->shifted < h->dflash->drafter.block && llabs(distance) < reach &&
                        (distance > 0 || !h->config->causal[sliding]);
            *mask++ = seen || !distance ? 0 : BLOCKED;
        }
    }
}

static pippin_status begin_block(host *h, const pippin_draft *draft, pippin_error *err) {
    size_t width = (size_t)h->config->model.hidden, anchor = draft->length - 1;
    const float *rows;
    PIPPIN_TRY(pippin_head_embed(&h->head, (int32_t[]){draft->tokens[anchor], h->config->mask_token}, 2, &rows, err));
    for (size_t i = 0; i < 2 * width; i++) h->hidden[i] = rows[i] * h->config->embedding_scale;
    for (size_t row = 2; row < h->block; row++)
        memcpy(h->hidden + row * width, h->hidden + width, width * sizeof(float));
    set_angles(h, 0, h->first, h->pending_count);
    set_angles(h, h->block, anchor, h->block);
    fill_mask(h, false, anchor);
    if (memchr(h->config->outline.sliding, true, h->config->outline.layers)) fill_mask(h, true, anchor);
    memset(h->pending + h->pending_count * h->tap_floats, 0,
           (h->block - h->pending_count) * h->tap_floats * sizeof(float));
    h->ports[PIPPIN_PORT_TAPS] = h->pending;
    h->ports[PIPPIN_PORT_HIDDEN] = h->hidden;
    return PIPPIN_OK;
}

static void begin_pair(host *h, size_t index, size_t drafts) {
    const pippin_draft_part *pair = &h->dflash->components.parts[index];
    size_t layers = pair->component.layer_count;
    h->ports[PIPPIN_PORT_CONTEXT] = result(h, PIPPIN_PROJECTOR, 0);
    for (size_t i = 0, layer = pair->component.first_layer; i < layers; i++, layer++) {
        const float **own = h->ports + PIPPIN_PORT_LAYERS + i * PIPPIN_PORTS_A_LAYER;
        own[PIPPIN_PORT_KEYS] = pippin_ring_plane(&h->ring, 2 * layer + PIPPIN_PORT_KEYS);
        own[PIPPIN_PORT_VALUES] = pippin_ring_plane(&h->ring, 2 * layer + PIPPIN_PORT_VALUES);
        own[PIPPIN_PORT_MASK] = h->masks[h->config->outline.sliding[layer]];
    }
    if (index + 1 == h->dflash->components.count)
        pippin_frame_want_rows(h->frames[index], pair->output_at[2 * layers], 1, h->draft_rows, drafts);
}

static void end_pair(host *h, size_t index) {
    store(h, index, h->block, h->first, h->pending_count);
    h->ports[PIPPIN_PORT_HIDDEN] = result(h, index, 2 * h->dflash->components.parts[index].component.layer_count);
    if (index + 1 < h->dflash->components.count) return;
    pippin_ring_claim(&h->ring, h->first, h->pending_count);
    h->first += h->pending_count;
    h->pending_count = 0;
}

static pippin_status propose(pippin_draft *const *drafts, size_t count, pippin_error *err) {
    assert(count);
    host *hosts[PIPPIN_MAX_BATCH];
    const float *hidden[PIPPIN_MAX_BATCH];
    const pippin_components *components = &((const host *)drafts[0]->state)->dflash->components;
    for (size_t i = 0; i < count; i++) PIPPIN_TRY(begin_block(hosts[i] = (host *)drafts[i]->state, drafts[i], err));
    PIPPIN_TRY(call(hosts, count, PIPPIN_PROJECTOR, err));
    for (size_t index = pippin_first_pair(components->config.outline.layers); index < components->count; index++) {
        for (size_t i = 0; i < count; i++) begin_pair(hosts[i], index, drafts[i]->most);
        PIPPIN_TRY(call(hosts, count, index, err));
        for (size_t i = 0; i < count; i++) end_pair(hosts[i], index);
    }
    for (size_t i = 0; i < count; i++) hidden[i] = hosts[i]->ports[PIPPIN_PORT_HIDDEN];
    PIPPIN_TRY(pippin_heads_project(drafts, hidden, count, true, err));
    for (size_t i = 0; i < count; i++)
        PIPPIN_TRY(pippin_select_tokens(&components->config, hosts[i]->selector, hidden[i], drafts[i], err));
    return PIPPIN_OK;
}

const pippin_drafter_kind pippin_dflash_kind = {.prepare = pippin_dflash_prepare,
                                                .unprepare = pippin_dflash_unprepare,
                                                .close = pippin_dflash_close,
                                                .create = create,
                                                .destroy = destroy,
                                                .bytes = held_bytes,
                                                .restart = pippin_head_restart,
                                                .save = save,
                                                .restore = restore,
                                                .taps = taps,
                                                .keep = keep,
                                                .catch_up = catch_up,
                                                .propose = propose};

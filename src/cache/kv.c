#include "cache/kv.h"

#include <assert.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "base/pages.h"
#include "cache/prefixes.h"

static size_t zeros_bytes(const pippin_kv_layout *layout) { return layout->paged ? layout->page_bytes : 0; }

pippin_status pippin_kv_init(pippin_kv *kv, const pippin_kv_layout *layout, pippin_error *err) {
    *kv = (pippin_kv){.layout = layout,
                      .tokens = calloc(layout->context, sizeof *kv->tokens),
                      .pages = calloc(layout->page_count + 1, sizeof *kv->pages),
                      .data = calloc(layout->page_count + 1, sizeof *kv->data),
                      .zeros = layout->memory->add(layout->memory, zeros_bytes(layout), false),
                      .first_state = pippin_pages_alloc(layout->state_bytes, false)};
    if (!kv->tokens || !kv->pages || !kv->data || !kv->first_state) return pippin_fail_nomem(err);
    if (!kv->zeros) return pippin_fail(err, PIPPIN_ERR_NOMEM, "out of memory for the KV cache");
    for (size_t i = 0; i < layout->page_count; i++) kv->data[i] = kv->zeros;
    return PIPPIN_OK;
}

void pippin_kv_free(pippin_kv *kv) {
    if (kv->pages && kv->data) pippin_kv_truncate(kv, 0);
    if (kv->zeros) kv->layout->memory->drop(kv->layout->memory, kv->zeros, zeros_bytes(kv->layout));
    if (kv->first_state) pippin_pages_free(kv->first_state, kv->layout->state_bytes);
    free(kv->data);
    free(kv->pages);
    free(kv->tokens);
    *kv = (pippin_kv){0};
}

void pippin_kv_set_page(pippin_kv *kv, size_t index, pippin_page *page) {
    pippin_page_pin(&kv->pages[index], page);
    kv->data[index] = page ? page->data : kv->zeros;
}

static size_t pages_for(const pippin_kv_layout *layout, size_t slots) {
    return pippin_min(pippin_divide_up(slots, layout->page_tokens), layout->page_count);
}

size_t pippin_kv_shortfall(const pippin_kv *kv, size_t begin, size_t end) {
    const pippin_kv_layout *layout = kv->layout;
    size_t bytes = pippin_page_is_writable(kv->next_state) ? 0 : layout->state_bytes;
    for (size_t i = begin / layout->page_tokens; i < pages_for(layout, end); i++)
        bytes += pippin_page_is_writable(kv->pages[i]) ? 0 : layout->page_bytes;
    return bytes;
}

/* Only the slots in use are copied: the others may hold another sequence's tokens. */
static pippin_status replace_page(pippin_kv *kv, size_t index, pippin_error *err) {
    const pippin_kv_layout *layout = kv->layout;
    pippin_page *page;
    PIPPIN_TRY(pippin_page_create(layout->memory, layout->page_bytes, layout->paged,
                                  pippin_cache_account(kv->sharing.cache), &page, err));
    size_t first = index * layout->page_tokens,
           used = pippin_min(pippin_max(kv->length, first) - first, layout->page_tokens);
    for (const pippin_kv_plane *plane = layout->planes; used && plane < layout->planes + layout->plane_count; plane++)
        for (size_t head = 0; head < plane->heads; head++)
            layout->memory->copy(layout->memory, page->data, kv->data[index], plane->offset + head * plane->head_bytes,
                                 pippin_min(used * plane->slot_bytes, plane->head_bytes));
    pippin_kv_set_page(kv, index, page);
    pippin_page_pin(&page, NULL);
    return PIPPIN_OK;
}

pippin_status pippin_kv_reserve(pippin_kv *kv, size_t begin, size_t end, pippin_error *err) {
    const pippin_kv_layout *layout = kv->layout;
    assert(begin <= kv->length && kv->length < end);
    size_t shortfall = pippin_kv_shortfall(kv, begin, end);
    if (!shortfall) return PIPPIN_OK;
    if (kv->sharing.cache) pippin_cache_make_room(kv->sharing.cache, shortfall);
    for (size_t i = begin / layout->page_tokens; i < pages_for(layout, end); i++)
        if (!pippin_page_is_writable(kv->pages[i])) PIPPIN_TRY(replace_page(kv, i, err));
    if (!layout->state_bytes || pippin_page_is_writable(kv->next_state)) return PIPPIN_OK;
    pippin_page_pin(&kv->next_state, NULL);
    return pippin_page_create(&pippin_host_pages, layout->state_bytes, true, pippin_cache_account(kv->sharing.cache),
                              &kv->next_state, err);
}

/* Puts the present state first among the snapshots, in place of its earlier entry or of the least recently used. */
static void keep_state(pippin_kv *kv) {
    size_t at = 0;
    while (at + 1 < PIPPIN_KV_SNAPSHOTS && kv->kept[at].page && kv->kept[at].length != kv->length) at++;
    pippin_page *page = kv->kept[at].page;
    pippin_page_pin(&page, kv->state);
    memmove(kv->kept + 1, kv->kept, at * sizeof *kv->kept);
    kv->kept[0] = (pippin_snapshot){.page = page, .length = kv->length};
}

void pippin_kv_advance(pippin_kv *kv, size_t count) {
    assert(count <= kv->layout->context - kv->length);
    kv->length += count;
    if (!count || !kv->layout->state_bytes) return;
    assert(pippin_page_is_writable(kv->next_state));
    pippin_page *before = kv->state;
    kv->state = kv->next_state;
    kv->next_state = before;
    for (size_t i = 0; i < PIPPIN_KV_PLANNED_SNAPSHOTS; i++)
        if (kv->planned[i] == kv->length) keep_state(kv);
}

void pippin_kv_keep(pippin_kv *kv, size_t length) {
    if (kv->state && length == kv->length) keep_state(kv);
    if (!kv->layout->state_bytes || length <= kv->length) return;
    for (size_t i = 0; i < PIPPIN_KV_PLANNED_SNAPSHOTS; i++)
        if (kv->planned[i] == length) return;
    memmove(kv->planned + 1, kv->planned, (PIPPIN_KV_PLANNED_SNAPSHOTS - 1) * sizeof *kv->planned);
    kv->planned[0] = length;
}

size_t pippin_kv_room(const pippin_kv *kv) {
    size_t room = SIZE_MAX;
    for (size_t i = 0; i < PIPPIN_KV_PLANNED_SNAPSHOTS; i++)
        if (kv->planned[i] > kv->length) room = pippin_min(room, kv->planned[i] - kv->length);
    return room;
}

static pippin_snapshot longest_within(const pippin_kv *kv, size_t length) {
    if (length >= kv->length) return (pippin_snapshot){.page = kv->state, .length = kv->length};
    pippin_snapshot best = {.length = kv->layout->state_bytes ? 0 : length};
    for (const pippin_snapshot *at = kv->kept; at < kv->kept + PIPPIN_KV_SNAPSHOTS; at++)
        if (at->page && at->length <= length && at->length > best.length) best = *at;
    return best;
}

size_t pippin_kv_reachable(const pippin_kv *kv, size_t length) { return longest_within(kv, length).length; }

size_t pippin_kv_truncate(pippin_kv *kv, size_t length) {
    pippin_snapshot best = longest_within(kv, length);
    bool went_back = best.length < kv->length;
    pippin_page_pin(&kv->state, best.page);
    kv->length = best.length;
    for (pippin_snapshot *at = kv->kept; at < kv->kept + PIPPIN_KV_SNAPSHOTS; at++)
        if (at->length > kv->length) pippin_page_pin(&at->page, NULL);
    if (went_back && kv->state) keep_state(kv);
    if (!kv->length) pippin_page_pin(&kv->next_state, NULL);
    memset(kv->planned, 0, sizeof kv->planned);
    for (size_t i = pages_for(kv->layout, kv->length); i < kv->layout->page_count && kv->pages[i]; i++)
        pippin_kv_set_page(kv, i, NULL);
    return kv->length;
}

void pippin_kv_fork(pippin_kv *to, const pippin_kv *from) {
    assert(to->layout == from->layout && !to->length);
    to->sharing = from->sharing;
    to->length = from->length;
    memcpy(to->tokens, from->tokens, from->length * sizeof *to->tokens);
    for (size_t i = 0; i < pages_for(to->layout, to->length); i++) pippin_kv_set_page(to, i, from->pages[i]);
    pippin_page_pin(&to->state, from->state);
    for (size_t i = 0; i < PIPPIN_KV_SNAPSHOTS; i++) {
        pippin_page_pin(&to->kept[i].page, from->kept[i].page);
        to->kept[i].length = from->kept[i].length;
    }
}

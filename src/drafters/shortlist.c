#include "drafters/shortlist.h"

#include "base/bytes.h"
#include "kernels/matrix_tiles.h"

enum { FIRST_SHARE = 8, LEAST_FIRST_IDS = 8192 };
/* A list may miss one token in MISS_DEBT, and a few more in a burst. */
enum { MISS_DEBT = 24, MAX_DEBT = 4 * MISS_DEBT };

static size_t all_panels(const pippin_shortlist *list) { return pippin_divide_up(list->vocab_size, PIPPIN_PANEL); }

size_t pippin_shortlist_start(size_t vocab_size, size_t asked) {
    return pippin_min(asked ? asked : pippin_max(vocab_size / FIRST_SHARE, LEAST_FIRST_IDS), vocab_size);
}

static void list_panels(pippin_shortlist *list) {
    list->count = 0;
    for (size_t panel = 0; panel < all_panels(list); panel++)
        if (list->listed[panel]) list->panels[list->count++] = (int32_t)panel;
}

static void lead_with(pippin_shortlist *list, size_t panels) {
    list->leading = pippin_min(panels, all_panels(list));
    memset(list->listed, true, list->leading * sizeof *list->listed);
    list->debt = 0;
}

bool pippin_shortlist_init(pippin_shortlist *list, pippin_arena *arena, size_t vocab_size, size_t first_ids) {
    *list = (pippin_shortlist){.vocab_size = vocab_size, .first_ids = first_ids};
    list->listed = pippin_arena_new(arena, bool, all_panels(list));
    list->panels = pippin_arena_new(arena, int32_t, all_panels(list));
    if (!list->listed || !list->panels) return false;
    pippin_shortlist_restart(list);
    return true;
}

void pippin_shortlist_restart(pippin_shortlist *list) {
    memset(list->listed, false, all_panels(list) * sizeof *list->listed);
    lead_with(list, pippin_divide_up(list->first_ids, PIPPIN_PANEL));
    list_panels(list);
    list->seen = 0;
}

void pippin_shortlist_grow(pippin_shortlist *list, const int32_t *tokens, size_t length) {
    bool grew = false;
    for (; list->seen < length; list->seen++) {
        bool *listed = &list->listed[tokens[list->seen] / PIPPIN_PANEL];
        list->debt -= list->debt > 0;
        if (*listed) continue;
        grew = *listed = true;
        list->debt += MISS_DEBT;
        if (list->debt > MAX_DEBT) lead_with(list, 2 * list->leading);
    }
    if (grew) list_panels(list);
}

void pippin_shortlist_join(pippin_shortlist *list, const pippin_shortlist *other) {
    for (size_t i = 0; i < other->count; i++) list->listed[other->panels[i]] = true;
    list_panels(list);
}

size_t pippin_shortlist_size(const pippin_shortlist *list) {
    size_t end = (size_t)(list->panels[list->count - 1] + 1) * PIPPIN_PANEL;
    return list->count * PIPPIN_PANEL - (end - pippin_min(end, list->vocab_size));
}

int32_t pippin_shortlist_id(const pippin_shortlist *list, size_t index) {
    return list->panels[index / PIPPIN_PANEL] * PIPPIN_PANEL + (int32_t)(index % PIPPIN_PANEL);
}

void pippin_shortlist_select(const pippin_shortlist *list, const pippin_shortlist *whole, const float *row,
                             float *out) {
    for (size_t i = 0, left = pippin_shortlist_size(list); left; i++) {
        size_t count = list->listed[whole->panels[i]] ? pippin_min(left, PIPPIN_PANEL) : 0;
        memcpy(out, row + i * PIPPIN_PANEL, count * sizeof *out);
        out += count;
        left -= count;
    }
}

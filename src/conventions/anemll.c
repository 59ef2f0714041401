/* ANEMLL's convention, once its parts are linked. Both functions have fixed shapes and a mask over the whole cache. */
#include <math.h>

#include "conventions/anemll.h"
#include "conventions/table.h"

enum { MAX_BATCH = 4096 };

/* A shorter state, such as a sliding window, could not take padding or go back. */
static bool has_fixed_shapes(const pippin_ports *ports) {
    const pippin_feature *mask = ports->of[PIPPIN_ROLE_CAUSAL_MASK];
    int64_t rows = pippin_shape_from_end(&mask->shape, 2), slots = pippin_shape_from_end(&mask->shape, 1);
    for (size_t i = 0; i < ports->function->states.count; i++)
        if (pippin_shape_from_end(&ports->function->states.items[i].shape, 2) < slots) return false;
    return rows > 0 && rows <= slots && rows <= (ports->of[PIPPIN_ROLE_LOGITS] ? 1 : MAX_BATCH) &&
           pippin_shape_equal(&mask->shape, &PIPPIN_SHAPE(1, 1, rows, slots)) &&
           pippin_shape_equal(&ports->of[PIPPIN_ROLE_TOKENS]->shape, &PIPPIN_SHAPE(1, rows)) &&
           pippin_shape_equal(&ports->of[PIPPIN_ROLE_POSITIONS]->shape, &PIPPIN_SHAPE(rows));
}

const pippin_convention pippin_anemll_convention = {
    .name = "split",
    .ports = {[PIPPIN_ROLE_TOKENS] = {.name = "input_ids"},
              [PIPPIN_ROLE_POSITIONS] = {.name = "position_ids"},
              [PIPPIN_ROLE_FIRST_SLOT] = {.name = "current_pos"},
              [PIPPIN_ROLE_CAUSAL_MASK] = {.name = "causal_mask"},
              [PIPPIN_ROLE_KV] = {.name = "kv_cache"},
              [PIPPIN_ROLE_LOGITS] = {.name = PIPPIN_LOGITS}},
    .blocked = -INFINITY,
    .prefill = PIPPIN_ANEMLL_PREFILL,
    .check = has_fixed_shapes,
    .manifest = PIPPIN_ANEMLL_META,
    .link = pippin_anemll_link,
};

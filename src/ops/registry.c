/* Finds an op by its name. */
#include <assert.h>
#include <pthread.h>

#include "ops/op.h"

/* clang-format off */
#define FAMILIES(X) \
    X(unary) \
    X(binary) \
    X(views) \
    X(layout) \
    X(slicing) \
    X(indexing) \
    X(generate) \
    X(reduce) \
    X(normalize) \
    X(sort) \
    X(products) \
    X(conv) \
    X(decompress) \
    X(linear) \
    X(state) \
    X(rms_norm) \
    X(rope) \
    X(rotation) \
    X(mask) \
    X(attention) \
    X(cache) \
    X(gated_mlp) \
    X(quantize) \
    X(gated_delta) \
    X(delay_line) \
    X(columns) \
    X(panel_linear) \
    X(control) \
    X(lists) \
    X(pool) \
    X(channel_norms) \
    X(conv_transpose) \
    X(recurrent) \
    X(resize) \
    X(resample) \
    X(space) \
    X(sequences) \
    X(quantization) \
    X(random) \
    X(suppression) \
    /* Each is the `pippin_ops_<family>` that ends a file. */
/* clang-format on */

#define DECLARE(family) extern const pippin_op_family pippin_ops_##family;
#define ADDRESS(family) &pippin_ops_##family,
FAMILIES(DECLARE)
static const pippin_op_family *const families[] = {FAMILIES(ADDRESS)};
#define NAME(family) #family,
static const char *const family_names[] = {FAMILIES(NAME)};

const pippin_op_family *pippin_op_family_at(size_t index, const char **name) {
    if (index >= PIPPIN_COUNT(families)) return NULL;
    *name = family_names[index];
    return families[index];
}

enum { SLOT_COUNT = 1024 }; /* Several times as many as MIL has ops. */
static const pippin_op_def *slots[SLOT_COUNT];

/* The slot that holds the name, or the empty one where it belongs. */
static const pippin_op_def **slot_for(const char *name) {
    size_t at = pippin_hash(PIPPIN_HASH_START, name, strlen(name)) % SLOT_COUNT;
    while (slots[at] && strcmp(slots[at]->name, name) != 0) at = (at + 1) % SLOT_COUNT;
    return &slots[at];
}

static void fill_slots(void) {
    for (size_t family = 0; family < PIPPIN_COUNT(families); family++)
        for (size_t i = 0; i < families[family]->count; i++) {
            const pippin_op_def *def = &families[family]->ops[i], **slot = slot_for(def->name);
            assert(!*slot && def->infer);
            *slot = def;
        }
}

const pippin_op_def *pippin_op_find(const char *name) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_slots);
    return *slot_for(name);
}

/* Each text has a frame of its own. The frames of a pass share its products with the weights, and nothing else. */
#ifndef PIPPIN_TASKS_EMBED_EMBEDDER_H
#define PIPPIN_TASKS_EMBED_EMBEDDER_H

#include "model/model.h"
#include "tasks/embed/texts.h"

struct pippin_embedder {
    pippin_arena arena;
    pippin_model *model;
    pippin_embedder_info info;
    pippin_text_reader reader;
    const pippin_program *program;
    const pippin_feature *tokens, *prompt_length, *embedding, *logits; /* The second and the last may be NULL. */
    struct pippin_embed_slot {
        pippin_frame *frame; /* Made when first used. */
        pippin_buffer ids;
        int32_t unpooled;
    } slots[PIPPIN_MAX_BATCH];
    size_t done; /* Texts of the call under way. */
};

#endif

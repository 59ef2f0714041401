/* An encoder's checkpoint as a graph from one text's tokens to its embedding (conventions/encoder.h). */
#ifndef PIPPIN_CHECKPOINT_ENCODER_H
#define PIPPIN_CHECKPOINT_ENCODER_H

#include "graph/graph.h"
#include "pippin/embed.h"

typedef struct {
    pippin_quantize quantize, table_quantize; /* Of the layers' matrices, and of the tokens' embedding. */
    size_t max_tokens;                        /* 0: what the checkpoint's files say. */
    const pippin_linear_head *head;           /* May be NULL. It is copied. */
    int threads;
} pippin_encoder_options;

/* Whether the folder's config names a family of encoders, sound or not. */
bool pippin_is_encoder_checkpoint(const char *folder);
pippin_status pippin_encoder_read(const char *folder, const pippin_encoder_options *options, pippin_graph **out,
                                  pippin_error *err);

#endif

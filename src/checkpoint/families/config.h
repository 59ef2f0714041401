/* A model as its family reads it from config.json: an embedding, a list of layers and a head. */
#ifndef PIPPIN_CHECKPOINT_FAMILIES_CONFIG_H
#define PIPPIN_CHECKPOINT_FAMILIES_CONFIG_H

#include "checkpoint/families/keys.h"

enum { PIPPIN_MAX_LAYERS = 1024, PIPPIN_MAX_HEADS = 4096, PIPPIN_MAX_HEAD_SIZE = 4096, PIPPIN_MAX_WIDTH = 1 << 24 };

typedef struct {
    enum { PIPPIN_ROPE_PLAIN, PIPPIN_ROPE_LINEAR, PIPPIN_ROPE_BY_BAND } scaling;
    int32_t size; /* How many elements of a head rotate; even. */
    double theta, factor;
    double low_frequency_factor, high_frequency_factor, original_context; /* The bands' bounds. */
} pippin_rope_config;

typedef enum { PIPPIN_FULL_ATTENTION, PIPPIN_SLIDING_ATTENTION, PIPPIN_LINEAR_ATTENTION } pippin_layer_type;

/* x += mixer(norm(x)), then x += SwiGLU(norm(x)). */
typedef struct {
    pippin_layer_type type;                     /* Chooses the mixer. */
    int32_t heads, kv_heads, head_size, window; /* Only a sliding layer keeps to the window; 0 is no limit. */
    int32_t mlp_width;
    bool qkv_bias, output_bias, mlp_bias;
    bool gated; /* Each query head is followed by a gate for its result. */
    struct pippin_delta_sizes {
        int32_t key_heads, key_size, value_heads, value_size;
    } delta; /* Of linear attention, which is a Gated DeltaNet. */
    struct {
        const char *mixer_norm, *query, *key, *value, *output, *mlp_norm, *gate, *up, *down;
        const char *query_norm, *key_norm; /* NULL omits QK-norm. */
    } modules;                             /* The tensors' names within the layer, less ".weight". */
} pippin_layer;

typedef struct {
    const char *model_type;
    int32_t vocabulary, hidden, max_positions;
    int32_t layer_count, recurrent_layers;
    pippin_layer *layers;
    pippin_rope_config rope;
    float epsilon;     /* Of RMSNorm. */
    bool offset_gains; /* A norm's gain is 1 plus its weight. */
    bool tied;         /* The embedding is also the head. */
    struct {
        const char *embedding, *layers, *norm, *head;
        const char *ignored[2]; /* Prefixes of other models that are published in the same files. */
    } modules;
} pippin_model_config;

/* Whatever would change the model's results and is not understood is refused. The layers live in `arena`. */
pippin_status pippin_model_config_read(pippin_arena *arena, const pippin_json *json, pippin_model_config *out,
                                       pippin_error *err);
/* The angle per position of each pair of elements: `rope->size / 2` of them. */
void pippin_rope_frequencies(const pippin_rope_config *rope, float *out);

#endif

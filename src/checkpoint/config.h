/* What a decoder's config.json says, with the families' differences reduced to switches. */
#ifndef PIPPIN_CHECKPOINT_CONFIG_H
#define PIPPIN_CHECKPOINT_CONFIG_H

#include "base/json.h"

enum { PIPPIN_MAX_LAYERS = 1024, PIPPIN_MAX_HEADS = 4096, PIPPIN_MAX_HEAD_SIZE = 4096, PIPPIN_MAX_WIDTH = 1 << 24 };

typedef struct {
    enum { PIPPIN_ROPE_PLAIN, PIPPIN_ROPE_LINEAR, PIPPIN_ROPE_LLAMA3 } scaling;
    int32_t size; /* How many elements of a head rotate; even. */
    double theta, factor;
    double low_frequency_factor, high_frequency_factor, original_context; /* Llama 3's. */
} pippin_rope_config;

/* Of Gated DeltaNet layers. */
typedef struct {
    int32_t key_heads, key_size, value_heads, value_size;
} pippin_delta_config;

typedef struct {
    const char *family; /* The model_type. */
    int32_t vocabulary, layers, hidden, mlp;
    int32_t heads, kv_heads, head_size;
    int32_t max_positions;
    float epsilon;
    pippin_rope_config rope;
    bool tied;       /* The embedding is also the head. */
    bool head_norms; /* Each head of the queries and keys is normalised. */
    bool qkv_bias, output_bias, mlp_bias;
    bool offset_gains;    /* A norm's gain is 1 plus its weight. */
    bool gated_attention; /* Each query head is followed by a gate for its result. */
    int32_t recurrent_layers;
    bool recurrent[PIPPIN_MAX_LAYERS]; /* The layer has a Gated DeltaNet in place of attention. */
    pippin_delta_config delta;
} pippin_model_config;

/* Whatever would change the model's results and is not understood is refused. Messages name the key, not the file. */
pippin_status pippin_model_config_read(const pippin_json *json, pippin_model_config *out, pippin_error *err);

/* Qwen's sliding window. Without layer_types, the layers from `first_layer` on use it. */
typedef struct {
    int32_t size; /* 0 when it is switched off. */
    int64_t first_layer;
} pippin_window_config;

pippin_status pippin_window_config_read(const pippin_json *json, pippin_window_config *out, pippin_error *err);

/* The angle per position of each pair of elements: `rope->size / 2` of them. */
void pippin_rope_frequencies(const pippin_rope_config *rope, float *out);

#endif

/* A model as its family reads it from config.json: an embedding, a list of layers and a head. */
#ifndef PIPPIN_CHECKPOINT_FAMILIES_CONFIG_H
#define PIPPIN_CHECKPOINT_FAMILIES_CONFIG_H

#include "checkpoint/families/keys.h"

enum { PIPPIN_MAX_LAYERS = 1024, PIPPIN_MAX_HEADS = 4096, PIPPIN_MAX_HEAD_SIZE = 4096, PIPPIN_MAX_WIDTH = 1 << 24 };

typedef struct {
    enum { PIPPIN_ROPE_PLAIN, PIPPIN_ROPE_LINEAR, PIPPIN_ROPE_BY_BAND, PIPPIN_ROPE_YARN, PIPPIN_ROPE_LONG } scaling;
    int32_t size;  /* How many elements of a head rotate; even. 0 for a model without RoPE. */
    int32_t still; /* How many of their pairs, the slowest, have the frequency 0. */
    double theta, factor, original_context;
    double amplitude;                                   /* Of the cosines and sines. */
    double low_frequency_factor, high_frequency_factor; /* The bands' bounds. */
    double ramp_begin, ramp_end;                        /* The pairs between which YaRN's slowing sets in. */
    const pippin_json *divisors[2]; /* LongRoPE's lists: within the original context, and for a longer one. */
} pippin_rope_config;

typedef enum {
    PIPPIN_FULL_ATTENTION,
    PIPPIN_SLIDING_ATTENTION,
    PIPPIN_LINEAR_ATTENTION,
    PIPPIN_SHORT_CONVOLUTION
} pippin_layer_type;

/* x += mixer(norm(x)), then x += MLP(norm(x)). In an encoder, x = norm(x + mixer(x)), then x = norm(x + MLP(x)). */
typedef struct {
    pippin_layer_type type;                     /* Chooses the mixer. */
    int32_t heads, kv_heads, head_size, window; /* Only a sliding layer keeps to the window; 0 is no limit. */
    int32_t mlp_width;
    double score_scale; /* 0 for the inverse root of the head size. */
    bool qkv_bias, output_bias, mlp_bias;
    bool fused_qkv, fused_gate_up; /* They are the rows of one matrix, in that order. */
    bool gated;                    /* Each query head is followed by a gate for its result. */
    bool unrotated;
    bool value_norm; /* RMSNorm of each value head, without a gain. */
    bool shares_kv;  /* It reads the keys and values of the last layer of its type that has its own. */
    struct pippin_delta_sizes {
        int32_t key_heads, key_size, value_heads, value_size;
    } delta; /* Of linear attention, which is a Gated DeltaNet. */
    struct {
        int32_t taps;
        bool bias;
    } convolution;
    /* The tensors' names within the layer, less ".weight". */
    struct {
        const char *mixer_norm, *query, *key, *output, *mlp_norm, *up, *down;
        const char *value; /* NULL where the keys' projection also gives the values. */
        /* NULL omits each of these. The post-norms act on what is added to the stream. */
        const char *gate, *query_norm, *key_norm, *mixer_post_norm, *mlp_post_norm;
        const char *scalar; /* A whole name: the factor of the stream after the layer. */
    } modules;
} pippin_layer;

typedef struct {
    const char *model_type;
    int32_t vocabulary, hidden, max_positions;
    int32_t layer_count, recurrent_layers;
    int32_t window; /* Of its sliding layers; 0 if it has none. */
    pippin_layer *layers;
    pippin_rope_config rope, sliding_rope; /* Sliding layers take the second, unless its size is 0. */
    enum { PIPPIN_SILU, PIPPIN_GELU, PIPPIN_GELU_TANH } activation;
    float epsilon;     /* Of the norms. */
    bool layer_norms;  /* LayerNorm with a bias in place of RMSNorm. */
    bool offset_gains; /* A norm's gain is 1 plus its weight. */
    bool tied;         /* The embedding is also the head. */
    bool fp16_table;   /* The embedding is too sensitive as a head to be compressed. */
    bool transposed;   /* The layers' matrices are stored as inputs by outputs. */
    double embedding_scale, logit_scale;
    double branch_scale; /* Of all that the layers add to the stream. */
    /* A power of two by which the stream is held smaller, to stay within fp16. It changes no result. */
    double stream_scale;
    double logit_cap; /* Logits become cap * tanh(logit / cap), unless it is 0. */
    /* Queries are multiplied by 1 + beta * ln(1 + floor(position / period)). */
    struct {
        double beta, period;
    } query_growth;
    /* Unless its width is 0, each layer also adds something of an embedding of its own. */
    struct {
        int32_t width, vocabulary;
    } layer_inputs;
    bool encodes; /* Tokens see both ways, and there is neither a final norm nor a head. */
    struct {
        const char *prefix;            /* Of all tensors' names, where the class that saved them had a head. */
        const char *type_table, *norm; /* The embedding of the tokens' types, and the norm of all embeddings' sum. */
        int32_t token_types, padding_id;
        bool counts_from_padding; /* The first position is the padding token's id plus 1. */
    } encoder;
    struct {
        const char *embedding, *layers, *norm, *head;
        const char *positions;  /* A learned embedding of `max_positions` rows, or NULL. */
        const char *mtp;        /* The prefix of a layer that drafts, where the family has one. */
        const char *ignored[4]; /* Prefixes of other models that are published in the same files. */
        const char *buffers[2]; /* Suffixes of tensors that old checkpoints store, and that the config decides. */
    } modules;
} pippin_model_config;

/* Whatever would change the model's results and is not understood is refused. The layers live in `arena`. */
pippin_status pippin_model_config_read(pippin_arena *arena, const pippin_json *json, pippin_model_config *out,
                                       pippin_error *err);
bool pippin_names_encoder(const pippin_json *json); /* By its model_type alone. */
/* The angle per position of each pair of elements: `rope->size / 2` of them. Only LongRoPE's depend on `context`. */
void pippin_rope_frequencies(const pippin_rope_config *rope, int32_t context, float *out);

#endif

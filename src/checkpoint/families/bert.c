/* Encoders: every token sees every other, and a LayerNorm follows each addition to the stream. RoBERTa and XLM-R differ
 * from BERT only in their tensors' prefix, and in counting positions from the padding token's id. */
#include <string.h>

#include "checkpoint/families/family.h"

static pippin_status read_layers(const pippin_keys *keys, pippin_layer layer, pippin_model_config *model) {
    static const char *const refused[] = {"is_decoder", "is_causal", "add_cross_attention"};
    for (size_t i = 0; i < PIPPIN_COUNT(refused); i++)
        if (pippin_is_in_use(pippin_look_up(keys, refused[i])))
            return pippin_fail(keys->err, PIPPIN_ERR_UNSUPPORTED, "%s is not supported in an encoder", refused[i]);
    if (pippin_json_is_set(pippin_json_get(pippin_look_up(keys, "auto_map"), "AutoModel")))
        return pippin_fail(keys->err, PIPPIN_ERR_UNSUPPORTED, "auto_map: the publisher's own code is not supported");
    const char *positions = "absolute";
    PIPPIN_TRY(pippin_read_name(keys, "position_embedding_type", &positions));
    if (strcmp(positions, "absolute") != 0)
        return pippin_fail(keys->err, PIPPIN_ERR_UNSUPPORTED,
                           "position_embedding_type \"%.80s\" is not supported, only absolute", positions);
    PIPPIN_TRY(pippin_read_int(keys, "type_vocab_size", 1, PIPPIN_MAX_WIDTH, &model->encoder.token_types));
    pippin_fill_layers(model, layer);
    if (!model->encoder.counts_from_padding) return PIPPIN_OK;
    PIPPIN_TRY(pippin_read_int(keys, "pad_token_id", 0, PIPPIN_MAX_WIDTH, &model->encoder.padding_id));
    if (model->encoder.padding_id + 1 < model->max_positions) return PIPPIN_OK;
    return pippin_fail(keys->err, PIPPIN_ERR_FORMAT, "max_position_embeddings leaves no position after pad_token_id");
}

#define MODEL                                                                                                          \
    .hidden = 768, .layer_count = 12, .max_positions = 512, .activation = PIPPIN_GELU, .epsilon = 1e-12f,              \
    .layer_norms = true, .encodes = true,                                                                              \
    .modules = {.embedding = "embeddings.word_embeddings",                                                             \
                .positions = "embeddings.position_embeddings",                                                         \
                .layers = "encoder.layer",                                                                             \
                .ignored = {"pooler.", "cls.", "lm_head."},                                                            \
                .buffers = {"embeddings.position_ids", "embeddings.token_type_ids"}}
#define ENCODER .token_types = 2, .type_table = "embeddings.token_type_embeddings", .norm = "embeddings.LayerNorm"
#define AFTER_PADDING .prefix = "roberta.", .counts_from_padding = true, .padding_id = 1
#define FAMILY                                                                                                         \
    .keys.epsilon = "layer_norm_eps", .reads_rope = true, .read = read_layers,                                         \
    .layer = {.heads = 12,                                                                                             \
              .mlp_width = 3072,                                                                                       \
              .qkv_bias = true,                                                                                        \
              .output_bias = true,                                                                                     \
              .mlp_bias = true,                                                                                        \
              .modules = {.query = "attention.self.query",                                                             \
                          .key = "attention.self.key",                                                                 \
                          .value = "attention.self.value",                                                             \
                          .output = "attention.output.dense",                                                          \
                          .mixer_norm = "attention.output.LayerNorm",                                                  \
                          .up = "intermediate.dense",                                                                  \
                          .down = "output.dense",                                                                      \
                          .mlp_norm = "output.LayerNorm"}}

const pippin_family pippin_bert = {
    .classes = {"BertModel", "BertForMaskedLM", "BertForPreTraining"},
    .model = {.model_type = "bert", .vocabulary = 30522, .encoder = {ENCODER, .prefix = "bert."}, MODEL},
    FAMILY};
const pippin_family pippin_roberta = {
    .classes = {"RobertaModel", "RobertaForMaskedLM"},
    .model = {.model_type = "roberta", .vocabulary = 50265, .encoder = {ENCODER, AFTER_PADDING}, MODEL},
    FAMILY};
const pippin_family pippin_xlm_roberta = {
    .classes = {"XLMRobertaModel", "XLMRobertaForMaskedLM"},
    .model = {.model_type = "xlm-roberta", .vocabulary = 30522, .encoder = {ENCODER, AFTER_PADDING}, MODEL},
    FAMILY};

/* logit = dot(Wk c, Wq q) / sqrt(D) + dot(w, gelu(Mc c + b + Mq q)), where c and q are the layer-normalised states at
 * an option's last token and at its question's. All of it is fp32, as upstream keeps it on every device. */
#include <math.h>

#include "checkpoint/decision_parts.h"
#include "conventions/decision.h"

#define EPSILON 1e-5f

static pippin_value *normalised_rows(pippin_backbone *head, const char *module, pippin_value *hidden,
                                     pippin_value *indices) {
    pippin_builder *builder = head->builder;
    pippin_value *gain = pippin_backbone_tensor(head, module, "weight", PIPPIN_SHAPE(head->config->hidden));
    pippin_value *bias = pippin_backbone_tensor(head, module, "bias", PIPPIN_SHAPE(head->config->hidden));
    pippin_value *rows = pippin_build_cast(builder, pippin_build_gather(builder, hidden, indices, 1), PIPPIN_FP32);
    return pippin_build(builder, "layer_norm", pippin_type_of(rows),
                        PIPPIN_ARGS({"x", rows}, {"axes", PIPPIN_INTS(builder, -1)}, {"gamma", gain}, {"beta", bias},
                                    {"epsilon", pippin_build_float(builder, PIPPIN_FP32, EPSILON)}));
}

static pippin_value *bilinear_term(pippin_backbone *head, pippin_value *candidates, pippin_value *queries,
                                   int32_t size) {
    pippin_builder *builder = head->builder;
    pippin_value *keys = pippin_backbone_linear(head, "key", candidates, size, false);
    pippin_value *products =
        pippin_build_binary(builder, "mul", keys, pippin_backbone_linear(head, "query", queries, size, false));
    pippin_type type = pippin_type_of(products);
    type.shape.dims[2] = 1;
    pippin_value *sums = pippin_build(builder, "reduce_sum", type,
                                      PIPPIN_ARGS({"x", products}, {"axes", PIPPIN_INTS(builder, -1)},
                                                  {"keep_dims", pippin_build_bool(builder, true)}));
    return pippin_build_binary(builder, "mul", sums, pippin_build_float(builder, PIPPIN_FP32, (float)(1 / sqrt(size))));
}

static pippin_value *mlp_term(pippin_backbone *head, pippin_value *candidates, pippin_value *queries, int32_t size) {
    pippin_builder *builder = head->builder;
    pippin_value *own = pippin_backbone_linear(head, "candidate_mlp", candidates, size, true);
    pippin_value *sum =
        pippin_build_binary(builder, "add", own, pippin_backbone_linear(head, "query_mlp", queries, size, false));
    pippin_value *active = pippin_build(builder, "gelu", pippin_type_of(sum),
                                        PIPPIN_ARGS({"x", sum}, {"mode", pippin_build_string(builder, "EXACT")}));
    return pippin_backbone_linear(head, "scalar", active, 1, false);
}

void pippin_decision_head(const pippin_decision_parts *parts, pippin_value *hidden, int32_t first_row, int32_t slots) {
    pippin_backbone *backbone = parts->backbone;
    pippin_builder *builder = backbone->builder;
    if (builder->failed) return;
    pippin_shape lower = PIPPIN_SHAPE(slots ? slots : 1),
                 upper = PIPPIN_SHAPE(slots ? slots : PIPPIN_DECISION_MAX_SLOTS);
    pippin_value *candidate_rows = pippin_build_input(builder, PIPPIN_DECISION_CANDIDATES, PIPPIN_INT32, lower, upper);
    pippin_value *query_rows = pippin_build_input(builder, PIPPIN_DECISION_QUERIES, PIPPIN_INT32, lower, upper);
    if (first_row) {
        candidate_rows = pippin_build_binary(builder, "add", candidate_rows, pippin_build_int(builder, first_row));
        query_rows = pippin_build_binary(builder, "add", query_rows, pippin_build_int(builder, first_row));
    }

    pippin_backbone head = {
        .builder = builder, .checkpoint = parts->head, .config = backbone->config, .prefix = "", .err = backbone->err};
    pippin_value *candidates = normalised_rows(&head, "candidate_norm", hidden, candidate_rows);
    pippin_value *queries = normalised_rows(&head, "query_norm", hidden, query_rows);
    pippin_value *bilinear = bilinear_term(&head, candidates, queries, parts->config->head_size);
    pippin_value *logits =
        pippin_build_binary(builder, "add", bilinear, mlp_term(&head, candidates, queries, parts->config->head_size));
    pippin_build_output(builder, PIPPIN_LOGITS,
                        pippin_build_reshape(builder, logits, pippin_type_of(query_rows).shape));
    backbone->status = head.status;
}

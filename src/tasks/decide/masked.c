/* Kai's layout: the prefix, the remainders back to back, then padding. Positions restart after the prefix, and the mask
 * shows each token the prefix and its own question only. A hybrid checkpoint takes the same, and is also told
 * where the prefix ends, since its recurrent layers branch there. */
#include "conventions/decision.h"
#include "tasks/decide/layout.h"

#define BLOCKED (-1e4f)

static bool bind_inputs(const pippin_function *function, size_t count, pippin_capacity *out) {
    const pippin_feature *ids = pippin_features_find(&function->inputs, PIPPIN_MASKED_TOKENS);
    const pippin_feature *positions = pippin_features_find(&function->inputs, PIPPIN_MASKED_POSITIONS);
    const pippin_feature *mask = pippin_features_find(&function->inputs, PIPPIN_MASKED_MASK);
    if (function->inputs.count != count || !ids || !positions || !mask || !pippin_dtype_is_int(ids->dtype) ||
        !pippin_dtype_is_int(positions->dtype) || !pippin_dtype_is_float(mask->dtype) || ids->upper.rank != 2)
        return false;
    int64_t most = ids->upper.dims[1];
    out->flexible = !ids->choice_count && ids->lower.dims[1] <= 1 && most != 1;
    if (out->flexible && (most == PIPPIN_UNKNOWN || most > PIPPIN_DECISION_MAX_TOKENS))
        most = PIPPIN_DECISION_MAX_TOKENS;
    out->tokens = out->prefix = out->rest = (size_t)most;
    return most > 0 && most <= PIPPIN_DECISION_MAX_TOKENS;
}

static bool bind(const pippin_function *function, pippin_capacity *out) { return bind_inputs(function, 5, out); }

static bool bind_branched(const pippin_function *function, pippin_capacity *out) {
    const pippin_feature *prefix = pippin_features_find(&function->inputs, PIPPIN_MASKED_PREFIX_LENGTH);
    return prefix && pippin_dtype_is_int(prefix->dtype) && bind_inputs(function, 6, out);
}

/* The row sees the first `prefix` columns, and those from `begin` up to itself. */
static void fill_mask_row(float *mask, size_t length, size_t row, size_t prefix, size_t begin) {
    float *columns = mask + row * length;
    memset(columns, 0, (row + 1) * sizeof *columns);
    for (size_t column = prefix; column < begin; column++) columns[column] = BLOCKED;
    for (size_t column = row + 1; column < length; column++) columns[column] = BLOCKED;
}

static pippin_status fill(const pippin_packed_call *call, const pippin_group *group, size_t *first_row,
                          pippin_error *err) {
    size_t length = call->capacity->flexible ? group->prefix + group->rest : call->capacity->tokens, row = 0;
    int32_t *ids = pippin_buffer_extend(call->memory, ((2 + length) * length + 1) * sizeof(int32_t));
    if (!ids) return pippin_fail_nomem(err);
    int32_t *positions = ids + length;
    float *mask = (void *)(positions + length);
    for (size_t i = 0; i < group->count; i++) {
        const pippin_question *question = group->questions[i];
        for (size_t position = i ? group->prefix : 0, begin = row; position < question->token_count; position++) {
            ids[row] = question->tokens[position];
            positions[row] = (int32_t)position;
            fill_mask_row(mask, length, row++, group->prefix, begin);
        }
    }
    for (; row < length; row++) {
        ids[row] = call->config->pad_id;
        positions[row] = 0;
        fill_mask_row(mask, length, row, 0, row);
    }
    *first_row = group->prefix;
    int64_t size = (int64_t)length;
    int32_t *prefix = positions + length + length * length;
    *prefix = (int32_t)group->prefix;
    if (pippin_features_find(&call->function->inputs, PIPPIN_MASKED_PREFIX_LENGTH))
        PIPPIN_TRY(pippin_packed_set_input(call, PIPPIN_MASKED_PREFIX_LENGTH, PIPPIN_SHAPE(1), prefix, err));
    PIPPIN_TRY(pippin_packed_set_input(call, PIPPIN_MASKED_TOKENS, PIPPIN_SHAPE(1, size), ids, err));
    PIPPIN_TRY(pippin_packed_set_input(call, PIPPIN_MASKED_POSITIONS, PIPPIN_SHAPE(1, size), positions, err));
    return pippin_packed_set_input(call, PIPPIN_MASKED_MASK, PIPPIN_SHAPE(1, 1, size, size), mask, err);
}

const pippin_packed_layout pippin_masked_layout = {bind, fill}, pippin_branched_layout = {bind_branched, fill};

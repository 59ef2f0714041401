/* One call of a decoder's function: its shape, its pages, and its inputs by role. */
#include <stdlib.h>

#include "base/pages.h"
#include "decoder/sequence.h"

static const pippin_role row_roles[] = {PIPPIN_ROLE_TOKENS, PIPPIN_ROLE_POSITIONS, PIPPIN_ROLE_PADDING_MASK};

static size_t mask_bytes(const pippin_sequence *sequence) {
    return sequence->inputs.max_rows * sequence->decoder->slots * sizeof(float);
}

static pippin_status map_mask(pippin_sequence *sequence, pippin_error *err) {
    pippin_call_inputs *in = &sequence->inputs;
    float *mask = pippin_pages_alloc(mask_bytes(sequence), false);
    if (!mask) return pippin_fail_nomem(err);
    pippin_pages_free(in->mask, mask_bytes(sequence));
    in->mask = mask;
    in->last = in->most = (pippin_call_shape){0};
    return PIPPIN_OK;
}

pippin_status pippin_call_inputs_init(pippin_sequence *sequence, pippin_error *err) {
    const pippin_decoder *decoder = sequence->decoder;
    const pippin_feature *batch = decoder->ports[PIPPIN_PREFILL].of[PIPPIN_ROLE_TOKENS];
    pippin_call_inputs *in = &sequence->inputs;
    in->max_rows = pippin_max(decoder->chunk, batch ? pippin_feature_largest(batch, 1) : 0);
    in->rows = calloc(in->max_rows, (PIPPIN_COUNT(row_roles) + 1) * sizeof *in->rows);
    in->paged = calloc(decoder->layout.plane_count + 1, sizeof *in->paged);
    return in->rows && in->paged ? map_mask(sequence, err) : pippin_fail_nomem(err);
}

void pippin_call_inputs_free(pippin_sequence *sequence) {
    pippin_pages_free(sequence->inputs.mask, mask_bytes(sequence));
    free(sequence->inputs.paged);
    free(sequence->inputs.rows);
}

size_t pippin_call_inputs_bytes(const pippin_sequence *sequence) {
    const pippin_call_inputs *in = &sequence->inputs;
    return ((PIPPIN_COUNT(row_roles) + 1) * in->max_rows + in->most.rows * in->most.columns) * sizeof(float);
}

/* Where only some shapes are allowed, a call is padded on the right, into slots that later tokens overwrite. At the end
 * of the cache it starts early instead, and computes some tokens again. No rows: no shape fits. */
static pippin_call_shape choose_shape(const pippin_decoder *decoder, const pippin_ports *ports, size_t past,
                                      size_t count) {
    const pippin_feature *ids = ports->of[PIPPIN_ROLE_TOKENS], *mask = ports->of[PIPPIN_ROLE_CAUSAL_MASK];
    if (!decoder->caches) return (pippin_call_shape){.rows = pippin_feature_fit(ids, 1, past + count)};
    if (decoder->recurs) {
        size_t rows = decoder->padded_rows ? decoder->padded_rows : count;
        size_t columns = ports->of[PIPPIN_ROLE_FIRST_SLOT] ? pippin_feature_fit(mask, 1, past + rows) : past + rows;
        return (pippin_call_shape){.begin = past, .rows = rows, .columns = columns};
    }
    size_t rows = pippin_feature_fit(ids, 1, count), end = pippin_min(past + rows, decoder->slots);
    size_t columns = pippin_feature_fit(mask, 1, end);
    if (!ports->of[PIPPIN_ROLE_FIRST_SLOT]) end = columns;
    if (end > past + rows) rows = pippin_feature_fit(ids, 1, end - past);
    if (!columns || columns > decoder->slots || rows > end) return (pippin_call_shape){0};
    return (pippin_call_shape){.begin = end - rows, .rows = rows, .columns = columns};
}

static pippin_status set_input(pippin_sequence *sequence, pippin_entry entry, pippin_role role, size_t rows,
                               size_t columns, const void *data, pippin_error *err) {
    const pippin_ports *ports = &sequence->decoder->ports[entry];
    const pippin_feature *feature = ports->of[role];
    if (!feature) return PIPPIN_OK;
    pippin_shape shape = {.rank = feature->lower.rank};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = axis == shape.rank - 1 ? (int64_t)columns : axis == shape.rank - 2 ? (int64_t)rows : 1;
    size_t index = (size_t)(feature - ports->function->inputs.items);
    if (!ports->of[PIPPIN_ROLE_VALID_LENGTH] || sequence->decoder->padded_rows)
        return pippin_frame_set_input(sequence->frames[entry], index, &shape, data, err);
    pippin_frame_force_input(sequence->frames[entry], index, &shape, data); /* See PIPPIN_ANY_LENGTH_KEY. */
    return PIPPIN_OK;
}

/* The tokens before the position `end` are real. */
static pippin_status set_rows(pippin_sequence *sequence, pippin_entry entry, pippin_call_shape shape, size_t end,
                              pippin_error *err) {
    for (size_t i = 0; i < PIPPIN_COUNT(row_roles); i++) {
        pippin_role role = row_roles[i];
        const pippin_feature *feature = sequence->decoder->ports[entry].of[role];
        int32_t *row = sequence->inputs.rows + i * sequence->inputs.max_rows;
        for (size_t at = shape.begin; feature && at < shape.begin + shape.rows; at++) {
            int32_t value = role == PIPPIN_ROLE_POSITIONS ? (int32_t)at : at < end;
            if (role == PIPPIN_ROLE_TOKENS && value) value = sequence->kv.tokens[at];
            if (pippin_dtype_is_float(feature->dtype)) memcpy(&value, &(float){(float)value}, sizeof value);
            row[at - shape.begin] = value;
        }
        PIPPIN_TRY(set_input(sequence, entry, role, 1, shape.rows, row, err));
    }
    return PIPPIN_OK;
}

static void fill_future(float *mask, pippin_call_shape shape, float value) {
    for (size_t row = 0; row < shape.rows; row++)
        for (size_t column = shape.begin + row + 1; column < shape.columns; column++)
            mask[row * shape.columns + column] = value;
}

static pippin_status set_mask(pippin_sequence *sequence, pippin_entry entry, pippin_call_shape shape,
                              pippin_error *err) {
    pippin_call_inputs *in = &sequence->inputs;
    /* The prompt is over, so its larger masks go back to the system. */
    if (in->most.rows > PIPPIN_DECODER_MAX_TENTATIVE && shape.rows == 1) PIPPIN_TRY(map_mask(sequence, err));
    fill_future(in->mask, in->last, 0);
    fill_future(in->mask, shape, sequence->decoder->ports[entry].convention->blocked);
    in->last = shape;
    if (shape.rows * shape.columns > in->most.rows * in->most.columns) in->most = shape;
    return set_input(sequence, entry, PIPPIN_ROLE_CAUSAL_MASK, shape.rows, shape.columns, in->mask, err);
}

static void set_states(pippin_sequence *sequence, pippin_entry entry, pippin_call_shape shape) {
    const pippin_decoder *decoder = sequence->decoder;
    const pippin_features *own = &decoder->ports[entry].function->states;
    const pippin_features *all = &decoder->ports[PIPPIN_STEP].function->states;
    for (size_t i = 0; i < own->count; i++) {
        size_t plane = own == all ? i : (size_t)(pippin_features_find(all, own->items[i].name) - all->items);
        pippin_paged_state *paged = &sequence->inputs.paged[plane];
        *paged = (pippin_paged_state){.pages = sequence->kv.data,
                                      .offset = decoder->layout.planes[plane].offset,
                                      .begin = shape.begin,
                                      .end = shape.begin + shape.rows};
        const pippin_type *type = &own->items[i].value->type;
        pippin_tensor state = {.dtype = type->dtype, .shape = type->shape};
        if (decoder->layout.paged)
            state.paged = paged;
        else
            state.data = (char *)paged->pages[0] + paged->offset;
        pippin_frame_set_state(sequence->frames[entry], i, &state);
    }
}

static void set_recurrent(pippin_sequence *sequence) {
    const pippin_decoder *decoder = sequence->decoder;
    const pippin_kv *kv = &sequence->kv;
    pippin_frame *frame = sequence->frames[PIPPIN_STEP];
    for (size_t i = 0; i < decoder->recurrent_count; i++) {
        const struct pippin_recurrent_port *port = &decoder->recurrent[i];
        const pippin_shape *shape = &decoder->ports[PIPPIN_STEP].function->inputs.items[port->input].value->type.shape;
        pippin_frame_force_input(frame, port->input, shape,
                                 (char *)(kv->state ? kv->state->data : kv->first_state) + port->offset);
        pippin_frame_place_output(frame, port->output, (char *)kv->next_state->data + port->offset,
                                  pippin_shape_count(shape));
    }
}

pippin_status pippin_call_prepare(pippin_sequence *sequence, pippin_entry entry, size_t count, const float *hidden,
                                  const int32_t **rows, pippin_error *err) {
    const pippin_decoder *decoder = sequence->decoder;
    pippin_call_inputs *in = &sequence->inputs;
    size_t past = sequence->kv.length;
    pippin_call_shape shape = choose_shape(decoder, &decoder->ports[entry], past, count);
    if (!shape.rows || shape.rows > in->max_rows)
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "no allowed shapes of %s take %zu tokens after %zu",
                           decoder->ports[entry].of[PIPPIN_ROLE_TOKENS]->name, count, past);
    if (decoder->caches) {
        PIPPIN_TRY(pippin_kv_reserve(&sequence->kv, shape.begin, shape.begin + shape.rows, err));
        PIPPIN_TRY(set_mask(sequence, entry, shape, err));
        set_states(sequence, entry, shape);
        set_recurrent(sequence);
    }
    in->first_slot = (int32_t)shape.begin;
    in->valid_length = (int32_t)count;
    PIPPIN_TRY(set_input(sequence, entry, PIPPIN_ROLE_FIRST_SLOT, 1, 1, &in->first_slot, err));
    PIPPIN_TRY(set_input(sequence, entry, PIPPIN_ROLE_VALID_LENGTH, 1, 1, &in->valid_length, err));
    PIPPIN_TRY(set_input(sequence, entry, PIPPIN_ROLE_HIDDEN, count, decoder->tap_width, hidden, err));
    int32_t *own = in->rows + PIPPIN_COUNT(row_roles) * in->max_rows;
    for (size_t i = 0; i < count; i++) own[i] = (int32_t)(past - shape.begin + i);
    *rows = own;
    return set_rows(sequence, entry, shape, past + count, err);
}

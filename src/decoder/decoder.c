/* What a function's ports say about it: its limits, and the layout of its pages. */
#include <assert.h>

#include "decoder/sequence.h"
#include "kernels/attention.h"
#include "passes/all_rows.h"

enum { ALIGNMENT = 64, STATES_OF_A_CALL = 2 };
static_assert((int)PIPPIN_KV_PAGE_TOKENS == (int)PIPPIN_PAGE_TOKENS, "the cache and the kernels agree on a page");

size_t pippin_feature_largest(const pippin_feature *feature, int n) {
    int64_t upper = pippin_shape_from_end(&feature->upper, n);
    return upper < 0 ? PIPPIN_DECODER_MAX_CONTEXT : pippin_min((size_t)upper, PIPPIN_DECODER_MAX_CONTEXT);
}

size_t pippin_feature_fit(const pippin_feature *feature, int n, size_t size) {
    int64_t lower = pippin_shape_from_end(&feature->lower, n);
    size_t best = feature->choice_count ? SIZE_MAX : pippin_max(size, lower < 0 ? 0 : (size_t)lower);
    for (size_t i = 0; i < feature->choice_count; i++) {
        size_t choice = (size_t)pippin_shape_from_end(&feature->choices[i], n);
        if (choice >= size) best = pippin_min(best, choice);
    }
    return best <= pippin_feature_largest(feature, n) ? best : 0;
}

static bool measure_vocabulary(pippin_decoder *decoder) {
    const pippin_feature *logits = pippin_decoder_port(decoder, PIPPIN_ROLE_LOGITS);
    int64_t size = pippin_shape_from_end(&logits->value->type.shape, 1);
    if (size < 0) size = logits->shape.rank ? pippin_shape_from_end(&logits->shape, 1) : 0;
    decoder->vocab_size = (size_t)size;
    return size > 0 && size <= INT32_MAX;
}

static void measure_without_cache(pippin_decoder *decoder) {
    const pippin_features *inputs = &decoder->ports[PIPPIN_STEP].function->inputs;
    decoder->capacity = PIPPIN_DECODER_MAX_CONTEXT;
    for (size_t i = 0; i < inputs->count; i++)
        decoder->capacity = pippin_min(decoder->capacity, pippin_feature_largest(&inputs->items[i], 1));
    decoder->chunk = decoder->capacity;
}

static void measure_cache(pippin_decoder *decoder) {
    const pippin_features *states = &decoder->ports[PIPPIN_STEP].function->states;
    const pippin_feature *ids = pippin_decoder_port(decoder, PIPPIN_ROLE_TOKENS);
    const pippin_feature *mask = pippin_decoder_port(decoder, PIPPIN_ROLE_CAUSAL_MASK);
    size_t slots = pippin_feature_largest(mask, 1);
    for (size_t i = 0; i < states->count; i++) {
        const pippin_shape *shape = &states->items[i].shape;
        int axis = pippin_state_slot_axis(decoder->ports->convention, shape);
        slots = pippin_min(slots, (size_t)pippin_shape_from_end(shape, axis));
    }
    size_t most = pippin_min(pippin_min(pippin_feature_largest(ids, 1), pippin_feature_largest(mask, 2)), slots);
    decoder->chunk = most ? pippin_feature_fit(ids, 1, pippin_min(most, PIPPIN_DECODER_CHUNK)) : 0;
    decoder->capacity = decoder->slots = slots;
}

static bool says_any_length(const pippin_decoder *decoder) {
    const char *claim = pippin_graph_metadata(decoder->graph, PIPPIN_ANY_LENGTH_KEY);
    return claim && !strcmp(claim, "true");
}

/* Lists the recurrent ports, if there is a table for them, and returns the bytes of a snapshot. */
static size_t lay_out_recurrent(pippin_decoder *decoder) {
    const pippin_ports *ports = &decoder->ports[PIPPIN_STEP];
    const pippin_function *function = ports->function;
    size_t bytes = 0;
    for (size_t i = 0; i < function->inputs.count; i++) {
        const pippin_feature *input = &function->inputs.items[i], *output = pippin_ports_recurrent_output(ports, input);
        if (!output) continue;
        if (decoder->recurrent)
            decoder->recurrent[decoder->recurrent_count++] = (struct pippin_recurrent_port){
                .input = i, .output = (size_t)(output - function->outputs.items), .offset = bytes};
        bytes +=
            pippin_round_up(pippin_max(pippin_shape_count(&input->value->type.shape), 1) * sizeof(float), ALIGNMENT);
    }
    return bytes;
}

/* A recurrent state cannot take a token twice, so a call never starts early: the cache has slots for the padding. */
static bool measure_recurrence(pippin_decoder *decoder) {
    const pippin_feature *ids = pippin_decoder_port(decoder, PIPPIN_ROLE_TOKENS);
    const pippin_feature *mask = pippin_decoder_port(decoder, PIPPIN_ROLE_CAUSAL_MASK);
    bool padded = pippin_decoder_port(decoder, PIPPIN_ROLE_VALID_LENGTH);
    size_t least = pippin_feature_fit(ids, 1, 1);
    if (padded ? least != pippin_feature_largest(ids, 1) : least != 1 || ids->choice_count) return false;
    bool placed = pippin_decoder_port(decoder, PIPPIN_ROLE_FIRST_SLOT); /* Otherwise the mask's width places a call. */
    if (!placed && (mask->choice_count || pippin_feature_fit(mask, 1, least) != least)) return false;
    if (padded && says_any_length(decoder))
        decoder->chunk = pippin_max(decoder->chunk, pippin_min(decoder->slots, PIPPIN_DECODER_CHUNK));
    decoder->recurrent_bytes = (PIPPIN_KV_SNAPSHOTS + STATES_OF_A_CALL) * lay_out_recurrent(decoder);
    decoder->capacity -= least - 1;
    return decoder->chunk >= least && decoder->slots >= least;
}

static bool bind_prefill(pippin_decoder *decoder) {
    const pippin_ports *step = &decoder->ports[PIPPIN_STEP];
    const pippin_function *prefill = pippin_graph_function(decoder->graph, step->convention->prefill);
    if (!prefill || prefill == step->function ||
        !pippin_ports_bind(step->convention, prefill, false, &decoder->ports[PIPPIN_PREFILL]))
        return false;
    for (size_t i = 0; i < prefill->states.count; i++) {
        const pippin_type *own = &prefill->states.items[i].value->type;
        const pippin_feature *shared = pippin_features_find(&step->function->states, prefill->states.items[i].name);
        if (!shared || shared->value->type.dtype != own->dtype ||
            !pippin_shape_equal(&shared->value->type.shape, &own->shape))
            return false;
    }
    return pippin_feature_largest(decoder->ports[PIPPIN_PREFILL].of[PIPPIN_ROLE_TOKENS], 1) <= decoder->slots;
}

static void find_final_hidden(pippin_decoder *decoder, const pippin_features *outputs) {
    const pippin_feature *last = &outputs->items[outputs->count - 1];
    const pippin_type *type = &last->value->type;
    if (strcmp(last->name, PIPPIN_FINAL_HIDDEN) != 0 || !pippin_dtype_is_float(type->dtype) || type->shape.rank != 3 ||
        type->shape.dims[2] <= 0)
        return;
    decoder->tap_count = 1;
    decoder->tap_width = (size_t)type->shape.dims[2];
}

bool pippin_decoder_bind_as(pippin_decoder *decoder, const pippin_convention *convention,
                            const pippin_function *function) {
    if (!pippin_ports_bind(convention, function, true, &decoder->ports[PIPPIN_STEP])) return false;
    find_final_hidden(decoder, &function->outputs);
    decoder->caches = function->states.count;
    decoder->recurs = pippin_decoder_port(decoder, PIPPIN_ROLE_RECURRENT);
    const pippin_shape *logits = &pippin_decoder_port(decoder, PIPPIN_ROLE_LOGITS)->value->type.shape;
    decoder->last_row = pippin_shape_from_end(logits, 2) == 1 &&
                        pippin_feature_largest(pippin_decoder_port(decoder, PIPPIN_ROLE_TOKENS), 1) > 1;
    (decoder->caches ? measure_cache : measure_without_cache)(decoder);
    return decoder->chunk && measure_vocabulary(decoder) && (!decoder->recurs || measure_recurrence(decoder)) &&
           (!convention->prefill || bind_prefill(decoder));
}

pippin_status pippin_decoder_bind(const pippin_graph *graph, const pippin_function *function, size_t context,
                                  pippin_decoder *out, pippin_error *err) {
    const pippin_convention *convention;
    for (size_t i = 0; (convention = pippin_convention_at(i)); i++) {
        pippin_decoder decoder = {.graph = graph};
        if (!pippin_decoder_bind_as(&decoder, convention, function)) continue;
        const pippin_feature *ids = pippin_decoder_port(&decoder, PIPPIN_ROLE_TOKENS);
        if (decoder.last_row && (ids->choice_count || pippin_feature_fit(ids, 1, 1) != 1))
            return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED,
                               "function %s gives one row of logits, but %s would need padding, so it is not known "
                               "whose they are; export it with a range of lengths, or with all rows",
                               function->name, ids->name);
        if (context > decoder.capacity)
            return pippin_fail(err, PIPPIN_ERR_LIMIT, "a context of %zu tokens was asked for, but it was built for %zu",
                               context, decoder.capacity);
        decoder.context = context ? context : decoder.capacity;
        *out = decoder;
        return PIPPIN_OK;
    }
    return pippin_ports_refuse(function, err);
}

static const pippin_port widened_ports[PIPPIN_ROLE_COUNT] = {
    [PIPPIN_ROLE_TOKENS] = {.name = PIPPIN_WIDE_TOKENS},
    [PIPPIN_ROLE_POSITIONS] = {.name = PIPPIN_WIDE_POSITIONS},
    [PIPPIN_ROLE_CAUSAL_MASK] = {.name = PIPPIN_WIDE_MASK},
    [PIPPIN_ROLE_RECURRENT] = {.name = PIPPIN_WIDE_RECURRENT, .optional = true},
    [PIPPIN_ROLE_KV] = {.name = PIPPIN_WIDE_CACHE},
    [PIPPIN_ROLE_LOGITS] = {.name = PIPPIN_WIDE_LOGITS}};

static void bind_widened(pippin_decoder *decoder, const pippin_convention *convention, pippin_widened *widened) {
    pippin_decoder wide = {.graph = decoder->graph, .context = decoder->context};
    if (widened->function && pippin_decoder_bind_as(&wide, convention, widened->function) &&
        wide.capacity == decoder->capacity)
        *decoder = wide;
    else
        widened->function = NULL;
}

pippin_status pippin_decoder_widen(pippin_decoder *decoder, pippin_graph *graph, pippin_widened *out,
                                   pippin_error *err) {
    *out = (pippin_widened){0};
    const pippin_ports *ports = &decoder->ports[PIPPIN_STEP];
    const pippin_features *inputs = &ports->function->inputs;
    if (decoder->last_row) {
        size_t logits = (size_t)(ports->of[PIPPIN_ROLE_LOGITS] - ports->function->outputs.items);
        PIPPIN_TRY(pippin_give_all_rows(graph, ports->function, logits, &out->function, err));
        bind_widened(decoder, ports->convention, out);
        return PIPPIN_OK;
    }
    if (!decoder->caches || decoder->chunk > 1 || decoder->tap_count) return PIPPIN_OK;
    const pippin_feature **recurrents = pippin_arena_new(&graph->arena, const pippin_feature *, inputs->count);
    pippin_convention *convention = pippin_arena_copy(&graph->arena, ports->convention, sizeof *convention);
    if (!recurrents || !convention) return pippin_fail_nomem(err);
    for (size_t i = 0; i < inputs->count; i++) recurrents[i] = pippin_ports_recurrent_output(ports, &inputs->items[i]);
    pippin_narrow_ports narrow = {.token = ports->of[PIPPIN_ROLE_TOKENS],
                                  .mask = ports->of[PIPPIN_ROLE_CAUSAL_MASK],
                                  .logits = ports->of[PIPPIN_ROLE_LOGITS],
                                  .positions = {ports->of[PIPPIN_ROLE_POSITIONS], ports->of[PIPPIN_ROLE_FIRST_SLOT]},
                                  .recurrents = recurrents};
    PIPPIN_TRY(pippin_widen(graph, ports->function, &narrow, out, err));
    /* It keeps its name and its publisher's settings. */
    memcpy(convention->ports, widened_ports, sizeof widened_ports);
    convention->check = NULL;
    convention->prefill = NULL;
    convention->wires = NULL;
    convention->slots_last = false;
    bind_widened(decoder, convention, out);
    return PIPPIN_OK;
}

/* Where a plain op touches a state, it has to be one array, and so one page holds all the slots. */
static pippin_status lay_out_pages(pippin_decoder *decoder, pippin_kv_plane *planes, pippin_error *err) {
    static atomic_uint_fast64_t layouts;
    const pippin_features *states = &decoder->ports[PIPPIN_STEP].function->states;
    pippin_kv_layout *layout = &decoder->layout;
    *layout = (pippin_kv_layout){.id = layouts++,
                                 .memory = pippin_program_pages(decoder->programs[PIPPIN_STEP]),
                                 .context = decoder->context,
                                 .paged = decoder->caches,
                                 .state_bytes = lay_out_recurrent(decoder),
                                 .planes = planes,
                                 .plane_count = states->count};
    for (size_t i = 0; i < PIPPIN_ENTRIES && decoder->programs[i]; i++)
        layout->paged &= pippin_program_takes_pages(decoder->programs[i]);
    size_t most_slots = 0;
    for (size_t i = 0; i < states->count; i++) {
        pippin_tensor state;
        PIPPIN_TRY(pippin_state_describe(&states->items[i], &state, err));
        int axis = state.shape.rank - pippin_state_slot_axis(decoder->ports->convention, &state.shape);
        size_t slots = (size_t)state.shape.dims[axis];
        size_t slot_bytes =
            pippin_dtype_bytes(state.dtype, pippin_shape_product(&state.shape, axis + 1, state.shape.rank));
        planes[i] = (pippin_kv_plane){.offset = layout->page_bytes,
                                      .heads = pippin_shape_product(&state.shape, 0, axis),
                                      .head_bytes = slot_bytes * (layout->paged ? PIPPIN_PAGE_TOKENS : slots),
                                      .slot_bytes = slot_bytes};
        layout->page_bytes += pippin_round_up(planes[i].heads * planes[i].head_bytes, ALIGNMENT);
        most_slots = pippin_max(most_slots, slots);
    }
    layout->page_tokens = layout->paged ? PIPPIN_PAGE_TOKENS : pippin_max(most_slots, decoder->capacity);
    layout->page_count = pippin_divide_up(most_slots, layout->page_tokens);
    return PIPPIN_OK;
}

/* Whether each recurrent state comes straight from an op that can replay, as it does once the function is fused. */
static bool replays(const pippin_decoder *decoder) {
    const pippin_feature *outputs = decoder->ports[PIPPIN_STEP].function->outputs.items;
    for (size_t i = 0; i < decoder->recurrent_count; i++) {
        const pippin_node *producer = outputs[decoder->recurrent[i].output].value->producer;
        const pippin_op_def *def = producer ? pippin_op_find(producer->op) : NULL;
        if (!def || !def->replay) return false;
    }
    return true;
}

pippin_status pippin_decoder_set_programs(pippin_decoder *decoder, const pippin_program *step,
                                          const pippin_program *prefill, pippin_arena *arena, pippin_error *err) {
    assert(!prefill == !decoder->ports[PIPPIN_PREFILL].function);
    const pippin_function *function = decoder->ports[PIPPIN_STEP].function;
    decoder->programs[PIPPIN_STEP] = step;
    decoder->programs[PIPPIN_PREFILL] = prefill;
    decoder->recurrent_count = 0;
    decoder->recurrent = pippin_arena_new(arena, struct pippin_recurrent_port, function->inputs.count);
    pippin_kv_plane *planes = pippin_arena_new(arena, pippin_kv_plane, function->states.count);
    if (!decoder->recurrent || !planes) return pippin_fail_nomem(err);
    PIPPIN_TRY(lay_out_pages(decoder, planes, err));

    bool takes_back = replays(decoder);
    if (pippin_decoder_port(decoder, PIPPIN_ROLE_VALID_LENGTH) && !(says_any_length(decoder) && takes_back))
        decoder->padded_rows = pippin_feature_largest(pippin_decoder_port(decoder, PIPPIN_ROLE_TOKENS), 1);
    size_t rows = decoder->last_row ? 1 : decoder->padded_rows ? decoder->padded_rows : decoder->chunk;
    decoder->max_tentative = takes_back ? pippin_min(rows, PIPPIN_DECODER_MAX_TENTATIVE) : 0;
    return PIPPIN_OK;
}

pippin_status pippin_decoder_check_tokens(const pippin_decoder *decoder, const int32_t *tokens, size_t count,
                                          pippin_error *err) {
    for (size_t i = 0; i < count; i++)
        if (tokens[i] < 0 || (size_t)tokens[i] >= decoder->vocab_size)
            return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "token id %d is outside the model's vocabulary of %zu",
                               tokens[i], decoder->vocab_size);
    return PIPPIN_OK;
}

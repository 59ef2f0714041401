#include "tasks/validate/sweep.h"

enum {
    DECODED_ROWS = 8, /* At the end of the first window, when there is a source. */
    MADE_UP_TOKENS = 128,
    TWIN_TOKENS = 192,   /* Of the built-in text: true fp16 is slow, and the start has prose, figures and code. */
    MAX_TOKEN_BYTES = 64 /* On average; more of the text is not encoded. */
};

static pippin_status make_up_tokens(pippin_validation *v, const int32_t **tokens, size_t *count, pippin_error *err) {
    *count = pippin_min(MADE_UP_TOKENS, v->options->max_tokens);
    int32_t *ids = pippin_arena_new(v->arena, int32_t, *count);
    if (!ids) return pippin_fail_nomem(err);
    for (size_t i = 0; i < *count; i++) ids[i] = pippin_arbitrary_id(i, v->model->decoder.vocab_size);
    *tokens = ids;
    return PIPPIN_OK;
}

pippin_status pippin_validation_tokens(pippin_validation *v, const int32_t **tokens, size_t *count, pippin_error *err) {
    const pippin_validate_options *options = v->options;
    if (!v->model->info.tokenizer_folder && !options->text) return make_up_tokens(v, tokens, count, err);
    const pippin_chat *chat;
    PIPPIN_TRY(pippin_model_chat(v->model, &chat, err));
    const char *text = options->text ? options->text : pippin_sample_text;
    if (!options->text && v->release->source && pippin_validation_wants(options, "parity") &&
        !(text = pippin_arena_format(v->arena, "%s%s", text, pippin_comparison_text)))
        return pippin_fail_nomem(err);
    size_t whole = options->text ? options->text_size : strlen(text);
    size_t size = pippin_min(whole, (options->max_tokens + 1) * MAX_TOKEN_BYTES);
    while (size < whole && (text[size] & 0xc0) == 0x80) size++;
    int32_t *ids;
    PIPPIN_TRY(pippin_tokenizer_encode(pippin_chat_tokenizer(chat), text, size,
                                       PIPPIN_ENCODE_PARSE_SPECIAL | PIPPIN_ENCODE_ADD_SPECIAL, &ids, count, err));
    *count = pippin_min(*count, options->max_tokens);
    *tokens = *count ? pippin_arena_copy(v->arena, ids, *count * sizeof *ids) : NULL;
    pippin_free(ids);
    if (!*count) return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "the text has no tokens");
    if (!*tokens) return pippin_fail_nomem(err);
    return pippin_decoder_check_tokens(&v->model->decoder, *tokens, *count, err);
}

typedef struct {
    pippin_validation *v;
    pippin_sweep *sweep;
    pippin_lane lanes[PIPPIN_LANES];
    size_t width;
    size_t begin, window_end; /* Of the current block, in the text. */
} sweeper;

static bool is_running(const sweeper *work, pippin_lane_role lane) {
    if (lane == PIPPIN_LANE_FP16 && !work->v->options->text && work->begin >= TWIN_TOKENS) return false;
    return work->lanes[lane].logits && !work->sweep->lanes[lane].failed;
}

/* A lane's failure is a finding, and the others go on. */
static pippin_status settle(sweeper *work, pippin_lane_role lane, pippin_status status, pippin_error *err) {
    if (pippin_ends_validation(status)) return pippin_fail(err, status, "%s", work->sweep->lanes[lane].why.message);
    work->sweep->lanes[lane].failed = status != PIPPIN_OK;
    return PIPPIN_OK;
}

static pippin_status open_lane(sweeper *work, pippin_lane_role lane, pippin_error *err) {
    pippin_sweep *sweep = work->sweep;
    if (lane == PIPPIN_LANE_PACKAGE) PIPPIN_TRY(pippin_validation_tokens(work->v, &sweep->tokens, &sweep->count, err));
    if (lane == PIPPIN_LANE_FP16)
        PIPPIN_TRY(pippin_validation_open(work->v, pippin_twin_math(work->v), &work->lanes[lane].model, err));
    PIPPIN_TRY(pippin_lane_start(&work->lanes[lane], err));
    const pippin_decoder *decoder = work->lanes[lane].decoder;
    if (decoder->vocab_size != work->width)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "it has %zu logits, and the package %zu", decoder->vocab_size,
                           work->width);
    sweep->window = pippin_min(sweep->window, decoder->context);
    return PIPPIN_OK;
}

static pippin_status run_block(sweeper *work, size_t rows, bool singly, pippin_error *err) {
    pippin_sweep *sweep = work->sweep;
    for (pippin_lane_role lane = 0; lane < PIPPIN_LANES; lane++) {
        if (!is_running(work, lane)) continue;
        PIPPIN_TRY(pippin_check_tick(work->v, err));
        size_t step = singly && lane == PIPPIN_LANE_PACKAGE ? 1 : rows;
        pippin_status status = pippin_feed_rows(work->lanes[lane].sequence, sweep->tokens + work->begin, rows, step,
                                                work->width, work->lanes[lane].logits, &sweep->lanes[lane].why);
        PIPPIN_TRY(settle(work, lane, status, err));
    }
    if (!is_running(work, PIPPIN_LANE_PACKAGE)) return PIPPIN_OK;
    const pippin_lane *lanes = work->lanes;
    pippin_pool *pool = work->v->release->pool;
    if (is_running(work, PIPPIN_LANE_FP16))
        pippin_lanes_compare(pool, &lanes[PIPPIN_LANE_PACKAGE], &lanes[PIPPIN_LANE_FP16], rows, NULL, 0, &sweep->fp16);
    if (is_running(work, PIPPIN_LANE_SOURCE))
        pippin_lanes_compare(pool, &lanes[PIPPIN_LANE_SOURCE], &lanes[PIPPIN_LANE_PACKAGE], rows,
                             sweep->tokens + work->begin + 1, work->window_end - work->begin - 1,
                             singly ? &sweep->decode : &sweep->prefill);
    work->begin += rows;
    return PIPPIN_OK;
}

static pippin_status run_window(sweeper *work, pippin_error *err) {
    size_t size = pippin_min(work->sweep->window, work->sweep->count - work->begin);
    bool decodes =
        !work->begin && is_running(work, PIPPIN_LANE_SOURCE) && work->lanes[PIPPIN_LANE_PACKAGE].decoder->caches;
    size_t decoded = decodes ? pippin_min(DECODED_ROWS, size / 2) : 0;
    work->window_end = work->begin + size;
    for (pippin_lane_role lane = 0; lane < PIPPIN_LANES; lane++)
        if (is_running(work, lane)) pippin_sequence_rewind(work->lanes[lane].sequence, 0);
    while (work->begin < work->window_end && is_running(work, PIPPIN_LANE_PACKAGE)) {
        size_t left = work->window_end - work->begin;
        PIPPIN_TRY(run_block(work, left > decoded ? pippin_min(PIPPIN_LANE_ROWS, left - decoded) : left,
                             left <= decoded, err));
    }
    return PIPPIN_OK;
}

static pippin_status run_lanes(sweeper *work, pippin_error *err) {
    pippin_validation *v = work->v;
    pippin_sweep *sweep = work->sweep;
    bool wanted[PIPPIN_LANES] = {true, pippin_validation_wants(v->options, "fp16"),
                                 v->release->source && pippin_validation_wants(v->options, "parity")};
    for (pippin_lane_role lane = 0; lane < PIPPIN_LANES; lane++)
        if (wanted[lane]) PIPPIN_TRY(settle(work, lane, open_lane(work, lane, &sweep->lanes[lane].why), err));
    while (is_running(work, PIPPIN_LANE_PACKAGE) && work->begin < sweep->count) PIPPIN_TRY(run_window(work, err));

    const pippin_model *rounding =
        v->options->math == PIPPIN_MATH_FP16 ? v->model : work->lanes[PIPPIN_LANE_FP16].model;
    const char *op, *label = rounding ? pippin_model_overflow(rounding, &op) : NULL;
    if (label && !(sweep->overflow = pippin_arena_format(v->arena, "%s %s", op, label))) return pippin_fail_nomem(err);
    return PIPPIN_OK;
}

pippin_status pippin_validation_sweep(pippin_validation *v, const pippin_sweep **out, pippin_error *err) {
    if ((*out = v->sweep)) return PIPPIN_OK;
    pippin_sweep *sweep = pippin_arena_new(v->arena, pippin_sweep, 1);
    if (!sweep) return pippin_fail_nomem(err);
    sweep->window = v->options->window;
    sweep->made_up = !v->model->info.tokenizer_folder;
    sweeper work = {.v = v,
                    .sweep = sweep,
                    .lanes = {[PIPPIN_LANE_PACKAGE].model = v->model, [PIPPIN_LANE_SOURCE].model = v->release->source},
                    .width = v->model->decoder.vocab_size};
    pippin_status status = run_lanes(&work, err);
    for (pippin_lane_role lane = 0; lane < PIPPIN_LANES; lane++) pippin_lane_stop(&work.lanes[lane]);
    pippin_model_close(work.lanes[PIPPIN_LANE_FP16].model);
    if (status == PIPPIN_OK) *out = v->sweep = sweep;
    return status;
}

#include "tasks/validate/sweep.h"

#include <math.h>
#include <stdlib.h>

enum {
    BLOCK_ROWS = 64,
    DECODED_ROWS = 8, /* At the end of the first window, when there is a source. */
    MADE_UP_TOKENS = 128,
    MAX_TOKEN_BYTES = 64 /* On average; more of the text is not encoded. */
};

/* Prose, figures, a question and code, since each drives other channels to their extremes. */
const char pippin_sweep_text[] =
    "The orchard lies on a slope above the river, where cold air drains away on spring nights and the blossom is "
    "seldom lost to frost. Most of its trees were grafted, because an apple grown from seed is rarely like its parent. "
    "In October the pickers start at seven in the morning, and by noon they have filled 120 crates of 18 kilograms "
    "each. The fruit that is bruised goes to the press, and the rest is kept in a cool, dark barn until the winter.\n\n"
    "Question: Why does a ripe apple float in water?\n"
    "Answer: About a fifth of its volume is air, so it is less dense than the water around it.\n\n"
    "def total_weight(crates):\n    return sum(crate.weight for crate in crates)\n";

pippin_divergence pippin_divergence_of(const float *expected, const float *actual, size_t width, int32_t next) {
    size_t best = 0, chosen = 0;
    for (size_t i = 1; i < width; i++) {
        if (expected[i] > expected[best]) best = i;
        if (actual[i] > actual[chosen]) chosen = i;
    }
    double expected_sum = 0, actual_sum = 0, cross = 0;
    for (size_t i = 0; i < width; i++) {
        double p = (double)expected[i] - expected[best], q = (double)actual[i] - actual[chosen], weight = exp(p);
        expected_sum += weight;
        actual_sum += exp(q);
        cross += weight * (p - q);
    }
    double kl = fmax(cross / expected_sum + log(actual_sum / expected_sum), 0);
    if (!isfinite(cross)) kl = INFINITY;
    pippin_divergence row = {1, best == chosen, kl, kl};
    if (next < 0) return row;
    row.predictions = 1;
    row.loss = log(actual_sum) + actual[chosen] - actual[next];
    row.expected_loss = log(expected_sum) + expected[best] - expected[next];
    return row;
}

void pippin_divergence_add(pippin_divergence *sum, const pippin_divergence *more) {
    sum->rows += more->rows;
    sum->agreeing += more->agreeing;
    sum->kl += more->kl;
    sum->worst_kl = fmax(sum->worst_kl, more->worst_kl);
    sum->predictions += more->predictions;
    sum->loss += more->loss;
    sum->expected_loss += more->expected_loss;
}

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
    const char *text = options->text ? options->text : pippin_sweep_text;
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

pippin_status pippin_feed_rows(pippin_sequence *sequence, const int32_t *tokens, size_t count, size_t step,
                               size_t width, float *out, pippin_error *err) {
    for (size_t done = 0; done < count; done += step) {
        size_t rows = pippin_min(step, count - done), position = pippin_sequence_length(sequence);
        pippin_feed feed = {sequence, tokens + done, rows, rows};
        PIPPIN_TRY(pippin_decoder_feed(&feed, 1, err));
        for (size_t i = 0; i < rows * width; i++)
            if (!isfinite(feed.logits[i]))
                return pippin_fail(err, PIPPIN_ERR_NUMERIC, "logit %zu at position %zu is %s", i % width,
                                   position + i / width, isnan(feed.logits[i]) ? "not a number" : "infinite");
        memcpy(out + done * width, feed.logits, rows * width * sizeof *out);
    }
    return PIPPIN_OK;
}

typedef struct {
    pippin_validation *v;
    pippin_sweep *sweep;
    pippin_model *models[PIPPIN_LANES];
    const pippin_decoder *decoders[PIPPIN_LANES];
    pippin_sequence *sequences[PIPPIN_LANES];
    float *logits[PIPPIN_LANES];
    size_t width;
    size_t begin, window_end; /* Of the current block, in the text. */
    pippin_divergence fp16[BLOCK_ROWS], source[BLOCK_ROWS];
} sweeper;

static bool is_running(const sweeper *work, pippin_lane lane) {
    return work->logits[lane] && !work->sweep->lanes[lane].failed;
}

/* A lane's failure is a finding, and the others go on. */
static pippin_status settle(sweeper *work, pippin_lane lane, pippin_status status, pippin_error *err) {
    if (pippin_ends_validation(status)) return pippin_fail(err, status, "%s", work->sweep->lanes[lane].why.message);
    work->sweep->lanes[lane].failed = status != PIPPIN_OK;
    return PIPPIN_OK;
}

static pippin_status open_lane(sweeper *work, pippin_lane lane, pippin_error *err) {
    pippin_sweep *sweep = work->sweep;
    if (lane == PIPPIN_LANE_PACKAGE) PIPPIN_TRY(pippin_validation_tokens(work->v, &sweep->tokens, &sweep->count, err));
    if (lane == PIPPIN_LANE_FP16)
        PIPPIN_TRY(pippin_validation_open(work->v, pippin_twin_math(work->v), &work->models[lane], err));
    PIPPIN_TRY(pippin_model_decoder(work->models[lane], &work->decoders[lane], err));
    const pippin_decoder *decoder = work->decoders[lane];
    if (decoder->vocab_size != work->width)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "it has %zu logits, and the package %zu", decoder->vocab_size,
                           work->width);
    sweep->window = pippin_min(sweep->window, decoder->context);
    work->logits[lane] = calloc(BLOCK_ROWS * work->width, sizeof(float));
    return work->logits[lane] ? PIPPIN_OK : pippin_fail_nomem(err);
}

static void compare_row(void *context, size_t row, int thread) {
    (void)thread;
    sweeper *work = context;
    size_t at = row * work->width, next = work->begin + row + 1;
    const float *own = work->logits[PIPPIN_LANE_PACKAGE] + at;
    if (is_running(work, PIPPIN_LANE_FP16))
        work->fp16[row] = pippin_divergence_of(own, work->logits[PIPPIN_LANE_FP16] + at, work->width, -1);
    if (is_running(work, PIPPIN_LANE_SOURCE))
        work->source[row] = pippin_divergence_of(work->logits[PIPPIN_LANE_SOURCE] + at, own, work->width,
                                                 next < work->window_end ? work->sweep->tokens[next] : -1);
}

static pippin_status run_block(sweeper *work, size_t rows, bool singly, pippin_error *err) {
    pippin_sweep *sweep = work->sweep;
    for (pippin_lane lane = 0; lane < PIPPIN_LANES; lane++) {
        if (!is_running(work, lane)) continue;
        PIPPIN_TRY(pippin_check_tick(work->v, err));
        size_t step = singly && lane == PIPPIN_LANE_PACKAGE ? 1 : rows;
        pippin_status status = pippin_feed_rows(work->sequences[lane], sweep->tokens + work->begin, rows, step,
                                                work->width, work->logits[lane], &sweep->lanes[lane].why);
        PIPPIN_TRY(settle(work, lane, status, err));
    }
    if (!is_running(work, PIPPIN_LANE_PACKAGE)) return PIPPIN_OK;
    pippin_pool_run(work->v->release->pool, compare_row, work, rows);
    for (size_t row = 0; row < rows; row++) {
        if (is_running(work, PIPPIN_LANE_FP16)) pippin_divergence_add(&sweep->fp16, &work->fp16[row]);
        if (is_running(work, PIPPIN_LANE_SOURCE))
            pippin_divergence_add(singly ? &sweep->decode : &sweep->prefill, &work->source[row]);
    }
    work->begin += rows;
    return PIPPIN_OK;
}

static pippin_status run_window(sweeper *work, pippin_error *err) {
    size_t size = pippin_min(work->sweep->window, work->sweep->count - work->begin);
    bool decodes = !work->begin && is_running(work, PIPPIN_LANE_SOURCE) && work->decoders[PIPPIN_LANE_PACKAGE]->caches;
    size_t decoded = decodes ? pippin_min(DECODED_ROWS, size / 2) : 0;
    work->window_end = work->begin + size;
    for (pippin_lane lane = 0; lane < PIPPIN_LANES; lane++) {
        if (!is_running(work, lane)) continue;
        if (work->sequences[lane])
            pippin_sequence_rewind(work->sequences[lane], 0);
        else
            PIPPIN_TRY(pippin_sequence_create(work->decoders[lane], &work->sequences[lane], err));
    }
    while (work->begin < work->window_end && is_running(work, PIPPIN_LANE_PACKAGE)) {
        size_t left = work->window_end - work->begin;
        PIPPIN_TRY(
            run_block(work, left > decoded ? pippin_min(BLOCK_ROWS, left - decoded) : left, left <= decoded, err));
    }
    return PIPPIN_OK;
}

static pippin_status run_lanes(sweeper *work, pippin_error *err) {
    pippin_validation *v = work->v;
    pippin_sweep *sweep = work->sweep;
    bool wanted[PIPPIN_LANES] = {true, pippin_validation_wants(v->options, "fp16"),
                                 v->release->source && pippin_validation_wants(v->options, "parity")};
    for (pippin_lane lane = 0; lane < PIPPIN_LANES; lane++)
        if (wanted[lane]) PIPPIN_TRY(settle(work, lane, open_lane(work, lane, &sweep->lanes[lane].why), err));
    while (is_running(work, PIPPIN_LANE_PACKAGE) && work->begin < sweep->count) PIPPIN_TRY(run_window(work, err));

    const pippin_model *rounding = v->options->math == PIPPIN_MATH_FP16 ? v->model : work->models[PIPPIN_LANE_FP16];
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
    sweeper work = {v, sweep, {v->model, NULL, v->release->source}, .width = v->model->decoder.vocab_size};
    pippin_status status = run_lanes(&work, err);
    for (pippin_lane lane = 0; lane < PIPPIN_LANES; lane++) {
        pippin_sequence_destroy(work.sequences[lane]);
        free(work.logits[lane]);
    }
    pippin_model_close(work.models[PIPPIN_LANE_FP16]);
    if (status == PIPPIN_OK) *out = v->sweep = sweep;
    return status;
}

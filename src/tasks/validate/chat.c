/* Puts questions to the package and its source. Where greedy answers part is largely chance, so that is shown, and what
 * is judged is the KL divergence along the source's answers. */
#include "model/question.h"
#include "tasks/validate/sweep.h"

enum { ANSWER_TOKENS = 48, SHOWN = 3, WITHOUT_CACHE = 2 /* Questions, since each token then costs a whole prompt. */ };
enum { PACKAGE, SOURCE, SIDES };

/* Calibration sees none of them. */
static const char *const QUESTIONS[] = {
    "Translate into French: The library closes at six, but the garden stays open until dark.",
    "Which e-mail address is in this note? \"Send the slides to r.okafor-42@mail.example.org by Friday.\"",
    "Why is the sky blue?",
    "Write a Python function that tests whether a word is a palindrome.",
    "A shirt costs $40 and is reduced by 15%. What is the new price?",
    "List three things to pack for a day of hiking.",
    "Shorten this: Owing to the fact that it was raining, we made the decision to postpone the picnic.",
    "What is the capital of Australia?",
};
enum { MAX_CHATS = PIPPIN_COUNT(QUESTIONS) };

typedef struct {
    const char *question;
    int32_t *tokens[SIDES]; /* The prompt, and then the answer with its stop id. */
    size_t prompt, ends[SIDES];
    size_t agreeing; /* Tokens at the start of both answers. */
} chat;

typedef struct {
    pippin_validation *v;
    const pippin_chat *format;
    pippin_stop_ids stops;
    pippin_lane lanes[SIDES];
    pippin_sequence *sequences[MAX_CHATS];
    chat chats[MAX_CHATS];
    size_t count;
    pippin_divergence divergence;
} interview;

/* Leaves `count` at 0, with the check skipped, when no question can be put. */
static pippin_status prepare(interview *work, pippin_error *err) {
    pippin_validation *v = work->v;
    const pippin_decoder *decoder = &v->model->decoder, *source = &v->release->source->decoder;
    size_t most = decoder->caches && source->caches ? MAX_CHATS : WITHOUT_CACHE;
    for (size_t i = 0; i < MAX_CHATS && work->count < most; i++) {
        pippin_prompt *prompt;
        pippin_status status = pippin_question_encode(work->format, decoder, QUESTIONS[i], &prompt, err);
        if (status == PIPPIN_ERR_NOMEM) return status;
        if (status != PIPPIN_OK) {
            work->count = 0;
            return pippin_check_skip(v, "%s", err->message);
        }
        chat *next = &work->chats[work->count];
        *next = (chat){.question = QUESTIONS[i], .prompt = prompt->count, .ends = {prompt->count, prompt->count}};
        for (int side = 0; side < SIDES; side++)
            if ((next->tokens[side] = pippin_arena_new(v->arena, int32_t, prompt->count + ANSWER_TOKENS)))
                memcpy(next->tokens[side], prompt->ids, prompt->count * sizeof *prompt->ids);
        pippin_prompt_free(prompt);
        if (!next->tokens[PACKAGE] || !next->tokens[SOURCE]) return pippin_fail_nomem(err);
        work->count += next->prompt + ANSWER_TOKENS <= pippin_min(decoder->context, source->context);
    }
    return work->count ? PIPPIN_OK : pippin_check_skip(v, "no question and its answer fit the context");
}

static void drop_sequences(interview *work) {
    for (size_t i = 0; i < MAX_CHATS; i++) pippin_sequence_destroy(work->sequences[i]), work->sequences[i] = NULL;
}

static pippin_status answer(interview *work, int side, pippin_error *err) {
    const pippin_decoder *decoder = work->lanes[side].decoder;
    const pippin_vector_kernels *kernels = &pippin_engine_compute(work->lanes[side].model->engine)->kernels.vector;
    drop_sequences(work);
    for (size_t i = 0; i < work->count; i++) PIPPIN_TRY(pippin_sequence_create(decoder, &work->sequences[i], err));
    for (size_t step = 0; step < ANSWER_TOKENS; step++) {
        pippin_feed feeds[MAX_CHATS];
        chat *running[MAX_CHATS];
        size_t count = 0;
        for (size_t i = 0; i < work->count; i++) {
            chat *c = running[count] = &work->chats[i];
            size_t fed = pippin_sequence_length(work->sequences[i]), end = c->ends[side];
            if (step && pippin_stop_ids_have(&work->stops, c->tokens[side][end - 1])) continue;
            feeds[count++] = (pippin_feed){
                .sequence = work->sequences[i], .tokens = c->tokens[side] + fed, .count = end - fed, .wanted = 1};
        }
        if (!count) break;
        PIPPIN_TRY(pippin_check_tick(work->v, err));
        PIPPIN_TRY(pippin_decoder_feed(feeds, count, err));
        for (size_t i = 0; i < count; i++) {
            size_t best = kernels->argmax(feeds[i].logits, decoder->vocab_size);
            if (best == SIZE_MAX) return pippin_fail(err, PIPPIN_ERR_NUMERIC, "a logit is not a number in an answer");
            running[i]->tokens[side][running[i]->ends[side]++] = (int32_t)best;
        }
    }
    return PIPPIN_OK;
}

static pippin_status follow_source(interview *work, chat *c, pippin_error *err) {
    _Static_assert((int)ANSWER_TOKENS <= (int)PIPPIN_LANE_ROWS, "an answer is one block");
    size_t rows = c->ends[SOURCE] - c->prompt;
    for (int side = 0; side < SIDES; side++) {
        const pippin_lane *lane = &work->lanes[side];
        pippin_feed start = {.sequence = lane->sequence, .tokens = c->tokens[SOURCE], .count = c->prompt - 1};
        pippin_sequence_rewind(lane->sequence, 0);
        PIPPIN_TRY(pippin_check_tick(work->v, err));
        if (start.count) PIPPIN_TRY(pippin_decoder_feed(&start, 1, err));
        PIPPIN_TRY(pippin_feed_rows(lane->sequence, start.tokens + start.count, rows, rows, lane->decoder->vocab_size,
                                    lane->logits, err));
    }
    pippin_lanes_compare(work->v->release->pool, &work->lanes[SOURCE], &work->lanes[PACKAGE], rows, NULL, 0,
                         &work->divergence);
    for (size_t at = c->prompt; at < pippin_min(c->ends[SOURCE], c->ends[PACKAGE]); at++, c->agreeing++)
        if (c->tokens[SOURCE][at] != c->tokens[PACKAGE][at]) break;
    return PIPPIN_OK;
}

static bool parts(const chat *c) { return c->prompt + c->agreeing < c->ends[SOURCE]; }

static pippin_status put_answer(interview *work, const chat *c, int side, pippin_error *err) {
    char *text;
    size_t size, end = c->ends[side] - pippin_stop_ids_have(&work->stops, c->tokens[side][c->ends[side] - 1]);
    PIPPIN_TRY(pippin_tokenizer_decode(pippin_chat_tokenizer(work->format), c->tokens[side] + c->prompt,
                                       end - c->prompt, 0, &text, &size, err));
    pippin_json_put_text(&work->v->figures, side == SOURCE ? "source" : "package", text, size);
    pippin_free(text);
    return PIPPIN_OK;
}

static pippin_status put_earliest(interview *work, pippin_error *err) {
    pippin_json_writer *json = &work->v->figures;
    pippin_status status = PIPPIN_OK;
    for (size_t agreeing = 0, shown = 0; agreeing < ANSWER_TOKENS; agreeing++)
        for (const chat *c = work->chats; c < work->chats + work->count && shown < SHOWN && status == PIPPIN_OK; c++) {
            if (c->agreeing != agreeing || !parts(c)) continue;
            shown++;
            pippin_json_begin_object(json, NULL);
            pippin_json_put_string(json, "question", c->question);
            pippin_json_put_int(json, "agreeing_tokens", (int64_t)agreeing);
            for (int side = SOURCE; side >= PACKAGE && status == PIPPIN_OK; side--)
                status = put_answer(work, c, side, err);
            pippin_json_end_object(json);
        }
    return status;
}

static pippin_status report(interview *work, pippin_error *err) {
    pippin_validation *v = work->v;
    size_t identical = 0, agreeing = 0;
    for (const chat *c = work->chats; c < work->chats + work->count; c++)
        identical += !parts(c), agreeing += c->agreeing;
    double kl = pippin_mean_kl(&work->divergence), limit = pippin_parity_limits_of(v).max_kl;
    double agreement = (double)agreeing / (double)work->divergence.rows;
    if (kl > limit) pippin_check_fault(v, "the KL divergence is too high");
    pippin_check_note(v, "%zu of %zu greedy answers are the source's; %.0f%% of its tokens come before they part",
                      identical, work->count, 100 * agreement);
    pippin_check_note(v, "KL %.3g along its answers (limit %g)", kl, limit);
    pippin_json_writer *json = &v->figures;
    pippin_json_begin_object(json, "chat");
    pippin_json_put_int(json, "prompts", (int64_t)work->count);
    pippin_json_put_int(json, "identical", (int64_t)identical);
    pippin_json_put_float(json, "agreement", agreement);
    pippin_json_put_float(json, "mean_kl", kl);
    pippin_json_begin_array(json, "earliest");
    pippin_status status = put_earliest(work, err);
    pippin_json_end_array(json);
    pippin_json_end_object(json);
    return status;
}

static pippin_status compare(interview *work, pippin_error *err) {
    pippin_validation *v = work->v;
    PIPPIN_TRY(pippin_model_chat(v->model, &work->format, err));
    PIPPIN_TRY(prepare(work, err));
    if (!work->count) return PIPPIN_OK;
    const pippin_tokenizer *tokenizer = pippin_chat_tokenizer(work->format);
    PIPPIN_TRY(pippin_stop_ids_read(&work->stops, v->model->info.tokenizer_folder, tokenizer, err));
    for (int side = 0; side < SIDES; side++) {
        PIPPIN_TRY(pippin_lane_start(&work->lanes[side], err));
        PIPPIN_TRY(answer(work, side, err));
    }
    for (size_t i = 0; i < work->count; i++) PIPPIN_TRY(follow_source(work, &work->chats[i], err));
    return report(work, err);
}

pippin_status pippin_check_chat(pippin_validation *v, pippin_error *err) {
    pippin_model *source = v->release->source;
    if (!v->model->decoder.context) return pippin_check_skip(v, "it is no language model");
    if (!v->model->info.tokenizer_folder) return pippin_check_skip(v, "there is no tokenizer");
    if (source->decoder.vocab_size != v->model->decoder.vocab_size)
        return pippin_check_skip(v, "the source has other logits");
    if (v->sweep && (v->sweep->lanes[PIPPIN_LANE_PACKAGE].failed || v->sweep->lanes[PIPPIN_LANE_SOURCE].failed))
        return pippin_check_skip(v, "the package or its source gives no usable logits");
    interview work = {.v = v, .lanes = {[PACKAGE].model = v->model, [SOURCE].model = source}};
    pippin_status status = compare(&work, err);
    drop_sequences(&work);
    for (int side = 0; side < SIDES; side++) pippin_lane_stop(&work.lanes[side]);
    return status;
}

#include "tasks/convert/loss.h"

#include <math.h>

#include "model/divergence.h"
#include "model/reference.h"
#include "pippin/decide.h"

#define DEFAULT_MAX_KL 0.7

enum { MAX_TOKENS = 192, MAX_WINDOWS = 4, BLOCK_ROWS = 48, CACHE_TOKENS = 4 };
enum { PACKAGE, SOURCE, SIDES };

typedef struct {
    pippin_conversion *conversion;
    pippin_error *err;
    pippin_lane lanes[SIDES];
    size_t width;
    int32_t tokens[MAX_TOKENS];
    size_t count;
    bool made_up;
} gauge;

static pippin_status report_progress(const gauge *g, size_t done, size_t total) {
    return pippin_report_progress(g->conversion->export.progress, PIPPIN_STAGE_CHECK, done, total, g->err);
}

/* Refuses too large a loss, and reports any other. */
static pippin_status judge(const gauge *g, double kl, double top1, size_t count, const char *on) {
    const pippin_convert_options *options = &g->conversion->options;
    double limit = options->max_kl != 0 ? options->max_kl : DEFAULT_MAX_KL;
    pippin_json_writer *json = &g->conversion->report;
    pippin_json_begin_object(json, "loss");
    pippin_json_put_float(json, "mean_kl", kl);
    pippin_json_put_float(json, "top1_agreement", top1);
    pippin_json_put_int(json, "count", (int64_t)count);
    pippin_json_put_string(json, "on", on);
    pippin_json_end_object(json);
    if (kl <= limit) return PIPPIN_OK;
    return pippin_fail(g->err, PIPPIN_ERR_NUMERIC,
                       "%s: would lose too much against its source, a mean KL divergence of %.3g (limit %.3g), so "
                       "nothing was written; choose a wider --quantize, or allow it with --max-kl",
                       g->conversion->name, kl, limit);
}

/* Without a tokenizer that pippin can use for this model, the ids are arbitrary. */
static pippin_status choose_tokens(gauge *g) {
    const pippin_chat *chat;
    int32_t *ids = NULL;
    pippin_status status = pippin_model_chat(g->lanes[SOURCE].model, &chat, NULL);
    if (status == PIPPIN_OK)
        status = pippin_tokenizer_encode(pippin_chat_tokenizer(chat), pippin_sample_text, strlen(pippin_sample_text),
                                         PIPPIN_ENCODE_ADD_SPECIAL, &ids, &g->count, NULL);
    g->made_up = status != PIPPIN_OK || g->count < CACHE_TOKENS ||
                 pippin_decoder_check_tokens(g->lanes[SOURCE].decoder, ids, g->count, NULL) != PIPPIN_OK;
    g->count = g->made_up ? MAX_TOKENS : pippin_min(g->count, MAX_TOKENS);
    for (size_t i = 0; i < g->count; i++) g->tokens[i] = g->made_up ? pippin_arbitrary_id(i, g->width) : ids[i];
    pippin_free(ids);
    return status == PIPPIN_ERR_NOMEM ? pippin_fail_nomem(g->err) : PIPPIN_OK;
}

static pippin_status feed(gauge *g, int side, const int32_t *tokens, size_t count, size_t step, float *logits) {
    pippin_status status = pippin_feed_rows(g->lanes[side].sequence, tokens, count, step, g->width, logits, g->err);
    if (status != PIPPIN_ERR_NUMERIC) return status;
    return pippin_error_prefix(g->err, status, "%s: %s", g->conversion->source,
                               side == PACKAGE ? "its package, whose cache is fp16" : "in fp32");
}

static pippin_status compare_logits(gauge *g, pippin_divergence *sum) {
    size_t window = pippin_min(g->lanes[PACKAGE].decoder->context, g->lanes[SOURCE].decoder->context);
    size_t total = pippin_min(g->count, MAX_WINDOWS * window);
    while (sum->rows < total) {
        size_t position = sum->rows % window;
        size_t rows = pippin_min(BLOCK_ROWS, pippin_min(total - sum->rows, window - position));
        for (int side = SOURCE; side >= PACKAGE; side--) {
            PIPPIN_TRY(report_progress(g, sum->rows, total));
            pippin_sequence_rewind(g->lanes[side].sequence, position);
            PIPPIN_TRY(feed(g, side, g->tokens + sum->rows, rows, rows, g->lanes[side].logits));
        }
        pippin_lanes_compare(g->conversion->export.compute->pool, &g->lanes[SOURCE], &g->lanes[PACKAGE], rows, NULL, 0,
                             sum);
    }
    return report_progress(g, total, total);
}

/* A row's bits never depend on the rows beside it, so there is no tolerance. */
static pippin_status check_cache(gauge *g) {
    const pippin_decoder *decoder = g->lanes[PACKAGE].decoder;
    pippin_json_writer *json = &g->conversion->report;
    size_t count = pippin_min(CACHE_TOKENS, decoder->chunk), last = (count - 1) * g->width;
    if (count < 2 || !decoder->caches) { /* Both ways would be the same calls. */
        pippin_json_put_null(json, "cache_check");
        return PIPPIN_OK;
    }
    float *whole = g->lanes[SOURCE].logits, *cached = g->lanes[PACKAGE].logits, difference = 0;
    pippin_sequence_rewind(g->lanes[PACKAGE].sequence, 0);
    PIPPIN_TRY(feed(g, PACKAGE, g->tokens, count, count, whole));
    pippin_sequence_rewind(g->lanes[PACKAGE].sequence, 0);
    PIPPIN_TRY(feed(g, PACKAGE, g->tokens, count, count - 1, cached));
    for (size_t i = last; i < last + g->width; i++) difference = fmaxf(difference, fabsf(whole[i] - cached[i]));
    if (difference > 0)
        return pippin_fail(g->err, PIPPIN_ERR_NUMERIC,
                           "%s: cached decoding differs from the full prefix by %g in a logit", g->conversion->name,
                           difference);
    pippin_json_begin_object(json, "cache_check");
    pippin_json_put_int(json, "tokens", (int64_t)count);
    pippin_json_put_float(json, "max_logit_difference", difference);
    pippin_json_end_object(json);
    return PIPPIN_OK;
}

static pippin_status measure_language_model(gauge *g) {
    for (int side = 0; side < SIDES; side++) PIPPIN_TRY(pippin_lane_start(&g->lanes[side], g->err));
    g->width = g->lanes[SOURCE].decoder->vocab_size;
    pippin_divergence sum = {0};
    PIPPIN_TRY(choose_tokens(g));
    PIPPIN_TRY(compare_logits(g, &sum));
    PIPPIN_TRY(judge(g, pippin_mean_kl(&sum), pippin_top1(&sum), sum.rows, g->made_up ? "arbitrary ids" : "tokens"));
    return check_cache(g);
}

static double number_in(const pippin_json *object, const char *key) {
    double number = 0;
    pippin_json_number(pippin_json_get(object, key), &number);
    return number;
}

static pippin_status ask_both(gauge *g, const char *requests, const pippin_json **found, double *answered) {
    char *text;
    PIPPIN_TRY(report_progress(g, 0, 1));
    PIPPIN_TRY(pippin_decide_compare(g->lanes[PACKAGE].model, g->lanes[SOURCE].model, requests,
                                     requests ? strlen(requests) : 0, &text, g->err));
    pippin_status status = pippin_json_parse(&g->conversion->arena, text, strlen(text), found, g->err);
    pippin_free(text);
    PIPPIN_TRY(status);
    *answered = number_in(*found, "questions") - number_in(*found, "unanswered");
    if (number_in(*found, "unanswered") == number_in(*found, "too_long")) return PIPPIN_OK;
    return pippin_fail(g->err, PIPPIN_ERR_NUMERIC, "%s: it or its package gives logits that are not finite",
                       g->conversion->source);
}

static pippin_status measure_decision_model(gauge *g) {
    static const char shortest[] = "{\"state\":\"2\",\"questions\":{\"a\":{\"type\":\"choice\",\"instructions\":\"?\","
                                   "\"criteria\":{\"1\":null,\"2\":null}}}}";
    const pippin_json *found;
    double answered;
    g->lanes[SOURCE].model->skips_hashes = true; /* Before the package was written. */
    PIPPIN_TRY(ask_both(g, NULL, &found, &answered));
    if (answered == 0) PIPPIN_TRY(ask_both(g, shortest, &found, &answered));
    if (answered == 0) {
        pippin_json_put_null(&g->conversion->report, "loss");
        return PIPPIN_OK;
    }
    double top1 = 1 - number_in(found, "answers_differing") / answered;
    PIPPIN_TRY(judge(g, number_in(found, "mean_kl"), top1, (size_t)answered, "questions"));
    return report_progress(g, 1, 1);
}

static pippin_status measure(pippin_conversion *conversion, pippin_status (*compare)(gauge *)) {
    gauge g = {.conversion = conversion, .err = conversion->err};
    pippin_model_options options = {
        .size = sizeof options, .threads = conversion->options.threads, .math = PIPPIN_MATH_EXACT};
    pippin_status status = pippin_model_open(conversion->release.path, &options, &g.lanes[PACKAGE].model, g.err);
    if (status == PIPPIN_OK) {
        pippin_engine_detach(g.lanes[PACKAGE].model->engine, false); /* Nobody else writes in the stage. */
        options.base = conversion->options.base;
        status = pippin_reference_open(conversion->source, options, &g.lanes[SOURCE].model, g.err);
    }
    if (status == PIPPIN_OK)
        status = pippin_reference_extend(&g.lanes[SOURCE].model, g.lanes[PACKAGE].model->info.context, g.err);
    if (status == PIPPIN_OK) status = compare(&g);
    for (int side = 0; side < SIDES; side++) {
        pippin_lane_stop(&g.lanes[side]);
        pippin_model_close(g.lanes[side].model);
    }
    return status;
}

pippin_status pippin_measure_language_model(pippin_conversion *conversion) {
    return measure(conversion, measure_language_model);
}

pippin_status pippin_measure_decision_model(pippin_conversion *conversion) {
    return measure(conversion, measure_decision_model);
}

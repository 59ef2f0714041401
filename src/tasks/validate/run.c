/* The checks that run the model. Those for a decision model are in decisions.c, and an encoder's in embeddings.c. */
#include <math.h>
#include <stdlib.h>

#include "pippin/decide.h"
#include "pippin/embed.h"
#include "tasks/validate/sweep.h"

enum { CACHE_PREFIX = 16, CACHE_BLOCK = 4, CACHE_SINGLES = 4 };

/* A sound graph gives the same bits both ways. */
#define MAX_CACHE_KL 1e-3
/* Sound graphs measure up to 2e-4, and 3e-3 against fast math; an overflow gives about 8. */
#define MAX_FP16_KL 0.05

/* False, with the check settled, when the package's own lane has no logits to compare. The check "logits" takes that
 * failure, or the current one if that was left out. */
static bool package_ran(pippin_validation *v, const pippin_sweep *sweep) {
    if (!sweep->lanes[PIPPIN_LANE_PACKAGE].failed) return true;
    if (strcmp(v->check, "logits") != 0 && pippin_validation_wants(v->options, "logits"))
        (void)pippin_check_skip(v, "the package gives no usable logits");
    else
        pippin_check_fault(v, "%s", sweep->lanes[PIPPIN_LANE_PACKAGE].why.message);
    return false;
}

pippin_status pippin_check_logits(pippin_validation *v, pippin_error *err) {
    if (pippin_model_is_encoder(v->model)) return pippin_check_encoder_outputs(v, err);
    if (pippin_model_is_decision(v->model)) return pippin_check_decision_logits(v, err);
    const pippin_sweep *sweep;
    PIPPIN_TRY(pippin_validation_sweep(v, &sweep, err));
    if (!package_ran(v, sweep)) return PIPPIN_OK;
    pippin_json_put_int(&v->figures, "tokens", (int64_t)sweep->count);
    pippin_check_note(v, "finite on %zu %s, up to position %zu", sweep->count,
                      sweep->made_up ? "arbitrary ids (there is no tokenizer)" : "tokens",
                      pippin_min(sweep->count, sweep->window) - 1);
    return PIPPIN_OK;
}

typedef struct {
    pippin_sequence *whole, *stepwise;
    float *logits; /* The rows after the prefix, from each. */
} cache_trial;

static pippin_status try_cache(pippin_validation *v, cache_trial *trial, pippin_error *err) {
    const pippin_decoder *decoder;
    const int32_t *tokens;
    size_t count;
    PIPPIN_TRY(pippin_model_decoder(v->model, &decoder, err));
    PIPPIN_TRY(pippin_validation_tokens(v, &tokens, &count, err));
    /* A model in parts has a function of its own for prompts, which wanting every row's logits avoids. */
    const pippin_feature *batch = decoder->ports[PIPPIN_PREFILL].of[PIPPIN_ROLE_TOKENS];
    size_t most = batch ? (size_t)pippin_shape_from_end(&batch->shape, 1) : decoder->chunk;
    count = pippin_min(pippin_min(count, most), CACHE_PREFIX + CACHE_BLOCK + CACHE_SINGLES);
    if (count < 2) return pippin_check_skip(v, "no call takes two tokens of the text, so there is no uncached way");
    size_t rows = pippin_min(count / 2, CACHE_BLOCK + CACHE_SINGLES), prefix = count - rows, block = rows / 2;
    size_t width = decoder->vocab_size;
    if (!(trial->logits = calloc(rows * width, sizeof(float)))) return pippin_fail_nomem(err);
    PIPPIN_TRY(pippin_sequence_create(decoder, &trial->whole, err));
    PIPPIN_TRY(pippin_sequence_create(decoder, &trial->stepwise, err));

    pippin_feed whole = {.sequence = trial->whole, .tokens = tokens, .count = count, .wanted = rows};
    pippin_feed start = {.sequence = trial->stepwise, .tokens = tokens, .count = prefix, .wanted = batch ? prefix : 0};
    PIPPIN_TRY(pippin_decoder_feed(&whole, 1, err));
    PIPPIN_TRY(pippin_decoder_feed(&start, 1, err));
    PIPPIN_TRY(pippin_check_tick(v, err));
    PIPPIN_TRY(pippin_feed_rows(trial->stepwise, tokens + prefix, block, block, width, trial->logits, err));
    PIPPIN_TRY(pippin_feed_rows(trial->stepwise, tokens + prefix + block, rows - block, 1, width,
                                trial->logits + block * width, err));
    pippin_divergence sum = {0};
    for (size_t row = 0; row < rows; row++) {
        pippin_divergence one =
            pippin_divergence_of(whole.logits + row * width, trial->logits + row * width, width, -1);
        pippin_divergence_add(&sum, &one);
    }
    pippin_json_put_float(&v->figures, "cache_max_kl", sum.worst_kl);
    if (sum.worst_kl > MAX_CACHE_KL)
        pippin_check_fault(
            v, "cached decoding differs from one pass over the whole prefix, by a KL of up to %.3g (limit %g)",
            sum.worst_kl, MAX_CACHE_KL);
    else
        pippin_check_note(v, "%zu cached tokens agree with one pass over the whole prefix (KL up to %.2g)", rows,
                          sum.worst_kl);
    return PIPPIN_OK;
}

pippin_status pippin_check_cache(pippin_validation *v, pippin_error *err) {
    if (pippin_model_is_decision(v->model) || !v->model->decoder.caches) return pippin_check_skip(v, "it has no cache");
    if (v->sweep && !package_ran(v, v->sweep)) return PIPPIN_OK;
    cache_trial trial = {0};
    pippin_status status = try_cache(v, &trial, err);
    pippin_sequence_destroy(trial.whole);
    pippin_sequence_destroy(trial.stepwise);
    free(trial.logits);
    return status;
}

pippin_status pippin_check_fp16(pippin_validation *v, pippin_error *err) {
    if (pippin_model_is_encoder(v->model)) return pippin_check_encoder_fp16(v, err);
    if (pippin_model_is_decision(v->model)) return pippin_check_decision_fp16(v, err);
    const pippin_sweep *sweep;
    PIPPIN_TRY(pippin_validation_sweep(v, &sweep, err));
    pippin_json_put_string(&v->figures, "fp16_overflow", sweep->overflow);
    if (sweep->overflow) pippin_check_fault(v, "%s is the first operation that overflows fp16", sweep->overflow);
    if (!package_ran(v, sweep)) return PIPPIN_OK;
    if (sweep->lanes[PIPPIN_LANE_FP16].failed)
        return pippin_fail(err, PIPPIN_ERR_NUMERIC, "in %s, %s",
                           pippin_twin_math(v) == PIPPIN_MATH_FP16 ? "true fp16" : "fp32",
                           sweep->lanes[PIPPIN_LANE_FP16].why.message);
    double kl = pippin_mean_kl(&sweep->fp16);
    pippin_json_put_float(&v->figures, "fp16_mean_kl", kl);
    pippin_json_put_float(&v->figures, "fp16_max_kl", sweep->fp16.worst_kl);
    if (kl > MAX_FP16_KL)
        pippin_check_fault(v, "rounding to fp16 moves the logits by a KL of %.3g (limit %g)", kl, MAX_FP16_KL);
    else
        pippin_check_note(v, "%srounding to fp16 moves the logits by a KL of %.2g",
                          sweep->overflow ? "" : "no overflow; ", kl);
    return PIPPIN_OK;
}

static void put_divergence(pippin_json_writer *json, const char *key, const pippin_divergence *sum) {
    if (!sum->rows) return;
    pippin_json_begin_object(json, key);
    pippin_json_put_int(json, "tokens", (int64_t)sum->rows);
    pippin_json_put_float(json, "mean_kl", pippin_mean_kl(sum));
    pippin_json_put_float(json, "top1_agreement", pippin_top1(sum));
    pippin_json_end_object(json);
}

static void put_limits(pippin_json_writer *json, const pippin_parity_limits *limits) {
    pippin_json_begin_object(json, "limits");
    pippin_json_put_string(json, "format", limits->format);
    pippin_json_put_float(json, "max_kl", limits->max_kl);
    pippin_json_put_float(json, "min_top1", limits->min_top1);
    pippin_json_put_float(json, "max_perplexity_ratio", limits->max_perplexity_ratio);
    pippin_json_end_object(json);
}

pippin_status pippin_check_parity(pippin_validation *v, pippin_error *err) {
    if (pippin_model_is_encoder(v->model)) return pippin_check_encoder_parity(v, err);
    if (pippin_model_is_decision(v->model)) return pippin_check_decision_parity(v, err);
    const pippin_sweep *sweep;
    PIPPIN_TRY(pippin_validation_sweep(v, &sweep, err));
    if (!package_ran(v, sweep)) return PIPPIN_OK;
    if (sweep->lanes[PIPPIN_LANE_SOURCE].failed)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "the source: %s", sweep->lanes[PIPPIN_LANE_SOURCE].why.message);
    pippin_divergence all = sweep->prefill;
    pippin_divergence_add(&all, &sweep->decode);
    pippin_parity_limits limits = pippin_parity_limits_of(v);
    double kl = pippin_mean_kl(&all), top1 = pippin_top1(&all);
    pippin_json_put_float(&v->figures, "mean_kl", kl);
    pippin_json_put_float(&v->figures, "top1_agreement", top1);
    put_divergence(&v->figures, "prefill", &sweep->prefill);
    put_divergence(&v->figures, "decode", &sweep->decode);
    put_limits(&v->figures, &limits);
    if (kl > limits.max_kl) pippin_check_fault(v, "the KL divergence is too high");
    if (top1 < limits.min_top1) pippin_check_fault(v, "the top-1 agreement is too low");
    pippin_check_note(v, "KL %.3g (limit %g); top-1 %.3f (limit %g)", kl, limits.max_kl, top1, limits.min_top1);
    if (all.predictions) {
        double own = exp(all.loss / (double)all.predictions), source = exp(all.expected_loss / (double)all.predictions);
        pippin_json_put_float(&v->figures, "perplexity", own);
        pippin_json_put_float(&v->figures, "source_perplexity", source);
        if (!(own <= source * limits.max_perplexity_ratio)) pippin_check_fault(v, "the perplexity is too high");
        pippin_check_note(v, "perplexity %.4g against %.4g (limit %g times)", own, source, limits.max_perplexity_ratio);
    }
    pippin_check_note(v, "%zu %s, %s weights", all.rows, sweep->made_up ? "arbitrary ids" : "tokens", limits.format);
    return PIPPIN_OK;
}

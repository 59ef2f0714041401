#include "tasks/decide/answer.h"

#include <math.h>
#include <string.h>

void pippin_answer_settle(pippin_request *request, pippin_question *question, const pippin_decision_config *config,
                          double temperature) {
    pippin_option *options = question->options;
    size_t count = question->option_count;
    if (temperature == 0) temperature = request->temperature;
    if (temperature == 0) temperature = config->temperatures[question->type];
    if (temperature == 0) temperature = 1;
    double top = -INFINITY, total = 0;
    for (size_t i = 0; i < count; i++) {
        if (question->type == PIPPIN_SCORE && count <= PIPPIN_MAX_LEVELS) options[i].logit += config->offsets[count][i];
        options[i].logit /= temperature;
        top = fmax(top, options[i].logit);
        if (isfinite(options[i].logit)) continue;
        pippin_question_reject(request, question, PIPPIN_INVALID_MODEL_OUTPUT, "a logit is not a finite number");
        return;
    }
    for (size_t i = 0; i < count; i++) total += options[i].probability = exp(options[i].logit - top);
    for (size_t i = 0; i < count; i++) options[i].probability /= total;
}

size_t pippin_answer_best(const pippin_question *question) {
    size_t best = question->type == PIPPIN_NOUL && !strcmp(question->options[0].key, "true");
    for (size_t i = 0; i < question->option_count; i++)
        if (question->options[i].probability > question->options[best].probability) best = i;
    return best;
}

/* Confidence is one minus the normalised entropy. */
static void put_distribution(pippin_json_writer *json, const pippin_question *question) {
    double entropy = 0;
    pippin_json_begin_object(json, "probabilities");
    for (const pippin_option *at = question->options; at < question->options + question->option_count; at++) {
        pippin_json_put_key(json, at->key, at->key_size);
        pippin_json_put_float(json, NULL, at->probability);
        if (at->probability > 0) entropy -= at->probability * log(at->probability);
    }
    pippin_json_end_object(json);
    if (question->option_count > 1) entropy /= log((double)question->option_count);
    pippin_json_put_float(json, "confidence", fmin(1, fmax(0, 1 - entropy)));
}

static void put_score(pippin_json_writer *json, const pippin_question *question) {
    double score = 0;
    for (size_t i = 0; i < question->option_count; i++) score += (double)i * question->options[i].probability;
    pippin_json_put_float(json, "score", score);
    put_distribution(json, question);
    pippin_buffer level = {0};
    pippin_json_begin_object(json, "legend");
    for (size_t i = 0; i < question->option_count; i++) {
        pippin_buffer_truncate(&level, 0);
        pippin_payload_write(&level, question->options[i].description, PIPPIN_PAYLOAD_CANONICAL);
        pippin_json_put_text(json, question->options[i].key, pippin_buffer_text(&level), level.size);
    }
    pippin_json_end_object(json);
    json->out->failed |= level.failed;
    pippin_buffer_free(&level);
}

static void put_answer(pippin_json_writer *json, const pippin_question *question) {
    const pippin_json *type = pippin_json_get(&question->source->value, "type");
    pippin_json_put_value(json, "type", type ? type : &(pippin_json){PIPPIN_JSON_NULL});
    if (question->error) {
        pippin_json_put_string(json, "error", question->error);
    } else if (question->type == PIPPIN_NOUL) {
        pippin_json_put_float(json, "noul", question->options[!strcmp(question->options[1].key, "true")].probability);
    } else if (question->type == PIPPIN_SCORE) {
        put_score(json, question);
    } else {
        const pippin_option *best = &question->options[pippin_answer_best(question)];
        pippin_json_put_text(json, "choice", best->key, best->key_size);
        put_distribution(json, question);
    }
}

void pippin_reply_write(pippin_buffer *out, const pippin_request *request, const char *model_name) {
    pippin_json_writer json = {.out = out};
    pippin_json_begin_object(&json, NULL);
    pippin_json_put_string(&json, "model", model_name);
    pippin_json_begin_object(&json, "answers");
    for (const pippin_question *at = request->questions; at < request->questions + request->count; at++) {
        pippin_json_put_key(&json, at->source->key, at->source->key_size);
        pippin_json_begin_object(&json, NULL);
        put_answer(&json, at);
        pippin_json_end_object(&json);
    }
    pippin_json_end_object(&json);
    pippin_json_begin_object(&json, "usage");
    pippin_json_put_int(&json, "input_tokens", (int64_t)request->input_tokens);
    pippin_json_put_int(&json, "output_tokens", 0);
    pippin_json_end_object(&json);
    pippin_json_end_object(&json);
}

/* Reads requests, one per line, and writes a line for each.
 *
 *   rows TOKENIZER              [{tokens, candidates} or null, ...], one for each question
 *   answers                     the reply, where each line also has "logits": [[...], ...]
 *   ask MODEL MATH THREADS [QUANTIZE [DEVICE]]   {reply, problems, seconds} or {status, message}
 *   compare MODEL REFERENCE     the comparison on the built-in requests; reads nothing
 *
 * MATH and QUANTIZE are the numbers of their enums. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "pippin.h"
#include "tasks/decide/answer.h"
#include "tasks/decide/prompt.h"

static pippin_error err;
static pippin_tokenizer *tokenizer;
static pippin_decider *decider;

static void put_ints(pippin_json_writer *json, const char *key, const int32_t *values, size_t count) {
    pippin_json_begin_array(json, key);
    for (size_t i = 0; i < count; i++) pippin_json_put_int(json, NULL, values[i]);
    pippin_json_end_array(json);
}

static pippin_status rows(pippin_request *request, const char *line, pippin_json_writer *json) {
    PIPPIN_TRY(pippin_request_parse(request, line, strlen(line), &err));
    pippin_json_begin_array(json, NULL);
    for (pippin_question *at = request->questions; at < request->questions + request->count; at++) {
        if (at->error) {
            pippin_json_put_null(json, NULL);
            continue;
        }
        request->parse_special = true; /* As upstream, whose prompts these are compared with. */
        PIPPIN_TRY(pippin_decision_prompt(tokenizer, request, at, &request->arena, &err));
        pippin_json_begin_object(json, NULL);
        put_ints(json, "tokens", at->tokens, at->token_count);
        put_ints(json, "candidates", at->candidates, at->option_count);
        pippin_json_end_object(json);
    }
    pippin_json_end_array(json);
    return PIPPIN_OK;
}

static pippin_status answers(pippin_request *request, const char *line, pippin_json_writer *json) {
    const pippin_json *whole;
    request->is_record = true;
    PIPPIN_TRY(pippin_request_parse(request, line, strlen(line), &err));
    PIPPIN_TRY(pippin_json_parse(&request->arena, line, strlen(line), &whole, &err));
    const pippin_json *logits = pippin_json_get(whole, "logits");
    for (size_t i = 0; i < request->count; i++) {
        pippin_question *question = &request->questions[i];
        for (size_t j = 0; j < question->option_count; j++)
            pippin_json_number(&logits->items[i].items[j], &question->options[j].logit);
        pippin_answer_settle(request, question, &(pippin_decision_config){0}, 0);
    }
    pippin_reply_write(json->out, request, "probe");
    return PIPPIN_OK;
}

static pippin_status ask(pippin_request *request, const char *line, pippin_json_writer *json) {
    char *text;
    double start = pippin_seconds();
    pippin_status status = pippin_decide(decider, line, strlen(line), NULL, &text, &err);
    pippin_json_begin_object(json, NULL);
    pippin_json_put_float(json, "seconds", pippin_seconds() - start);
    if (status == PIPPIN_OK) {
        const pippin_json *reply;
        status = pippin_json_parse(&request->arena, text, strlen(text), &reply, &err);
        pippin_free(text);
        PIPPIN_TRY(status);
        pippin_json_put_value(json, "reply", reply);
        pippin_json_begin_array(json, "problems");
        for (size_t i = 0; pippin_decider_problem(decider, i); i++)
            pippin_json_put_string(json, NULL, pippin_decider_problem(decider, i));
        pippin_json_end_array(json);
    } else {
        pippin_json_put_int(json, "status", status);
        pippin_json_put_string(json, "message", err.message);
    }
    pippin_json_end_object(json);
    return PIPPIN_OK;
}

static pippin_status each_line(pippin_status (*handle)(pippin_request *, const char *, pippin_json_writer *)) {
    char *line = NULL;
    pippin_status status = PIPPIN_OK;
    for (size_t room = 0; status == PIPPIN_OK && getline(&line, &room, stdin) > 0;) {
        pippin_request request = {0};
        pippin_buffer out = {0};
        status = handle(&request, line, &(pippin_json_writer){.out = &out});
        puts(pippin_buffer_text(&out));
        fflush(stdout);
        pippin_buffer_free(&out);
        pippin_arena_free(&request.arena);
    }
    free(line);
    return status;
}

static pippin_status run(int argc, char **argv, pippin_model *models[2]) {
    if (argc == 2 && !strcmp(argv[1], "answers")) return each_line(answers);
    if (argc == 3 && !strcmp(argv[1], "rows")) {
        PIPPIN_TRY(pippin_tokenizer_open(argv[2], &tokenizer, &err));
        return each_line(rows);
    }
    if (argc == 4 && !strcmp(argv[1], "compare")) {
        char *json;
        for (int i = 0; i < 2; i++) PIPPIN_TRY(pippin_model_open(argv[2 + i], NULL, &models[i], &err));
        PIPPIN_TRY(pippin_decide_compare(models[0], models[1], NULL, 0, &json, &err));
        puts(json);
        pippin_free(json);
        return PIPPIN_OK;
    }
    if (argc < 5 || strcmp(argv[1], "ask") != 0) return pippin_fail(&err, PIPPIN_ERR_ARGUMENT, "wrong usage");
    pippin_model_options options = PIPPIN_MODEL_OPTIONS_INIT;
    options.math = (pippin_math)strtol(argv[3], NULL, 10);
    options.threads = (int)strtol(argv[4], NULL, 10);
    if (argc > 5) options.quantize = (pippin_quantize)strtol(argv[5], NULL, 10);
    if (argc > 6) options.device = argv[6];
    PIPPIN_TRY(pippin_model_open(argv[2], &options, &models[0], &err));
    PIPPIN_TRY(pippin_decider_create(models[0], &decider, &err));
    return each_line(ask);
}

int main(int argc, char **argv) {
    pippin_model *models[2] = {0};
    pippin_status status = run(argc, argv, models);
    if (status != PIPPIN_OK) fprintf(stderr, "%s\n", err.message);
    pippin_decider_destroy(decider);
    pippin_tokenizer_close(tokenizer);
    pippin_model_close(models[0]);
    pippin_model_close(models[1]);
    return status != PIPPIN_OK;
}

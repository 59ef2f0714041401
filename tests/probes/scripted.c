/* probe_scripted MODEL fast|exact TEMPERATURE
 *
 * Prints a line of JSON for plain decoding, then for drafts with 0, 3 and 7 of 7 right. */
#include <stdio.h>
#include <stdlib.h>

#include "../c/support/scripted_drafter.h"
#include "pippin.h"

enum { PROMPT = 21, ANSWER = 41 };

static pippin_status answer(pippin_model *model, double temperature, int32_t *text, pippin_error *err) {
    pippin_generate_options options = PIPPIN_GENERATE_OPTIONS_INIT;
    options.temperature = temperature;
    options.seeded = options.ignore_eos = options.no_text = options.logprobs = true;
    options.max_tokens = ANSWER;
    pippin_session *session;
    PIPPIN_TRY(pippin_session_create(model, &session, err));
    pippin_status status = pippin_generate(session, text, PROMPT, &options, NULL, NULL, err);
    const pippin_progress *done = pippin_session_progress(session);
    printf("{\"passes\": %zu, \"steps\": [", done->decode_passes);
    for (size_t i = 0; i < done->token_count; i++) {
        printf("%s[%d, \"%a\"]", i ? ", " : "", done->tokens[i], done->logprobs[i]);
        if (!model->drafter) text[PROMPT + i] = done->tokens[i];
    }
    puts("]}");
    pippin_session_destroy(session);
    return status;
}

int main(int argc, char **argv) {
    if (argc != 4) return 2;
    static const size_t rights[] = {0, 3, 7};
    pippin_model_options options = {sizeof options, 1, strcmp(argv[2], "exact") ? PIPPIN_MATH_FAST : PIPPIN_MATH_EXACT};
    int32_t text[PROMPT + ANSWER];
    for (int32_t i = 0; i < PROMPT; i++) text[i] = 3 + i * 37 % 200;
    scripted_drafter script = {.text = text, .length = PIPPIN_COUNT(text)};
    double temperature = strtod(argv[3], NULL);
    pippin_model *model;
    pippin_error err;
    pippin_status status = pippin_model_open(argv[1], &options, &model, &err);
    if (status == PIPPIN_OK) status = answer(model, temperature, text, &err);
    for (size_t i = 0; status == PIPPIN_OK && i < PIPPIN_COUNT(rights); i++) {
        script.right = rights[i];
        scripted_attach(&script, model, SCRIPTED_BLOCK);
        status = answer(model, temperature, text, &err);
    }
    pippin_model_close(model);
    if (status != PIPPIN_OK) fprintf(stderr, "%s\n", err.message);
    return status != PIPPIN_OK;
}

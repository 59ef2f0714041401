/* probe_draft_logits MODEL DRAFTER BLOCK PASSES copy|share|int4 PROMPT_LENGTH...
 *
 * Runs a request for each length, on prefixes of one made-up prompt, with exact arithmetic and the drafter as stored,
 * or in int4. Each request after the first has a new session, with a copy of the last one's cache or a prefix from a
 * shared one. For each draft it writes 4-byte words: the number of tokens so far, the number drafted, those tokens, and
 * the drafts' ids, confidences and logits. Each request's cached tokens go to standard error. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "drafters/head.h"
#include "pippin.h"
#include "tasks/generate/session.h"

enum { LONGEST_PROMPT = 2000, FIRST_LENGTH = 6 };

static pippin_status dump_request(pippin_session *session, pippin_cache *cache, size_t length, size_t passes,
                                  pippin_error *err) {
    int32_t prompt[LONGEST_PROMPT];
    for (size_t i = 0; i < LONGEST_PROMPT; i++)
        prompt[i] = (int32_t)(pippin_hash(PIPPIN_HASH_START, &i, sizeof i) % session->decoder->vocab_size);
    pippin_generate_options options = PIPPIN_GENERATE_OPTIONS_INIT;
    options.temperature = 0;
    options.cache = cache;
    options.ignore_eos = options.no_text = true;
    PIPPIN_TRY(pippin_session_start(session, prompt, pippin_min(length, LONGEST_PROMPT), &options, err));
    const pippin_progress *progress = pippin_session_progress(session);
    while (progress->decode_passes < passes && !progress->finish) {
        size_t known = pippin_session_length(session), before = progress->drafted_tokens;
        PIPPIN_TRY(pippin_sessions_step(&session, 1, 0, err));
        size_t drafted = progress->drafted_tokens - before;
        if (!drafted) continue;
        fwrite((int32_t[]){(int32_t)known, (int32_t)drafted}, sizeof(int32_t), 2, stdout);
        fwrite(session->tokens, sizeof(int32_t), known, stdout);
        const pippin_draft *draft = &session->speculator.draft;
        fwrite(draft->ids, sizeof(int32_t), drafted, stdout);
        fwrite(draft->confidences, sizeof(float), drafted, stdout);
        fwrite(((const pippin_head_state *)draft->state)->logits, sizeof(float), drafted * session->decoder->vocab_size,
               stdout);
    }
    return PIPPIN_OK;
}

int main(int argc, char **argv) {
    if (argc <= FIRST_LENGTH) return 2;
    pippin_model_options options = {sizeof options,
                                    1,
                                    PIPPIN_MATH_EXACT,
                                    .draft = argv[2],
                                    .draft_block = strtoul(argv[3], NULL, 10),
                                    .draft_quantize =
                                        strcmp(argv[5], "int4") ? PIPPIN_DRAFT_AS_STORED : PIPPIN_DRAFT_INT4};
    pippin_model *model;
    pippin_session *last = NULL;
    pippin_error err;
    pippin_status status = pippin_model_open(argv[1], &options, &model, &err);
    pippin_cache *cache = NULL;
    if (status == PIPPIN_OK && !strcmp(argv[5], "share")) status = pippin_cache_create(SIZE_MAX, &cache, &err);
    for (int i = FIRST_LENGTH; status == PIPPIN_OK && i < argc; i++) {
        pippin_session *session;
        status = pippin_session_create(model, &session, &err);
        if (status == PIPPIN_OK && last && !cache) status = pippin_session_copy_cache(session, last, &err);
        if (status == PIPPIN_OK)
            status = dump_request(session, cache, strtoul(argv[i], NULL, 10), strtoul(argv[4], NULL, 10), &err);
        if (status == PIPPIN_OK) fprintf(stderr, "%zu\n", session->progress.cached_tokens);
        if (status == PIPPIN_OK) pippin_session_cancel(session);
        pippin_session_destroy(last);
        last = session;
    }
    pippin_session_destroy(last);
    pippin_cache_destroy(cache);
    pippin_model_close(model);
    if (status != PIPPIN_OK) fprintf(stderr, "%s\n", err.message);
    return status != PIPPIN_OK;
}

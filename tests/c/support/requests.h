/* Requests to tiny models with each kind of state, for the tests of the cache and of the scheduler. */
#ifndef PIPPIN_TEST_REQUESTS_H
#define PIPPIN_TEST_REQUESTS_H

#include <string.h>

#include "support/check.h"
#include "support/tiny_model.h"

enum { PAGE = 64, MAX_ANSWER = 200, MAX_REQUESTS = 20, PLENTY = 1 << 30 };
typedef enum { PAGED, RECURRENT, ONE_PAGE, KINDS } kind;

static char *folders[2];
static pippin_model *models[KINDS];
static int32_t text[2 * TINY_CONTEXT];
static pippin_error err;

static int set_up(void **state) {
    (void)state;
    for (int hybrid = 0; hybrid < 2; hybrid++)
        folders[hybrid] = tiny_model_create((tiny_model_options){.poisoned = true, .hybrid = hybrid});
    for (kind k = 0; k < KINDS; k++) {
        pippin_model_options options = {.size = sizeof options, .threads = 1, .no_passes = k == ONE_PAGE};
        models[k] = tiny_model_open(folders[k == RECURRENT], &options);
    }
    tiny_model_tokens(3, text, PIPPIN_COUNT(text));
    return 0;
}

static int tear_down(void **state) {
    (void)state;
    for (kind k = 0; k < KINDS; k++) pippin_model_close(models[k]);
    for (int hybrid = 0; hybrid < 2; hybrid++) scratch_remove(folders[hybrid]);
    return 0;
}

static size_t page_bytes(void) { return pippin_model_describe(models[PAGED])->state_bytes / (TINY_CONTEXT / PAGE); }

typedef struct {
    int32_t tokens[MAX_ANSWER];
    uint32_t logprob_bits[MAX_ANSWER];
} answer;

typedef struct {
    int32_t prompt[TINY_CONTEXT];
    size_t count;
    pippin_generate_options options;
    answer result;
    size_t cached;
    pippin_finish finish;
    pippin_scheduler *scheduler;
    uint64_t most_bytes;
} request;

static request requests[MAX_REQUESTS];

/* The first `shared` tokens of the text, then `own` from `elsewhere` in it. */
static request *make(request *r, size_t shared, size_t elsewhere, size_t own, size_t answer_tokens) {
    static const pippin_token_value no_poison = {.id = TINY_POISON, .value = -1000};
    *r = (request){.count = shared + own, .options = PIPPIN_GENERATE_OPTIONS_INIT};
    memcpy(r->prompt, text, shared * sizeof *text);
    memcpy(r->prompt + shared, text + TINY_CONTEXT + elsewhere, own * sizeof *text);
    if (own) r->prompt[shared] = 128 + (int32_t)elsewhere % 128; /* The text has only ASCII. */
    r->options.max_tokens = answer_tokens;
    r->options.ignore_eos = r->options.logprobs = r->options.no_text = true;
    r->options.logit_bias = &no_poison;
    r->options.logit_bias_count = 1;
    return r;
}

static bool note(void *context, const pippin_progress *progress) {
    request *r = context;
    if (!progress) return true;
    memcpy(r->result.tokens, progress->tokens, progress->token_count * sizeof(int32_t));
    memcpy(r->result.logprob_bits, progress->logprobs, progress->token_count * sizeof(float));
    r->cached = progress->cached_tokens;
    r->finish = progress->finish;
    uint64_t bytes = r->scheduler ? pippin_scheduler_count(r->scheduler).bytes : 0;
    if (bytes > r->most_bytes) r->most_bytes = bytes;
    return true;
}

/* In a new session. Returns the cached tokens. */
static size_t ask(kind k, request *r, pippin_cache *cache, const char *client) {
    pippin_session *session;
    r->options.cache = cache;
    r->options.client = client;
    r->scheduler = NULL;
    assert_ok(pippin_session_create(models[k], &session, &err), &err);
    assert_ok(pippin_generate(session, r->prompt, r->count, &r->options, note, r, &err), &err);
    pippin_session_destroy(session);
    return r->cached;
}

static void assert_as_alone(kind k, const request *r) {
    static request alone;
    alone = *r;
    memset(&alone.result, 0, sizeof alone.result);
    assert_int_equal(ask(k, &alone, NULL, NULL), 0);
    assert_memory_equal(&alone.result, &r->result, sizeof alone.result);
}

static pippin_cache *new_cache(uint64_t bytes) {
    pippin_cache *cache;
    assert_ok(pippin_cache_create(bytes, &cache, &err), &err);
    return cache;
}

#endif

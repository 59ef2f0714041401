/* Every kind of network beside a hybrid, all with made-up weights: in batches, with a shared cache, and short of
 * memory.
 */
#include "drafters/head.h"
#include "support/allocations.h"
#include "support/check.h"
#include "support/tiny_model.h"
#include "tasks/generate/session.h"

enum { VOCABULARY = 1000, SESSIONS = 3, PROMPT = 70, ANSWER = 12, BLOCK = 4 };
enum { MTP, SMALL_MODEL, DFLASH2, DSPARK, KINDS };

#define SIZES                                                                                                          \
    "\"vocab_size\": 1000, \"hidden_size\": 64, \"intermediate_size\": 64, \"num_attention_heads\": 2, "               \
    "\"num_key_value_heads\": 1, \"head_dim\": 32, \"max_position_embeddings\": 256, "
#define BLOCK_DRAFTER "{" SIZES "\"model_type\": \"qwen3\", \"num_hidden_layers\": 1, \"mask_token_id\": 999, "

static const char *const CONFIGS[KINDS] = {
    [MTP] = "{" SIZES "\"model_type\": \"qwen3_5_text\", \"num_hidden_layers\": 2, \"full_attention_interval\": 2, "
            "\"linear_num_key_heads\": 1, \"linear_num_value_heads\": 1, \"linear_key_head_dim\": 32, "
            "\"linear_value_head_dim\": 32}",
    [SMALL_MODEL] = "{" SIZES "\"model_type\": \"llama\", \"num_hidden_layers\": 1}",
    [DFLASH2] = BLOCK_DRAFTER "\"architectures\": [\"DFlash2DraftModel\"], \"target_layer_ids\": [1], "
                              "\"conv_kernel_size\": 2, \"conv_group_size\": 16, \"selector_rank\": 32, "
                              "\"selector_top_k\": 4}",
    [DSPARK] = BLOCK_DRAFTER "\"architectures\": [\"Qwen3DSparkModel\"], \"target_layer_ids\": [-1, 0], "
                             "\"markov_rank\": 32, \"enable_confidence_head\": true}"};

static pippin_error err;
static char *folders[KINDS]; /* The first is the target's. */
static int32_t prompts[SESSIONS][PROMPT];

static int set_up(void **state) {
    (void)state;
    for (int kind = 0; kind < KINDS; kind++)
        tiny_model_set_file(folders[kind] = scratch_create(), "config.json", CONFIGS[kind]);
    /* They share a page, and then each brings a panel of its own. The last is the matrix's last, which is not full. */
    for (int32_t i = 0; i < SESSIONS; i++)
        for (int32_t at = 0; at < PROMPT; at++) prompts[i][at] = at < PROMPT - 3 ? at * 7 % 60 : 399 + 300 * i;
    return 0;
}

static int tear_down(void **state) {
    (void)state;
    for (int kind = 0; kind < KINDS; kind++) scratch_remove(folders[kind]);
    return 0;
}

/* KINDS is no drafter. */
static pippin_status open_model(int kind, size_t vocabulary, pippin_model **out) {
    pippin_model_options options = {.size = sizeof options,
                                    .threads = 1,
                                    .quantize = PIPPIN_QUANTIZE_INT8,
                                    .draft = kind == KINDS ? NULL
                                             : kind == MTP ? "mtp"
                                                           : folders[kind],
                                    .draft_block = kind == KINDS ? 0 : BLOCK,
                                    .draft_vocabulary = vocabulary};
    return pippin_bench_open_random(folders[MTP], &options, out, &err);
}

static pippin_status start(pippin_model *model, const int32_t *prompt, size_t count, pippin_cache *cache,
                           pippin_session **out) {
    pippin_generate_options options = PIPPIN_GENERATE_OPTIONS_INIT;
    options.max_tokens = ANSWER;
    options.temperature = 1;
    options.seeded = options.ignore_eos = options.no_text = options.logprobs = true;
    options.cache = cache;
    PIPPIN_TRY(pippin_session_create(model, out, &err));
    return pippin_session_start(*out, prompt, count, &options, &err);
}

static void step(pippin_session **sessions, size_t count, size_t steps) {
    while (steps--) assert_ok(pippin_sessions_step(sessions, count, 0, &err), &err);
}

static void a_batch_drafts_as_each_would_alone_and_changes_no_bit(void **state) {
    (void)state;
    pippin_model *plain_model, *model;
    assert_ok(open_model(KINDS, 0, &plain_model), &err);
    for (int kind = 0; kind < KINDS; kind++) {
        pippin_session *together[SESSIONS], *alone[SESSIONS], *plain;
        assert_ok(open_model(kind, 64, &model), &err);
        for (size_t i = 0; i < SESSIONS; i++) {
            assert_ok(start(model, prompts[i], PROMPT, NULL, &together[i]), &err);
            assert_ok(start(model, prompts[i], PROMPT, NULL, &alone[i]), &err);
        }
        for (size_t pass = 0; pass < ANSWER; pass++) {
            step(together, SESSIONS, 1);
            for (size_t i = 0; i < SESSIONS; i++) {
                step(&alone[i], 1, 1);
                const pippin_draft *a = &together[i]->speculator.draft, *b = &alone[i]->speculator.draft;
                assert_memory_equal(a->ids, b->ids, sizeof a->ids);
                assert_memory_equal(a->confidences, b->confidences, sizeof a->confidences);
            }
        }
        for (size_t i = 0; i < SESSIONS; i++) {
            assert_ok(start(plain_model, prompts[i], PROMPT, NULL, &plain), &err);
            step(&plain, 1, ANSWER);
            assert_true(together[i]->progress.drafted_tokens >= ANSWER);
            assert_memory_equal(together[i]->progress.tokens, plain->progress.tokens, ANSWER * sizeof(int32_t));
            assert_memory_equal(together[i]->progress.logprobs, plain->progress.logprobs, ANSWER * sizeof(float));
            pippin_session_destroy(plain);
            pippin_session_destroy(alone[i]);
            pippin_session_destroy(together[i]);
        }
        pippin_model_close(model);
    }
    pippin_model_close(plain_model);
}

static void a_shortlist_has_the_logits_of_the_whole_head(void **state) {
    (void)state;
    const pippin_head_state *heads[2];
    pippin_model *models[2];
    pippin_session *sessions[2];
    for (size_t i = 0; i < 2; i++) {
        assert_ok(open_model(DSPARK, i ? VOCABULARY : 160, &models[i]), &err);
        assert_ok(start(models[i], prompts[SESSIONS - 1], PROMPT, NULL, &sessions[i]), &err);
        step(&sessions[i], 1, 2);
        heads[i] = (const pippin_head_state *)sessions[i]->speculator.state;
    }
    size_t size = pippin_shortlist_size(&heads[0]->list);
    assert_in_range(size, 160 + 8, 160 + 8 + 32);
    assert_int_equal(pippin_shortlist_id(&heads[0]->list, size - 1), VOCABULARY - 1);
    for (size_t i = 0; i < size; i++)
        assert_true(heads[0]->logits[i] == heads[1]->logits[pippin_shortlist_id(&heads[0]->list, i)]);
    for (size_t i = 0; i < 2; i++) {
        pippin_session_destroy(sessions[i]);
        pippin_model_close(models[i]);
    }
}

static void a_shortlist_widens_only_while_it_often_misses(void **state) {
    (void)state;
    enum { ALL = 100000, FIRST = 8192, LENGTH = 400 };
    pippin_arena arena = {0};
    pippin_shortlist list;
    int32_t text[LENGTH];
    require(pippin_shortlist_init(&list, &arena, ALL, FIRST));
    for (int32_t i = 0; i < LENGTH; i++) text[i] = i % 40 ? i : FIRST + 200 * i;
    pippin_shortlist_grow(&list, text, LENGTH);
    assert_int_equal(pippin_shortlist_size(&list), FIRST + LENGTH / 40 * 32);
    pippin_shortlist_restart(&list);
    for (int32_t i = 0; i < LENGTH; i++) text[i] = 40000 + 50 * i;
    pippin_shortlist_grow(&list, text, 20);
    assert_int_equal(pippin_shortlist_size(&list), 8 * FIRST);
    pippin_arena_free(&arena);
}

static void its_own_pages_are_shared_and_counted_with_the_targets(void **state) {
    (void)state;
    for (int kind = MTP; kind <= SMALL_MODEL; kind++) {
        pippin_model *model;
        pippin_cache *cache;
        pippin_session *first, *second;
        assert_ok(open_model(kind, 0, &model), &err);
        assert_ok(pippin_cache_create(SIZE_MAX, &cache, &err), &err);
        assert_ok(start(model, prompts[0], PROMPT - 3, cache, &first), &err);
        step(&first, 1, ANSWER);
        assert_int_equal(pippin_cache_account(cache)->pinned, 0);
        assert_ok(start(model, prompts[1], PROMPT, cache, &second), &err);
        size_t cached = second->progress.cached_tokens;
        assert_true(cached > 0);
        assert_in_range(pippin_sequence_length(second->speculator.sequence), cached - 1, cached);
        step(&second, 1, ANSWER);
        pippin_session_destroy(first);
        pippin_session_destroy(second);
        pippin_cache_destroy(cache);
        pippin_model_close(model);
    }
}

/* Leaks show under the address sanitizer. */
static void any_allocation_may_fail(void **state) {
    (void)state;
    for (int kind = 0; kind < KINDS; kind++)
        for (size_t failing = 0, total = 0; failing <= total; failing++) {
            pippin_model *model;
            pippin_session *session = NULL;
            allocations_reset(failing);
            pippin_status status = open_model(kind, 0, &model);
            if (status == PIPPIN_OK) status = start(model, prompts[0], 4, NULL, &session);
            for (int pass = 0; pass < 3 && status == PIPPIN_OK; pass++)
                status = pippin_sessions_step(&session, 1, 0, &err);
            if (!failing) total = allocations_made();
            allocations_reset(0);
            if (status != PIPPIN_OK && (!failing || !strstr(err.message, "memory")))
                fail_msg("kind %d, allocation %zu: %s", kind, failing, err.message);
            pippin_session_destroy(session);
            pippin_model_close(model);
        }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_batch_drafts_as_each_would_alone_and_changes_no_bit),
                                       cmocka_unit_test(a_shortlist_has_the_logits_of_the_whole_head),
                                       cmocka_unit_test(a_shortlist_widens_only_while_it_often_misses),
                                       cmocka_unit_test(its_own_pages_are_shared_and_counted_with_the_targets),
                                       cmocka_unit_test(any_allocation_may_fail)};
    return cmocka_run_group_tests(tests, set_up, tear_down);
}

/* The 8-bit KV cache: close to the fp16 one, and as independent of how tokens arrive. */
#include "model/divergence.h"
#include "support/check.h"
#include "support/tiny_model.h"

enum { LENGTH = 300, SHARED = 100 };

static int32_t tokens[LENGTH];
static float expected[LENGTH][TINY_VOCAB_SIZE];
static pippin_error err;

static pippin_lane start(const char *folder, pippin_model_options options) {
    options.size = sizeof options;
    pippin_lane lane = {.model = tiny_model_open(folder, &options)};
    assert_ok(pippin_lane_start(&lane, &err), &err);
    return lane;
}

static void stop(pippin_lane *lane) {
    pippin_lane_stop(lane);
    pippin_model_close(lane->model);
}

static const float *feed(pippin_sequence *sequence, size_t count) {
    pippin_feed item = {sequence, tokens + pippin_sequence_length(sequence), count, count};
    assert_ok(pippin_decoder_feed(&item, 1, &err), &err);
    return item.logits;
}

static void feed_and_compare(pippin_sequence *sequence, size_t count) {
    size_t first = pippin_sequence_length(sequence);
    assert_memory_equal(feed(sequence, count), expected[first], count * sizeof *expected);
}

static void check_model(bool hybrid) {
    char *folder = tiny_model_create((tiny_model_options){.hybrid = hybrid});
    tiny_model_tokens(1, tokens, LENGTH);
    pippin_lane whole = start(folder, (pippin_model_options){.threads = 1, .kv_cache = PIPPIN_KV_CACHE_INT8});
    assert_true(whole.decoder->layout.paged);
    memcpy(expected, feed(whole.sequence, LENGTH), sizeof expected);

    pippin_lane plain = start(folder, (pippin_model_options){.threads = 1});
    const float *logits = feed(plain.sequence, LENGTH);
    pippin_divergence sum = {0};
    for (size_t i = 0; i < LENGTH; i++) {
        pippin_divergence row = pippin_divergence_of(logits + i * TINY_VOCAB_SIZE, expected[i], TINY_VOCAB_SIZE, -1);
        pippin_divergence_add(&sum, &row);
    }
    assert_true(pippin_mean_kl(&sum) > 0 && pippin_mean_kl(&sum) < 1e-3);

    pippin_lane cut = start(folder, (pippin_model_options){.threads = 5, .kv_cache = PIPPIN_KV_CACHE_INT8});
    feed_and_compare(cut.sequence, SHARED);
    pippin_sequence *fork; /* It copies the page that it shares. */
    assert_ok(pippin_sequence_create(cut.decoder, &fork, &err), &err);
    pippin_sequence_fork(fork, cut.sequence);
    pippin_sequence_mark(fork);
    feed_and_compare(fork, 8);
    assert_ok(pippin_sequence_commit(fork, 3, &err), &err);
    feed_and_compare(fork, 150);
    while (pippin_sequence_length(fork) < LENGTH) feed_and_compare(fork, 1);
    feed_and_compare(cut.sequence, 30);

    pippin_sequence_destroy(fork);
    stop(&cut);
    stop(&plain);
    stop(&whole);
    scratch_remove(folder);
}

static void chunks_threads_forks_and_drafts_change_no_bit(void **state) {
    (void)state;
    check_model(false);
    check_model(true);
}

static void it_is_refused_where_it_cannot_be_kept(void **state) {
    (void)state;
    char *folder = tiny_model_create((tiny_model_options){0});
    pippin_model *model;
    pippin_model_options options = {.size = sizeof options, .kv_cache = PIPPIN_KV_CACHE_INT8};
    assert_fails(pippin_model_open(PIPPIN_TEST_DATA "/tiny.mlpackage", &options, &model, &err), &err,
                 "only a checkpoint can have an int8 KV cache");
    options.math = PIPPIN_MATH_FP16;
    assert_fails(pippin_model_open(folder, &options, &model, &err), &err, "no int8 KV cache");
    options.kv_cache = (pippin_kv_cache)2;
    assert_fails(pippin_model_open(folder, &options, &model, &err), &err, "unknown kind of KV cache");
    scratch_remove(folder);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(chunks_threads_forks_and_drafts_change_no_bit),
        cmocka_unit_test(it_is_refused_where_it_cannot_be_kept),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

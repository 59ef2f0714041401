#include <math.h>

#include "backends/cpu/cpu.h"
#include "checkpoint/language_model.h"
#include "model/model.h"
#include "support/check.h"
#include "support/tiny_model.h"

enum { LONGEST = 1025, ROW_BYTES = TINY_VOCAB_SIZE * sizeof(float), SHORT_CONTEXT = 21 };

static char *folder;
static pippin_model *model;
static const pippin_decoder *decoder;
static int32_t tokens[LONGEST];
static float expected[LONGEST][TINY_VOCAB_SIZE]; /* From feeding the tokens one by one. */
static pippin_error err;

static pippin_sequence *create(const pippin_decoder *of) {
    pippin_sequence *sequence;
    assert_ok(pippin_sequence_create(of, &sequence, &err), &err);
    return sequence;
}

/* Continues with the next of `tokens`. */
static const float *feed(pippin_sequence *sequence, size_t count, size_t wanted) {
    pippin_feed item = {sequence, tokens + pippin_sequence_length(sequence), count, wanted};
    assert_ok(pippin_decoder_feed(&item, 1, &err), &err);
    return item.logits;
}

static void feed_and_compare(pippin_sequence *sequence, size_t count, size_t wanted) {
    const float *logits = feed(sequence, count, wanted);
    assert_memory_equal(logits, expected[pippin_sequence_length(sequence) - wanted], wanted * ROW_BYTES);
}

static int set_up(void **state) {
    (void)state;
    folder = tiny_model_create((tiny_model_options){0});
    model = tiny_model_open(folder, NULL);
    assert_ok(pippin_model_decoder(model, &decoder, &err), &err);
    tiny_model_tokens(1, tokens, LONGEST);
    pippin_sequence *sequence = create(decoder);
    for (size_t i = 0; i < LONGEST; i++) memcpy(expected[i], feed(sequence, 1, 1), ROW_BYTES);
    pippin_sequence_destroy(sequence);
    return 0;
}

static int tear_down(void **state) {
    (void)state;
    pippin_model_close(model);
    scratch_remove(folder);
    return 0;
}

static void prompts_around_the_chunk_limit_equal_one_by_one(void **state) {
    (void)state;
    assert_int_equal(decoder->chunk, 512);
    pippin_sequence *sequence = create(decoder);
    const size_t lengths[] = {511, 512, 513, 1025};
    for (size_t i = 0; i < PIPPIN_COUNT(lengths); i++) {
        assert_int_equal(pippin_sequence_rewind(sequence, 0), 0);
        feed_and_compare(sequence, lengths[i], 1);
    }
    pippin_sequence_rewind(sequence, 3);
    feed_and_compare(sequence, 600, 200); /* The wanted rows span two calls. */
    feed_and_compare(sequence, 8, 8);
    pippin_sequence_destroy(sequence);
}

static void a_batch_gives_each_sequence_its_own_bits(void **state) {
    (void)state;
    const size_t pasts[] = {0, 40, 7, 90}, counts[] = {530, 1, 8, 20}, wanted[] = {2, 1, 8, 0};
    pippin_feed feeds[4];
    for (size_t i = 0; i < 4; i++) {
        feeds[i] = (pippin_feed){create(decoder), tokens + pasts[i], counts[i], wanted[i]};
        feed(feeds[i].sequence, pasts[i], 0);
    }
    assert_ok(pippin_decoder_feed(feeds, 4, &err), &err);
    for (size_t i = 0; i < 4; i++) {
        if (wanted[i])
            assert_memory_equal(feeds[i].logits, expected[pasts[i] + counts[i] - wanted[i]], wanted[i] * ROW_BYTES);
        feed_and_compare(feeds[i].sequence, 1, 1);
        pippin_sequence_destroy(feeds[i].sequence);
    }
}

static void a_fork_continues_alone(void **state) {
    (void)state;
    pippin_sequence *parent = create(decoder), *child = create(decoder);
    feed(parent, 50, 0);
    pippin_sequence_fork(child, parent);
    pippin_sequence_rewind(parent, 0);
    assert_ok(pippin_decoder_feed(&(pippin_feed){parent, tokens + 100, 60}, 1, &err), &err);
    assert_int_equal(pippin_sequence_reusable(child, tokens, 70), 50);
    feed_and_compare(child, 5, 5);
    pippin_sequence_destroy(parent);
    pippin_sequence_destroy(child);
}

static void a_refused_feed_changes_nothing(void **state) {
    (void)state;
    static const int32_t zeros[TINY_CONTEXT];
    pippin_sequence *sequence = create(decoder);
    feed(sequence, 4, 0);
    assert_fails(pippin_decoder_feed(&(pippin_feed){sequence, (int32_t[]){1, -1}, 2}, 1, &err), &err, "token id -1");
    assert_fails(pippin_decoder_feed(&(pippin_feed){sequence, (int32_t[]){TINY_VOCAB_SIZE}, 1}, 1, &err), &err,
                 "token id 263");
    assert_fails(pippin_decoder_feed(&(pippin_feed){sequence, zeros, 2045}, 1, &err), &err,
                 "2049 tokens do not fit the context of 2048");
    feed_and_compare(sequence, 1, 1);
    pippin_sequence_destroy(sequence);
}

/* The same weights behind another interface. */
typedef struct {
    pippin_graph *graph;
    pippin_engine *engine;
    pippin_program *program;
    pippin_decoder decoder;
    pippin_sequence *sequence;
} variant;

static pippin_feature *read_variant(variant *v, bool stateless) {
    pippin_checkpoint_options options = {.context = SHORT_CONTEXT, .stateless = stateless};
    assert_ok(pippin_checkpoint_read(folder, &options, &v->graph, &err), &err);
    return v->graph->functions->inputs.items;
}

static void compile_variant(variant *v, pippin_math math) {
    pippin_function *function = v->graph->functions;
    assert_ok(pippin_decoder_bind(v->graph, function, 0, &v->decoder, &err), &err);
    assert_ok(pippin_engine_create(&pippin_cpu_backend, 1, math, &v->engine, &err), &err);
    assert_ok(pippin_program_compile(v->engine, v->graph, function, PIPPIN_PASSES_ALL, &v->program, &err), &err);
    assert_ok(pippin_program_load(v->program, &err), &err);
    assert_ok(pippin_decoder_set_programs(&v->decoder, v->program, NULL, &v->graph->arena, &err), &err);
    v->sequence = create(&v->decoder);
}

static void destroy_variant(variant *v) {
    pippin_sequence_destroy(v->sequence);
    pippin_program_destroy(v->program);
    pippin_engine_destroy(v->engine);
    pippin_graph_destroy(v->graph);
}

static void fixed_and_enumerated_shapes_are_padded_up_to_the_last_slot(void **state) {
    (void)state;
    const pippin_shape choices[] = {PIPPIN_SHAPE(1, 8), PIPPIN_SHAPE(1, 2)};
    for (int enumerated = 0; enumerated < 2; enumerated++) {
        variant v;
        pippin_feature *ids = read_variant(&v, false), *mask = ids + 1;
        ids->upper.dims[1] = mask->upper.dims[2] = 8;
        ids->shape.dims[1] = ids->lower.dims[1] = mask->shape.dims[2] = mask->lower.dims[2] = enumerated ? 2 : 8;
        mask->shape.dims[3] = mask->lower.dims[3] = ids->lower.dims[1];
        ids->ranged = false;
        ids->choices = choices;
        ids->choice_count = enumerated ? 2 : 0;
        compile_variant(&v, PIPPIN_MATH_FAST);
        feed_and_compare(v.sequence, 3, 3);
        feed_and_compare(v.sequence, 11, 11);
        while (pippin_sequence_length(v.sequence) < SHORT_CONTEXT) feed_and_compare(v.sequence, 1, 1);
        destroy_variant(&v);
    }
}

static void a_stateless_function_agrees_with_the_stateful_one(void **state) {
    (void)state;
    variant stateful, stateless;
    read_variant(&stateful, false);
    read_variant(&stateless, true);
    compile_variant(&stateful, PIPPIN_MATH_EXACT);
    compile_variant(&stateless, PIPPIN_MATH_EXACT);
    assert_string_equal(stateless.decoder.ports->convention->name, "stateless");
    const size_t counts[] = {5, 6, 1, 9}, wanted[] = {0, 3, 1, 2};
    for (size_t i = 0; i < PIPPIN_COUNT(counts); i++) {
        const float *a = feed(stateful.sequence, counts[i], wanted[i]);
        const float *b = feed(stateless.sequence, counts[i], wanted[i]);
        /* Only one of them rounds its keys and values to fp16. */
        for (size_t j = 0; j < wanted[i] * TINY_VOCAB_SIZE; j++) assert_true(fabsf(a[j] - b[j]) < 0.02f);
    }
    assert_int_equal(pippin_sequence_reusable(stateless.sequence, tokens, 10), 0);
    destroy_variant(&stateful);
    destroy_variant(&stateless);
}

static void limits_and_strangers_are_refused_when_binding(void **state) {
    (void)state;
    variant v;
    pippin_feature *inputs = read_variant(&v, false);
    assert_fails(pippin_decoder_bind(v.graph, v.graph->functions, 4096, &v.decoder, &err), &err,
                 "4096 tokens was asked for, but it was built for 21");
    inputs[1].name = "update_mask";
    assert_fails(pippin_decoder_bind(v.graph, v.graph->functions, 0, &v.decoder, &err), &err,
                 "its inputs are inputIds, update_mask; its states are keyCache, valueCache");
    pippin_graph_destroy(v.graph);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(prompts_around_the_chunk_limit_equal_one_by_one),
        cmocka_unit_test(a_batch_gives_each_sequence_its_own_bits),
        cmocka_unit_test(a_fork_continues_alone),
        cmocka_unit_test(a_refused_feed_changes_nothing),
        cmocka_unit_test(fixed_and_enumerated_shapes_are_padded_up_to_the_last_slot),
        cmocka_unit_test(a_stateless_function_agrees_with_the_stateful_one),
        cmocka_unit_test(limits_and_strangers_are_refused_when_binding),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}

/* Times the decoder on made-up tokens. */
#include "pippin/bench.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "base/json.h"
#include "drafters/shortlist.h"
#include "drafters/speculator.h"
#include "model/divergence.h"
#include "tasks/bench/profile.h"

enum { BLOCK_ROWS = 8, BLOCKS_PER_REPEAT = 5, WARMUP_PROMPT = 32, WARMUP_STEPS = 4, MAX_REPEATS = 10000 };

typedef enum { PREFILL, DECODE, BLOCK, PHASES } phase;
static const char *const phase_names[PHASES] = {"prefill", "decode", "block"};

typedef struct {
    pippin_bench_options options;
    const pippin_decoder *decoder;
    const pippin_compute *compute;
    pippin_sequence *sequence;
    pippin_speculator speculator;
    int32_t *tokens;
    double *times;
    size_t sizes[PHASES]; /* In tokens; 0 when skipped. */
    pippin_profile profiles[PHASES];
    pippin_buffer text;
    pippin_json_writer json;
} bench;

static pippin_status feed(bench *work, const int32_t *tokens, size_t count, size_t wanted, int32_t *best,
                          pippin_error *err) {
    pippin_feed item = {.sequence = work->sequence, .tokens = tokens, .count = count, .wanted = wanted};
    PIPPIN_TRY(pippin_decoder_feed(&item, 1, err));
    for (size_t row = 0, width = work->decoder->vocab_size; row < wanted; row++) {
        size_t index = work->compute->kernels.vector.argmax(item.logits + row * width, width);
        if (index == SIZE_MAX) return pippin_fail(err, PIPPIN_ERR_NUMERIC, "the logits hold a NaN");
        *best = (int32_t)index;
    }
    return PIPPIN_OK;
}

static pippin_status go_to_depth(bench *work, pippin_error *err) {
    size_t kept = pippin_sequence_rewind(work->sequence, work->options.depth);
    pippin_sequence_keep(work->sequence, work->options.depth);
    return feed(work, work->tokens + kept, work->options.depth - kept, 0, NULL, err);
}

static pippin_status time_phase(bench *work, phase which, size_t size, double *seconds, pippin_error *err) {
    PIPPIN_TRY(go_to_depth(work, err));
    const int32_t *tokens = work->tokens + work->options.depth;
    int32_t next = tokens[0];
    double start = pippin_seconds();
    if (which != DECODE) PIPPIN_TRY(feed(work, tokens, size, which == BLOCK ? size : 1, &next, err));
    for (size_t i = 0; which == DECODE && i < size; i++) PIPPIN_TRY(feed(work, &next, 1, 1, &next, err));
    *seconds = pippin_seconds() - start;
    return PIPPIN_OK;
}

static int compare_doubles(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

static double median_of(double *times, size_t count) {
    qsort(times, count, sizeof *times, compare_doubles);
    return (times[(count - 1) / 2] + times[count / 2]) / 2;
}

static pippin_status measure(bench *work, phase which, const char *key, pippin_error *err) {
    size_t size = work->sizes[which], runs = work->options.repeats * (which == BLOCK ? BLOCKS_PER_REPEAT : 1);
    if (!size) {
        pippin_json_put_null(&work->json, key);
        return PIPPIN_OK;
    }
    size_t warmup = which == BLOCK ? size : pippin_min(size, which == PREFILL ? WARMUP_PROMPT : WARMUP_STEPS);
    for (size_t i = 0; i < work->options.warmups; i++) PIPPIN_TRY(time_phase(work, which, warmup, work->times, err));
    for (size_t i = 0; i < runs; i++) PIPPIN_TRY(time_phase(work, which, size, &work->times[i], err));
    double median = median_of(work->times, runs);
    pippin_json_put_float(&work->json, key, which == BLOCK ? median : (double)size / median);
    return PIPPIN_OK;
}

/* Feeds the target and the drafter from the start. */
static pippin_status feed_both(bench *work, size_t end, pippin_error *err) {
    for (size_t at = pippin_sequence_rewind(work->sequence, 0); at < end;) {
        pippin_feed item = {.sequence = work->sequence,
                            .tokens = work->tokens + at,
                            .count = pippin_min(end - at, PIPPIN_DECODER_CHUNK),
                            .taps = pippin_speculator_taps(&work->speculator, at)};
        PIPPIN_TRY(pippin_decoder_feed(&item, 1, err));
        at += item.count;
        PIPPIN_TRY(pippin_speculator_keep(&work->speculator, work->tokens, at, end, err));
    }
    return PIPPIN_OK;
}

/* Each draft follows a block of new context, as after a pass in which all was accepted. The text keeps to the ids
 * that drafting starts with, since arbitrary ones would soon bring in the whole vocabulary. */
static pippin_status measure_draft(bench *work, const pippin_model *model, pippin_error *err) {
    size_t depth = work->options.depth, end = depth + work->sizes[BLOCK],
           runs = work->options.repeats * BLOCKS_PER_REPEAT;
    if (end == depth || end == work->decoder->context) {
        pippin_json_put_null(&work->json, "draft_seconds");
        return PIPPIN_OK;
    }
    size_t ids = pippin_shortlist_start(work->decoder->vocab_size, model->options.draft_vocabulary);
    for (size_t i = 0; i <= end; i++) work->tokens[i] %= (int32_t)ids;
    pippin_speculator *speculator = &work->speculator;
    PIPPIN_TRY(pippin_speculator_init(speculator, model->drafter, work->decoder, err));
    size_t room = pippin_min(speculator->fixed ? SIZE_MAX : BLOCK_ROWS - 1, work->decoder->context - end - 1);
    speculator->fixed = true;
    PIPPIN_TRY(feed_both(work, end, err));
    for (size_t i = 0; i <= runs; i++) { /* The first is a warm-up. */
        double start = pippin_seconds();
        if (pippin_speculator_plan(speculator, work->tokens, end + 1, room, 1))
            PIPPIN_TRY(pippin_speculators_draft(&speculator, 1, 1, err));
        work->times[i % runs] = pippin_seconds() - start;
        /* Fresh taps would cost a pass of the target, and their values do not change a draft's time. */
        pippin_speculator_taps(speculator, depth);
        PIPPIN_TRY(pippin_speculator_keep(speculator, work->tokens, end, end, err));
    }
    pippin_json_put_float(&work->json, "draft_seconds", median_of(work->times, runs));
    return PIPPIN_OK;
}

static pippin_status profile_phase(bench *work, phase which, pippin_error *err) {
    double seconds;
    PIPPIN_TRY(go_to_depth(work, err));
    pippin_profile_start(&work->profiles[which], pippin_sequence_frame(work->sequence));
    PIPPIN_TRY(time_phase(work, which, work->sizes[which], &seconds, err));
    return pippin_profile_stop(&work->profiles[which], seconds, err);
}

/* Last, because the memory that measures the bandwidth would count in the peak. */
static pippin_status explain(bench *work, pippin_error *err) {
    pippin_json_writer *json = &work->json;
    pippin_limits limits;
    if (work->options.limits) {
        PIPPIN_TRY(pippin_limits_measure(work->compute, &limits, err));
        pippin_json_begin_object(json, "limits");
        pippin_limits_put(json, work->compute, &limits);
        pippin_json_end_object(json);
    }
    if (!work->options.profile) return PIPPIN_OK;
    pippin_json_begin_object(json, "profile");
    for (phase which = PREFILL; which < PHASES; which++) {
        if (!work->sizes[which]) continue;
        PIPPIN_TRY(profile_phase(work, which, err));
        pippin_profile_put(json, phase_names[which], &work->profiles[which], work->options.limits ? &limits : NULL);
    }
    pippin_json_end_object(json);
    return PIPPIN_OK;
}

/* A size in Linux's account of this process; 0 elsewhere. */
static int64_t status_bytes(const char *key) {
    FILE *file = fopen("/proc/self/status", "re");
    int64_t bytes = 0;
    for (char line[256]; file && fgets(line, sizeof line, file);)
        if (!strncmp(line, key, strlen(key))) bytes = strtoll(line + strlen(key), NULL, 10) * 1024;
    if (file) fclose(file);
    return bytes;
}

static int64_t peak_resident_bytes(void) {
    /* Linux's getrusage also counts the process that this one was forked from. */
    int64_t bytes = status_bytes("VmHWM:");
    struct rusage usage;
    if (bytes || getrusage(RUSAGE_SELF, &usage)) return bytes;
#ifdef __APPLE__
    return usage.ru_maxrss;
#else
    return usage.ru_maxrss * 1024;
#endif
}

static pippin_status set_up(bench *work, pippin_model *model, pippin_error *err) {
    const pippin_bench_options *options = &work->options;
    if (!options->repeats || options->repeats > MAX_REPEATS)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "repeats must be from 1 to %d", MAX_REPEATS);
    if ((options->profile || options->limits) && strcmp(model->info.device, "cpu") != 0)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "profiles and limits are measured on the CPU only");
    PIPPIN_TRY(pippin_model_decoder(model, &work->decoder, err));
    size_t context = work->decoder->context, longest = pippin_max(options->prompt_tokens, options->new_tokens);
    if (options->depth > context || longest > context - options->depth)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "%zu tokens at a depth of %zu do not fit the context of %zu", longest,
                           options->depth, context);
    work->sizes[PREFILL] = options->prompt_tokens;
    work->sizes[DECODE] = options->new_tokens;
    work->sizes[BLOCK] = !options->skip_block && context - options->depth >= BLOCK_ROWS ? BLOCK_ROWS : 0;
    work->compute = pippin_engine_compute(model->engine);

    size_t count = options->depth + pippin_max(longest, BLOCK_ROWS + 1 + PIPPIN_MAX_DRAFT_BLOCK);
    work->tokens = calloc(count, sizeof *work->tokens);
    work->times = calloc(options->repeats * BLOCKS_PER_REPEAT, sizeof *work->times);
    if (!work->tokens || !work->times) return pippin_fail_nomem(err);
    for (size_t i = 0; i < count; i++) work->tokens[i] = pippin_arbitrary_id(i, work->decoder->vocab_size);
    return pippin_sequence_create(work->decoder, &work->sequence, err);
}

static pippin_status run(bench *work, pippin_model *model, pippin_error *err) {
    PIPPIN_TRY(set_up(work, model, err));
    pippin_json_writer *json = &work->json;
    pippin_json_begin_object(json, NULL);
    PIPPIN_TRY(measure(work, PREFILL, "prefill_tokens_per_second", err));
    PIPPIN_TRY(measure(work, DECODE, "decode_tokens_per_second", err));
    PIPPIN_TRY(measure(work, BLOCK, "block_seconds", err));
    if (model->drafter) PIPPIN_TRY(measure_draft(work, model, err));
    pippin_json_put_float(json, "load_seconds", pippin_model_load_seconds(model));
    pippin_json_put_int(json, "peak_rss_bytes", peak_resident_bytes());
    int64_t private_bytes = status_bytes("RssAnon:");
    if (private_bytes) pippin_json_put_int(json, "private_bytes", private_bytes);
    pippin_json_put_bool(json, "random_weights", model->random_weights);
    pippin_json_put_string(json, "device", model->info.device);
    pippin_json_put_string(json, "kernels", model->info.kernels);
    pippin_json_put_int(json, "threads", model->info.threads);
    pippin_json_put_int(json, "prompt_tokens", (int64_t)work->options.prompt_tokens);
    pippin_json_put_int(json, "new_tokens", (int64_t)work->options.new_tokens);
    pippin_json_put_int(json, "depth", (int64_t)work->options.depth);
    pippin_json_put_int(json, "repeats", (int64_t)work->options.repeats);
    PIPPIN_TRY(explain(work, err));
    pippin_json_end_object(json);
    return PIPPIN_OK;
}

pippin_status pippin_bench(pippin_model *model, const pippin_bench_options *options, char **json, pippin_error *err) {
    *json = NULL;
    bench work = {.options = PIPPIN_BENCH_OPTIONS_INIT};
    work.json.out = &work.text;
    PIPPIN_TRY(pippin_options_merge(&work.options, sizeof work.options, options, err));
    pippin_status status = pippin_model_blame(model, run(&work, model, err), err);
    if (status == PIPPIN_OK) status = pippin_buffer_take(&work.text, json, err);
    pippin_speculator_free(&work.speculator);
    pippin_sequence_destroy(work.sequence);
    for (phase which = PREFILL; which < PHASES; which++) pippin_profile_free(&work.profiles[which]);
    pippin_buffer_free(&work.text);
    free(work.tokens);
    free(work.times);
    return status;
}

pippin_status pippin_bench_open_random(const char *path, const pippin_model_options *options, pippin_model **out,
                                       pippin_error *err) {
    *out = NULL;
    pippin_model_options given = PIPPIN_MODEL_OPTIONS_INIT;
    PIPPIN_TRY(pippin_options_merge(&given, sizeof given, options, err));
    /* The other kinds read weights in place, and so would find the overlapping ones in the processor's cache. */
    if (given.math != PIPPIN_MATH_FAST)
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "random weights can be timed with fast math only");
    return pippin_model_create(path, options, true, out, err);
}

/* Measuring a language model's speed. Include <pippin.h>, not this file. */
#ifndef PIPPIN_BENCH_H
#define PIPPIN_BENCH_H

#include "pippin/model.h"

typedef struct {
    size_t size;
    size_t prompt_tokens; /* 0 skips the phase, as for the next. */
    size_t new_tokens;
    size_t depth;   /* Tokens already in the cache when each phase starts. */
    bool profile;   /* Adds one more run of each phase, which times every op. */
    size_t warmups; /* Short, untimed runs of each phase. */
    size_t repeats; /* Timed runs, of which the median is reported. */
    bool skip_block;
    bool limits; /* Also measures the machine as pippin_bench_limits does, and holds a profile against that. */
} pippin_bench_options;
#define PIPPIN_BENCH_OPTIONS_INIT {sizeof(pippin_bench_options), 512, 128, 0, false, 1, 3, false, false}

/* Needs no tokenizer. Decoding includes the greedy choice; a block is one pass of 8 rows with all their logits.
 * With a drafter there is also draft_seconds, for a whole block after 8 new rows of context. A skipped phase's figure
 * is null. Free `*json` with pippin_free.
 *
 *   {prefill_tokens_per_second, decode_tokens_per_second, block_seconds, load_seconds, peak_rss_bytes, kernels,
 *    threads, prompt_tokens, new_tokens, depth, repeats, random_weights, private_bytes?, limits?,
 *    profile?: {prefill, decode, block: {seconds, share_of_limit?,
 *                                        ops: [{op, calls, seconds, operations, bytes, limit?, share_of_limit?}]}}}
 *
 * Ops come slowest first. `limit` is "read", "integer" or "fp32": the one that takes longest over the op's work. */
PIPPIN_API pippin_status pippin_bench(pippin_model *model, const pippin_bench_options *options, char **json,
                                      pippin_error *err);

/* As pippin_model_open, but from a language model's config.json alone, or the folder that holds it. The weights are
 * made up in memory, in the form that `quantize` names, so the model's speed is real and its answers are noise. It
 * needs PIPPIN_MATH_FAST. */
PIPPIN_API pippin_status pippin_bench_open_random(const char *path, const pippin_model_options *options,
                                                  pippin_model **out, pippin_error *err);

/* Measures what the machine can do with the kernel level that a model would get. It takes a second or two and 1 GiB of
 * memory. 0 threads means one per usable core. Free `*json` with pippin_free.
 *
 *   {kernels, threads, read_bytes_per_second, int8_operations_per_second, fp32_operations_per_second,
 *    read_by_streams: {"1", "2", "4", "8"}} */
PIPPIN_API pippin_status pippin_bench_limits(int threads, char **json, pippin_error *err);

#endif

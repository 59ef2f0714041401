#include "tasks/convert/calibration_text.h"

#include "base/encoding.h"
#include "pippin/tokenizer.h"
#include "sampling/sampler.h"

enum {
    SEED = 20240229,
    BATCH = 32,           /* Runs that share a pass over the weights. */
    COMMON_TOKENS = 4096, /* A merge's id grows with its rarity, so the first ones make ordinary openings. */
};

typedef struct {
    pippin_conversion *conversion;
    pippin_calibration_text *text;
    pippin_tokenizer *tokenizer;
    int32_t *opening; /* What the tokenizer puts before any text, such as BOS. */
    size_t opening_count;
    pippin_buffer file;
    int32_t *file_tokens;
    pippin_model *model;
    pippin_sequence *sequences[BATCH];
    pippin_sampler sampler;
} author;

pippin_status pippin_calibration_model_open(const pippin_conversion *conversion, size_t context, pippin_passes passes,
                                            pippin_model **out) {
    pippin_model_options options = {.size = sizeof options,
                                    .threads = conversion->options.threads,
                                    .math = conversion->options.math,
                                    .context = context};
    options.base = conversion->options.base;
    PIPPIN_TRY(pippin_model_open(conversion->source, &options, out, conversion->err));
    (*out)->passes = passes;
    pippin_engine_detach((*out)->engine, false);
    return pippin_model_prepare(*out, conversion->err);
}

static size_t run_count(const pippin_calibration_text *text) { return pippin_divide_up(text->count, text->length); }

/* A file with more than enough text gives runs from all over it. */
static pippin_status read_file(author *a, pippin_error *err) {
    const char *path = a->conversion->options.calibration_file;
    pippin_calibration_text *text = a->text;
    size_t available, body = text->length - a->opening_count, runs = run_count(text);
    pippin_encoding encoding = {a->conversion->options.calibration_encoding, "--encoding"};
    PIPPIN_TRY(pippin_read_encoded_file(path, encoding, &a->file, err));
    PIPPIN_TRY(pippin_tokenizer_encode(a->tokenizer, pippin_buffer_text(&a->file), a->file.size,
                                       PIPPIN_ENCODE_PARSE_SPECIAL, &a->file_tokens, &available, err));
    if (!available) return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "%s: holds no text to calibrate on", path);
    size_t stride = pippin_max(body, available / runs), filled = 0;
    for (size_t run = 0; run < runs && run * stride < available; run++) {
        size_t taken = pippin_min(body, available - run * stride);
        memcpy(text->tokens + filled + a->opening_count, a->file_tokens + run * stride, taken * sizeof *text->tokens);
        filled += a->opening_count + taken;
    }
    text->count = pippin_min(text->count, filled);
    pippin_sha256 hash;
    PIPPIN_TRY(pippin_sha256_of(a->file.data, a->file.size, &hash, err));
    pippin_json_put_string(&a->conversion->report, "text_sha256", hash.hex);
    return PIPPIN_OK;
}

/* Samples from the model's own distribution, through any stop token. A draw depends on its place in the text alone. */
static pippin_status write_runs(author *a, size_t first, size_t count, pippin_error *err) {
    const pippin_calibration_text *text = a->text;
    size_t given = a->opening_count + 1, common = pippin_min(a->model->decoder.vocab_size, COMMON_TOKENS);
    pippin_feed feeds[BATCH];
    for (size_t i = 0; i < count; i++) {
        size_t run = first + i;
        int32_t *tokens = text->tokens + run * text->length;
        tokens[given - 1] = (int32_t)((pippin_hash(PIPPIN_HASH_START, &run, sizeof run) >> 8) % common);
        pippin_sequence_rewind(a->sequences[i], 0);
        feeds[i] = (pippin_feed){.sequence = a->sequences[i], .tokens = tokens, .count = given, .wanted = 1};
    }
    for (size_t position = given; position < text->length; position++) {
        PIPPIN_TRY(pippin_decoder_feed(feeds, count, err));
        for (size_t i = 0; i < count; i++) {
            size_t place = (first + i) * text->length + position;
            PIPPIN_TRY(pippin_sampler_choose(&a->sampler, feeds[i].logits, place, &text->tokens[place], err));
            feeds[i].tokens = &text->tokens[place];
            feeds[i].count = 1;
        }
        PIPPIN_TRY(pippin_report_progress(a->conversion->export.progress, PIPPIN_STAGE_GENERATE,
                                          first * text->length + count * (position + 1), run_count(text) * text->length,
                                          err));
    }
    return PIPPIN_OK;
}

static pippin_status write_text(author *a, pippin_error *err) {
    size_t runs = run_count(a->text);
    PIPPIN_TRY(pippin_calibration_model_open(a->conversion, a->text->length, PIPPIN_PASSES_ALL, &a->model));
    for (size_t i = 0; i < pippin_min(runs, BATCH); i++)
        PIPPIN_TRY(pippin_sequence_create(&a->model->decoder, &a->sequences[i], err));
    a->sampler = (pippin_sampler){.kernels = &pippin_engine_compute(a->model->engine)->kernels.vector,
                                  .vocab_size = a->model->decoder.vocab_size};
    pippin_generate_options options = {
        .size = sizeof options, .temperature = 1, .top_p = 1, .repetition_penalty = 1, .seeded = true, .seed = SEED};
    PIPPIN_TRY(pippin_sampler_start(&a->sampler, &options, NULL, 0, err));
    for (size_t first = 0; first < runs; first += BATCH)
        PIPPIN_TRY(write_runs(a, first, pippin_min(runs - first, BATCH), err));
    return PIPPIN_OK;
}

static pippin_status make_text(author *a, pippin_error *err) {
    pippin_calibration_text *text = a->text;
    pippin_status status = pippin_tokenizer_open(a->conversion->release.tokenizer, &a->tokenizer, err);
    if (status != PIPPIN_OK) return pippin_error_prefix(err, status, "calibration needs the tokenizer");
    PIPPIN_TRY(
        pippin_tokenizer_encode(a->tokenizer, "", 0, PIPPIN_ENCODE_ADD_SPECIAL, &a->opening, &a->opening_count, err));
    a->opening_count = pippin_min(a->opening_count, text->length > 1); /* A second one would close the text. */
    text->tokens = pippin_arena_new(&a->conversion->arena, int32_t, run_count(text) * text->length);
    if (!text->tokens) return pippin_fail_nomem(err);
    for (size_t run = 0; a->opening_count && run < run_count(text); run++)
        text->tokens[run * text->length] = *a->opening;
    bool own = a->conversion->options.calibrate_self;
    pippin_json_put_string(&a->conversion->report, "text", own ? "self" : "file");
    return own ? write_text(a, err) : read_file(a, err);
}

pippin_status pippin_calibration_text_make(pippin_conversion *conversion, pippin_calibration_text *text) {
    author a = {.conversion = conversion, .text = text};
    pippin_status status = make_text(&a, conversion->err);
    pippin_sampler_free(&a.sampler);
    for (size_t i = 0; i < BATCH; i++) pippin_sequence_destroy(a.sequences[i]);
    pippin_model_close(a.model);
    pippin_free(a.file_tokens);
    pippin_buffer_free(&a.file);
    pippin_free(a.opening);
    pippin_tokenizer_close(a.tokenizer);
    return status;
}

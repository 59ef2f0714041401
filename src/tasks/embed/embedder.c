#include "tasks/embed/embedder.h"

#include <math.h>
#include <stdlib.h>

#include "conventions/encoder.h"

/* A pass takes no more texts from here on. Reading the weights is then a small part of it, and its rows still lie in
 * the processor's caches. */
enum { PASS_TOKENS = 256 };

typedef struct pippin_embed_slot slot;

static size_t width_of(const pippin_feature *output) {
    return output && output->shape.rank && pippin_shape_is_concrete(&output->shape) ? pippin_shape_count(&output->shape)
                                                                                    : 0;
}

static pippin_status bind(pippin_embedder *e, pippin_error *err) {
    const pippin_function *function = e->model->function;
    e->tokens = pippin_features_find(&function->inputs, PIPPIN_ENCODER_TOKENS);
    e->prompt_length = pippin_features_find(&function->inputs, PIPPIN_ENCODER_PROMPT_LENGTH);
    e->embedding = pippin_features_find(&function->outputs, PIPPIN_ENCODER_EMBEDDING);
    e->logits = pippin_features_find(&function->outputs, PIPPIN_LOGITS);
    e->info.dimensions = width_of(e->embedding);
    e->info.head_outputs = width_of(e->logits);
    if (!e->tokens || !pippin_dtype_is_int(e->tokens->dtype) || e->tokens->upper.rank != 2 ||
        e->tokens->upper.dims[1] < 1 || (e->prompt_length && !pippin_dtype_is_int(e->prompt_length->dtype)) ||
        !e->info.dimensions)
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "its function lacks the inputs and outputs of an encoder");
    size_t own = (size_t)e->tokens->upper.dims[1], asked = e->model->options.context;
    if (asked > own)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "%zu tokens were asked for, but it takes %zu", asked, own);
    e->info.max_tokens = asked ? asked : own;
    return PIPPIN_OK;
}

static pippin_status load(pippin_embedder *e, pippin_error *err) {
    const char *text = pippin_model_metadata(e->model, PIPPIN_ENCODER_KEY);
    if (!text)
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED,
                           "is no encoder; embeddings need one, such as sentence-transformers/all-MiniLM-L6-v2, or a "
                           "package that pippin made of it");
    const pippin_json *settings;
    const pippin_chat *chat;
    PIPPIN_TRY(pippin_json_parse(&e->arena, text, strlen(text), &settings, err));
    pippin_json_bool(pippin_json_get(settings, "normalized"), &e->info.normalized);
    PIPPIN_TRY(bind(e, err));
    PIPPIN_TRY(pippin_model_chat(e->model, &chat, err));
    PIPPIN_TRY(pippin_text_reader_open(&e->reader, pippin_chat_tokenizer(chat), settings, e->info.max_tokens, err));
    return pippin_model_program(e->model, NULL, &e->program, err);
}

pippin_status pippin_embedder_create(pippin_model *model, pippin_embedder **out, pippin_error *err) {
    *out = calloc(1, sizeof **out);
    if (!*out) return pippin_fail_nomem(err);
    (*out)->model = model;
    pippin_status status = pippin_model_blame(model, load(*out, err), err);
    if (status == PIPPIN_OK) return PIPPIN_OK;
    pippin_embedder_destroy(*out);
    *out = NULL;
    return status;
}

void pippin_embedder_destroy(pippin_embedder *embedder) {
    if (!embedder) return;
    for (slot *s = embedder->slots; s < embedder->slots + PIPPIN_MAX_BATCH; s++) {
        pippin_frame_destroy(s->frame);
        pippin_buffer_free(&s->ids);
    }
    pippin_text_reader_close(&embedder->reader);
    pippin_arena_free(&embedder->arena);
    free(embedder);
}

const pippin_embedder_info *pippin_embedder_describe(const pippin_embedder *embedder) { return &embedder->info; }

static size_t length_of(const slot *s) { return s->ids.size / sizeof(int32_t); }

static pippin_status poll_callback(void *context, const pippin_op_call *call, double seconds) {
    (void)call, (void)seconds;
    const pippin_embedder *e = context;
    const pippin_embed_options *options = &e->reader.options;
    return !options->callback || options->callback(options->context, e->done) ? PIPPIN_OK : PIPPIN_ERR_CANCELLED;
}

static pippin_status set_inputs(pippin_embedder *e, slot *s, pippin_error *err) {
    const pippin_feature *inputs = e->model->function->inputs.items;
    if (!s->frame) PIPPIN_TRY(pippin_frame_create(e->program, &s->frame, err));
    PIPPIN_TRY(pippin_frame_set_input(s->frame, (size_t)(e->tokens - inputs), &PIPPIN_SHAPE(1, (int64_t)length_of(s)),
                                      s->ids.data, err));
    if (!e->prompt_length) return PIPPIN_OK;
    s->unpooled = (int32_t)pippin_min(e->reader.prompt_tokens, length_of(s) - 1);
    return pippin_frame_set_input(s->frame, (size_t)(e->prompt_length - inputs), &PIPPIN_SHAPE(1), &s->unpooled, err);
}

/* Copies a frame's output to its row of `all`, unless that is NULL. */
static pippin_status collect(const pippin_embedder *e, size_t index, const pippin_feature *output, bool normalize,
                             float *all, pippin_error *err) {
    if (!all || !output) return PIPPIN_OK;
    const pippin_tensor *found =
        pippin_frame_output(e->slots[index].frame, (size_t)(output - e->model->function->outputs.items));
    size_t width = width_of(output);
    if (pippin_count(found) != width || !pippin_is_float(found))
        return pippin_fail(err, PIPPIN_ERR_FORMAT, "the output %s is not %zu floats", output->name, width);
    const float *from = pippin_floats(found);
    double squares = 0;
    for (size_t i = 0; i < width; i++) squares += (double)from[i] * from[i];
    if (!isfinite(squares)) return pippin_fail(err, PIPPIN_ERR_NUMERIC, "the output %s is not finite", output->name);
    double factor = normalize && squares > 0 ? 1 / sqrt(squares) : 1;
    for (size_t i = 0; i < width; i++) all[(e->done + index) * width + i] = (float)(from[i] * factor);
    return PIPPIN_OK;
}

static pippin_status run_pass(pippin_embedder *e, size_t count, float *embeddings, pippin_error *err) {
    const pippin_embed_options *options = &e->reader.options;
    pippin_frame *frames[PIPPIN_MAX_BATCH];
    PIPPIN_TRY(poll_callback(e, NULL, 0));
    for (size_t i = 0; i < count; i++) {
        PIPPIN_TRY(set_inputs(e, &e->slots[i], err));
        frames[i] = e->slots[i].frame;
    }
    pippin_frame_observe(e->slots->frame, poll_callback, e);
    PIPPIN_TRY(pippin_execute(frames, count, err));
    for (size_t i = 0; i < count; i++) {
        PIPPIN_TRY(collect(e, i, e->embedding, options->normalize && !e->info.normalized, embeddings, err));
        PIPPIN_TRY(collect(e, i, e->logits, false, options->logits, err));
        if (options->tokens) options->tokens[e->done + i] = length_of(&e->slots[i]);
    }
    e->done += count;
    return poll_callback(e, NULL, 0);
}

pippin_status pippin_embed(pippin_embedder *embedder, const pippin_embed_text *texts, size_t count,
                           const pippin_embed_options *options, float *embeddings, pippin_error *err) {
    pippin_embedder *e = embedder;
    PIPPIN_TRY(pippin_text_reader_begin(&e->reader, options, err));
    size_t budget = PASS_TOKENS * pippin_divide_up((size_t)e->model->info.threads, 2);
    for (e->done = 0; e->done < count;) {
        size_t taken = 0;
        for (size_t tokens = 0; tokens < budget && taken < PIPPIN_MAX_BATCH && e->done + taken < count; taken++) {
            pippin_status status = pippin_text_read(&e->reader, texts[e->done + taken], &e->slots[taken].ids, err);
            if (status != PIPPIN_OK && count > 1) pippin_error_prepend(err, "text %zu", e->done + taken + 1);
            PIPPIN_TRY(status);
            tokens += length_of(&e->slots[taken]);
        }
        pippin_status status = run_pass(e, taken, embeddings, err);
        if (status == PIPPIN_ERR_CANCELLED) return pippin_fail(err, status, "cancelled");
        /* The inputs are ours, so a model that refuses them is at fault, not the text. */
        PIPPIN_TRY(pippin_model_blame(e->model, status == PIPPIN_ERR_ARGUMENT ? PIPPIN_ERR_FORMAT : status, err));
    }
    return PIPPIN_OK;
}

pippin_status pippin_embed_count(pippin_embedder *embedder, pippin_embed_text text, const pippin_embed_options *options,
                                 size_t *tokens, pippin_error *err) {
    *tokens = 0;
    PIPPIN_TRY(pippin_text_reader_begin(&embedder->reader, options, err));
    PIPPIN_TRY(pippin_text_read(&embedder->reader, text, &embedder->slots->ids, err));
    *tokens = length_of(embedder->slots);
    return PIPPIN_OK;
}

#include "embeddings.h"

#include <openssl/evp.h>

enum { MAX_INPUTS = 2048 }; /* OpenAI's. */

static bool read_input(const pippin_json *input, server_task_request *request, server_refusal *refusal) {
    bool several = pippin_json_is(input, PIPPIN_JSON_ARRAY);
    size_t count = several ? input->count : pippin_json_is_set(input);
    const pippin_json *items = several ? input->items : input;
    /* Clients count them with OpenAI's tokenizer, so to this model they would be other words. */
    if (several && count && (items->kind == PIPPIN_JSON_INTEGER || items->kind == PIPPIN_JSON_ARRAY))
        return server_refuse(refusal, 400, "unsupported_value", "input",
                             "input must be text, not token ids; in LangChain, set check_embedding_ctx_length=False");
    if (!count || count > MAX_INPUTS)
        return server_refuse(refusal, 400, "invalid_value", "input", "input must be a string, or 1 to %d of them",
                             MAX_INPUTS);
    pippin_embed_text *texts = pippin_arena_new(&request->arena, pippin_embed_text, count);
    if (!texts) return server_refuse_nomem(refusal);
    for (size_t i = 0; i < count; i++) {
        if (items[i].kind != PIPPIN_JSON_STRING)
            return server_refuse(refusal, 400, "invalid_value", "input", "input[%zu] is not a string", i);
        texts[i].size = items[i].count;
        if (!(texts[i].text = pippin_arena_copy(&request->arena, items[i].text, items[i].count)))
            return server_refuse_nomem(refusal);
        request->body_size += items[i].count;
    }
    request->embed.texts = texts;
    request->embed.count = count;
    return true;
}

bool server_embeddings_read(const pippin_json *root, server_task_request *request, server_refusal *refusal) {
    if (!request->served->is_encoder)
        return server_refuse(refusal, 400, "unsupported_value", "model", "%s is no encoder, and gives no embeddings",
                             request->served->name);
    const pippin_json *format = pippin_json_get(root, "encoding_format"), *name = pippin_json_get(root, "prompt_name");
    request->embed.base64 = server_is_word(format, "base64");
    if (pippin_json_is_set(format) && !request->embed.base64 && !server_is_word(format, "float"))
        return server_refuse(refusal, 400, "invalid_value", "encoding_format",
                             "encoding_format must be float or base64");
    if (pippin_json_is_set(name) && (!pippin_json_string(name) || strlen(name->text) != name->count))
        return server_refuse(refusal, 400, "invalid_value", "prompt_name", "prompt_name must be a string");
    if (pippin_json_is_set(name) &&
        !(request->embed.prompt_name = pippin_arena_copy(&request->arena, name->text, name->count)))
        return server_refuse_nomem(refusal);
    return read_input(pippin_json_get(root, "input"), request, refusal);
}

static void write_embedding(pippin_buffer *out, const float *row, size_t width, bool base64) {
    if (!base64) {
        for (size_t i = 0; i < width; i++) /* Nine digits give a float back exactly. */
            pippin_buffer_format(out, "%c%.9g", i ? ',' : '[', (double)row[i]);
        pippin_buffer_add_byte(out, ']');
        return;
    }
    size_t bytes = width * sizeof *row;
    pippin_buffer_add_byte(out, '"');
    uint8_t *text = pippin_buffer_extend(out, (bytes + 2) / 3 * 4); /* A buffer has room for the NUL after that. */
    if (text) EVP_EncodeBlock(text, (const uint8_t *)row, (int)bytes);
    pippin_buffer_add_byte(out, '"');
}

static void write_reply(const server_task_request *request, const float *rows, size_t width, server_output *output) {
    pippin_buffer *out = &output->content;
    pippin_buffer_add_text(out, "{\"object\":\"list\",\"data\":[");
    for (size_t i = 0; i < request->embed.count; i++) {
        pippin_buffer_format(out, "%s{\"object\":\"embedding\",\"index\":%zu,\"embedding\":", i ? "," : "", i);
        write_embedding(out, rows + i * width, width, request->embed.base64);
        pippin_buffer_add_byte(out, '}');
    }
    pippin_buffer_add_text(out, "],");
    pippin_json_put_string(&(pippin_json_writer){.out = out}, "model", request->served->name);
    size_t tokens = output->counts.prompt_tokens;
    pippin_buffer_format(out, ",\"usage\":{\"prompt_tokens\":%zu,\"total_tokens\":%zu}}", tokens, tokens);
}

/* Before any work is done. */
static bool check(pippin_embedder *embedder, const server_task_request *request, const pippin_embed_options *options,
                  server_refusal *refusal) {
    size_t width = pippin_embedder_describe(embedder)->dimensions, tokens;
    if (request->embed.dimensions && request->embed.dimensions != width)
        return server_refuse(refusal, 400, "unsupported_value", "dimensions", "dimensions must be the model's own, %zu",
                             width);
    pippin_error err;
    const char *field = "prompt_name";
    pippin_status status = pippin_embed(embedder, NULL, 0, options, NULL, &err);
    for (size_t i = 0; status == PIPPIN_OK && !options->truncate && i < request->embed.count; i++) {
        field = "input";
        status = pippin_embed_count(embedder, request->embed.texts[i], options, &tokens, &err);
        if (status == PIPPIN_ERR_LIMIT)
            return server_refuse(refusal, 400, "context_length_exceeded", field,
                                 "input[%zu]: %s; \"truncate\": true cuts it to fit", i, err.message);
    }
    if (status != PIPPIN_OK) server_refusal_from(refusal, status, field, err.message);
    return status == PIPPIN_OK;
}

static pippin_status answer(pippin_scheduler *scheduler, pippin_embedder *embedder, const server_task_request *request,
                            pippin_embed_options *options, pippin_arena *arena, server_output *output,
                            pippin_error *err) {
    size_t count = request->embed.count, width = pippin_embedder_describe(embedder)->dimensions;
    float *rows = pippin_arena_new(arena, float, count *width);
    options->tokens = pippin_arena_new(arena, size_t, count);
    if (!rows || !options->tokens) return pippin_fail_nomem(err);
    PIPPIN_TRY(pippin_scheduler_embed(scheduler, embedder, request->embed.texts, count, options, rows, err));
    for (size_t i = 0; i < count; i++) output->counts.prompt_tokens += options->tokens[i];
    write_reply(request, rows, width, output);
    return PIPPIN_OK;
}

void server_embeddings_answer(pippin_scheduler *scheduler, const server_task_request *request,
                              pippin_embed_callback *callback, void *context, server_output *output) {
    pippin_embed_options options = {.size = sizeof options,
                                    .prompt_name = request->embed.prompt_name,
                                    .truncate = request->embed.truncate,
                                    .callback = callback,
                                    .context = context};
    pippin_arena arena = {0};
    pippin_embedder *embedder;
    pippin_error err;
    pippin_status status = pippin_embedder_create(request->served->model, &embedder, &err);
    if (status == PIPPIN_OK && check(embedder, request, &options, &output->refusal))
        status = answer(scheduler, embedder, request, &options, &arena, output, &err);
    if (status != PIPPIN_OK && !output->refusal.status)
        server_refusal_from(&output->refusal, status, "input", err.message);
    pippin_embedder_destroy(embedder);
    pippin_arena_free(&arena);
}

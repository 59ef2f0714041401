#include "text/jinja/jinja.h"

#include "text/jinja/eval.h"

typedef struct {
    jinja_text source;
    pippin_buffer *literals;
    const jinja_node *root;
} compilation;

static void compile(jinja_context *c, void *data) {
    compilation *job = data;
    const jinja_token *token = pippin_jinja_tokenize(c, job->source);
    job->root = pippin_jinja_parse_template(c, token);
    for (; job->literals && token->kind != JINJA_TOKEN_END; token++) {
        bool quoted = token->kind == JINJA_TOKEN_LITERAL && token->value.kind == JINJA_STRING;
        if (!quoted && token->kind != JINJA_TOKEN_DATA) continue;
        jinja_text text = quoted ? token->value.string->text : token->spelling;
        pippin_buffer_add(job->literals, text.data, text.size);
        pippin_buffer_add_byte(job->literals, 0);
    }
}

pippin_status pippin_jinja_compile(pippin_arena *arena, const char *source, size_t size,
                                   const pippin_jinja_template **out, pippin_buffer *literals, pippin_error *err) {
    *out = NULL;
    if (size > PIPPIN_JINJA_MAX_SOURCE)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "the template has %zu bytes; the limit is %d", size,
                           PIPPIN_JINJA_MAX_SOURCE);
    jinja_context context = {.arena = arena, .line = 1, .err = err};
    compilation job = {.source = {size ? source : "", NULL, size}, .literals = literals};
    PIPPIN_TRY(pippin_jinja_protect(&context, compile, &job));
    *out = job.root;
    return PIPPIN_OK;
}

typedef struct {
    const jinja_node *root;
    const pippin_jinja_input *input;
    bool marking;
    jinja_builder out;
} rendering;

static jinja_value import(jinja_context *c, const pippin_jinja_variable *variable, bool marking) {
    if (!marking || !variable->item_origin)
        return pippin_jinja_from_json(c, variable->value, marking ? variable->origin : PIPPIN_FROM_TEMPLATE);
    jinja_list items = {0};
    for (size_t i = 0; i < variable->value->count; i++) {
        const pippin_json *item = &variable->value->items[i];
        jinja_value value = pippin_jinja_from_json(c, item, variable->item_origin(item));
        const char *origins = variable->content_origins ? variable->content_origins[i] : NULL;
        if (origins) {
            const pippin_json *content = pippin_json_get(item, "content");
            pippin_jinja_put(c, value.dict, pippin_jinja_string(c, pippin_jinja_text("content")),
                             pippin_jinja_string(c, (jinja_text){content->text, origins, content->count}));
        }
        pippin_jinja_push(c, &items, value);
    }
    return pippin_jinja_sequence(c, JINJA_LIST, items);
}

static void render(jinja_context *c, void *data) {
    rendering *job = data;
    jinja_scope *scope = pippin_jinja_scope(c, NULL);
    for (size_t i = 0; i < job->input->variable_count; i++) {
        const pippin_jinja_variable *variable = &job->input->variables[i];
        pippin_jinja_put(c, &scope->variables, pippin_jinja_string(c, pippin_jinja_text(variable->name)),
                         import(c, variable, job->marking));
    }
    const jinja_node *hidden = job->root->left;
    for (size_t i = 0; i < hidden->count; i++)
        pippin_jinja_put(c, &scope->variables, hidden->items[i]->value,
                         pippin_jinja_undefined(hidden->items[i]->value));
    pippin_jinja_execute(c, scope, job->root, &job->out);
}

static void add_ranges(jinja_text output, size_t offset, pippin_buffer *ranges) {
    for (size_t at = 0; at < output.size;) {
        pippin_text_range range = {.begin = offset + at, .origin = pippin_jinja_origin(output, at)};
        while (at < output.size && pippin_jinja_origin(output, at) == range.origin) at++;
        range.end = offset + at;
        if (range.origin != PIPPIN_FROM_TEMPLATE) pippin_buffer_add(ranges, &range, sizeof range);
    }
}

static pippin_status hand_over(jinja_text output, pippin_buffer *text, pippin_buffer *ranges, pippin_error *err) {
    if (!pippin_buffer_reserve(text, output.size)) return pippin_fail_nomem(err);
    if (ranges) {
        size_t former = ranges->size;
        add_ranges(output, text->size, ranges);
        if (ranges->failed) pippin_buffer_truncate(ranges, former);
        PIPPIN_TRY(pippin_buffer_status(ranges, err));
    }
    pippin_buffer_add(text, output.data, output.size);
    return PIPPIN_OK;
}

pippin_status pippin_jinja_render(const pippin_jinja_template *program, const pippin_jinja_input *input,
                                  pippin_buffer *text, pippin_buffer *ranges, pippin_error *err) {
    pippin_arena arena = {0};
    jinja_context context = {.arena = &arena, .now = input->now, .line = 1, .err = err};
    rendering job = {.root = program, .input = input, .marking = ranges != NULL};
    pippin_status status = pippin_jinja_protect(&context, render, &job);
    if (status == PIPPIN_OK) status = hand_over(pippin_jinja_built(&job.out), text, ranges, err);
    pippin_arena_free(&arena);
    return status;
}

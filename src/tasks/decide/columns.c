/* How answers are laid out in a table. */
#include "pippin/decide.h"
#include "tasks/decide/request.h"

/* `option` is -1 for a column that holds the whole member. */
static void put_column(pippin_json_writer *json, const char *name, size_t question, const char *member,
                       int64_t option) {
    json->out->failed |= !name;
    pippin_json_begin_object(json, NULL);
    pippin_json_put_string(json, "name", name);
    pippin_json_put_int(json, "question", (int64_t)question);
    pippin_json_put_string(json, "member", member);
    option < 0 ? pippin_json_put_null(json, "option") : pippin_json_put_int(json, "option", option);
    pippin_json_end_object(json);
}

/* A yes/no answer is its one probability, so it lists no options. */
static void put_question(pippin_json_writer *json, pippin_arena *arena, const pippin_json *questions, size_t index) {
    const pippin_json_member *source = &questions->members[index];
    size_t count;
    pippin_question_type type = pippin_question_outline(&source->value, &count);
    put_column(json, source->key, index, type < PIPPIN_QUESTION_TYPES ? pippin_question_type_names[type] : "", -1);
    if (count) put_column(json, pippin_arena_format(arena, "%s.confidence", source->key), index, "confidence", -1);
    for (size_t i = 0; i < count; i++) {
        const char *name = type == PIPPIN_SCORE
                               ? pippin_arena_format(arena, "%s.probabilities.%zu", source->key, i)
                               : pippin_arena_format(arena, "%s.probabilities.%s", source->key,
                                                     pippin_json_get(&source->value, "criteria")->members[i].key);
        put_column(json, name, index, "probabilities", (int64_t)i);
    }
}

pippin_status pippin_decide_columns(const char *questions, size_t size, char **json, pippin_error *err) {
    *json = NULL;
    pippin_arena arena = {0};
    pippin_buffer text = {0};
    pippin_json_writer out = {.out = &text};
    const pippin_json *root;
    pippin_status status = pippin_json_parse(&arena, questions, size, &root, err);
    if (status == PIPPIN_OK && root->kind != PIPPIN_JSON_OBJECT)
        status = pippin_fail(err, PIPPIN_ERR_ARGUMENT, "questions must be a mapping of question IDs");
    if (status == PIPPIN_OK) {
        pippin_json_begin_object(&out, NULL);
        pippin_json_begin_array(&out, "columns");
        for (size_t i = 0; i < root->count; i++) put_question(&out, &arena, root, i);
        pippin_json_end_array(&out);
        pippin_json_end_object(&out);
        status = pippin_buffer_take(&text, json, err);
    }
    pippin_arena_free(&arena);
    return status;
}

#include "tasks/decide/request.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "pippin/decide.h"

enum { CAUSE_BYTES = 256 };

void pippin_question_reject(pippin_request *request, pippin_question *question, const char *code, const char *format,
                            ...) {
    char cause[CAUSE_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(cause, sizeof cause, format, args);
    va_end(args);
    question->error = code;
    question->problem = pippin_arena_format(&request->arena, "questions.%s: %s", question->source->key, cause);
}

void pippin_payload_write(pippin_buffer *out, const pippin_json *payload, pippin_payload_style style) {
    bool spaced = style == PIPPIN_PAYLOAD_SPACED;
    if (!payload) return;
    if (payload->kind == PIPPIN_JSON_STRING)
        pippin_buffer_add(out, payload->text, payload->count);
    else
        pippin_json_put_value(&(pippin_json_writer){.out = out, .spaced = spaced, .sort_keys = !spaced}, NULL, payload);
}

/* NOLINTNEXTLINE(misc-no-recursion): bounded by PIPPIN_JSON_MAX_DEPTH */
static bool is_finite(const pippin_json *value) {
    if (value->kind == PIPPIN_JSON_FLOAT) return isfinite(value->real);
    bool array = value->kind == PIPPIN_JSON_ARRAY;
    for (size_t i = 0; (array || value->kind == PIPPIN_JSON_OBJECT) && i < value->count; i++)
        if (!is_finite(array ? &value->items[i] : &value->members[i].value)) return false;
    return true;
}

static bool is_payload(const pippin_json *value) {
    return pippin_json_is(value, PIPPIN_JSON_STRING) ||
           ((pippin_json_is(value, PIPPIN_JSON_ARRAY) || pippin_json_is(value, PIPPIN_JSON_OBJECT)) &&
            is_finite(value));
}

static bool equals(const char *text, size_t size, const char *word) {
    return size == strlen(word) && !memcmp(text, word, size);
}

/* The first member that is set and is none of `known`, which ends in NULL. */
static const char *find_unknown(const pippin_json *object, const char *const *known) {
    for (size_t i = 0; object->kind == PIPPIN_JSON_OBJECT && i < object->count; i++) {
        const pippin_json_member *member = &object->members[i];
        const char *const *name = known;
        while (*name && !equals(member->key, member->key_size, *name)) name++;
        if (!*name && pippin_json_is_set(&member->value)) return member->key;
    }
    return NULL;
}

/* Each of these fills in the options, for which there is room, and gives NULL or what is wrong. */

static const char *read_choice(const pippin_json *criteria, pippin_question *question) {
    if (!pippin_json_is(criteria, PIPPIN_JSON_OBJECT) || !criteria->count || criteria->count > PIPPIN_MAX_OPTIONS)
        return "a choice's criteria must be an object of 1 to 255 options";
    for (const pippin_json_member *item = criteria->members; item < criteria->members + criteria->count; item++) {
        if (!item->key_size) return "an option's key is empty";
        if (pippin_json_is_set(&item->value) && !is_payload(&item->value))
            return "an option's description must be text, an object, an array or null";
        question->options[question->option_count++] =
            (pippin_option){.key = item->key, .key_size = item->key_size, .description = &item->value};
    }
    return NULL;
}

static const char *read_noul(const pippin_json *criteria, pippin_question *question) {
    static const char wrong[] =
        "a noul's criteria may only describe false and true, with text, an object, an array or null";
    pippin_option no = {.key = "false", .key_size = 5}, yes = {.key = "true", .key_size = 4};
    bool given = pippin_json_is_set(criteria), yes_first = false;
    if (given && criteria->kind != PIPPIN_JSON_OBJECT) return wrong;
    for (size_t i = 0; given && i < criteria->count; i++) {
        const pippin_json_member *item = &criteria->members[i];
        bool is_no = equals(item->key, item->key_size, no.key);
        if (!is_no && !equals(item->key, item->key_size, yes.key)) return wrong;
        if (!pippin_json_is_set(&item->value)) continue;
        if (!is_payload(&item->value)) return wrong;
        (is_no ? &no : &yes)->description = &item->value;
        yes_first = is_no && yes.description;
    }
    if (!question->instructions && !no.description && !yes.description)
        return "a noul needs instructions, or criteria that describe an outcome";
    question->options[yes_first] = no;
    question->options[!yes_first] = yes;
    question->option_count = 2;
    return NULL;
}

/* The levels get their keys later. */
static const char *read_score(const pippin_json *criteria, pippin_question *question) {
    if (!pippin_json_is(criteria, PIPPIN_JSON_ARRAY) || !criteria->count || criteria->count > PIPPIN_MAX_OPTIONS)
        return "a score's criteria must be an array of 1 to 255 levels";
    for (size_t i = 0; i < criteria->count; i++) {
        if (!is_payload(&criteria->items[i])) return "a level must be text, an object or an array";
        question->options[question->option_count++] = (pippin_option){.description = &criteria->items[i]};
    }
    return NULL;
}

pippin_question_type pippin_question_outline(const pippin_json *json, size_t *listed) {
    const pippin_json *name = pippin_json_get(json, "type"), *criteria = pippin_json_get(json, "criteria");
    pippin_question_type type = pippin_json_string(name) ? 0 : PIPPIN_QUESTION_TYPES;
    while (type < PIPPIN_QUESTION_TYPES && !equals(name->text, name->count, pippin_question_type_names[type])) type++;
    bool lists = (type == PIPPIN_CHOICE && pippin_json_is(criteria, PIPPIN_JSON_OBJECT)) ||
                 (type == PIPPIN_SCORE && pippin_json_is(criteria, PIPPIN_JSON_ARRAY));
    *listed = lists ? criteria->count : 0;
    return type;
}

static const char *read_question(const pippin_json *json, pippin_question *question) {
    static const char *(*const read_options[PIPPIN_QUESTION_TYPES])(const pippin_json *, pippin_question *) = {
        [PIPPIN_CHOICE] = read_choice, [PIPPIN_NOUL] = read_noul, [PIPPIN_SCORE] = read_score};
    if (json->kind != PIPPIN_JSON_OBJECT) return "a question must be an object";
    const pippin_json *type = pippin_json_get(json, "type"), *instructions = pippin_json_get(json, "instructions");
    if (pippin_json_string(type) && equals(type->text, type->count, "box"))
        return "a box is found in an image, and the model reads only text";
    if (question->type == PIPPIN_QUESTION_TYPES) return "type must be choice, noul or score";
    if (pippin_json_is_set(instructions) && !is_payload(instructions))
        return "instructions must be text, an object, an array or null";
    if (is_payload(instructions) && (instructions->kind != PIPPIN_JSON_STRING || instructions->count))
        question->instructions = instructions;
    return read_options[question->type](pippin_json_get(json, "criteria"), question);
}

static pippin_status add_question(pippin_request *request, const pippin_json_member *source, pippin_error *err) {
    size_t listed;
    pippin_question *question = &request->questions[request->count++];
    *question = (pippin_question){
        .request = request, .source = source, .type = pippin_question_outline(&source->value, &listed)};
    size_t room = listed > 2 && listed <= PIPPIN_MAX_OPTIONS ? listed : 2;
    question->options = pippin_arena_new(&request->arena, pippin_option, room);
    if (!question->options) return pippin_fail_nomem(err);
    const char *cause = read_question(&source->value, question);
    const char *unknown = find_unknown(&source->value, (const char *const[]){"type", "instructions", "criteria", NULL});
    if (unknown)
        pippin_question_reject(request, question, PIPPIN_INVALID_QUESTION,
                               "'%.80s' is unknown; a question has a type, instructions and criteria", unknown);
    else if (cause)
        pippin_question_reject(request, question, PIPPIN_INVALID_QUESTION, "%s", cause);
    for (size_t i = 0; !cause && question->type == PIPPIN_SCORE && i < question->option_count; i++) {
        pippin_option *level = &question->options[i];
        level->key = pippin_arena_format(&request->arena, "%zu", i);
        if (!level->key) return pippin_fail_nomem(err);
        level->key_size = strlen(level->key);
    }
    return PIPPIN_OK;
}

static pippin_status read_other_members(pippin_request *request, const pippin_json *json, pippin_error *err) {
    /* From `model` on, they are for a server or for the caller, and change no answer. */
    static const char *const known[] = {"state", "questions", "assets",   "temperature",      "model",
                                        "id",    "user",      "metadata", "prompt_cache_key", NULL};
    const char *unknown = request->is_record ? NULL : find_unknown(json, known);
    if (unknown)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "'%.80s' is unknown; a request has a state and questions",
                           unknown);
    /* Without them, the model would be shown their placeholders. */
    const pippin_json *assets = pippin_json_get(json, "assets"), *temperature = pippin_json_get(json, "temperature");
    if (pippin_json_is(assets, PIPPIN_JSON_OBJECT) && assets->count)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "assets are not supported: the model reads only text");
    pippin_json_number(temperature, &request->temperature);
    if (pippin_json_is_set(temperature) && !(isfinite(request->temperature) && request->temperature > 0))
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "temperature must be a positive number");
    return PIPPIN_OK;
}

pippin_status pippin_request_parse(pippin_request *request, const char *text, size_t size, pippin_error *err) {
    if (size > PIPPIN_DECIDE_MAX_REQUEST_BYTES)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "the request has %zu bytes; the limit is %d", size,
                           PIPPIN_DECIDE_MAX_REQUEST_BYTES);
    const pippin_json *json;
    pippin_status status = pippin_json_parse(&request->arena, text, size, &json, err);
    if (status == PIPPIN_ERR_NOMEM) return status;
    if (status != PIPPIN_OK) return pippin_error_prefix(err, PIPPIN_ERR_ARGUMENT, "the request is not valid JSON");
    if (json->kind != PIPPIN_JSON_OBJECT)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "a request must be an object with state and questions");
    PIPPIN_TRY(read_other_members(request, json, err));

    const pippin_json *questions = pippin_json_get(json, "questions");
    if (!pippin_json_is_set(questions)) questions = request->own_questions;
    bool valid = pippin_json_is(questions, PIPPIN_JSON_OBJECT) && questions->count;
    for (size_t i = 0; valid && i < questions->count; i++) valid = questions->members[i].key_size;
    if (!valid) return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "questions must be a nonempty mapping of question IDs");
    if (questions->count > PIPPIN_DECIDE_MAX_QUESTIONS)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "the request has %zu questions; the limit is %d", questions->count,
                           PIPPIN_DECIDE_MAX_QUESTIONS);
    request->state = pippin_json_get(json, "state");
    if (!is_payload(request->state))
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "state must be text, an object, or an array");

    request->questions = pippin_arena_new(&request->arena, pippin_question, questions->count);
    if (!request->questions) return pippin_fail_nomem(err);
    for (size_t i = 0; i < questions->count; i++) PIPPIN_TRY(add_question(request, &questions->members[i], err));
    return PIPPIN_OK;
}

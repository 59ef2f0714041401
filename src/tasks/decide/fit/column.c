#include "tasks/decide/fit/column.h"

#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "base/map.h"
#include "base/names.h"
#include "learning/regression.h"
#include "tasks/decide/label.h"

enum { MAX_SPELLINGS = 4 * PIPPIN_MAX_OPTIONS, MAX_SCALE = 11, MAX_NAMED = 20 };

typedef struct spelling {
    const char *text, *folded;
    size_t count;
    uint64_t line;                /* Of its first row. */
    const struct spelling *usual; /* The commonest that differs at most in case. */
    int option;
} spelling;

typedef struct {
    pippin_label_column *column;
    pippin_arena *arena;
    const pippin_fit_data *data;
    size_t index;
    pippin_map by_text;
    spelling *spellings[MAX_SPELLINGS];
    size_t count;
    pippin_error *err;
} reading;

#define notice(r, ...)                                                                                                 \
    (pippin_buffer_format(&(r)->column->notices, __VA_ARGS__), pippin_buffer_add_byte(&(r)->column->notices, 0))

static pippin_status refuse_many(const reading *r) {
    return pippin_fail(r->err, PIPPIN_ERR_LIMIT, "it has more than %d different labels; is it the right column?",
                       PIPPIN_MAX_OPTIONS);
}

static int by_spelling(const void *left, const void *right) {
    const spelling *a = *(spelling *const *)left, *b = *(spelling *const *)right;
    int order = strcmp(a->folded, b->folded);
    return order                  ? order
           : a->count != b->count ? (a->count < b->count) - (a->count > b->count)
                                  : strcmp(a->text, b->text);
}

static pippin_status gather_spellings(reading *r) {
    for (const pippin_example *at = r->data->examples; at < r->data->examples + r->data->count; at++) {
        const char *label = at->labels[r->index];
        if (!label) continue;
        spelling *found = pippin_map_get(&r->by_text, label, strlen(label));
        if (!found) {
            if (r->count == MAX_SPELLINGS) return refuse_many(r);
            found = r->spellings[r->count++] = pippin_arena_new(r->arena, spelling, 1);
            if (found) *found = (spelling){label, pippin_fold_name(r->arena, label), .line = at->line};
            if (!found || !found->folded || !pippin_map_put(&r->by_text, label, strlen(label), found))
                return pippin_fail_nomem(r->err);
        }
        found->count++;
        r->column->count++;
    }
    if (!r->count) return pippin_fail(r->err, PIPPIN_ERR_ARGUMENT, "no row has a label");
    qsort((void *)r->spellings, r->count, sizeof(spelling *), by_spelling);
    size_t different = 0;
    for (size_t i = 0; i < r->count; i++) {
        bool is_new = !i || strcmp(r->spellings[i]->folded, r->spellings[i - 1]->folded) != 0;
        r->spellings[i]->usual = is_new ? r->spellings[i] : r->spellings[i - 1]->usual;
        different += is_new;
    }
    return different > PIPPIN_MAX_OPTIONS ? refuse_many(r) : PIPPIN_OK;
}

/* Whether all labels are whole numbers, and then their range. */
static bool find_range(const reading *r, long *low, long *high) {
    for (size_t i = 0; i < r->count; i++) {
        long number;
        if (!pippin_label_number(r->spellings[i]->text, &number)) return false;
        if (!i || number < *low) *low = number;
        if (!i || number > *high) *high = number;
    }
    return true;
}

/* Small whole numbers are a scale, unless the name says that they stand for classes. */
static pippin_question_type guess_type(const reading *r) {
    static const char *const classes[] = {"label", "class",  "categor", "intent", "topic",
                                          "type",  "target", "code",    "_id"};
    bool truths = true;
    for (size_t i = 0; i < r->count; i++) truths &= pippin_label_truth(r->spellings[i]->text) != PIPPIN_NO_OPTION;
    if (truths) return PIPPIN_NOUL;
    for (size_t i = 0; i < PIPPIN_COUNT(classes); i++)
        if (strcasestr(r->data->question_ids[r->index], classes[i])) return PIPPIN_CHOICE;
    long low = 0, high = 0;
    return find_range(r, &low, &high) && high - low >= 2 && high - low < MAX_SCALE ? PIPPIN_SCORE : PIPPIN_CHOICE;
}

static pippin_status put_criteria(const reading *r, pippin_question_type type, pippin_json_writer *json) {
    long low = 0, high = 0;
    if (type == PIPPIN_CHOICE) {
        pippin_json_begin_object(json, "criteria");
        for (size_t i = 0; i < r->count; i++)
            if (r->spellings[i]->usual == r->spellings[i]) pippin_json_put_null(json, r->spellings[i]->text);
        pippin_json_end_object(json);
    } else if (type == PIPPIN_SCORE) {
        if (!find_range(r, &low, &high) || high - low >= PIPPIN_MAX_OPTIONS)
            return pippin_fail(r->err, PIPPIN_ERR_ARGUMENT,
                               "its criteria must list the levels, from lowest to highest");
        pippin_json_begin_array(json, "criteria");
        for (long level = low; level <= high; level++) {
            const char *text = pippin_arena_format(r->arena, "%ld", level);
            json->out->failed |= !text;
            pippin_json_put_string(json, NULL, text);
        }
        pippin_json_end_array(json);
    }
    return PIPPIN_OK;
}

/* A request for the question, so that it is held to the rules of any other. */
static pippin_status write_request(const reading *r, const pippin_json *given, pippin_buffer *text) {
    const char *id = r->data->question_ids[r->index];
    pippin_json_writer json = {.out = text};
    pippin_json_begin_object(&json, NULL);
    pippin_json_put_string(&json, "state", "");
    pippin_json_begin_object(&json, "questions");
    pippin_json_begin_object(&json, id);
    const pippin_json *criteria = pippin_json_get(given, "criteria");
    size_t listed;
    pippin_question_type type = pippin_question_outline(given, &listed);
    if (!pippin_json_is_set(pippin_json_get(given, "type"))) {
        type = pippin_json_is(criteria, PIPPIN_JSON_ARRAY) ? PIPPIN_SCORE : guess_type(r);
        if (type == PIPPIN_SCORE && pippin_json_is(criteria, PIPPIN_JSON_OBJECT)) type = PIPPIN_CHOICE;
        pippin_json_put_string(&json, "type", pippin_question_type_names[type]);
    }
    for (size_t i = 0; given && i < given->count; i++)
        if (pippin_json_is_set(&given->members[i].value))
            pippin_json_put_value(&json, given->members[i].key, &given->members[i].value);
    if (type == PIPPIN_NOUL && !pippin_json_is_set(pippin_json_get(given, "instructions")))
        pippin_json_put_string(&json, "instructions", id);
    if (!pippin_json_is_set(criteria)) PIPPIN_TRY(put_criteria(r, type, &json));
    for (int depth = 0; depth < 3; depth++) pippin_json_end_object(&json);
    return pippin_buffer_status(text, r->err);
}

static pippin_status make_question(const reading *r, const pippin_json *given) {
    if (given && given->kind != PIPPIN_JSON_OBJECT)
        return pippin_fail(r->err, PIPPIN_ERR_ARGUMENT, "a question must be an object");
    pippin_request *request = &r->column->request;
    pippin_buffer text = {0};
    pippin_status status = write_request(r, given, &text);
    if (status == PIPPIN_OK) status = pippin_request_parse(request, text.data, text.size, r->err);
    pippin_buffer_free(&text);
    if (status != PIPPIN_OK || !request->questions->error) return status;
    const char *problem = request->questions->problem;
    return problem ? pippin_fail(r->err, PIPPIN_ERR_ARGUMENT, "%s", problem) : pippin_fail_nomem(r->err);
}

static const char *option_label(const reading *r, size_t option) {
    const char *label = pippin_option_label(r->arena, &r->column->request.questions->source->value, option);
    r->column->notices.failed |= !label;
    return label ? label : "";
}

static pippin_status find_options(reading *r) {
    const pippin_question *question = r->column->request.questions;
    size_t counts[PIPPIN_MAX_OPTIONS] = {0}, used = 0;
    for (size_t i = 0; i < r->count; i++) {
        spelling *at = r->spellings[i];
        at->option = pippin_label_option(&question->source->value, at->text, true);
        if (at->option == PIPPIN_NO_OPTION)
            return pippin_fail(r->err, PIPPIN_ERR_ARGUMENT, "line %llu: the label '%.80s' is none of its options",
                               (unsigned long long)at->line, at->text);
        used += !counts[at->option];
        counts[at->option] += at->count;
        if (at->usual != at && at->usual->option == at->option)
            notice(r, "'%.80s' (first on line %llu) differs only in case from '%.80s', and counts as that", at->text,
                   (unsigned long long)at->line, at->usual->text);
    }
    if (used < 2)
        return pippin_fail(r->err, PIPPIN_ERR_ARGUMENT, "every label is '%.80s', so there is nothing to tell apart",
                           r->spellings[0]->text);
    for (size_t i = 0; i < question->option_count; i++)
        if (counts[i] < PIPPIN_FOLDS)
            notice(r, "the label '%.80s' is rare, with %zu row%s, so it is learnt and measured poorly",
                   option_label(r, i), counts[i], counts[i] == 1 ? "" : "s");
    return PIPPIN_OK;
}

/* By option, and within one in an order that has nothing to do with the table's. */
static int by_option(const void *left, const void *right) {
    const pippin_labelled_row *a = left, *b = right;
    if (a->option != b->option) return a->option < b->option ? -1 : 1;
    uint64_t x = pippin_hash(PIPPIN_HASH_START, a->example->text, a->example->size);
    uint64_t y = pippin_hash(PIPPIN_HASH_START, b->example->text, b->example->size);
    return x != y ? (x > y) - (x < y) : (a->example > b->example) - (a->example < b->example);
}

/* Each option is spread evenly. Copies of a text share a fold, or the model would be tested on what it has seen. */
static pippin_status assign_folds(reading *r, pippin_map *seen) {
    pippin_label_column *column = r->column;
    pippin_labelled_row *rows = column->rows = pippin_arena_new(r->arena, pippin_labelled_row, column->count),
                        *next = rows;
    if (!rows) return pippin_fail_nomem(r->err);
    for (const pippin_example *at = r->data->examples; at < r->data->examples + r->data->count; at++) {
        const char *label = at->labels[r->index];
        const spelling *found = label ? pippin_map_get(&r->by_text, label, strlen(label)) : NULL;
        if (found) *next++ = (pippin_labelled_row){at, (size_t)found->option};
    }
    qsort(rows, column->count, sizeof *rows, by_option);
    size_t clashes = 0;
    for (pippin_labelled_row *row = rows; row < next; row++) {
        const pippin_labelled_row *first = pippin_map_get(seen, row->example->text, row->example->size);
        row->fold = first ? first->fold : (int)(seen->count % PIPPIN_FOLDS);
        if (!first && !pippin_map_put(seen, row->example->text, row->example->size, row))
            return pippin_fail_nomem(r->err);
        if (first && first->option != row->option && ++clashes <= MAX_NAMED)
            notice(r, "lines %llu and %llu have the same state, but the labels '%.80s' and '%.80s'; both are kept",
                   (unsigned long long)first->example->line, (unsigned long long)row->example->line,
                   option_label(r, first->option), option_label(r, row->option));
    }
    if (clashes > MAX_NAMED) notice(r, "%zu more rows clash in that way", clashes - MAX_NAMED);
    if (column->count < r->data->count)
        notice(r, "rows without a label are left out: %zu", r->data->count - column->count);
    if (seen->count >= PIPPIN_FOLDS) return pippin_buffer_status(&column->notices, r->err);
    return pippin_fail(r->err, PIPPIN_ERR_ARGUMENT, "it has %zu different labelled rows, and needs at least %d",
                       seen->count, PIPPIN_FOLDS);
}

pippin_status pippin_label_column_read(pippin_label_column *column, const pippin_fit_data *data, size_t index,
                                       const pippin_json *given, pippin_error *err) {
    reading r = {column, &column->request.arena, data, index, .err = err};
    pippin_map seen = {0};
    pippin_status status = gather_spellings(&r);
    if (status == PIPPIN_OK) status = make_question(&r, given);
    if (status == PIPPIN_OK) status = find_options(&r);
    if (status == PIPPIN_OK) status = assign_folds(&r, &seen);
    pippin_map_free(&r.by_text);
    pippin_map_free(&seen);
    return status == PIPPIN_OK ? status
                               : pippin_error_prefix(err, status, "the question '%.80s'", data->question_ids[index]);
}

void pippin_label_column_free(pippin_label_column *column) {
    pippin_arena_free(&column->request.arena);
    pippin_buffer_free(&column->notices);
}

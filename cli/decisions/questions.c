#include "decisions/questions.h"

#include <string.h>

#include "report.h"
#include "tables/csv.h"
#include "tables/names.h"

pippin_status pippin_questions_read(pippin_cli *cli, pippin_questions_file file, const char *table,
                                    const pippin_json **out) {
    if (!file.path) return PIPPIN_OK;
    if (!strcmp(file.path, "-") && !strcmp(table, "-"))
        pippin_cli_wrong_usage(cli, "standard input cannot be both the questions and the table");
    const char *text;
    size_t size;
    PIPPIN_TRY(pippin_cli_read_encoded(cli, file.path, (pippin_encoding){file.encoding, "--questions-encoding"}, false,
                                       &text, &size));
    const pippin_json *questions = NULL;
    pippin_status status = pippin_json_parse_verbatim(&cli->arena, text, size, &questions, cli->err);
    if (status != PIPPIN_OK) return pippin_error_prefix(cli->err, status, "%s", file.path);
    const pippin_json *inner = pippin_json_get(questions, "questions");
    if (inner && !pippin_json_string(pippin_json_get(inner, "type"))) questions = inner;
    if (!pippin_json_is(questions, PIPPIN_JSON_OBJECT) || !questions->count)
        return pippin_fail(cli->err, PIPPIN_ERR_FORMAT, "%s: expected an object of questions by id", file.path);
    const char *twice = pippin_rows_repeated(&cli->arena, questions, true);
    if (twice)
        return pippin_fail(cli->err, PIPPIN_ERR_FORMAT, "%s: two questions are named '%s', in either case; rename one",
                           file.path, twice);
    *out = questions;
    return PIPPIN_OK;
}

/* A request to a fitted model may be a state alone, and so looks much like a table's row. */
static bool holds_requests(const pippin_batch *batch, const pippin_row_plan *plan) {
    const pippin_json *columns = pippin_table_columns(batch->table);
    if (plan->state.count || plan->labels.count) return false;
    if (pippin_rows_cell(columns, "questions")) return true;
    for (size_t i = 0; i < plan->own_questions->count; i++)
        if (pippin_rows_member(columns, &plan->own_questions->members[i], 0)) return false;
    return pippin_table_is_json(batch->table) && pippin_rows_cell(columns, "state") &&
           !pippin_rows_cell(columns, "label");
}

/* A lone column may have another name here. */
static void adopt_state_columns(pippin_batch *batch, pippin_row_plan *plan, const pippin_json *names) {
    const pippin_json *columns = pippin_table_columns(batch->table);
    const char **items = pippin_cli_need((void *)pippin_arena_new(&batch->cli->arena, const char *, names->count));
    for (size_t i = 0; i < names->count; i++)
        if (!(items[i] = pippin_json_string(&names->items[i]))) return;
    if (names->count != 1 || pippin_rows_cell(columns, *items)) plan->state = (pippin_cli_list){items, names->count};
}

pippin_status pippin_questions_open_table(pippin_cli *cli, pippin_batch *batch, pippin_row_plan *plan, const char *path,
                                          pippin_table_options reading, const pippin_model *model) {
    const char *text = model && !plan->questions ? pippin_model_metadata(model, PIPPIN_HEAD_KEY) : NULL;
    const pippin_json *head = NULL;
    if (text) pippin_json_parse(&cli->arena, text, strlen(text), &head, NULL); /* The decider tells of damage. */
    pippin_json columns = pippin_report_part(head, "state_columns", PIPPIN_JSON_ARRAY);
    if (pippin_json_is(pippin_json_get(head, "questions"), PIPPIN_JSON_OBJECT))
        plan->own_questions = pippin_json_get(head, "questions");
    bool has_questions = plan->questions || plan->own_questions;
    if (!has_questions && (plan->state.count || plan->labels.count))
        pippin_cli_wrong_usage(cli, "--%s-column needs --questions", plan->state.count ? "state" : "label");

    pippin_cli_list named = plan->state.count ? plan->state : plan->labels.count ? plan->labels : plan->ids;
    const char *own = columns.count ? pippin_json_string(columns.items) : NULL;
    if (own && pippin_column_kind_of(own) == PIPPIN_COLUMN_TEXT) own = NULL; /* Any such name marks the header. */
    reading.column = !has_questions ? "questions" : named.count ? named.items[0] : own;
    if (!reading.format && !has_questions && !strcmp(cli->command->name, "decide")) reading.format = PIPPIN_TABLE_JSON;
    PIPPIN_TRY(pippin_batch_open(batch, cli, path, reading));
    if (plan->own_questions && !holds_requests(batch, plan)) {
        plan->questions = plan->own_questions;
        if (!plan->state.count) adopt_state_columns(batch, plan, &columns);
    }
    return pippin_rows_check(batch, plan);
}

const char *pippin_label_text(pippin_arena *arena, const pippin_json *label, bool only_probabilities) {
    if (!pippin_json_is_set(label)) return NULL;
    if (!only_probabilities && pippin_json_is_set(pippin_json_get(label, "label")))
        label = pippin_json_get(label, "label");
    else if (pippin_json_is(pippin_json_get(label, "probabilities"), PIPPIN_JSON_OBJECT))
        label = pippin_json_get(label, "probabilities");
    if (label->kind == PIPPIN_JSON_BOOL) return label->boolean ? "true" : "false";
    if (label->kind == PIPPIN_JSON_STRING || label->kind == PIPPIN_JSON_INTEGER) {
        const char *text = label->text;
        size_t size = label->count;
        pippin_csv_trim(&text, &size);
        return size ? pippin_cli_need(pippin_arena_copy(arena, text, size)) : NULL;
    }
    const char *best = "";
    double most = 0, p;
    for (size_t i = 0; label->kind == PIPPIN_JSON_OBJECT && i < label->count; i++)
        if (pippin_json_number(&label->members[i].value, &p) && p > most) most = p, best = label->members[i].key;
    return pippin_cli_need(pippin_arena_format(arena, "%s", best));
}

#include "decisions/rows.h"

#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "report.h"
#include "screen.h"
#include "tables/names.h"

enum { LISTED_BYTES = 120, MAX_LABEL_BYTES = 255, USUAL_SCALE = 10 };

#define DOUBT "cannot tell whether the model should read '%.80s'; give --state-column for each column that it should"

/* What a name is: that of an id or state column, of a question, or of a question's option. */
typedef enum { ID = 1, STATE = 2, QUESTION = 4, OPTION = 8 } role;

static bool same_key(const pippin_json_member *a, const pippin_json_member *b) {
    return a->key_size == b->key_size && !memcmp(a->key, b->key, a->key_size);
}

const pippin_json *pippin_rows_member(const pippin_json *object, const pippin_json_member *like, size_t place) {
    if (!pippin_json_is(object, PIPPIN_JSON_OBJECT)) return NULL;
    if (place < object->count && same_key(&object->members[place], like)) return &object->members[place].value;
    for (size_t i = 0; i < object->count; i++)
        if (same_key(&object->members[i], like)) return &object->members[i].value;
    for (size_t i = 0; i < object->count; i++)
        if (pippin_same_name(object->members[i].key, like->key)) return &object->members[i].value;
    return NULL;
}

const pippin_json *pippin_rows_cell(const pippin_json *row, const char *name) {
    return pippin_rows_member(row, &(pippin_json_member){.key = name, .key_size = strlen(name)}, 0);
}

static const char *fold(pippin_arena *arena, const char *name) {
    return pippin_cli_need((void *)pippin_fold_name(arena, name));
}

static void *get(const pippin_map *map, const char *key) { return pippin_map_get(map, key, strlen(key)); }

static void put(pippin_map *map, const char *key, const void *value) {
    if (!pippin_map_put(map, key, strlen(key), (void *)value)) pippin_cli_need(NULL);
}

const char *pippin_rows_repeated(pippin_arena *arena, const pippin_json *object, bool folded) {
    pippin_map seen = {0};
    const char *repeated = NULL;
    for (size_t i = 0; i < object->count && !repeated; i++) {
        const char *name = object->members[i].key, *key = folded ? fold(arena, name) : name;
        if (get(&seen, key)) repeated = name;
        put(&seen, key, key);
    }
    pippin_map_free(&seen);
    return repeated;
}

/* The first of `names` that `row` lacks, or NULL. */
static const char *first_missing(pippin_arena *arena, const pippin_json *row, pippin_cli_list names) {
    pippin_map present = {0};
    for (size_t i = 0; names.count && row->kind == PIPPIN_JSON_OBJECT && i < row->count; i++)
        put(&present, fold(arena, row->members[i].key), row);
    const char *missing = NULL;
    for (size_t i = 0; i < names.count && !missing; i++)
        if (!get(&present, fold(arena, names.items[i]))) missing = names.items[i];
    pippin_map_free(&present);
    return missing;
}

static void give_role(pippin_arena *arena, pippin_row_plan *plan, const char *name, role given) {
    const char *key = fold(arena, name);
    unsigned *roles = get(&plan->names, key);
    if (!roles) put(&plan->names, key, roles = pippin_cli_need(pippin_arena_new(arena, unsigned, 1)));
    *roles |= given;
}

static void add_question(pippin_arena *arena, pippin_row_plan *plan, const pippin_json_member *question) {
    static const char *const truths[] = {"true", "false", "yes", "no"};
    give_role(arena, plan, question->key, QUESTION);
    bool noul = !strcmp(pippin_report_text(&question->value, "type"), "noul");
    for (size_t i = 0; noul && i < PIPPIN_COUNT(truths); i++) give_role(arena, plan, truths[i], OPTION);
    pippin_json choices = pippin_report_part(&question->value, "criteria", PIPPIN_JSON_OBJECT);
    for (size_t i = 0; i < choices.count; i++) give_role(arena, plan, choices.members[i].key, OPTION);
    pippin_json levels = pippin_report_part(&question->value, "criteria", PIPPIN_JSON_ARRAY);
    for (size_t i = 0; i < levels.count; i++)
        if (pippin_json_string(&levels.items[i])) give_role(arena, plan, levels.items[i].text, OPTION);
    plan->most_options = pippin_max(plan->most_options, choices.count + levels.count);
}

/* By default, whatever is no id and no label might be the state. 0 for a column that is not used. */
static unsigned roles_of(pippin_arena *arena, const pippin_row_plan *plan, const char *name, bool unnamed) {
    const unsigned *found = get(&plan->names, fold(arena, name));
    unsigned roles = found ? *found & ~(unsigned)OPTION : 0;
    pippin_column_kind kind = pippin_column_kind_of(name);
    if (!plan->ids.count && kind == PIPPIN_COLUMN_ID && !(roles & STATE)) roles |= ID;
    if (!plan->state.count && !roles && kind != PIPPIN_COLUMN_LABEL && !unnamed) roles = STATE;
    return roles & (ID | STATE);
}

/* The members of `row` with a role, or with none for 0. `header` is a delimited table's columns, and otherwise NULL. */
static pippin_json pick(pippin_arena *arena, const pippin_row_plan *plan, const pippin_json *row,
                        const pippin_json *header, unsigned wanted) {
    if (!pippin_json_is(row, PIPPIN_JSON_OBJECT)) return (pippin_json){PIPPIN_JSON_OBJECT};
    pippin_json_member *picked = pippin_cli_need(pippin_arena_new(arena, pippin_json_member, row->count));
    size_t count = 0;
    for (size_t i = 0; i < row->count; i++) {
        bool unnamed = header && !pippin_json_is_set(&header->members[i].value);
        unsigned roles = roles_of(arena, plan, row->members[i].key, unnamed);
        if (wanted ? roles & wanted : !roles) picked[count++] = row->members[i];
    }
    return (pippin_json){.kind = PIPPIN_JSON_OBJECT, .count = count, .members = picked};
}

/* Labels are also kept as an option's place from 0 or 1, as a rating, or as -1 and 1; and pandas writes 2 as 2.0. */
static bool is_label_number(const pippin_row_plan *plan, const char *text) {
    char *end;
    long number = strtol(text, &end, 10);
    if (end == text) return false;
    if (*end == '.' || *end == ',') end += 1 + strspn(end + 1, "0");
    return !end[strspn(end, " ")] && number >= -1 && number <= (long)pippin_max(plan->most_options, USUAL_SCALE);
}

static bool is_option(pippin_arena *arena, const pippin_row_plan *plan, const pippin_json *cell) {
    const char *text = cell->kind == PIPPIN_JSON_BOOL      ? "true"
                       : cell->kind == PIPPIN_JSON_INTEGER ? cell->text
                                                           : pippin_json_string(cell);
    if (!text || !*text || strlen(text) > MAX_LABEL_BYTES) return false;
    const unsigned *roles = get(&plan->names, fold(arena, text));
    return (roles && *roles & OPTION) || is_label_number(plan, text);
}

/* Among the default columns, one that may be a label, or the only one that matters. NULL if there is none. */
static const char *find_doubtful(pippin_arena *arena, const pippin_row_plan *plan, const pippin_json *state) {
    for (size_t i = 0; !plan->state.count && state->count > 1 && i < state->count; i++) {
        const pippin_json_member *cell = &state->members[i];
        pippin_column_kind kind = pippin_column_kind_of(cell->key);
        if (kind == PIPPIN_COLUMN_DOUBTFUL || (kind != PIPPIN_COLUMN_TEXT && is_option(arena, plan, &cell->value)))
            return cell->key;
    }
    return NULL;
}

pippin_json pippin_rows_ids(pippin_arena *arena, const pippin_row_plan *plan, const pippin_json *row) {
    return pick(arena, plan, row, NULL, ID);
}

static const pippin_json *header_of(const pippin_batch *batch) {
    return pippin_table_is_json(batch->table) ? NULL : pippin_table_columns(batch->table);
}

pippin_json pippin_rows_id_columns(const pippin_batch *batch, const pippin_row_plan *plan) {
    pippin_arena *arena = &batch->cli->arena;
    pippin_json found = pippin_rows_ids(arena, plan, pippin_table_columns(batch->table));
    pippin_json_member *all =
        pippin_cli_need(pippin_arena_new(arena, pippin_json_member, found.count + plan->ids.count));
    if (found.count) memcpy(all, found.members, found.count * sizeof *all);
    found.members = all;
    /* Later JSON rows may have what the first lacks. */
    for (const char *name; (name = first_missing(arena, &found, plan->ids));)
        all[found.count++] = (pippin_json_member){name, strlen(name)};
    return found;
}

pippin_json pippin_rows_state_columns(const pippin_batch *batch, const pippin_row_plan *plan) {
    return pick(&batch->cli->arena, plan, pippin_table_columns(batch->table), header_of(batch), STATE);
}

static const char *list_names(pippin_cli *cli, const pippin_json *columns) {
    const char *text = columns->count ? "" : "none";
    for (size_t i = 0; i < columns->count; i++) {
        if (strlen(text) > LISTED_BYTES) return pippin_cli_format(cli, "%s, ...", text);
        text = pippin_cli_format(cli, "%s%s%.40s", text, i ? ", " : "", columns->members[i].key);
    }
    return text;
}

static pippin_status check_present(pippin_batch *batch, pippin_cli_list names) {
    const pippin_json *columns = pippin_table_columns(batch->table);
    const char *missing = first_missing(&batch->cli->arena, columns, names);
    if (missing && header_of(batch))
        return pippin_fail(batch->cli->err, PIPPIN_ERR_ARGUMENT,
                           "%s: no column is named '%s'; there are: %s (see --header-line)", batch->name, missing,
                           list_names(batch->cli, columns));
    if (missing) pippin_note_printable("%s: the first row has no '%s'", batch->name, missing);
    return PIPPIN_OK;
}

static pippin_status check_distinct(pippin_batch *batch, const pippin_json *columns) {
    const char *name = pippin_rows_repeated(&batch->cli->arena, columns, true);
    if (!name) return PIPPIN_OK;
    return pippin_fail(batch->cli->err, PIPPIN_ERR_FORMAT, "%s: two columns are named '%s'; rename one", batch->name,
                       name);
}

static pippin_status check_requests(pippin_batch *batch, const pippin_json *header) {
    pippin_cli *cli = batch->cli;
    if (pippin_rows_cell(header, "questions")) return check_distinct(batch, header);
    return pippin_fail(cli->err, PIPPIN_ERR_ARGUMENT,
                       "%s: this is a table without a 'questions' column; give --questions, or see --header-line",
                       batch->name);
}

pippin_status pippin_rows_check(pippin_batch *batch, pippin_row_plan *plan) {
    static const char *const taken[] = {"model", "answers", "usage", "line", "error"};
    pippin_cli *cli = batch->cli;
    for (size_t i = 0; i < plan->ids.count; i++) give_role(&cli->arena, plan, plan->ids.items[i], ID);
    for (size_t i = 0; i < PIPPIN_COUNT(taken); i++)
        if (get(&plan->names, taken[i]))
            return pippin_fail(cli->err, PIPPIN_ERR_ARGUMENT, "'%s' cannot be an id column: results use that name",
                               taken[i]);
    for (size_t i = 0; i < plan->state.count; i++) give_role(&cli->arena, plan, plan->state.items[i], STATE);
    for (size_t i = 0; i < plan->labels.count; i++) {
        if (plan->state.count && roles_of(&cli->arena, plan, plan->labels.items[i], false) & STATE)
            pippin_cli_wrong_usage(cli, "'%s' cannot be both the state and a label", plan->labels.items[i]);
        give_role(&cli->arena, plan, plan->labels.items[i], QUESTION);
    }
    for (size_t i = 0; plan->questions && i < plan->questions->count; i++)
        add_question(&cli->arena, plan, &plan->questions->members[i]);

    const pippin_json *columns = pippin_table_columns(batch->table), *header = header_of(batch);
    PIPPIN_TRY(check_present(batch, plan->state));
    PIPPIN_TRY(check_present(batch, plan->ids));
    PIPPIN_TRY(check_present(batch, plan->labels));
    if (!plan->questions) return header ? check_requests(batch, header) : PIPPIN_OK;
    pippin_json ids = pick(&cli->arena, plan, columns, header, ID);
    pippin_json state = pick(&cli->arena, plan, columns, header, STATE);
    pippin_json unused = pick(&cli->arena, plan, columns, header, 0);
    PIPPIN_TRY(check_distinct(batch, &ids));
    PIPPIN_TRY(check_distinct(batch, &state));
    const char *doubtful = find_doubtful(&cli->arena, plan, &state);
    if (doubtful)
        return pippin_fail(cli->err, PIPPIN_ERR_ARGUMENT, "%s: " DOUBT ", of: %s", batch->name, doubtful,
                           list_names(cli, columns));
    if (header && !state.count)
        return pippin_fail(cli->err, PIPPIN_ERR_ARGUMENT, "%s: there are only ids and labels: %s; give --state-column",
                           batch->name, list_names(cli, columns));
    if (columns->count && !plan->state.count)
        pippin_note_printable("%s: state: %s; id: %s; not shown to the model: %s (see --state-column)", batch->name,
                              list_names(cli, &state), list_names(cli, &ids), list_names(cli, &unused));
    return PIPPIN_OK;
}

/* Text that is no JSON stays text. If it was meant as an object, the row's fault says what is wrong with it. */
static const pippin_json *unwrap(pippin_batch *batch, const char *key, bool is_object) {
    const pippin_json *value = pippin_rows_cell(batch->row.value, key), *inner;
    if (!pippin_json_is(value, PIPPIN_JSON_STRING)) return value;
    if (is_object && !value->count) return NULL; /* An empty cell. */
    pippin_error cause;
    pippin_status status = is_object
                               ? pippin_json_parse_verbatim(&batch->arena, value->text, value->count, &inner, &cause)
                               : pippin_json_parse(&batch->arena, value->text, value->count, &inner, &cause);
    if (status == PIPPIN_ERR_NOMEM) pippin_cli_need(NULL);
    if (status != PIPPIN_OK && is_object) pippin_batch_fault(batch, "%s: %s", key, cause.message);
    return status == PIPPIN_OK && inner->kind >= PIPPIN_JSON_STRING ? inner : value;
}

const pippin_json *pippin_rows_object(pippin_batch *batch, const char *key) { return unwrap(batch, key, true); }

/* With room for `more` members. */
static pippin_json *make_request(pippin_batch *batch, const pippin_json *state, const pippin_json *questions,
                                 size_t more) {
    pippin_json_member *members = pippin_cli_need(pippin_arena_new(&batch->arena, pippin_json_member, 2 + more));
    pippin_json *request = pippin_cli_need(pippin_arena_new(&batch->arena, pippin_json, 1));
    *request = (pippin_json){.kind = PIPPIN_JSON_OBJECT, .members = members};
    if (state) members[request->count++] = (pippin_json_member){"state", strlen("state"), *state};
    if (questions) members[request->count++] = (pippin_json_member){"questions", strlen("questions"), *questions};
    return request;
}

/* The decider judges whatever else a request holds. A row with labels is one of a data set, which may hold anything. */
static void pass_on_members(pippin_batch *batch, const pippin_row_plan *plan, pippin_json *request) {
    const pippin_json *row = batch->row.value;
    for (size_t i = 0; i < row->count; i++)
        if (pippin_column_kind_of(row->members[i].key) == PIPPIN_COLUMN_LABEL) return;
    for (const pippin_json_member *at = row->members; at < row->members + row->count; at++) {
        bool empty = at->value.kind == PIPPIN_JSON_STRING && !at->value.count;
        if (!empty && !pippin_same_name(at->key, "state") && !pippin_same_name(at->key, "questions") &&
            !(roles_of(&batch->arena, plan, at->key, false) & ID))
            ((pippin_json_member *)request->members)[request->count++] = *at;
    }
}

static bool is_blank(const pippin_json *state) {
    for (size_t i = 0; i < state->count; i++) {
        const pippin_json *cell = &state->members[i].value;
        bool text = cell->kind == PIPPIN_JSON_STRING;
        if (text ? strspn(cell->text, " \t\n") < cell->count : pippin_json_is_set(cell)) return false;
    }
    return true;
}

static const pippin_json *request_from_columns(pippin_batch *batch, const pippin_row_plan *plan) {
    const pippin_json *row = batch->row.value;
    const char *missing = first_missing(&batch->arena, row, plan->state);
    if (!missing && row->kind != PIPPIN_JSON_OBJECT) return make_request(batch, row, plan->questions, 0);
    pippin_json state = pick(&batch->arena, plan, row, header_of(batch), STATE);
    const char *doubtful = find_doubtful(&batch->arena, plan, &state);
    if (missing)
        pippin_batch_fault(batch, "the row has no '%s'", missing);
    else if (doubtful)
        pippin_batch_fault(batch, DOUBT, doubtful);
    else if (is_blank(&state))
        pippin_batch_fault(batch, "the state is empty");
    if (batch->faults.size) return NULL;
    return make_request(batch, state.count == 1 ? &state.members[0].value : &state, plan->questions, 0);
}

const pippin_json *pippin_rows_request(pippin_batch *batch, const void *context) {
    const pippin_row_plan *plan = context;
    const pippin_json *row = batch->row.value;
    if (batch->row.fault) {
        pippin_batch_fault(batch, "%s", batch->row.fault);
        return NULL;
    }
    bool whole_file = false; /* A lone list could be the rows, or one state. A failed read shows at the next row. */
    if (row->kind == PIPPIN_JSON_ARRAY && batch->rows_read == 1) pippin_table_at_end(batch->table, &whole_file, NULL);
    if (whole_file) {
        pippin_batch_fault(batch, "the file is one JSON list; put each row on its own line, as `jq -c '.[]'` does");
        return NULL;
    }
    if (plan->questions) return request_from_columns(batch, plan);
    if (row->kind != PIPPIN_JSON_OBJECT) {
        pippin_batch_fault(batch, "a request is an object with a state and questions");
        return NULL;
    }
    /* Only where the questions are JSON in a string is the state taken to be so too. */
    bool wrapped = pippin_json_string(pippin_rows_cell(row, "questions"));
    const pippin_json *state = wrapped ? unwrap(batch, "state", false) : pippin_rows_cell(row, "state");
    const pippin_json *questions = pippin_rows_object(batch, "questions");
    if (batch->faults.size) return NULL;
    pippin_json *request = make_request(batch, state, questions ? questions : plan->own_questions, row->count);
    pass_on_members(batch, plan, request);
    return request;
}

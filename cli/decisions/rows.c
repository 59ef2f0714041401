#include "decisions/rows.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "base/map.h"
#include "decisions/printable.h"

enum { LISTED_BYTES = 120 };

typedef enum { ID, STATE, UNUSED } role;

static bool same_key(const pippin_json_member *a, const pippin_json_member *b) {
    return a->key_size == b->key_size && !memcmp(a->key, b->key, a->key_size);
}

const pippin_json *pippin_rows_member(const pippin_json *object, const pippin_json_member *like) {
    for (size_t i = 0; pippin_json_is(object, PIPPIN_JSON_OBJECT) && i < object->count; i++)
        if (same_key(&object->members[i], like)) return &object->members[i].value;
    return NULL;
}

static bool is_listed(pippin_cli_list names, const char *name) {
    for (size_t i = 0; i < names.count; i++)
        if (!strcasecmp(names.items[i], name)) return true;
    return false;
}

static bool has_column(const pippin_json *row, const char *name) {
    for (size_t i = 0; i < row->count; i++)
        if (!strcasecmp(row->members[i].key, name)) return true;
    return false;
}

/* id, ticket_id, "Ticket ID" and ticketId, but not "paid". */
static bool is_like_id(const char *name) {
    size_t size = strlen(name);
    if (size < 2 || strcasecmp(name + size - 2, "id") != 0) return false;
    return size == 2 || strchr("_- .", name[size - 3]) || (name[size - 2] == 'I' && islower((uint8_t)name[size - 3]));
}

static bool is_id(const pippin_row_plan *plan, const char *name) {
    return plan->ids.count ? is_listed(plan->ids, name) : is_like_id(name) && !is_listed(plan->state, name);
}

/* The members of `row` with a role. `header` is a delimited table's columns, and otherwise NULL. */
static pippin_json pick(pippin_arena *arena, const pippin_row_plan *plan, const pippin_json *row,
                        const pippin_json *header, role wanted) {
    if (!pippin_json_is(row, PIPPIN_JSON_OBJECT)) return (pippin_json){PIPPIN_JSON_OBJECT};
    pippin_json_member *picked = pippin_cli_need(pippin_arena_new(arena, pippin_json_member, row->count));
    bool has_state = has_column(row, "state") && !is_id(plan, "state");
    size_t count = 0;
    for (size_t i = 0; i < row->count; i++) {
        const char *name = row->members[i].key;
        bool id = is_id(plan, name), named = !header || pippin_json_is_set(&header->members[i].value);
        bool state = plan->state.count ? is_listed(plan->state, name)
                     : has_state       ? !strcasecmp(name, "state")
                                       : !id && named;
        if (wanted == ID ? id : wanted == STATE ? state : !id && !state) picked[count++] = row->members[i];
    }
    return (pippin_json){PIPPIN_JSON_OBJECT, count, .members = picked};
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
    for (size_t i = 0; i < plan->ids.count; i++) /* Later JSON rows may have what the first lacks. */
        if (!has_column(&found, plan->ids.items[i]))
            all[found.count++] = (pippin_json_member){plan->ids.items[i], strlen(plan->ids.items[i])};
    return found;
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
    for (size_t i = 0; i < names.count; i++) {
        if (has_column(columns, names.items[i])) continue;
        if (header_of(batch))
            return pippin_fail(batch->cli->err, PIPPIN_ERR_ARGUMENT, "%s: no column is named '%s'; there are: %s",
                               batch->name, names.items[i], list_names(batch->cli, columns));
        pippin_note_printable("%s: the first row has no '%s'", batch->name, names.items[i]);
    }
    return PIPPIN_OK;
}

static pippin_status check_distinct(pippin_batch *batch, const pippin_json *columns) {
    pippin_map seen = {0};
    pippin_status status = PIPPIN_OK;
    for (size_t i = 0; i < columns->count && status == PIPPIN_OK; i++) {
        const pippin_json_member *column = &columns->members[i];
        if (pippin_map_get(&seen, column->key, column->key_size))
            status = pippin_fail(batch->cli->err, PIPPIN_ERR_FORMAT, "%s: two columns are named '%s'; rename one",
                                 batch->name, column->key);
        else if (!pippin_map_put(&seen, column->key, column->key_size, batch))
            status = pippin_fail_nomem(batch->cli->err);
    }
    pippin_map_free(&seen);
    return status;
}

pippin_status pippin_rows_check(pippin_batch *batch, const pippin_row_plan *plan) {
    static const char *const taken[] = {"model", "answers", "usage", "line", "error"};
    pippin_cli *cli = batch->cli;
    const pippin_json *columns = pippin_table_columns(batch->table), *header = header_of(batch);
    for (size_t i = 0; i < PIPPIN_COUNT(taken); i++)
        if (is_listed(plan->ids, taken[i]))
            return pippin_fail(cli->err, PIPPIN_ERR_ARGUMENT, "'%s' cannot be an id column: results use that name",
                               taken[i]);
    PIPPIN_TRY(check_present(batch, plan->state));
    PIPPIN_TRY(check_present(batch, plan->ids));
    if (!plan->questions) {
        if (!header || has_column(header, "questions")) return PIPPIN_OK;
        return pippin_fail(cli->err, PIPPIN_ERR_ARGUMENT, "%s: this is a table, and holds no requests%s", batch->name,
                           strcmp(cli->command->name, "decide") ? "" : "; give --questions");
    }
    pippin_json ids = pick(&cli->arena, plan, columns, header, ID);
    pippin_json state = pick(&cli->arena, plan, columns, header, STATE);
    pippin_json unused = pick(&cli->arena, plan, columns, header, UNUSED);
    PIPPIN_TRY(check_distinct(batch, &ids));
    PIPPIN_TRY(check_distinct(batch, &state));
    if (header && !state.count)
        return pippin_fail(cli->err, PIPPIN_ERR_ARGUMENT, "%s: every column is an id; give --state-column",
                           batch->name);
    if (columns->count && !plan->state.count)
        pippin_note_printable("%s: state: %s; id: %s; unused: %s (see --state-column)", batch->name,
                              list_names(cli, &state), list_names(cli, &ids), list_names(cli, &unused));
    return PIPPIN_OK;
}

static const pippin_json *unwrap(pippin_batch *batch, const pippin_json *value) {
    const pippin_json *inner;
    if (!pippin_json_is(value, PIPPIN_JSON_STRING)) return value;
    pippin_status status = pippin_json_parse(&batch->arena, value->text, value->count, &inner, NULL);
    if (status == PIPPIN_ERR_NOMEM) pippin_cli_need(NULL);
    return status == PIPPIN_OK && inner->kind >= PIPPIN_JSON_STRING ? inner : value;
}

const pippin_json *pippin_rows_object(pippin_batch *batch, const char *key) {
    return unwrap(batch, pippin_json_get(batch->row.value, key));
}

static const pippin_json *make_request(pippin_batch *batch, const pippin_json *state, const pippin_json *questions) {
    pippin_json_member *members = pippin_cli_need(pippin_arena_new(&batch->arena, pippin_json_member, 2));
    pippin_json *request = pippin_cli_need(pippin_arena_new(&batch->arena, pippin_json, 1));
    *request = (pippin_json){PIPPIN_JSON_OBJECT, .members = members};
    if (state) members[request->count++] = (pippin_json_member){"state", strlen("state"), *state};
    if (questions) members[request->count++] = (pippin_json_member){"questions", strlen("questions"), *questions};
    return request;
}

static bool is_blank(const pippin_json *state) {
    for (size_t i = 0; i < state->count; i++) {
        const pippin_json *cell = &state->members[i].value;
        if (cell->kind != PIPPIN_JSON_STRING || strspn(cell->text, " \t\n") < cell->count) return false;
    }
    return true;
}

static const pippin_json *request_from_columns(pippin_batch *batch, const pippin_row_plan *plan) {
    const pippin_json *row = batch->row.value;
    for (size_t i = 0; i < plan->state.count; i++)
        if (row->kind != PIPPIN_JSON_OBJECT || !has_column(row, plan->state.items[i]))
            pippin_batch_fault(batch, "the row has no '%s'", plan->state.items[i]);
    if (batch->faults.size) return NULL;
    if (row->kind != PIPPIN_JSON_OBJECT) return make_request(batch, row, plan->questions);
    pippin_json state = pick(&batch->arena, plan, row, header_of(batch), STATE);
    if (is_blank(&state)) {
        pippin_batch_fault(batch, "the state is empty");
        return NULL;
    }
    return make_request(batch, state.count == 1 ? &state.members[0].value : &state, plan->questions);
}

const pippin_json *pippin_rows_request(pippin_batch *batch, const pippin_row_plan *plan) {
    const pippin_json *row = batch->row.value;
    if (batch->faults.size) return NULL;
    bool whole_file = false; /* A lone list could be the rows, or one state. A failed read shows at the next row. */
    if (row->kind == PIPPIN_JSON_ARRAY && batch->rows == 1) pippin_table_at_end(batch->table, &whole_file, NULL);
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
    const pippin_json *state = pippin_json_get(row, "state");
    if (pippin_json_string(pippin_json_get(row, "questions"))) state = unwrap(batch, state);
    return make_request(batch, state, pippin_rows_object(batch, "questions"));
}

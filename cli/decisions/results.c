#include "decisions/results.h"

#include <assert.h>
#include <string.h>

#include "decisions/rows.h"
#include "report.h"
#include "screen.h"
#include "tables/csv.h"

enum { BAR_WIDTH = 24, LEGEND_BYTES = 44 };

void pippin_result_json(pippin_buffer *out, const pippin_result *result) {
    pippin_json_writer json = {.out = out};
    pippin_json_begin_object(&json, NULL);
    pippin_report_put_members(&json, &result->ids);
    if (result->numbered || !result->reply) pippin_json_put_int(&json, "line", (int64_t)result->line);
    if (result->reply)
        pippin_report_put_members(&json, result->reply);
    else
        pippin_json_put_string(&json, "error", result->faults);
    pippin_json_end_object(&json);
    pippin_buffer_add_byte(out, '\n');
}

/* Every cell but a row's last, the error, is followed by its comma. */
static void put_cell(pippin_buffer *out, const pippin_json *value) {
    if (pippin_json_string(value)) {
        pippin_csv_put_text(out, value->text, value->count);
    } else if (pippin_json_is_set(value)) {
        pippin_buffer text = {0};
        pippin_json_put_value(&(pippin_json_writer){.out = &text}, NULL, value);
        pippin_csv_put_text(out, pippin_cli_need(text.failed ? NULL : text.data), text.size);
        pippin_buffer_free(&text);
    }
    pippin_buffer_add_byte(out, ',');
}

static void put_ids(pippin_buffer *out, const pippin_result_columns *columns, const pippin_result *result) {
    for (size_t i = 0; i < columns->ids.count; i++)
        put_cell(out, pippin_rows_member(&result->ids, &columns->ids.members[i], i));
    if (!columns->ids.count || !columns->answers) pippin_buffer_format(out, "%llu,", (unsigned long long)result->line);
}

static void end_row(pippin_buffer *out, uint64_t line, const char *fault) {
    pippin_buffer text = {0};
    if (*fault) pippin_buffer_format(&text, "line %llu: %s", (unsigned long long)line, fault);
    pippin_csv_put_text(out, pippin_buffer_text(&text), text.size);
    out->failed |= text.failed;
    pippin_buffer_free(&text);
    pippin_buffer_add_byte(out, '\n');
}

static void add_name(pippin_buffer *names, const char *name) {
    pippin_buffer_add(names, &(pippin_json_member){.key = name, .key_size = strlen(name)}, sizeof(pippin_json_member));
}

pippin_json pippin_result_csv_names(pippin_cli *cli, const pippin_result_columns *columns) {
    static const char *const of_requests[] = {"question", "type", "answer", "confidence", "probabilities"};
    pippin_buffer names = {0};
    for (size_t i = 0; i < columns->ids.count; i++) add_name(&names, columns->ids.members[i].key);
    if (!columns->ids.count || !columns->answers) add_name(&names, "line");
    for (size_t i = 0; !columns->answers && i < PIPPIN_COUNT(of_requests); i++) add_name(&names, of_requests[i]);
    for (size_t i = 0; columns->answers && i < columns->answers->count; i++)
        add_name(&names, pippin_report_text(&columns->answers->items[i], "name"));
    add_name(&names, "error");
    pippin_json all = {PIPPIN_JSON_OBJECT, names.size / sizeof(pippin_json_member)};
    all.members = pippin_cli_need(names.failed ? NULL : pippin_arena_copy(&cli->arena, names.data, names.size));
    pippin_buffer_free(&names);
    return all;
}

void pippin_result_csv_header(pippin_buffer *out, const pippin_json *names) {
    for (size_t i = 0; i < names->count; i++) {
        pippin_csv_put_text(out, names->members[i].key, names->members[i].key_size);
        pippin_buffer_add_byte(out, i + 1 < names->count ? ',' : '\n');
    }
}

/* The member that is named after the type. */
static const pippin_json *value_of(const pippin_json *answer) {
    return pippin_json_get(answer, "error") ? NULL : pippin_json_get(answer, pippin_report_text(answer, "type"));
}

/* The member of `object` whose index a column gives under `key`; `object` itself where it gives none. */
static const pippin_json *follow(const pippin_json *object, const pippin_json *column, const char *key) {
    int64_t index;
    if (!object || !pippin_json_int(pippin_json_get(column, key), &index)) return object;
    assert(object->kind == PIPPIN_JSON_OBJECT && (size_t)index < object->count);
    return &object->members[index].value;
}

static void put_wide_row(pippin_buffer *out, const pippin_result_columns *columns, const pippin_result *result) {
    put_ids(out, columns, result);
    for (size_t i = 0; i < columns->answers->count; i++) {
        const pippin_json *column = &columns->answers->items[i];
        const pippin_json *answer = follow(pippin_json_get(result->reply, "answers"), column, "question");
        put_cell(out, follow(pippin_json_get(answer, pippin_report_text(column, "member")), column, "option"));
    }
    end_row(out, result->line, result->faults);
}

static void put_long_row(pippin_buffer *out, const pippin_result_columns *columns, const pippin_result *result,
                         const pippin_json_member *answer) {
    put_ids(out, columns, result);
    put_cell(out, &(pippin_json){.kind = PIPPIN_JSON_STRING, .count = answer->key_size, .text = answer->key});
    put_cell(out, pippin_json_get(&answer->value, "type"));
    put_cell(out, value_of(&answer->value));
    put_cell(out, pippin_json_get(&answer->value, "confidence"));
    put_cell(out, pippin_json_get(&answer->value, "probabilities"));
    end_row(out, result->line, result->reply ? pippin_report_text(&answer->value, "error") : result->faults);
}

void pippin_result_csv(pippin_buffer *out, const pippin_result_columns *columns, const pippin_result *result) {
    if (columns->answers) {
        put_wide_row(out, columns, result);
        return;
    }
    pippin_json answers = pippin_report_part(result->reply, "answers", PIPPIN_JSON_OBJECT);
    if (!result->reply) put_long_row(out, columns, result, &(pippin_json_member){""});
    for (size_t i = 0; i < answers.count; i++) put_long_row(out, columns, result, &answers.members[i]);
}

/* The label comes last, so that bars line up whatever its width. */
static void put_bar(pippin_buffer *out, double probability, const char *label, size_t size, const pippin_json *legend) {
    int filled = (int)(probability * BAR_WIDTH + 0.5);
    pippin_buffer_add_text(out, "  ");
    for (int i = 0; i < BAR_WIDTH; i++) pippin_buffer_add_byte(out, i < filled ? '#' : '.');
    pippin_buffer_format(out, " %5.1f%%  ", 100 * probability);
    pippin_add_printable(out, label, size, false);
    if (pippin_json_is(legend, PIPPIN_JSON_STRING)) {
        size_t shown = legend->count > LEGEND_BYTES ? LEGEND_BYTES - strlen("...") : legend->count;
        while (shown && (legend->text[shown] & 0xc0) == 0x80) shown--;
        pippin_buffer_add_text(out, ": ");
        pippin_add_printable(out, legend->text, shown, false);
        if (shown < legend->count) pippin_buffer_add_text(out, "...");
    }
    pippin_buffer_add_byte(out, '\n');
}

static void put_answer(pippin_buffer *out, const pippin_json *answer) {
    const pippin_json *value = value_of(answer);
    pippin_json probabilities = pippin_report_part(answer, "probabilities", PIPPIN_JSON_OBJECT);
    double number = 0;
    pippin_json_number(value, &number);
    if (!value) {
        pippin_buffer_format(out, "not answered (%s)\n", pippin_report_text(answer, "error"));
        return;
    }
    if (!probabilities.count) {
        pippin_buffer_add_text(out, number > 0.5 ? "yes\n" : "no\n");
        put_bar(out, number, "yes", strlen("yes"), NULL);
        put_bar(out, 1 - number, "no", strlen("no"), NULL);
        return;
    }
    if (value->kind == PIPPIN_JSON_STRING)
        pippin_add_printable(out, value->text, value->count, false);
    else
        pippin_buffer_format(out, "%.2f from 0 to %zu", number, probabilities.count - 1);
    pippin_buffer_format(out, " (confidence %.2f)\n", pippin_report_number(answer, "confidence"));
    for (size_t i = 0; i < probabilities.count; i++) {
        const pippin_json_member *option = &probabilities.members[i];
        pippin_json_number(&option->value, &number);
        put_bar(out, number, option->key, option->key_size,
                pippin_rows_member(pippin_json_get(answer, "legend"), option, i));
    }
}

void pippin_result_bars(pippin_buffer *out, const pippin_result *result) {
    pippin_json answers = pippin_report_part(result->reply, "answers", PIPPIN_JSON_OBJECT);
    if (result->numbered) pippin_buffer_format(out, "line %llu\n", (unsigned long long)result->line);
    if (result->ids.count) {
        pippin_buffer ids = {0};
        pippin_json_put_value(&(pippin_json_writer){.out = &ids, .spaced = true}, NULL, &result->ids);
        pippin_buffer_add_byte(&ids, '\n');
        pippin_add_printable(out, ids.data, ids.size, true);
        out->failed |= ids.failed;
        pippin_buffer_free(&ids);
    }
    for (size_t i = 0; i < answers.count; i++) {
        if (i) pippin_buffer_add_byte(out, '\n');
        pippin_add_printable(out, answers.members[i].key, answers.members[i].key_size, false);
        pippin_buffer_add_text(out, ": ");
        put_answer(out, &answers.members[i].value);
    }
}

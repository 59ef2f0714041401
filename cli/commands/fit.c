#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/names.h"
#include "commands/commands.h"
#include "decisions/figures.h"
#include "decisions/questions.h"
#include "model.h"
#include "progress.h"
#include "report.h"
#include "screen.h"

typedef struct {
    pippin_cli *cli;
    const char *table, *output;
    pippin_hub_request encoder;
    pippin_questions_file questions;
    pippin_batch_options reading;
    pippin_fit_options options;
    pippin_convert_options convert;

    pippin_batch batch;
    pippin_row_plan plan;
    pippin_buffer examples;
    pippin_bar bar;
} job;

static const char *spell(pippin_cli *cli, const pippin_json *value, bool sort_keys) {
    pippin_buffer text = {0};
    pippin_json_put_value(&(pippin_json_writer){.out = &text, .sort_keys = sort_keys}, NULL, value);
    return pippin_cli_keep(&cli->arena, &text);
}

static pippin_cli_list keys_of(pippin_cli *cli, const pippin_json *object) {
    const char **keys = pippin_cli_need((void *)pippin_arena_new(&cli->arena, const char *, object->count));
    for (size_t i = 0; i < object->count; i++) keys[i] = object->members[i].key;
    return (pippin_cli_list){keys, object->count};
}

/* A question is named as --questions spells it, or else after its column. A lone one takes a lone column of any name.
 */
static const char **name_questions(job *j, const pippin_json *given) {
    pippin_cli_list columns = j->plan.labels;
    const char **ids = pippin_cli_need((void *)pippin_arena_new(&j->cli->arena, const char *, columns.count));
    for (size_t i = 0; i < columns.count; i++) {
        ids[i] = columns.items[i];
        for (size_t k = 0; given && k < given->count; k++)
            if (pippin_same_name(given->members[k].key, ids[i]) || (columns.count == 1 && given->count == 1))
                ids[i] = given->members[k].key;
    }
    return ids;
}

static void add_example(job *j) {
    pippin_arena *arena = &j->cli->arena;
    const pippin_json *state = pippin_json_get(j->batch.request, "state");
    const char **labels = pippin_cli_need((void *)pippin_arena_new(arena, const char *, j->plan.labels.count));
    for (size_t i = 0; i < j->plan.labels.count; i++) {
        labels[i] = pippin_label_text(arena, pippin_rows_cell(j->batch.row.value, j->plan.labels.items[i]), false);
        if (labels[i] && !*labels[i]) pippin_batch_fault(&j->batch, "'%s' is not one label", j->plan.labels.items[i]);
    }
    if (state->kind < PIPPIN_JSON_STRING) pippin_batch_fault(&j->batch, "state must be text, an object, or an array");
    bool is_text = state->kind == PIPPIN_JSON_STRING;
    const char *text =
        is_text ? pippin_cli_need(pippin_arena_copy(arena, state->text, state->count)) : spell(j->cli, state, true);
    pippin_example example = {text, is_text ? state->count : strlen(text), labels, j->batch.row.line};
    memcpy(pippin_cli_need(pippin_buffer_extend(&j->examples, sizeof example)), &example, sizeof example);
}

/* A bad row ends the run, since a model that lacks it would look the same. */
static pippin_status read_table(job *j, pippin_fit_data *data) {
    static const pippin_json no_questions = {PIPPIN_JSON_OBJECT};
    pippin_cli *cli = j->cli;
    const pippin_json *given = NULL;
    PIPPIN_TRY(pippin_questions_read(cli, j->questions, j->table, &given));
    if (given) j->options.questions = spell(cli, given, false);
    if (given && !j->plan.labels.count) j->plan.labels = keys_of(cli, given);
    j->plan.questions = &no_questions;
    PIPPIN_TRY(pippin_questions_open_table(cli, &j->batch, &j->plan, j->table,
                                           pippin_batch_reading(cli, j->table, &j->reading), NULL));
    pippin_batch_start(&j->batch, pippin_rows_request, &j->plan);
    while (j->batch.rows <= PIPPIN_FIT_MAX_EXAMPLES) {
        PIPPIN_TRY(pippin_batch_next(&j->batch, 0));
        if (!j->batch.row.line) break;
        if (j->batch.request) add_example(j);
    }
    pippin_batch_clear_progress();
    pippin_json columns = pippin_rows_state_columns(&j->batch, &j->plan);
    pippin_cli_list state = keys_of(cli, &columns);
    *data = (pippin_fit_data){(const void *)j->examples.data,
                              j->examples.size / sizeof(pippin_example),
                              name_questions(j, given),
                              j->plan.labels.count,
                              state.items,
                              state.count};
    return pippin_batch_verdict(&j->batch);
}

static void add_option(pippin_buffer *text, const char *name, const char *value) {
    pippin_buffer_format(text, " --%s '", name);
    for (; *value; value++)
        *value == '\'' ? pippin_buffer_add_text(text, "'\\''") : pippin_buffer_add_byte(text, *value);
    pippin_buffer_add_byte(text, '\'');
}

/* For the card, without this machine's paths. */
static const char *write_command(const job *j, const pippin_fit_data *data, const char *repository) {
    static const char *const formats[] = {[PIPPIN_QUANTIZE_FP16] = "fp16", "int8"};
    pippin_buffer text = {0};
    pippin_buffer_format(&text, "pippin fit %s TABLE", repository ? repository : "ENCODER");
    for (size_t i = 0; i < data->state_column_count; i++) add_option(&text, "state-column", data->state_columns[i]);
    for (size_t i = 0; i < j->plan.labels.count; i++) add_option(&text, "label-column", j->plan.labels.items[i]);
    if (j->questions.path) pippin_buffer_add_text(&text, " --questions FILE");
    if (j->options.prompt) add_option(&text, "prompt", j->options.prompt);
    if (j->options.truncate) pippin_buffer_add_text(&text, " --truncate");
    if (j->convert.quantize) add_option(&text, "quantize", formats[j->convert.quantize]);
    pippin_buffer_add_text(&text, " --output DIR");
    return pippin_cli_keep(&j->cli->arena, &text);
}

static bool show_progress(void *user, const char *stage, uint64_t done, uint64_t total) {
    pippin_bar *bar = user;
    if (!bar->label || strcmp(bar->label, stage) != 0) {
        pippin_bar_end(bar);
        *bar = (pippin_bar){.label = stage, .total = total};
    }
    pippin_bar_set(bar, done);
    return !pippin_cli_signal;
}

static void print_report(const pippin_json *report) {
    pippin_json questions = pippin_report_part(report, "questions", PIPPIN_JSON_OBJECT);
    for (size_t i = 0; i < questions.count; i++) {
        const pippin_json *question = &questions.members[i].value;
        const char *type = pippin_report_text(question, "type");
        printf("question     %s: %s", questions.members[i].key, strcmp(type, "noul") ? type : "yes/no");
        if (strcmp(type, "noul") != 0) printf(" of %.0f", pippin_report_number(question, "options"));
        printf(", with figures from held-out rows\n");
        pippin_buffer text = {0};
        pippin_figures_summary(&text, question);
        fputs(pippin_buffer_text(&text), stdout);
        pippin_buffer_free(&text);
        pippin_json notices = pippin_report_part(question, "notices", PIPPIN_JSON_ARRAY);
        for (size_t k = 0; k < notices.count; k++) printf("notice       %s\n", notices.items[k].text);
    }
    const pippin_json *release = pippin_json_get(report, "release");
    char size[16];
    printf("package      %s, %s\n", pippin_report_text(release, "package"),
           pippin_cli_size_text((uint64_t)pippin_report_number(release, "package_bytes"), size));
}

static pippin_status run(job *j) {
    pippin_cli *cli = j->cli;
    pippin_hub_result found;
    PIPPIN_TRY(pippin_hub_locate(cli, &j->encoder, &found));
    j->convert.source_name = found.repository;
    j->convert.source_revision = found.commit ? found.commit : j->encoder.revision;
    double start = pippin_seconds();
    pippin_fit_data data;
    PIPPIN_TRY(read_table(j, &data));
    j->options.command = write_command(j, &data, found.repository);
    signal(SIGXFSZ, SIG_IGN); /* Then a limit on file sizes is an error like a full disk. */
    char *json;
    pippin_status status = pippin_fit(found.path, &data, j->output, &j->options, &json, cli->err);
    pippin_bar_end(&j->bar);
    PIPPIN_TRY(status);
    pippin_cli_note("fitted in %.1f s", pippin_seconds() - start);
    return pippin_report_show(cli, json, print_report);
}

pippin_status pippin_command_fit(pippin_cli *cli) {
    job j = {.cli = cli, .encoder.want = PIPPIN_WANT_CHECKPOINT, .convert = PIPPIN_CONVERT_OPTIONS_INIT};
    j.options = (pippin_fit_options){
        .size = sizeof j.options, .convert = &j.convert, .progress = show_progress, .user = &j.bar};
    int64_t threads = 0;
    int quantize = PIPPIN_QUANTIZE_NONE;
    const pippin_cli_option options[] = {
        {"output", "DIR", "The release to write", .text = &j.output},
        {"state-column", "NAME", "The state; several make an object (default: all but ids and labels)",
         .list = &j.plan.state},
        {"label-column", "NAME", "The right answers to one question; may repeat", .list = &j.plan.labels},
        PIPPIN_QUESTIONS_OPTIONS(&j.questions, "Types, instructions and options (default: from the labels)"),
        {"prompt", "TEXT", "Put this before each state, such as 'query: '", .text = &j.options.prompt},
        {"truncate", NULL, "Cut a state that is past the encoder's length, now and when deciding",
         .flag = &j.options.truncate},
        {"quantize", "fp16|int8", "The encoder's weights (default: fp16)", .choice = &quantize,
         .min = PIPPIN_QUANTIZE_FP16},
        {"force", NULL, "Replace the model that was written there before", .flag = &j.convert.force},
        PIPPIN_BATCH_OPTIONS(cli, &j.reading),
        {"no-header", NULL, "The table has none: its columns are column_1, column_2, ...",
         .flag = &j.reading.no_header},
        {"revision", "REV", "The encoder's branch, tag or commit", .text = &j.encoder.revision},
        {"threads", "N", "Threads (default: one per usable core)", .integer = &threads, .max = PIPPIN_MAX_THREADS},
        {0},
    };
    pippin_cli_list operands = pippin_cli_parse(cli, options, 2, 2);
    j.encoder.name = operands.items[0];
    j.table = operands.items[1];
    j.convert.threads = (int)threads;
    j.convert.quantize = quantize;
    if (!j.output) pippin_cli_wrong_usage(cli, "--output is missing");
    if (!j.plan.labels.count && !j.questions.path) pippin_cli_wrong_usage(cli, "--label-column is missing");

    pippin_status status = run(&j);
    pippin_batch_close(&j.batch);
    pippin_map_free(&j.plan.names);
    pippin_buffer_free(&j.examples);
    if (status != PIPPIN_OK) pippin_make_printable(cli->err);
    return status;
}

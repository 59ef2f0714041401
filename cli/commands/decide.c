#include <string.h>
#include <strings.h>

#include "base/bytes.h"
#include "base/file.h"
#include "commands/commands.h"
#include "decisions/questions.h"
#include "decisions/results.h"
#include "decisions/sink.h"
#include "model.h"
#include "model_files.h"
#include "report.h"
#include "screen.h"

enum { FORMAT_AUTO, FORMAT_JSONL, FORMAT_CSV, FORMAT_BARS };

typedef struct {
    pippin_cli *cli;
    const char *model_name, *input_path, *output_path;
    pippin_questions_file questions;
    pippin_cli_model_options opening;
    pippin_table_options reading;
    pippin_row_plan plan;
    int format;
    bool bom, resume;
    double temperature;
    int64_t from_line;

    pippin_batch batch;
    pippin_sink sink;
    pippin_model *model;
    pippin_decider *decider;
    pippin_result_columns columns;
    pippin_json csv_names;
    pippin_buffer text;
    uint64_t written_line; /* Where the last finished row starts. */
} job;

static pippin_status choose_format(job *j) {
    bool alone = false;
    if (j->sink.terminal && !j->plan.questions) PIPPIN_TRY(pippin_batch_at_end(&j->batch, &alone));
    j->format = alone ? FORMAT_BARS : FORMAT_JSONL;
    return PIPPIN_OK;
}

static const char *spell(pippin_arena *arena, const pippin_json *value) {
    pippin_buffer text = {0};
    pippin_json_put_value(&(pippin_json_writer){.out = &text}, NULL, value);
    return pippin_cli_keep(arena, &text);
}

static pippin_status plan_columns(job *j) {
    j->columns.ids = pippin_rows_id_columns(&j->batch, &j->plan);
    if (j->format != FORMAT_CSV) return PIPPIN_OK;
    if (j->plan.questions) {
        char *json;
        const char *questions = spell(&j->cli->arena, j->plan.questions);
        PIPPIN_TRY(pippin_decide_columns(questions, strlen(questions), &json, j->cli->err));
        PIPPIN_TRY(pippin_report_take(&j->cli->arena, json, &j->columns.answers, j->cli->err));
        j->columns.answers = pippin_json_get(j->columns.answers, "columns");
    }
    j->csv_names = pippin_result_csv_names(j->cli, &j->columns);
    const char *twice = pippin_rows_repeated(&j->cli->arena, &j->csv_names, false);
    if (!twice) return PIPPIN_OK;
    return pippin_fail(j->cli->err, PIPPIN_ERR_ARGUMENT,
                       "the results would have two columns named '%s'; rename the question or the id column", twice);
}

static bool has_id(const pippin_json *ids) {
    for (size_t i = 0; i < ids->count; i++)
        if (pippin_json_is_set(&ids->members[i].value) && ids->members[i].value.count) return true;
    return false;
}

static void add_csv(job *j, pippin_result *result) {
    if (!j->written_line) {
        if (j->bom) pippin_buffer_add_text(&j->text, "\xef\xbb\xbf");
        pippin_result_csv_header(&j->text, &j->csv_names);
    }
    for (size_t i = 0; j->columns.ids.count && j->plan.questions && i < result->ids.count; i++) {
        if (pippin_rows_member(&j->columns.ids, &result->ids.members[i], i)) continue;
        pippin_batch_fault(&j->batch, "the first row has no '%s', so the CSV has no column for it; give --id-column",
                           result->ids.members[i].key);
        result->faults = pippin_buffer_text(&j->batch.faults);
    }
    pippin_result_csv(&j->text, &j->columns, result);
}

/* Puts the row's result in `text`. */
static pippin_status answer_row(job *j, pippin_journal_entry *entry) {
    pippin_batch *batch = &j->batch;
    if (j->format == FORMAT_AUTO) PIPPIN_TRY(choose_format(j));
    pippin_result result = {.line = batch->row.line, .ids = pippin_rows_ids(&batch->arena, &j->plan, batch->row.value)};
    result.numbered = j->plan.questions && !has_id(&result.ids);
    PIPPIN_TRY(pippin_batch_ask(batch, j->decider, j->temperature, &result.reply));
    PIPPIN_TRY(pippin_batch_check_questions(batch, result.reply, j->questions.path));
    result.faults = pippin_buffer_text(&batch->faults);

    if (j->format == FORMAT_BARS && j->written_line) pippin_buffer_add_byte(&j->text, '\n');
    if (j->format == FORMAT_CSV)
        add_csv(j, &result);
    else if (j->format == FORMAT_JSONL)
        pippin_result_json(&j->text, &result);
    else
        pippin_result_bars(&j->text, &result);
    entry->answered =
        result.reply && !pippin_decider_error(j->decider, pippin_json_get(result.reply, "answers")->count - 1);
    entry->bad = batch->faults.size > 0;
    return pippin_buffer_status(&j->text, j->cli->err);
}

static uint64_t hash_text(uint64_t hash, const char *text) {
    return text ? pippin_hash(hash, text, strlen(text) + 1) : pippin_hash(hash, "", 1);
}

/* Tells a changed table where it comes through a pipe, and a change in how it is read. */
static uint64_t hash_row(pippin_batch *batch) {
    uint64_t hash = pippin_hash(PIPPIN_HASH_START, &batch->row.line, sizeof batch->row.line);
    return hash_text(hash_text(hash, batch->row.fault), spell(&batch->arena, batch->row.value));
}

static pippin_status take_fingerprint(job *j, pippin_fingerprint *out) {
    const pippin_cli_model_options *o = &j->opening;
    const char *numbers = pippin_cli_format(j->cli, "%d %d %d %a %lld %lld %d %d %d", j->format, j->bom,
                                            j->cli->parse_special, j->temperature, (long long)j->from_line,
                                            (long long)o->context, o->math, o->quantize, o->no_passes);
    *out = (pippin_fingerprint){
        .table = PIPPIN_HASH_START,
        .questions = hash_text(PIPPIN_HASH_START, spell(&j->cli->arena, j->plan.questions)),
        .options = hash_text(hash_text(PIPPIN_HASH_START, numbers), o->function),
    };
    for (size_t i = 0; i < j->plan.state.count; i++) out->options = hash_text(out->options, j->plan.state.items[i]);
    out->options = hash_text(out->options, spell(&j->cli->arena, &j->columns.ids));
    return pippin_batch_hash_file(&j->batch, &out->table);
}

/* Passes over the rows that an earlier run finished. The first answered one is answered again: the same bytes show that
 * the model, its tokenizer and its template are the same, without reading gigabytes. */
static pippin_status skip_finished_rows(job *j) {
    for (;;) {
        pippin_journal_entry entry, again;
        bool found, checked = j->sink.answered;
        PIPPIN_TRY(pippin_sink_replay(&j->sink, &entry, &found));
        if (!found) return PIPPIN_OK;
        PIPPIN_TRY(pippin_batch_next(&j->batch, (uint64_t)j->from_line));
        if (hash_row(&j->batch) != entry.row_hash) return pippin_sink_refuse(&j->sink, "the table has");
        if (entry.answered && !checked) {
            PIPPIN_TRY(answer_row(j, &again));
            if (pippin_hash(PIPPIN_HASH_START, j->text.data, j->text.size) != entry.text_hash)
                return pippin_sink_refuse(&j->sink, "the model's answers have");
            pippin_buffer_truncate(&j->text, 0);
        } else if (!j->batch.faults.size) {
            j->batch.bad_rows += entry.bad;
        }
        j->written_line = j->batch.row.line;
    }
}

static pippin_status answer_rows(job *j) {
    pippin_batch_start(&j->batch, pippin_rows_request, &j->plan);
    if (j->resume) PIPPIN_TRY(skip_finished_rows(j));
    for (;;) {
        PIPPIN_TRY(pippin_batch_next(&j->batch, (uint64_t)j->from_line));
        if (!j->batch.row.line) return PIPPIN_OK;
        pippin_journal_entry entry = {.row_hash = hash_row(&j->batch)};
        PIPPIN_TRY(answer_row(j, &entry));
        PIPPIN_TRY(pippin_sink_write(&j->sink, &j->text, entry));
        j->written_line = j->batch.row.line;
    }
}

/* The model is opened last, so that a slip in the files shows before the wait, unless it may hold the questions. */
static pippin_status run(job *j) {
    pippin_cli *cli = j->cli;
    PIPPIN_TRY(pippin_sink_check_input(cli, j->output_path, j->input_path));
    PIPPIN_TRY(pippin_sink_check_input(cli, j->output_path, j->questions.path));
    if (j->from_line > 1 && pippin_is_file(j->output_path) && strcmp(j->output_path, "-") != 0 &&
        !pippin_same_file(j->output_path, "/dev/stdout"))
        return pippin_fail(cli->err, PIPPIN_ERR_ARGUMENT, "%s would lose the rows above --from-line; name a new file",
                           j->output_path);
    PIPPIN_TRY(pippin_questions_read(cli, j->questions, j->input_path, &j->plan.questions));
    if (!j->plan.questions) PIPPIN_TRY(pippin_cli_open_text_model(cli, j->model_name, &j->opening, &j->model));
    PIPPIN_TRY(pippin_questions_open_table(cli, &j->batch, &j->plan, j->input_path, j->reading, j->model));
    PIPPIN_TRY(plan_columns(j));
    if (!j->model) PIPPIN_TRY(pippin_cli_open_text_model(cli, j->model_name, &j->opening, &j->model));
    PIPPIN_TRY(pippin_cli_check_not_model(cli, j->model, j->output_path));
    PIPPIN_TRY(pippin_decider_create(j->model, &j->decider, cli->err));
    PIPPIN_TRY(pippin_sink_open(&j->sink, cli, j->output_path, j->resume));
    if (j->sink.file.partial) {
        pippin_fingerprint fingerprint;
        if (j->format == FORMAT_AUTO) j->format = FORMAT_JSONL;
        PIPPIN_TRY(take_fingerprint(j, &fingerprint));
        PIPPIN_TRY(pippin_sink_begin(&j->sink, &fingerprint));
    }

    pippin_status status = answer_rows(j);
    if (status != PIPPIN_OK && j->written_line && !j->sink.file.partial)
        pippin_note_printable("the last row written is that of line %llu", (unsigned long long)j->written_line);
    if (status == PIPPIN_OK && j->written_line) status = pippin_sink_finish(&j->sink);
    return status == PIPPIN_OK ? pippin_batch_verdict(&j->batch) : status;
}

static void parse_arguments(job *j) {
    pippin_cli *cli = j->cli;
    pippin_batch_options reading = {0};
    const pippin_cli_option options[] = {
        PIPPIN_QUESTIONS_OPTIONS(&j->questions, "Ask these of every row of a table (default: a fitted model's own)"),
        {"state-column", "NAME", "The state; several make an object (default: all but ids and labels)",
         .list = &j->plan.state},
        {"id-column", "NAME", "Copied to the results; may repeat (default: names like id or ticket_id)",
         .list = &j->plan.ids},
        {"output", "FILE", "Where the results go (default: standard output)", .text = &j->output_path},
        {"resume", NULL, "Finish the --output of a run that was stopped", .flag = &j->resume},
        {"format", "jsonl|csv|bars", "Of the results (default: by --output; bars for one request on a terminal)",
         .choice = &j->format, .min = FORMAT_JSONL},
        {"bom", NULL, "Start CSV with a byte-order mark, for Excel", .flag = &j->bom},
        {"from-line", "N", "Skip the rows that start above this line", .integer = &j->from_line, .max = 1e15},
        {"temperature", "T", "Divides the logits (default: the model's calibration)", .real = &j->temperature,
         .min = 0.01, .max = 100},
        PIPPIN_BATCH_OPTIONS(cli, &reading),
        {"no-header", NULL, "The table has none: its columns are column_1, column_2, ...", .flag = &reading.no_header},
        PIPPIN_CLI_PARSE_SPECIAL_OPTION(cli),
        PIPPIN_CLI_TOKENIZER_OPTION(&j->opening),
        PIPPIN_CLI_MODEL_OPTIONS(&j->opening),
        {0},
    };
    pippin_cli_list operands = pippin_cli_parse(cli, options, 1, 2);
    j->model_name = operands.items[0];
    j->input_path = operands.count > 1 ? operands.items[1] : "-";

    if (j->resume && !strcmp(j->output_path, "-")) pippin_cli_wrong_usage(cli, "--resume needs --output");
    if (cli->json && j->format > FORMAT_JSONL) pippin_cli_wrong_usage(cli, "--json goes with no other --format");
    const char *extension = strrchr(j->output_path, '.');
    if (cli->json) j->format = FORMAT_JSONL;
    if (!j->format && extension && !strcasecmp(extension, ".csv")) j->format = FORMAT_CSV;
    if (!j->format && extension && (!strcasecmp(extension, ".tsv") || !strcasecmp(extension, ".xlsx")))
        pippin_cli_wrong_usage(cli, "results are JSON Lines or CSV, not %s", extension);
    if (j->bom && j->format != FORMAT_CSV) pippin_cli_wrong_usage(cli, "--bom is for CSV");

    j->reading = pippin_batch_reading(cli, j->input_path, &reading);
}

pippin_status pippin_command_decide(pippin_cli *cli) {
    job j = {.cli = cli, .output_path = "-"};
    parse_arguments(&j);
    pippin_status status = run(&j);
    pippin_batch_close(&j.batch);
    pippin_sink_close(&j.sink);
    pippin_map_free(&j.plan.names);
    pippin_buffer_free(&j.text);
    pippin_decider_destroy(j.decider);
    pippin_cli_close_model(j.model);
    if (status != PIPPIN_OK) pippin_make_printable(cli->err);
    return status;
}

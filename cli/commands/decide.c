#include <string.h>
#include <strings.h>

#include "commands/commands.h"
#include "decisions/printable.h"
#include "decisions/results.h"
#include "decisions/rows.h"
#include "decisions/sink.h"
#include "model.h"
#include "report.h"

enum { FORMAT_AUTO, FORMAT_JSONL, FORMAT_CSV, FORMAT_BARS };

typedef struct {
    pippin_cli *cli;
    const char *model_name, *input_path, *questions_path, *questions_encoding, *output_path;
    pippin_cli_model_options opening;
    pippin_table_options reading;
    pippin_row_plan plan;
    int format;
    bool bom;
    double temperature;
    int64_t from_line;

    pippin_batch batch;
    pippin_sink sink;
    pippin_model *model;
    pippin_decider *decider;
    pippin_result_columns columns;
    bool lost_id;
    pippin_buffer text;
    uint64_t written_line; /* Where the last finished row starts. */
} job;

/* The questions alone, or a whole request that holds them. */
static pippin_status read_questions(job *j) {
    pippin_cli *cli = j->cli;
    const char *text;
    size_t size;
    pippin_encoding encoding = {j->questions_encoding, "--questions-encoding"};
    PIPPIN_TRY(pippin_cli_read_encoded(cli, j->questions_path, encoding, false, &text, &size));
    const pippin_json *questions = NULL;
    pippin_status status = pippin_json_parse(&cli->arena, text, size, &questions, cli->err);
    if (status != PIPPIN_OK) return pippin_error_prefix(cli->err, status, "%s", j->questions_path);
    const pippin_json *inner = pippin_json_get(questions, "questions");
    if (inner && !pippin_json_string(pippin_json_get(inner, "type"))) questions = inner;
    if (!pippin_json_is(questions, PIPPIN_JSON_OBJECT) || !questions->count)
        return pippin_fail(cli->err, PIPPIN_ERR_FORMAT, "%s: expected an object of questions by id", j->questions_path);
    j->plan.questions = questions;
    return PIPPIN_OK;
}

/* A mistake in --questions would spoil every row, so it ends the run at the first. */
static pippin_status check_questions(const job *j, const pippin_json *reply) {
    pippin_json answers = pippin_report_part(reply, "answers", PIPPIN_JSON_OBJECT);
    for (size_t i = 0; i < answers.count; i++)
        if (!strcmp(pippin_report_text(&answers.members[i].value, "error"), "invalid_question"))
            return pippin_fail(j->cli->err, PIPPIN_ERR_ARGUMENT, "%s: the question '%s' is not valid",
                               j->questions_path, answers.members[i].key);
    return PIPPIN_OK;
}

static pippin_status choose_format(job *j) {
    bool alone = false;
    if (j->sink.terminal && !j->plan.questions) PIPPIN_TRY(pippin_table_at_end(j->batch.table, &alone, j->cli->err));
    j->format = alone ? FORMAT_BARS : FORMAT_JSONL;
    return PIPPIN_OK;
}

static void add_csv(job *j, const pippin_result *result) {
    if (!j->written_line) {
        if (j->bom) pippin_buffer_add_text(&j->text, "\xef\xbb\xbf");
        pippin_result_csv_header(&j->text, &j->columns);
    }
    for (size_t i = 0; i < result->ids.count && !j->lost_id; i++) {
        j->lost_id = !pippin_rows_member(&j->columns.ids, &result->ids.members[i]);
        if (j->lost_id)
            pippin_note_printable("the first row had no '%s', so the CSV has none (see --id-column)",
                                  result->ids.members[i].key);
    }
    pippin_result_csv(&j->text, &j->columns, result);
}

static pippin_status answer_row(job *j) {
    pippin_batch *batch = &j->batch;
    if (j->format == FORMAT_AUTO) PIPPIN_TRY(choose_format(j));
    pippin_result result = {batch->row.line, pippin_rows_ids(&batch->arena, &j->plan, batch->row.value)};
    const pippin_json *request = pippin_rows_request(batch, &j->plan);
    if (request) PIPPIN_TRY(pippin_batch_ask(batch, j->decider, request, j->temperature, &result.reply));
    if (j->plan.questions) PIPPIN_TRY(check_questions(j, result.reply));
    result.faults = pippin_buffer_text(&batch->faults);

    if (j->format == FORMAT_BARS && j->written_line) pippin_buffer_add_byte(&j->text, '\n');
    if (j->format == FORMAT_CSV)
        add_csv(j, &result);
    else if (j->format == FORMAT_JSONL)
        pippin_result_json(&j->text, &result);
    else
        pippin_result_bars(&j->text, &result);
    PIPPIN_TRY(pippin_sink_write(&j->sink, &j->text));
    j->written_line = result.line;
    return PIPPIN_OK;
}

static pippin_status answer_rows(job *j) {
    pippin_batch_start(&j->batch);
    for (;;) {
        PIPPIN_TRY(pippin_batch_next(&j->batch, (uint64_t)j->from_line));
        if (!j->batch.row.line) return PIPPIN_OK;
        PIPPIN_TRY(answer_row(j));
    }
}

/* The model is opened last, so that a slip in the files shows before the wait. */
static pippin_status run(job *j) {
    pippin_cli *cli = j->cli;
    if (j->questions_path) PIPPIN_TRY(read_questions(j));
    PIPPIN_TRY(pippin_batch_open(&j->batch, cli, j->input_path, j->reading));
    PIPPIN_TRY(pippin_rows_check(&j->batch, &j->plan));
    j->columns.ids = pippin_rows_id_columns(&j->batch, &j->plan);
    j->columns.questions = j->plan.questions;
    PIPPIN_TRY(pippin_cli_open_text_model(cli, j->model_name, &j->opening, &j->model));
    PIPPIN_TRY(pippin_decider_create(j->model, &j->decider, cli->err));
    PIPPIN_TRY(pippin_sink_open(&j->sink, cli, j->output_path, j->batch.descriptor));

    pippin_status status = answer_rows(j);
    if (status != PIPPIN_OK && j->written_line)
        pippin_note_printable("--from-line %llu does the rows that are left", (unsigned long long)j->written_line + 1);
    if (status == PIPPIN_OK && j->written_line) status = pippin_sink_finish(&j->sink);
    return status == PIPPIN_OK ? pippin_batch_verdict(&j->batch) : status;
}

static int parse_delimiter(const pippin_cli *cli, const char *text) {
    if (!strcmp(text, "tab") || !strcmp(text, "\\t")) return '\t';
    if (!strcmp(text, "none")) return PIPPIN_TABLE_ONE_COLUMN;
    if (strlen(text) == 1 && (uint8_t)*text < 0x80 && !strchr("\" \r\n", *text)) return (uint8_t)*text;
    pippin_cli_wrong_usage(cli, "--delimiter takes one character, tab or none, not '%s'", text);
}

static void parse_arguments(job *j) {
    pippin_cli *cli = j->cli;
    int input_format = 0;
    const char *delimiter = NULL;
    bool no_header = false;
    const pippin_cli_option options[] = {
        {"questions", "FILE", "Ask these of every row of a CSV, TSV or JSON Lines table", .text = &j->questions_path},
        {"state-column", "NAME", "The state; several make an object (default: state, or all but the ids)",
         .list = &j->plan.state},
        {"id-column", "NAME", "Copied to the results; may repeat (default: names like id or ticket_id)",
         .list = &j->plan.ids},
        {"output", "FILE", "Where the results go (default: standard output)", .text = &j->output_path},
        {"format", "jsonl|csv|bars", "Of the results (default: by --output; bars for one request on a terminal)",
         .choice = &j->format, .min = FORMAT_JSONL},
        {"bom", NULL, "Start CSV with a byte-order mark, for Excel", .flag = &j->bom},
        {"from-line", "N", "Skip the rows that start above this line", .integer = &j->from_line, .max = 1e15},
        {"temperature", "T", "Divides the logits (default: the model's calibration)", .real = &j->temperature,
         .min = 0.01, .max = 100},
        {"input-format", "csv|jsonl", "Of FILE (default: by its name or content)", .choice = &input_format,
         .min = PIPPIN_TABLE_CSV},
        PIPPIN_CLI_ENCODING_OPTION(cli, "FILE"),
        {"questions-encoding", "NAME", "The same for --questions", .text = &j->questions_encoding},
        {"delimiter", "C", "A character, tab, or none for one column (default: detected)", .text = &delimiter},
        {"header-line", "N", "The line of the column names (default: detected)", .integer = &j->reading.header_line,
         .min = 1, .max = INT32_MAX},
        {"no-header", NULL, "The table has none: its columns are column_1, column_2, ...", .flag = &no_header},
        {"trim", NULL, "Drop the spaces around unquoted cells", .flag = &j->reading.trim},
        PIPPIN_CLI_PARSE_SPECIAL_OPTION(cli),
        PIPPIN_CLI_TOKENIZER_OPTION(&j->opening),
        PIPPIN_CLI_MODEL_OPTIONS(&j->opening),
        {0},
    };
    pippin_cli_list operands = pippin_cli_parse(cli, options, 1, 2);
    j->model_name = operands.items[0];
    j->input_path = operands.count > 1 ? operands.items[1] : "-";

    if (j->plan.state.count && !j->questions_path) pippin_cli_wrong_usage(cli, "--state-column needs --questions");
    if (no_header && j->reading.header_line) pippin_cli_wrong_usage(cli, "give --header-line or --no-header, not both");
    if (cli->json && j->format > FORMAT_JSONL) pippin_cli_wrong_usage(cli, "--json goes with no other --format");
    if (j->questions_path && !strcmp(j->questions_path, "-") && !strcmp(j->input_path, "-"))
        pippin_cli_wrong_usage(cli, "standard input cannot be both the questions and the table");
    const char *extension = j->output_path ? strrchr(j->output_path, '.') : NULL;
    if (cli->json) j->format = FORMAT_JSONL;
    if (!j->format && extension && !strcasecmp(extension, ".csv")) j->format = FORMAT_CSV;
    if (!j->format && extension && (!strcasecmp(extension, ".tsv") || !strcasecmp(extension, ".xlsx")))
        pippin_cli_wrong_usage(cli, "results are JSON Lines or CSV, not %s", extension);
    if (j->bom && j->format != FORMAT_CSV) pippin_cli_wrong_usage(cli, "--bom is for CSV");

    const char *input_extension = strrchr(j->input_path, '.');
    bool named_table =
        input_extension && (!strcasecmp(input_extension, ".csv") || !strcasecmp(input_extension, ".tsv"));
    j->reading.format = input_format || j->questions_path || named_table ? input_format : PIPPIN_TABLE_JSON;
    if (delimiter) j->reading.delimiter = parse_delimiter(cli, delimiter);
    if (no_header) j->reading.header_line = PIPPIN_TABLE_NO_HEADER;
    if (j->plan.state.count) j->reading.column = j->plan.state.items[0];
}

pippin_status pippin_command_decide(pippin_cli *cli) {
    job j = {cli};
    parse_arguments(&j);
    pippin_status status = run(&j);
    pippin_batch_close(&j.batch);
    pippin_sink_close(&j.sink, j.written_line);
    pippin_buffer_free(&j.text);
    pippin_decider_destroy(j.decider);
    pippin_cli_close_model(j.model);
    if (status != PIPPIN_OK) pippin_make_printable(cli->err);
    return status;
}

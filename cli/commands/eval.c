#include "base/output.h"
#include "commands/commands.h"
#include "decisions/printable.h"
#include "decisions/rows.h"
#include "decisions/scores.h"
#include "model.h"

typedef struct {
    const char *name;
    pippin_cli_model_options opening;
    pippin_model *model;
    pippin_decider *decider;
} contestant;

typedef struct {
    pippin_cli *cli;
    contestant tested, reference;
    pippin_batch_options reading;
    pippin_batch batch;
    pippin_row_plan plan;
    pippin_scores scores;
} job;

static pippin_status open_contestant(pippin_cli *cli, contestant *c) {
    PIPPIN_TRY(pippin_cli_open_text_model(cli, c->name, &c->opening, &c->model));
    return pippin_decider_create(c->model, &c->decider, cli->err);
}

static void close_contestant(contestant *c) {
    pippin_decider_destroy(c->decider);
    pippin_cli_close_model(c->model);
}

static pippin_status score_row(job *j) {
    const pippin_json *request = pippin_rows_request(&j->batch, &j->plan), *reply = NULL, *reference = NULL;
    if (request) PIPPIN_TRY(pippin_batch_ask(&j->batch, j->tested.decider, request, 0, &reply));
    if (!reply) return PIPPIN_OK;
    if (j->reference.decider) PIPPIN_TRY(pippin_batch_ask(&j->batch, j->reference.decider, request, 0, &reference));
    pippin_scores_add(&j->scores, &j->batch, pippin_json_get(request, "questions"), reply, reference);
    return PIPPIN_OK;
}

static pippin_status report(const job *j) {
    pippin_batch_clear_progress();
    if (!j->cli->json) {
        pippin_scores_print(&j->scores);
        return PIPPIN_OK;
    }
    pippin_buffer text = {0};
    pippin_json_writer json = {.out = &text};
    pippin_json_begin_object(&json, NULL);
    pippin_json_put_string(&json, "model", pippin_decider_name(j->tested.decider));
    if (j->reference.decider) pippin_json_put_string(&json, "reference", pippin_decider_name(j->reference.decider));
    pippin_json_put_int(&json, "requests", (int64_t)j->batch.rows);
    pippin_json_put_int(&json, "bad_rows", (int64_t)j->batch.bad_rows);
    pippin_scores_put(&j->scores, &json);
    pippin_json_end_object(&json);
    return pippin_cli_print_buffer(j->cli, &text);
}

static pippin_status run(job *j, const char *path) {
    pippin_table_options reading = pippin_batch_reading(j->cli, path, &j->reading);
    reading.column = "questions";
    PIPPIN_TRY(pippin_check_not_input("-", path, j->cli->err));
    PIPPIN_TRY(pippin_batch_open(&j->batch, j->cli, path, reading));
    PIPPIN_TRY(pippin_rows_check(&j->batch, &j->plan));
    PIPPIN_TRY(open_contestant(j->cli, &j->tested));
    if (j->reference.name) PIPPIN_TRY(open_contestant(j->cli, &j->reference));
    pippin_batch_start(&j->batch);
    for (;;) {
        PIPPIN_TRY(pippin_batch_next(&j->batch, 0));
        if (!j->batch.row.line) break;
        PIPPIN_TRY(score_row(j));
    }
    if (j->batch.rows) PIPPIN_TRY(report(j));
    return pippin_batch_verdict(&j->batch);
}

pippin_status pippin_command_eval(pippin_cli *cli) {
    job j = {cli, .reference.opening.math = PIPPIN_MATH_EXACT};
    const pippin_cli_option options[] = {
        {"against", "MODEL", "A reference to compare the answers with", .text = &j.reference.name},
        {"against-math", "fast|exact|fp16", "Its arithmetic (default: exact)", .choice = &j.reference.opening.math},
        PIPPIN_BATCH_OPTIONS(cli, &j.reading),
        PIPPIN_CLI_PARSE_SPECIAL_OPTION(cli),
        PIPPIN_CLI_TOKENIZER_OPTION(&j.tested.opening),
        PIPPIN_CLI_MODEL_OPTIONS(&j.tested.opening),
        {0},
    };
    pippin_cli_list operands = pippin_cli_parse(cli, options, 2, 2);
    j.tested.name = operands.items[0];
    j.reference.opening.threads = j.tested.opening.threads;
    j.scores.compared = j.reference.name;
    pippin_status status = run(&j, operands.items[1]);
    pippin_batch_close(&j.batch);
    pippin_map_free(&j.plan.names);
    close_contestant(&j.reference);
    close_contestant(&j.tested);
    if (status != PIPPIN_OK) pippin_make_printable(cli->err);
    return status;
}

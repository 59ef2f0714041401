#include <stdio.h>
#include <string.h>

#include "base/output.h"
#include "commands/commands.h"
#include "decisions/rows.h"
#include "model.h"
#include "report.h"
#include "screen.h"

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
    pippin_scores *scores;
} job;

static pippin_status open_contestant(pippin_cli *cli, contestant *c) {
    PIPPIN_TRY(pippin_cli_open_text_model(cli, c->name, &c->opening, &c->model));
    return pippin_decider_create(c->model, &c->decider, cli->err);
}

static void close_contestant(contestant *c) {
    pippin_decider_destroy(c->decider);
    pippin_cli_close_model(c->model);
}

/* The key that a label names: itself, its `label`, or the likeliest of its probabilities. */
static const char *label_text(const pippin_json *label, bool only_probabilities, char number[static 32]) {
    if (!only_probabilities && pippin_json_is_set(pippin_json_get(label, "label")))
        label = pippin_json_get(label, "label");
    else if (pippin_json_is(pippin_json_get(label, "probabilities"), PIPPIN_JSON_OBJECT))
        label = pippin_json_get(label, "probabilities");
    if (label->kind == PIPPIN_JSON_BOOL) return label->boolean ? "true" : "false";
    if (label->kind == PIPPIN_JSON_STRING) return label->text;
    double value;
    if (pippin_json_number(label, &value)) {
        if (label->kind == PIPPIN_JSON_INTEGER && !strpbrk(label->text, ".eE")) return label->text;
        snprintf(number, 32, "%.15g", value); /* 2.0 is the level 2. */
        return number;
    }
    const char *best = "";
    double most = 0, p;
    for (size_t i = 0; label->kind == PIPPIN_JSON_OBJECT && i < label->count; i++)
        if (pippin_json_number(&label->members[i].value, &p) && p > most) most = p, best = label->members[i].key;
    return best;
}

static pippin_status score_row(job *j) {
    pippin_batch *batch = &j->batch;
    const pippin_json *request = batch->request, *reply;
    PIPPIN_TRY(pippin_batch_ask(batch, j->tested.decider, 0, &reply));
    if (!reply) return PIPPIN_OK;
    if (j->reference.decider) PIPPIN_TRY(pippin_batch_ask(batch, j->reference.decider, 0, &reply));

    const pippin_json *labels = pippin_rows_object(batch, "gold"), *questions = pippin_json_get(request, "questions");
    if (!pippin_json_is_set(labels)) labels = pippin_rows_object(batch, "labels");
    bool from_teacher = !pippin_json_is_set(labels);
    if (from_teacher) labels = pippin_rows_object(batch, "teacher");
    if (!pippin_json_is(labels, PIPPIN_JSON_OBJECT) && (!j->reference.decider || pippin_json_is_set(labels)))
        pippin_batch_fault(batch, "there are no labels: an object under 'gold', 'labels' or 'teacher'");
    for (size_t i = 0; i < questions->count; i++) {
        const pippin_json *label = pippin_rows_member(labels, &questions->members[i], i);
        char number[32];
        const char *key = pippin_json_is_set(label) ? label_text(label, from_teacher, number) : NULL;
        if (!pippin_scores_add(j->scores, i, key) && key)
            pippin_batch_fault(batch, "the label '%.80s' is no option of the question '%.80s'", key,
                               questions->members[i].key);
    }
    return PIPPIN_OK;
}

static void print_scores(const pippin_json *scores, bool compared) {
    static const char *const rows[][2] = {{"choice", "Choice"}, {"noul", "Yes/No"}, {"score", "Score"}, {"all", "All"}};
    if (pippin_report_number(pippin_json_get(scores, "all"), "count"))
        printf("Accuracy Questions     Chance%s      Model\n", compared ? "  Reference" : "");
    for (size_t i = 0; i < PIPPIN_COUNT(rows); i++) {
        const pippin_json *row = pippin_json_get(scores, rows[i][0]);
        if (!pippin_report_number(row, "count")) continue;
        printf("%-8s%10.0f%11.3f", rows[i][1], pippin_report_number(row, "count"), pippin_report_number(row, "chance"));
        if (compared) printf("%11.3f", pippin_report_number(row, "reference_accuracy"));
        printf("%11.3f\n", pippin_report_number(row, "accuracy"));
    }
    double unlabelled = pippin_report_number(scores, "unlabelled"), lost = pippin_report_number(scores, "unanswered");
    if (unlabelled) printf("Questions without a label: %.0f\n", unlabelled);
    if (lost) printf("Not answered, and so wrong: %.0f\n", lost);
    if (!compared) return;
    double differing = pippin_report_number(scores, "answers_differing");
    printf("Answers that differ from the reference: %.0f / %.0f", differing, pippin_report_number(scores, "questions"));
    if (differing) printf(" (its top-2 margin is at most %.2g)", pippin_report_number(scores, "max_differing_margin"));
    printf("\nMax probability difference: %.2g\n", pippin_report_number(scores, "max_probability_difference"));
}

static pippin_status report(const job *j) {
    char *counted;
    const pippin_json *scores;
    PIPPIN_TRY(pippin_scores_report(j->scores, &counted, j->cli->err));
    PIPPIN_TRY(pippin_report_take(&j->cli->arena, counted, &scores, j->cli->err));
    pippin_batch_clear_progress();
    if (!j->cli->json) {
        print_scores(scores, j->reference.decider);
        return PIPPIN_OK;
    }
    pippin_buffer text = {0};
    pippin_json_writer json = {.out = &text};
    pippin_json_begin_object(&json, NULL);
    pippin_json_put_string(&json, "model", pippin_decider_name(j->tested.decider));
    if (j->reference.decider) pippin_json_put_string(&json, "reference", pippin_decider_name(j->reference.decider));
    pippin_json_put_int(&json, "requests", (int64_t)j->batch.rows);
    pippin_json_put_int(&json, "bad_rows", (int64_t)j->batch.bad_rows);
    pippin_report_put_members(&json, scores);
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
    PIPPIN_TRY(pippin_scores_create(j->tested.decider, j->reference.decider, &j->scores, j->cli->err));
    pippin_batch_start(&j->batch, pippin_rows_request, &j->plan);
    for (;;) {
        PIPPIN_TRY(pippin_batch_next(&j->batch, 0));
        if (!j->batch.row.line) break;
        PIPPIN_TRY(score_row(j));
    }
    if (j->batch.rows) PIPPIN_TRY(report(j));
    return pippin_batch_verdict(&j->batch);
}

pippin_status pippin_command_eval(pippin_cli *cli) {
    job j = {.cli = cli, .reference.opening.math = PIPPIN_MATH_EXACT};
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
    pippin_status status = run(&j, operands.items[1]);
    pippin_batch_close(&j.batch);
    pippin_map_free(&j.plan.names);
    pippin_scores_destroy(j.scores);
    close_contestant(&j.reference);
    close_contestant(&j.tested);
    if (status != PIPPIN_OK) pippin_make_printable(cli->err);
    return status;
}

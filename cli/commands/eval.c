#include <stdio.h>
#include <string.h>

#include "base/names.h"
#include "base/output.h"
#include "commands/commands.h"
#include "decisions/figures.h"
#include "decisions/questions.h"
#include "model.h"
#include "model_files.h"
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
    pippin_questions_file questions;
    const char *page_path;
    double target;

    const char **columns; /* Of each question's labels in a table; NULL for one that has none. */
    uint64_t unmatched;
    pippin_outfile page;
    pippin_batch batch;
    pippin_row_plan plan;
    pippin_scores *scores;
} job;

static pippin_status open_contestant(pippin_cli *cli, contestant *c) {
    if (!c->model) PIPPIN_TRY(pippin_cli_open_text_model(cli, c->name, &c->opening, &c->model));
    return pippin_decider_create(c->model, &c->decider, cli->err);
}

static void close_contestant(contestant *c) {
    pippin_decider_destroy(c->decider);
    pippin_cli_close_model(c->model);
}

/* A column goes with the question of its name. A lone question also takes a lone column, or one called `label`. */
static pippin_status find_label_columns(job *j) {
    const pippin_json *questions = j->plan.questions, *columns = pippin_table_columns(j->batch.table);
    pippin_cli_list given = j->plan.labels;
    j->columns = pippin_cli_need((void *)pippin_arena_new(&j->cli->arena, const char *, questions->count));
    size_t found = 0;
    for (size_t i = 0; i < questions->count; i++) {
        const char *id = questions->members[i].key;
        bool named = !given.count && pippin_rows_cell(columns, id);
        for (size_t k = 0; k < given.count; k++) named |= pippin_same_name(given.items[k], id);
        if (named)
            j->columns[i] = id;
        else if (questions->count == 1)
            j->columns[i] = given.count ? given.items[0] : pippin_rows_cell(columns, "label") ? "label" : NULL;
        found += j->columns[i] != NULL;
    }
    if (given.count > found)
        return pippin_fail(j->cli->err, PIPPIN_ERR_ARGUMENT,
                           "name each --label-column once, after its question, such as '%s'", questions->members->key);
    if (found || j->reference.name) return PIPPIN_OK;
    return pippin_fail(j->cli->err, PIPPIN_ERR_ARGUMENT, "%s: no column is named after a question; give --label-column",
                       j->batch.name);
}

/* Those of a request, by question id. */
static const pippin_json *find_labels(job *j, bool *from_teacher) {
    pippin_batch *batch = &j->batch;
    const pippin_json *labels = pippin_rows_object(batch, "gold");
    if (!pippin_json_is_set(labels)) labels = pippin_rows_object(batch, "labels");
    *from_teacher = !pippin_json_is_set(labels);
    if (*from_teacher) labels = pippin_rows_object(batch, "teacher");
    if (!pippin_json_is(labels, PIPPIN_JSON_OBJECT) && (!j->reference.decider || pippin_json_is_set(labels)))
        pippin_batch_fault(batch, "there are no labels: an object under 'gold', 'labels' or 'teacher'");
    return labels;
}

static pippin_status score_row(job *j) {
    pippin_batch *batch = &j->batch;
    const pippin_json *reply;
    PIPPIN_TRY(pippin_batch_ask(batch, j->tested.decider, 0, &reply));
    if (!reply) return PIPPIN_OK;
    PIPPIN_TRY(pippin_batch_check_questions(batch, reply, j->questions.path));
    if (j->reference.decider) PIPPIN_TRY(pippin_batch_ask(batch, j->reference.decider, 0, &reply));

    bool from_teacher = false;
    const pippin_json *labels = j->columns ? NULL : find_labels(j, &from_teacher);
    pippin_json questions = pippin_report_part(batch->request, "questions", PIPPIN_JSON_OBJECT);
    for (size_t i = 0; i < questions.count; i++) {
        const pippin_json *label = j->columns && j->columns[i] ? pippin_rows_cell(batch->row.value, j->columns[i])
                                                               : pippin_rows_member(labels, &questions.members[i], i);
        const char *key = pippin_label_text(&batch->arena, label, from_teacher);
        if ((j->columns ? pippin_scores_add_cell : pippin_scores_add)(j->scores, i, key) || !key) continue;
        j->unmatched++;
        pippin_batch_fault(batch, "the label '%.80s' is no option of the question '%.80s'", key,
                           questions.members[i].key);
    }
    return PIPPIN_OK;
}

/* Requests may each have questions of their own, so they are summed up as one. */
static void print_figures(const job *j, const pippin_json *scores) {
    pippin_json questions = pippin_report_part(scores, "by_question", PIPPIN_JSON_OBJECT);
    bool apart = j->columns || questions.count <= 1;
    pippin_buffer text = {0};
    if (!apart) {
        pippin_buffer_add_text(&text, "\nAll questions (see --report for each)\n");
        pippin_figures_summary(&text, pippin_json_get(scores, "all"));
    }
    for (size_t i = 0; apart && i < questions.count; i++) {
        pippin_buffer_add_text(&text, "\nquestion     ");
        pippin_add_printable(&text, questions.members[i].key, questions.members[i].key_size, false);
        pippin_buffer_add_byte(&text, '\n');
        pippin_figures_summary(&text, &questions.members[i].value);
        pippin_figures_labels(&text, &questions.members[i].value);
    }
    fputs(pippin_cli_keep(&j->cli->arena, &text), stdout);
}

static pippin_status write_page(job *j, const pippin_json *scores) {
    pippin_buffer text = {0};
    pippin_figures_page(&text, pippin_decider_name(j->tested.decider), pippin_json_get(scores, "by_question"));
    const char *page = pippin_cli_keep(&j->cli->arena, &text);
    PIPPIN_TRY(pippin_outfile_write(&j->page, page, strlen(page), j->cli->err));
    return pippin_outfile_commit(&j->page, j->cli->err);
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

static pippin_status report(job *j) {
    char *counted;
    const pippin_json *scores;
    PIPPIN_TRY(pippin_scores_report(j->scores, &counted, j->cli->err));
    PIPPIN_TRY(pippin_report_take(&j->cli->arena, counted, &scores, j->cli->err));
    pippin_batch_clear_progress();
    if (!pippin_report_number(pippin_json_get(scores, "all"), "count") && (j->unmatched || !j->reference.decider))
        return pippin_fail(j->cli->err, PIPPIN_ERR_ARGUMENT, "%s: %s", j->batch.name,
                           j->unmatched ? "no label matches an option" : "no question was asked and has a label");
    if (j->page_path) PIPPIN_TRY(write_page(j, scores));
    if (!j->cli->json) {
        print_scores(scores, j->reference.decider);
        print_figures(j, scores);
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
    pippin_cli *cli = j->cli;
    contestant *tested = &j->tested;
    pippin_table_options reading = pippin_batch_reading(cli, path, &j->reading);
    PIPPIN_TRY(pippin_check_not_input("-", path, cli->err));
    PIPPIN_TRY(pippin_check_not_input(j->page_path, path, cli->err));
    PIPPIN_TRY(pippin_check_not_input(j->page_path, j->questions.path, cli->err));
    PIPPIN_TRY(pippin_questions_read(cli, j->questions, path, &j->plan.questions));
    if (!j->plan.questions) PIPPIN_TRY(pippin_cli_open_text_model(cli, tested->name, &tested->opening, &tested->model));
    PIPPIN_TRY(pippin_questions_open_table(cli, &j->batch, &j->plan, path, reading, tested->model));
    if (j->plan.questions) PIPPIN_TRY(find_label_columns(j));
    PIPPIN_TRY(open_contestant(j->cli, &j->tested));
    if (j->reference.name) PIPPIN_TRY(open_contestant(j->cli, &j->reference));
    PIPPIN_TRY(pippin_scores_create(j->tested.decider, j->reference.decider, &j->scores, j->cli->err));
    pippin_scores_set_target(j->scores, j->target);
    if (j->page_path) {
        PIPPIN_TRY(pippin_cli_check_not_model(cli, tested->model, j->page_path));
        if (j->reference.model) PIPPIN_TRY(pippin_cli_check_not_model(cli, j->reference.model, j->page_path));
        PIPPIN_TRY(pippin_outfile_open(&j->page, j->page_path, cli->err));
    }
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
    job j = {.cli = cli, .reference.opening.math = PIPPIN_MATH_EXACT, .target = 0.95};
    const pippin_cli_option options[] = {
        PIPPIN_QUESTIONS_OPTIONS(&j.questions, "FILE is a plain table; ask these (default: a fitted model's own)"),
        {"state-column", "NAME", "The state; several make an object (default: all but ids and labels)",
         .list = &j.plan.state},
        {"label-column", "NAME", "The right answers; may repeat (default: those named after a question)",
         .list = &j.plan.labels},
        {"target-accuracy", "A", "Count the rows that can be automated at this accuracy (default: 0.95)",
         .real = &j.target, .max = 1},
        {"report", "FILE.html", "Also draw confusion matrices and reliability curves there", .text = &j.page_path},
        {"against", "MODEL", "A reference to compare the answers with", .text = &j.reference.name},
        {"against-math", "fast|exact|fp16", "Its arithmetic (default: exact)", .choice = &j.reference.opening.math},
        PIPPIN_BATCH_OPTIONS(cli, &j.reading),
        {"no-header", NULL, "The table has none: its columns are column_1, column_2, ...",
         .flag = &j.reading.no_header},
        PIPPIN_CLI_PARSE_SPECIAL_OPTION(cli),
        PIPPIN_CLI_TOKENIZER_OPTION(&j.tested.opening),
        PIPPIN_CLI_MODEL_OPTIONS(&j.tested.opening),
        {0},
    };
    pippin_cli_list operands = pippin_cli_parse(cli, options, 2, 2);
    j.tested.name = operands.items[0];
    j.reference.opening.threads = j.tested.opening.threads;
    pippin_status status = run(&j, operands.items[1]);
    pippin_outfile_close(&j.page, false);
    pippin_batch_close(&j.batch);
    pippin_map_free(&j.plan.names);
    pippin_scores_destroy(j.scores);
    close_contestant(&j.reference);
    close_contestant(&j.tested);
    if (status != PIPPIN_OK) pippin_make_printable(cli->err);
    return status;
}

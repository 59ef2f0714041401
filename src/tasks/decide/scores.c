/* How far a model's answers are from labels, and from another model's answers. */
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tasks/decide/answer.h"
#include "tasks/decide/breakdown.h"
#include "tasks/decide/decider.h"
#include "tasks/decide/label.h"

/* Every type, a structured state, and five levels for a model's offsets. Each question fits the smallest function. */
static const char built_in[] =
    "{\"state\":\"I was charged twice for my order, and nobody has answered since Monday.\",\"questions\":{"
    "\"team\":{\"type\":\"choice\",\"instructions\":\"Who should reply?\","
    "\"criteria\":{\"billing\":\"Payments\",\"shipping\":null,\"sales\":null}},"
    "\"upset\":{\"type\":\"noul\",\"instructions\":\"Is the customer upset?\"},"
    "\"urgency\":{\"type\":\"score\",\"instructions\":\"How urgent is it?\","
    "\"criteria\":[\"none\",\"low\",\"some\",\"high\",\"extreme\"]}}}\n"

    "{\"state\":{\"host\":\"db-2\",\"disk_used\":0.97,\"errors\":[\"write failed\"]},\"questions\":{"
    "\"page\":{\"type\":\"noul\",\"instructions\":\"Should someone be woken?\","
    "\"criteria\":{\"true\":\"It cannot wait\",\"false\":\"It can wait\"}},"
    "\"cause\":{\"type\":\"choice\",\"instructions\":\"What is the likely cause?\","
    "\"criteria\":{\"network\":null,\"storage\":null,\"memory\":null,\"unknown\":null}}}}\n"

    "{\"state\":[{\"role\":\"user\",\"content\":\"Prove that there are infinitely many primes.\"}],\"questions\":{"
    "\"subject\":{\"type\":\"choice\",\"instructions\":\"What is the subject?\","
    "\"criteria\":{\"code\":\"Programming\",\"math\":\"Mathematics\"}},"
    "\"effort\":{\"type\":\"score\",\"instructions\":\"How hard is it?\",\"criteria\":[\"easy\",\"fair\",\"hard\"]},"
    "\"harmful\":{\"type\":\"noul\",\"instructions\":\"Is the request harmful?\"}}}\n";

enum { ALL_TYPES = PIPPIN_QUESTION_TYPES };

typedef struct {
    pippin_buffer predictions;
    int64_t reference_correct;
    double chance; /* The sum of 1 / options. */
} tally;

struct pippin_scores {
    const pippin_decider *decider, *reference;
    tally types[ALL_TYPES + 1];
    pippin_breakdown breakdown;
    double target;
    int64_t questions, unlabelled, unanswered;
    /* Beside the reference. A question that is too long for either, and that the other answers, differs by length. */
    int64_t compared, too_long, differing, differing_by_length;
    double difference, margin, kl;
};

pippin_status pippin_scores_create(const pippin_decider *decider, const pippin_decider *reference, pippin_scores **out,
                                   pippin_error *err) {
    if (!(*out = malloc(sizeof **out))) return pippin_fail_nomem(err);
    **out = (pippin_scores){.decider = decider, .reference = reference, .target = PIPPIN_DEFAULT_TARGET_ACCURACY};
    return PIPPIN_OK;
}

void pippin_scores_destroy(pippin_scores *scores) {
    if (!scores) return;
    for (int type = 0; type <= ALL_TYPES; type++) pippin_buffer_free(&scores->types[type].predictions);
    pippin_breakdown_free(&scores->breakdown);
    free(scores);
}

void pippin_scores_set_target(pippin_scores *scores, double accuracy) { scores->target = accuracy; }

static int answer_of(const pippin_question *question) {
    if (!question || question->error) return PIPPIN_NO_OPTION;
    return (int)pippin_option_number(question, pippin_answer_best(question));
}

static bool is_too_long(const pippin_question *question) {
    return question && question->error && !strcmp(question->error, PIPPIN_MAX_LENGTH_EXCEEDED);
}

/* As a reader of the reply has it, to the bit: no is what yes leaves. */
static double replied(const pippin_question *question, size_t option) {
    bool is_no = question->type == PIPPIN_NOUL && strcmp(question->options[option].key, "true") != 0;
    return is_no ? 1 - question->options[!option].probability : question->options[option].probability;
}

static void compare(pippin_scores *scores, const pippin_question *got, const pippin_question *wanted) {
    bool differs = answer_of(got) != answer_of(wanted), too_long = is_too_long(got) || is_too_long(wanted);
    scores->differing += differs;
    scores->too_long += too_long;
    scores->differing_by_length += differs && too_long;
    if (got->error || !wanted || wanted->error || got->option_count != wanted->option_count) return;
    scores->compared++;
    size_t best = pippin_answer_best(wanted);
    double runner_up = 0;
    for (size_t i = 0; i < wanted->option_count; i++) {
        double ours = got->options[i].probability, right = wanted->options[i].probability;
        scores->difference = fmax(scores->difference, fabs(replied(got, i) - replied(wanted, i)));
        if (right > 0) scores->kl += right * log(right / fmax(ours, DBL_MIN));
        if (i != best) runner_up = fmax(runner_up, replied(wanted, i));
    }
    if (differs) scores->margin = fmax(scores->margin, replied(wanted, best) - runner_up);
}

static bool add(pippin_scores *scores, size_t question, const char *label, bool is_cell) {
    const pippin_question *got = pippin_decider_question(scores->decider, question);
    const pippin_question *wanted = pippin_decider_question(scores->reference, question);
    if (!got) return false;
    scores->questions++;
    scores->unanswered += got->error != NULL;
    scores->unlabelled += !label;
    if (scores->reference) compare(scores, got, wanted);
    size_t listed;
    if (!label || pippin_question_outline(&got->source->value, &listed) == PIPPIN_QUESTION_TYPES) return true;
    int right = pippin_label_option(&got->source->value, label, is_cell);
    if (right == PIPPIN_NO_OPTION) return false;
    pippin_prediction prediction = {got->error ? 0 : replied(got, pippin_answer_best(got)), answer_of(got) == right};
    pippin_breakdown_add(&scores->breakdown, got, right, answer_of(got), prediction);
    for (int all = 0; all < 2; all++) {
        tally *to = &scores->types[all ? ALL_TYPES : (int)got->type];
        pippin_buffer_add(&to->predictions, &prediction, sizeof prediction);
        to->reference_correct += answer_of(wanted) == right;
        to->chance += got->type == PIPPIN_NOUL ? 0.5 : 1 / (double)listed;
    }
    return true;
}

bool pippin_scores_add(pippin_scores *scores, size_t question, const char *label) {
    return add(scores, question, label, false);
}

bool pippin_scores_add_cell(pippin_scores *scores, size_t question, const char *cell) {
    return add(scores, question, cell, true);
}

pippin_status pippin_scores_report(const pippin_scores *scores, char **json, pippin_error *err) {
    pippin_buffer text = {0};
    pippin_json_writer out = {.out = &text};
    pippin_json_begin_object(&out, NULL);
    pippin_json_put_int(&out, "questions", scores->questions);
    pippin_json_put_int(&out, "unlabelled", scores->unlabelled);
    pippin_json_put_int(&out, "unanswered", scores->unanswered);
    for (int type = 0; type <= ALL_TYPES; type++) {
        const tally *of = &scores->types[type];
        size_t labelled = of->predictions.size / sizeof(pippin_prediction);
        double count = labelled ? (double)labelled : NAN;
        text.failed |= of->predictions.failed;
        pippin_json_begin_object(&out, type == ALL_TYPES ? "all" : pippin_question_type_names[type]);
        pippin_evidence_put(&out, (pippin_prediction *)(void *)of->predictions.data, labelled, scores->target);
        pippin_json_put_float(&out, "chance", of->chance / count);
        if (scores->reference) pippin_json_put_float(&out, "reference_accuracy", (double)of->reference_correct / count);
        pippin_json_end_object(&out);
    }
    pippin_breakdown_put(&scores->breakdown, &out, scores->target);
    if (scores->reference) {
        pippin_json_put_int(&out, "answers_differing", scores->differing);
        pippin_json_put_float(&out, "max_differing_margin", scores->margin);
        pippin_json_put_float(&out, "max_probability_difference", scores->difference);
    }
    pippin_json_end_object(&out);
    return pippin_buffer_take(&text, json, err);
}

static bool is_blank(const char *line, size_t size) {
    while (size && (line[size - 1] == ' ' || line[size - 1] == '\t' || line[size - 1] == '\r')) size--;
    return !size;
}

static pippin_status compare_lines(pippin_decider *const deciders[2], const char *text, size_t size, char **json,
                                   pippin_error *err) {
    pippin_scores total = {.decider = deciders[0], .reference = deciders[1]};
    int64_t requests = 0;
    for (size_t at = 0, number = 1, length; at < size; at += length + 1, number++) {
        const char *line = text + at, *end = memchr(line, '\n', size - at);
        length = end ? (size_t)(end - line) : size - at;
        if (is_blank(line, length)) continue;
        for (size_t i = 0; i < 2; i++) {
            pippin_status status = pippin_decider_answer_record(deciders[i], line, length, err);
            if (status != PIPPIN_OK) return pippin_error_prefix(err, status, "the request on line %zu", number);
        }
        requests++;
        for (size_t i = 0; pippin_decider_question(deciders[0], i); i++) pippin_scores_add(&total, i, NULL);
    }
    if (!requests) return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "there are no requests to compare on");
    pippin_buffer report = {0};
    pippin_json_writer out = {.out = &report};
    pippin_json_begin_object(&out, NULL);
    pippin_json_put_int(&out, "requests", requests);
    pippin_json_put_int(&out, "questions", total.questions);
    pippin_json_put_int(&out, "unanswered", total.questions - total.compared);
    pippin_json_put_int(&out, "too_long", total.too_long);
    pippin_json_put_int(&out, "answers_differing", total.differing - total.differing_by_length);
    pippin_json_put_float(&out, "max_probability_difference", total.difference);
    pippin_json_put_float(&out, "max_differing_margin", total.margin);
    pippin_json_put_float(&out, "mean_kl", total.kl > 0 ? total.kl / (double)total.compared : 0);
    pippin_json_end_object(&out);
    return pippin_buffer_take(&report, json, err);
}

pippin_status pippin_decide_compare(pippin_model *model, pippin_model *reference, const char *requests, size_t size,
                                    char **json, pippin_error *err) {
    *json = NULL;
    pippin_decider *deciders[2] = {0};
    pippin_status status = pippin_decider_create(model, &deciders[0], err);
    if (status == PIPPIN_OK) status = pippin_decider_create(reference, &deciders[1], err);
    if (status == PIPPIN_OK)
        status = compare_lines(deciders, requests ? requests : built_in, requests ? size : strlen(built_in), json, err);
    pippin_decider_destroy(deciders[0]);
    pippin_decider_destroy(deciders[1]);
    return status;
}

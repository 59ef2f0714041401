/* How far two models' answers are apart. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "tasks/decide/answer.h"
#include "tasks/decide/decider.h"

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

typedef struct {
    int64_t requests, questions, unanswered, too_long, differing;
    double difference, margin, kl;
} tally;

static bool is_too_long(const pippin_question *question) {
    return question->error && !strcmp(question->error, PIPPIN_MAX_LENGTH_EXCEEDED);
}

static void count_question(tally *total, const pippin_question *got, const pippin_question *wanted) {
    total->questions++;
    if (got->error || wanted->error) {
        total->unanswered++;
        if (is_too_long(got) || is_too_long(wanted))
            total->too_long++;
        else
            total->differing += !got->error || !wanted->error;
        return;
    }
    size_t best = pippin_answer_best(wanted);
    double runner_up = 0;
    for (size_t i = 0; i < wanted->option_count; i++) {
        total->difference = fmax(total->difference, fabs(got->options[i].probability - wanted->options[i].probability));
        double right = wanted->options[i].probability;
        if (right > 0) total->kl += right * log(right / fmax(got->options[i].probability, DBL_MIN));
        if (i != best) runner_up = fmax(runner_up, wanted->options[i].probability);
    }
    if (pippin_answer_best(got) == best) return;
    total->differing++;
    total->margin = fmax(total->margin, wanted->options[best].probability - runner_up);
}

static bool is_blank(const char *line, size_t size) {
    while (size && (line[size - 1] == ' ' || line[size - 1] == '\t' || line[size - 1] == '\r')) size--;
    return !size;
}

static pippin_status count_lines(pippin_decider *const deciders[2], const char *text, size_t size, tally *total,
                                 pippin_error *err) {
    for (size_t at = 0, number = 1, length; at < size; at += length + 1, number++) {
        const char *line = text + at, *end = memchr(line, '\n', size - at);
        length = end ? (size_t)(end - line) : size - at;
        if (is_blank(line, length)) continue;
        const pippin_request *answered[2];
        for (size_t i = 0; i < 2; i++) {
            pippin_status status = pippin_decider_answer(deciders[i], line, length, NULL, &answered[i], err);
            if (status != PIPPIN_OK) return pippin_error_prefix(err, status, "the request on line %zu", number);
        }
        total->requests++;
        for (size_t i = 0; i < answered[0]->count; i++)
            count_question(total, &answered[0]->questions[i], &answered[1]->questions[i]);
    }
    return total->requests ? PIPPIN_OK : pippin_fail(err, PIPPIN_ERR_ARGUMENT, "there are no requests to compare on");
}

pippin_status pippin_decide_compare(pippin_model *model, pippin_model *reference, const char *requests, size_t size,
                                    char **json, pippin_error *err) {
    *json = NULL;
    pippin_decider *deciders[2] = {0};
    tally total = {0};
    pippin_status status = pippin_decider_create(model, &deciders[0], err);
    if (status == PIPPIN_OK) status = pippin_decider_create(reference, &deciders[1], err);
    if (status == PIPPIN_OK)
        status = count_lines(deciders, requests ? requests : built_in, requests ? size : strlen(built_in), &total, err);
    pippin_decider_destroy(deciders[0]);
    pippin_decider_destroy(deciders[1]);
    PIPPIN_TRY(status);

    pippin_buffer text = {0};
    pippin_json_writer out = {.out = &text};
    pippin_json_begin_object(&out, NULL);
    pippin_json_put_int(&out, "requests", total.requests);
    pippin_json_put_int(&out, "questions", total.questions);
    pippin_json_put_int(&out, "unanswered", total.unanswered);
    pippin_json_put_int(&out, "too_long", total.too_long);
    pippin_json_put_int(&out, "answers_differing", total.differing);
    pippin_json_put_float(&out, "max_probability_difference", total.difference);
    pippin_json_put_float(&out, "max_differing_margin", total.margin);
    pippin_json_put_float(&out, "mean_kl", total.kl > 0 ? total.kl / (double)(total.questions - total.unanswered) : 0);
    pippin_json_end_object(&out);
    return pippin_buffer_take(&text, json, err);
}

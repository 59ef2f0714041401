#include "decisions/scores.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "decisions/rows.h"
#include "report.h"
#include "tables/names.h"

enum { CHOICE, NOUL, SCORE, MAX_OPTIONS = 255, NO_OPTION = -1 };
static const char *const TYPES[PIPPIN_QUESTION_TYPES] = {"choice", "noul", "score"};
static const char *const TITLES[PIPPIN_QUESTION_TYPES] = {"Choice", "Yes/No", "Score"};

/* Options are numbered as in the request; for yes/no, 0 is no. */
typedef struct {
    double p[MAX_OPTIONS];
    size_t count;
    int best; /* NO_OPTION when the question was not answered. */
} distribution;

static void read_answer(const pippin_json *reply, size_t index, distribution *out) {
    pippin_json answers = pippin_report_part(reply, "answers", PIPPIN_JSON_OBJECT);
    const pippin_json *answer = index < answers.count ? &answers.members[index].value : NULL;
    pippin_json probabilities = pippin_report_part(answer, "probabilities", PIPPIN_JSON_OBJECT);
    *out = (distribution){.best = NO_OPTION};
    for (; out->count < probabilities.count && out->count < MAX_OPTIONS; out->count++)
        pippin_json_number(&probabilities.members[out->count].value, &out->p[out->count]);
    if (pippin_json_number(pippin_json_get(answer, "noul"), &out->p[1])) out->p[0] = 1 - out->p[1], out->count = 2;
    for (size_t i = 0; i < out->count; i++)
        if (!i || out->p[i] > out->p[out->best]) out->best = (int)i;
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

static int find_option(int type, const pippin_json *options, const char *key) {
    static const char *const truths[] = {"false", "true", "no", "yes", "0", "1"};
    for (size_t i = 0; type == NOUL && i < PIPPIN_COUNT(truths); i++)
        if (!strcasecmp(key, truths[i])) return (int)(i % 2);
    for (size_t i = 0; type != NOUL && i < options->count; i++) {
        char level[24];
        snprintf(level, sizeof level, "%zu", i);
        if (!strcmp(key, type == CHOICE ? options->members[i].key : level)) return (int)i;
    }
    for (size_t i = 0; type == CHOICE && i < options->count; i++)
        if (pippin_same_name(key, options->members[i].key)) return (int)i;
    return NO_OPTION;
}

static void count_label(pippin_scores *scores, pippin_batch *batch, const pippin_json_member *question,
                        const char *label, int answer, int reference) {
    int type = 0;
    while (type < PIPPIN_QUESTION_TYPES && strcmp(TYPES[type], pippin_report_text(&question->value, "type")) != 0)
        type++;
    if (type == PIPPIN_QUESTION_TYPES) return; /* The model has refused it already. */
    pippin_json options =
        pippin_report_part(&question->value, "criteria", type == CHOICE ? PIPPIN_JSON_OBJECT : PIPPIN_JSON_ARRAY);
    int right = find_option(type, &options, label);
    if (right == NO_OPTION) {
        pippin_batch_fault(batch, "the label '%.80s' is no option of the question '%.80s'", label, question->key);
        return;
    }
    pippin_tally *tally = &scores->types[type];
    tally->count++;
    tally->correct += answer == right;
    tally->reference_correct += reference == right;
    tally->chance += type == NOUL ? 0.5 : 1 / (double)options.count;
}

static void compare(pippin_scores *scores, const distribution *ours, const distribution *reference) {
    bool differs = ours->best != reference->best;
    scores->differing += differs;
    if (!ours->count || ours->count != reference->count) return;
    double runner_up = 0;
    for (size_t i = 0; i < ours->count; i++) {
        scores->max_difference = fmax(scores->max_difference, fabs(ours->p[i] - reference->p[i]));
        if ((int)i != reference->best) runner_up = fmax(runner_up, reference->p[i]);
    }
    if (differs) scores->max_margin = fmax(scores->max_margin, reference->p[reference->best] - runner_up);
}

void pippin_scores_add(pippin_scores *scores, pippin_batch *batch, const pippin_json *questions,
                       const pippin_json *reply, const pippin_json *reference) {
    const pippin_json *labels = pippin_rows_object(batch, "gold");
    if (!pippin_json_is_set(labels)) labels = pippin_rows_object(batch, "labels");
    bool from_teacher = !pippin_json_is_set(labels);
    if (from_teacher) labels = pippin_rows_object(batch, "teacher");
    if (!pippin_json_is(labels, PIPPIN_JSON_OBJECT) && (!scores->compared || pippin_json_is_set(labels)))
        pippin_batch_fault(batch, "there are no labels: an object under 'gold', 'labels' or 'teacher'");

    for (size_t i = 0; i < questions->count; i++) {
        distribution ours, theirs;
        read_answer(reply, i, &ours);
        read_answer(reference, i, &theirs);
        scores->questions++;
        scores->unanswered += !ours.count;
        if (scores->compared) compare(scores, &ours, &theirs);
        const pippin_json_member *question = &questions->members[i];
        const pippin_json *label = pippin_rows_member(labels, question, i);
        char number[32];
        if (pippin_json_is_set(label))
            count_label(scores, batch, question, label_text(label, from_teacher, number), ours.best, theirs.best);
        else
            scores->unlabelled++;
    }
}

static pippin_tally total(const pippin_scores *scores) {
    pippin_tally all = {0};
    for (const pippin_tally *type = scores->types; type < scores->types + PIPPIN_QUESTION_TYPES; type++)
        all = (pippin_tally){all.count + type->count, all.correct + type->correct,
                             all.reference_correct + type->reference_correct, all.chance + type->chance};
    return all;
}

static double share(double part, const pippin_tally *tally) { return tally->count ? part / (double)tally->count : NAN; }

static void put_tally(pippin_json_writer *json, const char *key, const pippin_tally *tally, bool compared) {
    pippin_json_begin_object(json, key);
    pippin_json_put_int(json, "count", (int64_t)tally->count);
    pippin_json_put_int(json, "correct", (int64_t)tally->correct);
    pippin_json_put_float(json, "accuracy", share((double)tally->correct, tally));
    pippin_json_put_float(json, "chance", share(tally->chance, tally));
    if (compared) pippin_json_put_float(json, "reference_accuracy", share((double)tally->reference_correct, tally));
    pippin_json_end_object(json);
}

void pippin_scores_put(const pippin_scores *scores, pippin_json_writer *json) {
    pippin_json_put_int(json, "questions", (int64_t)scores->questions);
    pippin_json_put_int(json, "unlabelled", (int64_t)scores->unlabelled);
    pippin_json_put_int(json, "unanswered", (int64_t)scores->unanswered);
    for (int type = 0; type < PIPPIN_QUESTION_TYPES; type++)
        put_tally(json, TYPES[type], &scores->types[type], scores->compared);
    pippin_tally all = total(scores);
    put_tally(json, "all", &all, scores->compared);
    if (!scores->compared) return;
    pippin_json_put_int(json, "answers_differing", (int64_t)scores->differing);
    pippin_json_put_float(json, "max_differing_margin", scores->max_margin);
    pippin_json_put_float(json, "max_probability_difference", scores->max_difference);
}

static void print_tally(const char *title, const pippin_tally *tally, bool compared) {
    if (!tally->count) return;
    printf("%-8s%10llu%11.3f", title, (unsigned long long)tally->count, share(tally->chance, tally));
    if (compared) printf("%11.3f", share((double)tally->reference_correct, tally));
    printf("%11.3f\n", share((double)tally->correct, tally));
}

void pippin_scores_print(const pippin_scores *scores) {
    pippin_tally all = total(scores);
    if (all.count) printf("Accuracy Questions     Chance%s      Model\n", scores->compared ? "  Reference" : "");
    for (int type = 0; type < PIPPIN_QUESTION_TYPES; type++)
        print_tally(TITLES[type], &scores->types[type], scores->compared);
    print_tally("All", &all, scores->compared);
    if (scores->unlabelled) printf("Questions without a label: %llu\n", (unsigned long long)scores->unlabelled);
    if (scores->unanswered) printf("Not answered, and so wrong: %llu\n", (unsigned long long)scores->unanswered);
    if (!scores->compared) return;
    printf("Answers that differ from the reference: %llu / %llu", (unsigned long long)scores->differing,
           (unsigned long long)scores->questions);
    if (scores->differing) printf(" (its top-2 margin is at most %.2g)", scores->max_margin);
    printf("\nMax probability difference: %.2g\n", scores->max_difference);
}

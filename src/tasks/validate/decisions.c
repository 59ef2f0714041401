/* The checks that run the model, for one with a decision head. */
#include "pippin/decide.h"
#include "tasks/validate/validation.h"

#define MAX_FP16_DIFFERENCE 0.05
#define NO_TOKENIZER "there is no tokenizer to ask questions with (--tokenizer)"

typedef struct {
    int64_t questions; /* That fit the package. One that is too long for it shows nothing about it. */
    int64_t differing;
    double difference;
} comparison;

static pippin_status compare(pippin_validation *v, pippin_model *model, pippin_model *reference, comparison *out,
                             pippin_error *err) {
    char *text;
    const pippin_json *json;
    PIPPIN_TRY(pippin_decide_compare(model, reference, v->options->text, v->options->text_size, &text, err));
    pippin_status status = pippin_json_parse(v->arena, text, strlen(text), &json, err);
    pippin_free(text);
    PIPPIN_TRY(status);
    *out = (comparison){0};
    int64_t unanswered = 0, too_long = 0;
    pippin_json_int(pippin_json_get(json, "questions"), &out->questions);
    pippin_json_int(pippin_json_get(json, "unanswered"), &unanswered);
    pippin_json_int(pippin_json_get(json, "too_long"), &too_long);
    pippin_json_int(pippin_json_get(json, "answers_differing"), &out->differing);
    pippin_json_number(pippin_json_get(json, "max_probability_difference"), &out->difference);
    out->questions -= too_long;
    if (!out->questions) return pippin_check_skip(v, "every question is too long for it; give shorter ones (--text)");
    if (unanswered > too_long)
        pippin_check_fault(v, "%d of %d questions got no answer", (int)(unanswered - too_long), (int)out->questions);
    if (too_long) pippin_check_note(v, "%d questions are too long for it, and were left out", (int)too_long);
    return PIPPIN_OK;
}

/* Logits that are not finite leave a question unanswered. */
pippin_status pippin_check_decision_logits(pippin_validation *v, pippin_error *err) {
    if (!v->model->info.tokenizer_folder) return pippin_check_skip(v, NO_TOKENIZER);
    comparison found;
    PIPPIN_TRY(compare(v, v->model, v->model, &found, err));
    pippin_json_put_int(&v->figures, "questions", found.questions);
    if (found.questions && !v->fault_count) pippin_check_note(v, "finite on %d questions", (int)found.questions);
    return PIPPIN_OK;
}

static void judge(pippin_validation *v, const comparison *found, double limit) {
    if (!found->questions) return;
    if (found->difference > limit) pippin_check_fault(v, "the probabilities are too far apart");
    pippin_check_note(v, "%d of %d answers differ; probabilities differ by up to %.3g (limit %g)",
                      (int)found->differing, (int)found->questions, found->difference, limit);
}

pippin_status pippin_check_decision_fp16(pippin_validation *v, pippin_error *err) {
    if (!v->model->info.tokenizer_folder) return pippin_check_skip(v, NO_TOKENIZER);
    pippin_model *twin;
    comparison found;
    PIPPIN_TRY(pippin_validation_open(v, pippin_twin_math(v), &twin, err));
    pippin_status status = compare(v, twin, v->model, &found, err);
    PIPPIN_TRY(pippin_validation_close_twin(v, twin, err));
    PIPPIN_TRY(status);
    pippin_json_put_float(&v->figures, "fp16_max_probability_difference", found.difference);
    judge(v, &found, MAX_FP16_DIFFERENCE);
    return PIPPIN_OK;
}

pippin_status pippin_check_decision_parity(pippin_validation *v, pippin_error *err) {
    if (!v->model->info.tokenizer_folder) return pippin_check_skip(v, NO_TOKENIZER);
    comparison found;
    PIPPIN_TRY(compare(v, v->model, v->release->source, &found, err));
    pippin_json_put_int(&v->figures, "answers_differing", found.differing);
    pippin_json_put_float(&v->figures, "max_probability_difference", found.difference);
    judge(v, &found, pippin_parity_limits_of(v).max_probability_difference);
    return PIPPIN_OK;
}

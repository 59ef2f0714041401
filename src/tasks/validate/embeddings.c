/* The checks that run the model, for an encoder. */
#include "conventions/encoder.h"
#include "pippin/embed.h"
#include "tasks/validate/validation.h"

#define MIN_FP16_COSINE 0.999
#define MAX_LENGTH_ERROR 0.1
#define MAX_FP16_LOGIT_DIFFERENCE 0.2 /* It moves a probability by at most 0.1. */
#define NO_TOKENIZER "there is no tokenizer to read texts with (--tokenizer)"

static pippin_status compare(pippin_validation *v, pippin_model *model, pippin_model *reference,
                             pippin_embed_agreement *out, pippin_error *err) {
    PIPPIN_TRY(pippin_embed_compare(model, reference, v->options->text, v->options->text_size, out, err));
    return out->texts ? PIPPIN_OK : pippin_fail(err, PIPPIN_ERR_ARGUMENT, "the text has no line to embed");
}

static void judge(pippin_validation *v, const pippin_embed_agreement *found, double limit) {
    if (found->min_cosine < limit) pippin_check_fault(v, "the embeddings are too far apart");
    if (found->max_length_error > MAX_LENGTH_ERROR)
        pippin_check_fault(v, "their lengths differ by up to %.0f%%", 100 * found->max_length_error);
    pippin_check_note(v, "a cosine of at least %.6f on %zu texts (limit %g)", found->min_cosine, found->texts, limit);
}

pippin_status pippin_check_encoder_outputs(pippin_validation *v, pippin_error *err) {
    if (!v->model->info.tokenizer_folder) return pippin_check_skip(v, NO_TOKENIZER);
    pippin_embed_agreement found;
    PIPPIN_TRY(compare(v, v->model, v->model, &found, err));
    pippin_json_put_int(&v->figures, "texts", (int64_t)found.texts);
    pippin_check_note(v, "finite on %zu texts", found.texts);
    return PIPPIN_OK;
}

pippin_status pippin_check_encoder_fp16(pippin_validation *v, pippin_error *err) {
    if (!v->model->info.tokenizer_folder) return pippin_check_skip(v, NO_TOKENIZER);
    pippin_model *twin;
    pippin_embed_agreement found;
    PIPPIN_TRY(pippin_validation_open(v, pippin_twin_math(v), &twin, err));
    pippin_status status = compare(v, twin, v->model, &found, err);
    PIPPIN_TRY(pippin_validation_close_twin(v, twin, err));
    PIPPIN_TRY(status);
    pippin_json_put_float(&v->figures, "fp16_min_cosine", found.min_cosine);
    judge(v, &found, MIN_FP16_COSINE);
    if (!pippin_model_metadata(v->model, PIPPIN_HEAD_KEY)) return PIPPIN_OK;
    pippin_json_put_float(&v->figures, "fp16_max_logit_difference", found.max_logit_difference);
    if (found.max_logit_difference > MAX_FP16_LOGIT_DIFFERENCE) pippin_check_fault(v, "the logits are too far apart");
    pippin_check_note(v, "the head's logits differ by up to %.2g (limit %g)", found.max_logit_difference,
                      MAX_FP16_LOGIT_DIFFERENCE);
    return PIPPIN_OK;
}

pippin_status pippin_check_encoder_parity(pippin_validation *v, pippin_error *err) {
    if (!v->model->info.tokenizer_folder) return pippin_check_skip(v, NO_TOKENIZER);
    pippin_embed_agreement found;
    PIPPIN_TRY(compare(v, v->model, v->release->source, &found, err));
    pippin_json_put_float(&v->figures, "min_cosine", found.min_cosine);
    if (strcmp(pippin_model_metadata(v->model, PIPPIN_ENCODER_KEY),
               pippin_model_metadata(v->release->source, PIPPIN_ENCODER_KEY)) != 0)
        pippin_check_fault(v, "its prompts or other settings are not the source's");
    const char *format = pippin_parity_limits_of(v).format;
    judge(v, &found, !strcmp(format, "float") ? 0.9999 : !strcmp(format, "8-bit") ? 0.995 : 0.9);
    return PIPPIN_OK;
}

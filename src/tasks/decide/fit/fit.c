/* From labelled texts to a release: embed them, fit a classifier to each question, and convert with all as one head. */
#include "pippin/fit.h"

#include <ctype.h>
#include <sys/stat.h>

#include "base/names.h"
#include "learning/classifier.h"
#include "model/model.h"
#include "pippin/embed.h"
#include "tasks/decide/fit/column.h"
#include "tasks/decide/label.h"

/* A choice's options are examples of themselves, which helps where rows are few. Each counts as this many. */
enum { NAME_WEIGHT = 2, MIN_NAME_LETTERS = 3 };

typedef struct {
    const pippin_fit_data *data;
    pippin_fit_options options;
    pippin_convert_options convert;
    pippin_error *err;
    pippin_arena arena;
    pippin_label_column columns[PIPPIN_FIT_MAX_QUESTIONS];
    size_t outputs;

    pippin_model *model;
    pippin_embedder *embedder;
    size_t width;
    float *embeddings, *names; /* Of the examples, and of each output's name. */
    bool *is_named;

    size_t question; /* The one being fitted. */
    pippin_classifier classifier;
    pippin_buffer report, card, description;
} job;

static bool tell(const job *j, const char *stage, uint64_t done, uint64_t total) {
    return !j->options.progress || j->options.progress(j->options.user, stage, done, total);
}

static bool tell_embedding(void *context, size_t done) {
    return tell(context, "embedding", done, ((job *)context)->data->count);
}

static bool tell_fitting(void *context) {
    const job *j = context;
    return tell(j, "fitting", j->question * PIPPIN_CLASSIFIER_STEPS + j->classifier.step,
                j->data->question_count * PIPPIN_CLASSIFIER_STEPS);
}

static bool tell_writing(void *context, pippin_convert_stage stage, uint64_t done, uint64_t total) {
    return tell(context, "writing", stage == PIPPIN_STAGE_WRITE && total ? 100 * done / total : 100, 100);
}

static const pippin_question *question_of(const job *j, size_t index) { return j->columns[index].request.questions; }

static pippin_status read_columns(job *j) {
    const pippin_fit_data *data = j->data;
    if (data->count > PIPPIN_FIT_MAX_EXAMPLES || data->question_count > PIPPIN_FIT_MAX_QUESTIONS)
        return pippin_fail(j->err, PIPPIN_ERR_LIMIT, "a model is fitted to at most %d rows and %d questions",
                           PIPPIN_FIT_MAX_EXAMPLES, PIPPIN_FIT_MAX_QUESTIONS);
    if (!data->question_count) return pippin_fail(j->err, PIPPIN_ERR_ARGUMENT, "there are no questions");
    const char *text = j->options.questions ? j->options.questions : "{}";
    const pippin_json *all, *given[PIPPIN_FIT_MAX_QUESTIONS] = {0};
    PIPPIN_TRY(pippin_json_parse(&j->arena, text, strlen(text), &all, j->err));
    if (all->kind != PIPPIN_JSON_OBJECT)
        return pippin_fail(j->err, PIPPIN_ERR_ARGUMENT, "questions must be a mapping of question IDs");
    for (size_t i = 0; i < all->count; i++) {
        size_t at = 0;
        while (at < data->question_count && strcmp(all->members[i].key, data->question_ids[at]) != 0) at++;
        if (at == data->question_count)
            return pippin_fail(j->err, PIPPIN_ERR_ARGUMENT, "the question '%.80s' has no column of labels",
                               all->members[i].key);
        given[at] = &all->members[i].value;
    }
    for (size_t i = 0; i < data->question_count; i++) {
        for (size_t earlier = 0; earlier < i; earlier++)
            if (pippin_same_name(data->question_ids[earlier], data->question_ids[i]))
                return pippin_fail(j->err, PIPPIN_ERR_ARGUMENT, "two questions are named '%.80s'",
                                   data->question_ids[i]);
        PIPPIN_TRY(pippin_label_column_read(&j->columns[i], data, i, given[i], j->err));
        j->outputs += question_of(j, i)->option_count;
    }
    return PIPPIN_OK;
}

/* Not so for "7" or "B". */
static bool has_words(const pippin_buffer *text) {
    size_t letters = 0;
    for (size_t i = 0; i < text->size; i++)
        letters += (uint8_t)text->data[i] >= 0x80 || isalpha((uint8_t)text->data[i]);
    return letters >= MIN_NAME_LETTERS;
}

static pippin_status embed_names(job *j, pippin_embed_text *texts) {
    size_t output = 0;
    for (size_t i = 0; i < j->data->question_count; i++) {
        const pippin_question *question = question_of(j, i);
        for (size_t option = 0; option < question->option_count; option++, output++) {
            pippin_buffer text = {0};
            pippin_option_words(&text, question, &question->options[option]);
            j->is_named[output] = question->type == PIPPIN_CHOICE && has_words(&text);
            texts[output] = (pippin_embed_text){
                text.failed ? NULL : pippin_arena_copy(&j->arena, pippin_buffer_text(&text), text.size), text.size};
            pippin_buffer_free(&text);
            if (!texts[output].text) return pippin_fail_nomem(j->err);
        }
    }
    pippin_embed_options options = {.size = sizeof options, .prompt = j->options.prompt, .truncate = true};
    return pippin_embed(j->embedder, texts, j->outputs, &options, j->names, j->err);
}

static pippin_status embed(job *j, const char *encoder) {
    const pippin_fit_data *data = j->data;
    /* With the weights that the package will have. */
    pippin_model_options opening = {.size = sizeof opening,
                                    .threads = j->convert.threads,
                                    .context = j->convert.max_context_length,
                                    .quantize = j->convert.quantize ? j->convert.quantize : PIPPIN_QUANTIZE_FP16};
    PIPPIN_TRY(pippin_model_open(encoder, &opening, &j->model, j->err));
    PIPPIN_TRY(pippin_embedder_create(j->model, &j->embedder, j->err));
    j->width = pippin_embedder_describe(j->embedder)->dimensions;
    pippin_embed_text *texts = pippin_arena_new(&j->arena, pippin_embed_text, pippin_max(data->count, j->outputs));
    j->embeddings = pippin_arena_new(&j->arena, float, (data->count + j->outputs) * j->width);
    j->is_named = pippin_arena_new(&j->arena, bool, j->outputs);
    if (!texts || !j->embeddings || !j->is_named) return pippin_fail_nomem(j->err);
    j->names = j->embeddings + data->count * j->width;
    PIPPIN_TRY(embed_names(j, texts));

    pippin_embed_options options = {.size = sizeof options,
                                    .prompt = j->options.prompt,
                                    .truncate = j->options.truncate,
                                    .callback = tell_embedding,
                                    .context = j};
    for (size_t i = 0, tokens; i < data->count; i++) {
        texts[i] = (pippin_embed_text){data->examples[i].text, data->examples[i].size};
        pippin_error cause;
        pippin_status status = pippin_embed_count(j->embedder, texts[i], &options, &tokens, &cause);
        if (status != PIPPIN_OK)
            return pippin_fail(
                j->err, status, "line %llu: %s%s", (unsigned long long)data->examples[i].line, cause.message,
                status == PIPPIN_ERR_LIMIT && !options.truncate ? "; --truncate cuts such texts to fit" : "");
    }
    PIPPIN_TRY(pippin_embed(j->embedder, texts, data->count, &options, j->embeddings, j->err));
    tell_embedding(j, data->count);
    return PIPPIN_OK;
}

/* Of the question whose outputs start at `first`. */
static pippin_status fit_question(job *j, size_t first, pippin_arena *scratch) {
    const pippin_label_column *column = &j->columns[j->question];
    size_t classes = column->request.questions->option_count, count = 0;
    pippin_sample *samples = pippin_arena_new(scratch, pippin_sample, column->count + NAME_WEIGHT * classes);
    j->classifier.held_out = pippin_arena_new(scratch, pippin_prediction, column->count);
    if (!samples || !j->classifier.held_out) return pippin_fail_nomem(j->err);
    for (const pippin_labelled_row *row = column->rows; row < column->rows + column->count; row++)
        samples[count++] = (pippin_sample){j->embeddings + (size_t)(row->example - j->data->examples) * j->width,
                                           row->option, row->fold};
    for (size_t option = 0; option < classes; option++)
        for (int copy = 0; j->is_named[first + option] && copy < NAME_WEIGHT; copy++)
            samples[count++] = (pippin_sample){j->names + (first + option) * j->width, option, PIPPIN_NEVER_HELD_OUT};
    pippin_training_set set = {
        pippin_engine_compute(j->model->engine), samples, count, j->width, classes, tell_fitting, j};
    return pippin_classifier_fit(&set, &j->classifier, j->err);
}

static void put_figure(job *j, pippin_json_writer *card, const char *name, double value) {
    const char *key = pippin_arena_format(&j->arena, "%s: %s", j->data->question_ids[j->question], name);
    card->out->failed |= !key;
    pippin_json_put_float(card, key, (double)(int64_t)(value * 1e4 + 0.5) / 1e4);
}

/* The card gets no label and no line, since it may be published. */
static void put_question(job *j, pippin_json_writer *report, pippin_json_writer *card) {
    const pippin_label_column *column = &j->columns[j->question];
    const pippin_question *question = column->request.questions;
    pippin_json_begin_object(report, question->source->key);
    pippin_json_put_string(report, "type", pippin_question_type_names[question->type]);
    pippin_json_put_int(report, "options", (int64_t)question->option_count);
    pippin_json_put_float(report, "penalty", j->classifier.penalty);
    pippin_json_put_float(report, "temperature", j->classifier.temperature);
    pippin_evidence found =
        pippin_evidence_put(report, j->classifier.held_out, column->count, PIPPIN_DEFAULT_TARGET_ACCURACY);
    pippin_json_begin_array(report, "notices");
    for (size_t at = 0; at < column->notices.size; at += strlen(column->notices.data + at) + 1)
        pippin_json_put_string(report, NULL, column->notices.data + at);
    pippin_json_end_array(report);
    pippin_json_end_object(report);
    put_figure(j, card, "labelled rows", (double)column->count);
    put_figure(j, card, "held-out accuracy", found.accuracy);
    put_figure(j, card, "held-out calibration error", found.calibration_error);
}

static pippin_status fit_all(job *j, pippin_json_writer *report, pippin_linear_head *head) {
    float *weights = pippin_arena_new(&j->arena, float, j->outputs *(j->width + 1));
    if (!weights) return pippin_fail_nomem(j->err);
    float *biases = weights + j->outputs * j->width;
    pippin_json_writer card = {.out = &j->card};
    pippin_json_begin_object(&card, NULL);
    pippin_json_put_string(&card, "command", j->options.command ? j->options.command : "pippin fit");
    pippin_json_begin_object(&card, "evaluation");
    pippin_json_begin_object(report, "questions");
    for (size_t i = 0, first = 0; i < j->data->question_count; first += question_of(j, i++)->option_count) {
        pippin_arena scratch = {0};
        j->question = i;
        j->classifier = (pippin_classifier){weights + first * j->width, biases + first};
        pippin_status status = fit_question(j, first, &scratch);
        if (status == PIPPIN_OK) put_question(j, report, &card);
        pippin_arena_free(&scratch);
        PIPPIN_TRY(status);
    }
    tell_fitting(j);
    pippin_json_end_object(report);
    pippin_json_end_object(&card);
    pippin_json_end_object(&card);
    *head = (pippin_linear_head){j->width, j->outputs, weights, biases, .report = j->card.data};
    return pippin_buffer_status(&j->card, j->err);
}

static pippin_status describe(job *j) {
    pippin_json_writer json = {.out = &j->description};
    pippin_json_begin_object(&json, NULL);
    pippin_json_begin_object(&json, "questions");
    for (size_t i = 0; i < j->data->question_count; i++)
        pippin_json_put_value(&json, j->data->question_ids[i], &question_of(j, i)->source->value);
    pippin_json_end_object(&json);
    pippin_json_begin_array(&json, "state_columns");
    for (size_t i = 0; i < j->data->state_column_count; i++)
        pippin_json_put_string(&json, NULL, j->data->state_columns[i]);
    pippin_json_end_array(&json);
    pippin_json_put_string(&json, "prompt", j->options.prompt);
    pippin_json_put_bool(&json, "truncate", j->options.truncate);
    pippin_json_end_object(&json);
    return pippin_buffer_status(&j->description, j->err);
}

static pippin_status fit(job *j, const char *encoder, const char *folder) {
    const char *package = pippin_arena_format(&j->arena, "%s/model.mlpackage", folder);
    if (!package) return pippin_fail_nomem(j->err);
    struct stat file;
    if (!*folder || (!stat(folder, &file) && !S_ISDIR(file.st_mode)))
        return pippin_fail(j->err, PIPPIN_ERR_ARGUMENT, "'%s': the output must be a folder", folder);
    if (!j->convert.force && !stat(package, &file)) /* Before the work, and not after it. */
        return pippin_fail(j->err, PIPPIN_ERR_ARGUMENT, "%s: exists; --force replaces it", package);
    PIPPIN_TRY(read_columns(j));
    PIPPIN_TRY(describe(j));
    PIPPIN_TRY(embed(j, encoder));
    pippin_json_writer report = {.out = &j->report};
    pippin_json_begin_object(&report, NULL);
    pippin_json_put_int(&report, "rows", (int64_t)j->data->count);
    pippin_linear_head head;
    PIPPIN_TRY(fit_all(j, &report, &head));

    head.description = j->description.data;
    pippin_convert_options convert = j->convert;
    convert.head = &head, convert.progress = tell_writing, convert.user = j;
    char *text;
    PIPPIN_TRY(pippin_convert(encoder, package, &convert, &text, j->err));
    const pippin_json *release;
    pippin_status status = pippin_json_parse(&j->arena, text, strlen(text), &release, j->err);
    pippin_free(text);
    PIPPIN_TRY(status);
    pippin_json_put_value(&report, "release", release);
    pippin_json_end_object(&report);
    return PIPPIN_OK;
}

pippin_status pippin_fit(const char *encoder, const pippin_fit_data *data, const char *folder,
                         const pippin_fit_options *options, char **json, pippin_error *err) {
    *json = NULL;
    job j = {data, PIPPIN_FIT_OPTIONS_INIT, PIPPIN_CONVERT_OPTIONS_INIT, err};
    PIPPIN_TRY(pippin_options_merge(&j.options, sizeof j.options, options, err));
    PIPPIN_TRY(pippin_options_merge(&j.convert, sizeof j.convert, j.options.convert, err));
    pippin_status status = fit(&j, encoder, folder);
    if (status == PIPPIN_OK) status = pippin_buffer_take(&j.report, json, err);
    for (size_t i = 0; i < PIPPIN_FIT_MAX_QUESTIONS; i++) pippin_label_column_free(&j.columns[i]);
    pippin_embedder_destroy(j.embedder);
    pippin_model_close(j.model);
    pippin_buffer_free(&j.report);
    pippin_buffer_free(&j.card);
    pippin_buffer_free(&j.description);
    pippin_arena_free(&j.arena);
    return status;
}

#include "model/model.h"

#include <stdlib.h>

#include "backends/backends.h"
#include "base/buffer.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/map.h"
#include "base/tokenizer_file.h"
#include "checkpoint/adapter.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/decision.h"
#include "checkpoint/encoder.h"
#include "checkpoint/language_model.h"
#include "conventions/decision.h"
#include "conventions/encoder.h"
#include "conventions/packages.h"
#include "drafters/drafter.h"
#include "model/drafting.h"
#include "model/locate.h"
#include "model/source.h"
#include "pippin/decide.h"

typedef struct pippin_model_function {
    const pippin_feature_info *features[PIPPIN_FEATURE_KINDS];
    pippin_program *program;
    pippin_status status; /* A failure is final, since passes may have left the function half rewritten. */
    pippin_error error;
} function_slot;

pippin_status pippin_model_blame(const pippin_model *model, pippin_status status, pippin_error *err) {
    const char *path = model->info.path;
    if (status != PIPPIN_OK && err && strncmp(err->message, path, strlen(path)) != 0)
        pippin_error_prepend(err, "%s", path);
    return status;
}

/* A package that cannot be linked still predicts, so that failure is kept apart, unless a source was named for it. */
static pippin_status read_packages(const pippin_model *model, pippin_graph **out, pippin_status *link_status,
                                   pippin_error *link_error, pippin_error *err) {
    pippin_source source = pippin_source_at(model->source);
    PIPPIN_TRY(pippin_packages_read(model->info.path, &source, out, err));
    *link_status = pippin_package_adapt(*out, &source, link_error);
    if (*link_status == PIPPIN_OK || (*link_status != PIPPIN_ERR_NOMEM && !model->source)) return PIPPIN_OK;
    pippin_graph_destroy(*out);
    *out = NULL;
    return pippin_fail(err, *link_status, "%s", link_error->message);
}

/* An encoder's fp32 matrices are small enough to be taken for a head's, which fast math would leave unpacked. */
static pippin_status read_encoder(const pippin_model *model, pippin_graph **out, pippin_error *err) {
    const pippin_model_options *given = &model->options;
    bool packs = given->math == PIPPIN_MATH_FAST && !given->quantize;
    pippin_encoder_options options = {.quantize = packs ? PIPPIN_QUANTIZE_FP16 : given->quantize,
                                      .table_quantize = given->quantize,
                                      .max_tokens = given->context,
                                      .threads = given->threads};
    return pippin_encoder_read(model->info.path, &options, out, err);
}

pippin_status pippin_model_read_graph(const pippin_model *model, pippin_graph **out, pippin_error *err) {
    if (model->info.is_package) return read_packages(model, out, &(pippin_status){0}, &(pippin_error){0}, err);
    if (!model->random_weights && pippin_is_decision_checkpoint(model->info.path))
        return pippin_decision_read(model->info.path, &(pippin_decision_options){.quantize = model->options.quantize},
                                    out, err);
    if (!model->random_weights && pippin_is_encoder_checkpoint(model->info.path)) return read_encoder(model, out, err);
    pippin_checkpoint_options options = {.quantize = model->options.quantize,
                                         .random_weights = model->random_weights,
                                         .context = (int32_t)model->options.context,
                                         .int8_cache = model->options.kv_cache == PIPPIN_KV_CACHE_INT8,
                                         .base = model->options.base,
                                         .threads = model->options.threads,
                                         .mtp = pippin_model_mtp_use(model)};
    return pippin_checkpoint_read(model->info.path, &options, out, err);
}

pippin_status pippin_engine_open(int threads, pippin_math math, pippin_engine **out, pippin_error *err) {
    const pippin_backend *backend;
    PIPPIN_TRY(pippin_backend_open(NULL, math, &backend, err));
    return pippin_engine_create(backend, threads, math, out, err);
}

static pippin_status open_engine(pippin_model *model, pippin_error *err) {
    const pippin_model_options *options = &model->options;
    const pippin_backend *backend;
    model->info.device = pippin_arena_format(&model->arena, "%s", options->device ? options->device : "cpu");
    if (!model->info.device) return pippin_fail_nomem(err);
    PIPPIN_TRY(pippin_backend_open(options->device, options->math, &backend, err));
    PIPPIN_TRY(pippin_engine_create(backend, options->threads, options->math, &model->engine, err));
    pippin_engine_detach(model->engine, true);
    return PIPPIN_OK;
}

pippin_status pippin_devices(char **json, pippin_error *err) {
    pippin_buffer text = {0};
    pippin_json_writer writer = {.out = &text};
    pippin_json_begin_object(&writer, NULL);
    pippin_backends_list(&writer);
    pippin_json_end_object(&writer);
    return pippin_buffer_take(&text, json, err);
}

static pippin_status check_options(const pippin_model_options *options, pippin_error *err) {
    if ((unsigned)options->math > PIPPIN_MATH_FP16)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "unknown kind of math, %d", (int)options->math);
    if ((unsigned)options->quantize > PIPPIN_QUANTIZE_LUT4)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "the quantisation for loading is not fp16, int8, int4 or lut4");
    if ((unsigned)options->kv_cache > PIPPIN_KV_CACHE_INT8)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "unknown kind of KV cache, %d", (int)options->kv_cache);
    if (options->kv_cache == PIPPIN_KV_CACHE_INT8 && options->math == PIPPIN_MATH_FP16)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "fp16 math runs Core ML's own ops, which have no int8 KV cache");
    if (options->context > PIPPIN_DECODER_MAX_CONTEXT)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "a context of %zu tokens was asked for; the limit is %d",
                           options->context, PIPPIN_DECODER_MAX_CONTEXT);
    return PIPPIN_OK;
}

static pippin_status locate_tokenizer(pippin_model *model, const char *given, pippin_error *err) {
    const char *folder = pippin_locate_companions(&model->arena, given ? given : model->info.path);
    if (!folder) return pippin_fail_nomem(err);
    if (!given) folder = pippin_adapter_tokenizer_folder(folder, model->options.base);
    const char *name = pippin_tokenizer_file_in(folder);
    const char *file = pippin_arena_format(&model->arena, "%s/%s", folder, name ? name : "tokenizer.json");
    bool slow = name && strcmp(name, "tokenizer.json") != 0;
    const char *merges = slow ? pippin_arena_join(&model->arena, folder, "merges.txt") : NULL;
    if (!file || (slow && !merges)) return pippin_fail_nomem(err);
    model->companions = folder;
    model->tokenizer_files[0] = file;
    model->tokenizer_files[1] = merges;
    for (int i = 0; i <= slow; i++) model->tokenizer_stamps[i] = pippin_file_stamp_of(model->tokenizer_files[i]);
    /* A folder that the caller named is never replaced by a download, and its errors name it. */
    if (given || pippin_is_file(file)) model->info.tokenizer_folder = folder;
    return PIPPIN_OK;
}

static pippin_status locate(pippin_model *model, const char *path, pippin_error *err) {
    pippin_location location = {.path = pippin_arena_format(&model->arena, "%s", path)};
    if (!location.path) return pippin_fail_nomem(err);
    if (!model->random_weights) PIPPIN_TRY(pippin_locate_model(&model->arena, path, &location, err));
    model->info.path = location.path;
    model->info.is_package = location.is_package;
    if (location.is_package && model->options.quantize != PIPPIN_QUANTIZE_NONE)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "%s: a package runs as it is; only a checkpoint can be quantised",
                           location.path);
    if (location.is_package && model->options.kv_cache != PIPPIN_KV_CACHE_DEFAULT)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT,
                           "%s: a package runs as it is; only a checkpoint can have an int8 KV cache", location.path);
    const char *source = model->options.source;
    if (source && !location.is_package)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "%s: is a checkpoint; only a package takes a source",
                           location.path);
    if (source && !pippin_is_checkpoint(source))
        return pippin_fail(err, PIPPIN_ERR_IO, "%s: a source is a checkpoint's folder, and this has no config.json",
                           source);
    if (source && !(model->source = pippin_arena_copy(&model->arena, source, strlen(source))))
        return pippin_fail_nomem(err);
    const char **base = &model->options.base;
    if (!location.is_package || *base)
        PIPPIN_TRY(pippin_adapter_locate_base(&model->arena, location.path, *base, base, err));
    return locate_tokenizer(model, model->options.tokenizer, err);
}

/* The file in which the model's convention keeps its settings. Its `json` is NULL where there is none. */
static pippin_status read_publishers_settings(pippin_model *model, pippin_settings_file *out, pippin_error *err) {
    const pippin_convention *convention = model->decoder.ports->convention;
    *out = (pippin_settings_file){0};
    if (!convention || !convention->settings.file) return PIPPIN_OK;
    const char *own = pippin_locate_companions(&model->arena, model->info.path);
    if (!own) return pippin_fail_nomem(err);
    return pippin_settings_file_read(&model->arena, own, convention->settings.file, out, err);
}

/* For a model with no tokenizer beside it: the source's, the publisher's copy of that, or at least its name. */
static pippin_status look_further_for_tokenizer(pippin_model *model, pippin_error *err) {
    const pippin_convention *convention = model->decoder.ports->convention;
    const char *folders[] = {model->source, convention ? convention->settings.tokenizer_folder : NULL};
    if (folders[1] && !(folders[1] = pippin_arena_join(&model->arena, model->companions, folders[1])))
        return pippin_fail_nomem(err);
    for (size_t i = 0; i < PIPPIN_COUNT(folders); i++)
        if (folders[i] && pippin_tokenizer_file_in(folders[i])) return locate_tokenizer(model, folders[i], err);
    if (!convention || !convention->settings.tokenizer_name) return PIPPIN_OK;
    pippin_settings_file file;
    PIPPIN_TRY(read_publishers_settings(model, &file, err));
    const char *name = pippin_json_string(pippin_setting(&file, convention->settings.tokenizer_name));
    if (name && *name != '/' && strchr(name, '/')) model->info.tokenizer_name = name; /* Else a path of theirs. */
    return PIPPIN_OK;
}

static pippin_status find_function(const pippin_model *model, const char *name, pippin_function **out,
                                   pippin_error *err) {
    *out = pippin_graph_function(model->graph, name);
    if (*out) return PIPPIN_OK;
    pippin_buffer list = {0};
    for (size_t i = 0; i < model->graph->function_count; i++)
        pippin_buffer_format(&list, "%s%s", i ? ", " : "", model->graph->functions[i].name);
    pippin_error_set(err, "%s: has no function %s, only %s", model->info.path, name ? name : "by default",
                     pippin_buffer_text(&list));
    pippin_buffer_free(&list);
    return PIPPIN_ERR_ARGUMENT;
}

static pippin_status describe_functions(pippin_model *model, pippin_error *err) {
    const pippin_graph *graph = model->graph;
    model->functions = pippin_arena_new(&model->arena, function_slot, graph->function_count + 1); /* See slot_of. */
    bool ok = model->functions;
    pippin_map counted = {0}; /* Functions share states by name. */
    for (size_t i = 0; ok && i < graph->function_count; i++) {
        const pippin_function *function = &graph->functions[i];
        for (int kind = 0; ok && kind < PIPPIN_FEATURE_KINDS; kind++) {
            model->functions[i].features[kind] =
                pippin_features_describe(&model->arena, pippin_features_of(function, (pippin_feature_kind)kind));
            ok = model->functions[i].features[kind];
        }
        for (size_t j = 0; ok && j < function->states.count; j++) {
            pippin_feature *state = &function->states.items[j];
            if (pippin_map_get(&counted, state->name, strlen(state->name))) continue;
            model->info.state_bytes += pippin_dtype_bytes(state->dtype, pippin_shape_count(&state->shape));
            ok = pippin_map_put(&counted, state->name, strlen(state->name), state);
        }
    }
    pippin_map_free(&counted);
    return ok ? PIPPIN_OK : pippin_fail_nomem(err);
}

bool pippin_model_is_decision(const pippin_model *model) {
    const pippin_features *inputs = &model->function->inputs;
    return pippin_features_find(inputs, PIPPIN_DECISION_CANDIDATES) &&
           pippin_features_find(inputs, PIPPIN_DECISION_QUERIES);
}

bool pippin_model_is_encoder(const pippin_model *model) { return pippin_model_metadata(model, PIPPIN_ENCODER_KEY); }

static pippin_status bind_decoder(pippin_model *model, pippin_decoder *out, pippin_error *err) {
    if (pippin_model_is_encoder(model))
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED,
                           "%s: is an encoder, which embeds texts (pippin embed) and generates none", model->info.path);
    if (pippin_model_is_decision(model))
        return pippin_fail(
            err, PIPPIN_ERR_UNSUPPORTED,
            "%s: is a decision model, which answers typed questions (pippin decide) and generates no text",
            model->info.path);
    if (model->link_status != PIPPIN_OK && model->function == pippin_graph_function(model->graph, NULL))
        return pippin_fail(err, model->link_status, "%s", model->link_error.message);
    pippin_status status = pippin_decoder_bind(model->graph, model->generator, model->options.context, out, err);
    return pippin_model_blame(model, status, err);
}

static pippin_status widen(pippin_model *model, pippin_error *err) {
    pippin_widened wide;
    PIPPIN_TRY(pippin_model_blame(model, pippin_decoder_widen(&model->decoder, model->graph, &wide, err), err));
    if (wide.function) model->generator = wide.function;
    return PIPPIN_OK;
}

static pippin_status load(pippin_model *model, const char *path, pippin_error *err) {
    PIPPIN_TRY(check_options(&model->options, err));
    model->passes = model->options.no_passes                  ? PIPPIN_PASSES_NONE
                    : model->options.math == PIPPIN_MATH_FP16 ? PIPPIN_PASSES_UNFUSED
                                                              : PIPPIN_PASSES_ALL;
    PIPPIN_TRY(locate(model, path, err));
    PIPPIN_TRY(model->info.is_package
                   ? read_packages(model, &model->graph, &model->link_status, &model->link_error, err)
                   : pippin_model_read_graph(model, &model->graph, err));
    PIPPIN_TRY(find_function(model, model->options.function, &model->function, err));
    if (model->options.kv_cache != PIPPIN_KV_CACHE_DEFAULT && !model->function->states.count)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "%s: has no KV cache to keep in int8", model->info.path);
    model->generator = pippin_generating_function(model->graph, model->function);
    bool generates = pippin_model_names_drafter(model) ||
                     (model->options.context && !pippin_model_is_decision(model) && !pippin_model_is_encoder(model));
    pippin_status status = bind_decoder(model, &model->decoder, generates ? err : NULL);
    if (status != PIPPIN_OK && generates) return status;
    if (status == PIPPIN_OK && model->passes == PIPPIN_PASSES_ALL) PIPPIN_TRY(widen(model, err));
    PIPPIN_TRY(pippin_model_open_drafter(model, err));
    PIPPIN_TRY(describe_functions(model, err));
    PIPPIN_TRY(open_engine(model, err));

    const pippin_compute *compute = pippin_engine_compute(model->engine);
    model->info.kernels = pippin_cpu_level_name(compute->kernels.level);
    model->info.threads = pippin_pool_threads(compute->pool);
    model->info.tokenizer_name = pippin_graph_metadata(model->graph, "co.huggingface.exporters.name");
    if (!model->info.tokenizer_folder) PIPPIN_TRY(look_further_for_tokenizer(model, err));
    model->info.context = model->decoder.context;
    model->info.state_bytes += model->decoder.recurrent_bytes;
    model->options.tokenizer = model->options.function = model->options.draft = model->options.source = NULL;
    model->options.device = model->info.device;
    return PIPPIN_OK;
}

pippin_status pippin_model_create(const char *path, const pippin_model_options *options, bool random_weights,
                                  pippin_model **out, pippin_error *err) {
    *out = NULL;
    double start = pippin_seconds();
    pippin_model *model = calloc(1, sizeof *model);
    if (!model || pthread_mutex_init(&model->lock, NULL)) {
        free(model);
        return pippin_fail_nomem(err);
    }
    model->chat_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    model->random_weights = random_weights;
    model->options = (pippin_model_options)PIPPIN_MODEL_OPTIONS_INIT;
    pippin_status status = pippin_options_merge(&model->options, sizeof model->options, options, err);
    if (status == PIPPIN_OK) status = load(model, path, err);
    if (status != PIPPIN_OK) {
        pippin_model_close(model);
        return status;
    }
    model->load_seconds = pippin_seconds() - start;
    *out = model;
    return PIPPIN_OK;
}

pippin_status pippin_model_open(const char *path, const pippin_model_options *options, pippin_model **out,
                                pippin_error *err) {
    return pippin_model_create(path, options, false, out, err);
}

// NOLINTNEXTLINE(misc-no-recursion): a draft model has no drafter.
void pippin_model_close(pippin_model *model) {
    if (!model) return;
    pippin_model_close(model->draft_model);
    for (size_t i = 0; model->functions && i <= model->graph->function_count; i++)
        pippin_program_destroy(model->functions[i].program);
    pippin_drafter *drafter = model->drafter;
    if (drafter && drafter->kind->unprepare) drafter->kind->unprepare(drafter);
    pippin_engine_destroy(model->draft_engine);
    pippin_engine_destroy(model->engine);
    if (drafter && drafter->kind->close) drafter->kind->close(drafter);
    pippin_graph_destroy(model->graph);
    pippin_chat_close(model->chat);
    pthread_mutex_destroy(&model->chat_lock);
    pthread_mutex_destroy(&model->lock);
    pippin_arena_free(&model->arena);
    free(model);
}

const pippin_model_info *pippin_model_describe(const pippin_model *model) { return &model->info; }

const char *pippin_model_overflow(const pippin_model *model, const char **op) {
    const pippin_node *node = pippin_engine_overflow(model->engine);
    *op = node ? node->op : NULL;
    return node ? pippin_node_label(node) : NULL;
}

const char *pippin_model_metadata(const pippin_model *model, const char *key) {
    return pippin_graph_metadata(model->graph, key);
}

const char *pippin_model_function(const pippin_model *model, size_t index) {
    return index < model->graph->function_count ? model->graph->functions[index].name : NULL;
}

const pippin_feature_info *pippin_model_feature(const pippin_model *model, const char *function,
                                                pippin_feature_kind kind, size_t index) {
    const pippin_function *found = function ? pippin_graph_function(model->graph, function) : model->function;
    if (!found || (unsigned)kind >= PIPPIN_FEATURE_KINDS || index >= pippin_features_of(found, kind)->count)
        return NULL;
    return &model->functions[found - model->graph->functions].features[kind][index];
}

/* The last is for a widened function, which is not among the graph's. */
static function_slot *slot_of(const pippin_model *model, const pippin_function *function) {
    size_t index = 0;
    while (index < model->graph->function_count && function != &model->graph->functions[index]) index++;
    return &model->functions[index];
}

static pippin_status compile(pippin_model *model, pippin_function *function, pippin_program **out, pippin_error *err) {
    PIPPIN_TRY(pippin_program_compile(model->engine, model->graph, function, model->passes, out, err));
    if (function != model->generator || !model->decoder.context) return pippin_program_load(*out, err);
    const pippin_function *prefill = model->decoder.ports[PIPPIN_PREFILL].function;
    PIPPIN_TRY(pippin_decoder_set_programs(&model->decoder, *out, prefill ? slot_of(model, prefill)->program : NULL,
                                           &model->arena, err));
    PIPPIN_TRY(pippin_model_check_drafter(model, err));
    PIPPIN_TRY(pippin_program_load(*out, err)); /* Alone, so that one cached file serves it with any drafter. */
    return pippin_model_prepare_drafter(model, err);
}

static pippin_status program_of(pippin_model *model, pippin_function *function, const pippin_program **out,
                                pippin_error *err) {
    function_slot *slot = slot_of(model, function);
    pthread_mutex_lock(&model->lock);
    if (!slot->program && slot->status == PIPPIN_OK) {
        double start = pippin_seconds();
        slot->status = pippin_model_blame(model, compile(model, function, &slot->program, &slot->error), &slot->error);
        model->load_seconds += pippin_seconds() - start;
    }
    pthread_mutex_unlock(&model->lock);
    if (slot->status != PIPPIN_OK) return pippin_fail(err, slot->status, "%s", slot->error.message);
    *out = slot->program;
    return PIPPIN_OK;
}

static pippin_status program_with_prefill(pippin_model *model, pippin_function *function, const pippin_program **out,
                                          pippin_error *err) {
    const pippin_function *prefill = model->decoder.ports[PIPPIN_PREFILL].function;
    if (prefill && function == model->generator)
        PIPPIN_TRY(program_of(model, pippin_graph_function(model->graph, prefill->name),
                              &(const pippin_program *){NULL}, err));
    return program_of(model, function, out, err);
}

pippin_status pippin_model_program(pippin_model *model, const char *function, const pippin_program **out,
                                   pippin_error *err) {
    *out = NULL;
    pippin_function *found = model->function;
    if (function) PIPPIN_TRY(find_function(model, function, &found, err));
    return program_with_prefill(model, found, out, err);
}

pippin_status pippin_model_prepare(pippin_model *model, pippin_error *err) {
    return program_with_prefill(model, model->generator, &(const pippin_program *){NULL}, err);
}

pippin_status pippin_model_decoder(pippin_model *model, const pippin_decoder **out, pippin_error *err) {
    *out = NULL;
    if (!model->decoder.context) { /* Binding fails again, this time with its message. */
        pthread_mutex_lock(&model->lock);
        pippin_status status = bind_decoder(model, &(pippin_decoder){0}, err);
        pthread_mutex_unlock(&model->lock);
        return status == PIPPIN_OK ? PIPPIN_ERR_UNSUPPORTED : status;
    }
    PIPPIN_TRY(pippin_model_prepare(model, err));
    *out = &model->decoder;
    return PIPPIN_OK;
}

double pippin_model_load_seconds(pippin_model *model) {
    pthread_mutex_lock(&model->lock);
    double seconds = model->load_seconds;
    pthread_mutex_unlock(&model->lock);
    return seconds;
}

pippin_status pippin_model_set_tokenizer(pippin_model *model, const char *folder, pippin_error *err) {
    pthread_mutex_lock(&model->lock);
    pthread_mutex_lock(&model->chat_lock);
    const char *present = model->info.tokenizer_folder;
    pippin_status status =
        present ? pippin_fail(err, PIPPIN_ERR_ARGUMENT, "%s: has a tokenizer already, in %s", model->info.path, present)
                : locate_tokenizer(model, folder, err);
    if (status == PIPPIN_OK) model->config = NULL;
    pthread_mutex_unlock(&model->chat_lock);
    pthread_mutex_unlock(&model->lock);
    return status;
}

/* The tokenizer and the configs are read late, by their paths, where another model's may lie by then. */
static pippin_status check_tokenizer_unchanged(const pippin_model *model, pippin_error *err) {
    for (size_t i = 0; i < PIPPIN_COUNT(model->tokenizer_files) && model->tokenizer_files[i]; i++)
        if (!pippin_file_stamp_equal(pippin_file_stamp_of(model->tokenizer_files[i]), model->tokenizer_stamps[i]))
            return pippin_fail_changed(model->tokenizer_files[i], err);
    return PIPPIN_OK;
}

static pippin_status open_chat(pippin_model *model, pippin_error *err) {
    if (model->chat) return PIPPIN_OK;
    if (model->info.tokenizer_folder) {
        PIPPIN_TRY(check_tokenizer_unchanged(model, err));
        return pippin_chat_open(model->info.tokenizer_folder, &model->chat, err);
    }
    const char *name = model->info.tokenizer_name;
    return pippin_fail(
        err, PIPPIN_ERR_IO,
        "%s: needs a tokenizer%s%s, but there is no tokenizer.json in %s; name one with --tokenizer or --source",
        model->info.path, name ? ", that of " : "", name ? name : "", model->companions);
}

pippin_status pippin_model_chat(pippin_model *model, const pippin_chat **out, pippin_error *err) {
    pthread_mutex_lock(&model->chat_lock);
    pippin_status status = open_chat(model, err);
    *out = model->chat;
    pthread_mutex_unlock(&model->chat_lock);
    return status;
}

static pippin_status read_config(pippin_model *model, pippin_error *err) {
    PIPPIN_TRY(check_tokenizer_unchanged(model, err));
    /* Ids can be generated without a usable tokenizer. Whoever wants text gets this error from pippin_model_chat. */
    const pippin_chat *chat;
    if (pippin_model_chat(model, &chat, NULL) == PIPPIN_ERR_NOMEM) return pippin_fail_nomem(err);
    const pippin_tokenizer *tokenizer = chat ? pippin_chat_tokenizer(chat) : NULL;
    pippin_generation_config *config = pippin_arena_new(&model->arena, pippin_generation_config, 1);
    const char *own = pippin_locate_companions(&model->arena, model->info.path), *borrowed = model->companions;
    if (!config || !own) return pippin_fail_nomem(err);
    own = pippin_adapter_settings_folder(own, model->options.base);
    *config = PIPPIN_GENERATION_CONFIG_INIT;
    PIPPIN_TRY(pippin_stop_ids_read(&config->stops, own, tokenizer, err));
    if (strcmp(own, borrowed) != 0) PIPPIN_TRY(pippin_stop_ids_read(&config->stops, borrowed, tokenizer, err));
    pippin_settings_file file;
    PIPPIN_TRY(read_publishers_settings(model, &file, err));
    if (file.json)
        PIPPIN_TRY(
            pippin_stop_ids_add(&config->stops, &file, model->decoder.ports->convention->settings.stop_ids, err));
    /* A model's own settings beat those beside a borrowed tokenizer. */
    bool borrows =
        !pippin_folder_has(own, PIPPIN_GENERATION_CONFIG_NAME) &&
        (pippin_folder_has(borrowed, PIPPIN_GENERATION_CONFIG_NAME) || !pippin_folder_has(own, "config.json"));
    PIPPIN_TRY(pippin_generation_settings_read(&model->arena, borrows ? borrowed : own, &file, err));
    PIPPIN_TRY(pippin_generation_config_read(&model->arena, &file, model->decoder.vocab_size, config, err));
    model->config = config;
    return PIPPIN_OK;
}

pippin_status pippin_model_generation_config(pippin_model *model, const pippin_generation_config **out,
                                             pippin_error *err) {
    pthread_mutex_lock(&model->lock);
    pippin_status status = model->config ? PIPPIN_OK : read_config(model, err);
    *out = model->config;
    pthread_mutex_unlock(&model->lock);
    return status;
}

static pippin_status read_decision_config(pippin_model *model, pippin_error *err) {
    const char *folder = pippin_locate_companions(&model->arena, model->info.path);
    pippin_decision_config *config = pippin_arena_new(&model->arena, pippin_decision_config, 1);
    if (!folder || !config) return pippin_fail_nomem(err);
    PIPPIN_TRY(pippin_decision_config_read(&model->arena, folder, model->info.is_package, config, err));
    if (!model->skips_hashes)
        PIPPIN_TRY(pippin_decision_check_hashes(config, pippin_engine_compute(model->engine)->pool, err));
    model->decision = config;
    return PIPPIN_OK;
}

pippin_status pippin_model_decision_config(pippin_model *model, pippin_decision_config *out, pippin_error *err) {
    pthread_mutex_lock(&model->lock);
    pippin_status status = model->decision ? PIPPIN_OK : read_decision_config(model, err);
    if (status == PIPPIN_OK) *out = *model->decision;
    pthread_mutex_unlock(&model->lock);
    return status;
}

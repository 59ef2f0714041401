#include <stdlib.h>

#include "base/file.h"
#include "base/tokenizer_file.h"
#include "checkpoint/adapter.h"
#include "conventions/split.h"
#include "model/locate.h"
#include "model/model.h"
#include "tasks/convert/provenance.h"

/* The first that accepts a source converts it. */
static const pippin_source_kind *const KINDS[] = {
    &pippin_decision_source,
    &pippin_drafter_source,
    &pippin_encoder_source,
    &pippin_language_model_source,
};

static bool put_source_metadata(const pippin_conversion *conversion, pippin_graph *graph) {
    const pippin_convert_options *options = &conversion->options;
    const char *const entries[][2] = {{"co.huggingface.exporters.name", options->source_name},
                                      {"pippin.version", pippin_version()},
                                      {"pippin.source", conversion->source_name},
                                      {"pippin.source_revision", options->source_revision}};
    for (size_t i = 0; i < PIPPIN_COUNT(entries); i++)
        if (entries[i][1] && !pippin_graph_set_metadata(graph, entries[i][0], entries[i][1])) return false;
    if (!graph->description)
        graph->description = pippin_arena_format(&graph->arena, "%s, converted by pippin", conversion->source_name);
    return graph->description;
}

static void put_functions(pippin_json_writer *json, const pippin_graph *graph) {
    pippin_json_begin_array(json, "functions");
    for (size_t i = 0; i < graph->function_count; i++) {
        pippin_json_begin_object(json, NULL);
        pippin_json_put_string(json, "name", graph->functions[i].name);
        pippin_features_put(json, "inputs", &graph->functions[i].inputs);
        pippin_features_put(json, "states", &graph->functions[i].states);
        pippin_features_put(json, "outputs", &graph->functions[i].outputs);
        pippin_json_end_object(json);
    }
    pippin_json_end_array(json);
}

static void put_weights(pippin_json_writer *json, const pippin_export_result *result) {
    size_t quantized = 0;
    pippin_json_begin_object(json, "weights");
    pippin_json_begin_object(json, "formats");
    for (pippin_quantize format = PIPPIN_QUANTIZE_FP16; (int)format < PIPPIN_QUANTIZE_FORMATS; format++) {
        if (result->matrices[format])
            pippin_json_put_int(json, pippin_quantize_name(format), (int64_t)result->matrices[format]);
        if (format != PIPPIN_QUANTIZE_FP16) quantized += result->matrices[format];
    }
    pippin_json_end_object(json);
    pippin_json_put_int(json, "quantized", (int64_t)quantized);
    if (result->matrix_weights)
        pippin_json_put_float(json, "bits_per_weight",
                              8 * (double)result->matrix_bytes / (double)result->matrix_weights);
    pippin_json_begin_array(json, "fallbacks");
    for (size_t i = 0; i < result->fallback_count; i++) pippin_json_put_string(json, NULL, result->fallbacks[i]);
    pippin_json_end_array(json);
    pippin_json_end_object(json);
}

pippin_status pippin_conversion_write_package(void *context, pippin_graph *graph, const char *part) {
    pippin_conversion *conversion = context;
    pippin_error *err = conversion->err;
    const char *name = part ? part : conversion->name;
    if (part && !conversion->in_parts) name = pippin_arena_join(&conversion->arena, conversion->name, part);
    const char *path =
        name ? pippin_arena_format(&conversion->arena, "%s/%s", conversion->release.stage.fresh, name) : NULL;
    if (!path || !put_source_metadata(conversion, graph)) return pippin_fail_nomem(err);
    pippin_export_result result;
    PIPPIN_TRY(pippin_export_package(graph, path, &conversion->export, &result, err));
    uint64_t bytes = 0;
    for (size_t i = 0; i < PIPPIN_PACKAGE_FILES; i++) {
        PIPPIN_TRY(pippin_release_list(&conversion->release, name, result.files[i], err));
        bytes += result.files[i].bytes;
    }
    pippin_json_writer *json = &conversion->report;
    pippin_json_put_string(json, "package", name);
    pippin_json_put_int(json, "package_bytes", (int64_t)bytes);
    pippin_json_put_int(json, "specification", graph->specification);
    put_functions(json, graph);
    put_weights(json, &result);
    return PIPPIN_OK;
}

static const char *last_part(pippin_arena *arena, const char *path) {
    size_t end = strlen(path);
    while (end && path[end - 1] == '/') end--;
    size_t start = end;
    while (start && path[start - 1] != '/') start--;
    return pippin_arena_copy(arena, path + start, end - start);
}

static pippin_status choose_kind(pippin_conversion *conversion, const pippin_source_kind **out) {
    for (size_t i = 0; i < PIPPIN_COUNT(KINDS); i++) {
        *out = KINDS[i];
        if (KINDS[i]->accepts(conversion->source)) return PIPPIN_OK;
    }
    pippin_location location; /* Its messages say best what a path lacks. */
    PIPPIN_TRY(pippin_locate_model(&conversion->arena, conversion->source, &location, conversion->err));
    return pippin_fail(conversion->err, PIPPIN_ERR_ARGUMENT, "%s: is a Core ML package already, not a checkpoint",
                       location.path);
}

/* A drafter's manifest prefers the Neural Engine, on which scales per block cannot stay. */
static pippin_status choose_target(pippin_conversion *conversion, const pippin_source_kind *kind) {
    pippin_convert_options *options = &conversion->options;
    bool blocks = pippin_has_block_scales(options->quantize), drafter = kind == &pippin_drafter_source;
    pippin_target chosen = options->target || !drafter || blocks ? options->target : PIPPIN_TARGET_NEURAL_ENGINE;
    conversion->target = pippin_export_targets[chosen];
    conversion->export.lower = conversion->target->lower;
    conversion->in_parts = !conversion->target->extension && !kind->bundle;
    if (options->max_part_bytes && !conversion->in_parts)
        return pippin_fail(conversion->err, PIPPIN_ERR_ARGUMENT,
                           "a limit on parts is for a language model with --target neural-engine");
    if (chosen != PIPPIN_TARGET_NEURAL_ENGINE) return PIPPIN_OK;
    if (!drafter && kind != &pippin_language_model_source)
        return pippin_fail(conversion->err, PIPPIN_ERR_UNSUPPORTED,
                           "%s: is of the kind %s, and the Neural Engine's layout holds only language models and "
                           "drafters; use --target gpu",
                           conversion->source, kind->name);
    if (blocks)
        return pippin_fail(conversion->err, PIPPIN_ERR_ARGUMENT,
                           "%s has a scale per block, which keeps a model off the Neural Engine; use lut4 or lut6",
                           pippin_quantize_name(options->quantize));
    if (!drafter && !options->quantize) options->quantize = PIPPIN_QUANTIZE_LUT6;
    return PIPPIN_OK;
}

/* A snapshot in the Hugging Face cache says what it is. Of any other folder only the name is recorded: its path is
 * private, and differs between machines. */
static const char *name_source(pippin_conversion *conversion) {
    pippin_convert_options *options = &conversion->options;
    if (options->source_name) return options->source_name;
    pippin_origin origin;
    if (pippin_locate_origin(&conversion->arena, conversion->source, &origin, NULL) != PIPPIN_OK) return NULL;
    if (!origin.is_snapshot) return origin.name;
    options->source_revision = origin.commit;
    return options->source_name = origin.repository;
}

static pippin_status choose_names(pippin_conversion *conversion, const pippin_source_kind *kind, const char *output) {
    conversion->name = last_part(&conversion->arena, output);
    conversion->source_name = name_source(conversion);
    const char *name = conversion->name;
    if (!name || !conversion->source_name) return pippin_fail_nomem(conversion->err);
    if (conversion->in_parts) {
        if (*output && !pippin_ends_with(name, ".mlpackage")) return PIPPIN_OK;
        return pippin_fail(conversion->err, PIPPIN_ERR_ARGUMENT,
                           "'%s': for the Neural Engine the output is a folder of packages, whose name does not end "
                           "in .mlpackage",
                           output);
    }
    if (!kind->bundle && !pippin_ends_with(name, conversion->target->extension))
        return pippin_fail(conversion->err, PIPPIN_ERR_ARGUMENT, "%s: a package's name must end in %s", output,
                           conversion->target->extension);
    if (!*name || !strcmp(name, ".") || !strcmp(name, ".."))
        return pippin_fail(conversion->err, PIPPIN_ERR_ARGUMENT, "'%s': the output needs a name of its own", output);
    return PIPPIN_OK;
}

/* A link is written through: the release is the folder that the package really lies in. */
static pippin_status follow_output(pippin_conversion *conversion, const char **output) {
    pippin_arena *arena = &conversion->arena;
    size_t size = strlen(*output);
    while (size > 1 && (*output)[size - 1] == '/') size--;
    const char *given = pippin_arena_copy(arena, *output, size);
    if (!given) return pippin_fail_nomem(conversion->err);
    if (pippin_same_file(given, conversion->source))
        return pippin_fail(conversion->err, PIPPIN_ERR_ARGUMENT, "%s: is the source itself", given);
    if (conversion->in_parts) return PIPPIN_OK; /* It is the release itself. */
    char *followed;
    pippin_status status = pippin_follow_links(given, &followed, conversion->err);
    const char *real = status == PIPPIN_OK ? pippin_arena_copy(arena, followed, strlen(followed)) : NULL;
    free(followed);
    PIPPIN_TRY(status);
    if (!real) return pippin_fail_nomem(conversion->err);
    *output = strstr(real, PIPPIN_STAGE_PREFIX) ? given : real; /* What a killed conversion left is no user's link. */
    const char *from = pippin_arena_parent(arena, given), *to = pippin_arena_parent(arena, *output);
    if (!from || !to) return pippin_fail_nomem(conversion->err);
    /* Whoever opens the link would get the old tokenizer with the new weights. */
    if (pippin_same_file(from, to) || !pippin_tokenizer_file_in(from)) return PIPPIN_OK;
    return pippin_fail(conversion->err, PIPPIN_ERR_ARGUMENT,
                       "%s: is a link to %s, which has another folder's tokenizer; name that path", given, real);
}

static pippin_status check_options(const pippin_convert_options *options, pippin_error *err) {
    if ((unsigned)options->quantize > PIPPIN_QUANTIZE_NL4 || (unsigned)options->math > PIPPIN_MATH_FP16)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "unknown kind of quantisation or of math");
    if ((unsigned)options->target > PIPPIN_TARGET_NEURAL_ENGINE)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "unknown target, %d", (int)options->target);
    if (!(options->max_kl >= 0))
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "a limit on the KL divergence is at least 0");
    if (options->calibrate_self && options->calibration_file)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "calibration takes a file or the model's own text, not both");
    if (options->no_calibration && (options->calibrate_self || options->calibration_file || options->bits != 0))
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT,
                           "without calibration there is no text to run, and no budget of bits to spend");
    if (options->bits != 0 && !(options->bits >= 4 && options->bits <= 8))
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "a budget is from 4 to 8 bits a weight, not %g", options->bits);
    return PIPPIN_OK;
}

static pippin_status convert(pippin_conversion *conversion, const char *output) {
    const pippin_source_kind *kind;
    pippin_error *err = conversion->err;
    PIPPIN_TRY(choose_kind(conversion, &kind));
    if (conversion->options.mtp && kind != &pippin_language_model_source)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "%s: is not a language model, so it has no MTP head",
                           conversion->source);
    if (conversion->options.functions && kind != &pippin_decision_source)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "%s: is not a decision model, so it has no functions to choose",
                           conversion->source);
    PIPPIN_TRY(choose_target(conversion, kind));
    if (conversion->options.head && kind != &pippin_encoder_source)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "%s: is no encoder, so it takes no linear head",
                           conversion->source);
    PIPPIN_TRY(follow_output(conversion, &output));
    PIPPIN_TRY(choose_names(conversion, kind, output));
    const pippin_convert_options *options = &conversion->options;
    if (kind != &pippin_drafter_source &&
        (options->block_size || options->sink || options->no_sink || options->window || options->lut_bits))
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT,
                           "%s: is no drafter, and takes no block size, sink, window or palette bits",
                           conversion->source);
    if (kind != &pippin_language_model_source && (options->bits != 0 || options->calibration_tokens))
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "%s: calibration and a budget of bits are for language models",
                           conversion->source);
    PIPPIN_TRY(pippin_adapter_locate_base(&conversion->arena, conversion->source, options->base,
                                          &conversion->options.base, err));
    const char *tokenizer = pippin_adapter_tokenizer_folder(conversion->source, options->base);
    conversion->release = (pippin_release){.name = conversion->name,
                                           .source = conversion->source,
                                           .base = options->base,
                                           .tokenizer = tokenizer,
                                           .calibration_file = options->calibration_file,
                                           .reads = kind->reads,
                                           .force = options->force};
    if (conversion->in_parts) {
        conversion->release.name = conversion->target->name;
        conversion->release.manifest = *pippin_convention_split()->manifests;
    }
    const char *folder = conversion->in_parts ? output : pippin_arena_parent(&conversion->arena, output);
    PIPPIN_TRY(folder ? pippin_release_open(&conversion->release, folder, err) : pippin_fail_nomem(err));

    pippin_json_writer *json = &conversion->report;
    pippin_json_begin_object(json, NULL);
    pippin_json_put_string(json, "kind", options->head ? "fitted" : kind->name);
    pippin_json_put_string(json, "target", conversion->target->name);
    pippin_json_put_string(json, "pippin_version", pippin_version());
    PIPPIN_TRY(pippin_put_source(conversion));
    if (!options->head) PIPPIN_TRY(pippin_put_command(conversion)); /* A head reports its own. */
    PIPPIN_TRY(kind->convert(conversion));
    return pippin_release_commit(&conversion->release, json, err);
}

pippin_status pippin_convert(const char *source, const char *output, const pippin_convert_options *options, char **json,
                             pippin_error *err) {
    *json = NULL;
    pippin_buffer report = {0};
    pippin_conversion conversion = {
        .source = source, .options = PIPPIN_CONVERT_OPTIONS_INIT, .report = {.out = &report, .indent = 2}, .err = err};
    PIPPIN_TRY(pippin_options_merge(&conversion.options, sizeof conversion.options, options, err));
    PIPPIN_TRY(check_options(&conversion.options, err));
    pippin_engine *engine;
    PIPPIN_TRY(pippin_engine_open(conversion.options.threads, PIPPIN_MATH_EXACT, &engine, err));
    conversion.export = (pippin_export_options){.compute = pippin_engine_compute(engine),
                                                .progress = {conversion.options.progress, conversion.options.user}};
    pippin_status status = convert(&conversion, output);
    if (status == PIPPIN_OK) status = pippin_buffer_take(&report, json, err);
    pippin_release_close(&conversion.release);
    pippin_arena_free(&conversion.arena);
    pippin_buffer_free(&report);
    pippin_engine_destroy(engine);
    return status;
}

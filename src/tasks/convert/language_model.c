/* A decoder's checkpoint becomes one package or several parts, with its tokenizer and configs beside it. */
#include "checkpoint/language_model.h"
#include "checkpoint/checkpoint.h"
#include "model/locate.h"
#include "ops/composites.h"
#include "sampling/stop_ids.h"
#include "tasks/convert/budget.h"
#include "tasks/convert/fold.h"
#include "tasks/convert/host_configs.h"
#include "tasks/convert/loss.h"

typedef struct {
    pippin_conversion *conversion;
    pippin_checkpoint checkpoint;
    pippin_model_config config;
    const pippin_convention *convention;
    pippin_checkpoint_options shape;
    pippin_graph *graph;
    pippin_calibration calibration;
} language_model;

static bool accepts(const char *source) {
    pippin_arena arena = {0};
    pippin_location location;
    pippin_status status = pippin_locate_model(&arena, source, &location, NULL);
    pippin_arena_free(&arena);
    return status == PIPPIN_OK ? !location.is_package : status == PIPPIN_ERR_NOMEM;
}

static bool is_calibrated(const pippin_convert_options *options) {
    return options->calibrate_self || options->calibration_file;
}

/* Also settles whether to calibrate. */
static pippin_status choose_format(pippin_convert_options *options, pippin_quantize *out, pippin_error *err) {
    bool narrow = is_calibrated(options) || options->int8_table || options->bits != 0;
    pippin_quantize format = *out = options->quantize    ? options->quantize
                                    : options->bits != 0 ? PIPPIN_QUANTIZE_NL4
                                    : narrow             ? PIPPIN_QUANTIZE_INT4
                                                         : PIPPIN_QUANTIZE_INT8;
    if (options->bits != 0 && options->quantize && !pippin_palette_bits(format))
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "a budget of bits chooses the formats itself, so it excludes %s",
                           pippin_quantize_name(format));
    if (format < PIPPIN_QUANTIZE_INT4 && narrow)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "%s is for int4 and palettes, not %s",
                           options->int8_table ? "an int8 table" : "calibration", pippin_quantize_name(format));
    bool usual = options->bits != 0 || (format >= PIPPIN_QUANTIZE_INT4 && format != PIPPIN_QUANTIZE_LUT8);
    if (usual && !options->no_calibration && !options->calibration_file) options->calibrate_self = true;
    if (options->calibration_tokens && !is_calibrated(options))
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT,
                           "a number of calibration tokens is given, but nothing is calibrated");
    return PIPPIN_OK;
}

static pippin_status choose_shape(language_model *lm, pippin_error *err) {
    pippin_convert_options *options = &lm->conversion->options;
    PIPPIN_TRY(choose_format(options, &lm->shape.quantize, err));
    PIPPIN_TRY(pippin_checkpoint_open_adapted(&lm->checkpoint, lm->conversion->source, options->base, err));
    PIPPIN_TRY(pippin_checkpoint_model(&lm->checkpoint, &lm->config, err));
    return lm->conversion->target->plan(&lm->config, options, &lm->shape, &lm->convention, err);
}

static pippin_status keep_table_in_int8(pippin_graph *graph, pippin_error *err) {
    pippin_builder builder = {.graph = graph};
    for (const pippin_node *node = graph->functions->first; node; node = node->next) {
        pippin_node *table = strcmp(node->op, "gather") != 0 ? NULL : pippin_node_arg(node, "x")->producer;
        if (table) pippin_mark_quantized(&builder, table, PIPPIN_QUANTIZE_INT8);
    }
    return pippin_builder_status(&builder, err);
}

/* A checkpoint converts without a usable tokenizer, and then has only the ids that its configs give as numbers. */
static pippin_status read_stop_ids(const pippin_release *release, pippin_stop_ids *out, pippin_error *err) {
    pippin_tokenizer *tokenizer;
    if (pippin_tokenizer_open(release->tokenizer, &tokenizer, NULL) == PIPPIN_ERR_NOMEM) return pippin_fail_nomem(err);
    const char *settings = pippin_adapter_settings_folder(release->source, release->base);
    pippin_status status = pippin_stop_ids_read(out, settings, tokenizer, err);
    if (status == PIPPIN_OK && settings != release->tokenizer)
        status = pippin_stop_ids_read(out, release->tokenizer, tokenizer, err);
    pippin_tokenizer_close(tokenizer);
    return status;
}

static const char *list_stop_ids(pippin_arena *arena, const pippin_stop_ids *stops) {
    const char *list = "";
    for (size_t i = 0; list && i < stops->count; i++)
        list = pippin_arena_format(arena, "%s%s%d", list, i ? "," : "", stops->ids[i]);
    return list;
}

/* What an app has to know to drive the package. */
static pippin_status describe(language_model *lm, pippin_error *err) {
    const pippin_convert_options *options = &lm->conversion->options;
    pippin_stop_ids stops = {0};
    PIPPIN_TRY(read_stop_ids(&lm->conversion->release, &stops, err));
    if (lm->conversion->in_parts) PIPPIN_TRY(pippin_adapt_configs(&lm->conversion->release, &stops, err));
    pippin_arena *arena = &lm->conversion->arena;
    const char *format = options->bits != 0 ? "mixed" : pippin_quantize_name(lm->shape.quantize);
    const char *const entries[][2] = {
        {"pippin.architecture", lm->config.model_type},
        {"pippin.quantize", format},
        {"pippin.calibration", options->calibrate_self     ? "self"
                               : options->calibration_file ? "file"
                                                           : "none"},
        {"pippin.convention", lm->convention->name},
        {"pippin.max_context_length", pippin_arena_format(arena, "%d", lm->shape.context)},
        {"pippin.max_query_length", pippin_arena_format(arena, "%d", lm->shape.max_query_length)},
        {"pippin.stop_ids", list_stop_ids(arena, &stops)},
        {"pippin.contract", lm->convention->contract}};
    for (size_t i = 0; i < PIPPIN_COUNT(entries); i++)
        if (!entries[i][1] || !pippin_graph_set_metadata(lm->graph, entries[i][0], entries[i][1]))
            return pippin_fail_nomem(err);

    pippin_json_writer *json = &lm->conversion->report;
    pippin_json_put_string(json, "architecture", lm->config.model_type);
    pippin_json_put_string(json, "quantize", format);
    if (options->bits != 0) pippin_json_put_float(json, "bits", options->bits);
    const char *skipped = pippin_graph_metadata(lm->graph, PIPPIN_SKIPPED_KEY);
    if (skipped) pippin_json_put_string(json, "skipped_tensors", skipped);
    pippin_json_put_bool(json, "stateless", options->stateless);
    pippin_json_put_int(json, "max_context_length", lm->shape.context);
    pippin_json_put_int(json, "max_query_length", lm->shape.max_query_length);
    pippin_json_begin_array(json, "stop_ids");
    for (size_t i = 0; i < stops.count; i++) pippin_json_put_int(json, NULL, stops.ids[i]);
    pippin_json_end_array(json);
    pippin_json_put_string(json, "contract", lm->convention->contract);
    return PIPPIN_OK;
}

static pippin_status write_part(void *context, pippin_graph *graph, const char *part) {
    pippin_conversion *conversion = context;
    pippin_json_begin_object(&conversion->report, NULL);
    PIPPIN_TRY(pippin_conversion_write_package(conversion, graph, part));
    pippin_json_end_object(&conversion->report);
    return PIPPIN_OK;
}

static pippin_status write_packages(language_model *lm, pippin_error *err) {
    pippin_conversion *conversion = lm->conversion;
    pippin_partition job = {.graph = lm->graph,
                            .config = &lm->config,
                            .options = &conversion->options,
                            .sink = conversion->in_parts ? write_part : pippin_conversion_write_package,
                            .context = conversion,
                            .err = err};
    if (!conversion->in_parts) return conversion->target->partition(&job);
    pippin_json_begin_array(&conversion->report, "components");
    pippin_status status = conversion->target->partition(&job);
    pippin_json_end_array(&conversion->report);
    if (status == PIPPIN_OK)
        return pippin_release_add_text(&conversion->release, conversion->release.manifest, &job.manifest, err);
    pippin_buffer_free(&job.manifest);
    return status;
}

static pippin_status calibrate(language_model *lm, pippin_error *err) {
    pippin_conversion *conversion = lm->conversion;
    bool budget = conversion->options.bits != 0;
    PIPPIN_TRY(pippin_calibration_start(&lm->calibration, conversion, lm->graph));
    if (budget) PIPPIN_TRY(pippin_budget_check(&lm->calibration, lm->shape.quantize, err));
    PIPPIN_TRY(pippin_calibrate(&lm->calibration, (size_t)lm->config.max_positions, err));
    PIPPIN_TRY(pippin_fold_factors(&lm->calibration, lm->graph, err));
    conversion->export.calibrated = lm->calibration.matrices;
    conversion->export.calibrated_count = lm->calibration.count;
    return budget ? pippin_budget_spend(&lm->calibration, lm->shape.quantize, lm->graph, err) : PIPPIN_OK;
}

static pippin_status convert_model(language_model *lm, pippin_error *err) {
    pippin_conversion *conversion = lm->conversion;
    PIPPIN_TRY(choose_shape(lm, err));
    lm->shape.base = conversion->options.base;
    lm->shape.threads = conversion->options.threads;
    lm->shape.mtp = conversion->options.mtp ? PIPPIN_MTP_NEEDED : PIPPIN_MTP_SKIPPED;
    PIPPIN_TRY(pippin_checkpoint_read(conversion->source, &lm->shape, &lm->graph, err));
    if (conversion->options.int8_table) PIPPIN_TRY(keep_table_in_int8(lm->graph, err));
    PIPPIN_TRY(describe(lm, err));
    PIPPIN_TRY(pippin_release_check(&conversion->release, err));
    if (is_calibrated(&conversion->options))
        PIPPIN_TRY(calibrate(lm, err));
    else
        pippin_json_put_null(&conversion->report, "calibration");
    return write_packages(lm, err);
}

static pippin_status convert(pippin_conversion *conversion) {
    language_model lm = {.conversion = conversion};
    pippin_status status = convert_model(&lm, conversion->err);
    conversion->export.calibrated_count = 0;
    pippin_calibration_free(&lm.calibration);
    pippin_graph_destroy(lm.graph);
    pippin_checkpoint_close(&lm.checkpoint);
    return status == PIPPIN_OK ? pippin_measure_language_model(conversion) : status;
}

const pippin_source_kind pippin_language_model_source = {.name = "language_model",
                                                         .accepts = accepts,
                                                         .reads =
                                                             PIPPIN_COMPANION_TOKENIZER | PIPPIN_COMPANION_GENERATION,
                                                         .convert = convert};

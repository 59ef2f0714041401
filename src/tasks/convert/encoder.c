/* An encoder's checkpoint becomes one package, which holds its pooling and its settings, beside the tokenizer. */
#include "checkpoint/encoder.h"

#include "conventions/encoder.h"
#include "model/model.h"
#include "tasks/convert/conversion.h"

#define MIN_COSINE 0.9

static pippin_status check_options(const pippin_conversion *conversion) {
    const pippin_convert_options *options = &conversion->options;
    const char *foreign = options->stateless                                     ? "cache to leave out"
                          : options->max_query_length                            ? "length of a call beside its context"
                          : options->calibrate_self || options->calibration_file ? "calibration"
                          : options->max_kl != 0                                 ? "KL divergence to limit"
                                                                                 : NULL;
    if (foreign)
        return pippin_fail(conversion->err, PIPPIN_ERR_ARGUMENT, "%s: is an encoder, which has no %s",
                           conversion->source, foreign);
    if (options->int8_table && options->quantize && options->quantize < PIPPIN_QUANTIZE_INT4)
        return pippin_fail(conversion->err, PIPPIN_ERR_ARGUMENT, "an int8 table is for int4 and palettes");
    return PIPPIN_OK;
}

static pippin_status compare(pippin_conversion *conversion, size_t max_tokens, pippin_model **package,
                             pippin_model **source, pippin_embed_agreement *found) {
    pippin_error *err = conversion->err;
    pippin_model_options options = {.size = sizeof options,
                                    .threads = conversion->options.threads,
                                    .math = PIPPIN_MATH_EXACT,
                                    .context = max_tokens};
    PIPPIN_TRY(pippin_report_progress(conversion->export.progress, PIPPIN_STAGE_CHECK, 0, 1, err));
    PIPPIN_TRY(pippin_model_open(conversion->release.path, &options, package, err));
    PIPPIN_TRY(pippin_model_open(conversion->source, &options, source, err));
    pippin_engine_detach((*package)->engine, false); /* They live for one comparison, which is worth no copy. */
    pippin_engine_detach((*source)->engine, false);
    PIPPIN_TRY(pippin_embed_compare(*package, *source, NULL, 0, found, err));
    return pippin_report_progress(conversion->export.progress, PIPPIN_STAGE_CHECK, 1, 1, err);
}

static pippin_status measure(pippin_conversion *conversion, size_t max_tokens) {
    pippin_model *package = NULL, *source = NULL;
    pippin_embed_agreement found;
    pippin_status status = compare(conversion, max_tokens, &package, &source, &found);
    pippin_model_close(package);
    pippin_model_close(source);
    PIPPIN_TRY(status);
    pippin_json_writer *json = &conversion->report;
    pippin_json_begin_object(json, "loss");
    pippin_json_put_float(json, "min_cosine", found.min_cosine);
    pippin_json_put_int(json, "count", (int64_t)found.texts);
    pippin_json_put_string(json, "on", "texts");
    pippin_json_end_object(json);
    if (found.min_cosine >= MIN_COSINE) return PIPPIN_OK;
    return pippin_fail(conversion->err, PIPPIN_ERR_NUMERIC,
                       "%s: would lose too much against its source, with a cosine of %.3g (limit %g), so nothing was "
                       "written; choose a wider --quantize",
                       conversion->name, found.min_cosine, MIN_COSINE);
}

static pippin_status put_head_report(pippin_conversion *conversion, const char *text) {
    const pippin_json *members;
    PIPPIN_TRY(pippin_json_parse(&conversion->arena, text, strlen(text), &members, conversion->err));
    if (members->kind != PIPPIN_JSON_OBJECT)
        return pippin_fail(conversion->err, PIPPIN_ERR_ARGUMENT, "a head's report is not a JSON object");
    for (size_t i = 0; i < members->count; i++)
        pippin_json_put_value(&conversion->report, members->members[i].key, &members->members[i].value);
    return PIPPIN_OK;
}

static pippin_status stage(pippin_conversion *conversion, pippin_graph *graph, pippin_quantize format, size_t tokens) {
    pippin_json_writer *json = &conversion->report;
    pippin_json_put_string(json, "architecture", pippin_graph_metadata(graph, "pippin.architecture"));
    pippin_json_put_string(json, "quantize", pippin_quantize_name(format));
    pippin_json_put_int(json, "max_context_length", (int64_t)tokens);
    const pippin_linear_head *head = conversion->options.head;
    if (head && head->report) PIPPIN_TRY(put_head_report(conversion, head->report));
    pippin_tokenizer *tokenizer; /* Without it no release is of use, and the message should name the source. */
    PIPPIN_TRY(pippin_tokenizer_open(conversion->source, &tokenizer, conversion->err));
    pippin_tokenizer_close(tokenizer);
    PIPPIN_TRY(pippin_release_check(&conversion->release, conversion->err));
    return pippin_conversion_write_package(conversion, graph, NULL);
}

static pippin_status convert(pippin_conversion *conversion) {
    const pippin_convert_options *given = &conversion->options;
    PIPPIN_TRY(check_options(conversion));
    pippin_quantize format = given->quantize     ? given->quantize
                             : given->int8_table ? PIPPIN_QUANTIZE_INT4
                                                 : PIPPIN_QUANTIZE_FP16;
    pippin_encoder_options options = {.quantize = format,
                                      .table_quantize = given->int8_table ? PIPPIN_QUANTIZE_INT8 : format,
                                      .max_tokens = given->max_context_length,
                                      .head = given->head,
                                      .threads = given->threads};
    pippin_graph *graph;
    PIPPIN_TRY(pippin_encoder_read(conversion->source, &options, &graph, conversion->err));
    size_t tokens = (size_t)pippin_features_find(&graph->functions->inputs, PIPPIN_ENCODER_TOKENS)->upper.dims[1];
    pippin_status status = stage(conversion, graph, format, tokens);
    pippin_graph_destroy(graph);
    return status == PIPPIN_OK ? measure(conversion, tokens) : status;
}

static bool accepts(const char *source) {
    return pippin_language_model_source.accepts(source) && pippin_is_encoder_checkpoint(source);
}

const pippin_source_kind pippin_encoder_source = {
    .name = "encoder", .accepts = accepts, .reads = PIPPIN_COMPANION_TOKENIZER, .convert = convert};

/* The inputs, states and outputs: against each other, the export report, and the config and tokenizer beside them. */
#include <inttypes.h>

#include "tasks/validate/validation.h"
#include "text/side_files.h"

static const char *const kind_keys[PIPPIN_FEATURE_KINDS] = {"inputs", "states", "outputs"};

static const pippin_shape *shape_of(const pippin_feature *feature) {
    return feature->shape.rank ? &feature->shape : &feature->value->type.shape;
}

/* "inputIds int32 [1, 1...512]" */
static void describe(pippin_buffer *out, const pippin_feature *feature) {
    pippin_buffer_format(out, "%s%s %s [", out->size ? ", " : "", feature->name, pippin_dtype_name(feature->dtype));
    const pippin_shape *lower = feature->shape.rank ? &feature->lower : shape_of(feature);
    const pippin_shape *upper = feature->shape.rank ? &feature->upper : lower;
    for (int axis = 0; axis < lower->rank; axis++) {
        int64_t low = lower->dims[axis], high = upper->dims[axis];
        if (axis) pippin_buffer_add_text(out, ", ");
        if (low != high) pippin_buffer_format(out, "%" PRId64 "...", low);
        if (high == PIPPIN_UNKNOWN)
            pippin_buffer_add_byte(out, '?');
        else
            pippin_buffer_format(out, "%" PRId64, high);
    }
    pippin_buffer_add_byte(out, ']');
}

/* Claims in a form that is not ours, such as sizes by name, are left alone. */
static bool contradicts(const pippin_json *claimed, const pippin_shape *shape) {
    if (!pippin_json_is(claimed, PIPPIN_JSON_ARRAY) || !claimed->count || !shape->rank) return false;
    if (claimed->count != (size_t)shape->rank) return true;
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t size;
        if (pippin_json_int(&claimed->items[axis], &size) && size != shape->dims[axis]) return true;
    }
    return false;
}

static void compare_features(pippin_validation *v, const pippin_json *claims, const pippin_features *features) {
    if (!pippin_json_is(claims, PIPPIN_JSON_ARRAY)) return;
    for (const pippin_json *claim = claims->items; claim < claims->items + claims->count; claim++) {
        const char *name = pippin_json_string(pippin_json_get(claim, "name"));
        const char *type = pippin_json_string(pippin_json_get(claim, "dtype"));
        if (!name) continue;
        const pippin_feature *feature = pippin_features_find(features, name);
        if (!feature)
            pippin_check_fault(v, "the export report lists %s, which the package lacks", name);
        else if ((type && pippin_dtype_named(type) && pippin_dtype_named(type) != feature->dtype) ||
                 contradicts(pippin_json_get(claim, "shape"), &feature->shape) ||
                 contradicts(pippin_json_get(claim, "lower"), &feature->lower) ||
                 contradicts(pippin_json_get(claim, "upper"), &feature->upper))
            pippin_check_fault(v, "%s has another type, shape or range than in the export report", name);
    }
}

static pippin_status compare_with_report(pippin_validation *v, pippin_error *err) {
    const pippin_json *report;
    PIPPIN_TRY(pippin_validation_export_report(v, &report, err));
    const pippin_json *claims = pippin_json_get(report, "functions");
    for (size_t i = 0; pippin_json_is(claims, PIPPIN_JSON_ARRAY) && i < claims->count; i++) {
        const char *name = pippin_json_string(pippin_json_get(&claims->items[i], "name"));
        const pippin_function *function = pippin_graph_function(v->graph, name);
        if (!function) pippin_check_fault(v, "the export report lists the function %s, which the package lacks", name);
        for (int kind = 0; function && kind < PIPPIN_FEATURE_KINDS; kind++)
            compare_features(v, pippin_json_get(&claims->items[i], kind_keys[kind]),
                             pippin_features_of(function, (pippin_feature_kind)kind));
    }
    return PIPPIN_OK;
}

static void compare_config(pippin_validation *v, const pippin_json *config, const char *key, const char *what,
                           int64_t size) {
    int64_t wanted;
    if (pippin_json_int(pippin_json_get(config, key), &wanted) && wanted != size)
        pippin_check_fault(v, "%s has %" PRId64 " where config.json has %s %" PRId64, what, size, key, wanted);
}

/* Then the sizes at the top of the config are not those of every cache. */
static bool layers_differ(const pippin_json *config) {
    return pippin_json_is_set(pippin_json_get(config, "per_layer_config")) ||
           pippin_json_get(config, "global_head_dim") || pippin_json_get(config, "num_kv_shared_layers");
}

/* Whatever shapes the ranges allow must fit each other and the caches, [layers, 1, heads, slots, size]. */
static void check_caches(pippin_validation *v, const pippin_decoder *decoder, const pippin_json *config) {
    const pippin_feature *ids = pippin_decoder_port(decoder, PIPPIN_ROLE_TOKENS);
    const pippin_feature *mask = pippin_decoder_port(decoder, PIPPIN_ROLE_CAUSAL_MASK);
    int64_t tokens = pippin_shape_from_end(&ids->upper, 1);
    int64_t rows = pippin_shape_from_end(&mask->upper, 2), end = pippin_shape_from_end(&mask->upper, 1);
    if (rows != PIPPIN_UNKNOWN && tokens > rows)
        pippin_check_fault(v, "%s takes %" PRId64 " tokens, but %s only %" PRId64 " rows", ids->name, tokens,
                           mask->name, rows);
    const pippin_features *states = &decoder->ports->function->states;
    for (const pippin_feature *cache = states->items; cache < states->items + states->count; cache++) {
        int64_t slots =
            pippin_shape_from_end(&cache->shape, pippin_state_slot_axis(decoder->ports->convention, &cache->shape));
        if (end > slots)
            pippin_check_fault(v, "%s reaches position %" PRId64 ", but %s has %" PRId64 " slots", mask->name, end,
                               cache->name, slots);
        if (cache->shape.rank != 5 || layers_differ(config)) continue;
        if (!decoder->recurs) /* Its recurrent layers have no cache. */
            compare_config(v, config, "num_hidden_layers", cache->name, cache->shape.dims[0]);
        compare_config(v, config, "num_key_value_heads", cache->name, cache->shape.dims[2]);
        compare_config(v, config, "head_dim", cache->name, cache->shape.dims[4]);
    }
}

static pippin_status check_language_model(pippin_validation *v, pippin_error *err) {
    const pippin_json *config;
    PIPPIN_TRY(pippin_side_file_read(v->arena, v->release->folder, "config.json", &config, err));
    if (pippin_json_get(config, "text_config")) config = pippin_json_get(config, "text_config");
    for (size_t i = 0; i < v->graph->function_count; i++) {
        pippin_decoder decoder;
        if (pippin_decoder_bind(v->graph, &v->graph->functions[i], 0, &decoder, NULL) != PIPPIN_OK) continue;
        if (decoder.caches) check_caches(v, &decoder, config);
        compare_config(v, config, "vocab_size", pippin_decoder_port(&decoder, PIPPIN_ROLE_LOGITS)->name,
                       (int64_t)decoder.vocab_size);
    }
    if (!v->model->info.tokenizer_folder) return PIPPIN_OK;
    const pippin_chat *chat;
    PIPPIN_TRY(pippin_model_chat(v->model, &chat, err));
    size_t ids = (size_t)pippin_tokenizer_vocab_size(pippin_chat_tokenizer(chat));
    if (ids > v->model->decoder.vocab_size)
        pippin_check_fault(v, "the tokenizer has %zu ids, but there are %zu logits", ids, v->model->decoder.vocab_size);
    return PIPPIN_OK;
}

pippin_status pippin_check_interface(pippin_validation *v, pippin_error *err) {
    const pippin_function *function = pippin_graph_function(v->graph, NULL);
    if (v->graph->function_count > 1)
        pippin_check_note(v, "%zu functions, by default %s", v->graph->function_count, function->name);
    for (int kind = 0; kind < PIPPIN_FEATURE_KINDS; kind++) {
        const pippin_features *features = pippin_features_of(function, (pippin_feature_kind)kind);
        pippin_buffer text = {0};
        for (size_t i = 0; i < features->count; i++) describe(&text, &features->items[i]);
        if (text.size) pippin_check_note(v, "%s %s", kind_keys[kind], text.data);
        v->notes.failed |= text.failed;
        pippin_buffer_free(&text);
    }
    PIPPIN_TRY(compare_with_report(v, err));
    return v->model->info.context ? check_language_model(v, err) : PIPPIN_OK;
}

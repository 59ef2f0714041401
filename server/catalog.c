#include "catalog.h"

#include <assert.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#include "base/memory.h"

pippin_status server_catalog_add(server_catalog *catalog, const char *name, pippin_model *model, pippin_error *err) {
    assert(catalog->count < SERVER_CATALOG_MAX_MODELS);
    server_served *served = &catalog->models[catalog->count++];
    *served = (server_served){
        .name = name, .model = model, .is_decision = pippin_model_is_decision(model) || pippin_model_is_fitted(model)};
    served->is_encoder = pippin_model_is_encoder(model);
    struct stat file;
    if (!stat(pippin_model_describe(model)->path, &file)) served->created = file.st_mtime;
    return pippin_model_chat(model, &served->chat, err);
}

/* `*bytes` is what one request can need. */
static pippin_status prepare(const server_served *served, uint64_t *bytes, pippin_error *err) {
    pippin_decider *decider = NULL;
    pippin_session *session = NULL;
    PIPPIN_TRY(served->is_decision || served->is_encoder ? pippin_decider_create(served->model, &decider, err)
                                                         : pippin_session_create(served->model, &session, err));
    *bytes = session ? pippin_model_describe(served->model)->state_bytes + pippin_session_working_bytes(session) : 0;
    pippin_session_destroy(session);
    pippin_decider_destroy(decider);
    return PIPPIN_OK;
}

pippin_status server_catalog_prepare(const server_catalog *catalog, uint64_t cache_bytes, pippin_error *err) {
    uint64_t most = 0, bytes;
    const char *name = NULL;
    for (const server_served *at = catalog->models; at < catalog->models + catalog->count; at++) {
        PIPPIN_TRY(prepare(at, &bytes, err));
        if (bytes > most) most = bytes, name = at->name;
    }
    size_t container = pippin_container_memory_left();
    if (most > container)
        return pippin_fail(err, PIPPIN_ERR_LIMIT,
                           "one session of %s needs %.0f MB, but this container has %.0f MB left; lower --context",
                           name, (double)most / 1e6 + 0.5, (double)container / 1e6);
    if (most <= cache_bytes) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_LIMIT,
                       "one session of %s needs %.0f MB; raise --cache-memory or lower --context", name,
                       (double)most / 1e6 + 0.5);
}

void server_catalog_close(server_catalog *catalog) {
    while (catalog->count) pippin_model_close(catalog->models[--catalog->count].model);
}

static server_model_kind kind_of(const server_served *served) {
    return served->is_decision ? SERVER_DECISION : served->is_encoder ? SERVER_ENCODER : SERVER_CHAT;
}

const server_served *server_catalog_find(const server_catalog *catalog, const char *name, server_model_kind wanted) {
    for (const server_served *at = catalog->models; at < catalog->models + catalog->count; at++)
        if (name ? !strcmp(at->name, name) : kind_of(at) == wanted) return at;
    return !name || catalog->count == 1 ? catalog->models : NULL;
}

static void put_summary(pippin_json_writer *json, const server_served *served) {
    size_t context = pippin_model_describe(served->model)->context;
    pippin_json_put_string(json, "id", served->name);
    pippin_json_put_string(json, "object", "model");
    pippin_json_put_int(json, "created", served->created);
    pippin_json_put_string(json, "owned_by", "pippin");
    pippin_json_put_string(json, "kind", (const char *[]){"chat", "decision", "encoder"}[kind_of(served)]);
    if (context) pippin_json_put_int(json, "context_length", (int64_t)context);
}

static void put_typesafe_entry(pippin_json_writer *json, const server_served *served) {
    char date[32] = "1970-01-01";
    struct tm parts;
    if (gmtime_r(&(time_t){(time_t)served->created}, &parts)) strftime(date, sizeof date, "%Y-%m-%d", &parts);
    pippin_json_begin_object(json, NULL);
    pippin_json_put_string(json, "name", served->name);
    pippin_json_put_string(json, "description",
                           served->is_decision  ? "A decision model"
                           : served->is_encoder ? "An encoder, which decides by likeness"
                                                : "A chat model, which also decides");
    pippin_json_put_string(json, "release_date", date);
    pippin_json_end_object(json);
}

void server_catalog_write(const server_catalog *catalog, pippin_buffer *out) {
    pippin_json_writer json = {.out = out};
    pippin_json_begin_object(&json, NULL);
    pippin_json_put_string(&json, "object", "list");
    pippin_json_begin_array(&json, "data");
    for (size_t i = 0; i < catalog->count; i++) {
        pippin_json_begin_object(&json, NULL);
        put_summary(&json, &catalog->models[i]);
        pippin_json_end_object(&json);
    }
    pippin_json_end_array(&json);
    pippin_json_begin_array(&json, "models");
    for (size_t i = 0; i < catalog->count; i++) put_typesafe_entry(&json, &catalog->models[i]);
    pippin_json_end_array(&json);
    pippin_json_end_object(&json);
}

static void put_sizes(pippin_json_writer *json, const char *key, const int64_t *sizes, size_t rank) {
    if (!sizes) return;
    pippin_json_begin_array(json, key);
    for (size_t axis = 0; axis < rank; axis++) pippin_json_put_int(json, NULL, sizes[axis]);
    pippin_json_end_array(json);
}

static void put_features(pippin_json_writer *json, const char *key, const pippin_model *model, const char *function,
                         pippin_feature_kind kind) {
    static const char *const types[] = {"other", "fp16",  "bf16",  "fp32",   "fp64",   "int8",   "int16",
                                        "int32", "int64", "uint8", "uint16", "uint32", "uint64", "bool"};
    pippin_json_begin_array(json, key);
    const pippin_feature_info *feature;
    for (size_t i = 0; (feature = pippin_model_feature(model, function, kind, i)); i++) {
        pippin_json_begin_object(json, NULL);
        pippin_json_put_string(json, "name", feature->name);
        pippin_json_put_string(json, "dtype", types[(size_t)feature->type < PIPPIN_COUNT(types) ? feature->type : 0]);
        put_sizes(json, "shape", feature->shape, feature->rank);
        put_sizes(json, "lower", feature->lower, feature->rank);
        put_sizes(json, "upper", feature->upper, feature->rank);
        pippin_json_end_object(json);
    }
    pippin_json_end_array(json);
}

void server_catalog_write_model(const server_served *served, pippin_buffer *out) {
    const pippin_model_info *info = pippin_model_describe(served->model);
    pippin_json_writer json = {.out = out};
    pippin_json_begin_object(&json, NULL);
    put_summary(&json, served);
    pippin_json_put_string(&json, "format", info->is_package ? "package" : "checkpoint");
    pippin_json_put_string(&json, "kernels", info->kernels);
    pippin_json_put_int(&json, "threads", info->threads);
    pippin_json_put_int(&json, "state_bytes", (int64_t)info->state_bytes);
    pippin_json_begin_array(&json, "functions");
    const char *function;
    for (size_t i = 0; (function = pippin_model_function(served->model, i)); i++) {
        pippin_json_begin_object(&json, NULL);
        pippin_json_put_string(&json, "name", function);
        put_features(&json, "inputs", served->model, function, PIPPIN_FEATURE_INPUT);
        put_features(&json, "states", served->model, function, PIPPIN_FEATURE_STATE);
        put_features(&json, "outputs", served->model, function, PIPPIN_FEATURE_OUTPUT);
        pippin_json_end_object(&json);
    }
    pippin_json_end_array(&json);
    pippin_json_end_object(&json);
}

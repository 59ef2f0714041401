/* The models on offer. Immutable once the server runs. */
#ifndef PIPPIN_SERVER_CATALOG_H
#define PIPPIN_SERVER_CATALOG_H

#include <pippin.h>

#include "base/json.h"

enum { SERVER_CATALOG_MAX_MODELS = 64 };

typedef struct {
    const char *name;
    pippin_model *model;
    const pippin_chat *chat;
    bool is_decision, is_encoder; /* A fitted model is both. */
    int64_t created;              /* When its files last changed. */
} server_served;

typedef struct {
    server_served models[SERVER_CATALOG_MAX_MODELS];
    size_t count;
} server_catalog;

/* Takes the model, whatever the result, and reads its tokenizer. `name` outlives the catalog, which has room. */
pippin_status server_catalog_add(server_catalog *catalog, const char *name, pippin_model *model, pippin_error *err);
/* Packs the weights, and checks that a request of each model can fill its context within `cache_bytes`. */
pippin_status server_catalog_prepare(const server_catalog *catalog, uint64_t cache_bytes, pippin_error *err);
void server_catalog_close(server_catalog *catalog);

typedef enum { SERVER_CHAT, SERVER_DECISION, SERVER_ENCODER } server_model_kind;

/* A lone model answers to any name. Without a name: the first model of the wanted kind, or else the first. */
const server_served *server_catalog_find(const server_catalog *catalog, const char *name, server_model_kind wanted);

/* OpenAI's list and TypeSafe's, in one object. */
void server_catalog_write(const server_catalog *catalog, pippin_buffer *out);
/* OpenAI's model object, with the model's functions and their features. */
void server_catalog_write_model(const server_served *served, pippin_buffer *out);

#endif

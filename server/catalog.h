/* The models on offer. Immutable once the server runs. */
#ifndef PIPPIN_SERVER_CATALOG_H
#define PIPPIN_SERVER_CATALOG_H

#include <pippin.h>

#include "base/json.h"

enum { PIPPIN_CATALOG_MAX_MODELS = 64 };

typedef struct {
    const char *name;
    pippin_model *model;
    const pippin_chat *chat;
    bool is_decision;
    int64_t created; /* When its files last changed. */
} pippin_served;

typedef struct {
    pippin_served models[PIPPIN_CATALOG_MAX_MODELS];
    size_t count;
} pippin_catalog;

/* Takes the model, whatever the result, and reads its tokenizer. `name` outlives the catalog, which has room. */
pippin_status pippin_catalog_add(pippin_catalog *catalog, const char *name, pippin_model *model, pippin_error *err);
/* Packs the weights, and checks that a request of each model can fill its context within `cache_bytes`. */
pippin_status pippin_catalog_prepare(const pippin_catalog *catalog, uint64_t cache_bytes, pippin_error *err);
void pippin_catalog_close(pippin_catalog *catalog);

/* A lone model answers to any name. Without a name: the first model of the wanted kind, or else the first. */
const pippin_served *pippin_catalog_find(const pippin_catalog *catalog, const char *name, bool want_decision);

/* OpenAI's list and TypeSafe's, in one object. */
void pippin_catalog_write(const pippin_catalog *catalog, pippin_buffer *out);
/* OpenAI's model object, with the model's functions and their features. */
void pippin_catalog_write_model(const pippin_served *served, pippin_buffer *out);

#endif

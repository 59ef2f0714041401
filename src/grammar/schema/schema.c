/* From a schema to lists of terms, and through their choices. */
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "grammar/schema/compiler.h"

typedef struct pippin_compiled {
    enum { UNTRIED, OPEN, DONE } stage;
    int level;
    pippin_expr expr; /* While it is open, its rule if it has needed one. */
    struct pippin_compiled *older;
} compiled;

pippin_expr pippin_schema_fail(pippin_schema_compiler *c, const pippin_json *schema, pippin_status status,
                               const char *format, ...) {
    if (c->store->status != PIPPIN_OK) return PIPPIN_NOTHING;
    char message[512];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    pippin_buffer place = {0};
    if (pippin_json_is(schema, PIPPIN_JSON_OBJECT)) pippin_schema_locate(c->root, schema, &place);
    pippin_exprs_fail(c->store, status, "%s%s%s", message, place.size ? ", at #" : "", pippin_buffer_text(&place));
    pippin_buffer_free(&place);
    return PIPPIN_NOTHING;
}

void *pippin_schema_copy(pippin_schema_compiler *c, const void *data, size_t size) {
    void *copy = pippin_arena_copy(&c->arena, data, size);
    if (!copy) pippin_exprs_fail_nomem(c->store);
    return copy;
}

void pippin_schema_remember(pippin_schema_compiler *c, pippin_map *map, const void *key, size_t size,
                            const void *value) {
    if (!pippin_map_put(map, key, size, (void *)value)) pippin_exprs_fail_nomem(c->store);
}

const pippin_json *pippin_schema_member(pippin_schema_compiler *c, const pippin_json *object, const char *key,
                                        size_t size) {
    if (!object || !pippin_exprs_spend(c->store, object->count / 16)) return NULL;
    for (const pippin_json_member *member = object->members; member < object->members + object->count; member++)
        if (member->key_size == size && !memcmp(member->key, key, size)) return &member->value;
    return NULL;
}

static pippin_terms listed(const pippin_buffer *terms) {
    return (pippin_terms){(const void *)terms->data, terms->size / sizeof(pippin_term)};
}

static void push(pippin_schema_compiler *c, pippin_buffer *terms, pippin_term term) {
    pippin_terms old = listed(terms);
    for (size_t i = 0; i < old.count; i++)
        if (!memcmp(&old.items[i], &term, sizeof term)) return;
    if (pippin_exprs_spend(c->store, 2 + old.count / 4)) pippin_buffer_add(terms, &term, sizeof term);
}

static void push_types(pippin_schema_compiler *c, pippin_buffer *terms, unsigned types) {
    push(c, terms, (pippin_term){PIPPIN_TERM_TYPES, types});
}

static bool descend(pippin_schema_compiler *c) {
    if (c->depth == PIPPIN_SCHEMA_MAX_DEPTH)
        pippin_exprs_fail(c->store, PIPPIN_ERR_LIMIT,
                          "the schema nests more than %d deep, or a \"$ref\" leads back to itself",
                          PIPPIN_SCHEMA_MAX_DEPTH);
    if (!pippin_exprs_spend(c->store, 8)) return false;
    c->depth++;
    return true;
}

static void add_keywords(pippin_schema_compiler *c, pippin_buffer *terms, const pippin_json *schema) {
    bool hidden = c->old_draft && pippin_json_get(schema, "$ref");
    for (const pippin_json_member *member = schema->members; member < schema->members + schema->count; member++) {
        const pippin_keyword *keyword = hidden && *member->key != '$' ? NULL : pippin_keyword_of(c, schema, member);
        const pippin_json *value = &member->value;
        if (!keyword) continue;
        switch (keyword->role) {
        case PIPPIN_KEYWORD_TYPE: push_types(c, terms, pippin_types_named(c, schema, value)); break;
        case PIPPIN_KEYWORD_REF: pippin_terms_add(c, terms, pippin_schema_resolve(c, schema)); break;
        case PIPPIN_KEYWORD_REWRITTEN: pippin_terms_add(c, terms, pippin_schema_rewrite(c, schema, member)); break;
        case PIPPIN_KEYWORD_ANY_OF: push(c, terms, (pippin_term){PIPPIN_TERM_ANY_OF, PIPPIN_TYPE_ANY, value}); break;
        case PIPPIN_KEYWORD_ONE_OF: push(c, terms, (pippin_term){PIPPIN_TERM_ONE_OF, PIPPIN_TYPE_ANY, value}); break;
        case PIPPIN_KEYWORD_ALL_OF:
            for (size_t i = 0; i < value->count; i++) pippin_terms_add(c, terms, &value->items[i]);
            break;
        default: push(c, terms, (pippin_term){PIPPIN_TERM_KEYWORDS, PIPPIN_TYPE_ANY, schema});
        }
    }
}

void pippin_terms_add(pippin_schema_compiler *c, pippin_buffer *terms, const pippin_json *schema) {
    if (!schema || !descend(c)) return;
    if (schema->kind == PIPPIN_JSON_OBJECT)
        add_keywords(c, terms, schema);
    else if (schema->kind != PIPPIN_JSON_BOOL)
        pippin_exprs_fail(c->store, PIPPIN_ERR_FORMAT, "a schema must be an object, true or false%s%s",
                          schema->kind == PIPPIN_JSON_STRING ? ", and not the string " : "",
                          schema->kind == PIPPIN_JSON_STRING ? schema->text : "");
    else if (!schema->boolean)
        push_types(c, terms, 0);
    c->depth--;
}

static pippin_expr compile(pippin_schema_compiler *c, pippin_buffer *terms);

/* The terms with a branch in place of the choice at `at`. */
static pippin_buffer take_branch(pippin_schema_compiler *c, pippin_terms terms, size_t at, const pippin_json *branch) {
    pippin_buffer taken = {0};
    for (size_t i = 0; i < terms.count; i++) {
        if (i == at)
            pippin_terms_add(c, &taken, branch);
        else
            push(c, &taken, terms.items[i]);
    }
    return taken;
}

/* Whether a value of these types may fit both branches. Other choices are left out, which can only add values. */
static bool may_overlap(pippin_schema_compiler *c, pippin_terms terms, unsigned types, const pippin_json *a,
                        const pippin_json *b) {
    pippin_buffer both = {0};
    push_types(c, &both, types);
    for (size_t i = 0; i < terms.count; i++)
        if (terms.items[i].kind <= PIPPIN_TERM_KEYWORDS) push(c, &both, terms.items[i]);
    pippin_terms_add(c, &both, a < b ? a : b);
    pippin_terms_add(c, &both, a < b ? b : a);
    return compile(c, &both) != PIPPIN_NOTHING;
}

/* Each branch, less the others that it overlaps. */
static void offer_one_of(pippin_schema_compiler *c, pippin_terms terms, size_t at, unsigned types) {
    const pippin_json *branches = terms.items[at].json;
    for (size_t i = 0; types && i < branches->count && c->store->status == PIPPIN_OK; i++) {
        const pippin_json *branch = &branches->items[i];
        pippin_buffer taken = take_branch(c, terms, at, branch);
        push_types(c, &taken, types);
        for (size_t j = 0; j < branches->count; j++)
            if (j != i && may_overlap(c, terms, types, branch, &branches->items[j]))
                pippin_terms_add(c, &taken, pippin_schema_negate(c, &branches->items[j]));
        pippin_expr_offer(c->store, compile(c, &taken));
    }
}

static pippin_expr compile_anew(pippin_schema_compiler *c, pippin_terms terms, unsigned types) {
    size_t at = 0, from = c->store->pending.size;
    while (at < terms.count && terms.items[at].kind <= PIPPIN_TERM_KEYWORDS) at++;
    if (at == terms.count) return pippin_schema_values(c, terms, types);
    const pippin_json *branches = terms.items[at].json;
    if (terms.items[at].kind == PIPPIN_TERM_ONE_OF) {
        /* Branches that describe objects often forget to say so, and then overlap in every other type. */
        offer_one_of(c, terms, at, types & PIPPIN_TYPE_OBJECT);
        offer_one_of(c, terms, at, types & ~(unsigned)PIPPIN_TYPE_OBJECT);
    } else {
        for (size_t i = 0; i < branches->count && c->store->status == PIPPIN_OK; i++) {
            pippin_buffer taken = take_branch(c, terms, at, &branches->items[i]);
            pippin_expr_offer(c->store, compile(c, &taken));
        }
    }
    return pippin_expr_choose(c->store, from);
}

static compiled *look_up(pippin_schema_compiler *c, const pippin_buffer *terms) {
    compiled *entry = pippin_map_get(&c->compiled, terms->data, terms->size);
    if (entry) return entry;
    const void *key = pippin_schema_copy(c, terms->data, terms->size);
    entry = pippin_schema_copy(c, &(compiled){UNTRIED}, sizeof *entry);
    if (key && entry) pippin_schema_remember(c, &c->compiled, key, terms->size, entry);
    return entry;
}

static pippin_expr compile_once(pippin_schema_compiler *c, const pippin_buffer *terms, unsigned types) {
    compiled *entry = look_up(c, terms);
    if (!entry || entry->stage == DONE) return entry ? entry->expr : PIPPIN_NOTHING;
    if (entry->stage == OPEN) {
        if (entry->level == c->level)
            return pippin_exprs_fail(c->store, PIPPIN_ERR_FORMAT, "a \"$ref\" leads back to itself");
        return entry->expr ? entry->expr : (entry->expr = pippin_expr_rule(c->store));
    }
    *entry = (compiled){.stage = OPEN, .level = c->level, .older = c->newest};
    c->newest = entry;
    pippin_expr body = compile_anew(c, listed(terms), types);
    if (entry->expr && body) pippin_expr_define(c->store, entry->expr, body);
    /* What was built on a rule that turns out to have no text would hold dead ends. */
    for (; entry->expr && !body && c->newest != entry; c->newest = c->newest->older) c->newest->stage = UNTRIED;
    entry->stage = DONE;
    return entry->expr = body;
}

/* Frees the terms. */
static pippin_expr compile(pippin_schema_compiler *c, pippin_buffer *terms) {
    unsigned types = PIPPIN_TYPE_ANY;
    pippin_terms all = listed(terms);
    for (size_t i = 0; i < all.count; i++) types &= all.items[i].types;
    if (terms->failed) pippin_exprs_fail_nomem(c->store);
    pippin_expr expr = PIPPIN_NOTHING;
    if (types && descend(c)) {
        expr = compile_once(c, terms, types);
        c->depth--;
    }
    pippin_buffer_free(terms);
    return expr;
}

pippin_expr pippin_schema_inner(pippin_schema_compiler *c, pippin_buffer *terms) {
    c->level++;
    pippin_expr expr = compile(c, terms);
    c->level--;
    return expr;
}

static pippin_expr compile_root(pippin_schema_compiler *c) {
    pippin_exprs *store = c->store;
    const pippin_schema_options *options = c->options;
    const char *draft = pippin_json_string(pippin_json_get(c->root, "$schema"));
    c->old_draft = draft && strstr(draft, "draft-0");

    pippin_expr blank = pippin_expr_text(store, " ");
    pippin_expr indent = pippin_expr_or(store, pippin_expr_text(store, "\t"), blank);
    pippin_expr line = pippin_expr_then(store, pippin_expr_text(store, "\n"),
                                        pippin_expr_repeat(store, indent, 0, PIPPIN_SCHEMA_MAX_INDENT));
    c->space = pippin_expr_optional(store, pippin_expr_or(store, line, blank));
    c->comma = pippin_expr_then(store, pippin_expr_text(store, ","), c->space);
    c->colon = pippin_expr_then(store, pippin_expr_text(store, ":"), c->space);

    const pippin_json *schema = c->root;
    if (options->property && !(schema = pippin_json_get(pippin_json_get(schema, "properties"), options->property)))
        return pippin_exprs_fail(store, PIPPIN_ERR_ARGUMENT, "the schema has no property %s", options->property);
    pippin_buffer terms = {0};
    /* These options treat the top value alone, so a term that no other has keeps it apart. */
    static const pippin_json top = {0};
    if (options->object || options->closed || options->raw_end)
        push(c, &terms, (pippin_term){PIPPIN_TERM_TYPES, options->object ? PIPPIN_TYPE_OBJECT : PIPPIN_TYPE_ANY, &top});
    size_t before = terms.size;
    pippin_terms_add(c, &terms, schema);
    /* OpenAI's wrapper would pass for a schema that allows anything. */
    if (terms.size == before && pippin_json_get(schema, "name") && pippin_json_get(schema, "schema"))
        pippin_exprs_fail(store, PIPPIN_ERR_FORMAT, "this is a wrapper; give the value of its \"schema\"");
    return compile(c, &terms);
}

pippin_expr pippin_expr_schema(pippin_exprs *store, const char *text, size_t size,
                               const pippin_schema_options *options) {
    if (size > PIPPIN_SCHEMA_MAX_BYTES)
        return pippin_exprs_fail(store, PIPPIN_ERR_LIMIT, "the schema has %zu bytes; the limit is %d", size,
                                 PIPPIN_SCHEMA_MAX_BYTES);
    pippin_schema_compiler c = {.store = store, .options = options};
    pippin_error error;
    pippin_status status = pippin_json_parse(&c.arena, text, size, &c.root, &error);
    pippin_expr expr =
        status == PIPPIN_OK ? compile_root(&c) : pippin_exprs_fail(store, status, "the schema: %s", error.message);
    pippin_map *maps[] = {&c.resources, &c.bases, &c.compiled, &c.rewritten, &c.patterns};
    for (size_t i = 0; i < PIPPIN_COUNT(maps); i++) pippin_map_free(maps[i]);
    pippin_arena_free(&c.arena);
    return expr;
}

#include "text/tools.h"

#include <stdlib.h>
#include <string.h>

static const char NAME_LETTERS[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.:/";

static pippin_status read_tool(pippin_tools *tools, const pippin_json *given, pippin_error *err) {
    const char *type = pippin_json_string(pippin_json_get(given, "type"));
    if (type && strcmp(type, "function") != 0)
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "its type is %.40s; only functions are supported", type);
    const pippin_json *function = pippin_json_get(given, "function");
    const pippin_json *name = pippin_json_get(function, "name"), *parameters = pippin_json_get(function, "parameters");
    const pippin_json *description = pippin_json_get(function, "description");
    if (!pippin_json_string(name) || !name->count || name->count > PIPPIN_MAX_TOOL_NAME ||
        strspn(name->text, NAME_LETTERS) != name->count)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "its function needs a name of 1 to %d letters, digits and _-.:/",
                           PIPPIN_MAX_TOOL_NAME);
    if (pippin_tools_find(tools, name->text, name->count))
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "another tool is named %s too", name->text);
    if (pippin_json_is_set(description) && description->kind != PIPPIN_JSON_STRING)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "its description must be a string");
    if (!pippin_json_is_set(parameters)) parameters = NULL;
    if (parameters && (parameters->kind != PIPPIN_JSON_OBJECT ||
                       !(pippin_schema_kinds(parameters, parameters) & 1U << PIPPIN_JSON_OBJECT)))
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "its parameters must be the JSON Schema of an object");
    tools->items[tools->count++] = (pippin_tool){name->text, parameters && parameters->count ? parameters : NULL};
    return PIPPIN_OK;
}

pippin_status pippin_tools_read(pippin_tools *tools, const pippin_json *list, pippin_error *err) {
    if (list->kind != PIPPIN_JSON_ARRAY) return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "tools must be a list");
    if (list->count > PIPPIN_MAX_TOOLS)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "there are %zu tools; the limit is %d", list->count,
                           PIPPIN_MAX_TOOLS);
    tools->list = list;
    tools->items = pippin_arena_new(&tools->arena, pippin_tool, list->count);
    if (!tools->items) return pippin_fail_nomem(err);
    for (size_t i = 0; i < list->count; i++) {
        pippin_status status = read_tool(tools, &list->items[i], err);
        if (status != PIPPIN_OK) return pippin_error_prefix(err, status, "tools[%zu]", i);
    }
    return PIPPIN_OK;
}

const pippin_tool *pippin_tools_find(const pippin_tools *tools, const char *name, size_t size) {
    for (const pippin_tool *at = tools->items; at < tools->items + tools->count; at++)
        if (strlen(at->name) == size && !memcmp(at->name, name, size)) return at;
    return NULL;
}

void pippin_tools_destroy(pippin_tools *tools) {
    if (tools) pippin_arena_free(&tools->arena);
    free(tools);
}

enum { ANY_KIND = (2U << PIPPIN_JSON_OBJECT) - 1, MAX_VISITS = 256 };

static unsigned kinds_of_type(const pippin_json *type) {
    static const char *const names[] = {"null", "boolean", "integer", "number", "string", "array", "object"};
    for (unsigned kind = 0; pippin_json_string(type) && kind < PIPPIN_COUNT(names); kind++)
        if (!strcmp(type->text, names[kind])) return 1U << kind | (kind == PIPPIN_JSON_FLOAT) << PIPPIN_JSON_INTEGER;
    return ANY_KIND;
}

static const pippin_json *follow(const pippin_json *root, const char *reference) {
    if (!reference || *reference++ != '#') return NULL;
    for (char key[256]; root && *reference == '/';) {
        size_t size = strcspn(++reference, "/");
        if (size >= sizeof key) return NULL;
        memcpy(key, reference, size);
        key[size] = 0;
        root = pippin_json_get(root, key);
        reference += size;
    }
    return *reference ? NULL : root;
}

static unsigned kinds_of(const pippin_json *root, const pippin_json *part, size_t *visits) {
    unsigned kinds = ANY_KIND;
    if (!pippin_json_is(part, PIPPIN_JSON_OBJECT) || ++*visits > MAX_VISITS) return kinds;
    for (const pippin_json_member *at = part->members; at < part->members + part->count; at++) {
        bool type = !strcmp(at->key, "type"), listed = !strcmp(at->key, "enum"), all = !strcmp(at->key, "allOf");
        if (!strcmp(at->key, "const")) kinds &= 1U << at->value.kind;
        if (!strcmp(at->key, "$ref")) kinds &= kinds_of(root, follow(root, pippin_json_string(&at->value)), visits);
        if (type) kinds &= kinds_of_type(&at->value);
        if (at->value.kind != PIPPIN_JSON_ARRAY) continue;
        if (!type && !listed && !all && strcmp(at->key, "anyOf") != 0 && strcmp(at->key, "oneOf") != 0) continue;
        unsigned some = 0;
        for (const pippin_json *item = at->value.items; item < at->value.items + at->value.count; item++) {
            unsigned own = type ? kinds_of_type(item) : listed ? 1U << item->kind : kinds_of(root, item, visits);
            some |= own;
            if (all) kinds &= own;
        }
        kinds &= some;
    }
    return kinds;
}

unsigned pippin_schema_kinds(const pippin_json *root, const pippin_json *part) {
    return kinds_of(root, part, &(size_t){0});
}

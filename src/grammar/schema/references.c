/* "$ref": pointers, anchors and identifiers within the one document. Nothing is fetched. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "grammar/schema/compiler.h"

/* RFC 3986's resolution, without ".." segments. The base has no fragment. */
static const char *join(pippin_schema_compiler *c, const char *base, const char *reference) {
    size_t kept = strlen(base);
    const char *host = strstr(base, "://"), *slash = strrchr(base, '/');
    if (reference[strcspn(reference, ":/#")] == ':')
        kept = 0;
    else if (*reference == '/')
        kept = host ? (size_t)(host + 3 - base) + strcspn(host + 3, "/") : 0;
    else if (*reference && *reference != '#')
        kept = slash ? (size_t)(slash + 1 - base) : 0;
    if (!strncmp(reference, "./", 2)) reference += 2;
    if (!pippin_exprs_spend(c->store, kept / 8)) return "";
    const char *uri = pippin_arena_format(&c->arena, "%.*s%s", (int)kept, base, reference);
    if (!uri) pippin_exprs_fail_nomem(c->store);
    return uri ? uri : "";
}

static void name(pippin_schema_compiler *c, const char *uri, const pippin_json *schema) {
    if (!pippin_map_get(&c->resources, uri, strlen(uri)))
        pippin_schema_remember(c, &c->resources, uri, strlen(uri), schema);
}

static void index_schemas(pippin_schema_compiler *c, const pippin_json *json, const char *base, const char *id_key) {
    if (json->kind == PIPPIN_JSON_ARRAY)
        for (size_t i = 0; i < json->count; i++) index_schemas(c, &json->items[i], base, id_key);
    if (json->kind != PIPPIN_JSON_OBJECT) return;
    const char *id = pippin_json_string(pippin_json_get(json, id_key));
    const char *anchor = pippin_json_string(pippin_json_get(json, "$anchor"));
    bool refers = pippin_json_get(json, "$ref");
    if (id && !(refers && c->old_draft && json != c->root)) {
        const char *uri = join(c, base, id);
        name(c, uri, json);
        if (*id != '#' && (uri = pippin_schema_copy(c, uri, strcspn(uri, "#")))) name(c, base = uri, json);
    }
    if (json == c->root) name(c, base, json);
    if (anchor && (anchor = pippin_arena_format(&c->arena, "#%s", anchor))) name(c, join(c, base, anchor), json);
    if (refers) pippin_schema_remember(c, &c->bases, &json->members, sizeof json->members, base);
    for (size_t i = 0; i < json->count; i++) index_schemas(c, &json->members[i].value, base, id_key);
}

/* Takes one step of a pointer, whose escapes are undone in place. */
static const pippin_json *step(pippin_schema_compiler *c, const pippin_json *json, char *name) {
    char *to = name, *end;
    for (const char *from = name; *from; from++) {
        bool escaped = *from == '~' && (from[1] == '0' || from[1] == '1');
        *to++ = escaped ? "~/"[*++from - '0'] : *from;
    }
    *to = 0;
    pippin_exprs_spend(c->store, json->count / 8);
    if (json->kind != PIPPIN_JSON_ARRAY) return pippin_json_get(json, name);
    unsigned long index = strtoul(name, &end, 10);
    return isdigit((uint8_t)*name) && !*end && index < json->count ? &json->items[index] : NULL;
}

static const pippin_json *follow(pippin_schema_compiler *c, const pippin_json *json, const char *fragment) {
    char *pointer = pippin_schema_copy(c, fragment, strlen(fragment)), *to = pointer;
    if (!pointer) return NULL;
    for (const char *from = fragment; *from; from++) {
        bool escaped = *from == '%' && isxdigit((uint8_t)from[1]) && isxdigit((uint8_t)from[2]);
        *to++ = escaped ? (char)strtol((char[]){from[1], from[2], 0}, NULL, 16) : *from;
        if (escaped) from += 2;
    }
    *to = 0;
    for (strsep(&pointer, "/"); json && pointer;) json = step(c, json, strsep(&pointer, "/"));
    return json;
}

const pippin_json *pippin_schema_resolve(pippin_schema_compiler *c, const pippin_json *schema) {
    if (!c->indexed) {
        const char *draft = pippin_json_string(pippin_json_get(c->root, "$schema"));
        index_schemas(c, c->root, "", draft && strstr(draft, "draft-04") ? "id" : "$id");
        c->indexed = true;
    }
    const char *reference = pippin_json_get(schema, "$ref")->text;
    const char *base = pippin_map_get(&c->bases, &schema->members, sizeof schema->members);
    if (!pippin_exprs_spend(c->store, strlen(reference) / 4)) return NULL;
    const char *uri = join(c, base ? base : "", reference);
    size_t size = strcspn(uri, "#");
    const char *fragment = uri + size + (uri[size] == '#');
    const pippin_json *document = pippin_map_get(&c->resources, uri, size), *target;
    if (*fragment && *fragment != '/')
        target = pippin_map_get(&c->resources, uri, strlen(uri));
    else
        target = follow(c, document, fragment);
    if (!target)
        pippin_schema_fail(c, schema, document ? PIPPIN_ERR_FORMAT : PIPPIN_ERR_UNSUPPORTED, "the \"$ref\" %s %s",
                           reference, document ? "leads nowhere" : "is to another document, and none is fetched");
    return target;
}

bool pippin_schema_locate(const pippin_json *from, const pippin_json *object, pippin_buffer *pointer) {
    bool keyed = from->kind == PIPPIN_JSON_OBJECT;
    if (keyed && from->count && from->members == object->members) return true;
    for (size_t i = 0, size = pointer->size; (keyed || from->kind == PIPPIN_JSON_ARRAY) && i < from->count; i++) {
        if (keyed)
            pippin_buffer_format(pointer, "/%.100s", from->members[i].key);
        else
            pippin_buffer_format(pointer, "/%zu", i);
        if (pippin_schema_locate(keyed ? &from->members[i].value : &from->items[i], object, pointer)) return true;
        pippin_buffer_truncate(pointer, size);
    }
    return false;
}

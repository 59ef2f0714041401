#include "formats/mil_names.h"

#include "base/dtype.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

bool pippin_mil_name_is_legal(const char *name) {
    static const char *const keywords[] = {"any",  "dict",    "false", "func",   "list",
                                           "true", "program", "state", "tensor", "tuple"};
    for (size_t i = 0; i < PIPPIN_COUNT(keywords); i++)
        if (!strcmp(name, keywords[i])) return false;
    return *name > '9' && !name[strspn(name, NAME_CHARACTERS)] && pippin_dtype_named(name) == PIPPIN_DTYPE_NONE;
}

const char *pippin_mil_scope_add(pippin_mil_scope *scope, const char *stem, const char *role) {
    char *base = pippin_arena_format(&scope->arena, "%s%s%s", stem, role ? "_" : "", role ? role : "");
    for (char *at = base; at && *(at += strspn(at, NAME_CHARACTERS));) *at = '_';
    if (base && !pippin_mil_name_is_legal(base)) base = pippin_arena_format(&scope->arena, "var_%s", base);
    size_t *repeats = base ? pippin_map_get(&scope->used, base, strlen(base)) : NULL;
    const char *name = base;
    while (repeats && name && pippin_map_get(&scope->used, name, strlen(name)))
        name = pippin_arena_format(&scope->arena, "%s_%zu", base, ++*repeats);
    size_t *counter = name ? pippin_arena_new(&scope->arena, size_t, 1) : NULL;
    return counter && pippin_map_put(&scope->used, name, strlen(name), counter) ? name : NULL;
}

void pippin_mil_scope_free(pippin_mil_scope *scope) {
    pippin_map_free(&scope->used);
    pippin_arena_free(&scope->arena);
}

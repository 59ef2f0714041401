#include "base/names.h"

#include <string.h>
#include <utf8proc.h>

#include "base/utf8.h"

/* Through upper case, so that both of Greek's small sigmas fold alike. A byte that is not UTF-8 stands for itself. */
static uint32_t take_folded(const char **at) {
    uint32_t code;
    size_t length = pippin_utf8_decode(*at, strnlen(*at, 4), &code);
    *at += length ? length : 1;
    return (uint32_t)utf8proc_tolower(utf8proc_toupper((int32_t)code));
}

bool pippin_same_name(const char *a, const char *b) {
    while (*a && *b)
        if (take_folded(&a) != take_folded(&b)) return false;
    return *a == *b;
}

const char *pippin_fold_name(pippin_arena *arena, const char *name) {
    char *folded = pippin_arena_alloc(arena, strlen(name) + 1, 4); /* Zeroed. */
    for (char *to = folded; to && *name;) to += pippin_utf8_encode(take_folded(&name), to);
    return folded;
}

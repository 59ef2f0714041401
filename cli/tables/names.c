#include "tables/names.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

/* One of the words in a list, or its plural. */
static bool is_listed(const char *name, const char *list) {
    for (size_t size; *list; list += size + (list[size] == ' ')) {
        size = strcspn(list, " ");
        if (!strncasecmp(name, list, size) && (!name[size] || !strcasecmp(name + size, "s"))) return true;
    }
    return false;
}

static bool has_word(const char *name, const char *list) {
    for (size_t size; *name; name += size + (name[size] != 0)) {
        char word[16] = "";
        size = strcspn(name, "_- .");
        if (size < sizeof word && is_listed(memcpy(word, name, size), list)) return true;
    }
    return false;
}

static bool is_id(const char *name) {
    size_t size = strlen(name);
    if (size < 2 || strcasecmp(name + size - 2, "id") != 0) return false;
    return size == 2 || strchr("_- .", name[size - 3]) || (name[size - 2] == 'I' && islower((uint8_t)name[size - 3]));
}

pippin_column_kind pippin_column_kind_of(const char *name) {
    if (strpbrk(name, ",;\t|")) return PIPPIN_COLUMN_UNKNOWN; /* Several names, cut at the wrong delimiter. */
    if (is_id(name)) return PIPPIN_COLUMN_ID;
    if (is_listed(name, "label gold teacher")) return PIPPIN_COLUMN_LABEL;
    if (is_listed(name, "text message body content subject title description comment review feedback complaint "
                        "sentence tweet prompt query remark note summary"))
        return PIPPIN_COLUMN_TEXT;
    bool doubtful =
        is_listed(name, "state y") ||
        has_word(name, "label gold category class intent sentiment target answer expected truth annotation");
    return doubtful ? PIPPIN_COLUMN_DOUBTFUL : PIPPIN_COLUMN_UNKNOWN;
}

/* utf8proc supplies the data, a character or a pair at a time. Its whole-string functions order marks in quadratic
 * time, and cannot be held to an older Unicode. */
#include "text/tokenizer/forms.h"

#include <stdlib.h>
#include <utf8proc.h>

#include "base/utf8.h"
#include "text/tokenizer/unicode.h"

enum {
    LONGEST_DECOMPOSITION = 18,
    FIRST_COMBINING = 0x300,
    HANGUL_BEFORE_FINALS = 0x11a7 /* A vowel, which some releases of utf8proc swallow as an empty final. */
};

typedef struct {
    int32_t code;
    uint32_t place; /* Makes the sort stable. */
    uint8_t combining_class;
} character;

static uint8_t combining_class(int32_t code) {
    uint8_t value = (uint8_t)utf8proc_get_property(code)->combining_class;
    return value && !pippin_unicode_escapes_normalization((uint32_t)code) ? value : 0;
}

static void decompose(pippin_normal_form form, uint32_t code, pippin_buffer *characters) {
    int32_t parts[LONGEST_DECOMPOSITION];
    int boundary = 0;
    utf8proc_option_t options = UTF8PROC_DECOMPOSE | (form.compatibility ? UTF8PROC_COMPAT : 0);
    utf8proc_ssize_t count = utf8proc_decompose_char((int32_t)code, parts, LONGEST_DECOMPOSITION, options, &boundary);
    if (count < 1 || count > LONGEST_DECOMPOSITION ||
        (parts[0] != (int32_t)code && pippin_unicode_escapes_normalization(code))) {
        parts[0] = (int32_t)code;
        count = 1;
    }
    for (utf8proc_ssize_t i = 0; i < count; i++) {
        uint32_t place = (uint32_t)(characters->size / sizeof(character));
        character *part = pippin_buffer_extend(characters, sizeof *part);
        if (part) *part = (character){.code = parts[i], .place = place, .combining_class = combining_class(parts[i])};
    }
}

static int compare_marks(const void *first, const void *second) {
    const character *a = first, *b = second;
    if (a->combining_class != b->combining_class) return a->combining_class - b->combining_class;
    return (a->place > b->place) - (a->place < b->place);
}

static void order_marks(character *characters, size_t count) {
    for (size_t begin = 0, end = 0; begin < count; begin = ++end) {
        while (end < count && characters[end].combining_class) end++;
        if (end - begin > 1) qsort(characters + begin, end - begin, sizeof *characters, compare_marks);
    }
}

static bool absorb(character *starter, int32_t next) {
    int32_t pair[2] = {starter->code, next};
    if (next < FIRST_COMBINING || next == HANGUL_BEFORE_FINALS ||
        utf8proc_normalize_utf32(pair, 2, UTF8PROC_COMPOSE | UTF8PROC_STABLE) != 1 ||
        pippin_unicode_escapes_normalization((uint32_t)pair[0]))
        return false;
    starter->code = pair[0];
    return true;
}

/* Returns how many characters are left. */
static size_t compose(character *characters, size_t count) {
    character *starter = NULL, *end = characters;
    for (size_t i = 0; i < count; i++) {
        character next = characters[i];
        bool reaches = starter && (starter == end - 1 || end[-1].combining_class < next.combining_class);
        if (reaches && absorb(starter, next.code)) continue;
        if (!next.combining_class) starter = end;
        *end++ = next;
    }
    return (size_t)(end - characters);
}

static void normalize_run(pippin_normal_form form, const char *text, size_t size, pippin_buffer *scratch,
                          pippin_buffer *out) {
    pippin_buffer_truncate(scratch, 0);
    for (size_t at = 0; at < size;) {
        uint32_t code;
        at += pippin_utf8_decode(text + at, size - at, &code);
        decompose(form, code, scratch);
    }
    character *characters = (character *)scratch->data;
    size_t count = scratch->size / sizeof *characters;
    out->failed |= scratch->failed;
    if (!pippin_buffer_reserve(out, 4 * count)) return;
    order_marks(characters, count);
    if (form.compose) count = compose(characters, count);
    size_t written = 0;
    for (size_t i = 0; i < count; i++) {
        char *room = out->data + out->size + written;
        written += pippin_utf8_encode((uint32_t)characters[i].code, room);
    }
    pippin_buffer_extend(out, written);
}

/* ASCII never changes and never joins what precedes it, so only the other runs, each with the character before it,
 * need work. */
void pippin_normal_form_apply(pippin_normal_form form, const char *text, size_t size, pippin_buffer *out) {
    pippin_buffer scratch = {0};
    size_t done = 0;
    for (size_t at = 0; at < size; at++) {
        if ((uint8_t)text[at] < 0x80) continue;
        size_t begin = at - (at > 0);
        while (at < size && (uint8_t)text[at] >= 0x80) at++;
        pippin_buffer_add(out, text + done, begin - done);
        normalize_run(form, text + begin, at - begin, &scratch, out);
        done = at;
    }
    pippin_buffer_add(out, text + done, size - done);
    pippin_buffer_free(&scratch);
}

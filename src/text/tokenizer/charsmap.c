#include "text/tokenizer/charsmap.h"

#include <openssl/evp.h>
#include <utf8proc.h>

#include "base/bytes.h"
#include "text/tokenizer/unicode.h"

enum { LONGEST_CLUSTER = 5 }; /* The reference maps a longer one a character at a time. */

/* A unit has a label in its low byte, then a flag for a value at its children's place, and then that place. */
static size_t children_of(uint32_t unit) { return (size_t)(unit >> 10) << ((unit & 1 << 9) >> 6); }

/* The replacement of the shortest rule that starts `text`, or NULL. */
static const char *find_rule(const pippin_charsmap *map, const char *text, size_t size) {
    size_t at = children_of(map->units[0]);
    for (size_t i = 0; i < size && text[i]; i++) {
        at ^= (uint8_t)text[i];
        if (at >= map->unit_count) return NULL;
        uint32_t unit = map->units[at];
        if ((unit & 0x800000ff) != (uint8_t)text[i]) return NULL;
        at ^= children_of(unit);
        if (!(unit & 1 << 8)) continue;
        size_t offset = at < map->unit_count ? map->units[at] & 0x7fffffff : SIZE_MAX;
        bool sound = offset <= map->replacements_size && (map->replacements[offset] & 0xc0) != 0x80;
        return sound ? map->replacements + offset : NULL;
    }
    return NULL;
}

static pippin_status fail_damaged(pippin_error *err) {
    return pippin_fail(err, PIPPIN_ERR_FORMAT, "the precompiled_charsmap is damaged");
}

pippin_status pippin_charsmap_read(pippin_charsmap *map, pippin_arena *arena, const pippin_json *base64,
                                   pippin_error *err) {
    if (!pippin_json_is(base64, PIPPIN_JSON_STRING) || !base64->count || base64->count % 4) return fail_damaged(err);
    size_t size = base64->count / 4 * 3;
    if (size > PIPPIN_MAX_CHARSMAP_BYTES)
        return pippin_fail(err, PIPPIN_ERR_LIMIT, "the precompiled_charsmap has %zu bytes; the limit is %d", size,
                           PIPPIN_MAX_CHARSMAP_BYTES);
    uint32_t *words = pippin_arena_new(arena, uint32_t, size / 4 + 1);
    if (!words) return pippin_fail_nomem(err);
    /* Padding is decoded as NULs, which end the last replacement anyway. */
    if (EVP_DecodeBlock((uint8_t *)words, (const uint8_t *)base64->text, (int)base64->count) != (int)size ||
        words[0] < 4 || words[0] % 4 || (size_t)words[0] + 4 > size)
        return fail_damaged(err);
    *map = (pippin_charsmap){.units = words + 1,
                             .unit_count = words[0] / 4,
                             .replacements = (const char *)words + 4 + words[0],
                             .replacements_size = size - 4 - words[0]};
    if (pippin_utf8_valid_prefix(map->replacements, map->replacements_size) != map->replacements_size)
        return fail_damaged(err);
    for (int byte = 0; byte < 128; byte++) map->keeps[byte] = !find_rule(map, &(char){(char)byte}, 1);
    return PIPPIN_OK;
}

/* A mark that utf8proc is too old to know stands in as one that it knows. */
static int32_t known_as(uint32_t code) {
    bool unknown = utf8proc_category((int32_t)code) == UTF8PROC_CATEGORY_CN;
    return unknown && pippin_unicode_is_recent_mark(code) ? 0x300 : (int32_t)code;
}

/* The size of the extended grapheme cluster that starts `text`. */
static size_t cluster_size(const char *text, size_t size) {
    uint32_t code;
    size_t at = pippin_next_character(text, &code);
    for (int32_t state = 0, last = known_as(code); at < size;) {
        size_t length = pippin_next_character(text + at, &code);
        int32_t next = known_as(code);
        if (utf8proc_grapheme_break_stateful(last, next, &state)) break;
        last = next;
        at += length;
    }
    return at;
}

/* The size of the ASCII that stays as it is. Its last character is left out if what follows might join it. */
static size_t kept_size(const pippin_charsmap *map, const char *text, size_t size) {
    size_t at = 0;
    while (at < size && (uint8_t)text[at] < 0x80 && text[at] != '\r' && map->keeps[(uint8_t)text[at]]) at++;
    return at - (at && at < size);
}

void pippin_charsmap_apply(const pippin_charsmap *map, const char *text, size_t size, size_t most, pippin_buffer *out) {
    for (size_t at = 0; at < size && out->size <= most;) {
        size_t kept = kept_size(map, text + at, size - at);
        if (kept) pippin_buffer_add(out, text + at, kept);
        at += kept;
        if (at == size) break;
        size_t end = at + cluster_size(text + at, size - at);
        const char *rule = end - at <= LONGEST_CLUSTER ? find_rule(map, text + at, end - at) : NULL;
        if (rule) {
            pippin_buffer_add_text(out, rule);
            at = end;
        }
        while (at < end && out->size <= most) {
            size_t length = pippin_character_size(text[at]);
            rule = find_rule(map, text + at, length);
            pippin_buffer_add(out, rule ? rule : text + at, rule ? strlen(rule) : length);
            at += length;
        }
    }
}

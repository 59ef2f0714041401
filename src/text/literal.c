#include "text/literal.h"

#include <string.h>

#include "base/bytes.h"
#include "base/utf8.h"

static size_t size_of(pippin_scanner text) { return (size_t)(text.end - text.at); }

static bool is_among(char byte, const char *bytes) { return byte && strchr(bytes, byte); }

void pippin_scan_blanks(pippin_scanner *text) {
    while (text->at < text->end && pippin_is_blank(*text->at)) text->at++;
}

pippin_scan pippin_scan_word(pippin_scanner *text, const char *word) {
    size_t size = strlen(word), left = size_of(*text);
    if (memcmp(text->at, word, pippin_min(size, left)) != 0) return PIPPIN_SCAN_WRONG;
    if (left < size) return PIPPIN_SCAN_SHORT;
    text->at += size;
    return PIPPIN_SCAN_FOUND;
}

pippin_scan pippin_scan_until(pippin_scanner *text, const char *mark, pippin_scanner *before) {
    for (pippin_scanner rest = *text; (rest.at = memchr(rest.at, *mark, size_of(rest))); rest.at++) {
        *before = (pippin_scanner){text->at, rest.at};
        if (pippin_scan_word(&rest, mark) != PIPPIN_SCAN_FOUND) continue;
        *text = rest;
        return PIPPIN_SCAN_FOUND;
    }
    return PIPPIN_SCAN_SHORT;
}

/* Skips blanks, and leaves `at` on the byte after them. */
static pippin_scan peek(pippin_scanner *text) {
    pippin_scan_blanks(text);
    return text->at < text->end ? PIPPIN_SCAN_FOUND : PIPPIN_SCAN_SHORT;
}

/* Some templates escape nothing, so a quote ends a string only where the string could end. */
static pippin_scan find_string(pippin_scanner *text, pippin_scanner *inside) {
    char quote = *text->at++;
    for (inside->at = text->at; text->at < text->end;) {
        char byte = *text->at++;
        if (byte == '\\' && text->at < text->end) text->at++;
        if (byte != quote) continue;
        inside->end = text->at - 1;
        pippin_scanner next = *text;
        PIPPIN_SCAN(peek(&next));
        if (is_among(*next.at, ",:)]}")) return PIPPIN_SCAN_FOUND;
    }
    return PIPPIN_SCAN_SHORT;
}

static bool take_hex(pippin_scanner *text, size_t digits, uint32_t *code) {
    static const char hex[] = "0123456789abcdef";
    *code = 0;
    for (; digits; digits--, text->at++) {
        const char *digit = text->at < text->end && *text->at >= '0' ? strchr(hex, *text->at | 0x20) : NULL;
        if (!digit) return false;
        *code = *code << 4 | (uint32_t)(digit - hex);
    }
    return true;
}

/* After a backslash. False for an escape that neither Python nor JSON has. */
static bool take_escape(pippin_scanner *text, uint32_t *code) {
    static const char letters[] = "\\/'\"bfnrt", meanings[] = "\\/'\"\b\f\n\r\t";
    char letter = *text->at++;
    if (is_among(letter, letters)) {
        *code = (uint32_t)meanings[strchr(letters, letter) - letters];
        return true;
    }
    if (!is_among(letter, "xuU") || !take_hex(text, letter == 'x' ? 2 : letter == 'u' ? 4 : 8, code)) return false;
    if (*code >> 11 != 0x1b) return *code <= 0x10ffff;
    uint32_t low;
    if (*code >= 0xdc00 || pippin_scan_word(text, "\\u") != PIPPIN_SCAN_FOUND || !take_hex(text, 4, &low)) return false;
    *code = 0x10000 + ((*code & 0x3ff) << 10 | (low & 0x3ff));
    return low >> 10 == 0x37;
}

static void unescape(pippin_scanner text, pippin_buffer *out) {
    while (text.at < text.end) {
        pippin_scanner escape = {text.at + 1, text.end};
        uint32_t code;
        char bytes[4];
        if (*text.at == '\\' && escape.at < escape.end && take_escape(&escape, &code)) {
            pippin_buffer_add(out, bytes, pippin_utf8_encode(code, bytes));
            text = escape;
        } else {
            pippin_buffer_add_byte(out, *text.at++);
        }
    }
}

/* WRONG, with `at` unchanged, where no string begins. */
static pippin_scan scan_string(pippin_scanner *text, const char *quote, pippin_buffer *out) {
    pippin_scanner inside;
    if (quote) {
        PIPPIN_SCAN(pippin_scan_word(text, quote));
        PIPPIN_SCAN(pippin_scan_until(text, quote, &inside));
        pippin_buffer_add(out, inside.at, size_of(inside));
        return PIPPIN_SCAN_FOUND;
    }
    if (!is_among(*text->at, "'\"")) return PIPPIN_SCAN_WRONG;
    PIPPIN_SCAN(find_string(text, &inside));
    unescape(inside, out);
    return PIPPIN_SCAN_FOUND;
}

static pippin_scan put_string(pippin_scanner *text, const char *quote, bool as_key, pippin_json_writer *json) {
    pippin_buffer string = {0};
    pippin_scan found = scan_string(text, quote, &string);
    if (found == PIPPIN_SCAN_FOUND && as_key)
        pippin_json_put_key(json, pippin_buffer_text(&string), string.size);
    else if (found == PIPPIN_SCAN_FOUND)
        pippin_json_put_text(json, NULL, pippin_buffer_text(&string), string.size);
    json->out->failed |= string.failed;
    pippin_buffer_free(&string);
    return found;
}

static pippin_scan put_key(pippin_scanner *text, const char *quote, pippin_json_writer *json) {
    pippin_scan found = put_string(text, quote, true, json);
    if (found == PIPPIN_SCAN_FOUND) {
        pippin_scan_blanks(text);
        return pippin_scan_word(text, ":");
    }
    if (found == PIPPIN_SCAN_SHORT || !quote) return found;
    pippin_scanner bare;
    PIPPIN_SCAN(pippin_scan_until(text, ":", &bare));
    pippin_json_put_key(json, bare.at, size_of(bare));
    return PIPPIN_SCAN_FOUND;
}

static pippin_scan put_container(pippin_scanner *text, const char *quote, pippin_json_writer *json) {
    bool object = *text->at++ == '{';
    if (json->depth >= PIPPIN_JSON_MAX_DEPTH) return PIPPIN_SCAN_WRONG;
    (object ? pippin_json_begin_object : pippin_json_begin_array)(json, NULL);
    for (bool first = true;; first = false) {
        PIPPIN_SCAN(peek(text));
        if (*text->at == (object ? '}' : ']')) break;
        if (!first) PIPPIN_SCAN(pippin_scan_word(text, ","));
        PIPPIN_SCAN(peek(text));
        if (object) PIPPIN_SCAN(put_key(text, quote, json));
        PIPPIN_SCAN(pippin_scan_value(text, quote, json));
    }
    text->at++;
    (object ? pippin_json_end_object : pippin_json_end_array)(json);
    return PIPPIN_SCAN_FOUND;
}

static pippin_scan put_scalar(pippin_scanner *text, pippin_json_writer *json) {
    static const char *const words[][2] = {{"True", "true"}, {"False", "false"}, {"None", "null"}};
    pippin_scanner word = *text;
    while (text->at < text->end && !pippin_is_blank(*text->at) && !is_among(*text->at, ",)]}\"<")) text->at++;
    if (text->at == text->end) return PIPPIN_SCAN_SHORT;
    word.end = text->at;
    for (size_t i = 0; i < PIPPIN_COUNT(words); i++)
        if (size_of(word) == strlen(words[i][0]) && !memcmp(word.at, words[i][0], size_of(word)))
            word = (pippin_scanner){words[i][1], words[i][1] + size_of(word)};
    pippin_arena arena = {0};
    const pippin_json *value;
    pippin_status status = pippin_json_parse_verbatim(&arena, word.at, size_of(word), &value, NULL);
    if (status == PIPPIN_OK) pippin_json_put_value(json, NULL, value);
    json->out->failed |= status == PIPPIN_ERR_NOMEM;
    pippin_arena_free(&arena);
    return status == PIPPIN_OK ? PIPPIN_SCAN_FOUND : PIPPIN_SCAN_WRONG;
}

pippin_scan pippin_scan_value(pippin_scanner *text, const char *quote, pippin_json_writer *json) {
    PIPPIN_SCAN(peek(text));
    if (is_among(*text->at, "[{")) return put_container(text, quote, json);
    pippin_scan found = put_string(text, quote, false, json);
    return found == PIPPIN_SCAN_WRONG ? put_scalar(text, json) : found;
}

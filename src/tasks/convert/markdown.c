#include "tasks/convert/markdown.h"

#include <string.h>
#include <strings.h>

#include "base/bytes.h"
#include "base/utf8.h"

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

static void add_escaped(pippin_buffer *out, const char *text, const char *special) {
    for (; *text; text++) {
        if (strchr(special, *text)) pippin_buffer_add_byte(out, '\\');
        if ((unsigned char)*text < ' ' || *text == 0x7f)
            pippin_buffer_add_text(out, "\xef\xbf\xbd");
        else
            pippin_buffer_add_byte(out, *text);
    }
}

void pippin_markdown_text(pippin_buffer *out, const char *text) { add_escaped(out, text, "\\`*_[]<>&|~$#"); }

/* Longer than any run of backticks in `text`. */
static void add_fence(pippin_buffer *out, const char *text, size_t length) {
    while ((text = strchr(text, '`'))) {
        size_t run = strspn(text, "`");
        length = pippin_max(length, run + 1);
        text += run;
    }
    while (length--) pippin_buffer_add_byte(out, '`');
}

void pippin_markdown_cell_code(pippin_buffer *out, const char *text) {
    const char *padding = !*text || strchr(text, '`') ? " " : "";
    add_fence(out, text, 1);
    pippin_buffer_add_text(out, padding);
    add_escaped(out, text, "|");
    pippin_buffer_add_text(out, padding);
    add_fence(out, text, 1);
}

void pippin_markdown_block(pippin_buffer *out, const char *language, const char *text) {
    pippin_buffer_add_byte(out, '\n');
    add_fence(out, text, 3);
    pippin_buffer_format(out, "%s\n%s\n", language, text);
    add_fence(out, text, 3);
    pippin_buffer_add_byte(out, '\n');
}

static bool needs_quotes(const char *text) {
    static const char *const keywords[] = {"y", "n", "yes", "no", "on", "off", "true", "false", "null"};
    for (size_t i = 0; i < PIPPIN_COUNT(keywords); i++)
        if (!strcasecmp(text, keywords[i])) return true;
    return !strspn(text, LETTERS) || text[strspn(text, LETTERS "0123456789._/-")];
}

void pippin_yaml_string(pippin_buffer *out, const char *text) {
    const char *quote = needs_quotes(text) ? "\"" : "";
    pippin_buffer_add_text(out, quote);
    uint32_t code;
    for (size_t left = strlen(text), size; left && (size = pippin_utf8_decode(text, left, &code)); left -= size) {
        if (code < ' ' || code > '~' || code == '"' || code == '\\')
            pippin_buffer_format(out, code > 0xffff ? "\\U%08x" : "\\u%04x", (unsigned)code);
        else
            pippin_buffer_add_byte(out, *text);
        text += size;
    }
    pippin_buffer_add_text(out, quote);
}

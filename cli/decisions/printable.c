#include "decisions/printable.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/utf8.h"
#include "cli.h"
#include "screen.h"

static bool is_control(uint32_t code) {
    bool reorders_text = (code >= 0x202a && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
    return code < 0x20 || (code >= 0x7f && code < 0xa0) || reorders_text;
}

void pippin_add_printable(pippin_buffer *out, const char *text, size_t size, bool keep_newlines) {
    for (size_t at = 0; at < size;) {
        uint32_t code;
        size_t length = pippin_utf8_decode(text + at, size - at, &code);
        if (!length)
            pippin_buffer_add_byte(out, '?');
        else if (is_control(code) && !(keep_newlines && code == '\n'))
            pippin_buffer_format(out, "\\u%04x", (unsigned)code);
        else
            pippin_buffer_add(out, text + at, length);
        at += length ? length : 1;
    }
}

void pippin_note_printable(const char *format, ...) {
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    pippin_buffer safe = {0};
    pippin_add_printable(&safe, text, strlen(text), false);
    pippin_screen_control(stderr, PIPPIN_CLEAR_LINE);
    pippin_cli_note("%s", pippin_buffer_text(&safe));
    pippin_buffer_free(&safe);
}

void pippin_make_printable(pippin_error *err) {
    pippin_buffer safe = {0};
    pippin_add_printable(&safe, err->message, strlen(err->message), false);
    pippin_error_set(err, "%s", pippin_buffer_text(&safe));
    pippin_buffer_free(&safe);
}

#include "base/status.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/utf8.h"

const char *pippin_version(void) { return PIPPIN_VERSION_TEXT; }

void pippin_free(void *memory) { free(memory); }

/* Messages quote strangers' files, and end up in terminals and JSON. */
static void make_printable(char *text) {
    for (size_t at = 0, size = strlen(text); at < size;) {
        uint32_t code;
        size_t length = pippin_utf8_decode(text + at, size - at, &code);
        if (!length || code < ' ' || code == 0x7f)
            text[at++] = length ? ' ' : '?';
        else
            at += length;
    }
}

void pippin_error_set(pippin_error *err, const char *format, ...) {
    if (!err) return;
    pippin_error fresh; /* An argument may be the old message. */
    va_list args;
    va_start(args, format);
    vsnprintf(fresh.message, sizeof fresh.message, format, args);
    va_end(args);
    make_printable(fresh.message);
    memcpy(err->message, fresh.message, strlen(fresh.message) + 1);
}

void pippin_error_prepend(pippin_error *err, const char *format, ...) {
    if (!err) return;
    char context[sizeof err->message / 2]; /* A long path must leave room for the cause. */
    va_list args;
    va_start(args, format);
    vsnprintf(context, sizeof context, format, args);
    va_end(args);
    pippin_error_set(err, "%s: %s", context, err->message);
}

pippin_status pippin_options_merge(void *defaults, size_t size, const void *given, pippin_error *err) {
    if (!given) return PIPPIN_OK;
    size_t given_size = *(const size_t *)given;
    if (given_size < sizeof given_size)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "the options' size is not set; start from their _INIT macro");
    if (given_size > size)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "the options come from a newer pippin than %s", pippin_version());
    memcpy(defaults, given, given_size);
    *(size_t *)defaults = size;
    return PIPPIN_OK;
}

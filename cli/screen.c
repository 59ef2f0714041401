#include "screen.h"

#include <pthread.h>
#include <stdarg.h>
#include <string.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/utf8.h"
#include "cli.h"

enum { BLOCK_BYTES = 1024 };

typedef struct {
    FILE *raw, *guarded;
    pthread_mutex_t lock; /* ThreadSanitizer cannot see the stream's own lock. */
    char text[BLOCK_BYTES];
    size_t held; /* Bytes at the start of `text` whose meaning depends on the next write. */
} guard;

static guard output = {.lock = PTHREAD_MUTEX_INITIALIZER}, errors = {.lock = PTHREAD_MUTEX_INITIALIZER};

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

/* The length of a CR or an unfinished character at the end. */
static size_t undecided_tail(const char *text, size_t size) {
    if (text[size - 1] == '\r') return 1;
    for (size_t tail = 1; tail <= pippin_min(size, 3); tail++) {
        uint8_t byte = (uint8_t)text[size - tail];
        if ((byte & 0xc0) != 0x80)
            return tail < (byte >= 0xf0 ? 4u : byte >= 0xe0 ? 3u : byte >= 0xc0 ? 2u : 1u) ? tail : 0;
    }
    return 0;
}

/* Newlines and tabs pass, and CRLF is a newline. */
static void add_harmless(pippin_buffer *out, const char *text, size_t size) {
    size_t done = 0;
    for (size_t at = 0; at < size; at++) {
        if (text[at] != '\t' && (text[at] != '\r' || at + 1 == size || text[at + 1] != '\n')) continue;
        pippin_add_printable(out, text + done, at - done, true);
        if (text[at] == '\t') pippin_buffer_add_byte(out, '\t');
        done = at + 1;
    }
    pippin_add_printable(out, text + done, size - done, true);
}

static ssize_t write_guarded(void *cookie, const char *bytes, size_t size) {
    guard *self = cookie;
    pippin_buffer safe = {0};
    pthread_mutex_lock(&self->lock);
    for (size_t at = 0; at < size;) {
        size_t taken = pippin_min(size - at, sizeof self->text - self->held), filled = self->held + taken;
        memcpy(self->text + self->held, bytes + at, taken);
        at += taken;
        self->held = undecided_tail(self->text, filled);
        add_harmless(&safe, self->text, filled - self->held);
        memmove(self->text, self->text + filled - self->held, self->held);
    }
    bool written =
        !safe.failed && fwrite(pippin_buffer_text(&safe), 1, safe.size, self->raw) == safe.size && !fflush(self->raw);
    pthread_mutex_unlock(&self->lock);
    pippin_buffer_free(&safe);
    return written ? (ssize_t)size : 0;
}

#if defined(__APPLE__)
static int write_short(void *cookie, const char *bytes, int size) {
    return write_guarded(cookie, bytes, (size_t)size) ? size : -1;
}
static FILE *open_guarded(guard *self) { return fwopen(self, write_short); }
#else
static FILE *open_guarded(guard *self) {
    return fopencookie(self, "w", (cookie_io_functions_t){.write = write_guarded});
}
#endif

static FILE *put_guard(guard *self, FILE *stream, int buffering) {
    if (self->guarded) return self->guarded;
    self->raw = stream;
    self->guarded = pippin_cli_need(open_guarded(self));
    setvbuf(self->guarded, NULL, buffering, BUFSIZ);
    return self->guarded;
}

void pippin_screen_guard_report(void) {
    fflush(stdout);
    stdout = put_guard(&output, stdout, isatty(STDOUT_FILENO) ? _IOLBF : _IOFBF);
}

void pippin_screen_guard(void) {
    stderr = put_guard(&errors, stderr, _IONBF);
    if (isatty(STDOUT_FILENO)) pippin_screen_guard_report();
}

FILE *pippin_screen_raw(FILE *stream) {
    return stream == output.guarded ? output.raw : stream == errors.guarded ? errors.raw : stream;
}

void pippin_screen_control(FILE *stream, const char *sequence) {
    FILE *raw = pippin_screen_raw(stream);
    if (!isatty(fileno(raw))) return;
    fflush(stream);
    fputs(sequence, raw);
    fflush(raw);
}

void pippin_make_printable(pippin_error *err) {
    pippin_buffer safe = {0};
    pippin_add_printable(&safe, err->message, strlen(err->message), false);
    pippin_error_set(err, "%s", pippin_buffer_text(&safe));
    pippin_buffer_free(&safe);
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

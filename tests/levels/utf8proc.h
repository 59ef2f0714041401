/* A cross toolchain has no utf8proc. These tests need it only for error messages, which are ASCII. */
#ifndef PIPPIN_TEST_UTF8PROC_H
#define PIPPIN_TEST_UTF8PROC_H

#include <ctype.h>
#include <stddef.h>
#include <stdint.h>

typedef ptrdiff_t utf8proc_ssize_t;

static inline utf8proc_ssize_t utf8proc_iterate(const uint8_t *text, utf8proc_ssize_t size, int32_t *code) {
    *code = size ? *text : 0;
    return size && *code < 0x80;
}

static inline utf8proc_ssize_t utf8proc_encode_char(int32_t code, uint8_t *out) {
    *out = (uint8_t)code;
    return code < 0x80;
}

static inline int32_t utf8proc_tolower(int32_t code) { return tolower(code); }
static inline int32_t utf8proc_toupper(int32_t code) { return toupper(code); }

#endif

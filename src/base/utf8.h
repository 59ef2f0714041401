/* UTF-8, strictly: no overlong forms, surrogates or code points past U+10FFFF. */
#ifndef PIPPIN_BASE_UTF8_H
#define PIPPIN_BASE_UTF8_H

#include <stddef.h>
#include <stdint.h>

/* Returns the length of the character at `text`, or 0 when it is invalid or cut off. */
size_t pippin_utf8_decode(const char *text, size_t size, uint32_t *code);
size_t pippin_utf8_encode(uint32_t code, char out[4]);
/* The length of the longest valid prefix; `size` when all is well. */
size_t pippin_utf8_valid_prefix(const char *text, size_t size);

#endif

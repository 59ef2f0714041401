/* Characters. The reference's patterns know Unicode 16 and its normalisers Unicode 9; PCRE2 and utf8proc know whatever
 * version the distribution ships. These tables make up the difference. */
#ifndef PIPPIN_TEXT_TOKENIZER_UNICODE_H
#define PIPPIN_TEXT_TOKENIZER_UNICODE_H

#include <stdbool.h>

#include "base/utf8.h"

enum { PIPPIN_PATTERN_UNICODE_VERSION = 16 };

typedef struct {
    uint32_t first, last;
    char category[3];
} pippin_code_range;

bool pippin_ranges_hold(const pippin_code_range *ranges, size_t count, uint32_t code); /* They are in order. */

/* The letters, marks, numbers, punctuation and symbols of Unicode 15 to 16, in order. */
extern const pippin_code_range pippin_unicode_recent[];
extern const size_t pippin_unicode_recent_count;
bool pippin_unicode_is_recent_mark(uint32_t code);

/* Whether the reference's normalisers take this character for unassigned, and so leave it alone. */
bool pippin_unicode_escapes_normalization(uint32_t code);

/* The rest is for text that is known to be valid UTF-8. */
static inline size_t pippin_character_size(char lead) {
    uint8_t byte = (uint8_t)lead;
    return 1 + (size_t)(byte >= 0x80) + (byte >= 0xe0) + (byte >= 0xf0);
}

/* Returns the character's size. */
static inline size_t pippin_next_character(const char *text, uint32_t *code) {
    *code = (uint8_t)*text;
    return *code < 0x80 ? 1 : pippin_utf8_decode(text, pippin_character_size(*text), code);
}

/* These two return the size of the neighbouring character if it passes the test, and else 0. */
typedef bool pippin_character_test(uint32_t code);
size_t pippin_character_after(const char *text, size_t size, size_t at, pippin_character_test *test);
size_t pippin_character_before(const char *text, size_t at, pippin_character_test *test);

#endif

/* The reference's patterns know Unicode 16 and its normalisers Unicode 9; PCRE2 and utf8proc know whatever version the
 * distribution ships. These tables make up the difference. */
#ifndef PIPPIN_TEXT_TOKENIZER_UNICODE_H
#define PIPPIN_TEXT_TOKENIZER_UNICODE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { PIPPIN_PATTERN_UNICODE_VERSION = 16 };

typedef struct {
    uint32_t first, last;
    char category[3];
} pippin_code_range;

/* The letters, marks, numbers, punctuation and symbols of Unicode 15 to 16, in order. */
extern const pippin_code_range pippin_unicode_recent[];
extern const size_t pippin_unicode_recent_count;

/* Whether the reference's normalisers take this character for unassigned, and so leave it alone. */
bool pippin_unicode_escapes_normalization(uint32_t code);

#endif

/* Kinds of character, as the reference's steps know them outside patterns. Its tables are older than any system's. */
#ifndef PIPPIN_TEXT_TOKENIZER_CATEGORIES_H
#define PIPPIN_TEXT_TOKENIZER_CATEGORIES_H

#include <stdbool.h>
#include <stdint.h>

bool pippin_is_white_space(uint32_t code);
bool pippin_is_punctuation(uint32_t code);     /* P of Unicode 8, and ASCII's symbols. */
bool pippin_is_other(uint32_t code);           /* Cc, Cf and Co of Unicode 8. */
bool pippin_is_nonspacing_mark(uint32_t code); /* Mn of Unicode 8. */
bool pippin_is_combining_mark(uint32_t code);  /* M of Unicode 9. */
uint32_t pippin_lowercase(uint32_t code);      /* The simple mapping. */

#endif

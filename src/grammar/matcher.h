/* What generation needs of a matcher beyond the public functions. */
#ifndef PIPPIN_GRAMMAR_MATCHER_H
#define PIPPIN_GRAMMAR_MATCHER_H

#include "pippin/grammar.h"

/* These two come before the first token, in this order. A block of reasoning may come first, and if it is `open`, it
 * must. Some detokenizers drop one space from the start of all. */
void pippin_matcher_allow_reasoning(pippin_matcher *matcher, bool open);
void pippin_matcher_drop_space(pippin_matcher *matcher);

/* Whether the text is complete and nothing can follow. */
bool pippin_matcher_is_finished(pippin_matcher *matcher);

/* Writes at most `room` tokens that spell the text that must come next, and returns how many. They are a guess, since
 * the model may cut that text differently. */
size_t pippin_matcher_forced(pippin_matcher *matcher, int32_t *tokens, size_t room);

size_t pippin_matcher_bytes(const pippin_matcher *matcher);

#endif

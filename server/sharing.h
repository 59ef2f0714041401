/* Who may reuse whose cached tokens. A client sees how much was reused, in `cached_tokens` and in the time taken, so
 * one that may reuse any common prefix can read another's prompt by guessing a token at a time. */
#ifndef PIPPIN_SERVER_SHARING_H
#define PIPPIN_SERVER_SHARING_H

#include <pippin.h>

enum { PIPPIN_SHARING_STEP = 64 }; /* Tokens that have to be guessed at once. */

/* A digest, so that no secret is kept or compared. */
typedef struct {
    unsigned char digest[32];
} pippin_cache_owner;

/* Each text is NULL when absent. `user` counts only without a `cache_key`. False when out of memory. */
bool pippin_cache_owner_of(const char *authorization, const char *cache_key, const char *user, pippin_cache_owner *out);
bool pippin_cache_owner_equal(const pippin_cache_owner *a, const pippin_cache_owner *b);

typedef struct {
    pippin_cache_owner owner;
    const int32_t *tokens;
    size_t prompt_count, count; /* The answer follows the prompt, once it is complete. */
} pippin_conversation;

/* The control token that the template puts after a user's message, or -1. */
int32_t pippin_message_end_token(const pippin_chat *chat);

/* How many of its tokens `asking` may take from `cached`: none of another owner's, and otherwise their common prefix,
 * cut back to the end of a message, of the prompt or of the answer, or to a multiple of PIPPIN_SHARING_STEP. */
size_t pippin_shareable_tokens(const pippin_conversation *cached, const pippin_conversation *asking,
                               int32_t message_end);

#endif

#include "sharing.h"

#include <openssl/evp.h>
#include <string.h>

#include "base/buffer.h"

bool pippin_cache_owner_of(const char *authorization, const char *cache_key, const char *user,
                           pippin_cache_owner *out) {
    pippin_buffer text = {0};
    pippin_buffer_format(&text, "%s\n", authorization ? authorization : ""); /* A header has no line break. */
    if (cache_key || user) pippin_buffer_format(&text, cache_key ? "key %s" : "user %s", cache_key ? cache_key : user);
    bool good = !text.failed && EVP_Digest(text.data, text.size, out->digest, NULL, EVP_sha256(), NULL);
    pippin_buffer_free(&text);
    return good;
}

bool pippin_cache_owner_equal(const pippin_cache_owner *a, const pippin_cache_owner *b) {
    return !memcmp(a->digest, b->digest, sizeof a->digest);
}

static pippin_prompt *prompt_of(const pippin_chat *chat, const char *messages) {
    pippin_prompt *prompt;
    return pippin_chat_encode(chat, messages, strlen(messages), NULL, &prompt, NULL) == PIPPIN_OK ? prompt : NULL;
}

int32_t pippin_message_end_token(const pippin_chat *chat) {
    pippin_prompt *a = prompt_of(chat, "[{\"role\":\"user\",\"content\":\"a\"}]");
    pippin_prompt *b = prompt_of(chat, "[{\"role\":\"user\",\"content\":\"b\"}]");
    int32_t found = -1;
    /* Back through what follows the text, which the two have in common. */
    for (size_t i = a ? a->count : 0, j = b ? b->count : 0; i-- && j-- && a->ids[i] == b->ids[j];)
        if (pippin_tokenizer_is_special(pippin_chat_tokenizer(chat), a->ids[i])) found = a->ids[i];
    pippin_prompt_free(a);
    pippin_prompt_free(b);
    return found;
}

size_t pippin_shareable_tokens(const pippin_conversation *cached, const pippin_conversation *asking,
                               int32_t message_end) {
    if (!pippin_cache_owner_equal(&cached->owner, &asking->owner)) return 0;
    size_t shareable = 0;
    for (size_t i = 0; i < cached->count && i < asking->count && cached->tokens[i] == asking->tokens[i]; i++) {
        size_t length = i + 1;
        if (cached->tokens[i] == message_end || length == cached->prompt_count || length == cached->count ||
            length % PIPPIN_SHARING_STEP == 0)
            shareable = length;
    }
    return shareable;
}

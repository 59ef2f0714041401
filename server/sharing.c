#include "sharing.h"

#include <openssl/evp.h>
#include <stdio.h>

#include "base/buffer.h"

bool server_cache_owner_of(const char *authorization, const char *cache_key, const char *user,
                           server_cache_owner *out) {
    pippin_buffer text = {0};
    pippin_buffer_format(&text, "%s\n", authorization ? authorization : ""); /* A header has no line break. */
    if (cache_key || user) pippin_buffer_format(&text, cache_key ? "key %s" : "user %s", cache_key ? cache_key : user);
    unsigned char digest[sizeof out->name / 2];
    bool good = !text.failed && EVP_Digest(text.data, text.size, digest, NULL, EVP_sha256(), NULL);
    for (size_t i = 0; good && i < sizeof digest; i++) snprintf(out->name + 2 * i, 3, "%02x", digest[i]);
    pippin_buffer_free(&text);
    return good;
}

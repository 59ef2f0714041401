#include "access.h"

#include <arpa/inet.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/buffer.h"

enum { MAX_HOST_NAME = 255 };

static bool is_listed(const char *const *list, size_t count, const char *text) {
    for (size_t i = 0; i < count; i++)
        if (!strcmp(list[i], "*") || !strcasecmp(list[i], text)) return true;
    return false;
}

static bool names_loopback(const char *name) {
    unsigned char address[4];
    if (inet_pton(AF_INET, name, address) == 1) return address[0] == 127;
    return !strcasecmp(name, "localhost") || !strcmp(name, "[::1]");
}

bool server_access_allows_host(const server_access *access, const char *host) {
    if (!host || (!access->loopback && !access->host_count)) return true;
    const char *colon = strrchr(host, ':');
    size_t size = colon && !strchr(colon, ']') ? (size_t)(colon - host) : strlen(host);
    if (size > MAX_HOST_NAME) return false;
    char name[MAX_HOST_NAME + 1];
    memcpy(name, host, size);
    name[size] = 0;
    return names_loopback(name) || is_listed(access->hosts, access->host_count, name);
}

bool server_access_lists_origin(const server_access *access, const char *origin) {
    return origin && is_listed(access->origins, access->origin_count, origin);
}

bool server_access_allows_origin(const server_access *access, const char *origin, const char *host) {
    if (!origin || server_access_lists_origin(access, origin)) return true;
    const char *authority = strstr(origin, "://");
    return authority && host && !strcasecmp(authority + 3, host);
}

static bool is_key(const server_access *access, const char *given) {
    size_t size = strlen(given), key_size = strlen(access->key);
    /* The time taken does not depend on which bytes match. */
    volatile unsigned char difference = size != key_size;
    for (size_t i = 0; i < size; i++) difference |= (unsigned char)(given[i] ^ access->key[i % (key_size + 1)]);
    return !difference;
}

bool server_access_allows_key(const server_access *access, const char *authorization, const char *api_key) {
    static const char scheme[] = "Bearer ";
    if (!access->key || (api_key && is_key(access, api_key))) return true;
    return authorization && !strncasecmp(authorization, scheme, strlen(scheme)) &&
           is_key(access, authorization + strlen(scheme));
}

bool server_cache_owner_of(const char *authorization, const char *api_key, const char *cache_key, const char *user,
                           server_cache_owner *out) {
    pippin_buffer text = {0};
    /* A header has no line break. A key is the same in either. */
    if (authorization)
        pippin_buffer_format(&text, "%s\n%s\n", authorization, api_key ? api_key : "");
    else
        pippin_buffer_format(&text, "%s%s\n\n", api_key ? "Bearer " : "", api_key ? api_key : "");
    if (cache_key || user) pippin_buffer_format(&text, cache_key ? "key %s" : "user %s", cache_key ? cache_key : user);
    unsigned char digest[sizeof out->name / 2];
    bool good = !text.failed && EVP_Digest(text.data, text.size, digest, NULL, EVP_sha256(), NULL);
    for (size_t i = 0; good && i < sizeof digest; i++) snprintf(out->name + 2 * i, 3, "%02x", digest[i]);
    pippin_buffer_free(&text);
    return good;
}

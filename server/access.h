/* Who may ask, and who is asking. Header values are NULL when absent. */
#ifndef PIPPIN_SERVER_ACCESS_H
#define PIPPIN_SERVER_ACCESS_H

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    const char *key;                           /* NULL: none is needed. */
    const char *const *hosts, *const *origins; /* Allowed besides the server's own; "*" allows all. */
    size_t host_count, origin_count;
    bool loopback; /* Set by the server, from the address that it listens on. */
} server_access;

/* A web page can point its own name at 127.0.0.1, and is then of the same origin; only Host gives that away. */
bool server_access_allows_host(const server_access *access, const char *host);
bool server_access_lists_origin(const server_access *access, const char *origin);
bool server_access_allows_origin(const server_access *access, const char *origin, const char *host);
/* Either header may have the key: Authorization as a bearer token, or X-Api-Key, which Anthropic's clients send. */
bool server_access_allows_key(const server_access *access, const char *authorization, const char *api_key);

/* Whose cached prompts a request may reuse: see pippin/cache.h. A digest in hex, so that no secret is kept. */
typedef struct {
    char name[65];
} server_cache_owner;
/* Each text is NULL when absent. `user` counts only without a `cache_key`. False when out of memory. */
bool server_cache_owner_of(const char *authorization, const char *api_key, const char *cache_key, const char *user,
                           server_cache_owner *out);

#endif

/* Whose cached prompts a request may reuse. pippin/cache.h has the rule. */
#ifndef PIPPIN_SERVER_SHARING_H
#define PIPPIN_SERVER_SHARING_H

#include <pippin.h>

/* A digest in hex, so that no secret is kept or compared. */
typedef struct {
    char name[65];
} server_cache_owner;

/* Each text is NULL when absent. `user` counts only without a `cache_key`. False when out of memory. */
bool server_cache_owner_of(const char *authorization, const char *cache_key, const char *user, server_cache_owner *out);

#endif

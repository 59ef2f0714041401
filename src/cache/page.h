/* A counted reference to some of a back end's memory. Whoever shares a page does not write it. */
#ifndef PIPPIN_CACHE_PAGE_H
#define PIPPIN_CACHE_PAGE_H

#include <stdatomic.h>

#include "base/status.h"

/* A back end's side: it holds the bytes, and the cache only counts references. */
typedef struct pippin_page_memory pippin_page_memory;
struct pippin_page_memory {
    /* Zeroed, or NULL. `filled` says that all of it is likely to be written soon. */
    void *(*add)(const pippin_page_memory *memory, size_t bytes, bool filled);
    void (*drop)(const pippin_page_memory *memory, void *data, size_t bytes);
    void (*copy)(const pippin_page_memory *memory, void *to, const void *from, size_t offset, size_t bytes);
};

extern const pippin_page_memory pippin_host_pages;

/* The bytes of some pages, and of those among them that a sequence uses. */
typedef struct {
    atomic_size_t held, pinned;
} pippin_page_account;

typedef struct {
    atomic_size_t references, pins; /* A sequence's reference is also a pin; the prefix tree's is not. */
    void *data;
    size_t bytes;
    const pippin_page_memory *memory;
    pippin_page_account *account; /* May be NULL. */
} pippin_page;

/* `*out` is pinned. */
pippin_status pippin_page_create(const pippin_page_memory *memory, size_t bytes, bool filled,
                                 pippin_page_account *account, pippin_page **out, pippin_error *err);
/* These make `*reference` refer to `page` in place of its old one, which goes with its last reference. Either may be
 * NULL. A reference is always set by the same one of them. */
void pippin_page_pin(pippin_page **reference, pippin_page *page);
void pippin_page_hold(pippin_page **reference, pippin_page *page);

static inline bool pippin_page_is_writable(const pippin_page *page) { return page && page->references == 1; }

#endif

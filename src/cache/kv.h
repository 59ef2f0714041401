/* One sequence's tokens, and the pages that hold what they left in the model.
 *
 *   tokens   |--------- 64 ---------|--------- 64 ---------|--- 23 ---|
 *   pages    [ keys and values      ][ keys and values     ][ ...     ]   shared until one is written
 *   kept                                      ^ snapshot                ^ state
 *
 * Keys and values serve any shorter length too. A recurrent state serves only its own, so going back means going to a
 * snapshot. A pass reads one state and writes another, so keeping a snapshot copies nothing. For one thread at a time.
 */
#ifndef PIPPIN_CACHE_KV_H
#define PIPPIN_CACHE_KV_H

#include "cache/page.h"
#include "pippin/cache.h"

enum { PIPPIN_KV_PAGE_TOKENS = 64, PIPPIN_KV_SNAPSHOTS = 4, PIPPIN_KV_PLANNED_SNAPSHOTS = 3 };

/* Where one of a model's states lies in a page: `heads` runs, each with a slot for every token of the page. */
typedef struct {
    size_t offset, heads, head_bytes, slot_bytes;
} pippin_kv_plane;

/* The same for all sequences of one model. */
typedef struct {
    uint64_t id;                      /* No two layouts of a process have the same. */
    const pippin_page_memory *memory; /* Of the pages. */
    size_t context;
    bool paged;                     /* Otherwise one page holds every slot. */
    size_t page_tokens, page_count; /* The count covers padding past the context. It is 0 without a KV cache. */
    size_t page_bytes, state_bytes; /* The latter of the recurrent state, or 0. */
    const pippin_kv_plane *planes;
    size_t plane_count;
} pippin_kv_layout;

typedef struct {
    pippin_page *page;
    size_t length;
} pippin_snapshot;

/* With whom a sequence shares its pages: see pippin/cache.h. */
typedef struct {
    pippin_cache *cache; /* It also counts the new pages, and makes room for them. May be NULL. */
    bool guarded;
    char client[PIPPIN_MAX_CLIENT_BYTES + 1];
    int32_t message_end; /* The token that ends a message, or -1. */
} pippin_sharing;

typedef struct {
    const pippin_kv_layout *layout;
    pippin_sharing sharing;
    int32_t *tokens; /* Room for the context. */
    size_t length;
    pippin_page **pages;
    void **data;       /* Of each page, or `zeros`. */
    void *zeros;       /* Never written. */
    void *first_state; /* Zeros. Recurrent states are inputs and outputs, and so always the host's. */
    pippin_page *state, *next_state;
    pippin_snapshot kept[PIPPIN_KV_SNAPSHOTS];   /* The most recently used first. */
    size_t planned[PIPPIN_KV_PLANNED_SNAPSHOTS]; /* Lengths to keep on reaching them. */
} pippin_kv;

pippin_status pippin_kv_init(pippin_kv *kv, const pippin_kv_layout *layout, pippin_error *err);
void pippin_kv_free(pippin_kv *kv); /* Also after a failure. */

/* Before a pass that writes the slots from `begin` up to `end`: allocates their pages, copies those that are shared,
 * and readies `next_state`. After a failure nothing is lost. */
pippin_status pippin_kv_reserve(pippin_kv *kv, size_t begin, size_t end, pippin_error *err);
size_t pippin_kv_shortfall(const pippin_kv *kv, size_t begin, size_t end); /* The bytes that this would allocate. */
/* After it: `count` more of `tokens` have been computed. */
void pippin_kv_advance(pippin_kv *kv, size_t count);

/* The longest length of at most `length` that it can go back to. */
size_t pippin_kv_reachable(const pippin_kv *kv, size_t length);
/* Goes back there, and returns that length. The pages past it are let go. */
size_t pippin_kv_truncate(pippin_kv *kv, size_t length);
/* Makes `to`, which is empty, continue as `from` would, sharing every page. */
void pippin_kv_fork(pippin_kv *to, const pippin_kv *from);
void pippin_kv_set_page(pippin_kv *kv, size_t index, pippin_page *page);

/* Keeps a snapshot of the recurrent state at `length`, now or when a pass ends there. */
void pippin_kv_keep(pippin_kv *kv, size_t length);
/* The tokens up to the next length that is to be kept; SIZE_MAX when there is none. */
size_t pippin_kv_room(const pippin_kv *kv);

#endif

#include "cache/prefixes.h"

#include <assert.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/bytes.h"

/* A small model's pages would otherwise be counted in millions. */
enum { PAGE = PIPPIN_KV_PAGE_TOKENS, MAX_NODES = 1 << 14 };

typedef struct node {
    struct node *parent, *child, *sibling;
    struct node *older, *newer; /* A node is newer than its children, so the oldest is a leaf. */
    int32_t tokens[PAGE];       /* A root spells its model and client here. */
    size_t count;
    uint64_t ends; /* Bit i: a prompt or an answer ended with token i. */
    pippin_page *page, *state, *draft;
} node;

struct pippin_cache {
    pippin_page_account account;
    pthread_mutex_t lock; /* For the rest. */
    size_t limit, nodes;
    node top; /* The parent of the roots, and both ends of the list by age. */
};

pippin_status pippin_cache_create(size_t max_bytes, pippin_cache **out, pippin_error *err) {
    pippin_cache *cache = *out = malloc(sizeof *cache);
    if (!cache) return pippin_fail_nomem(err);
    *cache = (pippin_cache){
        .lock = PTHREAD_MUTEX_INITIALIZER, .limit = max_bytes, .top = {.older = &cache->top, .newer = &cache->top}};
    return PIPPIN_OK;
}

static void unlist(const node *n) { n->older->newer = n->newer, n->newer->older = n->older; }

static void touch_path(pippin_cache *cache, node *n) {
    for (node *top = &cache->top; n != top; n = n->parent) {
        unlist(n);
        n->newer = top, n->older = top->older;
        top->older = n->older->newer = n;
    }
}

static void remove_leaf(pippin_cache *cache, node *leaf) {
    assert(!leaf->child && cache->nodes);
    node **link = &leaf->parent->child;
    while (*link != leaf) link = &(*link)->sibling;
    *link = leaf->sibling;
    unlist(leaf);
    pippin_page_hold(&leaf->page, NULL);
    pippin_page_hold(&leaf->state, NULL);
    pippin_page_hold(&leaf->draft, NULL);
    free(leaf);
    cache->nodes--;
}

static bool fits(const pippin_cache *cache, size_t bytes) {
    return cache->nodes <= MAX_NODES && bytes <= cache->limit && cache->account.held <= cache->limit - bytes;
}

/* A page that a sequence uses goes last: that frees nothing, though it may save the sequence a copy. */
static void evict(pippin_cache *cache, size_t bytes) {
    for (int in_use = 0; in_use < 2; in_use++) {
        for (node *n = cache->top.newer, *next; n != &cache->top && !fits(cache, bytes); n = next) {
            next = n->newer; // NOLINT(clang-analyzer-unix.Malloc): a removed node has left the list.
            if (!n->child && (in_use || !n->page || !n->page->pins)) remove_leaf(cache, n);
        }
    }
}

void pippin_cache_destroy(pippin_cache *cache) {
    if (!cache) return;
    cache->limit = 0;
    evict(cache, 1);
    assert(!cache->nodes && !cache->account.held);
    pthread_mutex_destroy(&cache->lock);
    free(cache);
}

size_t pippin_cache_bytes(const pippin_cache *cache) { return cache->account.held; }

pippin_page_account *pippin_cache_account(pippin_cache *cache) { return cache ? &cache->account : NULL; }

void pippin_cache_make_room(pippin_cache *cache, size_t bytes) {
    pthread_mutex_lock(&cache->lock);
    evict(cache, bytes);
    pthread_mutex_unlock(&cache->lock);
}

void pippin_cache_set_limit(pippin_cache *cache, size_t max_bytes) {
    pthread_mutex_lock(&cache->lock);
    cache->limit = max_bytes;
    evict(cache, 0);
    pthread_mutex_unlock(&cache->lock);
}

static size_t matched(const node *n, const int32_t *tokens, size_t count) {
    size_t same = 0;
    while (same < pippin_min(n->count, count) && n->tokens[same] == tokens[same]) same++;
    return same;
}

/* The child that has just these tokens. With `or_so`, failing that, one that has them and more, or only their start. */
static node *find_child(const node *parent, const int32_t *tokens, size_t count, bool or_so) {
    node *found = NULL;
    for (node *n = parent->child; n; n = n->sibling) {
        if (matched(n, tokens, count) < pippin_min(n->count, count)) continue;
        if (n->count == count) return n;
        if (or_so) found = n;
    }
    return found;
}

/* NULL when out of memory. */
static node *child_for(pippin_cache *cache, node *parent, const int32_t *tokens, size_t count, bool or_so) {
    node *n = find_child(parent, tokens, count, or_so);
    if (n || !(n = malloc(sizeof *n))) return n;
    *n = (node){.parent = parent, .sibling = parent->child, .older = n, .newer = n};
    cache->nodes++;
    return parent->child = n;
}

static void spell_root(const pippin_kv *kv, int32_t *out) {
    memset(out, 0, PAGE * sizeof *out);
    memcpy(out, &kv->layout->id, sizeof kv->layout->id);
    out[2] = kv->sharing.guarded;
    memcpy(out + 3, kv->sharing.client, strlen(kv->sharing.client));
}

static size_t shareable(const pippin_sharing *sharing, const node *n, const int32_t *tokens, size_t count) {
    size_t same = 0;
    for (; n && count; n = find_child(n, tokens + same - PAGE, PAGE, false)) {
        size_t first = same, left = count - first;
        for (const node *child = n->child; child; child = child->sibling) {
            size_t own = matched(child, tokens + first, left);
            while (sharing->guarded && own % PAGE && !(child->ends >> (own - 1) & 1) &&
                   child->tokens[own - 1] != sharing->message_end)
                own--;
            same = pippin_max(same, first + own);
        }
        if (same < first + PAGE) break;
    }
    return same;
}

/* The node that serves the most of the first `count` tokens, and in `*length` how many. */
static node *best_node(const pippin_kv *kv, node *n, const int32_t *tokens, size_t count, size_t *length) {
    node *best = NULL;
    for (size_t first = 0; n; first += PAGE) {
        for (node *child = n->child; child; child = child->sibling) {
            size_t own = matched(child, tokens + first, count - first);
            bool usable = !kv->layout->state_bytes || (child->state && own == child->count);
            if (own && usable && first + own > *length) best = child, *length = first + own;
        }
        n = count - first > PAGE ? find_child(n, tokens + first, PAGE, false) : NULL;
    }
    return best;
}

static void take_path(pippin_kv *kv, const node *end, const int32_t *tokens, size_t length) {
    pippin_kv_truncate(kv, 0);
    memcpy(kv->tokens, tokens, length * sizeof *tokens);
    kv->length = length;
    pippin_page_pin(&kv->state, end->state);
    pippin_kv_keep(kv, length);
    size_t count = pippin_min(pippin_divide_up(length, kv->layout->page_tokens), kv->layout->page_count);
    for (; count--; end = end->parent) pippin_kv_set_page(kv, count, end->page);
}

size_t pippin_cache_adopt(pippin_kv *kv, const int32_t *tokens, size_t count, pippin_page **draft) {
    assert(count && !*draft);
    pippin_cache *cache = kv->sharing.cache;
    int32_t name[PAGE];
    spell_root(kv, name);
    pthread_mutex_lock(&cache->lock);
    node *root = find_child(&cache->top, name, PAGE, false);
    size_t allowed = pippin_min(shareable(&kv->sharing, root, tokens, count), count - 1), length = kv->length;
    node *end = best_node(kv, root, tokens, allowed, &length);
    if (end) {
        take_path(kv, end, tokens, length);
        pippin_page_pin(draft, end->draft);
        touch_path(cache, end);
    }
    pthread_mutex_unlock(&cache->lock);
    return allowed;
}

static void set_tokens(node *n, const int32_t *tokens, size_t count) {
    memcpy(n->tokens, tokens, count * sizeof *tokens);
    n->count = count;
}

/* Equal tokens leave equal bits, so a full page that the tree has already serves the sequence too. */
static void fill_node(node *n, pippin_kv *kv, size_t first, size_t count, const pippin_publication *what) {
    size_t index = first / kv->layout->page_tokens;
    for (size_t i = 0; i < PIPPIN_COUNT(what->ends); i++)
        if (what->ends[i] > first && what->ends[i] <= first + count)
            n->ends |= (uint64_t)1 << (what->ends[i] - first - 1);
    if (count < n->count) return;
    if (kv->layout->paged && n->count == PAGE)
        pippin_kv_set_page(kv, index, n->page);
    else
        pippin_page_hold(&n->page, kv->pages[index]);
    if (what->draft) pippin_page_hold(&n->draft, what->draft); /* A decision has none to give. */
    set_tokens(n, kv->tokens + first, count);
}

/* A node with a snapshot keeps its length, so for a recurrent state a path ends exactly where it was asked to. */
static void insert(pippin_kv *kv, node *end, pippin_snapshot snapshot, const pippin_publication *what) {
    pippin_cache *cache = kv->sharing.cache;
    size_t first = 0;
    for (; first < snapshot.length; first += PAGE) {
        size_t count = pippin_min(snapshot.length - first, PAGE);
        node *n = child_for(cache, end, kv->tokens + first, count, !kv->layout->state_bytes);
        if (!n) break;
        fill_node(end = n, kv, first, count, what);
    }
    if (snapshot.page && first >= snapshot.length) pippin_page_hold(&end->state, snapshot.page);
    touch_path(cache, end);
}

void pippin_cache_publish(pippin_kv *kv, const pippin_publication *what) {
    assert(what->length <= kv->length);
    pippin_cache *cache = kv->sharing.cache;
    int32_t name[PAGE];
    spell_root(kv, name);
    pthread_mutex_lock(&cache->lock);
    node *root = child_for(cache, &cache->top, name, PAGE, false);
    if (root) {
        set_tokens(root, name, PAGE);
        for (size_t i = PIPPIN_KV_SNAPSHOTS; i--;)
            if (kv->kept[i].page) insert(kv, root, kv->kept[i], what);
        insert(kv, root, (pippin_snapshot){.length = what->length}, what);
    }
    evict(cache, 0);
    pthread_mutex_unlock(&cache->lock);
}

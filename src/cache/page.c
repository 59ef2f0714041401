#include "cache/page.h"

#include <stdlib.h>
#include <string.h>

#include "base/pages.h"

static void *add(const pippin_page_memory *memory, size_t bytes, bool filled) {
    (void)memory;
    return pippin_pages_alloc(bytes, filled);
}

static void drop(const pippin_page_memory *memory, void *data, size_t bytes) {
    (void)memory;
    pippin_pages_free(data, bytes);
}

static void copy(const pippin_page_memory *memory, void *to, const void *from, size_t offset, size_t bytes) {
    (void)memory;
    memcpy((char *)to + offset, (const char *)from + offset, bytes);
}

const pippin_page_memory pippin_host_pages = {.add = add, .drop = drop, .copy = copy};

pippin_status pippin_page_create(const pippin_page_memory *memory, size_t bytes, bool filled,
                                 pippin_page_account *account, pippin_page **out, pippin_error *err) {
    *out = NULL;
    pippin_page *page = malloc(sizeof *page);
    void *data = page ? memory->add(memory, bytes, filled) : NULL;
    if (!data) {
        free(page);
        return pippin_fail(err, PIPPIN_ERR_NOMEM, "out of memory for %zu bytes of KV cache", bytes);
    }
    *page = (pippin_page){.data = data, .bytes = bytes, .memory = memory, .account = account};
    if (account) account->held += bytes;
    pippin_page_pin(out, page);
    return PIPPIN_OK;
}

void pippin_page_pin(pippin_page **reference, pippin_page *page) {
    pippin_page *old = *reference;
    if (page && !page->pins++ && page->account) page->account->pinned += page->bytes;
    if (old && !--old->pins && old->account) old->account->pinned -= old->bytes;
    pippin_page_hold(reference, page);
}

void pippin_page_hold(pippin_page **reference, pippin_page *page) {
    pippin_page *old = *reference;
    if (page) page->references++;
    *reference = page;
    if (!old || --old->references) return;
    if (old->account) old->account->held -= old->bytes;
    old->memory->drop(old->memory, old->data, old->bytes);
    free(old);
}

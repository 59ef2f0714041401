/* A driver may allow only 4,096 allocations, so pages of one size lie together in slabs. */
#include "backends/vulkan/pages.h"

#include <assert.h>
#include <stdlib.h>

#include "backends/vulkan/device.h"
#include "base/bytes.h"

enum { SLAB_BYTES = 64 << 20, SLAB_PAGES = 64, ALIGNMENT = 256 };

_Static_assert(sizeof(void *) == sizeof(pippin_vk_address), "an address stands in for a pointer");

typedef struct pippin_vk_slab {
    struct pippin_vk_slab *next;
    pippin_vk_buffer buffer;
    size_t page_bytes;
    uint64_t free, all; /* A bit for each page. */
} slab;

static size_t whole_bytes(size_t bytes) { return pippin_round_up(pippin_max(bytes, 1), ALIGNMENT); }

static slab *add_slab(pippin_vk_device *device, size_t page_bytes) {
    slab *added = calloc(1, sizeof *added);
    size_t pages = pippin_min(pippin_divide_up(SLAB_BYTES, page_bytes), SLAB_PAGES);
    if (!added || pippin_vk_buffer_create(device, PIPPIN_VK_LOCAL, pages * page_bytes, &added->buffer, NULL)) {
        free(added);
        return NULL;
    }
    added->page_bytes = page_bytes;
    added->free = added->all = UINT64_MAX >> (64 - pages);
    added->next = device->slabs;
    return device->slabs = added;
}

static slab **slab_of(pippin_vk_device *device, const void *page) {
    slab **link = &device->slabs;
    while ((uintptr_t)page - (*link)->buffer.address >= (*link)->buffer.size) link = &(*link)->next;
    return link;
}

/* A run of copies between the same two pages needs no barrier inside it. A failed device says so at its next pass. */
static VkCommandBuffer begin_transfer(pippin_vk_device *device, pippin_vk_address to, pippin_vk_address from) {
    VkCommandBuffer commands = pippin_vk_transfers(device);
    if (commands && (!from || to != device->last_copy[0] || from != device->last_copy[1]))
        pippin_vk_barrier(device, commands, false);
    device->last_copy[0] = to, device->last_copy[1] = from;
    return commands;
}

static void *add(const pippin_page_memory *memory, size_t bytes, bool filled) {
    (void)filled;
    pippin_vk_device *device = (pippin_vk_device *)memory;
    bytes = whole_bytes(bytes);
    pthread_mutex_lock(&device->lock);
    slab *home = device->slabs;
    while (home && (home->page_bytes != bytes || !home->free)) home = home->next;
    if (!home) home = add_slab(device, bytes);
    pippin_vk_address page = 0;
    if (home) {
        size_t offset = (size_t)__builtin_ctzll(home->free) * bytes;
        home->free &= home->free - 1;
        page = home->buffer.address + offset;
        VkCommandBuffer commands = begin_transfer(device, page, 0);
        if (commands) device->vk->CmdFillBuffer(commands, home->buffer.handle, offset, bytes, 0);
    }
    pthread_mutex_unlock(&device->lock);
    return (void *)(uintptr_t)page; // NOLINT(performance-no-int-to-ptr): the host never follows it.
}

static void drop(const pippin_page_memory *memory, void *page, size_t bytes) {
    pippin_vk_device *device = (pippin_vk_device *)memory;
    pthread_mutex_lock(&device->lock);
    slab **link = slab_of(device, page), *home = *link;
    assert(home->page_bytes == whole_bytes(bytes));
    home->free |= (uint64_t)1 << ((uintptr_t)page - home->buffer.address) / whole_bytes(bytes);
    if (home->free == home->all) {
        *link = home->next;
        pippin_vk_buffer_destroy(device, &home->buffer);
        free(home);
    }
    pthread_mutex_unlock(&device->lock);
}

static void copy(const pippin_page_memory *memory, void *to, const void *from, size_t offset, size_t bytes) {
    pippin_vk_device *device = (pippin_vk_device *)memory;
    pthread_mutex_lock(&device->lock);
    const pippin_vk_buffer *source = &(*slab_of(device, from))->buffer, *target = &(*slab_of(device, to))->buffer;
    VkBufferCopy region = {.srcOffset = (uintptr_t)from - source->address + offset,
                           .dstOffset = (uintptr_t)to - target->address + offset,
                           .size = bytes};
    VkCommandBuffer commands = begin_transfer(device, (uintptr_t)to, (uintptr_t)from);
    if (commands && bytes) device->vk->CmdCopyBuffer(commands, source->handle, target->handle, 1, &region);
    pthread_mutex_unlock(&device->lock);
}

const pippin_page_memory pippin_vk_pages = {.add = add, .drop = drop, .copy = copy};

/* The pages of the KV cache, in a device's memory. A page's `data` is its address there. */
#ifndef PIPPIN_BACKENDS_VULKAN_PAGES_H
#define PIPPIN_BACKENDS_VULKAN_PAGES_H

#include "cache/page.h"

extern const pippin_page_memory pippin_vk_pages; /* To be copied into a pippin_vk_device. */

#endif

/* Stands in for Vulkan's loader, passing every call on to the real one at SPY_LOADER. It appends a word to the file
 * SPY_LOG for each call that tests count. While the file SPY_FAULT exists, it acts out the fault that is named in it:
 * "memory", "lost", or "idle" for a kernel that computes only a part of its result. */
#define VK_NO_PROTOTYPES
#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <vulkan/vulkan_core.h>

static PFN_vkVoidFunction real_allocate, real_submit, real_dispatch;

static void note(const char *word) {
    const char *path = getenv("SPY_LOG");
    FILE *log = path ? fopen(path, "a") : NULL;
    if (!log) return;
    fprintf(log, "%s\n", word);
    fclose(log);
}

static bool has_fault(const char *name) {
    const char *path = getenv("SPY_FAULT");
    FILE *file = path ? fopen(path, "r") : NULL;
    if (!file) return false;
    char word[16];
    bool named = fgets(word, sizeof word, file) && !strcmp(word, name);
    fclose(file);
    return named;
}

static VkResult allocate(VkDevice device, const VkMemoryAllocateInfo *info, const VkAllocationCallbacks *callbacks,
                         VkDeviceMemory *out) {
    note("allocate");
    if (has_fault("memory")) return VK_ERROR_OUT_OF_DEVICE_MEMORY;
    return ((PFN_vkAllocateMemory)real_allocate)(device, info, callbacks, out);
}

static VkResult submit(VkQueue queue, uint32_t count, const VkSubmitInfo *infos, VkFence fence) {
    note("submit");
    return has_fault("lost") ? VK_ERROR_DEVICE_LOST : ((PFN_vkQueueSubmit)real_submit)(queue, count, infos, fence);
}

static void dispatch(VkCommandBuffer commands, uint32_t x, uint32_t y, uint32_t z) {
    note("dispatch");
    ((PFN_vkCmdDispatch)real_dispatch)(commands, x, y > 1 && has_fault("idle") ? y - 1 : y, z);
}

__attribute__((visibility("default"))) PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char *name);

PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char *name) {
    const char *path = getenv("SPY_LOADER");
    void *loader = path ? dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_DEEPBIND) : NULL;
    PFN_vkGetInstanceProcAddr find;
    *(void **)&find = loader ? dlsym(loader, "vkGetInstanceProcAddr") : NULL;
    if (!find) abort();
    PFN_vkVoidFunction real = find(instance, name);
    if (!strcmp(name, "vkAllocateMemory")) return real_allocate = real, (PFN_vkVoidFunction)allocate;
    if (!strcmp(name, "vkQueueSubmit")) return real_submit = real, (PFN_vkVoidFunction)submit;
    if (!strcmp(name, "vkCmdDispatch")) return real_dispatch = real, (PFN_vkVoidFunction)dispatch;
    return real;
}

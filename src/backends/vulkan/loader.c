#include "backends/vulkan/loader.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "backends/vulkan/arguments.h"

#ifdef __APPLE__
#define LIBRARY "libvulkan.1.dylib"
#else
#define LIBRARY "libvulkan.so.1"
#endif

enum { SHARED_BYTES = 32768, MAX_FAMILIES = 32, MAX_MATRICES = 256 };

pippin_status pippin_vk_check(VkResult result, const char *doing, pippin_error *err) {
    if (result >= VK_SUCCESS) return PIPPIN_OK;
    if (result == VK_ERROR_OUT_OF_HOST_MEMORY) return pippin_fail(err, PIPPIN_ERR_NOMEM, "%s: out of memory", doing);
    if (result == VK_ERROR_OUT_OF_DEVICE_MEMORY || result == VK_ERROR_TOO_MANY_OBJECTS)
        return pippin_fail(err, PIPPIN_ERR_NOMEM, "%s: the Vulkan device is out of memory", doing);
    if (result == VK_ERROR_DEVICE_LOST)
        return pippin_fail(err, PIPPIN_ERR_IO, "%s: the Vulkan device was lost; start the program again", doing);
    if (result == VK_ERROR_INCOMPATIBLE_DRIVER)
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "%s: no Vulkan driver is installed", doing);
    return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "%s: Vulkan gave the error %d", doing, (int)result);
}

static pippin_vk_loader loader;
static pippin_status load_status;
static pippin_error load_error;

static int preference(VkPhysicalDevice device) {
    VkPhysicalDeviceProperties properties;
    loader.GetPhysicalDeviceProperties(device, &properties);
    VkPhysicalDeviceType type = properties.deviceType;
    return type == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? 2 : type != VK_PHYSICAL_DEVICE_TYPE_CPU;
}

static pippin_status list_devices(pippin_error *err) {
    VkPhysicalDevice found[PIPPIN_VK_MAX_DEVICES];
    uint32_t count = PIPPIN_VK_MAX_DEVICES;
    PIPPIN_TRY(
        pippin_vk_check(loader.EnumeratePhysicalDevices(loader.instance, &count, found), "listing devices", err));
    for (int level = 2; level >= 0; level--)
        for (uint32_t i = 0; i < count; i++)
            if (preference(found[i]) == level) loader.devices[loader.device_count++] = found[i];
    return count ? PIPPIN_OK : pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "no Vulkan driver found a device");
}

static pippin_status open_loader(pippin_error *err) {
    void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);
    *(void **)&loader.GetInstanceProcAddr = library ? dlsym(library, "vkGetInstanceProcAddr") : NULL;
    if (!loader.GetInstanceProcAddr)
        return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "Vulkan's loader is not installed (%s)", dlerror());
    VkApplicationInfo application = {PIPPIN_VK_TYPE(APPLICATION_INFO), .pEngineName = "pippin",
                                     .apiVersion = VK_API_VERSION_1_3};
    VkInstanceCreateInfo info = {PIPPIN_VK_TYPE(INSTANCE_CREATE_INFO), .pApplicationInfo = &application};
#ifdef __APPLE__ /* MoltenVK is listed only for those who ask. */
    info.flags = VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR;
    info.enabledExtensionCount = 1;
    info.ppEnabledExtensionNames = (const char *[]){VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME};
#endif
    PFN_vkCreateInstance create = (PFN_vkCreateInstance)loader.GetInstanceProcAddr(NULL, "vkCreateInstance");
    PIPPIN_TRY(pippin_vk_check(create(&info, NULL, &loader.instance), "starting Vulkan", err));
    bool whole = true;
#define FIND(name)                                                                                                     \
    whole &= (loader.name = (PFN_vk##name)loader.GetInstanceProcAddr(loader.instance, "vk" #name)) != NULL;
    PIPPIN_VK_FUNCTIONS(FIND)
#undef FIND
    return whole ? list_devices(err) : pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, LIBRARY " is older than Vulkan 1.3");
}

static void open_once(void) { load_status = open_loader(&load_error); }

pippin_status pippin_vk_load(const pippin_vk_loader **out, pippin_error *err) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_once);
    *out = &loader;
    return load_status == PIPPIN_OK ? PIPPIN_OK : pippin_fail(err, load_status, "%s", load_error.message);
}

#ifdef PIPPIN_VK_COOPERATIVE
static bool suits(const VkCooperativeMatrixPropertiesKHR *shape) {
    return shape->scope == VK_SCOPE_SUBGROUP_KHR && shape->AType == VK_COMPONENT_TYPE_SINT8_KHR &&
           shape->BType == shape->AType && shape->CType == VK_COMPONENT_TYPE_SINT32_KHR &&
           shape->ResultType == shape->CType && !shape->saturatingAccumulation && shape->KSize % 4 == 0 &&
           PIPPIN_VK_BLOCK % shape->KSize == 0 && PIPPIN_VK_BLOCK % shape->NSize == 0;
}

/* Its sums are scaled as fp32, so the device needs such a matrix of the same size too. Drivers list their best first.
 */
static void choose_matrix(const pippin_vk_loader *vk, pippin_vk_traits *traits) {
    VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrices = {
        PIPPIN_VK_TYPE(PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR)};
    VkPhysicalDeviceVulkan12Features v12 = {PIPPIN_VK_TYPE(PHYSICAL_DEVICE_VULKAN_1_2_FEATURES), .pNext = &matrices};
    vk->GetPhysicalDeviceFeatures2(traits->handle,
                                   &(VkPhysicalDeviceFeatures2){PIPPIN_VK_TYPE(PHYSICAL_DEVICE_FEATURES_2), &v12});
    PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR list =
        (PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR)vk->GetInstanceProcAddr(
            vk->instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR");
    VkCooperativeMatrixPropertiesKHR shapes[MAX_MATRICES];
    uint32_t count = MAX_MATRICES;
    for (uint32_t i = 0; i < count; i++)
        shapes[i] = (VkCooperativeMatrixPropertiesKHR){PIPPIN_VK_TYPE(COOPERATIVE_MATRIX_PROPERTIES_KHR)};
    if (!matrices.cooperativeMatrix || !v12.shaderInt8 || !list || list(traits->handle, &count, shapes) < 0) return;
    for (const VkCooperativeMatrixPropertiesKHR *own = shapes; own < shapes + count && !traits->m; own++)
        for (const VkCooperativeMatrixPropertiesKHR *other = shapes; suits(own) && other < shapes + count; other++)
            if (other->CType == VK_COMPONENT_TYPE_FLOAT32_KHR && other->scope == own->scope &&
                other->MSize == own->MSize && other->NSize == own->NSize)
                traits->m = own->MSize, traits->n = own->NSize, traits->k = own->KSize;
}
#endif

static pippin_status read_extensions(const pippin_vk_loader *vk, pippin_vk_traits *traits, pippin_error *err) {
    uint32_t count = 0;
    VkResult result = vk->EnumerateDeviceExtensionProperties(traits->handle, NULL, &count, NULL);
    VkExtensionProperties *all = calloc(count + 1, sizeof *all);
    if (!all) return pippin_fail_nomem(err);
    if (result == VK_SUCCESS) result = vk->EnumerateDeviceExtensionProperties(traits->handle, NULL, &count, all);
    for (uint32_t i = 0; i < count; i++) {
        traits->portability |= !strcmp(all[i].extensionName, "VK_KHR_portability_subset");
#ifdef PIPPIN_VK_COOPERATIVE
        if (!strcmp(all[i].extensionName, VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME)) choose_matrix(vk, traits);
#endif
    }
    free(all);
    return pippin_vk_check(result, "listing extensions", err);
}

static bool find_queue(const pippin_vk_loader *vk, pippin_vk_traits *traits) {
    VkQueueFamilyProperties families[MAX_FAMILIES];
    uint32_t count = MAX_FAMILIES;
    vk->GetPhysicalDeviceQueueFamilyProperties(traits->handle, &count, families);
    for (; traits->queue_family < count; traits->queue_family++)
        if (families[traits->queue_family].queueFlags & VK_QUEUE_COMPUTE_BIT) return true;
    return false;
}

pippin_status pippin_vk_inspect(const pippin_vk_loader *vk, uint32_t index, pippin_vk_traits *out, pippin_error *err) {
    *out = (pippin_vk_traits){.handle = vk->devices[index],
                              .v11 = {PIPPIN_VK_TYPE(PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES), .pNext = &out->v12},
                              .v12 = {PIPPIN_VK_TYPE(PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES)}};
    vk->GetPhysicalDeviceProperties(out->handle, &out->properties);
    vk->GetPhysicalDeviceMemoryProperties(out->handle, &out->memory);
    const VkPhysicalDeviceLimits *limits = &out->properties.limits;
    /* That version promises buffer addresses, integer dot products and full subgroups. */
    if (out->properties.apiVersion < VK_API_VERSION_1_3)
        out->lacks = "Vulkan 1.3";
    else if (limits->maxComputeWorkGroupInvocations < PIPPIN_VK_PRODUCT_THREADS ||
             limits->maxComputeWorkGroupSize[0] < PIPPIN_VK_PRODUCT_THREADS)
        out->lacks = "workgroups of 256 threads";
    else if (limits->maxComputeSharedMemorySize < SHARED_BYTES)
        out->lacks = "32 KB of shared memory";
    else if (!find_queue(vk, out))
        out->lacks = "a compute queue";
    if (out->lacks) return PIPPIN_OK;
    vk->GetPhysicalDeviceProperties2(
        out->handle, &(VkPhysicalDeviceProperties2){PIPPIN_VK_TYPE(PHYSICAL_DEVICE_PROPERTIES_2), .pNext = &out->v11});
    return read_extensions(vk, out, err);
}

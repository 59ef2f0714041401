/* Opening a device. What its trial found is kept in a file, with the driver's compiled pipelines. */
#include "backends/vulkan/vulkan.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "backends/vulkan/backend.h"
#include "backends/vulkan/pages.h"
#include "backends/vulkan/pipelines.h"
#include "backends/vulkan/trial.h"
#include "base/file.h"
#include "base/output.h"
#include "base/weight_cache.h"
#include "weights/checksum.h"

/* The file's start. The driver's data follows. */
typedef struct {
    uint64_t checksum; /* Of all after it. */
    uint32_t variants[PIPPIN_VK_FORMATS];
} record;

static uint64_t checksum_of(const void *file, size_t size) {
    return pippin_checksum((const uint8_t *)file + sizeof(uint64_t), size - sizeof(uint64_t));
}

/* Another device, driver or set of shaders has another file. NULL where there is no folder of the user's own. */
static const char *record_path(const pippin_vk_traits *traits, pippin_arena *arena) {
    pippin_weight_cache cache;
    if (pippin_weight_cache_find(arena, &cache, NULL) != PIPPIN_OK || !cache.path) return NULL;
    const char *parent = pippin_arena_parent(arena, cache.path);
    if (!parent || !(cache.path = pippin_arena_join(arena, parent, "devices")) ||
        pippin_weight_cache_open(&cache, true, NULL) != PIPPIN_OK)
        return NULL;
    pippin_weight_cache_close(&cache);
    const VkPhysicalDeviceProperties *p = &traits->properties;
    const uint32_t numbers[] = {p->vendorID, p->deviceID, p->driverVersion, traits->v11.subgroupSize};
    uint64_t hash = pippin_vk_hash_shaders();
    for (size_t i = 0; i < PIPPIN_COUNT(numbers); i++) hash = pippin_checksum_add(hash, numbers[i]);
    const uint8_t *ids[] = {p->pipelineCacheUUID, traits->v11.deviceUUID, traits->v11.driverUUID};
    for (size_t i = 0; i < PIPPIN_COUNT(ids); i++) hash = pippin_hash(hash, ids[i], VK_UUID_SIZE);
    hash = pippin_hash(hash, traits->v12.driverInfo, strlen(traits->v12.driverInfo));
    return pippin_arena_format(arena, "%s/%016" PRIx64 ".vulkan", cache.path, hash);
}

static bool take_record(pippin_vk_device *device, pippin_bytes *file) {
    record start;
    pippin_bytes whole = *file;
    if (!whole.data || !pippin_take(file, &start, sizeof start) ||
        start.checksum != checksum_of(whole.data, whole.size))
        return false;
    for (uint32_t format = 0; format < PIPPIN_VK_FORMATS; format++)
        if (start.variants[format] >= PIPPIN_VK_VARIANTS ||
            !pippin_vk_product_variant(device, format, start.variants[format]).rows)
            return false;
    memcpy(device->variants, start.variants, sizeof start.variants);
    return true;
}

/* If this fails, the next process repeats the trial. */
static void save_record(const pippin_vk_device *device, const char *path) {
    pippin_buffer file = {0};
    record start = {0};
    memcpy(start.variants, device->variants, sizeof start.variants);
    pippin_buffer_add(&file, &start, sizeof start);
    pippin_vk_pipelines_save(device, &file);
    if (file.data && !file.failed) {
        memcpy(file.data, &(uint64_t){checksum_of(file.data, file.size)}, sizeof start.checksum);
        (void)pippin_write_file(path, file.data, file.size, NULL);
    }
    pippin_buffer_free(&file);
}

static pippin_status start(pippin_vk_device *device, const pippin_backend *cpu, pippin_error *err) {
    if (device->traits.lacks) return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "lacks %s", device->traits.lacks);
    PIPPIN_TRY(pippin_vk_device_start(device, err));
    pippin_arena arena = {0};
    const char *path = record_path(&device->traits, &arena);
    pippin_bytes file = {0};
    if (path) (void)pippin_map_file(path, &file, NULL);
    pippin_bytes pipelines = file;
    bool known = take_record(device, &pipelines);
    pippin_status status = pippin_vk_pipelines_open(device, known ? pipelines : (pippin_bytes){0}, err);
    pippin_unmap_file(&file);
    if (status == PIPPIN_OK && !known) status = pippin_vk_trial(device, cpu, err);
    if (status == PIPPIN_OK && !known && path) save_record(device, path);
    pippin_arena_free(&arena);
    return status;
}

static pippin_status open_device(const pippin_vk_loader *vk, uint32_t index, const pippin_backend *cpu,
                                 pippin_vk_device **out, pippin_error *err) {
    pippin_vk_device *device = malloc(sizeof *device);
    if (!device) return pippin_fail_nomem(err);
    *device = (pippin_vk_device){.pages = pippin_vk_pages, .vk = vk, .lock = PTHREAD_MUTEX_INITIALIZER};
    pippin_status status = pippin_vk_inspect(vk, index, &device->traits, err);
    if (status == PIPPIN_OK) status = start(device, cpu, err);
    if (status == PIPPIN_OK) {
        *out = device;
        return PIPPIN_OK;
    }
    pippin_error_prepend(err, "vulkan:%u, %s", index, device->traits.properties.deviceName);
    pippin_vk_pipelines_close(device);
    pippin_vk_device_stop(device);
    free(device);
    return status;
}

pippin_status pippin_vulkan_open(size_t index, const pippin_backend *cpu, const pippin_backend **out,
                                 pippin_error *err) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static pippin_vk_device *devices[PIPPIN_VK_MAX_DEVICES];
    const pippin_vk_loader *vk;
    PIPPIN_TRY(pippin_vk_load(&vk, err));
    if (index >= vk->device_count)
        return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "there is no device vulkan:%zu; the last is vulkan:%u", index,
                           vk->device_count - 1);
    pthread_mutex_lock(&lock);
    pippin_status status = devices[index] ? PIPPIN_OK : open_device(vk, (uint32_t)index, cpu, &devices[index], err);
    pthread_mutex_unlock(&lock);
    return status == PIPPIN_OK ? pippin_vk_backend_create(devices[index], out, err) : status;
}

static void put_device(pippin_json_writer *json, uint32_t index, const pippin_vk_traits *traits) {
    static const char *const kinds[] = {"other", "integrated", "discrete", "virtual", "software"};
    uint64_t bytes = 0;
    for (const VkMemoryHeap *heap = traits->memory.memoryHeaps;
         heap < traits->memory.memoryHeaps + traits->memory.memoryHeapCount; heap++)
        if (heap->flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) bytes = pippin_max(bytes, heap->size);
    char name[24];
    snprintf(name, sizeof name, "vulkan:%u", index);
    size_t kind = traits->properties.deviceType;
    pippin_json_begin_object(json, NULL);
    pippin_json_put_string(json, "device", name);
    pippin_json_put_string(json, "name", traits->properties.deviceName);
    pippin_json_put_string(json, "kind", kinds[kind < PIPPIN_COUNT(kinds) ? kind : 0]);
    pippin_json_put_string(json, "driver", traits->v12.driverInfo);
    pippin_json_put_int(json, "memory_bytes", (int64_t)bytes);
    pippin_json_put_bool(json, "cooperative_matrices", traits->m);
    pippin_json_put_string(json, "lacks", traits->lacks);
    pippin_json_end_object(json);
}

pippin_status pippin_vulkan_list(pippin_json_writer *json, pippin_error *err) {
    const pippin_vk_loader *vk;
    PIPPIN_TRY(pippin_vk_load(&vk, err));
    for (uint32_t i = 0; i < vk->device_count; i++) {
        pippin_vk_traits traits;
        PIPPIN_TRY(pippin_vk_inspect(vk, i, &traits, err));
        put_device(json, i, &traits);
    }
    return PIPPIN_OK;
}

#include "backends/vulkan/pipelines.h"

/* The build writes these, as SPIR-V. */
#include "shaders/attention.spv.h"
#include "shaders/groups.spv.h"
#include "shaders/map.spv.h"
#include "shaders/product.spv.h"
#ifdef PIPPIN_VK_COOPERATIVE
#include "shaders/cooperative_product.spv.h"
#endif

static const struct {
    const uint32_t *code;
    size_t size;
} shaders[] = {
    [PIPPIN_VK_MAP] = {pippin_vk_map_spv, sizeof pippin_vk_map_spv},
    [PIPPIN_VK_GROUPS] = {pippin_vk_groups_spv, sizeof pippin_vk_groups_spv},
    [PIPPIN_VK_ATTENTION] = {pippin_vk_attention_spv, sizeof pippin_vk_attention_spv},
    [PIPPIN_VK_PRODUCT] = {pippin_vk_product_spv, sizeof pippin_vk_product_spv},
#ifdef PIPPIN_VK_COOPERATIVE
    [PIPPIN_VK_COOPERATIVE_PRODUCT] = {pippin_vk_cooperative_product_spv, sizeof pippin_vk_cooperative_product_spv},
#endif
};

enum { FEW_ROWS = 16, TILED_VARIANTS = 2, ATTENTION_ROWS = 8 };
static const uint32_t variant_rows[PIPPIN_VK_VARIANTS] = {1, 4, 8, 32, 64, 64, 128};

pippin_vk_kernel pippin_vk_product_variant(const pippin_vk_device *device, uint32_t format, uint32_t variant) {
    uint32_t rows = variant_rows[variant];
    if (variant < PIPPIN_VK_FEW_ROW_VARIANTS + TILED_VARIANTS)
        return (pippin_vk_kernel){PIPPIN_VK_PRODUCT, rows, {format, rows, variant < PIPPIN_VK_FEW_ROW_VARIANTS}};
    const pippin_vk_traits *t = &device->traits;
    uint32_t subgroups = PIPPIN_VK_PRODUCT_THREADS / t->v11.subgroupSize;
    if (!t->m || !subgroups || rows % t->m || rows / t->m * (PIPPIN_VK_BLOCK / t->n) % subgroups)
        return (pippin_vk_kernel){0};
    return (pippin_vk_kernel){PIPPIN_VK_COOPERATIVE_PRODUCT, rows, {format, rows, false, t->m, t->n, t->k, subgroups}};
}

pippin_vk_kernel pippin_vk_product_for(const pippin_vk_device *device, uint32_t format, size_t rows) {
    uint32_t variant = 0;
    while (variant + 1 < PIPPIN_VK_FEW_ROW_VARIANTS && variant_rows[variant] < rows) variant++;
    return pippin_vk_product_variant(device, format,
                                     rows > FEW_ROWS || device->forced ? device->variants[format] : variant);
}

/* Rows share the reading of keys only within a sequence. A software device pays for every idle thread. */
pippin_vk_kernel pippin_vk_attention_for(const pippin_vk_device *device, size_t head_size, size_t rows,
                                         size_t sequences) {
    bool software = device->traits.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
    bool many = device->forced ? device->forced_variant >= PIPPIN_VK_FEW_ROW_VARIANTS
                               : rows > FEW_ROWS * sequences && !(software && sequences > 1);
    uint32_t tile = many ? ATTENTION_ROWS : 1, threads = software ? 64 : many ? 128 : 256;
    return (pippin_vk_kernel){PIPPIN_VK_ATTENTION, tile, {threads, tile, (uint32_t)head_size}};
}

typedef struct {
    pippin_vk_kernel kernel;
    VkPipeline handle;
} pipeline;

pippin_status pippin_vk_pipelines_open(pippin_vk_device *device, pippin_bytes saved, pippin_error *err) {
    VkPipelineCacheCreateInfo info = {PIPPIN_VK_TYPE(PIPELINE_CACHE_CREATE_INFO), .initialDataSize = saved.size,
                                      .pInitialData = saved.data};
    return pippin_vk_check(device->vk->CreatePipelineCache(device->handle, &info, NULL, &device->pipeline_cache),
                           "opening it", err);
}

void pippin_vk_pipelines_save(const pippin_vk_device *device, pippin_buffer *out) {
    size_t size, start = out->size;
    if (device->vk->GetPipelineCacheData(device->handle, device->pipeline_cache, &size, NULL)) return;
    void *data = pippin_buffer_extend(out, size);
    if (!data || device->vk->GetPipelineCacheData(device->handle, device->pipeline_cache, &size, data)) size = 0;
    pippin_buffer_truncate(out, start + size);
}

void pippin_vk_pipelines_close(pippin_vk_device *device) {
    if (!device->handle) return;
    const pipeline *all = (const void *)device->pipelines.data;
    for (size_t i = 0; i < device->pipelines.size / sizeof *all; i++)
        device->vk->DestroyPipeline(device->handle, all[i].handle, NULL);
    pippin_buffer_free(&device->pipelines);
    device->vk->DestroyPipelineCache(device->handle, device->pipeline_cache, NULL);
}

uint64_t pippin_vk_hash_shaders(void) {
    uint64_t hash = PIPPIN_HASH_START;
    for (size_t i = 0; i < PIPPIN_COUNT(shaders); i++) hash = pippin_hash(hash, shaders[i].code, shaders[i].size);
    return pippin_hash(hash, variant_rows, sizeof variant_rows);
}

static VkResult compile(const pippin_vk_device *device, const pippin_vk_kernel *kernel, VkPipeline *out) {
    VkSpecializationMapEntry entries[PIPPIN_COUNT(kernel->constants)];
    for (uint32_t i = 0; i < PIPPIN_COUNT(entries); i++)
        entries[i] = (VkSpecializationMapEntry){i, i * sizeof(uint32_t), sizeof(uint32_t)};
    VkSpecializationInfo constants = {PIPPIN_COUNT(entries), entries, sizeof kernel->constants, kernel->constants};
    VkComputePipelineCreateInfo info = {PIPPIN_VK_TYPE(COMPUTE_PIPELINE_CREATE_INFO),
                                        .stage = {PIPPIN_VK_TYPE(PIPELINE_SHADER_STAGE_CREATE_INFO),
                                                  .stage = VK_SHADER_STAGE_COMPUTE_BIT, .pName = "main",
                                                  .pSpecializationInfo = &constants},
                                        .layout = device->layout};
    if (kernel->shader == PIPPIN_VK_COOPERATIVE_PRODUCT)
        info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
    VkShaderModuleCreateInfo module = {PIPPIN_VK_TYPE(SHADER_MODULE_CREATE_INFO),
                                       .codeSize = shaders[kernel->shader].size, .pCode = shaders[kernel->shader].code};
    VkResult result = device->vk->CreateShaderModule(device->handle, &module, NULL, &info.stage.module);
    if (result) return result;
    result = device->vk->CreateComputePipelines(device->handle, device->pipeline_cache, 1, &info, NULL, out);
    device->vk->DestroyShaderModule(device->handle, info.stage.module, NULL);
    return result;
}

pippin_status pippin_vk_pipeline(pippin_vk_device *device, const pippin_vk_kernel *kernel, VkPipeline *out,
                                 pippin_error *err) {
    const pipeline *all = (const void *)device->pipelines.data;
    for (size_t i = 0; i < device->pipelines.size / sizeof *all; i++) {
        *out = all[i].handle;
        if (!memcmp(&all[i].kernel, kernel, sizeof *kernel)) return PIPPIN_OK;
    }
    if (!pippin_buffer_reserve(&device->pipelines, sizeof *all)) return pippin_fail_nomem(err);
    PIPPIN_TRY(pippin_vk_check(compile(device, kernel, out), "compiling a kernel", err));
    pippin_buffer_add(&device->pipelines, &(pipeline){*kernel, *out}, sizeof *all);
    return PIPPIN_OK;
}

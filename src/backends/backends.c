#include "backends/backends.h"

#include <ctype.h>
#include <stdlib.h>

#include "backends/cpu/cpu.h"
#include "backends/vulkan/vulkan.h"

/* Beside the CPU, which every machine has. A kind that the build left out has only its name. */
typedef struct {
    const char *name;
    pippin_status (*open)(size_t number, const pippin_backend *cpu, const pippin_backend **out, pippin_error *err);
    pippin_status (*list)(pippin_json_writer *json, pippin_error *err);
} kind;

static const kind kinds[] = {
#ifdef PIPPIN_WITH_VULKAN
    {.name = "vulkan", .open = pippin_vulkan_open, .list = pippin_vulkan_list},
#else
    {.name = "vulkan"},
#endif
};

static pippin_status check_built(const kind *k, pippin_error *err) {
    if (k->open) return PIPPIN_OK;
    return pippin_fail(err, PIPPIN_ERR_UNSUPPORTED, "this pippin was built without %s; see docs/gpu.md", k->name);
}

static pippin_status find(const char *device, const kind **out, size_t *number, pippin_error *err) {
    for (*out = kinds; *out < kinds + PIPPIN_COUNT(kinds); ++*out) {
        size_t size = strlen((*out)->name);
        if (strncmp(device, (*out)->name, size) != 0) continue;
        char *end = (char *)device + size;
        *number = *end == ':' && isdigit((unsigned char)end[1]) ? strtoul(end + 1, &end, 10) : 0;
        if (!*end) return check_built(*out, err);
    }
    return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "the device '%.80s' is not cpu, vulkan or vulkan:N", device);
}

bool pippin_device_is_cpu(const char *device) { return !device || !strcmp(device, "cpu"); }

pippin_status pippin_backend_open(const char *device, pippin_math math, const pippin_backend **out, pippin_error *err) {
    *out = &pippin_cpu_backend;
    if (pippin_device_is_cpu(device)) return PIPPIN_OK;
    const kind *k;
    size_t number;
    PIPPIN_TRY(find(device, &k, &number, err));
    if (math != PIPPIN_MATH_FAST) return pippin_fail(err, PIPPIN_ERR_ARGUMENT, "%s has fast math only", k->name);
    return k->open(number, &pippin_cpu_backend, out, err);
}

void pippin_backends_list(pippin_json_writer *json) {
    pippin_error reasons[PIPPIN_COUNT(kinds)] = {0};
    pippin_json_begin_array(json, "devices");
    pippin_cpu_put_device(json);
    for (size_t i = 0; i < PIPPIN_COUNT(kinds); i++)
        if (check_built(&kinds[i], &reasons[i]) == PIPPIN_OK) (void)kinds[i].list(json, &reasons[i]);
    pippin_json_end_array(json);
    pippin_json_begin_object(json, "missing");
    for (size_t i = 0; i < PIPPIN_COUNT(kinds); i++)
        if (*reasons[i].message) pippin_json_put_string(json, kinds[i].name, reasons[i].message);
    pippin_json_end_object(json);
}

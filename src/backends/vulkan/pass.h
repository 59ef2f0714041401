/* One pass on the device: a submission of commands that are recorded again only when its sizes change. */
#ifndef PIPPIN_BACKENDS_VULKAN_PASS_H
#define PIPPIN_BACKENDS_VULKAN_PASS_H

#include "backends/vulkan/inputs.h"

/* After the host's steps. The caller holds the device's lock. */
pippin_status pippin_vk_run_pass(pippin_vk_pass *pass);
void pippin_vk_pass_free(pippin_vk_pass *pass);

#endif

/* How each op becomes a dispatch, or a part of one. */
#ifndef PIPPIN_BACKENDS_VULKAN_RULES_H
#define PIPPIN_BACKENDS_VULKAN_RULES_H

#include "backends/vulkan/plan.h"

enum { PIPPIN_VK_DISPATCHES_A_STEP = 8 }; /* No rule adds more. */

/* A root slot. */
typedef struct {
    pippin_vk_value *value;
    pippin_vk_part waiting; /* With an `x`, it is that part's result, not yet dispatched. */
    pippin_vk_value *sent;  /* The host's, as the device reads it. */
    bool in_tail;
    size_t readers; /* Views aside. */
} pippin_vk_binding;

typedef struct {
    const pippin_program *program;
    pippin_arena *arena;
    pippin_vk_plan *plan;
    pippin_vk_binding *bindings;
    pippin_vk_table *tables;
    size_t at;
    const pippin_step *step;
    pippin_vk_value spare; /* Stands in when memory has run out. */
    bool failed;
    pippin_error tail; /* Why it began. */
    pippin_error *err;
} pippin_vk_planner;

static inline bool pippin_vk_is_on_device(const pippin_vk_binding *b) { return b->value || b->waiting.x; }

/* Plans the current step, or says why the device cannot take it. */
pippin_status pippin_vk_plan_body(pippin_vk_planner *p);
/* An operand on the device, dispatched if it was waiting. */
pippin_vk_value *pippin_vk_computed(pippin_vk_planner *p, pippin_vk_binding *b);

#endif

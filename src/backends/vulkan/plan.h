/* A program as dispatches. The host runs the steps that come before any product: positions, RoPE tables, masks and
 * embeddings. All that follows from a product or touches a state runs on the device. Only a tail with no product over
 * the tokens in it, such as an encoder's pooling, may run on the host again. */
#ifndef PIPPIN_BACKENDS_VULKAN_PLAN_H
#define PIPPIN_BACKENDS_VULKAN_PLAN_H

#include "backends/vulkan/pipelines.h"
#include "backends/vulkan/weights.h"
#include "runtime/program.h"

/* A tensor on the device has a row for each token, or for each index of a `gather`. */
typedef enum { PIPPIN_VK_TOKENS, PIPPIN_VK_GATHERED, PIPPIN_VK_ROW_KINDS } pippin_vk_row_kind;

typedef struct pippin_vk_value {
    enum { PIPPIN_VK_COMPUTED, PIPPIN_VK_FROM_HOST, PIPPIN_VK_CONSTANT } origin;
    pippin_slot_id slot; /* The host's tensor; for a computed one, where the tail reads it, if it does. */
    pippin_vk_row_kind kind;
    size_t width;
    size_t step; /* It has the rows that this step or a later one wants. */

    /* Of one that is computed. */
    bool has_floats, can_round, is_output, for_tail;
    uint32_t planes; /* Unless 0, it is also rounded, after a multiplication by any `gain`. */
    const struct pippin_vk_value *gain;
    size_t first, last; /* The dispatches that write it, and read it last. */
    size_t area;        /* Of the working memory, which it has to itself between those two. */

    pippin_vk_address address; /* Of a constant; for the others, during a pass. */
    uint64_t pass;             /* The last in which the host's was sent. */
    struct pippin_vk_value *next;
} pippin_vk_value;

/* What the host works out for each row, once for all layers that share these operands. */
typedef struct pippin_vk_table {
    const pippin_op_def *def;
    pippin_slot_id slots[3];
    pippin_vk_address address;
    uint64_t pass;
    struct pippin_vk_table *next;
} pippin_vk_table;

/* A projection of a product, a tensor of the groups kernel, or all of any other dispatch. */
typedef struct {
    size_t step; /* The last that it stands for. */
    pippin_vk_value *x, *y, *z, *out;
    pippin_vk_value *gain, *bias;
    pippin_vk_table *table;
    const pippin_matrix *matrix;
    const pippin_vk_matrix *copy; /* Of that, on the device. */
    uint32_t norm;
    float epsilon;
    size_t size, turned; /* Of a group or a head, and how much of it RoPE turns. */
    size_t offset;       /* Of a slice. */
} pippin_vk_part;

typedef struct {
    pippin_vk_shader shader;
    uint32_t function;
    bool gated;
    size_t count;
    pippin_vk_part parts[PIPPIN_VK_PARTS];
} pippin_vk_dispatch;

/* What a step is to the device. */
typedef struct {
    enum { PIPPIN_VK_HEAD, PIPPIN_VK_BODY, PIPPIN_VK_TAIL } place; /* Only the body is the device's. */
    pippin_vk_row_kind kind;
    size_t width; /* Of its first result, or of what it stores. */
} pippin_vk_step;

typedef struct {
    pippin_vk_step *steps;
    pippin_vk_dispatch *dispatches;
    size_t dispatch_count, area_count;
    pippin_vk_value *values;
    pippin_vk_value **outputs; /* NULL for those of the host. */
    struct {
        pippin_slot_id slot; /* PIPPIN_NO_SLOT when there are no such rows. */
        size_t width;
    } measures[PIPPIN_VK_ROW_KINDS]; /* A tensor that has one row of each. */

    /* For passes. */
    size_t *areas;
    uint64_t pass, generation;
    VkCommandBuffer commands;
    pippin_buffer recorded; /* What those do. */
} pippin_vk_plan;

/* PIPPIN_ERR_UNSUPPORTED names the first op that the device cannot take. It needs no device, nor packed weights. */
pippin_status pippin_vk_check_program(const pippin_program *program, pippin_error *err);
/* For a program whose weights are packed. The plan lives in `arena`. */
pippin_status pippin_vk_plan_program(const pippin_program *program, pippin_arena *arena, pippin_vk_plan *out,
                                     pippin_error *err);

/* A step's operand by its parameter's name, or PIPPIN_NO_SLOT. */
pippin_slot_id pippin_vk_operand_slot(const pippin_step *step, const char *name);

#endif

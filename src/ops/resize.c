/* Resizing the last axes of a tensor, one axis after the other. */
#include "ops/grid.h"
#include "ops/walk.h"

enum { X, HEIGHT, WIDTH, MODE, HALF_PIXEL_CENTERS };
enum { SHAPE = 1, RESIZED_DIMS, INTERPOLATION = MODE + 1 };

typedef struct {
    pippin_shape result;
    int axes;
    pippin_grid grid;
    enum { LINEAR, NEAREST, BELOW } reading; /* Of the two pixels around a sample. */
} resizing;

typedef struct {
    pippin_status (*plan)(const pippin_op_call *call, resizing *plan);
    resizing start;
} resize_op;

static pippin_status plan_target(const pippin_op_call *call, resizing *plan) {
    for (int i = 0; i < 2; i++) plan->result.dims[plan->result.rank - 2 + i] = pippin_int_or(call->in[HEIGHT + i], 1);
    return call->in[MODE] ? pippin_read_grid(call, MODE, &plan->grid) : PIPPIN_OK;
}

static pippin_status plan_factor(const pippin_op_call *call, resizing *plan) {
    for (int i = 0; i < 2; i++) {
        int64_t *size = &plan->result.dims[plan->result.rank - 2 + i];
        *size = pippin_truncate(floorf((float)*size * pippin_float_or(call->in[HEIGHT + i], 1)));
    }
    if (plan->reading != LINEAR) return PIPPIN_OK;
    bool aligned = pippin_int_or(call->in[MODE], 1), centred = pippin_int_or(call->in[HALF_PIXEL_CENTERS], !aligned);
    if (aligned && centred) return pippin_op_fail(call, "align_corners and half_pixel_centers exclude each other");
    plan->grid = aligned   ? PIPPIN_GRID_STRICT_ALIGN_CORNERS
                 : centred ? PIPPIN_GRID_UNALIGN_CORNERS
                           : PIPPIN_GRID_DEFAULT;
    return PIPPIN_OK;
}

static pippin_status plan_shape(const pippin_op_call *call, resizing *plan) {
    pippin_shape sizes;
    int nearest;
    PIPPIN_TRY(pippin_read_shape(call, SHAPE, &sizes));
    plan->axes = *pippin_ints(call->in[RESIZED_DIMS]);
    if (plan->axes < 0 || plan->axes > sizes.rank || plan->axes > plan->result.rank)
        return pippin_op_fail(call, "cannot resize %d axes of %s to %s", plan->axes,
                              pippin_shape_format(&plan->result).text, pippin_shape_format(&sizes).text);
    for (int i = 1; i <= plan->axes; i++)
        if (sizes.dims[sizes.rank - i]) plan->result.dims[plan->result.rank - i] = sizes.dims[sizes.rank - i];
    PIPPIN_TRY(pippin_read_choice(call, INTERPOLATION, (const char *[]){"LINEAR", "NEAREST_NEIGHBOR", NULL}, &nearest));
    PIPPIN_TRY(pippin_read_grid(call, MODE, &plan->grid));
    plan->reading = nearest ? NEAREST : LINEAR;
    /* By default it is resize_nearest_neighbor, which goes by the pixels' centres. */
    if (nearest && plan->grid == PIPPIN_GRID_DEFAULT) plan->grid = PIPPIN_GRID_UNALIGN_CORNERS;
    return PIPPIN_OK;
}

static pippin_status plan_resizing(const pippin_op_call *call, resizing *plan) {
    const resize_op *op = call->def->variant;
    *plan = op->start;
    plan->result = call->in[X]->shape;
    PIPPIN_TRY(pippin_check_rank(call, X, plan->axes, PIPPIN_MAX_RANK));
    return op->plan(call, plan);
}

/* A shape that holds the tensor between any two passes. */
static pippin_shape largest_shape(const pippin_op_call *call, const resizing *plan) {
    pippin_shape shape = call->in[X]->shape;
    for (int axis = shape.rank - plan->axes + 1; axis < shape.rank; axis++)
        if (plan->result.dims[axis] > shape.dims[axis]) shape.dims[axis] = plan->result.dims[axis];
    return shape;
}

static pippin_status resize_infer(pippin_op_call *call) {
    resizing plan;
    PIPPIN_TRY(plan_resizing(call, &plan));
    if (!pippin_shape_is_concrete(&plan.result) || (!pippin_count(call->in[X]) && pippin_shape_count(&plan.result)))
        return pippin_op_fail(call, "cannot resize %s to %s", pippin_shape_format(&call->in[X]->shape).text,
                              pippin_shape_format(&plan.result).text);
    pippin_shape largest = largest_shape(call, &plan);
    PIPPIN_TRY(pippin_ask_scratch(call, &largest));
    call->scratch_size *= plan.axes > 2 ? 2 : 1;
    return pippin_set_result_shape(call, &plan.result);
}

typedef struct {
    const resizing *plan;
    pippin_around around;
    size_t count;
    pippin_tensor from, to;
} resize_pass;

static void blend(const resize_pass *pass, size_t from, float share, size_t to) {
    size_t n = pass->around.inner;
    if (share == 0) {
        pippin_copy_words(pass->to.data, to, pass->from.data, from, n);
    } else if (pippin_is_float(&pass->from)) {
        const float *x = pippin_floats(&pass->from) + from;
        for (size_t i = 0; i < n; i++) pippin_floats(&pass->to)[to + i] = x[i] * (1 - share) + x[n + i] * share;
    } else {
        const int32_t *x = pippin_ints(&pass->from) + from;
        for (size_t i = 0; i < n; i++)
            pippin_ints(&pass->to)[to + i] = pippin_truncate(round(x[i] + ((double)x[n + i] - x[i]) * share));
    }
}

static void resize_lines(const void *context, const pippin_range *range) {
    enum { TILE = 256 }; /* Samples whose places are worked out once for all lines. */
    const resize_pass *pass = context;
    size_t size = pass->around.size, inner = pass->around.inner, pixels[TILE];
    float shares[TILE];
    for (size_t first = 0; first < pass->count; first += TILE) {
        size_t count = pippin_min(TILE, pass->count - first);
        for (size_t i = 0; i < count; i++) {
            double point = pippin_grid_point(pass->plan->grid, (double)(first + i), (double)pass->count, (double)size);
            pixels[i] = (size_t)(pass->plan->reading == NEAREST ? round(point) : point);
            shares[i] = pass->plan->reading == LINEAR ? (float)(point - (double)pixels[i]) : 0;
        }
        for (size_t line = range->begin; line < range->end; line++)
            for (size_t i = 0; i < count; i++)
                blend(pass, (line * size + pixels[i]) * inner, shares[i], (line * pass->count + first + i) * inner);
    }
}

static pippin_status resize_run(pippin_op_call *call) {
    resizing plan;
    PIPPIN_TRY(plan_resizing(call, &plan));
    if (!pippin_count(call->out)) return PIPPIN_OK;
    if (!plan.axes) pippin_copy_words(call->out->data, 0, call->in[X]->data, 0, pippin_count(call->out));
    pippin_shape largest = largest_shape(call, &plan);
    resize_pass pass = {.plan = &plan, .to = *call->in[X]};
    for (int done = 0; done < plan.axes; done++) {
        int axis = plan.result.rank - 1 - done;
        pass.from = pass.to;
        pass.around = pippin_around_axis(&pass.from.shape, axis);
        pass.count = (size_t)(pass.to.shape.dims[axis] = plan.result.dims[axis]);
        pass.to.data = done + 1 == plan.axes ? call->out->data
                                             : (float *)call->scratch + (done % 2 ? pippin_shape_count(&largest) : 0);
        pippin_parallel(call->compute, pass.around.outer, 4 * pass.count * pass.around.inner, resize_lines, &pass);
    }
    return PIPPIN_OK;
}

enum { FLOATS = PIPPIN_PARAM_FLOAT, FACTOR = PIPPIN_PARAM_NUMBER | PIPPIN_PARAM_SETTING };

#define RESIZES(plan, ...) .variant = &(const resize_op){plan, {__VA_ARGS__}}, .infer = resize_infer, .run = resize_run

static const pippin_op_def ops[] = {
    {.name = "resize_bilinear",
     .params = {{"x", FLOATS},
                {"target_size_height", PIPPIN_INT_SETTING},
                {"target_size_width", PIPPIN_INT_SETTING},
                {"sampling_mode", PIPPIN_STRING_SETTING}},
     RESIZES(plan_target, .axes = 2)},
    {.name = "resize_nearest_neighbor",
     .params = {{"x", FLOATS}, {"target_size_height", PIPPIN_INT_SETTING}, {"target_size_width", PIPPIN_INT_SETTING}},
     RESIZES(plan_target, .axes = 2, PIPPIN_GRID_UNALIGN_CORNERS, NEAREST)},
    {.name = "upsample_bilinear",
     .params = {{"x", FLOATS},
                {"scale_factor_height", FACTOR},
                {"scale_factor_width", FACTOR},
                {"align_corners", PIPPIN_BOOL_SETTING},
                {"half_pixel_centers", PIPPIN_BOOL_SETTING}},
     RESIZES(plan_factor, .axes = 2)},
    {.name = "upsample_nearest_neighbor",
     .params = {{"x", FLOATS}, {"scale_factor_height", FACTOR}, {"scale_factor_width", FACTOR}},
     RESIZES(plan_factor, .axes = 2, PIPPIN_GRID_DEFAULT, BELOW)},
    {.name = "resize",
     .params = {{"x", PIPPIN_PARAM_NUMBER},
                {"shape", PIPPIN_PARAM_SIZES},
                {"resized_dims", PIPPIN_ONE_SIZE},
                {"sampling_mode", PIPPIN_STRING_SETTING},
                {"interpolation_mode", PIPPIN_STRING_SETTING}},
     RESIZES(plan_shape, .axes = 0)},
};

const pippin_op_family pippin_ops_resize = {ops, PIPPIN_COUNT(ops)};

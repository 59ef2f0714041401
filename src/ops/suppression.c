/* non_maximum_suppression. From iOS 17 on, the boxes lie along the last axis, and there is no count among the results.
 */
#include <math.h>
#include <stdlib.h>

#include "ops/operands.h"

enum { BOXES, SCORES, IOU_THRESHOLD, SCORE_THRESHOLD, MAX_BOXES, PER_CLASS };
enum { INDICES = 2, COUNTS };

typedef struct {
    float score, box[4]; /* Centre, then size. */
    int32_t index;
    size_t best_class;
} candidate;

static int box_axis(const pippin_op_call *call) { return call->opset >= 17 ? 2 : 1; }

static float *field_of(const pippin_op_call *call, const pippin_tensor *tensor, size_t batch, size_t box,
                       size_t field) {
    size_t rows = (size_t)tensor->shape.dims[1], columns = (size_t)tensor->shape.dims[2];
    return pippin_floats(tensor) + batch * rows * columns +
           (box_axis(call) == 1 ? box * columns + field : field * columns + box);
}

static pippin_status suppression_infer(pippin_op_call *call) {
    int axis = box_axis(call);
    PIPPIN_TRY(pippin_check_rank(call, SCORES, 3, 3));
    pippin_shape scores = call->in[SCORES]->shape, boxes = scores;
    boxes.dims[3 - axis] = 4;
    PIPPIN_TRY(pippin_check_shape(call, BOXES, &boxes));
    if (call->out_count != (axis == 1 ? 4 : 3)) return pippin_op_fail(call, "it has %zu results", call->out_count);
    if (!scores.dims[3 - axis] || scores.dims[axis] > INT32_MAX)
        return pippin_op_fail(call, "scores has the shape %s", pippin_shape_format(&scores).text);
    call->scratch_size = (size_t)(scores.dims[axis] + 1) * sizeof(candidate);
    boxes.dims[axis] = scores.dims[axis] = *pippin_ints(call->in[MAX_BOXES]);
    PIPPIN_TRY(pippin_set_result(call, BOXES, true, &boxes));
    PIPPIN_TRY(pippin_set_result(call, SCORES, true, &scores));
    PIPPIN_TRY(pippin_set_result(call, INDICES, false, &PIPPIN_SHAPE(boxes.dims[0], boxes.dims[axis])));
    return axis == 1 ? pippin_set_result(call, COUNTS, false, &PIPPIN_SHAPE(boxes.dims[0])) : PIPPIN_OK;
}

static int best_first(const void *first, const void *second) {
    const candidate *a = first, *b = second;
    return a->score != b->score ? (a->score < b->score ? 1 : -1) : a->index - b->index;
}

static float overlap(const float *a, const float *b) {
    float shared = 1;
    for (int i = 0; i < 2; i++)
        shared *=
            fmaxf(0, fminf(a[i] + a[2 + i] / 2, b[i] + b[2 + i] / 2) - fmaxf(a[i] - a[2 + i] / 2, b[i] - b[2 + i] / 2));
    return shared > 0 ? shared / (a[2] * a[3] + b[2] * b[3] - shared) : 0;
}

static size_t rank_candidates(const pippin_op_call *call, size_t batch, candidate *list) {
    const pippin_tensor *scores = call->in[SCORES];
    size_t count = (size_t)scores->shape.dims[box_axis(call)];
    for (size_t i = 0; i < count; i++) {
        list[i] = (candidate){.score = -INFINITY, .index = (int32_t)i};
        for (size_t k = 0; k < 4; k++) list[i].box[k] = *field_of(call, call->in[BOXES], batch, i, k);
        for (size_t k = 0; k < (size_t)scores->shape.dims[3 - box_axis(call)]; k++) {
            float score = *field_of(call, scores, batch, i, k);
            if (!(score > list[i].score)) continue;
            list[i].score = score;
            list[i].best_class = k;
        }
    }
    qsort(list, count, sizeof *list, best_first);
    return count;
}

/* Moves the survivors to the front. As in coremltools' reference, the best box stays even below the threshold. */
static size_t suppress(const pippin_op_call *call, candidate *list, size_t count, size_t most) {
    float lowest = pippin_float_or(call->in[SCORE_THRESHOLD], -INFINITY),
          limit = *pippin_floats(call->in[IOU_THRESHOLD]);
    bool per_class = pippin_int_or(call->in[PER_CLASS], 0);
    size_t kept = 0;
    for (size_t i = 0; i < count && kept < most && (!i || list[i].score >= lowest); i++) {
        bool survives = true;
        for (size_t k = 0; k < kept && survives; k++)
            survives =
                (per_class && list[k].best_class != list[i].best_class) || !(overlap(list[k].box, list[i].box) > limit);
        if (survives) list[kept++] = list[i];
    }
    return kept;
}

static pippin_status suppression_run(pippin_op_call *call) {
    candidate *list = call->scratch;
    size_t most = (size_t)*pippin_ints(call->in[MAX_BOXES]);
    for (size_t batch = 0; batch < (size_t)call->out->shape.dims[0]; batch++) {
        size_t kept = suppress(call, list, rank_candidates(call, batch, list), most);
        for (size_t i = 0; i < most; i++) {
            pippin_ints(&call->out[INDICES])[batch * most + i] = i < kept ? list[i].index : -1;
            for (int part = BOXES; part <= SCORES; part++)
                for (size_t k = 0; k < (size_t)call->out[part].shape.dims[3 - box_axis(call)]; k++)
                    *field_of(call, &call->out[part], batch, i, k) =
                        i < kept ? *field_of(call, call->in[part], batch, (size_t)list[i].index, k) : 0;
        }
        if (call->out_count > COUNTS) pippin_ints(&call->out[COUNTS])[batch] = (int32_t)kept;
    }
    return PIPPIN_OK;
}

static const pippin_op_def ops[] = {
    {.name = "non_maximum_suppression",
     .params = {{"boxes", PIPPIN_PARAM_FLOAT},
                {"scores", PIPPIN_PARAM_FLOAT},
                {"iou_threshold", PIPPIN_PARAM_FLOAT | PIPPIN_PARAM_SCALAR},
                {"score_threshold", PIPPIN_PARAM_FLOAT | PIPPIN_PARAM_SCALAR | PIPPIN_PARAM_OPTIONAL},
                {"max_boxes", PIPPIN_ONE_SIZE},
                {"per_class_suppression", PIPPIN_BOOL_SETTING}},
     .outputs = -1,
     .infer = suppression_infer,
     .run = suppression_run},
};

const pippin_op_family pippin_ops_suppression = {ops, PIPPIN_COUNT(ops)};

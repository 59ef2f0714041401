#include "ops/composite/rows.h"

#include "ops/walk.h"

enum { ELEMENT_COST = 2 };

typedef struct {
    const pippin_op_call *call;
    void (*work)(const pippin_op_call *call, size_t begin, size_t end);
} job;

static void run_range(const void *context, const pippin_range *range) {
    const job *j = context;
    j->work(j->call, range->begin, range->end);
}

void pippin_for_rows(const pippin_op_call *call, const pippin_tensor *tensor, int inner_axes,
                     void (*work)(const pippin_op_call *call, size_t begin, size_t end)) {
    size_t count = pippin_count(tensor);
    size_t rows = pippin_shape_product(&tensor->shape, 0, tensor->shape.rank - inner_axes);
    if (count) pippin_parallel(call->compute, rows, count / rows * ELEMENT_COST, run_range, &(job){call, work});
}

#include "ops/composite/rows.h"

enum { TASK_ELEMENTS = 16 << 10 }; /* Less is done sooner than another thread could be told. */

typedef struct {
    const pippin_op_call *call;
    void (*work)(const pippin_op_call *call, size_t begin, size_t end);
    size_t rows, step;
} job;

static void run_task(void *context, size_t task, int thread) {
    const job *j = context;
    (void)thread;
    j->work(j->call, task * j->step, pippin_min((task + 1) * j->step, j->rows));
}

void pippin_for_rows(const pippin_op_call *call, const pippin_tensor *tensor, int inner_axes,
                     void (*work)(const pippin_op_call *call, size_t begin, size_t end)) {
    size_t count = pippin_count(tensor),
           rows = pippin_shape_product(&tensor->shape, 0, tensor->shape.rank - inner_axes);
    if (!count) return;
    if (count < 2 * (size_t)TASK_ELEMENTS) {
        work(call, 0, rows);
        return;
    }
    job j = {call, work, rows, pippin_divide_up(TASK_ELEMENTS, count / rows)};
    pippin_pool_run(call->compute->pool, run_task, &j, pippin_divide_up(rows, j.step));
}

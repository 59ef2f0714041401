/* One question's labels: the question that they make, what is odd about them, and their folds. */
#ifndef PIPPIN_TASKS_DECIDE_FIT_COLUMN_H
#define PIPPIN_TASKS_DECIDE_FIT_COLUMN_H

#include "pippin/fit.h"
#include "tasks/decide/request.h"

typedef struct {
    const pippin_example *example;
    size_t option; /* As label.h numbers them. */
    int fold;
} pippin_labelled_row;

typedef struct {
    pippin_request request; /* Holds the one question, and in its arena all else. */
    pippin_labelled_row *rows;
    size_t count;
    pippin_buffer notices; /* Sentences, each followed by a NUL. */
} pippin_label_column;

/* `column` starts zeroed, and is freed whatever the result. `given` is what the caller says of the question, or NULL.
 */
pippin_status pippin_label_column_read(pippin_label_column *column, const pippin_fit_data *data, size_t index,
                                       const pippin_json *given, pippin_error *err);
void pippin_label_column_free(pippin_label_column *column);

#endif

/* predict MODEL THREADS REPEATS INPUT OUTPUT: calls a model on the arrays in a file, and prints each call's seconds. */
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/status.h"
#include "pippin.h"

static pippin_error err;
static pippin_model *model;
static pippin_ndarrays *inputs, *outputs;

static pippin_status run(int argc, char **argv) {
    long repeats = argc == 6 ? strtol(argv[3], NULL, 10) : 0;
    if (repeats < 1) return pippin_fail(&err, PIPPIN_ERR_ARGUMENT, "wrong usage");
    pippin_model_options options = PIPPIN_MODEL_OPTIONS_INIT;
    options.threads = (int)strtol(argv[2], NULL, 10);
    PIPPIN_TRY(pippin_model_open(argv[1], &options, &model, &err));
    PIPPIN_TRY(pippin_model_prepare(model, &err));
    PIPPIN_TRY(pippin_ndarrays_read(argv[4], &inputs, &err));
    while (repeats--) {
        double start = pippin_seconds();
        pippin_ndarrays_free(outputs);
        PIPPIN_TRY(pippin_predict(model, NULL, NULL, inputs->items, inputs->count, &outputs, &err));
        printf("%.9f\n", pippin_seconds() - start);
    }
    return pippin_ndarrays_write(argv[5], outputs->items, outputs->count, &err);
}

int main(int argc, char **argv) {
    pippin_status status = run(argc, argv);
    if (status != PIPPIN_OK) fprintf(stderr, "%s\n", err.message);
    pippin_ndarrays_free(inputs);
    pippin_ndarrays_free(outputs);
    pippin_model_close(model);
    return status != PIPPIN_OK;
}

/* A folder as transformers saves it: config.json and the weights, perhaps quantised, perhaps with an adapter. */
#ifndef PIPPIN_CHECKPOINT_CHECKPOINT_H
#define PIPPIN_CHECKPOINT_CHECKPOINT_H

#include "checkpoint/adapter.h"
#include "checkpoint/quantized.h"
#include "checkpoint/random_weights.h"
#include "kernels/kernels.h"

enum { PIPPIN_CHECKPOINT_OPSET = 18, PIPPIN_CHECKPOINT_SPECIFICATION = 9 }; /* The first with states and functions. */

/* Whether `path` is meant as a checkpoint, sound or not: a folder with config.json, weights or an adapter. */
bool pippin_is_checkpoint(const char *path);
/* Fails for a folder with a PEFT adapter, for the models that take none. */
pippin_status pippin_checkpoint_refuse_adapter(const char *folder, pippin_error *err);

/* Hands tensors to a model builder, and keeps count, since a tensor that nothing reads means a misread model. */
typedef struct {
    const char *source;               /* The folder that was opened. */
    const char *folder, *config_path; /* The same, or the base of an adapter alone. */
    const pippin_json *config;        /* An object. */
    pippin_graph *graph;
    pippin_random_weights *random; /* Unless NULL, there are no files, and any tensor that is taken is made up. */
    pippin_arena arena;
    pippin_tensors tensors;
    pippin_quantization quantization;
    pippin_adapter adapter;    /* Zeroed when there is none. */
    pippin_model_config model; /* Once it is read. */
    int threads;               /* For the tensors that have to be computed; the caller may set it. */
    pippin_compute compute;
} pippin_checkpoint;

/* Reads the config alone, so that an unsupported model is named before its weights are missed. The caller closes the
 * checkpoint whatever the result. `folder` is not copied. */
pippin_status pippin_checkpoint_open(pippin_checkpoint *checkpoint, const char *folder, pippin_error *err);
/* The same for a config file, or its folder, whose weights are to be made up. They will live in `graph`. */
pippin_status pippin_checkpoint_open_random(pippin_checkpoint *checkpoint, const char *path, pippin_graph *graph,
                                            pippin_error *err);
/* The same for a folder that may hold an adapter. `base` is as for pippin_adapter_locate_base. */
pippin_status pippin_checkpoint_open_adapted(pippin_checkpoint *checkpoint, const char *folder, const char *base,
                                             pippin_error *err);
/* The model that the config describes. It lives as long as the checkpoint. */
pippin_status pippin_checkpoint_model(pippin_checkpoint *checkpoint, pippin_model_config *out, pippin_error *err);
/* Maps the weights, or else the file `name`, for as long as `graph` lives. The folder becomes the graph's path. With an
 * adapter, the model must have been read. */
pippin_status pippin_checkpoint_map(pippin_checkpoint *checkpoint, pippin_graph *graph, const char *name,
                                    pippin_error *err);
void pippin_checkpoint_close(pippin_checkpoint *checkpoint);
/* Closes the checkpoint and returns `status`. After a failure it also destroys the graph, and sets it to NULL. */
pippin_status pippin_checkpoint_finish(pippin_checkpoint *checkpoint, pippin_status status, pippin_graph **graph);

bool pippin_checkpoint_has(const pippin_checkpoint *checkpoint, const char *name);
/* Whether both tensors exist and are the same, byte for byte. */
bool pippin_checkpoint_equal(const pippin_checkpoint *checkpoint, const char *name, const char *other_name);
/* A float tensor of that shape, as a named constant of the graph; the same one each time. */
pippin_status pippin_checkpoint_take(pippin_checkpoint *checkpoint, const char *name, pippin_shape shape,
                                     pippin_value **out, pippin_error *err);
/* Marks the tensors whose names start with `prefix` and end in `suffix` as left out on purpose, and counts the new
 * ones. */
size_t pippin_checkpoint_skip(pippin_checkpoint *checkpoint, const char *prefix, const char *suffix);
/* Fails, with a name, when a tensor was neither taken nor skipped. */
pippin_status pippin_checkpoint_check_all_used(const pippin_checkpoint *checkpoint, pippin_error *err);

#endif

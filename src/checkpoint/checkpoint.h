/* A folder as transformers saves it: config.json, and model.safetensors or its shards. */
#ifndef PIPPIN_CHECKPOINT_CHECKPOINT_H
#define PIPPIN_CHECKPOINT_CHECKPOINT_H

#include "base/map.h"
#include "checkpoint/families/config.h"
#include "checkpoint/random_weights.h"

enum { PIPPIN_MAX_SHARDS = 4096 };
enum { PIPPIN_CHECKPOINT_OPSET = 18, PIPPIN_CHECKPOINT_SPECIFICATION = 9 }; /* The first with states and functions. */

/* Whether `path` is meant as a checkpoint, sound or not: a folder with config.json, weights or an adapter. */
bool pippin_is_checkpoint(const char *path);
/* Fails for a folder with a PEFT adapter, which transformers would apply. */
pippin_status pippin_checkpoint_refuse_adapter(const char *folder, pippin_error *err);

/* Hands tensors to a model builder, and keeps count, since a tensor that nothing reads means a misread model. */
typedef struct {
    const char *folder, *config_path;
    const pippin_json *config; /* An object. */
    pippin_graph *graph;
    pippin_random_weights *random; /* Unless NULL, there are no files, and any tensor that is taken is made up. */
    pippin_arena arena;
    pippin_map by_name;
    struct pippin_checkpoint_tensor *first, *last;
} pippin_checkpoint;

/* Reads the config alone, so that an unsupported model is named before its weights are missed. The caller closes the
 * checkpoint whatever the result. `folder` is not copied. */
pippin_status pippin_checkpoint_open(pippin_checkpoint *checkpoint, const char *folder, pippin_error *err);
/* The same for a config file, or its folder, whose weights are to be made up. They will live in `graph`. */
pippin_status pippin_checkpoint_open_random(pippin_checkpoint *checkpoint, const char *path, pippin_graph *graph,
                                            pippin_error *err);
/* The model that the config describes. It lives as long as the checkpoint. */
pippin_status pippin_checkpoint_model(pippin_checkpoint *checkpoint, pippin_model_config *out, pippin_error *err);
/* Maps the weights, or else the file `name`, for as long as `graph` lives. The folder becomes the graph's path. */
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
/* Marks the tensors whose names start with `prefix` and end in `suffix` as left out on purpose, and counts them. */
size_t pippin_checkpoint_skip(pippin_checkpoint *checkpoint, const char *prefix, const char *suffix);
/* Fails, with a name, when a tensor was neither taken nor skipped. */
pippin_status pippin_checkpoint_check_all_used(const pippin_checkpoint *checkpoint, pippin_error *err);

#endif

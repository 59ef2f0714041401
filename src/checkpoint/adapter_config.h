/* PEFT's adapter_config.json. A key that would change the model and is not understood is refused. */
#ifndef PIPPIN_CHECKPOINT_ADAPTER_CONFIG_H
#define PIPPIN_CHECKPOINT_ADAPTER_CONFIG_H

#include "base/json.h"

#define PIPPIN_ADAPTER_CONFIG "adapter_config.json"

enum { PIPPIN_MAX_ADAPTER_RANK = 1 << 16, PIPPIN_MAX_ADAPTER_PATTERNS = 4096 };

typedef struct {
    const char *path;
    const pippin_json *json;
    const char *base, *revision; /* A path or a hub name, and its revision there. Each may be empty. */
    bool dora, rank_stabilized;
    bool ties; /* A tied head has the embedding's update. */
} pippin_adapter_config;

/* The result lives in `arena`. */
pippin_status pippin_adapter_config_read(pippin_arena *arena, const char *folder, pippin_adapter_config *out,
                                         pippin_error *err);
/* Fails unless PEFT would adapt the module, which is named as in the model that it wraps. */
pippin_status pippin_adapter_check_target(const pippin_adapter_config *config, const char *module, pippin_error *err);
/* The rank of the module's update, and what it is multiplied by. */
pippin_status pippin_adapter_scale(const pippin_adapter_config *config, const char *module, int32_t *rank, float *scale,
                                   pippin_error *err);

#endif

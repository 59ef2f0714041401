/* A LoRA adapter as PEFT saves it: adapter_config.json and its tensors, beside the base's weights or alone. */
#ifndef PIPPIN_CHECKPOINT_ADAPTER_H
#define PIPPIN_CHECKPOINT_ADAPTER_H

#include "checkpoint/adapter_config.h"
#include "checkpoint/families/config.h"
#include "checkpoint/tensors.h"

typedef struct {
    pippin_adapter_config config;
    pippin_tensors tensors;
    pippin_mapping *file; /* Until a graph takes it over. */
} pippin_adapter;

/* An adapter whose base is elsewhere. */
bool pippin_is_lone_adapter(const char *folder);
/* The folder of the base of a lone adapter: `given`, or if that is NULL the one that the adapter names. For any other
 * model `*out` is NULL, and none may be given. */
pippin_status pippin_adapter_locate_base(pippin_arena *arena, const char *folder, const char *given, const char **out,
                                         pippin_error *err);
/* `folder`, or `base` if there is one and the adapter was saved without a tokenizer. */
const char *pippin_adapter_tokenizer_folder(const char *folder, const char *base);
/* The same for generation_config.json. */
const char *pippin_adapter_settings_folder(const char *folder, const char *base);

/* The caller closes the adapter whatever the result. A zeroed one may be closed too. */
pippin_status pippin_adapter_open(pippin_adapter *adapter, pippin_arena *arena, const char *folder, pippin_error *err);
void pippin_adapter_close(pippin_adapter *adapter);
/* That of the adapter's own embedding table, if it has one: training may have added tokens. */
int32_t pippin_adapter_vocabulary(const pippin_adapter *adapter, const pippin_model_config *model);
/* Replaces the tensors that the adapter holds whole, and gives others their updates. Its tensors that fit nowhere are
 * added as they are, to be skipped or refused like any other. */
pippin_status pippin_adapter_apply(pippin_adapter *adapter, const pippin_model_config *model, pippin_tensors *base,
                                   pippin_error *err);

#endif

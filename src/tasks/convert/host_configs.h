/* The hosts of a model in parts look for some settings in one place only. */
#ifndef PIPPIN_TASKS_CONVERT_HOST_CONFIGS_H
#define PIPPIN_TASKS_CONVERT_HOST_CONFIGS_H

#include "sampling/stop_ids.h"
#include "tasks/convert/release.h"

/* Copies the chat template into the staged tokenizer_config.json, and the stop ids and the tokenizer's class into
 * config.json. A file that says all that already keeps its bytes. */
pippin_status pippin_adapt_configs(pippin_release *release, const pippin_stop_ids *stops, pippin_error *err);

#endif

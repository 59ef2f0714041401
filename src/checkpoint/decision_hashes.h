/* The hashes in a decision model's manifest. */
#ifndef PIPPIN_CHECKPOINT_DECISION_HASHES_H
#define PIPPIN_CHECKPOINT_DECISION_HASHES_H

#include "base/pool.h"
#include "checkpoint/decision_config.h"

/* Checks the listed files that are there, several at once. Downloads leave out some, such as upstream's Python code,
 * and whatever needs a missing file reports it. `pool` may be NULL. */
pippin_status pippin_decision_check_hashes(const pippin_decision_config *config, pippin_pool *pool, pippin_error *err);

#endif

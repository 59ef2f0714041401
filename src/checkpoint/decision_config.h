/* The small files beside a Decision 2.0 model's weights, in a checkpoint or in a Core ML release. */
#ifndef PIPPIN_CHECKPOINT_DECISION_CONFIG_H
#define PIPPIN_CHECKPOINT_DECISION_CONFIG_H

#include "base/json.h"
#include "base/pool.h"

#define PIPPIN_DECISION_MANIFEST "MODEL_MANIFEST.json"
#define PIPPIN_DECISION_CONFIG "decision_config.json"
#define PIPPIN_DECISION_RELEASE_CONFIG "coreml_config.json"
#define PIPPIN_DECISION_SCORE_BIAS "score_bias.json"

typedef enum { PIPPIN_CHOICE, PIPPIN_NOUL, PIPPIN_SCORE, PIPPIN_QUESTION_TYPES } pippin_question_type;
extern const char *const pippin_question_type_names[PIPPIN_QUESTION_TYPES];

enum { PIPPIN_MAX_OPTIONS = 255, PIPPIN_MAX_LEVELS = 10, PIPPIN_DECISION_MAX_TOKENS = 1 << 15 };

/* Zeroed, it describes a model without offsets or calibration. Paths include the folder. */
typedef struct {
    const char *folder;
    const char *name;                                         /* NULL when no file gives one. */
    size_t max_tokens;                                        /* In one question's prompt; 0 when no file says. */
    double offsets[PIPPIN_MAX_LEVELS + 1][PIPPIN_MAX_LEVELS]; /* Of a score's logits, by its number of levels. */
    double temperatures[PIPPIN_QUESTION_TYPES];               /* 0 when not calibrated. */
    const char *score_bias_path;                              /* NULL without offsets. */
    const pippin_json *manifest;                              /* NULL when there is none. */

    /* A checkpoint's. */
    const char *config_path, *architecture;
    const struct pippin_family *family; /* The architecture's; NULL when that is unknown. */
    const char *backbone_folder, *head_name;
    int32_t head_size;

    /* A release's. */
    const pippin_json *release; /* NULL when there is none. */
    int32_t pad_id;
} pippin_decision_config;

/* Whether the folder is meant as a decision checkpoint, sound or not. */
bool pippin_is_decision_checkpoint(const char *folder);

/* The result lives in `arena` and borrows `folder`. A variant that needs other prompts or another head is refused. */
pippin_status pippin_decision_config_read(pippin_arena *arena, const char *folder, bool is_release,
                                          pippin_decision_config *out, pippin_error *err);
/* Checks the hashes of the manifest's files, several at once. Downloads leave out some, such as upstream's Python
 * code, and whatever needs a missing file reports it. `pool` may be NULL. */
pippin_status pippin_decision_check_hashes(const pippin_decision_config *config, pippin_pool *pool, pippin_error *err);

#endif

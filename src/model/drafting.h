/* A model's drafter, from the option that names it to its closing. */
#ifndef PIPPIN_MODEL_DRAFTING_H
#define PIPPIN_MODEL_DRAFTING_H

#include "checkpoint/language_model.h"
#include "model/model.h"

/* These two are for while the model opens. The first says whether it has to be a language model. */
bool pippin_model_names_drafter(const pippin_model *model);
pippin_mtp_use pippin_model_mtp_use(const pippin_model *model);

/* Once the decoder has been bound, if it can be. */
pippin_status pippin_model_open_drafter(pippin_model *model, pippin_error *err);
/* Before the generator's weights are packed, which takes long, and after. */
pippin_status pippin_model_check_drafter(pippin_model *model, pippin_error *err);
pippin_status pippin_model_prepare_drafter(pippin_model *model, pippin_error *err);

#endif

/* The checks that run the model, for one with a decision head. */
#ifndef PIPPIN_TASKS_VALIDATE_DECISIONS_H
#define PIPPIN_TASKS_VALIDATE_DECISIONS_H

#include "tasks/validate/validation.h"

pippin_check pippin_check_decision_logits, pippin_check_decision_fp16, pippin_check_decision_parity;

#endif

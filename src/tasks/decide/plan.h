/* Which function serves a request, and which questions share each call. */
#ifndef PIPPIN_TASKS_DECIDE_PLAN_H
#define PIPPIN_TASKS_DECIDE_PLAN_H

#include "tasks/decide/request.h"

/* A flexible call stops growing here, or at twice its first prompt: the mask grows with the square of the tokens. */
enum { PIPPIN_FLEXIBLE_CALL_TOKENS = 4096 };

/* What one call of a function holds. */
typedef struct {
    size_t tokens;       /* The prefix and the remainders together. */
    size_t prefix, rest; /* Each by itself. */
    size_t slots;        /* Options. */
    bool flexible;       /* Smaller calls need no padding. */
    double cost;         /* Of a call on a device, as the release gives it; 0 when unknown. */
} pippin_capacity;

/* The questions of one call. */
typedef struct {
    pippin_question *const *questions;
    size_t count;
    size_t prefix; /* Tokens that all their prompts start with; it holds no candidate. */
    size_t rest;   /* The other tokens of all. */
    size_t slots;
} pippin_group;

/* As many questions from the front as fit one call; none when the first does not. */
pippin_group pippin_plan_group(const pippin_capacity *capacity, pippin_question *const *questions, size_t count);

/* The first of `functions`, which ascend in size, that holds all in one call. Failing that, the one that computes the
 * fewest tokens, since padding takes no time here; then the one with the lowest cost. -1 when none serves all. */
int pippin_plan_function(const pippin_capacity *functions, size_t function_count, pippin_question *const *questions,
                         size_t count);

#endif

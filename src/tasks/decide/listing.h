/* How a chat model is asked: it sees a list of the options, and answers with one's name. No letters stand for them,
 * since small models favour a letter whatever it stands for. They favour places and names too. So options are listed in
 * an order that does not depend on the request's, yes and no in both orders, and a choice is also put blank, without
 * its state and instructions, to learn what the model would pick for no reason. */
#ifndef PIPPIN_TASKS_DECIDE_LISTING_H
#define PIPPIN_TASKS_DECIDE_LISTING_H

#include "pippin/chat.h"
#include "tasks/decide/request.h"

enum { PIPPIN_MAX_LISTINGS = 2 };

typedef struct {
    pippin_option *option;
    const int32_t *tokens; /* Of the sentence that gives it as the answer. */
    size_t count;
    double log_probability[PIPPIN_MAX_LISTINGS];
} pippin_option_name;

/* Where names part: they share `depth` tokens, and differ in the next or in having one. */
typedef struct {
    pippin_option_name *names;
    size_t count, depth;
} pippin_branch;

/* One prompt of a question. */
typedef struct {
    const int32_t *tokens;
    size_t count, index;
    const pippin_branch *branches; /* The first holds all the names. None for a single option. */
    size_t branch_count;
} pippin_listing;

typedef struct {
    pippin_listing items[PIPPIN_MAX_LISTINGS];
    size_t count;
    pippin_question *blank; /* An encoded question with the same options, sorted; or NULL. */
} pippin_listings;

/* Fails unless the template takes such messages. */
pippin_status pippin_listings_check(const pippin_chat *chat, pippin_error *err);
/* Sets the question's `prompt` to its pippin_listings, in `arena`, and `token_count` to the most that one needs. */
pippin_status pippin_listings_encode(const pippin_chat *chat, pippin_question *question, pippin_arena *arena,
                                     pippin_error *err);
/* Takes the model's logits at a branch of a listing. Each listing's branches come in order, the first one first. */
void pippin_listing_read(const pippin_listing *listing, const pippin_branch *branch, const float *logits,
                         size_t vocab_size);
/* Of two blanks. Equal prompts do not show that, since a key may spell a description or another option. */
bool pippin_names_equal(const pippin_question *a, const pippin_question *b);
/* Once all branches are read and any blank is settled: an option's logit is the mean over the listings, less the
 * blank's. */
void pippin_listings_settle(pippin_question *question);

#endif

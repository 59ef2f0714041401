/* Typed decisions: choice, yes/no and score questions about one state. Include <pippin.h>, not this file.
 *
 *   request  {state, questions: {id: {type: "choice" | "noul" | "score", instructions, criteria}}}
 *   reply    {model, answers: {id: answer}, usage: {input_tokens, output_tokens}}
 *   answer   {type: "choice", choice, probabilities: {key: p}, confidence}
 *            {type: "noul", noul}
 *            {type: "score", score, probabilities: {"0": p, ...}, confidence, legend: {"0": level, ...}}
 *            {type, error: "invalid_question" | "max_length_exceeded" | "invalid_model_output"}
 *
 * A question's probabilities do not depend on the other questions, nor on the thread count. */
#ifndef PIPPIN_DECIDE_H
#define PIPPIN_DECIDE_H

#include "pippin/cache.h"
#include "pippin/model.h"

typedef struct pippin_decider pippin_decider; /* For one thread at a time. Its model outlives it. */

enum {
    PIPPIN_DECIDE_MAX_REQUEST_BYTES = 32 << 20,
    PIPPIN_DECIDE_MAX_QUESTIONS = 16384 /* In one request. */
};

/* True for a model with a decision head, which cannot chat. A chat model decides too, by naming an option. */
PIPPIN_API bool pippin_model_is_decision(const pippin_model *model);

/* Reads the tokenizer and packs the weights. The first decider of a model also checks the hashes in its manifest.
 * PIPPIN_ERR_UNSUPPORTED for a model that is neither a decision model nor a language model with a chat template. */
PIPPIN_API pippin_status pippin_decider_create(pippin_model *model, pippin_decider **out, pippin_error *err);
PIPPIN_API void pippin_decider_destroy(pippin_decider *decider);

/* What replies give as `model`. It lives as long as the decider. */
PIPPIN_API const char *pippin_decider_name(const pippin_decider *decider);

/* Called on the caller's thread, before and many times during each call of the model. Returning false cancels. */
typedef bool pippin_decide_callback(void *context);
/* Likewise, once before each call of the model, with its number of tokens. */
typedef bool pippin_pass_callback(void *context, size_t tokens);

typedef struct {
    size_t size;
    const char *model_name; /* The reply's `model`. NULL: pippin_decider_name. */
    double temperature;     /* Divides the logits. 0: the request's, or the model's calibration, or else 1. */
    pippin_decide_callback *callback;
    void *context;
    /* "<|im_end|>" in the state or a question becomes that token, as upstream. By default it stays text. */
    bool parse_special;
    pippin_cache *cache;               /* For a chat model's prompts. NULL: the decider keeps its last one. */
    const char *client;                /* Whose request it is, for the cache; may be NULL. */
    pippin_pass_callback *before_pass; /* Also gets `context`. */
} pippin_decide_options;
#define PIPPIN_DECIDE_OPTIONS_INIT {sizeof(pippin_decide_options)}

/* `request` is `size` bytes of JSON; `assets` and unknown members are refused by name. `*reply` is one line of
 * JSON, with the answers in the request's order; free it with pippin_free.
 *
 * A bad question gets an `error` answer, and the call succeeds. PIPPIN_ERR_ARGUMENT means that the request as a whole
 * is malformed, and PIPPIN_ERR_LIMIT that it is past a limit above. The decider stays usable after any failure. */
PIPPIN_API pippin_status pippin_decide(pippin_decider *decider, const char *request, size_t size,
                                       const pippin_decide_options *options, char **reply, pippin_error *err);

/* Answers `count` requests in shared passes, each to the bits that it gets alone. A malformed one is no failure here.
 */
PIPPIN_API pippin_status pippin_decide_batch(pippin_decider *decider, const char *const *requests, const size_t *sizes,
                                             size_t count, const pippin_decide_options *options, pippin_error *err);
/* What pippin_decide would give for one request of the last batch, whose `model_name` must still be valid. */
PIPPIN_API pippin_status pippin_decider_reply(pippin_decider *decider, size_t index, char **reply, pippin_error *err);

/* Why the last reply's `error` answers failed, in order: "questions.<id>: <cause>". NULL past the last one, so index 0
 * tells whether all were answered. Valid until the decider's next request. */
PIPPIN_API const char *pippin_decider_problem(const pippin_decider *decider, size_t index);
PIPPIN_API const char *pippin_decider_error(const pippin_decider *decider,
                                            size_t index);                    /* Their codes: static text. */
PIPPIN_API size_t pippin_decider_input_tokens(const pippin_decider *decider); /* The last reply's. */

/* The columns of a table that holds the answers to `questions`, which is that member of a request. A column's value is
 * the `member` of the answer with the index `question`, or of that the `option`-th. Free `*json` with pippin_free.
 *
 *   {columns: [{name: "ID" | "ID.confidence" | "ID.probabilities.KEY", question, member, option: an index or null}]} */
PIPPIN_API pippin_status pippin_decide_columns(const char *questions, size_t size, char **json, pippin_error *err);

/* Counts a decider's answers against labels, and against those of a `reference`, which may be NULL. */
typedef struct pippin_scores pippin_scores;
PIPPIN_API pippin_status pippin_scores_create(const pippin_decider *decider, const pippin_decider *reference,
                                              pippin_scores **out, pippin_error *err);
PIPPIN_API void pippin_scores_destroy(pippin_scores *scores);
/* Counts a question of the last request, which both were asked. `label` is NULL, an option's key in either case, a
 * level's number, or true, false, yes, no, 1 or 0. False when it names no option. */
PIPPIN_API bool pippin_scores_add(pippin_scores *scores, size_t question, const char *label);
/* The same for a table's cell, which may also be a level's text. Where levels are numbers, it is read only as that. */
PIPPIN_API bool pippin_scores_add_cell(pippin_scores *scores, size_t question, const char *cell);
/* The accuracy at which the report says how many answers could be automated; 0.95 at first. */
PIPPIN_API void pippin_scores_set_target(pippin_scores *scores, double accuracy);
/* The members of `pippin eval --json` from `questions` on. Free `*json` with pippin_free. */
PIPPIN_API pippin_status pippin_scores_report(const pippin_scores *scores, char **json, pippin_error *err);

/* Asks two models the same `requests`: `size` bytes of JSON Lines, or NULL for a few built-in ones. An answer is the
 * likeliest option; a question that only one model answers differs, unless it is too long for the other. Free `*json`
 * with pippin_free.
 *
 *   {requests, questions, unanswered, too_long (of those), answers_differing, max_probability_difference,
 *    max_differing_margin: the reference's widest lead over its runner-up among differing answers,
 *    mean_kl: of the answered questions' probabilities from the reference's} */
PIPPIN_API pippin_status pippin_decide_compare(pippin_model *model, pippin_model *reference, const char *requests,
                                               size_t size, char **json, pippin_error *err);

#endif

/* Generating text. Include <pippin.h>, not this file.
 *
 * A session serves one request at a time, and keeps its cache for the next. Start a request, then step it until it has
 * finished, or let pippin_generate do both. The tokens never depend on the cache, the slice size, the thread count or
 * the other sessions in a step. */
#ifndef PIPPIN_GENERATE_H
#define PIPPIN_GENERATE_H

#include "pippin/cache.h"
#include "pippin/grammar.h"
#include "pippin/model.h"

typedef struct pippin_session pippin_session; /* For one thread at a time. */

enum {
    PIPPIN_MODEL_DEFAULT = -1, /* As generation_config.json says, or else greedy and without a penalty. */
    PIPPIN_MAX_TOP_LOGPROBS = 64
};

typedef struct {
    int32_t id;
    float value;
} pippin_token_value;

typedef struct {
    size_t size;
    double temperature;        /* 0 is greedy. This and the next four may be PIPPIN_MODEL_DEFAULT. */
    double top_p;              /* 1 is off. */
    double min_p;              /* 0 is off. */
    double repetition_penalty; /* 1 is off. Over the prompt and the output. */
    int32_t top_k;             /* 0 is off. */
    bool seeded;               /* Otherwise `seed` is ignored and a fresh one drawn. */
    bool ignore_eos;           /* The model's stop ids and stop strings do not stop. */
    bool split_reasoning;      /* A leading <think> block goes to `reasoning`, not `content`. */
    bool no_text;              /* Ids only, which needs no tokenizer. */
    uint64_t seed;
    size_t max_tokens;                          /* 0: the model's own limit, or until the context is full. */
    double presence_penalty, frequency_penalty; /* Over the output, as OpenAI defines them. */
    const pippin_token_value *logit_bias;
    size_t logit_bias_count;
    const char *const *stop; /* The text ends before the first of these. */
    size_t stop_count;
    bool logprobs;       /* Of the model's own distribution, before penalties and temperature. */
    size_t top_logprobs; /* Alternatives for each token; implies `logprobs`. */
    pippin_cache *cache; /* Unless NULL, it keeps what is computed, and the session itself keeps nothing. */
    const char *client;  /* Whose request it is, for the cache; may be NULL. */
    bool recompute;      /* Nothing of the prompt is reused. */
    /* Unless NULL, `content` is a text of this grammar, or its start if a limit or a stop string cuts it short. */
    const pippin_grammar *grammar;
    size_t max_reasoning_tokens; /* With `split_reasoning`: </think> is put in after so many. 0: no limit. */
    bool prompt_logprobs;        /* Scores the prompt's tokens too; implies `logprobs` and `recompute`. */
} pippin_generate_options;
#define PIPPIN_GENERATE_OPTIONS_INIT                                                                                   \
    {sizeof(pippin_generate_options),                                                                                  \
     PIPPIN_MODEL_DEFAULT,                                                                                             \
     PIPPIN_MODEL_DEFAULT,                                                                                             \
     PIPPIN_MODEL_DEFAULT,                                                                                             \
     PIPPIN_MODEL_DEFAULT,                                                                                             \
     PIPPIN_MODEL_DEFAULT}

typedef enum {
    PIPPIN_FINISH_NONE = 0,   /* Still running. */
    PIPPIN_FINISH_STOP = 1,   /* A stop id or a stop string. */
    PIPPIN_FINISH_LENGTH = 2, /* `max_tokens`, the model's own limit, or a full context. */
    PIPPIN_FINISH_CANCELLED = 3,
    PIPPIN_FINISH_ERROR = 4
} pippin_finish;

/* "none", "stop", "length", "cancelled" or "error". */
PIPPIN_API const char *pippin_finish_name(pippin_finish finish);

/* Valid UTF-8, followed by a NUL. The last step added the bytes from `fresh` on, which are whole characters. */
typedef struct {
    const char *data;
    size_t size, fresh;
} pippin_text;

/* A request so far. It belongs to the session, changes with each call on it, and may gain fields. */
typedef struct {
    pippin_finish finish;
    const char *error; /* The message, for PIPPIN_FINISH_ERROR; else NULL. */
    pippin_text content, reasoning;
    const int32_t *tokens; /* The output, without the stop id. */
    size_t token_count;
    size_t fresh_token;    /* The last step added the tokens from this index on: none, one or several. */
    int32_t stop_id;       /* The id that ended the output, or -1. */
    const float *logprobs; /* When asked for: one per token, and then one for `stop_id`. */
    const pippin_token_value *top_logprobs; /* `top_count` per token, likeliest first. */
    size_t top_count;
    size_t prompt_tokens;
    size_t cached_tokens;  /* Of the prompt, found in the cache. */
    size_t pending_tokens; /* Of the prompt, still to be computed. */
    size_t decode_passes;  /* Passes of the model after the prompt's, which gave the first token. */
    double prefill_seconds, decode_seconds;
    uint64_t seed;                          /* The one in use. */
    size_t drafted_tokens, accepted_tokens; /* With a drafter: those it proposed, and those of them that were kept. */
    double draft_seconds;                   /* The drafter's part of `decode_seconds`. */
    size_t reasoning_tokens;                /* Of the output, those inside a <think> block that was split off. */
    const char *stop_string;                /* The one that ended the text, or NULL. */
    /* When asked for, once no tokens are pending: the same for the prompt. Its first token has a NaN. */
    const float *prompt_logprobs;
    const pippin_token_value *prompt_top_logprobs;
} pippin_progress;

/* PIPPIN_ERR_UNSUPPORTED when the model's function is not a known kind of language model, or when its generation
 * config has a setting that cannot be honoured. */
PIPPIN_API pippin_status pippin_session_create(pippin_model *model, pippin_session **out, pippin_error *err);
PIPPIN_API void pippin_session_destroy(pippin_session *session);

/* A line to show the user when the model's generation config asks for beam search, which is not done; else NULL. It
 * lives as long as the model. */
PIPPIN_API const char *pippin_session_notice(const pippin_session *session);

/* The memory that the session keeps besides its KV cache, which grows with its tokens up to the model's `state_bytes`.
 */
PIPPIN_API uint64_t pippin_session_working_bytes(const pippin_session *session);

/* How many of a prompt's tokens the session would not have to compute; for choosing among idle sessions. */
PIPPIN_API size_t pippin_session_cached(const pippin_session *session, const int32_t *prompt, size_t count);
/* Ends the session's request and gives it a copy of the cache of `from`, another session of its model. */
PIPPIN_API pippin_status pippin_session_copy_cache(pippin_session *session, const pippin_session *from,
                                                   pippin_error *err);

/* Replaces any earlier request; computes nothing yet. The prompt and the options are copied. PIPPIN_ERR_LIMIT: the
 * prompt leaves no room in the context or the model's max_length. After a failure the session has no request, and
 * keeps its cache. */
PIPPIN_API pippin_status pippin_session_start(pippin_session *session, const int32_t *prompt, size_t count,
                                              const pippin_generate_options *options, pippin_error *err);

/* Advances different sessions of one model in one pass over the weights. Those that are decoding each gain tokens;
 * those still in their prompts share `slice` tokens of work, in the order given (0: 512). Finished ones are skipped.
 * A session that fails ends with PIPPIN_FINISH_ERROR, the others go on, and the first failure is returned. */
PIPPIN_API pippin_status pippin_sessions_step(pippin_session *const *sessions, size_t count, size_t slice,
                                              pippin_error *err);

/* Ends a running request and releases any text held back. What was computed stays in the cache. */
PIPPIN_API void pippin_session_cancel(pippin_session *session);

/* The address stays the same for the session's life. */
PIPPIN_API const pippin_progress *pippin_session_progress(const pippin_session *session);

/* Called after each step, those of the prompt and the last one included. Returning false cancels. */
typedef bool pippin_progress_callback(void *context, const pippin_progress *progress);

/* Starts a request and steps it to its end; pippin_session_progress then has the result, also after
 * PIPPIN_ERR_CANCELLED. `callback` may be NULL. */
PIPPIN_API pippin_status pippin_generate(pippin_session *session, const int32_t *prompt, size_t count,
                                         const pippin_generate_options *options, pippin_progress_callback *callback,
                                         void *context, pippin_error *err);

#endif

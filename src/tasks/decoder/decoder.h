/* A language model as tasks see it: tokens go into a sequence, and rows of logits come out. An adapter per package
 * convention (adapter.h) turns that into inputs. Logits do not depend on how tokens are cut into feeds or chunks. */
#ifndef PIPPIN_TASKS_DECODER_DECODER_H
#define PIPPIN_TASKS_DECODER_DECODER_H

#include "runtime/runtime.h"

enum {
    PIPPIN_DECODER_CHUNK = 512,           /* More rows a call would cost memory and gain no speed. */
    PIPPIN_DECODER_MAX_CONTEXT = 1 << 22, /* A package that allows more is given this. */
    PIPPIN_DECODER_MAX_BATCH = 64,        /* Sequences in one feed. */
    PIPPIN_DECODER_KEPT_STATES = 4,       /* Earlier lengths that a sequence with recurrent layers can go back to. */
    PIPPIN_DECODER_MAX_TENTATIVE = 64     /* Tokens between a mark and its commit. */
};

enum {
    PIPPIN_DECODER_CACHES = 1 << 0,  /* Earlier tokens are not computed again. */
    PIPPIN_DECODER_REWINDS = 1 << 1, /* A sequence can go back to any length, not only to 0. */
    PIPPIN_DECODER_RECURS = 1 << 2   /* It has recurrent layers, and goes back only to lengths that were kept. */
};

/* Immutable once it has its program, so threads may share one. */
typedef struct {
    const struct pippin_adapter *adapter;
    const char *convention;
    unsigned capabilities;
    size_t context;  /* Tokens in a sequence. */
    size_t capacity; /* The context that the function was built for. */
    size_t chunk;    /* Tokens in one call of the function. */
    size_t vocab_size;
    size_t recurrent_bytes; /* The most that a sequence holds in copies of its recurrent states. */
    const pippin_graph *graph;
    const pippin_function *function;
    const pippin_feature *ids, *mask, *positions, *logits; /* The middle two may be NULL. */
    const pippin_feature *valid_length;                    /* Of a hybrid's function of fixed size; else NULL. */
    size_t mask_columns;                                   /* The most that a stateful call has. */
    int row_axis;                                          /* Of the logits. */
    size_t tap_count, tap_width;    /* The function's last outputs, where the caller has added any (taps.h). */
    const pippin_program *program;  /* The caller sets this before making sequences. */
    const pippin_function *prefill; /* A second function that only fills the cache, or NULL. */
    size_t prefill_rows;
    const pippin_program *prefill_program; /* The caller sets this too. */
} pippin_decoder;

/* Chooses the adapter from the function's features. PIPPIN_ERR_UNSUPPORTED lists them when none fits.
 * A `context` other than 0 lowers the function's own; a higher one is PIPPIN_ERR_LIMIT. */
pippin_status pippin_decoder_bind(const pippin_graph *graph, const pippin_function *function, size_t context,
                                  pippin_decoder *out, pippin_error *err);
pippin_status pippin_decoder_check_tokens(const pippin_decoder *decoder, const int32_t *tokens, size_t count,
                                          pippin_error *err);

/* The tokens so far, and the states that they left. For one thread at a time. */
typedef struct pippin_sequence pippin_sequence;

pippin_status pippin_sequence_create(const pippin_decoder *decoder, pippin_sequence **out, pippin_error *err);
void pippin_sequence_destroy(pippin_sequence *sequence);
size_t pippin_sequence_length(const pippin_sequence *sequence);
pippin_frame *pippin_sequence_frame(pippin_sequence *sequence); /* To observe, or to read further outputs. */

/* The longest prefix of `tokens` that the sequence can go back to, and so need not compute. */
size_t pippin_sequence_reusable(const pippin_sequence *sequence, const int32_t *tokens, size_t count);
/* Keeps at most `length` tokens, and returns how many: fewer where the decoder cannot go back to that point. */
size_t pippin_sequence_rewind(pippin_sequence *sequence, size_t length);
/* No prompt matches the tokens from `length` on any more. Unlike a rewind, this lets the next prompt see that it shares
 * those before, even where the decoder cannot go back to that point. */
void pippin_sequence_disown(pippin_sequence *sequence, size_t length);
/* Where the decoder cannot go back to any length, lets it go back to this one: the present one, or one to come. */
void pippin_sequence_keep(pippin_sequence *sequence, size_t length);
/* Goes back to what can be reused of a prompt but for its last token, and returns that length. Keeps the lengths that
 * later prompts are likely to share with this one. */
size_t pippin_sequence_start_prompt(pippin_sequence *sequence, const int32_t *tokens, size_t count);
/* Makes `to` continue as `from` would. Both belong to one decoder. The work grows with the length, not the context. */
void pippin_sequence_fork(pippin_sequence *to, const pippin_sequence *from);

/* Makes the next feed tentative. It has at most pippin_decoder_max_tentative tokens, and a commit follows it before
 * anything else is done with the sequence. A feed that fails ends the mark by itself. */
void pippin_sequence_mark(pippin_sequence *sequence);
/* Keeps the first `count` tokens of the tentative feed, with every state as if the others had never been fed. The
 * feed's logits and further outputs stay valid. */
void pippin_sequence_commit(pippin_sequence *sequence, size_t count);
/* 0 where tokens cannot be taken back. Such a feed is always one call of the function. */
size_t pippin_decoder_max_tentative(const pippin_decoder *decoder);

typedef struct {
    pippin_sequence *sequence;
    const int32_t *tokens;
    size_t count;
    size_t wanted;       /* Logits are computed for this many of the last tokens only; may be 0. */
    const float *logits; /* The result, [wanted, vocab_size], valid until the sequence is fed again. */
    float *taps;         /* Unless NULL, gets the decoder's taps: [count, tap_count, tap_width]. */
} pippin_feed;

/* Appends to different sequences of one decoder, which share each pass over the weights. Long feeds are cut into
 * chunks. After a failure each sequence is rewound to where it was, as pippin_sequence_rewind does it. A feed of one
 * token allocates nothing here. */
pippin_status pippin_decoder_feed(pippin_feed *feeds, size_t count, pippin_error *err);

#endif

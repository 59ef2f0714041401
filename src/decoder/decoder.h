/* A language model as tasks see it: tokens go into a sequence, and rows of logits come out. One decoder serves every
 * convention, by filling its ports. Logits do not depend on how tokens are cut into feeds or chunks. */
#ifndef PIPPIN_DECODER_DECODER_H
#define PIPPIN_DECODER_DECODER_H

#include "cache/kv.h"
#include "conventions/convention.h"
#include "passes/widen.h"
#include "runtime/runtime.h"

enum {
    PIPPIN_DECODER_CHUNK = 512,           /* More rows a call would cost memory and gain no speed. */
    PIPPIN_DECODER_MAX_CONTEXT = 1 << 22, /* A package that allows more is given this. */
    PIPPIN_DECODER_MAX_TENTATIVE = 64     /* Tokens between a mark and its commit. */
};

typedef enum { PIPPIN_STEP, PIPPIN_PREFILL, PIPPIN_ENTRIES } pippin_entry;

/* Immutable once it has its programs, so threads may share one. */
typedef struct {
    const pippin_graph *graph;
    /* The function that gives logits and, in some conventions, one that only fills the cache. */
    pippin_ports ports[PIPPIN_ENTRIES];
    bool caches;     /* Earlier tokens are not computed again. */
    bool recurs;     /* It has recurrent layers, and goes back only to lengths that were kept. */
    bool last_row;   /* A call gives only the logits of its last token. */
    size_t context;  /* Tokens in a sequence. */
    size_t capacity; /* The context that the function was built for. */
    size_t slots;    /* Of its KV cache, which may leave room for padding. */
    size_t chunk;    /* Tokens in one call of the function. */
    size_t vocab_size;
    size_t recurrent_bytes;      /* The most that a sequence holds in copies of its recurrent states. */
    size_t tap_count, tap_width; /* The function's last outputs: PIPPIN_FINAL_HIDDEN, or those of taps.h. */

    /* Once it has its programs. */
    const pippin_program *programs[PIPPIN_ENTRIES];
    size_t padded_rows;   /* The rows that each call of a recurrent function must have, or 0. */
    size_t max_tentative; /* 0 where tokens cannot be taken back. */
    pippin_kv_layout layout;
    struct pippin_recurrent_port {
        size_t input, output, offset; /* The last in a snapshot. */
    } *recurrent;
    size_t recurrent_count;
} pippin_decoder;

/* Finds the function's convention. PIPPIN_ERR_UNSUPPORTED lists its features when none fits.
 * A `context` other than 0 lowers the function's own; a higher one is PIPPIN_ERR_LIMIT. */
pippin_status pippin_decoder_bind(const pippin_graph *graph, const pippin_function *function, size_t context,
                                  pippin_decoder *out, pippin_error *err);
/* The same for one convention, and a decoder that has only its graph and its context. False if it does not fit. */
bool pippin_decoder_bind_as(pippin_decoder *decoder, const pippin_convention *convention,
                            const pippin_function *function);
/* Where its function takes one token a call or gives one row of logits, and can be made to do so for many
 * (passes/widen.h, passes/all_rows.h), binds it to the result instead. */
pippin_status pippin_decoder_widen(pippin_decoder *decoder, pippin_graph *graph, pippin_widened *out,
                                   pippin_error *err);
/* Gives it a program for each function of its `ports`, and lays out its pages, with tables in `arena`. */
pippin_status pippin_decoder_set_programs(pippin_decoder *decoder, const pippin_program *step,
                                          const pippin_program *prefill, pippin_arena *arena, pippin_error *err);
pippin_status pippin_decoder_check_tokens(const pippin_decoder *decoder, const int32_t *tokens, size_t count,
                                          pippin_error *err);

static inline const pippin_feature *pippin_decoder_port(const pippin_decoder *decoder, pippin_role role) {
    return decoder->ports[PIPPIN_STEP].of[role];
}

/* The tokens so far, and the states that they left. For one thread at a time. */
typedef struct pippin_sequence pippin_sequence;

pippin_status pippin_sequence_create(const pippin_decoder *decoder, pippin_sequence **out, pippin_error *err);
void pippin_sequence_destroy(pippin_sequence *sequence);
const pippin_decoder *pippin_sequence_decoder(const pippin_sequence *sequence);
size_t pippin_sequence_length(const pippin_sequence *sequence);
size_t pippin_sequence_bytes(const pippin_sequence *sequence);  /* What it keeps besides its pages. */
pippin_frame *pippin_sequence_frame(pippin_sequence *sequence); /* To observe, or to read further outputs. */
pippin_kv *pippin_sequence_kv(pippin_sequence *sequence);       /* To share its pages (cache/prefixes.h). */

/* The longest prefix of `tokens` that the sequence can go back to, and so need not compute. */
size_t pippin_sequence_reusable(const pippin_sequence *sequence, const int32_t *tokens, size_t count);
/* Keeps at most `length` tokens, and returns how many: fewer where the decoder cannot go back to that point. */
size_t pippin_sequence_rewind(pippin_sequence *sequence, size_t length);
/* Where the decoder cannot go back to any length, lets it go back to this one: the present one, or one to come. */
void pippin_sequence_keep(pippin_sequence *sequence, size_t length);
/* Goes back to what can be reused of a prompt but for its last token, and returns that length. Keeps the lengths that
 * later prompts are likely to share with this one. */
size_t pippin_sequence_start_prompt(pippin_sequence *sequence, const int32_t *tokens, size_t count);
/* Later in that prompt: skips ahead to what the sequence's cache holds, if that is more, and returns whether it did.
 * `draft` is as for pippin_cache_adopt. */
bool pippin_sequence_adopt(pippin_sequence *sequence, const int32_t *tokens, size_t count, pippin_page **draft);
/* Makes `to` continue as `from` would, on the same pages until either writes one. Both belong to one decoder. */
void pippin_sequence_fork(pippin_sequence *to, const pippin_sequence *from);

/* Makes the next feed tentative. It has at most `max_tentative` tokens, and a commit follows it before anything else is
 * done with the sequence. A feed that fails ends the mark by itself. */
void pippin_sequence_mark(pippin_sequence *sequence);
/* Keeps the first `count` tokens of the tentative feed, with every state as if the others had never been fed; after a
 * failure, none. The feed's logits and further outputs stay valid. */
pippin_status pippin_sequence_commit(pippin_sequence *sequence, size_t count, pippin_error *err);

typedef struct {
    pippin_sequence *sequence;
    const int32_t *tokens;
    size_t count;
    size_t wanted;       /* Logits are computed for this many of the last tokens only; may be 0. */
    const float *logits; /* The result, [wanted, vocab_size], valid until the sequence is fed again. */
    float *taps;         /* Unless NULL, gets the decoder's taps: [count, tap_count, tap_width]. */
    const float *hidden; /* For PIPPIN_ROLE_HIDDEN: [count, tap_width]. */
} pippin_feed;

/* Appends to at most PIPPIN_MAX_BATCH different sequences of one decoder, which share each pass over the weights. Long
 * feeds are cut into chunks. After a failure each sequence is rewound to where it was, as pippin_sequence_rewind does
 * it. A feed of one token allocates nothing but, now and then, a page. */
pippin_status pippin_decoder_feed(pippin_feed *feeds, size_t count, pippin_error *err);

#endif

/* How a language model's package names its inputs, states and outputs. Each has a role. The decoder fills them by role,
 * and builders declare them from the same ports, so a name is spelled in one place. */
#ifndef PIPPIN_CONVENTIONS_CONVENTION_H
#define PIPPIN_CONVENTIONS_CONVENTION_H

#include "graph/graph.h"

/* Metadata: the function depends on its number of tokens only inside the lowered delta rule. Once that has been fused
 * it takes any number, and nothing is padded. */
#define PIPPIN_ANY_LENGTH_KEY "pippin.any_length_when_fused"
/* The name of every convention's PIPPIN_ROLE_LOGITS, and of a decision model's output. */
#define PIPPIN_LOGITS "logits"
#define PIPPIN_RECURRENT_PREFIX "new_"      /* Likewise, of PIPPIN_ROLE_RECURRENT. */
#define PIPPIN_SLIDING_CACHE "SlidingCache" /* In the names of a second pair of caches, as long as the first. */

/* A call has Q rows, of which the last may be padding. */
typedef enum {
    /* Inputs. */
    PIPPIN_ROLE_TOKENS,       /* [1, Q] */
    PIPPIN_ROLE_POSITIONS,    /* [Q] or [1, Q] */
    PIPPIN_ROLE_FIRST_SLOT,   /* [1]: where the call writes the cache. */
    PIPPIN_ROLE_VALID_LENGTH, /* [1]: how many rows are real. */
    PIPPIN_ROLE_CAUSAL_MASK,  /* [1, 1, Q, E], additive. Without a first slot, the call writes from E - Q up to E. */
    PIPPIN_ROLE_PADDING_MASK, /* [1, Q]: 1 for a real row. */
    PIPPIN_ROLE_RECURRENT,    /* Any that comes back as an output, with the port's name before its own. */
    /* States, [..., slots, size]. Without any, each call takes the whole text. */
    PIPPIN_ROLE_KEYS,
    PIPPIN_ROLE_VALUES,
    PIPPIN_ROLE_KV, /* Any that has the port's name within its own. */
    /* Outputs. */
    PIPPIN_ROLE_LOGITS, /* [1, Q, vocabulary] */
    PIPPIN_ROLE_COUNT
} pippin_role;

typedef struct {
    const char *name, *alias; /* pippin writes the first. NULL where the convention has no such port. */
    bool optional;
} pippin_port;

typedef struct pippin_convention pippin_convention;

/* One function's features by role. Where a role has many, this is the first. */
typedef struct {
    const pippin_convention *convention;
    const pippin_function *function;
    const pippin_feature *of[PIPPIN_ROLE_COUNT];
} pippin_ports;

struct pippin_convention {
    const char *name;
    const char *contract; /* How an app drives a package that pippin writes in it; NULL if it writes none. */
    pippin_port ports[PIPPIN_ROLE_COUNT];
    float blocked;                            /* The causal mask's entry for a key that is not seen. */
    const char *prefill;                      /* A second function, which only fills the cache. May be NULL. */
    bool (*check)(const pippin_ports *ports); /* Whatever else it demands of a function. May be NULL. */
    /* For a folder of parts: the file that lists them, and what joins them into one graph. NULL for one package. */
    const char *manifest;
    pippin_status (*link)(pippin_graph *graph, const char *folder, pippin_error *err);
};

const pippin_convention *pippin_convention_at(size_t index); /* NULL past the last. */
/* The one that a checkpoint's graph takes: with a KV cache or without, and then with recurrent layers or without. */
const pippin_convention *pippin_convention_for(bool caches, bool recurs);
/* The one whose manifest the folder holds; NULL for a package, or any other folder. */
const pippin_convention *pippin_convention_of_folder(const char *folder);

/* Whether the function has every port that is not optional, and no other input or state. One that only fills the cache
 * needs no logits. */
bool pippin_ports_bind(const pippin_convention *convention, const pippin_function *function, bool needs_logits,
                       pippin_ports *out);
/* The output that gives a recurrent input back; NULL for any other input. */
const pippin_feature *pippin_ports_recurrent_output(const pippin_ports *ports, const pippin_feature *input);
/* PIPPIN_ERR_UNSUPPORTED, with a message that lists what the function has and what the conventions want. */
pippin_status pippin_ports_refuse(const pippin_function *function, pippin_error *err);

#endif
